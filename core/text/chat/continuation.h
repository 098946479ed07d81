/* continue_final_message: a prompt that ends inside the assistant's last message. As in
 * transformers, the message is rendered with a marker at its end, and the text is cut there. */
#ifndef SPK_CORE_CONTINUATION_H
#define SPK_CORE_CONTINUATION_H

#include "core/text/chat/output.h"
#include "core/text/template/template.h"

/* Marks the last of the shaped messages: its reasoning if it has only that, or else its content. */
spk_status spk_continuation_mark(json_t *messages, spk_output_part *part, spk_error *error);
spk_status spk_continuation_cut(spk_rendering *rendering, spk_error *error);

#endif
