/* Finds the transport through which a worker serves. */
#ifndef SPK_LOADER_TRANSPORT_H
#define SPK_LOADER_TRANSPORT_H

#include "loader/base/report.h"
#include "loader/base/words.h"
#include "loader/settings.h"

#include <sparkplug/ext/serve.h>

/* In SCHEME://HOST:PORT, the scheme names the plugin rpc-SCHEME. Gives the rest of the address, and
 * that name, which is empty without a scheme. */
const char *spk_transport_split(const char *address, spk_word *plugin);

/* Admits that plugin, or with an empty name the best that can serve here, whose name it fills in.
 */
spk_status spk_transport_load(const spk_settings *settings, const spk_reporter *reporter,
                              spk_word *plugin, const spk_serve_extension **serve,
                              spk_error *error);

#endif
