/* Grammars in Lark's syntax, which OpenAI's custom tools use. */
#ifndef SPK_CORE_LARK_H
#define SPK_CORE_LARK_H

#include "core/text/grammar/characters.h"

/* Gives a settled term for the rule `start`. The text is valid UTF-8. There is no lexer: a terminal
 * may end wherever it matches. */
spk_status spk_lark_compile(spk_terms *terms, spk_slice text, spk_spelling spelling, spk_term *root,
                            spk_error *error);

#endif
