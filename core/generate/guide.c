/* Holds one stream to its constraint. A failure here fails that stream alone. */
#include "core/generate/stream.h"

#include "support/fail.h"

#include <stdlib.h>

/* After a token that needed a mask, so many have theirs made ahead. */
#define WARY_TOKENS 2U

void spk_guide_create(spk_guide *guide, spk_constraint *constraint) {
    *guide = (spk_guide){.constraint = constraint};
    if (constraint) {
        constraint->references++;
    }
}

static void rest(spk_guide *guide) {
    spk_recognizer_free(&guide->recognizer);
    free(guide->mask);
    guide->mask = NULL;
}

void spk_guide_free(spk_guide *guide) {
    rest(guide);
    spk_constraint_destroy(guide->constraint);
}

static spk_recognizer *recognizer_of(spk_guide *guide) {
    if (!guide->recognizer.grammar) {
        spk_recognizer_create(&guide->recognizer, &guide->constraint->grammar);
    }
    return &guide->recognizer;
}

bool spk_guide_allows(spk_guide *guide, int32_t id) {
    spk_recognizer *recognizer = guide->constraint ? recognizer_of(guide) : NULL;
    if (guide->has_mask) {
        return (uint32_t)id - guide->ids.first < guide->ids.count &&
               (guide->mask[id / 64] >> id % 64 & 1);
    }
    return !recognizer || spk_recognizer_after(recognizer, recognizer->state, id) != SPK_NOTHING;
}

static spk_range fill_mask(spk_guide *guide, uint32_t end) {
    spk_recognizer *recognizer = recognizer_of(guide);
    size_t words = SPK_MASK_WORDS(spk_tokenizer_facts(recognizer->grammar->tokenizer).size);
    if (!guide->mask && !(guide->mask = calloc(words, sizeof *guide->mask))) {
        spk_terms_fail(&recognizer->terms, SPK_ERROR_MEMORY);
        return (spk_range){0};
    }
    spk_recognizer_mask(recognizer, guide->mask);
    spk_range ids = {0};
    for (uint32_t word = 0; word < SPK_MIN(words, SPK_MASK_WORDS(end)); word++) {
        uint64_t bits = guide->mask[word] & (word < end / 64 ? ~0ULL : (1ULL << end % 64) - 1);
        if (bits) {
            ids.first = ids.count ? ids.first : word * 64 + (uint32_t)__builtin_ctzll(bits);
            ids.count = word * 64 + 64 - (uint32_t)__builtin_clzll(bits) - ids.first;
        }
    }
    return ids;
}

spk_range spk_guide_mask(spk_guide *guide, uint32_t end) {
    guide->wary_for = 1 + WARY_TOKENS;
    return guide->has_mask && guide->recognizer.terms.status == SPK_OK ? guide->ids
                                                                       : fill_mask(guide, end);
}

bool spk_guide_look_ahead(spk_guide *guide, uint32_t end) {
    if (!guide->constraint || !spk_recognizer_look_ahead(recognizer_of(guide)) ||
        guide->wary_for == 0) {
        return false;
    }
    guide->ids = fill_mask(guide, end);
    guide->has_mask = true;
    return guide->ids.count > 0;
}

uint32_t spk_guide_give_up(spk_guide *guide) {
    const spk_recognizer *recognizer = &guide->recognizer;
    guide->failure = recognizer->terms.status;
    /* A vocabulary may have no end token. */
    if (!guide->failure && !spk_term_is_nullable(&recognizer->terms, recognizer->state)) {
        guide->failure = SPK_ERROR_UNSUPPORTED;
    }
    rest(guide);
    return guide->failure ? SPK_STREAM_FAILED : SPK_STREAM_ENDED;
}

/* Whether a reply is valid although the request's own stop string or stop token has ended it. */
static bool is_whole(spk_guide *guide, uint32_t state, const spk_bytes *text) {
    spk_recognizer *recognizer = &guide->recognizer;
    spk_term answer = guide->constraint->answer;
    if (state == SPK_STREAM_ENDED) {
        return spk_term_is_nullable(&recognizer->terms, recognizer->state);
    }
    return !answer || spk_term_matches(&recognizer->terms, answer, spk_slice_of_bytes(text));
}

uint32_t spk_guide_follow(spk_guide *guide, int32_t id, uint32_t state, const spk_bytes *text) {
    if (!guide->constraint) {
        return state;
    }
    guide->has_mask = false;
    guide->ranked_row = 0;
    guide->wary_for -= guide->wary_for > 0;
    if (state == SPK_STREAM_RUNNING) {
        spk_recognizer_accept(&guide->recognizer, id);
        return guide->recognizer.terms.status == SPK_OK ? state : spk_guide_give_up(guide);
    }
    bool stopped = state == SPK_STREAM_ENDED || state == SPK_STREAM_STOPPED;
    state = stopped && !is_whole(guide, state, text) ? SPK_STREAM_LENGTH : state;
    rest(guide);
    return state;
}

uint32_t spk_guide_force_drafts(spk_guide *guide, int32_t *ids, uint32_t most) {
    if (!guide->constraint) {
        return 0;
    }
    guide->drafted = recognizer_of(guide)->state;
    return (uint32_t)spk_recognizer_forced(&guide->recognizer, ids, most);
}

bool spk_guide_take_draft(spk_guide *guide, int32_t id) {
    if (!guide->constraint) {
        return true;
    }
    spk_term next = spk_recognizer_after(&guide->recognizer, guide->drafted, id);
    guide->drafted = next ? next : guide->drafted;
    return next != SPK_NOTHING;
}

spk_status spk_stream_check(const spk_stream *stream, spk_error *error) {
    if (stream->guide.failure == SPK_ERROR_UNSUPPORTED) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the constraint asks for text that the model has no token for. Loosen it.");
    }
    return spk_terms_check(&(spk_terms){.status = stream->guide.failure}, error);
}
