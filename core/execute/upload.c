/* Weights go in batches of pieces. While the caller's thread uploads one batch, the other cores
 * read the next, each a share of a piece at a time: one reader alone keeps neither a GPU's bus nor
 * an NVMe disk busy, and repacks only a part of what they carry. */
#include "core/execute/upload.h"

#include "core/worker/origin.h"
#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"

#include <sparkplug/ext/staging.h>

#include <stdatomic.h>
#include <stdlib.h>

#define PIECE_BYTES (4U << 20)
/* A batch is a small share of the load, so that the two fit beside the weights under a cap. */
#define BATCH_SHARE 256
#define MOST_BATCH_BYTES (64U << 20)
#define BATCH_PIECES 256
#define PIECE_ALIGNMENT 64U
/* Each piece of a matrix that lies by columns reads across all of it, so it has few. They have this
 * size, or that of a larger batch, unless a worker is to know them by their contents. */
#define BY_COLUMNS_BYTES (16U << 20)
/* Quantizing is bound by the cores, so it is shared out among all, in smaller pieces. */
#define ENCODED_PIECE_BYTES (256U << 10)
#define SHARE_BYTES (1U << 20) /* less is read sooner than a thread is started */
#define MOST_READERS 24U       /* which fill any machine's memory bus */

typedef struct piece {
    const spk_resident *resident;
    spk_weight_piece rows;
    spk_offer range;
    size_t start; /* in the batch's data */
    bool offered;
    bool ends_weight;
    bool by_columns; /* and so are its shares */
    uint32_t shares;
    uint32_t first_share; /* in the batch */
    atomic_uint shares_read;
} piece;

typedef struct batch {
    piece pieces[BATCH_PIECES];
    uint32_t count;
    uint32_t shares;
    size_t bytes;
    char *data;
} batch;

typedef struct upload {
    spk_open_device *device;
    const spk_remote_extension *remote;   /* NULL unless the device takes offers */
    const spk_staging_extension *staging; /* NULL unless the batches are in its memory */
    spk_load *load;
    size_t batch_bytes; /* unless a single piece has more */
    const spk_resident *next;
    const spk_resident *end;
    spk_weight_piece next_rows;
    batch batches[2];
    batch *sending;
    batch *reading;
    atomic_uint claimed; /* of the shares that are being read */
} upload;

static size_t aligned(size_t bytes) {
    return (bytes + PIECE_ALIGNMENT - 1) / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
}

static uint32_t bands_of(const spk_weight *weight) {
    return SPK_MAX(weight->columns / SPK_WIDEST_QUANTIZED_BLOCK, 1);
}

static uint64_t most_bytes(const upload *state, const piece *one) {
    if (one->by_columns) {
        return SPK_MAX(BY_COLUMNS_BYTES, one->offered ? 0 : state->batch_bytes);
    }
    return spk_weight_is_encoded(one->resident->weight) ? ENCODED_PIECE_BYTES : PIECE_BYTES;
}

static piece piece_at(const upload *state, const spk_resident *resident, spk_weight_piece rows) {
    const spk_weight *weight = resident->weight;
    piece one = {.resident = resident,
                 .offered = state->remote && weight->role == SPK_ROLE_MATRIX,
                 .by_columns = spk_weight_lies_by_columns(weight, rows.plane)};
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    uint32_t step = SPK_MAX((uint32_t)(most_bytes(state, &one) / row_bytes) / SPK_UPLOAD_ROWS, 1);
    rows.rows = SPK_MIN(step * SPK_UPLOAD_ROWS, weight->rows - rows.first);
    one.rows = rows;
    one.range =
        (spk_offer){.buffer = resident->buffer,
                    .offset = ((uint64_t)rows.plane * weight->rows + rows.first) * row_bytes,
                    .length = rows.rows * row_bytes};
    one.ends_weight = rows.plane + 1 == weight->planes && rows.first + rows.rows == weight->rows;
    /* Floats that lie by columns take as many reads for a few rows as for many. */
    uint32_t most = one.by_columns                             ? bands_of(weight)
                    : weight->storage == SPK_STORED_BY_COLUMNS ? 1
                                                               : rows.rows;
    one.shares = (uint32_t)SPK_MIN((one.range.length + SHARE_BYTES - 1) / SHARE_BYTES, most);
    return one;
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

static void list_batch(upload *state, batch *listed) {
    listed->count = 0;
    listed->shares = 0;
    listed->bytes = 0;
    while (state->next < state->end && listed->count < BATCH_PIECES) {
        if (state->next->borrowed) {
            state->next++;
            continue;
        }
        piece one = piece_at(state, state->next, state->next_rows);
        one.start = aligned(listed->bytes);
        one.first_share = listed->shares;
        if (listed->count > 0 && one.start + one.range.length > state->batch_bytes) {
            break;
        }
        listed->pieces[listed->count++] = one;
        listed->shares += one.shares;
        listed->bytes = one.start + one.range.length;
        step_past(state, &one);
    }
}

static spk_status read_share(const piece *one, uint32_t share, char *data, spk_error *error) {
    const spk_weight *weight = one->resident->weight;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    uint64_t units = one->by_columns ? bands_of(weight) : one->rows.rows;
    uint32_t first = (uint32_t)(units * share / one->shares);
    uint32_t end = (uint32_t)(units * (share + 1) / one->shares);
    if (!one->by_columns) {
        return spk_weight_read(weight, one->rows.plane, one->rows.first + first, end - first,
                               data + first * row_bytes, error);
    }
    first *= SPK_WIDEST_QUANTIZED_BLOCK;
    end = end == units ? weight->columns : end * SPK_WIDEST_QUANTIZED_BLOCK;
    spk_window window = {one->rows.first, one->rows.rows, first, end - first, row_bytes};
    return spk_weight_read_window(weight, one->rows.plane, window,
                                  data + spk_row_bytes(weight->type, first), error);
}

static spk_status read_pieces(upload *state, spk_error *error) {
    batch *reading = state->reading;
    piece *one = reading->pieces;
    for (uint32_t i; (i = atomic_fetch_add(&state->claimed, 1)) < reading->shares;) {
        while (i >= one->first_share + one->shares) {
            one++;
        }
        char *data = reading->data + one->start;
        SPK_TRY(read_share(one, i - one->first_share, data, error));
        if (one->offered && atomic_fetch_add(&one->shares_read, 1) + 1 == one->shares) {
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
    for (uint32_t i = 0; i < state->sending->count; i++) {
        const piece *one = &state->sending->pieces[i];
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
    for (uint32_t i = 0, offers = 0; i < state->sending->count; i++) {
        const piece *one = &state->sending->pieces[i];
        if (!one->offered || !taken[offers++]) {
            spk_status status =
                device->api.upload(device->handle, one->range.buffer, one->range.offset,
                                   state->sending->data + one->start, one->range.length, error);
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
    size_t readers =
        SPK_MAX(SPK_MIN(reading->bytes / SHARE_BYTES, MOST_READERS), encoded / ENCODED_PIECE_BYTES);
    return SPK_MIN(SPK_MIN(readers, reading->shares), cpus ? cpus - 1 : MOST_READERS);
}

static spk_status run_batches(upload *state, spk_error *error) {
    spk_open_device *device = state->device;
    unsigned cpus = spk_usable_cpus();
    do {
        batch *sent = state->sending;
        state->sending = state->reading;
        state->reading = sent;
        list_batch(state, state->reading);
        atomic_store(&state->claimed, 0);
        SPK_TRY(spk_run_together(take_part, state, 1 + count_readers(state->reading, cpus), error));
        if (state->staging) {
            SPK_TRY(
                spk_device_result(device, state->staging->settle(device->handle, error), error));
        }
    } while (state->reading->count > 0);
    return SPK_OK;
}

/* What the largest batch takes. A plane's first piece is its largest. */
static size_t batch_capacity(const upload *state) {
    size_t largest = state->batch_bytes;
    size_t total = 0;
    for (const spk_resident *resident = state->next; resident < state->end; resident++) {
        const spk_weight *weight = resident->weight;
        for (uint32_t plane = 0; !resident->borrowed && plane < weight->planes; plane++) {
            piece first = piece_at(state, resident, (spk_weight_piece){.plane = plane});
            size_t pieces = (weight->rows + first.rows.rows - 1) / first.rows.rows;
            largest = SPK_MAX(largest, first.range.length);
            total += pieces * aligned(first.range.length);
        }
    }
    return aligned(SPK_MIN(largest, total));
}

static spk_status run_in_memory(upload *state, size_t capacity, spk_error *error) {
    spk_open_device *device = state->device;
    void *memory = NULL;
    if (state->staging) {
        spk_status lent = state->staging->lend(device->handle, 2 * capacity, &memory, error);
        SPK_TRY(spk_device_result(device, lent, error));
    } else if (!(memory = malloc(2 * capacity))) {
        return spk_fail_memory(error, "loading the weights");
    }
    state->sending = &state->batches[0];
    state->reading = &state->batches[1];
    state->sending->data = memory;
    state->reading->data = (char *)memory + capacity;
    spk_status status = run_batches(state, error);
    if (state->staging) {
        state->staging->reclaim(device->handle);
    } else {
        free(memory);
    }
    return status;
}

spk_status spk_upload(const spk_resident *residents, size_t count, spk_load *load,
                      spk_error *error) {
    upload *state = calloc(1, sizeof *state);
    if (!state) {
        return spk_fail_memory(error, "loading the weights");
    }
    spk_open_device *device = state->device = residents[0].device;
    const spk_remote_extension *remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    state->remote = remote && spk_device_remote_info(device).takes_offers ? remote : NULL;
    state->staging = spk_device_extension(device, SPK_EXTENSION_STAGING);
    state->load = load;
    state->batch_bytes =
        SPK_MIN(SPK_MAX(load->expected_bytes / BATCH_SHARE, PIECE_BYTES), MOST_BATCH_BYTES);
    state->next = residents;
    state->end = residents + count;
    size_t capacity = batch_capacity(state);
    spk_status status = capacity ? run_in_memory(state, capacity, error) : SPK_OK;
    free(state);
    return status;
}
