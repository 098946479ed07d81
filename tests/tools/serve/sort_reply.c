/* Reads a JSON list of replies, sorts each in every way that it can be cut in two, and a byte at a
 * time, and prints for each the list of the distinct results. A "starved" one is also sorted with
 * each of jansson's allocations failing in turn. */
#include "loader/base/array.h"
#include "tools/sparkplug/serve/sorter.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

static size_t until_failure; /* 0 is never */

static void *allocate(size_t size) {
    if (until_failure > 0 && --until_failure == 0) {
        errno = ENOMEM;
        return NULL;
    }
    return malloc(size);
}

/* The first piece has `first` bytes, and each later one at most `step`. NULL if an allocation was
 * to fail, and the sorting made too few. */
static json_t *sort(const json_t *reply, size_t first, size_t step) {
    const json_t *text = json_object_get(reply, "text");
    const json_t *tools = json_object_get(reply, "tools");
    sorter sorting = {.state = json_is_true(json_object_get(reply, "thinking")) ? SORTER_REASONING
                                                                                : SORTER_START,
                      .tools = json_array_size(tools) > 0 ? tools : NULL,
                      .single_call = json_is_true(json_object_get(reply, "single"))};
    spk_error error = {0};
    size_t length = json_string_length(text);
    spk_status status = SPK_OK;
    for (size_t done = 0, size = first; status == SPK_OK; size = SPK_MIN(step, length - done)) {
        status = sorter_feed(&sorting, json_string_value(text) + done, size, done + size == length,
                             &error);
        if ((done += size) == length) {
            break;
        }
    }
    if (until_failure > 0) {
        until_failure = 0;
        sorter_free(&sorting);
        return NULL;
    }
    json_t *result = status != SPK_OK
                         ? json_string(error.message)
                         : json_pack("[s%, s%, O?]", spk_bytes_text(&sorting.reasoning),
                                     sorting.reasoning.length, spk_bytes_text(&sorting.content),
                                     sorting.content.length, sorting.calls);
    sorter_free(&sorting);
    return result;
}

static void add_if_new(json_t *results, json_t *result) {
    for (size_t i = 0; i < json_array_size(results); i++) {
        if (json_equal(json_array_get(results, i), result)) {
            json_decref(result);
            return;
        }
    }
    json_array_append_new(results, result);
}

static void starve(const json_t *reply, json_t *results) {
    for (size_t failing = 1;; failing++) {
        until_failure = failing;
        json_t *result = sort(reply, json_string_length(json_object_get(reply, "text")), SIZE_MAX);
        if (!result) {
            return;
        }
        add_if_new(results, result);
    }
}

int main(void) {
    json_set_alloc_funcs(allocate, free);
    json_t *replies = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        json_t *results = json_array();
        add_if_new(results, sort(reply, 0, 1));
        for (size_t cut = 0; cut <= json_string_length(json_object_get(reply, "text")); cut++) {
            add_if_new(results, sort(reply, cut, SIZE_MAX));
        }
        if (json_is_true(json_object_get(reply, "starved"))) {
            starve(reply, results);
        }
        json_array_append_new(all, results);
    }
    int failed = !replies || json_dumpf(all, stdout, 0) != 0;
    json_decref(all);
    json_decref(replies);
    return failed;
}
