/* Weights go in batches of pieces. While the caller's thread uploads one batch, a few others read
 * the next: one reader alone keeps neither a GPU's bus nor an NVMe disk busy. */
#include "core/execute/upload.h"

#include "core/worker/origin.h"
#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdatomic.h>
#include <stdlib.h>

#define PIECE_BYTES (4U << 20)
/* A batch is a small share of the load, so that the two fit beside the weights under a cap. */
#define BATCH_SHARE 256
#define MOST_BATCH_BYTES (16U << 20)
#define BATCH_PIECES 64
#define PIECE_ALIGNMENT 64U
#define MOST_READERS 4U
/* Quantizing is bound by the cores, so it is shared out among more, in smaller pieces. */
#define ENCODED_PIECE_BYTES (256U << 10)
#define READER_BYTES (1U << 20) /* less is read sooner than a thread is started */

typedef struct piece {
    const spk_resident *resident;
    spk_weight_piece rows;
    spk_offer range;
    size_t start; /* in the batch's data */
    bool offered;
    bool ends_weight;
} piece;

typedef struct batch {
    piece pieces[BATCH_PIECES];
    uint32_t count;
    size_t bytes;
    char *data;
    size_t capacity;
} batch;

typedef struct upload {
    spk_open_device *device;
    const spk_remote_extension *remote; /* NULL unless the device takes offers */
    spk_load *load;
    const spk_resident *next;
    const spk_resident *end;
    spk_weight_piece next_rows;
    batch sending;
    batch reading;
    atomic_uint claimed; /* of the pieces that are being read */
} upload;

static piece next_piece(const upload *state) {
    const spk_weight *weight = state->next->weight;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    uint64_t most = spk_weight_is_encoded(weight) ? ENCODED_PIECE_BYTES : PIECE_BYTES;
    uint32_t step = SPK_MAX((uint32_t)(most / row_bytes) / SPK_UPLOAD_ROWS, 1);
    spk_weight_piece rows = state->next_rows;
    rows.rows = SPK_MIN(step * SPK_UPLOAD_ROWS, weight->rows - rows.first);
    return (piece){
        .resident = state->next,
        .rows = rows,
        .range = {.buffer = state->next->buffer,
                  .offset = ((uint64_t)rows.plane * weight->rows + rows.first) * row_bytes,
                  .length = rows.rows * row_bytes},
        .offered = state->remote && weight->role == SPK_ROLE_MATRIX,
        .ends_weight = rows.plane + 1 == weight->planes && rows.first + rows.rows == weight->rows,
    };
}

static void step_past(upload *state, const piece *taken) {
    spk_weight_piece rows = taken->rows;
    if (taken->ends_weight) {
        state->next++;
        state->next_rows = (spk_weight_piece){0};
    } else if (rows.first + rows.rows == taken->resident->weight->rows) {
        state->next_rows = (spk_weight_piece){.plane = rows.plane + 1};
    } else {
        state->next_rows.first += rows.rows;
    }
}

static spk_status list_batch(upload *state, batch *listed, spk_error *error) {
    size_t most =
        SPK_MIN(SPK_MAX(state->load->expected_bytes / BATCH_SHARE, PIECE_BYTES), MOST_BATCH_BYTES);
    listed->count = 0;
    listed->bytes = 0;
    while (state->next < state->end && listed->count < BATCH_PIECES) {
        if (state->next->borrowed) {
            state->next++;
            continue;
        }
        piece one = next_piece(state);
        one.start = (listed->bytes + PIECE_ALIGNMENT - 1) / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
        if (listed->count > 0 && one.start + one.range.length > most) {
            break;
        }
        listed->pieces[listed->count++] = one;
        listed->bytes = one.start + one.range.length;
        step_past(state, &one);
    }
    if (listed->count > 0 &&
        !SPK_RESERVE(listed->data, listed->capacity, SPK_MAX(listed->bytes, most))) {
        return spk_fail_memory(error, "loading the weights");
    }
    return SPK_OK;
}

static spk_status read_pieces(upload *state, spk_error *error) {
    batch *reading = &state->reading;
    for (uint32_t i; (i = atomic_fetch_add(&state->claimed, 1)) < reading->count;) {
        piece *one = &reading->pieces[i];
        char *data = reading->data + one->start;
        SPK_TRY(spk_weight_read(one->resident->weight, one->rows.plane, one->rows.first,
                                one->rows.rows, data, error));
        if (one->offered) {
            spk_content_id(data, one->range.length, one->range.id);
        }
    }
    return SPK_OK;
}

/* A worker that has the model, or a cache, is told what the pieces are before any is sent. Sets
 * `taken` for the offered pieces, in their order. */
static spk_status offer(const upload *state, uint8_t *taken, spk_error *error) {
    spk_offer offers[BATCH_PIECES];
    spk_bytes sources[BATCH_PIECES] = {{0}};
    uint32_t count = 0;
    for (uint32_t i = 0; i < state->sending.count; i++) {
        const piece *one = &state->sending.pieces[i];
        if (one->offered) {
            spk_origin_write(one->resident->weight, one->rows, &sources[count]);
            offers[count] = one->range;
            offers[count].source = sources[count].data;
            offers[count].source_length = sources[count].length;
            count++;
        }
    }
    spk_status status = SPK_OK;
    if (count > 0) {
        status = state->remote->offer(state->device->handle, offers, count, taken, error);
        status = spk_device_result(state->device, status, error);
    }
    for (uint32_t i = 0; i < count; i++) {
        spk_bytes_free(&sources[i]);
    }
    return status;
}

static spk_status send_pieces(const upload *state, spk_error *error) {
    spk_open_device *device = state->device;
    spk_load *load = state->load;
    uint8_t taken[BATCH_PIECES] = {0};
    SPK_TRY(offer(state, taken, error));
    for (uint32_t i = 0, offers = 0; i < state->sending.count; i++) {
        const piece *one = &state->sending.pieces[i];
        if (!one->offered || !taken[offers++]) {
            spk_status status =
                device->api.upload(device->handle, one->range.buffer, one->range.offset,
                                   state->sending.data + one->start, one->range.length, error);
            SPK_TRY(spk_device_result(device, status, error));
        }
        if (load->drops_pages && one->ends_weight) {
            spk_weight_drop_pages(one->resident->weight);
        }
        load->loaded_bytes += one->range.length;
        SPK_TRY(spk_report_progress(load->reporter, "Loading", load->loaded_bytes,
                                    load->expected_bytes, error));
    }
    return SPK_OK;
}

static spk_status take_part(void *context, size_t index, spk_error *error) {
    SPK_TRY(index == 0 ? send_pieces(context, error) : SPK_OK);
    return read_pieces(context, error);
}

static size_t count_readers(const batch *reading, unsigned cpus) {
    size_t encoded = 0;
    for (uint32_t i = 0; i < reading->count; i++) {
        const piece *one = &reading->pieces[i];
        encoded += spk_weight_is_encoded(one->resident->weight) ? one->range.length : 0;
    }
    size_t readers = SPK_MAX(SPK_MIN(reading->bytes / READER_BYTES, MOST_READERS),
                             encoded / ENCODED_PIECE_BYTES);
    return SPK_MIN(SPK_MIN(readers, reading->count), cpus ? cpus - 1 : MOST_READERS);
}

static spk_status run_batches(upload *state, spk_error *error) {
    unsigned cpus = spk_usable_cpus();
    do {
        batch sent = state->sending;
        state->sending = state->reading;
        state->reading = sent;
        SPK_TRY(list_batch(state, &state->reading, error));
        atomic_store(&state->claimed, 0);
        SPK_TRY(
            spk_run_together(take_part, state, 1 + count_readers(&state->reading, cpus), error));
    } while (state->reading.count > 0);
    return SPK_OK;
}

spk_status spk_upload(const spk_resident *residents, size_t count, spk_load *load,
                      spk_error *error) {
    spk_open_device *device = residents[0].device;
    upload state = {.device = device, .load = load, .next = residents, .end = residents + count};
    const spk_remote_extension *remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    state.remote = remote && spk_device_remote_info(device).takes_offers ? remote : NULL;
    spk_status status = run_batches(&state, error);
    free(state.sending.data);
    free(state.reading.data);
    return status;
}
