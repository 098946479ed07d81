/* What the reference and the tuned kernels of compressed attention share. Each cache is
 * [page][row][element]. */
#ifndef SPK_CPU_GENERIC_COMPRESSION_H
#define SPK_CPU_GENERIC_COMPRESSION_H

#include "cpu/kernels.h"

/* The cosine and the sine of each pair, at one position. */
typedef struct spk_turns {
    size_t count;
    float pairs[SPK_MAX_TAIL_PAIRS][2];
} spk_turns;

/* By the frequencies in this place of the node. A negative position turns back. */
void spk_find_turns(const spk_call *call, uint32_t place, int32_t position, spk_turns *turns);
void spk_turn_tail(const spk_turns *turns, float *head, size_t width);

/* COMPRESS, with a plugin's own function for the weighted mean of `count` rows. */
typedef struct spk_pooled_row {
    const float *values;
    const float *gates;
    const float *biases;
} spk_pooled_row;

typedef void spk_row_pooling(const spk_pooled_row *rows, size_t count, size_t width, float *mean);
void spk_compress(const spk_call *call, spk_row_pooling *pool);

/* What a token of COMPRESSED_ATTENTION sees: its window's rows, and then its blocks'. */
typedef struct spk_compressed_sight {
    const spk_call *call;
    size_t token;
    size_t first; /* position of the window */
    size_t near;  /* rows in the window */
    size_t whole; /* blocks that it has */
    size_t count;
    const int32_t *blocks; /* NULL if it sees all */
} spk_compressed_sight;

/* It is F16. */
const void *spk_seen_row(const spk_compressed_sight *sight, size_t place);

#define SPK_COMPRESSED_HEADS 16U /* the most in a task */
#define SPK_COMPRESSED_ROWS 16U

/* Some heads of one token, and their softmax, which begins with the sinks alone. */
typedef struct spk_compressed_heads {
    spk_compressed_sight sight;
    size_t count;
    size_t width;
    size_t stride;  /* between rows of floats, which are padded with zeros to a multiple of 64 */
    float *queries; /* ready, and scaled; there are rows of zeros up to a multiple of four */
    float *sums;    /* as many rows: the values, each times exp(score - greatest) */
    float *rows;    /* room for SPK_COMPRESSED_ROWS */
    float greatest[SPK_COMPRESSED_HEADS];
    float totals[SPK_COMPRESSED_HEADS];
} spk_compressed_heads;

/* COMPRESSED_ATTENTION, with a plugin's own function that takes in all that some heads see. What a
 * head gets must not depend on the others. */
typedef void spk_heads_attending(spk_compressed_heads *heads);
void spk_attend_compressed(const spk_call *call, spk_heads_attending *attend);

#endif
