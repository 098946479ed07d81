/* Times a group's reductions: a plan with a chain of them against a plan with one, so that what a
 * step costs by itself drops out. */
#include "core/devices/group.h"

#include "core/devices/device.h"
#include "loader/base/array.h"
#include "support/fail.h"

enum {
    COLUMNS = 1024,
    MOST_ROWS = 256,
    CHAIN = 5,
    LEAST_RUNS = 3,
    MOST_RUNS = 15,
    NANOSECONDS_EACH = 10000000,
};

typedef struct trial {
    spk_group *group;
    uint32_t rows;
    spk_buffer *buffers[SPK_MAX_RANKS][2];
    spk_plan *plans[2][SPK_MAX_RANKS]; /* of one reduction, and of the chain */
} trial;

static spk_tensor rows_tensor(const trial *state, uint32_t index, uint32_t role) {
    return (spk_tensor){.size = sizeof(spk_tensor),
                        .index = index,
                        .role = role,
                        .type = SPK_TYPE_F32,
                        .extent = SPK_EXTENT_TOKENS,
                        .columns = COLUMNS,
                        .rows = state->rows,
                        .planes = 1,
                        .name = "timed reduction"};
}

static spk_status compile_chain(trial *state, uint32_t rank, uint32_t length, spk_plan **plan,
                                spk_error *error) {
    spk_tensor tensors[CHAIN + 1];
    spk_node nodes[CHAIN];
    const spk_tensor *tensor_list[CHAIN + 1];
    const spk_node *node_list[CHAIN];
    for (uint32_t i = 0; i <= length; i++) {
        bool is_end = i == 0 || i == length;
        tensors[i] = rows_tensor(state, i, is_end ? SPK_ROLE_EXCHANGE : SPK_ROLE_TEMPORARY);
        tensors[i].buffer = is_end ? state->buffers[rank][i > 0] : NULL;
        tensor_list[i] = &tensors[i];
    }
    for (uint32_t i = 0; i < length; i++) {
        nodes[i] = (spk_node){.size = sizeof(spk_node),
                              .op = SPK_OP_ALL_REDUCE,
                              .inputs = {&tensors[i]},
                              .outputs = {&tensors[i + 1]}};
        node_list[i] = &nodes[i];
    }
    spk_graph graph = {sizeof graph, length + 1, length, 1, tensor_list, node_list};
    return spk_group_compile(state->group, rank, &graph, plan, error);
}

static spk_status prepare(trial *state, spk_error *error) {
    spk_tensor tensor = rows_tensor(state, 0, SPK_ROLE_EXCHANGE);
    for (uint32_t rank = 0; rank < spk_group_size(state->group); rank++) {
        spk_open_device *device = spk_group_device(state->group, rank);
        for (size_t i = 0; i < 2; i++) {
            spk_status status =
                device->api.allocate(device->handle, &tensor, &state->buffers[rank][i], error);
            SPK_TRY(spk_device_result(device, status, error));
        }
        SPK_TRY(compile_chain(state, rank, 1, &state->plans[0][rank], error));
        SPK_TRY(compile_chain(state, rank, CHAIN, &state->plans[1][rank], error));
    }
    return SPK_OK;
}

static spk_status time_step(const trial *state, spk_plan *const *plans, uint32_t rows,
                            double *seconds, spk_error *error) {
    spk_submit submits[SPK_MAX_RANKS];
    for (size_t rank = 0; rank < SPK_MAX_RANKS; rank++) {
        submits[rank] = (spk_submit){.size = sizeof(spk_submit),
                                     .phase = rows == 1 ? SPK_PHASE_GENERATION : SPK_PHASE_PROMPT,
                                     .token_count = rows,
                                     .sequence_count = 1,
                                     .length_bound = rows};
    }
    double times[MOST_RUNS];
    size_t runs = 0;
    uint64_t end = spk_clock() + NANOSECONDS_EACH;
    while (runs < LEAST_RUNS || (runs < MOST_RUNS && spk_clock() < end)) {
        uint64_t start = spk_clock();
        SPK_TRY(spk_group_run(state->group, plans, submits, error));
        times[runs++] = spk_seconds_since(start);
    }
    spk_sort_numbers(times, runs);
    *seconds = times[runs / 3]; /* below the first run, and below what other load adds */
    return SPK_OK;
}

static spk_status time_reduction(const trial *state, uint32_t rows, double *seconds,
                                 spk_error *error) {
    double one = 0;
    double chain = 0;
    SPK_TRY(time_step(state, state->plans[0], rows, &one, error));
    SPK_TRY(time_step(state, state->plans[1], rows, &chain, error));
    *seconds = chain > one ? (chain - one) / (CHAIN - 1) : chain / CHAIN;
    return SPK_OK;
}

static spk_status measure(trial *state, spk_group_speed *speed, spk_error *error) {
    SPK_TRY(prepare(state, error));
    double large = 0;
    SPK_TRY(time_reduction(state, 1, &speed->latency_seconds, error));
    SPK_TRY(time_reduction(state, state->rows, &large, error));
    double moving = SPK_MAX(large - speed->latency_seconds, large / 16);
    speed->bytes_per_second = (double)state->rows * COLUMNS * sizeof(float) / moving;
    return SPK_OK;
}

spk_status spk_group_measure(spk_group *group, spk_group_speed *speed, spk_error *error) {
    trial state = {.group = group,
                   .rows = (uint32_t)SPK_MIN(spk_group_capacity(group) / COLUMNS, MOST_ROWS)};
    spk_status status = measure(&state, speed, error);
    for (uint32_t rank = 0; rank < spk_group_size(group); rank++) {
        spk_open_device *device = spk_group_device(group, rank);
        for (size_t i = 0; i < 2; i++) {
            if (state.plans[i][rank]) {
                device->api.destroy_plan(device->handle, state.plans[i][rank]);
            }
        }
        for (size_t i = 0; i < 2; i++) {
            if (state.buffers[rank][i]) {
                device->api.release(device->handle, state.buffers[rank][i]);
            }
        }
    }
    return status;
}
