/* libsparkplug, through its public header alone. SPK_TEST_SETTINGS names a settings file: its model
 * has bytes for tokens, and its engine has four streams. */
#include "tests/support/test.h"

#include "core/sparkplug.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define MOST 400
#define STREAMS 6

typedef struct reply {
    spk_stream *stream;
    spk_stream_info info;
    uint32_t count;
    int32_t ids[MOST];
    float logprobs[MOST];
} reply;

static spk_engine *engine;
static spk_error error;

static spk_status open_with(const char *context, const spk_callbacks *callbacks) {
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    ASSERT_OK(spk_settings_read(settings, getenv("SPK_TEST_SETTINGS"), &error));
    ASSERT_OK(spk_settings_set(settings, "model.context", context, &error));
    spk_status status = spk_engine_open(settings, callbacks, &engine, &error);
    spk_settings_destroy(settings);
    return status;
}

static void close_engine(void) {
    spk_engine_close(engine);
    engine = NULL;
}

/* Prompts of one topic begin alike. The request holds until the next call. */
static spk_request request_of(uint32_t topic, uint32_t length, uint32_t tokens) {
    static const char rhyme[] = "the red fox counts 0 apples.\nthe green owl hides 1 stones.\n";
    static int32_t prompt[2048];
    for (uint32_t i = 0; i < length; i++) {
        prompt[i] = (unsigned char)rhyme[(i + 7 * topic) % (sizeof rhyme - 1)];
    }
    spk_request request = {.size = sizeof request};
    spk_request_defaults(engine, &request);
    request.flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_LOGPROBS | SPK_REQUEST_NO_CACHE;
    request.prompt = prompt;
    request.prompt_count = length;
    request.max_tokens = tokens;
    request.seed = topic;
    request.temperature = (float)(topic % 3);
    request.frequency_penalty = topic % 2 ? 0.01F : 0;
    return request;
}

static void start(reply *own, spk_request request) {
    *own = (reply){.info.size = sizeof own->info};
    ASSERT_OK(spk_stream_open(engine, &request, &own->stream, &error));
}

/* Takes what is ready, and tells whether more will come. */
static bool collect(reply *own) {
    if (!own->stream) {
        return false;
    }
    for (spk_token token = {.size = sizeof token}; spk_stream_take(own->stream, &token);) {
        own->ids[own->count] = token.id;
        own->logprobs[own->count++] = token.logprob;
    }
    spk_stream_describe(own->stream, &own->info);
    return own->info.state == SPK_STREAM_RUNNING;
}

static void hang_up(reply *own) {
    spk_stream_close(own->stream);
    own->stream = NULL;
}

static void finish(reply *own) {
    for (int steps = 0; collect(own); steps++) {
        ck_assert_int_lt(steps, 5000);
        ASSERT_OK(spk_engine_step(engine, &error));
    }
    hang_up(own);
}

static reply answer(spk_request request) {
    reply own;
    start(&own, request);
    finish(&own);
    return own;
}

/* Bit for bit, as far as it got. */
static void assert_as_if_alone(const reply *own, spk_request request) {
    request.max_draft = 0;
    reply alone = answer(request);
    ck_assert_int_eq(alone.info.drafted, 0);
    ck_assert_uint_eq(alone.count, (uint32_t)request.max_tokens);
    ck_assert_mem_eq(own->ids, alone.ids, own->count * sizeof *own->ids);
    ck_assert_mem_eq(own->logprobs, alone.logprobs, own->count * sizeof *own->logprobs);
}

static spk_request numbered(uint32_t i) {
    return request_of(i, 1 + 21 * i, 130 - 12 * i);
}

/* Tells whether four streams came to share a step, and one was preempted if that is due. */
static bool run_side_by_side(bool preempts) {
    reply all[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++) {
        start(&all[i], numbered(i));
    }
    uint32_t most_at_once = 0;
    bool preempted = false;
    for (uint32_t running = STREAMS, steps = 0; running > 0; steps++) {
        ck_assert_uint_lt(steps, 5000);
        ASSERT_OK(spk_engine_step(engine, &error));
        uint32_t moved = running = 0;
        for (reply *own = all; own < all + STREAMS; own++) {
            uint32_t before = own->count;
            bool goes_on = collect(own);
            running += goes_on;
            moved += own->count > before;
            preempted |= goes_on && before > 0 && own->count == before;
        }
        most_at_once = moved > most_at_once ? moved : most_at_once;
    }
    ck_assert(preempts || !preempted);
    for (uint32_t i = 0; i < STREAMS; i++) {
        ck_assert_uint_eq(all[i].info.state, SPK_STREAM_LENGTH);
        ck_assert_uint_eq(all[i].count, (uint32_t)numbered(i).max_tokens);
        assert_as_if_alone(&all[i], numbered(i));
    }
    return most_at_once >= 4 && preempted == preempts;
}

/* In the second pool, four streams can start and cannot all finish. On a busy machine the first
 * replies may end before the later prompts are read, and then it runs again. */
START_TEST(streams_side_by_side_give_the_tokens_of_each_alone) {
    ASSERT_OK(open_with(_i ? "256" : "2048", NULL));
    for (int attempt = 1; !run_side_by_side(_i); attempt++) {
        ck_assert_int_lt(attempt, 20);
    }
}
END_TEST

/* Before a step, in the prompt, in the reply, and while it waits for a slot. */
START_TEST(hanging_up_frees_the_place_and_disturbs_nobody) {
    ASSERT_OK(open_with("768", NULL));
    reply stays;
    start(&stays, request_of(1, 30, 100));
    for (uint32_t steps = 0; steps < 5; steps++) {
        reply leave[5];
        for (uint32_t i = 0; i < 5; i++) {
            start(&leave[i], request_of(i, steps == 1 ? 600 : 20, 50));
        }
        for (uint32_t i = 0; i < steps; i++) {
            ASSERT_OK(spk_engine_step(engine, &error));
        }
        for (uint32_t i = 0; i < 5; i++) {
            hang_up(&leave[(i + steps) % 5]);
        }
    }
    finish(&stays);
    assert_as_if_alone(&stays, request_of(1, 30, 100));
    reply whole = answer(request_of(0, 760, 50));
    ck_assert(whole.info.state == SPK_STREAM_CONTEXT && whole.count == 9);
    start(&stays, numbered(0)); /* the engine closes this one */
}
END_TEST

static void step_until_read(reply *own, uint32_t tokens) {
    while (collect(own) && own->info.prompt_done < tokens) {
        ASSERT_OK(spk_engine_step(engine, &error));
    }
}

/* A new prompt arrives after every step, while the longer ones stand in the middle of a chunk. */
START_TEST(short_prompts_pass_a_long_one_and_change_no_bit) {
    static const uint32_t lengths[] = {1100, 5, 150, 70};
    ASSERT_OK(open_with("2048", NULL));
    reply all[4];
    for (uint32_t i = 0; i < 4; i++) {
        start(&all[i], request_of(i, lengths[i], 6));
        ASSERT_OK(spk_engine_step(engine, &error));
        if (i == 1) {
            ck_assert(collect(&all[1]) && all[1].count == 1);
            ck_assert(collect(&all[0]) && all[0].info.prompt_done == 0);
        }
    }
    for (uint32_t i = 0; i < 4; i++) {
        finish(&all[i]);
    }
    for (uint32_t i = 0; i < 4; i++) {
        assert_as_if_alone(&all[i], request_of(i, lengths[i], 6));
    }
}
END_TEST

static spk_request cached_request(uint32_t topic, uint32_t length) {
    spk_request request = request_of(topic, length, 4);
    request.flags &= ~(uint32_t)SPK_REQUEST_NO_CACHE;
    return request;
}

static reply answer_cached(uint32_t topic, uint32_t length) {
    return answer(cached_request(topic, length));
}

/* It is cancelled inside its second chunk. It goes on where a chunk began anyway, so every bit is
 * the same. A prompt that begins alike waits for it, and does not read the same tokens again. */
START_TEST(a_cancelled_prompt_goes_on_from_its_last_chunk) {
    ASSERT_OK(open_with("2048", NULL));
    reply own;
    reply alike;
    start(&own, cached_request(0, 800));
    step_until_read(&own, 512);
    ASSERT_OK(spk_engine_step(engine, &error));
    hang_up(&own);
    start(&own, cached_request(0, 800));
    start(&alike, cached_request(0, 810));
    finish(&own);
    finish(&alike);
    ck_assert_uint_eq(own.info.prompt_cached, 512);
    ck_assert_uint_eq(alike.info.prompt_cached, 768);
    assert_as_if_alone(&own, request_of(0, 800, 4));
}
END_TEST

/* States that were saved among drafts are right, and saving them changes nothing. */
START_TEST(a_prompt_goes_on_from_the_reply_before_it) {
    ASSERT_OK(open_with("512", NULL));
    spk_request request = cached_request(0, 64);
    request.max_tokens = 150;
    reply first = answer(request);
    assert_as_if_alone(&first, request_of(0, 64, 150));
    int32_t prompt[64 + 150];
    memcpy(prompt, request.prompt, 64 * sizeof *prompt);
    memcpy(prompt + 64, first.ids, 150 * sizeof *prompt);
    request.prompt = prompt;
    request.prompt_count = 195;
    request.max_tokens = 1;
    reply second = answer(request);
    ck_assert_int_eq(second.ids[0], first.ids[195 - 64]);
    ck_assert_float_eq_tol(second.logprobs[0], first.logprobs[195 - 64], 0.005F);
    ck_assert_uint_eq(second.info.prompt_cached, 192);
}
END_TEST

/* The cut of a prompt may change its rounding, so this comparison alone has a tolerance. */
START_TEST(interleaved_conversations_each_keep_their_prefix) {
    ASSERT_OK(open_with("1024", NULL));
    for (uint32_t length = 100; length <= 300; length += 100) {
        for (uint32_t topic = 0; topic <= 3; topic += 3) {
            reply cached = answer_cached(topic, length);
            reply fresh = answer(request_of(topic, length, 4));
            ck_assert_uint_eq(fresh.info.prompt_cached, 0);
            ck_assert_uint_ge(cached.info.prompt_cached, length == 100 ? 0 : length / 200 * 64);
            ck_assert_uint_le(cached.info.prompt_cached, length - 100 + 4);
            for (uint32_t i = 0; i < 4; i++) {
                ck_assert_int_eq(cached.ids[i], fresh.ids[i]);
                ck_assert_float_eq_tol(cached.logprobs[i], fresh.logprobs[i], 0.005F);
            }
        }
    }
    ck_assert_uint_eq(answer_cached(0, 300).info.prompt_cached, 256);
    ck_assert_uint_eq(answer_cached(1, 300).info.prompt_cached, 0);
}
END_TEST

START_TEST(structs_of_older_and_newer_versions_work) {
    ASSERT_OK(open_with("128", NULL));
    spk_engine_info older = {.size = offsetof(spk_engine_info, parallel), .parallel = 77};
    spk_engine_describe(engine, &older);
    ck_assert(older.context == 128 && older.parallel == 77);
    struct {
        spk_engine_info info;
        uint64_t later;
    } newer = {.info.size = sizeof newer, .later = 77};
    spk_engine_describe(engine, &newer.info);
    ck_assert(newer.info.size == sizeof newer && newer.info.parallel == 4 && newer.later == 77);

    spk_request request = request_of(0, 9, 3);
    request.size = offsetof(spk_request, temperature);
    request.temperature = NAN;
    request.stop_count = 99;
    reply own;
    start(&own, request);
    ASSERT_OK(spk_engine_step(engine, &error));
    spk_token token = {.size = offsetof(spk_token, text), .id = -1, .text_length = 77};
    ck_assert(spk_stream_take(own.stream, &token) && token.id >= 0 && token.text_length == 77);
    struct {
        spk_request request;
        uint64_t later;
    } longer = {request_of(0, 9, 3), 0};
    longer.request.size = sizeof longer;
    ASSERT_OK(spk_stream_open(engine, &longer.request, &own.stream, &error));
    finish(&own);
    ck_assert_uint_eq(own.count, 3);
}
END_TEST

START_TEST(what_only_a_later_version_does_is_refused) {
    ASSERT_OK(open_with("128", NULL));
    struct {
        spk_request request;
        uint64_t later;
    } longer = {request_of(0, 9, 3), 1};
    longer.request.size = sizeof longer;
    spk_stream *stream = NULL;
    ASSERT_FAILS(spk_stream_open(engine, &longer.request, &stream, &error), SPK_ERROR_UNSUPPORTED,
                 "Upgrade");
    longer.later = 0;
    longer.request.flags = 1U << 31;
    ASSERT_FAILS(spk_stream_open(engine, &longer.request, &stream, &error), SPK_ERROR_UNSUPPORTED,
                 "Upgrade");
    int32_t *ids = NULL;
    size_t count = 0;
    ASSERT_FAILS(spk_tokenize(engine, "a", 1, 1U << 31, &ids, &count, &error),
                 SPK_ERROR_UNSUPPORTED, "Upgrade");
}
END_TEST

START_TEST(a_wrong_request_is_refused_and_the_engine_goes_on) {
    ASSERT_OK(open_with("128", NULL));
    spk_request wrong[] = {request_of(0, 0, 1), request_of(0, 129, 1), numbered(0), numbered(0),
                           numbered(0)};
    wrong[2].temperature = NAN;
    wrong[3].top_logprobs = SPK_MAX_TOP_LOGPROBS + 1;
    wrong[4].prompt = &(int32_t){-1};
    static const char *const words[] = {"empty", "129 tokens", "temperature", "64", "token -1"};
    for (size_t i = 0; i < 5; i++) {
        spk_stream *stream = NULL;
        ASSERT_FAILS(spk_stream_open(engine, &wrong[i], &stream, &error),
                     i == 1 ? SPK_ERROR_CONTEXT : SPK_ERROR_ARGUMENT, words[i]);
    }
    spk_request request = request_of(2, 9, 20);
    request.bias_ids = (int32_t[]){'#', 't'};
    request.bias_values = (float[]){100, -100};
    request.bias_count = 2;
    reply biased = answer(request);
    ck_assert(biased.ids[0] == '#' && biased.ids[19] == '#' && biased.logprobs[19] > -1e-3F);
}
END_TEST

START_TEST(text_becomes_tokens) {
    static const char chat[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"<|im_end|>\"}]}";
    ASSERT_OK(open_with("128", NULL));
    int32_t *ids = NULL;
    size_t count = 0;
    for (uint32_t flags = 0; flags <= SPK_TOKENIZE_LITERAL; flags += SPK_TOKENIZE_LITERAL) {
        ASSERT_OK(spk_tokenize(engine, "a<|im_end|>", 11, flags, &ids, &count, &error));
        ck_assert(ids[0] == 'a' && count == (flags ? 11 : 2));
        spk_tokens_free(ids);
    }
    ASSERT_OK(spk_tokenize_chat(engine, chat, sizeof chat - 1, &ids, &count, &error));
    ck_assert_uint_eq(count, sizeof "[user\n<|im_end|>]\n[assistant\n" - 1);
    spk_tokens_free(ids);
    ASSERT_FAILS(spk_tokenize_chat(engine, chat, 20, &ids, &count, &error), SPK_ERROR_ARGUMENT,
                 "not JSON");
}
END_TEST

static int note_progress(void *context, const char *task, uint64_t done, uint64_t total) {
    (void)task;
    int *left = context;
    left[1] = done == total;
    return --left[0] == 0;
}

START_TEST(loading_reports_its_end_or_is_cancelled) {
    int left[2] = {9, false};
    spk_callbacks callbacks = {sizeof callbacks, .context = left, .progress = note_progress};
    ck_assert_int_eq(open_with("128", &callbacks), SPK_ERROR_CANCELLED);
    ck_assert(!engine && !left[1]);
    ASSERT_OK(open_with("128", &callbacks));
    ck_assert(left[1]);
}
END_TEST

static spk_constraint *constraint_of(const char *json) {
    spk_constraint *constraint = NULL;
    ASSERT_OK(spk_constraint_create(engine, json, strlen(json), &constraint, &error));
    return constraint;
}

static spk_request constrained(uint32_t i, spk_constraint *constraint) {
    spk_request request = request_of(i, 1 + 21 * i, 70);
    request.top_k = i % 2 ? 5 : 0;
    request.constraint = i == 2 ? NULL : constraint;
    return request;
}

START_TEST(a_constraint_holds_with_drafts_and_beside_other_streams) {
    static const char json[] = "{\"regex\": \"([a-z]{2,5} counts [0-9] ){99}\"}";
    ASSERT_OK(open_with("256", NULL));
    spk_constraint *shared = constraint_of(json);
    reply all[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++) {
        start(&all[i], constrained(i, shared));
    }
    spk_constraint_destroy(shared);
    for (uint32_t i = 0; i < STREAMS; i++) {
        finish(&all[i]);
    }
    spk_constraint *own = constraint_of(json);
    for (uint32_t i = 0; i < STREAMS; i++) {
        assert_as_if_alone(&all[i], constrained(i, own));
        uint32_t spaces = 0;
        for (uint32_t at = 0; i != 2 && at < all[i].count; at++) {
            int32_t id = all[i].ids[at];
            ck_assert(id == ' ' ||
                      (spaces % 3 == 2 ? id >= '0' && id <= '9' : id >= 'a' && id <= 'z'));
            spaces += id == ' ';
        }
        ck_assert(i == 2 || spaces >= 12);
    }
    ck_assert_ptr_null(constraint_of("{\"messages\": [{\"role\": \"user\", \"content\": \"\"}]}"));
    close_engine();
    spk_constraint_destroy(own);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, close_engine);
    tcase_add_loop_test(tests, streams_side_by_side_give_the_tokens_of_each_alone, 0, 2);
    tcase_add_test(tests, hanging_up_frees_the_place_and_disturbs_nobody);
    tcase_add_test(tests, short_prompts_pass_a_long_one_and_change_no_bit);
    tcase_add_test(tests, a_cancelled_prompt_goes_on_from_its_last_chunk);
    tcase_add_test(tests, a_prompt_goes_on_from_the_reply_before_it);
    tcase_add_test(tests, interleaved_conversations_each_keep_their_prefix);
    tcase_add_test(tests, structs_of_older_and_newer_versions_work);
    tcase_add_test(tests, what_only_a_later_version_does_is_refused);
    tcase_add_test(tests, a_wrong_request_is_refused_and_the_engine_goes_on);
    tcase_add_test(tests, a_constraint_holds_with_drafts_and_beside_other_streams);
    tcase_add_test(tests, text_becomes_tokens);
    tcase_add_test(tests, loading_reports_its_end_or_is_cancelled);
}
