/* Who may use the server: its keys, the web pages that may call it, and the names that it goes by.
 */
#ifndef SPK_SERVE_ACCESS_H
#define SPK_SERVE_ACCESS_H

#include "loader/base/bytes.h"
#include "tools/sparkplug/options.h"

/* Fills the empty `keys` with a line for each, from the flags, the settings or the environment. It
 * stays empty only if none of them names a key: one that reads as empty is an error. */
spk_status access_read_keys(const options *parsed, spk_bytes *keys, spk_error *error);
/* `given` may be NULL. */
bool access_is_key(const char *keys, const char *given);

bool access_allows_origin(const spk_settings *settings, const char *origin);
/* Whether a Host header names this machine's loopback, or a host that the settings list. A page
 * whose own name was made to resolve to 127.0.0.1 sends no Origin with a GET, but still that name.
 */
bool access_allows_host(const spk_settings *settings, const char *host);
/* Whether the origin is that of the server's own page. Without keys, the name that both headers
 * have must also be one that no stranger can point here. `host` may be NULL. */
bool access_is_own_page(const spk_settings *settings, const char *origin, const char *host,
                        bool has_keys);

#endif
