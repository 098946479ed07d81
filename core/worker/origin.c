/* A source is the struct below, the row ranges, the column ranges, and the stored tensor's name. */
#include "core/worker/origin.h"

#include "core/model/stack.h"
#include "core/model/stored_rows.h"
#include "support/format.h"

#include <xxhash.h>

#include <stdlib.h>
#include <string.h>

#define SOURCE_LIMIT (1U << 20)
#define COLUMN_LIMIT (1U << 22)
#define TRANSPOSED_COLUMN_LIMIT (1U << 16)

typedef struct origin {
    uint32_t type;
    uint32_t columns;
    uint32_t rows;
    uint32_t stored_rows;
    uint16_t storage;
    uint16_t zeros; /* as in spk_scheme */
    spk_row_span spans[SPK_MAX_ROW_SPANS];
    uint32_t paired_head;
    uint32_t change;
    spk_weight_piece piece;
    uint32_t row_ranges;
    uint32_t column_ranges;
    spk_range ranges[];
} origin;

void spk_content_id(const void *data, uint64_t length, uint8_t id[SPK_CONTENT_ID_BYTES]) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(data, length));
    memcpy(id, canonical.digest, SPK_CONTENT_ID_BYTES);
}

bool spk_content_matches(const void *data, const spk_offer *offer) {
    uint8_t id[SPK_CONTENT_ID_BYTES];
    spk_content_id(data, offer->length, id);
    return memcmp(id, offer->id, sizeof id) == 0;
}

static void append_ranges(spk_bytes *source, spk_ranges ranges) {
    if (ranges.count) {
        spk_bytes_append(source, ranges.items, ranges.count * sizeof *ranges.items);
    }
}

void spk_origin_write(const spk_weight *weight, spk_weight_piece piece, spk_bytes *source) {
    if (weight->stacked[0] &&
        !(weight = spk_stack_find(weight, &piece.plane, &piece.first, piece.rows))) {
        return;
    }
    const spk_weight *whole = weight->whole ? weight->whole : weight;
    if (whole->whole || whole->values || whole->order.list || whole->is_bias ||
        whole->change == SPK_CHANGE_MULTIPLY || whole->change == SPK_CHANGE_INDICES) {
        return;
    }
    const char *name = whole->parts[whole->part_count > 1 ? piece.plane : 0]->name;
    piece.plane = whole->part_count > 1 ? 0 : whole->first_plane + piece.plane;
    origin head = {.type = whole->type,
                   .columns = whole->columns,
                   .rows = whole->rows,
                   .stored_rows = whole->stored_rows,
                   .storage = (uint16_t)whole->storage,
                   .zeros =
                       whole->storage == SPK_STORED_QUANTIZED ? (uint16_t)whole->scheme->zeros : 0,
                   .paired_head = whole->order.paired_head,
                   .change = whole->change,
                   .piece = piece,
                   .row_ranges = weight->row_ranges.count,
                   .column_ranges = weight->column_ranges.count};
    memcpy(head.spans, whole->order.spans, sizeof head.spans);
    spk_bytes_append(source, &head, sizeof head);
    append_ranges(source, weight->row_ranges);
    append_ranges(source, weight->column_ranges);
    spk_bytes_append_text(source, name);
}

static bool ranges_fit(spk_ranges ranges, uint32_t all, uint32_t block) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < ranges.count; i++) {
        spk_range each = ranges.items[i];
        total += each.count;
        if (each.count == 0 || each.first % block != 0 || each.count % block != 0 ||
            (uint64_t)each.first + each.count > all) {
            return false;
        }
    }
    return total <= all;
}

static const spk_format *stored_format(const spk_weight *whole) {
    const spk_stored_tensor *part = whole->parts[0];
    if (whole->storage == SPK_STORED_QUANTIZED) {
        spk_stored_plane plane;
        spk_error unfound;
        bool found = whole->rows > 0 && whole->stored_rows > 0 && whole->columns > 0 &&
                     spk_stored_plane_find(whole, 0, &plane, &unfound) == SPK_OK;
        return found ? spk_format_of(plane.type) : NULL;
    }
    bool transposable = spk_stored_is_float(part) && whole->columns <= TRANSPOSED_COLUMN_LIMIT;
    bool readable = whole->storage == SPK_STORED_BY_ROWS ||
                    (whole->storage == SPK_STORED_BY_COLUMNS && transposable);
    return readable && !part->foreign_type ? spk_format_of(part->type) : NULL;
}

static bool can_make(const origin *head, const spk_format *from) {
    const spk_format *to = spk_format_of(head->type);
    bool converts = from != to || head->change != SPK_CHANGE_NONE;
    if (converts && head->storage == SPK_STORED_QUANTIZED && !spk_type_is_float(head->type)) {
        return false; /* codes are never quantized again */
    }
    return from && to && (!converts || (from->decode && to->encode)) && head->columns > 0 &&
           head->columns <= COLUMN_LIMIT && head->columns % from->block_elements == 0 &&
           head->columns % to->block_elements == 0 && head->paired_head % 2 == 0 &&
           head->change <= SPK_CHANGE_NEGATIVE_EXP;
}

static bool read_piece(const origin *head, const spk_archive *archive,
                       const spk_stored_tensor *part, uint64_t length, void *data) {
    /* The tensors' shapes tell the sizes of groups and blocks. */
    const spk_scheme scheme = {UINT32_MAX, UINT32_MAX, UINT32_MAX, head->zeros};
    spk_weight whole = {.name = part->name,
                        .type = head->type,
                        .columns = head->columns,
                        .rows = head->rows,
                        .stored_rows = head->stored_rows,
                        .part_count = 1,
                        .parts = &part,
                        .archive = archive,
                        .scheme = &scheme,
                        .storage = (spk_weight_storage)head->storage,
                        .order = {.paired_head = head->paired_head},
                        .change = (spk_weight_change)head->change};
    memcpy(whole.order.spans, head->spans, sizeof head->spans);
    spk_ranges rows = {head->ranges, head->row_ranges};
    spk_ranges columns = {head->ranges + head->row_ranges, head->column_ranges};
    if (!can_make(head, stored_format(&whole)) || !ranges_fit(rows, head->rows, 1) ||
        !ranges_fit(columns, head->columns, spk_format_of(head->type)->block_elements)) {
        return false;
    }
    spk_weight slice = spk_weight_slice(&whole, rows, columns);
    spk_weight_piece piece = head->piece;
    spk_error unread; /* then the piece is sent */
    return (uint64_t)piece.first + piece.rows <= slice.rows &&
           piece.rows * spk_row_bytes(slice.type, slice.columns) == length &&
           spk_weight_read(&slice, piece.plane, piece.first, piece.rows, data, &unread) == SPK_OK;
}

bool spk_origin_read(const spk_archive *archive, const spk_offer *offer, void *data) {
    uint64_t length = offer->source_length;
    origin *head = length > sizeof *head && length <= SOURCE_LIMIT ? calloc(1, length + 1) : NULL;
    if (!head) {
        return false;
    }
    memcpy(head, offer->source, length);
    uint64_t ranges = (uint64_t)head->row_ranges + head->column_ranges;
    bool found = false;
    if (sizeof *head + ranges * sizeof(spk_range) < length) {
        const char *name = (const char *)(head->ranges + ranges);
        const spk_stored_tensor *part = spk_archive_find(archive, name);
        found = part && read_piece(head, archive, part, offer->length, data) &&
                spk_content_matches(data, offer);
    }
    free(head);
    return found;
}
