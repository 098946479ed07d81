/* Each call is a submission without a plan. Its kernels write their results to pinned memory. */
#include "sampling.h"

#include "../kernels/sampling.h"
#include "buffer.h"
#include "profile.h"
#include "submit.h"

#include "support/validate.h"

#include <string.h>

static uint64_t count_elements(const spk_buffer *buffer) {
    return (uint64_t)buffer->tensor.rows * buffer->tensor.columns;
}

static spk_status check_buffer(const spk_buffer *buffer, uint32_t type, uint64_t elements,
                               spk_error *error) {
    if (!buffer || buffer->tensor.type != type || elements == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "sampling was given no rows, or lacks a buffer of the right type.");
    }
    return spk_validate_exchange(&buffer->tensor, 0, 4 * elements, error);
}

static spk_status check_draw(const spk_draw *draw, spk_error *error) {
    SPK_TRY(check_buffer(draw->table, SPK_TYPE_I32, 1, error));
    SPK_TRY(check_buffer(draw->tokens, SPK_TYPE_I32, draw->row_count, error));
    SPK_TRY(check_buffer(draw->ids, SPK_TYPE_I32, 1, error));
    uint32_t count = draw->ids->tensor.columns;
    if (count > SPK_MAX_CANDIDATES) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a draw takes at most %d candidates, not %u.",
                        SPK_MAX_CANDIDATES, count);
    }
    for (uint32_t index = 0; index < draw->row_count; index++) {
        uint64_t outputs = draw->rows[index].output + 1ULL;
        SPK_TRY(check_buffer(draw->ids, SPK_TYPE_I32, outputs * count, error));
        SPK_TRY(check_buffer(draw->values, SPK_TYPE_F32, outputs * count, error));
        SPK_TRY(check_buffer(draw->log_sums, SPK_TYPE_F32, outputs, error));
    }
    return SPK_OK;
}

spk_status cuda_submit_draw(spk_device *device, const spk_draw *draw, uint64_t *ticket,
                            spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(check_draw(draw, error));
    size_t bytes = draw->row_count * sizeof *draw->rows;
    spk_transfer read = {.length = draw->row_count * sizeof(int32_t), .host = draw->drawn};
    cuda_submission *submission = NULL;
    SPK_TRY(cuda_begin_submission(device, &read, 1, 2 * bytes, &submission, error));
    cuda_profile_label(device, "of drafts");
    device->queue.barrier = true;
    cuda_run_draw(&device->queue,
                  &(cuda_draw){.rows = memcpy(submission->pinned + bytes, draw->rows, bytes),
                               .ids = (const int32_t *)draw->ids->memory,
                               .values = (const float *)draw->values->memory,
                               .log_sums = (const float *)draw->log_sums->memory,
                               .table = (const int32_t *)draw->table->memory,
                               .tokens = (int32_t *)draw->tokens->memory,
                               .drawn = (int32_t *)submission->pinned,
                               .row_count = draw->row_count,
                               .count = draw->ids->tensor.columns,
                               .table_count = (uint32_t)count_elements(draw->table)});
    return cuda_end_submission(device, submission, cuda_check_queue(device, "drawing", error),
                               ticket, error);
}

static spk_status check_top_k(const spk_masked_top_k *top_k, spk_error *error) {
    SPK_TRY(check_buffer(top_k->logits, SPK_TYPE_F32, top_k->row_count > 0, error));
    SPK_TRY(check_buffer(top_k->bias_ids, SPK_TYPE_I32, 1, error));
    SPK_TRY(check_buffer(top_k->bias_values, SPK_TYPE_F32, count_elements(top_k->bias_ids), error));
    for (uint32_t index = 0; index < top_k->row_count; index++) {
        uint64_t outputs = top_k->rows[index].output + 1ULL;
        SPK_TRY(check_buffer(top_k->logits, SPK_TYPE_F32, outputs * top_k->logits->tensor.columns,
                             error));
        SPK_TRY(check_buffer(top_k->bias_spans, SPK_TYPE_I32, 2 * outputs, error));
    }
    return SPK_OK;
}

static void write_record(const spk_masked_row *row, size_t slices, uint64_t *record) {
    size_t given = row->word_count < slices ? row->word_count : slices;
    record[0] = row->output;
    memcpy(record + 1, row->mask, given * sizeof *record);
    memset(record + 1 + given, 0, (slices - given) * sizeof *record);
}

/* No plan's values outlast its submit, so the plans' scratch is free. It takes the rows in groups.
 */
spk_status cuda_submit_masked_top_k(spk_device *device, const spk_masked_top_k *top_k,
                                    uint64_t *ticket, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(check_top_k(top_k, error));
    uint32_t columns = top_k->logits->tensor.columns;
    size_t slices = (columns + CUDA_SLICE_COLUMNS - 1) / CUDA_SLICE_COLUMNS;
    size_t record_bytes = (1 + slices) * sizeof(uint64_t);
    size_t group = device->scratch_bytes / (record_bytes + slices * CUDA_SLICE_BYTES);
    if (group == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "no plan of this device can have made %s.",
                        top_k->logits->name);
    }
    size_t rows = top_k->row_count;
    size_t list_bytes = rows * SPK_MAX_CANDIDATES * sizeof(float);
    spk_transfer reads[] = {{.length = list_bytes, .host = top_k->ids},
                            {.length = list_bytes, .host = top_k->values},
                            {.length = rows * sizeof(float), .host = top_k->log_sums}};
    cuda_submission *submission = NULL;
    SPK_TRY(cuda_begin_submission(device, reads, 3, 3 * list_bytes + rows * record_bytes,
                                  &submission, error));
    uint8_t *pinned = submission->pinned;
    uint8_t *records = pinned + 3 * list_bytes;
    for (size_t row = 0; row < rows; row++) {
        write_record(&top_k->rows[row], slices, (uint64_t *)(records + row * record_bytes));
    }
    cuda_profile_label(device, "of masked rows");
    for (size_t first = 0; first < rows; first += group) {
        size_t count = rows - first < group ? rows - first : group;
        cuda_top_k part = {.logits = (const float *)top_k->logits->memory,
                           .bias_spans = (const int32_t *)top_k->bias_spans->memory,
                           .bias_ids = (const int32_t *)top_k->bias_ids->memory,
                           .bias_values = (const float *)top_k->bias_values->memory,
                           .ids = (int32_t *)pinned + first * SPK_MAX_CANDIDATES,
                           .values = (float *)(pinned + list_bytes) + first * SPK_MAX_CANDIDATES,
                           .log_sum = (float *)(pinned + 2 * list_bytes) + first,
                           .scratch = device->scratch + count * record_bytes,
                           .rows = (uint32_t)count,
                           .columns = columns,
                           .count = SPK_MAX_CANDIDATES};
        device->queue.barrier = true;
        cuda_queue_copy(&device->queue, device->scratch, records + first * record_bytes,
                        count * record_bytes);
        cuda_run_masked_top_k(&device->queue, &part, (const uint64_t *)device->scratch);
    }
    return cuda_end_submission(
        device, submission, cuda_check_queue(device, "ranking masked rows", error), ticket, error);
}
