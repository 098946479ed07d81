/* Validation takes what the contract allows, and names what it does not. */
#include "tests/support/test.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/graph_copy.h"
#include "support/validate.h"
#include "tools/conformance/cases.h"
#include "tools/conformance/instance.h"

#include <math.h>
#include <stdlib.h>

static spk_error error;
static spk_trial trial;
static spk_instance instance;

/* A valid graph from the conformance suite, with made-up buffers. */
static spk_trial_graph *make_graph(spk_case_function *describe, uint32_t type, uint32_t variant) {
    static char buffers[SPK_TRIAL_OPERANDS];
    memset(&trial, 0, sizeof trial);
    trial.format = spk_format_of(type);
    trial.variant = variant;
    describe(&trial);
    spk_instance_init(&instance, &trial, NULL, false);
    for (uint32_t index = 0; index < trial.operand_count; index++) {
        bool is_temporary = instance.tensors[index].role == SPK_ROLE_TEMPORARY;
        instance.tensors[index].buffer = is_temporary ? NULL : (spk_buffer *)&buffers[index];
    }
    spk_trial_graph *graph = spk_instance_graph(&instance, 0, trial.node_count);
    ASSERT_OK(spk_validate_graph_with(&graph->graph, spk_known_features(), &error));
    return graph;
}

static const struct {
    spk_case_function *describe;
    uint32_t variant;
} every_op[] = {{spk_case_last_layer, 2},    {spk_case_hybrid_layer, 1},
                {spk_case_mixture_layer, 4}, {spk_case_plans, 0},
                {spk_case_split_layer, 0},   {spk_case_gpt_oss_layer, 0},
                {spk_case_gemma4_layer, 1},  {spk_case_gemma4_model, 0},
                {spk_case_read_streams, 0},  {spk_case_write_streams, 0},
                {spk_case_match_streams, 0}, {spk_case_tail_rope, 0},
                {spk_case_compress, 0},      {spk_case_compressed_attention, 0},
                {spk_case_hash_route, 0},    {spk_case_sinkhorn, 0},
                {spk_case_select_blocks, 1}, {spk_case_block_convolution, 0},
                {spk_case_gated_pool, 0},    {spk_case_scan, 0},
                {spk_case_norm_by, 1},       {spk_case_layer_norm, 0},
                {spk_case_gelu, 0},          {spk_case_full_attention, 0},
                {spk_case_join_rows, 0},     {spk_case_replace_rows, 0},
                {spk_case_clamp, 0},         {spk_case_sum_rows, 0}};

static bool is_optional(const spk_node *node, int place) {
    return (node->op == SPK_OP_MATMUL && place >= 2) ||
           (node->op == SPK_OP_EXPERT_MATMUL && place >= 3) ||
           (node->op == SPK_OP_ATTENTION && place == 7) ||
           (node->op == SPK_OP_CLAMP && place >= 1) ||
           (node->op == SPK_OP_COMPRESSED_ATTENTION && place == 11) ||
           (node->op == SPK_OP_WRITE_STREAMS && place >= 1) ||
           (node->op == SPK_OP_SELECT_BLOCKS && place == 2);
}

static spk_status validate(const spk_node *node) {
    return spk_validate_node_with(node, spk_known_features(), &error);
}

static void break_operand(spk_node *node, const spk_tensor **operand, bool optional,
                          bool any_width) {
    const spk_tensor *original = *operand;
    *operand = NULL;
    ck_assert_int_eq(validate(node), optional ? SPK_OK : SPK_ERROR_ARGUMENT);

    spk_tensor changed = *original;
    *operand = &changed;
    changed.columns = 3 * original->columns + spk_format_of(changed.type)->block_elements * 37;
    ck_assert_msg(validate(node) == (any_width ? SPK_OK : SPK_ERROR_ARGUMENT),
                  "%s, with a wider %s", spk_op_name(node->op), changed.name);

    changed = *original;
    changed.type = original->type == SPK_TYPE_I32 ? SPK_TYPE_F32 : SPK_TYPE_I32;
    ck_assert_int_ne(validate(node), SPK_OK);

    changed = *original;
    changed.role = original->role == SPK_ROLE_STATE ? SPK_ROLE_CONSTANT : SPK_ROLE_STATE;
    ck_assert_int_ne(validate(node), SPK_OK);

    changed = *original;
    changed.extent =
        original->extent == SPK_EXTENT_SEQUENCES ? SPK_EXTENT_TOKENS : SPK_EXTENT_SEQUENCES;
    bool any_extent = (node->op == SPK_OP_SELECT_ROWS || node->op == SPK_OP_JOIN_ROWS) &&
                      operand == &node->inputs[0];
    ck_assert_int_eq(validate(node), any_extent ? SPK_OK : SPK_ERROR_ARGUMENT);
    *operand = original;
}

START_TEST(every_operand_of_every_op_is_checked) {
    uint64_t seen = 0;
    for (size_t index = 0; index < SPK_COUNT(every_op); index++) {
        spk_trial_graph *graph = make_graph(every_op[index].describe, 0, every_op[index].variant);
        for (spk_node *node = graph->nodes; node < graph->nodes + trial.node_count; node++) {
            seen |= UINT64_C(1) << node->op;
            for (int place = 0; place < SPK_MAX_INPUTS; place++) {
                bool any_width =
                    node->op == SPK_OP_MEAN_SQUARES ||
                    (node->op == SPK_OP_COMPRESSED_ATTENTION &&
                     (place == 5 || place == 9 || place == 11)) ||
                    ((node->op == SPK_OP_ATTENTION || node->op == SPK_OP_SELECT_BLOCKS ||
                      node->op == SPK_OP_COMPRESS) &&
                     place == 5) ||
                    ((node->op == SPK_OP_TOP_K || node->op == SPK_OP_HASH_ROUTE ||
                      node->op == SPK_OP_ROUTE || node->op == SPK_OP_SELECT_COLUMNS) &&
                     place == 0);
                if (node->inputs[place]) {
                    break_operand(node, &node->inputs[place], is_optional(node, place), any_width);
                }
            }
            for (int place = 0; node->outputs[place]; place++) {
                break_operand(node, &node->outputs[place], false, node->op == SPK_OP_SELECT_BLOCKS);
            }
        }
    }
    for (uint32_t op = 0; op < 64; op++) {
        ck_assert_int_eq(seen >> op & 1, spk_op_name(op) != NULL);
    }
}
END_TEST

/* Also once those numbers and places have a meaning: see validate.h. */
START_TEST(what_a_newer_host_adds_is_unsupported) {
    spk_trial_graph *graph = make_graph(spk_case_gate, 0, 1);
    spk_node node = graph->nodes[0];
    node.op = 200;
    ASSERT_FAILS(spk_validate_node(&node, &error), SPK_ERROR_UNSUPPORTED, "op 200 is unknown");
    node = graph->nodes[0];
    node.inputs[2] = node.inputs[1];
    ASSERT_FAILS(spk_validate_node(&node, &error), SPK_ERROR_UNSUPPORTED, "unknown operand");
    node.inputs[1] = NULL; /* with the new operand, a later version may allow that */
    ASSERT_FAILS(spk_validate_node(&node, &error), SPK_ERROR_UNSUPPORTED, "unknown operand");
    node = graph->nodes[0];
    node.parameters.words[3] = 1;
    ASSERT_FAILS(spk_validate_node(&node, &error), SPK_ERROR_UNSUPPORTED, "unknown parameter");
    node = graph->nodes[0];
    node.parameters.gate.activation = 2;
    ASSERT_FAILS(spk_validate_node(&node, &error), SPK_ERROR_UNSUPPORTED, "does not know GELU");

    spk_tensor tensor = graph->tensors[0];
    tensor.type = 35;
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_UNSUPPORTED, "unknown type 35");
    tensor = graph->tensors[0];
    tensor.role = SPK_ROLE_LATENT_CACHE + 1;
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_UNSUPPORTED, "unknown role");
    tensor = graph->tensors[0];
    tensor.extent = SPK_EXTENT_OUTPUTS + 1;
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_UNSUPPORTED, "unknown extent");
}
END_TEST

START_TEST(an_addition_needs_its_own_feature_and_no_other) {
    static const struct {
        spk_case_function *describe;
        uint32_t type;
        uint32_t variant;
        uint64_t feature;
    } cases[] = {{spk_case_window_attention, SPK_TYPE_F16, 0, SPK_FEATURE_WINDOW},
                 {spk_case_sink_attention, SPK_TYPE_F16, 1, SPK_FEATURE_SINKS},
                 {spk_case_shared_attention, SPK_TYPE_F16, 0, SPK_FEATURE_SHARED_CACHE},
                 {spk_case_biased_experts, SPK_TYPE_F32, 0, SPK_FEATURE_EXPERT_BIAS},
                 {spk_case_general_gate, 0, 0, SPK_FEATURE_GATES},
                 {spk_case_general_gate, 0, 4, SPK_FEATURE_GATES},
                 {spk_case_general_gate, 0, 5, SPK_FEATURE_GATES},
                 {spk_case_layer_norm, 0, 0, SPK_FEATURE_ENCODERS},
                 {spk_case_gelu, 0, 0, SPK_FEATURE_ENCODERS},
                 {spk_case_expert_range, 0, 1, SPK_FEATURE_EXPERT_RANGES},
                 {spk_case_full_attention, 0, 1, SPK_FEATURE_ENCODERS},
                 {spk_case_sum_rows, 0, 0, SPK_FEATURE_ENCODERS},
                 {spk_case_offset_rope, 0, 0, SPK_FEATURE_TOWERS},
                 {spk_case_norm_by, 0, 0, SPK_FEATURE_WIDE_NORMS},
                 {spk_case_scan, 0, 0, SPK_FEATURE_MAMBA},
                 {spk_case_relu, 0, 0, SPK_FEATURE_MAMBA},
                 {spk_case_biased_convolution, 0, 0, SPK_FEATURE_MAMBA},
                 {spk_case_scored_route, 0, 2, SPK_FEATURE_SCORES},
                 {spk_case_fp4_inputs, 0, 1, SPK_FEATURE_FP4_INPUTS},
                 {spk_case_scale, 0, 0, SPK_FEATURE_SCALE},
                 {spk_case_compressed_attention, 0, 0, SPK_FEATURE_COMPRESSION},
                 {spk_case_sinkhorn, 0, 0, SPK_FEATURE_SINKHORN},
                 {spk_case_select_columns, 0, 0, SPK_FEATURE_SELECT_COLUMNS},
                 {spk_case_read_streams, 0, 0, SPK_FEATURE_STREAMS},
                 {spk_case_select_blocks, 0, 0, SPK_FEATURE_SPARSE},
                 {spk_case_sparse_attention, SPK_TYPE_F16, 1, SPK_FEATURE_SPARSE},
                 {spk_case_general_convolution, 0, 0, SPK_FEATURE_CONVOLUTIONS},
                 {spk_case_general_convolution, 0, 1, SPK_FEATURE_CONVOLUTIONS},
                 {spk_case_replayed_convolution, 0, 0, SPK_FEATURE_REPLAY},
                 {spk_case_replayed_delta_rule, 0, 0, SPK_FEATURE_REPLAY},
                 {spk_case_block_convolution, 0, 0, SPK_FEATURE_BLOCK_CONVOLUTION},
                 {spk_case_latent_attention, SPK_TYPE_F16, 0, SPK_FEATURE_LATENT},
                 {spk_case_gated_pool, 0, 0, SPK_FEATURE_GATED_POOL},
                 {spk_case_grouped_matmul, 0, 0, SPK_FEATURE_GROUPS},
                 {spk_case_channel_decay, 0, 0, SPK_FEATURE_CHANNEL_DECAY},
                 {spk_case_embed, SPK_TYPE_Q2_0, 0, SPK_FEATURE_Q2_0},
                 {spk_case_matmul, SPK_TYPE_Q2_0, 0, SPK_FEATURE_Q2_0},
                 {spk_case_expert_matmul, SPK_TYPE_Q2_0, 0, SPK_FEATURE_Q2_0}};
    for (size_t index = 0; index < SPK_COUNT(cases); index++) {
        uint64_t feature = cases[index].feature;
        const spk_graph *graph =
            &make_graph(cases[index].describe, cases[index].type, cases[index].variant)->graph;
        ASSERT_OK(spk_validate_graph_with(graph, feature, &error));
        ASSERT_FAILS(spk_validate_graph_with(graph, ~feature, &error), SPK_ERROR_UNSUPPORTED,
                     spk_feature_name(feature));
        ASSERT_FAILS(spk_validate_graph(graph, &error), SPK_ERROR_UNSUPPORTED, "newer build");
    }
    spk_node *node = make_graph(spk_case_general_gate, 0, 0)->nodes;
    node->parameters.gate.activation = SPK_ACTIVATION_RELU + 1;
    ASSERT_FAILS(validate(node), SPK_ERROR_UNSUPPORTED, "activation has the unknown value 5");
    node = make_graph(spk_case_expert_range, 0, 1)->nodes;
    node->parameters.expert_matmul.first = 5;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "within their total");
    node = make_graph(spk_case_select_columns, 0, 1)->nodes;
    node->parameters.select_columns.first++;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "within x");
    node = make_graph(spk_case_shared_attention, SPK_TYPE_F16, 0)->nodes;
    node->parameters.attention.reads_only = 1;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "only reads its cache");
    node = make_graph(spk_case_sparse_attention, SPK_TYPE_F16, 1)->nodes;
    node->parameters.attention.block = 3;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "divides a page");
    node = make_graph(spk_case_general_convolution, 0, 0)->nodes;
    node->parameters.convolution.gap++;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "with its gaps");
    node = make_graph(spk_case_latent_attention, SPK_TYPE_F16, 0)->nodes + 1;
    node->inputs[2] = node->inputs[1];
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "takes no v");
    node = make_graph(spk_case_grouped_matmul, 0, 0)->nodes;
    node->parameters.expert_matmul.grouped = 0;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "there must be experts");
    node = make_graph(spk_case_channel_decay, 0, 0)->nodes;
    node->parameters.delta_rule.floor = 1;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "finite and negative");
    node = make_graph(spk_case_read_streams, 0, 0)->nodes;
    node->parameters.rms_norm.run++;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "whole runs");
    node = make_graph(spk_case_scored_route, 0, 2)->nodes;
    node->parameters.route.groups = 12;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "as many experts as are used");
    node->parameters.route.groups = 5;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "groups must be equal");
    node->parameters.route.scoring = SPK_SCORING_SOFTMAX;
    ASSERT_FAILS(validate(node), SPK_ERROR_ARGUMENT, "a softmax takes no bias");
}
END_TEST

START_TEST(a_weight_type_after_1_0_needs_its_feature_in_a_tensor_and_in_a_node) {
    const spk_node *node = make_graph(spk_case_matmul, SPK_TYPE_Q2_0, 0)->nodes;
    ck_assert_uint_eq(spk_node_features(node), SPK_FEATURE_Q2_0);
    ASSERT_FAILS(spk_validate_node(node, &error), SPK_ERROR_UNSUPPORTED, "Q2_0");
    ASSERT_FAILS(spk_validate_tensor(node->inputs[0], &error), SPK_ERROR_UNSUPPORTED, "Q2_0");
    ASSERT_OK(spk_validate_tensor_with(node->inputs[0], SPK_FEATURE_Q2_0, &error));
}
END_TEST

static spk_node *first_node_of(spk_trial_graph *graph, uint32_t op) {
    spk_node *node = graph->nodes;
    while (node->op != op) {
        node++;
    }
    return node;
}

START_TEST(made_indices_fit_only_a_reader_with_as_many_choices) {
    spk_trial_graph *graph = make_graph(spk_case_gpt_oss_layer, 0, 0);
    const spk_node *route = first_node_of(graph, SPK_OP_ROUTE);
    const spk_node *matmul = first_node_of(graph, SPK_OP_EXPERT_MATMUL);
    ck_assert(spk_indices_fit(route, 0, matmul, 2));
    ck_assert(!spk_indices_fit(route, 1, matmul, 2));
    ck_assert(!spk_indices_fit(route, 0, first_node_of(graph, SPK_OP_ATTENTION), 4));
    graph->tensors[matmul->inputs[0]->index].planes--;
    ck_assert(!spk_indices_fit(route, 0, matmul, 2));

    graph = make_graph(spk_case_last_layer, 0, 0);
    const spk_node *top_k = first_node_of(graph, SPK_OP_TOP_K);
    ck_assert(spk_indices_fit(top_k, 0, first_node_of(graph, SPK_OP_EMBED), 1));
    const spk_node *selection = first_node_of(graph, SPK_OP_SELECT_ROWS);
    graph->tensors[selection->inputs[0]->index].rows = UINT32_MAX; /* of which few may be live */
    ck_assert(!spk_indices_fit(top_k, 0, selection, 1));
}
END_TEST

START_TEST(parameters_that_kernels_divide_by_are_checked) {
    spk_node *node = make_graph(spk_case_rope, 0, 0)->nodes;
    node->parameters.rope.scale = NAN;
    ASSERT_FAILS(spk_validate_node(node, &error), SPK_ERROR_ARGUMENT, "finite");
    node->parameters.rope.head_width = 0;
    ASSERT_FAILS(spk_validate_node(node, &error), SPK_ERROR_ARGUMENT, "whole heads");
    for (int word = 0; word < 3; word++) {
        node = make_graph(spk_case_delta_rule, 0, 0)->nodes;
        node->parameters.words[word] = 0;
        ASSERT_FAILS(spk_validate_node(node, &error), SPK_ERROR_ARGUMENT, "at least 1");
    }
    node = make_graph(spk_case_rms_norm, 0, 0)->nodes;
    node->parameters.rms_norm.epsilon = -1;
    ASSERT_FAILS(spk_validate_node(node, &error), SPK_ERROR_ARGUMENT, "epsilon");
}
END_TEST

static spk_tensor matrix(uint32_t rows, uint32_t columns, uint32_t planes) {
    return (spk_tensor){.size = sizeof(spk_tensor),
                        .role = SPK_ROLE_MATRIX,
                        .type = SPK_TYPE_Q4_K,
                        .columns = columns,
                        .rows = rows,
                        .planes = planes,
                        .name = "weight"};
}

START_TEST(a_tensor_has_whole_blocks_and_a_size_that_fits) {
    spk_tensor tensor = matrix(1, 288, 1);
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_ARGUMENT, "blocks of 256");
    tensor = matrix(0, 256, 1);
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_ARGUMENT, "empty");
    tensor = matrix(1U << 31, 1U << 31, 1U << 31);
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_ARGUMENT, "2^63");
    tensor = matrix(1U << 20, 1U << 20, 1U << 16);
    ASSERT_OK(spk_validate_tensor(&tensor, &error));
    tensor.role = SPK_ROLE_KV_CACHE;
    tensor.type = SPK_TYPE_F16;
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_ARGUMENT, "2^63");
    tensor.size--;
    ASSERT_FAILS(spk_validate_tensor(&tensor, &error), SPK_ERROR_ARGUMENT, "its size");
}
END_TEST

START_TEST(a_matrix_is_uploaded_in_whole_pieces_of_one_plane) {
    enum {
        ROW = 144
    };
    spk_tensor tensor = matrix(150, 256, 2);
    const uint64_t fine[][2] = {{0, 150}, {0, 64}, {64, 86}, {128, 22}, {150, 128}, {214, 64}};
    const uint64_t wrong[][2] = {{0, 300}, {0, 63}, {1, 63}, {128, 64}, {192, 64}, {278, 23}};
    for (size_t index = 0; index < SPK_COUNT(fine); index++) {
        ASSERT_OK(spk_validate_upload(&tensor, fine[index][0] * ROW, fine[index][1] * ROW, &error));
        ASSERT_FAILS(
            spk_validate_upload(&tensor, wrong[index][0] * ROW, wrong[index][1] * ROW, &error),
            SPK_ERROR_ARGUMENT, "weight");
    }
    ASSERT_FAILS(spk_validate_exchange(&tensor, 0, 4, &error), SPK_ERROR_ARGUMENT, "exchange");
    tensor = matrix(2, 3, 1);
    tensor.type = SPK_TYPE_F32;
    tensor.role = SPK_ROLE_EXCHANGE;
    ASSERT_OK(spk_validate_exchange(&tensor, 20, 4, &error));
    ASSERT_FAILS(spk_validate_exchange(&tensor, 2, 4, &error), SPK_ERROR_ARGUMENT,
                 "multiples of 4");
    ASSERT_FAILS(spk_validate_exchange(&tensor, 8, UINT64_MAX - 3, &error), SPK_ERROR_ARGUMENT,
                 "outside");
    tensor.role = SPK_ROLE_STATE;
    ASSERT_FAILS(spk_validate_upload(&tensor, 0, 4, &error), SPK_ERROR_ARGUMENT, "no upload");
}
END_TEST

START_TEST(a_temporary_is_written_once_before_it_is_read) {
    spk_trial_graph *graph = make_graph(spk_case_feed_forward, SPK_TYPE_F32, 0);
    graph->node_list[2] = graph->node_list[1];
    ASSERT_FAILS(spk_validate_graph(&graph->graph, &error), SPK_ERROR_ARGUMENT, "written twice");
    graph->node_list[0] = graph->node_list[1];
    ASSERT_FAILS(spk_validate_graph(&graph->graph, &error), SPK_ERROR_ARGUMENT,
                 "node 0: temporary");

    graph = make_graph(spk_case_feed_forward, SPK_TYPE_F32, 0);
    spk_tensor stranger = *graph->nodes[0].inputs[0];
    graph->nodes[0].inputs[0] = &stranger;
    ASSERT_FAILS(spk_validate_graph(&graph->graph, &error), SPK_ERROR_ARGUMENT, "not in the graph");
}
END_TEST

START_TEST(a_submit_keeps_to_the_fewest_rows_of_each_extent) {
    spk_trial_graph *graph = make_graph(spk_case_last_layer, 0, 0);
    graph->tensors[1].rows = 14;
    graph->graph.max_generation_tokens = 4;
    spk_limits limits = spk_graph_limits(&graph->graph);
    const uint32_t cases[][5] = {/* valid, phase, tokens, sequences, outputs */
                                 {1, 0, 14, 1, 12}, {0, 0, 15, 1, 0}, {0, 0, 14, 1, 13},
                                 {0, 0, 0, 1, 0},   {0, 0, 2, 2, 0},  {1, 1, 4, 4, 4},
                                 {0, 1, 5, 1, 1},   {0, 1, 2, 3, 1},  {0, 1, 2, 0, 1},
                                 {0, 1, 2, 1, 3},   {0, 2, 1, 1, 1}};
    for (size_t index = 0; index < SPK_COUNT(cases); index++) {
        const uint32_t *each = cases[index];
        spk_submit submit = {.size = sizeof submit,
                             .phase = each[1],
                             .token_count = each[2],
                             .sequence_count = each[3],
                             .output_count = each[4]};
        ck_assert_msg((spk_validate_submit(&submit, &limits, &error) == SPK_OK) == each[0],
                      "case %zu", index);
    }
}
END_TEST

/* Validates a prompt of these pieces, as a device with the feature does. */
static spk_status validate_pieces(const uint32_t lengths[2], uint32_t claimed, uint32_t outputs) {
    spk_trial_graph *graph = make_graph(spk_case_window_attention, SPK_TYPE_F16, 1);
    const spk_node *node = graph->nodes;
    static int32_t positions[600], table_rows[600], pages[4096];
    spk_submit submit = {.size = sizeof submit, .sequence_count = claimed, .output_count = outputs};
    for (int32_t piece = 0; piece < 2; piece++) {
        for (int32_t i = 0; i < (int32_t)lengths[piece]; i++) {
            positions[submit.token_count] = i;
            table_rows[submit.token_count++] = piece;
        }
    }
    void *data[SPK_TRIAL_OPERANDS] = {0};
    data[node->inputs[3]->index] = positions;
    data[node->inputs[4]->index] = table_rows;
    data[node->inputs[5]->index] = pages;
    spk_limits limits = {.tokens = 600, .generation_tokens = 80, .sequences = 3, .outputs = 8};
    ck_assert_int_eq(spk_validate_submit(&submit, &limits, &error), SPK_ERROR_ARGUMENT);
    SPK_TRY(spk_validate_submit_with(&submit, &limits, SPK_FEATURE_PIECES, &error));
    return spk_validate_indices(node, &submit, data, &error);
}

START_TEST(a_prompts_pieces_are_all_of_one_class) {
    ASSERT_OK(validate_pieces((uint32_t[]){64, 64}, 2, 2));
    ASSERT_OK(validate_pieces((uint32_t[]){63, 17}, 2, 0));
    ASSERT_FAILS(validate_pieces((uint32_t[]){63, 18}, 2, 0), SPK_ERROR_ARGUMENT, "81 tokens");
    ASSERT_FAILS(validate_pieces((uint32_t[]){65, 63}, 2, 0), SPK_ERROR_ARGUMENT, "all have fewer");
    ASSERT_FAILS(validate_pieces((uint32_t[]){64, 1}, 2, 0), SPK_ERROR_ARGUMENT, "all have fewer");
    ASSERT_OK(validate_pieces((uint32_t[]){64, 256}, 2, 0));
    ASSERT_FAILS(validate_pieces((uint32_t[]){256, 257}, 2, 0), SPK_ERROR_ARGUMENT, "than 256");
    ASSERT_FAILS(validate_pieces((uint32_t[]){5, 5}, 3, 0), SPK_ERROR_ARGUMENT, "2 pieces");
    ASSERT_FAILS(validate_pieces((uint32_t[]){64, 64}, 2, 3), SPK_ERROR_ARGUMENT, "3 outputs");
}
END_TEST

START_TEST(a_copy_outlives_its_original) {
    spk_trial_graph *graph = make_graph(spk_case_hybrid_layer, 0, 0);
    graph->nodes[0].size += 8; /* as from a newer host */
    spk_graph *copy = NULL;
    ASSERT_OK(spk_graph_copy(&graph->graph, &copy, &error));
    uint32_t node_count = trial.node_count;
    memset(&instance, 0, sizeof instance);
    memset(&trial, 0, sizeof trial);
    ASSERT_OK(spk_validate_graph(copy, &error));
    ck_assert_uint_eq(copy->node_count, node_count);
    ck_assert_uint_eq(copy->nodes[0]->size, sizeof(spk_node));
    ck_assert_str_eq(copy->nodes[0]->inputs[0]->name, "input.0");
    free(copy);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, every_operand_of_every_op_is_checked);
    tcase_add_test(tests, what_a_newer_host_adds_is_unsupported);
    tcase_add_test(tests, an_addition_needs_its_own_feature_and_no_other);
    tcase_add_test(tests, a_weight_type_after_1_0_needs_its_feature_in_a_tensor_and_in_a_node);
    tcase_add_test(tests, made_indices_fit_only_a_reader_with_as_many_choices);
    tcase_add_test(tests, parameters_that_kernels_divide_by_are_checked);
    tcase_add_test(tests, a_tensor_has_whole_blocks_and_a_size_that_fits);
    tcase_add_test(tests, a_matrix_is_uploaded_in_whole_pieces_of_one_plane);
    tcase_add_test(tests, a_temporary_is_written_once_before_it_is_read);
    tcase_add_test(tests, a_submit_keeps_to_the_fewest_rows_of_each_extent);
    tcase_add_test(tests, a_prompts_pieces_are_all_of_one_class);
    tcase_add_test(tests, a_copy_outlives_its_original);
}
