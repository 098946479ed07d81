/* Opens the disk tier: refuses the setups that it does not cover, and ties its entries to this. */
#include "core/generate/engine.h"

#include "core/execute/planes.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <openssl/sha.h>
#include <sparkplug/ext/planes.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PATH_KEY "model.prefix_cache_path"
#define SIZE_KEY "model.prefix_cache_size"

static spk_status refuse(const char *what, const char *remedy, spk_error *error) {
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "the prefix cache cannot be kept on disk with %s. Unset " PATH_KEY "%s.", what,
                    remedy);
}

static spk_status check_device(const spk_open_device *device, bool has_cache, spk_error *error) {
    if (device->isolate) {
        refuse("an isolated device", ", or turn `isolate` off", error);
    } else if (spk_device_extension(device, SPK_EXTENSION_REMOTE)) {
        refuse("a remote device", "", error);
    } else if (has_cache && !spk_device_extension(device, SPK_EXTENSION_PLANES)) {
        refuse("a plugin that lacks the extension " SPK_EXTENSION_PLANES, ", or upgrade the plugin",
               error);
    } else if (!device->build_id[0]) {
        refuse("a plugin that has no build id", ", or link the plugin with --build-id", error);
    } else {
        return SPK_OK;
    }
    spk_error_prefix(error, "device %s: ", device->name);
    return SPK_ERROR_UNSUPPORTED;
}

static spk_status check_network(const spk_engine *engine, const spk_network *network,
                                bool plan_only, spk_error *error) {
    if (network->ranks) {
        return refuse("a tensor split", ", or use --split layer", error);
    }
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_value *cache = spk_node_cache(&operation->node);
        if (cache && cache->group == SPK_CACHE_WINDOW) {
            return refuse("a model that has sliding windows", "", error);
        }
        /* A GPU aligns such keys across the ends of their pages. */
        if (operation->node.op == SPK_OP_SELECT_BLOCKS && cache && cache->tensor.columns % 4 != 0) {
            return refuse("an indexer whose keys' width is no multiple of 4", "", error);
        }
        if (!plan_only || !engine->devices.simulated) {
            SPK_TRY(check_device(engine->devices.all[operation->device], cache != NULL, error));
        }
    }
    return SPK_OK;
}

/* Hashing the weights would slow every start. No write to a file leaves its ctime as it was. */
static void describe_file(const struct stat *facts, spk_bytes *setup) {
    spk_bytes_format(setup, "file %ju %jd %jd.%ld %jd.%ld\n", (uintmax_t)facts->st_ino,
                     (intmax_t)facts->st_size, (intmax_t)facts->st_mtim.tv_sec,
                     facts->st_mtim.tv_nsec, (intmax_t)facts->st_ctim.tv_sec,
                     facts->st_ctim.tv_nsec);
}

static spk_status describe_source(const spk_source *source, spk_bytes *setup, spk_error *error) {
    struct stat facts;
    for (size_t i = 0; i < source->archive.file_count; i++) {
        const spk_model_file *file = source->archive.files[i];
        if (fstat(file->descriptor, &facts) != 0 || spk_model_file_has_changed(file)) {
            return spk_fail(error, SPK_ERROR_IO, "%s changed while it was loading. Start again.",
                            file->path);
        }
        describe_file(&facts, setup);
    }
    if (!source->checkpoint) {
        return SPK_OK;
    }
    spk_bytes config = {0};
    spk_bytes_format(&config, "%s/config.json", spk_bytes_text(&source->path));
    spk_status status = spk_bytes_check(&config, "a path", error);
    if (status == SPK_OK && stat(spk_bytes_text(&config), &facts) == 0) {
        describe_file(&facts, setup);
    } else if (status == SPK_OK) {
        status = spk_fail(error, SPK_ERROR_IO, "cannot read %s: %s.", spk_bytes_text(&config),
                          strerror(errno));
    }
    spk_bytes_free(&config);
    return status;
}

/* The nodes, where each runs, and what the settings have made of the weights, as by --quant or a
 * scaling of RoPE. The sizes of the pools are left out. */
static void describe_network(const spk_network *network, spk_bytes *setup) {
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        spk_bytes_format(setup, "node %u on %u\n", operation->node.op, operation->device);
        spk_bytes_append(setup, &operation->node.parameters, sizeof operation->node.parameters);
    }
    for (size_t i = 0; i < network->value_count; i++) {
        const spk_value *value = network->values[i];
        const spk_weight *weight = value->weight;
        if (weight || value->group != SPK_CACHE_NONE) {
            spk_bytes_format(setup, "%s %u %u %u\n", value->tensor.name, value->tensor.type,
                             value->tensor.columns, value->tensor.rows);
        }
        if (weight && weight->values) {
            spk_bytes_append(setup, weight->values, weight->columns * sizeof *weight->values);
        }
    }
}

static bool changes_no_result(const char *option) {
    static const char *const options[] = {"threads", "cpus", "memory", "profile"};
    for (size_t i = 0; i < SPK_COUNT(options); i++) {
        if (strcmp(option, options[i]) == 0) {
            return true;
        }
    }
    return false;
}

static void describe_devices(const spk_engine *engine, const spk_settings *settings,
                             spk_bytes *setup) {
    for (size_t i = 0; i < engine->devices.count; i++) {
        const spk_open_device *device = engine->devices.all[i];
        /* A CPU's name has its count of threads. */
        spk_bytes_format(setup, "device %s %s %s\n", device->plugin, device->build_id,
                         device->info.kind == SPK_DEVICE_CPU ? "" : device->info.name);
    }
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *option = spk_key_of_device(each->key);
        if (option && !changes_no_result(option)) {
            spk_bytes_format(setup, "%s=%s\n", each->key, each->value);
        }
    }
}

static spk_status describe_setup(const spk_engine *engine, const spk_settings *settings,
                                 spk_bytes *setup, spk_error *error) {
    spk_bytes_format(setup, "%s\n", SPK_VERSION);
    describe_devices(engine, settings, setup);
    for (size_t i = 0; i < engine->network_count; i++) {
        const spk_network *network = &engine->networks[i];
        SPK_TRY(describe_source(&network->model->source, setup, error));
        SPK_TRY(describe_source(&network->model->mtp, setup, error));
        describe_network(network, setup);
    }
    const spk_tower *tower = &engine->model->tower;
    if (tower->kind) {
        SPK_TRY(describe_source(&engine->model->projector, setup, error));
        describe_network(&engine->networks[SPK_TOWER], setup);
        spk_bytes_format(setup, "resample %d\n", (int)tower->resample);
        spk_bytes_append(setup, tower->mean, sizeof tower->mean);
        spk_bytes_append(setup, tower->deviation, sizeof tower->deviation);
    }
    return spk_bytes_check(setup, "the prefix cache", error);
}

spk_status spk_disk_tier_prepare(spk_engine *engine, const spk_settings *settings, bool plan_only,
                                 spk_error *error) {
    const char *folder = spk_settings_text(settings, PATH_KEY);
    if (!folder) {
        return SPK_OK;
    }
    if (!engine->prefix_cache) {
        return refuse("model.prefix_cache off", ", or turn that on", error);
    }
    for (size_t i = 0; i < engine->network_count; i++) {
        SPK_TRY(check_network(engine, &engine->networks[i], plan_only, error));
    }
    return plan_only ? SPK_OK
                     : spk_disk_open(folder, (uint64_t)spk_settings_integer(settings, SIZE_KEY),
                                     &engine->reporter, &engine->tier.disk, error);
}

spk_status spk_disk_tier_start(spk_engine *engine, const spk_settings *settings, spk_error *error) {
    spk_disk_tier *tier = &engine->tier;
    if (!tier->disk) {
        return SPK_OK;
    }
    for (size_t i = 0; i < engine->network_count; i++) {
        const spk_program *program = &engine->runners[i].program;
        tier->bytes[SPK_DISK_PAGE] += spk_planes_bytes(program, SPK_CACHE_FULL);
        tier->bytes[SPK_DISK_SNAPSHOT] += spk_planes_bytes(program, SPK_CACHE_RECURRENT);
    }
    uint64_t page = tier->bytes[SPK_DISK_PAGE];
    uint64_t snapshot = tier->bytes[SPK_DISK_SNAPSHOT];
    uint64_t least = spk_disk_footprint(page) + (snapshot ? spk_disk_footprint(snapshot) : 0);
    uint64_t limit = (uint64_t)spk_settings_integer(settings, SIZE_KEY);
    if (limit < least) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        SIZE_KEY " is less than this model's shortest prefix takes, which is %s. "
                                 "Raise it.",
                        spk_label_size(least).text);
    }
    spk_bytes setup = {0};
    spk_status status = describe_setup(engine, settings, &setup, error);
    if (status == SPK_OK &&
        (!SHA256((const unsigned char *)setup.data, setup.length, tier->setup.bytes) ||
         !(tier->buffer = malloc(SPK_MAX(page, snapshot) + 1)))) {
        status = spk_fail_memory(error, "the prefix cache");
    }
    spk_bytes_free(&setup);
    SPK_TRY(status);
    spk_report(&engine->reporter, SPK_LOG_NOTICE, "Keeping up to %s of the prefix cache in %s.",
               spk_label_size(limit).text, spk_settings_text(settings, PATH_KEY));
    return SPK_OK;
}

void spk_disk_tier_close(spk_disk_tier *tier) {
    spk_disk_close(tier->disk);
    free(tier->buffer);
}
