/* Cuts every weight of a model for one rank after another. */
#include "core/graph/shard.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#define LEAST_UNIT 32U /* the block in which activations are quantized */
#define WIDE_UNIT 128U /* kinder to kernels' tiles, where there are plenty */
#define VOCABULARY_UNIT 64U

/* Each of these has an account of its own of who is owed spare units. */
typedef enum part {
    HEADS,
    DELTA_HEADS,
    DENSE,
    EXPERTS,
    VOCABULARY,
    PARTS
} part;

static const char *const part_names[PARTS] = {"KV heads", "recurrent key heads",
                                              "feed-forward columns", "expert columns",
                                              "vocabulary tokens"};

/* The first failure is kept in `status`; after it slices are NULL. */
typedef struct cutter {
    spk_arena *arena;
    const spk_shape *shape;
    uint32_t rank;
    uint32_t count;
    double shares[SPK_MAX_RANKS]; /* they add up to 1 */
    double owed[PARTS][SPK_MAX_RANKS];
    spk_status status;
    spk_error *error;
} cutter;

static void *allocate(cutter *state, size_t count, size_t size) {
    void *memory = state->status == SPK_OK ? spk_arena_allocate(state->arena, count, size) : NULL;
    if (!memory && state->status == SPK_OK) {
        state->status = spk_fail_memory(state->error, "the model's shards");
    }
    return memory;
}

/* This rank's run of `total` items. Every rank gets a unit, and the rest go one at a time to
 * whoever is owed most. */
static spk_range divide(cutter *state, part what, uint32_t total, uint32_t unit) {
    uint32_t units = (total + unit - 1) / unit;
    if (units < state->count) {
        if (state->status == SPK_OK) {
            state->status = spk_fail(state->error, SPK_ERROR_UNSUPPORTED,
                                     "the model's %u %s divide into only %u parts of whole "
                                     "quantization blocks, too few for %u devices",
                                     total, part_names[what], units, state->count);
        }
        return (spk_range){0, total};
    }
    double *owed = state->owed[what];
    uint32_t given[SPK_MAX_RANKS] = {0};
    for (uint32_t r = 0; r < state->count; r++) {
        owed[r] = (what == VOCABULARY ? 0 : owed[r]) + units * state->shares[r] - 1;
        given[r] = 1;
    }
    for (uint32_t left = units - state->count; left > 0; left--) {
        uint32_t most = 0;
        for (uint32_t r = 1; r < state->count; r++) {
            most = owed[r] > owed[most] ? r : most;
        }
        owed[most]--;
        given[most]++;
    }
    uint32_t first = 0;
    for (uint32_t r = 0; r < state->rank; r++) {
        first += given[r] * unit;
    }
    return (spk_range){first, SPK_MIN(given[state->rank] * unit, total - first)};
}

static uint32_t block_of(const spk_projection *projection) {
    return spk_format_of(projection->matrix->type)->block_elements;
}

/* The fewest items of this many columns that end on a block's edge. */
static uint32_t items_in_blocks(const spk_projection *projection, uint32_t columns) {
    uint32_t items = 1;
    while (items * columns % block_of(projection) != 0) {
        items++;
    }
    return items;
}

/* A copy of the ranges, counted in elements when each of their items is `width` wide. */
static spk_ranges scaled(cutter *state, const spk_range *items, uint32_t count, uint32_t width) {
    spk_range *copy = allocate(state, count, sizeof *copy);
    for (uint32_t i = 0; copy && i < count; i++) {
        copy[i] = (spk_range){items[i].first * width, items[i].count * width};
    }
    return (spk_ranges){copy, copy ? count : 0};
}

static const spk_weight *slice(cutter *state, const spk_weight *whole, spk_ranges rows,
                               spk_ranges columns) {
    spk_weight *made = whole ? allocate(state, 1, sizeof *made) : NULL;
    if (made) {
        *made = spk_weight_slice(whole, rows, columns);
    }
    return made;
}

static void cut_rows(cutter *state, spk_projection *projection, spk_ranges rows) {
    projection->matrix = slice(state, projection->matrix, rows, (spk_ranges){0});
    projection->bias = slice(state, projection->bias, (spk_ranges){0}, rows);
}

/* The ranks' results are summed, so only the first adds the bias. */
static void cut_columns(cutter *state, spk_projection *projection, spk_ranges columns) {
    projection->matrix = slice(state, projection->matrix, (spk_ranges){0}, columns);
    projection->bias = state->rank == 0 ? projection->bias : NULL;
}

static void cut_attention(cutter *state, spk_attention_weights *weights) {
    const spk_shape *shape = state->shape;
    uint32_t group_width = shape->heads / shape->kv_heads * shape->head_width;
    spk_range groups =
        divide(state, HEADS, shape->kv_heads, items_in_blocks(&weights->output, group_width));
    spk_ranges queries = scaled(state, &groups, 1, group_width);
    spk_ranges keys = scaled(state, &groups, 1, shape->head_width);
    cut_rows(state, &weights->query, queries);
    cut_rows(state, &weights->gate, queries);
    cut_rows(state, &weights->key, keys);
    cut_rows(state, &weights->value, keys);
    cut_columns(state, &weights->output, queries);
}

/* A rank takes some key heads and their value heads: one run of those, or one in each tile. */
static void cut_delta(cutter *state, spk_delta_weights *weights) {
    const spk_shape *shape = state->shape;
    uint32_t key_heads = shape->delta.key_heads;
    uint32_t key_width = shape->delta.key_width;
    uint32_t value_width = shape->delta.value_width;
    uint32_t repeats = shape->delta.value_heads / key_heads;
    uint32_t tiles = shape->delta.tiled ? repeats : 1;
    uint32_t run = repeats / tiles;
    uint32_t unit = items_in_blocks(&weights->output, run * value_width);
    spk_range keys = divide(state, DELTA_HEADS, key_heads,
                            tiles > 1 && key_heads % unit != 0 ? key_heads : unit);
    spk_range *heads = allocate(state, tiles, sizeof *heads);
    spk_range *channels = allocate(state, tiles + 2, sizeof *channels);
    if (!heads || !channels) {
        return;
    }
    channels[0] = (spk_range){keys.first * key_width, keys.count * key_width};
    channels[1] = (spk_range){(key_heads + keys.first) * key_width, keys.count * key_width};
    for (uint32_t tile = 0; tile < tiles; tile++) {
        heads[tile] = (spk_range){(tile * key_heads + keys.first) * run, keys.count * run};
        channels[2 + tile] =
            (spk_range){2 * key_heads * key_width + heads[tile].first * value_width,
                        heads[tile].count * value_width};
    }
    spk_ranges by_head = {heads, tiles};
    spk_ranges by_channel = {channels, tiles + 2};
    spk_ranges values = scaled(state, heads, tiles, value_width);
    cut_rows(state, &weights->mixed, by_channel);
    cut_rows(state, &weights->gate, values);
    cut_rows(state, &weights->alpha, by_head);
    cut_rows(state, &weights->beta, by_head);
    cut_columns(state, &weights->output, values);
    weights->kernel = slice(state, weights->kernel, by_channel, (spk_ranges){0});
    weights->decay = slice(state, weights->decay, (spk_ranges){0}, by_head);
    weights->alpha_bias = slice(state, weights->alpha_bias, (spk_ranges){0}, by_head);
}

static void cut_feed_forward(cutter *state, part what, spk_feed_forward *weights) {
    if (!weights->down.matrix) {
        return;
    }
    uint32_t hidden = weights->down.matrix->columns;
    uint32_t unit = hidden >= 16 * WIDE_UNIT * state->count ? WIDE_UNIT : LEAST_UNIT;
    spk_range own = divide(state, what, hidden, SPK_MAX(unit, block_of(&weights->down)));
    spk_ranges ranges = scaled(state, &own, 1, 1);
    cut_rows(state, &weights->gate, ranges);
    cut_rows(state, &weights->up, ranges);
    cut_columns(state, &weights->down, ranges);
}

static void cut_layer(cutter *state, spk_layer *layer) {
    if (layer->recurrent) {
        cut_delta(state, &layer->delta);
    } else {
        cut_attention(state, &layer->attention);
    }
    cut_feed_forward(state, DENSE, &layer->dense);
    cut_feed_forward(state, EXPERTS, &layer->experts);
}

/* A table that the shard has already cut is not cut again, so that it stays one weight. */
static spk_projection cut_table(cutter *state, spk_projection table, const spk_model *shard) {
    const spk_weight *known[] = {shard->embedding, shard->head.matrix};
    const spk_weight *whole = table.matrix;
    spk_range own = divide(state, VOCABULARY, whole->rows, VOCABULARY_UNIT);
    cut_rows(state, &table, scaled(state, &own, 1, 1));
    for (size_t i = 0; i < SPK_COUNT(known); i++) {
        table.matrix = known[i] && known[i]->whole == whole ? known[i] : table.matrix;
    }
    return table;
}

static void cut_model(cutter *state, const spk_model *whole, const spk_projection *draft_head,
                      spk_shard *shard) {
    spk_model *model = &shard->model;
    *model = *whole;
    model->is_shard = true;
    model->embedding = cut_table(state, (spk_projection){.matrix = whole->embedding}, model).matrix;
    model->head = cut_table(state, whole->head, model);
    model->layers = allocate(state, whole->shape.layers, sizeof *model->layers);
    for (uint32_t i = 0; model->layers && i < whole->shape.layers; i++) {
        model->layers[i] = whole->layers[i];
        cut_layer(state, &model->layers[i]);
    }
    spk_mtp_block *mtp = draft_head ? allocate(state, 1, sizeof *mtp) : NULL;
    if (mtp) {
        *mtp = *whole->mtp;
        mtp->embedding = cut_table(state, (spk_projection){.matrix = mtp->embedding}, model).matrix;
        shard->draft_head = cut_table(state, *draft_head, model);
        cut_layer(state, &mtp->layer);
        model->mtp = mtp;
    }
}

spk_status spk_shard_model(const spk_model *model, const spk_projection *draft_head,
                           const double *shares, uint32_t count, spk_sharding *sharding,
                           spk_error *error) {
    cutter first = {
        .arena = &sharding->arena, .shape = &model->shape, .count = count, .error = error};
    double sum = 0;
    for (uint32_t r = 0; r < count; r++) {
        sum += shares[r];
    }
    for (uint32_t r = 0; r < count; r++) {
        first.shares[r] = shares[r] / sum;
    }
    sharding->shards = allocate(&first, count, sizeof *sharding->shards);
    sharding->count = count;
    for (uint32_t r = 0; sharding->shards && r < count; r++) {
        cutter state = first;
        state.rank = r;
        cut_model(&state, model, draft_head, &sharding->shards[r]);
        SPK_TRY(state.status);
    }
    return first.status;
}
