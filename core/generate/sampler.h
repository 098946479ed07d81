/* Chooses a token from a row's candidates. The choice is a pure function of the logits, the seed
 * and the position, so drafting and batching cannot change it. */
#ifndef SPK_CORE_SAMPLER_H
#define SPK_CORE_SAMPLER_H

#include "core/execute/sampling.h"

typedef struct spk_sampler {
    uint64_t seed;
    float temperature;
    float top_p;
    float min_p;
    uint32_t top_k;
} spk_sampler;

#define SPK_NEEDS_WHOLE_ROW (-1)

/* The chosen candidate's place in the list, or SPK_NEEDS_WHOLE_ROW if a token beyond the list
 * could be chosen. Filters apply as in llama.cpp: top-k, top-p, min-p, and then temperature. */
int32_t spk_sample(const spk_sampler *sampler, uint32_t position, const spk_candidates *candidates);

/* For a device to do the same with that output's candidates, as if they were the whole row. */
spk_draw_row spk_sampler_draw_row(const spk_sampler *sampler, uint32_t position, uint32_t output);

/* spk_sample for a part of a row, such as the tokens that a constraint allows. `known` are those of
 * that part which are among the row's candidates. There is one at least. */
int32_t spk_sample_known(const spk_sampler *sampler, uint32_t position, const spk_candidates *known,
                         const spk_candidates *row);

/* Whether it draws from every token. Then this gives the id that spk_sample would, from a row of
 * logits by id, without sorting it. `top` is the greatest logit. */
bool spk_sampler_keeps_all(const spk_sampler *sampler);
int32_t spk_sample_row(const spk_sampler *sampler, uint32_t position, const float *logits,
                       uint32_t count, float top);

/* A whole row of logits, as candidates. A zeroed struct is empty. */
typedef struct spk_whole_row {
    float *logits; /* the caller fills these, by id */
    float *sorted;
    int32_t *ids;
    uint64_t *keys; /* twice the count */
    uint32_t count;
} spk_whole_row;

spk_status spk_whole_row_reserve(spk_whole_row *row, uint32_t count, spk_error *error);
spk_candidates spk_whole_row_sort(spk_whole_row *row);
/* Only the tokens whose bits the mask has, and that pass the sampler's top-k; there may be none.
 * The mask has none before `ids`, and only those logits are read. The log-sum is of the result. */
spk_candidates spk_whole_row_sort_masked(spk_whole_row *row, const spk_sampler *sampler,
                                         const uint64_t *mask, spk_range ids);
void spk_whole_row_free(spk_whole_row *row);

double spk_log_sum_exp(const float *logits, uint32_t count);

#endif
