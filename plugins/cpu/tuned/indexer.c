/* A vector score for SELECT_BLOCKS. The reference stores the keys and keeps the best blocks. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/tuned.h"

enum {
    HEADS_AT_ONCE = 4
};

SPK_INLINE float score_heads(const float *queries, const float *weights, int heads,
                             const float *key, size_t width) {
    spk_floats sums[HEADS_AT_ONCE] = {0};
    for (size_t at = 0; at < width; at += SPK_LANES) {
        spk_floats lanes = spk_load_some(key + at, width - at);
        SPK_UNROLL
        for (int head = 0; head < heads; head++) {
            spk_floats query = spk_load_some(queries + (size_t)head * width + at, width - at);
            sums[head] = spk_fma(lanes, query, sums[head]);
        }
    }
    float total = 0;
    SPK_UNROLL
    for (int head = 0; head < heads; head++) {
        total += (weights ? weights[head] : 1.0F) * spk_relu(spk_sum_lanes(sums[head]));
    }
    return total;
}

static float score(const float *queries, const float *weights, size_t heads, const float *key,
                   size_t width) {
    float total = 0;
    for (size_t head = 0; head < heads;) {
        const float *query = queries + head * width;
        const float *weight = weights ? weights + head : NULL;
        bool many = heads - head >= HEADS_AT_ONCE;
        total += many ? score_heads(query, weight, HEADS_AT_ONCE, key, width)
                      : score_heads(query, weight, 1, key, width);
        head += many ? HEADS_AT_ONCE : 1;
    }
    return total;
}

static void select_blocks(const spk_call *call) {
    spk_select_blocks(call, score);
}

void spk_use_tuned_indexer(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SELECT_BLOCKS].run = select_blocks;
}
