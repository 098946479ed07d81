/* sparkplug perplexity, as llama-perplexity computes it: the text is cut into chunks of the
 * context's length, and the second half of each is scored, given the first. */
#include "core/generate/score.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"

#include <math.h>

#define DEFAULT_CHUNK 512
#define LEAST_CHUNK 4U
#define SCORED_ROWS 128 /* in one step: each is a whole row of logits */

typedef struct tally {
    const int32_t *tokens; /* of the chunk in hand */
    uint32_t vocabulary;
    double sum;
    double squares;
    size_t count;
} tally;

static void take_row(void *context, uint32_t position, const float *logits) {
    tally *total = context;
    double loss = spk_log_sum_exp(logits, total->vocabulary) - logits[total->tokens[position + 1]];
    total->sum += loss;
    total->squares += loss * loss;
    total->count++;
}

static spk_status score_chunks(spk_engine *engine, int32_t *tokens, size_t chunks, tally *total,
                               spk_error *error) {
    spk_vocabulary_facts facts = spk_tokenizer_facts(engine->tokenizer);
    uint32_t length = engine->context;
    for (size_t i = 0; i < chunks * length; i++) {
        if ((uint32_t)tokens[i] >= total->vocabulary) {
            return spk_fail(error, SPK_ERROR_FORMAT,
                            "the tokenizer gives the token %d, which the model lacks. Use the "
                            "model's own tokenizer.",
                            tokens[i]);
        }
    }
    for (size_t i = 0; i < chunks; i++) {
        console_progress("Scoring", i, chunks, "chunks");
        int32_t *chunk = tokens + i * length;
        if (facts.adds_bos && facts.bos >= 0) {
            chunk[0] = facts.bos;
        }
        total->tokens = chunk;
        spk_scoring scoring = {chunk, length - 1, length / 2, length, total, take_row};
        SPK_TRY(spk_engine_score(engine, &scoring, error));
    }
    console_clear_progress();
    return SPK_OK;
}

static spk_status print_result(const options *parsed, const tally *total, size_t chunks,
                               spk_error *error) {
    double count = (double)total->count;
    double mean = total->sum / count;
    double perplexity = exp(mean);
    double spread = perplexity * sqrt(fmax(total->squares / count - mean * mean, 0) / (count - 1));
    if (!isfinite(perplexity)) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the model gave logits that are not numbers. Its weights may be damaged: "
                        "download it again, or run `sparkplug verify`.");
    }
    if (parsed->values[OPTION_JSON]) {
        return console_print_json(json_pack("{s:f, s:o, s:I, s:I}", "perplexity", perplexity,
                                            "standard_error", console_json_number(spread), "chunks",
                                            (json_int_t)chunks, "scored_tokens",
                                            (json_int_t)total->count),
                                  error);
    }
    printf("Perplexity %.4f +/- %.4f, over %zu tokens in %zu chunk%s.\n", perplexity, spread,
           total->count, chunks, chunks == 1 ? "" : "s");
    return SPK_OK;
}

static spk_status perform(const options *parsed, input *text, spk_engine **engine,
                          spk_error *error) {
    int64_t most = INT32_MAX;
    SPK_TRY(option_integer(parsed, OPTION_CHUNKS, 1, INT32_MAX, &most, error));
    SPK_TRY(input_read(parsed, false, text, error));
    /* A context from the settings file is meant for conversations, and would change the figure. */
    const spk_setting *context = spk_settings_find(parsed->settings, "model.context");
    if (context && context->origin) {
        SPK_TRY(spk_settings_set(parsed->settings, "model.context", "", error));
    }
    SPK_TRY(spk_settings_set(parsed->settings, "speculation.draft", "off", error));
    SPK_TRY(spk_settings_set(parsed->settings, "model.prefix_cache_path", "", error));
    spk_engine_extras extras = {.outputs = SCORED_ROWS, .context = DEFAULT_CHUNK};
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &extras, engine, error));
    SPK_TRY(input_tokenize(*engine, SPK_TOKENIZE_ADD_BOS | SPK_TOKENIZE_LITERAL, text, error));
    uint32_t length = (*engine)->context;
    if (length < LEAST_CHUNK) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "-c must be at least %u.", LEAST_CHUNK);
    }
    size_t chunks = SPK_MIN(text->ids.count / length, (size_t)most);
    if (chunks == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the text has %zu tokens, and one chunk takes %u. Use a longer text, or "
                        "a smaller -c.",
                        text->ids.count, length);
    }
    tally total = {.vocabulary = (*engine)->model->shape.vocabulary};
    SPK_TRY(score_chunks(*engine, text->ids.ids, chunks, &total, error));
    return print_result(parsed, &total, chunks, error);
}

spk_status command_perplexity(const options *parsed, spk_error *error) {
    input text = {0};
    spk_engine *engine = NULL;
    spk_status status = perform(parsed, &text, &engine, error);
    spk_engine_close(engine);
    input_free(&text);
    return status;
}
