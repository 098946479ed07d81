/* Marks the end of the final message, and cuts the rendered text at that mark. */
#include "core/text/chat/continuation.h"

#include "core/text/chat/message.h"

/* Its space shows whether the template trims messages. */
#define MARKER_WORD "SPARKPLUG_CONTINUES_HERE"
#define MARKER MARKER_WORD " "

static spk_status mark(json_t *message, const char *key, spk_error *error) {
    spk_bytes text = {0};
    spk_message_join(&text, "", json_object_get(message, key));
    spk_bytes_append_text(&text, MARKER);
    return spk_message_put_text(message, key, &text, error);
}

spk_status spk_continuation_mark(json_t *messages, spk_output_part *part, spk_error *error) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (!spk_message_has_role(last, "assistant") || json_object_get(last, "tool_calls")) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "continue_final_message needs a last message that is the assistant's, "
                        "without tool calls.");
    }
    if (json_string_length(json_object_get(last, "content")) > 0 ||
        json_string_length(json_object_get(last, "reasoning_content")) == 0) {
        *part = SPK_OUTPUT_CONTENT;
        return mark(last, "content", error);
    }
    *part = SPK_OUTPUT_REASONING;
    SPK_TRY(mark(last, "reasoning_content", error));
    return mark(last, "thinking", error);
}

spk_status spk_continuation_cut(spk_rendering *rendering, spk_error *error) {
    spk_slice kept = spk_slice_of_bytes(&rendering->text);
    spk_slice rest = kept;
    kept.end = NULL;
    for (const char *found; (found = spk_slice_find(rest, MARKER_WORD)); rest.start = found + 1) {
        kept.end = found;
    }
    if (!kept.end) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the last message cannot be continued, as the chat template leaves its "
                        "text out. End the conversation with the user's message.");
    }
    /* Blanks that the template itself wrote, as before an empty message, stay. */
    bool trims = !spk_slice_begins((spk_slice){kept.end, rest.end}, MARKER);
    while (trims && kept.end > kept.start && spk_is_blank(kept.end[-1]) &&
           rendering->marks.data[spk_slice_length(kept) - 1]) {
        kept.end--;
    }
    spk_bytes_truncate(&rendering->marks, spk_slice_length(kept));
    spk_bytes_truncate(&rendering->text, spk_slice_length(kept));
    return SPK_OK;
}
