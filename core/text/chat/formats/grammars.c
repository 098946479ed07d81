/* The table of the formats' grammars. Each allows the calls that its templates write, and none of
 * the slips that its reader forgives. */
#include "core/text/chat/formats/grammars.h"

#include "core/text/chat/formats/format.h"
#include "core/text/chat/schema.h"
#include "core/text/grammar/regex.h"

#define GAP SPK_JSON_BLANKS
#define TOKEN(spelling) "\\xFF" spelling
#define TAG(spelling) "\\xFD?" spelling
#define NAME_MEMBER "\"name\":" GAP "\""
#define ARGUMENTS_MEMBER(key) "\"," GAP "\"" key "\":" GAP
#define CALL_ID "[A-Za-z0-9]{1,16}"

#define HARMONY(name) TOKEN("<\\|" name "\\|>")
#define HARMONY_MESSAGE(channels)                                                                  \
    HARMONY("channel")                                                                             \
    channels HARMONY("message") "[^\\xFF]*" HARMONY("end") HARMONY("start") "assistant"
#define HARMONY_TYPE(types) "( ?" HARMONY("constrain") types "| " types ")?" HARMONY("message")

#define DSML_BYTES "\\xEF\\xBD\\x9CDSML\\xEF\\xBD\\x9C"
#define DSML(opening, name) opening TAG(DSML_BYTES) name

#define BLANKS "[ \t\r\n]*"

/* The reader tells a bare value's type from the schema and the text, so only those are allowed that
 * it will take as they were meant. */
static spk_bare_value xml_value(spk_terms *terms, const json_t *schema, spk_slice key) {
    static const struct {
        unsigned declared;
        unsigned types;
        const char *texts;
    } kinds[] = {
        {SPK_SCHEMA_NULL, SPK_JSON_NULL, BLANKS "(null|None)" BLANKS},
        {SPK_SCHEMA_ARRAY, SPK_JSON_ARRAY, BLANKS "\\[[^]*\\]" BLANKS},
        {SPK_SCHEMA_OBJECT, SPK_JSON_OBJECT, BLANKS "\\{[^]*\\}" BLANKS},
        {0, SPK_JSON_NUMBER | SPK_JSON_BOOLEAN,
         BLANKS "(-?\\d+(\\.\\d+)?([Ee][+-]?\\d+)?|[Tt]rue|[Ff]alse)" BLANKS},
    };
    unsigned declared = spk_schema_property(schema, key);
    spk_bare_value value = {SPK_JSON_STRING, SPK_NOTHING};
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (!(declared & SPK_SCHEMA_STRING) || (declared & kinds[i].declared)) {
            value.types |= kinds[i].types;
            value.not_strings =
                spk_term_either(terms, value.not_strings, spk_term_pattern(terms, kinds[i].texts));
        }
    }
    return value;
}

static const spk_tagged_members xml_members = {"<parameter=", ">\n", "\n</parameter>\n",
                                               .value_of = xml_value};
static const spk_tagged_members minimax_members = {"<parameter name=\"", "\">", "</parameter>\n",
                                                   .value_of = xml_value};
static const spk_tagged_members glm_members = {
    TAG(SPK_GLM_KEY_OPEN), TAG(SPK_GLM_KEY_CLOSE) "\n?" TAG(SPK_GLM_VALUE_OPEN),
    TAG(SPK_GLM_VALUE_CLOSE) "\n?", .value_of = xml_value};
static const spk_tagged_members dsml_members = {DSML("<", "parameter name=\""),
                                                "\" string=\"false\">", DSML("</", "parameter>\n"),
                                                .before_string = "\" string=\"true\">"};

static const spk_format_grammar grammars[] = {
    {
        &spk_hermes_format,
        .before_name = TAG(SPK_QWEN_CALL_OPEN) GAP "\\{" GAP NAME_MEMBER,
        .after_name = ARGUMENTS_MEMBER("arguments"),
        .after_arguments = GAP "\\}" GAP TAG(SPK_QWEN_CALL_CLOSE),
        .between = GAP,
        .closing = GAP,
    },
    {
        &spk_qwen_xml_format,
        .before_name = "(" TAG(SPK_QWEN_CALL_OPEN) "\n?)?" SPK_QWEN_FUNCTION_OPEN,
        .after_name = ">\n",
        .after_arguments = "</function>\n?" TAG(SPK_QWEN_CALL_CLOSE),
        .between = GAP,
        .closing = GAP,
        .members = &xml_members,
        .not_in_strings = "<(parameter|function)=|</(parameter|function|tool_call)>",
    },
    {
        &spk_minimax_format,
        .opening = "\n?" TAG(SPK_MINIMAX_CALLS_OPEN) "\n",
        .before_name = "<invoke name=\"",
        .after_name = "\">\n",
        .after_arguments = "</invoke>\n",
        .between = "",
        .closing = TAG(SPK_MINIMAX_CALLS_CLOSE),
        .members = &minimax_members,
        .not_in_strings = "<(parameter|invoke) name=|</(parameter|invoke|minimax:tool_call)>",
    },
    {
        &spk_dsml_format,
        .opening = "\n{0,2}" DSML("<", "tool_calls>\n"),
        .before_name = DSML("<", "invoke name=\""),
        .after_name = "\">\n",
        .after_arguments = "\n?" DSML("</", "invoke>\n"),
        .between = "",
        .closing = DSML("</", "tool_calls>"),
        .members = &dsml_members,
        .not_in_strings = DSML_BYTES,
    },
    {
        &spk_glm_format,
        .opening = "\n?",
        .before_name = TAG(SPK_QWEN_CALL_OPEN),
        .after_name = "\n?",
        .after_arguments = TAG(SPK_QWEN_CALL_CLOSE),
        .between = GAP,
        .closing = GAP,
        .members = &glm_members,
        .not_in_strings = "</?(arg_key|arg_value|tool_call)>",
    },
    {
        &spk_harmony_format,
        .before_name = "(" HARMONY("channel") "(commentary|analysis))? to=functions\\.",
        .after_name = "(" HARMONY("channel") "commentary)?" HARMONY_TYPE("json"),
        .reasoning = "(" HARMONY_MESSAGE("analysis") ")*",
        .preamble = "(" HARMONY_MESSAGE("commentary") ")*",
        .before_answer = HARMONY("channel") "final" HARMONY_TYPE("json"),
    },
    {
        &spk_gemma4_format,
        .before_name = TOKEN("<\\|tool_call>call:"),
        .after_arguments = TOKEN("<tool_call\\|>"),
        .between = "",
        .quote = SPK_MARK "<|\"|>",
    },
    {
        &spk_llama3_format,
        .opening = "(" TOKEN("<\\|python_tag\\|>") ")?",
        .before_name = "\\{" GAP "(\"type\":" GAP "\"function\"," GAP ")?" NAME_MEMBER,
        .after_name = ARGUMENTS_MEMBER("parameters"),
        .after_arguments = GAP "\\}",
        .between = ";" GAP,
    },
    {
        &spk_mistral_format,
        .before_name = TOKEN("\\[TOOL_CALLS\\]"),
        .after_name = "(" TOKEN("\\[CALL_ID\\]") CALL_ID ")?" TOKEN("\\[ARGS\\]"),
        .between = "",
    },
    {
        &spk_mistral_list_format,
        .opening = TOKEN("\\[TOOL_CALLS\\]") " ?\\[",
        .before_name = GAP "\\{" GAP NAME_MEMBER,
        .after_name = ARGUMENTS_MEMBER("arguments"),
        .after_arguments = "(," GAP "\"id\":" GAP "\"" CALL_ID "\")?" GAP "\\}",
        .between = ",",
        .closing = GAP "\\]",
    },
};

const spk_format_grammar *spk_format_grammar_of(const spk_output_format *format) {
    for (size_t i = 0; i < SPK_COUNT(grammars); i++) {
        if (grammars[i].format == format) {
            return &grammars[i];
        }
    }
    return NULL;
}
