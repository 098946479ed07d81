/* The product for prompts, which is bound by arithmetic. A warp unpacks two tiles in its registers
 * and multiplies them with 128 tokens, which the block stages in shared memory, so no wider copy of
 * a weight is ever written. An engine issues the multiplications: mma.sync on any GPU, or wgmma. */
#ifndef SPK_CUDA_WIDE_CUH
#define SPK_CUDA_WIDE_CUH

#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t wide_groups = CUDA_WIDE_TOKENS / 8;
constexpr uint32_t stage_bytes = CUDA_WIDE_TOKENS * CUDA_STEP_COLUMNS * 2;
/* How many steps ahead activations are copied. */
constexpr uint32_t wide_lead = 3;

/* All the products are of one format. */
struct Wide {
    cuda_matmul matmul;
    uint32_t first_block[CUDA_MAX_PRODUCTS];
    uint32_t nofence;
};

struct WideKernel {
    void (*function)(Wide, Turn);
    uint32_t stages;
};

/* Each knows some formats, and has a NULL function for the rest. */
WideKernel common_wide_kernel(uint32_t type);
WideKernel scaled_wide_kernel(uint32_t type);
WideKernel grid_wide_kernel(uint32_t type);
WideKernel warpgroup_wide_kernel(uint32_t type);

using WideSums = float[2][wide_groups][4];

struct WarpEngine {
    static constexpr uint32_t stages = wide_lead + 1;

    static DEVICE void publish() {
    }
    template <class Format>
    static DEVICE void run(WideSums &sums, const typename Format::Step (&weights)[2],
                           const uint8_t *stage, uint32_t count, uint32_t lane) {
#pragma unroll
        for (int run = 0; run < 2; run++) {
            uint4 a[2][2];
            unpack_run<Format>(weights[0], run, lane, a[0]);
            unpack_run<Format>(weights[1], run, lane, a[1]);
            const uint8_t *row = stage + lane % 8 * 128 + ((4 * run + lane / 8) ^ lane % 8) * 16;
#pragma unroll
            for (uint32_t first = 0; first < wide_groups; first += 4) {
                if (first == 0 || 8 * first < count) {
                    multiply_four(sums, first, a, row);
                }
            }
        }
    }
    static DEVICE void multiply_four(WideSums &sums, uint32_t first, const uint4 (&a)[2][2],
                                     const uint8_t *row) {
        uint4 b[4];
#pragma unroll
        for (int group = 0; group < 4; group++) {
            b[group] = load_matrices(row + (first + group) * 1024);
        }
#pragma unroll
        for (int index = 0; index < 8; index++) {
            multiply(sums[index % 2][first + index / 2], a[index % 2][0], b[index / 2].x,
                     b[index / 2].y);
        }
#pragma unroll
        for (int index = 0; index < 8; index++) {
            multiply(sums[index % 2][first + index / 2], a[index % 2][1], b[index / 2].z,
                     b[index / 2].w);
        }
    }
    static DEVICE void finish(WideSums &) {
    }
};

/* The rows that a block takes. */
struct WideRows {
    uint32_t results[CUDA_WIDE_TOKENS];
    uint32_t sources[CUDA_WIDE_TOKENS];
};

/* A row's 128 bytes are stored with their 16-byte pieces swizzled, against bank conflicts. */
DEVICE void stage_activations(uint8_t *stage, const cuda_operand &x, const WideRows &rows,
                              uint32_t count, uint32_t step) {
    uint32_t piece = threadIdx.x % 8;
    uint32_t row = threadIdx.x / 8;
    uint32_t stride = blockDim.x / 8;
    const uint4 *from = &at<uint4>(x.data, step * 8 + piece);
    uint8_t *to = stage + (piece ^ row % 8) * 16;
    for (; row < count; row += 4 * stride) {
        uint32_t sources[4];
#pragma unroll
        for (int index = 0; index < 4; index++) {
            sources[index] = rows.sources[row + index * stride];
        }
#pragma unroll
        for (int index = 0; index < 4; index++) {
            copy_start(to + (row + index * stride) * 128, from + sources[index], true);
        }
    }
}

DEVICE void store_gated(const cuda_product &product, uint32_t plane, const WideSums &sums,
                        const WideRows &rows, uint32_t count, uint32_t column, uint32_t lane) {
    float scale = operand_unit * (product.scale ? product.scale[plane] : 1);
    float up_scale = operand_unit * (product.up_scale ? product.up_scale[plane] : 1);
    cuda_operand gated = product.gated;
    gated.wide = true;
#pragma unroll
    for (uint32_t item = 0; item < 2 * wide_groups; item++) {
        const float *gate = &sums[0][item / 2][item % 2];
        const float *up = &sums[1][item / 2][item % 2];
        uint32_t index = item / 2 * 8 + lane % 4 * 2 + item % 2;
        if (index < count) {
            store_operand(gated, rows.results[index], column,
                          silu(gate[0] * scale) * (up[0] * up_scale),
                          silu(gate[2] * scale) * (up[2] * up_scale));
        }
    }
}

/* Residuals are loaded in batches: the compiler may not move a load past a store. */
DEVICE void store_plain(const cuda_product &product, uint32_t plane,
                        const float (&sums)[wide_groups][4], const WideRows &rows, uint32_t count,
                        uint32_t column, uint32_t lane) {
    constexpr uint32_t batch = 16;
    uint32_t width = product.weight.rows;
    float scale = operand_unit * (product.scale ? product.scale[plane] : 1);
    uint32_t next = column + 1 < width;
    float2 bias =
        product.bias ? float2{product.bias[column], product.bias[column + next]} : float2{0, 0};
    const float *residual = product.residual;
    float *y = product.y + column;
#pragma unroll
    for (uint32_t first = 0; first < 2 * wide_groups; first += batch) {
        float2 added[batch] = {};
#pragma unroll
        for (uint32_t item = first; residual && item < first + batch; item++) {
            size_t row = rows.results[item / 2 * 8 + lane % 4 * 2 + item % 2];
            added[item - first] = at<float2>(residual + column + row * width, 0);
        }
#pragma unroll
        for (uint32_t item = first; item < first + batch; item++) {
            uint32_t index = item / 2 * 8 + lane % 4 * 2 + item % 2;
            float *to = y + size_t(rows.results[index]) * width;
            float2 value = {fmaf(sums[item / 2][item % 2], scale, bias.x) + added[item - first].x,
                            fmaf(sums[item / 2][2 + item % 2], scale, bias.y) +
                                added[item - first].y};
            if (index < count && width % 2 == 0) {
                place<float2>(to, 0) = value;
            } else if (index < count) {
                to[next] = value.y;
                to[0] = value.x;
            }
        }
    }
}

template <class Format, class Engine>
DEVICE void accumulate_wide(WideSums &sums, const uint8_t *const (&tiles)[2], const cuda_operand &x,
                            const WideRows &rows, uint32_t count, uint32_t lane, bool fence) {
    constexpr bool roomy = sizeof(typename Format::Step) <= 64;
    constexpr uint32_t round_bytes = 4 / Format::block_steps * Format::block_bytes;
    uint8_t *stages = shared_memory();
    uint32_t steps = steps_of(x.columns);
    uint32_t tile_bytes = block_offset<Format>(steps);
    typename Format::Step next[2] = {load_step<Format>(tiles[0], 0, lane),
                                     load_step<Format>(tiles[1], 0, lane)};
#pragma unroll 1
    for (uint32_t step = 0; step < wide_lead; step++) {
        if (step < steps) {
            stage_activations(stages + step * stage_bytes, x, rows, count, step);
        }
        copy_commit();
    }
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
        copy_wait<wide_lead - 1>();
        if (fence)
            Engine::publish();
        __syncthreads();
        typename Format::Step weights[2];
        uint32_t ahead = block_offset<Format>(step + 4);
#pragma unroll
        for (int tile = 0; tile < 2; tile++) {
            weights[tile] = roomy ? next[tile] : load_step<Format>(tiles[tile], step, lane);
            next[tile] = roomy ? load_step<Format>(tiles[tile], least(step + 1, steps - 1), lane)
                               : next[tile];
            if (step % 4 == 0 && ahead < tile_bytes) {
                prefetch_range(tiles[tile] + ahead, least(round_bytes, tile_bytes - ahead), lane);
            }
        }
        Engine::template run<Format>(sums, weights, stages + step % Engine::stages * stage_bytes,
                                     count, lane);
        if (step + wide_lead < steps) {
            stage_activations(stages + (step + wide_lead) % Engine::stages * stage_bytes, x, rows,
                              count, step + wide_lead);
        }
        copy_commit();
    }
    Engine::finish(sums);
}

template <class Format, class Engine> KERNEL(wide_product, Wide, 256, 1) {
    const cuda_matmul &matmul = arguments.matmul;
    WideRows &rows = place<WideRows>(shared_memory() + Engine::stages * stage_bytes, 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    begin(turn);

    /* Blocks that run together share what is larger: a dense weight, or an expert's tokens. */
    uint32_t block = matmul.experts ? blockIdx.x : blockIdx.y;
    uint32_t first_row = blockIdx.x * CUDA_WIDE_TOKENS;
    cuda_batch batch =
        matmul.experts ? matmul.batches[blockIdx.y]
                       : cuda_batch{0, first_row, least(CUDA_WIDE_TOKENS, matmul.rows - first_row)};
    if (batch.count == 0) {
        return;
    }
    if (threadIdx.x < CUDA_WIDE_TOKENS) {
        uint32_t row = batch.first + least(threadIdx.x, batch.count - 1);
        row = matmul.experts ? matmul.order[row] : row;
        rows.results[threadIdx.x] = row;
        rows.sources[threadIdx.x] = row / matmul.choices_per_x * steps_of(matmul.x.columns) * 8;
    }
    __syncthreads();

    uint32_t which = 0;
    while (which + 1 < matmul.product_count && block >= arguments.first_block[which + 1]) {
        which++;
    }
    const cuda_product &product = matmul.products[which];
    const cuda_matrix &weight = product.weight;
    uint32_t tile_count = divide_up(weight.rows, CUDA_TILE_ROWS);
    uint32_t spread = product.up ? 0 : 1;
    uint32_t tile = ((block - arguments.first_block[which]) * (blockDim.x / 32) + warp) << spread;
    size_t plane = size_t(batch.expert) * tile_count;
    const uint8_t *const tiles[2] = {
        weight.tiles + (plane + least(tile, tile_count - 1)) * weight.tile_bytes,
        (product.up ? product.up : weight.tiles) +
            (plane + least(tile + spread, tile_count - 1)) * weight.tile_bytes};

    WideSums sums = {};
    accumulate_wide<Format, Engine>(sums, tiles, matmul.x, rows, batch.count, lane,
                                    !arguments.nofence);

    uint32_t column = tile * CUDA_TILE_ROWS + lane / 4 * 2;
    if (product.up && column < weight.rows) {
        store_gated(product, batch.expert, sums, rows, batch.count, column, lane);
    }
#pragma unroll
    for (int index = 0; index < 2; index++, column += CUDA_TILE_ROWS) {
        if (!product.up && column < weight.rows) {
            store_plain(product, batch.expert, sums[index], rows, batch.count, column, lane);
        }
    }
}

#define DEFINE_WIDE_KERNELS(name, Engine, LIST)                                                    \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    WideKernel name(uint32_t type) {                                                               \
        static_assert(Engine::stages * stage_bytes + sizeof(WideRows) <= shared_memory_limit);     \
        WideKernel kernel = {NULL, Engine::stages};                                                \
        name##_formats(                                                                            \
            type, [&](auto format) { kernel.function = wide_product<decltype(format), Engine>; }); \
        return kernel;                                                                             \
    }

#endif
