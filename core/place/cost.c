/* The time model: a node takes as long as its bytes or its arithmetic do, whichever is longer.
 * On a GPU it may also have to wait for the kernel before it, and experts take the sum of both. */
#include "core/place/cost.h"

#include "core/devices/device_set.h"
#include "core/graph/divide.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <math.h>

/* Attention and recurrence multiply floats, where the measured rate is of quantized weights. */
#define FLOAT_PENALTY 3.0
/* A GPU takes an expert's tokens in batches of 32, and so multiplies about this many in vain. */
#define IDLE_TOKENS 16

typedef struct step {
    double tokens;
    double outputs;
    double depth;  /* the mean position */
    bool overlaps; /* all devices work at once */
    spk_mix mix;   /* as if the float matrices were quantized so */
} step;

static double live_rows(const spk_tensor *tensor, const step *work) {
    return tensor->extent == SPK_EXTENT_OUTPUTS ? work->outputs : work->tokens;
}

static double live_bytes(const spk_tensor *tensor, const step *work) {
    return live_rows(tensor, work) * tensor->columns * sizeof(float);
}

/* What a node asks of a device. */
typedef struct demand {
    double bytes;
    double products;
} demand;

typedef demand demand_function(const spk_node *node, const step *work);

uint64_t spk_bytes_in_mix(const spk_value *value, spk_mix mix) {
    spk_tensor tensor = value->tensor;
    const spk_weight *weight = value->weight;
    if (weight) {
        uint32_t columns = (weight->whole ? weight->whole : weight)->columns;
        tensor.type = spk_mix_type(mix, weight->grade, tensor.type, columns);
    }
    return spk_plain_bytes(&tensor);
}

static demand of_matmul(const spk_node *node, const step *work) {
    const spk_tensor *matrix = node->inputs[0];
    double bytes = (double)spk_bytes_in_mix(spk_value_of(matrix), work->mix);
    double uses = live_rows(node->outputs[0], work) * node->outputs[0]->columns / matrix->rows;
    if (node->op == SPK_OP_EXPERT_MATMUL && node->parameters.expert_matmul.total && uses > 0) {
        uses = fmin(uses, spk_most_choices(uses, (double)node->parameters.expert_matmul.total /
                                                     matrix->planes));
    }
    return (demand){bytes * fmin(uses / matrix->planes, 1), uses * matrix->rows * matrix->columns};
}

static demand of_attention(const spk_node *node, const step *work) {
    const spk_tensor *cache = node->inputs[6];
    uint32_t window = node->parameters.attention.window;
    double depth = window ? fmin(work->depth, window) : work->depth;
    if (node->inputs[8]) {
        depth = fmin(depth, (double)node->inputs[8]->columns * node->parameters.attention.block);
    }
    return (demand){spk_cached_vectors(cache->role) * depth * cache->rows * cache->columns *
                        (cache->type == SPK_TYPE_I8 ? 1 : 2),
                    FLOAT_PENALTY * 2 * work->tokens * depth * node->inputs[0]->columns};
}

static demand of_compressed_attention(const spk_node *node, const step *work) {
    uint32_t block = node->parameters.compressed_attention.block;
    double blocks = block ? work->depth / block : 0;
    double rows = fmin(work->depth, node->parameters.compressed_attention.window) +
                  (node->inputs[11] ? fmin(blocks, node->inputs[11]->columns) : blocks);
    return (demand){rows * node->inputs[1]->columns * sizeof(uint16_t),
                    FLOAT_PENALTY * 2 * work->tokens * rows * node->inputs[0]->columns};
}

static demand of_full_attention(const spk_node *node, const step *work) {
    return (demand){0, FLOAT_PENALTY * 2 * work->tokens * work->tokens * node->inputs[0]->columns};
}

static demand of_select_blocks(const spk_node *node, const step *work) {
    const spk_tensor *keys = node->inputs[6];
    double blocks = work->depth * keys->rows / SPK_PAGE_TOKENS;
    return (demand){blocks * keys->columns * sizeof(float),
                    FLOAT_PENALTY * work->tokens * blocks * node->inputs[0]->columns};
}

static demand of_delta_rule(const spk_node *node, const step *work) {
    double elements = (double)node->inputs[7]->rows * node->inputs[7]->columns;
    return (demand){2 * elements * sizeof(float), FLOAT_PENALTY * 4 * work->tokens * elements};
}

static demand of_scan(const spk_node *node, const step *work) {
    double elements = (double)node->inputs[7]->rows * node->inputs[7]->columns;
    return (demand){2 * elements * sizeof(float), FLOAT_PENALTY * 3 * work->tokens * elements};
}

/* One pass over rows that are mostly still in a cache, and often fused into a neighbour. */
static demand of_one_pass(const spk_node *node, const step *work) {
    return (demand){0,
                    FLOAT_PENALTY * live_rows(node->outputs[0], work) * node->outputs[0]->columns};
}

static demand_function *const demands[] = {
    [SPK_OP_EMBED] = of_one_pass,
    [SPK_OP_RMS_NORM] = of_one_pass,
    [SPK_OP_MATMUL] = of_matmul,
    [SPK_OP_ROPE] = of_one_pass,
    [SPK_OP_ATTENTION] = of_attention,
    [SPK_OP_GATE] = of_one_pass,
    [SPK_OP_ADD] = of_one_pass,
    [SPK_OP_SELECT_ROWS] = of_one_pass,
    [SPK_OP_TOP_K] = of_one_pass,
    [SPK_OP_CONCAT] = of_one_pass,
    [SPK_OP_ROUTE] = of_one_pass,
    [SPK_OP_EXPERT_MATMUL] = of_matmul,
    [SPK_OP_EXPERT_SUM] = of_one_pass,
    [SPK_OP_CONVOLUTION] = of_one_pass,
    [SPK_OP_DELTA_RULE] = of_delta_rule,
    [SPK_OP_ALL_REDUCE] = of_one_pass,
    [SPK_OP_SCALE] = of_one_pass,
    [SPK_OP_SELECT_COLUMNS] = of_one_pass,
    [SPK_OP_READ_STREAMS] = of_one_pass,
    [SPK_OP_WRITE_STREAMS] = of_one_pass,
    [SPK_OP_MATCH_STREAMS] = of_one_pass,
    [SPK_OP_SELECT_BLOCKS] = of_select_blocks,
    [SPK_OP_BLOCK_CONVOLUTION] = of_one_pass,
    [SPK_OP_LAYER_NORM] = of_one_pass,
    [SPK_OP_GELU] = of_one_pass,
    [SPK_OP_FULL_ATTENTION] = of_full_attention,
    [SPK_OP_JOIN_ROWS] = of_one_pass,
    [SPK_OP_REPLACE_ROWS] = of_one_pass,
    [SPK_OP_CLAMP] = of_one_pass,
    [SPK_OP_SUM_ROWS] = of_one_pass,
    [SPK_OP_GATED_POOL] = of_one_pass,
    [SPK_OP_COLLAPSE_STREAMS] = of_one_pass,
    [SPK_OP_MIX_STREAMS] = of_one_pass,
    [SPK_OP_TAIL_ROPE] = of_one_pass,
    [SPK_OP_COMPRESS] = of_one_pass,
    [SPK_OP_COMPRESSED_ATTENTION] = of_compressed_attention,
    [SPK_OP_HASH_ROUTE] = of_one_pass,
    [SPK_OP_MEAN_SQUARES] = of_one_pass,
    [SPK_OP_NORM_BY] = of_one_pass,
    [SPK_OP_SCAN] = of_scan,
};

spk_status spk_cost_check(const spk_network *network, spk_error *error) {
    for (size_t i = 0; i < network->operation_count; i++) {
        uint32_t op = network->operations[i].node.op;
        if (op >= SPK_COUNT(demands) || !demands[op]) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "the op %s has no cost, so it cannot be placed. Give it one in "
                            "core/place/cost.c.",
                            spk_op_name(op));
        }
    }
    return SPK_OK;
}

/* The kernels of an op that each wait for the one before. The other ops join a neighbour's. */
static const uint8_t waits[SPK_COUNT(demands)] = {
    [SPK_OP_EMBED] = 2,        [SPK_OP_MATMUL] = 1,        [SPK_OP_EXPERT_MATMUL] = 1,
    [SPK_OP_ATTENTION] = 3,    [SPK_OP_TOP_K] = 5,         [SPK_OP_ROUTE] = 1,
    [SPK_OP_CONVOLUTION] = 1,  [SPK_OP_DELTA_RULE] = 2,    [SPK_OP_SCAN] = 2,
    [SPK_OP_READ_STREAMS] = 1, [SPK_OP_WRITE_STREAMS] = 1, [SPK_OP_COLLAPSE_STREAMS] = 2,
    [SPK_OP_MIX_STREAMS] = 1,  [SPK_OP_SELECT_BLOCKS] = 3, [SPK_OP_COMPRESSED_ATTENTION] = 3,
    [SPK_OP_HASH_ROUTE] = 1,
};

/* Matmuls of one input share a kernel, which they are never further apart than this to do. */
#define MOST_NODES_APART 12U

static uint32_t count_waits(const spk_operation *operations, size_t index) {
    const spk_node *node = &operations[index].node;
    for (size_t back = 1;
         demands[node->op] == of_matmul && back <= SPK_MIN(index, MOST_NODES_APART); back++) {
        const spk_node *other = &operations[index - back].node;
        if (other->op == node->op && other->inputs[1] == node->inputs[1]) {
            return 0;
        }
    }
    return waits[node->op];
}

static double node_time(const spk_operation *operations, size_t index, const step *work,
                        const spk_device_rates *measured) {
    const spk_node *node = &operations[index].node;
    demand asked = demands[node->op](node, work);
    const spk_rates *rates = work->overlaps ? &measured->together : &measured->alone;
    if (!(rates->bandwidth > 0)) {
        return NAN;
    }
    double reading = asked.bytes / rates->bandwidth;
    double computing = asked.products / rates->arithmetic;
    /* An expert has so few tokens that a GPU takes as long to unpack it as to read it. */
    bool in_turn = node->op == SPK_OP_EXPERT_MATMUL && measured->wait > 0;
    if (in_turn && work->tokens > IDLE_TOKENS) {
        const spk_tensor *matrix = node->inputs[0];
        double weights = (double)matrix->rows * matrix->columns;
        computing +=
            IDLE_TOKENS * fmin(asked.products, matrix->planes * weights) / rates->arithmetic;
    }
    return (in_turn ? reading + computing : fmax(reading, computing)) +
           count_waits(operations, index) * measured->wait;
}

/* Gives a step's whole time. *slowest is that of its longest stage, if they form a pipeline. */
static double staged_time(const spk_network *network, const step *work,
                          const spk_device_rates *rates, double *slowest, double *links) {
    double stages[SPK_MAX_DEVICES] = {0};
    double total = 0;
    bool pipelined = true;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_device_rates *measured = &rates[operation->device];
        double time = node_time(network->operations, i, work, measured);
        if (i == 0 || operation->device != operation[-1].device) {
            double link = measured->round_trip;
            if (i > 0) {
                double bytes = live_bytes(operation[-1].node.outputs[0], work);
                link += bytes / measured->link + bytes / rates[operation[-1].device].link;
            }
            pipelined = pipelined && stages[operation->device] == 0;
            time += link;
            *links += link;
        }
        stages[operation->device] += time;
        total += time;
        *slowest = fmax(*slowest, stages[operation->device]);
    }
    *slowest = pipelined ? *slowest : total;
    return total;
}

/* The ranks have the same nodes in the same order, and wait for each other at every sum. */
static double ranked_time(const spk_network *network, const step *work,
                          const spk_device_rates *rates, const spk_exchange_rates *exchange,
                          double *links) {
    double since_sum[SPK_MAX_RANKS] = {0};
    double total = 0;
    double round_trip = 0;
    size_t count = network->ranks[0].operation_count;
    for (size_t i = 0; i < count; i++) {
        const spk_node *node = &network->ranks[0].operations[i].node;
        bool sums = node->op == SPK_OP_ALL_REDUCE && live_rows(node->outputs[0], work) > 0;
        double slowest = 0;
        for (uint32_t r = 0; r < network->rank_count; r++) {
            since_sum[r] += node_time(network->ranks[r].operations, i, work, &rates[r]);
            slowest = since_sum[r] <= slowest || isnan(slowest) ? slowest : since_sum[r];
            since_sum[r] = sums ? 0 : since_sum[r];
            round_trip = fmax(round_trip, rates[r].round_trip);
        }
        total += sums || i + 1 == count ? slowest : 0;
        if (sums) {
            bool halves = node->parameters.all_reduce.bf16 && work->tokens > work->outputs;
            double bytes = live_bytes(node->outputs[0], work) / (halves ? 2 : 1);
            *links += exchange->latency + bytes / exchange->bandwidth;
        }
    }
    *links += round_trip;
    return total + *links;
}

static bool has_several_devices(const spk_network *network) {
    return network->ranks ||
           network->operations[0].home != network->operations[network->operation_count - 1].home;
}

spk_cost spk_cost_predict(const spk_network *network, uint32_t chunk, const spk_device_rates *rates,
                          const spk_exchange_rates *exchange) {
    return spk_cost_predict_in_mix(network, chunk, rates, exchange, SPK_MIX_NONE);
}

spk_cost spk_cost_predict_in_mix(const spk_network *network, uint32_t chunk,
                                 const spk_device_rates *rates, const spk_exchange_rates *exchange,
                                 spk_mix mix) {
    uint32_t chunks = (SPK_PLANNED_PROMPT + chunk - 1) / chunk;
    step prompt = {(double)SPK_PLANNED_PROMPT / chunks, 1.0 / chunks, SPK_PLANNED_PROMPT / 2.0,
                   has_several_devices(network) && (network->ranks || chunks > 1), mix};
    step reply = {1, 1, SPK_PLANNED_PROMPT + SPK_PLANNED_REPLY / 2.0, network->ranks != NULL, mix};
    spk_cost cost = {0};
    double links = 0;
    double slowest = 0;
    if (network->ranks) {
        cost.prefill = chunks * ranked_time(network, &prompt, rates, exchange, &links);
        cost.decode = ranked_time(network, &reply, rates, exchange, &cost.links);
    } else {
        cost.prefill = staged_time(network, &prompt, rates, &slowest, &links);
        cost.prefill += (chunks - 1) * slowest;
        cost.decode = staged_time(network, &reply, rates, &slowest, &cost.links);
    }
    return cost;
}

double spk_cost_slice_share(const spk_network *network, uint32_t depth) {
    double whole = 0;
    double slice = 0;
    double costliest = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        whole += demands[node->op](node, &(step){.tokens = 1}).products;
        slice = spk_network_starts_slice(network, i) ? 0 : slice;
        slice += demands[node->op](node, &(step){.tokens = 1, .depth = depth}).products;
        costliest = fmax(costliest, slice);
    }
    return costliest / whole;
}

uint64_t spk_cost_token_bytes(const spk_network *network) {
    double bytes = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        if (demands[node->op] == of_matmul) {
            bytes += of_matmul(node, &(step){.tokens = 1, .outputs = 1}).bytes;
        }
    }
    return (uint64_t)bytes;
}

double spk_cost_total(const spk_cost *cost) {
    return cost->prefill + SPK_PLANNED_REPLY * cost->decode;
}
