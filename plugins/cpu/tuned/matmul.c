/* MATMUL and EXPERT_MATMUL, alone or fused. Inputs are put in groups that meet the same weights: a
 * stretch of the tokens, or of those that chose one expert. A task is a group times a few rows.
 *
 * Matmuls of one input run as one step, which rounds that input once. A GATE of two of them, or
 * an ADD to one, is applied as their results come out. */
#include "cpu/tuned/float_tiles.h"
#include "cpu/tuned/gate.h"
#include "support/format.h"

enum {
    MOST_SIBLINGS = 4,
    /* These stand in for a span where the inputs are not rounded to bytes. */
    IN_PLACE = 0,
    COPIED = -1,
    PAIRED = -2,
};

typedef struct group {
    uint32_t plane; /* one past the last for the experts that the weight lacks */
    uint32_t first; /* in the job's lists */
    uint32_t count;
    bool repeats; /* it has the one input of the group before, and shares its rounding */
    spk_rounded rounded;
} group;

/* One of a step's matmuls, with all that a task would otherwise look up. */
typedef struct matmul {
    spk_matrix matrix;
    size_t rows;
    size_t row_bytes; /* as they lie */
    size_t plane_bytes;
    bool borrowed;
    uint32_t first_task; /* within a group */
    const uint8_t *weights;
    const float *bias; /* a row for each plane */
    const float *scales;
    float *y;
} matmul;

typedef struct matmul_job {
    const spk_call *call;
    matmul matmuls[MOST_SIBLINGS];
    uint32_t group_tasks;
    bool gated; /* the first two matmuls share their tasks, and the first gates the second */
    spk_gate gate;
    const float *addend;
    int span;
    size_t rounded_bytes; /* of one input */
    size_t columns;
    uint32_t group_count;
    uint32_t largest_group;
    group *groups;
    const float **inputs;
    /* Each input's row of the result, where a row is as wide as a plane is high. */
    uint32_t *outputs;
    uint32_t *cursors; /* by plane */
    int8_t *rounded;
} matmul_job;

typedef struct task_space {
    spk_panel panel;
    float results[2][SPK_GROUP_TOKENS][SPK_TASK_ROWS];
    float spare[]; /* for a tile of a borrowed matrix, or for widened FP8 */
} task_space;

static int span_of(const spk_node *node) {
    spk_matrix matrix = spk_matrix_of(node->inputs[0]);
    if (matrix.float_tile_words) {
        return spk_takes_pairs(matrix.type) ? PAIRED : COPIED;
    }
    return matrix.kernels ? matrix.kernels->kind.span : IN_PLACE;
}

static bool is_fp8(uint32_t type) {
    return spk_type_feature(type) == SPK_FEATURE_FP8;
}

static size_t rounded_bytes(const spk_node *node) {
    int span = span_of(node);
    size_t columns = node->inputs[0]->columns;
    return span > 0           ? spk_rounded_bytes(columns, span)
           : span == IN_PLACE ? 0
                              : spk_copied_bytes(columns);
}

/* Where the job's lists lie in the shared workspace. */
typedef struct job_layout {
    size_t inputs;
    size_t outputs;
    size_t cursors;
    size_t rounded;
    size_t end;
} job_layout;

static job_layout lay_out(const spk_node *node, size_t tokens) {
    const spk_tensor *matrix = node->inputs[0];
    size_t choices = tokens * spk_planes_used(node);
    job_layout at;
    at.inputs = (choices / SPK_GROUP_TOKENS + matrix->planes + 1) * sizeof(group);
    at.outputs = at.inputs + choices * sizeof(float *);
    at.cursors = at.outputs + choices * sizeof(uint32_t);
    at.rounded =
        spk_round_up(at.cursors + (matrix->planes + 1) * sizeof(uint32_t), SPK_CPU_ALIGNMENT);
    at.end = at.rounded + choices * rounded_bytes(node);
    return at;
}

static spk_workspace workspace(const spk_node *node) {
    spk_matrix matrix = spk_matrix_of(node->inputs[0]);
    size_t spare = is_fp8(matrix.type) ? SPK_WIDENED_ROWS * sizeof(float) * matrix.columns
                                       : SPK_TASK_ROWS * spk_packed_row_bytes(&matrix);
    return (spk_workspace){lay_out(node, node->outputs[0]->rows).end, sizeof(task_space) + spare};
}

/* Cuts the inputs of one plane into groups of nearly equal size. */
static void add_groups(matmul_job *job, uint32_t plane, uint32_t first, uint32_t count) {
    for (uint32_t left = (uint32_t)spk_divide_up(count, SPK_GROUP_TOKENS); left; left--) {
        uint32_t size =
            (uint32_t)spk_least(spk_round_up(spk_divide_up(count, left), SPK_TOKENS), count);
        group *next = &job->groups[job->group_count++];
        *next = (group){.plane = plane, .first = first, .count = size};
        int8_t *room = job->rounded + first * job->rounded_bytes;
        next->rounded = job->span > 0 ? spk_place_rounded(room, size, job->columns, job->span)
                                      : (spk_rounded){.spans = room, .count = size};
        job->largest_group = size > job->largest_group ? size : job->largest_group;
        first += size;
        count -= size;
    }
}

static size_t plane_of(const spk_node *node, const int32_t *experts, size_t used, size_t choice) {
    return experts ? spk_least((uint32_t)experts[choice] - node->parameters.expert_matmul.first,
                               node->inputs[0]->planes)
                   : choice % used;
}

/* A counting sort of the choices by their plane. */
static void group_inputs(matmul_job *job) {
    const spk_node *node = job->call->nodes[0];
    const spk_tensor *matrix = node->inputs[0];
    const int32_t *experts =
        node->op == SPK_OP_EXPERT_MATMUL ? spk_optional_input(job->call, 2) : NULL;
    const float *x = spk_input(job->call, 1);
    size_t used = spk_planes_used(node);
    size_t choices = spk_rows(job->call) * used;
    size_t choices_per_input = node->inputs[1]->columns == matrix->columns ? used : 1;
    memset(job->cursors, 0, (matrix->planes + 1) * sizeof *job->cursors);
    for (size_t choice = 0; choice < choices; choice++) {
        job->cursors[plane_of(node, experts, used, choice)]++;
    }
    for (uint32_t plane = 0, first = 0; plane <= matrix->planes; plane++) {
        uint32_t count = job->cursors[plane];
        add_groups(job, plane, first, count);
        job->cursors[plane] = first;
        first += count;
    }
    for (size_t choice = 0; choice < choices; choice++) {
        uint32_t place = job->cursors[plane_of(node, experts, used, choice)]++;
        job->inputs[place] = x + choice / choices_per_input * matrix->columns;
        job->outputs[place] = (uint32_t)choice;
    }
    for (group *next = job->groups + 1; next < job->groups + job->group_count; next++) {
        next->repeats = next->count == 1 && next[-1].count == 1 &&
                        job->inputs[next->first] == job->inputs[next[-1].first];
        next->rounded = next->repeats ? next[-1].rounded : next->rounded;
    }
}

static uint32_t roundings_per_group(const matmul_job *job) {
    return (uint32_t)spk_divide_up(job->largest_group, SPK_ROUNDED_TOGETHER);
}

static void round_inputs(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const matmul_job *job = argument;
    for (size_t task = first; task < end; task++) {
        const group *own = &job->groups[task / roundings_per_group(job)];
        size_t token = task % roundings_per_group(job) * SPK_ROUNDED_TOGETHER;
        if (own->repeats) {
            continue;
        }
        if (job->span > 0) {
            spk_round_inputs(&own->rounded, job->inputs + own->first, token, job->columns,
                             job->span);
        } else {
            spk_copy_inputs(&job->matmuls[0].matrix, &own->rounded, job->inputs + own->first,
                            token);
        }
    }
}

static void merge_outliers(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const matmul_job *job = argument;
    for (size_t index = first; index < end; index++) {
        spk_finish_inputs(&job->groups[index].rounded, job->columns);
    }
}

/* A borrowed tile is packed first: the same kernel on the same bytes gives the resident matrix's
 * bits. */
static void multiply_weights(const matmul_job *job, const matmul *own, const group *inputs,
                             const uint8_t *weights, size_t rows, task_space *space,
                             float *results) {
    const spk_matrix *matrix = &own->matrix;
    uint8_t *spare = (uint8_t *)space->spare;
    if (matrix->kernels) {
        for (size_t row = 0; row < rows; row += SPK_TILE_ROWS) {
            const uint8_t *tile = weights + row * matrix->row_bytes;
            if (own->borrowed) {
                spk_pack_tile(matrix, tile, rows - row, spare);
            }
            spk_multiply_tile(matrix, own->borrowed ? spare : tile, &inputs->rounded, &space->panel,
                              results + row);
        }
    } else if (matrix->float_tile_words) {
        if (own->borrowed) {
            spk_pack_float_tile(matrix, weights, rows, spare);
        }
        spk_multiply_float_tile(matrix, own->borrowed ? spare : weights, &inputs->rounded, results);
    } else if (is_fp8(matrix->type)) {
        spk_multiply_fp8(matrix, weights, rows, job->inputs + inputs->first, inputs->count,
                         space->spare, results);
    } else {
        spk_multiply_floats(matrix, weights, rows, job->inputs + inputs->first, inputs->count,
                            results);
    }
}

static void multiply_rows(const matmul_job *job, const matmul *own, const group *inputs, size_t top,
                          task_space *space, float *results) {
    size_t rows = spk_least(SPK_TASK_ROWS, own->rows - top);
    if (inputs->plane == job->call->nodes[0]->inputs[0]->planes) {
        memset(results, 0, inputs->count * SPK_TASK_ROWS * sizeof *results);
        return;
    }
    multiply_weights(job, own, inputs,
                     own->weights + inputs->plane * own->plane_bytes + top * own->row_bytes, rows,
                     space, results);
    const float *biases = own->bias ? own->bias + inputs->plane * own->rows + top : NULL;
    float scale = own->scales ? own->scales[inputs->plane] : 1.0F;
    for (size_t token = 0; (own->bias || own->scales) && token < inputs->count; token++) {
        for (size_t row = 0; row < rows; row += SPK_LANES) {
            float *result = results + token * SPK_TASK_ROWS + row;
            spk_floats bias = biases ? spk_load_some(biases + row, rows - row) : spk_splat(0.0F);
            spk_store(result, spk_load(result) * scale + bias);
        }
    }
}

/* The places that a task writes are far apart, and no prefetcher would guess them. */
static void fetch_results(const matmul_job *job, const matmul *own, const group *inputs,
                          size_t top) {
    for (size_t token = 0; token < inputs->count; token++) {
        size_t start = job->outputs[inputs->first + token] * own->rows + top;
        for (size_t row = 0; row < SPK_TASK_ROWS; row += SPK_CACHE_LINE / sizeof(float)) {
            __builtin_prefetch(own->y + start + row, 1, 2);
            if (job->addend) {
                __builtin_prefetch(job->addend + start + row, 0, 2);
            }
        }
    }
}

static void write_results(const matmul_job *job, const matmul *own, const group *inputs, size_t top,
                          const task_space *space) {
    size_t rows = spk_least(SPK_TASK_ROWS, own->rows - top);
    for (size_t token = 0; token < inputs->count; token++) {
        size_t start = job->outputs[inputs->first + token] * own->rows + top;
        for (size_t row = 0; row < rows; row += SPK_LANES) {
            spk_floats value = spk_load(&space->results[0][token][row]);
            if (job->gated) {
                value = spk_apply_gate(&job->gate, value, spk_load(&space->results[1][token][row]));
            } else if (job->addend) {
                value += spk_load_some(job->addend + start + row, rows - row);
            }
            spk_store_some(own->y + start + row, value, rows - row);
        }
    }
}

static void run_tasks(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    const matmul_job *job = argument;
    task_space *space = spk_thread_space(job->call, thread);
    for (uint32_t task = first; task < end; task++) {
        const group *inputs = &job->groups[task / job->group_tasks];
        uint32_t within = task % job->group_tasks;
        const matmul *own = job->matmuls;
        while ((size_t)(within - own->first_task) * SPK_TASK_ROWS >= own->rows) {
            own++;
        }
        size_t top = (size_t)(within - own->first_task) * SPK_TASK_ROWS;
        fetch_results(job, own, inputs, top);
        multiply_rows(job, own, inputs, top, space, (float *)space->results[0]);
        if (job->gated) {
            multiply_rows(job, own + 1, inputs, top, space, (float *)space->results[1]);
        }
        write_results(job, own, inputs, top, space);
    }
}

static void describe_matmuls(matmul_job *job) {
    const spk_call *call = job->call;
    const spk_node *head = call->nodes[0];
    const spk_node *last = call->nodes[call->node_count - 1];
    bool finished = last->op != head->op;
    job->gated = last->op == SPK_OP_GATE;
    if (job->gated) {
        job->gate = spk_gate_of(&last->parameters);
    } else if (last->op == SPK_OP_ADD) {
        job->addend = spk_data(call, last->inputs[last->inputs[0] == head->outputs[0]]);
    }
    for (uint32_t index = 0; index < call->node_count - finished; index++) {
        const spk_node *node = call->nodes[index];
        const spk_tensor *weight = node->inputs[0];
        matmul *own = &job->matmuls[index];
        *own = (matmul){
            .matrix = spk_matrix_of(weight),
            .rows = weight->rows,
            .borrowed = weight->role == SPK_ROLE_BORROWED,
            .first_task = job->group_tasks,
            .weights = spk_data(call, weight),
            .bias = spk_data(call, node->inputs[node->op == SPK_OP_MATMUL ? 2 : 4]),
            .scales = spk_data(call, node->inputs[3]),
            .y = spk_data(call, (finished ? last : node)->outputs[0]),
        };
        own->row_bytes = own->borrowed ? own->matrix.row_bytes : spk_packed_row_bytes(&own->matrix);
        own->plane_bytes =
            own->borrowed ? own->rows * own->row_bytes : spk_packed_plane_bytes(weight);
        if (index == 0 || !job->gated) {
            job->group_tasks += (uint32_t)spk_divide_up(own->rows, SPK_TASK_ROWS);
        }
    }
}

static void run_matmuls(const spk_call *call) {
    const spk_node *head = call->nodes[0];
    job_layout at = lay_out(head, spk_rows(call));
    matmul_job job = {
        .call = call,
        .span = span_of(head),
        .columns = head->inputs[0]->columns,
        .rounded_bytes = rounded_bytes(head),
        .groups = (group *)call->shared,
        .inputs = (const float **)(call->shared + at.inputs),
        .outputs = (uint32_t *)(call->shared + at.outputs),
        .cursors = (uint32_t *)(call->shared + at.cursors),
        .rounded = (int8_t *)(call->shared + at.rounded),
    };
    describe_matmuls(&job);
    group_inputs(&job);
    if (job.span != IN_PLACE) {
        uint32_t tasks = job.group_count * roundings_per_group(&job);
        size_t elements = (size_t)spk_rows(call) * head->inputs[1]->columns;
        spk_run_light(call, tasks, elements / tasks, round_inputs, &job);
        if (job.span > 0) {
            spk_run_light(call, job.group_count, elements / job.group_count / 8, merge_outliers,
                          &job);
        }
    }
    spk_pool_run(call->pool, job.group_count * job.group_tasks, run_tasks, &job);
}

static bool is_sibling(const spk_node *head, const spk_node *node) {
    return node->op == head->op && node->inputs[1] == head->inputs[1] &&
           span_of(node) == span_of(head) && node->outputs[0]->role == SPK_ROLE_TEMPORARY &&
           (node->op == SPK_OP_MATMUL ||
            (node->inputs[2] == head->inputs[2] &&
             node->parameters.expert_matmul.first == head->parameters.expert_matmul.first &&
             node->inputs[0]->planes == head->inputs[0]->planes &&
             node->inputs[0]->columns == head->inputs[0]->columns));
}

/* Whether the node after so many matmuls can be applied as their results come out. */
static bool can_finish(const spk_node *const *nodes, uint32_t siblings, const uint32_t *readers) {
    const spk_node *finish = nodes[siblings];
    const spk_tensor *first = nodes[0]->outputs[0];
    const spk_tensor *second = nodes[siblings - 1]->outputs[0];
    const spk_buffer *written = finish->outputs[0]->buffer;
    if (readers[first->index] != 1 || readers[second->index] != 1 ||
        (written && written == nodes[0]->inputs[1]->buffer)) {
        return false;
    }
    if (finish->op == SPK_OP_GATE) {
        return siblings == 2 && finish->inputs[0] == first && finish->inputs[1] == second &&
               first->columns == second->columns;
    }
    return finish->op == SPK_OP_ADD && siblings == 1 &&
           (finish->inputs[0] == first || finish->inputs[1] == first);
}

static uint32_t fuse(const spk_node *const *nodes, uint32_t count, const uint32_t *readers) {
    if (nodes[0]->op != SPK_OP_MATMUL && nodes[0]->op != SPK_OP_EXPERT_MATMUL) {
        return 0;
    }
    uint32_t siblings = 0;
    while (siblings < count && siblings < MOST_SIBLINGS && is_sibling(nodes[0], nodes[siblings])) {
        siblings++;
    }
    return siblings + (siblings && siblings < count && can_finish(nodes, siblings, readers));
}

void spk_use_tuned_matmuls(spk_kernels *kernels) {
    spk_prepare_grids();
    kernels->ops[SPK_OP_MATMUL] = (spk_kernel){run_matmuls, workspace};
    kernels->ops[SPK_OP_EXPERT_MATMUL] = (spk_kernel){run_matmuls, workspace};
    kernels->fuse = fuse;
    kernels->run_fused = run_matmuls;
}
