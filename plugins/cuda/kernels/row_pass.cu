/* A row pass. A block keeps one row in its registers. In generation that is all that the GPU has to
 * do, so each instruction counts: all is loaded at the start, and the weights even earlier. */
#include "operand.cuh"

constexpr uint32_t most_threads = CUDA_MAX_PASS_COLUMNS / 8;

DEVICE float4 times_plus(float4 quad, float factor, float4 addend) {
    return {fmaf(quad.x, factor, addend.x), fmaf(quad.y, factor, addend.y),
            fmaf(quad.z, factor, addend.z), fmaf(quad.w, factor, addend.w)};
}

/* Calls visit(norm) for each place of a norm, in the order of their use. */
template <class Visit> DEVICE void for_norms(const cuda_row_pass &pass, Visit visit) {
#pragma unroll
    for (const cuda_pass_sum &sum : pass.sums) {
        visit(sum.norm);
        visit(sum.addend_norm);
    }
#pragma unroll
    for (const cuda_norm &norm : pass.norms) {
        visit(norm);
    }
}

/* A thread's share of the row: `Quads` runs of four columns. A quad beyond the row repeats its last
 * one, and is neither counted nor stored. With `Fetches`, the norms' weights are copied to shared
 * memory, each thread's for itself. */
template <int Quads, bool Fetches> struct Share {
    struct Values {
        float4 quads[Quads];
    };

    const cuda_row_pass &pass;
    uint32_t quads[Quads];
    bool live[Quads];
    size_t pairs[Quads]; /* in an operand */
    float per_column;
    const float4 *fetched; /* the next weights */

    DEVICE explicit Share(const cuda_row_pass &arguments) : pass(arguments) {
        for_quads([&](uint32_t index) {
            uint32_t quad = index * blockDim.x + threadIdx.x;
            live[index] = 4 * quad < pass.columns;
            quads[index] = least(quad, pass.columns / 4 - 1);
            pairs[index] = operand_pair(pass.columns, pass.gemm, blockIdx.x, 4 * quads[index]);
        });
        per_column = 1.0F / pass.columns;
        float4 *to = &place<float4>(shared_memory(), threadIdx.x);
        fetched = to;
        for_norms(pass, [&](const cuda_norm &norm) {
            for (uint32_t index = 0; Fetches && norm.weight && index < Quads; index++) {
                copy_start(to, &at<float4>(norm.weight, quads[index]), true);
                to += blockDim.x;
            }
        });
        copy_commit();
    }

    template <class Visit> static DEVICE void for_quads(Visit visit) {
#pragma unroll
        for (uint32_t index = 0; index < Quads; index++) {
            visit(index);
        }
    }

    DEVICE Values load(const float *rows, uint32_t row) const {
        Values values;
        for_quads([&](uint32_t index) {
            values.quads[index] = at<float4>(rows + size_t(row) * pass.columns, quads[index]);
        });
        return values;
    }

    DEVICE Values add_runs() const {
        constexpr uint32_t together = Quads == 1 ? 8 : 4;
        Values sum = {};
#pragma unroll 1
        for (uint32_t first = 0; first < pass.run_count; first += together) {
            Values runs[together];
            float weights[together];
#pragma unroll
            for (uint32_t run = 0; run < together; run++) {
                uint32_t row = blockIdx.x * pass.run_count + least(first + run, pass.run_count - 1);
                runs[run] = load(pass.x, row);
                weights[run] = first + run < pass.run_count ? pass.run_weights[row] : 0;
            }
#pragma unroll
            for (uint32_t item = 0; item < together * Quads; item++) {
                float4 &quad = sum.quads[item % Quads];
                quad =
                    times_plus(runs[item / Quads].quads[item % Quads], weights[item / Quads], quad);
            }
        }
        return sum;
    }

    /* The first half of a mean of squares. A barrier lies between this and the second. */
    DEVICE void give_squares(const Values &values, float (&sums)[32]) const {
        float sum = 0;
        for_quads([&](uint32_t index) {
            float4 quad = values.quads[index];
            float squares =
                fmaf(quad.x, quad.x, quad.y * quad.y) + fmaf(quad.z, quad.z, quad.w * quad.w);
            sum += live[index] ? squares : 0;
        });
        sum = lanes_sum(sum);
        if (threadIdx.x % 32 == 0) {
            sums[threadIdx.x / 32] = sum;
        }
    }

    DEVICE float mean_square(const float (&sums)[32]) const {
        return lanes_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0) *
               per_column;
    }

    DEVICE Values normed(Values values, const cuda_norm &norm, float mean) {
        float factor = rsqrtf(mean + norm.epsilon);
        for_quads([&](uint32_t index) {
            float4 weight = Fetches ? *fetched : at<float4>(norm.weight, quads[index]);
            float4 &quad = values.quads[index];
            quad = {quad.x * factor * weight.x, quad.y * factor * weight.y,
                    quad.z * factor * weight.z, quad.w * factor * weight.w};
            fetched += blockDim.x;
        });
        return values;
    }

    DEVICE void store(const cuda_result &y, const Values &values) const {
        for_quads([&](uint32_t index) {
            float4 quad = values.quads[index];
            if (live[index] && y.plain) {
                place<float4>(y.plain + size_t(blockIdx.x) * pass.columns, quads[index]) = quad;
            }
            if (live[index] && y.operand.data) {
                uint32_t *pair = &place<uint32_t>(y.operand.data, pairs[index]);
                pair[0] = as_operand(quad.x, quad.y);
                pair[pass.gemm ? gemm_pair(2) : 1] = as_operand(quad.z, quad.w);
            }
        });
    }

    DEVICE void add(const cuda_pass_sum &sum, Values &value, Values addend, float (&sums)[2][32]) {
        if (sum.addend_norm.weight) {
            give_squares(addend, sums[1]);
        }
        if (sum.norm.weight) {
            give_squares(value, sums[0]);
        }
        __syncthreads();
        if (sum.norm.weight) {
            value = normed(value, sum.norm, mean_square(sums[0]));
        }
        if (sum.addend_norm.weight) {
            addend = normed(addend, sum.addend_norm, mean_square(sums[1]));
        }
        for_quads([&](uint32_t index) {
            float4 &quad = value.quads[index];
            quad = times_plus(times_plus(addend.quads[index], 1, quad), sum.factor, {});
        });
        store(sum.y, value);
    }
};

template <int Quads, bool Fetches> KERNEL(run_row_pass, cuda_row_pass, most_threads) {
    __shared__ float sums[CUDA_PASS_SUMS + 1][2][32];
    const cuda_row_pass &pass = arguments;
    Share<Quads, Fetches> share(pass);
    await(turn);
    typename Share<Quads, Fetches>::Values addends[CUDA_PASS_SUMS] = {};
#pragma unroll
    for (uint32_t index = 0; index < CUDA_PASS_SUMS; index++) {
        if (pass.sums[index].addend) {
            addends[index] = share.load(pass.sums[index].addend, blockIdx.x);
        }
    }
    auto value = pass.run_weights ? share.add_runs() : share.load(pass.x, blockIdx.x);
    copy_wait<0>();
#pragma unroll
    for (uint32_t index = 0; index < CUDA_PASS_SUMS; index++) {
        if (index < pass.sum_count) {
            share.add(pass.sums[index], value, addends[index], sums[index]);
        }
    }
    if (!pass.norms[0].weight) {
        return;
    }
    share.give_squares(value, sums[CUDA_PASS_SUMS][0]);
    __syncthreads();
    float mean = share.mean_square(sums[CUDA_PASS_SUMS][0]);
#pragma unroll
    for (uint32_t index = 0; index < CUDA_PASS_NORMS; index++) {
        if (pass.norms[index].weight) {
            share.store(pass.normed[index], share.normed(value, pass.norms[index], mean));
        }
    }
}

static uint32_t count_norms(const cuda_row_pass &pass) {
    uint32_t count = 0;
    for (const cuda_pass_sum &sum : pass.sums) {
        count += !!sum.norm.weight + !!sum.addend_norm.weight;
    }
    for (const cuda_norm &norm : pass.norms) {
        count += !!norm.weight;
    }
    return count;
}

void cuda_run_row_pass(cuda_queue *queue, const cuda_row_pass *pass) {
    uint32_t quads = pass->columns > 4 * most_threads ? 2 : 1;
    uint32_t threads = divide_up(pass->columns, 128 * quads) * 32;
    uint32_t bytes = count_norms(*pass) * threads * quads * sizeof(float4);
    if (!pass->invariant || bytes + 1024 > CUDA_PORTABLE_SHARED_BYTES) {
        /* Fewer threads leave room for other rows. */
        threads = divide_up(pass->columns, 256) * 32;
        launch(queue, "row pass", run_row_pass<2, false>, {pass->rows, threads}, *pass);
        return;
    }
    launch(queue, "row pass", quads == 1 ? run_row_pass<1, true> : run_row_pass<2, true>,
           {pass->rows, threads, bytes}, *pass);
}
