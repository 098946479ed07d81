/* Follows grammars for pytest and the benchmark: grammar_driver FOLDER|GGUF. It answers each line
 * of JSON with one. A line is a request, which is a chat if it has "messages", with any of:
 *
 *   "texts"   gives for each whether the grammar matches it, token by token
 *   "timed"   computes a mask before each of those tokens, and gives CPU microseconds
 *   "masks"   gives each text's tokens, and a digest of each mask
 *   "forced"  gives the text of the forced tokens after each text
 *   "walks"   gives so many random replies, as the output parser reads them */
#include "core/files/gguf.h"
#include "core/generate/reply.h"
#include "core/text/chat/chat.h"
#include "core/text/chat/reply_grammar.h"
#include "loader/base/json.h"
#include "support/fail.h"
#include "tests/core/text/grammar/walk.h"

#include <stdlib.h>
#include <time.h>

#define FREE_TOKENS 60
#define MOST_TOKENS 3000

typedef struct rig {
    spk_tokenizer *tokenizer;
    spk_token_trie *trie;
    spk_chat_format *chat;
    uint64_t *mask;
    spk_error error;
} rig;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static bool wants(const json_t *request, const char *key) {
    return json_is_true(json_object_get(request, key));
}

static void add_to(json_t *result, const char *key, json_t *value) {
    if (!json_object_get(result, key)) {
        json_object_set_new(result, key, json_array());
    }
    json_array_append_new(json_object_get(result, key), value);
}

/* The number of tokens in the mask, and the sum of their ids. */
static json_t *digest(const rig *own) {
    json_int_t count = 0;
    json_int_t sum = 0;
    for (size_t word = 0; word < SPK_MASK_WORDS(spk_tokenizer_facts(own->tokenizer).size); word++) {
        for (uint64_t bits = own->mask[word]; bits; bits &= bits - 1) {
            count++;
            sum += (json_int_t)word * 64 + __builtin_ctzll(bits);
        }
    }
    return json_pack("[II]", count, sum);
}

static json_t *forced_text(const rig *own, spk_recognizer *recognizer) {
    int32_t ids[64];
    spk_bytes text = {0};
    for (size_t i = 0, count = spk_recognizer_forced(recognizer, ids, SPK_COUNT(ids)); i < count;
         i++) {
        spk_string piece = spk_tokenizer_piece(own->tokenizer, ids[i]);
        spk_bytes_append(&text, piece.data, piece.length);
    }
    json_t *string = json_stringn(spk_bytes_text(&text), text.length);
    spk_bytes_free(&text);
    return string;
}

static spk_status follow(rig *own, const spk_grammar *grammar, const json_t *request,
                         spk_slice text, json_t *result) {
    spk_token_list tokens = {0};
    size_t length = spk_slice_length(text);
    SPK_TRY(spk_tokenizer_encode(own->tokenizer, text.start, length, &(spk_span){0, length},
                                 !json_object_get(request, "messages"), &tokens, &own->error));
    bool masked = wants(request, "timed") || wants(request, "masks");
    double start = microseconds();
    spk_recognizer recognizer;
    spk_recognizer_create(&recognizer, grammar);
    size_t done = 0;
    for (; done < tokens.count && recognizer.state; done++) {
        int32_t id = tokens.ids[done];
        if (masked) {
            spk_recognizer_mask(&recognizer, own->mask);
        }
        spk_recognizer_accept(&recognizer, id);
        if (masked && !recognizer.terms.status &&
            (own->mask[id / 64] >> id % 64 & 1) != (recognizer.state != SPK_NOTHING)) {
            abort();
        }
        if (wants(request, "masks")) {
            add_to(result, "masks", json_pack("[io]", id, digest(own)));
        }
    }
    add_to(result, "spent", json_pack("[If]", (json_int_t)done, microseconds() - start));
    add_to(result, "matches",
           json_boolean(spk_term_is_nullable(&recognizer.terms, recognizer.state)));
    if (wants(request, "forced")) {
        add_to(result, "forced", forced_text(own, &recognizer));
    }
    spk_status status = spk_terms_check(&recognizer.terms, &own->error);
    spk_recognizer_free(&recognizer);
    free(tokens.ids);
    return status;
}

static spk_status walk(rig *own, const spk_grammar *grammar, const spk_output_setup *setup,
                       uint64_t seed, json_t *result) {
    spk_reply reply = {0};
    spk_status status = setup ? spk_reply_parse(&reply, setup, &own->error) : SPK_OK;
    grammar_walk walked =
        grammar_walk_randomly(grammar, seed, seed % 3 * FREE_TOKENS, MOST_TOKENS, &reply);
    add_to(result, "walks",
           json_pack("{ss ss% ss% sO?}", "end", grammar_walk_names[walked], "content",
                     spk_bytes_text(&reply.text), reply.text.length, "reasoning",
                     spk_bytes_text(&reply.reasoning), reply.reasoning.length, "calls",
                     reply.calls));
    spk_reply_free(&reply);
    return status;
}

static spk_status try_grammar(rig *own, const json_t *request, const spk_output_setup *setup,
                              spk_grammar *grammar, json_t *result) {
    spk_constraint_fields fields;
    spk_term answer = SPK_NOTHING;
    double start = microseconds();
    SPK_TRY(spk_constraint_fields_read(request, setup ? setup->tools : NULL, &fields, &own->error));
    if (!spk_reply_is_constrained(&fields, setup)) {
        json_object_set_new(result, "free", json_true());
        return SPK_OK;
    }
    SPK_TRY(spk_grammar_create(grammar, own->tokenizer, own->trie, &own->error));
    spk_status status = spk_reply_grammar_write(grammar, &fields, setup, &answer, &own->error);
    json_object_set_new(result, "compiled", json_real(microseconds() - start));
    SPK_TRY(status);
    const json_t *texts = json_object_get(request, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        SPK_TRY(
            follow(own, grammar, request, spk_slice_of_string(json_array_get(texts, i)), result));
    }
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++) {
        SPK_TRY(walk(own, grammar, setup, (uint64_t)i, result));
    }
    return SPK_OK;
}

static json_t *answer(rig *own, const json_t *request) {
    json_t *result = json_object();
    spk_output_setup setup = {0};
    spk_token_list prompt = {0};
    spk_grammar grammar = {0};
    bool is_chat = json_object_get(request, "messages") != NULL;
    spk_chat_options options = {.single_call =
                                    json_is_false(json_object_get(request, "parallel_tool_calls"))};
    if ((is_chat && spk_chat_prepare(own->chat, request, &options, &prompt, &setup, &own->error)) ||
        try_grammar(own, request, is_chat ? &setup : NULL, &grammar, result)) {
        json_object_set_new(result, "status", json_integer(own->error.status));
        json_object_set_new(result, "message", json_string(own->error.message));
    }
    spk_grammar_free(&grammar);
    spk_bytes_free(&setup.beginning);
    free(prompt.ids);
    return result;
}

static spk_status open_vocabulary(rig *own, const char *path) {
    if (!spk_slice_ends(spk_slice_of(path), ".gguf")) {
        SPK_TRY(spk_tokenizer_from_folder(path, NULL, &own->tokenizer, &own->error));
        return spk_chat_format_open(&(spk_chat_source){.folder = path}, own->tokenizer, &own->chat,
                                    &own->error);
    }
    spk_metadata metadata = {0};
    spk_archive archive = {0};
    spk_status status = spk_gguf_read(path, &metadata, &archive, &own->error);
    if (status == SPK_OK) {
        status = spk_tokenizer_from_metadata(&metadata, NULL, &own->tokenizer, &own->error);
    }
    spk_archive_close(&archive);
    spk_arena_free(&metadata.arena);
    return status;
}

int main(int count, char **arguments) {
    rig own = {0};
    if (count != 2 || open_vocabulary(&own, arguments[1]) ||
        spk_token_trie_create(own.tokenizer, &own.trie, &own.error)) {
        fprintf(stderr, "%s\n", own.error.message);
        return EXIT_FAILURE;
    }
    own.mask = calloc(SPK_MASK_WORDS(spk_tokenizer_facts(own.tokenizer).size), sizeof *own.mask);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; own.mask && (length = getline(&line, &capacity, stdin)) > 0;) {
        json_t *request = NULL;
        (void)spk_json_parse(line, (size_t)length, 0, &request, NULL, &own.error);
        json_t *result = answer(&own, request);
        json_dumpf(result, stdout, 0);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(request);
    }
    free(line);
    free(own.mask);
    spk_chat_format_close(own.chat);
    spk_token_trie_destroy(own.trie);
    spk_tokenizer_destroy(own.tokenizer);
    return EXIT_SUCCESS;
}
