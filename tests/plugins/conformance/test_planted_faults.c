/* The suite must fail a faulty device, and say how. Each fault is planted in front of the
 * reference plugin's own functions. */
#include "tests/support/open_device.h"
#include "tests/support/test.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/graph_copy.h"
#include "support/half.h"
#include "support/validate.h"
#include "tools/conformance/conformance.h"

#include <sparkplug/ext/collective.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct fault {
    const char *filter;
    const char *words;
    void (*change_node)(spk_node *node, uint32_t node_count);
    void (*change_submit)(spk_submit *submit);
    void (*change_results)(const spk_submit *submit, float *first_read, size_t count);
    void (*change_device)(spk_open_device *device);
} fault;

static spk_plugin honest;
static const fault *planted;

static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    spk_graph *copy = NULL;
    SPK_TRY(spk_graph_copy(graph, &copy, error));
    for (uint32_t index = 0; index < copy->node_count; index++) {
        planted->change_node((spk_node *)copy->nodes[index], copy->node_count);
    }
    spk_status status = honest.compile(device, copy, plan, error);
    free(copy);
    return status;
}

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    spk_submit copy = *step;
    if (planted->change_submit) {
        planted->change_submit(&copy);
    }
    SPK_TRY(honest.submit(device, plan, step->size > sizeof copy ? step : &copy, ticket, error));
    SPK_TRY(honest.wait(device, *ticket, SPK_WAIT_FOREVER, error));
    if (planted->change_results && step->read_count > 0) {
        planted->change_results(step, step->reads[0].host, step->reads[0].length / sizeof(float));
    }
    return SPK_OK;
}

static void drop_bias(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[2] = NULL;
}

static void drop_epsilon(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.rms_norm.epsilon = 1e-12F;
}

static void misscale_attention(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_ATTENTION) {
        node->parameters.attention.scale /= 1.2F;
    }
}

static void tile_value_heads(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.delta_rule.value_run = 1;
}

static void skip_normalizing(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_ROUTE) {
        node->parameters.route.normalize = 0;
    }
}

static void choose_by_score_alone(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[1] = NULL;
}

static spk_status compile_unrounded(spk_device *device, const spk_graph *graph,
                                    const spk_exchange *exchange, spk_plan **plan,
                                    spk_error *error) {
    spk_graph *copy = NULL;
    SPK_TRY(spk_graph_copy(graph, &copy, error));
    ((spk_node *)copy->nodes[0])->parameters.all_reduce.bf16 = 0;
    const spk_collective_extension *real = honest.extension(device, SPK_EXTENSION_COLLECTIVE);
    spk_status status = real->compile(device, copy, exchange, plan, error);
    free(copy);
    return status;
}

static const void *offer_unrounded(spk_device *device, const char *name) {
    static const spk_collective_extension unrounded = {sizeof unrounded,
                                                       .compile = compile_unrounded};
    return strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0 ? &unrounded
                                                       : honest.extension(device, name);
}

static void send_whole_floats(spk_open_device *device) {
    device->api.extension = offer_unrounded;
}

static void use_every_group(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.route.groups_used = node->parameters.route.groups;
}

static void forget_convolution_bias(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[8] = NULL;
}

static void smooth_relu(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.gate.activation = SPK_ACTIVATION_QUICK_GELU;
}

static void skip_by_step_bias(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[4] = node->inputs[3];
}

static void forget_wide_epsilon(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_NORM_BY) {
        node->parameters.norm_by.epsilon = 0;
    }
}

static void take_the_first_experts(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_EXPERT_MATMUL) {
        node->parameters.expert_matmul.first = 0;
    }
}

static void fuse_wrongly(spk_node *node, uint32_t node_count) {
    if (node_count > 1 && node->op == SPK_OP_GATE && node->outputs[0]->role == SPK_ROLE_TEMPORARY) {
        node->parameters.gate.activation = SPK_ACTIVATION_SIGMOID;
    }
}

static void widen_window(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.attention.window++;
}

static void narrow_window(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.attention.window--;
}

static void ignore_window(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_ATTENTION) {
        node->parameters.attention.window = 0;
    }
}

static void ignore_shared_window(spk_node *node, uint32_t node_count) {
    if (node->op == SPK_OP_ATTENTION && node->parameters.attention.reads_only) {
        ignore_window(node, node_count);
    }
}

static void drop_sinks(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[7] = NULL;
}

static void drop_expert_biases(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_EXPERT_MATMUL) {
        node->inputs[4] = NULL;
    }
}

static void confuse_gelus(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.gate.activation = SPK_ACTIVATION_QUICK_GELU;
}

static void ignore_limit(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_GATE) {
        node->parameters.gate.limit = 0;
    }
}

static void ignore_cap(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_SCALE) {
        node->parameters.scale.cap = 0;
    }
}

/* The node before is the one that stores. */
static void attend_causally(spk_node *node, uint32_t node_count) {
    (void)node_count;
    static const spk_tensor *stored_positions;
    if (node->parameters.attention.reads_only && stored_positions) {
        node->inputs[3] = stored_positions;
    }
    stored_positions = node->parameters.attention.reads_only ? NULL : node->inputs[3];
}

static void weigh_by_x(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[1] = node->inputs[0];
}

static void leave_the_mean(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->op = SPK_OP_RMS_NORM;
    node->inputs[2] = NULL;
}

static void only_scale(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->op = SPK_OP_SCALE;
    node->parameters.scale.factor = 1;
}

static void misread_towers(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_ROPE) {
        node->parameters.rope.sections[1]++;
    } else if (node->op == SPK_OP_FULL_ATTENTION) {
        node->parameters.full_attention.pairs /= 2;
    } else if (node->op == SPK_OP_GELU) {
        node->parameters.gelu.by_tanh = 0;
    } else if (node->op == SPK_OP_CLAMP) {
        node->parameters.clamp.high *= 2;
    }
    node->inputs[9] = NULL;
}

static void start_at_column_zero(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_SELECT_COLUMNS) {
        node->parameters.select_columns.first = 0;
    }
}

static void attend_densely(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_ATTENTION) {
        node->inputs[8] = NULL;
        node->parameters.attention.block = 0;
    }
}

static void norm_streams_together(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_RMS_NORM) {
        node->parameters.rms_norm.run = 0;
    }
}

static void balance_once(spk_node *node, uint32_t node_count) {
    (void)node_count;
    if (node->op == SPK_OP_COLLAPSE_STREAMS) {
        node->parameters.collapse_streams.iterations = 1;
    }
}

static void see_every_block(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[11] = NULL;
}

static void activate_always(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.convolution.linear = 0;
}

static void ignore_floor(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->parameters.delta_rule.floor = 0;
}

static void drop_scales(spk_node *node, uint32_t node_count) {
    (void)node_count;
    node->inputs[3] = NULL;
}

static void saturate_like_f16(const spk_submit *step, float *values, size_t count) {
    (void)step;
    for (size_t index = 0; index < count; index++) {
        values[index] = values[index] > 65504 && values[index] < 1e30F ? 65504 : values[index];
    }
}

static void round_count_up(spk_submit *step) {
    step->token_count += step->token_count == 1 && step->write_count > 0;
}

static void enlarge_slightly(const spk_submit *step, float *values, size_t count) {
    (void)step;
    for (size_t index = 0; index < count; index++) {
        values[index] *= 128.0F / 127;
    }
}

static void add_noise(const spk_submit *step, float *values, size_t count) {
    (void)step;
    for (size_t index = 0; index < count; index++) {
        values[index] += index % 2 ? 0.04F : -0.04F;
    }
}

static void spoil_one_element(const spk_submit *step, float *values, size_t count) {
    (void)count;
    values[0] += step->phase == SPK_PHASE_GENERATION ? 0.5F : 0;
}

static void round_by_count(const spk_submit *step, float *values, size_t count) {
    (void)count;
    values[0] = spk_bits_to_float(spk_float_to_bits(values[0]) ^ (step->token_count == 1));
}

static void round_by_company(const spk_submit *step, float *values, size_t count) {
    (void)count;
    bool shared = step->phase == SPK_PHASE_PROMPT && step->sequence_count > 1;
    values[0] = spk_bits_to_float(spk_float_to_bits(values[0]) ^ shared);
}

static void drop_journal(spk_node *node, uint32_t node_count) {
    (void)node_count;
    size_t first = node->op == SPK_OP_DELTA_RULE ? 8 : 5;
    node->inputs[first] = node->inputs[first + 1] = node->inputs[first + 2] = NULL;
}

static spk_status support_anything(spk_device *device, const spk_node *node, spk_support *support,
                                   spk_error *error) {
    (void)honest.supports(device, node, support, error);
    return SPK_OK;
}

static void accept_anything(spk_open_device *device) {
    device->api.supports = support_anything;
}

static void decline_invariance(spk_open_device *device) {
    device->info.capabilities = 0;
}

static void spoil_loose_bounds(const spk_submit *step, float *values, size_t count) {
    (void)count;
    values[0] +=
        step->phase == SPK_PHASE_GENERATION && step->length_bound % SPK_PAGE_TOKENS == 0 ? 1.0F : 0;
}

static const fault faults[] = {
    {"matmul/q4_k,matmul/q8_0,matmul/f16", "differs from the reference", .change_node = drop_bias},
    {"rms_norm", "differs from the reference", .change_node = drop_epsilon},
    {"attention/i8/0", "attention.", .change_node = misscale_attention},
    {"layer/dense/1", "in view: step 0", .change_node = misscale_attention},
    {"delta_rule/1", "delta_rule.", .change_node = tile_value_heads},
    {"convolution/biased/1", "convolution.", .change_node = forget_convolution_bias},
    {"gate/relu/1", "gate.", .change_node = smooth_relu},
    {"scan/3", "scan.", .change_node = skip_by_step_bias},
    {"norm_by/1", "norm_by.", .change_node = forget_wide_epsilon},
    {"expert_matmul/range/1", "expert_matmul.", .change_node = take_the_first_experts},
    {"layer/mixture/0", "route.", .change_node = skip_normalizing},
    {"route/scores/1", "route.", .change_node = choose_by_score_alone},
    {"all_reduce/bf16/1", "all_reduce.", .change_device = send_whole_floats},
    {"route/scores/2", "route.", .change_node = use_every_group},
    {"layer/feed_forward/q4_k", "suspect a fusion", .change_node = fuse_wrongly},
    {"attention/window/f16/1", "attention.", .change_node = widen_window},
    {"attention/window/i8/0", "attention.", .change_node = narrow_window},
    {"attention/window/f16/3", "nan, not", .change_node = ignore_window},
    {"attention/shared/f16/1", "attention.", .change_node = ignore_shared_window},
    {"layer/gemma4/model", "attention.", .change_node = ignore_shared_window},
    {"attention/sinks/i8/1", "attention.", .change_node = drop_sinks},
    {"layer/gpt_oss/1", "attention.", .change_node = drop_sinks},
    {"biased/mxfp4", "expert_matmul.", .change_node = drop_expert_biases},
    {"gate/general/1", "gate.", .change_node = confuse_gelus},
    {"gate/general/2", "gate.", .change_node = ignore_limit},
    {"layer/gpt_oss/0", "gate.", .change_node = ignore_limit},
    {"attention/block/f16/0", "attention.", .change_node = attend_causally},
    {"block_convolution/0", "block_convolution.", .change_node = weigh_by_x},
    {"scale/1", "scale.", .change_node = ignore_cap},
    {"layer_norm", "layer_norm.", .change_node = leave_the_mean},
    {"gelu/1", "gelu.", .change_node = only_scale},
    {"gelu/tanh", "gelu.", .change_node = misread_towers},
    {"clamp/0", "clamp.", .change_node = misread_towers},
    {"full_attention/0", "full_attention.", .change_node = misread_towers},
    {"sum_rows/0", "sum_rows.", .change_results = enlarge_slightly},
    {"rope/offsets/0", "rope.", .change_node = misread_towers},
    {"attention/ahead/f16/1", "attention.", .change_node = misread_towers},
    {"select_columns", "select_columns.", .change_node = start_at_column_zero},
    {"attention/sparse/i8/0", "attention.", .change_node = attend_densely},
    {"select_blocks/1", "select_blocks.", .change_node = drop_bias},
    {"read_streams/0", "rms_norm.", .change_node = norm_streams_together},
    {"mix_streams/0", "collapse_streams.", .change_node = balance_once},
    {"compress/0", "compress.", .change_node = weigh_by_x},
    {"compressed_attention/0", "compressed_attention.", .change_node = see_every_block},
    {"compressed_attention/1", "compressed_attention.", .change_node = narrow_window},
    {"convolution/general/1", "convolution.", .change_node = activate_always},
    {"convolution/replay/0", "convolution.", .change_node = drop_journal},
    {"delta_rule/replay/2", "delta_rule.", .change_node = drop_journal},
    {"delta_rule/channels/1", "delta_rule.", .change_node = ignore_floor},
    {"attention/latent/f16/1", "attention.", .change_node = attend_densely},
    {"gated_pool/1", "gated_pool.", .change_node = drop_journal},
    {"grouped/0", "expert_matmul.", .change_node = drop_scales},
    {"pieces/gaps/0", "depends on the other pieces", .change_results = round_by_company},
    {"layer/large/q8_0", "65504, not", .change_results = saturate_like_f16},
    {"matmul/f32/1", "its row is not live", .change_submit = round_count_up},
    {"matmul/q4_k/2", "1.0079 times the reference", .change_results = enlarge_slightly},
    {"matmul/q4_k/2", "a little off throughout", .change_results = add_noise},
    {"matmul/iq2_s/1", "[0][0] differs", .change_results = spoil_one_element},
    {"matmul/f32/2", "is not row-invariant", .change_results = round_by_count},
    {"matmul/f32/1", "cut into other submits", .change_results = spoil_loose_bounds,
     .change_device = decline_invariance},
    {"errors/0", "an unknown op was accepted", .change_device = accept_anything},
    {"errors/5", "a node with an appended field was accepted", .change_device = accept_anything},
};

static char failures[1 << 16];

static void collect(void *context, const spk_case_result *result) {
    (void)context;
    size_t used = strlen(failures);
    if (result->outcome == SPK_CASE_FAILED) {
        snprintf(failures + used, sizeof failures - used, "%s\n", result->detail);
    }
}

static spk_open_device *open_reference(void) {
    spk_error error = {0};
    spk_open_device *device = NULL;
    ASSERT_OK(open_with_threads(SPK_REFERENCE_PLUGIN, "1", &device, &error));
    return device;
}

START_TEST(a_planted_fault_fails_cases_that_pass_without_it) {
    spk_error error = {0};
    spk_open_device *device = open_reference();
    spk_open_device *reference = open_reference();
    planted = &faults[_i];
    spk_conformance_options options = {.filter = planted->filter, .report = collect};
    spk_conformance_totals totals;
    ASSERT_OK(spk_conformance_run(device, reference, &options, &totals, &error));
    ck_assert_msg(totals.failed == 0, "%.3000s", failures);
    uint32_t cases = totals.passed;

    honest = device->api;
    spk_open_device faulty = *device;
    faulty.api.submit = submit;
    faulty.api.compile = planted->change_node ? compile : honest.compile;
    if (planted->change_device) {
        planted->change_device(&faulty);
    }
    ASSERT_OK(spk_conformance_run(&faulty, reference, &options, &totals, &error));
    ck_assert_msg(strstr(failures, planted->words), "no \"%s\" in: %.3000s", planted->words,
                  failures);
    ck_assert_uint_gt(totals.failed, 0);
    ck_assert_uint_eq(totals.passed + totals.failed, cases);
    spk_devices_close(device, 1);
    spk_devices_close(reference, 1);
}
END_TEST

static spk_status refuse_to_be_asked(spk_device *device, const spk_node *node, spk_support *support,
                                     spk_error *error) {
    ck_assert_uint_eq(spk_node_features(node), 0);
    return honest.supports(device, node, support, error);
}

START_TEST(a_device_is_not_asked_about_features_that_it_lacks) {
    spk_error error = {0};
    spk_open_device *reference = open_reference();
    honest = reference->api;
    spk_open_device old = *reference;
    old.info.features = 0;
    old.api.supports = refuse_to_be_asked;
    spk_conformance_options options = {.filter =
                                           "general,scale,window,sinks,biased,gpt_oss,gemma4"};
    spk_conformance_totals totals;
    ASSERT_OK(spk_conformance_run(&old, reference, &options, &totals, &error));
    ck_assert_uint_gt(totals.declined, 0);
    ck_assert_uint_eq(totals.passed + totals.failed, 0);
    spk_devices_close(reference, 1);
}
END_TEST

static spk_status decline_all(spk_device *device, const spk_node *node, spk_support *support,
                              spk_error *error) {
    (void)device, (void)node, (void)support;
    return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it only lists the cases.");
}

typedef struct coverage {
    bool ops[256];
    uint64_t features;
} coverage;

/* A layer that happens to hold an op does not count: only the cases that bear its name. */
static void note_coverage(void *context, const spk_case_result *result) {
    coverage *covered = context;
    covered->features |= spk_filter_matches("pieces", result->name) ? SPK_FEATURE_PIECES : 0;
    for (const spk_node *node = result->nodes; node < result->nodes + result->node_count; node++) {
        if (spk_filter_matches(spk_op_name(node->op), result->name)) {
            covered->ops[node->op] = true;
            covered->features |= spk_node_features(node);
        }
    }
}

START_TEST(every_op_and_feature_has_a_quick_case) {
    spk_error error = {0};
    spk_open_device *reference = open_reference();
    spk_open_device idle = *reference;
    idle.api.supports = decline_all;
    coverage covered = {0};
    spk_conformance_options options = {.report = note_coverage, .context = &covered};
    spk_conformance_totals totals;
    ASSERT_OK(spk_conformance_run(&idle, reference, &options, &totals, &error));
    for (uint32_t op = 0; op < SPK_COUNT(covered.ops); op++) {
        ck_assert_msg(covered.ops[op] || !spk_op_name(op), "%s has no case", spk_op_name(op));
    }
    uint64_t missing = spk_known_features() & ~covered.features;
    ck_assert_msg(missing == 0, "no case uses %s", spk_feature_name(missing));
    ck_assert_uint_eq(reference->info.features, spk_known_features());
    spk_devices_close(reference, 1);
}
END_TEST

START_TEST(a_filter_that_matches_nothing_is_an_error) {
    spk_error error = {0};
    spk_open_device *device = open_reference();
    spk_conformance_options options = {.filter = "matmu"};
    spk_conformance_totals totals;
    ASSERT_FAILS(spk_conformance_run(device, device, &options, &totals, &error), SPK_ERROR_SETTINGS,
                 "no case matches \"matmu\"");
    spk_devices_close(device, 1);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_planted_fault_fails_cases_that_pass_without_it, 0,
                        (int)SPK_COUNT(faults));
    tcase_add_test(tests, a_device_is_not_asked_about_features_that_it_lacks);
    tcase_add_test(tests, every_op_and_feature_has_a_quick_case);
    tcase_add_test(tests, a_filter_that_matches_nothing_is_an_error);
}
