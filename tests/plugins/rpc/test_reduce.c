/* Meshes with lanes, each rank on a thread and with its own way of dividing a reduction. */
#include "rpc/mesh.h"
#include "rpc/system.h"
#include "support/half.h"
#include "tests/support/test.h"

#include <pthread.h>

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};

enum {
    MOST_RANKS = 3,
    CAPACITY = 11 * SPK_EXCHANGE_SEGMENT + 7,
};

typedef struct member {
    rpc_mesh *mesh;
    size_t count;
    size_t range;
    bool bf16;
    spk_error error;
} member;

static const struct {
    uint32_t ranks;
    uint32_t lanes;
} groups[] = {{2, 4}, {2, 1}, {3, 2}};

static spk_error error;
static member members[MOST_RANKS];
static uint32_t rank_count;

static void form(uint32_t ranks, uint32_t lanes) {
    spk_group_request request = {
        .size = sizeof request, .rank_count = ranks, .capacity = CAPACITY, .lanes = lanes};
    rpc_link_options options = {.timeout_milliseconds = 60000};
    for (rank_count = 0; rank_count < ranks; rank_count++) {
        rpc_mesh **mesh = &members[rank_count].mesh;
        ASSERT_OK(rpc_mesh_create(&request, rank_count, &options, mesh, &error));
        for (uint32_t earlier = 0; earlier < rank_count; earlier++) {
            ASSERT_OK(rpc_mesh_pair(*mesh, members[earlier].mesh, &error));
        }
    }
}

static void disband(void) {
    while (rank_count > 0) {
        rpc_mesh_destroy(members[--rank_count].mesh);
    }
    memset(members, 0, sizeof members);
}

/* Exact in BF16, and of magnitudes so far apart that the order of ranks shows. */
static float term(uint32_t rank, size_t index, size_t count) {
    uint32_t bits = (uint32_t)(index + count) * 2654435761U * (2 * rank + 1);
    return (float)((int32_t)bits >> 24) * (float)(1U << (bits >> 9) % 30);
}

static void *take_part(void *argument) {
    member *own = argument;
    const spk_exchange *exchange = &own->mesh->exchange;
    for (size_t i = 0; i < own->count; i++) {
        float value = term(exchange->rank, i, own->count);
        if (own->bf16) {
            ((uint16_t *)exchange->part)[i] = spk_float_to_bfloat(value);
        } else {
            exchange->part[i] = value;
        }
    }
    for (size_t first = 0; first < own->count && own->error.status == SPK_OK; first += own->range) {
        exchange->reduce_range(exchange->context, first, rpc_least(own->range, own->count - first),
                               own->bf16, &own->error);
    }
    return NULL;
}

/* The first rank takes it whole, the second a segment at a time, and the third three at a time. */
static void run(size_t count, uint32_t ranks) {
    static const size_t ranges[] = {CAPACITY, SPK_EXCHANGE_SEGMENT, 3UL * SPK_EXCHANGE_SEGMENT};
    pthread_t threads[MOST_RANKS];
    for (uint32_t rank = 0; rank < ranks; rank++) {
        members[rank] =
            (member){members[rank].mesh, count, ranges[rank], (count + rank) % 3 > 0, {0}};
        ck_assert_int_eq(pthread_create(&threads[rank], NULL, take_part, &members[rank]), 0);
    }
    for (uint32_t rank = 0; rank < ranks; rank++) {
        pthread_join(threads[rank], NULL);
    }
}

START_TEST(any_ranges_give_the_sum_in_rank_order) {
    static const size_t counts[] = {1,
                                    513,
                                    5120,
                                    SPK_EXCHANGE_SEGMENT - 1,
                                    SPK_EXCHANGE_SEGMENT,
                                    SPK_EXCHANGE_SEGMENT + 1,
                                    CAPACITY};
    form(groups[_i].ranks, groups[_i].lanes);
    for (const size_t *count = counts; count < counts + RPC_COUNT(counts); count++) {
        run(*count, rank_count);
        size_t wrong = 0;
        for (size_t i = 0; i < *count; i++) {
            float sum = term(0, i, *count);
            for (uint32_t rank = 1; rank < rank_count; rank++) {
                sum += term(rank, i, *count);
            }
            for (uint32_t rank = 0; rank < rank_count; rank++) {
                wrong += members[rank].error.status != SPK_OK ||
                         members[rank].mesh->exchange.sum[i] != sum;
            }
        }
        ck_assert_msg(wrong == 0, "%zu wrong among %zu", wrong, *count);
    }
}
END_TEST

/* The other lanes wait for a peer that never sends. */
START_TEST(a_failure_in_one_lane_ends_all_and_is_the_one_reported) {
    form(2, 4);
    rpc_frame wrong = {RPC_FLOATS, .head = &(float){0}, .head_length = sizeof(float)};
    ASSERT_OK(rpc_channel_send(members[1].mesh->links[_i][0], &wrong, &error));
    run(5120, 1);
    ck_assert_int_eq(members[0].error.status, SPK_ERROR_CANCELLED);
    ck_assert_ptr_nonnull(strstr(members[0].error.message, "disagrees on a reduction's size"));
}
END_TEST

START_TEST(a_range_lies_within_the_buffers_and_starts_with_a_segment) {
    form(2, 4);
    const spk_exchange *own = &members[0].mesh->exchange;
    ASSERT_FAILS(own->reduce_range(own->context, SPK_EXCHANGE_SEGMENT, CAPACITY, 0, &error),
                 SPK_ERROR_ARGUMENT, "capacity");
    ASSERT_FAILS(own->reduce_range(own->context, 32, 32, 0, &error), SPK_ERROR_ARGUMENT, "segment");
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, disband);
    tcase_add_loop_test(tests, any_ranges_give_the_sum_in_rank_order, 0, (int)RPC_COUNT(groups));
    tcase_add_loop_test(tests, a_failure_in_one_lane_ends_all_and_is_the_one_reported, 0, 4);
    tcase_add_test(tests, a_range_lies_within_the_buffers_and_starts_with_a_segment);
}
