/* Heads before attention: norm, rotation, and storing them as F16 or I8. A warp takes a head. */
#include "indexer.cuh"
#include "wide_norms.h"

constexpr uint32_t warps = 4;

/* `position` is the token's own. */
DEVICE float angle_of(const cuda_heads &heads, uint32_t token, int32_t position, uint32_t pair) {
    if (heads.offsets) {
        uint32_t section = pair % 3 == 1 ? heads.sections[0] : heads.sections[1];
        position += heads.offsets[3 * token + (pair / 3 < section ? pair % 3 : 0)];
    }
    return float(position) * heads.frequencies[pair];
}

/* Element `index` of a head, which lies within the rotated part. */
DEVICE float rotate(const cuda_heads &heads, const float *head, uint32_t index, uint32_t token) {
    bool second = index >= heads.frequency_count;
    uint32_t pair = second ? index - heads.frequency_count : index;
    float sine;
    float cosine;
    sincosf(angle_of(heads, token, heads.positions[token], pair), &sine, &cosine);
    float other = second ? head[pair] : -head[pair + heads.frequency_count];
    return fmaf(head[index], cosine, other * sine) * heads.scale;
}

KERNEL(rope_rows, cuda_rope, 256) {
    await(turn);
    uint32_t column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column < arguments.columns) {
        size_t index = size_t(blockIdx.x) * arguments.columns + column;
        uint32_t element = column % arguments.head_width;
        const float *head = arguments.heads.x + index - element;
        arguments.y[index] = element < 2 * arguments.heads.frequency_count
                                 ? rotate(arguments.heads, head, element, blockIdx.x)
                                 : head[element];
    }
}

/* What a lane needs for its part of a head, and can have before the head is there. */
template <int Width> struct HeadConstants {
    float weights[Width / 32];
    float2 turns[Width / 64]; /* cosine and sine */

    DEVICE HeadConstants(const cuda_heads &heads, uint32_t width, uint32_t token, int32_t position,
                         uint32_t lane) {
#pragma unroll
        for (uint32_t run = 0; run < Width / 32; run++) {
            uint32_t element = 32 * run + lane;
            weights[run] = element < width && heads.norm_weight ? heads.norm_weight[element] : 1;
        }
#pragma unroll
        for (uint32_t run = 0; run < Width / 64; run++) {
            if (32 * run + lane < heads.frequency_count) {
                sincosf(angle_of(heads, token, position, 32 * run + lane), &turns[run].y,
                        &turns[run].x);
            }
        }
    }
};

/* Leaves a head in `values`, normed and rotated, with zeros up to the padded width. The factor is
 * for one that has no norm of its own. */
template <int Width>
DEVICE void prepare_head(const cuda_heads &heads, const HeadConstants<Width> &constants,
                         const float *x, uint32_t width, float *values, uint32_t lane,
                         float factor = 1) {
    float mine[Width / 32];
    float squares = 0;
#pragma unroll
    for (uint32_t run = 0; run < Width / 32; run++) {
        mine[run] = 32 * run + lane < width ? x[32 * run + lane] : 0;
        squares = fmaf(mine[run], mine[run], squares);
    }
    factor = heads.norm_weight ? rsqrtf(lanes_sum(squares) / width + heads.epsilon) : factor;
#pragma unroll
    for (uint32_t run = 0; run < Width / 32; run++) {
        values[32 * run + lane] = mine[run] * factor * constants.weights[run];
    }
    __syncwarp();
#pragma unroll
    for (uint32_t run = 0; run < Width / 64; run++) {
        uint32_t pair = 32 * run + lane;
        if (pair < heads.frequency_count) {
            float2 turn = constants.turns[run];
            float first = values[pair];
            float second = values[pair + heads.frequency_count];
            values[pair] = fmaf(first, turn.x, -second * turn.y) * heads.scale;
            values[pair + heads.frequency_count] =
                fmaf(second, turn.x, first * turn.y) * heads.scale;
        }
    }
    __syncwarp();
}

template <int Width> DEVICE void store_halves(void *row, const float *values, uint32_t lane) {
#pragma unroll
    for (uint32_t pair = lane; pair < Width / 2; pair += 32) {
        place<uint32_t>(row, pair) = pair_of(values[2 * pair], values[2 * pair + 1]);
    }
}

/* A slab is its rows of bytes, each 128 more than its value, and then their scales. */
template <int Width>
DEVICE void store_bytes(uint8_t *slab, uint32_t row, const float *values, uint32_t lane) {
#pragma unroll
    for (uint32_t run = 0; run < Width / 32; run++) {
        float value = values[32 * run + lane];
        /* The sum carries a NaN, which the maximum would drop, into the scale. */
        uint32_t half = pair_of(lanes_max(fabsf(value)) / 127 + lanes_sum(value * 0), 0);
        float scale = pair_floats(half).x;
        float code = scale > 0 ? fminf(fmaxf(rintf(value / scale), -127), 127) : 0;
        slab[row * Width + 32 * run + lane] = uint8_t(code + 128);
        if (lane == 0) {
            place<uint16_t>(slab + 64 * Width, row * (Width / 32) + run) = uint16_t(half);
        }
    }
}

template <bool Latent> __host__ DEVICE uint32_t head_count(const cuda_attention &attention) {
    return attention.heads + (attention.k.x ? (Latent ? 1 : 2) * attention.kv_heads : 0);
}

/* `head` counts among the keys' or the values'. */
template <int Width, bool Latent>
DEVICE void store_in_cache(const cuda_attention &attention, size_t page, uint32_t row,
                           uint32_t head, bool value, const float *values, uint32_t lane) {
    constexpr int part_width = least(Width, 256);
    uint8_t *slab =
        attention.cache +
        ((page * attention.kv_heads + head) * (Latent ? 1 : 2) + value) * attention.slab_bytes;
    for (uint32_t first = 0; first < Width; first += part_width, slab += attention.slab_bytes / 2) {
        if (attention.quantized) {
            store_bytes<part_width>(slab, row, values + first, lane);
        } else {
            store_halves<part_width>(slab + row * part_width * 2, values + first, lane);
        }
    }
}

struct WideNormed : cuda_attention {
    cuda_wide_norms norms;
};

/* Of the warp's share of the block's row of queries, or of keys. */
DEVICE float warp_squares(const cuda_wide_norms &norms, uint32_t part) {
    constexpr uint32_t held = 12;
    const float *row = norms.x[part] + size_t(blockIdx.x) * norms.columns[part];
    uint32_t quads = norms.columns[part] / 4;
    float sum = 0;
    for (uint32_t base = 32 * threadIdx.y + threadIdx.x; base < quads; base += held * 32 * warps) {
        float4 own[held];
#pragma unroll
        for (uint32_t index = 0; index < held; index++) {
            uint32_t quad = base + index * 32 * warps;
            own[index] = quad < quads ? at<float4>(row, quad) : float4{};
        }
#pragma unroll
        for (const float4 &x : own) {
            sum = fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, fmaf(x.x, x.x, sum))));
        }
    }
    return lanes_sum(sum);
}

/* Of the queries' norm and of the keys'. Each block adds up the squares that its heads need. */
DEVICE float2 wide_factors(const WideNormed &attention, uint32_t block_heads) {
    __shared__ float sums[2][warps];
    const cuda_wide_norms &norms = attention.norms;
    float2 means = norms.means ? at<float2>(norms.means, blockIdx.x) : float2{};
    if (!norms.means) {
        uint32_t first = blockIdx.y * block_heads;
        float2 sum = {first < attention.heads ? warp_squares(norms, 0) : 0,
                      first + block_heads > attention.heads ? warp_squares(norms, 1) : 0};
        if (threadIdx.x < 2) {
            sums[threadIdx.x][threadIdx.y] = threadIdx.x ? sum.y : sum.x;
        }
        __syncthreads();
        means = {lanes_sum<warps>(sums[0][threadIdx.x % warps]) * norms.scales[0],
                 lanes_sum<warps>(sums[1][threadIdx.x % warps]) * norms.scales[1]};
    }
    return {rsqrtf(means.x + norms.epsilon), rsqrtf(means.y + norms.epsilon)};
}

/* A warp takes `Run` heads of one kind, which share their sines and cosines. */
template <int Width, int Run, bool Latent = false, class Attention = cuda_attention>
KERNEL(store_heads, Attention, 32 * warps) {
    constexpr bool wide = sizeof(Attention) > sizeof(cuda_attention);
    __shared__ float all_values[warps][Width];
    const cuda_attention &attention = arguments;
    uint32_t lane = threadIdx.x;
    uint32_t token = blockIdx.x;
    uint32_t head = (blockIdx.y * warps + threadIdx.y) * Run;
    bool query = head < attention.heads;
    bool value = head >= attention.heads + attention.kv_heads;
    if (!attention.indices_ready) {
        await_predecessors();
    }
    int32_t position = attention.positions[token];
    size_t page =
        attention.page_table[size_t(attention.table_rows[token]) * attention.table_columns +
                             position / 64];
    const cuda_heads &heads = query ? attention.q : value ? attention.v : attention.k;
    HeadConstants<Width> constants(heads, attention.width, token, position, lane);
    bool live = head < head_count<Latent>(attention);
    head -= query ? 0 : attention.heads + value * attention.kv_heads;
    auto load_wide_weights = [&] {
        if constexpr (wide) {
#pragma unroll
            for (uint32_t run = 0; run < Width / 32 && !value; run++) {
                constants.weights[run] =
                    arguments.norms.weights[!query][head * Width + 32 * run + lane];
            }
        }
    };
    load_wide_weights();
    await(turn);
    float2 factors = {1, 1};
    if constexpr (wide) {
        factors = wide_factors(arguments, warps * Run);
    }
    if (!live) {
        return;
    }
    size_t index = size_t(token) * (query ? attention.heads : attention.kv_heads) + head;
    float *values = all_values[threadIdx.y];
#pragma unroll 1
    for (uint32_t done = 0; done < Run; done++, head++, index++) {
        if (done > 0) {
            load_wide_weights();
        }
        prepare_head<Width>(heads, constants, heads.x + index * attention.width, attention.width,
                            values, lane,
                            query   ? factors.x
                            : value ? 1
                                    : factors.y);
        if (query) {
            store_halves<Width>(attention.queries + index * Width, values, lane);
        } else {
            store_in_cache<Width, Latent>(attention, page, position % 64, head, value, values,
                                          lane);
        }
        __syncwarp();
    }
}

/* An indexer's queries, and after them its one key. */
KERNEL(store_index, cuda_selection, 32 * warps) {
    constexpr int width = CUDA_MAX_INDEX_WIDTH;
    __shared__ float all_values[warps][width];
    const cuda_selection &selection = arguments;
    uint32_t lane = threadIdx.x;
    uint32_t token = blockIdx.x;
    uint32_t head = blockIdx.y * warps + threadIdx.y;
    bool query = head < selection.heads;
    await(turn);
    uint32_t blocks = whole_blocks(selection, token);
    bool ends_block = blocks << selection.block_shift == uint32_t(selection.positions[token] + 1);
    if (head > selection.heads || (!query && !ends_block)) {
        return;
    }
    const cuda_heads &heads = query ? selection.q : selection.k;
    size_t index = query ? size_t(token) * selection.heads + head : token;
    float *values = all_values[threadIdx.y];
    HeadConstants<width> constants(heads, selection.width, token,
                                   heads.positions ? heads.positions[token] : 0, lane);
    prepare_head<width>(heads, constants, heads.x + index * selection.width, selection.width,
                        values, lane);
    if (query) {
        store_halves<width>(selection.queries + index * width, values, lane);
        return;
    }
    uint4 *key = key_of_block(selection, token, blocks - 1);
    for (uint32_t pair = lane; pair < 4 * key_pieces(selection); pair += 32) {
        place<uint32_t>(key, pair) = pair_of(values[2 * pair], values[2 * pair + 1]);
    }
}

void cuda_store_index(cuda_queue *queue, const cuda_selection *selection) {
    launch(queue, "store index", store_index,
           {dim3(selection->tokens, divide_up(selection->heads + 1, warps)), dim3(32, warps)},
           *selection);
}

void cuda_run_rope(cuda_queue *queue, const cuda_rope *rope) {
    launch(queue, "rope", rope_rows, {dim3(rope->rows, divide_up(rope->columns, 256)), 256}, *rope);
}

template <int Run> static void store_runs(cuda_queue *queue, const cuda_attention &attention) {
    uint32_t width = attention.padded_width;
    dim3 grid(attention.tokens, divide_up(head_count<false>(attention), warps * Run));
    launch(queue, "store heads",
           width == 64    ? store_heads<64, Run>
           : width == 128 ? store_heads<128, Run>
           : width == 256 ? store_heads<256, Run>
                          : store_heads<512, Run>,
           {grid, dim3(32, warps)}, attention);
}

/* A warp takes four heads only where the GPU stays full. */
static bool takes_four(const cuda_queue *queue, const cuda_attention &attention) {
    return attention.kv_heads % 4 == 0 &&
           uint64_t(attention.tokens) * head_count<false>(attention) > 256 * queue->multiprocessors;
}

void cuda_store_heads(cuda_queue *queue, const cuda_attention *attention) {
    if (attention->latent) {
        dim3 grid(attention->tokens, divide_up(head_count<true>(*attention), warps));
        launch(queue, "store heads",
               attention->padded_width == 64 ? store_heads<64, 1, true> : store_heads<512, 1, true>,
               {grid, dim3(32, warps)}, *attention);
        return;
    }
    (takes_four(queue, *attention) ? store_runs<4> : store_runs<1>)(queue, *attention);
}

void cuda_store_normed_heads(cuda_queue *queue, const cuda_attention *attention,
                             const cuda_wide_norms *norms) {
    constexpr int width = CUDA_WIDE_NORMED_HEAD;
    uint32_t run = takes_four(queue, *attention) ? 4 : 1;
    dim3 grid(attention->tokens, divide_up(head_count<false>(*attention), warps * run));
    launch(queue, "store heads",
           run == 4 ? store_heads<width, 4, false, WideNormed>
                    : store_heads<width, 1, false, WideNormed>,
           {grid, dim3(32, warps)}, WideNormed{*attention, *norms});
}
