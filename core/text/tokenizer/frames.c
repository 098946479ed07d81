/* The tokens that a model expects around one text, or around a pair. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "loader/base/json.h"

#include <string.h>

static void add(spk_text_frame *frame, int32_t id, bool is_second) {
    if (frame->count < SPK_COUNT(frame->ids)) {
        frame->first_segment += !is_second;
        frame->ids[frame->count] = id;
    }
    frame->count++;
}

void spk_tokenizer_set_frames(spk_tokenizer *tokenizer, int32_t opening, int32_t closing,
                              spk_frame_style style) {
    for (size_t pair = 0; pair < 2; pair++) {
        spk_text_frame *frame = &tokenizer->frames[pair];
        const int32_t ids[] = {opening,         SPK_FIRST_TEXT,
                               closing,         style == SPK_FRAME_ROBERTA ? closing : -1,
                               SPK_SECOND_TEXT, closing};
        *frame = (spk_text_frame){0};
        for (size_t at = 0; at < (pair ? SPK_COUNT(ids) : 3); at++) {
            if (ids[at] != -1) {
                add(frame, ids[at], style == SPK_FRAME_BERT && at > 2);
            }
        }
    }
}

static int32_t id_at(const spk_tokenizer *tokenizer, const json_t *list, size_t at) {
    const json_t *id = json_array_get(list, at);
    return json_is_integer(id) ? spk_tokenizer_checked_id(tokenizer, json_integer_value(id)) : -1;
}

/* Version 1.0 wraps each piece in its kind, and gives a token's name; 2.0 gives its ids. */
static void read_piece(const spk_tokenizer *tokenizer, const json_t *processor, const json_t *piece,
                       spk_text_frame *frame) {
    const json_t *special = json_object_get(piece, "SpecialToken");
    const json_t *sequence = json_object_get(piece, "Sequence");
    const json_t *inner = special ? special : sequence ? sequence : piece;
    bool is_second = spk_json_get_number(inner, "type_id", 0) > 0;
    const char *name = spk_json_get_text(inner, special || sequence ? "id" : "seq", "");
    const json_t *token =
        special ? json_object_get(json_object_get(processor, "special_tokens"), name) : piece;
    const json_t *ids = json_object_get(token, "ids");
    for (size_t at = 0; at < json_array_size(ids); at++) {
        if (id_at(tokenizer, ids, at) >= 0) {
            add(frame, id_at(tokenizer, ids, at), is_second);
        }
    }
    if (!special && !ids) {
        add(frame, strcmp(name, "B") == 0 ? SPK_SECOND_TEXT : SPK_FIRST_TEXT, is_second);
    }
}

void spk_tokenizer_read_frames(spk_tokenizer *tokenizer, const json_t *processor) {
    static const char *const keys[] = {"single", "pair"};
    for (size_t pair = 0; pair < SPK_COUNT(keys); pair++) {
        const json_t *pieces = json_object_get(processor, keys[pair]);
        spk_text_frame frame = {0};
        for (size_t at = 0; at < json_array_size(pieces); at++) {
            read_piece(tokenizer, processor, json_array_get(pieces, at), &frame);
        }
        tokenizer->frames[pair] = frame.count ? frame : tokenizer->frames[pair];
    }
    if (json_object_get(processor, "cls")) {
        bool is_roberta =
            strcmp(spk_json_get_text(processor, "type", ""), "RobertaProcessing") == 0;
        spk_tokenizer_set_frames(tokenizer, id_at(tokenizer, json_object_get(processor, "cls"), 1),
                                 id_at(tokenizer, json_object_get(processor, "sep"), 1),
                                 is_roberta ? SPK_FRAME_ROBERTA : SPK_FRAME_BERT);
    }
    const json_t *list = json_object_get(processor, "processors");
    for (size_t at = 0; at < json_array_size(list); at++) {
        spk_tokenizer_read_frames(tokenizer, json_array_get(list, at));
    }
}

const spk_text_frame *spk_tokenizer_frame(const spk_tokenizer *tokenizer, bool pair) {
    const spk_text_frame *frame = &tokenizer->frames[pair];
    return frame->count <= SPK_COUNT(frame->ids) ? frame : NULL;
}
