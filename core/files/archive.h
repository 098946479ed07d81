/* A model's open files, and an index of the tensors stored in them. A zeroed struct is empty. */
#ifndef SPK_CORE_ARCHIVE_H
#define SPK_CORE_ARCHIVE_H

#include "core/files/mapping.h"
#include "loader/base/arena.h"

#include <sparkplug/error.h>

#include <stdbool.h>
#include <time.h>

#define SPK_MAX_STORED_RANK 5
#define SPK_MAX_STORED_TENSORS (1U << 20)
#define SPK_MAX_MODEL_FILES 999U

typedef struct spk_model_file {
    const char *path;
    int descriptor;
    uint64_t size;
    struct timespec written;
    spk_mapping *mapping; /* NULL until a tensor is borrowed from it */
} spk_model_file;

typedef struct spk_stored_tensor {
    const char *name;
    const char *foreign_type; /* the name of a type that Sparkplug lacks; otherwise NULL */
    uint32_t type;
    uint32_t rank;
    uint64_t shape[SPK_MAX_STORED_RANK]; /* fastest first; 1 past its rank */
    spk_model_file *file;
    uint64_t offset;
    bool used; /* set by whoever gives it a place in the model */
} spk_stored_tensor;

typedef struct spk_archive {
    spk_arena arena;
    spk_model_file *files[SPK_MAX_MODEL_FILES];
    size_t file_count;
    spk_stored_tensor *tensors;
    size_t tensor_count;
    size_t tensor_capacity;
} spk_archive;

spk_status spk_archive_add_file(spk_archive *archive, const char *path, spk_model_file **file,
                                spk_error *error);
/* The tensor's strings live in the archive's arena. */
spk_status spk_archive_add_tensor(spk_archive *archive, const spk_stored_tensor *tensor,
                                  spk_error *error);
/* Ends the adding. Checks that each tensor has a name of its own, and bytes within its file. */
spk_status spk_archive_seal(spk_archive *archive, spk_error *error);
spk_stored_tensor *spk_archive_find(const spk_archive *archive, const char *name);
/* Takes its files out of the page cache, except those that tensors are borrowed from. */
void spk_archive_drop_pages(const spk_archive *archive);
/* Fails if a mapped file has changed since it was opened, so that what was read from it is void. */
spk_status spk_archive_check_mappings(const spk_archive *archive, spk_error *error);
void spk_archive_close(spk_archive *archive);

/* Both are for tensors of a sealed archive; the second, for those of a known size. */
uint64_t spk_stored_elements(const spk_stored_tensor *tensor);
uint64_t spk_stored_bytes(const spk_stored_tensor *tensor);
/* Some foreign types have one too: those of a checkpoint's codes, scales and constants. */
bool spk_stored_has_known_size(const spk_stored_tensor *tensor);
const char *spk_stored_type_name(const spk_stored_tensor *tensor);
bool spk_stored_is(const spk_stored_tensor *tensor, const char *type_name);
/* F32, F16 or BF16. */
bool spk_stored_is_float(const spk_stored_tensor *tensor);

spk_status spk_model_file_read(const spk_model_file *file, uint64_t offset, void *data,
                               uint64_t length, spk_error *error);
/* Whether it has been cut or written to since it was opened. */
bool spk_model_file_has_changed(const spk_model_file *file);
/* Sets file->mapping, which lasts until the archive is closed. */
spk_status spk_model_file_map(spk_model_file *file, spk_error *error);
/* The error for a file that ends before `needed` bytes. */
spk_status spk_model_file_truncated(const spk_model_file *file, uint64_t needed, spk_error *error);

#endif
