/* The probe's findings, for people. */
#include "tools/plugin-probe/print.h"

#include "loader/base/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ROW "  %-13s "

static const char *text_of(json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double number_of(json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void print_gpus(const spk_host *host) {
    if (host->gpu_count == 0) {
        printf(ROW "none%s%s\n", "GPU", host->no_gpu[0] ? ": " : "", host->no_gpu);
    }
    for (uint64_t index = 0; index < host->gpu_count; index++) {
        const spk_host_gpu *gpu = &host->gpus[index];
        printf(ROW "%s, compute capability %" PRIu64 ".%" PRIu64 ", ", "GPU", gpu->name,
               gpu->capability / 10, gpu->capability % 10);
        if (gpu->memory) {
            printf("with a pool of its own: %s\n", spk_label_size(gpu->memory).text);
        } else {
            puts("in the host pool");
        }
    }
    if (host->driver) {
        printf(ROW "for CUDA %" PRIu64 ".%" PRIu64 "\n", "driver", host->driver / 1000,
               host->driver % 1000 / 10);
    }
}

void spk_print_port_limits(const spk_rdma_port *port) {
    if (port->mtu) {
        printf(", MTU %" PRIu64, port->mtu);
    }
    if (port->pcie_lanes) {
        printf(", PCIe x%" PRIu64 " at %" PRIu64 " GT/s", port->pcie_lanes,
               port->pcie_gigatransfers);
    }
    putchar('\n');
}

static void print_port(const spk_rdma_port *port) {
    printf(ROW "%s, port %" PRIu64, "RDMA", port->device, port->port);
    const char *facts[] = {port->state, port->link, port->rate};
    for (size_t index = 0; index < 3; index++) {
        printf("%s%s", *facts[index] ? ", " : "", facts[index]);
    }
    spk_print_port_limits(port);
    for (uint64_t index = 0; index < port->gid_count; index++) {
        const spk_rdma_gid *gid = &port->gids[index];
        printf(ROW "GID %" PRIu64 ": %s, %s%s%s\n", "", gid->index, gid->type, gid->address,
               gid->interface[0] ? " on " : "", gid->interface);
    }
}

void spk_print_hardware(const spk_host *host) {
    for (uint64_t index = 0; index < host->core_kind_count; index++) {
        const spk_core_kind *kind = &host->core_kinds[index];
        printf(ROW "%" PRIu64 " x %s (CPUs %s)\n", "cores", kind->cores, kind->name, kind->cpus);
    }
    printf(ROW "%s\n", "features", host->features[0] ? host->features : "none");
    printf(ROW "%s available of %s\n", "host pool", spk_label_size(host->memory_available).text,
           spk_label_size(host->memory_total).text);
    print_gpus(host);
}

void spk_print_host(const spk_host *host) {
    printf("Host %s (%s)\n", host->name, host->machine);
    spk_print_hardware(host);
    if (host->port_count == 0) {
        printf(ROW "none\n", "RDMA");
    }
    for (uint64_t index = 0; index < host->port_count; index++) {
        print_port(&host->ports[index]);
    }
}

static void print_words(const char *label, json_t *words) {
    for (size_t index = 0; index < json_array_size(words); index++) {
        if (index == 0) {
            printf(ROW, label);
        }
        printf("%s%c", json_string_value(json_array_get(words, index)),
               index + 1 < json_array_size(words) ? ' ' : '\n');
    }
}

void spk_print_plugin(json_t *report) {
    printf("\n%s\n" ROW "%s\n", text_of(report, "name"), "file", text_of(report, "path"));
    if (json_object_get(report, "version")) {
        printf(ROW "%s for %s, ABI %s, id %.12s, priority %.0f\n", "build",
               text_of(report, "version"), text_of(report, "machine"), text_of(report, "abi"),
               *text_of(report, "build_id") ? text_of(report, "build_id") : "none",
               number_of(report, "priority"));
    }
    print_words("capabilities", json_object_get(report, "capabilities"));
    print_words("CPU features", json_object_get(report, "cpu_features"));
    print_words("GPU targets", json_object_get(report, "gpu_targets"));
    if (json_object_get(report, "hidden_by")) {
        printf(ROW "%s\n", "hidden by", text_of(report, "hidden_by"));
    }
}

static void print_device(json_t *device) {
    printf(ROW "%.0f: ", "device", number_of(device, "index"));
    if (!json_is_true(json_object_get(device, "usable"))) {
        printf("refused: %s\n", text_of(device, "reason"));
        return;
    }
    printf("%s; %s available of %s in the pool %s\n", text_of(device, "name"),
           spk_label_size((uint64_t)number_of(device, "memory_available")).text,
           spk_label_size((uint64_t)number_of(device, "memory_total")).text,
           text_of(device, "pool"));
    json_t *features = json_object_get(device, "features");
    if (json_array_size(features) == 0) {
        printf(ROW "none: only the ops of ABI 1.0\n", "ABI features");
    }
    print_words("ABI features", features);
}

static void print_kernel(json_t *kernel) {
    printf("  %-22s %11.1f %8.1f %5.0f%% %13.1f", text_of(kernel, "name"),
           number_of(kernel, "token_seconds") * 1e6, number_of(kernel, "bytes_per_second") / 1e9,
           number_of(kernel, "bandwidth_share") * 100, number_of(kernel, "prompt_seconds") * 1e6);
    if (json_object_get(kernel, "prompt_flops")) {
        printf(" %9.1f", number_of(kernel, "prompt_flops") / 1e9);
    }
    putchar('\n');
}

void spk_print_progress(const spk_probe_options *options, const char *topic, json_t *value) {
    if (strcmp(topic, "devices") == 0) {
        print_device(value);
    } else if (strcmp(topic, "options") == 0) {
        printf(ROW "%s: %s\n", "option", text_of(value, "key"), text_of(value, "help"));
    } else if (strcmp(topic, "kernel") == 0) {
        print_kernel(value);
    } else if (strcmp(topic, "bandwidth") == 0) {
        printf(ROW "%.1f GB/s, by %s\n", "bandwidth", number_of(value, "bandwidth") / 1e9,
               text_of(value, "method"));
        printf("  %-22s %11s %8s %6s   us for %4.0f %9s\n", "kernel", "us for 1", "GB/s", "share",
               number_of(value, "prompt_tokens"), "GFLOP/s");
    } else if (strcmp(topic, "case") == 0) {
        bool failed = strcmp(text_of(value, "outcome"), "failed") == 0;
        if (failed || options->verbose) {
            printf(ROW "%s: %s\n", failed ? "FAILED" : text_of(value, "outcome"),
                   text_of(value, "name"), text_of(value, "detail"));
        }
    }
    fflush(stdout);
}

void spk_print_verdict(json_t *report) {
    bool usable = json_is_true(json_object_get(report, "usable"));
    printf(ROW "%s%s\n", "verdict", usable ? "usable: " : "", text_of(report, "reason"));
    json_t *check = json_object_get(report, "check");
    if (check && usable) {
        printf(ROW "%s: %.0f cases passed, %.0f failed, %.0f were declined%s%s\n", "check",
               json_is_true(json_object_get(check, "ok")) ? "passed" : "FAILED",
               number_of(check, "passed"), number_of(check, "failed"), number_of(check, "declined"),
               *text_of(check, "error") ? "; " : "", text_of(check, "error"));
    }
    const char *stopped = text_of(json_object_get(report, "bench"), "error");
    if (*stopped) {
        printf(ROW "FAILED: %s\n", "bench", stopped);
    }
}
