/* Random replies that a grammar allows, for the tests and the fuzzer. It suits a small vocabulary.
 */
#ifndef SPK_TESTS_GRAMMAR_WALK_H
#define SPK_TESTS_GRAMMAR_WALK_H

#include "core/generate/reply.h"
#include "core/text/grammar/recognizer.h"

typedef enum grammar_walk {
    WALK_ENDED,
    WALK_TOO_LONG,
    WALK_PAST_LIMIT,
    WALK_DEAD_END,   /* no token was allowed */
    WALK_WRONG_MASK, /* it differed from trying each token */
} grammar_walk;

extern const char *const grammar_walk_names[];

/* After `free_tokens`, it heads for the nearest end. */
grammar_walk grammar_walk_randomly(const spk_grammar *grammar, uint64_t seed, size_t free_tokens,
                                   size_t most_tokens, spk_reply *reply);

#endif
