/* Multiplies a tile of quantized weights with a group of inputs. One input takes the weights as
 * they are unpacked; several share a panel of them, which is unpacked once. */
#include "cpu/tuned/formats/list.h"
#include "support/format.h"

const spk_tile_kernels *spk_tile_kernels_of(uint32_t type) {
#define ENTRY(name, type) [SPK_TYPE_##type] = &spk_##name##_kernels,
    static const spk_tile_kernels *const table[] = {SPK_EACH_FORMAT(ENTRY)};
    return type < sizeof table / sizeof(const spk_tile_kernels *) ? table[type] : NULL;
}

void spk_round_input(const float *values, size_t runs, size_t count, spk_input_run *first) {
    enum {
        VECTORS = SPK_RUN / SPK_LANES
    };
    for (size_t index = 0; index < runs; index++) {
        spk_input_run *run = first + index * count;
        spk_ints rounded[VECTORS];
        run->scale = spk_round_run(values + index * SPK_RUN, run->codes, rounded);
        spk_ints halves[2] = {0};
        SPK_UNROLL
        for (int vector = 0; vector < VECTORS; vector++) {
            halves[2 * vector / VECTORS] += rounded[vector];
        }
        run->half_sums[0] = spk_sum_lanes(spk_to_floats(halves[0]));
        run->half_sums[1] = spk_sum_lanes(spk_to_floats(halves[1]));
        run->sum = run->half_sums[0] + run->half_sums[1];
    }
}

typedef struct panel_job {
    spk_weight_run weights[SPK_PANEL_RUNS][SPK_STRIPS];
    spk_floats totals[SPK_GROUP_TOKENS][SPK_STRIPS];
    const spk_input_run *inputs;
    size_t runs;
    size_t count;
} panel_job;

/* A run of weights stays in registers while all the tokens pass. */
SPK_INLINE void multiply_panel(panel_job *restrict job, spk_run_kind kind) {
    const spk_input_run *input = job->inputs;
    size_t count = job->count;
    for (size_t run = 0; run < job->runs; run++) {
        for (size_t token = 0; token < count; token++, input++) {
            SPK_UNROLL
            for (int strip = 0; strip < SPK_STRIPS; strip++) {
                job->totals[token][strip] =
                    spk_add_run(job->totals[token][strip], &job->weights[run][strip], input, kind);
            }
        }
    }
}

typedef void panel_function(panel_job *job);

/* Every kind that spk_native_kind gives, as (bits, halves, offsets). */
#define DEFINE_PANEL(bits, halves, offsets)                                                        \
    static void multiply_panel_##bits##_##halves##_##offsets(panel_job *job) {                     \
        multiply_panel(job, (spk_run_kind){bits, 0, halves, offsets});                             \
    }
SPK_EACH_NATIVE_KIND(DEFINE_PANEL)

static panel_function *panel_function_for(spk_run_kind native) {
#define PANEL_ENTRY(bits, halves, offsets)                                                         \
    [bits][halves][offsets] = multiply_panel_##bits##_##halves##_##offsets,
    static panel_function *const table[9][2][2] = {SPK_EACH_NATIVE_KIND(PANEL_ENTRY)};
    return table[native.bits][native.halves][native.offsets];
}

void spk_multiply_tile(const spk_tensor *matrix, const uint8_t *tile, const spk_input_run *inputs,
                       size_t count, float *results) {
    const spk_tile_kernels *kernels = spk_tile_kernels_of(matrix->type);
    size_t runs = matrix->columns / SPK_RUN;
    if (count == 1) {
        kernels->multiply(tile, runs, inputs, results);
        return;
    }
    panel_function *multiply = panel_function_for(spk_native_kind(kernels->kind));
    size_t panel_bytes = SPK_TILE_ROWS * spk_row_bytes(matrix->type, SPK_PANEL_RUNS * SPK_RUN);
    panel_job job;
    job.count = count;
    memset(job.totals, 0, count * sizeof job.totals[0]);
    for (size_t done = 0; done < runs; done += SPK_PANEL_RUNS, tile += panel_bytes) {
        job.runs = spk_least(SPK_PANEL_RUNS, runs - done);
        job.inputs = inputs + done * count;
        kernels->unpack(tile, job.runs, (spk_weight_run *)job.weights);
        multiply(&job);
    }
    for (size_t token = 0; token < count; token++) {
        memcpy(results + token * SPK_TASK_ROWS, job.totals[token], sizeof job.totals[token]);
    }
}
