/* What the kernels for one split of attention in generation share: see attention_decode.cu. */
#ifndef SPK_CUDA_ATTENTION_SPLITS_CUH
#define SPK_CUDA_ATTENTION_SPLITS_CUH

#include "attention.cuh"

constexpr uint32_t warps = 4;

struct Batch {
    cuda_attention attention;
    uint32_t first_token;
    uint32_t tokens;
    uint32_t deal_shift; /* log2 of the positions that are dealt at a time */
    uint32_t splits;     /* the most that have any */
    uint32_t together;   /* the most tokens that one block takes */
};

/* Launches the kernel for long runs of drafts, and returns true, if that is the faster. */
bool attend_drafts(cuda_queue *queue, Batch batch);

/* The rows of a block's queries. Where a token's heads leave room, the next tokens of its
 * sequence follow them, so that a step of drafts reads the cache fewer times. */
struct Queries {
    uint32_t first_head;
    uint32_t head_count; /* of each token */
    uint32_t tokens;     /* 0 if an earlier block takes this one's */

    DEVICE uint32_t count() const {
        return tokens * head_count;
    }
    DEVICE uint32_t token_of(uint32_t row) const {
        return tokens > 1 ? row / head_count : 0;
    }
    /* Counted on through the later tokens' heads. */
    DEVICE uint32_t head_of(const cuda_attention &attention, uint32_t row) const {
        return first_head + row + token_of(row) * (attention.heads - head_count);
    }
};

DEVICE bool follows_last(const cuda_attention &attention, uint32_t token) {
    return attention.table_rows[token] == attention.table_rows[token - 1] &&
           attention.positions[token] == attention.positions[token - 1] + 1;
}

/* A split's outputs, not yet divided, and then its greatest score and its sum. The token is counted
 * within the batch. */
DEVICE float *partial_of(const Batch &batch, uint32_t token, uint32_t head, uint32_t split) {
    const cuda_attention &attention = batch.attention;
    return attention.partials + ((size_t(token) * attention.heads + head) * batch.splits + split) *
                                    (attention.padded_width + 4);
}

/* Joins a softmax to the total of those before it. Each is a greatest score and a sum. */
struct Fold {
    float old;
    float fresh;

    DEVICE Fold(float2 &total, float2 own) {
        float greatest = fmaxf(total.x, own.x);
        old = power_of_two(total.x - greatest);
        fresh = power_of_two(own.x - greatest);
        total = {greatest, (*this)(total.y, own.y)};
    }
    DEVICE float operator()(float total, float own) const {
        return fmaf(total, old, own * fresh);
    }
    DEVICE float4 operator()(float4 total, float4 own) const {
        const Fold &fold = *this;
        return {fold(total.x, own.x), fold(total.y, own.y), fold(total.z, own.z),
                fold(total.w, own.w)};
    }
};

#endif
