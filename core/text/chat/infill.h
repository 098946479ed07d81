/* Fill-in-the-middle: the prompt by which a code model writes what goes between two texts. */
#ifndef SPK_CORE_INFILL_H
#define SPK_CORE_INFILL_H

#include "core/text/tokenizer/tokenizer.h"

/* Appends the prompt to `tokens`, and to `ends` the tokens by which such a reply ends, beside the
 * usual ones. Control strings in the texts stay text. A vocabulary without the tokens for it is
 * SPK_ERROR_UNSUPPORTED. */
spk_status spk_infill_encode(const spk_tokenizer *tokenizer, spk_string prefix, spk_string suffix,
                             spk_token_list *tokens, spk_token_list *ends, spk_error *error);

#endif
