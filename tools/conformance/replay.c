/* Each step runs on the reference, on the device, and on the device again for the twins: each piece
 * of a prompt alone, and generation cut into other submits. */
#include "tools/conformance/replay.h"

#include "loader/base/arena.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"
#include "tools/conformance/compare.h"
#include "tools/conformance/feed.h"
#include "tools/conformance/instance.h"
#include "tools/conformance/misuse.h"
#include "tools/conformance/sampling.h"

#include <stdlib.h>
#include <string.h>

/* So many rows past the live ones are filled with a byte, and must stay so. An input's makes NaNs,
 * which show if they are read. An output's makes 1e36, which no result is. */
#define GUARD_ROWS 3U
#define INPUT_GUARD 0xFF
#define OUTPUT_GUARD 0x7B

typedef struct replay {
    const spk_trial *trial;
    spk_dice dice;
    spk_arena arena;
    spk_instance device;
    spk_instance reference;
    spk_copies copies[SPK_TRIAL_OPERANDS];
    spk_lane lanes[2 * SPK_TRAFFIC_SEQUENCES];
    spk_piece piece;
    spk_transfer writes[SPK_TRIAL_OPERANDS];
    spk_transfer reads[SPK_TRIAL_OPERANDS];
    char *staging; /* room for all writes of one submit */
    double closeness;
    bool own_fault; /* the failure is not the device's */
} replay;

#define EACH_OPERAND(operand, self)                                                                \
    for (const spk_operand *(operand) = (self)->trial->operands;                                   \
         (operand) < (self)->trial->operands + (self)->trial->operand_count; (operand)++)

static spk_status own(replay *self, spk_status status) {
    self->own_fault |= status != SPK_OK;
    return status;
}

static bool is_input(const spk_operand *operand) {
    return operand->tensor.role == SPK_ROLE_EXCHANGE && operand->feed != SPK_FEED_NONE;
}

static size_t bytes_of(const spk_operand *operand, uint32_t rows) {
    return (size_t)rows * operand->tensor.columns * 4;
}

/* Stale indices stay in the dead rows of integer inputs, as they do under the core. */
static uint32_t guarded_rows(const spk_operand *operand, const spk_submit *submit) {
    uint32_t live = spk_live_rows(&operand->tensor, submit);
    bool is_index = is_input(operand) && operand->tensor.type == SPK_TYPE_I32;
    return is_index ? live : SPK_MIN(live + GUARD_ROWS, operand->tensor.rows);
}

static spk_status place_weight(replay *self, const spk_operand *operand, spk_error *error) {
    const spk_tensor *tensor = &operand->tensor;
    void *data = malloc(spk_plain_bytes(tensor));
    if (!data) {
        return own(self, spk_fail_memory(error, "a random weight"));
    }
    uint32_t source = operand->copies ? operand->copies->tensor.index : tensor->index;
    spk_dice dice = {self->trial->dice.state ^ (uint64_t)(source + 1) << 40};
    if (tensor->role == SPK_ROLE_CONSTANT) {
        spk_feed_random(operand, &dice, tensor->rows, data);
    } else {
        spk_dice_weights(&dice, spk_format_of(tensor->type), operand->deviation, data,
                         (size_t)tensor->columns * tensor->rows * tensor->planes);
    }
    spk_status status = own(self, spk_instance_place(&self->reference, operand, data, error));
    if (status == SPK_OK) {
        status = spk_instance_place(&self->device, operand, data, error);
    }
    free(data);
    return status;
}

static spk_status download(replay *self, const spk_operand *operand, uint32_t rows,
                           spk_error *error) {
    const spk_open_device *device = self->device.device;
    uint32_t index = operand->tensor.index;
    return rows == 0
               ? SPK_OK
               : device->api.download(device->handle, self->device.tensors[index].buffer, 0,
                                      self->copies[index].got, bytes_of(operand, rows), error);
}

static spk_status place_rows(replay *self, const spk_operand *operand, spk_error *error) {
    SPK_TRY(own(self, spk_instance_place(&self->reference, operand, NULL, error)));
    SPK_TRY(spk_instance_place(&self->device, operand, NULL, error));
    const spk_tensor *tensor = &operand->tensor;
    if (self->reference.tensors[tensor->index].role != SPK_ROLE_EXCHANGE) {
        return SPK_OK;
    }
    size_t bytes = bytes_of(operand, tensor->rows);
    char *room = spk_arena_allocate(&self->arena, 4, bytes);
    if (!room) {
        return own(self, spk_fail_memory(error, "a case's rows"));
    }
    spk_copies *copies = &self->copies[tensor->index];
    *copies = (spk_copies){room, room + bytes, room + 2 * bytes, room + 3 * bytes};
    if (tensor->role != SPK_ROLE_EXCHANGE) {
        return SPK_OK;
    }
    SPK_TRY(download(self, operand, tensor->rows, error));
    return spk_compare_bits(operand, copies->got, copies->given, 0, tensor->rows,
                            "does not start as zero", error);
}

static spk_status prepare(replay *self, spk_error *error) {
    size_t staged = 0;
    EACH_OPERAND(operand, self) {
        uint32_t role = operand->tensor.role;
        if (role == SPK_ROLE_CONSTANT || role == SPK_ROLE_MATRIX || role == SPK_ROLE_BORROWED) {
            SPK_TRY(place_weight(self, operand, error));
        } else {
            SPK_TRY(place_rows(self, operand, error));
        }
        staged += role == SPK_ROLE_EXCHANGE ? bytes_of(operand, operand->tensor.rows) : 0;
    }
    self->staging = spk_arena_allocate(&self->arena, staged, 1);
    if (!self->staging) {
        return own(self, spk_fail_memory(error, "a case's rows"));
    }
    memset(self->lanes, 0xFF, sizeof self->lanes);
    SPK_TRY(own(self, spk_instance_compile(&self->reference, error)));
    return spk_instance_compile(&self->device, error);
}

/* Fills `given` for the whole step, which is `self->piece`: inputs, and every guard. */
static void feed_step(replay *self, const spk_traffic_step *step) {
    const spk_submit *submit = &self->piece.submit;
    EACH_OPERAND(operand, self) {
        void *given = self->copies[operand->tensor.index].given;
        uint32_t live = spk_live_rows(&operand->tensor, submit);
        const int32_t *fixed = spk_feed_of_piece(&self->piece, operand->feed);
        if (operand->feed == SPK_FEED_PAGE_TABLE || operand->feed == SPK_FEED_WINDOW_TABLE) {
            spk_feed_page_table(&self->trial->traffic, step, operand->feed, given);
        } else if (fixed) {
            memcpy(given, fixed, bytes_of(operand, live));
        } else if (given) {
            memset(given, is_input(operand) ? INPUT_GUARD : OUTPUT_GUARD,
                   bytes_of(operand, guarded_rows(operand, submit)));
            if (is_input(operand) && !(step->spoils && operand->tensor.type == SPK_TYPE_F32)) {
                spk_feed_random(operand, &self->dice, live, given);
            }
        }
    }
}

/* Lists the transfers of `self->piece`. A whole step on the device carries its guards. */
static spk_submit list_transfers(replay *self, const spk_instance *instance, bool twins) {
    spk_submit submit = self->piece.submit;
    submit.writes = self->writes;
    submit.reads = self->reads;
    bool guarded = instance == &self->device && !twins;
    char *staging = self->staging;
    EACH_OPERAND(operand, self) {
        const spk_tensor *tensor = &instance->tensors[operand->tensor.index];
        const spk_copies *copies = &self->copies[tensor->index];
        uint32_t rows = guarded ? guarded_rows(operand, &submit) : spk_live_rows(tensor, &submit);
        if (tensor->role != SPK_ROLE_EXCHANGE || rows == 0) {
            continue;
        }
        size_t start = bytes_of(operand, self->piece.first[tensor->extent]);
        size_t length = bytes_of(operand, rows);
        if (is_input(operand) || (guarded && !operand->aliases)) {
            const void *fixed = spk_feed_of_piece(&self->piece, operand->feed);
            memcpy(staging, fixed ? fixed : (char *)copies->given + start, length);
            self->writes[submit.write_count++] = (spk_transfer){tensor->buffer, 0, length, staging};
            staging += length;
        }
        if (!is_input(operand)) {
            char *host = guarded ? copies->got : twins ? copies->again : copies->expected;
            self->reads[submit.read_count++] =
                (spk_transfer){tensor->buffer, 0, length, host + start};
        }
    }
    return submit;
}

/* The contract frees a write's memory, and the lists, once `submit` returns. */
static spk_status submit_and_scribble(replay *self, spk_instance *instance,
                                      const spk_submit *submit, spk_error *error) {
    spk_status status = spk_instance_submit(instance, submit, error);
    for (uint32_t index = 0; index < submit->write_count; index++) {
        memset(self->writes[index].host, 0, self->writes[index].length);
    }
    memset(self->writes, 0, sizeof self->writes);
    memset(self->reads, 0, sizeof self->reads);
    return status;
}

static spk_status run_whole(replay *self, spk_instance *instance, spk_error *error) {
    spk_submit submit = list_transfers(self, instance, false);
    SPK_TRY(submit_and_scribble(self, instance, &submit, error));
    return spk_instance_wait(instance, error);
}

/* The other way in and out: `upload`, then a bare submit, then `download` with no `wait`. */
static spk_status run_with_copies(replay *self, spk_error *error) {
    const spk_open_device *device = self->device.device;
    spk_submit listed = list_transfers(self, &self->device, false);
    for (uint32_t index = 0; index < listed.write_count; index++) {
        const spk_transfer *write = &listed.writes[index];
        SPK_TRY(device->api.upload(device->handle, write->buffer, 0, write->host, write->length,
                                   error));
        memset(write->host, 0, write->length);
    }
    SPK_TRY(spk_instance_submit(&self->device, &self->piece.submit, error));
    for (uint32_t index = 0; index < listed.read_count; index++) {
        const spk_transfer *read = &listed.reads[index];
        SPK_TRY(
            device->api.download(device->handle, read->buffer, 0, read->host, read->length, error));
    }
    return spk_instance_wait(&self->device, error);
}

static bool is_overwritten(const replay *self, const spk_operand *input) {
    EACH_OPERAND(operand, self) {
        if (operand->aliases == input) {
            return true;
        }
    }
    return false;
}

static spk_status judge_operand(replay *self, const spk_operand *operand, spk_error *error) {
    const spk_copies *copies = &self->copies[operand->tensor.index];
    uint32_t live = spk_live_rows(&operand->tensor, &self->piece.submit);
    uint32_t guarded = guarded_rows(operand, &self->piece.submit);
    if (is_input(operand) && !is_overwritten(self, operand)) {
        SPK_TRY(download(self, operand, guarded, error));
        return spk_compare_bits(operand, copies->got, copies->given, 0, guarded,
                                "changed, though it is an input", error);
    }
    if (!operand->checked) {
        return SPK_OK;
    }
    SPK_TRY(spk_compare_output(self->trial, operand, self->copies, live, &self->closeness, error));
    if (operand->equals) {
        SPK_TRY(spk_compare_bits(operand, copies->got,
                                 self->copies[operand->equals->tensor.index].got, 0, live,
                                 "differs between a borrowed and a resident weight", error));
    }
    const spk_operand *owner = operand->aliases ? operand->aliases : operand;
    return spk_compare_bits(operand, copies->got, self->copies[owner->tensor.index].given, live,
                            guarded, "was written, though its row is not live", error);
}

/* Pieces go in one after another, with one wait for them all. */
static spk_status run_twins(replay *self, const spk_traffic_step *step, spk_dice dice,
                            spk_error *error) {
    bool recut = step->phase == SPK_PHASE_GENERATION && !self->trial->has_blocks;
    for (uint32_t first = 0, number = 0; first < step->tokens; number++) {
        uint32_t left = step->tokens - first;
        uint32_t most = number < 2 ? 1 : SPK_MIN(left, 1U << SPK_MIN(number, 8U));
        uint32_t count = recut ? spk_dice_between(&self->dice, 1, most) : step->runs[number].count;
        spk_feed_piece(step, first, count, 1, recut ? self->dice : dice, self->lanes, &self->piece);
        if (recut && spk_dice_one_in(&self->dice, 2)) {
            self->piece.submit.length_bound = self->trial->traffic.table_columns * SPK_PAGE_TOKENS;
        }
        spk_submit submit = list_transfers(self, &self->device, true);
        SPK_TRY(submit_and_scribble(self, &self->device, &submit, error));
        first += count;
    }
    return spk_instance_wait(&self->device, error);
}

/* Without row invariance, the twins need only be as near the reference as the others. */
static spk_status judge_twin(replay *self, const spk_operand *output, const spk_submit *whole,
                             spk_error *error) {
    spk_copies *copies = &self->copies[output->tensor.index];
    uint32_t live = spk_live_rows(&output->tensor, whole);
    bool invariant = self->device.device->info.capabilities & SPK_CAPABILITY_ROW_INVARIANT;
    if (invariant && !output->void_if) {
        const char *fault = whole->phase == SPK_PHASE_GENERATION ? "is not row-invariant"
                            : whole->sequence_count > 1          ? "depends on the other pieces"
                                                                 : "differs between equal prompts";
        return spk_compare_bits(output, copies->again, copies->got, 0, live, fault, error);
    }
    memcpy(copies->got, copies->again, bytes_of(output, live));
    spk_status status =
        spk_compare_output(self->trial, output, self->copies, live, &self->closeness, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "cut into other submits, ");
    }
    return status;
}

static spk_status try_sampling(replay *self, uint32_t outputs, spk_error *error) {
    spk_ranked_step step = {&self->device,
                            spk_device_extension(self->device.device, SPK_EXTENSION_SAMPLING),
                            self->copies, outputs, &self->dice};
    if (!step.extension || outputs == 0) {
        return SPK_OK;
    }
    SPK_TRY(spk_check_draws(&step, error));
    return self->trial->nodes->inputs[1] ? spk_check_masks(&step, error) : SPK_OK;
}

static spk_status run_step(replay *self, uint32_t number, spk_error *error) {
    const spk_traffic_step *step = &self->trial->traffic.steps[number];
    spk_dice dice = {spk_dice_bits(&self->dice)};
    spk_feed_piece(step, 0, step->tokens, 0, dice, self->lanes, &self->piece);
    const spk_submit whole = self->piece.submit;
    feed_step(self, step);
    spk_status status = own(self, run_whole(self, &self->reference, error));
    if (status == SPK_OK) {
        status =
            number % 3 == 2 ? run_with_copies(self, error) : run_whole(self, &self->device, error);
    }
    EACH_OPERAND(operand, self) {
        if (status == SPK_OK && !step->spoils) {
            status = judge_operand(self, operand, error);
        }
    }
    if (status == SPK_OK && self->trial->samples) {
        status = try_sampling(self, step->outputs, error);
    }
    if (status == SPK_OK) {
        status = run_twins(self, step, dice, error);
    }
    EACH_OPERAND(operand, self) {
        if (status == SPK_OK && !step->spoils && operand->checked) {
            status = judge_twin(self, operand, &whole, error);
        }
    }
    if (status != SPK_OK) {
        spk_error_prefix(error,
                         "step %u (%s; tokens %u, sequences %u, outputs %u, length %u): ", number,
                         step->phase == SPK_PHASE_PROMPT ? "prompt" : "generation", step->tokens,
                         step->run_count, step->outputs, whole.length_bound);
    }
    return status;
}

static spk_status lose_rank(replay *self, spk_error *error) {
    const spk_exchange *exchange = &self->device.peer.exchange;
    exchange->cancel(exchange->context);
    spk_status status = run_whole(self, &self->device, error);
    if (status == SPK_OK) {
        return spk_fail(error, SPK_MISMATCH, "a step succeeded, though the other rank was lost.");
    }
    return status == SPK_ERROR_CANCELLED ? SPK_OK : status;
}

static spk_status run_traffic(replay *self, spk_error *error) {
    SPK_TRY(own(self, spk_instance_ask(&self->reference, error)));
    SPK_TRY(prepare(self, error));
    if (self->trial->misuses) {
        SPK_TRY(spk_misuse(&self->device, self->trial->variant, error));
    }
    for (uint32_t number = 0; number < self->trial->traffic.step_count; number++) {
        SPK_TRY(run_step(self, number, error));
    }
    return self->trial->loses_rank ? lose_rank(self, error) : SPK_OK;
}

spk_status spk_replay(const spk_trial *trial, const spk_open_device *device,
                      const spk_open_device *reference, spk_replay_result *result,
                      spk_error *error) {
    replay *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "a conformance case");
    }
    self->trial = trial;
    self->dice = trial->dice;
    spk_instance_init(&self->device, trial, device, false);
    spk_instance_init(&self->reference, trial, reference, true);
    *result = (spk_replay_result){.outcome = SPK_CASE_FAILED};

    spk_status status = spk_instance_ask(&self->device, &result->reason);
    if (status == SPK_ERROR_UNSUPPORTED) {
        result->outcome = SPK_CASE_DECLINED;
    } else if (status == SPK_OK) {
        status = run_traffic(self, &result->reason);
        result->outcome = status == SPK_OK ? SPK_CASE_PASSED : SPK_CASE_FAILED;
    }
    result->reason.status = status;
    result->closeness = self->closeness;
    bool own_fault = self->own_fault;
    spk_instance_free(&self->device);
    spk_instance_free(&self->reference);
    spk_arena_free(&self->arena);
    free(self);
    return own_fault
               ? spk_fail(error, status, "the reference side failed: %s", result->reason.message)
               : SPK_OK;
}
