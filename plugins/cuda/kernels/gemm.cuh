/* The matmul for prompts, which is bound by arithmetic. A warp unpacks two tiles in its registers
 * and multiplies them with 128 tokens, which the block stages in shared memory, so no wider copy of
 * a weight is ever written. This is what its kernels share.
 */
#ifndef SPK_CUDA_GEMM_CUH
#define SPK_CUDA_GEMM_CUH

#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t gemm_groups = CUDA_GEMM_TOKENS / 8;
/* A step of a batch: rows of 128 bytes, whose 16-byte pieces are swizzled against bank conflicts.
 */
constexpr uint32_t stage_bytes = CUDA_GEMM_TOKENS * CUDA_STEP_COLUMNS * 2;

/* All the matmuls are of one format. An item is a block of their rows times a batch of tokens.
 * Items that run together share the larger operand: a dense weight, or an expert's tokens. */
struct Gemm {
    cuda_fused_matmul fused;
    uint32_t first_block[CUDA_MAX_MATMULS];
    uint32_t blocks;
    uint32_t batches;
    uint32_t batch_rows; /* without experts */
};

struct GemmKernel {
    void (*function)(Gemm, Turn);
    uint32_t shared_bytes;
};

/* Each knows some formats, and has a NULL function for the rest. */
GemmKernel common_gemm_kernel(uint32_t type);
GemmKernel scaled_gemm_kernel(uint32_t type);
GemmKernel grid_gemm_kernel(uint32_t type);
GemmKernel warpgroup_gemm_kernel(uint32_t type);

/* Queues what that kernel needs done first. */
GemmKernel prepare_fp4_kernel(cuda_queue *queue, const cuda_fused_matmul &fused);

using GemmSums = float[2][gemm_groups][4];

struct GemmItem {
    cuda_batch batch; /* empty from the last expert's last one on */
    uint32_t block;

    DEVICE GemmItem(const Gemm &gemm, uint32_t item) {
        const cuda_fused_matmul &fused = gemm.fused;
        uint32_t inner = fused.experts ? gemm.blocks : gemm.batches;
        uint32_t first = item % inner * gemm.batch_rows;
        block = fused.experts ? item % inner : item / inner;
        batch = fused.experts ? fused.batches[item / inner]
                              : cuda_batch{0, first, least(gemm.batch_rows, fused.rows - first)};
        batch.count = __shfl_sync(all_lanes, batch.count, 0); /* now it is known to be uniform */
    }
};

/* A batch's last row stands in for those beyond it. */
DEVICE uint32_t row_of(const cuda_fused_matmul &fused, const cuda_batch &batch, uint32_t index) {
    uint32_t row = batch.first + least(index, batch.count - 1);
    return fused.experts ? fused.order[row] : row;
}

/* A warp's two tiles: neighbours, or the same one of a gate and of its up projection. */
struct WarpTiles {
    const cuda_matmul *matmul;
    uint32_t first;

    DEVICE WarpTiles(const Gemm &gemm, uint32_t block, uint32_t warps, uint32_t warp) {
        uint32_t which = 0;
        while (which + 1 < gemm.fused.matmul_count && block >= gemm.first_block[which + 1]) {
            which++;
        }
        matmul = &gemm.fused.matmuls[which];
        first = ((block - gemm.first_block[which]) * warps + warp) * (matmul->up ? 1 : 2);
    }
    DEVICE const uint8_t *address(const cuda_batch &batch, uint32_t index) const {
        uint32_t count = divide_up(matmul->weight.rows, CUDA_TILE_ROWS);
        return tile_of<true>(*matmul, matmul->up && index, batch.expert,
                             least(first + (matmul->up ? 0 : index), count - 1));
    }
};

/* Where a row of the result starts: in floats, or for a gated one in pairs. */
DEVICE uint32_t result_offset(const cuda_matmul &matmul, uint32_t row) {
    return row * (matmul.up ? matmul.weight.rows / 2 : matmul.weight.rows);
}

/* A whole block lists each row's result_offset, and its row of x times `stride`. */
DEVICE void list_rows(const cuda_fused_matmul &fused, const WarpTiles &tiles,
                      const cuda_batch &batch, uint32_t *offsets, uint32_t *sources,
                      uint32_t stride) {
    if (threadIdx.x < CUDA_GEMM_TOKENS) {
        uint32_t row = row_of(fused, batch, threadIdx.x);
        offsets[threadIdx.x] = result_offset(*tiles.matmul, row);
        sources[threadIdx.x] = row / fused.choices_per_x * stride;
    }
    __syncthreads();
}

/* At every `lead`-th step, asks L2 for the `lead` steps after these. */
template <class Format>
DEVICE void prefetch_tiles(const uint8_t *const (&tiles)[2], uint32_t step, uint32_t lead,
                           uint32_t steps, uint32_t lane) {
    if (step % lead == 0 && step + lead < steps) {
#pragma unroll
        for (const uint8_t *tile : tiles) {
            prefetch_range(tile + block_offset<Format>(step + lead),
                           block_offset<Format>(least(lead, steps - step - lead)), lane);
        }
    }
}

/* A lane holds two columns of each tile for 32 rows, its items. */
DEVICE constexpr uint32_t row_of_item(uint32_t item) {
    return item / 2 * 8 + item % 2;
}

struct Results {
    const uint32_t *offsets; /* from the lane's first row on */
    int32_t count;           /* likewise */
    uint32_t column;
    float scale;
    const float *bias; /* the plane's */

    DEVICE bool has(uint32_t item) const {
        return int32_t(row_of_item(item)) < count;
    }
};

/* `gate` takes a column's sums and 0 or 1 for which it is, and gives its result as an operand. */
template <class Gate>
DEVICE void store_pairs(const cuda_matmul &matmul, const GemmSums &sums, const Results &results,
                        Gate gate) {
    uint32_t *pairs = &place<uint32_t>(matmul.gated.data, gemm_pair(results.column));
#pragma unroll
    for (uint32_t item = 0; item < 2 * gemm_groups; item++) {
        const float *main = &sums[0][item / 2][item % 2];
        const float *up = &sums[1][item / 2][item % 2];
        uint32_t pair = pair_of(gate(main[0], up[0], 0), gate(main[2], up[2], 1));
        if (results.has(item)) {
            pairs[results.offsets[row_of_item(item)]] = pair;
        }
    }
}

/* A bare SiLU takes half the instructions of any gate, which short rows would feel. */
DEVICE void store_gated(const cuda_matmul &matmul, uint32_t plane, const GemmSums &sums,
                        const Results &results) {
    const cuda_activation &activation = matmul.activation;
    float scale = results.scale;
    float up_scale = matmul.up_scale ? matmul.up_scale[plane] : 1;
    if (activation.kind == SPK_ACTIVATION_SILU && activation.limit == INFINITY &&
        activation.offset == 0 && !matmul.bias && !matmul.up_bias) {
        /* The operand's unit cancels that of `up`. */
        store_pairs(matmul, sums, results, [&](float main, float up, int) {
            return silu(main * scale) * (up * up_scale);
        });
        return;
    }
    uint32_t own = plane * matmul.weight.rows + results.column;
    float2 bias = matmul.bias ? at<float2>(matmul.bias + own, 0) : float2{};
    float2 up_bias = matmul.up_bias ? at<float2>(matmul.up_bias + own, 0) : float2{};
    store_pairs(matmul, sums, results, [&](float main, float up, int second) {
        return apply_gate(activation, fmaf(main, scale, second ? bias.y : bias.x),
                          fmaf(up, up_scale * operand_unit, second ? up_bias.y : up_bias.x)) /
               operand_unit;
    });
}

/* Residuals are loaded in batches: the compiler may not move a load past a store. */
DEVICE void store_even(const cuda_matmul &matmul, const GemmSums &sums, const Results &results) {
    constexpr uint32_t batch = 8;
    uint32_t column = results.column;
    bool second = column + CUDA_TILE_ROWS < matmul.weight.rows;
    float2 bias[2] = {};
    if (results.bias) {
        bias[0] = at<float2>(results.bias + column, 0);
        bias[1] = second ? at<float2>(results.bias + column + CUDA_TILE_ROWS, 0) : bias[1];
    }
#pragma unroll
    for (uint32_t first = 0; first < 2 * gemm_groups; first += batch) {
        float2 added[batch][2] = {};
#pragma unroll
        for (uint32_t item = first; item < first + batch; item++) {
            if (matmul.residual) {
                const float *from = matmul.residual + column + results.offsets[row_of_item(item)];
                added[item - first][0] = at<float2>(from, 0);
                added[item - first][1] = second ? at<float2>(from + CUDA_TILE_ROWS, 0) : float2{};
            }
        }
#pragma unroll
        for (uint32_t index = 2 * first; index < 2 * (first + batch); index++) {
            uint32_t item = index / 2;
            uint32_t tile = index % 2;
            const float *sum = &sums[tile][item / 2][item % 2];
            float *to = matmul.y + column + results.offsets[row_of_item(item)];
            if (results.has(item) && (tile == 0 || second)) {
                place<float2>(to + tile * CUDA_TILE_ROWS, 0) = {
                    fmaf(sum[0], results.scale, bias[tile].x) + added[item - first][tile].x,
                    fmaf(sum[2], results.scale, bias[tile].y) + added[item - first][tile].y};
            }
        }
    }
}

/* A result of odd width never has a residual. */
DEVICE void store_odd(const cuda_matmul &matmul, const GemmSums &sums, const Results &results) {
#pragma unroll 1
    for (uint32_t which = 0; which < 4; which++) {
        uint32_t column = results.column + which / 2 * CUDA_TILE_ROWS + which % 2;
        if (column >= matmul.weight.rows) {
            break;
        }
        float bias = results.bias ? results.bias[column] : 0;
#pragma unroll
        for (uint32_t item = 0; item < 2 * gemm_groups; item++) {
            const float *one = &sums[0][item / 2][item % 2];
            const float *other = &sums[1][item / 2][item % 2];
            float sum = which == 0   ? one[0]
                        : which == 1 ? one[2]
                        : which == 2 ? other[0]
                                     : other[2];
            if (results.has(item)) {
                matmul.y[column + results.offsets[row_of_item(item)]] =
                    fmaf(sum, results.scale, bias);
            }
        }
    }
}

/* `offsets` has the result_offset of each of the batch's rows. */
DEVICE void store_sums(const WarpTiles &tiles, const cuda_batch &batch, const GemmSums &sums,
                       const uint32_t *offsets, uint32_t lane) {
    const cuda_matmul &matmul = *tiles.matmul;
    Results results = {offsets + lane % 4 * 2, int32_t(batch.count - lane % 4 * 2),
                       tiles.first * CUDA_TILE_ROWS + lane / 4 * 2,
                       operand_unit * (matmul.scale ? matmul.scale[batch.expert] : 1),
                       matmul.bias ? matmul.bias + batch.expert * matmul.weight.rows : NULL};
    if (results.column >= matmul.weight.rows) {
        return;
    }
    if (matmul.up) {
        store_gated(matmul, batch.expert, sums, results);
    } else if (matmul.weight.rows % 2 == 0) {
        store_even(matmul, sums, results);
    } else {
        store_odd(matmul, sums, results);
    }
}

#endif
