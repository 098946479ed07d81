/* The sampler against distributions that are worked out by hand, and against the whole row. */
#include "tests/support/test.h"

#include "core/generate/sampler.h"
#include "loader/base/array.h"

#include <math.h>

#define DRAWS 40000
#define ROW 700U

static spk_whole_row row;
static spk_error error;

static void free_row(void) {
    spk_whole_row_free(&row);
}

static const double probabilities[] = {0.1, 0.4, 0.02, 0.3, 0.18};

/* The weights are in proportion to each token's chance. */
static const struct {
    spk_sampler sampler;
    double weights[5];
} cases[] = {
    {{.temperature = 1, .top_p = 1}, {10, 40, 2, 30, 18}},
    {{.temperature = 0.5F, .top_p = 1}, {100, 1600, 4, 900, 324}},
    {{.temperature = 0, .top_p = 1}, {0, 1, 0, 0, 0}},
    {{.temperature = 1, .top_p = 1, .top_k = 3}, {0, 40, 0, 30, 18}},
    {{.temperature = 1, .top_p = 1, .top_k = 99}, {10, 40, 2, 30, 18}},
    {{.temperature = 1, .top_p = 0.75F}, {0, 40, 0, 30, 18}},
    {{.temperature = 1, .top_p = 0}, {0, 1, 0, 0, 0}},
    {{.temperature = 1, .top_p = 1, .min_p = 0.2F}, {10, 40, 0, 30, 18}},
    /* Top-p takes its share of what top-k has left, and the temperature comes last. */
    {{.temperature = 1, .top_p = 0.75F, .top_k = 3}, {0, 40, 0, 30, 0}},
    {{.temperature = 0.5F, .top_p = 0.75F, .min_p = 0.4F}, {0, 1600, 0, 900, 324}},
};

/* Across seeds, and across the positions of one seed. */
START_TEST(draws_follow_the_exact_distribution) {
    ASSERT_OK(spk_whole_row_reserve(&row, 5, &error));
    const double *weights = cases[_i / 2].weights;
    double total = 0;
    for (size_t id = 0; id < 5; id++) {
        row.logits[id] = (float)log(probabilities[id]) + 17;
        total += weights[id];
    }
    spk_candidates candidates = spk_whole_row_sort(&row);
    spk_sampler sampler = cases[_i / 2].sampler;
    double counts[5] = {0};
    double repeats = 0;
    for (int32_t draw = 0, last = -1; draw < DRAWS; draw++) {
        sampler.seed = _i % 2 ? (uint64_t)draw : 7;
        int32_t id = candidates.ids[spk_sample(&sampler, _i % 2 ? 7 : (uint32_t)draw, &candidates)];
        counts[id]++;
        repeats += id == last;
        last = id;
    }
    double alike = 0;
    for (size_t id = 0; id < 5; id++) {
        double chance = weights[id] / total;
        ck_assert_double_le(fabs(counts[id] - DRAWS * chance),
                            4 * sqrt(DRAWS * chance * (1 - chance)));
        alike += chance * chance;
    }
    ck_assert_double_eq_tol(repeats / DRAWS, alike, 0.012); /* so neighbours are independent */
}
END_TEST

static spk_candidates random_row(uint64_t seed, float spread) {
    ASSERT_OK(spk_whole_row_reserve(&row, ROW, &error));
    for (uint32_t id = 0; id < ROW; id++) {
        seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
        row.logits[id] = spread * (-logf((float)(1 + (seed >> 33) % 2000) / 2000) - 1);
    }
    return spk_whole_row_sort(&row);
}

START_TEST(the_candidates_choose_as_the_whole_row_would_or_ask_for_it) {
    static const uint32_t top_ks[] = {0, 1, 40, 64, 65, 9999};
    static const float top_ps[] = {1, 0.95F, 0.3F};
    uint32_t answered = 0;
    uint32_t trials = 3600;
    for (uint32_t i = 0; i < trials; i++) {
        spk_candidates whole = random_row(i, i / 36 % 2 ? 0.5F : 3);
        spk_candidates top = {whole.ids, whole.logits, 64, whole.log_sum, false};
        spk_sampler sampler = {i, 1.3F, top_ps[i / 6 % 3], i / 18 % 2 ? 0.05F : 0, top_ks[i % 6]};
        int32_t choice = spk_sample(&sampler, i, &top);
        if (choice != SPK_NEEDS_WHOLE_ROW || (sampler.top_k > 0 && sampler.top_k <= 64)) {
            ck_assert_int_eq(choice, spk_sample(&sampler, i, &whole));
            answered++;
        }
    }
    ck_assert(answered > trials * 6 / 10 && answered < trials * 9 / 10);
}
END_TEST

/* The oracle is the whole row, with the other tokens struck out. */
START_TEST(a_part_of_a_row_chooses_alike_from_its_candidates_and_under_a_mask) {
    static const uint32_t top_ks[] = {0, 1, 20, 64, 300};
    static const float top_ps[] = {1, 0.95F, 0.5F};
    uint32_t answered = 0;
    uint32_t trials = 3600;
    for (uint32_t i = 0; i < trials; i++) {
        spk_sampler sampler = {i, i % 7 ? 1.3F : 0, top_ps[i / 5 % 3], i / 15 % 2 ? 0.05F : 0,
                               top_ks[i % 5]};
        spk_candidates top = random_row(i, i / 30 % 2 ? 0.8F : 3);
        top = (spk_candidates){top.ids, top.logits, 64, top.log_sum, false};
        uint64_t mask[ROW / 64 + 1] = {0};
        spk_range ids = {70, ROW - 90};
        uint32_t every = i / 60 % 3 == 0 ? 23 : i / 60 % 3;
        for (uint32_t id = ids.first; id < ids.first + ids.count; id += every) {
            mask[id / 64] |= 1ULL << id % 64;
        }
        int32_t known_ids[64];
        float known_logits[64];
        spk_candidates known = {known_ids, known_logits, 0, 0, false};
        for (uint32_t j = 0; j < top.count; j++) {
            known_ids[known.count] = top.ids[j];
            known_logits[known.count] = top.logits[j];
            known.count += mask[top.ids[j] / 64] >> top.ids[j] % 64 & 1;
        }
        int32_t place = known.count ? spk_sample_known(&sampler, i, &known, &top) : -1;
        spk_candidates masked = spk_whole_row_sort_masked(&row, &sampler, mask, ids);
        int32_t under_mask = masked.ids[spk_sample(&sampler, i, &masked)];
        for (uint32_t id = 0; id < ROW; id++) {
            row.logits[id] = mask[id / 64] >> id % 64 & 1 ? row.logits[id] : -INFINITY;
        }
        spk_candidates struck = spk_whole_row_sort(&row);
        int32_t expected = struck.ids[spk_sample(&sampler, i, &struck)];
        ck_assert_int_eq(under_mask, expected);
        ck_assert(place == SPK_NEEDS_WHOLE_ROW || known_ids[place] == expected);
        answered += place != SPK_NEEDS_WHOLE_ROW;
    }
    ck_assert(answered > trials * 6 / 10 && answered < trials * 9 / 10);
}
END_TEST

START_TEST(an_unsorted_row_chooses_as_the_sorted_one) {
    for (uint32_t i = 0; i < 300; i++) {
        spk_candidates whole = random_row(i, i % 2 ? 0.5F : 3);
        spk_sampler sampler = {i, 0.3F + (float)(i % 5), 1, 0, 0};
        ck_assert_int_eq(spk_sample_row(&sampler, i, row.logits, ROW, whole.logits[0]),
                         whole.ids[spk_sample(&sampler, i, &whole)]);
    }
}
END_TEST

START_TEST(a_row_sorts_greatest_first_and_ties_by_id) {
    random_row(1, 2);
    row.logits[3] = -0.0F;
    row.logits[4] = 0;
    row.logits[5] = -INFINITY;
    spk_candidates all = spk_whole_row_sort(&row);
    double mass = exp(all.logits[0] - (double)all.log_sum);
    for (uint32_t i = 1; i < ROW; i++) {
        ck_assert(all.logits[i] == row.logits[all.ids[i]]);
        ck_assert(all.logits[i] < all.logits[i - 1] ||
                  (all.logits[i] == all.logits[i - 1] && all.ids[i] > all.ids[i - 1]));
        mass += exp(all.logits[i] - (double)all.log_sum);
    }
    ck_assert_double_eq_tol(mass, 1, 1e-5);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, free_row);
    tcase_add_loop_test(tests, draws_follow_the_exact_distribution, 0, 2 * SPK_COUNT(cases));
    tcase_add_test(tests, the_candidates_choose_as_the_whole_row_would_or_ask_for_it);
    tcase_add_test(tests, a_part_of_a_row_chooses_alike_from_its_candidates_and_under_a_mask);
    tcase_add_test(tests, an_unsorted_row_chooses_as_the_sorted_one);
    tcase_add_test(tests, a_row_sorts_greatest_first_and_ties_by_id);
}
