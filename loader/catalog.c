/* Finds plugin files, and orders them for the automatic choice. */
#include "loader/catalog.h"

#include "loader/admission/verdict.h"
#include "loader/base/file.h"
#include "loader/base/path.h"
#include "support/fail.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t stem_length(const char *file) {
    size_t length = strlen(file);
    return length > 3 && strcmp(file + length - 3, ".so") == 0 ? length - 3 : length;
}

static spk_candidate *listed_already(const spk_catalog *catalog, const char *path) {
    struct stat wanted;
    bool exists = stat(path, &wanted) == 0;
    for (size_t index = 0; exists && index < catalog->count; index++) {
        struct stat each;
        if (stat(catalog->candidates[index]->path, &each) == 0 && each.st_dev == wanted.st_dev &&
            each.st_ino == wanted.st_ino) {
            return catalog->candidates[index];
        }
    }
    return NULL;
}

spk_status spk_catalog_add_file(spk_catalog *catalog, const char *path, spk_candidate **candidate,
                                spk_error *error) {
    *candidate = listed_already(catalog, path);
    if (*candidate) {
        return SPK_OK;
    }
    if (catalog->count == SPK_CATALOG_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "%s is past the limit of %d plugin files. Keep plugins in a folder of "
                        "their own.",
                        path, SPK_CATALOG_LIMIT);
    }
    spk_candidate *fresh = spk_arena_allocate(&catalog->arena, 1, sizeof *fresh);
    const char *copy = spk_arena_text(&catalog->arena, path, strlen(path));
    const char *stem =
        spk_arena_text(&catalog->arena, spk_path_name(path), stem_length(spk_path_name(path)));
    if (!fresh || !copy || !stem) {
        return spk_fail_memory(error, "the list of plugins");
    }
    fresh->path = copy;
    fresh->name = stem;
    if (spk_manifest_read(path, &fresh->manifest, &fresh->descriptor, &fresh->fault) == SPK_OK) {
        fresh->name = fresh->manifest.name;
    }
    for (size_t index = 0; fresh->descriptor >= 0 && index < catalog->count; index++) {
        const spk_candidate *earlier = catalog->candidates[index];
        if (!fresh->hidden_by && strcasecmp(earlier->name, fresh->name) == 0 &&
            strcmp(earlier->manifest.machine, fresh->manifest.machine) == 0) {
            fresh->hidden_by = earlier;
        }
    }
    *candidate = catalog->candidates[catalog->count++] = fresh;
    return SPK_OK;
}

static int is_plugin_file(const struct dirent *entry) {
    return entry->d_name[0] != '.' && stem_length(entry->d_name) < strlen(entry->d_name);
}

spk_status spk_catalog_add_folder(spk_catalog *catalog, const char *folder, spk_error *error) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_plugin_file, versionsort);
    if (count < 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "cannot search %s for plugins: %s. Name a folder that can be read.", folder,
                        strerror(errno));
    }
    spk_bytes_format(&catalog->folders, "%s%s", catalog->folders.length ? ", " : "", folder);
    spk_status status = spk_bytes_check(&catalog->folders, "the list of plugins", error);
    for (int index = 0; index < count; index++) {
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s/%s", folder, entries[index]->d_name);
        spk_candidate *added = NULL;
        status = status == SPK_OK ? spk_catalog_add_file(catalog, path, &added, error) : status;
        free(entries[index]);
    }
    free(entries);
    return status;
}

/* An empty entry is passed over: it does not mean the working directory, as it does in PATH. */
static spk_status add_folders(spk_catalog *catalog, const char *list, bool may_be_absent,
                              spk_error *error) {
    while (list && *list) {
        char folder[PATH_MAX];
        size_t length = strcspn(list, ":");
        snprintf(folder, sizeof folder, "%.*s", (int)length, list);
        if (length > 0 && (!may_be_absent || spk_file_exists(folder))) {
            SPK_TRY(spk_catalog_add_folder(catalog, folder, error));
        }
        list += length + (list[length] == ':');
    }
    return SPK_OK;
}

/* Beside the library that holds this code, or if a program holds it, in that program's lib/. */
static bool find_installed(char *folder, size_t capacity) {
    static const char anchor = 0;
    Dl_info where;
    struct link_map *map = NULL;
    char path[PATH_MAX];
    if (dladdr1(&anchor, &where, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0]) {
        /* The origin was made absolute at load, before the program could change its folder. */
        char origin[PATH_MAX];
        if (dlinfo(map, RTLD_DI_ORIGIN, origin) != 0) {
            return false;
        }
        snprintf(folder, capacity, "%s/%s", origin, spk_path_name(map->l_name));
        if (!realpath(folder, path)) {
            return false;
        }
        snprintf(folder, capacity, "%s/sparkplug", dirname(path));
        return true;
    }
    if (!realpath("/proc/self/exe", path)) {
        return false;
    }
    const char *prefix = dirname(dirname(path));
    snprintf(folder, capacity, "%s/%s/sparkplug", prefix, SPK_LIBRARY_FOLDER);
    if (!spk_file_is_folder(folder)) {
        snprintf(folder, capacity, "%s/lib/sparkplug", prefix);
    }
    return true;
}

static spk_status add_installed(spk_catalog *catalog, spk_error *error) {
    char folder[2 * PATH_MAX];
    if (!find_installed(folder, sizeof folder)) {
        return SPK_OK;
    }
    if (spk_file_is_folder(folder)) {
        return spk_catalog_add_folder(catalog, folder, error);
    }
    spk_bytes_format(&catalog->folders, "%s%s", catalog->folders.length ? ", " : "", folder);
    return SPK_OK;
}

spk_status spk_catalog_search(spk_catalog *catalog, const spk_settings *settings,
                              spk_error *error) {
    const spk_setting *configured = spk_settings_find(settings, "plugins.path");
    if (configured && add_folders(catalog, configured->value, false, error) != SPK_OK) {
        spk_error_prefix(error, "plugins.path: ");
        spk_setting_blame(configured, error);
        return error->status;
    }
    SPK_TRY(add_folders(catalog, secure_getenv("SPARKPLUG_PLUGIN_PATH"), true, error));
    return add_installed(catalog, error);
}

static bool goes_by(const char *name, const char *typed) {
    size_t length = stem_length(typed);
    return stem_length(name) == length && strncasecmp(name, typed, length) == 0;
}

spk_status spk_catalog_find(spk_catalog *catalog, const char *plugin, spk_candidate **candidate,
                            spk_error *error) {
    if (strchr(plugin, '/')) {
        return spk_catalog_add_file(catalog, plugin, candidate, error);
    }
    for (size_t index = 0; index < catalog->count; index++) {
        *candidate = catalog->candidates[index];
        if (goes_by((*candidate)->name, plugin) ||
            goes_by(spk_path_name((*candidate)->path), plugin)) {
            return SPK_OK;
        }
    }
    spk_error_set(error, SPK_ERROR_REFUSED, "there is no plugin named %s in %s.", plugin,
                  spk_bytes_text(&catalog->folders));
    for (size_t index = 0; index < catalog->count && index < 24; index++) {
        spk_error_append(error, "%s%s",
                         index ? ", " : " Found: ", catalog->candidates[index]->name);
    }
    spk_error_append(error, "%s Give its path, with a /, or add its folder to plugins.path.",
                     catalog->count ? "." : "");
    return SPK_ERROR_REFUSED;
}

void spk_catalog_free(spk_catalog *catalog) {
    for (size_t index = 0; index < catalog->count; index++) {
        if (catalog->candidates[index]->descriptor >= 0) {
            close(catalog->candidates[index]->descriptor);
        }
    }
    spk_bytes_free(&catalog->folders);
    spk_arena_free(&catalog->arena);
    catalog->count = 0;
}

const char *spk_candidate_passed_over(const spk_candidate *candidate) {
    if (candidate->descriptor < 0) {
        return "it has no manifest that can be read";
    }
    if (candidate->hidden_by) {
        return "an earlier plugin has the same name";
    }
    if (spk_manifest_declares(&candidate->manifest, "partial")) {
        return "it runs only some of the ops";
    }
    return spk_manifest_declares(&candidate->manifest, "remote") ? "it is not local" : NULL;
}

static bool is_better(const spk_manifest *left, const spk_manifest *right, const spk_host *host) {
    if (left->priority != right->priority) {
        return left->priority > right->priority;
    }
    return spk_gpu_fit(left, host) > spk_gpu_fit(right, host);
}

size_t spk_catalog_rank(const spk_catalog *catalog, const spk_host *host,
                        size_t order[SPK_CATALOG_LIMIT]) {
    size_t count = 0;
    for (size_t index = 0; index < catalog->count; index++) {
        const spk_candidate *next = catalog->candidates[index];
        if (spk_candidate_passed_over(next)) {
            continue;
        }
        size_t place = count++;
        while (place > 0 &&
               is_better(&next->manifest, &catalog->candidates[order[place - 1]]->manifest, host)) {
            order[place] = order[place - 1];
            place--;
        }
        order[place] = index;
    }
    return count;
}
