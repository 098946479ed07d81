/* Packs matrices into tiles (tiles.h) as they are uploaded, and reads single rows back. */
#include "cpu/tuned/float_tiles.h"
#include "support/format.h"

/* Where the parts of a file's block are. */
typedef struct block_parts {
    size_t bytes;
    size_t words;
    size_t words_at;
    size_t lone_bytes;
    size_t lone_at;
    unsigned
        neighbours; /* codes that the file has in one byte, where they are next to each other */
} block_parts;

static block_parts parts_of(uint32_t type) {
    size_t bytes = spk_format_of(type)->block_bytes;
    size_t lone = bytes % 4;
    bool scale_last = type == SPK_TYPE_Q3_K || type == SPK_TYPE_Q6_K;
    return (block_parts){bytes,
                         bytes / 4,
                         scale_last ? 0 : lone,
                         lone,
                         scale_last ? bytes - lone : 0,
                         type == SPK_TYPE_Q2_0                        ? 4
                         : spk_type_feature(type) == SPK_FEATURE_INT4 ? 2
                                                                      : 1};
}

size_t spk_packed_row_bytes(const spk_matrix *matrix) {
    return matrix->float_tile_words ? 4 * matrix->float_tile_words : matrix->row_bytes;
}

static size_t tile_rows(const spk_matrix *matrix) {
    return matrix->kernels ? SPK_TILE_ROWS : matrix->float_tile_words ? SPK_TASK_ROWS : 1;
}

uint64_t spk_packed_plane_bytes(const spk_tensor *matrix) {
    spk_matrix shape = spk_matrix_of(matrix);
    return spk_round_up(matrix->rows, tile_rows(&shape)) * spk_packed_row_bytes(&shape);
}

static uint64_t matrix_bytes(const spk_tensor *matrix) {
    return matrix->planes * spk_packed_plane_bytes(matrix);
}

/* Swaps the bits of `mask` with those that are `distance` above them. */
SPK_INLINE spk_words swap_bits(spk_words word, uint32_t mask, unsigned distance) {
    spk_words differences = (word ^ word >> distance) & mask;
    return word ^ differences ^ differences << distance;
}

/* Gives each four neighbouring codes a byte each, at one place in them. */
SPK_INLINE spk_words part_neighbours(spk_words word, unsigned neighbours) {
    return neighbours == 4   ? swap_bits(swap_bits(word, 0x00CC00CC, 6), 0x0000F0F0, 12)
           : neighbours == 2 ? swap_bits(swap_bits(word, 0x0000FF00, 8), 0x00F000F0, 4)
                             : word;
}

SPK_INLINE spk_words join_neighbours(spk_words word, unsigned neighbours) {
    return neighbours == 2 ? swap_bits(swap_bits(word, 0x00F000F0, 4), 0x0000FF00, 8)
                           : part_neighbours(word, neighbours);
}

/* `rows` are the blocks of a strip's rows. Every format has at least four words. */
static void pack_block(const block_parts *parts, const uint8_t *const *rows, size_t at,
                       uint8_t *packed) {
    size_t words = parts->words;
    size_t start = at + parts->words_at;
    for (size_t next = 0; next < words; next += 4) {
        size_t word = spk_least(next, words - 4); /* the last four may overlap those before */
        spk_words turned[4];
        spk_turn_words(rows, start + 4 * word, turned);
        SPK_UNROLL
        for (size_t index = 0; index < 4; index++) {
            spk_words own = part_neighbours(turned[index], parts->neighbours);
            spk_store((float *)(packed + (word + index) * SPK_VECTOR_BYTES), (spk_floats)own);
        }
    }
    uint8_t *lone = packed + words * SPK_VECTOR_BYTES;
    size_t lone_at = at + parts->lone_at;
    size_t even = parts->lone_bytes & 2;
    if (even) {
        SPK_UNROLL
        for (size_t lane = 0; lane < SPK_LANES; lane++) {
            memcpy(lone + 2 * lane, rows[lane] + lone_at, 2);
        }
    }
    for (size_t lane = 0; parts->lone_bytes % 2 && lane < SPK_LANES; lane++) {
        lone[even * SPK_LANES + lane] = rows[lane][lone_at + even];
    }
}

void spk_pack_tile(const spk_matrix *matrix, const uint8_t *source, size_t rows, uint8_t *tile) {
    const block_parts parts = parts_of(matrix->type);
    size_t row_bytes = matrix->row_bytes;
    for (size_t top = 0; top < SPK_TILE_ROWS; top += SPK_LANES) {
        const uint8_t *lanes[SPK_LANES];
        for (size_t lane = 0; lane < SPK_LANES; lane++) {
            lanes[lane] = source + spk_least(top + lane, rows - 1) * row_bytes;
        }
        for (size_t at = 0; at < row_bytes; at += parts.bytes) {
            size_t within = top * row_bytes + at * SPK_LANES;
            /* The rows are too short for a prefetcher, so the next strip is asked for in order. */
            spk_prefetch(source + within + SPK_LANES * row_bytes, SPK_LANES * parts.bytes);
            pack_block(&parts, lanes, at, tile + within);
        }
    }
}

static void store_matrix(const spk_piece *piece, uint8_t *matrix) {
    const spk_tensor *tensor = piece->tensor;
    spk_matrix shape = spk_matrix_of(tensor);
    size_t row_bytes = shape.row_bytes;
    size_t packed_bytes = spk_packed_row_bytes(&shape);
    uint8_t *target =
        matrix + piece->plane * spk_packed_plane_bytes(tensor) + piece->first_row * packed_bytes;
    if (tile_rows(&shape) == 1) {
        memcpy(target, piece->source, piece->rows * row_bytes);
        return;
    }
    for (size_t row = 0; row < piece->rows; row += tile_rows(&shape)) {
        (shape.kernels ? spk_pack_tile
                       : spk_pack_float_tile)(&shape, piece->source + row * row_bytes,
                                              piece->rows - row, target + row * packed_bytes);
    }
}

static void restore_row(const spk_matrix *matrix, const uint8_t *packed, size_t row,
                        uint8_t *blocks) {
    const block_parts parts = parts_of(matrix->type);
    size_t row_bytes = matrix->row_bytes;
    size_t lane = row % SPK_LANES;
    const uint8_t *strip = packed + (row - lane) * row_bytes;
    for (size_t at = 0; at < row_bytes; at += parts.bytes, strip += SPK_LANES * parts.bytes) {
        for (size_t word = 0; word < parts.words; word++) {
            spk_words words = spk_load_words(strip + word * SPK_VECTOR_BYTES);
            uint32_t own = join_neighbours(words, parts.neighbours)[lane];
            memcpy(blocks + at + parts.words_at + 4 * word, &own, sizeof own);
        }
        const uint8_t *lone = strip + parts.words * SPK_VECTOR_BYTES;
        size_t even = parts.lone_bytes & 2;
        memcpy(blocks + at + parts.lone_at, lone + lane * even, even);
        memcpy(blocks + at + parts.lone_at + even, lone + even * SPK_LANES + lane,
               parts.lone_bytes % 2);
    }
}

static void embed_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    const spk_matrix table = spk_matrix_of(call->nodes[0]->inputs[0]);
    const uint8_t *data = spk_input(call, 0);
    const int32_t *ids = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        size_t id = (size_t)ids[row];
        const uint8_t *blocks = data + id * table.row_bytes;
        if (tile_rows(&table) > 1) {
            (table.kernels ? restore_row : spk_restore_float_row)(&table, data, id,
                                                                  spk_thread_space(call, thread));
            blocks = spk_thread_space(call, thread);
        }
        spk_format_of(table.type)->decode(blocks, y + row * table.columns, table.columns);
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
