/* What a constrained reply may look like in each output format. */
#ifndef SPK_CORE_FORMAT_GRAMMARS_H
#define SPK_CORE_FORMAT_GRAMMARS_H

#include "core/text/chat/output.h"
#include "core/text/grammar/json_schema.h"

/* A grammar sees this byte before one of Qwen's tags, where that is a token. */
#define SPK_TAG_MARK "\xFD"

/* The texts are regular expressions over bytes, and NULL is the empty one. Calls are
 *
 *     opening CALL (between CALL)* closing
 *
 * where CALL is before_name, the name, after_name, the arguments and after_arguments. */
typedef struct spk_format_grammar {
    const spk_output_format *format;
    const char *opening;
    const char *before_name;
    const char *after_name;
    const char *after_arguments;
    const char *between; /* NULL if a reply has only one call */
    const char *closing;

    /* For arguments that are not JSON; see spk_value_syntax. */
    const char *quote;
    const spk_tagged_members *members;
    const char *not_in_strings;

    /* For a format in which every part has a header. */
    const char *reasoning;
    const char *preamble; /* the content that may come before a call */
    const char *before_answer;
} spk_format_grammar;

/* NULL for a format without calls. */
const spk_format_grammar *spk_format_grammar_of(const spk_output_format *format);

#endif
