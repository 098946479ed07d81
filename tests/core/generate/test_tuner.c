/* `--draft auto` on simulated devices, whose plain step takes a time of 1. */
#include "tests/support/test.h"

#include "core/generate/tuner.h"
#include "loader/base/array.h"

#include <math.h>

#define TOKENS 256U
#define REPLIES 80

typedef struct world {
    double row;     /* what each further row adds to a step */
    double draft;   /* the time of one draft; 0 for a lookup */
    double reading; /* of a token that the drafter catches up on */
    double acceptance;
} world;

static double uniform(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (double)(state >> 11) * 0x1p-53;
}

/* A clock on a busy machine. */
static double measured(double time) {
    return time * (0.95 + 0.1 * uniform()) * (uniform() < 0.03 ? 4 : 1);
}

/* Tokens for each unit of time, over one reply. */
static double reply_speed(spk_tuner *tuner, world in) {
    double time = 0;
    uint32_t done = 0;
    spk_tuner_note_reading(tuner, in.reading);
    for (uint32_t behind = 0; done < TOKENS; done++, behind++) {
        uint32_t most = SPK_MIN(SPK_MAX_DRAFT, TOKENS - done);
        uint32_t drafts = in.draft > 0 ? spk_tuner_choose_costly(tuner, 1, most, behind)
                                       : spk_tuner_choose(tuner, SPK_BEST_GRADE, 1, most).count;
        if (drafts > 0 && in.draft > 0) {
            time += drafts * in.draft + (behind > 1 ? behind * in.reading : 0);
            behind = 0;
            spk_tuner_note_drafting(tuner, measured(in.draft));
        }
        time += 1 + drafts * in.row;
        spk_tuner_note_step(tuner, 1 + drafts, measured(1 + drafts * in.row));
        uint32_t judged = in.draft > 0 ? drafts : SPK_MAX(drafts, 1);
        uint32_t accepted = 0;
        while (accepted < judged && uniform() < in.acceptance) {
            accepted++;
        }
        if (judged > 0) {
            spk_tuner_note_outcome(tuner, in.draft > 0 ? SPK_NETWORK_GRADE : SPK_BEST_GRADE, judged,
                                   accepted);
        }
        done += SPK_MIN(accepted, drafts);
    }
    return done / time;
}

static double best_fixed_speed(world in) {
    double best = 1;
    double tokens = 1;
    for (uint32_t drafts = 1; drafts <= SPK_MAX_DRAFT; drafts++) {
        tokens += pow(in.acceptance, drafts);
        best = fmax(best, tokens / (1 + drafts * (in.row + in.draft)));
    }
    return best;
}

static const double rows[] = {0.02, 0.15, 0.5, 0.9};
static const double drafts[] = {0, 0.05, 0.3, 1};
static const double acceptances[] = {0, 0.15, 0.3, 0.5, 0.7, 0.95};

/* Each reply starts from nothing, as a run of the command does. */
START_TEST(it_costs_under_two_percent_and_gains_most_of_what_there_is) {
    world in = {rows[_i % 4], drafts[_i / 4 % 4], drafts[_i / 4 % 4] / 6, acceptances[_i / 16]};
    double speed = 0;
    for (int i = 0; i < REPLIES; i++) {
        speed += reply_speed(&(spk_tuner){0}, in) / REPLIES;
    }
    double best = best_fixed_speed(in);
    ck_assert_msg(speed > 0.98 && speed > 0.85 * best, "%.3f, where %.3f can be had", speed, best);
}
END_TEST

START_TEST(it_follows_a_text_that_changes) {
    spk_tuner tuner = {0};
    for (int round = 0; round < 3; round++) {
        world in = {0.1, _i * 0.1, _i * 0.002, 0};
        reply_speed(&tuner, in);
        ck_assert_double_gt(reply_speed(&tuner, in), 0.97);
        in.acceptance = 0.9;
        reply_speed(&tuner, in);
        ck_assert_double_gt(reply_speed(&tuner, in), 0.8 * best_fixed_speed(in));
    }
}
END_TEST

START_TEST(streams_that_fill_the_device_leave_no_room_for_drafts) {
    spk_tuner tuner = {0};
    for (uint32_t count = 1; count <= SPK_MAX_GENERATION_ROWS; count++) {
        for (int i = 0; i < 3 && (count <= 9 || count % 64 == 0); i++) {
            spk_tuner_note_step(&tuner, count, fmax(1, count / 16.0));
        }
    }
    ck_assert_uint_eq(spk_tuner_choose(&tuner, SPK_BEST_GRADE, 1, 5).count, 5);
    ck_assert_uint_eq(spk_tuner_choose(&tuner, SPK_BEST_GRADE, 64, 3).count, 0);
}
END_TEST

START_TEST(lookups_and_a_network_are_judged_apart_and_only_one_costs_time) {
    spk_tuner tuner = {0};
    for (uint32_t i = 0; i < 3 * (1 + SPK_MAX_LOOKUP); i++) {
        uint32_t drafted = i / 3;
        spk_tuner_note_step(&tuner, 1 + drafted, 1 + 0.01 * drafted);
        spk_tuner_note_drafting(&tuner, 0.1);
        spk_tuner_note_outcome(&tuner, SPK_NETWORK_GRADE, 4, 3);
        spk_tuner_note_outcome(&tuner, SPK_BEST_GRADE, 4, 3);
        spk_tuner_note_outcome(&tuner, 0, 4, i % 2);
    }
    spk_draft_choice network = spk_tuner_choose(&tuner, SPK_NETWORK_GRADE, 1, SPK_MAX_DRAFT);
    spk_draft_choice long_match = spk_tuner_choose(&tuner, SPK_BEST_GRADE, 1, SPK_MAX_LOOKUP);
    spk_draft_choice short_match = spk_tuner_choose(&tuner, 0, 1, SPK_MAX_LOOKUP);
    ck_assert(long_match.rate > network.rate && network.rate > short_match.rate);
    ck_assert(long_match.count > SPK_MAX_DRAFT && network.count < SPK_MAX_DRAFT);
}
END_TEST

/* Rows are free up to the third, and then each costs a third of a step. */
START_TEST(a_networks_confidence_decides_how_far_it_drafts_and_what_is_checked) {
    spk_tuner tuner = {0};
    for (uint32_t i = 0; i < 60; i++) {
        spk_tuner_note_step(&tuner, 1 + i % 5, fmax(1, (1 + i % 5) / 3.0));
        spk_tuner_note_drafting(&tuner, 0.05);
        spk_tuner_note_outcome(&tuner, SPK_NETWORK_GRADE, 3, 2 + i % 2);
        spk_tuner_note_confidence(&tuner, 0.95, i % 20 != 0);
        spk_tuner_note_confidence(&tuner, 0.6, i % 10 == 0);
    }
    ck_assert_double_gt(spk_tuner_chance(&tuner, 0.95), 0.9);
    ck_assert_double_lt(spk_tuner_chance(&tuner, 0.6), 0.2);
    ck_assert(spk_tuner_chance(&tuner, NAN) > 0);
    double rate = spk_tuner_choose(&tuner, SPK_NETWORK_GRADE, 1, SPK_MAX_DRAFT).rate;
    ck_assert(spk_tuner_goes_on(&tuner, rate, 1, 1, 0.3, SPK_MAX_DRAFT));
    ck_assert(!spk_tuner_goes_on(&tuner, rate, 1, 2, 0.3, SPK_MAX_DRAFT));
    /* Half of its drafts are confident, and only after those would it go on. */
    ck_assert_double_eq_tol(spk_tuner_would_stop(&tuner, rate, 1, 1, 0.5, SPK_MAX_DRAFT), 0.5,
                            0.05);
    ck_assert_double_eq(spk_tuner_would_stop(&tuner, rate, 1, 2, 0.3, SPK_MAX_DRAFT), 1);
    ck_assert_uint_eq(spk_tuner_keeps(&tuner, rate, 1, (double[]){0.99, 0.98, 0.97, 0.2}, 4), 3);
    ck_assert_uint_eq(spk_tuner_keeps(&tuner, rate, 1, (double[]){0.5, 0.2, 0.1, 0.05}, 4), 2);
    /* Beyond the measured counts, rows cost what the last ones did. */
    const double fair[] = {0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6};
    ck_assert_uint_eq(spk_tuner_keeps(&tuner, rate, 1, fair, SPK_COUNT(fair)), 2);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, a_networks_confidence_decides_how_far_it_drafts_and_what_is_checked);
    tcase_add_loop_test(tests, it_costs_under_two_percent_and_gains_most_of_what_there_is, 0,
                        SPK_COUNT(rows) * SPK_COUNT(drafts) * SPK_COUNT(acceptances));
    tcase_add_loop_test(tests, it_follows_a_text_that_changes, 0, 2);
    tcase_add_test(tests, lookups_and_a_network_are_judged_apart_and_only_one_costs_time);
    tcase_add_test(tests, streams_that_fill_the_device_leave_no_room_for_drafts);
}
