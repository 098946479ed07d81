/* What the kernels of Sinkhorn hyper-connections share. */
#ifndef SPK_CUDA_SINKHORN_CUH
#define SPK_CUDA_SINKHORN_CUH

#include "sinkhorn.h"

#include "chain.cuh"

constexpr uint32_t most = CUDA_MAX_MIXED_STREAMS;

DEVICE float column_sum(float value) {
    value += __shfl_xor_sync(all_lanes, value, most);
    return value + __shfl_xor_sync(all_lanes, value, 2 * most);
}

/* A lane's place among a row's mixes. The first 16 lanes hold the matrix, and the next four the
 * gates. */
struct MixLane {
    uint32_t count;
    uint32_t from = threadIdx.x % 32 / most;
    uint32_t to = threadIdx.x % most;
    bool in_matrix = from < count && to < count;
    bool is_gate = from == most && to < count;
    uint32_t index = in_matrix ? (from + 1) * count + to : is_gate ? to : 0;

    /* Gates stay as they are. */
    DEVICE float balanced(float mix, const cuda_balancing &balancing) const {
        float value = in_matrix ? mix : 0;
        auto over = [&](float sum) {
            return in_matrix ? value * reciprocal(sum + balancing.epsilon) : 0;
        };
#pragma unroll 1
        for (uint32_t iteration = 0; iteration < balancing.iterations; iteration++) {
            if (iteration > 0) {
                value = over(lanes_sum<most>(value));
            }
            value = over(column_sum(value));
        }
        return is_gate ? mix : value;
    }
};

/* A lane's two logits in a collapse: that of a stream's weight, and in the one warp that `mixes`,
 * that of a mix. Their scales and biases are fetched ahead of the turn. */
struct CollapseLane : MixLane {
    bool mixes;
    uint32_t stream;
    float2 scales;
    float2 biases;

    DEVICE CollapseLane(const cuda_stream_collapse &collapse, bool first_warp)
        : MixLane{collapse.count}, mixes(first_warp && collapse.mixes),
          stream(least(to, count - 1)), scales{collapse.scales[0],
                                               mixes ? collapse.scales[in_matrix ? 2 : 1] : 0},
          biases{collapse.biases[stream], mixes ? collapse.biases[count + index] : 0} {
    }

    DEVICE float2 logits(const float *row) const {
        return {row[stream], mixes ? row[count + index] : 0};
    }

    /* These two take a logit that has been normalized. */
    DEVICE float weight(const cuda_stream_collapse &collapse, float logit) const {
        return sigmoid(fmaf(logit, scales.x, biases.x)) + collapse.balancing.epsilon;
    }

    DEVICE void store_mixes(const cuda_stream_collapse &collapse, float logit) const {
        if (!mixes) {
            return;
        }
        logit = fmaf(logit, scales.y, biases.y);
        float greatest = lanes_max<most>(in_matrix ? logit : -INFINITY);
        float value = in_matrix ? power_of_two((logit - greatest) * float(M_LOG2E)) : 0;
        value = fmaf(value, reciprocal(lanes_sum<most>(value)), collapse.balancing.epsilon);
        value = balanced(is_gate ? 2 * sigmoid(logit) : value, collapse.balancing);
        if (in_matrix || is_gate) {
            collapse.mixes[size_t(blockIdx.x) * count * (count + 1) + index] = value;
        }
    }
};

DEVICE const float *lanes_mix(const cuda_stream_mix &mix, uint32_t row) {
    return mix.mixes + size_t(row) * mix.count * (mix.count + 1) + MixLane{mix.count}.index;
}

/* A lane's mix takes these two calls of a whole warp, one ahead of the turn and one after it. */
DEVICE float early_mix(const cuda_stream_mix &mix, uint32_t row) {
    return mix.balancing.iterations
               ? MixLane{mix.count}.balanced(__ldcg(lanes_mix(mix, row)), mix.balancing)
               : 0;
}

DEVICE float late_mix(const cuda_stream_mix &mix, uint32_t row, float early) {
    return mix.balancing.iterations ? early : *lanes_mix(mix, row);
}

/* A whole warp mixes a quad of every stream, and the lanes that are `live` store theirs. Streams
 * that there are not come out as zeros. */
template <bool Whole, bool Moe>
DEVICE void mix_quads(const cuda_stream_mix &mix, uint32_t row, uint32_t column, bool live,
                      float own, Quad (&sums)[most]) {
    uint32_t width = mix.before.columns;
    const float *streams = mix.streams + size_t(row) * mix.count * width + column;
    Quad sources[1 + most];
#pragma unroll
    for (uint32_t from = 0; from < most; from++) {
        sources[1 + from] =
            from < mix.count ? load_quad<Whole>(streams + from * width, width - column) : Quad{};
    }
    sources[0] = add_up<Whole, Moe>(mix.before, {row, column, width - column});
#pragma unroll
    for (uint32_t to = 0; to < most; to++) {
        Quad &sum = sums[to] = {};
#pragma unroll
        for (uint32_t source = 0; source <= most; source++) {
            float share = __shfl_sync(all_lanes, own, (source ? source - 1 : most) * most + to);
            share = source <= mix.count && to < mix.count ? share : 0;
#pragma unroll
            for (uint32_t element = 0; element < 4; element++) {
                sum.value[element] =
                    fmaf(share, sources[source].value[element], sum.value[element]);
            }
        }
        if (live && to < mix.count) {
            finish<Whole>(mix.after, {row, to * width + column, width - column}, sum, 1, {});
        }
    }
}

#endif
