/* The GEMM for NVFP4 and MXFP4 on the block-scaled FP4 mma of compute capability 12. The
 * packed weights are its operands as they lie. It takes activations in four bits too, which is too
 * few, so each is the sum of two terms: its nearest FP4, and the nearest to what that leaves. */
#include "gemm.cuh"

bool cuda_has_fp4(void) {
    return SPK_CUDA_FP4;
}

#if SPK_CUDA_FP4

/* A step of a row of activations. */
struct Terms {
    uint32_t codes[4][2][2]; /* [lane of four][term][run] */
    uint8_t scales[2][4];    /* [term][block] */
    uint32_t padding[2];
};
static_assert(sizeof(Terms) == CUDA_FP4_STEP_BYTES);

/* The scratch: every row's terms, and then the factor by which each row was divided. */
DEVICE Terms *terms_of(const cuda_fused_matmul &fused, size_t row) {
    return &place<Terms>(fused.fp4_scratch, row * steps_of(fused.x.columns));
}

DEVICE float &factor_of(const cuda_fused_matmul &fused, uint32_t row) {
    return place<float>(terms_of(fused, fused.x.rows), row);
}

/* For each format: how many elements share a scale, how many times it the greatest may be, the
 * least scale that is not below a value, and a lane's word of its row's scales. */
template <class Format> struct Blocks;

template <> struct Blocks<NVFP4> {
    static constexpr int size = 16;
    static constexpr float top = 6;

    static DEVICE uint32_t scale_above(float value) {
        return value < 1.0F / 64
                   ? uint32_t(ceilf(value * 512))
                   : least(((__float_as_uint(value) + 0xFFFFF) >> 20) - 120 * 8, 0x7E);
    }
    static DEVICE uint32_t row_scales(const uint8_t *scales, uint32_t lane) {
        uint2 halves = at<uint2>(scales, lane / 4);
        return __byte_perm(halves.x, halves.y, 0x6240 + lane % 2 * 0x1111);
    }
};

template <> struct Blocks<MXFP4> {
    static constexpr int size = 32;
    static constexpr float top = 7; /* clipping a little costs less than doubling the scale */

    static DEVICE uint32_t scale_above(float value) {
        return least((__float_as_uint(fmaxf(value, 1e-30F)) + 0x7FFFFF) >> 23, 254);
    }
    static DEVICE uint32_t row_scales(const uint8_t *scales, uint32_t lane) {
        return __byte_perm(at<uint32_t>(scales, lane / 4), 0, 0x4420 + lane % 2 * 0x11);
    }
};

/* Returns the E2M1 nearest to value / scale, and takes what it stands for off the value. */
DEVICE uint32_t take_code(float &value, float scale, float inverse) {
    float size = fminf(fabsf(value) * inverse, 6);
    float step = size < 2 ? 0.5F : size < 4 ? 1 : 2;
    float count = rintf(size * reciprocal(step));
    uint32_t code = uint32_t(count) + (size < 2 ? 0 : size < 4 ? 2 : 4) + (value < 0 ? 8 : 0);
    value -= copysignf(count * step * scale, value);
    return code;
}

template <class Format>
DEVICE void take_term(float (&values)[32], Terms &terms, int term, int run) {
    constexpr int size = Blocks<Format>::size;
#pragma unroll
    for (int first = 0; first < 32; first += size) {
        float greatest = 0;
#pragma unroll
        for (int index = first; index < first + size; index++) {
            greatest = fmaxf(greatest, fabsf(values[index]));
        }
        uint8_t byte = uint8_t(Blocks<Format>::scale_above(greatest / Blocks<Format>::top));
        terms.scales[term][(32 * run + first) / size] = byte;
        float scale = 2 * Format::scale(byte);
        float inverse = scale > 0 ? reciprocal(scale) : 0;
#pragma unroll
        for (int octet = first / 8; octet < (first + size) / 8; octet++) {
            uint32_t codes = 0;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                codes |= take_code(values[8 * octet + index], scale, inverse)
                         << Fp4Codes::place_of(index);
            }
            terms.codes[octet][term][run] = codes;
        }
    }
}

/* A warp takes a row, and a lane a run. The row is first brought into the range of E4M3 scales. */
template <class Format> KERNEL(split_terms, cuda_fused_matmul, 128) {
    const cuda_fused_matmul &fused = arguments;
    uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
    uint32_t runs = 2 * steps_of(fused.x.columns);
    await(turn);
    if (row >= fused.x.rows) {
        return;
    }
    const uint32_t *pairs = &at<uint32_t>(fused.x.data, size_t(row) * runs * 16);
    float greatest = 1e-20F;
    float poison = 0; /* carries a NaN, which the maximum would drop */
#pragma unroll 8
    for (uint32_t index = threadIdx.x; index < runs * 16; index += 32) {
        float2 pair = pair_floats(pairs[index]);
        greatest = fmaxf(greatest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
        poison = fmaf(pair.x + pair.y, 0, poison);
    }
    float factor = lanes_max(greatest) / (6 * 440) + lanes_sum(poison);
    if (threadIdx.x == 0) {
        factor_of(fused, row) = factor;
    }
    float inverse = 1 / factor;
    for (uint32_t run = threadIdx.x; run < runs; run += 32) {
        float values[32];
#pragma unroll
        for (uint32_t column = 0; column < 32; column += 2) {
            float2 pair = pair_floats(pairs[16 * run + gemm_pair(column)]);
            values[column] = pair.x * inverse;
            values[column + 1] = pair.y * inverse;
        }
#pragma unroll 1
        for (int term = 0; term < 2; term++) {
            take_term<Format>(values, terms_of(fused, row)[run / 2], term, run % 2);
        }
    }
}

constexpr uint32_t fp4_lead = 5;

struct Fp4Stages {
    uint4 codes[fp4_lead + 1][CUDA_GEMM_TOKENS][4];
    uint4 scales[fp4_lead + 1][CUDA_GEMM_TOKENS];
    RowNotes notes;
    uint32_t sources[CUDA_GEMM_TOKENS];
};
static_assert(sizeof(Fp4Stages) <= CUDA_PORTABLE_SHARED_BYTES);

DEVICE void stage_terms(Fp4Stages &stages, const cuda_fused_matmul &fused, uint32_t count,
                        uint32_t step) {
    uint32_t stage = step % (fp4_lead + 1);
    for (uint32_t item = threadIdx.x; step < steps_of(fused.x.columns) && item < 5 * count;
         item += blockDim.x) {
        uint32_t row = item / 5;
        copy_start(item % 5 < 4 ? &stages.codes[stage][row][item % 5] : &stages.scales[stage][row],
                   &at<uint4>(terms_of(fused, stages.sources[row]) + step, item % 5), true);
    }
    copy_commit();
}

template <class Format> struct Fp4Step {
    uint4 codes[2];
    uint32_t scales[2];

    DEVICE Fp4Step(const uint8_t *const (&tiles)[2], uint32_t step, uint32_t lane) {
#pragma unroll
        for (int tile = 0; tile < 2; tile++) {
            const uint8_t *block = tiles[tile] + block_offset<Format>(step);
            codes[tile] = load_once(&at<uint4>(block, lane));
            scales[tile] = Blocks<Format>::row_scales(block + Words<4>::bytes, lane);
        }
    }
    DEVICE void multiply(GemmSums &sums, const Fp4Stages &stages, uint32_t stage, uint32_t count,
                         uint32_t lane) const {
#pragma unroll
        for (uint32_t group = 0; group < gemm_groups; group++) {
            if (group / 4 * 32 >= count) {
                break;
            }
            uint4 b = stages.codes[stage][8 * group + lane / 4][lane % 4];
            uint2 b_scales = at<uint2>(&stages.scales[stage][8 * group + lane / 4], 0);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                multiply_fp4<Blocks<Format>::size>(sums[index % 2][group], codes[index % 2],
                                                   index < 2 ? uint2{b.x, b.y} : uint2{b.z, b.w},
                                                   scales[index % 2],
                                                   index < 2 ? b_scales.x : b_scales.y);
            }
        }
    }
};

template <class Format> KERNEL(fp4_matmul, Gemm, 256, 1) {
    const cuda_fused_matmul &fused = arguments.fused;
    Fp4Stages &stages = place<Fp4Stages>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t steps = steps_of(fused.x.columns);
    await(turn);
    GemmItem item(arguments, blockIdx.x);
    const cuda_batch &batch = item.batch;
    if (!item.is_live()) {
        return;
    }
    WarpTiles own(arguments, item.block, blockDim.x / 32,
                  __shfl_sync(all_lanes, threadIdx.x / 32, 0));
    list_rows(arguments, own, batch, stages.notes, stages.sources, 1);
    const uint8_t *const tiles[2] = {own.address(batch, 0), own.address(batch, 1)};
    Fp4Step<Format> next(tiles, 0, lane);
#pragma unroll 1
    for (uint32_t step = 0; step < fp4_lead; step++) {
        stage_terms(stages, fused, batch.count, step);
    }
    GemmSums sums = {};
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
        Fp4Step<Format> weights = next;
        next = Fp4Step<Format>(tiles, least(step + 1, steps - 1), lane);
        prefetch_tiles(arguments, tiles, step, 8, steps, lane);
        copy_wait<fp4_lead - 1>();
        __syncthreads();
        stage_terms(stages, fused, batch.count, step + fp4_lead);
        weights.multiply(sums, stages, step % (fp4_lead + 1), batch.count, lane);
    }
#pragma unroll
    for (uint32_t index = 0; index < 2 * gemm_groups; index++) {
        float factor = factor_of(fused, stages.sources[row_of_item(index) + lane % 4 * 2]);
#pragma unroll
        for (int which = 0; which < 4; which++) {
            sums[which / 2][index / 2][index % 2 + which % 2 * 2] *= factor;
        }
    }
    store_sums(arguments, own, batch, sums, stages.notes, lane);
}

GemmKernel prepare_fp4_kernel(cuda_queue *queue, const cuda_fused_matmul &fused) {
    bool small_blocks = fused.matmuls[0].weight.type == SPK_TYPE_NVFP4;
    launch(queue, "split terms", small_blocks ? split_terms<NVFP4> : split_terms<MXFP4>,
           {divide_up(fused.x.rows, 4), dim3(32, 4)}, fused);
    return {small_blocks ? fp4_matmul<NVFP4> : fp4_matmul<MXFP4>, sizeof(Fp4Stages), false};
}

#else

GemmKernel prepare_fp4_kernel(cuda_queue *, const cuda_fused_matmul &) {
    return {};
}

#endif
