/* A whole plugin in one file: matmul through OpenBLAS, in every weight format. It declines all
 * other ops, which the core then runs on a CPU plugin. Copy it to start your own. */
#include <sparkplug/plugin.h>

#include "support/fail.h"
#include "support/format.h"
#include "support/graph_copy.h"
#include "support/sized.h"
#include "support/validate.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct spk_device {
    uint32_t panel_rows;
    uint64_t last_ticket;
};

/* Weights stay in the file's layout. A faster plugin would pack them as they are uploaded. */
struct spk_buffer {
    spk_tensor tensor;
    char *data;
};

struct spk_plan {
    spk_graph *graph;
    spk_limits limits;
    float *panel; /* some rows of a weight, decoded */
    float **temporaries;
};

static const spk_option options[] = {
    {"panel_rows", "weight rows to decode for each call of sgemm, from 1 to 4096; by default 64"},
    {NULL, NULL},
};

static spk_status count_devices(uint32_t *count, spk_error *error) {
    (void)error;
    *count = 1;
    return SPK_OK;
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    long rows = 64;
    if (request->option_count > 0) { /* the host passes only keys that are declared */
        char *end = NULL;
        rows = strtol(request->options[0].value, &end, 10);
        if (*end || rows < 1 || rows > 4096) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "panel_rows = %s: expected a whole number from 1 to 4096.",
                            request->options[0].value);
        }
    }
    *device = calloc(1, sizeof **device);
    if (!*device) {
        return spk_fail_memory(error, "a device");
    }
    (*device)->panel_rows = (uint32_t)rows;
    return SPK_OK;
}

static void close_device(spk_device *device) {
    free(device);
}

/* It does not claim to be row-invariant, for sgemm picks its kernel by the count of rows. */
static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    (void)error;
    spk_device_info ours = {
        .size = sizeof ours, .kind = SPK_DEVICE_CPU, .prompt_tokens = 256, .pool = SPK_HOST_POOL};
    snprintf(ours.name, sizeof ours.name, "OpenBLAS, in panels of %u rows", device->panel_rows);
    spk_sized_copy(info, &ours); /* another version's host has a struct of another size */
    return SPK_OK;
}

static spk_status check_node(const spk_node *node, spk_error *error) {
    SPK_TRY(spk_validate_node(node, error));
    if (node->op != SPK_OP_MATMUL) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "this plugin runs matmul alone, not %s.",
                        spk_op_name(node->op));
    }
    return SPK_OK;
}

static spk_status supports(spk_device *device, const spk_node *node, spk_support *support,
                           spk_error *error) {
    SPK_TRY(check_node(node, error));
    spk_support ours = {.size = sizeof ours};
    ours.scratch_bytes = sizeof(float) * device->panel_rows * node->inputs[0]->columns;
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        if (input && input->role != SPK_ROLE_TEMPORARY) {
            ours.input_bytes[place] = spk_plain_bytes(input);
        }
    }
    spk_sized_copy(support, &ours);
    return SPK_OK;
}

static spk_status allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                           spk_error *error) {
    (void)device;
    SPK_TRY(spk_validate_tensor(tensor, error));
    if (tensor->role == SPK_ROLE_TEMPORARY || tensor->role == SPK_ROLE_BORROWED) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s takes no buffer.", tensor->name);
    }
    if (tensor->role == SPK_ROLE_KV_CACHE || tensor->role == SPK_ROLE_STATE) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "this plugin keeps no cache and no state.");
    }
    spk_buffer *fresh = malloc(sizeof *fresh);
    char *data = calloc(1, spk_plain_bytes(tensor));
    if (!fresh || !data) {
        free(fresh);
        free(data);
        return spk_fail_memory(error, tensor->name);
    }
    *fresh = (spk_buffer){*tensor, data};
    fresh->tensor.name = "a buffer"; /* the caller's string does not outlive this call */
    *buffer = fresh;
    return SPK_OK;
}

static void release(spk_device *device, spk_buffer *buffer) {
    (void)device;
    free(buffer->data);
    free(buffer);
}

static spk_status upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                         uint64_t length, spk_error *error) {
    (void)device;
    SPK_TRY(spk_validate_upload(&buffer->tensor, offset, length, error));
    memcpy(buffer->data + offset, data, length);
    return SPK_OK;
}

static spk_status download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                           uint64_t length, spk_error *error) {
    (void)device;
    SPK_TRY(spk_validate_exchange(&buffer->tensor, offset, length, error));
    memcpy(data, buffer->data + offset, length);
    return SPK_OK;
}

static void destroy_plan(spk_device *device, spk_plan *plan) {
    (void)device;
    for (uint32_t index = 0; plan->temporaries && index < plan->graph->tensor_count; index++) {
        free(plan->temporaries[index]);
    }
    free(plan->temporaries);
    free(plan->panel);
    free(plan->graph);
    free(plan);
}

static spk_status fill_plan(const spk_device *device, const spk_graph *graph, spk_plan *plan,
                            spk_error *error) {
    SPK_TRY(spk_graph_copy(graph, &plan->graph, error));
    plan->limits = spk_graph_limits(graph);
    plan->temporaries = calloc(graph->tensor_count + 1, sizeof(float *));
    if (!plan->temporaries) {
        return spk_fail_memory(error, "a plan");
    }
    size_t widest = 1;
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const spk_node *node = graph->nodes[index];
        SPK_TRY(check_node(node, error));
        const spk_tensor *result = node->outputs[0];
        widest = node->inputs[0]->columns > widest ? node->inputs[0]->columns : widest;
        if (result->role == SPK_ROLE_TEMPORARY) {
            plan->temporaries[result->index] = malloc(spk_plain_bytes(result));
            if (!plan->temporaries[result->index]) {
                return spk_fail_memory(error, result->name);
            }
        }
    }
    plan->panel = malloc(sizeof(float) * device->panel_rows * widest);
    return plan->panel ? SPK_OK : spk_fail_memory(error, "a plan");
}

/* The simplest compilation: keep a copy of the nodes. */
static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    SPK_TRY(spk_validate_graph(graph, error));
    spk_plan *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        return spk_fail_memory(error, "a plan");
    }
    spk_status status = fill_plan(device, graph, fresh, error);
    if (status != SPK_OK) {
        destroy_plan(device, fresh);
        return status;
    }
    *plan = fresh;
    return SPK_OK;
}

static float *values_of(const spk_plan *plan, const spk_tensor *tensor) {
    if (tensor->role == SPK_ROLE_TEMPORARY) {
        return plan->temporaries[tensor->index];
    }
    return (float *)tensor->buffer->data;
}

static void matmul(const spk_device *device, const spk_plan *plan, const spk_node *node,
                   uint32_t tokens) {
    const spk_tensor *weight = node->inputs[0];
    const float *x = values_of(plan, node->inputs[1]);
    const float *bias = node->inputs[2] ? values_of(plan, node->inputs[2]) : NULL;
    float scale = node->inputs[3] ? *values_of(plan, node->inputs[3]) : 1;
    float *y = values_of(plan, node->outputs[0]);
    for (size_t token = 0; bias && token < tokens; token++) {
        memcpy(y + token * weight->rows, bias, sizeof(float) * weight->rows);
    }
    int columns = (int)weight->columns;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    for (uint32_t first = 0; tokens > 0 && first < weight->rows; first += device->panel_rows) {
        uint32_t left = weight->rows - first;
        uint32_t rows = left < device->panel_rows ? left : device->panel_rows;
        spk_format_of(weight->type)
            ->decode(weight->buffer->data + first * row_bytes, plan->panel,
                     (size_t)rows * weight->columns);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)tokens, (int)rows, columns, scale,
                    x, columns, plan->panel, columns, bias ? 1 : 0, y + first, (int)weight->rows);
    }
}

static spk_status check_transfers(const spk_transfer *transfers, uint32_t count, spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        const spk_transfer *each = &transfers[index];
        SPK_TRY(spk_validate_exchange(&each->buffer->tensor, each->offset, each->length, error));
    }
    return SPK_OK;
}

/* It runs the step to its end, so `wait_for` has nothing to wait for. */
static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    SPK_TRY(spk_validate_submit(step, &plan->limits, error));
    SPK_TRY(check_transfers(step->writes, step->write_count, error));
    SPK_TRY(check_transfers(step->reads, step->read_count, error));
    for (uint32_t index = 0; index < step->write_count; index++) {
        const spk_transfer *each = &step->writes[index];
        memcpy(each->buffer->data + each->offset, each->host, each->length);
    }
    for (uint32_t index = 0; index < plan->graph->node_count; index++) {
        const spk_node *node = plan->graph->nodes[index];
        matmul(device, plan, node, spk_live_rows(node->outputs[0], step));
    }
    for (uint32_t index = 0; index < step->read_count; index++) {
        const spk_transfer *each = &step->reads[index];
        memcpy(each->host, each->buffer->data + each->offset, each->length);
    }
    *ticket = ++device->last_ticket;
    return SPK_OK;
}

static spk_status wait_for(spk_device *device, uint64_t ticket, uint64_t timeout,
                           spk_error *error) {
    (void)timeout;
    return ticket <= device->last_ticket
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_ARGUMENT, "no submit has that ticket.");
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = options,
        .count_devices = count_devices,
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .supports = supports,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .compile = compile,
        .destroy_plan = destroy_plan,
        .submit = submit,
        .wait = wait_for,
    };
    (void)abi_minor;
    return abi_major == SPK_ABI_MAJOR ? &plugin : NULL;
}
