/* The fields by which a request constrains its reply, in the spellings of OpenAI, vLLM and
 * llama.cpp. */
#ifndef SPK_CORE_CONSTRAINT_FIELDS_H
#define SPK_CORE_CONSTRAINT_FIELDS_H

#include "core/text/grammar/characters.h"

/* A model sees a custom tool as a function with this one parameter, a string. */
#define SPK_CUSTOM_INPUT "input"

typedef enum spk_answer_kind {
    SPK_ANSWER_FREE,
    SPK_ANSWER_OBJECT, /* any JSON object */
    SPK_ANSWER_SCHEMA,
    SPK_ANSWER_REGEX,
    SPK_ANSWER_CHOICE,
    SPK_ANSWER_GBNF,
} spk_answer_kind;

/* It points into the request. */
typedef struct spk_constraint_fields {
    spk_answer_kind kind;
    const char *field; /* the one that gave the kind */
    const json_t *value;

    bool needs_call;
    bool limits_tools;
    const json_t *named;   /* the one tool that may be called, and only once */
    const json_t *allowed; /* or a list of those that may */
    /* "tool_grammars": by a tool's name, {"syntax", "definition"} for its SPK_CUSTOM_INPUT */
    const json_t *grammars;
} spk_constraint_fields;

/* `tools` are the request's, and may be NULL. */
spk_status spk_constraint_fields_read(const json_t *request, const json_t *tools,
                                      spk_constraint_fields *fields, spk_error *error);

/* What a tool, or a choice of one, has under "function"; or else itself. */
const json_t *spk_function_of(const json_t *tool);
bool spk_constraint_allows_tool(const spk_constraint_fields *fields, const json_t *tool);

/* Gives a settled term for the answer, which must not be SPK_ANSWER_FREE. `not_inside` are texts
 * that may not be in it. */
spk_status spk_answer_compile(spk_terms *terms, const spk_constraint_fields *fields,
                              spk_term not_inside, spk_term *answer, spk_error *error);
/* The same for one of the tools' grammars. */
spk_status spk_tool_grammar_compile(spk_terms *terms, const json_t *grammar, spk_spelling form,
                                    spk_term *input, spk_error *error);

#endif
