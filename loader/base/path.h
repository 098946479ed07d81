/* Paths: their parts, and the user's own folders. */
#ifndef SPK_LOADER_PATH_H
#define SPK_LOADER_PATH_H

#include "loader/base/bytes.h"

/* What follows the last '/'. */
const char *spk_path_name(const char *path);

#define SPK_MAX_LINKS 40 /* in one chain, as in the kernel */

/* Replaces the path of a symbolic link with that of its target, which may be another link. False,
 * with no change, for anything else. The path has room for PATH_MAX bytes. */
bool spk_path_follow(char *path);

/* Appends the path, with a leading ~ or ~USER expanded. Without that home, SPK_ERROR_SETTINGS. */
spk_status spk_path_expand(const char *path, spk_bytes *whole, spk_error *error);

/* Append the place of `leaf` in Sparkplug's folder under XDG_CONFIG_HOME, XDG_CACHE_HOME or
 * XDG_STATE_HOME, or under their defaults. */
spk_status spk_path_of_config(const char *leaf, spk_bytes *whole, spk_error *error);
spk_status spk_path_of_cache(const char *leaf, spk_bytes *whole, spk_error *error);
spk_status spk_path_of_state(const char *leaf, spk_bytes *whole, spk_error *error);

/* Makes each folder up to the last '/'. On failure it gives false, with errno set. */
bool spk_path_make_parents(const char *path);

#endif
