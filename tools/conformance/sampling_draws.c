/* Random samplers draw from a step's candidates, on the device and here in double precision. */
#include "tools/conformance/sampling.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

#define DRAWS 48U
/* A draw may go either way where two scores, or a cut and its threshold, are this close. */
#define MARGIN 1e-3

typedef struct candidates {
    const int32_t *ids;
    const float *logits;
    uint32_t count;
    float log_sum;
    uint32_t table_count;
} candidates;

static uint64_t mix(uint64_t bits) {
    return spk_dice_bits(&(spk_dice){bits});
}

/* What the table holds. No id is its own token. */
static int32_t token_of(uint32_t id, uint32_t table_count) {
    return (int32_t)(7 + 3 * (id < table_count ? id : 0));
}

static candidates candidates_of(const spk_ranked_step *step, uint32_t output) {
    const spk_node *node = step->instance->trial->nodes;
    uint32_t count = node->outputs[0]->columns;
    uint32_t width = node->inputs[0]->columns;
    size_t first = (size_t)output * count;
    return (candidates){(const int32_t *)step->copies[node->outputs[0]->index].got + first,
                        (const float *)step->copies[node->outputs[1]->index].got + first, count,
                        ((const float *)step->copies[node->outputs[2]->index].got)[output],
                        width - width / 16};
}

/* How many candidates pass the cuts, when each is loosened by `slack`. */
static uint32_t count_kept(const spk_draw_row *row, const candidates *all, double slack) {
    bool cut = row->top_k > 0 && row->top_k <= all->count;
    uint32_t count = row->temperature <= 0 ? 1 : cut ? row->top_k : all->count;
    double top = all->logits[0];
    double total = cut ? 0 : exp(all->log_sum - top);
    for (uint32_t place = 0; cut && place < count; place++) {
        total += exp(all->logits[place] - top);
    }
    uint32_t kept = 1;
    double mass = 1;
    while (kept < count && (row->top_p >= 1 || mass < (row->top_p + slack) * total) &&
           exp(all->logits[kept] - top + slack) >= row->min_p) {
        mass += exp(all->logits[kept++] - top);
    }
    return kept;
}

static double score_of(const spk_draw_row *row, const candidates *all, uint32_t place) {
    int32_t token = token_of((uint32_t)all->ids[place], all->table_count);
    double uniform = ((double)(mix(row->key ^ mix((uint64_t)token)) >> 12) + 0.5) * 0x1p-52;
    return (double)all->logits[place] - all->logits[0] - row->temperature * log(-log(uniform));
}

static bool could_win(const spk_draw_row *row, const candidates *all, int32_t token) {
    uint32_t surely_kept = count_kept(row, all, -MARGIN);
    uint32_t maybe_kept = count_kept(row, all, MARGIN);
    double best = -INFINITY;
    for (uint32_t place = 0; place < surely_kept; place++) {
        best = fmax(best, score_of(row, all, place));
    }
    for (uint32_t place = 0; place < maybe_kept; place++) {
        if (token_of((uint32_t)all->ids[place], all->table_count) == token &&
            score_of(row, all, place) >= best - MARGIN) {
            return true;
        }
    }
    return false;
}

static spk_draw_row random_row(const spk_ranked_step *step) {
    static const float temperatures[] = {0, 0.3F, 1, 1, 2.5F, 8};
    spk_dice *dice = step->dice;
    spk_draw_row row = {.key = spk_dice_bits(dice)};
    row.output = spk_dice_between(dice, 0, step->outputs - 1);
    row.top_k = spk_dice_one_in(dice, 2) ? 0 : spk_dice_between(dice, 1, SPK_MAX_CANDIDATES + 8);
    row.temperature = temperatures[spk_dice_between(dice, 0, SPK_COUNT(temperatures) - 1)];
    row.top_p = spk_dice_one_in(dice, 2) ? 1 : spk_dice_uniform(dice);
    row.min_p = spk_dice_one_in(dice, 2) ? 0 : spk_dice_uniform(dice) / 2;
    return row;
}

static spk_status allocate_integers(const spk_open_device *device, uint32_t count,
                                    spk_buffer **buffer, spk_error *error) {
    spk_tensor form = {.size = sizeof form,
                       .role = SPK_ROLE_EXCHANGE,
                       .type = SPK_TYPE_I32,
                       .extent = SPK_EXTENT_FIXED,
                       .columns = count,
                       .rows = 1,
                       .planes = 1,
                       .name = "tokens"};
    return device->api.allocate(device->handle, &form, buffer, error);
}

static spk_status make_table(const spk_open_device *device, uint32_t count, spk_buffer **table,
                             spk_error *error) {
    SPK_TRY(allocate_integers(device, count, table, error));
    int32_t piece[4096];
    for (uint32_t first = 0; first < count; first += SPK_COUNT(piece)) {
        uint32_t length = SPK_MIN(count - first, (uint32_t)SPK_COUNT(piece));
        for (uint32_t index = 0; index < length; index++) {
            piece[index] = token_of(first + index, count);
        }
        SPK_TRY(device->api.upload(device->handle, *table, first * sizeof *piece, piece,
                                   length * sizeof *piece, error));
    }
    return SPK_OK;
}

static spk_status judge(const spk_ranked_step *step, const spk_draw_row *row, int32_t drawn,
                        int32_t kept, spk_error *error) {
    if (kept != drawn) {
        return spk_fail(error, SPK_MISMATCH, "`draw` gave the host %d, and its buffer %d.", drawn,
                        kept);
    }
    candidates all = candidates_of(step, row->output);
    if (isnan(all.log_sum) || could_win(row, &all, drawn)) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_MISMATCH,
                    "`draw` gave %d, which does not win in row %u with a temperature of %g, top-k "
                    "%u, top-p %g and min-p %g.",
                    drawn, row->output, row->temperature, row->top_k, row->top_p, row->min_p);
}

/* `draw` has its buffers. */
static spk_status draw_and_judge(const spk_ranked_step *step, spk_draw draw, spk_error *error) {
    const spk_open_device *device = step->instance->device;
    spk_draw_row rows[DRAWS];
    spk_draw_row sent[DRAWS];
    for (uint32_t index = 0; index < DRAWS; index++) {
        sent[index] = rows[index] = random_row(step);
    }
    draw.rows = sent;
    int32_t drawn[DRAWS] = {0};
    draw.drawn = drawn;
    SPK_TRY(step->extension->draw(device->handle, &draw, &step->instance->ticket, error));
    explicit_bzero(sent, sizeof sent);
    SPK_TRY(spk_instance_wait(step->instance, error));
    int32_t kept[DRAWS];
    SPK_TRY(device->api.download(device->handle, draw.tokens, 0, kept, sizeof kept, error));
    for (uint32_t index = 0; index < DRAWS; index++) {
        SPK_TRY(judge(step, &rows[index], drawn[index], kept[index], error));
    }
    return SPK_OK;
}

spk_status spk_check_draws(const spk_ranked_step *step, spk_error *error) {
    const spk_open_device *device = step->instance->device;
    const spk_node *node = step->instance->trial->nodes;
    spk_draw draw = {.size = sizeof draw,
                     .row_count = DRAWS,
                     .ids = spk_ranked_buffer(step, node->outputs[0]),
                     .values = spk_ranked_buffer(step, node->outputs[1]),
                     .log_sums = spk_ranked_buffer(step, node->outputs[2])};
    spk_status status = make_table(device, candidates_of(step, 0).table_count, &draw.table, error);
    if (status == SPK_OK) {
        status = allocate_integers(device, DRAWS, &draw.tokens, error);
    }
    if (status == SPK_OK) {
        status = draw_and_judge(step, draw, error);
    }
    spk_buffer *own[] = {draw.table, draw.tokens};
    for (size_t index = 0; index < SPK_COUNT(own) && own[index]; index++) {
        device->api.release(device->handle, own[index]);
    }
    return status;
}
