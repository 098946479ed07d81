/* Scratch offsets keep live items apart, and reuse the room of dead ones. */
#include "tests/support/test.h"

#include "support/scratch.h"
#include "tools/conformance/cases.h"
#include "tools/conformance/instance.h"

static spk_error error;

START_TEST(items_that_live_at_once_never_overlap) {
    enum {
        COUNT = 200,
        ALIGNMENT = 64
    };
    spk_dice dice = {(uint64_t)_i};
    spk_scratch_item items[COUNT];
    for (int index = 0; index < COUNT; index++) {
        items[index].bytes = spk_dice_one_in(&dice, 10) ? 0 : spk_dice_between(&dice, 1, 5000);
        items[index].first = spk_dice_between(&dice, 0, 100);
        items[index].last = items[index].first + spk_dice_between(&dice, 0, 12);
    }
    uint64_t total = 0;
    ASSERT_OK(spk_scratch_assign(items, COUNT, ALIGNMENT, &total, &error));
    int clashes = 0;
    for (const spk_scratch_item *one = items; one < items + COUNT; one++) {
        ck_assert(one->offset % ALIGNMENT == 0 && one->offset + one->bytes <= total);
        for (const spk_scratch_item *other = items; other < one; other++) {
            clashes += one->first <= other->last && other->first <= one->last &&
                       one->offset < other->offset + other->bytes &&
                       other->offset < one->offset + one->bytes;
        }
    }
    ck_assert_int_eq(clashes, 0);
}
END_TEST

START_TEST(a_feed_forward_block_needs_its_three_widest_temporaries) {
    static spk_trial trial = {.variant = 1};
    static spk_instance instance;
    trial.format = spk_format_of(SPK_TYPE_F32);
    spk_case_feed_forward(&trial);
    spk_instance_init(&instance, &trial, NULL, false);
    const spk_graph *graph = &spk_instance_graph(&instance, 0, trial.node_count)->graph;
    spk_scratch_item items[SPK_TRIAL_OPERANDS];
    spk_scratch_describe(graph, items);
    const spk_scratch_item *normed = &items[graph->nodes[0]->outputs[0]->index];
    ck_assert(normed->first == 0 && normed->last == 2);
    uint64_t total = 0;
    ASSERT_OK(spk_scratch_assign(items, graph->tensor_count, 4, &total, &error));
    ck_assert_uint_eq(total, 3 * spk_plain_bytes(graph->nodes[1]->outputs[0]));
}
END_TEST

START_TEST(a_total_that_overflows_is_refused) {
    spk_scratch_item items[] = {{.bytes = INT64_MAX}, {.bytes = INT64_MAX}};
    uint64_t total = 0;
    ASSERT_FAILS(spk_scratch_assign(items, 2, 256, &total, &error), SPK_ERROR_LIMIT, "2^63");
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, items_that_live_at_once_never_overlap, 0, 10);
    tcase_add_test(tests, a_feed_forward_block_needs_its_three_widest_temporaries);
    tcase_add_test(tests, a_total_that_overflows_is_refused);
}
