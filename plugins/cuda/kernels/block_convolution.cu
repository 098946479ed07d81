/* DFlash2's convolution within each sequence's block of tokens. A thread takes one element. */
#include "launch.cuh"

constexpr uint32_t threads = 256;

KERNEL(convolve_blocks, cuda_block_convolution, threads) {
    uint32_t token = blockIdx.x;
    uint32_t column = blockIdx.y * threads + threadIdx.x;
    await(turn);
    if (column >= arguments.width) {
        return;
    }
    const float *weights = arguments.weights + size_t(token) * arguments.taps * arguments.groups +
                           column / (arguments.width / arguments.groups);
    float sum = 0;
    for (uint32_t tap = 0; tap < least(arguments.taps, token + 1) &&
                           arguments.table_rows[token - tap] == arguments.table_rows[token];
         tap++) {
        float weight = arguments.kernel[size_t(tap) * arguments.width + column] +
                       weights[tap * arguments.groups];
        sum = fmaf(weight, arguments.x[size_t(token - tap) * arguments.width + column], sum);
    }
    arguments.y[size_t(token) * arguments.width + column] = sum;
}

void cuda_convolve_blocks(cuda_queue *queue, const cuda_block_convolution *convolution) {
    launch(queue, "block convolution", convolve_blocks,
           {dim3(convolution->tokens, divide_up(convolution->width, threads)), threads},
           *convolution);
}
