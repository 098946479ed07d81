/* A sorted, sparse list of logit biases. */
#include "core/generate/biases.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

static spk_status entry_of(spk_biases *biases, int32_t id, spk_bias **entry, spk_error *error) {
    if (!SPK_RESERVE(biases->entries, biases->capacity, biases->count + 1)) {
        return spk_fail_memory(error, "the logit biases");
    }
    size_t low = 0;
    for (size_t high = biases->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (biases->entries[middle].id < id) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *entry = &biases->entries[low];
    if (low == biases->count || (*entry)->id != id) {
        memmove(*entry + 1, *entry, (biases->count++ - low) * sizeof **entry);
        **entry = (spk_bias){.id = id};
    }
    return SPK_OK;
}

spk_status spk_biases_give(spk_biases *biases, int32_t id, float value, spk_error *error) {
    spk_bias *entry = NULL;
    SPK_TRY(entry_of(biases, id, &entry, error));
    entry->given = value;
    return SPK_OK;
}

spk_status spk_biases_count(spk_biases *biases, int32_t id, int32_t change, spk_error *error) {
    if (biases->presence_penalty == 0 && biases->frequency_penalty == 0) {
        return SPK_OK;
    }
    spk_bias *entry = NULL;
    SPK_TRY(entry_of(biases, id, &entry, error));
    entry->occurrences += change;
    if (entry->occurrences == 0 && entry->given == 0) {
        biases->count--;
        memmove(entry, entry + 1,
                (biases->count - (size_t)(entry - biases->entries)) * sizeof *entry);
    }
    return SPK_OK;
}

float spk_bias_value(const spk_biases *biases, const spk_bias *entry) {
    float presence = entry->occurrences > 0 ? biases->presence_penalty : 0;
    return entry->given - presence - (float)entry->occurrences * biases->frequency_penalty;
}
