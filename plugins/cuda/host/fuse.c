/* Fusion. Patterns only propose a step; `find_position` then decides whether running its nodes at
 * one moment does what running the graph in order would, so any valid graph stays right. */
#include "fuse.h"

#include "support.h"

#include "../kernels/convolution.h"
#include "../kernels/wide_norms.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

#define NOWHERE UINT32_MAX

typedef struct usage {
    uint32_t writer; /* the last */
    uint32_t reads;
} usage;

typedef struct fuser {
    const spk_graph *graph;
    usage *tensors;
    uint32_t *positions; /* of each node: the index at which its step runs */
    bool *taken;
    cuda_step *steps; /* by position */
} fuser;

/* A step in the making. Its nodes are `trees` trees, each joined by values that it passes on. */
typedef struct proposal {
    cuda_step step;
    uint32_t indices[CUDA_STEP_PLACES];
    uint32_t count;
    uint32_t trees;
} proposal;

static const spk_node *node_at(const fuser *self, uint32_t index) {
    return self->graph->nodes[index];
}

static bool is_changed_in_place(const spk_tensor *tensor) {
    return tensor && (spk_cached_vectors(tensor->role) || tensor->role == SPK_ROLE_STATE);
}

/* How many of the reader's inputs, and with `outputs` its outputs, the writer writes. */
static uint32_t count_written(const spk_node *writer, const spk_node *reader, bool outputs) {
    uint32_t count = 0;
    for (int from = 0; from < SPK_MAX_OUTPUTS + SPK_MAX_INPUTS; from++) {
        const spk_tensor *written =
            from < SPK_MAX_OUTPUTS ? writer->outputs[from] : writer->inputs[from - SPK_MAX_OUTPUTS];
        if (!written || (from >= SPK_MAX_OUTPUTS && !is_changed_in_place(written))) {
            continue;
        }
        for (int to = 0; to < SPK_MAX_INPUTS; to++) {
            count += cuda_same_memory(written, reader->inputs[to]);
            count +=
                outputs && to < SPK_MAX_OUTPUTS && cuda_same_memory(written, reader->outputs[to]);
        }
    }
    return count;
}

static uint32_t count_hazards(const spk_node *one, const spk_node *other) {
    return count_written(one, other, true) + count_written(other, one, false);
}

bool cuda_are_independent(const spk_node *one, const spk_node *other) {
    return count_hazards(one, other) == 0;
}

uint32_t cuda_count_readers(const spk_graph *graph, const spk_tensor *tensor) {
    uint32_t count = 0;
    for (uint32_t index = 0; index < graph->node_count; index++) {
        for (int place = 0; place < SPK_MAX_INPUTS; place++) {
            count += graph->nodes[index]->inputs[place] == tensor;
        }
    }
    return count;
}

static bool has_member(const proposal *plan, uint32_t index) {
    for (uint32_t member = 0; member < plan->count; member++) {
        if (plan->indices[member] == index) {
            return true;
        }
    }
    return false;
}

static bool keeps_order(const fuser *self, const proposal *plan, uint32_t position) {
    for (uint32_t member = 0; member < plan->count; member++) {
        uint32_t index = plan->indices[member];
        for (uint32_t other = 0; other < self->graph->node_count; other++) {
            if ((other < index) != (self->positions[other] < position) &&
                !has_member(plan, other) &&
                count_hazards(node_at(self, index), node_at(self, other)) > 0) {
                return false;
            }
        }
    }
    return true;
}

static uint32_t find_position(const fuser *self, const proposal *plan) {
    uint32_t hazards = 0;
    for (uint32_t one = 0; one < plan->count; one++) {
        for (uint32_t other = 0; other < one; other++) {
            hazards += count_hazards(node_at(self, plan->indices[one]),
                                     node_at(self, plan->indices[other]));
        }
    }
    for (uint32_t member = 0; member < plan->count && hazards == plan->count - plan->trees;
         member++) {
        if (plan->count == 1 || keeps_order(self, plan, plan->indices[member])) {
            return plan->indices[member];
        }
    }
    return NOWHERE;
}

static void put(const fuser *self, proposal *plan, int place, uint32_t index) {
    plan->step.nodes[place] = node_at(self, index);
    plan->indices[plan->count++] = index;
}

/* As `put`, for the node whose output is now the step's result. */
static void put_last(const fuser *self, proposal *plan, int place, uint32_t index) {
    put(self, plan, place, index);
    plan->step.result = node_at(self, index)->outputs[0];
}

static bool adopt(const fuser *self, proposal *plan, const proposal *larger) {
    bool sound = find_position(self, larger) != NOWHERE;
    if (sound) {
        *plan = *larger;
    }
    return sound;
}

static void try_last(const fuser *self, proposal *plan, int place, uint32_t index) {
    if (index != NOWHERE) {
        proposal larger = *plan;
        put_last(self, &larger, place, index);
        adopt(self, plan, &larger);
    }
}

static void commit(fuser *self, const proposal *plan) {
    uint32_t position = find_position(self, plan);
    self->steps[position] = plan->step;
    for (uint32_t member = 0; member < plan->count; member++) {
        self->positions[plan->indices[member]] = position;
        self->taken[plan->indices[member]] = true;
    }
}

static bool is_free(const fuser *self, uint32_t index, uint32_t op) {
    return index != NOWHERE && !self->taken[index] && node_at(self, index)->op == op;
}

static bool can_vanish(const fuser *self, const spk_tensor *tensor) {
    return tensor->role == SPK_ROLE_TEMPORARY && self->tensors[tensor->index].reads == 1;
}

static uint32_t next_reader(const fuser *self, const spk_tensor *tensor, uint32_t after) {
    for (uint32_t index = after + 1; index < self->graph->node_count; index++) {
        for (int place = 0; place < SPK_MAX_INPUTS; place++) {
            if (node_at(self, index)->inputs[place] == tensor) {
                return index;
            }
        }
    }
    return NOWHERE;
}

/* The free node of this op that writes, or reads, a value which nothing else needs. */
static uint32_t sole_writer(const fuser *self, const spk_tensor *tensor, uint32_t op) {
    uint32_t index = can_vanish(self, tensor) ? self->tensors[tensor->index].writer : NOWHERE;
    return is_free(self, index, op) ? index : NOWHERE;
}

static uint32_t sole_reader(const fuser *self, const spk_tensor *tensor, uint32_t op) {
    uint32_t index = can_vanish(self, tensor)
                         ? next_reader(self, tensor, self->tensors[tensor->index].writer)
                         : NOWHERE;
    return is_free(self, index, op) ? index : NOWHERE;
}

/* The GATE that takes the step's result as its x. */
static uint32_t gate_after(const fuser *self, const proposal *plan) {
    uint32_t index = sole_reader(self, plan->step.result, SPK_OP_GATE);
    return index != NOWHERE && node_at(self, index)->inputs[1] == plan->step.result ? index
                                                                                    : NOWHERE;
}

static bool try_before(const fuser *self, proposal *plan, int place, uint32_t index) {
    proposal larger = *plan;
    put(self, &larger, place, index);
    return adopt(self, plan, &larger);
}

static bool is_norm_of(const fuser *self, uint32_t index, uint32_t width) {
    return is_free(self, index, SPK_OP_RMS_NORM) &&
           cuda_norm_width(node_at(self, index)) == width &&
           node_at(self, index)->inputs[1]->columns == width;
}

static bool absorb(const fuser *self, proposal *plan, int place, const spk_tensor *input,
                   uint32_t op) {
    uint32_t writer = input ? sole_writer(self, input, op) : NOWHERE;
    return writer != NOWHERE && try_before(self, plan, place, writer);
}

/* An indexer turns its keys by other positions than its own. Returns the heads before rotation. */
static const spk_tensor *absorb_heads(const fuser *self, proposal *plan, int input,
                                      int norm_place) {
    const spk_node *attention = plan->step.nodes[CUDA_ATTENTION_MAIN];
    const spk_tensor *heads = attention->inputs[input];
    uint32_t width = attention->inputs[6]->columns;
    uint32_t rope = sole_writer(self, heads, SPK_OP_ROPE);
    if (rope != NOWHERE && node_at(self, rope)->parameters.rope.head_width == width &&
        (node_at(self, rope)->inputs[1] == attention->inputs[3] ||
         attention->op == SPK_OP_SELECT_BLOCKS) &&
        try_before(self, plan, norm_place + 1, rope)) {
        heads = node_at(self, rope)->inputs[0];
    }
    uint32_t norm = sole_writer(self, heads, SPK_OP_RMS_NORM);
    if (is_norm_of(self, norm, width)) {
        try_before(self, plan, norm_place, norm);
    }
    return heads;
}

/* One node norms both, and so joins its tree twice. */
static void absorb_wide_norms(const fuser *self, proposal *plan, const spk_tensor *q,
                              const spk_tensor *k) {
    uint32_t index = sole_writer(self, q, SPK_OP_NORM_BY);
    const spk_node *norms = index == NOWHERE ? NULL : node_at(self, index);
    const spk_tensor *cache = plan->step.nodes[CUDA_ATTENTION_MAIN]->inputs[6];
    proposal larger = *plan;
    larger.trees--;
    if (!norms || norms->outputs[0] != q || norms->outputs[1] != k || !can_vanish(self, k) ||
        cache->role != SPK_ROLE_KV_CACHE || cache->columns != CUDA_WIDE_NORMED_HEAD ||
        !try_before(self, &larger, CUDA_ATTENTION_NORM_BY, index)) {
        return;
    }
    *plan = larger;
    index = sole_writer(self, norms->inputs[2], SPK_OP_MEAN_SQUARES);
    if (index != NOWHERE && node_at(self, index)->inputs[0] == norms->inputs[0] &&
        node_at(self, index)->inputs[1] == norms->inputs[1]) {
        try_before(self, plan, CUDA_ATTENTION_MEAN_SQUARES, index);
    }
}

static void fuse_attention(fuser *self, uint32_t index) {
    proposal plan = {.step.kind = CUDA_STEP_ATTENTION, .trees = 1};
    put_last(self, &plan, CUDA_ATTENTION_MAIN, index);
    const spk_tensor *q = absorb_heads(self, &plan, 0, CUDA_ATTENTION_Q_NORM);
    if (node_at(self, index)->inputs[1]) {
        absorb_wide_norms(self, &plan, q, absorb_heads(self, &plan, 1, CUDA_ATTENTION_K_NORM));
    }
    if (node_at(self, index)->inputs[2]) {
        absorb_heads(self, &plan, 2, CUDA_ATTENTION_V_NORM);
    }
    uint32_t gate = gate_after(self, &plan);
    if (gate != NOWHERE && node_at(self, gate)->inputs[0]->columns == plan.step.result->columns) {
        try_last(self, &plan, CUDA_ATTENTION_GATE, gate);
    }
    commit(self, &plan);
}

static void fuse_selection(fuser *self, uint32_t index) {
    proposal plan = {.step.kind = CUDA_STEP_SELECTION, .trees = 1};
    put_last(self, &plan, CUDA_ATTENTION_MAIN, index);
    const spk_tensor *const *in = node_at(self, index)->inputs;
    uint32_t rope = sole_writer(self, in[0], SPK_OP_TAIL_ROPE);
    proposal compressed = plan;
    if (rope != NOWHERE && node_at(self, rope)->parameters.tail_rope.head_width == in[6]->columns &&
        try_before(self, &compressed, CUDA_ATTENTION_Q_ROPE, rope) &&
        absorb(self, &compressed, CUDA_ATTENTION_COMPRESS, in[1], SPK_OP_COMPRESS)) {
        plan = compressed;
    } else {
        absorb_heads(self, &plan, 0, CUDA_ATTENTION_Q_NORM);
        absorb_heads(self, &plan, 1, CUDA_ATTENTION_K_NORM);
    }
    commit(self, &plan);
}

static void fuse_single(fuser *self, uint32_t index) {
    const spk_node *node = node_at(self, index);
    proposal plan = {.step.kind = CUDA_STEP_SINGLE, .trees = 1};
    put_last(self, &plan, 0, index);
    if (node->op == SPK_OP_COMPRESSED_ATTENTION) {
        uint32_t norm = sole_writer(self, node->inputs[1], SPK_OP_RMS_NORM);
        if (is_norm_of(self, norm, node->inputs[1]->columns)) {
            try_before(self, &plan, CUDA_ATTENTION_K_NORM, norm);
        }
        absorb(self, &plan, CUDA_ATTENTION_COMPRESS, node->inputs[8], SPK_OP_COMPRESS);
    } else if (node->op == SPK_OP_SCAN) {
        uint32_t gate = gate_after(self, &plan);
        if (gate != NOWHERE && node_at(self, gate)->inputs[0]->columns > 1) {
            try_last(self, &plan, CUDA_SCAN_GATE, gate);
        }
    } else if (node->op == SPK_OP_CONVOLUTION || node->op == SPK_OP_GATED_POOL) {
        for (int place = 1; place < CUDA_ROW_PARTS && plan.step.nodes[place - 1]; place++) {
            absorb(self, &plan, place, plan.step.nodes[place - 1]->inputs[0], SPK_OP_CONCAT);
        }
    }
    commit(self, &plan);
}

/* Whether a value is only ever multiplied, in runs of so many columns. */
static bool is_only_operand(const fuser *self, const spk_tensor *tensor, uint32_t columns) {
    if (tensor->role != SPK_ROLE_TEMPORARY || columns % CUDA_STEP_COLUMNS != 0) {
        return false;
    }
    const usage *use = &self->tensors[tensor->index];
    uint32_t reader = use->writer;
    for (uint32_t read = 0; read < use->reads; read++) {
        reader = next_reader(self, tensor, reader);
        if (!cuda_is_matmul(node_at(self, reader)) ||
            node_at(self, reader)->inputs[0]->columns != columns) {
            return false;
        }
    }
    return use->reads > 0;
}

/* The same x and experts, and weights of one shape and type. */
static bool are_twins(const spk_node *one, const spk_node *other) {
    const spk_tensor *first = one->inputs[0];
    const spk_tensor *second = other->inputs[0];
    return one->inputs[1] == other->inputs[1] &&
           (one->op == SPK_OP_MATMUL || cuda_choose_alike(one, other)) &&
           first->type == second->type && first->rows == second->rows &&
           first->columns == second->columns;
}

static bool add_gated(const fuser *self, proposal *plan, uint32_t index) {
    const spk_node *node = node_at(self, index);
    uint32_t gate = sole_reader(self, node->outputs[0], SPK_OP_GATE);
    if (gate == NOWHERE) {
        return false;
    }
    uint32_t main = sole_writer(self, node_at(self, gate)->inputs[0], node->op);
    uint32_t up = sole_writer(self, node_at(self, gate)->inputs[1], node->op);
    if (main == NOWHERE || up == NOWHERE || has_member(plan, main) || has_member(plan, up) ||
        !are_twins(node_at(self, main), node_at(self, up)) ||
        !is_only_operand(self, node_at(self, gate)->outputs[0], node->inputs[0]->rows)) {
        return false;
    }
    proposal larger = *plan;
    int first = (int)larger.trees++ * CUDA_MATMUL_PLACES;
    put(self, &larger, first + CUDA_MATMUL_MAIN, main);
    put(self, &larger, first + CUDA_MATMUL_UP, up);
    put_last(self, &larger, first + CUDA_MATMUL_TAIL, gate);
    return adopt(self, plan, &larger);
}

/* Whether an ADD is better left to what makes its other term later: a sum of experts, or a matmul
 * of that. The matmul at `index` then runs while their weights are on their way. */
static bool ends_experts(const fuser *self, uint32_t add, uint32_t index) {
    if (add == NOWHERE) {
        return false;
    }
    const spk_tensor *term = cuda_other_input(node_at(self, add), node_at(self, index)->outputs[0]);
    uint32_t matmul = sole_writer(self, term, SPK_OP_MATMUL);
    uint32_t sum = sole_writer(self, matmul == NOWHERE ? term : node_at(self, matmul)->inputs[1],
                               SPK_OP_EXPERT_SUM);
    return sum != NOWHERE && sum > index;
}

static void add_matmul(const fuser *self, proposal *plan, uint32_t index) {
    if (add_gated(self, plan, index)) {
        return;
    }
    const spk_node *node = node_at(self, index);
    proposal larger = *plan;
    int first = (int)larger.trees++ * CUDA_MATMUL_PLACES;
    put_last(self, &larger, first + CUDA_MATMUL_MAIN, index);
    if (!adopt(self, plan, &larger) || node->outputs[0]->columns % 2 != 0 ||
        node->op != SPK_OP_MATMUL) {
        return;
    }
    uint32_t add = sole_reader(self, node->outputs[0], SPK_OP_ADD);
    try_last(self, plan, first + CUDA_MATMUL_TAIL,
             has_member(plan, add) || ends_experts(self, add, index) ? NOWHERE : add);
}

static void fuse_matmuls(fuser *self, uint32_t index) {
    const spk_node *node = node_at(self, index);
    proposal plan = {.step.kind = CUDA_STEP_MATMULS};
    add_matmul(self, &plan, index);
    while (node->op == SPK_OP_MATMUL && plan.trees < CUDA_MAX_MATMULS && index != NOWHERE) {
        index = next_reader(self, node->inputs[1], index);
        if (is_free(self, index, SPK_OP_MATMUL) && !has_member(&plan, index)) {
            add_matmul(self, &plan, index);
        }
    }
    commit(self, &plan);
}

/* What follows the sum of the experts: the gated shared expert, and the residual. */
static void add_summands(const fuser *self, proposal *plan) {
    uint32_t add = sole_reader(self, plan->step.result, SPK_OP_ADD);
    uint32_t gate = add == NOWHERE
                        ? NOWHERE
                        : sole_writer(self, cuda_other_input(node_at(self, add), plan->step.result),
                                      SPK_OP_GATE);
    if (gate != NOWHERE) {
        proposal larger = *plan;
        put(self, &larger, CUDA_CHAIN_SIDE_GATE, gate);
        put_last(self, &larger, CUDA_CHAIN_SIDE_ADD, add);
        adopt(self, plan, &larger);
    }
    try_last(self, plan, CUDA_CHAIN_ADD, sole_reader(self, plan->step.result, SPK_OP_ADD));
}

/* Of the ops on streams only a writing and a collapse take a norm, and that of one stream. */
static bool can_norm(const fuser *self, const proposal *plan, uint32_t index) {
    const spk_node *streams = plan->step.nodes[CUDA_CHAIN_STREAMS];
    if (streams && streams->op == SPK_OP_COLLAPSE_STREAMS) {
        return is_norm_of(self, index, streams->outputs[0]->columns);
    }
    return is_free(self, index, SPK_OP_RMS_NORM) &&
           (!streams || (streams->op == SPK_OP_WRITE_STREAMS &&
                         cuda_norm_width(node_at(self, index)) == streams->inputs[0]->columns));
}

static void fuse_chain(fuser *self, uint32_t index, int place) {
    proposal plan = {.step.kind = CUDA_STEP_CHAIN, .trees = 1};
    put_last(self, &plan, place, index);
    if (place == CUDA_CHAIN_EXPERT_SUM) {
        add_summands(self, &plan);
    }
    if (place < CUDA_CHAIN_STREAMS) {
        uint32_t write = sole_reader(self, plan.step.result, SPK_OP_WRITE_STREAMS);
        write = write != NOWHERE ? write : sole_reader(self, plan.step.result, SPK_OP_MIX_STREAMS);
        if (write != NOWHERE && node_at(self, write)->inputs[0] == plan.step.result) {
            try_last(self, &plan, CUDA_CHAIN_STREAMS, write);
        }
    }
    if (place < CUDA_CHAIN_NORM) {
        uint32_t norm = next_reader(self, plan.step.result, plan.indices[plan.count - 1]);
        try_last(self, &plan, CUDA_CHAIN_NORM, can_norm(self, &plan, norm) ? norm : NOWHERE);
    }
    if (place < CUDA_CHAIN_GATE) {
        try_last(self, &plan, CUDA_CHAIN_GATE, gate_after(self, &plan));
    }
    commit(self, &plan);
}

static bool is_row_norm(const fuser *self, uint32_t index) {
    return index != NOWHERE && is_norm_of(self, index, node_at(self, index)->inputs[0]->columns);
}

static bool is_plain_scale(const fuser *self, uint32_t index) {
    return is_free(self, index, SPK_OP_SCALE) && node_at(self, index)->parameters.scale.cap == 0;
}

/* Adds a cuda_pass_sum to a row pass, from the node at `index` on, which reads `value`. */
static bool add_sum(const fuser *self, proposal *plan, int first, const spk_tensor *value,
                    uint32_t index) {
    proposal larger = *plan;
    if (is_plain_scale(self, index)) {
        put_last(self, &larger, first + CUDA_SUM_SCALE, index);
        return adopt(self, plan, &larger);
    }
    if (is_row_norm(self, index)) {
        put(self, &larger, first + CUDA_SUM_NORM, index);
        value = node_at(self, index)->outputs[0];
        index = sole_reader(self, value, SPK_OP_ADD);
    }
    if (!is_free(self, index, SPK_OP_ADD)) {
        return false;
    }
    uint32_t norm =
        sole_writer(self, cuda_other_input(node_at(self, index), value), SPK_OP_RMS_NORM);
    if (is_row_norm(self, norm)) {
        put(self, &larger, first + CUDA_SUM_ADDEND_NORM, norm);
    }
    put_last(self, &larger, first + CUDA_SUM_ADD, index);
    if (!adopt(self, plan, &larger)) {
        return false;
    }
    uint32_t scale = sole_reader(self, plan->step.result, SPK_OP_SCALE);
    try_last(self, plan, first + CUDA_SUM_SCALE, is_plain_scale(self, scale) ? scale : NOWHERE);
    return true;
}

static bool add_next_sum(const fuser *self, proposal *plan, int first) {
    const spk_tensor *value = plan->step.result;
    uint32_t reader = plan->indices[plan->count - 1];
    do {
        reader = next_reader(self, value, reader);
    } while (reader != NOWHERE && !add_sum(self, plan, first, value, reader));
    return reader != NOWHERE;
}

static void add_last_norms(const fuser *self, proposal *plan) {
    const spk_tensor *value = plan->step.result;
    uint32_t reader = plan->indices[plan->count - 1];
    for (int place = CUDA_PASS_FIRST_NORM; place < CUDA_PASS_PLACES && reader != NOWHERE;) {
        reader = next_reader(self, value, reader);
        try_last(self, plan, place, is_row_norm(self, reader) ? reader : NOWHERE);
        place += plan->step.nodes[place] != NULL;
    }
}

/* A chain has only sums, and one norm after them. */
static bool is_more_than_chain(const proposal *plan) {
    bool more = plan->step.nodes[CUDA_PASS_FIRST_NORM + 1];
    for (int place = CUDA_PASS_FIRST_SUM; place < CUDA_PASS_FIRST_NORM; place++) {
        more = more || (plan->step.nodes[place] && plan->step.nodes[place]->op != SPK_OP_ADD);
    }
    return more && plan->count > 1;
}

static void fuse_row_pass(fuser *self, uint32_t index) {
    const spk_node *node = node_at(self, index);
    const spk_tensor *result = node->outputs[0];
    if (result->columns % 4 != 0 || result->columns > CUDA_MAX_PASS_COLUMNS) {
        return;
    }
    proposal plan = {.step.kind = CUDA_STEP_ROW_PASS, .trees = 1};
    bool begun = false;
    if (node->op == SPK_OP_EXPERT_SUM) {
        put_last(self, &plan, CUDA_PASS_EXPERT_SUM, index);
        begun = can_vanish(self, result) && add_next_sum(self, &plan, CUDA_PASS_FIRST_SUM);
    } else {
        begun = add_sum(self, &plan, CUDA_PASS_FIRST_SUM, node->inputs[0], index);
    }
    if (!begun) {
        return;
    }
    add_next_sum(self, &plan, CUDA_PASS_FIRST_SUM + CUDA_SUM_PLACES);
    add_last_norms(self, &plan);
    if (is_more_than_chain(&plan)) {
        commit(self, &plan);
    }
}

static void fuse_rest(fuser *self, uint32_t index) {
    static const struct {
        uint32_t op;
        int place;
    } starts[] = {
        {SPK_OP_EXPERT_SUM, CUDA_CHAIN_EXPERT_SUM}, {SPK_OP_ADD, CUDA_CHAIN_ADD},
        {SPK_OP_WRITE_STREAMS, CUDA_CHAIN_STREAMS}, {SPK_OP_READ_STREAMS, CUDA_CHAIN_STREAMS},
        {SPK_OP_MIX_STREAMS, CUDA_CHAIN_STREAMS},   {SPK_OP_COLLAPSE_STREAMS, CUDA_CHAIN_STREAMS},
        {SPK_OP_RMS_NORM, CUDA_CHAIN_NORM},         {SPK_OP_GATE, CUDA_CHAIN_GATE},
    };
    for (size_t start = 0; start < sizeof starts / sizeof starts[0]; start++) {
        if (node_at(self, index)->op == starts[start].op) {
            fuse_chain(self, index, starts[start].place);
            return;
        }
    }
    fuse_single(self, index);
}

static void survey(fuser *self) {
    for (uint32_t index = 0; index < self->graph->node_count; index++) {
        const spk_node *node = node_at(self, index);
        self->positions[index] = index;
        for (int place = 0; place < SPK_MAX_INPUTS; place++) {
            if (node->inputs[place]) {
                self->tensors[node->inputs[place]->index].reads++;
            }
            if (place < SPK_MAX_OUTPUTS && node->outputs[place]) {
                self->tensors[node->outputs[place]->index].writer = index;
            }
        }
    }
}

static uint32_t fuse_all(fuser *self) {
    uint32_t nodes = self->graph->node_count;
    survey(self);
    for (uint32_t index = 0; index < nodes; index++) {
        if (is_free(self, index, SPK_OP_ATTENTION)) {
            fuse_attention(self, index);
        } else if (is_free(self, index, SPK_OP_SELECT_BLOCKS)) {
            fuse_selection(self, index);
        } else if (is_free(self, index, SPK_OP_COMPRESSED_ATTENTION) ||
                   is_free(self, index, SPK_OP_CONVOLUTION) ||
                   is_free(self, index, SPK_OP_GATED_POOL)) {
            fuse_single(self, index);
        }
    }
    for (uint32_t index = 0; index < nodes; index++) {
        if (!self->taken[index] && cuda_is_matmul(node_at(self, index))) {
            fuse_matmuls(self, index);
        }
    }
    /* A sum of experts can only start a pass, so it goes before the norms that could join it. */
    for (uint32_t index = 0; index < nodes; index++) {
        if (is_free(self, index, SPK_OP_EXPERT_SUM)) {
            fuse_row_pass(self, index);
        }
    }
    for (uint32_t index = 0; index < nodes; index++) {
        if (!self->taken[index]) {
            fuse_row_pass(self, index);
        }
        if (!self->taken[index]) {
            fuse_rest(self, index);
        }
    }
    uint32_t count = 0;
    for (uint32_t index = 0; index < nodes; index++) {
        if (self->positions[index] == index) {
            self->steps[count++] = self->steps[index];
        }
    }
    return count;
}

spk_status cuda_fuse(const spk_graph *graph, cuda_step *steps, uint32_t *count, spk_error *error) {
    fuser self = {graph, calloc(graph->tensor_count, sizeof *self.tensors),
                  calloc(graph->node_count, sizeof *self.positions),
                  calloc(graph->node_count, sizeof *self.taken), steps};
    bool allocated = self.tensors && self.positions && self.taken;
    if (allocated) {
        *count = fuse_all(&self);
    }
    free(self.tensors);
    free(self.positions);
    free(self.taken);
    return allocated ? SPK_OK : spk_fail_memory(error, "a plan");
}
