/* The inside of the output parser, for a format that has a grammar of its own. */
#ifndef SPK_CORE_OUTPUT_STATE_H
#define SPK_CORE_OUTPUT_STATE_H

#include "core/text/chat/formats/format.h"
#include "core/text/chat/quotation.h"

typedef enum spk_output_state {
    SPK_OUTPUT_AT_START,
    SPK_OUTPUT_IN_TEXT,
    SPK_OUTPUT_IN_CALL,
    SPK_OUTPUT_DONE, /* the one call that was allowed has come */
} spk_output_state;

/* What the sink has been given of a call that is not whole yet. */
typedef struct spk_call_preview {
    spk_bytes name; /* empty if there is no such call */
    spk_bytes arguments;
    size_t tried; /* the length of the text that was last read for it */
} spk_call_preview;

struct spk_output_parser {
    const spk_output_format *format;
    json_t *tools;
    bool single_call;
    bool previews_calls;
    spk_output_sink sink;

    spk_output_state state;
    spk_output_part part;
    spk_output_end end;
    const char *reasoning_close;
    spk_quotation quotation;
    spk_bytes held;      /* what may yet turn out to be a tag or a call */
    const char *awaited; /* by the call that is held */
    size_t searched;     /* bytes of that call in which nothing awaited ends */
    spk_bytes blanks;    /* they are dropped if a call or the end of reasoning follows */
    spk_call_preview preview;
    bool has_text[2]; /* for each part */
    bool keeps_first_blanks;
    bool after_call; /* and no content since */
    bool failed;
};

/* Gives text to the sink, as the present part and without its marks. */
void spk_output_put(spk_output_parser *parser, spk_slice text);
/* Gives a reader's calls to the sink, and releases them. */
void spk_output_put_calls(spk_output_parser *parser, spk_call_reader *reader);
/* Goes on with text of this part, an empty line apart from any that it has had. */
void spk_output_begin_message(spk_output_parser *parser, spk_output_part part);

/* Calls as events (preview.c). */

/* The reader is at a call that is being held. */
void spk_output_preview(spk_output_parser *parser, const spk_call_reader *reader);
/* If a call has been previewed, tells that it was none. */
void spk_output_break_preview(spk_output_parser *parser);
/* Gives a whole call, or what the preview has left of it. */
void spk_output_tell_call(spk_output_parser *parser, const json_t *call);

#endif
