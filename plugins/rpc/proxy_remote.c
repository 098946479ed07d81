/* The proxy's extension: the link's speed, groups of ranks, and offers. */
#include "rpc/mesh.h"
#include "rpc/proxy.h"
#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_TRIPS = 3,
    MOST_TRIPS = 21,
    MEASURING_MILLISECONDS = 20,
    BULK_BYTES = 256 << 10,
    MOST_BULK_FRAMES = 1024, /* 10 ms at 200 Gb/s */
};

static void describe(spk_device *device, spk_remote_info *info) {
    spk_sized_copy(info, &device->remote);
}

/* Times so many frames of bulk, and one round trip. */
static spk_status time_echo(spk_device *device, const void *bulk, size_t frames, double *seconds,
                            spk_error *error) {
    uint64_t start = spk_clock();
    rpc_begin(device);
    for (size_t i = 0; i < frames; i++) {
        rpc_frame frame = {RPC_ECHO, .tail = bulk, .tail_length = BULK_BYTES};
        SPK_TRY(rpc_post(device, frame, 0, error));
    }
    rpc_reader reply;
    SPK_TRY(rpc_call(device, RPC_ECHO, &reply, error));
    *seconds = spk_seconds_since(start);
    return SPK_OK;
}

static int compare_times(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static spk_status time_link(spk_device *device, const void *bulk, spk_link_speed *speed,
                            spk_error *error) {
    double trips[MOST_TRIPS];
    size_t count = 0;
    uint64_t end = spk_clock() + MEASURING_MILLISECONDS * RPC_MILLISECOND;
    while (count < LEAST_TRIPS || (count < MOST_TRIPS && spk_clock() < end)) {
        SPK_TRY(time_echo(device, NULL, 0, &trips[count++], error));
    }
    qsort(trips, count, sizeof *trips, compare_times);
    *speed = (spk_link_speed){trips[count / 3], 0};
    double moving = 0;
    for (size_t frames = 1; frames <= MOST_BULK_FRAMES && moving < MEASURING_MILLISECONDS * 1e-3;
         frames *= 4) {
        double whole = 0;
        SPK_TRY(time_echo(device, bulk, frames, &whole, error));
        moving = whole - speed->round_trip_seconds;
        speed->bytes_per_second =
            (double)(frames * BULK_BYTES) / (moving > whole / 8 ? moving : whole / 8);
    }
    return SPK_OK;
}

static spk_status measure(spk_device *device, spk_link_speed *speed, spk_error *error) {
    if (device->speed.bytes_per_second == 0) {
        void *bulk = calloc(1, BULK_BYTES);
        spk_status status =
            bulk ? time_link(device, bulk, speed, error) : spk_fail_memory(error, "timing a link");
        free(bulk);
        SPK_TRY(status);
        device->speed = *speed;
    }
    *speed = device->speed;
    return SPK_OK;
}

static spk_status enter(spk_device *device, const spk_group_request *request, uint32_t rank,
                        uint64_t *group, spk_error *error) {
    rpc_reader reply;
    rpc_put_64(rpc_begin(device), ++device->last_handle);
    rpc_put_32(&device->request, rank);
    rpc_put_group(&device->request, request);
    SPK_TRY(rpc_call(device, RPC_ENTER, &reply, error));
    *group = device->last_handle;
    return SPK_OK;
}

static spk_status connect_group(spk_device *device, uint64_t group, spk_error *error) {
    rpc_reader reply;
    rpc_put_64(rpc_begin(device), group);
    return rpc_call(device, RPC_CONNECT, &reply, error);
}

/* It reads nothing, so that the failures of the steps are left for `wait`. */
static void cancel(spk_device *device, uint64_t group) {
    spk_error ignored;
    rpc_frame frame = {RPC_CANCEL, .head = &group, .head_length = sizeof group};
    rpc_channel_send(device->channel, &frame, &ignored);
}

static spk_status attach(spk_device *device, const spk_group_request *request,
                         spk_exchange *exchanges[SPK_MAX_RANKS], spk_error *error) {
    /* Each worker asks for encryption if its own link has it, which need not be as `device`'s. */
    rpc_link_options options = device->options;
    options.encrypt = false;
    for (uint32_t rank = 0; rank < request->rank_count; rank++) {
        if (request->contacts[rank].address[0]) {
            continue;
        }
        rpc_mesh *mesh = NULL;
        SPK_TRY(rpc_mesh_create(request, rank, &options, &mesh, error));
        exchanges[rank] = &mesh->exchange;
        for (uint32_t earlier = 0; earlier < rank; earlier++) {
            if (!request->contacts[earlier].address[0]) {
                SPK_TRY(rpc_mesh_pair(mesh, exchanges[earlier]->context, error));
            }
        }
        SPK_TRY(rpc_mesh_dial(mesh, device->services, error));
    }
    return SPK_OK;
}

static void detach(spk_exchange *exchange) {
    rpc_mesh_destroy(exchange->context);
}

static spk_status offer(spk_device *device, const spk_offer *offers, uint32_t count, uint8_t *taken,
                        spk_error *error) {
    rpc_writer *request = rpc_begin(device);
    rpc_put_32(request, count);
    for (const spk_offer *each = offers; each < offers + count; each++) {
        SPK_TRY(spk_validate_upload(&each->buffer->tensor, each->offset, each->length, error));
        rpc_put(request, (uint64_t[]){each->buffer->handle, each->offset, each->length},
                3 * sizeof each->offset);
        rpc_put(request, each->id, sizeof each->id);
        rpc_put_64(request, each->source_length);
        rpc_put(request, each->source, each->source_length);
    }
    rpc_reader reply;
    SPK_TRY(rpc_call(device, RPC_OFFER, &reply, error));
    const uint8_t *answers = rpc_take(&reply, count);
    for (uint32_t index = 0; answers && index < count; index++) {
        taken[index] = answers[index] != 0;
    }
    return rpc_reply_end(device, &reply, error);
}

const spk_remote_extension rpc_remote_extension = {
    .size = sizeof rpc_remote_extension,
    .describe = describe,
    .measure = measure,
    .enter = enter,
    .connect = connect_group,
    .compile = rpc_compile_rank,
    .cancel = cancel,
    .leave = rpc_free_handle,
    .attach = attach,
    .detach = detach,
    .offer = offer,
};
