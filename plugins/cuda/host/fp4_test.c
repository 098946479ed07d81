/* Multiplies a small NVFP4 matrix on the GPU and on the host. Neighbouring scales differ by factors
 * of two or more, so one taken from the wrong place is far out. */
#include "fp4_test.h"

#include "support/format.h"

#include <stdio.h>

enum {
    ROWS = 32,
    COLUMNS = 192,
    TOKENS = 16,
};

/* Of the answer's root mean square. NVFP4 holds the activations exactly. */
#define TOLERANCE 0.0001

/* It lies in a stage, and in that stage's twin. */
typedef struct trial {
    _Alignas(16) uint8_t plain[ROWS * COLUMNS];
    uint8_t tiles[ROWS * COLUMNS];
    float x[TOKENS][COLUMNS];
    float y[TOKENS][ROWS];
    uint16_t operand[TOKENS * COLUMNS];
    uint8_t rounded[TOKENS * COLUMNS * 2];
} trial;

static uint32_t draw(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return *state >> 24;
}

static void fill(trial *host, const spk_format *format) {
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    uint32_t state = 1;
    uint32_t scale_bytes = format->block_bytes - format->block_elements / 2;
    for (size_t index = 0; index < sizeof host->plain; index++) {
        uint32_t byte = draw(&state);
        if (index % format->block_bytes < scale_bytes) {
            byte = 0x30 + byte % 32;
        }
        host->plain[index] = (uint8_t)byte;
    }
    for (uint32_t token = 0; token < TOKENS; token++) {
        for (uint32_t column = 0; column < COLUMNS; column++) {
            uint32_t code = draw(&state);
            float size = column % 16 == token ? 6 : sizes[code % 8];
            host->x[token][column] =
                (code & 8 ? -size : size) * (float)(1U << (token + column / 16) % 5);
        }
    }
}

static bool is_right(const trial *host, const spk_format *format) {
    double squares = 0;
    double errors = 0;
    for (size_t row = 0; row < ROWS; row++) {
        float weights[COLUMNS];
        format->decode(host->plain + row * spk_row_bytes(format->type, COLUMNS), weights, COLUMNS);
        for (size_t token = 0; token < TOKENS; token++) {
            double sum = 0;
            for (size_t column = 0; column < COLUMNS; column++) {
                sum += (double)weights[column] * host->x[token][column];
            }
            squares += sum * sum;
            errors += (sum - host->y[token][row]) * (sum - host->y[token][row]);
        }
    }
    return errors < TOLERANCE * TOLERANCE * squares;
}

static spk_status multiply(spk_device *device, trial *host, uint32_t type, spk_error *error) {
    cuda_queue *queue = &device->queue;
    trial *twin = (trial *)device->stages[0].twin;
    cuda_matrix weight = {twin->tiles, type, ROWS, COLUMNS,
                          (uint32_t)cuda_tile_bytes(type, COLUMNS)};
    cuda_operand x = {twin->operand, TOKENS, COLUMNS, true};
    queue->status = cudaMemcpyAsync(twin, host, sizeof *host, cudaMemcpyDefault, queue->stream);
    cuda_pack(queue, &weight, twin->plain, (uint32_t)spk_row_bytes(type, COLUMNS));
    cuda_run_chain(
        queue, &(cuda_chain){.x = twin->x[0], .y.operand = x, .rows = TOKENS, .columns = COLUMNS});
    cuda_run_gemm(
        queue, &(cuda_fused_matmul){.matmuls = {{.weight = weight, .x = x.data, .y = twin->y[0]}},
                                    .matmul_count = 1,
                                    .rows = TOKENS,
                                    .x = x,
                                    .choices_per_x = 1,
                                    .fp4_scratch = twin->rounded});
    const char *doing = "testing its FP4 tensor cores (fp4 = false skips that)";
    SPK_TRY(cuda_check_queue(device, doing, error));
    SPK_TRY(cuda_check(device, cudaStreamSynchronize(queue->stream), doing, error));
    return cuda_check(device, cudaMemcpy(host->y, twin->y, sizeof host->y, cudaMemcpyDefault),
                      doing, error);
}

spk_status cuda_test_fp4(spk_device *device, spk_error *error) {
    trial *host = (trial *)device->stages[0].pinned;
    const spk_format *format = spk_format_of(SPK_TYPE_NVFP4);
    fill(host, format);
    SPK_TRY(multiply(device, host, format->type, error));
    device->queue.fp4 = is_right(host, format);
    device->services->log(
        device->services->context, device->queue.fp4 ? SPK_LOG_DEBUG : SPK_LOG_WARNING,
        device->queue.fp4 ? "the FP4 tensor cores passed their test"
                          : "the FP4 tensor cores gave a wrong answer in their test, so NVFP4 "
                            "prompts use the portable kernel");
    return SPK_OK;
}
