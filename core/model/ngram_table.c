/* Describes an n-gram table, finds it in a model's files, and reads its rows. */
#include "core/model/ngram_table.h"

#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_ROW_WIDTH 4096U
/* A row costs two system calls, and a long prompt's chunk has tens of thousands. */
#define MOST_READERS 8U
#define ROWS_A_READER 512U
#define MAX_PARTS 4096U
#define MAX_ROWS (INT64_C(1) << 40)

static void read_constants(spk_config *config, const char *key, int64_t *values, uint32_t count) {
    spk_config_require(config, spk_config_integers(config, SPK_GGUF(key), values, count) == count,
                       "constants for hashing n-grams are missing");
}

spk_ngram_table spk_ngram_table_read(spk_config *config, const spk_shape *shape) {
    bool checkpoint = config->root != NULL;
    spk_ngram_table table = {.part_count = 1};
    uint32_t length =
        spk_config_count(config, SPK_NAMES("ple.ngram_size", "ngram_size"), checkpoint ? 3 : 0);
    table.length = 1 + spk_config_limit(config, "count of n-gram lengths", length ? length - 1 : 0,
                                        SPK_MAX_NGRAM - 1);
    uint32_t each = spk_config_count(config, SPK_NAMES("ple.heads_per_ngram", "heads_per_ngram"),
                                     checkpoint ? 8 : 0);
    table.heads_each = spk_config_limit(config, "count of heads for each n-gram", each,
                                        SPK_MAX_NGRAM_HEADS / (table.length - 1));
    table.heads = table.heads_each * (table.length - 1);
    uint32_t width =
        checkpoint
            ? spk_config_count(config, SPK_CHECKPOINT("ple_embed_dim"), shape->width) / table.heads
            : spk_config_count(config, SPK_GGUF("embedding_length_per_layer_input"), 0);
    table.width = spk_config_limit(config, "n-gram row width", width, MAX_ROW_WIDTH);
    int64_t eos = -1;
    spk_config_integers(config, SPK_NAMES("ple.eos_token_id", "eos_token_id"), &eos, 1);
    spk_config_require(config, eos >= 0 && eos <= INT32_MAX, "n-grams have no eos_token_id");
    table.eos = (int32_t)eos;
    if (checkpoint) {
        uint32_t parts = spk_config_count(config, SPK_CHECKPOINT("split_ngram_parts"), 512);
        table.part_count = spk_config_limit(config, "count of n-gram shards", parts, MAX_PARTS);
    } else {
        read_constants(config, "ple.layer_multipliers", table.multipliers, table.length);
        read_constants(config, "ple.head_vocab_sizes", table.sizes, table.heads);
        read_constants(config, "ple.head_offsets", table.offsets, table.heads);
    }
    return table;
}

static spk_status missing(const spk_binder *binder, const char *name) {
    return spk_fail(binder->error, SPK_ERROR_FORMAT,
                    "tensor %s%s, of the n-gram table, is missing. Download all of the model's "
                    "files into one folder.",
                    binder->prefix, name);
}

static spk_status bind_constants(spk_binder *binder, const char *name, int64_t *values,
                                 uint32_t count) {
    spk_stored_tensor *tensor = spk_bind_find(binder, SPK_CHECKPOINT(name));
    if (!tensor) {
        return missing(binder, name);
    }
    if (!spk_stored_is(tensor, "I64") || spk_stored_elements(tensor) != count) {
        return spk_fail(binder->error, SPK_ERROR_FORMAT,
                        "tensor %s must be %u of I64. Download or convert the model again.",
                        tensor->name, count);
    }
    tensor->used = true;
    return spk_model_file_read(tensor->file, tensor->offset, values, count * sizeof *values,
                               binder->error);
}

/* A checkpoint has the table whole, or in shards that follow each other. */
static spk_status bind_parts(spk_binder *binder, spk_ngram_table *table, spk_ngram_part *parts,
                             uint64_t *rows) {
    bool checkpoint = binder->model->source.checkpoint;
    char name[80];
    snprintf(name, sizeof name, "%s",
             checkpoint ? "ple.ple_embedding.ngram_embedding" : "per_layer_token_embd");
    bool sharded = checkpoint && !spk_bind_find(binder, SPK_NAMES(name, name));
    table->part_count = sharded ? table->part_count : 1;
    for (uint32_t i = 0; i < table->part_count; i++) {
        if (sharded) {
            snprintf(name, sizeof name, "ple.ple_embedding.ngram_embedding.shard_%u", i);
        }
        spk_stored_tensor *tensor = spk_bind_find(binder, SPK_NAMES(name, name));
        if (!tensor) {
            return missing(binder, name);
        }
        parts[i] = (spk_ngram_part){tensor, *rows};
        *rows += tensor->shape[1];
        if (!spk_bind_stored(binder, tensor, table->width, tensor->shape[1])) {
            return binder->status;
        }
    }
    return SPK_OK;
}

/* All of a table's shards share one. GGUF may leave it out. */
static spk_status bind_scale(spk_binder *binder, spk_ngram_table *table) {
    const spk_names names =
        SPK_NAMES("per_layer_token_embd.scale", "ple.ple_embedding.ngram_embedding.weight_scale");
    bool needed = false;
    for (uint32_t i = 0; binder->model->source.checkpoint && i < table->part_count; i++) {
        needed |= !spk_stored_is_float(table->parts[i].tensor);
    }
    if (needed && !spk_bind_find(binder, names)) {
        return missing(binder, names.checkpoint);
    }
    table->scale = spk_bind_number(binder, names, 1);
    return binder->status;
}

static spk_status bind_table(spk_binder binder, spk_ngram_table *table, spk_ngram_part *parts) {
    if (binder.model->source.checkpoint) {
        SPK_TRY(bind_constants(&binder, "ple.ple_embedding.layer_multipliers", table->multipliers,
                               table->length));
        SPK_TRY(bind_constants(&binder, "ple.ple_embedding.ngram_heads_vocab_sizes", table->sizes,
                               table->heads));
        SPK_TRY(bind_constants(&binder, "ple.ple_embedding.ngram_heads_offsets", table->offsets,
                               table->heads));
    } else {
        spk_bind_prefix(&binder, "%s", "");
    }
    uint64_t rows = 0;
    SPK_TRY(bind_parts(&binder, table, parts, &rows));
    SPK_TRY(bind_scale(&binder, table));
    bool has_constants = !binder.model->source.checkpoint || !binder.model->source.outline.length;
    for (uint32_t head = 0; has_constants && head < table->heads; head++) {
        int64_t size = table->sizes[head];
        int64_t offset = table->offsets[head];
        if (size < 1 || size > MAX_ROWS || offset < 0 || offset > MAX_ROWS ||
            (uint64_t)(offset + size) > rows) {
            return spk_fail(binder.error, SPK_ERROR_FORMAT,
                            "the n-gram table, in %s, has %" PRIu64 " rows, and head %u takes "
                            "%" PRId64 " from row %" PRId64
                            ". Download or convert the model again.",
                            basename(parts->tensor->file->path), rows, head, size, offset);
        }
    }
    return SPK_OK;
}

const spk_ngram_table *spk_ngram_table_bind(spk_binder *binder, const spk_ngram_table *described,
                                            spk_arena *arena) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    spk_ngram_table *table = spk_arena_allocate(arena, 1, sizeof *table);
    spk_ngram_part *parts = spk_arena_allocate(arena, described->part_count, sizeof *parts);
    if (!table || !parts) {
        binder->status = spk_fail_memory(binder->error, "the model's description");
        return NULL;
    }
    *table = *described;
    table->parts = parts;
    binder->status = bind_table(*binder, table, parts);
    return binder->status == SPK_OK ? table : NULL;
}

void spk_ngram_table_hash(const spk_ngram_table *table, const int32_t *recent, uint32_t count,
                          uint64_t *rows) {
    uint64_t hash = (uint64_t)recent[0] * (uint64_t)table->multipliers[0];
    bool ended = false;
    for (uint32_t back = 1, head = 0; back < table->length; back++) {
        ended = ended || back >= count || recent[back] == table->eos;
        hash ^= (uint64_t)(ended ? table->eos : recent[back]) * (uint64_t)table->multipliers[back];
        for (; head < back * table->heads_each; head++) {
            rows[head] = (uint64_t)table->offsets[head] + hash % (uint64_t)table->sizes[head];
        }
    }
}

typedef struct stored_row {
    const spk_stored_tensor *tensor;
    uint64_t offset;
    uint64_t bytes;
} stored_row;

static stored_row find_row(const spk_ngram_table *table, uint64_t row) {
    const spk_ngram_part *part = table->parts;
    for (uint32_t count = table->part_count; count > 1; count -= count / 2) {
        part += part[count / 2].first_row <= row ? count / 2 : 0;
    }
    uint64_t bytes = spk_row_bytes(part->tensor->type, table->width);
    return (stored_row){part->tensor, part->tensor->offset + (row - part->first_row) * bytes,
                        bytes};
}

typedef struct reading {
    const spk_ngram_table *table;
    const uint64_t *rows;
    size_t count;
    float *values; /* NULL to read nothing yet */
    size_t readers;
} reading;

/* A reader first asks for all its rows, so that the disk has them in one queue. */
static spk_status read_share(void *context, size_t index, spk_error *error) {
    const reading *work = context;
    size_t first = work->count * index / work->readers;
    size_t end = work->count * (index + 1) / work->readers;
    for (size_t i = first; i < end; i++) {
        stored_row row = find_row(work->table, work->rows[i]);
        posix_fadvise(row.tensor->file->descriptor, (off_t)row.offset, (off_t)row.bytes,
                      POSIX_FADV_WILLNEED);
    }
    float stored[MAX_ROW_WIDTH]; /* no type is wider */
    uint32_t width = work->table->width;
    for (size_t i = first; work->values && i < end; i++) {
        stored_row row = find_row(work->table, work->rows[i]);
        SPK_TRY(spk_model_file_read(row.tensor->file, row.offset, stored, row.bytes, error));
        spk_format_of(row.tensor->type)->decode(stored, work->values + i * width, width);
    }
    for (size_t i = first * width; work->values && i < end * width; i++) {
        work->values[i] *= work->table->scale;
    }
    return SPK_OK;
}

static spk_status check_files(const spk_ngram_table *table, spk_error *error) {
    for (uint32_t i = 0; i < table->part_count; i++) {
        const spk_model_file *file = table->parts[i].tensor->file;
        if ((i == 0 || file != table->parts[i - 1].tensor->file) &&
            spk_model_file_has_changed(file)) {
            return spk_fail(error, SPK_ERROR_IO,
                            "%s was cut short or rewritten while the n-gram table was being read "
                            "from it. Restore the file, and load the model again.",
                            file->path);
        }
    }
    return SPK_OK;
}

spk_status spk_ngram_table_fetch(const spk_ngram_table *table, const uint64_t *rows, size_t count,
                                 float *values, spk_error *error) {
    unsigned cpus = count >= 2 * (size_t)ROWS_A_READER ? spk_usable_cpus() : 1;
    size_t readers =
        SPK_MIN(count / ROWS_A_READER, cpus ? SPK_MIN(cpus, MOST_READERS) : MOST_READERS);
    reading work = {table, rows, count, NULL, SPK_MAX(readers, 1)};
    work.values = values;
    spk_status status = work.readers > 1 ? spk_run_together(read_share, &work, work.readers, error)
                                         : read_share(&work, 0, error);
    SPK_TRY(check_files(table, error));
    return status;
}
