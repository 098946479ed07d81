/* A case as data: a graph, recipes for its weights and inputs, tolerances, and its traffic.
 * Describing one allocates nothing and cannot fail. */
#ifndef SPK_CONFORMANCE_TRIAL_H
#define SPK_CONFORMANCE_TRIAL_H

#include "tools/conformance/traffic.h"

#include <sparkplug/ext/borrow.h>

#define SPK_TRIAL_OPERANDS 192
#define SPK_TRIAL_NODES 96

/* What an input or a constant is filled with. */
typedef enum spk_feed {
    SPK_FEED_NONE,
    SPK_FEED_NORMAL,      /* mean + deviation * normal */
    SPK_FEED_ACTIVATIONS, /* the same, but some rows are sparse, which shows single weights */
    SPK_FEED_WIDE,        /* the same, with a few values at which a careless exp overflows */
    SPK_FEED_GRID,        /* the same in steps of 1/16: exact ties, and clear gaps */
    SPK_FEED_LOGITS,      /* a grid, with rows that are flat, ascend, are masked or hold a NaN */
    SPK_FEED_NEAR_FP4,    /* within 2% of values that NVFP4 holds */
    SPK_FEED_DECAY,       /* negative, over three decades */
    SPK_FEED_OUTLIERS,    /* normal, but two columns are five deviations further out */
    SPK_FEED_FREQUENCIES, /* with a `bound`, zero from that column on */
    SPK_FEED_INDICES,     /* below `bound` */
    SPK_FEED_DISTINCT,    /* below `bound`, no two alike in a row, some far more popular */
    SPK_FEED_BIAS_IDS,    /* ascending, below `bound` */
    SPK_FEED_BIAS_SPANS,
    /* The rest follow from the traffic. */
    SPK_FEED_POSITIONS,
    SPK_FEED_LAST_POSITIONS, /* in generation, of each token's sequence; else its own */
    SPK_FEED_AHEADS,         /* in a prompt, two in three spans of positions see their own ends */
    SPK_FEED_TABLE_ROWS,
    SPK_FEED_PAGE_TABLE,
    SPK_FEED_WINDOW_TABLE,
    SPK_FEED_SPANS,
    SPK_FEED_TARGETS,
    SPK_FEED_REPLAYS,
    SPK_FEED_ENTRIES,
    SPK_FEED_OUTPUT_ROWS,
    SPK_FEED_COUNT,
} spk_feed;

/* An element may be off by `share` of its size: the root mean square of its run in the reference,
 * or `floor` if that is more, plus a quarter of its own magnitude. Over a whole step, the root mean
 * square of those errors may be a third of that. */
typedef struct spk_tolerance {
    float share;
    float floor;
    uint32_t run; /* columns; 0 for the row */
} spk_tolerance;

typedef struct spk_operand {
    spk_tensor tensor; /* first, so that a node's tensors are operands */
    char name[40];
    spk_feed feed;
    float mean;
    float deviation; /* of a matrix too */
    uint32_t bound;
    bool checked;
    bool intermediate; /* checked only to find where a failure begins */
    spk_tolerance tolerance;
    float drift; /* if not 0, how far its overall size may be from the reference's, as a share */
    spk_borrow_terms terms;            /* of a borrowed weight, unless their size is 0 */
    const struct spk_operand *copies;  /* an earlier matrix that has the same content */
    const struct spk_operand *equals;  /* an output that it must equal in every bit */
    const struct spk_operand *aliases; /* an earlier input whose buffer it shares */
    const struct spk_operand *ranks;   /* for ids: their values, among which near ties may swap */
    const struct spk_operand *void_if; /* rows in which this output is NaN are unspecified */
} spk_operand;

typedef struct spk_trial {
    /* Given to the case. */
    spk_dice dice;
    const spk_format *format;
    uint32_t variant;
    bool thorough;
    bool pieces; /* whatever traffic it asks for becomes that of several prompts at once */

    spk_traffic traffic;
    uint32_t operand_count;
    uint32_t node_count;
    uint32_t cut; /* if not 0, the nodes from here on are a second plan; neither reduces */
    spk_operand operands[SPK_TRIAL_OPERANDS];
    spk_node nodes[SPK_TRIAL_NODES];
    spk_operand *shared[SPK_FEED_COUNT];
    /* Rounding may pick another expert where the last chosen and the first passed over are within
     * this margin in the reference, so such rows are held only to being finite. */
    const spk_operand *router;
    uint32_t router_used;
    float router_margin;
    bool has_blocks; /* a sequence's tokens in a step belong together, so the twins keep them so */
    bool samples;    /* it is one TOP_K, on whose steps the sampling extension is tried */
    bool misuses;    /* wrong calls come before the traffic */
    bool loses_rank; /* after the traffic */
    char shape[200];
} spk_trial;

/* Adds to what a report says of the case. */
void spk_trial_describe(spk_trial *trial, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
uint32_t spk_trial_between(spk_trial *trial, uint32_t least, uint32_t most);
#define SPK_PICK(trial, ...)                                                                       \
    ((const uint32_t[]){__VA_ARGS__})[spk_trial_between(                                           \
        (trial), 0, sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t) - 1)]

/* Comes before any operand. */
void spk_trial_traffic(spk_trial *trial, spk_traffic_shape shape);

/* Operands. The rows of an extent are the traffic's most; those of a fixed one, 5 until changed. */
spk_operand *spk_trial_floats(spk_trial *trial, uint32_t extent, uint32_t columns, spk_feed feed,
                              float deviation);
/* Normal floats, with a row for each token. */
spk_operand *spk_trial_tokens(spk_trial *trial, uint32_t columns, float deviation);
spk_operand *spk_trial_integers(spk_trial *trial, uint32_t extent, uint32_t columns, spk_feed feed,
                                uint32_t bound);
/* The one input of a feed that follows from the traffic. */
spk_operand *spk_trial_shared(spk_trial *trial, spk_feed feed);
spk_operand *spk_trial_constant(spk_trial *trial, uint32_t columns, float mean, float deviation);
/* Its products with rows of size 1 have the size `gain`. */
spk_operand *spk_trial_matrix(spk_trial *trial, uint32_t type, uint32_t rows, uint32_t columns,
                              float gain);
spk_operand *spk_trial_cache(spk_trial *trial, uint32_t type, uint32_t heads, uint32_t width);
spk_operand *spk_trial_state(spk_trial *trial, uint32_t rows, uint32_t columns);

/* Adds a node, and returns its first output: temporary F32 rows like those of `like`. */
spk_operand *spk_trial_node(spk_trial *trial, uint32_t op, const spk_operand *like,
                            uint32_t columns, const spk_operand *const inputs[SPK_MAX_INPUTS]);
#define SPK_NODE(trial, op, like, columns, ...)                                                    \
    spk_trial_node((trial), (op), (like), (columns),                                               \
                   (const spk_operand *const[SPK_MAX_INPUTS]){__VA_ARGS__})
/* Of the node added last. */
spk_operand *spk_trial_output(spk_trial *trial, uint32_t columns);
spk_parameters *spk_trial_parameters(spk_trial *trial);

/* Makes a node's output an exchange buffer that is held to the reference. */
spk_operand *spk_trial_check(spk_operand *output, spk_tolerance tolerance);

/* Checks every temporary too, which also stops their fusion. False if there is none. */
bool spk_trial_expose(spk_trial *trial);

static inline const spk_operand *spk_operand_of(const spk_tensor *tensor) {
    return (const spk_operand *)tensor;
}

#endif
