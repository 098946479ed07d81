/* The scheduler, on simulated devices and a simulated clock. */
#include "tests/support/test.h"

#include "core/graph/network.h"
#include "core/place/place.h"
#include "core/schedule/schedule.h"
#include "loader/base/array.h"

#include <math.h>

#define MOST 520

/* Rates are estimates for the GB10, and rounded measurements for the others. */
typedef struct device {
    double step;        /* seconds of a decode step, which reads all weights */
    double prompt_rate; /* tokens a second, at depth 0 */
    double half_rate_depth;
    uint32_t chunk;
    uint32_t slices;
    bool runs_ahead;    /* a slice runs on while the host goes on */
    double expert_time; /* seconds that a batch of prompts takes to read all the experts */
} device;

static const device devices[] = {
    {1 / 14.6, 1450, 150000, 2048, 32, true, 0},    /* a GB10 with a dense 27B */
    {1 / 111.0, 6250, 40000, 2048, 32, true, 0.08}, /* a GB10 with a 35B-A3B */
    {1 / 451.0, 35000, 20000, 2048, 32, true, 0},   /* an H100 with an 8B */
    {1 / 21.4, 293, 20000, 512, 32, false, 0},      /* 16 Xeon cores with an 8B */
};

typedef struct request {
    double arrival;
    uint32_t prompt;
    uint32_t reply;
    /* The rest is the simulation's. */
    bool has_slot;
    uint32_t position;
    uint32_t slice;
    uint32_t track;
    uint32_t pages;
    uint32_t generated;
    double first_token_at;
    double ended_at;
    double last_token_at;
    double longest_gap;
} request;

typedef struct machine {
    const device *device;
    uint32_t free_slots;
    uint32_t free_pages;
    request requests[MOST]; /* oldest first */
    size_t count;
    double now;
    double running; /* what is left of a slice that runs ahead */
    spk_shares shares;
    spk_batch batch;
    uint32_t preemptions;
    bool shares_nothing;
    uint32_t prompt_batches;
    uint32_t ended;
    double track_times[1 + SPK_TRACKS]; /* of each slice */
} machine;

static machine rig;

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(state >> 33) % limit;
}

static void set_up(const device *chosen, uint32_t slots, uint32_t pool) {
    rig = (machine){.device = chosen, .free_slots = slots, .free_pages = spk_pages_for(pool)};
}

static request *add(double arrival, uint32_t prompt, uint32_t reply) {
    rig.requests[rig.count] = (request){.arrival = arrival, .prompt = prompt, .reply = reply};
    return &rig.requests[rig.count++];
}

static uint32_t chunk_of(const request *own) {
    return SPK_MIN(rig.device->chunk, own->prompt - own->position);
}

static spk_demand demand_of(const request *own) {
    if (own->has_slot && own->position >= own->prompt) {
        return (spk_demand){.stage = SPK_STAGE_DECODE,
                            .held_pages = own->pages,
                            .wanted_pages = spk_pages_for(own->position + 1) - own->pages};
    }
    return (spk_demand){.stage = own->has_slot ? SPK_STAGE_PREFILL : SPK_STAGE_WAITING,
                        .unread = own->prompt - own->position,
                        .held_pages = own->pages,
                        .wanted_pages = spk_pages_for(own->prompt + own->generated) - own->pages,
                        .sliced = chunk_of(own) > spk_unsliced_tokens(rig.device->chunk),
                        .track = own->track,
                        .shares = !rig.shares_nothing &&
                                  own->prompt - own->position <= rig.device->chunk / 2};
}

static void take_pages(request *own, uint32_t pages) {
    if (pages > rig.free_pages) {
        ck_abort_msg("the pool has run out");
    }
    rig.free_pages -= pages;
    own->pages += pages;
}

static void leave(request *own) {
    rig.free_slots++;
    rig.free_pages += own->pages;
    own->has_slot = false;
    own->pages = own->position = own->slice = own->track = 0;
}

static void emit(request *own) {
    if (own->generated++ == 0) {
        own->first_token_at = own->last_token_at = rig.now;
    }
    own->longest_gap = fmax(own->longest_gap, rig.now - own->last_token_at);
    own->last_token_at = rig.now;
    if (own->generated == own->reply) {
        own->ended_at = rig.now;
        rig.ended++;
        leave(own);
    }
}

static void wait_for_device(double time) {
    if (rig.running > 0) {
        spk_batch earlier = rig.batch;
        earlier.party = SPK_PARTY_OLDEST;
        earlier.kind = SPK_BATCH_PREFILL;
        rig.shares = spk_shares_charge(rig.shares, &earlier, rig.running);
    }
    rig.now += rig.running + time;
    rig.running = 0;
    rig.shares = spk_shares_charge(rig.shares, &rig.batch, time);
}

static uint32_t find_free_track(void) {
    uint32_t taken = 1;
    for (const request *own = rig.requests; own < rig.requests + rig.count; own++) {
        taken |= 1U << own->track;
    }
    uint32_t track = (uint32_t)__builtin_ctz(~taken);
    if (track > SPK_TRACKS) {
        ck_abort_msg("all tracks are taken");
    }
    return track;
}

/* Gives the batch's time, and sets *tokens. */
static double begin_chunks(request *const *listed, uint32_t *tokens) {
    const device *on = rig.device;
    double time = 0;
    for (uint32_t i = 0; i < rig.batch.count; i++) {
        request *own = listed[rig.batch.streams[i]];
        if (!own->has_slot) {
            ck_assert_uint_gt(rig.free_slots--, 0);
            take_pages(own, demand_of(own).wanted_pages);
            own->has_slot = true;
        }
        ck_assert((chunk_of(own) < 64) == (chunk_of(listed[rig.batch.streams[0]]) < 64));
        *tokens += chunk_of(own);
        time += chunk_of(own) / on->prompt_rate * (1 + own->position / on->half_rate_depth);
    }
    ck_assert_uint_le(*tokens, on->chunk);
    rig.prompt_batches++;
    return fmax(time + on->expert_time, on->step);
}

static void end_chunk(request *own) {
    own->slice = own->track = 0;
    own->position += chunk_of(own);
    if (own->position == own->prompt && own->generated == 0) {
        emit(own);
    } else if (own->position == own->prompt) {
        own->position += own->generated - 1; /* after preemption */
    }
}

static void run_slice(uint32_t track, uint32_t slice) {
    const device *on = rig.device;
    double time = rig.track_times[track];
    bool last = slice + 1 == on->slices;
    bool ahead = !last && on->runs_ahead && !spk_batch_is_contended(&rig.batch);
    wait_for_device(ahead ? 0 : time);
    rig.running = ahead ? time : 0;
    for (request *own = rig.requests; own < rig.requests + rig.count; own++) {
        if (own->track == track && ++own->slice == on->slices) {
            end_chunk(own);
        }
    }
}

static void prefill(request *const *listed) {
    const request *first = listed[rig.batch.streams[0]];
    if (!first->track) {
        uint32_t tokens = 0;
        double time = begin_chunks(listed, &tokens);
        if (tokens <= spk_unsliced_tokens(rig.device->chunk)) {
            wait_for_device(time);
            for (uint32_t i = 0; i < rig.batch.count; i++) {
                end_chunk(listed[rig.batch.streams[i]]);
            }
            return;
        }
        uint32_t track = find_free_track();
        rig.track_times[track] = time / rig.device->slices;
        for (uint32_t i = 0; i < rig.batch.count; i++) {
            listed[rig.batch.streams[i]]->track = track;
        }
    }
    run_slice(first->track, first->slice);
}

static void decode(request *const *listed, const spk_schedule_state *state) {
    wait_for_device(rig.device->step);
    for (size_t i = 0; i < state->count; i++) {
        if (state->streams[i].stage == SPK_STAGE_DECODE) {
            take_pages(listed[i], state->streams[i].wanted_pages);
        }
    }
    for (size_t i = 0; i < state->count; i++) {
        if (state->streams[i].stage == SPK_STAGE_DECODE) {
            listed[i]->position++;
            emit(listed[i]);
        }
    }
}

static void run_batch(void) {
    spk_demand demands[MOST];
    request *listed[MOST];
    uint32_t chunk = rig.device->chunk;
    spk_schedule_state state = {.streams = demands,
                                .free_slots = rig.free_slots,
                                .free_pages = rig.free_pages,
                                .tracks = SPK_TRACKS,
                                .shares = rig.shares,
                                .limits = {64, chunk, spk_unsliced_tokens(chunk)}};
    request *own = rig.requests;
    for (; own < rig.requests + rig.count && own->arrival <= rig.now; own++) {
        if (own->generated < own->reply) {
            demands[state.count] = demand_of(own);
            listed[state.count++] = own;
        }
    }
    spk_batch batch = spk_schedule(&state);
    if ((batch.kind == SPK_BATCH_NONE) != (state.count == 0)) {
        ck_abort_msg("%zu streams get no batch", state.count);
    }
    rig.batch = batch;
    if (batch.kind == SPK_BATCH_NONE) {
        rig.now = own->arrival;
    } else if (batch.kind == SPK_BATCH_DECODE) {
        decode(listed, &state);
    } else if (batch.kind == SPK_BATCH_PREFILL) {
        prefill(listed);
    } else {
        ck_assert(!demands[batch.streams[0]].shares || !demands[batch.streams[0]].track);
        leave(listed[batch.streams[0]]);
        rig.preemptions++;
    }
}

/* Gives the time from its arrival to its end. */
static double finish(const request *own) {
    while (own->generated < own->reply) {
        run_batch();
    }
    return own->ended_at - own->arrival;
}

static double time_alone(const device *chosen, uint32_t prompt, uint32_t reply) {
    set_up(chosen, 4, 262144);
    return finish(add(0, prompt, reply));
}

/* It may have to wait for two slices, so this holds only for a request that takes longer. */
START_TEST(a_request_beside_a_long_prompt_takes_at_most_three_times_its_idle_time) {
    static const uint32_t sizes[][2] = {{5, 16},   {5, 200},  {100, 16},
                                        {400, 16}, {1000, 1}, {3000, 50}};
    double whole = time_alone(&devices[_i], 100000, 1);
    for (size_t size = 0; size < SPK_COUNT(sizes); size++) {
        double idle = time_alone(&devices[_i], sizes[size][0], sizes[size][1]);
        for (int moment = 0; moment < 10; moment++) {
            set_up(&devices[_i], 4, 262144);
            const request *lengthy = add(0, 100000, 1);
            double took = finish(add(whole * 0.0613 * moment, sizes[size][0], sizes[size][1]));
            ck_assert_msg(took <= 3 * idle, "%u + %u tokens take %.2f times their idle time",
                          sizes[size][0], sizes[size][1], took / idle);
            ck_assert_uint_eq(lengthy->generated, 0);
        }
    }
}
END_TEST

/* A small model on one core, where a slice takes as long as 14 steps. */
START_TEST(the_slice_that_a_request_waited_for_counts_against_the_long_prompt) {
    static const device slow = {1 / 70.0, 85, 1e9, 512, 30, false, 0};
    double idle = time_alone(&slow, 5, 16);
    for (int moment = 1; moment < 20; moment++) {
        set_up(&slow, 4, 262144);
        add(0, 4096, 1);
        ck_assert_double_le(finish(add(0.137 * moment, 5, 16)), 3 * idle);
    }
}
END_TEST

START_TEST(a_reply_keeps_a_third_of_its_speed_and_a_prompt_half) {
    double idle = time_alone(&devices[_i], 100000, 1);
    set_up(&devices[_i], 4, 262144);
    const request *reply = add(0, 5, 100000);
    double took = finish(add(1, 100000, 1));
    ck_assert_double_le(took, 2 * idle);
    ck_assert_double_ge(reply->generated * devices[_i].step, 1 + took / 3);
    ck_assert_double_le(reply->longest_gap, 16 * devices[_i].step);
}
END_TEST

/* Each short prompt takes longer than the next does to arrive. */
START_TEST(no_flood_of_shorter_prompts_starves_a_long_one) {
    double idle = time_alone(&devices[_i], 30000, 1);
    set_up(&devices[_i], 4, 262144);
    const request *lengthy = add(0, 30000, 1);
    for (uint32_t i = 1; i < MOST; i++) {
        add(idle * i / 200, 3000 - 5 * i, 1);
    }
    ck_assert_double_le(finish(lengthy), 2 * idle);
    ck_assert_double_gt(finish(&rig.requests[1]), 0);
}
END_TEST

/* The second needs nearly the whole pool, of which the first holds half. */
START_TEST(small_requests_pass_one_that_does_not_fit_and_do_not_starve_it) {
    const device *gb10 = &devices[0];
    set_up(gb10, 4, 16384);
    const request *first = add(0, 8000, 200);
    const request *large = add(0.1, 16300, 10);
    for (uint32_t i = 2; i < MOST; i++) {
        add(i * 1.0, 100, 30);
    }
    finish(large);
    ck_assert_double_lt(rig.requests[2].ended_at, first->ended_at);
    ck_assert_double_lt(large->ended_at - first->ended_at, 2 * 16300 / gb10->prompt_rate);
}
END_TEST

START_TEST(the_last_slot_goes_to_the_oldest) {
    set_up(&devices[0], 1, 262144);
    const request *all[] = {add(0, 5, 50), add(0.1, 9000, 5), add(0.2, 5, 5)};
    finish(all[2]);
    ck_assert(all[1]->ended_at > all[0]->ended_at && all[2]->ended_at > all[1]->ended_at);
}
END_TEST

START_TEST(replies_do_not_pay_in_full_for_a_step_that_was_held_up) {
    set_up(&devices[0], 4, 262144);
    const request *reply = add(0, 5, 100000);
    const request *lengthy = add(1, 100000, 1);
    while (lengthy->position == 0 || rig.batch.kind != SPK_BATCH_DECODE) {
        run_batch();
    }
    rig.shares = spk_shares_charge(rig.shares, &rig.batch, 600);
    finish(lengthy);
    run_batch();
    ck_assert_double_lt(reply->longest_gap, 7);
}
END_TEST

START_TEST(sixteen_short_prompts_read_the_weights_once) {
    set_up(&devices[1], 16, 262144);
    for (uint32_t i = 0; i < 16; i++) {
        add(0, 128, 1);
    }
    finish(&rig.requests[15]);
    ck_assert_uint_eq(rig.prompt_batches, 1);
}
END_TEST

/* An H100 with a 35B-A3B, and the step of 64 replies. */
static const device crowded = {1 / 60.0, 50000, 40000, 2048, 32, true, 0.016};

/* 64 clients, each of which sends its next request as the last one ends. Gives the time for all. */
static double serve_closed_loop(bool shares_nothing, double *slowest_first_token) {
    set_up(&crowded, 64, 262144);
    rig.shares_nothing = shares_nothing;
    for (uint32_t sent = 0; sent < MOST; sent++) {
        while (sent >= 64 + rig.ended) {
            run_batch();
        }
        add(rig.now, 64 + below(129), 64 + below(129));
    }
    *slowest_first_token = 0;
    for (const request *own = rig.requests; own < rig.requests + MOST; own++) {
        finish(own);
        *slowest_first_token = fmax(*slowest_first_token, own->first_token_at - own->arrival);
    }
    return rig.now;
}

START_TEST(prompts_that_arrive_one_by_one_among_many_replies_still_share) {
    double wait = 0;
    double apart = serve_closed_loop(true, &wait);
    double shared = serve_closed_loop(false, &wait);
    ck_assert_uint_lt(rig.prompt_batches, MOST / 3);
    ck_assert_double_lt(shared, 0.85 * apart);
    ck_assert_double_lt(wait, 0.5);
}
END_TEST

START_TEST(a_lone_prompt_among_many_replies_waits_for_no_company) {
    set_up(&devices[1], 64, 262144);
    for (uint32_t i = 0; i < 60; i++) {
        add(0, 100, 1000);
    }
    const request *lone = add(5, 100, 1);
    double took = finish(lone);
    ck_assert_double_le(took, 2 * devices[1].step + time_alone(&devices[1], 100, 1));
}
END_TEST

/* The simulation aborts where a batch takes a slot, a page or a track that is not there. */
START_TEST(whatever_arrives_every_request_ends) {
    static const uint32_t slots[] = {2, 7, 64, 256};
    set_up(&devices[_i], slots[_i], 6000);
    double arrival = 0;
    for (uint32_t i = 0; i < MOST; i++) {
        arrival += below(40) * devices[_i].step;
        add(arrival, 1 + below(below(4) ? 300 : 5500), 1 + below(500));
    }
    for (uint32_t i = 0; i < MOST; i++) {
        finish(&rig.requests[i]);
    }
    ck_assert(rig.free_slots == slots[_i] && rig.free_pages == spk_pages_for(6000));
    ck_assert_uint_gt(rig.preemptions, 0);
}
END_TEST

void spk_add_tests(TCase *tests) {
    const int count = SPK_COUNT(devices);
    tcase_add_loop_test(
        tests, a_request_beside_a_long_prompt_takes_at_most_three_times_its_idle_time, 0, count);
    tcase_add_loop_test(tests, a_reply_keeps_a_third_of_its_speed_and_a_prompt_half, 0, count);
    tcase_add_loop_test(tests, no_flood_of_shorter_prompts_starves_a_long_one, 0, count);
    tcase_add_test(tests, small_requests_pass_one_that_does_not_fit_and_do_not_starve_it);
    tcase_add_test(tests, replies_do_not_pay_in_full_for_a_step_that_was_held_up);
    tcase_add_test(tests, the_slice_that_a_request_waited_for_counts_against_the_long_prompt);
    tcase_add_test(tests, the_last_slot_goes_to_the_oldest);
    tcase_add_test(tests, sixteen_short_prompts_read_the_weights_once);
    tcase_add_test(tests, prompts_that_arrive_one_by_one_among_many_replies_still_share);
    tcase_add_test(tests, a_lone_prompt_among_many_replies_waits_for_no_company);
    tcase_add_loop_test(tests, whatever_arrives_every_request_ends, 0, count);
}
