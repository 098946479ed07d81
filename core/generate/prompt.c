/* The public ways from text to a prompt's tokens. */
#include "core/generate/pictures.h"
#include "core/generate/pooled.h"
#include "loader/base/json.h"
#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

static spk_status need_tokenizer(const spk_engine *engine, spk_error *error) {
    if (engine->tokenizer) {
        return SPK_OK;
    }
    const spk_source *source = &engine->model->source;
    return spk_fail(error, SPK_ERROR_UNSUPPORTED, "%s has no %s, so it takes only token ids. %s",
                    source->path.data, source->checkpoint ? "tokenizer.json" : "tokenizer",
                    source->checkpoint ? "Download that file too." : "Convert it again with one.");
}

static spk_status hand_over(spk_status status, spk_token_list *list, int32_t **ids, size_t *count) {
    if (status != SPK_OK) {
        free(list->ids);
        return status;
    }
    *ids = list->ids;
    *count = list->count;
    return SPK_OK;
}

spk_status spk_engine_encode(const spk_engine *engine, const char *text, size_t length,
                             uint32_t flags, spk_token_list *list, spk_error *error) {
    SPK_TRY(need_tokenizer(engine, error));
    if (flags & ~(uint32_t)(SPK_TOKENIZE_ADD_BOS | SPK_TOKENIZE_LITERAL)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "libsparkplug %s lacks one of these tokenizing flags. Upgrade the library.",
                        spk_version());
    }
    spk_vocabulary_facts facts = spk_tokenizer_facts(engine->tokenizer);
    bool adds_bos = (flags & SPK_TOKENIZE_ADD_BOS) && facts.adds_bos && facts.bos >= 0;
    SPK_TRY(adds_bos ? spk_token_list_append(list, &facts.bos, 1, error) : SPK_OK);
    SPK_TRY(spk_tokenizer_encode(engine->tokenizer, text, length, &(spk_span){0, length},
                                 (flags & SPK_TOKENIZE_LITERAL) != 0, list, error));
    if (adds_bos && list->count > 1 && list->ids[1] == facts.bos) {
        memmove(list->ids, list->ids + 1, --list->count * sizeof *list->ids);
    }
    return SPK_OK;
}

spk_status spk_tokenize(const spk_engine *engine, const char *text, size_t length, uint32_t flags,
                        int32_t **ids, size_t *count, spk_error *error) {
    spk_token_list list = {0};
    return hand_over(spk_engine_encode(engine, text, length, flags, &list, error), &list, ids,
                     count);
}

static spk_status parse_conversation(const spk_engine *engine, const char *json, size_t length,
                                     json_t **request, spk_error *error) {
    SPK_TRY(need_tokenizer(engine, error));
    SPK_TRY(spk_engine_check_task(engine, SPK_TASK_GENERATE, error));
    json_error_t fault;
    SPK_TRY(spk_json_parse(json, length, 0, request, &fault, error));
    return *request
               ? SPK_OK
               : spk_fail(
                     error, SPK_ERROR_ARGUMENT,
                     "the conversation is not JSON: %s, at byte %d. Give {\"messages\": [...]}.",
                     fault.text, fault.position);
}

spk_status spk_tokenize_chat(const spk_engine *engine, const char *json, size_t length,
                             int32_t **ids, size_t *count, spk_error *error) {
    json_t *request = NULL;
    SPK_TRY(parse_conversation(engine, json, length, &request, error));
    spk_token_list list = {0};
    spk_chat_pictures none = {.refusal =
                                  "spk_tokenize_chat takes only text. Use spk_tokenize_pictures."};
    spk_status status = spk_chat_encode_with(
        engine->chat, request, &(spk_chat_options){.pictures = &none}, &list, NULL, error);
    json_decref(request);
    return hand_over(status, &list, ids, count);
}

static spk_status encode_with_pictures(const spk_engine *engine, const spk_prompt_text *prompt,
                                       spk_token_list *list, spk_pictures **pictures,
                                       spk_error *error) {
    if (prompt->flags != SPK_TOKENIZE_CHAT) {
        SPK_TRY(
            spk_engine_encode(engine, prompt->text, prompt->length, prompt->flags, list, error));
        return spk_engine_add_pictures(engine, prompt, list, pictures, error);
    }
    json_t *request = NULL;
    SPK_TRY(parse_conversation(engine, prompt->text, prompt->length, &request, error));
    spk_status status = spk_engine_prepare_chat_with(engine, request, &(spk_chat_options){0},
                                                     prompt, list, pictures, NULL, error);
    json_decref(request);
    return status;
}

spk_status spk_tokenize_pictures(const spk_engine *engine, const spk_prompt_text *prompt,
                                 int32_t **ids, size_t *count, spk_pictures **pictures,
                                 spk_error *error) {
    spk_prompt_text known = {.size = sizeof known};
    spk_sized_copy(&known, prompt);
    if (spk_sets_unknown_field(prompt, sizeof known)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the prompt sets a field that libsparkplug %s lacks. Upgrade the library.",
                        spk_version());
    }
    spk_token_list list = {0};
    return hand_over(encode_with_pictures(engine, &known, &list, pictures, error), &list, ids,
                     count);
}

void spk_tokens_free(int32_t *ids) {
    free(ids);
}
