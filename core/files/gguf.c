/* Parses the head of one GGUF file: its keys and its tensor list. */
#include "core/files/gguf.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HEAD_BYTES (256ULL << 20)
#define MAX_ITEMS (1ULL << 24) /* in all arrays together */
#define MAX_KEYS 65536U
#define MAX_NESTING 8
#define MAX_RANK 4

enum {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    BOOL,
    STRING,
    ARRAY,
    U64,
    I64,
    F64,
    VALUE_TYPES
};

static const uint8_t value_bytes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

/* After a failure every read gives zeros, so callers check `status` only where they loop. */
typedef struct reader {
    spk_model_file *file;
    uint64_t position;
    uint64_t window_start;
    uint64_t window_end;
    uint64_t items;
    spk_status status;
    spk_error *error;
    unsigned char window[1 << 16];
} reader;

static void damaged(reader *in, const char *what) {
    if (in->status == SPK_OK) {
        in->status = spk_fail(in->error, SPK_ERROR_FORMAT,
                              "%s is damaged: %s near byte %" PRIu64 ". Download it again.",
                              in->file->path, what, in->position);
    }
}

/* Whether `count` items of `size` bytes can follow. It comes before any allocation for them. */
static bool can_follow(reader *in, uint64_t count, uint64_t size) {
    if (in->status != SPK_OK) {
        return false;
    }
    if (count > MAX_HEAD_BYTES || in->position + count * size > MAX_HEAD_BYTES) {
        damaged(in, "its header passes the limit of 256 MiB");
    } else if (in->position + count * size > in->file->size) {
        in->status = spk_model_file_truncated(in->file, in->position + count * size, in->error);
    }
    return in->status == SPK_OK;
}

static void take(reader *in, void *data, uint64_t length) {
    for (char *next = data; length > 0 && can_follow(in, length, 1);) {
        if (in->position >= in->window_end) {
            in->window_start = in->position;
            in->window_end = SPK_MIN(in->position + sizeof in->window, in->file->size);
            in->status = spk_model_file_read(in->file, in->position, in->window,
                                             in->window_end - in->position, in->error);
            continue;
        }
        uint64_t part = SPK_MIN(length, in->window_end - in->position);
        memcpy(next, in->window + (in->position - in->window_start), part);
        next += part;
        length -= part;
        in->position += part;
    }
}

static uint64_t take_unsigned(reader *in, unsigned bytes) {
    uint64_t value = 0;
    take(in, &value, bytes);
    return value;
}

static void *allocate(reader *in, spk_arena *arena, size_t count, size_t size) {
    void *memory = in->status == SPK_OK ? spk_arena_allocate(arena, count + 1, size) : NULL;
    if (!memory && in->status == SPK_OK) {
        in->status = spk_fail_memory(in->error, "the model's header");
    }
    return memory;
}

static spk_string take_string(reader *in, spk_arena *arena) {
    uint64_t length = take_unsigned(in, 8);
    char *text = can_follow(in, length, 1) ? allocate(in, arena, length, 1) : NULL;
    if (!text) {
        return (spk_string){"", 0};
    }
    take(in, text, length);
    return (spk_string){text, length};
}

static int64_t take_integer(reader *in, uint64_t type) {
    uint64_t bits = take_unsigned(in, value_bytes[type]);
    if (type == I8 || type == I16 || type == I32) {
        uint64_t sign = 1ULL << (8 * value_bytes[type] - 1);
        return (int64_t)(bits ^ sign) - (int64_t)sign;
    }
    return (int64_t)bits;
}

static double take_number(reader *in, uint64_t type) {
    float narrow = 0;
    double wide = 0;
    take(in, type == F32 ? (void *)&narrow : (void *)&wide, value_bytes[type]);
    return type == F32 ? narrow : wide;
}

static void take_items(reader *in, spk_arena *arena, uint64_t type, spk_metadata_entry *entry) {
    if (type == STRING) {
        spk_string *strings = allocate(in, arena, entry->count, sizeof *strings);
        for (size_t i = 0; strings && i < entry->count; i++) {
            strings[i] = take_string(in, arena);
        }
        entry->kind = SPK_METADATA_STRING;
        entry->strings = strings;
    } else if (type == F32 || type == F64) {
        double *numbers = allocate(in, arena, entry->count, sizeof *numbers);
        for (size_t i = 0; numbers && i < entry->count; i++) {
            numbers[i] = take_number(in, type);
        }
        entry->kind = SPK_METADATA_NUMBER;
        entry->numbers = numbers;
    } else {
        int64_t *integers = allocate(in, arena, entry->count, sizeof *integers);
        for (size_t i = 0; integers && i < entry->count; i++) {
            integers[i] = take_integer(in, type);
        }
        entry->kind = SPK_METADATA_INTEGER;
        entry->integers = integers;
    }
}

static void take_value(reader *in, spk_arena *arena, uint64_t type, int depth,
                       spk_metadata_entry *entry) {
    entry->count = 1;
    if (type == ARRAY) {
        type = take_unsigned(in, 4);
        entry->count = take_unsigned(in, 8);
    }
    if (type >= VALUE_TYPES || depth > MAX_NESTING) {
        damaged(in, "a value has no known type");
        return;
    }
    if (!can_follow(in, entry->count, value_bytes[type])) {
        return;
    }
    in->items += entry->count;
    if (in->items > MAX_ITEMS) {
        damaged(in, "its arrays pass the limit of 16,777,216 items");
    } else if (type != ARRAY) {
        take_items(in, arena, type, entry);
    } else {
        entry->kind = SPK_METADATA_NESTED;
        for (size_t i = 0; i < entry->count && in->status == SPK_OK; i++) {
            spk_metadata_entry inner = {0};
            take_value(in, arena, ARRAY, depth + 1, &inner);
        }
    }
}

static void take_keys(reader *in, uint64_t count, spk_metadata *metadata) {
    if (count > MAX_KEYS) {
        damaged(in, "it passes the limit of 65,536 keys");
        return;
    }
    metadata->entries = allocate(in, &metadata->arena, count, sizeof *metadata->entries);
    while (metadata->entries && metadata->count < count && in->status == SPK_OK) {
        spk_metadata_entry *entry = &metadata->entries[metadata->count];
        entry->key = take_string(in, &metadata->arena).data;
        take_value(in, &metadata->arena, take_unsigned(in, 4), 0, entry);
        metadata->count += in->status == SPK_OK;
    }
}

static const char *foreign_type_name(spk_arena *arena, uint32_t type) {
    static const char *const names[] = {
        [9] = "Q8_1", [15] = "Q8_K", [24] = "I8",    [25] = "I16",   [26] = "I32",
        [27] = "I64", [28] = "F64",  [34] = "TQ1_0", [35] = "TQ2_0", [41] = "Q1_0"};
    if (type < SPK_COUNT(names) && names[type]) {
        return names[type];
    }
    const char *name = spk_arena_format(arena, "number %u", type);
    return name ? name : "unknown";
}

static void take_tensor(reader *in, spk_archive *archive) {
    spk_stored_tensor tensor = {.file = in->file, .name = take_string(in, &archive->arena).data};
    uint64_t rank = take_unsigned(in, 4);
    if (rank > MAX_RANK) {
        damaged(in, "a tensor has more than four dimensions");
    }
    for (size_t i = 0; i < SPK_MAX_STORED_RANK; i++) {
        tensor.shape[i] = i < rank ? take_unsigned(in, 8) : 1;
    }
    tensor.rank = (uint32_t)rank;
    tensor.type = (uint32_t)take_unsigned(in, 4);
    tensor.offset = take_unsigned(in, 8);
    if (tensor.offset > INT64_MAX - 2 * MAX_HEAD_BYTES) {
        damaged(in, "a tensor's offset is impossible");
    }
    const spk_format *format = spk_format_of(tensor.type);
    if (!format || !format->decode || tensor.type >= SPK_FIRST_OWN_TYPE) {
        tensor.foreign_type = foreign_type_name(&archive->arena, tensor.type);
    }
    if (in->status == SPK_OK) {
        in->status = spk_archive_add_tensor(archive, &tensor, in->error);
    }
}

static spk_status check_signature(reader *in) {
    char head[8] = {0};
    take(in, head, SPK_MIN(sizeof head, in->file->size));
    SPK_TRY(in->status);
    const char *path = in->file->path;
    if (memcmp(head, "version ", sizeof head) == 0) {
        return spk_fail(in->error, SPK_ERROR_FORMAT,
                        "%s is a Git LFS pointer, not the model. Run `git lfs pull`.", path);
    }
    if (in->file->size == 0 || memcmp(head, "GGUF", SPK_MIN(in->file->size, 4)) != 0) {
        return spk_fail(in->error, SPK_ERROR_FORMAT,
                        "%s is not a GGUF file%s. Name a GGUF file, a checkpoint folder or "
                        "hf:owner/repo.",
                        path, in->file->size == 0 ? " (it is empty)" : "");
    }
    uint32_t version;
    memcpy(&version, head + 4, sizeof version);
    if (version != 2 && version != 3 && can_follow(in, 1, 1)) {
        return spk_fail(in->error, SPK_ERROR_UNSUPPORTED,
                        "%s is GGUF version %u. Use a little-endian file of version 2 or 3.", path,
                        version);
    }
    return in->status;
}

static spk_status read_head(reader *in, spk_metadata *metadata, spk_archive *archive) {
    SPK_TRY(check_signature(in));
    uint64_t tensor_count = take_unsigned(in, 8);
    if (tensor_count > SPK_MAX_STORED_TENSORS) {
        damaged(in, "it passes the limit of 1,048,576 tensors");
    }
    take_keys(in, take_unsigned(in, 8), metadata);
    size_t first = archive->tensor_count;
    for (uint64_t i = 0; i < tensor_count && in->status == SPK_OK; i++) {
        take_tensor(in, archive);
    }
    SPK_TRY(in->status);
    uint64_t alignment = (uint64_t)spk_metadata_integer(metadata, "general.alignment", 32);
    if (alignment == 0 || alignment > MAX_HEAD_BYTES || (alignment & (alignment - 1))) {
        damaged(in, "general.alignment is no power of two");
        return in->status;
    }
    for (size_t i = first; i < archive->tensor_count; i++) {
        archive->tensors[i].offset += (in->position + alignment - 1) / alignment * alignment;
    }
    return SPK_OK;
}

spk_status spk_gguf_read(const char *path, spk_metadata *metadata, spk_archive *archive,
                         spk_error *error) {
    spk_model_file *file = NULL;
    SPK_TRY(spk_archive_add_file(archive, path, &file, error));
    reader *in = calloc(1, sizeof *in);
    if (!in) {
        return spk_fail_memory(error, "the model's header");
    }
    in->file = file;
    in->error = error;
    spk_status status = read_head(in, metadata, archive);
    free(in);
    return status;
}
