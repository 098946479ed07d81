/* The ops. Their numbers, operand places and meanings are permanent.
 *
 * Operands are listed in order of place. `[R, C]` is R live rows of C columns, F32 unless marked;
 * T, S and O are a submit's token, sequence and output counts, and N is any one extent. `?` marks
 * an operand that may be NULL. A node whose first output has no live rows does nothing.
 *
 * Ops grow by new operands and parameters, whose absence is NULL or zero; without them an op never
 * takes other shapes or roles than those below. A plugin must decline a node that sets any that it
 * does not know; support/validate.h does so. What came after ABI 1.0 is marked with its feature. */
#ifndef SPARKPLUG_OPS_H
#define SPARKPLUG_OPS_H

#include <stdint.h>

enum {
    /* table MATRIX[V, C], ids I32[N, 1] -> y[N, C]: row ids[n] of the table. */
    SPK_OP_EMBED = 1,
    /* x[N, G*C], weight CONSTANT[1, C] -> y[N, G*C]: each run of C is divided by
     * sqrt(mean of its squares + epsilon), then multiplied by the weight.
     * STREAMS: with a `run`, which divides C, the mean is taken over each run of that width. */
    SPK_OP_RMS_NORM = 2,
    /* weight MATRIX[R, C], x[N, C], bias? CONSTANT[1, R], scale? CONSTANT[1, 1] -> y[N, R]:
     * y[n][r] = scale * dot(weight[r], x[n]) + bias[r]. Against a quantized weight, x may be
     * rounded to 8 bits, in blocks within one row. Against F16, BF16 or F8_E4M3 it may be
     * rounded to 16 bits. Against F32, which routers use, it keeps at least 10 bits of mantissa.
     * FP4_INPUTS: with `fp4_inputs`, an NVFP4 weight was calibrated for x in that type too, and in
     * a prompt x may be rounded to it, with a factor for each row. Other weights ignore it. */
    SPK_OP_MATMUL = 3,
    /* x[T, H*head_width], positions I32[T, 1], frequencies CONSTANT[1, P], offsets? I32[T, 3]
     * -> y like x. In each head, elements i and i + P turn by the float32 product
     * position * frequencies[i] and are multiplied by scale: y[i] = x[i] cos - x[i+P] sin,
     * y[i+P] = x[i] sin + x[i+P] cos. Elements from 2P on are copied.
     * TOWERS: with offsets, a token has three positions, each its own plus one of those. Pair i
     * takes position i % 3 if that is 1 or 2 and i / 3 < sections[i % 3 - 1], and else the first.
     */
    SPK_OP_ROPE = 4,
    /* q[T, H*D], k[T, K*D], v[T, K*D], positions I32[T, 1], table_rows I32[T, 1],
     * page_table I32[fixed, pages], cache KV_CACHE[K, D], sinks? CONSTANT[1, H],
     * blocks? I32[T, U], aheads? I32[T, 1] -> y[T, H*D].
     * Position p of token t's sequence lies in page page_table[table_rows[t]][p / 64], at p % 64.
     * First every token's k and v are stored; then head h of token t attends, with
     * softmax(scale * q.k), to positions 0..positions[t] of KV head h / (H / K), as stored.
     * WINDOW: with a window, only to the last so many of those positions, its own among them. The
     * table's entries for pages that lie wholly before every token's window are in range, but name
     * pages that others have since taken.
     * SINKS: sinks[h] is one more logit of the softmax, not scaled, whose value is zero.
     * SHARED_CACHE: with `reads_only`, k and v are NULL and nothing is stored. An earlier node of
     * the same step, perhaps in another plan, has stored these tokens in the cache. In generation,
     * such a node's positions need not be consecutive: each may be any that its sequence has
     * stored, so that the tokens of a block can attend to all of it.
     * SPARSE: with blocks, and no window, positions come in blocks of `block`, which divides 64.
     * Token t has n = (positions[t] + 1) / block whole ones. If n > U, it attends only to those
     * that blocks[t] lists, and to its positions after all n. An entry that is not below n, as an
     * unsigned number, stands for n - 1; so no entry is out of range.
     * LATENT: the cache may be a LATENT_CACHE. Then v is NULL, and each stored k is also the value.
     * TOWERS: with aheads, and a window, token t also attends to the next aheads[t] tokens. They
     * are of its piece, and each of them sees at least as far. In generation there are none. */
    SPK_OP_ATTENTION = 5,
    /* gate[N, C or 1], x[N, C] -> y[N, C] = activation(gate) * x.
     * GATES: the two GELUs. With a limit, gate is first cut to at most that, and x to that size
     * either way; then the offset is added to x. Gemma's values here exceed the range of F16.
     * MAMBA: ReLU. A value that gates itself so is a squared ReLU. */
    SPK_OP_GATE = 6,
    /* a[N, C], b[N, C] -> a + b. */
    SPK_OP_ADD = 7,
    /* x[any, C], rows I32[N, 1] -> y[N, C]: row rows[n] of x. */
    SPK_OP_SELECT_ROWS = 8,
    /* logits[N, V], bias_spans? I32[N, 2], bias_ids? I32[fixed, 1], bias_values? [fixed, 1]
     * -> ids I32[N, K], values[N, K], log_sum[N, 1], with K <= min(V, SPK_MAX_CANDIDATES).
     * Row n's biases are entries first..first+count-1, where bias_spans[n] = {first, count}; their
     * ids ascend strictly. Gives the K greatest biased logits, greatest first and the lower id on
     * a tie, and the log-sum-exp of the whole biased row. `logits` is left as it was. A row that
     * holds a NaN gives a NaN log_sum. */
    SPK_OP_TOP_K = 9,
    /* a[N, A], b[N, B] -> y[N, A+B]. */
    SPK_OP_CONCAT = 10,
    /* logits[N, E], bias? CONSTANT[1, E] -> experts I32[N, U], weights[N, U]: the U greatest of
     * softmax(logits), greatest first and the lower id on a tie; with `normalize`, divided by their
     * sum.
     * SCORES: with another `scoring`, each logit has a score of its own, and only then may a node
     * have the rest of this. Experts are chosen and ordered by score plus bias, and weighed by
     * score alone. `normalize` divides by their sum plus 1e-20, and then a scale multiplies them.
     * With `groups`, the experts are so many equal runs, each worth the sum of its two greatest
     * biased scores, and are chosen from the best `groups_used`, the lower on a tie. */
    SPK_OP_ROUTE = 11,
    /* weight MATRIX or BORROWED, E planes of [R, C]; x[N, C] or [N, U*C]; experts I32[N, U];
     * scales? CONSTANT[1, E]; biases? CONSTANT[E, R] (EXPERT_BIAS) -> y[N, U*R]: run u of y[n] is
     * MATMUL of plane experts[n][u] with x[n], or with run u of it. A row's experts are distinct.
     * GROUPS: with `grouped`, experts is NULL and stands for 0..E-1 in every row, x has a run for
     * each, and the weight is not borrowed. So it is a matrix with E blocks on its diagonal.
     * EXPERT_RANGES: with a `total`, experts are below that, and the planes are those from `first`
     * on. Any other expert's run of y is zero. The weight is neither borrowed nor grouped. */
    SPK_OP_EXPERT_MATMUL = 12,
    /* x[N, U*C], weights[N, U] -> y[N, C]: the weighted runs, added in order of u. */
    SPK_OP_EXPERT_SUM = 13,
    /* x[T, C], kernel CONSTANT[C, W], spans I32[S, 3], targets I32[T, 1], state STATE[W-1, C],
     * replays? I32[S, R], entries? I32[T, 1], journal? STATE[1, C], bias? CONSTANT[1, C]
     * -> y[T, C]: y[t][c] = silu(sum over j of kernel[c][j] * x[t-(W-1)+j][c]), where the state
     * supplies the rows before a sequence's first.
     * spans[s] = {first token, token count, source slot}; slot -1 is all zeros. Spans cover the
     * tokens in order. The state after token t is stored in slot targets[t], or nowhere if that is
     * -1. Targets are distinct; one may be its own sequence's source, never another's.
     * CONVOLUTIONS: with a `gap`, taps have so many rows between them, and the state has
     * (W-1) * (gap+1) rows. With `linear`, there is no silu.
     * MAMBA: a bias is added to the sum.
     * REPLAY: the three of the journal come together. Token t's inputs are stored in its plane
     * entries[t], or nowhere if that is -1. Sequence s goes from its source through the tokens in
     * the planes that replays[s] lists before its first -1, and then through its own. Every bit is
     * as if the state after those had been stored, and were its source. Entries are distinct, and
     * none is replayed in the submit that stores it. In a prompt, both hold only -1. */
    SPK_OP_CONVOLUTION = 14,
    /* x[T, 2*Hk*Dk + Hv*Dv] (queries, keys, values), alpha[T, Hv], beta[T, Hv],
     * decay CONSTANT[1, Hv], alpha_bias CONSTANT[1, Hv], spans, targets (as for CONVOLUTION),
     * state STATE[Hv, Dk*Dv], replays?, entries?, journal? (likewise; each of the journal's planes
     * has Hk*Dk + Hv*(Dv+2) elements) -> y[T, Hv*Dv].
     * The gated delta rule. Value head h takes q and k of
     * key head (h / value_run) % Hk, each divided by sqrt(sum of its squares + epsilon), and q
     * also by sqrt(Dk). Token by token, with its Dk x Dv state M:
     *   M *= exp(decay[h] * softplus(alpha + alpha_bias[h]))
     *   M += outer(k, sigmoid(beta) * (v - k M))
     *   y = q M
     * CHANNEL_DECAY: with `per_channel`, alpha and alpha_bias have Dk columns for each value head,
     * one for each row of its M, and the journal's planes are so much larger. Such a node may have
     * a `floor`, below 0. Its first step is then
     *   M *= exp(floor * sigmoid(-decay[h] * (alpha + alpha_bias))) */
    SPK_OP_DELTA_RULE = 15,
    /* x[N, C] -> y[N, C]: the float32 sum of every rank's x, in order of rank. It runs only in a
     * plan of ext/collective.h.
     * BF16_SUMS: with `bf16`, in a prompt, each x is first rounded to the nearest BF16. */
    SPK_OP_ALL_REDUCE = 16,
    /* SCALE: x[N, C] -> y[N, C] = factor * x; or with a cap, cap * tanh(factor * x / cap). */
    SPK_OP_SCALE = 17,
    /* SELECT_COLUMNS: x[N, A] -> y[N, C]: columns first..first+C-1 of x. */
    SPK_OP_SELECT_COLUMNS = 18,
    /* STREAMS: x[N, G*C], gates[N, G*C] -> y[N, C]: scale times the sum, in order, of the G runs
     * of sigmoid(gates) * x. The runs are the residual streams of hyper-connections. */
    SPK_OP_READ_STREAMS = 19,
    /* STREAMS: x[N, C], gates? [N, G], streams? [N, G*C] -> y[N, G*C]: run g of y is that of the
     * streams, or zero, plus scale * sigmoid(gate_scale * gates[g]) * x. Without gates, it is plus
     * scale * x. */
    SPK_OP_WRITE_STREAMS = 20,
    /* STREAMS: a[N, G*C], b[N, G*C] -> y[N, G] = sign(d) * sqrt(max(|d|, 1e-6)), where d is scale
     * times the dot product of run g of each. */
    SPK_OP_MATCH_STREAMS = 21,
    /* SPARSE: q[T, H*D], k[T, D], weights? [T, H], positions, table_rows, page_table (as for
     * ATTENTION), keys STATE[64 / B, D] with a plane for each page -> blocks I32[T, U].
     * Positions come in blocks of B. First each token that ends a block stores its k as that
     * block's key. Then token t scores each of its (positions[t] + 1) / B whole blocks with the
     * sum over h of weights[t][h] * max(0, q[h].key); absent weights are 1. It lists the U best in
     * ascending order, then -1 for any that it lacks. On a tie the lower block is better, and a
     * NaN is worst. q and the keys may be rounded to 16 bits. */
    SPK_OP_SELECT_BLOCKS = 22,
    /* BLOCK_CONVOLUTION: x[T, C], weights[T, W*G], kernel CONSTANT[W, C], table_rows I32[T, 1]
     * -> y[T, C]: y[t][c] = sum over j, in order, of
     * (kernel[j][c] + weights[t][j*G + c/(C/G)]) * x[t-j][c]. The sum ends before the first j for
     * which t-j is no row, or has another table row. So each sequence's tokens in the submit are a
     * block, and unlike any other result, this one depends on where the sequence was cut. */
    SPK_OP_BLOCK_CONVOLUTION = 23,
    /* ENCODERS: x[N, C], weight CONSTANT[1, C], bias CONSTANT[1, C] -> y[N, C]: each row, less its
     * mean, is divided by sqrt(its variance + epsilon), multiplied by the weight, and biased. */
    SPK_OP_LAYER_NORM = 24,
    /* ENCODERS: x[N, C] -> y[N, C] = x/2 * (1 + erf(x / sqrt(2))).
     * TOWERS: `by_tanh`, it is SPK_ACTIVATION_GELU instead. */
    SPK_OP_GELU = 25,
    /* GATED_POOL: x[T, 2*C] (values, then gates), biases CONSTANT[W, C], spans, targets,
     * state STATE[W-1, 2*C], replays?, entries?, journal? (all as for CONVOLUTION) -> y[T, C]:
     * y[t][c] is the mean of the values in column c of rows t-(W-1)..t, weighted by the softmax,
     * over those rows, of their gates plus their rows of the biases. */
    SPK_OP_GATED_POOL = 26,
    /* SINKHORN: x[N, G*C], logits[N, G*(G+2)], scales CONSTANT[1, 3], biases CONSTANT[1, G*(G+2)]
     * -> y[N, C], mixes? [N, G*(G+1)], with G <= SPK_MAX_MIXED_STREAMS. The logits are three parts,
     * of G, G and G*G. Each logit is divided by sqrt(mean of the squares of x + norm_epsilon),
     * multiplied by its part's scale, and biased. y is the sum of the runs of x, each times
     * sigmoid(its logit of the first part) + epsilon. The mixes are 2 * sigmoid(the second part),
     * and then a matrix: softmax(each row of the third) + epsilon, which is balanced `iterations`
     * times. That divides each row, except the first time, and then each column, by its sum plus
     * epsilon. Without mixes there are no iterations, and there is only the first part. */
    SPK_OP_COLLAPSE_STREAMS = 27,
    /* SINKHORN: x[N, C], mixes[N, G*(G+1)], streams[N, G*C] -> y[N, G*C]: run g of y is
     * mixes[g] * x, plus the sum over f of mixes[G*(f+1) + g] times run f of the streams. */
    SPK_OP_MIX_STREAMS = 28,
    /* COMPRESSION: x[T, H*head_width], positions I32[T, 1], frequencies CONSTANT[1, P] -> y like x.
     * Each head's tail is turned: its last 2P elements are adjacent pairs, of which pair i turns as
     * in ROPE. The width is even, and P <= SPK_MAX_TAIL_PAIRS. */
    SPK_OP_TAIL_ROPE = 29,
    /* COMPRESSION: values[T, R*D], gates[T, R*D], biases CONSTANT[B, R*D], positions, table_rows,
     * page_table (as for ATTENTION with a window of R*B), kept STATE[64, 2*R*D] with a plane for
     * each page, weight CONSTANT[1, D], frequencies CONSTANT[1, P] -> y[T, D], with R 1 or 2.
     * Positions come in blocks of B, a power of two. Every token's values and gates are kept. y is
     * zero unless the token ends a block. Then each of its columns is a mean of values, weighted by
     * the softmax of their gates plus their biases; position p has row p % B of those. The mean is
     * over the last run of each position of the block, and if R is 2, the first run of each of the
     * block before, if there is one. It is normalized as by RMS_NORM, and its tail is turned by the
     * block's first position. */
    SPK_OP_COMPRESS = 30,
    /* COMPRESSION: q[T, H*D], k[T, D], frequencies CONSTANT[1, P], positions, table_rows,
     * window_table (as for ATTENTION with this window), near STATE F16[64, D], sinks CONSTANT[1,
     * H], compressed? [T, D], page_table?, far? STATE F16[max(64 / block, 1), D], blocks? I32[T, U]
     * -> y[T, H*D]. Both states have a plane for each page of their table.
     * First every token stores its k, with the tail turned by its position, in `near`. One that
     * ends a block of positions stores its compressed row in `far`, in the page of its own
     * position. Each head of q is divided by sqrt(mean of its squares + epsilon), and its tail is
     * turned. It attends with its sink, as in ATTENTION, to the rows of its window and of its n
     * whole blocks, each of which is both key and value. If n > U, it sees only the blocks that are
     * listed, as there. Last, each head's tail is turned back. `block` is a power of two, or 0
     * without the last four. */
    SPK_OP_COMPRESSED_ATTENTION = 31,
    /* COMPRESSION: logits[N, E], ids I32[N, 1], table CONSTANT[V, U] -> experts I32[N, U],
     * weights[N, U]: the experts of row ids[n] of the table, weighed as by a ROUTE that scores by
     * SQRT_SOFTPLUS, normalizes and has this scale. An id that is not below V, as an unsigned
     * number, stands for V - 1. An entry is cut to 0..E-1, with 0 for a NaN, and rounded down. An
     * expert that is named again comes once, with the sum of its weights. The lowest of those that
     * are not named then fill the row, with weights of zero. */
    SPK_OP_HASH_ROUTE = 32,
    /* WIDE_NORMS: q[N, A], k[N, B] -> y[N, 2]: the sums of the squares of q and of k, each times
     * its scale. With the next op it is an RMS norm of rows that ranks may hold in parts. */
    SPK_OP_MEAN_SQUARES = 33,
    /* WIDE_NORMS: q[N, A], k[N, B], means[N, 2], q_weight CONSTANT[1, A], k_weight CONSTANT[1, B]
     * -> q_normed[N, A], k_normed[N, B]: each is divided by sqrt(its mean + epsilon), and then
     * multiplied by its weight. */
    SPK_OP_NORM_BY = 34,
    /* MAMBA: x[T, H*P + 2*G*N] (values, keys, queries), steps[T, H], decay CONSTANT[1, H],
     * step_bias CONSTANT[1, H], skip CONSTANT[1, H], spans, targets (as for CONVOLUTION),
     * state STATE[H, P*N], replays?, entries?, journal? (likewise; each of the journal's planes has
     * H*(P+1) + G*N elements) -> y[T, H*P].
     * Mamba2's selective scan, in which keys and queries are called B and C. Head h takes k and q
     * of group h / (H / G). Token by token, with its P x N state M:
     *   step = softplus(steps + step_bias[h])
     *   M = exp(decay[h] * step) * M + outer(step * v, k)
     *   y = M q + skip[h] * v */
    SPK_OP_SCAN = 35,
    /* ENCODERS: q, k and v, each [T, H*head_width]; spans (as for CONVOLUTION, with any slots);
     * turns? [T, head_width] -> y like q. Each head of each token attends, with
     * softmax(scale * q.k), to that head of every token of its span, and nothing is kept. So this
     * result too depends on where the sequence was cut. q, k and v may be rounded to 16 bits.
     * TOWERS: turns come with a count of `pairs`, P, and then each head of q and k is runs of 2P
     * elements. Within a run, elements i and i + P first turn as in ROPE, by the cosine and the
     * sine that lie in the same places of the token's turns. */
    SPK_OP_FULL_ATTENTION = 36,
    /* TOWERS: x[any, C], rows I32[N, M] -> y[N, M*C]: run m of y[n] is row rows[n][m] of x. */
    SPK_OP_JOIN_ROWS = 37,
    /* TOWERS: others[fixed, C], rows I32[N, 1], x[N, C] -> y[N, C]: row rows[n] of the others, or
     * x[n] if they have no such row. */
    SPK_OP_REPLACE_ROWS = 38,
    /* TOWERS: x[N, C], centres? CONSTANT[1, C], factors? CONSTANT[1, C] -> y[N, C]:
     * (x - centres) * factors, cut to between `low` and `high`, which may be infinite. */
    SPK_OP_CLAMP = 39,
    /* ENCODERS: x[T, C], spans (as for FULL_ATTENTION) -> y[S, C]: the sum of each span's rows. */
    SPK_OP_SUM_ROWS = 40,
};

/* What was added after ABI 1.0, as bits of spk_device_info.features. A device is asked about a node
 * only if it has every feature that the node uses. It may still decline the node. */
enum {
    SPK_FEATURE_WINDOW = 1 << 0,
    SPK_FEATURE_SINKS = 1 << 1,
    SPK_FEATURE_SHARED_CACHE = 1 << 2,
    SPK_FEATURE_EXPERT_BIAS = 1 << 3,
    SPK_FEATURE_GATES = 1 << 4,
    SPK_FEATURE_SCALE = 1 << 5,
    SPK_FEATURE_SELECT_COLUMNS = 1 << 6,
    SPK_FEATURE_Q2_0 = 1 << 7, /* weights of that type, in any op */
    /* All of the above. This never changes, so a plugin that is only rebuilt claims no more than
     * it did. A plugin names each of those below by itself. */
    SPK_FEATURES_1_1 = (1 << 8) - 1,
    SPK_FEATURE_STREAMS = 1 << 8,
    SPK_FEATURE_SPARSE = 1 << 9,
    SPK_FEATURE_CONVOLUTIONS = 1 << 10,
    SPK_FEATURE_FP8 = 1 << 11, /* weights of the F8 types and of MXFP8, in any op */
    SPK_FEATURE_REPLAY = 1 << 12,
    SPK_FEATURE_PIECES = 1 << 13, /* of a submit, not of a node: see SPK_PHASE_PROMPT */
    SPK_FEATURE_INT4 = 1 << 14,   /* weights of the INT4 types, in any op */
    SPK_FEATURE_BLOCK_CONVOLUTION = 1 << 15,
    SPK_FEATURE_ENCODERS = 1 << 16,
    SPK_FEATURE_SCORES = 1 << 17,
    SPK_FEATURE_LATENT = 1 << 18,
    SPK_FEATURE_GROUPS = 1 << 19,
    SPK_FEATURE_CHANNEL_DECAY = 1 << 20,
    SPK_FEATURE_GATED_POOL = 1 << 21,
    SPK_FEATURE_SINKHORN = 1 << 22,
    SPK_FEATURE_COMPRESSION = 1 << 23,
    SPK_FEATURE_WIDE_NORMS = 1 << 24,
    SPK_FEATURE_MAMBA = 1 << 25,
    SPK_FEATURE_TOWERS = 1 << 26,
    SPK_FEATURE_FP4_INPUTS = 1 << 27,
    SPK_FEATURE_BF16_SUMS = 1 << 28,
    SPK_FEATURE_EXPERT_RANGES = 1 << 29,
};

#define SPK_MAX_CANDIDATES 64
#define SPK_MAX_TAIL_PAIRS 128
#define SPK_MAX_MIXED_STREAMS 8
#define SPK_MAX_SINKHORN_ITERATIONS 1024

enum {
    SPK_ACTIVATION_SILU = 0,
    SPK_ACTIVATION_SIGMOID = 1,
    SPK_ACTIVATION_GELU = 2,       /* g/2 * (1 + tanh(sqrt(2/pi) * (g + 0.044715 g^3))) */
    SPK_ACTIVATION_QUICK_GELU = 3, /* g * sigmoid(1.702 g) */
    SPK_ACTIVATION_RELU = 4,
};

enum {
    SPK_SCORING_SOFTMAX = 0,
    SPK_SCORING_SIGMOID = 1,
    SPK_SCORING_SQRT_SOFTPLUS = 2, /* sqrt(log(1 + exp(logit))) */
};

/* The member named for the node's op. Every byte outside it is zero. */
typedef union spk_parameters {
    uint32_t words[16];
    struct {
        float epsilon;
        uint32_t run; /* 0 for the weight's width */
    } rms_norm;
    struct {
        uint32_t fp4_inputs; /* 0 or 1 */
    } matmul;
    struct {
        uint32_t bf16; /* 0 or 1 */
    } all_reduce;
    struct {
        uint32_t head_width;
        float scale;
        uint32_t sections[2]; /* 0 without offsets */
    } rope;
    struct {
        float scale;
        uint32_t window;     /* positions; 0 for all */
        uint32_t reads_only; /* 0 or 1 */
        uint32_t block;      /* positions; 0 without blocks */
    } attention;
    struct {
        uint32_t activation;
        float limit; /* 0 for none */
        float offset;
    } gate;
    struct {
        uint32_t normalize; /* 0 or 1 */
        uint32_t scoring;
        float scale;     /* 0 for none */
        uint32_t groups; /* 0 for none, and then so is the next */
        uint32_t groups_used;
    } route;
    struct {
        uint32_t key_heads;
        uint32_t key_width;
        uint32_t value_run;
        float epsilon;
        uint32_t per_channel; /* 0 or 1 */
        float floor;          /* 0 for none */
    } delta_rule;
    struct {
        uint32_t grouped;    /* 0 or 1 */
        uint32_t fp4_inputs; /* likewise */
        uint32_t total;      /* of experts; 0 if the weight has them all, and then so is the next */
        uint32_t first;
    } expert_matmul;
    struct {
        float factor;
        float cap; /* 0 for none */
    } scale;
    struct {
        uint32_t first;
    } select_columns;
    struct {
        uint32_t gap;    /* the dilation, less one */
        uint32_t linear; /* 0 or 1 */
    } convolution;
    struct {
        float scale;
    } read_streams, match_streams;
    struct {
        float scale;
        float gate_scale;
    } write_streams;
    struct {
        float epsilon;
    } layer_norm;
    struct {
        float norm_epsilon;
        float epsilon;
        uint32_t iterations;
    } collapse_streams;
    struct {
        uint32_t head_width;
    } tail_rope;
    struct {
        float epsilon;
    } compress;
    struct {
        float scale;
        uint32_t window; /* positions; at least 1 */
        float epsilon;
        uint32_t block;
    } compressed_attention;
    struct {
        float scale;
    } hash_route;
    struct {
        float scales[2];
    } mean_squares;
    struct {
        float epsilon;
    } norm_by;
    struct {
        uint32_t by_tanh; /* 0 or 1 */
    } gelu;
    struct {
        uint32_t head_width;
        float scale;
        uint32_t pairs; /* 0 without turns */
    } full_attention;
    struct {
        float low;
        float high;
    } clamp;
} spk_parameters;

#endif
