/* Draws up a case's steps. */
#include "tools/conformance/traffic.h"

#include "loader/base/array.h"

#include <assert.h>

typedef struct planner {
    spk_traffic *traffic;
    spk_dice *dice;
    uint32_t positions[SPK_TRAFFIC_SEQUENCES];
} planner;

static spk_traffic_step *add_step(planner *self, uint32_t phase) {
    assert(self->traffic->step_count < SPK_TRAFFIC_STEPS);
    spk_traffic_step *step = &self->traffic->steps[self->traffic->step_count++];
    step->phase = phase;
    return step;
}

static void add_run(planner *self, spk_traffic_step *step, uint32_t sequence, uint32_t count,
                    uint32_t kept) {
    spk_traffic *traffic = self->traffic;
    uint32_t position = self->positions[sequence];
    /* The last sequence has a prompt still to come. */
    bool journals = traffic->shape.replays && step->phase == SPK_PHASE_GENERATION &&
                    sequence + 1 < traffic->shape.sequences;
    step->runs[step->run_count++] = (spk_traffic_run){sequence, position, count, kept, journals};
    step->tokens += count;
    self->positions[sequence] = kept ? position + kept : traffic->starts[sequence];
    uint32_t pages = (position + count + SPK_PAGE_TOKENS - 1) / SPK_PAGE_TOKENS;
    traffic->table_columns = SPK_MAX(traffic->table_columns, pages);
    traffic->own_pages =
        SPK_MAX(traffic->own_pages, pages - traffic->starts[sequence] / SPK_PAGE_TOKENS);
}

static void add_prompt(planner *self, uint32_t sequence, uint32_t count, uint32_t outputs) {
    spk_traffic_step *step = add_step(self, SPK_PHASE_PROMPT);
    add_run(self, step, sequence, count, count);
    step->outputs = SPK_MIN(SPK_MIN(outputs, count), self->traffic->shape.outputs);
}

static void add_short_prompt(planner *self, uint32_t sequence) {
    uint32_t count = spk_dice_between(self->dice, 1, SPK_MIN(self->traffic->shape.tokens, 20U));
    add_prompt(self, sequence, count, spk_dice_between(self->dice, 1, count));
}

static void add_generation(planner *self, uint32_t tokens, bool crowded) {
    const spk_traffic_shape *shape = &self->traffic->shape;
    spk_traffic_step *step = add_step(self, SPK_PHASE_GENERATION);
    int32_t order[SPK_TRAFFIC_SEQUENCES];
    spk_dice_order(self->dice, order, shape->sequences);
    uint32_t most = SPK_MIN(tokens, shape->sequences);
    uint32_t runs = crowded ? most : spk_dice_between(self->dice, 1, most);
    for (uint32_t run = 0; run < runs; run++) {
        uint32_t left = tokens - step->tokens;
        uint32_t fair = 2 * left / (runs - run) - 1;
        uint32_t count = run + 1 == runs ? left : spk_dice_between(self->dice, 1, fair);
        uint32_t kept =
            spk_dice_one_in(self->dice, 2) ? count : spk_dice_between(self->dice, 1, count);
        add_run(self, step, (uint32_t)order[run], count, kept);
    }
    bool all = !spk_dice_one_in(self->dice, 4);
    step->outputs = all ? tokens : spk_dice_between(self->dice, 1, tokens);
    step->outputs = SPK_MIN(step->outputs, shape->outputs);
}

/* Each sequence has from `least` to `most` tokens, and an output, unless `mute`. */
static void add_pieces(planner *self, uint32_t least, uint32_t most, uint32_t tokens, bool mute) {
    const spk_traffic_shape *shape = &self->traffic->shape;
    spk_traffic_step *step = add_step(self, SPK_PHASE_PROMPT);
    int32_t order[SPK_TRAFFIC_SEQUENCES];
    spk_dice_order(self->dice, order, shape->sequences);
    uint32_t runs = SPK_MIN(SPK_MIN(shape->sequences, shape->outputs), tokens / least);
    for (uint32_t run = 0; run < runs; run++) {
        uint32_t room = tokens - step->tokens - (runs - 1 - run) * least;
        uint32_t count = spk_dice_between(self->dice, least, SPK_MIN(room, most));
        add_run(self, step, (uint32_t)order[run], count, count);
    }
    step->outputs = mute ? 0 : runs;
}

/* The later sequences begin in a shared submit, and go on in the middle of a page. */
static void add_shared_prompts(planner *self) {
    const spk_traffic_shape *shape = &self->traffic->shape;
    for (uint32_t chunk = 0; shape->depth > 0 && chunk < shape->chunks; chunk++) {
        add_prompt(self, 0, shape->tokens, 0);
    }
    add_pieces(self, SPK_PAGE_TOKENS, SPK_SHORT_PIECE_TOKENS, shape->tokens, true);
    add_pieces(self, 1, SPK_PAGE_TOKENS - 1, shape->generation_tokens, false);
    if (shape->tokens / 2 > SPK_SHORT_PIECE_TOKENS) {
        add_pieces(self, SPK_SHORT_PIECE_TOKENS + 1, shape->tokens, shape->tokens, false);
    } else {
        add_pieces(self, SPK_PAGE_TOKENS, SPK_SHORT_PIECE_TOKENS, shape->tokens, false);
    }
    add_generation(self, SPK_MIN(shape->sequences, shape->generation_tokens), true);
}

/* The sequence after the last fills the page that others lose to it. */
static void add_taker(planner *self) {
    const spk_traffic_shape *shape = &self->traffic->shape;
    for (uint32_t done = 0; done < SPK_PAGE_TOKENS; done += shape->tokens) {
        uint32_t count = SPK_MIN(shape->tokens, SPK_PAGE_TOKENS - done);
        spk_traffic_step *step = add_step(self, SPK_PHASE_PROMPT);
        step->spoils = shape->taken_nan;
        add_run(self, step, shape->sequences, count, count);
    }
}

static void add_prompts(planner *self) {
    const spk_traffic_shape *shape = &self->traffic->shape;
    for (uint32_t chunk = 0; shape->stale_nan && chunk < shape->chunks + 2; chunk++) {
        spk_traffic_step *step = add_step(self, SPK_PHASE_PROMPT);
        step->spoils = true;
        add_run(self, step, 0, shape->tokens, chunk == shape->chunks + 1 ? 0 : shape->tokens);
    }
    if (shape->stale_nan) { /* so that some of the NaNs are still there, beyond its end */
        add_short_prompt(self, 0);
    }
    for (uint32_t chunk = 0; chunk < shape->chunks; chunk++) {
        add_prompt(self, 0, shape->tokens, chunk == 0 ? 0 : shape->tokens);
    }
    add_prompt(self, 0, spk_dice_between(self->dice, 1, SPK_MIN(shape->tokens, 90U)), 1);
    for (uint32_t sequence = 1; sequence < SPK_MIN(shape->sequences, 8U); sequence += 2) {
        add_short_prompt(self, sequence); /* the others begin with generation */
    }
}

void spk_traffic_plan(spk_traffic *traffic, const spk_traffic_shape *shape, spk_dice *dice) {
    uint32_t sequences = shape->sequences + (shape->window > 0);
    assert(shape->tokens <= SPK_TRAFFIC_TOKENS && sequences <= SPK_TRAFFIC_SEQUENCES);
    *traffic = (spk_traffic){.shape = *shape, .lanes = 2 * sequences};
    traffic->shape.chunks = SPK_MAX(shape->chunks, 1U);
    traffic->shape.outputs = shape->outputs ? shape->outputs : shape->tokens;
    traffic->shape.generation_tokens = SPK_MIN(shape->generation_tokens, shape->tokens);
    shape = &traffic->shape;
    traffic->shared_pages = shape->chunks * shape->tokens / SPK_PAGE_TOKENS;

    planner self = {.traffic = traffic, .dice = dice};
    uint32_t deepest = shape->depth / SPK_PAGE_TOKENS;
    for (uint32_t sequence = 1; sequence < shape->sequences; sequence++) {
        uint32_t pages = sequence == 1 ? deepest : spk_dice_between(dice, 0, deepest);
        self.positions[sequence] = traffic->starts[sequence] = pages * SPK_PAGE_TOKENS;
    }
    if (shape->window) {
        add_taker(&self);
    }
    if (shape->pieces) {
        add_shared_prompts(&self);
        return;
    }
    add_prompts(&self);
    uint32_t most = shape->generation_tokens;
    add_generation(&self, 1, false);
    add_generation(&self, most, true);
    for (uint32_t step = 2; step < shape->generation_steps; step++) {
        uint32_t ceiling = step % 3 == 0 ? most : SPK_MIN(most, 9U);
        add_generation(&self, spk_dice_between(dice, 1, ceiling), step % 2 == 0);
    }
    add_short_prompt(&self, shape->sequences - 1);
    add_generation(&self, 1, false);
}

int32_t spk_traffic_page(const spk_traffic *traffic, uint32_t lane, uint32_t number) {
    uint32_t first = traffic->starts[lane / 2] / SPK_PAGE_TOKENS;
    if (number < first) {
        /* In order, so that every stretch of the context has content of its own. */
        number = (uint32_t)((uint64_t)number * traffic->shared_pages / first);
        lane %= 2;
    } else {
        number -= first;
    }
    /* Lanes interleave and their pages descend, so that nothing is contiguous by luck. */
    return (int32_t)((traffic->own_pages - 1 - number) * traffic->lanes + lane);
}

int32_t spk_traffic_window_page(const spk_traffic *traffic, uint32_t lane, uint32_t number,
                                uint32_t position) {
    bool taken = (uint64_t)(number + 1) * SPK_PAGE_TOKENS + traffic->shape.window <= position + 1;
    int32_t page = taken ? spk_traffic_page(traffic, traffic->lanes - 1, 0)
                         : spk_traffic_page(traffic, lane, number);
    /* From the other end, so that the other table would be the wrong one. */
    return (int32_t)(traffic->lanes * traffic->own_pages) - 1 - page;
}
