/* Validation of tensors, graphs, submits and ranges. That of nodes is in validate_node.c. */
#include "support/validate.h"

#include "support/fail.h"
#include "support/format.h"
#include "support/sized.h"

#include <sparkplug/plugin.h>

#include <inttypes.h>
#include <stdlib.h>

#define MALFORMED(...) spk_fail(error, SPK_ERROR_ARGUMENT, __VA_ARGS__)
#define UNKNOWN(...) spk_fail(error, SPK_ERROR_UNSUPPORTED, __VA_ARGS__)

static bool role_takes(uint32_t role, const spk_format *format) {
    switch (role) {
    case SPK_ROLE_TEMPORARY:
    case SPK_ROLE_EXCHANGE:
        return format->type == SPK_TYPE_F32 || format->type == SPK_TYPE_I32;
    case SPK_ROLE_MATRIX:
    case SPK_ROLE_BORROWED:
        return format->decode != NULL;
    case SPK_ROLE_KV_CACHE:
    case SPK_ROLE_LATENT_CACHE:
        return format->type == SPK_TYPE_F16 || format->type == SPK_TYPE_I8;
    case SPK_ROLE_STATE:
        return format->type == SPK_TYPE_F32 || format->type == SPK_TYPE_F16;
    default:
        return format->type == SPK_TYPE_F32;
    }
}

static spk_status check_shape(const spk_tensor *tensor, const spk_format *format,
                              spk_error *error) {
    const char *name = tensor->name;
    bool is_rows = tensor->role == SPK_ROLE_TEMPORARY || tensor->role == SPK_ROLE_EXCHANGE;
    if (tensor->columns == 0 || tensor->rows == 0 || tensor->planes == 0) {
        return MALFORMED("tensor %s is empty.", name);
    }
    if (tensor->columns % format->block_elements != 0) {
        return MALFORMED("tensor %s has %u columns, but %s comes in blocks of %u.", name,
                         tensor->columns, format->name, format->block_elements);
    }
    if (!is_rows && tensor->extent != SPK_EXTENT_FIXED) {
        return MALFORMED("tensor %s must have a fixed extent in its role.", name);
    }
    if ((is_rows || tensor->role == SPK_ROLE_CONSTANT) && tensor->planes != 1) {
        return MALFORMED("tensor %s must have one plane in its role.", name);
    }
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    if (spk_cached_vectors(tensor->role)) {
        row_bytes *= 2 * SPK_PAGE_TOKENS;
    }
    if ((uint64_t)tensor->rows * tensor->planes > INT64_MAX / row_bytes) {
        return MALFORMED("tensor %s exceeds 2^63 bytes.", name);
    }
    return SPK_OK;
}

spk_status spk_validate_tensor_with(const spk_tensor *tensor, uint64_t features, spk_error *error) {
    if (!tensor || tensor->size < SPK_TENSOR_SIZE_1_0 || !tensor->name) {
        return MALFORMED("a tensor is missing, or lacks its size or its name.");
    }
    if (spk_sets_unknown_field(tensor, SPK_TENSOR_SIZE_1_0)) {
        return UNKNOWN("tensor %s sets an unknown field.", tensor->name);
    }
    const spk_format *format = spk_format_of(tensor->type);
    if (!format) {
        return UNKNOWN("tensor %s has the unknown type %u.", tensor->name, tensor->type);
    }
    uint64_t lacking = spk_tensor_features(tensor) & ~features;
    if (lacking) {
        return UNKNOWN("the plugin does not know %s, which tensor %s has. Use a newer build of it.",
                       spk_feature_name(lacking), tensor->name);
    }
    if (tensor->role > SPK_ROLE_LATENT_CACHE) {
        return UNKNOWN("tensor %s has the unknown role %u.", tensor->name, tensor->role);
    }
    if (tensor->extent > SPK_EXTENT_OUTPUTS) {
        return UNKNOWN("tensor %s has the unknown extent %u.", tensor->name, tensor->extent);
    }
    if (!role_takes(tensor->role, format)) {
        return UNKNOWN("tensor %s cannot be %s in its role.", tensor->name, format->name);
    }
    return check_shape(tensor, format, error);
}

spk_status spk_validate_tensor(const spk_tensor *tensor, spk_error *error) {
    return spk_validate_tensor_with(tensor, 0, error);
}

spk_status spk_validate_binding(const spk_tensor *tensor, const spk_tensor *own, spk_error *error) {
    bool plain = tensor->role == SPK_ROLE_EXCHANGE || tensor->role == SPK_ROLE_CONSTANT;
    bool fits = plain ? spk_plain_bytes(tensor) <= spk_plain_bytes(own)
                      : tensor->type == own->type && tensor->columns == own->columns &&
                            tensor->rows == own->rows && tensor->planes == own->planes;
    if (tensor->role != own->role || !fits) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "%s names a buffer that was made for %s, of another role or shape.",
                        tensor->name, own->name);
    }
    return SPK_OK;
}

static spk_status check_list(const spk_graph *graph, uint64_t features, spk_error *error) {
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *tensor = graph->tensors[index];
        SPK_TRY(spk_validate_tensor_with(tensor, features, error));
        if (tensor->index != index) {
            return MALFORMED("tensor %s has index %u, but is listed at %u.", tensor->name,
                             tensor->index, index);
        }
        if (tensor->role != SPK_ROLE_TEMPORARY && !tensor->buffer) {
            return MALFORMED("tensor %s has no buffer.", tensor->name);
        }
        if (tensor->role == SPK_ROLE_TEMPORARY && tensor->buffer) {
            return MALFORMED("tensor %s is temporary, but has a buffer.", tensor->name);
        }
    }
    return SPK_OK;
}

static spk_status check_use(const spk_graph *graph, const spk_tensor *tensor, bool writes,
                            bool *written, spk_error *error) {
    if (!tensor) {
        return SPK_OK;
    }
    if (tensor->index >= graph->tensor_count || graph->tensors[tensor->index] != tensor) {
        return MALFORMED("tensor %s is not in the graph's list.", tensor->name);
    }
    if (tensor->role == SPK_ROLE_TEMPORARY && written[tensor->index] == writes) {
        return MALFORMED("temporary %s is %s.", tensor->name,
                         writes ? "written twice" : "read before it is written");
    }
    written[tensor->index] |= writes;
    return SPK_OK;
}

static spk_status check_step(const spk_graph *graph, const spk_node *node, uint64_t features,
                             bool *written, spk_error *error) {
    SPK_TRY(spk_validate_node_with(node, features, error));
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        SPK_TRY(check_use(graph, node->inputs[place], false, written, error));
    }
    for (int place = 0; place < SPK_MAX_OUTPUTS; place++) {
        SPK_TRY(check_use(graph, node->outputs[place], true, written, error));
    }
    return SPK_OK;
}

spk_status spk_validate_graph(const spk_graph *graph, spk_error *error) {
    return spk_validate_graph_with(graph, 0, error);
}

spk_status spk_validate_graph_with(const spk_graph *graph, uint64_t features, spk_error *error) {
    if (!graph || graph->size < SPK_GRAPH_SIZE_1_0) {
        return MALFORMED("the graph is missing, or lacks its size.");
    }
    if (spk_sets_unknown_field(graph, SPK_GRAPH_SIZE_1_0)) {
        return UNKNOWN("the graph sets an unknown field.");
    }
    if (graph->node_count == 0 || graph->tensor_count == 0 || !graph->nodes || !graph->tensors) {
        return MALFORMED("the graph is empty.");
    }
    SPK_TRY(check_list(graph, features, error));
    bool *written = calloc(graph->tensor_count, sizeof *written);
    if (!written) {
        return spk_fail_memory(error, "checking a graph");
    }
    spk_status status = SPK_OK;
    for (uint32_t step = 0; step < graph->node_count && status == SPK_OK; step++) {
        status = check_step(graph, graph->nodes[step], features, written, error);
        if (status != SPK_OK) {
            spk_error_prefix(error, "node %u: ", step);
        }
    }
    free(written);
    return status;
}

spk_status spk_validate_reductions(const spk_graph *graph, uint64_t capacity, spk_error *error) {
    for (uint32_t step = 0; step < graph->node_count; step++) {
        const spk_tensor *result = graph->nodes[step]->outputs[0];
        if (graph->nodes[step]->op != SPK_OP_ALL_REDUCE) {
            continue;
        }
        if (capacity == 0) {
            return MALFORMED("node %u is an all_reduce, which only a group's rank can run.", step);
        }
        if ((uint64_t)result->rows * result->columns > capacity) {
            return MALFORMED("node %u reduces %u rows of %u floats, and the group takes %" PRIu64
                             " at most.",
                             step, result->rows, result->columns, capacity);
        }
    }
    return SPK_OK;
}

static uint32_t least(uint32_t one, uint32_t other) {
    return one < other ? one : other;
}

spk_limits spk_graph_limits(const spk_graph *graph) {
    uint32_t rows[SPK_EXTENT_OUTPUTS + 1] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *tensor = graph->tensors[index];
        rows[tensor->extent] = least(rows[tensor->extent], tensor->rows);
    }
    uint32_t tokens = rows[SPK_EXTENT_TOKENS];
    return (spk_limits){.tokens = tokens,
                        .generation_tokens = least(tokens, graph->max_generation_tokens),
                        .sequences = least(tokens, rows[SPK_EXTENT_SEQUENCES]),
                        .outputs = least(tokens, rows[SPK_EXTENT_OUTPUTS])};
}

static spk_status check_count(const char *what, uint32_t count, uint32_t lowest, uint32_t highest,
                              spk_error *error) {
    if (count < lowest || count > highest) {
        return MALFORMED("the submit has %u %s, where %u to %u are possible.", count, what, lowest,
                         highest);
    }
    return SPK_OK;
}

static spk_status check_transfers(const spk_transfer *transfers, uint32_t count, spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        if (!transfers || !transfers[index].buffer ||
            (!transfers[index].host && transfers[index].length > 0)) {
            return MALFORMED("a transfer of the submit lacks its buffer or its host memory.");
        }
    }
    return SPK_OK;
}

spk_status spk_validate_submit(const spk_submit *submit, const spk_limits *limits,
                               spk_error *error) {
    return spk_validate_submit_with(submit, limits, 0, error);
}

spk_status spk_validate_submit_with(const spk_submit *submit, const spk_limits *limits,
                                    uint64_t features, spk_error *error) {
    if (!submit || submit->size < SPK_SUBMIT_SIZE_1_0) {
        return MALFORMED("the submit is missing, or lacks its size.");
    }
    if (spk_sets_unknown_field(submit, SPK_SUBMIT_SIZE_1_0)) {
        return UNKNOWN("the submit sets an unknown field.");
    }
    if (submit->phase > SPK_PHASE_GENERATION) {
        return UNKNOWN("the submit has the unknown phase %u.", submit->phase);
    }
    bool prompt = submit->phase == SPK_PHASE_PROMPT;
    uint32_t tokens = submit->token_count;
    bool shared = prompt && submit->sequence_count > 1 && (features & SPK_FEATURE_PIECES);
    bool large = shared ? spk_has_long_pieces(submit) : prompt;
    SPK_TRY(check_count("tokens", tokens, 1, large ? limits->tokens : limits->generation_tokens,
                        error));
    SPK_TRY(check_count("sequences", submit->sequence_count, 1,
                        prompt && !shared ? 1 : least(tokens, limits->sequences), error));
    SPK_TRY(check_count("outputs", submit->output_count, 0,
                        least(shared ? submit->sequence_count : tokens, limits->outputs), error));
    SPK_TRY(check_transfers(submit->writes, submit->write_count, error));
    return check_transfers(submit->reads, submit->read_count, error);
}

static spk_status check_bounds(const spk_tensor *tensor, uint64_t offset, uint64_t length,
                               spk_error *error) {
    uint64_t bytes = spk_plain_bytes(tensor);
    if (offset > bytes || length > bytes - offset) {
        return MALFORMED("%" PRIu64 " bytes at %" PRIu64
                         " lie outside tensor %s, which has %" PRIu64 ".",
                         length, offset, tensor->name, bytes);
    }
    if (tensor->role != SPK_ROLE_MATRIX && (offset % 4 != 0 || length % 4 != 0)) {
        return MALFORMED("a range of tensor %s is not in multiples of 4 bytes.", tensor->name);
    }
    return SPK_OK;
}

spk_status spk_validate_upload(const spk_tensor *tensor, uint64_t offset, uint64_t length,
                               spk_error *error) {
    if (tensor->role != SPK_ROLE_EXCHANGE && tensor->role != SPK_ROLE_CONSTANT &&
        tensor->role != SPK_ROLE_MATRIX) {
        return MALFORMED("tensor %s takes no upload in its role.", tensor->name);
    }
    SPK_TRY(check_bounds(tensor, offset, length, error));
    if (tensor->role != SPK_ROLE_MATRIX) {
        return SPK_OK;
    }
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint64_t plane_bytes = row_bytes * tensor->rows;
    uint64_t piece_bytes = row_bytes * SPK_UPLOAD_ROWS;
    uint64_t start = offset % plane_bytes;
    uint64_t end = start + length;
    if (start % piece_bytes != 0 || end > plane_bytes ||
        (end % piece_bytes != 0 && end != plane_bytes)) {
        return MALFORMED("a piece of matrix %s must lie in one plane, start at a multiple of %d "
                         "rows, and end at one or with the plane.",
                         tensor->name, SPK_UPLOAD_ROWS);
    }
    return SPK_OK;
}

spk_status spk_validate_exchange(const spk_tensor *tensor, uint64_t offset, uint64_t length,
                                 spk_error *error) {
    if (tensor->role != SPK_ROLE_EXCHANGE) {
        return MALFORMED("tensor %s is not an exchange buffer.", tensor->name);
    }
    return check_bounds(tensor, offset, length, error);
}

uint32_t spk_live_rows(const spk_tensor *tensor, const spk_submit *submit) {
    switch (tensor->extent) {
    case SPK_EXTENT_TOKENS:
        return submit->token_count;
    case SPK_EXTENT_SEQUENCES:
        return submit->sequence_count;
    case SPK_EXTENT_OUTPUTS:
        return submit->output_count;
    default:
        return tensor->rows;
    }
}

spk_status spk_validate_plane(const spk_tensor *tensor, uint32_t plane, spk_error *error) {
    if ((!spk_cached_vectors(tensor->role) && tensor->role != SPK_ROLE_STATE) ||
        plane >= tensor->planes) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s is no cache or state that has a plane %u.",
                        tensor->name, plane);
    }
    return SPK_OK;
}
