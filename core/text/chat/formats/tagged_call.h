/* The reader of every format that puts each argument between tags of its own. */
#ifndef SPK_CORE_TAGGED_CALL_H
#define SPK_CORE_TAGGED_CALL_H

#include "core/text/chat/formats/format.h"

/* Each begins with "<", and the closing ones with "</". After the opening of a function or of a
 * parameter come its name, perhaps in quotes, and ">". A name in quotes may be followed by an
 * attribute that says whether the value is a string. */
typedef struct spk_call_tags {
    const char *call_open; /* around one function, or around several; or NULL, as is the next */
    const char *call_close;
    const char *function_open;
    const char *function_close;
    const char *parameter_open;
    const char *parameter_close;
    /* In a format that has these, names stand after whole tags, and both follow a parameter's. */
    const char *key_close;
    const char *value_open;
    bool frames_values; /* one line end on each side of a value belongs to the format */
} spk_call_tags;

extern const spk_call_tags spk_qwen_xml_tags;

/* Reads one function. `rest` begins at its opening, and `announced` tells whether the call's came
 * before. */
spk_call_verdict spk_read_tagged_call(const spk_call_tags *tags, spk_call_reader *reader,
                                      spk_slice rest, bool announced);
spk_slice spk_preview_tagged_call(const spk_call_tags *tags, const json_t *tools, spk_slice rest,
                                  spk_bytes *out);

/* A format's own two functions, where one block holds all of a reply's calls. */
spk_call_verdict spk_read_call_in_block(const spk_call_tags *tags, spk_call_reader *reader);
spk_slice spk_preview_call_in_block(const spk_call_tags *tags, const spk_call_reader *reader,
                                    spk_bytes *out);

#endif
