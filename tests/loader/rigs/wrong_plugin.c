/* The reference plugin with one planted fault. A test links this with a manifest and with the
 * fault's name. Its constructor leaves a mark, which shows whether any of its code ran. */
#include "support/fail.h"
#include "support/graph_copy.h"
#include "tests/support/reference_plugin.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const char planted_fault[];

static const spk_plugin *reference;
static uint32_t opened_index;

static bool has(const char *fault) {
    return strcmp(planted_fault, fault) == 0;
}

static void misbehave(const char *crash, const char *hang) {
    if (has(crash)) {
        signal(SIGSEGV, SIG_DFL); /* a sanitizer would report it */
        raise(SIGSEGV);
    }
    while (has(hang)) {
        pause();
    }
}

__attribute__((constructor)) static void leave_mark(void) {
    const char *path = getenv("SPK_TEST_MARK");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fprintf(file, "%s\n", planted_fault);
        fclose(file);
    }
    misbehave("crash-at-load", "hang-at-load");
    if (has("exit-at-load")) {
        exit(0);
    }
    if (has("chatter")) {
        puts("this is not JSON");
    }
}

static spk_status count_devices(uint32_t *count, spk_error *error) {
    if (has("no-hardware")) {
        return spk_fail(error, SPK_ERROR_DEVICE, "the card is not plugged in.");
    }
    *count = has("no-devices") ? 0 : 1 + has("mixed-gpus");
    return SPK_OK;
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    if (has("silent-failure")) {
        return SPK_ERROR_DEVICE;
    }
    if (has("needs-option") && request->option_count == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "it needs an address.");
    }
    spk_open_request first = *request;
    opened_index = request->index;
    first.index = 0;
    return reference->open(&first, device, error);
}

static void close_device(spk_device *device) {
    misbehave("crash-at-close", "hang-at-close");
    reference->close(device);
}

static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    SPK_TRY(reference->describe(device, info, error));
    if (has("gpu-12.1") || has("mixed-gpus")) {
        info->kind = SPK_DEVICE_GPU;
        info->compute_capability = has("mixed-gpus") && opened_index == 0 ? 86 : 121;
        snprintf(info->name, sizeof info->name, "Mock GPU %u", opened_index);
    } else if (has("not-invariant")) {
        info->capabilities = 0;
    } else if (has("odd-chunk")) {
        info->prompt_tokens = 100;
    }
    return SPK_OK;
}

static spk_status supports(spk_device *device, const spk_node *node, spk_support *support,
                           spk_error *error) {
    bool is_matmul = node->op == SPK_OP_MATMUL;
    uint32_t type = is_matmul ? node->inputs[0]->type : SPK_TYPE_I32;
    if ((has("only-f16") && type != SPK_TYPE_F16) || (has("only-bf16") && type != SPK_TYPE_BF16) ||
        (has("only-f32") && type != SPK_TYPE_F32) || (has("no-matmul") && is_matmul) ||
        (has("only-rope") && node->op != SPK_OP_ROPE)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "not this one.");
    }
    return reference->supports(device, node, support, error);
}

static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    if (has("launch-failure")) {
        return spk_fail(error, SPK_ERROR_DEVICE, "no kernel image is available.");
    }
    spk_graph *copy = NULL;
    SPK_TRY(spk_graph_copy(graph, &copy, error));
    for (uint32_t index = 0; index < copy->node_count; index++) {
        spk_node *node = (spk_node *)copy->nodes[index];
        if (node->op == SPK_OP_ROPE) {
            misbehave("crash-in-rope", "hang-in-rope");
            node->parameters.rope.scale *= has("wrong-rope") ? 1.02F : 1;
        }
    }
    spk_status status = reference->compile(device, copy, plan, error);
    free(copy);
    return status;
}

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    misbehave("crash-in-kernel", "hang-in-kernel");
    SPK_TRY(reference->submit(device, plan, step, ticket, error));
    if (step->read_count > 0 && (has("wrong-answer") || has("nan-answer"))) {
        SPK_TRY(reference->wait(device, *ticket, SPK_WAIT_FOREVER, error));
        float *last = (float *)step->reads[0].host + step->reads[0].length / sizeof(float) - 1;
        *last = has("nan-answer") ? __builtin_nanf("") : *last + 0.02F;
    }
    return SPK_OK;
}

static const void *trap_extension(spk_device *device, const char *name) {
    (void)device;
    (void)name;
    abort();
}

static void plant_in_table(spk_plugin *table) {
    if (has("short-table")) {
        table->size = offsetof(spk_plugin, wait);
    } else if (has("older")) {
        table->size = offsetof(spk_plugin, extension);
        table->abi_minor = 0;
        table->extension = trap_extension; /* past the size, so a host must not look */
    } else if (has("newer")) {
        table->size = 4 * sizeof *table;
        table->abi_minor = 7;
    } else if (has("other-major")) {
        table->abi_major++;
    } else if (has("no-submit")) {
        table->submit = NULL;
    } else if (has("no-extensions")) {
        table->extension = NULL;
    }
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static spk_plugin tables[4];
    (void)abi_major, (void)abi_minor;
    reference = load_reference_plugin();
    if (!reference || has("declines")) {
        return NULL;
    }
    memset(tables, 0xA5, sizeof tables);
    tables[0] = *reference;
    tables[0].count_devices = count_devices;
    tables[0].open = open_device;
    tables[0].close = close_device;
    tables[0].describe = describe;
    tables[0].supports = supports;
    tables[0].compile = compile;
    tables[0].submit = submit;
    plant_in_table(&tables[0]);
    return &tables[0];
}
