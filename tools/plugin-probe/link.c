/* Opens a worker's device as a run would, and has the transport time itself. */
#include "tools/plugin-probe/link.h"

#include "loader/base/json_write.h"
#include "loader/devices.h"
#include "loader/sections.h"
#include "loader/transport.h"
#include "support/fail.h"
#include "tools/plugin-probe/child.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define OWN_SECTION "link"
#define CONNECTIONS 3 /* each is timed once, and other load can only have slowed one */

typedef struct trial {
    spk_settings *settings; /* the child changes its own copy */
    const char *target;
    const char *key_file;
    double deadline;
    const char *section;
    uint32_t rails;            /* of the latest connection */
    spk_link_reading *reading; /* shared with the parent */
} trial;

static spk_status set(const trial *state, const char *key, const char *value, spk_error *error) {
    spk_word whole;
    snprintf(whole.text, sizeof whole.text, "device.%.64s.%s", state->section, key);
    return spk_settings_set(state->settings, whole.text, value, error);
}

static spk_status choose_section(trial *state, spk_error *error) {
    state->section = state->target;
    if (!spk_section_find(state->settings, state->target, "address")) {
        spk_word plugin;
        state->section = OWN_SECTION;
        SPK_TRY(set(state, "address", spk_transport_split(state->target, &plugin), error));
        SPK_TRY(set(state, "plugin", plugin.text[0] ? plugin.text : "rpc-rdma", error));
        SPK_TRY(set(state, "fallback", plugin.text[0] ? "" : "rpc-tcp", error));
    } else if (!spk_section_find(state->settings, state->target, "plugin")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "[device.%s] names no plugin. Add plugin = rpc-rdma.", state->target);
    }
    return state->key_file ? set(state, "key_file", state->key_file, error) : SPK_OK;
}

static void listen_to_log(void *context, uint32_t level, const char *line) {
    trial *state = context;
    const char *fallback =
        level == SPK_LOG_WARNING ? strstr(line, "falls back to rpc-tcp. ") : NULL;
    state->rails += strstr(line, ": RDMA rail ") != NULL;
    if (fallback) {
        spk_error_set(&state->reading->no_rdma, SPK_ERROR_REFUSED, "%s", strchr(fallback, '.') + 2);
    }
}

static spk_status time_connection(trial *state, double *bits, spk_error *error) {
    spk_link_reading *reading = state->reading;
    spk_reporter reporter = {.context = state, .log = listen_to_log};
    spk_open_device *device = NULL;
    state->rails = 0;
    SPK_TRY(spk_section_open(state->settings, state->section, &reporter, &device, error));
    const spk_remote_extension *remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    spk_link_speed speed = {0};
    spk_status status =
        remote ? remote->measure(device->handle, &speed, error)
               : spk_fail(error, SPK_ERROR_REFUSED,
                          "the worker was not reached, and %s stood in for it.", device->plugin);
    reading->is_encrypted = spk_device_remote_info(device).is_encrypted;
    reading->round_trip = fmin(reading->round_trip, speed.round_trip_seconds);
    *bits = fmax(*bits, 8 * speed.bytes_per_second);
    spk_devices_close(device, 1);
    return status;
}

static spk_status time_connections(trial *state, spk_child *child, double *bits, spk_error *error) {
    for (int i = 0; i < CONNECTIONS; i++) {
        spk_child_step(child, state->deadline, "timing the link");
        SPK_TRY(time_connection(state, bits, error));
    }
    return SPK_OK;
}

static spk_status time_link(trial *state, spk_child *child, spk_error *error) {
    spk_link_reading *reading = state->reading;
    reading->round_trip = INFINITY;
    SPK_TRY(spk_settings_set(state->settings, "plugins.use", "", error));
    SPK_TRY(choose_section(state, error));
    SPK_TRY(time_connections(state, child, &reading->bits, error));
    reading->rails = state->rails;
    if (reading->rails < 2) {
        reading->bits_over_rail = reading->rails * reading->bits;
        return SPK_OK;
    }
    SPK_TRY(set(state, "rails", "1", error));
    return time_connections(state, child, &reading->bits_over_rail, error);
}

static void work(spk_child *child, void *context) {
    trial *state = context;
    state->reading->failure.status = time_link(state, child, &state->reading->failure);
}

spk_status spk_link_measure(spk_settings *settings, const char *target, const char *key_file,
                            double deadline, spk_link_reading *reading, spk_error *error) {
    spk_link_reading *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        return spk_fail_memory(error, "timing a link");
    }
    trial state = {settings, target, key_file, deadline, .reading = shared};
    spk_status status = spk_child_run(&(spk_child_task){work, NULL, &state, deadline}, error);
    *reading = *shared;
    munmap(shared, sizeof *shared);
    if (status == SPK_ERROR_REFUSED) {
        spk_error_set(&reading->failure, status, "the transport %s.", error->message);
    } else if (status != SPK_OK) {
        return status;
    }
    if (reading->failure.status == SPK_ERROR_SETTINGS) {
        *error = reading->failure;
        return SPK_ERROR_SETTINGS;
    }
    return SPK_OK;
}

json_t *spk_link_to_json(const spk_link_reading *reading) {
    if (reading->failure.status != SPK_OK) {
        return json_pack("{s:o}", "error", spk_json_text(reading->failure.message));
    }
    return json_pack("{s:s, s:i, s:b, s:f, s:f, s:f, s:o*}", "transport",
                     reading->rails ? "rdma" : "tcp", "rails", (int)reading->rails, "encrypted",
                     reading->is_encrypted, "round_trip_seconds", reading->round_trip,
                     "bits_per_second", reading->bits, "bits_per_second_on_one_rail",
                     reading->bits_over_rail, "no_rdma",
                     reading->no_rdma.status ? spk_json_text(reading->no_rdma.message) : NULL);
}

static void print_row(const char *label, double value, const char *unit, const char *sparks) {
    printf("  %-13s %9.1f %-5s  %s\n", label, value, unit, sparks);
}

/* The figures of two Sparks are other people's, from the bare adapter. */
void spk_link_print(const spk_link_reading *reading) {
    printf("  %-13s %s, %s\n", "transport", reading->rails ? "RDMA" : "TCP",
           reading->is_encrypted ? "encrypted" : "not encrypted");
    printf("  %-13s %15s  %s\n", "", "measured", "the wire between two Sparks");
    print_row("round trip", reading->round_trip * 1e6, "us",
              reading->rails ? "3" : "19 by TCP, 3 by RDMA");
    if (reading->rails > 1) {
        print_row("one rail", reading->bits_over_rail * 1e-9, "Gb/s", "93 to 112");
    }
    char label[24] = "bandwidth";
    if (reading->rails) {
        snprintf(label, sizeof label, "%u rail%s", reading->rails, reading->rails > 1 ? "s" : "");
    }
    print_row(label, reading->bits * 1e-9, "Gb/s", "190 to 200 on two RDMA rails");
}
