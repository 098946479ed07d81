/* Stored responses. Each is kept under its id, each of its output's items under the item's, and the
 * whole conversation up to its end under HISTORY and the id. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "tools/sparkplug/serve/api/responses.h"

#define HISTORY "history of "

static identifier history_name(const char *id) {
    identifier name;
    snprintf(name.text, sizeof name.text, HISTORY "%.50s", id);
    return name;
}

static bool put(const completion_request *wanted, const char *name, const json_t *value) {
    spk_bytes text = {0};
    spk_json_write(&text, value);
    bool kept = !text.failed && store_put(&wanted->shared->all->responses, wanted->key, name,
                                          spk_slice_of_bytes(&text));
    spk_bytes_free(&text);
    return kept;
}

/* Of the items, only those that the response made itself, whose ids have its own in them. */
static void forget(store *kept, const char *key, const char *id, const json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *item = spk_json_get_text(json_array_get(items, i), "id", "");
        if (strstr(item, id + strlen(RESPONSE_PREFIX))) {
            store_remove(kept, key, item);
        }
    }
    store_remove(kept, key, history_name(id).text);
    store_remove(kept, key, id);
}

bool responses_keep(const completion_request *wanted, const json_t *response) {
    const char *id = spk_json_get_text(response, "id", RESPONSE_PREFIX);
    json_t *output = json_object_get(response, "output");
    json_t *history = json_object_get(wanted->notes, "items");
    bool kept = put(wanted, id, response) && json_array_extend(history, output) == 0 &&
                put(wanted, history_name(id).text, history);
    for (size_t i = 0; kept && i < json_array_size(output); i++) {
        const json_t *item = json_array_get(output, i);
        put(wanted, spk_json_get_text(item, "id", ""), item);
    }
    if (!kept) {
        forget(&wanted->shared->all->responses, wanted->key, id, NULL);
    }
    return kept;
}

spk_status responses_load(completion_request *wanted, const char *id, bool as_history,
                          json_t **value, spk_error *error) {
    spk_bytes text = {0};
    bool found = store_get(&wanted->shared->all->responses, wanted->key,
                           as_history ? history_name(id).text : id, &text);
    spk_status status = spk_bytes_check(&text, "a stored response", error);
    *value = NULL;
    size_t values = spk_json_measure(spk_bytes_text(&text), text.length).bytes;
    wanted->recalled += SPK_MAX(text.length, values / VALUES_PER_BYTE);
    if (status == SPK_OK && !found) {
        status = refuse(error,
                        "names \"%.64s\", which was not found. The server keeps only its latest "
                        "responses, in memory. Send the whole conversation.",
                        id);
    } else if (wanted->recalled > wanted->shared->all->body_limit) {
        status = refuse(error, "names more stored text than a request may have. Shorten the "
                               "conversation, or raise server.max_body.");
    } else if (status == SPK_OK) {
        status = spk_json_parse(text.data, text.length, 0, value, NULL, error);
    }
    spk_bytes_free(&text);
    return status;
}

/* The store may have dropped a response and still have its history, so that too can be deleted. */
void responses_fetch(store *kept, const char *key, const char *id, bool deletes, spk_bytes *out,
                     fault *problem) {
    if (strncmp(id, RESPONSE_PREFIX, strlen(RESPONSE_PREFIX)) != 0 ||
        !(store_get(kept, key, id, out) ||
          (deletes && store_get(kept, key, history_name(id).text, out)))) {
        fault_set(problem, FAULT_MISSING,
                  "that response was not found. The server keeps only its latest, in memory.");
    } else if (deletes && !out->failed) {
        json_t *found = NULL;
        (void)spk_json_parse(out->data, out->length, 0, &found, NULL, &(spk_error){0});
        forget(kept, key, id, json_is_array(found) ? found : json_object_get(found, "output"));
        json_decref(found);
        spk_bytes_free(out);
        spk_bytes_format(out, "{\"id\":\"%s\",\"object\":\"response\",\"deleted\":true}", id);
    }
}
