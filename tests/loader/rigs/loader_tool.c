/* The loader as a program, for tests.
 *
 *   loader_tool table                      the settings' reference, as docs/settings.md has it
 *   loader_tool show [FILE] [KEY=VALUE...] the settings that are in force
 *   loader_tool open [FILE] [KEY=VALUE...] a line for each device that they open
 *   loader_tool host ROOT                  the memory and RDMA ports under a mock /proc and /sys */
#include "loader/devices.h"
#include "loader/host/host.h"
#include "loader/settings/value.h"
#include "support/fail.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_table(void) {
    puts("| Key | Takes | Default | Meaning |\n|---|---|---|---|");
    for (size_t index = 0; spk_key_at(index); index++) {
        const spk_key *key = spk_key_at(index);
        spk_bytes takes = {0};
        spk_value_describe(key, &takes);
        printf("| `%s` | %s | %s | %s |\n", key->name, spk_bytes_text(&takes),
               key->preset ? key->preset : "", key->help);
        spk_bytes_free(&takes);
    }
}

static void print_host(const char *root) {
    static spk_host host;
    spk_host_memory(root, &host.memory_total, &host.memory_available);
    spk_host_add_rdma(&host, root);
    json_t *description = spk_host_to_json(&host);
    json_dumpf(description, stdout, 0);
    json_decref(description);
}

static void print_log(void *context, uint32_t level, const char *line) {
    (void)context;
    if (level < SPK_LOG_DEBUG) {
        fprintf(stderr, "%s\n", line);
    }
}

static spk_status print_devices(const spk_settings *settings, spk_error *error) {
    spk_reporter reporter = {.log = print_log};
    spk_open_device *devices = NULL;
    size_t count = 0;
    SPK_TRY(spk_devices_open(settings, &reporter, &devices, &count, error));
    for (size_t index = 0; index < count; index++) {
        const spk_open_device *each = &devices[index];
        printf("%s|%s|%s|%" PRIu64 "|%g\n", each->name, each->plugin, each->info.name,
               each->memory_cap, each->share);
    }
    spk_devices_close(devices, count);
    return SPK_OK;
}

static spk_status use_settings(spk_settings *settings, char **arguments, spk_error *error) {
    const char *file = NULL;
    for (char **each = arguments + 1; *each; each++) {
        char *value = *each;
        const char *key = strsep(&value, "=");
        if (value) {
            SPK_TRY(spk_settings_set(settings, key, value, error));
        } else {
            file = key;
        }
    }
    SPK_TRY(spk_settings_read(settings, file, error));
    if (strcmp(arguments[0], "open") == 0) {
        return print_devices(settings, error);
    }
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        printf("%s=%s\n", each->key, each->value);
    }
    return SPK_OK;
}

int main(int count, char **arguments) {
    if (count < 2 || strcmp(arguments[1], "table") == 0) {
        print_table();
        return 0;
    }
    if (count == 3 && strcmp(arguments[1], "host") == 0) {
        print_host(arguments[2]);
        return 0;
    }
    spk_settings *settings = NULL;
    spk_error error;
    spk_status status = spk_settings_create(&settings, &error);
    if (status == SPK_OK) {
        status = use_settings(settings, arguments + 1, &error);
    }
    spk_settings_destroy(settings);
    if (status != SPK_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    return status == SPK_ERROR_SETTINGS ? 2 : status != SPK_OK;
}
