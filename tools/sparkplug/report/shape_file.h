/* GGUF files in memory, with the shapes of Qwen models and random weights in Q4_K_M's types. */
#ifndef SPK_REPORT_SHAPE_FILE_H
#define SPK_REPORT_SHAPE_FILE_H

#include <sparkplug/error.h>

#include <stdbool.h>
#include <stddef.h>

typedef struct model_shape {
    const char *name;
    const char *architecture;
    uint32_t layers;
    uint32_t width;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t intermediate; /* of each expert, if it has any */
    uint32_t vocabulary;
    bool is_tied;
    uint32_t experts;
    uint32_t experts_used;
    uint32_t delta_heads; /* of the values in three layers of every four; 0 without such layers */
    uint32_t delta_key_heads;
} model_shape;

/* A hybrid that the reference plugin runs in a moment. */
extern const model_shape small_shape;
/* NULL past the last. */
const model_shape *published_shape_at(size_t index);

typedef struct shape_file {
    int descriptor;
    char path[32];
} shape_file;

/* Tensors of one kind overlap in it, so it is little larger than its largest few. Without
 * `has_weights` they are a hole, which takes no memory and does for planning. It lasts until its
 * descriptor is closed. */
spk_status shape_file_create(const model_shape *shape, bool has_weights, shape_file *file,
                             spk_error *error);

#endif
