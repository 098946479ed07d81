/* Paths: their parts, and the user's own folders. */
#include "loader/base/path.h"

#include "loader/base/file.h"
#include "support/fail.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *spk_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* `user` is empty for the caller's own. */
static spk_status append_home(const char *user, spk_bytes *whole, spk_error *error) {
    const char *home = *user ? NULL : getenv("HOME");
    char space[4096];
    struct passwd entry;
    if (!home || !*home) {
        struct passwd *found = NULL;
        if (*user) {
            getpwnam_r(user, &entry, space, sizeof space, &found);
        } else {
            getpwuid_r(getuid(), &entry, space, sizeof space, &found);
        }
        if (!found) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "there is no home folder for ~%s. Write the whole path.", user);
        }
        home = found->pw_dir;
    }
    spk_bytes_append_text(whole, home);
    return SPK_OK;
}

bool spk_path_follow(char *path) {
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    size_t kept = length > 0 && target[0] != '/' ? (size_t)(spk_path_name(path) - path) : 0;
    if (length <= 0 || kept + (size_t)length >= PATH_MAX) {
        return false;
    }
    memcpy(path + kept, target, (size_t)length);
    path[kept + (size_t)length] = '\0';
    return true;
}

spk_status spk_path_expand(const char *path, spk_bytes *whole, spk_error *error) {
    if (path[0] == '~') {
        size_t length = strcspn(path, "/");
        char user[LOGIN_NAME_MAX];
        snprintf(user, sizeof user, "%.*s", (int)length - 1, path + 1);
        SPK_TRY(append_home(user, whole, error));
        path += length;
    }
    spk_bytes_append_text(whole, path);
    return spk_bytes_check(whole, "a path", error);
}

/* The XDG specification has a relative value passed over. */
static spk_status append_own(const char *variable, const char *preset, const char *leaf,
                             spk_bytes *whole, spk_error *error) {
    const char *base = getenv(variable);
    SPK_TRY(spk_path_expand(base && *base == '/' ? base : preset, whole, error));
    spk_bytes_format(whole, "/sparkplug/%s", leaf);
    return spk_bytes_check(whole, "a path", error);
}

spk_status spk_path_of_config(const char *leaf, spk_bytes *whole, spk_error *error) {
    return append_own("XDG_CONFIG_HOME", "~/.config", leaf, whole, error);
}

spk_status spk_path_of_cache(const char *leaf, spk_bytes *whole, spk_error *error) {
    return append_own("XDG_CACHE_HOME", "~/.cache", leaf, whole, error);
}

spk_status spk_path_of_state(const char *leaf, spk_bytes *whole, spk_error *error) {
    return append_own("XDG_STATE_HOME", "~/.local/state", leaf, whole, error);
}

bool spk_path_make_parents(const char *path) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s", path) >= (int)sizeof folder) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *end = strchr(folder + (*folder == '/'), '/'); end; end = strchr(end + 1, '/')) {
        *end = '\0';
        if (!spk_file_is_folder(folder) && mkdir(folder, 0777) != 0 && errno != EEXIST) {
            return false;
        }
        *end = '/';
    }
    return true;
}
