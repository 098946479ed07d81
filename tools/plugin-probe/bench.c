/* Times each kernel of a device. For one token, a plan repeats the node over enough copies of its
 * weights, cache or state to outgrow the caches, as a model's layers do. A prompt uses one copy. */
#include "tools/plugin-probe/bench.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"
#include "tools/conformance/conformance.h"
#include "tools/plugin-probe/bandwidth.h"
#include "tools/plugin-probe/bench_kernels.h"

#include <stdlib.h>
#include <string.h>

enum {
    COPY_LIMIT = 256,
    PLAIN_COPIES = 32, /* of a node that keeps nothing, so that the submit counts for little */
    PROMPT_LIMIT = 512,
    CONTEXT = SPK_BENCH_PAGES * SPK_PAGE_TOKENS,
};

#define TIMING_NANOSECONDS 100000000U

typedef struct rig {
    const spk_open_device *device;
    const spk_bench_kernel *kernel;
    uint32_t tokens;        /* in a prompt */
    uint32_t operand_count; /* the first copy's tensors, which come first */
    uint32_t tensor_count;
    uint32_t copies;
    uint64_t token_bytes; /* what one node reads and writes for one token */
    spk_tensor tensors[SPK_BENCH_OPERANDS + COPY_LIMIT];
    spk_node nodes[COPY_LIMIT];
    spk_plan *all;
    spk_plan *first;
} rig;

static bool is_copied(const spk_bench_operand *operand) {
    return operand->role != SPK_ROLE_EXCHANGE && operand->role != SPK_ROLE_CONSTANT &&
           operand->content != SPK_BENCH_SPARSE;
}

static void describe_first(rig *state) {
    spk_node *node = &state->nodes[0];
    *node = (spk_node){sizeof *node, state->kernel->op, .parameters = state->kernel->parameters};
    uint32_t outputs = 0;
    for (uint32_t at = 0; at < SPK_BENCH_OPERANDS && state->kernel->operands[at].columns; at++) {
        const spk_bench_operand *operand = &state->kernel->operands[at];
        uint32_t fixed =
            operand->content == SPK_BENCH_SPANS ? SPK_EXTENT_SEQUENCES : SPK_EXTENT_FIXED;
        spk_tensor *tensor = &state->tensors[at];
        *tensor = (spk_tensor){.size = sizeof *tensor,
                               .index = at,
                               .role = operand->role,
                               .type = operand->type,
                               .extent = operand->rows ? fixed : SPK_EXTENT_TOKENS,
                               .columns = operand->columns,
                               .rows = operand->rows ? operand->rows : state->tokens,
                               .planes = operand->planes,
                               .name = state->kernel->name};
        if (operand->content == SPK_BENCH_RESULT) {
            node->outputs[outputs++] = tensor;
        } else {
            node->inputs[at] = tensor;
        }
        state->tensor_count = ++state->operand_count;
    }
}

/* A cache holds keys and values for each token of a page, and a state is read and written. */
static uint64_t bytes_for_token(const spk_bench_operand *operand, const spk_tensor *tensor) {
    uint64_t bytes = spk_row_bytes(tensor->type, tensor->columns);
    bytes *= operand->rows ? (uint64_t)tensor->rows * tensor->planes : 1;
    if (tensor->role == SPK_ROLE_KV_CACHE) {
        return bytes * 2 * SPK_PAGE_TOKENS;
    }
    return operand->content == SPK_BENCH_SPARSE ? 0 : bytes << (tensor->role == SPK_ROLE_STATE);
}

static void describe_copies(rig *state, uint64_t working_bytes) {
    uint32_t copied = state->operand_count;
    for (uint32_t at = 0; at < state->operand_count; at++) {
        state->token_bytes += bytes_for_token(&state->kernel->operands[at], &state->tensors[at]);
        copied = is_copied(&state->kernel->operands[at]) ? at : copied;
    }
    bool keeps = copied < state->operand_count;
    uint64_t wanted = working_bytes / SPK_MAX(state->token_bytes, 1U);
    wanted = SPK_MIN(wanted, keeps ? COPY_LIMIT : PLAIN_COPIES);
    state->copies = (uint32_t)SPK_MAX(wanted, 1U);
    for (uint32_t copy = 1; copy < state->copies; copy++) {
        state->nodes[copy] = state->nodes[0];
        if (keeps) {
            spk_tensor *tensor = &state->tensors[state->tensor_count];
            *tensor = state->tensors[copied];
            tensor->index = state->tensor_count++;
            state->nodes[copy].inputs[copied] = tensor;
        }
    }
}

/* Any format decodes such bytes to finite, normal numbers. Floats lie below zero, as decays do. */
static void make_values(const spk_tensor *tensor, uint32_t bound, void *data, size_t length) {
    uint32_t bits = 1;
    for (size_t at = 0; at < length / 4; at++) {
        bits = bits * 1664525U + 1013904223U;
        uint32_t word = (bits & 0x1B1B1B1BU) | 0x20202020U;
        if (tensor->type == SPK_TYPE_I32) {
            word = bound ? (uint32_t)at % bound : 0;
        } else if (tensor->type == SPK_TYPE_F32) {
            word = 0xBD000000U | bits >> 9;
        }
        memcpy((char *)data + 4 * at, &word, sizeof word);
    }
}

static spk_status create_buffer(rig *state, spk_tensor *tensor, spk_error *error) {
    const spk_open_device *device = state->device;
    spk_buffer *buffer = NULL;
    SPK_TRY(device->api.allocate(device->handle, tensor, &buffer, error));
    tensor->buffer = buffer;
    if (tensor->role == SPK_ROLE_KV_CACHE || tensor->role == SPK_ROLE_STATE) {
        return SPK_OK;
    }
    size_t length = spk_plain_bytes(tensor) / tensor->planes;
    void *data = malloc(length);
    if (!data) {
        return spk_fail_memory(error, "a kernel's operands");
    }
    bool is_first = tensor->index < state->operand_count;
    make_values(tensor, is_first ? state->kernel->operands[tensor->index].bound : 0, data, length);
    spk_status status = SPK_OK;
    for (uint64_t plane = 0; plane < tensor->planes && status == SPK_OK; plane++) {
        status = device->api.upload(device->handle, buffer, plane * length, data, length, error);
    }
    free(data);
    return status;
}

static spk_status compile(rig *state, uint32_t tensor_count, uint32_t node_count, spk_plan **plan,
                          spk_error *error) {
    const spk_tensor *tensors[SPK_COUNT(state->tensors)];
    const spk_node *nodes[COPY_LIMIT];
    for (uint32_t index = 0; index < tensor_count; index++) {
        tensors[index] = &state->tensors[index];
    }
    for (uint32_t index = 0; index < node_count; index++) {
        nodes[index] = &state->nodes[index];
    }
    spk_graph graph = {sizeof graph, tensor_count, node_count, 1, tensors, nodes};
    return state->device->api.compile(state->device->handle, &graph, plan, error);
}

/* A step of `tokens` that ends at position `end`. */
typedef struct step {
    uint32_t tokens;
    uint32_t end;
    uint32_t first_page;
    int32_t source_state;
} step;

static int32_t index_for_step(spk_bench_content content, step shape, uint32_t at) {
    switch (content) {
    case SPK_BENCH_POSITIONS:
        return (int32_t)(shape.end - shape.tokens + at);
    case SPK_BENCH_PAGE_TABLE:
        return (int32_t)((shape.first_page + at) % SPK_BENCH_PAGES);
    case SPK_BENCH_SPANS:
        return at == 2 ? shape.source_state : (int32_t)(at * shape.tokens);
    default:
        return at + 1 == shape.tokens ? 0 : -1;
    }
}

static spk_status prepare_step(rig *state, step shape, spk_error *error) {
    for (uint32_t operand = 0; operand < state->operand_count; operand++) {
        spk_bench_content content = state->kernel->operands[operand].content;
        const spk_tensor *tensor = &state->tensors[operand];
        if (content < SPK_BENCH_POSITIONS) {
            continue;
        }
        int32_t indices[PROMPT_LIMIT];
        uint32_t count = tensor->extent == SPK_EXTENT_TOKENS ? shape.tokens : tensor->columns;
        for (uint32_t at = 0; at < count; at++) {
            indices[at] = index_for_step(content, shape, at);
        }
        SPK_TRY(state->device->api.upload(state->device->handle, tensor->buffer, 0, indices,
                                          count * sizeof *indices, error));
    }
    return SPK_OK;
}

static spk_status run_step(rig *state, spk_plan *plan, step shape, spk_error *error) {
    const spk_open_device *device = state->device;
    spk_submit submit = {.size = sizeof submit,
                         .phase = shape.tokens == 1 ? SPK_PHASE_GENERATION : SPK_PHASE_PROMPT,
                         .token_count = shape.tokens,
                         .sequence_count = 1,
                         .length_bound = shape.end};
    uint64_t ticket = 0;
    SPK_TRY(device->api.submit(device->handle, plan, &submit, &ticket, error));
    return device->api.wait(device->handle, ticket, SPK_WAIT_FOREVER, error);
}

/* The best of at least two runs, of which the first warms up. */
static spk_status time_step(rig *state, spk_plan *plan, step shape, double *seconds,
                            spk_error *error) {
    SPK_TRY(prepare_step(state, shape, error));
    uint64_t best = UINT64_MAX;
    uint64_t spent = 0;
    for (int runs = 0; runs < 2 || spent < TIMING_NANOSECONDS; runs++) {
        uint64_t start = spk_clock();
        SPK_TRY(run_step(state, plan, shape, error));
        uint64_t taken = spk_clock() - start;
        spent += runs ? taken : 0;
        best = SPK_MIN(best, taken);
    }
    *seconds = (double)best / 1e9;
    return SPK_OK;
}

/* Memory that was never written is one shared page of zeros, and would be read from the cache.
 * Each page of keys is filled as a sequence's first, which is cheap. */
static spk_status fill_history(rig *state, spk_error *error) {
    uint32_t op = state->kernel->op;
    uint32_t steps = op == SPK_OP_CONVOLUTION || op == SPK_OP_DELTA_RULE || op == SPK_OP_SCAN;
    uint32_t tokens = steps ? 1 : SPK_PAGE_TOKENS;
    steps = op == SPK_OP_ATTENTION ? SPK_BENCH_PAGES : steps;
    for (uint32_t page = 0; page < steps; page++) {
        step shape = {tokens, tokens, page, -1};
        SPK_TRY(prepare_step(state, shape, error));
        SPK_TRY(run_step(state, state->all, shape, error));
    }
    return SPK_OK;
}

typedef struct timing {
    double token_seconds;
    double prompt_seconds;
    double bytes_per_second;
    double prompt_flops; /* 0 unless it is a product of matrices */
} timing;

static spk_status measure(rig *state, timing *result, spk_error *error) {
    for (uint32_t index = 0; index < state->tensor_count; index++) {
        SPK_TRY(create_buffer(state, &state->tensors[index], error));
    }
    SPK_TRY(compile(state, state->tensor_count, state->copies, &state->all, error));
    SPK_TRY(compile(state, state->operand_count, 1, &state->first, error));
    SPK_TRY(fill_history(state, error));
    SPK_TRY(time_step(state, state->all, (step){1, CONTEXT, 0, 0}, &result->token_seconds, error));
    result->token_seconds /= state->copies;
    result->bytes_per_second = (double)state->token_bytes / result->token_seconds;
    step prompt = {state->tokens, CONTEXT, 0, 0};
    SPK_TRY(time_step(state, state->first, prompt, &result->prompt_seconds, error));
    const spk_tensor *weight = &state->tensors[0];
    if (state->kernel->op == SPK_OP_MATMUL || state->kernel->op == SPK_OP_EXPERT_MATMUL) {
        result->prompt_flops = 2.0 * weight->columns * weight->rows * weight->planes *
                               state->tokens / result->prompt_seconds;
    }
    return SPK_OK;
}

static uint32_t prompt_tokens(const spk_open_device *device) {
    return SPK_MIN(device->info.prompt_tokens, PROMPT_LIMIT);
}

/* A kernel that the device declines leaves the result as zeros. */
static spk_status time_kernel(const spk_open_device *device, const spk_bench_kernel *kernel,
                              uint64_t working_bytes, timing *result, spk_error *error) {
    *result = (timing){0};
    rig *state = calloc(1, sizeof *state);
    if (!state) {
        return spk_fail_memory(error, "a kernel's graph");
    }
    state->device = device;
    state->kernel = kernel;
    state->tokens = prompt_tokens(device);
    describe_first(state);
    describe_copies(state, working_bytes);
    spk_support support = {.size = sizeof support};
    spk_status status = spk_validate_features(state->nodes, device->info.features, error);
    if (status == SPK_OK) {
        status = device->api.supports(device->handle, state->nodes, &support, error);
    }
    if (status == SPK_OK) {
        status = measure(state, result, error);
    } else if (status == SPK_ERROR_UNSUPPORTED) {
        status = SPK_OK;
    }
    spk_plan *plans[] = {state->all, state->first};
    for (size_t index = 0; index < SPK_COUNT(plans); index++) {
        if (plans[index]) {
            device->api.destroy_plan(device->handle, plans[index]);
        }
    }
    for (uint32_t index = 0; index < state->tensor_count && state->tensors[index].buffer; index++) {
        device->api.release(device->handle, state->tensors[index].buffer);
    }
    free(state);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", kernel->name);
    }
    return status;
}

static spk_status find_bandwidth(const spk_probe_options *options, const spk_open_device *device,
                                 double *bandwidth, const char **method, spk_error *error) {
    if (device->info.kind != SPK_DEVICE_CPU) {
        spk_bench_kernel stream = spk_bench_stream(options->bench_bytes);
        timing result;
        SPK_TRY(time_kernel(device, &stream, options->bench_bytes, &result, error));
        *bandwidth = result.bytes_per_second;
        *method = "one large add on the device";
    }
    if (*bandwidth > 0) {
        return SPK_OK;
    }
    *method = "plain reads of host memory";
    unsigned threads = (unsigned)spk_settings_integer(options->settings, "plugins.threads");
    return spk_host_bandwidth(options->bench_bytes, threads, bandwidth, error);
}

spk_status spk_bench_run(const spk_probe_options *options, const spk_open_device *device,
                         spk_child *child, double deadline, spk_error *error) {
    double bandwidth = 0;
    const char *method = NULL;
    spk_child_step(child, deadline, "measuring the bandwidth");
    SPK_TRY(find_bandwidth(options, device, &bandwidth, &method, error));
    spk_child_send(child, "bandwidth",
                   json_pack("{s:f, s:s, s:i}", "bandwidth", bandwidth, "method", method,
                             "prompt_tokens", (int)prompt_tokens(device)));
    bool timed = false;
    spk_bench_kernel kernel;
    for (size_t index = 0; spk_bench_kernel_at(index, &kernel); index++) {
        timing result = {0};
        if (spk_filter_matches(options->filter, kernel.name)) {
            spk_child_step(child, deadline, "timing %s", kernel.name);
            SPK_TRY(time_kernel(device, &kernel, options->bench_bytes, &result, error));
        }
        if (result.token_seconds > 0) {
            timed = true;
            json_t *flops = result.prompt_flops > 0 ? json_real(result.prompt_flops) : NULL;
            spk_child_send(child, "kernel",
                           json_pack("{s:s, s:f, s:f, s:f, s:f, s:o*}", "name", kernel.name,
                                     "token_seconds", result.token_seconds, "bytes_per_second",
                                     result.bytes_per_second, "bandwidth_share",
                                     result.bytes_per_second / bandwidth, "prompt_seconds",
                                     result.prompt_seconds, "prompt_flops", flops));
        }
    }
    return timed ? SPK_OK
                 : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "the device takes no kernel that the filter matches. Try matmul.");
}
