/* The matmul for many rows. A warp unpacks two tiles in its registers
 * and multiplies them with 128 tokens, which the block stages in shared memory, so no wider copy of
 * a weight is ever written. This is what its kernels share.
 */
#ifndef SPK_CUDA_GEMM_CUH
#define SPK_CUDA_GEMM_CUH

#include "formats/formats.cuh"
#include "generation.cuh"

constexpr uint32_t most_pairs = 8; /* of tiles, in an item */
constexpr uint32_t gemm_groups = CUDA_GEMM_TOKENS / 8;
/* An item that sums its parts in turn needs registers for their totals. */
constexpr uint32_t in_turn_tokens = CUDA_GEMM_TOKENS / 2;
/* A step of a batch: rows of 128 bytes, whose 16-byte pieces are swizzled against bank conflicts.
 */
constexpr uint32_t stage_bytes = CUDA_GEMM_TOKENS * CUDA_STEP_COLUMNS * 2;

enum class Summing {
    whole,   /* an item sums all the columns in one go */
    in_turn, /* it sums one part after another, and has at most in_turn_tokens */
    apart,   /* it takes one part */
};

/* All the matmuls are of one format. An item is a block of their rows times a batch of tokens.
 * Items that run together share the larger operand: a dense weight, or an expert's tokens. */
struct Gemm {
    cuda_fused_matmul fused;
    uint32_t first_block[CUDA_MAX_MATMULS];
    uint32_t blocks;
    uint32_t batches;
    uint32_t pairs;        /* of tiles, in a block */
    uint32_t whole_rounds; /* of items, before those that stream_k.cuh cuts */
    cuda_handover *handovers;
    /* These three are for dense weights. All the blocks are done for a band of batches at a time.
     */
    uint32_t first_row;
    uint32_t batch_rows;
    uint32_t band;
    bool follows;    /* it needs nothing of the kernel before it, nor that one of it */
    bool reads_once; /* its weights, which so need not displace code and activations from L2 */

    uint32_t block_shift; /* log2 of the format's block_steps */
    uint32_t block_bytes;

    Summing summing;
    uint32_t part_shifts[CUDA_MAX_MATMULS];
    const float *factors; /* of each row of x, which its sums are multiplied by; or NULL */
    float
        *partials; /* NULL, or where sums are left: [row][matmul][main or up][part][whole tiles] */
    uint32_t first_partial[CUDA_MAX_MATMULS];
    uint32_t partial_columns;
};

/* These take matmuls of any formats and operands, and launch a kernel for each kind. The first
 * launches nothing. */
uint64_t estimate_gemm(const cuda_queue *queue, const Gemm &gemm);
void run_gemm(cuda_queue *queue, const Gemm &gemm);

uint32_t most_batch_rows(const cuda_queue *queue, const Gemm &gemm);
/* Into blocks of so many pairs of tiles, and batches of so many rows. Returns the number of items.
 */
uint32_t divide_gemm(Gemm &gemm, uint32_t pairs, uint32_t batch_rows);
/* From the bytes of all the weights, and of one batch. */
uint32_t choose_band(const cuda_queue *queue, const Gemm &gemm, uint64_t weights, uint64_t batch);

/* Runs a dense GEMM that leaves its sums in partials, and then the kernel that finishes those. */
void run_with_adding(cuda_queue *queue, Gemm gemm);

struct GemmKernel {
    void (*function)(Gemm, Turn);
    uint32_t shared_bytes;
    uint32_t warps;
    bool persistent;      /* a block takes item after item */
    bool narrows;         /* an item may have fewer than most_pairs */
    uint32_t step_cycles; /* roughly, on an H100 */
};

/* For batches of up to so many rows. Each knows some formats, and has a NULL function for the rest.
 */
GemmKernel common_gemm_kernel(uint32_t type, uint32_t rows);
GemmKernel scaled_gemm_kernel(uint32_t type, uint32_t rows);
GemmKernel grid_gemm_kernel(uint32_t type, uint32_t rows);
GemmKernel common_warpgroup_kernel(uint32_t type, uint32_t rows);
GemmKernel low_bit_warpgroup_kernel(uint32_t type, uint32_t rows);
GemmKernel checkpoint_warpgroup_kernel(uint32_t type, uint32_t rows);

/* Queues what that kernel needs done first. */
GemmKernel prepare_fp4_kernel(cuda_queue *queue, const cuda_fused_matmul &fused);

/* Of two tiles, and so many groups of eight rows. */
template <int Groups> using Sums = float[2][Groups][4];
using GemmSums = Sums<gemm_groups>;

struct GemmItem {
    cuda_batch batch = {}; /* empty from the last expert's last one on */
    uint32_t block = 0;

    DEVICE GemmItem(const Gemm &gemm, uint32_t item) {
        const cuda_fused_matmul &fused = gemm.fused;
        if (item >= gemm.blocks * gemm.batches) {
            return;
        }
        if (fused.experts) {
            block = item % gemm.blocks;
            batch = fused.batches[item / gemm.blocks];
            return;
        }
        uint32_t skipped = item / (gemm.band * gemm.blocks) * gemm.band;
        uint32_t band = least(gemm.band, gemm.batches - skipped);
        item -= skipped * gemm.blocks;
        block = item / band;
        batch.first = gemm.first_row + (skipped + item % band) * gemm.batch_rows;
        batch.count = least(gemm.batch_rows, fused.rows - batch.first);
    }
    /* Waits for the batch, and tells the compiler that its count is the whole warp's. */
    DEVICE bool is_live() {
        batch.count = __shfl_sync(all_lanes, batch.count, 0);
        return batch.count > 0;
    }
};

/* A batch's last row stands in for those beyond it. */
DEVICE uint32_t row_of(const cuda_fused_matmul &fused, const cuda_batch &batch, uint32_t index) {
    uint32_t row = batch.first + least(index, batch.count - 1);
    return fused.experts ? fused.order[row] : row;
}

DEVICE uint32_t first_step(const Gemm &gemm, uint32_t part, uint32_t shift) {
    return part_start(steps_of(gemm.fused.x.columns) >> gemm.block_shift, part, shift)
           << gemm.block_shift;
}

DEVICE uint32_t matmul_of_block(const Gemm &gemm, uint32_t block) {
    uint32_t which = 0;
    while (which + 1 < gemm.fused.matmul_count && block >= gemm.first_block[which + 1]) {
        which++;
    }
    return which;
}

/* A warp's two tiles: neighbours, or the same one of a gate and of its up projection. */
struct WarpTiles {
    const cuda_matmul *matmul;
    uint32_t which; /* of the matmuls */
    uint32_t first;
    uint32_t part;
    uint32_t part_shift; /* 0 unless the parts are summed apart */

    DEVICE WarpTiles(const Gemm &gemm, uint32_t block, uint32_t pair) {
        which = matmul_of_block(gemm, block);
        matmul = &gemm.fused.matmuls[which];
        block -= gemm.first_block[which];
        part_shift = gemm.summing == Summing::apart ? gemm.part_shifts[which] : 0;
        part = block & ((1 << part_shift) - 1);
        first = ((block >> part_shift) * gemm.pairs + pair) * (matmul->up ? 1 : 2);
    }
    DEVICE const uint8_t *address(const cuda_batch &batch, uint32_t index) const {
        uint32_t count = divide_up(matmul->weight.rows, CUDA_TILE_ROWS);
        return tile_of<true>(*matmul, matmul->up && index, batch.expert,
                             least(first + (matmul->up ? 0 : index), count - 1));
    }
    /* The item's first step and the one after its last. */
    DEVICE uint2 steps(const Gemm &gemm) const {
        return {first_step(gemm, part, part_shift), first_step(gemm, part + 1, part_shift)};
    }
    /* Where a row of the result starts: in floats, or for a gated one in pairs. */
    DEVICE uint32_t result_offset(const Gemm &gemm, uint32_t row) const {
        return gemm.partials ? (row - gemm.first_row) * gemm.partial_columns
                             : row * (matmul->gated.data ? steps_of(matmul->weight.rows) * 32
                                                         : matmul->weight.rows);
    }
};

/* What the end of an item needs to know of each of its batch's rows. */
struct alignas(16) RowNotes {
    uint32_t offsets[CUDA_GEMM_TOKENS];
    float factors[CUDA_GEMM_TOKENS];

    /* Returns its row of x. */
    DEVICE uint32_t note(const Gemm &gemm, const WarpTiles &tiles, uint32_t index, uint32_t row) {
        uint32_t source = row / gemm.fused.choices_per_x;
        offsets[index] = tiles.result_offset(gemm, row);
        if (gemm.factors) {
            factors[index] = gemm.factors[source];
        }
        return source;
    }
};

/* A whole block notes each row, and lists its row of x times `stride`. */
DEVICE void list_rows(const Gemm &gemm, const WarpTiles &tiles, const cuda_batch &batch,
                      RowNotes &notes, uint32_t *sources, uint32_t stride) {
    if (threadIdx.x < CUDA_GEMM_TOKENS) {
        uint32_t row = row_of(gemm.fused, batch, threadIdx.x);
        sources[threadIdx.x] = notes.note(gemm, tiles, threadIdx.x, row) * stride;
    }
    __syncthreads();
}

/* Calls multiply(first step, end, whether that ends the part) for each of an item's parts that has
 * any of these steps. */
template <class Multiply>
DEVICE void for_parts(const Gemm &gemm, const WarpTiles &tiles, uint2 steps, Multiply multiply) {
    bool in_turn = gemm.summing == Summing::in_turn;
    uint32_t shift = in_turn ? gemm.part_shifts[tiles.which] : tiles.part_shift;
#pragma unroll 1
    for (uint32_t part = tiles.part; steps.x < steps.y; part++) {
        uint32_t end = first_step(gemm, part + 1, shift);
        if (steps.x < end) {
            multiply(steps.x, least(end, steps.y), end <= steps.y);
            steps.x = end;
        }
    }
}

/* Asks L2 for a tile's steps from `first` to `end`, if those are any. */
DEVICE void prefetch_steps(const Gemm &gemm, const uint8_t *tile, uint32_t first, uint32_t end,
                           uint32_t lane) {
    if (first < end) {
        prefetch_range(tile + (first >> gemm.block_shift) * gemm.block_bytes,
                       ((end - first) >> gemm.block_shift) * gemm.block_bytes, lane);
    }
}

/* At every `lead`-th step, asks L2 for the `lead` steps after these. */
DEVICE void prefetch_tiles(const Gemm &gemm, const uint8_t *const (&tiles)[2], uint32_t step,
                           uint32_t lead, uint32_t steps, uint32_t lane) {
    if (step % lead == 0) {
#pragma unroll
        for (const uint8_t *tile : tiles) {
            prefetch_steps(gemm, tile, step + lead, least(step + 2 * lead, steps), lane);
        }
    }
}

/* A lane holds two columns of each tile for two rows of each group, its items. */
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

/* As apply_gate, in fewer instructions, for a value that gates itself or nothing. The exact GELU is
 * a fit, which is within 0.00003. */
struct Curve {
    float factor; /* of the value, which the caller applies */
    float powers[3];
    float slope;
    float offset;

    DEVICE Curve(const cuda_matmul &matmul) {
        uint32_t kind = matmul.activation.kind;
        bool exact = kind == CUDA_EXACT_GELU;
        bool alone = matmul.self_factor == 0;
        float2 usual = sigmoid_terms(kind);
        factor = alone ? 1 : matmul.self_factor;
        powers[0] = -float(M_LOG2E) * (exact ? 1.59501577F : usual.x);
        powers[1] = -float(M_LOG2E) * (exact ? 0.0740112921F : usual.y);
        powers[2] = -float(M_LOG2E) * (exact ? -0.000703033575F : 0);
        slope = (alone ? 0 : 1) / operand_unit;
        offset = (alone ? 1 : matmul.activation.offset) / operand_unit;
    }

    /* In the operand's unit. From 7 on, either GELU's sigmoid is 1. */
    DEVICE float operator()(float value) const {
        float square = fminf(value * value, 49);
        float exponent = value * fmaf(fmaf(powers[2], square, powers[1]), square, powers[0]);
        return reciprocal(1 + power_of_two(exponent)) * value * fmaf(value, slope, offset);
    }
};

/* `gate` takes a column's sums and 0 or 1 for which it is, and gives its result as an operand. */
template <int Groups, class Gate>
DEVICE void store_pairs(const cuda_matmul &matmul, const Sums<Groups> &sums, const Results &results,
                        Gate gate) {
    uint32_t *pairs = &place<uint32_t>(matmul.gated.data, gemm_pair(results.column));
#pragma unroll
    for (uint32_t item = 0; item < 2 * Groups; item++) {
        if (item % 4 == 0 && !results.has(item)) {
            break;
        }
        const float *main = &sums[0][item / 2][item % 2];
        const float *up = &sums[1][item / 2][item % 2];
        uint32_t pair = pair_of(gate(main[0], up[0], 0), gate(main[2], up[2], 1));
        if (results.has(item)) {
            pairs[results.offsets[row_of_item(item)]] = pair;
        }
    }
}

/* A bare SiLU takes half the instructions of any gate, which short rows would feel. */
template <int Groups>
DEVICE void store_gated(const cuda_matmul &matmul, uint32_t plane, const Sums<Groups> &sums,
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

/* An operand with no `up`, and the zeros that fill its last step. Lanes that are 16 apart trade
 * pairs, so that each stores 16 bytes of one row, unless the warp is `Split`. A whole warp calls
 * this. */
template <int Groups, bool Split>
DEVICE void store_activated(const cuda_matmul &matmul, const Sums<Groups> &sums,
                            const Results &results, uint32_t count, uint32_t lane) {
    const Curve curve(matmul);
    float scales[2] = {};
    float2 biases[2] = {};
#pragma unroll
    for (uint32_t tile = 0; tile < 2; tile++) {
        uint32_t column = results.column + tile * CUDA_TILE_ROWS;
        if (column < matmul.weight.rows) {
            float2 bias = results.bias ? at<float2>(results.bias + column, 0) : float2{};
            scales[tile] = results.scale * curve.factor;
            biases[tile] = {bias.x * curve.factor, bias.y * curve.factor};
        }
    }
    bool second = !Split && lane >= 16;
    uint32_t *pairs = &place<uint32_t>(matmul.gated.data, gemm_pair(results.column) - second);
#pragma unroll
    for (uint32_t group = 0; group < Groups; group++) {
        if (group % 4 == 0 && 8 * group >= count) {
            break;
        }
        uint32_t own[2];
        uint32_t other[2];
#pragma unroll
        for (uint32_t tile = 0; tile < 2; tile++) {
            auto pair = [&](uint32_t row) {
                const float *sum = &sums[tile][group][row];
                return pair_of(curve(fmaf(sum[0], scales[tile], biases[tile].x)),
                               curve(fmaf(sum[2], scales[tile], biases[tile].y)));
            };
            uint32_t rows[2] = {pair(0), pair(1)};
            if constexpr (Split) {
#pragma unroll
                for (uint32_t row = 0; row < 2; row++) {
                    if (results.has(2 * group + row)) {
                        pairs[results.offsets[8 * group + row] + 2 * tile] = rows[row];
                    }
                }
                continue;
            }
            own[tile] = second ? rows[1] : rows[0];
            other[tile] = __shfl_xor_sync(all_lanes, second ? rows[0] : rows[1], 16);
        }
        if (!Split && results.has(2 * group + second)) {
            place<uint4>(pairs + results.offsets[8 * group + second], 0) =
                second ? uint4{other[0], own[0], other[1], own[1]}
                       : uint4{own[0], other[0], own[1], other[1]};
        }
    }
}

/* Residuals are loaded in batches: the compiler may not move a load past a store. */
template <int Groups>
DEVICE void store_even(const cuda_matmul &matmul, const Sums<Groups> &sums,
                       const Results &results) {
    constexpr uint32_t batch = least(8, 2 * Groups);
    uint32_t column = results.column;
    bool second = column + CUDA_TILE_ROWS < matmul.weight.rows;
    float2 bias[2] = {};
    if (results.bias) {
        bias[0] = at<float2>(results.bias + column, 0);
        bias[1] = second ? at<float2>(results.bias + column + CUDA_TILE_ROWS, 0) : bias[1];
    }
#pragma unroll
    for (uint32_t first = 0; first < 2 * Groups; first += batch) {
        if (!results.has(first)) {
            break;
        }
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

/* Its rows are whole pairs of tiles, and it has no residual. */
template <int Groups>
DEVICE void store_halves(const cuda_matmul &matmul, const Sums<Groups> &sums,
                         const Results &results) {
    float2 bias[2] = {};
    if (results.bias) {
        bias[0] = at<float2>(results.bias + results.column, 0);
        bias[1] = at<float2>(results.bias + results.column + CUDA_TILE_ROWS, 0);
    }
    uint32_t *pairs = &place<uint32_t>(matmul.y, results.column / 2);
#pragma unroll
    for (uint32_t index = 0; index < 4 * Groups; index++) {
        uint32_t item = index / 2;
        if (index % 8 == 0 && !results.has(item)) {
            break;
        }
        const float *sum = &sums[index % 2][item / 2][item % 2];
        uint32_t pair = as_operand(fmaf(sum[0], results.scale, bias[index % 2].x),
                                   fmaf(sum[2], results.scale, bias[index % 2].y));
        if (results.has(item)) {
            pairs[results.offsets[row_of_item(item)] / 2 + index % 2 * CUDA_TILE_ROWS / 2] = pair;
        }
    }
}

/* A result of odd width never has a residual. */
template <int Groups>
DEVICE void store_odd(const cuda_matmul &matmul, const Sums<Groups> &sums, const Results &results) {
#pragma unroll 1
    for (uint32_t which = 0; which < 4; which++) {
        uint32_t column = results.column + which / 2 * CUDA_TILE_ROWS + which % 2;
        if (column >= matmul.weight.rows) {
            break;
        }
        float bias = results.bias ? results.bias[column] : 0;
#pragma unroll
        for (uint32_t item = 0; item < 2 * Groups; item++) {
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

template <int Groups>
DEVICE void store_partials(const Gemm &gemm, const WarpTiles &tiles, const Sums<Groups> &sums,
                           const Results &results) {
    uint32_t padded = divide_up(tiles.matmul->weight.rows, CUDA_TILE_ROWS) * CUDA_TILE_ROWS;
    float *to =
        gemm.partials + gemm.first_partial[tiles.which] + tiles.part * padded + results.column;
    uint32_t second = tiles.matmul->up ? padded << tiles.part_shift : CUDA_TILE_ROWS;
    bool both = tiles.matmul->up || results.column + CUDA_TILE_ROWS < padded;
#pragma unroll
    for (uint32_t item = 0; item < 2 * Groups; item++) {
        if (!results.has(item)) {
            break;
        }
        float *row = to + results.offsets[row_of_item(item)];
        place<float2>(row, 0) = {sums[0][item / 2][item % 2], sums[0][item / 2][2 + item % 2]};
        if (both) {
            place<float2>(row + second, 0) = {sums[1][item / 2][item % 2],
                                              sums[1][item / 2][2 + item % 2]};
        }
    }
}

template <int Groups> DEVICE void apply_factors(Sums<Groups> &sums, const float *factors) {
#pragma unroll
    for (uint32_t group = 0; group < Groups; group++) {
        float2 pair = at<float2>(factors + 8 * group, 0);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            sums[index / 4][group][index % 4] *= index % 2 ? pair.y : pair.x;
        }
    }
}

/* The sums begin after `skipped` of the batch's rows. In a `Split` warp, each half has its own
 * rows, and `lane` is the one that it stands for. */
template <int Groups, bool Split = false>
DEVICE void store_sums(const Gemm &gemm, const WarpTiles &tiles, const cuda_batch &batch,
                       Sums<Groups> &sums, const RowNotes &notes, uint32_t lane,
                       uint32_t skipped = 0) {
    uint32_t first = skipped + lane % 4 * 2;
    const cuda_matmul &matmul = *tiles.matmul;
    Results results = {notes.offsets + first, int32_t(batch.count - first),
                       tiles.first * CUDA_TILE_ROWS + lane / 4 * 2,
                       operand_unit * (matmul.scale ? matmul.scale[batch.expert] : 1),
                       matmul.bias ? matmul.bias + batch.expert * matmul.weight.rows : NULL};
    if (gemm.factors) {
        apply_factors(sums, notes.factors + first);
    }
    /* This comes before any lane leaves: a shuffle after that costs the kernel its uniform
     * registers.
     */
    if (matmul.gated.data && !matmul.up && !gemm.partials) {
        if (tiles.first * CUDA_TILE_ROWS < steps_of(matmul.weight.rows) * CUDA_STEP_COLUMNS) {
            store_activated<Groups, Split>(matmul, sums, results, batch.count - skipped, lane);
        }
        return;
    }
    if (results.column >= matmul.weight.rows) {
        return;
    }
    if (gemm.partials) {
        store_partials(gemm, tiles, sums, results);
    } else if (matmul.up) {
        store_gated(matmul, batch.expert, sums, results);
    } else if (matmul.halves) {
        store_halves(matmul, sums, results);
    } else if (matmul.weight.rows % 2 == 0) {
        store_even(matmul, sums, results);
    } else {
        store_odd(matmul, sums, results);
    }
}

#endif
