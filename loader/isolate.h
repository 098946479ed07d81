/* An isolated device: a child process runs `sparkplug worker` for it, on loopback and under a key
 * that only the two know. The child ends with its parent. */
#ifndef SPK_LOADER_ISOLATE_H
#define SPK_LOADER_ISOLATE_H

#include "loader/base/report.h"
#include "loader/settings.h"

#define SPK_ISOLATE_TRANSPORT "rpc-tcp"

typedef struct spk_isolate spk_isolate;

/* Starts one for the section `name`. The program is that of the installation which holds the
 * transport's file. `reporter` outlives the child. */
spk_status spk_isolate_start(const spk_settings *settings, const char *name, const char *plugin,
                             const char *transport_path, const spk_reporter *reporter,
                             spk_isolate **child, spk_error *error);
/* The section by which the transport reaches it. */
const spk_settings *spk_isolate_settings(const spk_isolate *child);
/* It reports a crash. NULL is fine. */
void spk_isolate_stop(spk_isolate *child);

#endif
