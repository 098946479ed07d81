/* The checks of `sparkplug verify`. They know a model only by its graph. */
#ifndef SPK_TOOLS_VERIFY_H
#define SPK_TOOLS_VERIFY_H

#include "core/generate/engine.h"
#include "tools/conformance/conformance.h"
#include "tools/sparkplug/options.h"

/* How far apart two tables of scores are. Each figure is that of its worst stretch of about a page,
 * so that the sound positions cannot hide a fault at others. */
typedef struct distance {
    double median; /* error, among each row's ten likeliest */
    double divergence;
    double greatest; /* single error */
    uint32_t first;  /* the positions that were compared */
    uint32_t last;
    uint32_t worst; /* where the stretch of the greatest divergence begins */
} distance;

/* The checks that allow for rounding. They are judged last, as the reference says how much. */
typedef enum comparison_kind {
    PREFILL_AGAINST_DECODE,
    CHUNKED_PREFILL,
    PREFIX_CACHE,
    INEXACT_STREAMS,
    PREFILL_AGAINST_REFERENCE,
    DECODE_AGAINST_REFERENCE,
    COMPARISON_KINDS
} comparison_kind;

typedef struct comparison {
    bool made;
    distance apart;
    char note[128]; /* what was run; or if nothing was, why not; or empty, to leave it out */
} comparison;

typedef struct verification {
    const options *parsed;
    spk_token_list text;   /* what is held to the reference */
    spk_token_list prompt; /* what speculation goes on from */
    uint32_t reply_tokens;
    comparison comparisons[COMPARISON_KINDS];
    json_t *checks;
    size_t failures;
} verification;

/* Prints a check's outcome, and keeps it for the JSON together with `facts`, which it releases. */
void verify_record(verification *state, const char *name, bool ok, json_t *facts,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));
void verify_skip(verification *state, const char *name, const char *reason);

/* Prompts (verify_text.c). */

/* Lengthens the list to `count` tokens, with text that differs for each seed. */
spk_status verify_fill_text(const spk_engine *engine, uint32_t seed, uint32_t count,
                            spk_token_list *tokens, spk_error *error);
/* Fills the empty list with the prompt of one of several streams. No two are alike in length. */
spk_status verify_stream_prompt(const spk_engine *engine, uint32_t index, uint32_t reply_tokens,
                                spk_token_list *tokens, spk_error *error);
uint32_t verify_vocabulary(const spk_engine *engine);
/* The widest sliding window of the model's attention, in tokens; 0 if it has none. */
uint32_t verify_window(const spk_engine *engine);

/* Scores (verify_scores.c). */

#define SCORED_IDS 20U

/* The log-probabilities of a few tokens, after the token at one position. */
typedef struct score_row {
    int32_t ids[SCORED_IDS];
    float values[SCORED_IDS];
} score_row;

/* Zeroed, it is empty. `free` the rows. */
typedef struct score_table {
    score_row *rows;
    uint32_t first; /* position */
    uint32_t count;
    uint32_t width; /* of a row: SCORED_IDS, unless the vocabulary is smaller */
} score_table;

typedef struct score_request {
    const int32_t *tokens;
    uint32_t count;
    uint32_t first_decoded;  /* from here on, tokens go one at a time; before, a page at most */
    const score_table *like; /* whose positions and ids to score; if NULL, all, and the likeliest */
    void *context;
    void (*observe)(void *context, uint32_t position); /* after its step; or NULL */
} score_request;

spk_status verify_score(spk_engine *engine, const score_request *request, score_table *table,
                        spk_error *error);
/* The tables have the same positions and ids. */
distance verify_distance(const spk_engine *engine, const score_table *a, const score_table *b);
/* `rounding` is how far rounding alone moves this model, or zeros if that is not known. */
bool verify_is_near(distance apart, distance rounding);
void verify_judge(verification *state, const char *name, const comparison *check,
                  distance rounding);

/* Speculation, the prefix cache and streams side by side, bit for bit (verify_exactness.c). */
spk_status verify_exactness(verification *state, spk_engine *engine, spk_error *error);
/* Reads the new streams' prompts, together where they can share a step, and slice by slice in
 * turn. Their replies then begin in one step. The scheduler would leave both to the clock. */
spk_status verify_read_prompts(spk_stream *const *streams, uint32_t count, spk_error *error);
/* Steps the engine until the stream ends. */
spk_status verify_finish(spk_stream *stream, spk_error *error);

/* Compares whole chunks, the prefix cache and inexact streams (verify_replies.c). */
spk_status verify_replies(verification *state, spk_engine *engine, spk_error *error);
/* So many tokens, in whole pages, are to come from the prefix cache; 0 if none can. */
uint32_t verify_cached_tokens(const verification *state, const spk_engine *engine);

/* Puts noise into a loaded reference, for good (verify_rounding.c). */
spk_status verify_imitate_rounding(spk_engine *engine, spk_error *error);

/* Every node's results (verify_trace.c). */

#define TRACED_TOKENS 32U

/* By value: of the text's last whole step, and of its last token, decoded. Zeroed, it is empty. */
typedef struct trace {
    spk_arena arena;
    struct node_result *results[2];
} trace;

/* Scores the text on an engine that was opened to trace, with TRACED_TOKENS outputs. */
spk_status verify_trace(const verification *state, spk_engine *engine, const score_table *like,
                        score_table *table, trace *kept, spk_error *error);
/* Records the first node that differs. That is needed even where the answers `agree`: they hardly
 * depend on a hybrid's few attention layers. */
void verify_compare_traces(verification *state, const spk_network *network, const trace *found,
                           const trace *expected, bool agree);

#define TRACE_CHECK "first node that differs"
#define STREAMS_CHECK "streams side by side"

#endif
