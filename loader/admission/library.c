/* Loads a plugin, and holds what it reports against its manifest. */
#include "loader/admission/library.h"

#include "loader/admission/verdict.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <sparkplug/ext/borrow.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define refuse(...) spk_fail(error, SPK_ERROR_REFUSED, __VA_ARGS__)
#define REBUILD "Rebuild the plugin, or report this to its author."

/* Each keeps its descriptor open: the dynamic linker knows the library by that number, and would
 * hand it out again for another file that got the same one. */
typedef struct loaded_library {
    struct loaded_library *next;
    int descriptor;
    struct stat facts;
    void *handle;
    char name[PATH_MAX]; /* as the dynamic linker knows it */
} loaded_library;

static pthread_mutex_t loaded_lock = PTHREAD_MUTEX_INITIALIZER;
static loaded_library *loaded;

static bool same_file(const struct stat *left, const struct stat *right) {
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino;
}

static bool names_file(const char *path, const struct stat *facts) {
    struct stat found;
    return stat(path, &found) == 0 && same_file(&found, facts);
}

static spk_status explain_dlopen(const char *name, spk_error *error) {
    const char *text = dlerror();
    text = text ? text : "no reason given";
    if (strncmp(text, name, strlen(name)) == 0) {
        text += strlen(name) + strspn(text + strlen(name), ": ");
    }
    const char *end = strstr(text, ": cannot open shared object file");
    if (end) {
        return refuse("needs the library %.*s, which is not installed where the dynamic linker "
                      "looks. Install it, or add its folder to LD_LIBRARY_PATH.",
                      (int)(end - text), text);
    }
    return refuse("cannot be linked with this machine's libraries: %s. Rebuild it on this machine.",
                  text);
}

/* Through the descriptor, the file that is loaded is the one that was inspected, whatever has
 * happened to its path. That would mislead $ORIGIN, so a plugin that uses it goes by its path. */
static spk_status open_inspected(const char *path, const spk_manifest *manifest,
                                 loaded_library *library, spk_error *error) {
    char *name = library->name;
    snprintf(name, sizeof library->name, "/proc/%ld/fd/%d", (long)getpid(), library->descriptor);
    bool by_path = manifest->uses_origin || !names_file(name, &library->facts);
    if (by_path && (!realpath(path, name) || !names_file(name, &library->facts))) {
        return refuse("the file was replaced while it was being inspected. Try again.");
    }
    for (const loaded_library *each = loaded; each; each = each->next) {
        if (strcmp(each->name, name) == 0) {
            return refuse("an older file of this name is loaded already. Restart the program.");
        }
    }
    library->handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return library->handle ? SPK_OK : explain_dlopen(name, error);
}

static spk_status load_once(const char *path, int descriptor, const spk_manifest *manifest,
                            void **handle, spk_error *error) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) {
        return refuse("the file cannot be read any longer. Try again.");
    }
    for (const loaded_library *each = loaded; each; each = each->next) {
        if (same_file(&each->facts, &facts)) {
            *handle = each->handle;
            return SPK_OK;
        }
    }
    loaded_library *library = malloc(sizeof *library);
    if (!library) {
        return spk_fail_memory(error, "a plugin");
    }
    *library = (loaded_library){loaded, fcntl(descriptor, F_DUPFD_CLOEXEC, 3), facts, NULL, ""};
    spk_status status = open_inspected(path, manifest, library, error);
    if (status != SPK_OK) {
        close(library->descriptor);
        free(library);
        return status;
    }
    loaded = library;
    *handle = library->handle;
    return SPK_OK;
}

static const char *missing_function(const spk_plugin *api) {
#define FUNCTION(name)                                                                             \
    { #name, api->name != NULL }
    const struct {
        const char *name;
        bool present;
    } functions[] = {
        FUNCTION(count_devices), FUNCTION(open),     FUNCTION(close),   FUNCTION(describe),
        FUNCTION(supports),      FUNCTION(allocate), FUNCTION(release), FUNCTION(upload),
        FUNCTION(download),      FUNCTION(compile),  FUNCTION(submit),  FUNCTION(destroy_plan),
        FUNCTION(wait),
    };
    for (size_t index = 0; index < SPK_COUNT(functions); index++) {
        if (!functions[index].present) {
            return functions[index].name;
        }
    }
    return NULL;
}

static spk_status take_table(const spk_plugin *table, const spk_manifest *manifest, spk_plugin *api,
                             spk_error *error) {
    if (!table) {
        return refuse("it declines to serve plugin ABI %d.%d, which this Sparkplug has. Rebuild it "
                      "against this version.",
                      SPK_ABI_MAJOR, SPK_ABI_MINOR);
    }
    size_t mandatory = offsetof(spk_plugin, extension);
    if (table->size < mandatory) {
        return refuse("its table has %u bytes, and plugin ABI %d needs at least %zu. " REBUILD,
                      table->size, SPK_ABI_MAJOR, mandatory);
    }
    memset(api, 0, sizeof *api);
    memcpy(api, table, SPK_MIN(table->size / sizeof(void *) * sizeof(void *), sizeof *api));
    bool same_major = manifest->abi.major == SPK_ABI_MAJOR;
    if (api->abi_major != SPK_ABI_MAJOR || (same_major && api->abi_minor != manifest->abi.minor)) {
        return refuse("its manifest says plugin ABI %u.%u, and its table says %d.%d. " REBUILD,
                      manifest->abi.major, manifest->abi.minor, api->abi_major, api->abi_minor);
    }
    const char *lacking = missing_function(api);
    if (lacking) {
        return refuse("every plugin has the function %s, and its table lacks it. " REBUILD,
                      lacking);
    }
    return SPK_OK;
}

spk_status spk_library_load(const char *path, int descriptor, const spk_manifest *manifest,
                            spk_plugin *api, spk_error *error) {
    void *handle = NULL;
    pthread_mutex_lock(&loaded_lock);
    spk_status status = load_once(path, descriptor, manifest, &handle, error);
    pthread_mutex_unlock(&loaded_lock);
    SPK_TRY(status);
    void *address = dlsym(handle, SPK_PLUGIN_ENTRY_NAME);
    if (!address) {
        return refuse("a plugin exports " SPK_PLUGIN_ENTRY_NAME
                      ", and this one does not. " REBUILD);
    }
    spk_plugin_entry_function *entry = NULL;
    memcpy(&entry, &address, sizeof address);
    return take_table(entry(SPK_ABI_MAJOR, SPK_ABI_MINOR), manifest, api, error);
}

void spk_library_mend_error(spk_status status, spk_error *error) {
    error->status = status;
    error->message[sizeof error->message - 1] = '\0';
    if (!error->message[0]) {
        spk_error_set(error, status, "status %d, with no message.", status);
    }
}

static spk_status check_claims(const spk_manifest *manifest, const spk_plugin *api,
                               spk_device *device, const spk_device_info *info, spk_error *error) {
    const struct {
        const char *word;
        bool holds;
        const char *finding;
    } claims[] = {
        {"cpu", info->kind == SPK_DEVICE_CPU, "is no CPU"},
        {"gpu", info->kind == SPK_DEVICE_GPU, "is no GPU"},
        {"row-invariant", (info->capabilities & SPK_CAPABILITY_ROW_INVARIANT) != 0, "is not"},
        {"borrow", api->extension && api->extension(device, SPK_EXTENSION_BORROW),
         "lacks the extension " SPK_EXTENSION_BORROW},
    };
    for (size_t index = 0; index < SPK_COUNT(claims); index++) {
        if (spk_manifest_declares(manifest, claims[index].word) && !claims[index].holds) {
            return refuse("its manifest declares %s, and its device \"%s\" %s. " REBUILD,
                          claims[index].word, info->name, claims[index].finding);
        }
    }
    return SPK_OK;
}

spk_status spk_library_check_device(const spk_manifest *manifest, const spk_plugin *api,
                                    spk_device *device, spk_device_info *info, spk_error *error) {
    *info = (spk_device_info){.size = sizeof *info};
    error->message[0] = '\0';
    spk_status status = api->describe(device, info, error);
    if (status != SPK_OK) {
        spk_library_mend_error(status, error);
        return refuse("it cannot describe its device: %s", error->message);
    }
    info->name[sizeof info->name - 1] = '\0';
    info->pool[sizeof info->pool - 1] = '\0';
    if (!info->pool[0] || info->prompt_tokens == 0 || info->prompt_tokens % SPK_PAGE_TOKENS != 0) {
        return refuse("a device names its memory pool and takes prompts in multiples of %d tokens, "
                      "and \"%s\" gives \"%s\" and %u. " REBUILD,
                      SPK_PAGE_TOKENS, info->name, info->pool, info->prompt_tokens);
    }
    SPK_TRY(check_claims(manifest, api, device, info, error));
    if (!manifest->gpu_targets[0]) {
        return SPK_OK;
    }
    spk_host_gpu gpu = {.capability = info->compute_capability};
    memcpy(gpu.name, info->name, sizeof gpu.name);
    return spk_verdict_on_gpu(manifest, &gpu, UINT64_MAX, error);
}
