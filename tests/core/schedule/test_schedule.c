/* The scheduler, on simulated devices and a simulated clock. */
#include "tests/support/test.h"

#include "core/graph/network.h"
#include "core/place/place.h"
#include "core/schedule/schedule.h"
#include "loader/base/array.h"

#include <math.h>

#define MOST 300

/* Rates are estimates for the GB10, and rounded measurements for the others. */
typedef struct device {
    double step;        /* seconds of a decode step, which reads all weights */
    double prompt_rate; /* tokens a second, at depth 0 */
    double half_rate_depth;
    uint32_t chunk;
    uint32_t slices;
    bool runs_ahead; /* a slice runs on while the host goes on */
} device;

static const device devices[] = {
    {1 / 14.6, 1450, 150000, 2048, 32, true},  /* a GB10 with a dense 27B */
    {1 / 111.0, 5000, 40000, 2048, 32, true},  /* a GB10 with a 35B-A3B */
    {1 / 451.0, 35000, 20000, 2048, 32, true}, /* an H100 with an 8B */
    {1 / 21.4, 293, 20000, 512, 32, false},    /* 16 Xeon cores with an 8B */
};

typedef struct request {
    double arrival;
    uint32_t prompt;
    uint32_t reply;
    /* The rest is the simulation's. */
    bool has_slot;
    uint32_t position;
    uint32_t slice;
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
} machine;

static machine rig;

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
                        .has_track = own->slice > 0};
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
    own->pages = own->position = own->slice = 0;
}

static void emit(request *own) {
    if (own->generated++ == 0) {
        own->first_token_at = own->last_token_at = rig.now;
    }
    own->longest_gap = fmax(own->longest_gap, rig.now - own->last_token_at);
    own->last_token_at = rig.now;
    if (own->generated == own->reply) {
        own->ended_at = rig.now;
        leave(own);
    }
}

static void wait_for_device(double time) {
    if (rig.running > 0) {
        spk_batch earlier = rig.batch;
        earlier.party = SPK_PARTY_OLDEST;
        rig.shares = spk_shares_charge(rig.shares, &earlier, rig.running);
    }
    rig.now += rig.running + time;
    rig.running = 0;
    rig.shares = spk_shares_charge(rig.shares, &rig.batch, time);
}

static void prefill(request *own) {
    const device *on = rig.device;
    spk_demand demand = demand_of(own);
    if (!own->has_slot) {
        ck_assert_uint_gt(rig.free_slots--, 0);
        take_pages(own, demand.wanted_pages);
        own->has_slot = true;
    }
    double time =
        fmax(on->step, chunk_of(own) / on->prompt_rate * (1 + own->position / on->half_rate_depth));
    time /= demand.sliced ? on->slices : 1;
    if (demand.sliced && ++own->slice < on->slices) {
        bool ahead = on->runs_ahead && !spk_batch_is_contended(&rig.batch);
        wait_for_device(ahead ? 0 : time);
        rig.running = ahead ? time : 0;
        return;
    }
    wait_for_device(time);
    own->slice = 0;
    own->position += chunk_of(own);
    if (own->position == own->prompt && own->generated == 0) {
        emit(own);
    } else if (own->position == own->prompt) {
        own->position += own->generated - 1; /* after preemption */
    }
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
    spk_schedule_state state = {demands, 0, rig.free_slots, rig.free_pages, SPK_TRACKS, rig.shares};
    uint32_t tracks = 0;
    request *own = rig.requests;
    for (; own < rig.requests + rig.count && own->arrival <= rig.now; own++) {
        if (own->generated < own->reply) {
            tracks += own->slice > 0;
            demands[state.count] = demand_of(own);
            listed[state.count++] = own;
        }
    }
    spk_batch batch = spk_schedule(&state);
    if (tracks > SPK_TRACKS || (batch.kind == SPK_BATCH_NONE) != (state.count == 0)) {
        ck_abort_msg("%u tracks are taken, and %zu streams get no batch", tracks, state.count);
    }
    rig.batch = batch;
    if (batch.kind == SPK_BATCH_NONE) {
        rig.now = own->arrival;
    } else if (batch.kind == SPK_BATCH_DECODE) {
        decode(listed, &state);
    } else if (batch.kind == SPK_BATCH_PREFILL) {
        prefill(listed[batch.stream]);
    } else {
        leave(listed[batch.stream]);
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
        add(idle * i / 200, 3000 - 9 * i, 1);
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

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(state >> 33) % limit;
}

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
    tcase_add_test(tests, the_last_slot_goes_to_the_oldest);
    tcase_add_loop_test(tests, whatever_arrives_every_request_ends, 0, count);
}
