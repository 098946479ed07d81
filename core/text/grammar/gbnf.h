/* GBNF, the grammar format of llama.cpp. */
#ifndef SPK_CORE_GBNF_H
#define SPK_CORE_GBNF_H

#include "core/text/grammar/terms.h"

/* Gives the rule "root", settled. The text is valid UTF-8. */
spk_status spk_gbnf_compile(spk_terms *terms, spk_slice text, spk_term *root, spk_error *error);

#endif
