/* The kernels' limits, and their needs. */
#include "support.h"

#include "borrow.h"

#include "../kernels/chunks.h"
#include "../kernels/compression.h"
#include "../kernels/encoders.h"
#include "../kernels/int8.h"
#include "../kernels/routing.h"
#include "../kernels/sinkhorn.h"
#include "support/format.h"
#include "support/sized.h"
#include "support/validate.h"

#include <string.h>

/* These keep launch grids, and indices within a tensor of activations, in range. */
#define MAX_GRID 65535U
#define MAX_COLUMNS (1U << 22)
/* An indexer scores as many tokens at a time as fit this, which stays in L2. */
#define GRADE_BYTES (16U << 20)
/* F16 keys, padded to 16 bytes, then fit the buffer of F32 that the contract sizes. */
#define LEAST_INDEX_WIDTH 4U
#define LEAST_INT8_SIDE 512U
#define MOST_INT8_SIDE 65536U

static uint64_t aligned(uint64_t bytes) {
    return (bytes + CUDA_ALIGNMENT - 1) / CUDA_ALIGNMENT * CUDA_ALIGNMENT;
}

uint64_t cuda_operand_bytes(const spk_tensor *tensor, uint32_t columns) {
    uint64_t steps = (columns + CUDA_STEP_COLUMNS - 1) / CUDA_STEP_COLUMNS;
    uint64_t rows = (uint64_t)tensor->rows * (tensor->columns / columns);
    return (rows + 7) / 8 * 8 * steps * CUDA_STEP_COLUMNS * 2;
}

uint64_t cuda_fp4_bytes(const spk_device *device, const spk_node *matmul) {
    const spk_tensor *weight = matmul->inputs[0];
    bool allowed = matmul->op == SPK_OP_MATMUL ? matmul->parameters.matmul.fp4_inputs
                                               : matmul->parameters.expert_matmul.fp4_inputs;
    if (!device->queue.fp4 || weight->type != SPK_TYPE_NVFP4 || !allowed) {
        return 0;
    }
    const spk_tensor *x = matmul->inputs[1];
    uint64_t rows = (uint64_t)x->rows * (x->columns / weight->columns);
    uint64_t strides = (weight->columns + 2 * CUDA_STEP_COLUMNS - 1) / (2 * CUDA_STEP_COLUMNS);
    return (rows + 7) / 8 * 8 * (strides * CUDA_FP4_STRIDE_BYTES + sizeof(float));
}

/* Small matrices would gain nothing. The upper limit leaves out output layers, and keeps sums
 * within 32 bits. */
bool cuda_takes_int8(const spk_device *device, uint32_t type, uint32_t rows, uint32_t columns) {
    bool quantized = spk_format_of(type)->block_elements > 1;
    return device->queue.int8 && quantized && rows >= LEAST_INT8_SIDE && rows <= MOST_INT8_SIDE &&
           columns >= LEAST_INT8_SIDE && columns <= MOST_INT8_SIDE;
}

uint64_t cuda_int8_bytes(const spk_device *device, const spk_node *node) {
    const spk_tensor *weight = node->inputs[0];
    return node->op == SPK_OP_MATMUL && node->outputs[0]->rows > SPK_SHORT_PIECE_TOKENS &&
                   cuda_takes_int8(device, weight->type, weight->rows, weight->columns)
               ? cuda_rounded_bytes(weight->rows, weight->columns)
               : 0;
}

/* Enough for one long sequence to fill the GPU. */
uint32_t cuda_attention_splits(const spk_device *device, const spk_node *node) {
    const spk_tensor *cache = node->inputs[6];
    uint32_t splits =
        (cuda_cached_width(cache) > 256 ? 2 : 3) * device->queue.multiprocessors / cache->rows;
    if (cache->role == SPK_ROLE_LATENT_CACHE) { /* its many heads take a block for each 16 */
        splits /= (node->inputs[0]->columns / cache->columns / cache->rows + 15) / 16;
    }
    return splits < 4 ? 4 : splits > CUDA_MAX_SPLITS ? CUDA_MAX_SPLITS : splits;
}

/* None unless a recurrence has the sizes that the chunked kernels take. */
static cuda_node_scratch scratch_of_chunks(const spk_node *node) {
    const spk_tensor *y = node->outputs[0];
    uint64_t heads = node->inputs[7]->rows;
    uint64_t value_width = y->columns / heads;
    if (value_width % CUDA_DELTA_COLUMNS != 0 ||
        node->inputs[7]->columns != value_width * CUDA_MAX_KEY_WIDTH) {
        return (cuda_node_scratch){0, 0};
    }
    uint64_t key_heads = (node->inputs[0]->columns - y->columns) / 2 / CUDA_MAX_KEY_WIDTH;
    cuda_node_scratch each = {key_heads * CUDA_DELTA_KEY_BYTES, heads * CUDA_DELTA_VALUE_BYTES};
    if (node->op == SPK_OP_SCAN) {
        each = (cuda_node_scratch){key_heads * CUDA_SCAN_KEY_BYTES, heads * CUDA_SCAN_VALUE_BYTES};
    } else if (node->parameters.delta_rule.per_channel) {
        each =
            (cuda_node_scratch){heads * CUDA_CHANNEL_KEY_BYTES, heads * CUDA_CHANNEL_VALUE_BYTES};
    }
    /* Each piece of a prompt begins a chunk of its own. */
    uint64_t chunks =
        (y->rows + CUDA_DELTA_CHUNK - 1) / CUDA_DELTA_CHUNK + y->rows / SPK_PAGE_TOKENS;
    return (cuda_node_scratch){aligned(chunks * each.first), aligned(chunks * each.second)};
}

cuda_node_scratch cuda_scratch_of(const spk_device *device, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    uint64_t rows = node->outputs[0]->rows;
    if (node->op == SPK_OP_ATTENTION) {
        uint64_t heads = in[0]->columns / in[6]->columns;
        uint64_t width = cuda_cached_width(in[6]);
        uint64_t batch = rows < CUDA_ATTENTION_TOKENS ? rows : CUDA_ATTENTION_TOKENS;
        return (cuda_node_scratch){
            aligned(rows * heads * width * 2),
            aligned(batch * heads * cuda_attention_splits(device, node) * (width + 4) * 4)};
    }
    if (node->op == SPK_OP_COMPRESSED_ATTENTION) {
        uint64_t heads = in[7]->columns;
        uint64_t batch = rows < CUDA_ATTENTION_TOKENS ? rows : CUDA_ATTENTION_TOKENS;
        return (cuda_node_scratch){
            aligned(rows * heads * CUDA_COMPRESSED_WIDTH * 2),
            aligned(batch * heads * CUDA_COMPRESSED_SPLITS * CUDA_COMPRESSED_PARTIAL * 4)};
    }
    if (node->op == SPK_OP_SELECT_BLOCKS) {
        uint64_t token_bytes = (uint64_t)in[5]->columns * in[6]->rows * sizeof(uint32_t);
        uint64_t batch = GRADE_BYTES / token_bytes + 1;
        return (cuda_node_scratch){
            aligned(rows * (in[0]->columns / in[6]->columns) * CUDA_MAX_INDEX_WIDTH * 2),
            aligned((batch < rows ? batch : rows) * token_bytes)};
    }
    if (node->op == SPK_OP_EXPERT_MATMUL) {
        uint64_t choices = rows * spk_planes_used(node);
        return (cuda_node_scratch){
            aligned((in[2] ? 1 : 2) * choices * sizeof(uint32_t)),
            aligned(cuda_batch_limit((uint32_t)choices, in[0]->planes, CUDA_LEAST_BATCH) *
                    sizeof(cuda_batch))};
    }
    if (node->op == SPK_OP_DELTA_RULE || node->op == SPK_OP_SCAN) {
        return scratch_of_chunks(node);
    }
    if (node->op == SPK_OP_FULL_ATTENTION) {
        uint32_t width = node->parameters.full_attention.head_width;
        return (cuda_node_scratch){
            aligned(3 * rows * (in[0]->columns / width) * cuda_full_head(width) * sizeof(uint16_t)),
            0};
    }
    if (node->op == SPK_OP_TOP_K) {
        uint64_t slices = (in[0]->columns + CUDA_SLICE_COLUMNS - 1) / CUDA_SLICE_COLUMNS;
        return (cuda_node_scratch){aligned(rows * slices * CUDA_SLICE_BYTES), 0};
    }
    return (cuda_node_scratch){0, 0};
}

static spk_status hold_to(uint64_t count, uint64_t limit, const char *what, const spk_node *node,
                          spk_error *error) {
    if (count > limit) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s of %s has %llu %s; CUDA takes up to %llu.", spk_op_name(node->op),
                        node->outputs[0]->name, (unsigned long long)count, what,
                        (unsigned long long)limit);
    }
    return SPK_OK;
}

/* Of the kinds of attention, and of an indexer. */
static spk_status check_heads(const spk_node *node, spk_error *error) {
    const spk_tensor *const *in = node->inputs;
    const spk_tensor *result = node->outputs[0];
    switch (node->op) {
    case SPK_OP_ATTENTION:
        if (in[9] && (in[6]->role != SPK_ROLE_KV_CACHE ||
                      (cuda_cached_width(in[6]) != 64 && cuda_cached_width(in[6]) != 256))) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "%s looks ahead, for which CUDA takes a KV cache with heads of up to "
                            "64, or of 129 to 256.",
                            result->name);
        }
        return hold_to(result->columns / in[6]->columns, MAX_GRID, "heads", node, error);
    case SPK_OP_COMPRESSED_ATTENTION:
        if (in[1]->columns % CUDA_COMPRESSED_PIECE != 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "%s has heads of %u; CUDA takes multiples of %u.", in[6]->name,
                            in[1]->columns, CUDA_COMPRESSED_PIECE);
        }
        SPK_TRY(hold_to(in[7]->columns, MAX_GRID, "heads", node, error));
        return hold_to(in[1]->columns, CUDA_COMPRESSED_WIDTH, "elements in a head", node, error);
    case SPK_OP_FULL_ATTENTION:
        SPK_TRY(hold_to(result->columns / node->parameters.full_attention.head_width, MAX_GRID,
                        "heads", node, error));
        return node->parameters.full_attention.head_width % 2 == 0
                   ? hold_to(node->parameters.full_attention.head_width, CUDA_MAX_FULL_HEAD,
                             "elements in a head", node, error)
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "%s has heads of an odd width; CUDA takes even ones.", result->name);
    default:
        if (in[6]->columns < LEAST_INDEX_WIDTH) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "%s has keys of %u; CUDA takes %u or more.", in[6]->name,
                            in[6]->columns, LEAST_INDEX_WIDTH);
        }
        SPK_TRY(hold_to(in[0]->columns / in[6]->columns, MAX_GRID, "heads", node, error));
        return hold_to(in[6]->columns, CUDA_MAX_INDEX_WIDTH, "elements in a key", node, error);
    }
}

static spk_status check_limits(const spk_node *node, spk_error *error) {
    const spk_tensor *const *in = node->inputs;
    const spk_tensor *result = node->outputs[0];
    SPK_TRY(hold_to(result->rows, MAX_GRID, "rows", node, error));
    SPK_TRY(hold_to(result->columns, MAX_COLUMNS, "columns", node, error));
    SPK_TRY(hold_to((uint64_t)result->rows * result->columns, UINT32_MAX, "elements", node, error));
    switch (node->op) {
    case SPK_OP_RMS_NORM:
        return hold_to(result->columns / cuda_norm_width(node), MAX_GRID, "runs", node, error);
    case SPK_OP_ATTENTION:
    case SPK_OP_COMPRESSED_ATTENTION:
    case SPK_OP_FULL_ATTENTION:
    case SPK_OP_SELECT_BLOCKS:
        return check_heads(node, error);
    case SPK_OP_TOP_K:
        return hold_to(in[0]->columns, MAX_COLUMNS, "logits", node, error);
    case SPK_OP_ROUTE:
        SPK_TRY(
            hold_to(node->parameters.route.groups, CUDA_MAX_EXPERT_GROUPS, "groups", node, error));
        return hold_to(in[0]->columns, CUDA_MAX_EXPERTS, "experts", node, error);
    case SPK_OP_EXPERT_MATMUL:
        SPK_TRY(hold_to(cuda_operand_bytes(in[1], in[0]->columns), 1ULL << 35,
                        "bytes of activations", node, error));
        return hold_to((uint64_t)result->rows * spk_planes_used(node), MAX_COLUMNS, "choices", node,
                       error);
    case SPK_OP_CONVOLUTION:
    case SPK_OP_GATED_POOL:
        SPK_TRY(hold_to(in[5] ? in[5]->columns : 0, CUDA_MAX_REPLAYS, "replays", node, error));
        return hold_to(in[4]->rows, MAX_GRID, "rows of state", node, error);
    case SPK_OP_WRITE_STREAMS:
        return hold_to(in[0]->columns, CUDA_MAX_STREAM_WIDTH, "elements in a stream", node, error);
    case SPK_OP_COLLAPSE_STREAMS:
        SPK_TRY(
            hold_to(result->columns, CUDA_MAX_STREAM_WIDTH, "elements in a stream", node, error));
        return hold_to(in[0]->columns / result->columns, CUDA_MAX_MIXED_STREAMS, "streams", node,
                       error);
    case SPK_OP_MIX_STREAMS:
        return hold_to(result->columns / in[0]->columns, CUDA_MAX_MIXED_STREAMS, "streams", node,
                       error);
    case SPK_OP_TAIL_ROPE:
        return SPK_OK;
    case SPK_OP_COMPRESS:
        return hold_to(result->columns, CUDA_COMPRESSED_WIDTH, "elements in a head", node, error);
    case SPK_OP_HASH_ROUTE:
        return hold_to(result->columns, CUDA_MAX_HASHED_EXPERTS, "experts in use", node, error);
    case SPK_OP_MATCH_STREAMS:
        return hold_to(result->columns, INT16_MAX, "streams", node, error);
    case SPK_OP_DELTA_RULE:
        SPK_TRY(hold_to(in[8] ? in[8]->columns : 0, CUDA_MAX_REPLAYS, "replays", node, error));
        SPK_TRY(hold_to(in[7]->rows, MAX_GRID, "heads", node, error));
        return hold_to(node->parameters.delta_rule.key_width, CUDA_MAX_KEY_WIDTH,
                       "elements in a key", node, error);
    case SPK_OP_MEAN_SQUARES:
    case SPK_OP_NORM_BY:
        SPK_TRY(hold_to(in[0]->columns, MAX_COLUMNS, "columns of queries", node, error));
        return hold_to(in[1]->columns, MAX_COLUMNS, "columns of keys", node, error);
    case SPK_OP_SCAN:
        if (cuda_scan_size(node) % 4 != 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "%s has keys of %u; CUDA takes multiples of 4.", in[7]->name,
                            cuda_scan_size(node));
        }
        SPK_TRY(hold_to(in[8] ? in[8]->columns : 0, CUDA_MAX_REPLAYS, "replays", node, error));
        SPK_TRY(hold_to(in[7]->rows, MAX_GRID, "heads", node, error));
        return hold_to(cuda_scan_size(node), CUDA_MAX_SCAN_SIZE, "elements in a key", node, error);
    case SPK_OP_LAYER_NORM:
    case SPK_OP_GELU:
    case SPK_OP_JOIN_ROWS:
    case SPK_OP_REPLACE_ROWS:
    case SPK_OP_CLAMP:
    case SPK_OP_SUM_ROWS:
        return SPK_OK;
    default: /* the contract may have grown since these kernels were written */
        return node->op <= SPK_OP_BLOCK_CONVOLUTION
                   ? SPK_OK
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED, "CUDA has no kernel for %s.",
                              spk_op_name(node->op));
    }
}

spk_status cuda_supports(spk_device *device, const spk_node *node, spk_support *support,
                         spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_node_with(node, CUDA_FEATURES, error));
    SPK_TRY(check_limits(node, error));
    spk_support full = {.size = sizeof full};
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        if (!input || input->role == SPK_ROLE_TEMPORARY) {
            continue;
        }
        SPK_TRY(cuda_check_layout(input, error));
        full.input_bytes[place] = cuda_buffer_bytes(input);
        if (input->role == SPK_ROLE_BORROWED) {
            full.scratch_bytes += CUDA_FETCHED_WEIGHTS * cuda_spare_bytes(node, 0);
        }
    }
    cuda_node_scratch scratch = cuda_scratch_of(device, node);
    full.scratch_bytes += scratch.first + scratch.second;
    if (node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL) {
        full.scratch_bytes += cuda_operand_bytes(node->inputs[1], node->inputs[0]->columns) +
                              cuda_fp4_bytes(device, node);
    }
    if (cuda_int8_bytes(device, node) > 0) { /* it shares a step with up to as much again */
        full.scratch_bytes += 2 * cuda_int8_bytes(device, node) +
                              cuda_rounded_bytes(node->inputs[1]->rows, node->inputs[1]->columns);
    }
    spk_sized_copy(support, &full);
    return SPK_OK;
}
