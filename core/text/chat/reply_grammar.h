/* The grammar of a whole reply: reasoning, which is free, and then an answer or tool calls. It
 * allows only replies that the output parser reads as they were meant. */
#ifndef SPK_CORE_REPLY_GRAMMAR_H
#define SPK_CORE_REPLY_GRAMMAR_H

#include "core/text/chat/constraint_fields.h"
#include "core/text/chat/output.h"
#include "core/text/grammar/recognizer.h"

/* In both, `setup` is NULL for a reply to raw text, which is only its answer. */

bool spk_reply_is_constrained(const spk_constraint_fields *fields, const spk_output_setup *setup);
/* Writes a grammar that has been created. *answer is the term for the content of a reply without
 * calls, or SPK_NOTHING if that is free. */
spk_status spk_reply_grammar_write(spk_grammar *grammar, const spk_constraint_fields *fields,
                                   const spk_output_setup *setup, spk_term *answer,
                                   spk_error *error);

#endif
