/* The proxy's side of the conversation: requests go out in order, and replies come back in it. */
#include "rpc/proxy.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define CALL_BACKLOG (64U << 20)

static spk_status check_alive(const spk_device *device, spk_error *error) {
    if (device->loss.status != SPK_OK) {
        *error = device->loss;
    }
    return device->loss.status;
}

/* `error` says why. The caller gets its status; every later one gets SPK_ERROR_DEVICE. */
static spk_status lose(spk_device *device, spk_error *error) {
    device->loss = *error;
    device->loss.status = SPK_ERROR_DEVICE;
    rpc_channel_break(device->channel, "was given up");
    return error->status;
}

static spk_status lose_link(spk_device *device, spk_error *error) {
    spk_error_append(error, " Check that it runs and can be reached, then load again.");
    return lose(device, error);
}

spk_status rpc_reply_end(spk_device *device, const rpc_reader *reply, spk_error *error) {
    if (rpc_reader_end(reply, error) == SPK_OK) {
        return SPK_OK;
    }
    rpc_channel_break(device->channel, "sent a malformed message");
    rpc_channel_check(device->channel, error);
    lose_link(device, error);
    return SPK_ERROR_DEVICE;
}

static spk_status reject(spk_device *device, spk_error *error) {
    return rpc_reply_end(device, &(rpc_reader){.failed = true}, error);
}

/* Reads a status, and after a failure its text. */
static spk_status take_status(spk_device *device, rpc_reader *body, spk_error *error) {
    spk_status status = (spk_status)rpc_take_32(body);
    if (status == SPK_OK && !body->failed) {
        return SPK_OK;
    }
    const char *text = rpc_take_text(body);
    SPK_TRY(rpc_reply_end(device, body, error));
    /* From `wait`, a timeout would mean that the step still runs. */
    spk_error_set(error, status == SPK_ERROR_TIMEOUT ? SPK_ERROR_DEVICE : status, "%s", text);
    return error->status == SPK_ERROR_DEVICE ? lose(device, error) : status;
}

static spk_status next_reply(spk_device *device, uint64_t deadline, rpc_reader *body,
                             spk_error *error) {
    for (rpc_message message;;) {
        spk_status status = rpc_channel_receive(device->channel, deadline, &message, error);
        if (status != SPK_OK) {
            return status == SPK_ERROR_TIMEOUT ? status : lose_link(device, error);
        }
        *body = message.body;
        if (message.type == RPC_REPLY) {
            return SPK_OK;
        }
        if (message.type == RPC_FAULT && take_status(device, body, error) != SPK_OK) {
            return lose(device, error);
        }
        if (message.type != RPC_LOG) {
            return reject(device, error);
        }
        uint32_t level = rpc_take_32(body);
        rpc_log(device->services, (uint32_t)rpc_least(level, SPK_LOG_DEBUG), "%s",
                rpc_take_text(body));
    }
}

static spk_status finish_step(spk_device *device, const rpc_step *step, rpc_reader *body,
                              spk_error *error) {
    if (take_status(device, body, error) != SPK_OK) {
        if (!device->failed_ticket) {
            device->failed_ticket = step->ticket;
            device->failure = *error;
        }
        return device->loss.status;
    }
    for (const spk_transfer *read = step->reads; read < step->reads + step->read_count; read++) {
        const void *data = rpc_take(body, read->length);
        if (data && read->length) {
            memcpy(read->host, data, read->length);
        }
    }
    return rpc_reply_end(device, body, error);
}

static spk_status collect_one(spk_device *device, uint64_t deadline, spk_error *error) {
    rpc_reader body;
    SPK_TRY(next_reply(device, deadline, &body, error));
    rpc_step *step = device->first_step;
    if (!step) {
        return reject(device, error);
    }
    device->first_step = step->next;
    spk_status status = finish_step(device, step, &body, error);
    free(step);
    return status;
}

spk_status rpc_collect(spk_device *device, uint64_t ticket, uint64_t deadline, spk_error *error) {
    SPK_TRY(check_alive(device, error));
    if (ticket == 0) {
        spk_status status = SPK_OK;
        while (status == SPK_OK) {
            status = collect_one(device, 0, error);
        }
        return status == SPK_ERROR_TIMEOUT ? SPK_OK : status;
    }
    while (device->first_step && device->first_step->ticket <= ticket) {
        SPK_TRY(collect_one(device, deadline, error));
    }
    return SPK_OK;
}

rpc_writer *rpc_begin(spk_device *device) {
    if (!device->first_step) {
        rpc_channel_set_eager(device->channel, false);
    }
    device->request.length = 0;
    device->request.failed = false;
    return &device->request;
}

spk_status rpc_post(spk_device *device, rpc_frame frame, size_t backlog, spk_error *error) {
    SPK_TRY(check_alive(device, error));
    SPK_TRY(rpc_writer_check(&device->request, error));
    frame.head = device->request.data;
    frame.head_length = device->request.length;
    device->sent_bytes += sizeof(rpc_header) + frame.head_length + frame.tail_length;
    spk_status status = rpc_channel_send(device->channel, &frame, error);
    if (status == SPK_OK) {
        status = rpc_channel_drain(device->channel, backlog, error);
    }
    /* Reading on finds the worker's own account, if it gave one, and otherwise the break. */
    return status == SPK_ERROR_DEVICE ? rpc_collect(device, 0, 0, error) : status;
}

spk_status rpc_call(spk_device *device, uint16_t type, rpc_reader *reply, spk_error *error) {
    SPK_TRY(rpc_post(device, (rpc_frame){.type = type, .is_call = true}, CALL_BACKLOG, error));
    SPK_TRY(rpc_collect(device, UINT64_MAX, RPC_FOREVER, error));
    SPK_TRY(next_reply(device, RPC_FOREVER, reply, error));
    return take_status(device, reply, error);
}

void rpc_free_handle(spk_device *device, uint64_t handle) {
    spk_error later; /* the next call that can fail tells it */
    rpc_put_64(rpc_begin(device), handle);
    rpc_post(device, (rpc_frame){.type = RPC_FREE}, CALL_BACKLOG, &later);
}
