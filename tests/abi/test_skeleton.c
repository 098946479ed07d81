/* A plugin on the skeleton, with every hook: memory whose addresses the host cannot follow, a
 * layout of its own for matrices, and two kernels for one op. */
#include "tests/support/open_device.h"
#include "tests/support/test.h"

#include "support/fail.h"
#include "support/format.h"
#include "support/skeleton.h"
#include "tools/conformance/conformance.h"

#include <stdio.h>
#include <stdlib.h>

#define FAR ((uintptr_t)1 << 55) /* no process has such an address */
#define MASK 0x5A                /* matrices are kept with this in every byte, after a header */
#define HEADER 64

static spk_error error;
static int live_blocks;
static int allocations_left; /* the one at which this reaches 0 fails */
static int unfinished;
static bool breaks;

static void *near(const void *address) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return address ? (void *)((uintptr_t)address ^ FAR) : NULL;
}

static spk_status allocate(void *state, uint64_t bytes, void **address, spk_error *failure) {
    (void)state;
    *address = --allocations_left == 0 || bytes > 1 << 30 ? NULL : near(calloc(1, bytes));
    live_blocks += *address != NULL;
    return *address ? SPK_OK : spk_fail_memory(failure, "a far block");
}

static void release(void *state, void *address) {
    (void)state;
    ck_assert(unfinished == 0 || breaks);
    live_blocks--;
    free(near(address));
}

static spk_status write_far(void *state, void *address, const void *data, uint64_t bytes,
                            spk_error *failure) {
    (void)state, (void)failure;
    memcpy(near(address), data, bytes);
    return SPK_OK;
}

static spk_status read_far(void *state, const void *address, void *data, uint64_t bytes,
                           spk_error *failure) {
    (void)state, (void)failure;
    memcpy(data, near(address), bytes);
    return SPK_OK;
}

static spk_status finish(void *state, spk_error *failure) {
    (void)state, (void)failure;
    unfinished = 0;
    return SPK_OK;
}

static uint64_t buffer_bytes(const void *state, const spk_tensor *tensor) {
    (void)state;
    return HEADER + spk_plain_bytes(tensor);
}

static spk_status store_matrix(void *state, const spk_tensor *matrix, void *address,
                               uint64_t offset, const void *data, uint64_t bytes,
                               spk_error *failure) {
    (void)state, (void)matrix, (void)failure;
    for (uint64_t at = 0; at < bytes; at++) {
        ((uint8_t *)near(address))[HEADER + offset + at] = ((const uint8_t *)data)[at] ^ MASK;
    }
    return SPK_OK;
}

static uint64_t row_workspace(const void *state, const spk_node *node) {
    (void)state;
    return 2 * sizeof(float) * node->inputs[0]->columns; /* decoded, then as the file has it */
}

static spk_status matmul(const spk_skeleton_call *call, spk_error *failure) {
    if (breaks) {
        return spk_fail(failure, SPK_ERROR_DEVICE, "the board fell out.");
    }
    unfinished++;
    const spk_tensor *weight = call->node->inputs[0];
    size_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    const float *x = near(call->inputs[1]);
    const float *bias = near(call->inputs[2]);
    const float *scale = near(call->inputs[3]);
    float *decoded = near(call->workspace);
    uint8_t *plain = (uint8_t *)(decoded + weight->columns);
    for (size_t row = 0; row < weight->rows; row++) {
        for (size_t at = 0; at < row_bytes; at++) {
            plain[at] = ((uint8_t *)near(call->inputs[0]))[HEADER + row * row_bytes + at] ^ MASK;
        }
        spk_format_of(weight->type)->decode(plain, decoded, weight->columns);
        for (size_t token = 0; token < call->rows; token++) {
            float sum = 0;
            for (size_t column = 0; column < weight->columns; column++) {
                sum += decoded[column] * x[token * weight->columns + column];
            }
            ((float *)near(call->outputs[0]))[token * weight->rows + row] =
                sum * (scale ? *scale : 1) + (bias ? bias[row] : 0);
        }
    }
    return SPK_OK;
}

static spk_status select_columns(const spk_skeleton_call *call, spk_error *failure) {
    (void)failure;
    const spk_node *node = call->node;
    size_t columns = node->outputs[0]->columns;
    const float *x = (float *)near(call->inputs[0]) + node->parameters.select_columns.first;
    for (size_t row = 0; row < call->rows; row++) {
        memcpy((float *)near(call->outputs[0]) + row * columns, x + row * node->inputs[0]->columns,
               columns * sizeof *x);
    }
    return SPK_OK;
}

static spk_status only_type(uint32_t type, const spk_node *node, spk_error *failure) {
    return node->inputs[0]->type == type
               ? SPK_OK
               : spk_fail(failure, SPK_ERROR_UNSUPPORTED, "another format.");
}

static spk_status only_q8_0(const void *state, const spk_node *node, spk_error *failure) {
    (void)state;
    return only_type(SPK_TYPE_Q8_0, node, failure);
}

static spk_status only_q4_k(const void *state, const spk_node *node, spk_error *failure) {
    (void)state;
    return only_type(SPK_TYPE_Q4_K, node, failure);
}

static spk_status describe(void *state, spk_device_info *info, spk_error *failure) {
    (void)state, (void)failure;
    info->capabilities = SPK_CAPABILITY_ROW_INVARIANT;
    return SPK_OK;
}

static const spk_skeleton far = {
    .kernels = (const spk_skeleton_kernel[]){{SPK_OP_MATMUL, matmul, row_workspace, only_q8_0},
                                             {SPK_OP_SELECT_COLUMNS, .run = select_columns},
                                             {SPK_OP_MATMUL, matmul, row_workspace, only_q4_k},
                                             {0}},
    .features = SPK_FEATURE_SELECT_COLUMNS,
    .describe = describe,
    .memory = &(const spk_skeleton_memory){allocate, release, write_far, read_far, finish},
    .buffer_bytes = buffer_bytes,
    .store_matrix = store_matrix,
};

SPK_SKELETON_ENTRY(far, NULL)

static spk_open_device device;
static spk_open_device *reference;
static char details[1 << 14];

static void collect(void *context, const spk_case_result *result) {
    (void)context;
    size_t used = strlen(details);
    snprintf(details + used, sizeof details - used, "%s\n", result->detail);
}

static void open_devices(void) {
    ASSERT_OK(open_with_threads(SPK_REFERENCE_PLUGIN, "1", &reference, &error));
    device = (spk_open_device){.api = *spk_plugin_entry(SPK_ABI_MAJOR, 0),
                               .info.size = sizeof device.info};
    ASSERT_OK(device.api.open(&(spk_open_request){.size = sizeof(spk_open_request)}, &device.handle,
                              &error));
    ASSERT_OK(device.api.describe(device.handle, &device.info, &error));
}

static void close_devices(void) {
    device.api.close(device.handle);
    spk_devices_close(reference, 1);
    ck_assert_int_eq(live_blocks, 0);
}

static spk_conformance_totals run(const char *filter, spk_status expected) {
    spk_conformance_options options = {.filter = filter, .report = collect};
    spk_conformance_totals totals;
    ck_assert_int_eq(spk_conformance_run(&device, reference, &options, &totals, &error), expected);
    return totals;
}

START_TEST(it_conforms_in_what_it_takes_and_says_why_it_declines_the_rest) {
    open_devices();
    spk_conformance_totals totals = run("matmul/q8_0,matmul/q4_k,select_columns,errors/?", SPK_OK);
    ck_assert_msg(totals.failed + totals.declined == 0, "%.3000s", details);
    ck_assert_uint_eq(run("matmul/f16/0,add/0,scale/0", SPK_OK).declined, 3);
    ck_assert(strstr(details, "another format") && strstr(details, "no kernel for add"));
    ck_assert(strstr(details, "does not know the scale op"));
    close_devices();
}
END_TEST

START_TEST(each_allocation_on_the_device_may_fail) {
    open_devices();
    int failures = 0;
    for (allocations_left = 1; run("matmul/q8_0/0", SPK_OK).failed;
         allocations_left = ++failures + 1) {
        ck_assert_int_eq(live_blocks, 0);
    }
    ck_assert_int_ge(failures, 4);
    ck_assert(strstr(details, "a plan's temporaries: out of memory"));
    close_devices();
}
END_TEST

START_TEST(a_lost_device_fails_every_later_call_and_still_frees_its_memory) {
    open_devices();
    breaks = true;
    run("matmul/q8_0/0", SPK_ERROR_DEVICE);
    ASSERT_FAILS(device.api.describe(device.handle, &device.info, &error), SPK_ERROR_DEVICE,
                 "fell out");
    ASSERT_FAILS(device.api.wait(device.handle, 0, 0, &error), SPK_ERROR_DEVICE, "fell out");
    close_devices();
    breaks = false;
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, it_conforms_in_what_it_takes_and_says_why_it_declines_the_rest);
    tcase_add_test(tests, each_allocation_on_the_device_may_fail);
    tcase_add_test(tests, a_lost_device_fails_every_later_call_and_still_frees_its_memory);
}
