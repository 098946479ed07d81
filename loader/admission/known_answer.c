/* One small kernel, whose result is known. Its operands are powers of two and their small
 * multiples, which every format and every permitted rounding of activations holds exactly. */
#include "loader/admission/known_answer.h"

#include "loader/admission/library.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 64,
    COLUMNS = 256,
    TOKENS = 2,
    BLOCK = 32,
    OPERANDS = 3, /* two inputs, then the output */
    DEADLINE_SECONDS = 60,
};

#define UNIT 0x1p-13F

typedef struct kernel {
    const char *name;
    uint32_t op;
    uint32_t type;
} kernel;

static const kernel kernels[] = {
    {"Q8_0 matmul", SPK_OP_MATMUL, SPK_TYPE_Q8_0},
    {"F16 matmul", SPK_OP_MATMUL, SPK_TYPE_F16},
    {"F32 matmul", SPK_OP_MATMUL, SPK_TYPE_F32},
    {"BF16 matmul", SPK_OP_MATMUL, SPK_TYPE_BF16},
    {"add", SPK_OP_ADD, SPK_TYPE_F32},
};

typedef struct trial {
    const kernel *kernel;
    spk_tensor tensors[OPERANDS];
    spk_node node;
    spk_plan *plan;
    size_t first_length;
    uint8_t first[sizeof(float) * ROWS * COLUMNS];
    float second[TOKENS * COLUMNS];
    float result[TOKENS * COLUMNS];
} trial;

static uint32_t scramble(size_t index) {
    uint32_t bits = (uint32_t)(index + 1) * 2654435761U;
    return ((bits ^ bits >> 15) * 2246822519U) >> 16;
}

/* One of -8, -4, -2, -1, 1, 2, 4 and 8. */
static float first_at(size_t index) {
    uint32_t bits = scramble(index);
    return (float)(1 << (bits & 3)) * (bits & 4 ? -1.0F : 1.0F);
}

/* Each run of 8 holds 127 units, so that a unit is the scale when a block is rounded to 8 bits. */
static float second_at(size_t index) {
    return UNIT * (index % 8 == 0 ? 127 : (float)(scramble(index + 1000003) % 255) - 127);
}

static void put(trial *run, const void *data, size_t length) {
    memcpy(run->first + run->first_length, data, length);
    run->first_length += length;
}

/* The encodings are written out, so that the answer owes nothing to code that plugins share. */
static void put_element(trial *run, size_t index) {
    float value = first_at(index);
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    if (run->kernel->type == SPK_TYPE_F32) {
        put(run, &bits, sizeof bits);
    } else if (run->kernel->type == SPK_TYPE_BF16) {
        put(run, &(uint16_t){(uint16_t)(bits >> 16)}, 2);
    } else if (run->kernel->type == SPK_TYPE_F16) {
        uint32_t exponent = (bits >> 23 & 0xFF) - 127 + 15;
        put(run, &(uint16_t){(uint16_t)((bits >> 16 & 0x8000) | exponent << 10)}, 2);
    } else {
        if (index % BLOCK == 0) {
            put(run, &(uint16_t){0x3800}, 2); /* a scale of one half */
        }
        put(run, &(int8_t){(int8_t)(2 * value)}, 1);
    }
}

static void describe(trial *run, const kernel *chosen) {
    static const char *const names[] = {"known_answer.a", "known_answer.b", "known_answer.result"};
    run->kernel = chosen;
    for (uint32_t index = 0; index < OPERANDS; index++) {
        run->tensors[index] = (spk_tensor){.size = sizeof(spk_tensor),
                                           .index = index,
                                           .role = SPK_ROLE_EXCHANGE,
                                           .type = SPK_TYPE_F32,
                                           .extent = SPK_EXTENT_TOKENS,
                                           .columns = COLUMNS,
                                           .rows = TOKENS,
                                           .planes = 1,
                                           .name = names[index]};
    }
    if (chosen->op == SPK_OP_MATMUL) {
        run->tensors[0].role = SPK_ROLE_MATRIX;
        run->tensors[0].type = chosen->type;
        run->tensors[0].extent = SPK_EXTENT_FIXED;
        run->tensors[0].rows = ROWS;
        run->tensors[2].columns = ROWS;
    }
    run->node.size = sizeof run->node;
    run->node.op = chosen->op;
    run->node.inputs[0] = &run->tensors[0];
    run->node.inputs[1] = &run->tensors[1];
    run->node.outputs[0] = &run->tensors[2];
}

/* SPK_ERROR_UNSUPPORTED if the device declines them all. */
static spk_status choose(const spk_plugin *api, spk_device *device, trial *run, spk_error *error) {
    spk_status status = SPK_ERROR_UNSUPPORTED;
    for (size_t index = 0; index < SPK_COUNT(kernels) && status == SPK_ERROR_UNSUPPORTED; index++) {
        describe(run, &kernels[index]);
        spk_support support = {.size = sizeof support};
        error->message[0] = '\0';
        status = api->supports(device, &run->node, &support, error);
    }
    return status;
}

static spk_status execute(const spk_plugin *api, spk_device *device, trial *run, spk_error *error) {
    spk_tensor *tensors = run->tensors;
    for (size_t index = 0; index < (size_t)tensors[0].rows * COLUMNS; index++) {
        put_element(run, index);
    }
    for (size_t index = 0; index < SPK_COUNT(run->second); index++) {
        run->second[index] = second_at(index);
    }
    for (size_t index = 0; index < OPERANDS; index++) {
        spk_buffer *buffer = NULL;
        SPK_TRY(api->allocate(device, &tensors[index], &buffer, error));
        tensors[index].buffer = buffer;
    }
    SPK_TRY(api->upload(device, tensors[0].buffer, 0, run->first, run->first_length, error));
    const spk_tensor *listed[] = {&tensors[0], &tensors[1], &tensors[2]};
    const spk_node *node = &run->node;
    spk_graph graph = {sizeof graph, OPERANDS, 1, TOKENS, listed, &node};
    spk_plan *plan = NULL;
    SPK_TRY(api->compile(device, &graph, &plan, error));
    run->plan = plan;
    spk_transfer write = {tensors[1].buffer, 0, sizeof run->second, run->second};
    spk_transfer read = {tensors[2].buffer, 0, sizeof(float) * TOKENS * tensors[2].columns,
                         run->result};
    spk_submit submit = {.size = sizeof submit,
                         .phase = SPK_PHASE_GENERATION,
                         .token_count = TOKENS,
                         .sequence_count = 1,
                         .length_bound = TOKENS,
                         .write_count = 1,
                         .read_count = 1,
                         .writes = &write,
                         .reads = &read};
    uint64_t ticket = 0;
    SPK_TRY(api->submit(device, plan, &submit, &ticket, error));
    return api->wait(device, ticket, DEADLINE_SECONDS * UINT64_C(1000000000), error);
}

static float expected_at(const trial *run, size_t index) {
    if (run->kernel->op == SPK_OP_ADD) {
        return first_at(index) + second_at(index);
    }
    float sum = 0;
    for (size_t column = 0; column < COLUMNS; column++) {
        sum +=
            first_at(index % ROWS * COLUMNS + column) * second_at(index / ROWS * COLUMNS + column);
    }
    return sum;
}

static spk_status compare(const trial *run, spk_error *error) {
    /* A sum is about 6,000 units. A plugin that scales its blocks otherwise is off by about 20. */
    float tolerance = UNIT * (run->kernel->op == SPK_OP_ADD ? 1 : 100);
    for (size_t index = 0; index < (size_t)TOKENS * run->tensors[2].columns; index++) {
        float expected = expected_at(run, index);
        if (!(fabsf(run->result[index] - expected) <= tolerance)) {
            return spk_fail(error, SPK_ERROR_REFUSED,
                            "it gives a wrong answer: element %zu of a small %s should be %g, and "
                            "is %g. Rebuild the plugin; if that does not help, suspect the driver "
                            "or the hardware, and run plugin-probe --check.",
                            index, run->kernel->name, expected, run->result[index]);
        }
    }
    return SPK_OK;
}

spk_status spk_known_answer(const spk_plugin *api, spk_device *device, spk_error *error) {
    trial *run = calloc(1, sizeof *run);
    if (!run) {
        return spk_fail_memory(error, "the known-answer kernel");
    }
    spk_status status = choose(api, device, run, error);
    if (status == SPK_ERROR_UNSUPPORTED) {
        free(run);
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it takes neither a matmul nor an add, so no known answer was checked. "
                        "Run plugin-probe --check on it.");
    }
    if (status == SPK_OK) {
        error->message[0] = '\0';
        status = execute(api, device, run, error);
    }
    if (status == SPK_ERROR_TIMEOUT) {
        /* The device may yet write to `run`, which is therefore left to it. */
        return spk_fail(error, SPK_ERROR_TIMEOUT, /* NOLINT(clang-analyzer-unix.Malloc) */
                        "a small %s did not finish in %d seconds. Check the device and its driver.",
                        run->kernel->name, DEADLINE_SECONDS);
    }
    if (status == SPK_OK) {
        status = compare(run, error);
    } else {
        spk_library_mend_error(status, error);
        status = spk_fail(error, SPK_ERROR_REFUSED, "it failed to run a small %s: %s",
                          run->kernel->name, error->message);
    }
    if (run->plan) {
        api->destroy_plan(device, run->plan);
    }
    for (size_t index = 0; index < OPERANDS; index++) {
        if (run->tensors[index].buffer) {
            api->release(device, run->tensors[index].buffer);
        }
    }
    free(run);
    return status;
}
