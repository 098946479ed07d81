/* For test plugins that wrap cpu-generic, which spk_wrap_reference() in CMake finds for them. */
#ifndef SPK_TESTS_REFERENCE_PLUGIN_H
#define SPK_TESTS_REFERENCE_PLUGIN_H

#include <sparkplug/plugin.h>

#include <dlfcn.h>
#include <stddef.h>

static inline const spk_plugin *load_reference_plugin(void) {
    void *library = dlopen(SPK_REFERENCE_PATH, RTLD_NOW | RTLD_LOCAL);
    spk_plugin_entry_function *entry = NULL;
    *(void **)&entry = library ? dlsym(library, SPK_PLUGIN_ENTRY_NAME) : NULL;
    return entry ? entry(SPK_ABI_MAJOR, SPK_ABI_MINOR) : NULL;
}

static inline spk_status describe_as_gpu(spk_device *device, spk_device_info *info,
                                         spk_error *error) {
    spk_status status = load_reference_plugin()->describe(device, info, error);
    info->kind = SPK_DEVICE_GPU;
    return status;
}

/* The wrapper's table, made once: a copy of `*honest` in which `replace` has put its functions. */
static inline const spk_plugin *wrap_reference_plugin(const spk_plugin **honest,
                                                      void (*replace)(spk_plugin *table)) {
    static spk_plugin table;
    if (!*honest && (*honest = load_reference_plugin())) {
        table = **honest;
        replace(&table);
    }
    return *honest ? &table : NULL;
}

#endif
