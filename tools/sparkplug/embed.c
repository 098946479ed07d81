/* sparkplug embed and sparkplug rerank: a vector or a score for each line of a file. */
#include "core/generate/pooled.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"

#include <stdlib.h>
#include <string.h>

typedef struct work {
    input given;
    spk_arena arena;
    spk_texts texts;
    float *results;
    spk_engine *engine;
} work;

/* The text of -p is one, whatever it holds. */
static spk_status read_texts(const options *parsed, work *own, spk_error *error) {
    SPK_TRY(input_read(parsed, false, &own->given, error));
    const char *text = spk_bytes_text(&own->given.text);
    const char *end = text + own->given.text.length;
    size_t count = 1;
    for (const char *at = text; !parsed->values[OPTION_PROMPT] && at < end; at++) {
        count += *at == '\n';
    }
    const char **starts = spk_arena_allocate(&own->arena, count, sizeof *starts);
    size_t *lengths = spk_arena_allocate(&own->arena, count, sizeof *lengths);
    if (!starts || !lengths) {
        return spk_fail_memory(error, "the texts");
    }
    for (size_t i = 0; i < count; text += lengths[i++] + 1) {
        const char *stop = i + 1 < count ? memchr(text, '\n', (size_t)(end - text)) : end;
        starts[i] = text;
        lengths[i] = (size_t)(stop - text);
    }
    own->texts = (spk_texts){.size = sizeof own->texts,
                             .flags = parsed->values[OPTION_TRUNCATE] ? SPK_TEXTS_TRUNCATE : 0,
                             .texts = starts,
                             .lengths = lengths,
                             .count = count,
                             .query = parsed->values[OPTION_QUERY],
                             .instruction = parsed->values[OPTION_INSTRUCTION]};
    return SPK_OK;
}

static spk_status compute(const options *parsed, uint32_t task, work *own, spk_error *error) {
    int64_t dimensions = 0;
    SPK_TRY(option_integer(parsed, OPTION_DIMENSIONS, 1, INT32_MAX, &dimensions, error));
    SPK_TRY(read_texts(parsed, own, error));
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &(spk_engine_extras){0},
                                 &own->engine, error));
    spk_texts *texts = &own->texts;
    texts->dimensions = (uint32_t)dimensions;
    SPK_TRY(spk_engine_check_dimensions(own->engine, &texts->dimensions, error));
    own->results = spk_arena_allocate(&own->arena, texts->count, texts->dimensions * sizeof(float));
    if (!own->results) {
        return spk_fail_memory(error, "the results");
    }
    spk_status status =
        (task == SPK_TASK_EMBED ? spk_embed : spk_rerank)(own->engine, texts, own->results, error);
    if (status == SPK_ERROR_CONTEXT && !texts->flags) {
        spk_error_append(error, " The flag for that is --truncate.");
    }
    return status;
}

static void print_vectors(const options *parsed, const work *own) {
    bool as_json = parsed->values[OPTION_JSON];
    uint32_t dimensions = own->texts.dimensions;
    fputs(as_json ? "{\"embeddings\": [[" : "", stdout);
    for (size_t i = 0; i < own->texts.count * dimensions; i++) {
        const char *separator = i % dimensions ? (as_json ? ", " : " ") : (as_json ? "], [" : "\n");
        printf("%s%.9g", i ? separator : "", (double)own->results[i]);
    }
    puts(as_json ? "]]}" : "");
}

static spk_status print_ranking(const options *parsed, size_t most, work *own, spk_error *error) {
    const spk_texts *texts = &own->texts;
    size_t *order = spk_arena_allocate(&own->arena, texts->count, sizeof *order);
    if (!order) {
        return spk_fail_memory(error, "the results");
    }
    spk_rank_scores(own->results, texts->count, order);
    bool as_json = parsed->values[OPTION_JSON];
    fputs(as_json ? "{\"results\": [" : "", stdout);
    for (size_t i = 0; i < SPK_MIN(most, texts->count); i++) {
        double score = own->results[order[i]];
        if (as_json) {
            printf("%s{\"index\": %zu, \"relevance_score\": %.9g}", i ? ", " : "", order[i], score);
        } else {
            printf("%.6g\t%zu\t%.*s\n", score, order[i], (int)texts->lengths[order[i]],
                   texts->texts[order[i]]);
        }
    }
    fputs(as_json ? "]}\n" : "", stdout);
    return SPK_OK;
}

static void finish(work *own) {
    spk_engine_close(own->engine);
    spk_arena_free(&own->arena);
    input_free(&own->given);
}

spk_status command_embed(const options *parsed, spk_error *error) {
    work own = {0};
    spk_status status = compute(parsed, SPK_TASK_EMBED, &own, error);
    if (status == SPK_OK) {
        print_vectors(parsed, &own);
    }
    finish(&own);
    return status;
}

spk_status command_rerank(const options *parsed, spk_error *error) {
    int64_t most = INT32_MAX;
    SPK_TRY(option_integer(parsed, OPTION_TOP_N, 1, INT32_MAX, &most, error));
    if (!parsed->values[OPTION_QUERY]) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "no query is given. Use --query TEXT.");
    }
    SPK_TRY(spk_settings_set(parsed->settings, "model.pooling", "rank", error));
    work own = {0};
    spk_status status = compute(parsed, SPK_TASK_RERANK, &own, error);
    if (status == SPK_OK) {
        status = print_ranking(parsed, (size_t)most, &own, error);
    }
    finish(&own);
    return status;
}
