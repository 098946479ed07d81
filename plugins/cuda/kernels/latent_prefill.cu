/* A block takes a token that is past the indexer's budget, and up to 64 of its heads. */
#include "latent_prefill.h"

#include "shared_rows.cuh"
#include "sparse.cuh"

struct LatentSight {
    const cuda_attention &attention;
    uint32_t token;
    uint32_t count = last_seen(attention, token) + 1;

    static constexpr uint32_t width = CUDA_MAX_HEAD_WIDTH;
    static constexpr uint32_t part_bytes = 64 * part_width * 2;

    DEVICE const uint8_t *row(uint32_t place) const {
        uint32_t cached = find_cached(attention, token, place);
        return key_slab<true>(attention, cached / 64, 0) + cached % 64 * part_width * 2;
    }
};

KERNEL(attend_latents, cuda_attention, 32 * most_warps, 1) {
    const cuda_attention &attention = arguments;
    uint32_t token = blockIdx.x;
    await(turn);
    if (attention.positions[token] < attention.prefill_end) {
        return;
    }
    SharedSoftmax softmax;
    attend_rows(softmax, LatentSight{attention, token},
                attention.queries + size_t(token) * attention.heads * CUDA_MAX_HEAD_WIDTH,
                attention.heads, attention.scale);
    store_rows(
        softmax, attention.heads, attention.width,
        [&](uint32_t head, float greatest, float sum) {
            return 1 / (sum + power_of_two(sink_of(attention, head) - greatest));
        },
        [&](uint32_t element) {
            return [&, element](uint32_t head, float2 pair) {
                store_attended(attention, token, head, element, pair.x, pair.y);
            };
        });
}

void cuda_attend_latents(cuda_queue *queue, const cuda_attention *attention) {
    launch(queue, "attend latents", attend_latents,
           shape_of_tokens(attention->tokens, attention->heads), *attention);
}
