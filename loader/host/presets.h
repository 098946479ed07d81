/* Machines that can be asked about by name. */
#ifndef SPK_LOADER_HOST_PRESETS_H
#define SPK_LOADER_HOST_PRESETS_H

#define SPK_HOST_PRESET_NAMES "gb10"

/* The text of its host file, or NULL. The name is in any letter case. */
const char *spk_host_preset(const char *name);

#endif
