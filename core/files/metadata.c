/* Looking up a GGUF file's key-value pairs. */
#include "core/files/metadata.h"

#include <string.h>

const spk_metadata_entry *spk_metadata_find(const spk_metadata *metadata, const char *key,
                                            spk_metadata_kind kind) {
    for (size_t i = 0; i < metadata->count; i++) {
        const spk_metadata_entry *entry = &metadata->entries[i];
        if (entry->kind == kind && strcmp(entry->key, key) == 0) {
            return entry;
        }
    }
    return NULL;
}

int64_t spk_metadata_integer(const spk_metadata *metadata, const char *key, int64_t absent) {
    const spk_metadata_entry *entry = spk_metadata_find(metadata, key, SPK_METADATA_INTEGER);
    return entry && entry->count == 1 ? entry->integers[0] : absent;
}

double spk_metadata_number(const spk_metadata *metadata, const char *key, double absent) {
    const spk_metadata_entry *entry = spk_metadata_find(metadata, key, SPK_METADATA_NUMBER);
    if (entry && entry->count == 1) {
        return entry->numbers[0];
    }
    entry = spk_metadata_find(metadata, key, SPK_METADATA_INTEGER);
    return entry && entry->count == 1 ? (double)entry->integers[0] : absent;
}

const char *spk_metadata_text(const spk_metadata *metadata, const char *key, const char *absent) {
    const spk_metadata_entry *entry = spk_metadata_find(metadata, key, SPK_METADATA_STRING);
    return entry && entry->count == 1 ? entry->strings[0].data : absent;
}
