/* An output format: how a family of models writes its reasoning and its tool calls. To add one,
 * give it a file in this folder and a row in the tables in format.c and grammars.c. */
#ifndef SPK_CORE_OUTPUT_FORMAT_H
#define SPK_CORE_OUTPUT_FORMAT_H

#include "core/text/chat/output.h"

/* Any model may open its reply with these, whatever its format. */
#define SPK_THINK_OPEN "<think>"
#define SPK_THINK_CLOSE "</think>"

#define SPK_CALL_NAME_LIMIT 256

typedef enum spk_call_verdict {
    SPK_CALL_WHOLE,
    SPK_CALL_UNFINISHED, /* more text would decide; if there is none, all the rest is content */
    SPK_CALL_MALFORMED,
} spk_call_verdict;

/* One attempt to read calls. A verdict other than SPK_CALL_UNFINISHED must be one that no further
 * text could change. */
typedef struct spk_call_reader {
    /* From a call's opening on. It is moved past the calls, or past what is malformed. If it stays,
     * the opening was no call at all. */
    spk_slice text;
    const json_t *tools;
    spk_output_end end;
    bool at_line_start;
    bool after_call;     /* only blanks have come since one */
    const char *awaited; /* with SPK_CALL_UNFINISHED: no use trying again before this text comes */
    json_t *calls;
    bool failed; /* memory ran out */
} spk_call_reader;

struct spk_output_format {
    /* What a template of this format writes for a call to "look", once all blanks are removed. */
    const char *signature;
    const char *lookalike; /* what another format with that signature writes; may be NULL */
    /* The tokens that are fed with a mark, parted by spaces. The vocabulary must have the first. */
    const char *tokens;
    const char *reasoning_openings[2]; /* the longer first; any tag may be NULL */
    const char *reasoning_close;
    const char *reply_opening;    /* opens a call only as the first thing in the content */
    const char *call_openings[2]; /* these do so anywhere */
    spk_call_verdict (*read_calls)(spk_call_reader *reader);
    /* Appends as much of the first call's arguments as no further text can change, short of their
     * closing brace, and gives its name. Appending nothing is always right. */
    spk_slice (*preview_call)(const spk_call_reader *reader, spk_bytes *arguments);
    /* For a format that has a grammar of its own: takes what it can from the front of the text, and
     * gives true if it should be called again. */
    bool (*step)(spk_output_parser *parser, spk_slice *text);
    /* Where a template ends a prompt with `turn_end`, `turn_start` is added. */
    const char *turn_end;
    const char *turn_start;
};

extern const spk_output_format spk_plain_format; /* reasoning, but no calls */
extern const spk_output_format spk_dsml_format;
extern const spk_output_format spk_gemma4_format;
extern const spk_output_format spk_glm_format;
extern const spk_output_format spk_harmony_format;
extern const spk_output_format spk_hermes_format;
extern const spk_output_format spk_llama3_format;
extern const spk_output_format spk_minimax_format;
extern const spk_output_format spk_mistral_format;
extern const spk_output_format spk_mistral_list_format;
extern const spk_output_format spk_qwen_xml_format;

/* Those with calls, in the order in which their signatures are tried. NULL ends it. */
extern const spk_output_format *const spk_output_formats[];
#define SPK_OUTPUT_FORMAT_NAMES                                                                    \
    "Qwen (Hermes and XML), gpt-oss, DeepSeek-V4, Gemma 4, GLM, Llama 3, MiniMax and Mistral"

/* For readers (format.c). */

/* Appends text without its marks. */
void spk_append_unmarked(spk_bytes *out, spk_slice text);
/* A run of the characters that a function's name may have; empty if there is none. */
spk_slice spk_take_call_name(spk_slice *text);
void spk_reader_add_call(spk_call_reader *reader, spk_slice name, spk_slice arguments);
spk_call_verdict spk_reader_await(spk_call_reader *reader, const char *awaited);
/* Gives up on a call whose fault is at the start of `rest`. All through `closer` is content, so
 * that an example inside the call is not taken for one. */
spk_call_verdict spk_reader_reject(spk_call_reader *reader, spk_slice rest, const char *closer);

/* JSON in calls (json_call.c). These move `text` past what they read, or else to the fault, which
 * is at the text's end if more text could mend it. */

/* Appends a value as valid JSON, in the model's own spelling where that is valid. Gives its type.
 */
bool spk_take_json(spk_slice *text, spk_bytes *out, json_type *type);
/* An object, or a string that holds one, or null. */
bool spk_take_json_arguments(spk_slice *text, spk_bytes *out);
/* {"name": ..., "arguments": {...}}, or a list of them. The last brace or bracket may be missing
 * where the model ends its reply, or writes `closer`, which may be NULL. */
bool spk_take_json_calls(spk_call_reader *reader, spk_slice *text, const char *closer);

/* Mending and previews (json_mend.c). */

/* Appends lenient JSON as valid JSON. Unless it `is_whole`, that ends before its last bracket. */
void spk_mend_json(spk_slice text, bool is_whole, spk_bytes *out);
/* For preview_call: text that begins with the arguments, or with {"name": ... */
spk_slice spk_preview_json_arguments(spk_slice name, spk_slice text, spk_bytes *arguments);
spk_slice spk_preview_json_call(spk_slice text, spk_bytes *arguments);

/* Qwen's models mix their two formats, so both are always read (hermes.c, qwen_xml.c). */

#define SPK_QWEN_CALL_OPEN "<tool_call>"
#define SPK_QWEN_CALL_CLOSE "</tool_call>"
#define SPK_QWEN_FUNCTION_OPEN "<function="

spk_call_verdict spk_read_qwen_calls(spk_call_reader *reader);
spk_slice spk_preview_qwen_call(const spk_call_reader *reader, spk_bytes *arguments);

#define SPK_MINIMAX_CALLS_OPEN "<minimax:tool_call>"
#define SPK_MINIMAX_CALLS_CLOSE "</minimax:tool_call>"

#define SPK_GLM_KEY_OPEN "<arg_key>"
#define SPK_GLM_KEY_CLOSE "</arg_key>"
#define SPK_GLM_VALUE_OPEN "<arg_value>"
#define SPK_GLM_VALUE_CLOSE "</arg_value>"

#define SPK_DSML "｜DSML｜" /* within each of DeepSeek's tags */

/* These are ordinary text to their makers, but some vocabularies make control tokens of them. */
#define SPK_TEXT_TAGS                                                                              \
    SPK_THINK_OPEN " " SPK_THINK_CLOSE " " SPK_QWEN_CALL_OPEN " " SPK_QWEN_CALL_CLOSE              \
                   " " SPK_MINIMAX_CALLS_OPEN " " SPK_MINIMAX_CALLS_CLOSE " " SPK_DSML             \
                   " " SPK_GLM_KEY_OPEN " " SPK_GLM_KEY_CLOSE " " SPK_GLM_VALUE_OPEN               \
                   " " SPK_GLM_VALUE_CLOSE

#endif
