/* Work on a step's logits and candidates where they lie, which spares the host a round trip.
 *
 * Both calls are queued like a submit, and give a ticket for `wait`. Every buffer is an exchange
 * buffer of the device. What a call reads from the host's memory is free again when it returns, and
 * what it writes there is filled by the time that `wait` succeeds. */
#ifndef SPARKPLUG_EXT_SAMPLING_H
#define SPARKPLUG_EXT_SAMPLING_H

#include <sparkplug/plugin.h>

#define SPK_EXTENSION_SAMPLING "sparkplug.sampling/1"

/* How one token is drawn. Top-k, top-p and min-p cut the candidates, in that order. Top-p is a
 * share of the first top_k, or of the whole row if top_k is 0 or exceeds the candidates. Of those
 * that are left, the one wins for which logit / temperature - log(-log(u)) is the greatest.
 * Here u = ((mix(key ^ mix(token)) >> 12) + 0.5) / 2^52, and mix is one step of SplitMix64.
 * The layout is final. */
typedef struct spk_draw_row {
    uint64_t key;
    uint32_t output;   /* its row of the candidates */
    uint32_t top_k;    /* 0: no limit */
    float temperature; /* 0 takes the first candidate */
    float top_p;
    float min_p;
    uint32_t reserved;
} spk_draw_row;

typedef struct spk_draw {
    uint32_t size;
    uint32_t row_count; /* at least 1 */
    const spk_draw_row *rows;
    spk_buffer *ids; /* these three are the outputs of a TOP_K */
    spk_buffer *values;
    spk_buffer *log_sums;
    spk_buffer *table;  /* I32: the token of each id. An id that it lacks counts as its first */
    spk_buffer *tokens; /* I32: it gets each row's token, from its start on, */
    int32_t *drawn;     /* and so does the host */
} spk_draw;

/* The layout is final. */
typedef struct spk_masked_row {
    const uint64_t *mask; /* bit i % 64 of word i / 64 is set if id i is allowed */
    uint32_t word_count;  /* no id beyond them is */
    uint32_t output;      /* its row of the logits */
} spk_masked_row;

/* TOP_K of SPK_MAX_CANDIDATES, as if a row had only the ids that its mask allows. Where those are
 * fewer, the remaining ids are -1. */
typedef struct spk_masked_top_k {
    uint32_t size;
    uint32_t row_count; /* at least 1 */
    const spk_masked_row *rows;
    spk_buffer *logits; /* these four are the inputs of a TOP_K, as its last submit had them */
    spk_buffer *bias_spans;
    spk_buffer *bias_ids;
    spk_buffer *bias_values;
    int32_t *ids; /* these three are the host's, with a row for each of `rows` */
    float *values;
    float *log_sums;
} spk_masked_top_k;

typedef struct spk_sampling_extension {
    uint32_t size;
    uint32_t reserved;
    /* It may round as it likes, so a close draw may go either way. */
    spk_status (*draw)(spk_device *device, const spk_draw *draw, uint64_t *ticket,
                       spk_error *error);
    spk_status (*masked_top_k)(spk_device *device, const spk_masked_top_k *top_k, uint64_t *ticket,
                               spk_error *error);
} spk_sampling_extension;

#endif
