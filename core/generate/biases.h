/* What is added to a stream's logits: the caller's biases, and penalties on what it has said. */
#ifndef SPK_CORE_BIASES_H
#define SPK_CORE_BIASES_H

#include <sparkplug/error.h>

#include <stddef.h>

typedef struct spk_bias {
    int32_t id;
    int32_t occurrences;
    float given;
} spk_bias;

/* Zero it, then set the penalties. `free` the entries. */
typedef struct spk_biases {
    float presence_penalty;
    float frequency_penalty;
    spk_bias *entries; /* ascending by id */
    size_t count;
    size_t capacity;
} spk_biases;

spk_status spk_biases_give(spk_biases *biases, int32_t id, float value, spk_error *error);
/* Counts a token in, or with -1, out again. Without penalties it does nothing. */
spk_status spk_biases_count(spk_biases *biases, int32_t id, int32_t change, spk_error *error);
float spk_bias_value(const spk_biases *biases, const spk_bias *entry);

#endif
