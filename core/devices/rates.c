/* Three small plans on each device: one that does nothing, one that reads much, and one that
 * computes much. A GPU has a fourth, of kernels that only wait for each other. */
#include "core/devices/rates.h"

#include "core/devices/device.h"
#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

#define MOST_PAIRS 16U
#define MOST_HIDDEN 8192U
#define CPU_BYTES (128ULL << 20) /* past any cache that matters */
#define GPU_BYTES (384ULL << 20)
#define CPU_ROWS 256U /* of a prompt */
#define GPU_ROWS 512U
#define GPU_COMPUTING_PAIRS 4U
#define WAITING_WIDTH 1024U
#define WAITING_NODES (2 * MOST_PAIRS)
#define TRIES 5
#define WARMING_SECONDS 0.02 /* a GPU records a step that recurs, and is then faster at it */
#define ENOUGH_SECONDS 0.3   /* a slow device is not timed that often */

enum {
    INPUT,
    OUTPUT,
    IDLE_MATRIX,
    IDLE_OUTPUT,
    WAITING_MATRIX,
    WAITING_INPUT,
    WAITING_OUTPUT,
    FIRST_MATRIX,
    FIRST_TEMPORARY = FIRST_MATRIX + 2 * MOST_PAIRS
};
enum {
    IDLE,
    READING,
    COMPUTING,
    WAITING,
    PLANS
};

/* x goes up through one matrix and down through the next, as in a feed-forward block. */
typedef struct probe {
    spk_open_device *device;
    uint32_t pairs; /* 0 if the device declines them */
    uint32_t computing_pairs;
    bool is_gpu;
    spk_tensor tensors[FIRST_TEMPORARY + 2 * MOST_PAIRS];
    spk_plan *plans[PLANS];
    void *zeros;
    spk_device_rates *measured;
    spk_rates *rates; /* those that are being measured */
} probe;

static uint32_t in_blocks(uint32_t count) {
    return (count + 255) / 256 * 256;
}

static void describe_tensors(probe *own, const spk_model *model) {
    const spk_shape *shape = &model->shape;
    own->is_gpu = own->device->info.kind != SPK_DEVICE_CPU;
    /* One expert would not fill a GPU, which takes many at once. */
    uint32_t width = in_blocks(shape->width * (own->is_gpu && model->traits.experts ? 3 : 2) / 2);
    uint32_t typical = own->is_gpu ? 4 * width : model->traits.typical_rows;
    uint32_t hidden = in_blocks(SPK_MIN(SPK_MAX(typical, 1), MOST_HIDDEN));
    spk_tensor rows = {.size = sizeof rows,
                       .role = SPK_ROLE_EXCHANGE,
                       .extent = SPK_EXTENT_TOKENS,
                       .columns = width,
                       .rows = own->is_gpu ? GPU_ROWS : CPU_ROWS,
                       .planes = 1,
                       .name = "timing rows"};
    own->tensors[INPUT] = own->tensors[OUTPUT] = rows;
    own->tensors[IDLE_OUTPUT] = rows;
    own->tensors[IDLE_OUTPUT].columns = SPK_UPLOAD_ROWS;
    for (uint32_t i = 0; i < 2 * MOST_PAIRS; i++) {
        own->tensors[FIRST_MATRIX + i] = (spk_tensor){.size = sizeof rows,
                                                      .role = SPK_ROLE_MATRIX,
                                                      .type = model->traits.typical_type,
                                                      .columns = i % 2 ? hidden : width,
                                                      .rows = i % 2 ? width : hidden,
                                                      .planes = 1,
                                                      .name = "timing matrix"};
        rows.role = SPK_ROLE_TEMPORARY;
        rows.columns = i % 2 ? width : hidden;
        own->tensors[FIRST_TEMPORARY + i] = rows;
    }
    own->tensors[IDLE_MATRIX] = own->tensors[FIRST_MATRIX];
    own->tensors[IDLE_MATRIX].rows = SPK_UPLOAD_ROWS;
    spk_tensor *waiting = &own->tensors[WAITING_MATRIX];
    *waiting = own->tensors[FIRST_MATRIX];
    waiting->rows = waiting->columns = SPK_MIN(width, WAITING_WIDTH);
    own->tensors[WAITING_INPUT] = own->tensors[INPUT];
    own->tensors[WAITING_INPUT].columns = waiting->columns;
    own->tensors[WAITING_OUTPUT] = own->tensors[WAITING_INPUT];
    uint64_t most = SPK_MIN(own->is_gpu ? GPU_BYTES : CPU_BYTES, spk_device_room(own->device) / 4);
    uint64_t pairs = most / (2 * spk_plain_bytes(&own->tensors[FIRST_MATRIX]));
    own->pairs = (uint32_t)SPK_MAX(SPK_MIN(pairs, SPK_MIN(MOST_PAIRS, 2 * shape->layers)), 1);
    own->computing_pairs = own->is_gpu ? SPK_MIN(own->pairs, GPU_COMPUTING_PAIRS) : 1;
}

static spk_status allocate(probe *own, spk_tensor *tensor, spk_error *error) {
    const spk_open_device *device = own->device;
    spk_buffer *buffer = NULL;
    SPK_TRY(device->api.allocate(device->handle, tensor, &buffer, error));
    tensor->buffer = buffer;
    uint64_t piece = SPK_UPLOAD_ROWS * spk_row_bytes(tensor->type, tensor->columns);
    for (uint64_t at = 0; tensor->role == SPK_ROLE_MATRIX && at < spk_plain_bytes(tensor);
         at += piece) {
        SPK_TRY(device->api.upload(device->handle, buffer, at, own->zeros, piece, error));
    }
    return SPK_OK;
}

/* A chain of `count` matrices. */
static spk_status compile(probe *own, int plan, uint32_t count, spk_error *error) {
    spk_tensor tensors[2 + 4 * MOST_PAIRS];
    const spk_tensor *tensor_list[SPK_COUNT(tensors)];
    spk_node nodes[2 * MOST_PAIRS];
    const spk_node *node_list[SPK_COUNT(nodes)];
    bool waits = plan == WAITING;
    uint32_t output = plan == IDLE ? IDLE_OUTPUT : waits ? WAITING_OUTPUT : OUTPUT;
    uint32_t matrix = plan == IDLE ? IDLE_MATRIX : waits ? WAITING_MATRIX : FIRST_MATRIX;
    tensors[0] = own->tensors[waits ? WAITING_INPUT : INPUT];
    for (uint32_t i = 0; i < count; i++) {
        tensors[2 * i + 1] = own->tensors[waits ? matrix : matrix + i];
        tensors[2 * i + 2] = own->tensors[i + 1 == count ? output : FIRST_TEMPORARY + i];
        tensors[2 * i + 2].columns = tensors[2 * i + 1].rows;
        nodes[i] = (spk_node){.size = sizeof(spk_node),
                              .op = SPK_OP_MATMUL,
                              .inputs = {&tensors[2 * i + 1], &tensors[2 * i]},
                              .outputs = {&tensors[2 * i + 2]}};
        node_list[i] = &nodes[i];
    }
    for (uint32_t i = 0; i <= 2 * count; i++) {
        tensors[i].index = i;
        tensor_list[i] = &tensors[i];
    }
    spk_graph graph = {sizeof graph, 2 * count + 1, count, 1, tensor_list, node_list};
    spk_plan *made = NULL;
    SPK_TRY(own->device->api.compile(own->device->handle, &graph, &made, error));
    own->plans[plan] = made;
    return SPK_OK;
}

static spk_status open_probe(probe *own, const spk_model *model, spk_error *error) {
    describe_tensors(own, model);
    spk_tensor *tensors = own->tensors;
    spk_node node = {.size = sizeof node,
                     .op = SPK_OP_MATMUL,
                     .inputs = {&tensors[FIRST_MATRIX], &tensors[INPUT]},
                     .outputs = {&tensors[FIRST_TEMPORARY]}};
    spk_support support;
    spk_status status = spk_device_ask(own->device, &node, &support, error);
    if (status != SPK_OK) {
        own->pairs = 0;
        return status == SPK_ERROR_UNSUPPORTED ? SPK_OK : status;
    }
    size_t columns = SPK_MAX(tensors[FIRST_MATRIX].columns, tensors[FIRST_MATRIX].rows);
    if (!(own->zeros = calloc(tensors[INPUT].rows * columns, sizeof(float)))) {
        return spk_fail_memory(error, "timing a device");
    }
    for (uint32_t i = 0; i < FIRST_MATRIX + 2 * own->pairs; i++) {
        SPK_TRY(allocate(own, &tensors[i], error));
    }
    SPK_TRY(compile(own, IDLE, 1, error));
    SPK_TRY(compile(own, READING, 2 * own->pairs, error));
    SPK_TRY(own->is_gpu ? compile(own, WAITING, WAITING_NODES, error) : SPK_OK);
    return compile(own, COMPUTING, 2 * own->computing_pairs, error);
}

static void close_probe(probe *own) {
    const spk_open_device *device = own->device;
    for (size_t i = 0; i < PLANS; i++) {
        if (own->plans[i]) {
            device->api.destroy_plan(device->handle, own->plans[i]);
        }
    }
    for (size_t i = 0; i < FIRST_TEMPORARY; i++) {
        if (own->tensors[i].buffer) {
            device->api.release(device->handle, own->tensors[i].buffer);
        }
    }
    free(own->zeros);
}

/* The median of the last few steps, each of which writes `bytes` first. */
static spk_status time_plan(const probe *own, int plan, uint64_t bytes, double *seconds,
                            spk_error *error) {
    const spk_open_device *device = own->device;
    spk_transfer write = {own->tensors[INPUT].buffer, 0, bytes, own->zeros};
    uint32_t rows = plan == COMPUTING ? own->tensors[INPUT].rows : 1;
    spk_submit submit = {.size = sizeof submit,
                         .phase = plan == COMPUTING ? SPK_PHASE_PROMPT : SPK_PHASE_GENERATION,
                         .token_count = rows,
                         .sequence_count = 1,
                         .length_bound = rows,
                         .write_count = 1,
                         .writes = &write};
    double times[TRIES];
    double total = 0;
    size_t count = 0;
    size_t tries = own->is_gpu ? 2 * TRIES : TRIES;
    double least = own->is_gpu ? WARMING_SECONDS : 0;
    for (; (count < tries || total < least) && (count < 2 || total < ENOUGH_SECONDS); count++) {
        uint64_t ticket = 0;
        uint64_t start = spk_clock();
        SPK_TRY(device->api.submit(device->handle, own->plans[plan], &submit, &ticket, error));
        SPK_TRY(device->api.wait(device->handle, ticket, SPK_WAIT_FOREVER, error));
        total += times[count % TRIES] = spk_seconds_since(start);
    }
    count = SPK_MIN(count, TRIES);
    spk_sort_numbers(times, count);
    *seconds = times[(count - 1) / 2];
    return SPK_OK;
}

/* What a step took beyond the round trip, which noise must not bring to nothing. */
static double net_time(const probe *own, double seconds) {
    return SPK_MAX(seconds - own->measured->round_trip, seconds / 100);
}

static spk_status measure_link(probe *own, spk_error *error) {
    uint64_t bytes = spk_plain_bytes(&own->tensors[INPUT]);
    double seconds = 0;
    SPK_TRY(time_plan(own, IDLE, sizeof(float), &own->measured->round_trip, error));
    SPK_TRY(time_plan(own, IDLE, bytes, &seconds, error));
    own->measured->link = (double)bytes / net_time(own, seconds);
    if (own->is_gpu) {
        SPK_TRY(time_plan(own, WAITING, sizeof(float), &seconds, error));
        own->measured->wait = net_time(own, seconds) / (WAITING_NODES - 1);
    }
    return SPK_OK;
}

static spk_status measure_rates(void *context, size_t index, spk_error *error) {
    probe *own = (probe *)context + index;
    const spk_tensor *matrix = &own->tensors[FIRST_MATRIX];
    double reading = 0;
    double computing = 0;
    if (own->pairs == 0) {
        return SPK_OK;
    }
    spk_status status = time_plan(own, READING, sizeof(float), &reading, error);
    status =
        status == SPK_OK ? time_plan(own, COMPUTING, sizeof(float), &computing, error) : status;
    SPK_TRY(spk_device_result(own->device, status, error));
    reading = net_time(own, reading);
    reading = SPK_MAX(reading - 2 * own->pairs * own->measured->wait, reading / 4);
    own->rates->bandwidth = 2.0 * own->pairs * (double)spk_plain_bytes(matrix) / reading;
    own->rates->arithmetic = 2.0 * own->computing_pairs * own->tensors[INPUT].rows * matrix->rows *
                             matrix->columns / net_time(own, computing);
    return SPK_OK;
}

static spk_status measure_all(probe *probes, size_t count, const spk_model *model,
                              spk_error *error) {
    for (size_t i = 0; i < count; i++) {
        probe *own = &probes[i];
        spk_status status = open_probe(own, model, error);
        status = status == SPK_OK && own->pairs ? measure_link(own, error) : status;
        SPK_TRY(spk_device_result(own->device, status, error));
        own->rates = &own->measured->alone;
        SPK_TRY(measure_rates(probes, i, error));
        own->measured->together = own->measured->alone;
        own->rates = &own->measured->together;
    }
    return count > 1 ? spk_run_together(measure_rates, probes, count, error) : SPK_OK;
}

spk_status spk_rates_measure(spk_open_device *const *devices, size_t count, const spk_model *model,
                             spk_device_rates *rates, spk_error *error) {
    probe *probes = calloc(count, sizeof *probes);
    if (!probes) {
        return spk_fail_memory(error, "timing the devices");
    }
    for (size_t i = 0; i < count; i++) {
        probes[i].device = devices[i];
        probes[i].measured = &rates[i];
    }
    spk_status status = measure_all(probes, count, model, error);
    for (size_t i = 0; i < count; i++) {
        close_probe(&probes[i]);
    }
    free(probes);
    return status;
}
