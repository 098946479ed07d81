/* A remote device's buffers, plans and steps. */
#include "rpc/proxy.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

/* The keeper sends this much while the host reads the next piece. */
#define UPLOAD_BACKLOG (2U << 20)
#define SUBMIT_BACKLOG (256U << 20)

static spk_status call_for_nothing(spk_device *device, uint16_t type, spk_error *error) {
    rpc_reader reply;
    SPK_TRY(rpc_call(device, type, &reply, error));
    return rpc_reply_end(device, &reply, error);
}

spk_status rpc_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                        spk_error *error) {
    SPK_TRY(spk_validate_tensor_with(tensor, device->description.features, error));
    size_t name_bytes = strlen(tensor->name) + 1;
    spk_buffer *made = malloc(sizeof *made + name_bytes);
    if (!made) {
        return spk_fail_memory(error, tensor->name);
    }
    made->handle = ++device->last_handle;
    spk_sized_assign(&made->tensor, sizeof made->tensor, tensor);
    made->tensor.name = memcpy(made->name, tensor->name, name_bytes);
    rpc_put_64(rpc_begin(device), made->handle);
    rpc_put_tensor(&device->request, tensor, 0);
    /* An answer for each weight would let the link run dry. If one does not fit after all, a
     * later call fails with that, and the device is lost. */
    bool streams = (tensor->role == SPK_ROLE_MATRIX || tensor->role == SPK_ROLE_CONSTANT) &&
                   spk_plain_bytes(tensor) <= device->description.memory_total;
    spk_status status = streams
                            ? rpc_post(device, (rpc_frame){.type = RPC_ALLOCATE}, SIZE_MAX, error)
                            : call_for_nothing(device, RPC_ALLOCATE, error);
    if (status != SPK_OK) {
        free(made);
        return status;
    }
    *buffer = made;
    return SPK_OK;
}

void rpc_release(spk_device *device, spk_buffer *buffer) {
    if (buffer) {
        rpc_free_handle(device, buffer->handle);
        free(buffer);
    }
}

/* As much as the worker should have to hold at once, cut where a piece of a matrix may end. */
static uint64_t upload_step(const spk_tensor *tensor) {
    uint64_t unit = tensor->role == SPK_ROLE_MATRIX
                        ? SPK_UPLOAD_ROWS * spk_row_bytes(tensor->type, tensor->columns)
                        : sizeof(float);
    return unit * ((16U << 20) / unit + 1);
}

spk_status rpc_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                      uint64_t length, spk_error *error) {
    SPK_TRY(spk_validate_upload(&buffer->tensor, offset, length, error));
    SPK_TRY(rpc_collect(device, 0, 0, error));
    uint64_t step = upload_step(&buffer->tensor);
    for (uint64_t done = 0; done < length; done += step) {
        rpc_put(rpc_begin(device), (uint64_t[]){buffer->handle, offset + done}, 2 * sizeof offset);
        rpc_frame frame = {RPC_UPLOAD, .tail = (const uint8_t *)data + done,
                           .tail_length = rpc_least(step, length - done)};
        /* The planner times a device on matrices of zeros, which need not travel. */
        const uint8_t *bytes = frame.tail;
        if (bytes[0] == 0 && memcmp(bytes, bytes + 1, frame.tail_length - 1) == 0) {
            rpc_put_64(&device->request, frame.tail_length);
            frame = (rpc_frame){.type = RPC_ZEROS};
        }
        SPK_TRY(rpc_post(device, frame, UPLOAD_BACKLOG, error));
    }
    return SPK_OK;
}

spk_status rpc_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                        uint64_t length, spk_error *error) {
    SPK_TRY(spk_validate_exchange(&buffer->tensor, offset, length, error));
    rpc_reader reply;
    rpc_put(rpc_begin(device), (uint64_t[]){buffer->handle, offset, length}, 3 * sizeof offset);
    SPK_TRY(rpc_call(device, RPC_DOWNLOAD, &reply, error));
    const void *bytes = rpc_take(&reply, length);
    if (bytes && length) {
        memcpy(data, bytes, length);
    }
    return rpc_reply_end(device, &reply, error);
}

spk_status rpc_compile_rank(spk_device *device, uint64_t group, const spk_graph *graph,
                            spk_plan **plan, spk_error *error) {
    SPK_TRY(spk_validate_graph_with(graph, device->description.features, error));
    spk_plan *made = malloc(sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a plan");
    }
    *made = (spk_plan){++device->last_handle, spk_graph_limits(graph)};
    rpc_writer *request = rpc_begin(device);
    rpc_put_64(request, made->handle);
    rpc_put_64(request, group);
    rpc_put_32(request, graph->tensor_count);
    rpc_put_32(request, graph->node_count);
    rpc_put_32(request, graph->max_generation_tokens);
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *tensor = graph->tensors[index];
        rpc_put_tensor(request, tensor, tensor->buffer ? tensor->buffer->handle : 0);
    }
    for (uint32_t index = 0; index < graph->node_count; index++) {
        rpc_put_node(request, graph->nodes[index]);
    }
    spk_status status = call_for_nothing(device, RPC_COMPILE, error);
    if (status != SPK_OK) {
        free(made);
        return status;
    }
    *plan = made;
    return SPK_OK;
}

void rpc_destroy_plan(spk_device *device, spk_plan *plan) {
    if (plan) {
        spk_error later; /* the next call that can fail tells it */
        rpc_collect(device, UINT64_MAX, RPC_FOREVER, &later);
        rpc_free_handle(device, plan->handle);
        free(plan);
    }
}

static spk_status put_ranges(rpc_writer *request, const spk_transfer *transfers, uint32_t count,
                             spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        const spk_transfer *each = &transfers[index];
        SPK_TRY(spk_validate_exchange(&each->buffer->tensor, each->offset, each->length, error));
        rpc_put(request, (uint64_t[]){each->buffer->handle, each->offset, each->length},
                3 * sizeof each->offset);
    }
    return SPK_OK;
}

spk_status rpc_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                      uint64_t *ticket, spk_error *error) {
    SPK_TRY(spk_validate_submit_with(submit, &plan->limits, device->description.features, error));
    rpc_writer *request = rpc_begin(device);
    uint32_t counts[] = {submit->phase,        submit->token_count,  submit->sequence_count,
                         submit->output_count, submit->length_bound, submit->write_count,
                         submit->read_count};
    rpc_put_64(request, plan->handle);
    rpc_put(request, counts, sizeof counts);
    SPK_TRY(put_ranges(request, submit->writes, submit->write_count, error));
    SPK_TRY(put_ranges(request, submit->reads, submit->read_count, error));
    for (uint32_t index = 0; index < submit->write_count; index++) {
        rpc_put(request, submit->writes[index].host, submit->writes[index].length);
    }
    rpc_step *step = malloc(sizeof *step + submit->read_count * sizeof *step->reads);
    if (!step) {
        return spk_fail_memory(error, "a step");
    }
    spk_status status =
        rpc_post(device, (rpc_frame){.type = RPC_SUBMIT, .is_call = true}, SUBMIT_BACKLOG, error);
    if (status != SPK_OK) {
        free(step);
        return status;
    }
    *step = (rpc_step){NULL, ++device->last_ticket, submit->read_count};
    for (uint32_t index = 0; index < submit->read_count; index++) {
        step->reads[index] = submit->reads[index];
    }
    *(device->first_step ? &device->last_step->next : &device->first_step) = step;
    device->last_step = step;
    *ticket = step->ticket;
    rpc_channel_set_eager(device->channel, submit->phase == SPK_PHASE_GENERATION);
    return SPK_OK;
}

spk_status rpc_wait(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error) {
    if (ticket > device->last_ticket) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "no submit has the ticket %llu.",
                        (unsigned long long)ticket);
    }
    uint64_t now = spk_clock();
    SPK_TRY(rpc_collect(device, ticket, now + rpc_least(timeout, RPC_FOREVER - now), error));
    if (device->failed_ticket && device->failed_ticket <= ticket) {
        device->failed_ticket = 0;
        *error = device->failure;
        return error->status;
    }
    return SPK_OK;
}
