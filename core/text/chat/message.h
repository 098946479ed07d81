/* Small things that are done to a conversation's messages. */
#ifndef SPK_CORE_MESSAGE_H
#define SPK_CORE_MESSAGE_H

#include "loader/base/slice.h"
#include "support/fail.h"

static inline bool spk_message_has_role(const json_t *message, const char *role) {
    return spk_slice_is(spk_slice_of_string(json_object_get(message, "role")), role);
}

/* These two take over `value`, which is NULL if making it ran out of memory. */
static inline spk_status spk_message_put(json_t *object, const char *key, json_t *value,
                                         spk_error *error) {
    return json_object_set_new(object, key, value) == 0 ? SPK_OK
                                                        : spk_fail_memory(error, "a conversation");
}

static inline spk_status spk_message_add(json_t *list, json_t *value, spk_error *error) {
    return json_array_append_new(list, value) == 0 ? SPK_OK
                                                   : spk_fail_memory(error, "a conversation");
}

static inline void spk_message_join(spk_bytes *text, const char *separator, const json_t *string) {
    spk_bytes_append_text(text, separator);
    spk_bytes_append(text, json_string_value(string), json_string_length(string));
}

/* Frees the text. */
static inline spk_status spk_message_put_text(json_t *message, const char *key, spk_bytes *text,
                                              spk_error *error) {
    json_t *string = text->failed ? NULL : json_stringn_nocheck(spk_bytes_text(text), text->length);
    spk_bytes_free(text);
    return spk_message_put(message, key, string, error);
}

#endif
