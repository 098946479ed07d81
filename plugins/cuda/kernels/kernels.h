/* What the host side, which is C, asks of the kernels: one argument struct and one call for each.
 * A call only queues work; the first failure stays in the queue. All pointers are the GPU's. */
#ifndef SPK_CUDA_KERNELS_H
#define SPK_CUDA_KERNELS_H

#include <sparkplug/tensor.h>

#include <cuda_runtime_api.h>

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Weights are packed in tiles of 16 rows, and multiplied in steps of 64 columns. */
#define CUDA_TILE_ROWS 16
#define CUDA_STEP_COLUMNS 64
/* The most tokens that one block of the GEMM takes, and the least that is worth a kernel. */
#define CUDA_GEMM_TOKENS 128
#define CUDA_LEAST_BATCH 16

/* The least shared memory that any target gives a block: a GB10's. */
#define CUDA_PORTABLE_SHARED_BYTES 101376

#define CUDA_MAX_HEAD_WIDTH 512
#define CUDA_MAX_KEY_WIDTH 128
#define CUDA_MAX_INDEX_WIDTH 128
#define CUDA_MAX_STREAM_WIDTH 10240
#define CUDA_MAX_EXPERTS 2048
#define CUDA_MAX_MATMULS 4
#define CUDA_MAX_COPIES 16
#define CUDA_PROFILE_SLOTS 1024

/* Each kernel, as it starts, charges the time since the last start to the kernel before it. */
typedef struct cuda_timeline {
    unsigned long long last_start; /* its time * CUDA_PROFILE_SLOTS + its slot */
    unsigned long long nanoseconds[CUDA_PROFILE_SLOTS];
    unsigned long long launches[CUDA_PROFILE_SLOTS];
    unsigned long long expert_hits;
    unsigned long long expert_misses;
} cuda_timeline;

typedef struct cuda_profile cuda_profile;

/* Where the blocks that share a GEMV's tile leave their sums for the last of them. */
#define CUDA_SLICES 8
#define CUDA_SLICED_TILES 256

typedef struct cuda_slice_sums {
    uint32_t arrivals[CUDA_SLICED_TILES]; /* zeros between kernels */
    float sums[CUDA_SLICED_TILES][CUDA_SLICES][16 * CUDA_TILE_ROWS];
} cuda_slice_sums;

/* Where the GEMM leaves the sums of a generated row's parts. It holds a row of the widest launch.
 */
#define CUDA_PARTIAL_BYTES (56U << 20)

/* Where a block of the GEMM leaves an unfinished item's sums for the next block. */
#define CUDA_HANDOVER_SUMS (256 * CUDA_GEMM_TOKENS)

typedef struct cuda_handover {
    uint32_t ready[32]; /* for each warp; zeros between kernels */
    float sums[CUDA_HANDOVER_SUMS];
} cuda_handover;

typedef struct cuda_queue {
    cudaStream_t stream;
    cudaStream_t side_stream; /* fetches a prompt's experts */
    cudaEvent_t joint;
    cudaEvent_t fetched;
    cudaError_t status;
    uint32_t multiprocessors;
    uint32_t cache_bytes;  /* of L2 */
    uint32_t carveout;     /* the percentage of the most shared memory that every kernel asks for */
    uint32_t shared_bytes; /* what a multiprocessor then has */
    cuda_slice_sums *slice_sums;
    float *partials;
    cuda_handover *handovers; /* one for each multiprocessor */

    bool warpgroups; /* Hopper's wgmma may be used */
    bool fp4;        /* block-scaled FP4 mma may be used */
    bool int8;       /* long prompts' dense matmuls are rounded to bytes */
    bool overlap;    /* a kernel may start, and fetch weights, while those before it run */
    bool barrier;    /* except the next one, which reads something that they write as weights */
    cuda_timeline *timeline; /* NULL unless profiling */
    cuda_profile *profile;
} cuda_queue;

/* The host's: the timeline's slot for a kernel of the step that is being queued. */
uint32_t cuda_profile_slot(cuda_profile *profile, const char *kernel);

/* Whether this GPU runs the kernels as they were built, and what they were built with. */
cudaError_t cuda_probe_kernels(bool *can_overlap);
bool cuda_has_warpgroups(void);
bool cuda_has_fp4(void);

/* The FP4 matmul's scratch is this for each two steps of a row of x, and a float for each row. */
#define CUDA_FP4_STRIDE_BYTES 80

/* Activations as the matmuls read them: F16, padded with zeros to whole steps (operand.cuh). */
typedef struct cuda_operand {
    uint16_t *data;
    uint32_t rows;
    uint32_t columns;
    bool gemm; /* laid out for the GEMM, not GEMV */
} cuda_operand;

/* A result in either form or both. */
typedef struct cuda_result {
    float *plain;
    cuda_operand operand;
} cuda_result;

typedef struct cuda_matrix {
    uint8_t *tiles; /* each plane is padded to whole tiles */
    uint32_t type;
    uint32_t rows;
    uint32_t columns;
    uint32_t tile_bytes;
} cuda_matrix;

uint64_t cuda_tile_bytes(uint32_t type, uint32_t columns);
/* Packs `matrix->rows` rows that are in the file's layout. */
void cuda_pack(cuda_queue *queue, const cuda_matrix *matrix, const void *plain, uint32_t row_bytes);

typedef struct cuda_embed {
    cuda_matrix table;
    const int32_t *ids;
    float *y;
    uint32_t rows;
} cuda_embed;

void cuda_run_embed(cuda_queue *queue, const cuda_embed *embed);

/* An RMS norm of a GEMV's result, without a kernel of its own. The matmul writes y times
 * the norm's weight as an operand, and each tile's sum of squares; the matmuls that read the
 * operand then divide their results by the root. */
typedef struct cuda_norm_start {
    const float *weight;
    float shrink; /* a power of two that brings the weight within 1, so that no operand exceeds y */
    cuda_operand operand;
    float *squares;
} cuda_norm_start;

/* A kind of activation that only cuda_run_gemm takes, and only without `up`. */
#define CUDA_EXACT_GELU 256

/* The parameters of a GATE. */
typedef struct cuda_activation {
    uint32_t kind;
    float limit; /* infinite for none */
    float offset;
} cuda_activation;

/* y = scale * weight x + bias + residual. With `up`, which is shaped like the weight, that gates
 * up_scale * up x + up_bias, and the result goes to `gated`. Each plane has its own scale and bias.
 * Without `up`, the GEMV takes a `gated` too: there y times `self_factor` gates itself. So does
 * cuda_run_gemm, for even rows, with no residual, no limit and no sigmoid. It then leaves y out,
 * and where `self_factor` is 0, stores just y's activation. */
typedef struct cuda_matmul {
    cuda_matrix weight;
    const uint16_t *x; /* the data of its own operand, which is shaped like the launch's */
    const uint8_t *up;
    uint8_t *const *planes[2]; /* of a borrowed weight, and of a borrowed `up`: where each is */
    const float *scale;
    const float *up_scale;
    const float *bias;
    const float *up_bias;
    cuda_activation activation;
    float self_factor;
    const float *residual;
    float *y;
    bool halves; /* for the GEMM: y is F16, in the units of an operand */
    cuda_operand gated;
    cuda_norm_start norm;
} cuda_matmul;

/* A run of at most CUDA_GEMM_TOKENS sorted choices that share an expert. */
typedef struct cuda_batch {
    uint32_t expert;
    uint32_t first;
    uint32_t count;
} cuda_batch;

typedef struct cuda_route {
    const float *logits;
    int32_t *experts;
    float *weights;
    uint32_t rows;
    uint32_t expert_count;
    uint32_t used;
    bool normalize;
} cuda_route;

void cuda_run_route(cuda_queue *queue, const cuda_route *route);

/* The most with which one token's GEMV does its own routing. */
#define CUDA_ROUTED_EXPERTS 512
#define CUDA_ROUTED_CHOICES 32

/* Matmuls of one operand. With `experts`, a row of the results is one of a token's choices. */
typedef struct cuda_fused_matmul {
    cuda_matmul matmuls[CUDA_MAX_MATMULS];
    uint32_t matmul_count;
    uint32_t rows; /* of each result */
    cuda_operand x;
    const float *x_squares; /* see cuda_norm_start */
    float x_epsilon;
    float x_growth; /* undoes `shrink` */
    const int32_t *experts;
    cuda_route route;    /* if it has logits, it is yet to write them */
    const uint8_t *down; /* beside such a route, the same experts' next weight; or NULL */
    uint64_t down_bytes; /* of each of them */
    bool experts_ready;  /* the kernel before this one does not write them */
    bool follows_fetch;  /* that kernel only fetches the misses, so the hits need not wait for it */
    uint32_t expert_count;
    uint32_t first_expert;  /* that of the first plane; choices of no plane are left out */
    uint32_t choices;       /* of each token; 1 without experts */
    uint32_t choices_per_x; /* how many consecutive choices read one row of x */
    uint32_t *order;        /* scratch of the GEMM: the choices, sorted by expert */
    cuda_batch *batches;    /* likewise: cuda_batch_limit of them */
    bool sorted;            /* the matmul before this one has filled those two */
    bool short_prompt;      /* its tokens alone would not fill the GPU */
    void *fp4_scratch;      /* if not NULL, x is rounded to NVFP4 for the weights of that type */
} cuda_fused_matmul;

static inline uint32_t cuda_batch_limit(uint32_t choices, uint32_t expert_count, uint32_t rows) {
    return choices / rows + (expert_count < choices ? expert_count : choices);
}

/* The arithmetic of generation, by the GEMV or the GEMM, as the operand is laid out. */
void cuda_run_invariant(cuda_queue *queue, const cuda_fused_matmul *fused);
/* That of long prompts. A row's result does not depend on the other rows here either. */
void cuda_run_gemm(cuda_queue *queue, const cuda_fused_matmul *fused);
void cuda_sort_choices(cuda_queue *queue, const cuda_fused_matmul *fused, uint32_t batch_rows);

/* What the GPU knows of its cache of one borrowed weight. It starts as zeros. */
typedef struct cuda_ledger {
    uint8_t *planes[CUDA_MAX_EXPERTS]; /* where each expert of the last choices is */
    uint32_t miss_count;
    uint16_t misses[CUDA_MAX_EXPERTS];    /* those of them that have yet to be put there */
    uint16_t slot_of[CUDA_MAX_EXPERTS];   /* from 1; 0 if the expert has none */
    uint16_t expert_of[CUDA_MAX_EXPERTS]; /* from 1; 0 if the slot is empty */
    float uses[CUDA_MAX_EXPERTS];         /* how often each expert has been chosen of late */
    uint8_t missed[CUDA_MAX_EXPERTS];     /* whether it had no slot before the last choices */
} cuda_ledger;

typedef struct cuda_expert_cache {
    cuda_matrix slots;
    uint32_t slot_count;
    uint32_t expert_count;
    uint8_t *spare; /* scratch, for the chosen experts that find no slot */
    cuda_ledger *ledger;
    const uint8_t *plain; /* the host's mapping; NULL if the GPU cannot read it */
    uint32_t row_bytes;
} cuda_expert_cache;

/* A gate, an up and a down projection. */
#define CUDA_FETCHED_WEIGHTS 3
/* A fetched tile passes through a stage, at the offset within 128 bytes that it has in the file. */
#define CUDA_FETCH_MARGIN 256

typedef struct cuda_fetch {
    cuda_expert_cache caches[CUDA_FETCHED_WEIGHTS];
    uint32_t cache_count;
    const int32_t *choices; /* NULL stands for every expert, and counts as no use */
    uint32_t choice_count;
    uint32_t tokens;
    uint8_t *stage;
    uint32_t stage_bytes;
} cuda_fetch;

/* Gives each chosen expert a place, and lists those that are not there yet. */
void cuda_place_experts(cuda_queue *queue, const cuda_fetch *fetch);
/* Only counts the choices as uses. */
void cuda_count_uses(cuda_queue *queue, const cuda_fetch *fetch);
/* Packs the listed ones into their places, for each cache that has `plain`. */
void cuda_fetch_misses(cuda_queue *queue, const cuda_fetch *fetch);

typedef struct cuda_gate {
    const float *values;
    cuda_activation activation;
    bool per_row;
} cuda_gate;

/* A chain of elementwise work. Each stage is left out when its pointer is NULL:
 *   v = x, or the sum of its runs under `run_weights`
 *   v += side_gate * side;  v += residual;  sum = v
 *   v = rms_norm(v);  v *= gate;  y = v */
typedef struct cuda_chain {
    const float *x;
    bool halves; /* the runs are F16, in the units of an operand */
    const float *run_weights;
    uint32_t run_count;
    const float *side;
    cuda_gate side_gate;
    const float *residual;
    float *sum;
    const float *norm_weight;
    uint32_t norm_width;
    uint32_t norm_runs; /* that the weight spans */
    float epsilon;
    cuda_gate gate;
    cuda_result y;
    uint32_t rows;
    uint32_t columns;
} cuda_chain;

void cuda_run_chain(cuda_queue *queue, const cuda_chain *chain);

/* A WRITE_STREAMS of the sum that a chain makes, into the norm and the gate of another. */
typedef struct cuda_stream_writing {
    cuda_chain before;
    const float *gates;
    const float *streams;
    uint32_t count;
    float scale;
    float gate_scale;
    cuda_chain after; /* its norm is as wide as a stream */
} cuda_stream_writing;

void cuda_write_streams(cuda_queue *queue, const cuda_stream_writing *writing);

typedef struct cuda_stream_reading {
    const float *x;
    const float *gates;
    uint32_t count;
    float scale;
    cuda_chain after; /* with no norm */
} cuda_stream_reading;

void cuda_read_streams(cuda_queue *queue, const cuda_stream_reading *reading);

typedef struct cuda_stream_match {
    const float *a;
    const float *b;
    float *y;
    uint32_t count; /* of streams in all rows */
    uint32_t width;
    float scale;
} cuda_stream_match;

void cuda_match_streams(cuda_queue *queue, const cuda_stream_match *match);

typedef struct cuda_block_convolution {
    const float *x;
    const float *weights;
    const float *kernel;
    const int32_t *table_rows;
    float *y;
    uint32_t tokens;
    uint32_t width;
    uint32_t taps;
    uint32_t groups;
} cuda_block_convolution;

void cuda_convolve_blocks(cuda_queue *queue, const cuda_block_convolution *convolution);

#define CUDA_PASS_SUMS 2
#define CUDA_PASS_NORMS 3
#define CUDA_MAX_PASS_COLUMNS 8192

typedef struct cuda_norm {
    const float *weight;
    float epsilon;
} cuda_norm;

/* v = (norm(v) + addend_norm(addend)) * factor. Each part is left out when its pointer is NULL. */
typedef struct cuda_pass_sum {
    cuda_norm norm;
    const float *addend;
    cuda_norm addend_norm;
    float factor;
    cuda_result y;
} cuda_pass_sum;

/* The work on whole rows between two sublayers, where it is more than a chain. The value v starts
 * as x, or as the sum of its runs under `run_weights`. It goes through the sums in turn, and then
 * each of the norms makes a result of it. Columns are whole fours, and whole steps in an operand.
 */
typedef struct cuda_row_pass {
    const float *x;
    const float *run_weights;
    uint32_t run_count;
    uint32_t rows;
    uint32_t columns;
    uint32_t sum_count;
    bool gemm;      /* its operands' layout */
    bool invariant; /* it takes the arithmetic of generation */
    cuda_pass_sum sums[CUDA_PASS_SUMS];
    cuda_norm norms[CUDA_PASS_NORMS];
    cuda_result normed[CUDA_PASS_NORMS];
} cuda_row_pass;

void cuda_run_row_pass(cuda_queue *queue, const cuda_row_pass *pass);

typedef struct cuda_scale {
    const float *x;
    float *y;
    uint32_t count;
    float factor;
    float cap; /* 0 for none */
} cuda_scale;

void cuda_run_scale(cuda_queue *queue, const cuda_scale *scale);

/* Copies the first columns of rows, in the order of `picks` if there are any. */
typedef struct cuda_gather {
    const float *x;
    const int32_t *picks;
    float *y;
    uint32_t rows;
    uint32_t columns;
    uint32_t x_columns;
    uint32_t y_columns;
} cuda_gather;

void cuda_run_gather(cuda_queue *queue, const cuda_gather *gather);

/* Heads on their way to attention. The norm and the rotation are each left out when NULL. */
typedef struct cuda_heads {
    const float *x;
    const float *norm_weight;
    float epsilon;
    const int32_t *positions; /* of the rotation */
    const int32_t *offsets;   /* NULL, or three for each token: see SPK_OP_ROPE */
    uint32_t sections[2];
    const float *frequencies;
    uint32_t frequency_count;
    float scale;
} cuda_heads;

typedef struct cuda_rope {
    cuda_heads heads;
    float *y;
    uint32_t rows;
    uint32_t columns;
    uint32_t head_width;
} cuda_rope;

void cuda_run_rope(cuda_queue *queue, const cuda_rope *rope);

/* The width at which a head is cached. */
static inline uint32_t cuda_padded_head(uint32_t width) {
    return width <= 64 ? 64 : width <= 128 ? 128 : width <= 256 ? 256 : 512;
}

/* A latent cache has only two widths, which keeps its kernels few. */
static inline uint32_t cuda_cached_width(const spk_tensor *cache) {
    bool wide = cache->role == SPK_ROLE_LATENT_CACHE && cache->columns > 64;
    return cuda_padded_head(wide ? 512 : cache->columns);
}

/* The keys, or the values, of one head in one page. I8 has an F16 scale for each 32. A slab of
 * heads of 512 is two parts, each laid out as a slab of heads of 256. */
static inline uint32_t cuda_slab_bytes(uint32_t width, bool quantized) {
    return cuda_padded_head(width) * (quantized ? 68 : 128);
}

/* Decode attention takes this many tokens at a time, which bounds its partial sums. */
#define CUDA_ATTENTION_TOKENS 32
#define CUDA_MAX_SPLITS 128

typedef struct cuda_attention {
    cuda_heads q;
    cuda_heads k; /* this and v have no x if the cache is only read */
    cuda_heads v;
    const int32_t *positions;
    const int32_t *table_rows;
    const int32_t *page_table;
    uint32_t table_columns;
    bool indices_ready; /* no kernel of the plan writes those three */
    uint8_t *cache;
    uint32_t slab_bytes;
    bool quantized;
    bool latent; /* the keys are the values too, and v has no x */
    uint32_t tokens;
    uint32_t sequences;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t width;
    uint32_t padded_width;
    uint32_t window;       /* INT32_MAX for none */
    const float *sinks;    /* NULL for none */
    const int32_t *blocks; /* NULL unless it is sparse */
    uint32_t block_count;
    uint32_t block_shift; /* log2 of a block's positions */
    uint32_t splits;      /* among which a token's positions are dealt; 1 only with blocks */
    uint32_t page_bound;  /* no token attends to more pages */
    int32_t prefill_end;  /* positions before this are for cuda_attend_prefill, and no others */
    bool pieces;          /* of several prompts, each of at least a page of tokens */
    float scale;
    uint16_t *queries; /* scratch: [token][head][padded_width] */
    float *partials;   /* scratch: [token of the batch][head][split][padded_width + 4] */
    cuda_gate gate;
    cuda_result y;
    const int32_t *aheads; /* NULL, or how many later tokens each also sees */
} cuda_attention;

/* Stores the keys and values, and leaves the queries in scratch. */
void cuda_store_heads(cuda_queue *queue, const cuda_attention *attention);
void cuda_attend_decode(cuda_queue *queue, const cuda_attention *attention);
void cuda_attend_prefill(cuda_queue *queue, const cuda_attention *attention);

/* A SELECT_BLOCKS. Keys are kept as F16, one after another, each padded to 16 bytes. */
typedef struct cuda_selection {
    cuda_heads q;
    cuda_heads k;
    const float *weights;
    const int32_t *positions;
    const int32_t *table_rows;
    const int32_t *page_table;
    uint32_t table_columns;
    uint16_t *keys;
    int32_t *blocks;
    uint32_t tokens;
    uint32_t heads;
    uint32_t width;
    uint32_t block_shift;
    uint32_t kept;
    uint32_t block_bound; /* no token has more whole blocks */
    bool pieces;          /* as for attention */
    bool one_sequence;
    uint16_t *queries; /* scratch: [token][head][CUDA_MAX_INDEX_WIDTH] */
    uint32_t *grades;  /* scratch: [token of the batch][block_bound] */
    uint32_t batch;
} cuda_selection;

/* Stores the keys, and leaves the queries in scratch. */
void cuda_store_index(cuda_queue *queue, const cuda_selection *selection);
void cuda_select_blocks(cuda_queue *queue, const cuda_selection *selection);

/* Logits are surveyed in slices of this many; each takes CUDA_SLICE_BYTES of scratch. */
#define CUDA_SLICE_COLUMNS 64
#define CUDA_SLICE_BYTES 24

typedef struct cuda_top_k {
    const float *logits;
    const int32_t *bias_spans;
    const int32_t *bias_ids;
    const float *bias_values;
    int32_t *ids;
    float *values;
    float *log_sum;
    void *scratch;
    uint32_t rows;
    uint32_t columns;
    uint32_t count;
} cuda_top_k;

void cuda_run_top_k(cuda_queue *queue, const cuda_top_k *top_k);

#define CUDA_MAX_REPLAYS 32

typedef struct cuda_sequences {
    const int32_t *spans;
    const int32_t *targets;
    float *state;
    uint32_t count;
    uint32_t tokens;
    bool ready; /* no other kernel of the plan writes the spans or the state */
    /* NULL, like the two after it, in a step that has no use for a journal. */
    float *journal;
    const int32_t *entries;
    const int32_t *replays;
    uint32_t replay_columns;
} cuda_sequences;

typedef struct cuda_delta_rule {
    const float *x;
    const float *alpha;
    const float *beta;
    const float *decay;
    const float *alpha_bias;
    float *y;
    cuda_sequences sequences;
    uint32_t key_heads;
    uint32_t key_width;
    uint32_t value_heads;
    uint32_t value_width;
    uint32_t value_run;
    bool per_channel;
    float floor;
    float epsilon;
    void *chunk_keys; /* scratch of the chunked kernels */
    void *chunk_values;
} cuda_delta_rule;

void cuda_run_delta_rule(cuda_queue *queue, const cuda_delta_rule *delta_rule);

/* For prompts, with keys of CUDA_MAX_KEY_WIDTH and values in runs of CUDA_DELTA_COLUMNS. Its
 * scratch is so many bytes for each chunk of each key head, and of each value head. */
#define CUDA_DELTA_CHUNK 16
#define CUDA_DELTA_COLUMNS 64
#define CUDA_DELTA_KEY_BYTES 8192
#define CUDA_DELTA_VALUE_BYTES 1104

void cuda_run_delta_chunks(cuda_queue *queue, const cuda_delta_rule *delta_rule);

typedef struct cuda_copy {
    const uint32_t *from;
    uint32_t *to;
    uint32_t words;
} cuda_copy;

/* Small copies between pinned memory and the GPU's, all in one launch. No two may overlap. */
typedef struct cuda_copies {
    cuda_copy items[CUDA_MAX_COPIES];
    uint32_t count;
} cuda_copies;

void cuda_run_copies(cuda_queue *queue, const cuda_copies *copies);

#ifdef __cplusplus
}
#endif

#endif
