/* --rpc, as the settings that it stands for: a section for each worker, after the local device. */
#include "loader/base/bytes.h"
#include "loader/transport.h"
#include "support/fail.h"
#include "tools/sparkplug/options.h"

#include <string.h>

static spk_status set_of_device(spk_settings *settings, const char *device, const char *key,
                                const char *value, spk_error *error) {
    spk_word whole;
    snprintf(whole.text, sizeof whole.text, "device.%s.%s", device, key);
    return spk_settings_set(settings, whole.text, value, error);
}

static void list_configured(const spk_settings *settings, spk_bytes *names) {
    const char *order = spk_settings_text(settings, "placement.devices");
    if (order) {
        spk_bytes_append_text(names, order);
        return;
    }
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key && strcmp(key, "plugin") == 0) {
            spk_word name = spk_device_of_key(each->key);
            spk_bytes_format(names, " %s", name.text);
        }
    }
}

static spk_status add_local(spk_settings *settings, spk_bytes *names, spk_error *error) {
    const char *plugin = spk_settings_text(settings, "plugins.use");
    if (!plugin) {
        list_configured(settings, names);
    }
    if (names->length > 0) {
        return SPK_OK;
    }
    spk_bytes_append_text(names, "local");
    SPK_TRY(set_of_device(settings, "local", "plugin", plugin ? plugin : "auto", error));
    return spk_settings_set(settings, "plugins.use", "", error);
}

static spk_status add_worker(const options *parsed, const char *name, const char *typed,
                             spk_error *error) {
    spk_word plugin;
    const char *address = spk_transport_split(typed, &plugin);
    const char *key_file = parsed->values[OPTION_KEY_FILE];
    SPK_TRY(set_of_device(parsed->settings, name, "plugin",
                          plugin.text[0] ? plugin.text : "rpc-tcp", error));
    SPK_TRY(set_of_device(parsed->settings, name, "address", address, error));
    return key_file ? set_of_device(parsed->settings, name, "key_file", key_file, error) : SPK_OK;
}

static spk_status add_all(options *parsed, spk_bytes *names, spk_error *error) {
    SPK_TRY(add_local(parsed->settings, names, error));
    static const char gaps[] = ", \t\r\n";
    const char *list = parsed->values[OPTION_WORKERS];
    unsigned count = 0;
    while (*(list += strspn(list, gaps))) {
        char name[16];
        char typed[SPK_ADDRESS_CAPACITY + 32];
        size_t length = strcspn(list, gaps);
        snprintf(name, sizeof name, "rpc%u", ++count);
        snprintf(typed, sizeof typed, "%.*s", (int)length, list);
        SPK_TRY(add_worker(parsed, name, typed, error));
        if (!spk_words_have(spk_bytes_text(names), name)) {
            spk_bytes_format(names, " %s", name);
        }
        list += length;
    }
    if (count == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "--rpc names no worker. Give HOST:PORT.");
    }
    SPK_TRY(spk_bytes_check(names, "a flag", error));
    return spk_settings_set(parsed->settings, "placement.devices", spk_bytes_text(names), error);
}

spk_status options_add_workers(options *parsed, spk_error *error) {
    if (!parsed->values[OPTION_WORKERS]) {
        return parsed->values[OPTION_KEY_FILE]
                   ? spk_fail(error, SPK_ERROR_SETTINGS,
                              "--key-file goes with --rpc. For a device of the settings file, set "
                              "key_file in its section.")
                   : SPK_OK;
    }
    spk_bytes names = {0};
    spk_status status = add_all(parsed, &names, error);
    spk_bytes_free(&names);
    return status;
}
