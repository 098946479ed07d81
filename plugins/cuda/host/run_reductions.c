/* The arguments of an all-reduce, and the order of a prompt's bands around one. */
#include "profile.h"
#include "reductions.h"
#include "run.h"

static bool rounds_to_bf16(const run *self) {
    return self->step->nodes[0]->parameters.all_reduce.bf16 &&
           self->submit->phase == SPK_PHASE_PROMPT;
}

spk_status cuda_queue_reduction(const run *self, spk_error *error) {
    const spk_plan *plan = self->plan;
    const spk_node *node = self->step->nodes[0];
    const cuda_step *next = self->step + 1;
    cuda_sum sum = {.y = plain(self, node->outputs[0]),
                    .count = self->rows * node->outputs[0]->columns,
                    .columns = node->outputs[0]->columns};
    if (self->invariant && next < plan->steps + plan->step_count && next->defers_norm) {
        const spk_node *add = next->nodes[CUDA_CHAIN_ADD];
        sum.residual = plain(self, cuda_other_input(add, node->outputs[0]));
        sum.total = plain(self, add->outputs[0]);
        sum.norm = cuda_start_norm(self, next);
    }
    cuda_profile_label(self->device, "%u rows: %u", self->rows, sum.columns);
    return cuda_rank_reduce(self->device, plan->rank, plain(self, node->inputs[0]), &sum,
                            rounds_to_bf16(self), error);
}

static const cuda_step *reduction_of(const cuda_step *first) {
    return first + !cuda_step_reduces(first);
}

/* Bands start at multiples of this many rows. */
static uint32_t band_unit(const run *self) {
    uint32_t unit = CUDA_BAND_ROWS;
    while ((uint64_t)unit * reduction_of(self->step)->result->columns % SPK_EXCHANGE_SEGMENT != 0) {
        unit *= 2;
    }
    return unit;
}

uint32_t cuda_count_bands(const run *self) {
    if (self->step->banded_steps < 2 || self->invariant || self->short_prompt ||
        !cuda_rank_takes_bands(self->plan->rank)) {
        return 1;
    }
    uint32_t units = self->rows / band_unit(self);
    return units < 1 ? 1 : units < CUDA_MAX_BANDS ? units : CUDA_MAX_BANDS;
}

/* The last band also has the rows beyond a whole unit. */
static run band_of(const run *whole, const cuda_step *step, uint32_t band) {
    uint32_t count = cuda_count_bands(whole);
    uint32_t unit = band_unit(whole);
    uint32_t units = whole->rows / unit;
    run own = *whole;
    own.step = step;
    own.work = whole->plan->work[step - whole->plan->steps];
    own.first_row = units * band / count * unit;
    own.rows = (band + 1 < count ? units * (band + 1) / count * unit : whole->rows) - own.first_row;
    return own;
}

static cuda_band terms_of(const run *own, uint32_t band) {
    uint64_t columns = own->step->result->columns;
    return (cuda_band){band, own->first_row * columns, own->rows * columns, rounds_to_bf16(own)};
}

spk_status cuda_queue_bands(const run *self, spk_error *error) {
    const cuda_step *reduction = reduction_of(self->step);
    const spk_node *node = reduction->nodes[0];
    uint32_t count = cuda_count_bands(self);
    for (uint32_t band = 0; band < count; band++) {
        if (self->step != reduction) {
            run before = band_of(self, self->step, band);
            SPK_TRY(cuda_queue_step(&before, error));
        }
        run own = band_of(self, reduction, band);
        cuda_profile_label(self->device, "%u rows: a band", own.rows);
        SPK_TRY(cuda_rank_send(self->device, self->plan->rank, plain(&own, node->inputs[0]),
                               terms_of(&own, band), error));
    }
    for (uint32_t band = 0; band < count; band++) {
        run own = band_of(self, reduction, band);
        SPK_TRY(cuda_rank_receive(self->device, self->plan->rank, plain(&own, node->outputs[0]),
                                  terms_of(&own, band), error));
        for (const cuda_step *step = reduction + 1; step < self->step + self->step->banded_steps;
             step++) {
            run after = band_of(self, step, band);
            SPK_TRY(cuda_queue_step(&after, error));
        }
    }
    return SPK_OK;
}
