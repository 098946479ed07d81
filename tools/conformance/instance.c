/* Puts a trial on a device, by the calls that the core would make. */
#include "tools/conformance/instance.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"

#include <sparkplug/ext/borrow.h>

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEADLINE_SECONDS 120

static spk_status during(spk_status status, const char *call, spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "`%s` failed: ", call);
    }
    return status;
}

void spk_instance_init(spk_instance *instance, const spk_trial *trial,
                       const spk_open_device *device, bool is_reference) {
    memset(instance, 0, sizeof *instance);
    instance->trial = trial;
    instance->device = device;
    for (uint32_t index = 0; index < trial->operand_count; index++) {
        spk_tensor *tensor = &instance->tensors[index];
        *tensor = trial->operands[index].tensor;
        if (is_reference && tensor->role == SPK_ROLE_BORROWED) {
            tensor->role = SPK_ROLE_MATRIX;
        } else if (is_reference && &trial->operands[index] == trial->router) {
            tensor->role = SPK_ROLE_EXCHANGE;
        }
    }
}

void spk_instance_free(spk_instance *instance) {
    const spk_open_device *device = instance->device;
    for (size_t index = 0; index < SPK_COUNT(instance->plans); index++) {
        if (instance->plans[index]) {
            device->api.destroy_plan(device->handle, instance->plans[index]);
        }
    }
    spk_peer_close(&instance->peer);
    for (uint32_t index = 0; index < instance->trial->operand_count; index++) {
        if (instance->tensors[index].buffer && !instance->trial->operands[index].aliases) {
            device->api.release(device->handle, instance->tensors[index].buffer);
        }
        if (instance->mappings[index].start) {
            munmap(instance->mappings[index].start, instance->mappings[index].length);
        }
    }
}

static void list_operands(spk_instance *instance, const spk_tensor **listed,
                          const spk_tensor **operands, int count) {
    spk_trial_graph *graph = &instance->graph;
    for (int place = 0; place < count; place++) {
        if (!operands[place]) {
            continue;
        }
        uint32_t index = operands[place]->index;
        if (!listed[index]) {
            uint32_t number = graph->graph.tensor_count++;
            graph->tensors[number] = instance->tensors[index];
            graph->tensors[number].index = number;
            listed[index] = graph->tensor_list[number] = &graph->tensors[number];
        }
        operands[place] = listed[index];
    }
}

spk_trial_graph *spk_instance_graph(spk_instance *instance, uint32_t first, uint32_t end) {
    spk_trial_graph *graph = &instance->graph;
    graph->graph =
        (spk_graph){.size = sizeof(spk_graph),
                    .node_count = end - first,
                    .max_generation_tokens = instance->trial->traffic.shape.generation_tokens,
                    .tensors = graph->tensor_list,
                    .nodes = graph->node_list};
    const spk_tensor *listed[SPK_TRIAL_OPERANDS] = {0};
    for (uint32_t index = 0; index < end - first; index++) {
        spk_node *node = &graph->nodes[index];
        *node = instance->trial->nodes[first + index];
        list_operands(instance, listed, node->inputs, SPK_MAX_INPUTS);
        list_operands(instance, listed, node->outputs, SPK_MAX_OUTPUTS);
        graph->node_list[index] = node;
    }
    return graph;
}

spk_status spk_instance_ask(spk_instance *instance, spk_error *error) {
    const spk_open_device *device = instance->device;
    if (instance->trial->pieces && !(device->info.features & SPK_FEATURE_PIECES)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "the plugin does not know %s.",
                        spk_feature_name(SPK_FEATURE_PIECES));
    }
    const spk_trial_graph *graph = spk_instance_graph(instance, 0, instance->trial->node_count);
    for (uint32_t index = 0; index < graph->graph.node_count; index++) {
        const spk_node *node = &graph->nodes[index];
        if (node->inputs[0]->role == SPK_ROLE_BORROWED &&
            !spk_device_extension(device, SPK_EXTENSION_BORROW)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it does not borrow weights.");
        }
        if (node->op == SPK_OP_ALL_REDUCE &&
            !spk_device_extension(device, SPK_EXTENSION_COLLECTIVE)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it is no rank of a tensor split.");
        }
        SPK_TRY(spk_validate_features(node, device->info.features, error));
        spk_support support = {.size = sizeof support};
        spk_status status = device->api.supports(device->handle, node, &support, error);
        if (status != SPK_OK) {
            return status == SPK_ERROR_UNSUPPORTED ? status : during(status, "supports", error);
        }
    }
    return SPK_OK;
}

/* A read-only file mapping that ends where the weight does, before a page that cannot be read. */
static spk_status map_weight(spk_instance *instance, uint32_t index, const void *data,
                             const void **mapped, spk_error *error) {
    size_t bytes = spk_plain_bytes(&instance->tensors[index]);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t length = (bytes + page - 1) / page * page;
    size_t offset = (length - bytes) / 8 * 8;
    int file = memfd_create("weight", MFD_CLOEXEC);
    char *start = MAP_FAILED;
    if (file >= 0 && pwrite(file, data, bytes, (off_t)offset) == (ssize_t)bytes) {
        start = mmap(NULL, length + page, PROT_READ, MAP_SHARED, file, 0);
    }
    int cause = errno;
    if (file >= 0) {
        close(file);
    }
    if (start == MAP_FAILED) {
        return spk_fail(error, SPK_ERROR_IO, "cannot map a weight: %s.", strerror(cause));
    }
    instance->mappings[index].start = start;
    instance->mappings[index].length = length + page;
    *mapped = start + offset;
    return SPK_OK;
}

/* A matrix goes in pieces of changing size. */
static spk_status upload(const spk_open_device *device, const spk_tensor *tensor, const char *data,
                         spk_error *error) {
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint64_t offset = 0;
    for (uint32_t plane = 0; plane < tensor->planes; plane++) {
        uint32_t piece = tensor->role == SPK_ROLE_MATRIX ? SPK_UPLOAD_ROWS : tensor->rows;
        for (uint32_t row = 0; row < tensor->rows; row += piece, piece *= 3) {
            uint64_t length = SPK_MIN(piece, tensor->rows - row) * row_bytes;
            SPK_TRY(device->api.upload(device->handle, tensor->buffer, offset, data + offset,
                                       length, error));
            offset += length;
        }
    }
    return SPK_OK;
}

static spk_status borrow(const spk_instance *instance, const spk_operand *operand, const void *data,
                         spk_buffer **buffer, spk_error *error) {
    const spk_open_device *device = instance->device;
    const spk_tensor *tensor = &instance->tensors[operand->tensor.index];
    const spk_borrow_extension *plain = spk_device_extension(device, SPK_EXTENSION_BORROW);
    const spk_borrow_cache_extension *cached =
        spk_device_extension(device, SPK_EXTENSION_BORROW_CACHE);
    return cached && operand->terms.size
               ? cached->borrow(device->handle, tensor, data, &operand->terms, buffer, error)
               : plain->borrow(device->handle, tensor, data, buffer, error);
}

spk_status spk_instance_place(spk_instance *instance, const spk_operand *operand, const void *data,
                              spk_error *error) {
    const spk_open_device *device = instance->device;
    spk_tensor *tensor = &instance->tensors[operand->tensor.index];
    spk_buffer *buffer = NULL;
    if (operand->aliases) {
        buffer = instance->tensors[operand->aliases->tensor.index].buffer;
    } else if (tensor->role == SPK_ROLE_BORROWED) {
        const void *mapped = NULL;
        SPK_TRY(map_weight(instance, tensor->index, data, &mapped, error));
        SPK_TRY(during(borrow(instance, operand, mapped, &buffer, error), "borrow", error));
    } else if (tensor->role != SPK_ROLE_TEMPORARY) {
        SPK_TRY(during(device->api.allocate(device->handle, tensor, &buffer, error), "allocate",
                       error));
    }
    tensor->buffer = buffer;
    if (data && tensor->role != SPK_ROLE_BORROWED) {
        return during(upload(device, tensor, data, error), "upload", error);
    }
    return SPK_OK;
}

static spk_status compile(spk_instance *instance, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    const spk_open_device *device = instance->device;
    uint64_t capacity = 0;
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const spk_tensor *result = graph->nodes[index]->outputs[0];
        if (graph->nodes[index]->op == SPK_OP_ALL_REDUCE) {
            capacity = SPK_MAX(capacity, (uint64_t)result->rows * result->columns);
        }
    }
    if (capacity == 0) {
        return device->api.compile(device->handle, graph, plan, error);
    }
    SPK_TRY(spk_peer_open(&instance->peer, capacity, error));
    const spk_collective_extension *collective =
        spk_device_extension(device, SPK_EXTENSION_COLLECTIVE);
    return collective->compile(device->handle, graph, &instance->peer.exchange, plan, error);
}

spk_status spk_instance_compile(spk_instance *instance, spk_error *error) {
    const spk_trial *trial = instance->trial;
    const uint32_t ends[] = {trial->cut ? trial->cut : trial->node_count, trial->node_count};
    for (uint32_t index = 0, first = 0; index < 2 && first < ends[index]; first = ends[index++]) {
        spk_trial_graph *graph = spk_instance_graph(instance, first, ends[index]);
        spk_plan *plan = NULL;
        SPK_TRY(during(compile(instance, &graph->graph, &plan, error), "compile", error));
        instance->plans[index] = plan;
        memset(graph, 0, sizeof *graph); /* the plan may keep no pointer into it */
    }
    return SPK_OK;
}

spk_status spk_instance_submit(spk_instance *instance, const spk_submit *submit, spk_error *error) {
    const spk_open_device *device = instance->device;
    uint32_t count = instance->plans[1] ? 2 : 1;
    for (uint32_t index = 0; index < count; index++) {
        spk_submit part = *submit;
        part.write_count = index == 0 ? part.write_count : 0;
        part.read_count = index + 1 == count ? part.read_count : 0;
        uint64_t ticket = 0;
        SPK_TRY(during(
            device->api.submit(device->handle, instance->plans[index], &part, &ticket, error),
            "submit", error));
        if (instance->submitted && ticket <= instance->ticket) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "its tickets do not ascend.");
        }
        instance->ticket = ticket;
        instance->submitted = true;
    }
    return SPK_OK;
}

spk_status spk_instance_wait(spk_instance *instance, spk_error *error) {
    const spk_open_device *device = instance->device;
    spk_status status = device->api.wait(device->handle, instance->ticket, 0, error);
    if (status == SPK_ERROR_TIMEOUT) {
        status = device->api.wait(device->handle, instance->ticket,
                                  DEADLINE_SECONDS * UINT64_C(1000000000), error);
    }
    return during(status, "wait", error);
}
