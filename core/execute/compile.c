/* Cuts a placed network into segments and slices, gives their values buffers, and compiles them. */
#include "core/execute/program.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>
#include <string.h>

#define FOREVER SIZE_MAX

/* A device's buffer, or host memory. Values that cross segments take turns with one. */
typedef struct spk_holding {
    spk_open_device *device; /* NULL for the host */
    const spk_tensor *form;
    void *memory;
    size_t busy_through; /* the last segment that needs its content */
} spk_holding;

typedef struct value_state {
    size_t first_segment;
    size_t last_segment;
    uint32_t devices; /* a bit for each that names it */
    void *host;
    spk_buffer *buffers[SPK_MAX_DEVICES];
    size_t listed_in; /* the segment that `listed` belongs to, from 1 */
    const spk_tensor *listed;
} value_state;

typedef struct compiler {
    spk_program *program;
    const spk_network *network;
    spk_weight_store *weight_store;
    spk_group *group; /* if the network is a rank */
    bool trace;
    bool slicing; /* the segments in hand are slices */
    spk_segment *segments;
    value_state *states;
    /* Of the segment in hand. */
    size_t segment;
    uint32_t device;
    spk_tensor *tensors;
    const spk_tensor **tensor_list;
    uint32_t tensor_count;
    spk_node *nodes;
    const spk_node **node_list;
} compiler;

static bool starts_segment(const compiler *state, size_t i) {
    const spk_network *network = state->network;
    if (state->slicing) {
        return spk_network_starts_slice(network, i);
    }
    return i == 0 || network->operations[i].device != network->operations[i - 1].device;
}

static void note_use(value_state *states, const spk_tensor *tensor, size_t segment,
                     uint32_t device) {
    if (tensor) {
        value_state *state = &states[tensor->index];
        state->first_segment = state->devices ? state->first_segment : segment;
        state->last_segment = segment;
        state->devices |= 1U << device;
    }
}

/* Gives the count of segments. */
static size_t note_uses(const compiler *state) {
    const spk_network *network = state->network;
    value_state *states = state->states;
    size_t count = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        count += starts_segment(state, i);
        for (size_t j = 0; j < SPK_MAX_INPUTS; j++) {
            note_use(states, operation->node.inputs[j], count - 1, operation->device);
        }
        for (size_t j = 0; j < SPK_MAX_OUTPUTS; j++) {
            note_use(states, operation->node.outputs[j], count - 1, operation->device);
        }
    }
    return count;
}

static int count_devices(const spk_network *network) {
    uint32_t devices = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        devices |= 1U << network->operations[i].device;
    }
    return __builtin_popcount(devices);
}

static bool is_same_form(const spk_tensor *a, const spk_tensor *b) {
    return a->type == b->type && a->extent == b->extent && a->columns == b->columns &&
           a->rows == b->rows;
}

static spk_status hold(compiler *state, spk_open_device *device, const spk_tensor *tensor,
                       size_t through, void **memory, spk_error *error) {
    spk_program *program = state->program;
    for (size_t i = 0; through != FOREVER && i < program->holding_count; i++) {
        spk_holding *holding = &program->holdings[i];
        if (holding->device == device && holding->busy_through < state->segment &&
            is_same_form(holding->form, tensor)) {
            holding->busy_through = through;
            *memory = holding->memory;
            return SPK_OK;
        }
    }
    if (!SPK_RESERVE(program->holdings, program->holding_capacity, program->holding_count + 1)) {
        return spk_fail_memory(error, "the model's plans");
    }
    if (device) {
        spk_tensor form = *tensor;
        form.role = form.role == SPK_ROLE_TEMPORARY ? SPK_ROLE_EXCHANGE : form.role;
        spk_buffer *buffer = NULL;
        spk_status status = device->api.allocate(device->handle, &form, &buffer, error);
        SPK_TRY(spk_device_result(device, status, error));
        *memory = buffer;
    } else if (!(*memory = malloc(program->lane_count * spk_plain_bytes(tensor)))) {
        return spk_fail_memory(error, "the copies between devices");
    }
    program->holdings[program->holding_count++] = (spk_holding){device, tensor, *memory, through};
    return SPK_OK;
}

static spk_status find_buffer(compiler *state, const spk_value *value, size_t through,
                              spk_buffer **buffer, spk_error *error) {
    if (value->twin) {
        *buffer = spk_weight_store_twin(state->weight_store, value);
        return SPK_OK;
    }
    void *memory = NULL;
    SPK_TRY(hold(state, state->segments[state->segment].device, &value->tensor, through, &memory,
                 error));
    *buffer = memory;
    return value->port || value->group != SPK_CACHE_NONE
               ? spk_weight_store_lend(state->weight_store, value, *buffer, error)
               : SPK_OK;
}

/* Gives a value its buffer on the segment's device, and the links that fill or empty that. */
static spk_status house(compiler *state, const spk_value *value, bool produced, spk_error *error) {
    spk_segment *segment = &state->segments[state->segment];
    value_state *known = &state->states[value->tensor.index];
    spk_buffer **buffer = &known->buffers[state->device];
    if (value->weight) {
        return spk_weight_store_get(state->weight_store, segment->device, value, buffer, error);
    }
    if (state->slicing && value->port) {
        /* Other steps use the ports between two slices, so each slice writes its inputs again. */
        spk_link *link = produced ? &segment->reads[segment->read_count++]
                                  : &segment->writes[segment->write_count++];
        *link = (spk_link){value, *buffer, NULL};
        return SPK_OK;
    }
    bool passing = value->tensor.role == SPK_ROLE_TEMPORARY && !state->trace;
    if (*buffer || (passing && known->first_segment == known->last_segment)) {
        return SPK_OK;
    }
    size_t through = passing ? known->last_segment : FOREVER;
    SPK_TRY(find_buffer(state, value, through, buffer, error));
    if (!produced) {
        if (value->port || known->host) {
            segment->writes[segment->write_count++] = (spk_link){value, *buffer, known->host};
        }
        return SPK_OK;
    }
    if (value->port) {
        segment->reads[segment->read_count++] = (spk_link){value, *buffer, NULL};
    }
    if (state->trace || known->devices != 1U << state->device) {
        SPK_TRY(hold(state, NULL, &value->tensor, through, &known->host, error));
        segment->reads[segment->read_count++] = (spk_link){value, *buffer, known->host};
    }
    return SPK_OK;
}

/* Replaces an operand with its copy in the segment's own list of tensors. */
static spk_status list_operand(compiler *state, const spk_tensor **operand, bool produced,
                               spk_error *error) {
    if (!*operand) {
        return SPK_OK;
    }
    value_state *known = &state->states[(*operand)->index];
    if (known->listed_in != state->segment + 1) {
        SPK_TRY(house(state, spk_value_of(*operand), produced, error));
        spk_tensor *copy = &state->tensors[state->tensor_count];
        *copy = **operand;
        copy->index = state->tensor_count;
        copy->buffer = known->buffers[state->device];
        if (copy->buffer && copy->role == SPK_ROLE_TEMPORARY) {
            copy->role = SPK_ROLE_EXCHANGE;
        }
        state->tensor_list[state->tensor_count++] = copy;
        known->listed = copy;
        known->listed_in = state->segment + 1;
    }
    *operand = known->listed;
    return SPK_OK;
}

static spk_status compile_segment(compiler *state, const spk_operation *operations, uint32_t count,
                                  spk_error *error) {
    spk_arena *arena = &state->program->arena;
    spk_segment *segment = &state->segments[state->segment];
    size_t most = SPK_MIN((size_t)count * SPK_MAX_INPUTS, state->network->value_count);
    most += SPK_PORT_COUNT;
    segment->writes = spk_arena_allocate(arena, most, sizeof(spk_link));
    segment->reads = spk_arena_allocate(arena, most, sizeof(spk_link));
    segment->transfers = spk_arena_allocate(arena, 2 * most, sizeof(spk_transfer));
    if (!segment->writes || !segment->reads || !segment->transfers) {
        return spk_fail_memory(error, "the model's plans");
    }
    state->tensor_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        spk_node *node = &state->nodes[i];
        *node = operations[i].node;
        state->node_list[i] = node;
        for (size_t j = 0; j < SPK_MAX_INPUTS; j++) {
            SPK_TRY(list_operand(state, &node->inputs[j], false, error));
        }
        for (size_t j = 0; j < SPK_MAX_OUTPUTS; j++) {
            SPK_TRY(list_operand(state, &node->outputs[j], true, error));
        }
    }
    SPK_TRY(spk_weight_store_fill(state->weight_store, error));
    spk_graph graph = {.size = sizeof graph,
                       .tensor_count = state->tensor_count,
                       .node_count = count,
                       .max_generation_tokens = state->network->capacity.generation_tokens,
                       .tensors = state->tensor_list,
                       .nodes = state->node_list};
    spk_open_device *device = segment->device;
    spk_plan *plan = NULL;
    if (state->group) {
        SPK_TRY(spk_group_compile(state->group, state->device, &graph, &plan, error));
        segment->plan = plan;
        return SPK_OK;
    }
    spk_status status = device->api.compile(device->handle, &graph, &plan, error);
    segment->plan = status == SPK_OK ? plan : NULL;
    return spk_device_result(device, status, error);
}

static spk_status compile_all(compiler *state, const spk_device_set *devices, spk_error *error) {
    const spk_network *network = state->network;
    state->segment = 0;
    for (size_t first = 0, end = 0; first < network->operation_count; first = end) {
        do {
            end++;
        } while (end < network->operation_count && !starts_segment(state, end));
        state->device = network->operations[first].device;
        state->segments[state->segment].device = devices->all[state->device];
        SPK_TRY(
            compile_segment(state, &network->operations[first], (uint32_t)(end - first), error));
        state->segment++;
    }
    return SPK_OK;
}

/* Values keep their buffers, but for those that pass between slices. */
static spk_status compile_track(compiler *state, const spk_device_set *devices, uint32_t track,
                                spk_error *error) {
    spk_program *program = state->program;
    for (size_t i = 0; i < program->holding_count; i++) {
        program->holdings[i].busy_through = FOREVER;
    }
    for (size_t i = 0; i < state->network->value_count; i++) {
        value_state *known = &state->states[i];
        if (state->network->values[i]->tensor.role == SPK_ROLE_TEMPORARY) {
            *known = (value_state){0};
        }
        known->listed_in = 0;
    }
    state->slicing = true;
    size_t count = note_uses(state);
    state->segments = spk_arena_allocate(&program->arena, count, sizeof *state->segments);
    if (!state->segments) {
        return spk_fail_memory(error, "the model's plans");
    }
    program->slices[track] = state->segments;
    program->slice_count = (uint32_t)count;
    return compile_all(state, devices, error);
}

static spk_status compile_segments(compiler *state, const spk_device_set *devices,
                                   spk_error *error) {
    const spk_network *network = state->network;
    spk_program *program = state->program;
    size_t count = note_uses(state);
    program->segments = spk_arena_allocate(&program->arena, count, sizeof *program->segments);
    program->lane_count = (int)count == count_devices(network) ? count : 1;
    program->lanes = spk_arena_allocate(&program->arena, program->lane_count, sizeof(spk_lane));
    if (!program->segments || !program->lanes) {
        return spk_fail_memory(error, "the model's plans");
    }
    program->segment_count = count;
    state->segments = program->segments;
    SPK_TRY(compile_all(state, devices, error));
    bool slices = count == 1 && network->capacity.slices > 1 && !state->trace;
    for (uint32_t track = network->is_tower ? SPK_OWN_TRACK : 0; slices && track <= SPK_OWN_TRACK;
         track++) {
        SPK_TRY(compile_track(state, devices, track, error));
    }
    return SPK_OK;
}

spk_status spk_program_compile(spk_program *program, const spk_network *network,
                               const spk_device_set *devices, spk_weight_store *weight_store,
                               bool trace, spk_error *error) {
    spk_arena work = {0};
    size_t values = network->value_count;
    size_t nodes = network->operation_count;
    compiler state = {.program = program, .network = network, .weight_store = weight_store};
    state.trace = trace;
    state.group = network->is_rank ? devices->group : NULL;
    state.states = spk_arena_allocate(&work, values, sizeof(value_state));
    state.tensors = spk_arena_allocate(&work, values, sizeof(spk_tensor));
    state.tensor_list = spk_arena_allocate(&work, values, sizeof(spk_tensor *));
    state.nodes = spk_arena_allocate(&work, nodes, sizeof(spk_node));
    state.node_list = spk_arena_allocate(&work, nodes, sizeof(spk_node *));
    spk_status status =
        state.states && state.tensors && state.tensor_list && state.nodes && state.node_list
            ? compile_segments(&state, devices, error)
            : spk_fail_memory(error, "the model's plans");
    spk_arena_free(&work);
    return status;
}

bool spk_program_next_cache(const spk_program *program, spk_cache_group group, size_t *cursor,
                            spk_held_cache *cache) {
    while (*cursor < program->holding_count) {
        const spk_holding *holding = &program->holdings[(*cursor)++];
        if (holding->device && spk_value_of(holding->form)->group == group) {
            *cache = (spk_held_cache){holding->device, holding->memory};
            return true;
        }
    }
    return false;
}

static void destroy_plans(const spk_segment *segments, size_t count) {
    for (size_t i = 0; segments && i < count; i++) {
        if (segments[i].plan) {
            segments[i].device->api.destroy_plan(segments[i].device->handle, segments[i].plan);
        }
    }
}

void spk_program_free(spk_program *program) {
    destroy_plans(program->segments, program->segment_count);
    for (uint32_t track = 0; track <= SPK_OWN_TRACK; track++) {
        destroy_plans(program->slices[track], program->slice_count);
    }
    for (size_t i = 0; i < program->holding_count; i++) {
        const spk_holding *holding = &program->holdings[i];
        if (holding->device) {
            holding->device->api.release(holding->device->handle, holding->memory);
        } else {
            free(holding->memory);
        }
    }
    for (size_t i = 0; program->lanes && i < program->lane_count; i++) {
        spk_bytes_free(&program->lanes[i].inputs);
    }
    free(program->holdings);
    spk_arena_free(&program->arena);
    memset(program, 0, sizeof *program);
}
