/* Packed weights, and the kernels that multiply a tile of them.
 *
 * A quantized matrix is kept in tiles of SPK_STRIPS strips, each of SPK_LANES rows. A tile holds
 * its blocks in order of column, and for each the strips in turn. A strip's block is the file's
 * block, transposed: the first word of every row, then the second, and so on. So a lane is a row,
 * nothing is summed across lanes, and packing adds no byte. A block's lone scale, which does not
 * fill a word, comes after the words, again once for each row.
 *
 * Float matrices stay as the file has them. */
#ifndef SPK_CPU_TUNED_TILES_H
#define SPK_CPU_TUNED_TILES_H

#include "cpu/tuned/tuned.h"

enum {
    SPK_TILE_ROWS = SPK_LANES * SPK_STRIPS,
    SPK_TASK_ROWS = 32,    /* weight rows in a task, and so the floats in a row of its results */
    SPK_GROUP_TOKENS = 64, /* the most inputs that share one unpacking of the weights */
    SPK_PANEL_RUNS = 8,    /* runs that are unpacked at once: a whole number of any blocks */
};

typedef struct spk_tile_kernels {
    spk_run_kind kind;
    /* The products of a tile with one input. */
    void (*multiply)(const uint8_t *tile, size_t runs, const spk_input_run *input, float *results);
    /* Unpacks some of its runs, as [run][strip], for spk_multiply_panel. */
    void (*unpack)(const uint8_t *blocks, size_t runs, spk_weight_run *panel);
} spk_tile_kernels;

/* NULL for a float type. */
const spk_tile_kernels *spk_tile_kernels_of(uint32_t type);

/* Packs a tile from so many rows of the file. The last row stands in for any that are missing. */
void spk_pack_tile(const spk_tensor *matrix, const uint8_t *source, size_t rows, uint8_t *tile);
uint64_t spk_packed_plane_bytes(const spk_tensor *matrix);

/* Rounds one of a group's `count` inputs. A group's runs lie as [run][token]. */
void spk_round_input(const float *values, size_t runs, size_t count, spk_input_run *first);

/* The products of a tile with a group, as [token][SPK_TASK_ROWS]. They have the same bits however
 * many tokens there are. */
void spk_multiply_tile(const spk_tensor *matrix, const uint8_t *tile, const spk_input_run *inputs,
                       size_t count, float *results);

/* The same for at most SPK_TASK_ROWS rows of a float matrix. */
void spk_multiply_floats(const spk_tensor *matrix, const uint8_t *weights, size_t rows,
                         const float *const *inputs, size_t count, float *results);

/* Adds the product of a run of weights, of a native kind, and a run of input. Every kernel rounds
 * in just these steps, which is what makes them row-invariant. */
SPK_INLINE spk_floats spk_add_run(spk_floats total, const spk_weight_run *weights,
                                  const spk_input_run *input, spk_run_kind kind) {
    int words = kind.halves ? SPK_RUN_WORDS / 2 : SPK_RUN_WORDS;
    spk_floats term =
        spk_to_floats(spk_dot(weights->codes, input->codes, 0, words, kind)) * weights->scales[0];
    if (kind.halves) {
        spk_ints second = spk_dot(weights->codes, input->codes, words, words, kind);
        term = spk_fma(spk_to_floats(second), weights->scales[1], term);
    }
    if (kind.offsets && kind.halves) {
        term = spk_fma(weights->offsets[0], spk_splat(input->half_sums[0]), term);
        term = spk_fma(weights->offsets[1], spk_splat(input->half_sums[1]), term);
    } else if (kind.offsets) {
        term = spk_fma(weights->offsets[0], spk_splat(input->sum), term);
    }
    return spk_fma(term, spk_splat(input->scale), total);
}

#endif
