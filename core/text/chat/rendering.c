/* Adding to a template's output, and marking the tags in it that must stay text. */
#include "core/text/chat/rendering.h"

#include "core/text/chat/formats/format.h"
#include "loader/base/words.h"
#include "support/fail.h"

/* The text may have the output parser's marks, which are left out. */
static void append(spk_rendering *rendering, const char *text, char mark) {
    spk_append_unmarked(&rendering->text, spk_slice_of(text));
    while (rendering->marks.length < rendering->text.length && !rendering->marks.failed) {
        spk_bytes_append(&rendering->marks, &mark, 1);
    }
}

/* Whether the template itself has ended its output with the tag, or with that and blanks. */
static bool ends_with(const spk_rendering *rendering, const char *tag) {
    spk_slice text = spk_slice_of_bytes(&rendering->text);
    if (!tag) {
        return false;
    }
    tag += *tag == *SPK_MARK;
    text = spk_slice_ends(text, tag) ? text : spk_slice_trim_end(text);
    return spk_slice_ends(text, tag) && rendering->marks.data[spk_slice_length(text) - 1] == 0;
}

void spk_rendering_open_turn(spk_rendering *rendering, const spk_output_format *format) {
    if (ends_with(rendering, format->turn_end)) {
        append(rendering, format->turn_start, 0);
    }
}

spk_status spk_rendering_begin_reply(const spk_rendering *rendering, spk_output_setup *setup,
                                     spk_error *error) {
    const spk_output_format *format = setup->format;
    if (setup->continues) {
        return SPK_OK;
    }
    if (ends_with(rendering, SPK_THINK_OPEN)) {
        spk_bytes_append_text(&setup->beginning, SPK_THINK_OPEN);
    } else if (ends_with(rendering, format->reasoning_openings[0])) {
        spk_bytes_append_text(&setup->beginning, format->reasoning_openings[0]);
    }
    setup->reasoning_closed =
        ends_with(rendering, SPK_THINK_CLOSE) || ends_with(rendering, format->reasoning_close);
    return spk_bytes_check(&setup->beginning, "a conversation", error);
}

/* Marks the tag as plain text wherever it touches a byte that has the mark `origin`. */
static void protect(spk_rendering *rendering, spk_string tag, char origin) {
    const char *text = spk_bytes_text(&rendering->text);
    const char *end = text + rendering->text.length;
    for (const char *at = text; (at = memmem(at, (size_t)(end - at), tag.data, tag.length)); at++) {
        char *marks = rendering->marks.data + (at - text);
        for (size_t i = 0; i < tag.length; i++) {
            if (marks[i] & origin) {
                marks[i] |= SPK_TEXT_PLAIN;
            }
        }
    }
}

void spk_rendering_protect_tags(spk_rendering *rendering, const spk_tokenizer *tokenizer,
                                const spk_chat_capabilities *capabilities) {
    for (size_t i = 0; i < capabilities->tags.count; i++) {
        protect(rendering, spk_tokenizer_piece(tokenizer, capabilities->tags.ids[i]),
                SPK_TEXT_FOREIGN);
    }
    const char *words = capabilities->output->tokens;
    for (spk_word word; spk_words_next(&words, &word);) {
        protect(rendering, (spk_string){word.text, strlen(word.text)}, SPK_TEXT_LITERAL);
    }
}
