/* A JSON object is the table, as it keeps its members in the order in which they were set. */
#include "tools/sparkplug/serve/store.h"

#define ENTRY_BYTES 160 /* what an entry takes beside its texts */

static spk_bytes label_of(const char *key, const char *name) {
    spk_bytes label = {0};
    spk_bytes_format(&label, "%s\n%s", key, name);
    return label;
}

static size_t cost_of(const char *label, const json_t *text) {
    return ENTRY_BYTES + strlen(label) + json_string_length(text);
}

static void drop(store *kept, const char *label) {
    const json_t *text = json_object_get(kept->entries, label);
    if (text) {
        kept->used -= cost_of(label, text);
        json_object_del(kept->entries, label);
    }
}

/* Takes over the text. */
static bool add(store *kept, const char *label, json_t *text) {
    size_t cost = cost_of(label, text);
    drop(kept, label);
    if (cost > kept->limit) {
        json_decref(text);
        return false;
    }
    while (kept->used + cost > kept->limit) {
        drop(kept, json_object_iter_key(json_object_iter(kept->entries)));
    }
    kept->entries = kept->entries ? kept->entries : json_object();
    bool added = json_object_set_new_nocheck(kept->entries, label, text) == 0;
    kept->used += added ? cost : 0;
    return added;
}

bool store_put(store *kept, const char *key, const char *name, spk_slice text) {
    spk_bytes label = label_of(key, name);
    json_t *copy = label.failed ? NULL : json_stringn_nocheck(text.start, spk_slice_length(text));
    pthread_mutex_lock(&kept->lock);
    bool added = copy && add(kept, label.data, copy);
    pthread_mutex_unlock(&kept->lock);
    spk_bytes_free(&label);
    return added;
}

bool store_get(store *kept, const char *key, const char *name, spk_bytes *text) {
    spk_bytes label = label_of(key, name);
    pthread_mutex_lock(&kept->lock);
    json_t *found = json_object_get(kept->entries, spk_bytes_text(&label));
    if (found) {
        spk_bytes_append(text, json_string_value(found), json_string_length(found));
        add(kept, spk_bytes_text(&label), json_incref(found));
    }
    pthread_mutex_unlock(&kept->lock);
    text->failed |= label.failed;
    spk_bytes_free(&label);
    return found != NULL;
}

void store_remove(store *kept, const char *key, const char *name) {
    spk_bytes label = label_of(key, name);
    pthread_mutex_lock(&kept->lock);
    drop(kept, spk_bytes_text(&label));
    pthread_mutex_unlock(&kept->lock);
    spk_bytes_free(&label);
}

void store_free(store *kept) {
    json_decref(kept->entries);
}
