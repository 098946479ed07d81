/* The time model: a node takes as long as its bytes or its arithmetic do, whichever is longer. */
#include "core/place/cost.h"

#include "core/place/fleet.h"
#include "loader/base/array.h"
#include "support/format.h"

#include <math.h>

/* Attention and recurrence multiply floats, where the measured rate is of quantized weights. */
#define FLOAT_PENALTY 3.0

typedef struct step {
    double tokens;
    double outputs;
    double depth;  /* the mean position */
    bool overlaps; /* all devices work at once */
} step;

static double live_rows(const spk_tensor *tensor, const step *work) {
    return tensor->extent == SPK_EXTENT_OUTPUTS ? work->outputs : work->tokens;
}

static double live_bytes(const spk_tensor *tensor, const step *work) {
    return live_rows(tensor, work) * tensor->columns * sizeof(float);
}

static double node_time(const spk_node *node, const step *work, const spk_pace *pace) {
    const spk_tensor *const *inputs = node->inputs;
    double rows = live_rows(node->outputs[0], work);
    double bytes = 0;
    double products = 0;
    if (node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL) {
        double uses = node->op == SPK_OP_MATMUL ? rows : rows * inputs[2]->columns;
        bytes = (double)spk_plain_bytes(inputs[0]) * fmin(uses / inputs[0]->planes, 1);
        products = uses * inputs[0]->rows * inputs[0]->columns;
    } else if (node->op == SPK_OP_ATTENTION) {
        bytes = 2 * work->depth * inputs[1]->columns * (inputs[6]->type == SPK_TYPE_I8 ? 1 : 2);
        products = FLOAT_PENALTY * 2 * rows * work->depth * inputs[0]->columns;
    } else if (node->op == SPK_OP_DELTA_RULE) {
        double elements = (double)inputs[7]->rows * inputs[7]->columns;
        bytes = 2 * elements * sizeof(float);
        products = FLOAT_PENALTY * 4 * rows * elements;
    }
    const spk_rates *rates = work->overlaps ? &pace->together : &pace->alone;
    return rates->bandwidth > 0 ? fmax(bytes / rates->bandwidth, products / rates->arithmetic)
                                : NAN;
}

/* Gives a step's whole time. *slowest is that of its longest stage, if they form a pipeline. */
static double staged_time(const spk_network *network, const step *work, const spk_pace *paces,
                          double *slowest, double *links) {
    double stages[SPK_MAX_DEVICES] = {0};
    double total = 0;
    bool pipelined = true;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_pace *pace = &paces[operation->device];
        double time = node_time(&operation->node, work, pace);
        if (i == 0 || operation->device != operation[-1].device) {
            double link = pace->round_trip;
            if (i > 0) {
                double bytes = live_bytes(operation[-1].node.outputs[0], work);
                link += bytes / pace->link + bytes / paces[operation[-1].device].link;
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
static double ranked_time(const spk_network *network, const step *work, const spk_pace *paces,
                          const spk_exchange_pace *exchange, double *links) {
    double since_sum[SPK_MAX_RANKS] = {0};
    double total = 0;
    double round_trip = 0;
    size_t count = network->ranks[0].operation_count;
    for (size_t i = 0; i < count; i++) {
        const spk_node *node = &network->ranks[0].operations[i].node;
        bool sums = node->op == SPK_OP_ALL_REDUCE && live_rows(node->outputs[0], work) > 0;
        double slowest = 0;
        for (uint32_t r = 0; r < network->rank_count; r++) {
            since_sum[r] += node_time(&network->ranks[r].operations[i].node, work, &paces[r]);
            slowest = since_sum[r] <= slowest || isnan(slowest) ? slowest : since_sum[r];
            since_sum[r] = sums ? 0 : since_sum[r];
            round_trip = fmax(round_trip, paces[r].round_trip);
        }
        total += sums || i + 1 == count ? slowest : 0;
        *links +=
            sums ? exchange->latency + live_bytes(node->outputs[0], work) / exchange->bandwidth : 0;
    }
    *links += round_trip;
    return total + *links;
}

static bool has_several_devices(const spk_network *network) {
    return network->ranks ||
           network->operations[0].home != network->operations[network->operation_count - 1].home;
}

spk_cost spk_cost_predict(const spk_network *network, uint32_t chunk, const spk_pace *paces,
                          const spk_exchange_pace *exchange) {
    uint32_t chunks = (SPK_PLANNED_PROMPT + chunk - 1) / chunk;
    step prompt = {(double)SPK_PLANNED_PROMPT / chunks, 1.0 / chunks, SPK_PLANNED_PROMPT / 2.0,
                   has_several_devices(network) && (network->ranks || chunks > 1)};
    step reply = {1, 1, SPK_PLANNED_PROMPT + SPK_PLANNED_REPLY / 2.0, network->ranks != NULL};
    spk_cost cost = {0};
    double links = 0;
    double slowest = 0;
    if (network->ranks) {
        cost.prefill = chunks * ranked_time(network, &prompt, paces, exchange, &links);
        cost.decode = ranked_time(network, &reply, paces, exchange, &cost.links);
    } else {
        cost.prefill = staged_time(network, &prompt, paces, &slowest, &links);
        cost.prefill += (chunks - 1) * slowest;
        cost.decode = staged_time(network, &reply, paces, &slowest, &cost.links);
    }
    return cost;
}

double spk_cost_total(const spk_cost *cost) {
    return cost->prefill + SPK_PLANNED_REPLY * cost->decode;
}
