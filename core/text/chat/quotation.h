/* Follows Markdown far enough to tell whether the next text is quoted: in a code fence, in a code
 * span or in a block quote. A zeroed struct is at the start of a text. */
#ifndef SPK_CORE_QUOTATION_H
#define SPK_CORE_QUOTATION_H

#include <stdbool.h>
#include <stddef.h>

typedef struct spk_quotation {
    char mark; /* the backticks or tildes that came last */
    size_t mark_count;
    bool mark_starts_line;
    char fence; /* 0 outside one */
    size_t fence_length;
    bool on_fence_line;
    size_t span_length; /* of the backticks that opened a code span on this line */
    bool in_block_quote;
    bool line_has_text;
} spk_quotation;

void spk_quotation_advance(spk_quotation *state, char byte);
bool spk_quotation_is_open(spk_quotation state);

#endif
