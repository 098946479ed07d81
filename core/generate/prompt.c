/* The public ways from text to a prompt's tokens. */
#include "core/generate/pooled.h"

#include "loader/base/json.h"
#include "support/fail.h"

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

spk_status spk_tokenize_chat(const spk_engine *engine, const char *json, size_t length,
                             int32_t **ids, size_t *count, spk_error *error) {
    SPK_TRY(need_tokenizer(engine, error));
    SPK_TRY(spk_engine_check_task(engine, SPK_TASK_GENERATE, error));
    json_error_t fault;
    json_t *request = NULL;
    SPK_TRY(spk_json_parse(json, length, 0, &request, &fault, error));
    if (!request) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the conversation is not JSON: %s, at byte %d. Give {\"messages\": [...]}.",
                        fault.text, fault.position);
    }
    spk_token_list list = {0};
    spk_status status = spk_chat_encode(engine->chat, request, &list, NULL, error);
    json_decref(request);
    return hand_over(status, &list, ids, count);
}

void spk_tokens_free(int32_t *ids) {
    free(ids);
}
