/* The GEMM on the block-scaled FP4 mma of compute capability 12, for NVFP4 weights that were
 * calibrated for activations in NVFP4. The packed weights are its operands as they lie. */
#include "gemm.cuh"

bool cuda_has_fp4(void) {
    return SPK_CUDA_FP4;
}

#if SPK_CUDA_FP4

/* Two steps of a row of activations. */
struct Stride {
    uint32_t codes[4][2][2]; /* [lane of four][step][run] */
    uint8_t scales[2][4];    /* [step][block] */
    uint32_t padding[2];
};
static_assert(sizeof(Stride) == CUDA_FP4_STRIDE_BYTES);

DEVICE uint32_t strides_of(const cuda_fused_matmul &fused) {
    return divide_up(steps_of(fused.x.columns), 2);
}

/* The scratch: every row's strides, and then the factor by which each row was divided. */
DEVICE Stride *row_of(const cuda_fused_matmul &fused, size_t row) {
    return &place<Stride>(fused.fp4_scratch, row * strides_of(fused));
}

DEVICE float &factor_of(const cuda_fused_matmul &fused, uint32_t row) {
    return place<float>(row_of(fused, fused.x.rows), row);
}

DEVICE uint8_t nearest_e4m3(float size) {
    return size < 1.0F / 64 ? uint32_t(rintf(size * 512))
                            : least(((__float_as_uint(size) + 0x80000) >> 20) - 120 * 8, 0x7E);
}

DEVICE uint32_t nearest_e2m1(float value) {
    float size = fminf(fabsf(value), 6);
    float count = rintf(size * (size < 2 ? 2 : size < 4 ? 1 : 0.5F));
    return uint32_t(count) + (size < 2 ? 0 : size < 4 ? 2 : 4) + (value < 0 ? 8 : 0);
}

DEVICE void round_run(const float (&values)[32], Stride &stride, int step, int run) {
#pragma unroll
    for (int block = 0; block < 2; block++) {
        float greatest = 0;
#pragma unroll
        for (int index = 0; index < 16; index++) {
            greatest = fmaxf(greatest, fabsf(values[16 * block + index]));
        }
        uint8_t byte = stride.scales[step][2 * run + block] = nearest_e4m3(greatest / 6);
        float inverse = byte ? reciprocal(2 * NVFP4::scale(byte)) : 0;
#pragma unroll
        for (int octet = 2 * block; octet < 2 * block + 2; octet++) {
            uint32_t codes = 0;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                codes |= nearest_e2m1(values[8 * octet + index] * inverse)
                         << Fp4Codes::place_of(index);
            }
            stride.codes[octet][step][run] = codes;
        }
    }
}

/* A warp takes a row, and a lane a run. A power of two first brings the row into the range of E4M3
 * scales. The checkpoint has one factor for all rows instead, which would clip the largest. */
KERNEL(round_to_fp4, cuda_fused_matmul, 128) {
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
    uint32_t bits = __float_as_uint(lanes_max(greatest) / (6 * 448));
    float factor = __uint_as_float((bits + 0x7FFFFF) & 0x7F800000) + lanes_sum(poison);
    if (threadIdx.x == 0) {
        factor_of(fused, row) = factor;
    }
    float inverse = 1 / factor;
    for (uint32_t run = threadIdx.x; run < 4 * strides_of(fused); run += 32) {
        float values[32];
#pragma unroll
        for (uint32_t column = 0; column < 32; column += 2) {
            float2 pair = pair_floats(run < runs ? pairs[16 * run + gemm_pair(column)] : 0);
            values[column] = pair.x * inverse;
            values[column + 1] = pair.y * inverse;
        }
        round_run(values, row_of(fused, row)[run / 4], run / 2 % 2, run % 2);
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

DEVICE void stage_stride(Fp4Stages &stages, const cuda_fused_matmul &fused, uint32_t count,
                         uint32_t stride) {
    uint32_t stage = stride % (fp4_lead + 1);
    for (uint32_t item = threadIdx.x; stride < strides_of(fused) && item < 5 * count;
         item += blockDim.x) {
        uint32_t row = item / 5;
        copy_start(item % 5 < 4 ? &stages.codes[stage][row][item % 5] : &stages.scales[stage][row],
                   &at<uint4>(row_of(fused, stages.sources[row]) + stride, item % 5), true);
    }
    copy_commit();
}

/* A stride of two tiles. Past the last step it repeats that, against activations of zero. */
struct Fp4Weights {
    uint4 codes[4]; /* of each tile in the first step, then in the second */
    uint32_t scales[4];

    DEVICE Fp4Weights(const uint8_t *const (&tiles)[2], uint32_t stride, uint32_t steps,
                      uint32_t lane) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            const uint8_t *block =
                tiles[index % 2] + block_offset<NVFP4>(least(2 * stride + index / 2, steps - 1));
            codes[index] = load_once(&at<uint4>(block, lane));
            uint2 halves = at<uint2>(block + Words<4>::bytes, lane / 4);
            scales[index] = __byte_perm(halves.x, halves.y, 0x6240 + lane % 2 * 0x1111);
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
                multiply_fp4(sums[index % 2][group], codes[index],
                             index < 2 ? uint2{b.x, b.y} : uint2{b.z, b.w}, scales[index],
                             index < 2 ? b_scales.x : b_scales.y);
            }
        }
    }
};

KERNEL(fp4_matmul, Gemm, 256, 1) {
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
    WarpTiles own(arguments, item.block, __shfl_sync(all_lanes, threadIdx.x / 32, 0));
    list_rows(arguments, own, batch, stages.notes, stages.sources, 1);
    const uint8_t *const tiles[2] = {own.address(batch, 0), own.address(batch, 1)};
    Fp4Weights next(tiles, 0, steps, lane);
#pragma unroll 1
    for (uint32_t stride = 0; stride < fp4_lead; stride++) {
        stage_stride(stages, fused, batch.count, stride);
    }
    GemmSums sums = {};
#pragma unroll 1
    for (uint32_t stride = 0; 2 * stride < steps; stride++) {
        Fp4Weights weights = next;
        next = Fp4Weights(tiles, stride + 1, steps, lane);
        prefetch_tiles(arguments, tiles, 2 * stride, 8, steps, lane);
        copy_wait<fp4_lead - 1>();
        __syncthreads();
        stage_stride(stages, fused, batch.count, stride + fp4_lead);
        weights.multiply(sums, stages, stride % (fp4_lead + 1), batch.count, lane);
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
    launch(queue, "round to fp4", round_to_fp4, {divide_up(fused.x.rows, 4), dim3(32, 4)}, fused);
    return {fp4_matmul, sizeof(Fp4Stages), most_pairs, false, false, 0};
}

#else

GemmKernel prepare_fp4_kernel(cuda_queue *, const cuda_fused_matmul &) {
    return {};
}

#endif
