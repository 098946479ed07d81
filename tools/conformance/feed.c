/* The recipes for inputs. */
#include "tools/conformance/feed.h"

#include "loader/base/array.h"

#include <math.h>
#include <string.h>

/* Few values of one magnitude survive rounding to 8 bits, and each meets single weights. */
static void make_sparse(spk_dice *dice, float deviation, float *row, uint32_t columns) {
    uint32_t count = spk_dice_between(dice, 0, 4);
    memset(row, 0, columns * sizeof *row);
    for (uint32_t index = 0; index < count; index++) {
        float size = deviation * sqrtf((float)columns / (float)count);
        uint32_t column =
            spk_dice_one_in(dice, 8) ? columns - 1 : spk_dice_between(dice, 0, columns - 1);
        row[column] = spk_dice_one_in(dice, 2) ? size : -size;
    }
}

static void make_awkward(spk_dice *dice, float *row, uint32_t columns) {
    uint32_t kind = spk_dice_between(dice, 0, 11);
    for (uint32_t column = 0; column < columns; column++) {
        if (kind == 0) {
            row[column] = 1;
        } else if (kind == 1) {
            row[column] = (float)column / 4096;
        } else if (kind == 2 && column < columns - columns / 8 - 1) {
            row[column] = -INFINITY;
        } else if (kind == 3 || kind == 4) {
            row[column] += kind == 3 ? 200 : -200;
        }
    }
    if (kind == 5) {
        row[spk_dice_between(dice, 0, columns - 1)] = NAN;
    }
}

static void make_near_fp4(spk_dice *dice, float *row, uint32_t columns) {
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    int row_exponent = (int)spk_dice_between(dice, 0, 6) - 6;
    for (uint32_t first = 0; first < columns; first += 16) {
        int exponent = row_exponent + (int)spk_dice_between(dice, 0, 2);
        uint32_t greatest = first + spk_dice_between(dice, 0, 15);
        for (uint32_t column = first; column < first + 16; column++) {
            float size = column == greatest ? 6 : sizes[spk_dice_between(dice, 0, 7)];
            size *= 0.98F + 0.04F * spk_dice_uniform(dice);
            row[column] = copysignf(ldexpf(size, exponent), row[column]);
        }
    }
}

static void fill_floats(const spk_operand *operand, spk_dice *dice, float *row) {
    uint32_t columns = operand->tensor.columns;
    spk_feed feed = operand->feed;
    for (uint32_t column = 0; column < columns; column++) {
        float value = operand->mean + operand->deviation * spk_dice_normal(dice);
        if (feed == SPK_FEED_GRID || feed == SPK_FEED_LOGITS) {
            value = (float)(int)(value * 16) / 16;
        } else if (feed == SPK_FEED_WIDE && spk_dice_one_in(dice, 64)) {
            value = copysignf(120, value);
        } else if (feed == SPK_FEED_DECAY) {
            value = -4 * powf(1000, -spk_dice_uniform(dice));
        } else if (feed == SPK_FEED_FREQUENCIES) {
            bool turns = operand->bound == 0 || column < operand->bound;
            value = turns ? powf(1e6F, -(float)column / (float)columns) : 0;
        } else if (feed == SPK_FEED_OUTLIERS && (column == 5 || column + 40 == columns)) {
            value += copysignf(5 * operand->deviation, value);
        }
        row[column] = value;
    }
    if (feed == SPK_FEED_ACTIVATIONS && spk_dice_one_in(dice, 3)) {
        make_sparse(dice, operand->deviation, row, columns);
    } else if (feed == SPK_FEED_LOGITS) {
        make_awkward(dice, row, columns);
    } else if (feed == SPK_FEED_NEAR_FP4) {
        make_near_fp4(dice, row, columns);
    }
}

static void fill_distinct(spk_dice *dice, uint32_t bound, int32_t *row, uint32_t columns) {
    for (uint32_t column = 0; column < columns;) {
        uint32_t least = spk_dice_one_in(dice, 2) ? 0 : bound - 1;
        row[column] = (int32_t)spk_dice_between(dice, least, bound - 1);
        uint32_t earlier = 0;
        while (row[earlier] != row[column]) {
            earlier++;
        }
        column += earlier == column;
    }
}

static void fill_integers(const spk_operand *operand, spk_dice *dice, uint32_t number,
                          int32_t *row) {
    uint32_t bound = operand->bound;
    if (operand->feed == SPK_FEED_DISTINCT) {
        fill_distinct(dice, bound, row, operand->tensor.columns);
    } else if (operand->feed == SPK_FEED_BIAS_IDS) {
        uint32_t stride = bound / operand->tensor.rows;
        row[0] = (int32_t)(number * stride + spk_dice_between(dice, 0, stride - 1));
    } else if (operand->feed == SPK_FEED_BIAS_SPANS) {
        uint32_t first = spk_dice_between(dice, 0, bound - 1);
        row[0] = (int32_t)first;
        row[1] = spk_dice_one_in(dice, 3) ? 0 : (int32_t)spk_dice_between(dice, 1, bound - first);
    } else {
        for (uint32_t column = 0; column < operand->tensor.columns; column++) {
            uint32_t least = spk_dice_one_in(dice, 8) ? bound - 1 : 0;
            row[column] = (int32_t)spk_dice_between(dice, least, bound - 1);
        }
    }
}

void spk_feed_random(const spk_operand *operand, spk_dice *dice, uint32_t rows, void *data) {
    for (uint32_t row = 0; row < rows; row++) {
        size_t start = (size_t)row * operand->tensor.columns;
        if (operand->tensor.type == SPK_TYPE_F32) {
            fill_floats(operand, dice, (float *)data + start);
        } else {
            fill_integers(operand, dice, row, (int32_t *)data + start);
        }
    }
}

/* Which of a step's tokens gives output row `output`. */
static uint32_t token_of_output(const spk_traffic_step *step, uint32_t output) {
    if (step->phase == SPK_PHASE_PROMPT && step->run_count > 1) {
        uint32_t end = 0;
        for (uint32_t run = 0; run <= output; run++) {
            end += step->runs[run].count;
        }
        return end - 1;
    }
    return (output + 1) * step->tokens / step->outputs - 1;
}

/* Saves the state after the token that is kept, after the last, and after one more: each in any of
 * the lane's slots, its source included, but not in one that holds what was kept. `kept` counts
 * from the first of these tokens, and may lie outside them. */
static void choose_targets(spk_dice *dice, uint32_t lane_number, spk_lane *lane, int64_t kept,
                           int32_t *targets, uint32_t count) {
    int32_t order[SPK_TRAFFIC_SLOTS];
    spk_dice_order(dice, order, SPK_TRAFFIC_SLOTS);
    memset(targets, 0xFF, count * sizeof *targets);
    int64_t extra = spk_dice_one_in(dice, 2) ? (int64_t)spk_dice_between(dice, 0, count - 1) : -1;
    const int64_t tokens[SPK_TRAFFIC_SLOTS] = {kept, count - 1, extra};
    int used = 0;
    for (int index = 0; index < SPK_TRAFFIC_SLOTS; index++) {
        int64_t token = tokens[index];
        while (token >= 0 && token < count && targets[token] < 0) {
            int32_t slot = (int32_t)(lane_number * SPK_TRAFFIC_SLOTS) + order[used++];
            targets[token] = slot == lane->kept ? -1 : slot;
        }
    }
    if (kept >= 0 && kept < count) {
        lane->kept = targets[kept];
    }
    lane->source = targets[count - 1];
}

static bool is_among(int32_t entry, const int32_t *entries, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        if (entries[index] == entry) {
            return true;
        }
    }
    return false;
}

/* For a whole run. Saves the state after some of the tokens that are kept, or after none, and gives
 * entries to those that follow, kept or not. */
static void choose_entries(spk_dice *dice, const spk_traffic_run *run, spk_lane *lane,
                           int32_t *targets, int32_t *entries) {
    uint32_t replayed = 0;
    while (replayed < SPK_TRAFFIC_REPLAYS && lane->replays[replayed] >= 0) {
        replayed++;
    }
    uint32_t least = run->kept - SPK_MIN(run->kept, SPK_TRAFFIC_REPLAYS);
    least = SPK_MAX(least, (uint32_t)(replayed + run->kept > SPK_TRAFFIC_REPLAYS));
    uint32_t certain = spk_dice_one_in(dice, 2) ? least : spk_dice_between(dice, least, run->kept);
    int32_t order[SPK_TRAFFIC_ENTRIES];
    spk_dice_order(dice, order, SPK_TRAFFIC_ENTRIES);
    uint32_t end = SPK_MIN(run->count, certain + SPK_TRAFFIC_REPLAYS);
    for (uint32_t token = certain, next = 0; token < end; next++) {
        int32_t entry = (int32_t)(run->sequence * SPK_TRAFFIC_ENTRIES) + order[next];
        if (!is_among(entry, lane->replays, replayed)) {
            entries[token++] = entry;
        }
    }
    memset(targets, 0xFF, run->count * sizeof *targets);
    if (certain > 0) {
        uint32_t slot = spk_dice_between(dice, 0, SPK_TRAFFIC_SLOTS - 1);
        lane->source = (int32_t)(2 * run->sequence * SPK_TRAFFIC_SLOTS + slot);
        targets[certain - 1] = lane->source;
        memset(lane->replays, 0xFF, sizeof lane->replays);
        replayed = 0;
    }
    memcpy(lane->replays + replayed, entries + certain, (run->kept - certain) * sizeof *entries);
}

#define AHEAD_SPAN 41U

/* Adds the tokens of a run from `from` to before `to`. */
static void add_span(const spk_traffic_run *run, uint32_t from, uint32_t to, uint32_t side,
                     spk_dice *dice, spk_lane *lanes, spk_piece *piece) {
    spk_submit *submit = &piece->submit;
    uint32_t lane_number = 2 * run->sequence + side;
    spk_lane *lane = &lanes[lane_number];
    memcpy(piece->replays[submit->sequence_count], lane->replays, sizeof lane->replays);
    int32_t *span = piece->spans[submit->sequence_count++];
    span[0] = (int32_t)submit->token_count;
    span[1] = (int32_t)(to - from);
    span[2] = lane->source;
    int32_t *targets = &piece->targets[submit->token_count];
    int32_t *entries = &piece->entries[submit->token_count];
    memset(entries, 0xFF, (to - from) * sizeof *entries);
    if (run->journals && side == 0) {
        choose_entries(dice, run, lane, targets, entries);
    } else {
        choose_targets(dice, lane_number, lane, (int64_t)run->kept - 1 - from, targets, to - from);
        if (to == run->count) {
            lane->source = lane->kept;
            lane->kept = -1;
        }
    }
    for (uint32_t token = from; token < to; token++) {
        piece->positions[submit->token_count] = (int32_t)(run->position + token);
        piece->last_positions[submit->token_count] =
            (int32_t)(run->position + (submit->phase == SPK_PHASE_PROMPT ? token : to - 1));
        uint32_t span_number = (run->position + token) / AHEAD_SPAN;
        uint32_t span_end = SPK_MIN((span_number + 1) * AHEAD_SPAN - run->position, to);
        bool looks_ahead = submit->phase == SPK_PHASE_PROMPT && span_number % 3 != 2;
        piece->aheads[submit->token_count] = looks_ahead ? (int32_t)(span_end - 1 - token) : 0;
        piece->table_rows[submit->token_count++] = (int32_t)lane_number;
    }
    submit->length_bound = SPK_MAX(submit->length_bound, run->position + to);
}

void spk_feed_piece(const spk_traffic_step *step, uint32_t first, uint32_t count, uint32_t side,
                    spk_dice dice, spk_lane *lanes, spk_piece *piece) {
    piece->submit = (spk_submit){.size = sizeof(spk_submit), .phase = step->phase};
    memset(piece->first, 0, sizeof piece->first);
    piece->first[SPK_EXTENT_TOKENS] = first;
    for (uint32_t index = 0, start = 0; index < step->run_count; index++) {
        const spk_traffic_run *run = &step->runs[index];
        uint32_t from = SPK_MAX(first, start);
        uint32_t to = SPK_MIN(first + count, start + run->count);
        if (from < to) {
            add_span(run, from - start, to - start, side, &dice, lanes, piece);
        }
        start += run->count;
        piece->first[SPK_EXTENT_SEQUENCES] += start <= first;
    }
    for (uint32_t output = 0; output < step->outputs; output++) {
        uint32_t token = token_of_output(step, output);
        if (token < first) {
            piece->first[SPK_EXTENT_OUTPUTS]++;
        } else if (token < first + count) {
            piece->output_rows[piece->submit.output_count++] = (int32_t)(token - first);
        }
    }
}

const int32_t *spk_feed_of_piece(const spk_piece *piece, spk_feed feed) {
    switch (feed) {
    case SPK_FEED_POSITIONS:
        return piece->positions;
    case SPK_FEED_LAST_POSITIONS:
        return piece->last_positions;
    case SPK_FEED_AHEADS:
        return piece->aheads;
    case SPK_FEED_TABLE_ROWS:
        return piece->table_rows;
    case SPK_FEED_TARGETS:
        return piece->targets;
    case SPK_FEED_ENTRIES:
        return piece->entries;
    case SPK_FEED_REPLAYS:
        return piece->replays[0];
    case SPK_FEED_OUTPUT_ROWS:
        return piece->output_rows;
    case SPK_FEED_SPANS:
        return piece->spans[0];
    default:
        return NULL;
    }
}

void spk_feed_page_table(const spk_traffic *traffic, const spk_traffic_step *step, spk_feed feed,
                         int32_t *table) {
    for (uint32_t index = 0; index < step->run_count; index++) {
        const spk_traffic_run *run = &step->runs[index];
        uint32_t last = (run->position + run->count - 1) / SPK_PAGE_TOKENS;
        for (uint32_t lane = 2 * run->sequence; lane < 2 * run->sequence + 2; lane++) {
            for (uint32_t number = 0; number <= last; number++) {
                table[(size_t)lane * traffic->table_columns + number] =
                    feed == SPK_FEED_WINDOW_TABLE
                        ? spk_traffic_window_page(traffic, lane, number, run->position)
                        : spk_traffic_page(traffic, lane, number);
            }
        }
    }
}
