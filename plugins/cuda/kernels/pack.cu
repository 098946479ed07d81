/* Into the packed layout, as weights are uploaded or fetched, and out of it, for an embedding. */
#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t warps = 4;

struct Packing {
    cuda_matrix matrix;
    const uint8_t *plain;
    uint32_t row_bytes;
};

/* A warp packs a step of a tile from the first 16 of so many rows. */
DEVICE void pack_step(const cuda_matrix &matrix, uint8_t *tile, const uint8_t *rows,
                      uint32_t row_count, uint32_t row_bytes, uint32_t step) {
    PlainRows plain = {{}, matrix.columns, step, threadIdx.x};
    for (int index = 0; index < 2; index++) {
        size_t row = plain.lane / 4 * 2 + index;
        plain.rows[index] = row < row_count ? rows + row * row_bytes : NULL;
    }
    with_format(matrix.type, [&](auto format) {
        using Format = decltype(format);
        Format::pack(tile + block_offset<Format>(step), plain);
    });
}

KERNEL(pack_steps, Packing, 32 * warps) {
    const cuda_matrix &matrix = arguments.matrix;
    uint32_t step = blockIdx.y * warps + threadIdx.y;
    uint32_t row = blockIdx.x * CUDA_TILE_ROWS;
    await(turn);
    if (step < steps_of(matrix.columns)) {
        pack_step(matrix, matrix.tiles + size_t(blockIdx.x) * matrix.tile_bytes,
                  arguments.plain + size_t(row) * arguments.row_bytes, matrix.rows - row,
                  arguments.row_bytes, step);
    }
}

constexpr uint32_t fetch_warps = 16;

/* The bus is used well only by whole, aligned lines, which packing does not read. Returns where in
 * the stage the range starts. */
DEVICE const uint8_t *stage_range(uint8_t *stage, const uint8_t *start, uint32_t bytes) {
    constexpr uint32_t threads = 32 * fetch_warps;
    uint32_t lead = reinterpret_cast<uintptr_t>(start) % 128;
    uint32_t end = divide_up(lead + bytes, 16);
    for (uint32_t first = 32 * threadIdx.y + threadIdx.x; first < end; first += 4 * threads) {
        uint4 pieces[4];
#pragma unroll
        for (uint32_t index = 0; index < 4; index++) {
            uint32_t piece = first + index * threads;
            pieces[index] = piece < end ? load_once(&at<uint4>(start - lead, piece)) : uint4{};
        }
#pragma unroll
        for (uint32_t index = 0; index < 4; index++) {
            if (first + index * threads < end) {
                place<uint4>(stage, first + index * threads) = pieces[index];
            }
        }
    }
    return stage + lead;
}

/* Of short rows an item has several tiles, so that all items take about as long. */
__host__ DEVICE uint32_t tiles_of_item(const cuda_matrix &matrix) {
    return divide_up(2 * fetch_warps, steps_of(matrix.columns));
}

DEVICE void fetch_item(const cuda_expert_cache &cache, uint32_t expert, uint32_t first_tile,
                       uint8_t *stage) {
    const cuda_matrix &matrix = cache.slots;
    uint32_t steps = steps_of(matrix.columns);
    uint32_t row = first_tile * CUDA_TILE_ROWS;
    uint32_t count = least(tiles_of_item(matrix) * CUDA_TILE_ROWS, matrix.rows - row);
    uint8_t *tiles = cache.ledger->planes[expert] + size_t(first_tile) * matrix.tile_bytes;
    const uint8_t *rows =
        stage_range(stage, cache.plain + (size_t(expert) * matrix.rows + row) * cache.row_bytes,
                    count * cache.row_bytes);
    __syncthreads();
    for (uint32_t index = threadIdx.y; index < divide_up(count, CUDA_TILE_ROWS) * steps;
         index += fetch_warps) {
        uint32_t skipped = index / steps * CUDA_TILE_ROWS;
        pack_step(matrix, tiles + index / steps * matrix.tile_bytes,
                  rows + skipped * cache.row_bytes, count - skipped, cache.row_bytes,
                  index % steps);
    }
    __syncthreads();
}

/* Each block has `stage_bytes` of the stage. While some pack, the others keep the bus busy. */
KERNEL(fetch_tiles, cuda_fetch, 32 * fetch_warps, 2) {
    uint8_t *stage = arguments.stage + blockIdx.x * arguments.stage_bytes;
    await(turn);
    uint32_t item = blockIdx.x;
    for (uint32_t index = 0; index < arguments.cache_count; index++) {
        const cuda_expert_cache &cache = arguments.caches[index];
        uint32_t tiles = tiles_of_item(cache.slots);
        uint32_t each = divide_up(cache.slots.rows, tiles * CUDA_TILE_ROWS);
        uint32_t items = cache.plain ? cache.ledger->miss_count * each : 0;
        for (; item < items; item += gridDim.x) {
            fetch_item(cache, cache.ledger->misses[item / each], item % each * tiles, stage);
        }
        item -= items;
    }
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

/* A block leaves room beside it for a GEMV's. A prompt's GEMM needs whole multiprocessors. */
void cuda_fetch_misses(cuda_queue *queue, const cuda_fetch *fetch) {
    cuda_fetch shared = *fetch;
    shared.stage_bytes = 0;
    for (uint32_t index = 0; index < fetch->cache_count; index++) {
        const cuda_expert_cache &cache = fetch->caches[index];
        uint32_t rows = tiles_of_item(cache.slots) * CUDA_TILE_ROWS;
        uint32_t bytes = (rows * cache.row_bytes + CUDA_FETCH_MARGIN) / 128 * 128;
        shared.stage_bytes = cache.plain && bytes > shared.stage_bytes ? bytes : shared.stage_bytes;
    }
    if (shared.stage_bytes == 0) {
        queue->barrier = true;
        return;
    }
    uint32_t all = queue->multiprocessors;
    uint32_t blocks = fetch->choices ? all : divide_up(5 * all, 8);
    launch(queue, "fetch", fetch_tiles,
           {least(blocks, fetch->stage_bytes / shared.stage_bytes), dim3(32, fetch_warps)}, shared);
}

void cuda_run_embed(cuda_queue *queue, const cuda_embed *embed) {
    dim3 grid(embed->rows, divide_up(steps_of(embed->table.columns), 8 * warps));
    launch(queue, "embed", embed_rows, {grid, 32 * warps}, *embed);
}
