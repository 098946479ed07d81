/* From a text, or a query and a document, to the tokens that a pooling model is given. */
#include "core/generate/pooled.h"

#include "core/text/tokenizer/character.h"
#include "loader/base/array.h"
#include "loader/base/slice.h"
#include "support/fail.h"

#include <stdlib.h>

/* Where a text is cut, so many of the tokens before the cut may differ from the whole text's. */
#define UNSURE_TOKENS 128U
#define BYTES_A_TOKEN 8U /* a first guess */

/* The prompt that Qwen3-Reranker was trained with. */
#define QWEN_OPENING                                                                               \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "    \
    "and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"   \
    "<|im_start|>user\n"
#define QWEN_INSTRUCTION                                                                           \
    "Given a web search query, retrieve relevant passages that answer the query"
#define QWEN_CLOSING "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

typedef struct part {
    spk_bytes text;
    spk_token_list tokens;
    bool is_cut; /* it has more tokens than these, which are themselves too many */
} part;

static bool is_asked_in_words(const spk_engine *engine) {
    const spk_pooling *pooling = &engine->model->pooling;
    return pooling->kind == SPK_POOLING_RANK && !pooling->is_encoder;
}

spk_status spk_engine_find_answers(spk_engine *engine, spk_error *error) {
    static const char *const words[] = {"no", "yes"};
    if (!engine->tokenizer) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s has no tokenizer, and embedding and reranking take text. Use files "
                        "that do.",
                        engine->model->source.path.data);
    }
    for (size_t i = 0; is_asked_in_words(engine) && i < SPK_COUNT(words); i++) {
        int32_t *id = &engine->model->pooling.answers[i];
        SPK_TRY(spk_tokenizer_find(engine->tokenizer, words[i], id, error));
        if ((uint32_t)*id >= engine->model->shape.vocabulary ||
            strcmp(engine->model->architecture, "qwen3") != 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "%s cannot rerank. Use a cross-encoder, or Qwen3-Reranker.",
                            engine->model->source.path.data);
        }
    }
    return SPK_OK;
}

static void add_text(const spk_engine *engine, part *into, spk_string text) {
    if (!engine->model->pooling.lowercases) {
        spk_bytes_append(&into->text, text.data, text.length);
        return;
    }
    for (size_t at = 0; at < text.length;) {
        spk_character character = spk_character_first(text.data + at, text.length - at);
        uint8_t lower[4] = {(uint8_t)text.data[at]};
        utf8proc_ssize_t length =
            character.point < 0 ? 1
                                : utf8proc_encode_char(utf8proc_tolower(character.point), lower);
        spk_bytes_append(&into->text, lower, (size_t)length);
        at += character.length;
    }
}

/* Reads no more of a long text than it takes to fill the context. */
static spk_status encode(const spk_engine *engine, part *own, spk_error *error) {
    SPK_TRY(spk_bytes_check(&own->text, "a text", error));
    size_t enough = (size_t)engine->context + UNSURE_TOKENS;
    for (size_t length = BYTES_A_TOKEN * enough;; length *= 4) {
        own->is_cut = length < own->text.length;
        own->tokens.count = 0;
        length = SPK_MIN(length, own->text.length);
        SPK_TRY(spk_tokenizer_encode(engine->tokenizer, spk_bytes_text(&own->text), length,
                                     &(spk_span){0, length}, 1, &own->tokens, error));
        if (!own->is_cut || own->tokens.count >= enough) {
            return SPK_OK;
        }
    }
}

/* The longer text is cut first, as in the tokenizers library. */
static spk_status fit(const spk_engine *engine, part parts[2], size_t framing, bool truncates,
                      spk_error *error) {
    size_t total = framing + parts[0].tokens.count + parts[1].tokens.count;
    if (total > engine->context && (!truncates || framing >= engine->context)) {
        bool is_cut = parts[0].is_cut || parts[1].is_cut;
        return spk_fail(error, SPK_ERROR_CONTEXT,
                        "it makes %s%zu tokens, which exceeds the available context size of %u. "
                        "Shorten it, or ask for truncation.",
                        is_cut ? "more than " : "", total - (is_cut ? UNSURE_TOKENS : 0),
                        engine->context);
    }
    size_t room = engine->context - framing;
    bool first_is_longer = parts[0].tokens.count > parts[1].tokens.count;
    size_t *shorter = &parts[first_is_longer].tokens.count;
    size_t *longer = &parts[!first_is_longer].tokens.count;
    *shorter = total > engine->context ? SPK_MIN(*shorter, room / 2) : *shorter;
    *longer = SPK_MIN(*longer, room - *shorter);
    return SPK_OK;
}

static spk_status append(spk_token_list *list, const part *own, spk_error *error) {
    return spk_token_list_append(list, own->tokens.ids, own->tokens.count, error);
}

static spk_status frame_question(const spk_engine *engine, const spk_pooled_input *input,
                                 part parts[3], spk_token_list *list, spk_error *error) {
    const spk_tokenizer *tokenizer = engine->tokenizer;
    spk_bytes_format(&parts[0].text, "<Instruct>: %s\n<Query>: ",
                     input->instruction ? input->instruction : QWEN_INSTRUCTION);
    add_text(engine, parts, input->query);
    spk_bytes_append_text(&parts[0].text, "\n<Document>: ");
    add_text(engine, parts, input->text);
    SPK_TRY(encode(engine, parts, error));
    SPK_TRY(
        spk_tokenizer_encode(tokenizer, QWEN_OPENING, strlen(QWEN_OPENING), NULL, 0, list, error));
    SPK_TRY(spk_tokenizer_encode(tokenizer, QWEN_CLOSING, strlen(QWEN_CLOSING), NULL, 0,
                                 &parts[2].tokens, error));
    SPK_TRY(fit(engine, parts, list->count + parts[2].tokens.count, input->truncates, error));
    SPK_TRY(append(list, &parts[0], error));
    return append(list, &parts[2], error);
}

static spk_status frame_texts(const spk_engine *engine, const spk_pooled_input *input,
                              part parts[2], spk_token_list *list, spk_error *error) {
    const spk_pooling *pooling = &engine->model->pooling;
    bool is_pair = pooling->kind == SPK_POOLING_RANK;
    const spk_text_frame *frame = spk_tokenizer_frame(engine->tokenizer, is_pair);
    if (input->instruction) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "this model takes no instruction. Leave it out.");
    }
    if (!frame) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the tokenizer's post-processor adds too many tokens. Use another model.");
    }
    add_text(engine, parts, (spk_string){pooling->prompt, strlen(pooling->prompt)});
    add_text(engine, parts, input->query);
    add_text(engine, parts + is_pair, input->text);
    SPK_TRY(encode(engine, &parts[0], error));
    SPK_TRY(encode(engine, &parts[1], error));
    size_t framing = 0;
    for (uint32_t i = 0; i < frame->count; i++) {
        framing += frame->ids[i] >= 0;
    }
    SPK_TRY(fit(engine, parts, framing, input->truncates, error));
    for (const int32_t *id = frame->ids; id < frame->ids + frame->count; id++) {
        SPK_TRY(*id >= 0 ? spk_token_list_append(list, id, 1, error)
                         : append(list, &parts[*id == SPK_SECOND_TEXT], error));
    }
    return SPK_OK;
}

spk_status spk_engine_frame(const spk_engine *engine, const spk_pooled_input *input,
                            spk_token_list *list, spk_error *error) {
    part parts[3] = {0};
    spk_status status = (is_asked_in_words(engine) ? frame_question : frame_texts)(
        engine, input, parts, list, error);
    for (size_t i = 0; i < SPK_COUNT(parts); i++) {
        spk_bytes_free(&parts[i].text);
        free(parts[i].tokens.ids);
    }
    return status;
}

bool spk_engine_is_framed(const spk_engine *engine, const spk_token_list *list) {
    const spk_text_frame *frame = spk_tokenizer_frame(engine->tokenizer, false);
    if (!frame || list->count == 0) {
        return false;
    }
    int32_t first = frame->ids[0];
    int32_t last = frame->ids[frame->count - 1];
    return (first < 0 || list->ids[0] == first) && (last < 0 || list->ids[list->count - 1] == last);
}
