/* Packs matrices into tiles (tiles.h) as they are uploaded, and reads single rows back. */
#include "cpu/tuned/tiles.h"
#include "support/format.h"

/* Where the parts of a file's block are. */
typedef struct block_parts {
    size_t bytes;
    size_t words;
    size_t words_at;
    size_t lone_bytes;
    size_t lone_at;
} block_parts;

static block_parts parts_of(uint32_t type) {
    size_t bytes = spk_format_of(type)->block_bytes;
    size_t lone = bytes % 4;
    bool scale_last = type == SPK_TYPE_Q3_K || type == SPK_TYPE_Q6_K;
    return (block_parts){bytes, bytes / 4, scale_last ? 0 : lone, lone,
                         scale_last ? bytes - lone : 0};
}

uint64_t spk_packed_plane_bytes(const spk_tensor *matrix) {
    uint64_t rows = spk_tile_kernels_of(matrix->type) ? spk_round_up(matrix->rows, SPK_TILE_ROWS)
                                                      : matrix->rows;
    return rows * spk_row_bytes(matrix->type, matrix->columns);
}

static uint64_t matrix_bytes(const spk_tensor *matrix) {
    return matrix->planes * spk_packed_plane_bytes(matrix);
}

static void pack_block(const block_parts *parts, const uint8_t *block, size_t lane,
                       uint8_t *strip) {
    size_t words = parts->words;
    const uint8_t *source = block + parts->words_at;
    _Pragma("GCC unroll 4") for (size_t word = 0; word < words; word++) {
        memcpy(strip + word * SPK_VECTOR_BYTES + 4 * lane, source + 4 * word, 4);
    }
    uint8_t *lone = strip + words * SPK_VECTOR_BYTES;
    if (parts->lone_bytes == 2) {
        memcpy(lone + 2 * lane, block + parts->lone_at, 2);
    } else if (parts->lone_bytes == 1) {
        lone[lane] = block[parts->lone_at];
    }
}

void spk_pack_tile(const spk_tensor *matrix, const uint8_t *source, size_t rows, uint8_t *tile) {
    const block_parts parts = parts_of(matrix->type);
    size_t row_bytes = spk_row_bytes(matrix->type, matrix->columns);
    for (size_t row = 0; row < SPK_TILE_ROWS; row++) {
        const uint8_t *blocks = source + spk_least(row, rows - 1) * row_bytes;
        uint8_t *strip = tile + row / SPK_LANES * SPK_LANES * row_bytes;
        for (size_t at = 0; at < row_bytes; at += parts.bytes) {
            pack_block(&parts, blocks + at, row % SPK_LANES, strip + at * SPK_LANES);
        }
    }
}

static void store_matrix(const spk_piece *piece, uint8_t *matrix) {
    const spk_tensor *tensor = piece->tensor;
    size_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint8_t *target =
        matrix + piece->plane * spk_packed_plane_bytes(tensor) + piece->first_row * row_bytes;
    if (!spk_tile_kernels_of(tensor->type)) {
        memcpy(target, piece->source, piece->rows * row_bytes);
        return;
    }
    for (size_t row = 0; row < piece->rows; row += SPK_TILE_ROWS) {
        spk_pack_tile(tensor, piece->source + row * row_bytes, piece->rows - row,
                      target + row * row_bytes);
    }
}

static void restore_row(const spk_tensor *matrix, const uint8_t *packed, size_t row,
                        uint8_t *blocks) {
    const block_parts parts = parts_of(matrix->type);
    size_t row_bytes = spk_row_bytes(matrix->type, matrix->columns);
    size_t lane = row % SPK_LANES;
    const uint8_t *strip = packed + (row - lane) * row_bytes;
    for (size_t at = 0; at < row_bytes; at += parts.bytes, strip += SPK_LANES * parts.bytes) {
        for (size_t word = 0; word < parts.words; word++) {
            memcpy(blocks + at + parts.words_at + 4 * word,
                   strip + word * SPK_VECTOR_BYTES + 4 * lane, 4);
        }
        memcpy(blocks + at + parts.lone_at,
               strip + parts.words * SPK_VECTOR_BYTES + lane * parts.lone_bytes, parts.lone_bytes);
    }
}

static void embed_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    const spk_tensor *table = call->nodes[0]->inputs[0];
    const uint8_t *data = spk_input(call, 0);
    const int32_t *ids = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        size_t id = (size_t)ids[row];
        const uint8_t *blocks = data + id * spk_row_bytes(table->type, table->columns);
        if (spk_tile_kernels_of(table->type)) {
            restore_row(table, data, id, spk_thread_space(call, thread));
            blocks = spk_thread_space(call, thread);
        }
        spk_format_of(table->type)->decode(blocks, y + row * table->columns, table->columns);
    }
}

static void embed(const spk_call *call) {
    spk_run_rows(call, embed_rows);
}

static spk_workspace one_row(const spk_node *node) {
    const spk_tensor *table = node->inputs[0];
    return (spk_workspace){.per_thread = spk_row_bytes(table->type, table->columns)};
}

void spk_use_tuned_packing(spk_kernels *kernels) {
    kernels->matrix_bytes = matrix_bytes;
    kernels->store_matrix = store_matrix;
    kernels->ops[SPK_OP_EMBED] = (spk_kernel){embed, one_row};
}
