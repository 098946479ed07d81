/* Small graphs for the CPU plugins' tests. */
#include "tests/plugins/cpu/rig.h"

#include "support/format.h"
#include "tests/support/open_device.h"
#include "tests/support/test.h"

#include <stdio.h>

static spk_error error;

static spk_status open_plugin(const char *plugin, spk_open_device **device) {
    return open_with_threads(plugin, "2", device, &error);
}

bool rig_can_open(const char *plugin) {
    spk_open_device *device = NULL;
    spk_status status = open_plugin(plugin, &device);
    spk_devices_close(device, device ? 1 : 0);
    if (status == SPK_ERROR_REFUSED) {
        printf("skipped: the kernels of %s\n", error.message);
        fflush(stdout);
    }
    return status != SPK_ERROR_REFUSED;
}

void rig_open(rig *own, const char *plugin) {
    *own = (rig){0};
    ASSERT_OK(open_plugin(plugin, &own->device));
}

void rig_clear(rig *own) {
    for (uint32_t index = 0; index < own->tensor_count; index++) {
        spk_buffer *buffer = own->tensors[index].buffer;
        for (uint32_t earlier = 0; earlier < index; earlier++) {
            buffer = own->tensors[earlier].buffer == buffer ? NULL : buffer;
        }
        if (buffer) {
            own->device->api.release(own->device->handle, buffer);
        }
    }
    own->tensor_count = 0;
    own->node_count = 0;
}

void rig_close(rig *own) {
    rig_clear(own);
    spk_devices_close(own->device, 1);
}

spk_tensor *rig_tensor(rig *own, spk_tensor shape, const void *data) {
    ck_assert_uint_lt(own->tensor_count, RIG_CAPACITY);
    spk_tensor *tensor = &own->tensors[own->tensor_count];
    *tensor = shape;
    tensor->size = sizeof *tensor;
    tensor->index = own->tensor_count++;
    tensor->planes = shape.planes ? shape.planes : 1;
    tensor->name = shape.name ? shape.name : "a tensor";
    if (tensor->role != SPK_ROLE_TEMPORARY && !tensor->buffer) {
        ASSERT_OK(own->device->api.allocate(own->device->handle, tensor, &tensor->buffer, &error));
    }
    if (data) {
        rig_write(own, tensor, data, spk_plain_bytes(tensor));
    }
    return tensor;
}

spk_tensor *rig_rows(rig *own, uint32_t type, uint32_t rows, uint32_t columns, const void *data) {
    spk_tensor shape = {.role = SPK_ROLE_EXCHANGE,
                        .type = type,
                        .extent = SPK_EXTENT_TOKENS,
                        .rows = rows,
                        .columns = columns};
    return rig_tensor(own, shape, data);
}

void rig_node(rig *own, spk_node node) {
    node.size = sizeof node;
    own->nodes[own->node_count++] = node;
}

spk_status rig_run(rig *own, uint32_t tokens, spk_error *failure) {
    const spk_tensor *tensors[RIG_CAPACITY];
    const spk_node *nodes[RIG_CAPACITY];
    for (size_t index = 0; index < RIG_CAPACITY; index++) {
        tensors[index] = &own->tensors[index];
        nodes[index] = &own->nodes[index];
    }
    spk_graph graph = {sizeof graph, own->tensor_count, own->node_count, tokens, tensors, nodes};
    spk_submit submit = {.size = sizeof submit,
                         .phase = SPK_PHASE_GENERATION,
                         .token_count = tokens,
                         .sequence_count = 1,
                         .length_bound = SPK_PAGE_TOKENS};
    const spk_plugin *api = &own->device->api;
    spk_plan *plan = NULL;
    uint64_t ticket = 0;
    ASSERT_OK(api->compile(own->device->handle, &graph, &plan, &error));
    spk_status status = api->submit(own->device->handle, plan, &submit, &ticket, failure);
    api->destroy_plan(own->device->handle, plan);
    return status;
}

void rig_write(rig *own, const spk_tensor *tensor, const void *data, uint64_t bytes) {
    ASSERT_OK(own->device->api.upload(own->device->handle, tensor->buffer, 0, data, bytes, &error));
}

void rig_read(rig *own, const spk_tensor *tensor, void *data) {
    ASSERT_OK(own->device->api.download(own->device->handle, tensor->buffer, 0, data,
                                        spk_plain_bytes(tensor), &error));
}
