/* A table of embeddings that is looked up by hashes of the last few tokens. It is far larger than
 * the rest of its model and a token reads only a few rows, so it stays in its files: the host reads
 * a step's rows, and devices get them as an input. */
#ifndef SPK_CORE_NGRAM_TABLE_H
#define SPK_CORE_NGRAM_TABLE_H

#include "core/model/binder.h"

#define SPK_MAX_NGRAM 8U
#define SPK_MAX_NGRAM_HEADS 64U

typedef struct spk_ngram_part {
    const spk_stored_tensor *tensor;
    uint64_t first_row;
} spk_ngram_part;

typedef struct spk_ngram_table {
    uint32_t length;     /* of the longest n-gram; 0 if the model has no table */
    uint32_t heads_each; /* for each length from 2 on */
    uint32_t heads;
    uint32_t width; /* of a head's row */
    int32_t eos;    /* stands for what is before the start, or before such a token */
    int64_t multipliers[SPK_MAX_NGRAM];
    int64_t sizes[SPK_MAX_NGRAM_HEADS];
    int64_t offsets[SPK_MAX_NGRAM_HEADS];
    uint32_t part_count;
    /* Once it is bound: */
    const spk_ngram_part *parts;
    float scale; /* of a table in FP8; otherwise 1 */
} spk_ngram_table;

spk_ngram_table spk_ngram_table_read(spk_config *config, const spk_shape *shape);
/* Finds its tensors, with the binder in the table's layer. The copy lives in the arena. */
const spk_ngram_table *spk_ngram_table_bind(spk_binder *binder, const spk_ngram_table *described,
                                            spk_arena *arena);

/* Gives each head's row. `recent` has a token and those before it, the latest first. */
void spk_ngram_table_hash(const spk_ngram_table *table, const int32_t *recent, uint32_t count,
                          uint64_t *rows);
/* Decodes rows. With no `values`, it only has the kernel start to read them. */
spk_status spk_ngram_table_fetch(const spk_ngram_table *table, const uint64_t *rows, size_t count,
                                 float *values, spk_error *error);

#endif
