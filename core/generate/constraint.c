/* Making and freeing constraints. */
#include "core/generate/constraint.h"

#include "core/text/chat/reply_grammar.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <stdlib.h>

/* The first constraint builds it. Threads that race for that keep the winner's. */
static spk_status find_trie(const spk_engine *engine, const spk_token_trie **trie,
                            spk_error *error) {
    spk_token_trie *_Atomic *shared = &((spk_engine *)engine)->token_trie;
    spk_token_trie *made = NULL;
    spk_token_trie *none = NULL;
    SPK_TRY(*shared ? SPK_OK : spk_token_trie_create(engine->tokenizer, &made, error));
    if (made && !atomic_compare_exchange_strong(shared, &none, made)) {
        spk_token_trie_destroy(made);
    }
    *trie = *shared;
    return SPK_OK;
}

spk_status spk_constraint_compile(const spk_engine *engine, const json_t *request,
                                  const spk_output_setup *setup, spk_constraint **constraint,
                                  spk_error *error) {
    spk_constraint_fields fields;
    *constraint = NULL;
    SPK_TRY(spk_constraint_fields_read(request, setup ? setup->tools : NULL, &fields, error));
    if (!spk_reply_is_constrained(&fields, setup)) {
        return SPK_OK;
    }
    if (!engine->tokenizer) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the model has no tokenizer, so its text cannot be constrained.");
    }
    const spk_token_trie *trie = NULL;
    SPK_TRY(find_trie(engine, &trie, error));
    spk_constraint *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a constraint");
    }
    made->references = 1;
    made->engine = engine;
    spk_status status = spk_grammar_create(&made->grammar, engine->tokenizer, trie, error);
    if (status == SPK_OK) {
        status = spk_reply_grammar_write(&made->grammar, &fields, setup, &made->answer, error);
    }
    if (status != SPK_OK) {
        spk_constraint_destroy(made);
        return status;
    }
    *constraint = made;
    return SPK_OK;
}

/* Only the prompt tells whether the reply begins with reasoning. */
static spk_status compile_chat(const spk_engine *engine, const json_t *request,
                               spk_constraint **constraint, spk_error *error) {
    spk_chat_options options = {.single_call =
                                    json_is_false(json_object_get(request, "parallel_tool_calls"))};
    spk_token_list prompt = {0};
    spk_output_setup setup = {0};
    spk_status status = spk_chat_prepare(engine->chat, request, &options, &prompt, &setup, error);
    if (status == SPK_OK) {
        status = spk_constraint_compile(engine, request, &setup, constraint, error);
    }
    spk_bytes_free(&setup.beginning);
    free(prompt.ids);
    return status;
}

spk_status spk_constraint_create(const spk_engine *engine, const char *json, size_t length,
                                 spk_constraint **constraint, spk_error *error) {
    json_error_t fault;
    json_t *request = NULL;
    SPK_TRY(spk_json_parse(json, length, 0, &request, &fault, error));
    spk_status status = SPK_OK;
    if (!request) {
        status = spk_fail(error, SPK_ERROR_ARGUMENT, "the constraint is not JSON: %s, at byte %d.",
                          fault.text, fault.position);
    } else if (!json_is_object(request)) {
        status = spk_fail(error, SPK_ERROR_ARGUMENT,
                          "the constraint must be an object, such as {\"regex\": \"yes|no\"}.");
    } else if (json_object_get(request, "messages") && engine->chat) {
        status = compile_chat(engine, request, constraint, error);
    } else {
        status = spk_constraint_compile(engine, request, NULL, constraint, error);
    }
    json_decref(request);
    return status;
}

void spk_constraint_destroy(spk_constraint *constraint) {
    if (constraint && --constraint->references == 0) {
        spk_grammar_free(&constraint->grammar);
        free(constraint);
    }
}
