/* The submits that a case goes through: prompts in chunks, then generation by several sequences at
 * once, with rejected tokens, then a later prompt that starts in the middle of a page. */
#ifndef SPK_CONFORMANCE_TRAFFIC_H
#define SPK_CONFORMANCE_TRAFFIC_H

#include "tools/conformance/random.h"

#include <sparkplug/graph.h>

#define SPK_TRAFFIC_SEQUENCES 48
#define SPK_TRAFFIC_STEPS 96
#define SPK_TRAFFIC_TOKENS 2048
#define SPK_TRAFFIC_SLOTS 3 /* of one sequence */
#define SPK_TRAFFIC_REPLAYS 19
#define SPK_TRAFFIC_ENTRIES (2 * SPK_TRAFFIC_REPLAYS) /* of one sequence */

typedef struct spk_traffic_shape {
    uint32_t tokens; /* the most in a submit, which some submit reaches; likewise the next */
    uint32_t generation_tokens;
    uint32_t sequences;
    uint32_t outputs;          /* the most in a submit; 0 for as many as tokens */
    uint32_t chunks;           /* whole chunks in the first prompt; 0 for one */
    uint32_t generation_steps; /* at least 3 */
    /* Later sequences start up to this deep, on pages of the first prompt, each named many times
     * over: so a long context costs the reference little. It needs a prompt of a page or more. */
    uint32_t depth;
    bool stale_nan; /* an earlier sequence leaves NaNs in the first one's pages and slots */
    /* If not 0, there is a second page table, for caches with this window. Its entries for pages
     * before the window name a page that one more sequence filled first. */
    uint32_t window;
    bool taken_nan; /* that page is full of NaNs */
    bool replays;   /* recurrent nodes have journals, which the twins do not use */
    bool pieces;    /* several prompts share submits, and the twins take each piece alone */
} spk_traffic_shape;

/* One sequence's tokens in a step. */
typedef struct spk_traffic_run {
    uint32_t sequence;
    uint32_t position;
    uint32_t count;
    uint32_t kept; /* the sequence goes on after this many of them; with 0 it starts again */
    bool journals; /* it may leave tokens for the sequence's next run to replay */
} spk_traffic_run;

typedef struct spk_traffic_step {
    uint32_t phase;
    uint32_t tokens;
    uint32_t outputs;
    uint32_t run_count;
    bool spoils; /* its inputs are NaNs, and its results are not looked at */
    spk_traffic_run runs[SPK_TRAFFIC_SEQUENCES];
} spk_traffic_step;

typedef struct spk_traffic {
    spk_traffic_shape shape;
    uint32_t step_count;
    spk_traffic_step steps[SPK_TRAFFIC_STEPS];
    uint32_t starts[SPK_TRAFFIC_SEQUENCES]; /* each sequence's first position, at a page's start */
    uint32_t shared_pages; /* of the first prompt, which stand for what is before */
    uint32_t own_pages;    /* enough for any one sequence */
    uint32_t table_columns;
    /* Each sequence has a twin that gets the same tokens in other submits, so there are two lanes
     * for each, with their own pages, slots and row of the page table. */
    uint32_t lanes;
} spk_traffic;

void spk_traffic_plan(spk_traffic *traffic, const spk_traffic_shape *shape, spk_dice *dice);

/* The page that holds this lane's page `number`. */
int32_t spk_traffic_page(const spk_traffic *traffic, uint32_t lane, uint32_t number);
/* Likewise in a cache with a window, for a step whose first token of this lane is at `position`. */
int32_t spk_traffic_window_page(const spk_traffic *traffic, uint32_t lane, uint32_t number,
                                uint32_t position);

#endif
