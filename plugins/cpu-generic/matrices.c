/* Reference ops on matrices, whose rows are decoded to float as they are needed. */
#include "cpu-generic/reference.h"
#include "support/format.h"

#include <string.h>

enum {
    PARTIAL_SUMS = 16, /* several short sums round less than one long one, and run side by side */
    TASK_ROWS = 8,     /* weight rows that share one pass over the inputs */
};

float spk_reference_dot(const float *first, const float *second, size_t count) {
    float sums[PARTIAL_SUMS] = {0};
    size_t runs = count / PARTIAL_SUMS;
    for (size_t run = 0; run < runs; run++, first += PARTIAL_SUMS, second += PARTIAL_SUMS) {
#pragma GCC unroll 16
        for (size_t lane = 0; lane < PARTIAL_SUMS; lane++) {
            sums[lane] += first[lane] * second[lane];
        }
    }
    float total = 0;
    for (size_t index = 0; index < count % PARTIAL_SUMS; index++) {
        total += first[index] * second[index];
    }
    for (size_t lane = 0; lane < PARTIAL_SUMS; lane++) {
        total += sums[lane];
    }
    return total;
}

static void store_matrix(const spk_piece *piece, uint8_t *matrix) {
    const spk_tensor *tensor = piece->tensor;
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint64_t row = (uint64_t)piece->plane * tensor->rows + piece->first_row;
    memcpy(matrix + row * row_bytes, piece->source, piece->rows * row_bytes);
}

/* Rows of the first input, counted through all its planes. */
static void decode_rows(const spk_call *call, size_t row, size_t count, float *values) {
    const spk_tensor *matrix = call->nodes[0]->inputs[0];
    const uint8_t *data = spk_input(call, 0);
    spk_format_of(matrix->type)
        ->decode(data + row * spk_row_bytes(matrix->type, matrix->columns), values,
                 count * matrix->columns);
}

static void embed_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const int32_t *ids = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        decode_rows(call, (size_t)ids[row], 1, y + row * call->nodes[0]->outputs[0]->columns);
    }
}

static void embed(const spk_call *call) {
    spk_run_rows(call, embed_rows);
}

static spk_workspace decoded_rows(const spk_node *node) {
    return (spk_workspace){.per_thread = sizeof(float) * TASK_ROWS * node->inputs[0]->columns};
}

static void matmul_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    const spk_tensor *matrix = call->nodes[0]->inputs[0];
    size_t columns = matrix->columns;
    size_t tokens = spk_rows(call);
    const float *x = spk_input(call, 1);
    const float *bias = spk_optional_input(call, 2);
    const float *scale = spk_optional_input(call, 3);
    float *y = spk_output(call, 0);
    float *weights = spk_thread_space(call, thread);
    for (size_t task = first; task < end; task++) {
        size_t top = task * TASK_ROWS;
        size_t count = spk_least(TASK_ROWS, matrix->rows - top);
        decode_rows(call, top, count, weights);
        for (size_t token = 0; token < tokens; token++) {
            for (size_t row = 0; row < count; row++) {
                float dot =
                    spk_reference_dot(weights + row * columns, x + token * columns, columns);
                y[token * matrix->rows + top + row] =
                    (scale ? *scale : 1.0F) * dot + (bias ? bias[top + row] : 0.0F);
            }
        }
    }
}

static uint32_t tasks_of_plane(const spk_tensor *matrix) {
    return (uint32_t)spk_divide_up(matrix->rows, TASK_ROWS);
}

static void matmul(const spk_call *call) {
    spk_pool_run(call->pool, tasks_of_plane(call->nodes[0]->inputs[0]), matmul_tasks, call);
}

/* These rows of one expert, for every token that chose it. */
static void multiply_expert(const spk_call *call, size_t expert, size_t top, float *weights) {
    const spk_node *node = call->nodes[0];
    const spk_tensor *matrix = node->inputs[0];
    size_t columns = matrix->columns;
    size_t used = spk_planes_used(node);
    size_t choices = spk_rows(call) * used;
    size_t choices_per_input = node->inputs[1]->columns == columns ? used : 1;
    size_t count = spk_least(TASK_ROWS, matrix->rows - top);
    const float *x = spk_input(call, 1);
    const int32_t *experts = spk_optional_input(call, 2);
    const float *scales = spk_optional_input(call, 3);
    const float *biases = spk_optional_input(call, 4);
    float *y = spk_output(call, 0);
    size_t takers = 0;
    for (size_t choice = 0; choice < choices; choice++) {
        if ((experts ? (size_t)experts[choice] : choice % used) !=
            expert + node->parameters.expert_matmul.first) {
            continue;
        }
        if (takers++ == 0) {
            decode_rows(call, expert * matrix->rows + top, count, weights);
        }
        const float *input = x + choice / choices_per_input * columns;
        for (size_t row = 0; row < count; row++) {
            float dot = spk_reference_dot(weights + row * columns, input, columns);
            y[choice * matrix->rows + top + row] =
                (scales ? scales[expert] : 1.0F) * dot +
                (biases ? biases[expert * matrix->rows + top + row] : 0.0F);
        }
    }
}

static void expert_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    for (size_t expert = 0; expert < call->nodes[0]->inputs[0]->planes; expert++) {
        for (size_t task = first; task < end; task++) {
            multiply_expert(call, expert, task * TASK_ROWS, spk_thread_space(call, thread));
        }
    }
}

static void expert_matmul(const spk_call *call) {
    if (call->nodes[0]->parameters.expert_matmul.total) {
        memset(spk_output(call, 0), 0,
               sizeof(float) * spk_rows(call) * call->nodes[0]->outputs[0]->columns);
    }
    spk_pool_run(call->pool, tasks_of_plane(call->nodes[0]->inputs[0]), expert_tasks, call);
}

void spk_use_reference_matrices(spk_kernels *kernels) {
    kernels->matrix_bytes = spk_plain_bytes;
    kernels->store_matrix = store_matrix;
    kernels->ops[SPK_OP_EMBED] = (spk_kernel){embed, NULL};
    kernels->ops[SPK_OP_MATMUL] = (spk_kernel){matmul, decoded_rows};
    kernels->ops[SPK_OP_EXPERT_MATMUL] = (spk_kernel){expert_matmul, decoded_rows};
}
