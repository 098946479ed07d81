/* Prompts of any length: a harbour's log, whose sentences repeat with other words in them. So a
 * model is sure of some tokens and not of others, looks far back, and can be drafted for. */
#include "tools/sparkplug/verify.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/input.h"
#include "tools/sparkplug/timing.h"

#include <stdlib.h>

#define CHOICES 7U
#define LEAST_SENTENCE_TOKENS 12U

static const char *const words[][CHOICES] = {
    {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"},
    {"Heron", "Margaret", "North Star", "Otter", "Good Hope", "Swift", "Albatross"},
    {"Bergen", "Lisbon", "Dublin", "Riga", "Genoa", "Boston", "Cairo"},
    {"timber", "salt", "wool", "grain", "coal", "wine", "copper"},
    {"and the harbour master wrote it down", "but the wind kept her from the quay",
     "which was sold before noon", "and her crew went ashore", "though half of it was wet",
     "and sailed again that night", "for which nobody would pay"},
};

uint32_t verify_vocabulary(const spk_engine *engine) {
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    return info.vocabulary;
}

uint32_t verify_window(const spk_engine *engine) {
    const spk_network *network = &engine->networks[SPK_TARGET];
    uint32_t widest = engine->model->traits.window;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        if (node->op == SPK_OP_ATTENTION) {
            widest = SPK_MAX(widest, node->parameters.attention.window);
        }
    }
    return widest;
}

static spk_status write_log(const spk_engine *engine, uint32_t seed, uint32_t count, bool begins,
                            input *log, spk_error *error) {
    for (uint32_t i = 0; i <= count / LEAST_SENTENCE_TOKENS; i++) {
        int32_t picks[SPK_COUNT(words)];
        random_tokens((uint64_t)seed << 32 | i, CHOICES, picks, SPK_COUNT(picks));
        spk_bytes_format(&log->text, "%sOn %s the %s came in from %s with %s, %s.",
                         i == 0 && begins ? "" : " ", words[0][(seed + i) % CHOICES],
                         words[1][picks[1]], words[2][picks[2]], words[3][picks[3]],
                         words[4][picks[4]]);
    }
    SPK_TRY(spk_bytes_check(&log->text, "a prompt", error));
    return input_tokenize(engine, begins ? SPK_TOKENIZE_ADD_BOS : 0, log, error);
}

spk_status verify_fill_text(const spk_engine *engine, uint32_t seed, uint32_t count,
                            spk_token_list *tokens, spk_error *error) {
    spk_status status = SPK_OK;
    if (engine->tokenizer && tokens->count < count) {
        input log = {0};
        status = write_log(engine, seed, count, tokens->count == 0, &log, error);
        if (status == SPK_OK) {
            size_t taken = SPK_MIN(log.ids.count, count - tokens->count);
            status = spk_token_list_append(tokens, log.ids.ids, taken, error);
        }
        input_free(&log);
    }
    while (status == SPK_OK && tokens->count < count) {
        int32_t ids[SPK_PAGE_TOKENS];
        size_t taken = SPK_MIN(SPK_COUNT(ids), count - tokens->count);
        random_tokens((uint64_t)seed << 32 | tokens->count, verify_vocabulary(engine), ids, taken);
        status = spk_token_list_append(tokens, ids, taken, error);
    }
    return status;
}

/* Each ends at another place in its first, second or third page; the first stream's, so far
 * past the sliding window. */
spk_status verify_stream_prompt(const spk_engine *engine, uint32_t index, uint32_t reply_tokens,
                                spk_token_list *tokens, spk_error *error) {
    uint32_t count = 20 + (101 + 83 * index) % 149 + (index == 0 ? verify_window(engine) : 0);
    uint32_t room = engine->context - SPK_MIN(reply_tokens, engine->context - 1);
    return verify_fill_text(engine, 10 + index, SPK_MIN(count, room), tokens, error);
}
