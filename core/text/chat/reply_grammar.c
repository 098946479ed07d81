/* A grammar sees a reply as the output parser does: text as it is, and a format's own tokens with
 * SPK_MARK before them. Qwen's tags are text, but their tokens are told apart by SPK_TAG_MARK. */
#include "core/text/chat/reply_grammar.h"

#include "core/text/chat/formats/format.h"
#include "core/text/chat/formats/grammars.h"
#include "core/text/grammar/regex.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <stdlib.h>

#define BLANK "[ \t\r\n]"

typedef struct writer {
    spk_grammar *grammar;
    spk_terms *terms;
    const spk_constraint_fields *fields;
    const spk_output_setup *setup;
    const spk_output_format *format;
    const spk_format_grammar *parts;
    spk_value_syntax syntax;
    int64_t trial_work; /* left for finding out whether schemas can be enforced */
    spk_term any_arguments;
} writer;

static bool is_strict(const json_t *tool) {
    return json_is_true(json_object_get(spk_function_of(tool), "strict"));
}

static spk_slice name_of(const json_t *tool) {
    return spk_slice_of_string(json_object_get(spk_function_of(tool), "name"));
}

static const json_t *grammar_of(const spk_constraint_fields *fields, const json_t *tool) {
    spk_slice name = name_of(tool);
    return json_object_getn(fields->grammars, name.start, spk_slice_length(name));
}

bool spk_reply_is_constrained(const spk_constraint_fields *fields, const spk_output_setup *setup) {
    const json_t *tools = setup ? setup->tools : NULL;
    bool constrained = fields->kind != SPK_ANSWER_FREE || fields->needs_call;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        constrained |= fields->limits_tools || is_strict(tool) || grammar_of(fields, tool);
    }
    return constrained;
}

static spk_status add_tags(spk_grammar *grammar, const char *words, const char *mark,
                           spk_error *error) {
    for (spk_word word; grammar->tag_count < SPK_MOST_TAGS && spk_words_next(&words, &word);) {
        spk_token_list ids = {0};
        spk_status status = spk_tokenizer_encode(grammar->tokenizer, word.text, strlen(word.text),
                                                 NULL, 0, &ids, error);
        spk_grammar_tag *tag = &grammar->tags[grammar->tag_count];
        tag->id = ids.count == 1 ? ids.ids[0] : -1;
        free(ids.ids);
        SPK_TRY(status);
        spk_string piece = spk_tokenizer_piece(grammar->tokenizer, tag->id);
        snprintf(tag->spelling, sizeof tag->spelling, "%s%.30s", mark, word.text);
        grammar->tag_count +=
            spk_slice_is((spk_slice){piece.data, piece.data + piece.length}, word.text);
    }
    return SPK_OK;
}

static bool has_tag(const spk_grammar *grammar, const char *spelling) {
    bool has = false;
    for (size_t i = 0; i < grammar->tag_count; i++) {
        has |= strcmp(grammar->tags[i].spelling, spelling) == 0;
    }
    return has;
}

static spk_term without(spk_terms *terms, spk_term texts, spk_term inside) {
    return spk_term_except(terms, texts, spk_term_containing(terms, inside));
}

/* Reasoning is opened by the prompt or by a token, so a model that has none cannot stray into it.
 */
static spk_term reasoning_between(const writer *out, const char *opening, const char *close) {
    spk_terms *terms = out->terms;
    if (!opening) {
        return SPK_NOTHING;
    }
    char token[SPK_TAG_CAPACITY];
    snprintf(token, sizeof token, "%s%s", *opening == *SPK_MARK ? "" : SPK_TAG_MARK, opening);
    bool is_open = spk_slice_begins(spk_slice_of_bytes(&out->setup->beginning), opening);
    if (!is_open && (out->setup->reasoning_closed || !has_tag(out->grammar, token))) {
        return SPK_NOTHING;
    }
    spk_term end = spk_term_text(terms, close);
    return SPK_SEQUENCE(terms, spk_term_text(terms, is_open ? opening : token),
                        without(terms, spk_term_any_bytes(terms), end), end,
                        spk_term_pattern(terms, BLANK "{0,4}"));
}

static spk_term reasoning_of(const writer *out) {
    const spk_output_format *format = out->format;
    if (out->parts->reasoning) {
        return spk_term_pattern(out->terms, out->parts->reasoning);
    }
    const char *opening = format->reasoning_openings[format->reasoning_openings[1] != NULL];
    return spk_term_either(out->terms, reasoning_between(out, SPK_THINK_OPEN, SPK_THINK_CLOSE),
                           reasoning_between(out, opening, format->reasoning_close));
}

/* Calls. */

static spk_status compile_arguments(writer *out, const json_t *schema, spk_term *arguments,
                                    spk_error *error) {
    return spk_json_schema_compile(out->terms, schema, &out->syntax, arguments, error);
}

static spk_status any_arguments(writer *out, spk_term *arguments, spk_error *error) {
    spk_terms *terms = out->terms;
    const spk_tagged_members *tags = out->syntax.root_members;
    if (!out->any_arguments && tags) {
        spk_term text = spk_term_star(terms, spk_term_any_character(terms, SPK_SPELL_UTF8));
        spk_term after_key = spk_term_either(
            terms, spk_term_pattern(terms, tags->after_key),
            tags->before_string ? spk_term_pattern(terms, tags->before_string) : SPK_NOTHING);
        out->any_arguments =
            spk_term_star(terms, SPK_SEQUENCE(terms, spk_term_pattern(terms, tags->before_key),
                                              spk_term_pattern(terms, "[\\w$@.-]{1,64}"), after_key,
                                              spk_term_except(terms, text, out->syntax.not_strings),
                                              spk_term_pattern(terms, tags->after_value)));
    } else if (!out->any_arguments) {
        SPK_TRY(compile_arguments(out, json_true(), &out->any_arguments, error));
    }
    *arguments = out->any_arguments;
    return SPK_OK;
}

static spk_value_syntax syntax_of(const spk_format_grammar *calls, spk_terms *terms) {
    spk_term inside = calls->not_in_strings ? spk_term_pattern(terms, calls->not_in_strings) : 0;
    return (spk_value_syntax){calls->quote, calls->members, spk_term_containing(terms, inside),
                              true};
}

/* A failure spoils the terms, so this uses others. */
static spk_status can_enforce(writer *out, const json_t *schema, bool *can, spk_error *error) {
    spk_terms trial;
    spk_terms_create(&trial, out->trial_work);
    spk_value_syntax syntax = syntax_of(out->parts, &trial);
    spk_term term = SPK_NOTHING;
    spk_error fault;
    spk_status status = spk_json_schema_compile(&trial, schema, &syntax, &term, &fault);
    out->trial_work = trial.work;
    spk_terms_free(&trial);
    *can = status == SPK_OK;
    return status == SPK_ERROR_MEMORY ? spk_fail_memory(error, "a constraint") : SPK_OK;
}

/* The one string of a custom tool. */
static spk_status custom_arguments(writer *out, const json_t *grammar, spk_term *arguments,
                                   spk_error *error) {
    spk_terms *terms = out->terms;
    const spk_tagged_members *tags = out->syntax.root_members;
    const char *quote = out->syntax.quote;
    spk_term input = SPK_NOTHING;
    SPK_TRY(spk_tool_grammar_compile(
        terms, grammar, tags || quote ? SPK_SPELL_UTF8 : SPK_SPELL_LOOSE_JSON, &input, error));
    input = spk_term_except(terms, input, out->syntax.not_strings);
    SPK_TRY(spk_terms_check(terms, error));
    if (input == SPK_NOTHING) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "no text that a call can hold matches its grammar. Mend it.");
    }
    if (tags) {
        *arguments = SPK_SEQUENCE(
            terms, spk_term_pattern(terms, tags->before_key),
            spk_term_text(terms, SPK_CUSTOM_INPUT),
            spk_term_pattern(terms, tags->before_string ? tags->before_string : tags->after_key),
            input, spk_term_pattern(terms, tags->after_value));
    } else if (quote) {
        *arguments = SPK_SEQUENCE(terms, spk_term_text(terms, "{" SPK_CUSTOM_INPUT ":"),
                                  spk_term_text(terms, quote), input, spk_term_text(terms, quote),
                                  spk_term_text(terms, "}"));
    } else {
        const char *before = "\\{" SPK_JSON_BLANKS "\"" SPK_CUSTOM_INPUT "\":" SPK_JSON_BLANKS "\"";
        *arguments = SPK_SEQUENCE(terms, spk_term_pattern(terms, before), input,
                                  spk_term_pattern(terms, "\"" SPK_JSON_BLANKS "\\}"));
    }
    return SPK_OK;
}

/* A tool that is not strict is held to its schema only where the call is forced. */
static spk_status arguments_of(writer *out, const json_t *tool, spk_term *arguments,
                               spk_error *error) {
    const json_t *schema = json_object_get(spk_function_of(tool), "parameters");
    const json_t *grammar = grammar_of(out->fields, tool);
    if (grammar) {
        return custom_arguments(out, grammar, arguments, error);
    }
    bool held = is_strict(tool);
    if ((held || out->fields->needs_call) && (!schema || json_is_null(schema))) {
        *arguments = spk_term_text(out->terms, out->syntax.root_members ? "" : "{}");
        return SPK_OK;
    }
    if (!held && out->fields->needs_call) {
        SPK_TRY(can_enforce(out, schema, &held, error));
    }
    return held ? compile_arguments(out, schema, arguments, error)
                : any_arguments(out, arguments, error);
}

static spk_status push_call(writer *out, const json_t *tool, spk_term after_name,
                            spk_error *error) {
    spk_slice name = name_of(tool);
    spk_slice rest = name;
    spk_take_call_name(&rest);
    spk_term arguments = SPK_NOTHING;
    bool is_spelled = rest.start == rest.end && !spk_slice_find(name, "\\") &&
                      spk_slice_length(name) - 1 < SPK_CALL_NAME_LIMIT;
    spk_status status = is_spelled ? arguments_of(out, tool, &arguments, error)
                                   : spk_fail(error, SPK_ERROR_ARGUMENT,
                                              "a call cannot spell its name. Rename it.");
    if (status != SPK_OK) {
        spk_error_prefix(error, "tools: \"%s\": ", name.start);
        return status;
    }
    spk_terms_push(out->terms, SPK_SEQUENCE(out->terms, spk_term_bytes(out->terms, name),
                                            after_name, arguments));
    return SPK_OK;
}

static spk_status calls_of(writer *out, spk_term *calls, spk_error *error) {
    spk_terms *terms = out->terms;
    const spk_format_grammar *parts = out->parts;
    const json_t *tools = out->setup->tools;
    out->syntax = syntax_of(out->parts, terms);
    spk_term after_name = spk_term_pattern(terms, parts->after_name);
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < json_array_size(tools) && terms->status == SPK_OK; i++) {
        const json_t *tool = json_array_get(tools, i);
        spk_terms_spend(terms, json_array_size(out->fields->allowed));
        if (spk_constraint_allows_tool(out->fields, tool)) {
            SPK_TRY(push_call(out, tool, after_name, error));
        }
    }
    spk_term named = spk_term_union(terms, mark);
    spk_term call = SPK_SEQUENCE(terms, spk_term_pattern(terms, parts->before_name), named,
                                 spk_term_pattern(terms, parts->after_arguments));
    bool is_single = out->setup->single_call || out->fields->named || !parts->between;
    spk_term next = spk_term_then(terms, spk_term_pattern(terms, parts->between), call);
    *calls = SPK_SEQUENCE(terms, spk_term_pattern(terms, parts->opening), call,
                          is_single ? SPK_EMPTY : spk_term_star(terms, next),
                          spk_term_pattern(terms, parts->closing));
    return SPK_OK;
}

/* Content. */

/* DeepSeek's token, and so its mark, lies within a tag. */
static spk_term spellings_of(spk_terms *terms, const char *tag) {
    const char *token = strstr(tag, SPK_DSML);
    return token ? SPK_SEQUENCE(terms, spk_term_bytes(terms, (spk_slice){tag, token}),
                                spk_term_pattern(terms, "\\xFD?"), spk_term_text(terms, token))
                 : spk_term_text(terms, tag);
}

/* The texts that would open a call anywhere in it. */
static spk_term call_openings(const writer *out) {
    spk_term openings = SPK_NOTHING;
    for (size_t i = 0; out->setup->tools && i < SPK_COUNT(out->format->call_openings); i++) {
        const char *opening = out->format->call_openings[i];
        if (opening && *opening != *SPK_MARK) {
            openings = spk_term_either(out->terms, openings, spellings_of(out->terms, opening));
        }
    }
    return openings;
}

/* Contents that would be read as something else, for the way in which they begin. */
static spk_term false_starts(const writer *out) {
    spk_terms *terms = out->terms;
    const json_t *tools = out->format->reply_opening ? out->setup->tools : NULL;
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        spk_terms_push(terms, spk_term_bytes(terms, name_of(json_array_get(tools, i))));
    }
    spk_term names = spk_term_union(terms, mark);
    spk_term call =
        SPK_SEQUENCE(terms, spk_term_pattern(terms, "\\{[^]*\"name\"" BLANK "*:" BLANK "*\""),
                     names, spk_term_text(terms, "\""));
    return SPK_SEQUENCE(
        terms, spk_term_pattern(terms, BLANK "*"),
        spk_term_either(terms, spk_term_pattern(terms, "\\xFD?" SPK_THINK_OPEN), call),
        spk_term_any_bytes(terms));
}

static spk_term free_text(const writer *out) {
    spk_terms *terms = out->terms;
    spk_term text = without(terms, spk_term_pattern(terms, "[^\\xFF]*"), call_openings(out));
    return spk_term_except(terms, text, false_starts(out));
}

static spk_status write_chat(writer *out, spk_term *answer, spk_error *error) {
    spk_terms *terms = out->terms;
    const spk_format_grammar *parts = out->parts;
    spk_term calls = SPK_NOTHING;
    SPK_TRY(out->setup->tools && parts->format ? calls_of(out, &calls, error) : SPK_OK);
    spk_term content = SPK_NOTHING;
    spk_term trimmed = SPK_NOTHING; /* the parser drops blanks after reasoning */
    if (out->fields->kind != SPK_ANSWER_FREE) {
        SPK_TRY(spk_answer_compile(terms, out->fields, call_openings(out), answer, error));
        content = spk_term_except(terms, *answer, false_starts(out));
        trimmed = spk_term_except(terms, content, spk_term_pattern(terms, BLANK "[^]*"));
    } else if (!out->fields->needs_call) {
        content = trimmed = free_text(out);
        spk_term before = parts->preamble ? spk_term_pattern(terms, parts->preamble) : content;
        calls = spk_term_then(terms, before, calls);
    }
    spk_term opening =
        out->fields->needs_call ? SPK_NOTHING : spk_term_pattern(terms, parts->before_answer);
    spk_term first = spk_term_then(terms, opening, parts->before_answer ? trimmed : content);
    spk_term later = spk_term_either(terms, calls, spk_term_then(terms, opening, trimmed));
    spk_term reasoned = spk_term_then(terms, reasoning_of(out), later);
    spk_term reply = spk_term_either(terms, spk_term_either(terms, calls, first), reasoned);
    if (out->setup->continues) {
        reply = parts->before_answer ? content : spk_term_either(terms, calls, content);
    }
    spk_terms_settle(terms);
    out->grammar->reply = spk_term_after(terms, reply, spk_slice_of_bytes(&out->setup->beginning));
    return SPK_OK;
}

spk_status spk_reply_grammar_write(spk_grammar *grammar, const spk_constraint_fields *fields,
                                   const spk_output_setup *setup, spk_term *answer,
                                   spk_error *error) {
    spk_terms *terms = &grammar->terms;
    *answer = SPK_NOTHING;
    if (setup && setup->continues &&
        (fields->kind != SPK_ANSWER_FREE || fields->needs_call ||
         setup->continued != SPK_OUTPUT_CONTENT)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "a constraint, or a tool_choice that asks for a call, holds for a whole "
                        "message, so that cannot be continued. Leave one of them out.");
    }
    if (setup) {
        SPK_TRY(add_tags(grammar, setup->format->tokens, SPK_MARK, error));
        SPK_TRY(add_tags(grammar, SPK_TEXT_TAGS, SPK_TAG_MARK, error));
        static const spk_format_grammar plain = {0};
        const spk_format_grammar *parts = spk_format_grammar_of(setup->format);
        writer out = {grammar,
                      terms,
                      fields,
                      setup,
                      setup->format,
                      parts ? parts : &plain,
                      .trial_work = SPK_GRAMMAR_WORK / 2};
        SPK_TRY(write_chat(&out, answer, error));
    } else {
        SPK_TRY(spk_answer_compile(terms, fields, SPK_NOTHING, answer, error));
        grammar->reply = *answer;
    }
    spk_term_edges(terms, grammar->reply);
    SPK_TRY(spk_terms_check(terms, error));
    if (grammar->reply == SPK_NOTHING) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "no reply that begins as the prompt has it can meet the constraint. An "
                        "answer that follows reasoning cannot begin with a blank.");
    }
    return SPK_OK;
}
