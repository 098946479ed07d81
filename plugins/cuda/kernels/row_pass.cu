/* A row pass. A block keeps one row in its registers and takes it through the stages. In generation
 * all that the stages read is first fetched to shared memory at once, as each would wait for it. */
#include "operand.cuh"

/* A thread holds up to so many quads: runs of four columns. */
constexpr uint32_t held_quads = 2;
constexpr uint32_t most_threads = CUDA_MAX_PASS_COLUMNS / 4 / held_quads;

struct Pass {
    cuda_row_pass pass;
    bool fetches;
};

using Quads = float4[held_quads];

/* Calls visit(index, quad) for each of the thread's quads. */
template <class Visit> DEVICE void for_quads(const cuda_row_pass &pass, Visit visit) {
#pragma unroll
    for (uint32_t index = 0; index < held_quads; index++) {
        uint32_t quad = index * blockDim.x + threadIdx.x;
        if (4 * quad < pass.columns) {
            visit(index, quad);
        }
    }
}

DEVICE float4 times_plus(float4 quad, float factor, float4 addend) {
    return {fmaf(quad.x, factor, addend.x), fmaf(quad.y, factor, addend.y),
            fmaf(quad.z, factor, addend.z), fmaf(quad.w, factor, addend.w)};
}

/* The stages' addends and weights lie in shared memory in the order of their use. A thread reads
 * only what it fetched itself. */
DEVICE void fetch(const cuda_row_pass &pass, bool addends) {
    float4 *to = &place<float4>(shared_memory(), 0);
#pragma unroll 1
    for (uint32_t number = 0; number < pass.stage_count; number++) {
        const cuda_pass_stage &stage = pass.stages[number];
        const float *from = addends ? stage.addend : stage.norm_weight;
        uint32_t first = addends ? blockIdx.x * (pass.columns / 4) : 0;
        to += stage.addend && !addends ? pass.columns / 4 : 0;
        if (from) {
            for_quads(pass, [&](uint32_t, uint32_t quad) {
                copy_start(to + quad, &at<float4>(from, first + quad), true);
            });
            to += pass.columns / 4;
        }
        to += stage.norm_weight && addends ? pass.columns / 4 : 0;
    }
    copy_commit();
}

/* Loads a stage's addend or weight, which is next in shared memory if it was fetched. */
DEVICE void load_next(const Pass &arguments, const float *from, const float4 *&fetched,
                      Quads &quads) {
    for_quads(arguments.pass, [&](uint32_t index, uint32_t quad) {
        quads[index] = arguments.fetches ? fetched[quad] : at<float4>(from, quad);
    });
    fetched += arguments.pass.columns / 4;
}

DEVICE float4 first_value(const cuda_row_pass &pass, uint32_t quad) {
    if (!pass.run_weights) {
        return at<float4>(pass.x + size_t(blockIdx.x) * pass.columns, quad);
    }
    float4 sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first < pass.run_count; first += 8) {
        float4 runs[8];
        float weights[8];
#pragma unroll
        for (uint32_t run = 0; run < 8; run++) {
            uint32_t choice = blockIdx.x * pass.run_count + least(first + run, pass.run_count - 1);
            runs[run] = at<float4>(pass.x + size_t(choice) * pass.columns, quad);
            weights[run] = pass.run_weights[choice];
        }
#pragma unroll
        for (uint32_t run = 0; run < 8; run++) {
            sum = first + run < pass.run_count ? times_plus(runs[run], weights[run], sum) : sum;
        }
    }
    return sum;
}

/* Each stage has its own `sums`, so that one barrier is enough. */
DEVICE float mean_square(const Quads &quads, float (&sums)[32], uint32_t columns) {
    float sum = 0;
#pragma unroll
    for (float4 quad : quads) {
        sum += fmaf(quad.x, quad.x, quad.y * quad.y) + fmaf(quad.z, quad.z, quad.w * quad.w);
    }
    sum = lanes_sum(sum);
    if (threadIdx.x % 32 == 0) {
        sums[threadIdx.x / 32] = sum;
    }
    __syncthreads();
    return lanes_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0) *
           reciprocal(float(columns));
}

DEVICE void store_quads(const cuda_row_pass &pass, const cuda_result &y, const Quads &quads) {
    if (y.plain) {
        for_quads(pass, [&](uint32_t index, uint32_t quad) {
            place<float4>(y.plain + size_t(blockIdx.x) * pass.columns, quad) = quads[index];
        });
    }
    if (y.operand.data) {
        for_quads(pass, [&](uint32_t index, uint32_t quad) {
            store_operand(y.operand, blockIdx.x, 4 * quad, quads[index].x, quads[index].y);
            store_operand(y.operand, blockIdx.x, 4 * quad + 2, quads[index].z, quads[index].w);
        });
    }
}

KERNEL(run_row_pass, Pass, most_threads) {
    __shared__ float sums[CUDA_MAX_STAGES][32];
    const cuda_row_pass &pass = arguments.pass;
    const float4 *fetched = &at<float4>(shared_memory(), 0);
    if (arguments.fetches) {
        fetch(pass, false);
    }
    await(turn);
    if (arguments.fetches) {
        fetch(pass, true);
    }
    Quads value = {};
    for_quads(pass, [&](uint32_t index, uint32_t quad) { value[index] = first_value(pass, quad); });
    copy_wait<0>();

    float mean = 0;
    bool mean_is_of_value = false;
#pragma unroll 1
    for (uint32_t number = 0; number < pass.stage_count; number++) {
        const cuda_pass_stage &stage = pass.stages[number];
        Quads term = {value[0], value[1]};
        if (stage.addend) {
            load_next(arguments, stage.addend + size_t(blockIdx.x) * pass.columns, fetched, term);
        }
        float factor = stage.factor;
        Quads weight = {{1, 1, 1, 1}, {1, 1, 1, 1}};
        if (stage.norm_weight) {
            load_next(arguments, stage.norm_weight, fetched, weight);
            if (stage.addend || !mean_is_of_value) {
                mean = mean_square(term, sums[number], pass.columns);
            }
            factor *= rsqrtf(mean + stage.epsilon);
        }
        for_quads(pass, [&](uint32_t index, uint32_t) {
            float4 added = stage.addend ? value[index] : float4{};
            float4 &quad = term[index];
            quad = {fmaf(quad.x * factor, weight[index].x, added.x),
                    fmaf(quad.y * factor, weight[index].y, added.y),
                    fmaf(quad.z * factor, weight[index].z, added.z),
                    fmaf(quad.w * factor, weight[index].w, added.w)};
            value[index] = stage.branches ? value[index] : quad;
        });
        store_quads(pass, stage.y, term);
        mean_is_of_value = stage.branches && stage.norm_weight && !stage.addend;
    }
}

void cuda_run_row_pass(cuda_queue *queue, const cuda_row_pass *pass) {
    uint32_t bytes = 0;
    for (uint32_t number = 0; number < pass->stage_count; number++) {
        const cuda_pass_stage &stage = pass->stages[number];
        bytes += (!!stage.addend + !!stage.norm_weight) * pass->columns * sizeof(float);
    }
    bool fetches = !pass->wide && bytes + 2048 <= CUDA_PORTABLE_SHARED_BYTES;
    /* More threads finish a row sooner, and fewer leave room for other rows. */
    uint32_t quads = pass->wide || pass->columns > 4 * most_threads ? held_quads : 1;
    launch(queue, "row pass", run_row_pass,
           {pass->rows, divide_up(pass->columns, 128 * quads) * 32, fetches ? bytes : 0},
           Pass{*pass, fetches});
}
