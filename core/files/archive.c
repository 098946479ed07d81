/* A model's open files, and an index of the tensors stored in them. */
#include "core/files/archive.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_ELEMENTS (1ULL << 48)

spk_status spk_archive_add_file(spk_archive *archive, const char *path, spk_model_file **file,
                                spk_error *error) {
    if (archive->file_count == SPK_MAX_MODEL_FILES) {
        return spk_fail(error, SPK_ERROR_LIMIT, "%s: a model has at most %u files. Merge them.",
                        path, SPK_MAX_MODEL_FILES);
    }
    spk_model_file *added = spk_arena_allocate(&archive->arena, 1, sizeof *added);
    if (!added || !(added->path = spk_arena_text(&archive->arena, path, strlen(path)))) {
        return spk_fail_memory(error, "the model's file list");
    }
    added->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (added->descriptor < 0) {
        return spk_fail(error, SPK_ERROR_IO, "%s: %s. Check the path and its permissions.", path,
                        strerror(errno));
    }
    archive->files[archive->file_count++] = added;
    struct stat facts;
    if (fstat(added->descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return spk_fail(error, SPK_ERROR_IO, "%s is not a regular file. Save the model to disk.",
                        path);
    }
    added->size = (uint64_t)facts.st_size;
    added->written = facts.st_mtim;
    *file = added;
    return SPK_OK;
}

spk_status spk_archive_add_tensor(spk_archive *archive, const spk_stored_tensor *tensor,
                                  spk_error *error) {
    if (archive->tensor_count == SPK_MAX_STORED_TENSORS) {
        return spk_fail(error, SPK_ERROR_LIMIT, "%s: a model has at most %u tensors.",
                        tensor->file->path, SPK_MAX_STORED_TENSORS);
    }
    if (!SPK_RESERVE(archive->tensors, archive->tensor_capacity, archive->tensor_count + 1)) {
        return spk_fail_memory(error, "the model's tensor list");
    }
    archive->tensors[archive->tensor_count++] = *tensor;
    return SPK_OK;
}

uint64_t spk_stored_elements(const spk_stored_tensor *tensor) {
    uint64_t count = 1;
    for (size_t i = 0; i < SPK_MAX_STORED_RANK; i++) {
        if (__builtin_mul_overflow(count, tensor->shape[i], &count)) {
            return UINT64_MAX;
        }
    }
    return count;
}

const char *spk_stored_type_name(const spk_stored_tensor *tensor) {
    return tensor->foreign_type ? tensor->foreign_type : spk_format_of(tensor->type)->name;
}

bool spk_stored_is(const spk_stored_tensor *tensor, const char *type_name) {
    return strcmp(spk_stored_type_name(tensor), type_name) == 0;
}

bool spk_stored_is_float(const spk_stored_tensor *tensor) {
    return !tensor->foreign_type && spk_type_is_float(tensor->type);
}

/* 0 if it is not known. */
static uint64_t foreign_element_bytes(const spk_stored_tensor *tensor) {
    static const struct {
        const char *name;
        uint64_t bytes;
    } types[] = {{"U8", 1}, {"I8", 1}, {"F8_E8M0", 1}, {"I32", 4}, {"I64", 8}};
    for (size_t i = 0; i < SPK_COUNT(types); i++) {
        if (spk_stored_is(tensor, types[i].name)) {
            return types[i].bytes;
        }
    }
    return 0;
}

bool spk_stored_has_known_size(const spk_stored_tensor *tensor) {
    return !tensor->foreign_type || foreign_element_bytes(tensor) > 0;
}

uint64_t spk_stored_bytes(const spk_stored_tensor *tensor) {
    uint64_t elements = spk_stored_elements(tensor);
    return tensor->foreign_type ? elements * foreign_element_bytes(tensor)
                                : spk_row_bytes(tensor->type, elements);
}

spk_status spk_model_file_truncated(const spk_model_file *file, uint64_t needed, spk_error *error) {
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "%s is truncated: it has %" PRIu64 " bytes and needs at least %" PRIu64
                    ". Download it again.",
                    file->path, file->size, needed);
}

static bool is_well_formed(const spk_stored_tensor *tensor) {
    return spk_stored_elements(tensor) <= MAX_ELEMENTS && tensor->offset <= INT64_MAX &&
           (tensor->foreign_type ||
            tensor->shape[0] % spk_format_of(tensor->type)->block_elements == 0);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const spk_stored_tensor *)a)->name, ((const spk_stored_tensor *)b)->name);
}

static int by_place(const void *a, const void *b) {
    const spk_stored_tensor *first = a;
    const spk_stored_tensor *second = b;
    return first->file != second->file
               ? strcmp(first->file->path, second->file->path)
               : (first->offset > second->offset) - (first->offset < second->offset);
}

/* The end of the last tensor in a file, so that the message gives the file's true size. */
static uint64_t needed_size(const spk_archive *archive, const spk_model_file *file) {
    uint64_t needed = 0;
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (tensor->file == file && spk_stored_has_known_size(tensor)) {
            needed = SPK_MAX(needed, tensor->offset + spk_stored_bytes(tensor));
        }
    }
    return needed;
}

static spk_status damaged(const spk_stored_tensor *tensor, const char *fault, spk_error *error) {
    return spk_fail(error, SPK_ERROR_FORMAT, "%s is damaged: tensor %.200s %s. Download it again.",
                    tensor->file->path, tensor->name, fault);
}

/* Such a file is no download: a program has made it in memory, and lets tensors share its bytes. */
static bool is_sealed(const spk_model_file *file) {
    int seals = fcntl(file->descriptor, F_GET_SEALS);
    return seals > 0 && (seals & F_SEAL_WRITE);
}

/* A wrong offset or type would otherwise load as garbage. The tensors are in order of place. */
static spk_status check_places(const spk_archive *archive, spk_error *error) {
    const spk_stored_tensor *previous = NULL;
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (!is_well_formed(tensor)) {
            return damaged(tensor, "has an impossible shape", error);
        }
        if (!spk_stored_has_known_size(tensor) || spk_stored_bytes(tensor) == 0) {
            continue;
        }
        if (previous && previous->file == tensor->file &&
            previous->offset + spk_stored_bytes(previous) > tensor->offset &&
            !is_sealed(tensor->file)) {
            return damaged(previous, "overlaps another", error);
        }
        previous = tensor;
    }
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_model_file *file = archive->tensors[i].file;
        bool last = i + 1 == archive->tensor_count || archive->tensors[i + 1].file != file;
        if (last && needed_size(archive, file) > file->size) {
            return spk_model_file_truncated(file, needed_size(archive, file), error);
        }
    }
    return SPK_OK;
}

spk_status spk_archive_seal(spk_archive *archive, spk_error *error) {
    spk_stored_tensor *tensors = archive->tensors;
    if (archive->tensor_count == 0) {
        return SPK_OK;
    }
    qsort(tensors, archive->tensor_count, sizeof *tensors, by_place);
    SPK_TRY(check_places(archive, error));
    qsort(tensors, archive->tensor_count, sizeof *tensors, by_name);
    for (size_t i = 1; i < archive->tensor_count; i++) {
        if (by_name(&tensors[i - 1], &tensors[i]) != 0) {
            continue;
        }
        if (tensors[i - 1].file == tensors[i].file) {
            return damaged(&tensors[i], "is stored twice", error);
        }
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s and %s both hold tensor %.200s, so they are shards of different "
                        "models. Download them again.",
                        tensors[i - 1].file->path, tensors[i].file->path, tensors[i].name);
    }
    return SPK_OK;
}

spk_stored_tensor *spk_archive_find(const spk_archive *archive, const char *name) {
    spk_stored_tensor key = {.name = name};
    return archive->tensor_count == 0
               ? NULL
               : bsearch(&key, archive->tensors, archive->tensor_count, sizeof key, by_name);
}

spk_status spk_model_file_read(const spk_model_file *file, uint64_t offset, void *data,
                               uint64_t length, spk_error *error) {
    for (uint64_t done = 0; done < length;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, length - done, (off_t)(offset + done));
        if (got > 0) {
            done += (uint64_t)got;
        } else if (got == 0) {
            return spk_fail(error, SPK_ERROR_IO,
                            "%s shrank while it was read. Let whatever writes it finish.",
                            file->path);
        } else if (errno != EINTR) {
            return spk_fail(error, SPK_ERROR_IO, "%s cannot be read: %s. Check the disk.",
                            file->path, strerror(errno));
        }
    }
    return SPK_OK;
}

spk_status spk_model_file_map(spk_model_file *file, spk_error *error) {
    if (file->mapping) {
        return SPK_OK;
    }
    file->mapping = spk_mapping_open(file->descriptor, file->size);
    if (!file->mapping) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s cannot be mapped: %s. Move it to a local disk, or do without "
                        "--mmap-experts.",
                        file->path, strerror(errno));
    }
    return SPK_OK;
}

bool spk_model_file_has_changed(const spk_model_file *file) {
    struct stat facts;
    return (file->mapping && spk_mapping_is_lost(file->mapping)) ||
           fstat(file->descriptor, &facts) != 0 || (uint64_t)facts.st_size != file->size ||
           facts.st_mtim.tv_sec != file->written.tv_sec ||
           facts.st_mtim.tv_nsec != file->written.tv_nsec;
}

spk_status spk_archive_check_mappings(const spk_archive *archive, spk_error *error) {
    for (size_t i = 0; i < archive->file_count; i++) {
        if (archive->files[i]->mapping && spk_model_file_has_changed(archive->files[i])) {
            return spk_fail(error, SPK_ERROR_IO,
                            "%s was cut short, rewritten or lost while experts were being read "
                            "from it. Restore the file, and load the model again.",
                            archive->files[i]->path);
        }
    }
    return SPK_OK;
}

void spk_archive_drop_pages(const spk_archive *archive) {
    for (size_t i = 0; i < archive->file_count; i++) {
        if (!archive->files[i]->mapping) {
            posix_fadvise(archive->files[i]->descriptor, 0, 0, POSIX_FADV_DONTNEED);
        }
    }
}

void spk_archive_close(spk_archive *archive) {
    for (size_t i = 0; i < archive->file_count; i++) {
        spk_model_file *file = archive->files[i];
        spk_mapping_close(file->mapping);
        close(file->descriptor);
    }
    free(archive->tensors);
    spk_arena_free(&archive->arena);
    memset(archive, 0, sizeof *archive);
}
