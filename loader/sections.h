/* The devices that the settings ask for, checked against each other. Nothing is opened. */
#ifndef SPK_LOADER_SECTIONS_H
#define SPK_LOADER_SECTIONS_H

#include "loader/settings.h"
#include "loader/settings/value.h"

#define SPK_DEVICE_LIMIT 64

typedef struct spk_section {
    char name[SPK_DEVICE_NAME_LIMIT + 1];
    double share;
} spk_section;

typedef struct spk_sections {
    size_t count;
    spk_section items[SPK_DEVICE_LIMIT];
} spk_sections;

/* In the order of placement.devices, or else of the file. Each names its plugin. */
spk_status spk_sections_read(const spk_settings *settings, spk_sections *sections,
                             spk_error *error);

/* The setting device.NAME.KEY, or NULL. */
const spk_setting *spk_section_find(const spk_settings *settings, const char *name,
                                    const char *key);

/* Whether this is a section's `threads` from the file, and a flag's count beats it. A copy of the
 * settings forgets where each came from, so it must leave such a one out. */
bool spk_section_is_overruled(const spk_settings *settings, const spk_setting *setting);

#endif
