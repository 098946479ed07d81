/* The table of ops: each one's operands, parameters, index rule and features, with a function that
 * relates its widths. All of it restates sparkplug/ops.h. */
#include "support/op_table.h"

#include <math.h>
#include <stddef.h>

#define SHAPE_CHECK(name)                                                                          \
    static const char *name(const spk_tensor *const *in, const spk_tensor *const *out,             \
                            __attribute__((unused)) const spk_parameters *parameters)

static bool is_not_negative(float value) {
    return isfinite(value) && value >= 0;
}

SHAPE_CHECK(check_copied_width) {
    return out[0]->columns == in[0]->columns ? NULL : "y must be as wide as the first input";
}

SHAPE_CHECK(check_rms_norm) {
    if (in[0]->columns % in[1]->columns != 0) {
        return "x must be whole runs of the weight's width";
    }
    if (parameters->rms_norm.run && in[1]->columns % parameters->rms_norm.run != 0) {
        return "the weight must be whole runs";
    }
    if (!is_not_negative(parameters->rms_norm.epsilon)) {
        return "epsilon must be finite and not negative";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_matmul) {
    if (in[1]->columns != in[0]->columns) {
        return "x must be as wide as the weight";
    }
    if (out[0]->columns != in[0]->rows || (in[2] && in[2]->columns != in[0]->rows)) {
        return "y and the bias must have a column for each row of the weight";
    }
    return NULL;
}

SHAPE_CHECK(check_rope) {
    uint32_t head_width = parameters->rope.head_width;
    if (head_width == 0 || in[0]->columns % head_width != 0) {
        return "x must be whole heads";
    }
    if (in[2]->columns > head_width / 2) {
        return "a head must have two elements for each frequency";
    }
    if (!in[3] && (parameters->rope.sections[0] || parameters->rope.sections[1])) {
        return "sections must come with offsets";
    }
    if (!isfinite(parameters->rope.scale)) {
        return "the scale must be finite";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_attention) {
    uint64_t kv_width = (uint64_t)in[6]->rows * in[6]->columns;
    bool latent = in[6]->role == SPK_ROLE_LATENT_CACHE;
    if (latent && in[2]) {
        return "a latent cache takes no v";
    }
    if (parameters->attention.reads_only ? in[1] || in[2] : !in[1] || !(in[2] || latent)) {
        return "k and v must be given, unless the node only reads its cache";
    }
    if ((in[1] && in[1]->columns != kv_width) || (in[2] && in[2]->columns != kv_width)) {
        return "k and v must have the cache's heads";
    }
    if (in[0]->columns % kv_width != 0) {
        return "q must have equally many heads for each KV head";
    }
    if (in[7] && in[7]->columns != in[0]->columns / in[6]->columns) {
        return "there must be a sink for each head of q";
    }
    uint32_t block = parameters->attention.block;
    if (in[8] ? block == 0 || SPK_PAGE_TOKENS % block != 0 || parameters->attention.window
              : block != 0) {
        return "blocks must come with a size that divides a page, and without a window";
    }
    if (in[9] && !parameters->attention.window) {
        return "aheads must come with a window";
    }
    if (!isfinite(parameters->attention.scale)) {
        return "the scale must be finite";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_gate) {
    if (in[0]->columns != 1 && in[0]->columns != in[1]->columns) {
        return "the gate must have one column, or be as wide as x";
    }
    if (!is_not_negative(parameters->gate.limit) || !isfinite(parameters->gate.offset)) {
        return "the limit and the offset must be finite, and the limit not negative";
    }
    return out[0]->columns == in[1]->columns ? NULL : "y must be as wide as x";
}

SHAPE_CHECK(check_layer_norm) {
    if (in[1]->columns != in[0]->columns || in[2]->columns != in[0]->columns) {
        return "the weight and the bias must be as wide as x";
    }
    return is_not_negative(parameters->layer_norm.epsilon)
               ? check_copied_width(in, out, parameters)
               : "epsilon must be finite, and not negative";
}

SHAPE_CHECK(check_scale) {
    if (!isfinite(parameters->scale.factor) || !is_not_negative(parameters->scale.cap)) {
        return "the factor and the cap must be finite, and the cap not negative";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_select_columns) {
    return (uint64_t)parameters->select_columns.first + out[0]->columns <= in[0]->columns
               ? NULL
               : "the columns of y must lie within x";
}

SHAPE_CHECK(check_add) {
    return in[0]->columns == in[1]->columns ? check_copied_width(in, out, parameters)
                                            : "a and b must be equally wide";
}

SHAPE_CHECK(check_top_k) {
    if (!in[1] != !in[2] || !in[1] != !in[3]) {
        return "the three bias operands must come together";
    }
    if (in[2] && in[2]->rows != in[3]->rows) {
        return "there must be a bias value for each bias id";
    }
    if (out[0]->columns > in[0]->columns || out[0]->columns > SPK_MAX_CANDIDATES) {
        return "there must be no more candidates than logits, or than SPK_MAX_CANDIDATES";
    }
    return out[0]->columns == out[1]->columns ? NULL : "ids and values must be equally wide";
}

SHAPE_CHECK(check_concat) {
    return out[0]->columns == (uint64_t)in[0]->columns + in[1]->columns
               ? NULL
               : "y must be as wide as a and b together";
}

static const char *check_expert_groups(uint32_t experts, uint32_t used,
                                       const spk_parameters *parameters) {
    uint32_t groups = parameters->route.groups;
    uint32_t kept = parameters->route.groups_used;
    if (groups && (experts % groups != 0 || experts / groups < 2)) {
        return "the groups must be equal, and have two experts or more";
    }
    return kept > groups || (groups && kept * (experts / groups) < used)
               ? "the groups used must exist, and hold as many experts as are used"
               : NULL;
}

SHAPE_CHECK(check_route) {
    if (out[0]->columns > in[0]->columns) {
        return "no more experts can be used than there are";
    }
    if (parameters->route.scoring == SPK_SCORING_SOFTMAX &&
        (in[1] || parameters->route.scale != 0 || parameters->route.groups)) {
        return "a softmax takes no bias, no scale and no groups";
    }
    if (in[1] && in[1]->columns != in[0]->columns) {
        return "there must be a bias for each expert";
    }
    if (!is_not_negative(parameters->route.scale)) {
        return "the scale must be finite and not negative";
    }
    return out[0]->columns == out[1]->columns
               ? check_expert_groups(in[0]->columns, out[0]->columns, parameters)
               : "experts and weights must be equally wide";
}

SHAPE_CHECK(check_expert_matmul) {
    bool grouped = parameters->expert_matmul.grouped;
    if (grouped ? in[2] || in[0]->role == SPK_ROLE_BORROWED : !in[2]) {
        return "there must be experts, or else a grouped weight that is not borrowed";
    }
    uint64_t used = grouped ? in[0]->planes : in[2]->columns;
    uint32_t total = parameters->expert_matmul.total;
    uint64_t first = parameters->expert_matmul.first;
    if (total ? grouped || in[0]->role == SPK_ROLE_BORROWED || first + in[0]->planes > total
              : first > 0) {
        return "a range of experts must lie within their total, and be neither borrowed nor "
               "grouped";
    }
    if (used > (total ? total : in[0]->planes)) {
        return "no more experts can be used than there are";
    }
    if ((grouped || in[1]->columns != in[0]->columns) && in[1]->columns != used * in[0]->columns) {
        return "x must be as wide as the weight, or have such a run for each used expert";
    }
    if (in[3] && in[3]->columns != in[0]->planes) {
        return "there must be a scale for each expert";
    }
    if (in[4] && (in[4]->rows != in[0]->planes || in[4]->columns != in[0]->rows)) {
        return "there must be a bias for each row of each expert";
    }
    return out[0]->columns == used * in[0]->rows ? NULL : "y must have a run for each used expert";
}

SHAPE_CHECK(check_expert_sum) {
    return in[0]->columns == (uint64_t)in[1]->columns * out[0]->columns
               ? NULL
               : "x must have a run as wide as y for each weight";
}

/* `in` starts at the replays. */
static const char *check_journal(const spk_tensor *const *in, uint64_t elements) {
    if (!in[0] != !in[1] || !in[0] != !in[2]) {
        return "replays, entries and the journal must come together";
    }
    return !in[2] || (uint64_t)in[2]->rows * in[2]->columns == elements
               ? NULL
               : "a plane of the journal must be as large as a token's inputs";
}

SHAPE_CHECK(check_convolution) {
    if (in[1]->rows != in[0]->columns) {
        return "the kernel must have a row for each column of x";
    }
    if (in[8] && in[8]->columns != in[0]->columns) {
        return "the bias must be as wide as x";
    }
    uint64_t reach = (in[1]->columns - 1) * ((uint64_t)parameters->convolution.gap + 1);
    if (in[4]->columns != in[0]->columns || in[4]->rows != reach) {
        return "the state must hold one row of x fewer than the kernel is wide, with its gaps";
    }
    const char *fault = check_journal(in + 5, in[0]->columns);
    return fault ? fault : check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_gated_pool) {
    if (in[0]->columns != 2 * (uint64_t)out[0]->columns || in[1]->columns != out[0]->columns) {
        return "x must have a value and a gate for each column of y, and of the biases";
    }
    if (in[4]->columns != in[0]->columns || in[4]->rows != in[1]->rows - 1) {
        return "the state must hold one row of x fewer than the biases have";
    }
    return check_journal(in + 5, in[0]->columns);
}

SHAPE_CHECK(check_block_convolution) {
    uint32_t taps = in[2]->rows;
    if (in[2]->columns != in[0]->columns) {
        return "the kernel must be as wide as x";
    }
    if (in[1]->columns % taps != 0 || in[0]->columns % (in[1]->columns / taps) != 0) {
        return "each tap must have a weight for each of some equal groups of the columns";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_delta_rule) {
    uint32_t value_heads = in[7]->rows;
    uint32_t key_heads = parameters->delta_rule.key_heads;
    uint32_t key_width = parameters->delta_rule.key_width;
    if (key_heads == 0 || key_width == 0 || parameters->delta_rule.value_run == 0) {
        return "key_heads, key_width and value_run must be at least 1";
    }
    if (!is_not_negative(parameters->delta_rule.epsilon)) {
        return "epsilon must be finite and not negative";
    }
    bool per_channel = parameters->delta_rule.per_channel;
    uint64_t alphas = (uint64_t)value_heads * (per_channel ? key_width : 1);
    if (in[1]->columns != alphas || in[4]->columns != alphas) {
        return "alpha and alpha_bias must have a column for each value head, or for each channel";
    }
    if (in[2]->columns != value_heads || in[3]->columns != value_heads) {
        return "beta and decay must have a column for each value head";
    }
    if (!is_not_negative(-parameters->delta_rule.floor) ||
        (parameters->delta_rule.floor != 0 && !per_channel)) {
        return "a floor must be finite and negative, and come with a decay for each channel";
    }
    if (in[7]->columns % key_width != 0 ||
        out[0]->columns != (uint64_t)value_heads * (in[7]->columns / key_width)) {
        return "the state must hold key_width rows of each value head of y";
    }
    uint64_t keys = (uint64_t)key_heads * key_width;
    if (keys > UINT32_MAX || in[0]->columns != 2 * keys + out[0]->columns) {
        return "x must hold the queries, the keys and the values";
    }
    return check_journal(in + 8, keys + out[0]->columns + alphas + value_heads);
}

SHAPE_CHECK(check_read_streams) {
    if (in[0]->columns != in[1]->columns || in[0]->columns % out[0]->columns != 0) {
        return "both inputs must be the same whole number of times as wide as y";
    }
    return isfinite(parameters->read_streams.scale) ? NULL : "the scale must be finite";
}

SHAPE_CHECK(check_write_streams) {
    if (out[0]->columns % in[0]->columns != 0 || (in[2] && in[2]->columns != out[0]->columns)) {
        return "y must be whole runs as wide as x, and as wide as the streams";
    }
    if (in[1] && in[1]->columns != out[0]->columns / in[0]->columns) {
        return "there must be a gate for each run of y";
    }
    return isfinite(parameters->write_streams.scale) &&
                   isfinite(parameters->write_streams.gate_scale)
               ? NULL
               : "the scales must be finite";
}

SHAPE_CHECK(check_select_blocks) {
    if (in[1]->columns != in[6]->columns || in[0]->columns % in[6]->columns != 0) {
        return "k and each head of q must be as wide as the keys";
    }
    if (in[2] && in[2]->columns != in[0]->columns / in[6]->columns) {
        return "there must be a weight for each head of q";
    }
    (void)out;
    return SPK_PAGE_TOKENS % in[6]->rows == 0 ? NULL : "a page must be whole blocks";
}

SHAPE_CHECK(check_collapse_streams) {
    uint32_t count = in[0]->columns / out[0]->columns;
    if (in[0]->columns % out[0]->columns != 0 || count > SPK_MAX_MIXED_STREAMS) {
        return "x must be whole runs as wide as y, and no more than SPK_MAX_MIXED_STREAMS";
    }
    uint32_t iterations = parameters->collapse_streams.iterations;
    if (!out[1] != !iterations || iterations > SPK_MAX_SINKHORN_ITERATIONS) {
        return "mixes and iterations must come together, and within SPK_MAX_SINKHORN_ITERATIONS";
    }
    uint32_t mixes = out[1] ? count * (count + 1) : 0;
    if (in[1]->columns != count + mixes || in[3]->columns != count + mixes ||
        (out[1] && out[1]->columns != mixes)) {
        return "there must be a logit and a bias for each stream, and for each of the mixes";
    }
    if (in[2]->columns != (out[1] ? 3 : 1)) {
        return "there must be a scale for each part of the logits";
    }
    return is_not_negative(parameters->collapse_streams.norm_epsilon) &&
                   is_not_negative(parameters->collapse_streams.epsilon)
               ? NULL
               : "the epsilons must be finite and not negative";
}

SHAPE_CHECK(check_mix_streams) {
    uint64_t count = out[0]->columns / in[0]->columns;
    if (out[0]->columns % in[0]->columns != 0 || in[2]->columns != out[0]->columns) {
        return "y must be whole runs as wide as x, and as wide as the streams";
    }
    return in[1]->columns == count * (count + 1)
               ? NULL
               : "each run of y must have a mix for x, and one for each stream";
}

static const char *check_tail(uint32_t width, const spk_tensor *frequencies) {
    return width % 2 == 0 && frequencies->columns <= width / 2 &&
                   frequencies->columns <= SPK_MAX_TAIL_PAIRS
               ? NULL
               : "a head must be whole pairs, with one for each of up to SPK_MAX_TAIL_PAIRS "
                 "frequencies";
}

SHAPE_CHECK(check_tail_rope) {
    uint32_t width = parameters->tail_rope.head_width;
    if (width == 0 || in[0]->columns % width != 0 || out[0]->columns != in[0]->columns) {
        return "x must be whole heads, and y as wide";
    }
    return check_tail(width, in[2]);
}

SHAPE_CHECK(check_compress) {
    uint64_t columns = in[0]->columns;
    uint64_t width = out[0]->columns;
    if ((columns != width && columns != 2 * width) || in[7]->columns != width) {
        return "the values must be one or two runs as wide as y and the weight";
    }
    if (in[1]->columns != columns || in[2]->columns != columns ||
        __builtin_popcount(in[2]->rows) != 1) {
        return "each value must have a gate, and a bias for each position of a block, which is a "
               "power of two";
    }
    if (in[6]->rows != SPK_PAGE_TOKENS || in[6]->columns != 2 * columns) {
        return "a page must keep the values and the gates of each of its positions";
    }
    return is_not_negative(parameters->compress.epsilon)
               ? check_tail(out[0]->columns, in[8])
               : "epsilon must be finite and not negative";
}

SHAPE_CHECK(check_compressed_attention) {
    uint32_t width = in[1]->columns;
    uint32_t block = parameters->compressed_attention.block;
    if (in[0]->columns != (uint64_t)width * in[7]->columns || out[0]->columns != in[0]->columns) {
        return "q and y must have a head as wide as k for each sink";
    }
    if (in[6]->rows != SPK_PAGE_TOKENS || in[6]->columns != width ||
        parameters->compressed_attention.window == 0) {
        return "there must be a window, whose pages have a k for each position";
    }
    if (block ? !in[8] || !in[9] || !in[10] || __builtin_popcount(block) != 1
              : in[8] || in[9] || in[10] || in[11]) {
        return "compressed rows, their table and their pages must come together, and with a block "
               "that is a power of two";
    }
    if (block && (in[8]->columns != width || in[10]->columns != width ||
                  in[10]->rows != (SPK_PAGE_TOKENS - 1) / block + 1)) {
        return "compressed rows must be as wide as k, and a page must have one for each block";
    }
    return isfinite(parameters->compressed_attention.scale) &&
                   is_not_negative(parameters->compressed_attention.epsilon)
               ? check_tail(width, in[2])
               : "the scale and epsilon must be finite, and epsilon not negative";
}

SHAPE_CHECK(check_hash_route) {
    uint32_t used = in[2]->columns;
    if (used > in[0]->columns || in[0]->columns > 1U << 24) {
        return "no more experts can be used than there are, and a float must hold their number";
    }
    if (out[0]->columns != used || out[1]->columns != used) {
        return "experts and weights must be as wide as the table";
    }
    return isfinite(parameters->hash_route.scale) ? NULL : "the scale must be finite";
}

SHAPE_CHECK(check_mean_squares) {
    (void)in;
    (void)out;
    const float *scales = parameters->mean_squares.scales;
    return is_not_negative(scales[0]) && is_not_negative(scales[1])
               ? NULL
               : "the scales must be finite and not negative";
}

SHAPE_CHECK(check_norm_by) {
    for (int part = 0; part < 2; part++) {
        if (in[3 + part]->columns != in[part]->columns || out[part]->columns != in[part]->columns) {
            return "q and k must each be as wide as its weight and its result";
        }
    }
    return is_not_negative(parameters->norm_by.epsilon) ? NULL
                                                        : "epsilon must be finite and not negative";
}

SHAPE_CHECK(check_scan) {
    uint32_t heads = in[7]->rows;
    uint32_t values = out[0]->columns;
    for (int place = 1; place <= 4; place++) {
        if (in[place]->columns != heads) {
            return "steps, decay, step_bias and skip must have a column for each head";
        }
    }
    if (values % heads != 0 || in[7]->columns % (values / heads) != 0) {
        return "the state must hold a row for each element of each head of y";
    }
    uint64_t both = 2 * (uint64_t)(in[7]->columns / (values / heads));
    uint32_t rest = in[0]->columns - values;
    if (in[0]->columns <= values || rest % both != 0 || heads % (rest / both) != 0) {
        return "x must hold the values, and a key and a query for each of some equal groups of "
               "heads";
    }
    return check_journal(in + 8, (uint64_t)values + heads + rest / 2);
}

SHAPE_CHECK(check_full_attention) {
    uint32_t width = parameters->full_attention.head_width;
    uint64_t run = 2 * (uint64_t)parameters->full_attention.pairs;
    if (width == 0 || in[0]->columns % width != 0 || in[1]->columns != in[0]->columns ||
        in[2]->columns != in[0]->columns) {
        return "q, k and v must be the same whole heads";
    }
    if (in[4] ? run == 0 || width % run != 0 || in[4]->columns != width : run != 0) {
        return "turns must be as wide as a head, and come with pairs that divide it";
    }
    return isfinite(parameters->full_attention.scale) ? check_copied_width(in, out, parameters)
                                                      : "the scale must be finite";
}

SHAPE_CHECK(check_join_rows) {
    return out[0]->columns == (uint64_t)in[0]->columns * in[1]->columns
               ? NULL
               : "y must have a run as wide as x for each of its rows";
}

SHAPE_CHECK(check_replace_rows) {
    return in[0]->columns == in[2]->columns ? check_copied_width(in, out, parameters)
                                            : "the others must be as wide as x";
}

SHAPE_CHECK(check_clamp) {
    if ((in[1] && in[1]->columns != in[0]->columns) ||
        (in[2] && in[2]->columns != in[0]->columns)) {
        return "the centres and the factors must be as wide as x";
    }
    return parameters->clamp.low <= parameters->clamp.high ? check_copied_width(in, out, parameters)
                                                           : "low must be at most high";
}

/* clang-format off */
#define OPERAND(label, what, extent, width) \
    .name = (label), .kind = SPK_KIND_##what, .rows = SPK_ROWS_##extent, .columns = (width)
#define NEEDS(...) {OPERAND(__VA_ARGS__)}
#define TAKES(...) {OPERAND(__VA_ARGS__), .optional = true}
#define TAKES_WITH(bit, ...) {OPERAND(__VA_ARGS__), .optional = true, .feature = SPK_FEATURE_##bit}
#define PICKS(what, label, width) {OPERAND(label, INTEGERS, SAME, width), .picks = SPK_PICKS_##what}
#define MAY_PICK_SAFELY(bit, label, width) {OPERAND(label, INTEGERS, SAME, width), .optional = true, \
                                            .picks = SPK_PICKS_SAFELY, .feature = SPK_FEATURE_##bit}
#define ROWS(label) NEEDS(label, FLOATS, SAME, 0)
#define POSITIONS NEEDS("positions", INTEGERS, TOKENS, 1)
#define PAGES POSITIONS, NEEDS("table_rows", INTEGERS, TOKENS, 1), \
              NEEDS("page_table", INTEGERS, FIXED, 0)
#define SPANS NEEDS("spans", INTEGERS, SEQUENCES, 3)
#define SPANS_AND_STATE SPANS, NEEDS("targets", INTEGERS, TOKENS, 1), NEEDS("state", STATE, ANY, 0), \
                        TAKES_WITH(REPLAY, "replays", INTEGERS, SEQUENCES, 0), \
                        TAKES_WITH(REPLAY, "entries", INTEGERS, TOKENS, 1), \
                        TAKES_WITH(REPLAY, "journal", STATE, ANY, 0)
#define PER_TOKEN_RESULT {NEEDS("y", FLOATS, TOKENS, 0)}
#define VALUE(label) {label, .greatest = UINT32_MAX}
#define VALUE_WITH(bit, label) {label, .greatest = UINT32_MAX, .feature = SPK_FEATURE_##bit}

static const spk_op_rule rules[] = {
    [SPK_OP_EMBED] = {"embed", check_copied_width,
        .inputs = {NEEDS("table", MATRIX, ANY, 0), PICKS(ROWS, "ids", 1)}, .outputs = {ROWS("y")}},
    [SPK_OP_RMS_NORM] = {"rms_norm", check_rms_norm,
        .inputs = {ROWS("x"), NEEDS("weight", CONSTANT, ONE, 0)}, .outputs = {ROWS("y")},
        .parameters = {VALUE("epsilon"), VALUE_WITH(STREAMS, "run")}},
    [SPK_OP_MATMUL] = {"matmul", check_matmul,
        .inputs = {NEEDS("weight", MATRIX, ANY, 0), ROWS("x"), TAKES("bias", CONSTANT, ONE, 0),
                   TAKES("scale", CONSTANT, ONE, 1)},
        .outputs = {ROWS("y")},
        .parameters = {{"fp4_inputs", .greatest = 1, .feature = SPK_FEATURE_FP4_INPUTS}}},
    [SPK_OP_ROPE] = {"rope", check_rope,
        .inputs = {ROWS("x"), POSITIONS, NEEDS("frequencies", CONSTANT, ONE, 0),
                   MAY_PICK_SAFELY(TOWERS, "offsets", 3)},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("head_width"), VALUE("scale"), VALUE_WITH(TOWERS, "sections[0]"),
                       VALUE_WITH(TOWERS, "sections[1]")}},
    [SPK_OP_ATTENTION] = {"attention", check_attention,
        .inputs = {ROWS("q"), TAKES("k", FLOATS, SAME, 0), TAKES("v", FLOATS, SAME, 0), PAGES,
                   NEEDS("cache", CACHE, ANY, 0), TAKES_WITH(SINKS, "sinks", CONSTANT, ONE, 0),
                   MAY_PICK_SAFELY(SPARSE, "blocks", 0),
                   TAKES_WITH(TOWERS, "aheads", INTEGERS, TOKENS, 1)},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("scale"), VALUE_WITH(WINDOW, "window"),
                       {"reads_only", .greatest = 1, .feature = SPK_FEATURE_SHARED_CACHE},
                       VALUE_WITH(SPARSE, "block")},
        .check_indices = spk_check_pages},
    [SPK_OP_GATE] = {"gate", check_gate,
        .inputs = {ROWS("gate"), ROWS("x")}, .outputs = {ROWS("y")},
        .parameters = {{"activation", .greatest = SPK_ACTIVATION_RELU,
                        .plain = SPK_ACTIVATION_SIGMOID, .feature = SPK_FEATURE_GATES,
                        .last_feature = SPK_FEATURE_MAMBA},
                       VALUE_WITH(GATES, "limit"), VALUE_WITH(GATES, "offset")}},
    [SPK_OP_ADD] = {"add", check_add, .inputs = {ROWS("a"), ROWS("b")}, .outputs = {ROWS("y")}},
    [SPK_OP_SELECT_ROWS] = {"select_rows", check_copied_width,
        .inputs = {NEEDS("x", FLOATS, ANY, 0), PICKS(ROWS, "rows", 1)}, .outputs = {ROWS("y")}},
    [SPK_OP_TOP_K] = {"top_k", check_top_k,
        .inputs = {ROWS("logits"), TAKES("bias_spans", INTEGERS, SAME, 2),
                   TAKES("bias_ids", INTEGERS, FIXED, 1), TAKES("bias_values", FLOATS, FIXED, 1)},
        .outputs = {PICKS(COLUMNS, "ids", 0), ROWS("values"), NEEDS("log_sum", FLOATS, SAME, 1)},
        .check_indices = spk_check_bias_spans},
    [SPK_OP_CONCAT] = {"concat", check_concat,
        .inputs = {ROWS("a"), ROWS("b")}, .outputs = {ROWS("y")}},
    [SPK_OP_ROUTE] = {"route", check_route,
        .inputs = {ROWS("logits"), TAKES_WITH(SCORES, "bias", CONSTANT, ONE, 0)},
        .outputs = {PICKS(COLUMNS, "experts", 0), ROWS("weights")},
        .parameters = {{"normalize", .greatest = 1},
                       {"scoring", .greatest = SPK_SCORING_SQRT_SOFTPLUS,
                        .feature = SPK_FEATURE_SCORES},
                       VALUE_WITH(SCORES, "scale"), VALUE_WITH(SCORES, "groups"),
                       VALUE_WITH(SCORES, "groups_used")}},
    [SPK_OP_EXPERT_MATMUL] = {"expert_matmul", check_expert_matmul,
        .inputs = {NEEDS("weight", EXPERTS, ANY, 0), ROWS("x"),
                   {OPERAND("experts", INTEGERS, SAME, 0), .optional = true,
                    .picks = SPK_PICKS_PLANES},
                   TAKES("scales", CONSTANT, ONE, 0),
                   TAKES_WITH(EXPERT_BIAS, "biases", CONSTANT, ANY, 0)},
        .outputs = {ROWS("y")},
        .parameters = {{"grouped", .greatest = 1, .feature = SPK_FEATURE_GROUPS},
                       {"fp4_inputs", .greatest = 1, .feature = SPK_FEATURE_FP4_INPUTS},
                       VALUE_WITH(EXPERT_RANGES, "total"), VALUE_WITH(EXPERT_RANGES, "first")}},
    [SPK_OP_EXPERT_SUM] = {"expert_sum", check_expert_sum,
        .inputs = {ROWS("x"), ROWS("weights")}, .outputs = {ROWS("y")}},
    [SPK_OP_CONVOLUTION] = {"convolution", check_convolution,
        .inputs = {ROWS("x"), NEEDS("kernel", CONSTANT, ANY, 0), SPANS_AND_STATE,
                   TAKES_WITH(MAMBA, "bias", CONSTANT, ONE, 0)},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE_WITH(CONVOLUTIONS, "gap"),
                       {"linear", .greatest = 1, .feature = SPK_FEATURE_CONVOLUTIONS}},
        .check_indices = spk_check_state_spans},
    [SPK_OP_DELTA_RULE] = {"delta_rule", check_delta_rule,
        .inputs = {ROWS("x"), ROWS("alpha"), ROWS("beta"), NEEDS("decay", CONSTANT, ONE, 0),
                   NEEDS("alpha_bias", CONSTANT, ONE, 0), SPANS_AND_STATE},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("key_heads"), VALUE("key_width"), VALUE("value_run"), VALUE("epsilon"),
                       {"per_channel", .greatest = 1, .feature = SPK_FEATURE_CHANNEL_DECAY},
                       VALUE_WITH(CHANNEL_DECAY, "floor")},
        .check_indices = spk_check_state_spans},
    [SPK_OP_ALL_REDUCE] = {"all_reduce", check_copied_width,
        .inputs = {ROWS("x")}, .outputs = {ROWS("y")},
        .parameters = {{"bf16", .greatest = 1, .feature = SPK_FEATURE_BF16_SUMS}}},
    [SPK_OP_SCALE] = {"scale", check_scale,
        .inputs = {ROWS("x")}, .outputs = {ROWS("y")},
        .parameters = {VALUE("factor"), VALUE("cap")}, .feature = SPK_FEATURE_SCALE},
    [SPK_OP_SELECT_COLUMNS] = {"select_columns", check_select_columns,
        .inputs = {ROWS("x")}, .outputs = {ROWS("y")},
        .parameters = {VALUE("first")}, .feature = SPK_FEATURE_SELECT_COLUMNS},
    [SPK_OP_READ_STREAMS] = {"read_streams", check_read_streams,
        .inputs = {ROWS("x"), ROWS("gates")}, .outputs = {ROWS("y")},
        .parameters = {VALUE("scale")}, .feature = SPK_FEATURE_STREAMS},
    [SPK_OP_WRITE_STREAMS] = {"write_streams", check_write_streams,
        .inputs = {ROWS("x"), TAKES("gates", FLOATS, SAME, 0), TAKES("streams", FLOATS, SAME, 0)},
        .outputs = {ROWS("y")},
        .parameters = {VALUE("scale"), VALUE("gate_scale")}, .feature = SPK_FEATURE_STREAMS},
    [SPK_OP_MATCH_STREAMS] = {"match_streams", check_read_streams,
        .inputs = {ROWS("a"), ROWS("b")}, .outputs = {ROWS("y")},
        .parameters = {VALUE("scale")}, .feature = SPK_FEATURE_STREAMS},
    [SPK_OP_SELECT_BLOCKS] = {"select_blocks", check_select_blocks,
        .inputs = {ROWS("q"), ROWS("k"), TAKES("weights", FLOATS, SAME, 0), PAGES,
                   NEEDS("keys", STATE, ANY, 0)},
        .outputs = {NEEDS("blocks", INTEGERS, TOKENS, 0)},
        .check_indices = spk_check_pages, .feature = SPK_FEATURE_SPARSE},
    [SPK_OP_BLOCK_CONVOLUTION] = {"block_convolution", check_block_convolution,
        .inputs = {ROWS("x"), ROWS("weights"), NEEDS("kernel", CONSTANT, ANY, 0),
                   NEEDS("table_rows", INTEGERS, TOKENS, 1)},
        .outputs = PER_TOKEN_RESULT, .feature = SPK_FEATURE_BLOCK_CONVOLUTION},
    [SPK_OP_LAYER_NORM] = {"layer_norm", check_layer_norm,
        .inputs = {ROWS("x"), NEEDS("weight", CONSTANT, ONE, 0), NEEDS("bias", CONSTANT, ONE, 0)},
        .outputs = {ROWS("y")},
        .parameters = {VALUE("epsilon")}, .feature = SPK_FEATURE_ENCODERS},
    [SPK_OP_GELU] = {"gelu", check_copied_width,
        .inputs = {ROWS("x")}, .outputs = {ROWS("y")},
        .parameters = {{"by_tanh", .greatest = 1, .feature = SPK_FEATURE_TOWERS}},
        .feature = SPK_FEATURE_ENCODERS},
    [SPK_OP_GATED_POOL] = {"gated_pool", check_gated_pool,
        .inputs = {ROWS("x"), NEEDS("biases", CONSTANT, ANY, 0), SPANS_AND_STATE},
        .outputs = PER_TOKEN_RESULT,
        .check_indices = spk_check_state_spans, .feature = SPK_FEATURE_GATED_POOL},
    [SPK_OP_COLLAPSE_STREAMS] = {"collapse_streams", check_collapse_streams,
        .inputs = {ROWS("x"), ROWS("logits"), NEEDS("scales", CONSTANT, ONE, 0),
                   NEEDS("biases", CONSTANT, ONE, 0)},
        .outputs = {ROWS("y"), TAKES("mixes", FLOATS, SAME, 0)},
        .parameters = {VALUE("norm_epsilon"), VALUE("epsilon"), VALUE("iterations")},
        .feature = SPK_FEATURE_SINKHORN},
    [SPK_OP_MIX_STREAMS] = {"mix_streams", check_mix_streams,
        .inputs = {ROWS("x"), ROWS("mixes"), ROWS("streams")}, .outputs = {ROWS("y")},
        .feature = SPK_FEATURE_SINKHORN},
    [SPK_OP_TAIL_ROPE] = {"tail_rope", check_tail_rope,
        .inputs = {ROWS("x"), POSITIONS, NEEDS("frequencies", CONSTANT, ONE, 0)},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("head_width")}, .feature = SPK_FEATURE_COMPRESSION},
    [SPK_OP_COMPRESS] = {"compress", check_compress,
        .inputs = {ROWS("values"), ROWS("gates"), NEEDS("biases", CONSTANT, ANY, 0), PAGES,
                   NEEDS("kept", STATE, ANY, 0), NEEDS("weight", CONSTANT, ONE, 0),
                   NEEDS("frequencies", CONSTANT, ONE, 0)},
        .outputs = PER_TOKEN_RESULT, .parameters = {VALUE("epsilon")},
        .check_indices = spk_check_pages, .feature = SPK_FEATURE_COMPRESSION},
    [SPK_OP_COMPRESSED_ATTENTION] = {"compressed_attention", check_compressed_attention,
        .inputs = {ROWS("q"), ROWS("k"), NEEDS("frequencies", CONSTANT, ONE, 0), PAGES,
                   NEEDS("near", HALF_STATE, ANY, 0), NEEDS("sinks", CONSTANT, ONE, 0),
                   TAKES("compressed", FLOATS, SAME, 0), TAKES("far_table", INTEGERS, FIXED, 0),
                   TAKES("far", HALF_STATE, ANY, 0),
                   {OPERAND("blocks", INTEGERS, SAME, 0), .optional = true,
                    .picks = SPK_PICKS_SAFELY}},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("scale"), VALUE("window"), VALUE("epsilon"), VALUE("block")},
        .check_indices = spk_check_both_pages, .feature = SPK_FEATURE_COMPRESSION},
    [SPK_OP_HASH_ROUTE] = {"hash_route", check_hash_route,
        .inputs = {ROWS("logits"), PICKS(SAFELY, "ids", 1), NEEDS("table", CONSTANT, ANY, 0)},
        .outputs = {PICKS(COLUMNS, "experts", 0), ROWS("weights")},
        .parameters = {VALUE("scale")}, .feature = SPK_FEATURE_COMPRESSION},
    [SPK_OP_MEAN_SQUARES] = {"mean_squares", check_mean_squares,
        .inputs = {ROWS("q"), ROWS("k")}, .outputs = {NEEDS("y", FLOATS, SAME, 2)},
        .parameters = {VALUE("q_scale"), VALUE("k_scale")}, .feature = SPK_FEATURE_WIDE_NORMS},
    [SPK_OP_NORM_BY] = {"norm_by", check_norm_by,
        .inputs = {ROWS("q"), ROWS("k"), NEEDS("means", FLOATS, SAME, 2),
                   NEEDS("q_weight", CONSTANT, ONE, 0), NEEDS("k_weight", CONSTANT, ONE, 0)},
        .outputs = {ROWS("q_normed"), ROWS("k_normed")},
        .parameters = {VALUE("epsilon")}, .feature = SPK_FEATURE_WIDE_NORMS},
    [SPK_OP_SCAN] = {"scan", check_scan,
        .inputs = {ROWS("x"), ROWS("steps"), NEEDS("decay", CONSTANT, ONE, 0),
                   NEEDS("step_bias", CONSTANT, ONE, 0), NEEDS("skip", CONSTANT, ONE, 0),
                   SPANS_AND_STATE},
        .outputs = PER_TOKEN_RESULT,
        .check_indices = spk_check_state_spans, .feature = SPK_FEATURE_MAMBA},
    [SPK_OP_FULL_ATTENTION] = {"full_attention", check_full_attention,
        .inputs = {ROWS("q"), ROWS("k"), ROWS("v"), SPANS,
                   TAKES_WITH(TOWERS, "turns", FLOATS, SAME, 0)},
        .outputs = PER_TOKEN_RESULT,
        .parameters = {VALUE("head_width"), VALUE("scale"), VALUE_WITH(TOWERS, "pairs")},
        .check_indices = spk_check_spans, .feature = SPK_FEATURE_ENCODERS},
    [SPK_OP_JOIN_ROWS] = {"join_rows", check_join_rows,
        .inputs = {NEEDS("x", FLOATS, ANY, 0), PICKS(ROWS, "rows", 0)}, .outputs = {ROWS("y")},
        .feature = SPK_FEATURE_TOWERS},
    [SPK_OP_REPLACE_ROWS] = {"replace_rows", check_replace_rows,
        .inputs = {NEEDS("others", FLOATS, FIXED, 0), PICKS(SAFELY, "rows", 1), ROWS("x")},
        .outputs = {ROWS("y")}, .feature = SPK_FEATURE_TOWERS},
    [SPK_OP_CLAMP] = {"clamp", check_clamp,
        .inputs = {ROWS("x"), TAKES("centres", CONSTANT, ONE, 0), TAKES("factors", CONSTANT, ONE, 0)},
        .outputs = {ROWS("y")},
        .parameters = {VALUE("low"), VALUE("high")}, .feature = SPK_FEATURE_TOWERS},
    [SPK_OP_SUM_ROWS] = {"sum_rows", check_copied_width,
        .inputs = {NEEDS("x", FLOATS, TOKENS, 0), SPANS},
        .outputs = {NEEDS("y", FLOATS, SEQUENCES, 0)},
        .check_indices = spk_check_spans, .feature = SPK_FEATURE_ENCODERS},
};
/* clang-format on */

/* By the number of the feature's bit. */
static const struct {
    const char *key;
    const char *name;
} features[] = {
    {"window", "sliding windows"},
    {"sinks", "attention sinks"},
    {"shared_cache", "shared KV caches"},
    {"expert_bias", "biases in experts"},
    {"gates", "GELU and clamped gates"},
    {"scale", "the scale op"},
    {"select_columns", "the select_columns op"},
    {"q2_0", "the weight type Q2_0"},
    {"streams", "hyper-connections"},
    {"sparse", "sparse attention"},
    {"convolutions", "dilated and linear convolutions"},
    {"fp8", "weights in FP8"},
    {"replay", "the replay of recurrent state"},
    {"pieces", "several prompts in one submit"},
    {"int4", "the INT4 weight types"},
    {"block_convolution", "the block_convolution op"},
    {"encoders", "the ops of text encoders"},
    {"scores", "routing by sigmoid and softplus scores"},
    {"latent", "latent attention"},
    {"groups", "grouped matrices"},
    {"channel_decay", "a decay for each channel"},
    {"gated_pool", "the gated_pool op"},
    {"sinkhorn", "hyper-connections mixed by Sinkhorn's iteration"},
    {"compression", "compressed attention"},
    {"wide_norms", "norms over all heads"},
    {"mamba", "Mamba2 and ReLU"},
    {"towers", "the ops of vision towers"},
    {"fp4_inputs", "weights that were calibrated for FP4 inputs"},
    {"bf16_sums", "sums of BF16 parts"},
    {"expert_ranges", "a rank's range of whole experts"},
};

const spk_op_rule *spk_op_rule_of(uint32_t op) {
    return op < sizeof rules / sizeof rules[0] && rules[op].name ? &rules[op] : NULL;
}

const char *spk_op_name(uint32_t op) {
    const spk_op_rule *rule = spk_op_rule_of(op);
    return rule ? rule->name : NULL;
}

uint64_t spk_known_features(void) {
    return (UINT64_C(1) << sizeof features / sizeof features[0]) - 1;
}

const char *spk_feature_name(uint64_t bits) {
    bits &= spk_known_features();
    return bits ? features[__builtin_ctzll(bits)].name : "an unknown feature";
}

const char *spk_feature_key(uint64_t bits) {
    bits &= spk_known_features();
    return bits ? features[__builtin_ctzll(bits)].key : "unknown";
}
