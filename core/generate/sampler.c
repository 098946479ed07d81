/* Truncation, and sampling by the Gumbel-max rule. Each token's noise depends on its id and not on
 * its rank, so a draft model that samples with the same noise mostly picks what its target will. */
#include "core/generate/sampler.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GREATEST_NOISE 37.5 /* -log(-log(u)) for the greatest u below */
#define SUM_ROUNDING 1e-4   /* of a log-sum */
#define LEAST_BATCH 256U    /* keys that are gathered between two sorts */

static uint64_t mix(uint64_t bits) {
    bits += 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

static uint64_t key_of(const spk_sampler *sampler, uint32_t position) {
    return mix(mix(sampler->seed) + position);
}

static uint64_t noise_bits(uint64_t key, int32_t id) {
    return mix(key ^ mix((uint64_t)id));
}

static double gumbel_noise(uint64_t bits) {
    double uniform = ((double)(bits >> 12) + 0.5) * 0x1p-52;
    return -log(-log(uniform));
}

/* The noise is below -log(1 - u), which u's leading ones bound without a logarithm. */
static double noise_bound(uint64_t bits) {
    return (__builtin_clzll(~bits | 1) + 2) * M_LN2;
}

double spk_log_sum_exp(const float *logits, uint32_t count) {
    float greatest = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        greatest = logits[i] > greatest ? logits[i] : greatest;
    }
    double sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += expf(logits[i] - greatest);
    }
    return greatest + log(sum);
}

/* How many candidates pass the filters; 0 if that cannot be told from these. */
static uint32_t count_kept(const spk_sampler *sampler, const spk_candidates *candidates) {
    const float *logits = candidates->logits;
    bool cut = sampler->top_k > 0 && sampler->top_k <= candidates->count;
    uint32_t count = cut ? sampler->top_k : candidates->count;
    bool closed = cut || candidates->whole;
    if (sampler->top_p < 1) {
        if (!closed && sampler->top_k > 0) {
            return 0;
        }
        double log_sum = cut ? spk_log_sum_exp(logits, count) : candidates->log_sum;
        double mass = 0;
        for (uint32_t i = 0; i < count; i++) {
            mass += exp(logits[i] - log_sum);
            if (mass >= sampler->top_p) {
                count = i + 1;
                closed = true;
            }
        }
    }
    float least = sampler->min_p > 0 ? logits[0] + logf(sampler->min_p) : -INFINITY;
    for (uint32_t i = 1; i < count; i++) {
        if (logits[i] < least) {
            return i;
        }
    }
    return closed ? count : 0;
}

/* From the first so many candidates; SPK_NEEDS_WHOLE_ROW from none. */
static int32_t draw(const spk_sampler *sampler, uint32_t position, const spk_candidates *candidates,
                    uint32_t count) {
    uint64_t key = key_of(sampler, position);
    int32_t best = SPK_NEEDS_WHOLE_ROW;
    double best_score = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        double score =
            ((double)candidates->logits[i] - candidates->logits[0]) / sampler->temperature;
        if (score + GREATEST_NOISE < best_score) {
            break;
        }
        uint64_t bits = noise_bits(key, candidates->ids[i]);
        if (score + noise_bound(bits) < best_score) {
            continue;
        }
        score += gumbel_noise(bits);
        if (i == 0 || score > best_score) {
            best = (int32_t)i;
            best_score = score;
        }
    }
    return best;
}

int32_t spk_sample(const spk_sampler *sampler, uint32_t position,
                   const spk_candidates *candidates) {
    return sampler->temperature <= 0
               ? 0
               : draw(sampler, position, candidates, count_kept(sampler, candidates));
}

spk_draw_row spk_sampler_draw_row(const spk_sampler *sampler, uint32_t position, uint32_t output) {
    return (spk_draw_row){.key = key_of(sampler, position),
                          .output = output,
                          .top_k = sampler->top_k,
                          .temperature = sampler->temperature,
                          .top_p = sampler->top_p,
                          .min_p = sampler->min_p};
}

/* Top-p keeps the fewest tokens if the unknown ones weigh nothing, and the most if they weigh all
 * that they can. A token that is among the fewest, and wins among the most, wins either way. */
int32_t spk_sample_known(const spk_sampler *sampler, uint32_t position, const spk_candidates *known,
                         const spk_candidates *row) {
    uint32_t count = known->count;
    if (sampler->temperature <= 0 || (sampler->top_k > 0 && sampler->top_k <= count)) {
        return spk_sample(sampler, position, known);
    }
    double top = known->logits[0];
    float ceiling = row->logits[row->count - 1];
    double mass = exp(spk_log_sum_exp(known->logits, count) - top);
    double unknown = sampler->top_k > 0 ? (sampler->top_k - count) * exp(ceiling - top)
                                        : exp(row->log_sum + SUM_ROUNDING - top) -
                                              exp(spk_log_sum_exp(row->logits, row->count) - top);
    float logits[SPK_MAX_CANDIDATES + 1];
    memcpy(logits, known->logits, count * sizeof *logits);
    logits[count] = ceiling;
    spk_sampler uncut = *sampler;
    uncut.top_k = 0;
    spk_candidates bounded = {NULL, logits, count + 1,
                              (float)(top + log(mass + fmax(unknown, 0)) + SUM_ROUNDING), false};
    uint32_t most = count_kept(&uncut, &bounded);
    bounded.log_sum = (float)(top + log(mass) - SUM_ROUNDING);
    int32_t place = most > count ? SPK_NEEDS_WHOLE_ROW : draw(sampler, position, known, most);
    return place < (int32_t)count_kept(&uncut, &bounded) ? place : SPK_NEEDS_WHOLE_ROW;
}

bool spk_sampler_keeps_all(const spk_sampler *sampler) {
    return sampler->temperature > 0 && sampler->top_k == 0 && sampler->top_p >= 1 &&
           sampler->min_p <= 0;
}

int32_t spk_sample_row(const spk_sampler *sampler, uint32_t position, const float *logits,
                       uint32_t count, float top) {
    uint64_t key = key_of(sampler, position);
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int32_t id = 0; (uint32_t)id < count; id++) {
        double score = ((double)logits[id] - top) / sampler->temperature;
        uint64_t bits = noise_bits(key, id);
        if (score + noise_bound(bits) < best_score) {
            continue;
        }
        score += gumbel_noise(bits);
        if (score > best_score) {
            best = id;
            best_score = score;
        }
    }
    return best;
}

spk_status spk_whole_row_reserve(spk_whole_row *row, uint32_t count, spk_error *error) {
    if (row->count == count) {
        return SPK_OK;
    }
    spk_whole_row_free(row);
    row->logits = malloc(count * sizeof *row->logits);
    row->sorted = malloc(count * sizeof *row->sorted);
    row->ids = malloc(count * sizeof *row->ids);
    row->keys = malloc(2 * (size_t)count * sizeof *row->keys);
    if (!row->logits || !row->sorted || !row->ids || !row->keys) {
        return spk_fail_memory(error, "a row of logits");
    }
    row->count = count;
    return SPK_OK;
}

void spk_whole_row_free(spk_whole_row *row) {
    free(row->logits);
    free(row->sorted);
    free(row->ids);
    free(row->keys);
    memset(row, 0, sizeof *row);
}

/* An integer that ascends as the float descends. */
static uint32_t descending_key(float value) {
    uint32_t bits;
    value += 0.0F; /* -0 ties with 0 */
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? bits : bits ^ 0x7fffffffU;
}

/* A radix sort: it is stable, so ties keep the lower id first, and ten times quicker than qsort. */
static spk_candidates sort_keys(spk_whole_row *row, uint32_t count) {
    uint64_t *from = row->keys;
    uint64_t *to = row->keys + row->count;
    for (unsigned shift = 32; shift < 64; shift += 8) {
        uint32_t starts[257] = {0};
        for (uint32_t i = 0; i < count; i++) {
            starts[(from[i] >> shift & 255) + 1]++;
        }
        for (size_t digit = 1; digit < 256; digit++) {
            starts[digit] += starts[digit - 1];
        }
        for (uint32_t i = 0; i < count; i++) {
            to[starts[from[i] >> shift & 255]++] = from[i];
        }
        uint64_t *sorted = to;
        to = from;
        from = sorted;
    }
    for (uint32_t i = 0; i < count; i++) {
        row->ids[i] = (int32_t)(uint32_t)from[i];
        row->sorted[i] = row->logits[row->ids[i]];
    }
    return (spk_candidates){row->ids, row->sorted, count, 0, true};
}

static uint64_t sorting_key(const spk_whole_row *row, uint32_t id) {
    return (uint64_t)descending_key(row->logits[id]) << 32 | id;
}

spk_candidates spk_whole_row_sort(spk_whole_row *row) {
    for (uint32_t id = 0; id < row->count; id++) {
        row->keys[id] = sorting_key(row, id);
    }
    spk_candidates all = sort_keys(row, row->count);
    all.log_sum = (float)spk_log_sum_exp(row->logits, row->count);
    return all;
}

/* With top-k, most tokens are seen to be past it by one comparison, and only a few are sorted. */
spk_candidates spk_whole_row_sort_masked(spk_whole_row *row, const spk_sampler *sampler,
                                         const uint64_t *mask, spk_range ids) {
    uint32_t most = sampler->temperature <= 0 ? 1 : sampler->top_k ? sampler->top_k : row->count;
    uint32_t kept = 0;
    float least = -INFINITY;
    for (uint32_t first = ids.first / 64 * 64; first < ids.first + ids.count; first += 64) {
        for (uint64_t bits = mask[first / 64]; bits; bits &= bits - 1) {
            uint32_t id = first + (uint32_t)__builtin_ctzll(bits);
            if (id < ids.first + ids.count && !(row->logits[id] < least)) {
                row->keys[kept++] = sorting_key(row, id);
            }
        }
        if (kept > 2 * (uint64_t)most + LEAST_BATCH) {
            least = sort_keys(row, kept).logits[most - 1];
            kept = most;
        }
    }
    spk_candidates allowed = sort_keys(row, kept);
    allowed.count = SPK_MIN(kept, most);
    allowed.log_sum = (float)spk_log_sum_exp(allowed.logits, allowed.count);
    return allowed;
}
