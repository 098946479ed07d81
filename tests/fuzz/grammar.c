/* An input is a schema, a regular expression or a GBNF grammar, and is tried as each. A random
 * reply must meet no dead end, each mask must equal trying every token, and a schema's reply must
 * be JSON. The schema is also a strict tool's, in one of the output formats, and the input a custom
 * tool's Lark grammar. */
#include "core/text/chat/formats/format.h"
#include "core/text/chat/reply_grammar.h"
#include "loader/base/json.h"
#include "tests/core/text/grammar/walk.h"
#include "tests/fuzz/fuzz.h"

#define FREE_TOKENS 20
/* Less than a request has, so that inputs which spend it all stay quick. */
#define WORK 100000

static spk_tokenizer *tokenizer;
static spk_token_trie *trie;

void fuzz_prepare(void) {
    spk_error error;
    FUZZ_REQUIRE(spk_tokenizer_from_folder(fuzz_folder(), NULL, &tokenizer, &error) == SPK_OK);
    FUZZ_REQUIRE(spk_token_trie_create(tokenizer, &trie, &error) == SPK_OK);
}

static json_t *parse(spk_slice text) {
    json_t *value = NULL;
    spk_error error;
    FUZZ_REQUIRE(spk_json_parse(text.start, spk_slice_length(text), JSON_DECODE_ANY, &value, NULL,
                                &error) == SPK_OK);
    return value;
}

static void check_reply(const spk_constraint_fields *fields, const spk_reply *reply) {
    if (fields->needs_call) {
        FUZZ_REQUIRE(reply->text.length == 0 && json_array_size(reply->calls) == 1);
    } else if (fields->kind == SPK_ANSWER_SCHEMA) {
        json_t *value = parse(spk_slice_of_bytes(&reply->text));
        FUZZ_REQUIRE(value != NULL);
        json_decref(value);
    }
}

static bool try_grammar(spk_constraint_fields fields, const spk_output_setup *setup, size_t seed) {
    spk_grammar grammar;
    spk_term answer = SPK_NOTHING;
    spk_error error;
    FUZZ_REQUIRE(spk_grammar_create(&grammar, tokenizer, trie, &error) == SPK_OK);
    grammar.terms.work = WORK;
    bool compiled =
        fuzz_succeeded(spk_reply_grammar_write(&grammar, &fields, setup, &answer, &error), &error);
    if (compiled) {
        spk_reply reply = {0};
        FUZZ_REQUIRE(!setup || spk_reply_parse(&reply, setup, &error) == SPK_OK);
        grammar_walk walked = grammar_walk_randomly(&grammar, seed, FREE_TOKENS, 200, &reply);
        FUZZ_REQUIRE(walked != WALK_DEAD_END && walked != WALK_WRONG_MASK);
        if (walked == WALK_ENDED) {
            check_reply(&fields, &reply);
        }
        spk_reply_free(&reply);
    }
    spk_grammar_free(&grammar);
    return compiled;
}

/* Takes over the grammars, which may be NULL. */
static bool try_tool(json_t *schema, json_t *grammars, size_t seed) {
    size_t count = 1;
    while (spk_output_formats[count]) {
        count++;
    }
    spk_output_setup setup = {
        .format = spk_output_formats[seed % count],
        .tools = json_pack("[{ss sb sO}]", "name", "f", "strict", true, "parameters", schema),
        .single_call = true};
    bool compiled = try_grammar((spk_constraint_fields){.needs_call = true, .grammars = grammars},
                                &setup, seed);
    json_decref(setup.tools);
    json_decref(grammars);
    return compiled;
}

bool fuzz_try(spk_string input) {
    json_t *text = json_stringn(input.length ? input.data : "", input.length);
    if (!text) {
        return false;
    }
    bool used = false;
    for (spk_answer_kind kind = SPK_ANSWER_SCHEMA; kind <= SPK_ANSWER_GBNF; kind++) {
        spk_constraint_fields fields = {.kind = kind, .field = "input", .value = text};
        used |= try_grammar(fields, NULL, input.length);
    }
    json_t *schema = parse(spk_slice_of_string(text));
    if (schema) {
        try_tool(schema, NULL, input.length);
    }
    used |=
        try_tool(json_true(), json_pack("{s{ss sO}}", "f", "syntax", "lark", "definition", text),
                 input.length);
    json_decref(schema);
    json_decref(text);
    return used;
}
