/* Into the packed layout, as weights are uploaded, and out of it, for an embedding. */
#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t warps = 4;

struct Packing {
    cuda_matrix matrix;
    const uint8_t *plain;
    uint32_t row_bytes;
};

KERNEL(pack_steps, Packing, 32 * warps) {
    const cuda_matrix &matrix = arguments.matrix;
    await(turn);
    PlainRows plain = {{}, matrix.columns, blockIdx.y * warps + threadIdx.y, threadIdx.x};
    if (plain.step >= steps_of(matrix.columns)) {
        return;
    }
    for (int index = 0; index < 2; index++) {
        size_t row = blockIdx.x * CUDA_TILE_ROWS + plain.lane / 4 * 2 + index;
        plain.rows[index] = row < matrix.rows ? arguments.plain + row * arguments.row_bytes : NULL;
    }
    uint8_t *tile = matrix.tiles + size_t(blockIdx.x) * matrix.tile_bytes;
    with_format(matrix.type, [&](auto format) {
        using Format = decltype(format);
        Format::pack(tile + block_offset<Format>(plain.step), plain);
    });
}

/* A thread takes the place of one of the four lanes that hold its row in a step. */
KERNEL(embed_rows, cuda_embed, 32 * warps) {
    const cuda_matrix &table = arguments.table;
    await(turn);
    uint32_t step = (blockIdx.y * blockDim.x + threadIdx.x) / 4;
    if (step >= steps_of(table.columns)) {
        return;
    }
    uint32_t row = arguments.ids[blockIdx.x];
    uint32_t lane = row % CUDA_TILE_ROWS / 2 * 4 + threadIdx.x % 4;
    const uint8_t *tile = table.tiles + size_t(row / CUDA_TILE_ROWS) * table.tile_bytes;
    Floats octets[4][4] = {};
    with_format(table.type, [&](auto format) {
        using Format = decltype(format);
        auto loaded = load_step<Format>(tile, step, lane);
#pragma unroll
        for (int octet = 0; octet < 4; octet++) {
            Format::unpack(loaded, octet, lane, octets[octet]);
        }
    });
    float *y = arguments.y + size_t(blockIdx.x) * table.columns;
#pragma unroll
    for (int index = 0; index < 16; index++) {
        uint32_t column = step * CUDA_STEP_COLUMNS + index / 8 * 32 + lane % 4 * 8 + index % 8;
        float2 even = octets[index / 8 * 2][index % 8 / 2].values;
        float2 odd = octets[index / 8 * 2 + 1][index % 8 / 2].values;
        float2 pair = row % 2 ? odd : even;
        if (column < table.columns) {
            y[column] = index % 2 ? pair.y : pair.x;
        }
    }
}

uint64_t cuda_tile_bytes(uint32_t type, uint32_t columns) {
    uint64_t bytes = 0;
    host_with_format(type, [&](auto format) {
        using Format = decltype(format);
        bytes = uint64_t(steps_of(columns) / Format::block_steps) * Format::block_bytes;
    });
    return bytes;
}

void cuda_pack(cuda_queue *queue, const cuda_matrix *matrix, const void *plain,
               uint32_t row_bytes) {
    dim3 grid(divide_up(matrix->rows, CUDA_TILE_ROWS), divide_up(steps_of(matrix->columns), warps));
    queue->barrier = true;
    launch(queue, "pack", pack_steps, {grid, dim3(32, warps)},
           Packing{*matrix, static_cast<const uint8_t *>(plain), row_bytes});
    queue->barrier = true;
}

void cuda_run_embed(cuda_queue *queue, const cuda_embed *embed) {
    dim3 grid(embed->rows, divide_up(steps_of(embed->table.columns), 8 * warps));
    launch(queue, "embed", embed_rows, {grid, 32 * warps}, *embed);
}
