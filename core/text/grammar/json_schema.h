/* From a JSON Schema to a term. Every text that the term matches is valid; where a value has many
 * spellings, or a keyword can be followed only in part, some valid ones are left out. */
#ifndef SPK_CORE_JSON_SCHEMA_H
#define SPK_CORE_JSON_SCHEMA_H

#include "core/text/grammar/terms.h"

enum {
    SPK_JSON_NULL = 1,
    SPK_JSON_BOOLEAN = 2,
    SPK_JSON_INTEGER = 4,
    SPK_JSON_FRACTION = 8, /* a number that is no integer */
    SPK_JSON_STRING = 16,
    SPK_JSON_ARRAY = 32,
    SPK_JSON_OBJECT = 64,
    SPK_JSON_NUMBER = SPK_JSON_INTEGER | SPK_JSON_FRACTION,
    SPK_JSON_ANY = 127,
};

/* What a member's value may be, where a string has no quotes to tell it from the other types. */
typedef struct spk_bare_value {
    unsigned types;
    spk_term not_strings;
} spk_bare_value;

/* An object whose members lie between tags, with nothing around or between them. The texts are
 * regular expressions over bytes. */
typedef struct spk_tagged_members {
    const char *before_key;
    const char *after_key;
    const char *after_value;
    spk_bare_value (*value_of)(spk_terms *terms, const json_t *schema, spk_slice key);
    /* In place of that, where the tag tells a string: what then follows the key. */
    const char *before_string;
} spk_tagged_members;

/* How values are written. A zeroed struct is plain JSON. */
typedef struct spk_value_syntax {
    /* If set, a string lies unescaped between two of these, keys are bare and in alphabetical
     * order, and there are no blanks. */
    const char *quote;
    const spk_tagged_members *root_members;
    spk_term not_strings; /* spellings that no string may have */
    bool root_is_object;
} spk_value_syntax;

/* Gives a settled term. A keyword that cannot be enforced is SPK_ERROR_UNSUPPORTED, and is named.
 */
spk_status spk_json_schema_compile(spk_terms *terms, const json_t *schema,
                                   const spk_value_syntax *syntax, spk_term *term,
                                   spk_error *error);

/* What may stand between two of JSON's tokens. It is bounded, so that no reply is lost in it. */
#define SPK_JSON_BLANKS "( |\n[ \t]{0,64})?"

#endif
