/* The pool of KV pages, the prefix cache over it, and its snapshots. */
#include "tests/support/test.h"

#include "core/cache/snapshots.h"

#define LONGEST 12

/* Written as a string: each letter stands for a page of tokens. */
typedef struct sequence {
    char text[LONGEST + 1];
    int32_t tokens[LONGEST * SPK_PAGE_TOKENS];
    int32_t pages[LONGEST];
    uint32_t count;
    uint32_t cached;
    int32_t snapshot;
} sequence;

static spk_pages pool;
static spk_error error;

static void free_pool(void) {
    spk_pages_free(&pool);
}

static void match(sequence *own, const char *text) {
    *own = (sequence){0};
    memcpy(own->text, text, strlen(text));
    for (size_t i = 0; text[i]; i++) {
        own->tokens[(i + 1) * SPK_PAGE_TOKENS - 1] = (unsigned char)text[i];
    }
    spk_prefix prefix = spk_pages_find(&pool, (spk_salts){&(spk_salt){{0}}, 1}, own->tokens,
                                       (uint32_t)strlen(text));
    spk_pages_hold(&pool, &prefix, own->pages);
    own->cached = own->count = prefix.count;
    own->snapshot = prefix.snapshot;
    spk_snapshots_resume(&pool, own->snapshot);
}

static bool extend(sequence *own) {
    size_t index = own->count;
    int32_t page = own->text[index] ? spk_pages_take(&pool) : SPK_NO_PAGE;
    if (page != SPK_NO_PAGE) {
        own->pages[own->count++] = page;
        spk_pages_publish(&pool, index ? own->pages[index - 1] : SPK_NO_PAGE, page, &(spk_salt){0},
                          own->tokens + index * SPK_PAGE_TOKENS);
    }
    return page != SPK_NO_PAGE;
}

static void start(sequence *own, const char *text) {
    match(own, text);
    while (own->text[own->count]) {
        ck_assert(extend(own));
    }
}

static void end(sequence *own) {
    spk_pages_release(&pool, own->pages, own->count);
    if (own->count > 0 && own->snapshot != SPK_NO_SNAPSHOT) {
        spk_snapshots_release(&pool, own->snapshot);
    }
    own->count = 0;
}

static uint32_t run(const char *text) {
    sequence own;
    start(&own, text);
    end(&own);
    return own.cached;
}

START_TEST(a_prefix_outlives_its_sequence) {
    ASSERT_OK(spk_pages_create(&pool, 8, 0, &error));
    ck_assert_uint_eq(run("abc"), 0);
    ck_assert_uint_eq(run("abd"), 2);
    ck_assert_uint_eq(run("bc"), 0);
    ck_assert_uint_eq(run("abc"), 3);
    ck_assert_uint_eq(pool.available, 8);
}
END_TEST

START_TEST(the_least_recent_prefix_goes_first_and_from_its_end) {
    ASSERT_OK(spk_pages_create(&pool, 6, 0, &error));
    run("abc");
    run("xyz");
    run("abc");
    run("q");
    ck_assert_uint_eq(run("abc"), 3);
    ck_assert_uint_eq(run("xyz"), 2);
}
END_TEST

START_TEST(held_pages_are_shared_and_never_given_out) {
    sequence first;
    sequence second;
    ASSERT_OK(spk_pages_create(&pool, 4, 0, &error));
    start(&first, "abc");
    start(&second, "abd");
    ck_assert_int_eq(first.pages[1], second.pages[1]);
    ck_assert_int_eq(spk_pages_take(&pool), SPK_NO_PAGE);
    end(&first);
    ck_assert_int_eq(spk_pages_take(&pool), first.pages[2]);
    ck_assert_int_eq(spk_pages_take(&pool), SPK_NO_PAGE);
}
END_TEST

/* A sequence that saves its state at its end, if the pool grants that. */
static int32_t keep_state(const char *text, spk_snapshot_kind kind) {
    sequence own;
    start(&own, text);
    int32_t snapshot = spk_snapshots_claim(&pool, kind, own.count - own.cached);
    if (snapshot != SPK_NO_SNAPSHOT) {
        spk_snapshots_attach(&pool, snapshot, own.pages[own.count - 1], kind);
        spk_snapshots_release(&pool, snapshot);
    }
    end(&own);
    return snapshot;
}

START_TEST(a_hybrids_prefix_counts_only_up_to_a_snapshot) {
    ASSERT_OK(spk_pages_create(&pool, 32, 2, &error));
    int32_t snapshot = keep_state("ab", SPK_SNAPSHOT_TURN);
    run("abcd");
    ck_assert_uint_eq(run("a"), 0);
    sequence own;
    start(&own, "abcd");
    ck_assert_uint_eq(own.cached, 2);
    ck_assert_int_eq(own.snapshot, snapshot);
}
END_TEST

START_TEST(the_snapshot_that_saves_least_gives_way_until_the_others_fade) {
    ASSERT_OK(spk_pages_create(&pool, 64, 2, &error));
    keep_state("abcdefgh", SPK_SNAPSHOT_TURN);
    keep_state("p", SPK_SNAPSHOT_TURN);
    keep_state("qr", SPK_SNAPSHOT_TURN);
    ck_assert_int_eq(keep_state("s", SPK_SNAPSHOT_TURN), SPK_NO_SNAPSHOT);
    ck_assert_int_eq(keep_state("tuvwxyz", SPK_SNAPSHOT_WAYPOINT), SPK_NO_SNAPSHOT);
    ck_assert(run("abcdefgh") == 8 && run("p") == 0 && run("qr") == 2);
    for (int i = 0; i < 100; i++) {
        run("qr");
    }
    keep_state("s", SPK_SNAPSHOT_TURN);
    ck_assert(run("abcdefgh") == 0 && run("s") == 1 && run("qr") == 2);
}
END_TEST

START_TEST(a_users_turn_outlasts_the_tool_calls_after_it) {
    ASSERT_OK(spk_pages_create(&pool, 64, 3, &error));
    char text[LONGEST + 1] = "u";
    keep_state(text, SPK_SNAPSHOT_TURN);
    for (size_t length = 1; length + 2 <= LONGEST; length += 2) {
        text[length] = text[length + 1] = 't';
        keep_state(text, SPK_SNAPSHOT_PROMPT);
    }
    ck_assert(run(text) == 11 && run("uv") == 1);
}
END_TEST

START_TEST(a_waypoint_stands_in_for_the_snapshot_after_it) {
    ASSERT_OK(spk_pages_create(&pool, 64, 2, &error));
    sequence own;
    start(&own, "abcdefgh");
    int32_t end_of_turn = spk_snapshots_claim(&pool, SPK_SNAPSHOT_TURN, 8);
    int32_t waypoint = spk_snapshots_claim(&pool, SPK_SNAPSHOT_WAYPOINT, 7);
    ck_assert_int_eq(spk_snapshots_claim(&pool, SPK_SNAPSHOT_FORK, 99), SPK_NO_SNAPSHOT);
    spk_snapshots_attach(&pool, end_of_turn, own.pages[7], SPK_SNAPSHOT_TURN);
    spk_snapshots_attach(&pool, waypoint, own.pages[6], SPK_SNAPSHOT_WAYPOINT);
    spk_snapshots_release(&pool, end_of_turn);
    ck_assert_int_eq(keep_state("pq", SPK_SNAPSHOT_TURN), end_of_turn);
    spk_snapshots_release(&pool, waypoint);
    ck_assert_int_eq(keep_state("xyz", SPK_SNAPSHOT_TURN), end_of_turn);
    ck_assert_uint_eq(run("abcdefgh"), 7);
}
END_TEST

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(state >> 33) % limit;
}

/* Beside the pool, it notes which prefix was last computed into each page and each snapshot. */
START_TEST(whatever_happens_a_page_holds_what_its_sequences_expect) {
    char computed[9][LONGEST + 1] = {0};
    char states[3][LONGEST + 1] = {0};
    sequence all[4] = {0};
    uint32_t hits = 0;
    ASSERT_OK(spk_pages_create(&pool, 9, _i ? 3 : 0, &error));
    for (int step = 0; step < 20000; step++) {
        sequence *own = &all[below(4)];
        if (below(5) > 0 && extend(own)) {
            int32_t page = own->pages[own->count - 1];
            memset(computed[page], 0, LONGEST);
            memcpy(computed[page], own->text, own->count);
            spk_snapshot_kind kind = below(SPK_SNAPSHOT_FORK + 1);
            int32_t snapshot =
                below(3) ? SPK_NO_SNAPSHOT : spk_snapshots_claim(&pool, kind, own->count);
            if (snapshot != SPK_NO_SNAPSHOT) {
                memcpy(states[snapshot], computed[page], LONGEST);
                spk_snapshots_attach(&pool, snapshot, page, kind);
                spk_snapshots_release(&pool, snapshot);
            }
        } else {
            char text[LONGEST + 1] = {0};
            for (uint32_t i = 1 + below(6); i-- > 0;) {
                text[i] = below(4) ? 'a' : 'b';
            }
            end(own);
            match(own, text);
            hits += own->cached > 0;
        }
        uint32_t held = 0;
        bool sound = true;
        for (own = all; own < all + 4; own++) {
            if (_i && own->cached > 0) {
                sound &= strcmp(states[own->snapshot], computed[own->pages[own->cached - 1]]) == 0;
            }
            for (uint32_t i = 0; i < own->count; i++) {
                const char *content = computed[own->pages[i]];
                sound &= strlen(content) == i + 1 && strncmp(content, own->text, i + 1) == 0;
                held |= 1U << own->pages[i];
            }
        }
        ck_assert(sound && pool.available == 9 - (uint32_t)__builtin_popcount(held));
    }
    ck_assert_uint_gt(hits, 1000);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, free_pool);
    tcase_add_test(tests, a_prefix_outlives_its_sequence);
    tcase_add_test(tests, the_least_recent_prefix_goes_first_and_from_its_end);
    tcase_add_test(tests, held_pages_are_shared_and_never_given_out);
    tcase_add_test(tests, a_hybrids_prefix_counts_only_up_to_a_snapshot);
    tcase_add_test(tests, the_snapshot_that_saves_least_gives_way_until_the_others_fade);
    tcase_add_test(tests, a_users_turn_outlasts_the_tool_calls_after_it);
    tcase_add_test(tests, a_waypoint_stands_in_for_the_snapshot_after_it);
    tcase_add_loop_test(tests, whatever_happens_a_page_holds_what_its_sequences_expect, 0, 2);
}
