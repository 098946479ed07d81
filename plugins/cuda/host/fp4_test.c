/* Multiplies a small matrix of each FP4 format on the GPU and on the host. Neighbouring scales
 * differ by factors of two or more, so one taken from the wrong place is far out. */
#include "fp4_test.h"

#include "support/format.h"

#include <stdio.h>

enum {
    ROWS = 32,
    COLUMNS = 128,
    TOKENS = 16,
};

/* Of the answer's root mean square. Two terms of FP4 come within about half of it. */
#define TOLERANCE 0.03

/* It lies in a stage, and in that stage's twin. */
typedef struct trial {
    _Alignas(16) uint8_t plain[ROWS * COLUMNS];
    uint8_t tiles[ROWS * COLUMNS];
    float x[TOKENS][COLUMNS];
    float y[TOKENS][ROWS];
    uint16_t operand[TOKENS * COLUMNS];
    uint8_t terms[TOKENS * COLUMNS * 2];
} trial;

static uint32_t draw(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return *state >> 24;
}

static void fill(trial *host, const spk_format *format) {
    uint32_t state = 1;
    uint32_t scale_bytes = format->block_bytes - format->block_elements / 2;
    for (size_t index = 0; index < sizeof host->plain; index++) {
        uint32_t byte = draw(&state);
        if (index % format->block_bytes < scale_bytes) {
            byte = format->type == SPK_TYPE_NVFP4 ? 0x30 + byte % 32 : 126 + byte % 4;
        }
        host->plain[index] = (uint8_t)byte;
    }
    for (uint32_t token = 0; token < TOKENS; token++) {
        for (uint32_t column = 0; column < COLUMNS; column++) {
            host->x[token][column] =
                ((float)draw(&state) - 128) / (float)(1U << (token + column / 16) % 5);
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
                                    .fp4_scratch = twin->terms});
    const char *doing = "testing its FP4 tensor cores (fp4 = false skips that)";
    SPK_TRY(cuda_check_queue(device, doing, error));
    SPK_TRY(cuda_check(device, cudaStreamSynchronize(queue->stream), doing, error));
    return cuda_check(device, cudaMemcpy(host->y, twin->y, sizeof host->y, cudaMemcpyDefault),
                      doing, error);
}

spk_status cuda_test_fp4(spk_device *device, spk_error *error) {
    static const uint32_t types[] = {SPK_TYPE_NVFP4, SPK_TYPE_MXFP4};
    trial *host = (trial *)device->stages[0].pinned;
    device->queue.fp4 = true;
    for (size_t index = 0; index < 2 && device->queue.fp4; index++) {
        const spk_format *format = spk_format_of(types[index]);
        fill(host, format);
        SPK_TRY(multiply(device, host, format->type, error));
        device->queue.fp4 = is_right(host, format);
    }
    device->services->log(
        device->services->context, device->queue.fp4 ? SPK_LOG_DEBUG : SPK_LOG_WARNING,
        device->queue.fp4 ? "the FP4 tensor cores passed their test"
                          : "the FP4 tensor cores gave a wrong answer in their test, so NVFP4 "
                            "and MXFP4 prompts use the portable kernel");
    return SPK_OK;
}
