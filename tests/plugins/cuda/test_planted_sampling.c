/* The conformance suite must fail a faulty sampling extension. Each fault is planted in front of
 * the emulated GPU's, as the reference has none. */
#include "tests/support/open_device.h"
#include "tests/support/test.h"

#include "loader/base/array.h"
#include "tools/conformance/conformance.h"

#include <sparkplug/ext/sampling.h>

#include <stdio.h>

#define MOST_ROWS 64

typedef enum fault {
    NONE,
    ANOTHER_KEY,
    FIRST_ROW,
    WARMER,
    NO_TOP_K,
    NO_TOP_P,
    NO_MIN_P,
    HOST_LEFT_OUT,
    SHORTER_MASK,
    FIRST_ROW_MASKED,
    FAULT_COUNT,
} fault;

static fault planted;
static const spk_sampling_extension *honest;
static char failures[1 << 14];

static spk_status draw(spk_device *device, const spk_draw *given, uint64_t *ticket,
                       spk_error *error) {
    static int32_t elsewhere[MOST_ROWS];
    spk_draw_row rows[MOST_ROWS];
    ck_assert_uint_le(given->row_count, MOST_ROWS);
    for (uint32_t index = 0; index < given->row_count; index++) {
        spk_draw_row row = given->rows[index];
        row.key += planted == ANOTHER_KEY;
        row.output = planted == FIRST_ROW ? 0 : row.output;
        row.temperature *= planted == WARMER ? 1.2F : 1;
        row.top_k = planted == NO_TOP_K ? 0 : row.top_k;
        row.top_p = planted == NO_TOP_P ? 1 : row.top_p;
        row.min_p = planted == NO_MIN_P ? 0 : row.min_p;
        rows[index] = row;
    }
    spk_draw changed = *given;
    changed.rows = rows;
    changed.drawn = planted == HOST_LEFT_OUT ? elsewhere : given->drawn;
    return honest->draw(device, &changed, ticket, error);
}

static spk_status masked_top_k(spk_device *device, const spk_masked_top_k *given, uint64_t *ticket,
                               spk_error *error) {
    spk_masked_row rows[MOST_ROWS];
    ck_assert_uint_le(given->row_count, MOST_ROWS);
    for (uint32_t index = 0; index < given->row_count; index++) {
        rows[index] = given->rows[index];
        rows[index].word_count -= planted == SHORTER_MASK;
        rows[index].output = planted == FIRST_ROW_MASKED ? 0 : rows[index].output;
    }
    spk_masked_top_k changed = *given;
    changed.rows = rows;
    return honest->masked_top_k(device, &changed, ticket, error);
}

static const void *offer(spk_device *device, const char *name) {
    (void)device;
    static const spk_sampling_extension faulty = {sizeof faulty, 0, draw, masked_top_k};
    return strcmp(name, SPK_EXTENSION_SAMPLING) == 0 ? &faulty : NULL;
}

static void collect(void *context, const spk_case_result *result) {
    (void)context;
    if (result->outcome != SPK_CASE_PASSED) {
        snprintf(failures, sizeof failures, "%s", result->detail);
    }
}

START_TEST(only_a_planted_fault_fails_the_case) {
    spk_error error = {0};
    spk_open_device *device = NULL;
    spk_open_device *reference = NULL;
    ASSERT_OK(open_with_threads(EMULATED_PATH, "1", &device, &error));
    ASSERT_OK(open_with_threads(SPK_REFERENCE_PLUGIN, "1", &reference, &error));
    planted = (fault)_i;
    honest = spk_device_extension(device, SPK_EXTENSION_SAMPLING);
    spk_open_device faulty = *device;
    faulty.api.extension = offer;
    spk_conformance_options options = {.filter = "top_k/2", .report = collect};
    spk_conformance_totals totals;
    ASSERT_OK(spk_conformance_run(&faulty, reference, &options, &totals, &error));
    ck_assert_msg(totals.passed == (planted == NONE), "%u passed. %s", totals.passed, failures);
    const char *call = planted < SHORTER_MASK ? "`draw`" : "`masked_top_k`";
    ck_assert_msg(planted == NONE || strstr(failures, call), "no %s in: %s", call, failures);
    spk_devices_close(device, 1);
    spk_devices_close(reference, 1);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_a_planted_fault_fails_the_case, NONE, FAULT_COUNT);
}
