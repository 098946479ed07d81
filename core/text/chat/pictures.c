/* The marks that stand for pictures in a conversation's text. */
#include "core/text/chat/pictures.h"

#include "core/text/chat/message.h"
#include "loader/base/array.h"
#include "loader/base/json.h"

#include <stdlib.h>
#include <string.h>

/* A mark is this byte and the picture's number. */
#define MARK '\xFF'
#define DIGITS 4

bool spk_chat_part_is_picture(const json_t *part) {
    const char *type = spk_json_get_text(part, "type", "");
    return strcmp(type, "image_url") == 0 || strcmp(type, "image") == 0;
}

spk_status spk_chat_pictures_mark(spk_chat_pictures *pictures, spk_chat_picture picture,
                                  spk_bytes *text, spk_error *error) {
    if (!pictures || !pictures->mark) {
        return spk_fail(
            error, SPK_ERROR_ARGUMENT, "content[%zu] is a picture, but %s", picture.index,
            pictures ? pictures->refusal : "only text is supported here. Leave that part out.");
    }
    if (pictures->count == SPK_MAX_PICTURES) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "a prompt may have %u pictures. Leave out the oldest.", SPK_MAX_PICTURES);
    }
    if (!SPK_RESERVE(pictures->found, pictures->capacity, pictures->count + 1)) {
        return spk_fail_memory(error, "a conversation");
    }
    spk_bytes_format(text, "%c%0*zu", MARK, DIGITS, pictures->count);
    json_incref(picture.part);
    pictures->found[pictures->count++] = picture;
    return SPK_OK;
}

/* NULL if there is no whole one. */
static const char *find_mark(spk_slice text) {
    size_t length = spk_slice_length(text);
    return length > DIGITS ? memchr(text.start, MARK, length - DIGITS) : NULL;
}

static spk_status add_text(json_t *parts, spk_slice text, spk_error *error) {
    size_t length = spk_slice_length(text);
    return length == 0 ? SPK_OK
                       : spk_message_add(parts,
                                         json_pack("{ss so}", "type", "text", "text",
                                                   json_stringn_nocheck(text.start, length)),
                                         error);
}

static spk_status make_parts(spk_slice text, json_t *parts, spk_error *error) {
    for (const char *mark; (mark = find_mark(text)); text.start = mark + 1 + DIGITS) {
        SPK_TRY(add_text(parts, (spk_slice){text.start, mark}, error));
        SPK_TRY(spk_message_add(parts, json_pack("{ss}", "type", "image"), error));
    }
    return add_text(parts, text, error);
}

static void note_order(spk_chat_pictures *pictures, spk_slice text) {
    for (const char *mark; (mark = find_mark(text)); text.start = mark + 1 + DIGITS) {
        char digits[DIGITS + 1] = "";
        memcpy(digits, mark + 1, DIGITS);
        unsigned long number = strtoul(digits, NULL, 10);
        if (number < pictures->count && pictures->ordered < pictures->count) {
            pictures->order[pictures->ordered++] = (uint16_t)number;
        }
    }
}

spk_status spk_chat_pictures_arrange(spk_chat_pictures *pictures, const spk_template *compiled,
                                     json_t *messages, spk_error *error) {
    for (size_t i = 0; pictures && pictures->count > 0 && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        spk_slice text = spk_slice_of_string(json_object_get(message, "content"));
        note_order(pictures, text);
        if (find_mark(text) && spk_message_has_role(message, "user") &&
            spk_template_has_string(compiled, "image")) {
            json_t *parts = json_array();
            spk_status status = make_parts(text, parts, error);
            SPK_TRY(spk_message_put(message, "content", parts, error));
            SPK_TRY(status);
        }
    }
    return SPK_OK;
}

static void append_part(spk_rendering *to, const spk_rendering *from, spk_slice part) {
    spk_bytes_append(&to->text, part.start, spk_slice_length(part));
    spk_bytes_append(&to->marks, from->marks.data + (part.start - from->text.data),
                     spk_slice_length(part));
}

void spk_chat_pictures_write(const spk_chat_pictures *pictures, spk_rendering *rendering) {
    spk_slice text = spk_slice_of_bytes(&rendering->text);
    if (!pictures || pictures->count == 0 || rendering->text.failed || rendering->marks.failed ||
        !find_mark(text)) {
        return;
    }
    spk_rendering written = {0};
    for (const char *mark; (mark = find_mark(text)); text.start = mark + 1 + DIGITS) {
        append_part(&written, rendering, (spk_slice){text.start, mark});
        for (const char *next = pictures->mark; *next; next++) {
            spk_bytes_append(&written.text, next, 1);
            spk_bytes_append(&written.marks, "", 1);
        }
    }
    append_part(&written, rendering, text);
    spk_rendering_free(rendering);
    *rendering = written;
}

void spk_chat_pictures_free(spk_chat_pictures *pictures) {
    for (size_t i = 0; i < pictures->count; i++) {
        json_decref(pictures->found[i].part);
    }
    free(pictures->found);
}
