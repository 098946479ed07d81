/* A step's logits are ranked under random masks, on the device and here. */
#include "tools/conformance/sampling.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ROWS 5U
#define LOG_SUM_TOLERANCE 1e-4 /* as a share of 1 and its size together */

typedef struct ranked {
    int32_t id;
    float logit;
} ranked;

typedef struct masking {
    spk_masked_row rows[ROWS];
    int32_t ids[ROWS][SPK_MAX_CANDIDATES];
    float values[ROWS][SPK_MAX_CANDIDATES];
    float log_sums[ROWS];
    uint32_t width;
    uint32_t words;  /* of a whole mask, which may allow ids beyond the width */
    uint64_t *masks; /* each row's, and then the copies that the device is given */
    ranked *allowed; /* room for a row */
} masking;

/* Masks allow from every id down to a few, and some end early. */
static spk_masked_row random_row(const spk_ranked_step *step, uint64_t *mask, uint32_t words) {
    uint32_t halvings = spk_dice_between(step->dice, 0, 12);
    for (uint32_t word = 0; word < words; word++) {
        mask[word] = UINT64_MAX;
        for (uint32_t round = 0; round < halvings; round++) {
            mask[word] &= spk_dice_bits(step->dice);
        }
    }
    uint32_t given =
        spk_dice_one_in(step->dice, 2) ? words : spk_dice_between(step->dice, 1, words);
    return (spk_masked_row){mask, given, spk_dice_between(step->dice, 0, step->outputs - 1)};
}

static const void *input(const spk_ranked_step *step, int place) {
    return step->copies[step->instance->trial->nodes->inputs[place]->index].given;
}

/* Fills `allowed` with the biased logits that a row's mask allows, in order of id. */
static uint32_t list_allowed(const spk_ranked_step *step, const masking *self,
                             const spk_masked_row *row) {
    const float *logits = (const float *)input(step, 0) + (size_t)row->output * self->width;
    const int32_t *span = (const int32_t *)input(step, 1) + 2 * (size_t)row->output;
    const int32_t *bias_ids = input(step, 2);
    const float *biases = input(step, 3);
    int32_t entry = span[0];
    uint32_t count = 0;
    for (uint32_t id = 0; id < SPK_MIN(self->width, 64 * row->word_count); id++) {
        bool biased = entry < span[0] + span[1] && bias_ids[entry] == (int32_t)id;
        float logit = logits[id] + (biased ? biases[entry++] : 0);
        if (row->mask[id / 64] >> id % 64 & 1) {
            self->allowed[count++] = (ranked){(int32_t)id, logit};
        }
    }
    return count;
}

static double log_sum_of(const ranked *allowed, uint32_t count) {
    double top = -INFINITY; /* not by fmax, on which GCC 12 for Arm crashes here */
    for (uint32_t index = 0; index < count; index++) {
        top = SPK_MAX(allowed[index].logit, top);
    }
    double sum = 0;
    for (uint32_t index = 0; index < count; index++) {
        sum += allowed[index].logit == -INFINITY ? 0 : exp(allowed[index].logit - top);
    }
    return top + log(sum);
}

static int by_rank(const void *left, const void *right) {
    const ranked *one = left;
    const ranked *other = right;
    return one->logit == other->logit ? one->id - other->id : one->logit > other->logit ? -1 : 1;
}

static spk_status judge(const spk_ranked_step *step, const masking *self, uint32_t index,
                        spk_error *error) {
    uint32_t count = list_allowed(step, self, &self->rows[index]);
    double log_sum = log_sum_of(self->allowed, count);
    double got = self->log_sums[index];
    bool is_near = fabs(got - log_sum) <= LOG_SUM_TOLERANCE * (1 + fabs(log_sum));
    if (isnan(log_sum) ? !isnan(got) : isfinite(log_sum) && !is_near) {
        return spk_fail(error, SPK_MISMATCH, "its log-sum is %.9g, not %.9g.", got, log_sum);
    }
    if (isnan(log_sum)) {
        return SPK_OK;
    }
    qsort(self->allowed, count, sizeof *self->allowed, by_rank);
    for (uint32_t place = 0; place < SPK_MAX_CANDIDATES; place++) {
        ranked given = {self->ids[index][place], self->values[index][place]};
        ranked due = place < count ? self->allowed[place] : (ranked){-1, 0};
        if (given.id != due.id || (place < count && given.logit != due.logit)) {
            return spk_fail(error, SPK_MISMATCH, "place %u has id %d with %.9g, not %d with %.9g.",
                            place, given.id, given.logit, due.id, due.logit);
        }
    }
    return SPK_OK;
}

static spk_status rank_on_device(const spk_ranked_step *step, masking *self, spk_error *error) {
    const spk_tensor *const *inputs = step->instance->trial->nodes->inputs;
    size_t all_words = (size_t)ROWS * self->words;
    spk_masked_row sent[ROWS];
    for (uint32_t index = 0; index < ROWS; index++) {
        uint64_t *mask = self->masks + (size_t)index * self->words;
        sent[index] = self->rows[index] = random_row(step, mask, self->words);
        sent[index].mask = memcpy(mask + all_words, mask, self->words * sizeof *mask);
    }
    spk_masked_top_k top_k = {.size = sizeof top_k,
                              .row_count = ROWS,
                              .rows = sent,
                              .logits = spk_ranked_buffer(step, inputs[0]),
                              .bias_spans = spk_ranked_buffer(step, inputs[1]),
                              .bias_ids = spk_ranked_buffer(step, inputs[2]),
                              .bias_values = spk_ranked_buffer(step, inputs[3]),
                              .ids = self->ids[0],
                              .values = self->values[0],
                              .log_sums = self->log_sums};
    SPK_TRY(step->extension->masked_top_k(step->instance->device->handle, &top_k,
                                          &step->instance->ticket, error));
    explicit_bzero(sent, sizeof sent);
    explicit_bzero(self->masks + all_words, all_words * sizeof *self->masks);
    return spk_instance_wait(step->instance, error);
}

spk_status spk_check_masks(const spk_ranked_step *step, spk_error *error) {
    masking self = {.width = step->instance->trial->nodes->inputs[0]->columns};
    self.words = self.width / 64 + 2;
    self.masks = malloc(2 * (size_t)ROWS * self.words * sizeof *self.masks);
    self.allowed = malloc(self.width * sizeof *self.allowed);
    spk_status status = self.masks && self.allowed ? rank_on_device(step, &self, error)
                                                   : spk_fail_memory(error, "a case's masks");
    for (uint32_t index = 0; index < ROWS && status == SPK_OK; index++) {
        status = judge(step, &self, index, error);
        if (status != SPK_OK) {
            spk_error_prefix(error, "`masked_top_k` of row %u: ", self.rows[index].output);
        }
    }
    free(self.masks);
    free(self.allowed);
    return status;
}
