/* Lists a shape's tensors, and cuts each from a pool of random blocks. A device still gets a copy
 * of its own of every tensor, so it reads as many bytes as it would of the real model. */
#include "tools/sparkplug/report/shape_file.h"

#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "support/fail.h"
#include "support/format.h"
#include "tools/conformance/random.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALIGNMENT 32U
#define MOST_POOLS 32U
#define PERIOD                                                                                     \
    509U /* times ALIGNMENT blocks, after which a pool repeats; a prime, so rows do not */
#define DELTA_HEAD 128U
#define GGUF_UINT32 4U
#define GGUF_FLOAT32 6U
#define GGUF_STRING 8U

/* clang-format off */
const model_shape small_shape = {"small", "qwen35", 4, 256, 4, 2, 128, 512, 1024, false, 0, 0, 2, 1};
static const model_shape shapes[] = {
    {"qwen3-0.6b", "qwen3", 28, 1024, 16, 8, 128, 3072, 151936, true, 0, 0, 0, 0},
    {"qwen3-8b", "qwen3", 36, 4096, 32, 8, 128, 12288, 151936, false, 0, 0, 0, 0},
    {"qwen3-30b-a3b", "qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, false, 128, 8, 0, 0},
    {"qwen3.6-35b-a3b", "qwen35moe", 40, 2048, 16, 2, 256, 512, 248320, false, 256, 8, 32, 16},
    {"qwen3.6-27b", "qwen35", 64, 5120, 24, 4, 256, 17408, 248320, false, 0, 0, 48, 16},
};
/* clang-format on */

const model_shape *published_shape_at(size_t index) {
    return index < SPK_COUNT(shapes) ? &shapes[index] : NULL;
}

typedef struct pool {
    uint32_t type;
    float deviation;
    float mean; /* only for F32 */
    uint64_t bytes;
    uint64_t offset;
} pool;

typedef struct writer {
    const model_shape *shape;
    char prefix[16]; /* of the layer's tensors */
    spk_bytes keys;
    spk_bytes tensors;
    uint64_t key_count;
    uint64_t tensor_count;
    pool pools[MOST_POOLS];
    size_t pool_count;
} writer;

static void put_32(spk_bytes *out, uint32_t number) {
    spk_bytes_append(out, &number, sizeof number);
}

static void put_64(spk_bytes *out, uint64_t number) {
    spk_bytes_append(out, &number, sizeof number);
}

static void put_text(spk_bytes *out, const char *first, const char *second) {
    put_64(out, strlen(first) + strlen(second));
    spk_bytes_format(out, "%s%s", first, second);
}

static void add_count(writer *own, const char *key, uint32_t count) {
    own->key_count++;
    put_text(&own->keys, own->shape->architecture, key);
    put_32(&own->keys, GGUF_UINT32);
    put_32(&own->keys, count);
}

static void add_number(writer *own, const char *key, float number) {
    own->key_count++;
    put_text(&own->keys, own->shape->architecture, key);
    put_32(&own->keys, GGUF_FLOAT32);
    spk_bytes_append(&own->keys, &number, sizeof number);
}

static void add_keys(writer *own) {
    const model_shape *shape = own->shape;
    own->key_count++;
    put_text(&own->keys, "general.", "architecture");
    put_32(&own->keys, GGUF_STRING);
    put_text(&own->keys, shape->architecture, "");
    add_count(own, ".block_count", shape->layers);
    add_count(own, ".context_length", 32768);
    add_count(own, ".embedding_length", shape->width);
    add_count(own, ".feed_forward_length", shape->intermediate * SPK_MAX(shape->experts_used, 1));
    add_count(own, ".attention.head_count", shape->heads);
    add_count(own, ".attention.head_count_kv", shape->kv_heads);
    add_count(own, ".attention.key_length", shape->head_size);
    add_count(own, ".attention.value_length", shape->head_size);
    add_number(own, ".attention.layer_norm_rms_epsilon", 1e-6F);
    add_number(own, ".rope.freq_base", 1e6F);
    if (shape->experts) {
        add_count(own, ".expert_count", shape->experts);
        add_count(own, ".expert_used_count", shape->experts_used);
        add_count(own, ".expert_feed_forward_length", shape->intermediate);
    }
    if (shape->experts && shape->delta_heads) {
        add_count(own, ".expert_shared_feed_forward_length", shape->intermediate);
    }
    if (shape->delta_heads) {
        add_count(own, ".rope.dimension_count", shape->head_size / 4);
        add_count(own, ".full_attention_interval", 4);
        add_count(own, ".ssm.conv_kernel", 4);
        add_count(own, ".ssm.state_size", DELTA_HEAD);
        add_count(own, ".ssm.group_count", shape->delta_key_heads);
        add_count(own, ".ssm.time_step_rank", shape->delta_heads);
        add_count(own, ".ssm.inner_size", DELTA_HEAD * shape->delta_heads);
    }
}

/* The least that is both whole blocks and aligned. */
static uint64_t unit_of(const pool *kind) {
    return (uint64_t)spk_format_of(kind->type)->block_bytes * ALIGNMENT;
}

/* Rows and planes of 0 are left out of its rank. */
static void add_tensor(writer *own, const char *name, pool kind, uint32_t columns, uint32_t rows,
                       uint32_t planes) {
    pool *found = own->pools;
    while (found < own->pools + own->pool_count &&
           (found->type != kind.type || found->deviation != kind.deviation ||
            found->mean != kind.mean)) {
        found++;
    }
    if (found == own->pools + own->pool_count) {
        own->tensors.failed |= own->pool_count == MOST_POOLS;
        own->pool_count += own->pool_count < MOST_POOLS;
        *(found = &own->pools[own->pool_count - 1]) = kind;
    }
    uint64_t start = own->tensor_count++ * 97 % PERIOD * unit_of(found);
    uint64_t bytes = spk_row_bytes(kind.type, columns) * SPK_MAX(rows, 1) * SPK_MAX(planes, 1);
    found->bytes = SPK_MAX(found->bytes, start + bytes);
    const uint32_t sizes[] = {columns, rows, planes};
    uint32_t rank = planes ? 3 : rows ? 2 : 1;
    put_text(&own->tensors, own->prefix, name);
    put_32(&own->tensors, rank);
    for (uint32_t i = 0; i < rank; i++) {
        put_64(&own->tensors, sizes[i]);
    }
    put_32(&own->tensors, kind.type);
    put_64(&own->tensors, found->offset + start);
}

static void add_vector(writer *own, const char *name, uint32_t size, float mean) {
    add_tensor(own, name, (pool){.type = SPK_TYPE_F32, .deviation = fabsf(mean) / 10, .mean = mean},
               size, 0, 0);
}

/* What is added to the residual stream is small, so that it stays the token's own, and experts
 * are chosen evenly. */
static void add_matrix(writer *own, const char *name, uint32_t type, bool is_residual,
                       uint32_t columns, uint32_t rows, uint32_t planes) {
    float terms = (float)columns * (is_residual ? 2.0F * (float)own->shape->layers : 1);
    add_tensor(own, name, (pool){.type = type, .deviation = 1 / sqrtf(terms)}, columns, rows,
               planes);
}

static void add_attention(writer *own, uint32_t finer) {
    const model_shape *shape = own->shape;
    uint32_t width = shape->width;
    uint32_t queries = shape->heads * shape->head_size;
    uint32_t keys = shape->kv_heads * shape->head_size;
    add_matrix(own, "attn_q.weight", SPK_TYPE_Q4_K, false, width,
               queries << (shape->delta_heads > 0), 0);
    add_matrix(own, "attn_k.weight", SPK_TYPE_Q4_K, false, width, keys, 0);
    add_matrix(own, "attn_v.weight", finer, false, width, keys, 0);
    add_vector(own, "attn_q_norm.weight", shape->head_size, 1);
    add_vector(own, "attn_k_norm.weight", shape->head_size, 1);
    add_matrix(own, "attn_output.weight", SPK_TYPE_Q4_K, true, queries, width, 0);
}

static void add_delta_net(writer *own, uint32_t finer) {
    uint32_t width = own->shape->width;
    uint32_t heads = own->shape->delta_heads;
    uint32_t channels = DELTA_HEAD * (2 * own->shape->delta_key_heads + heads);
    add_matrix(own, "attn_qkv.weight", finer, false, width, channels, 0);
    add_matrix(own, "attn_gate.weight", SPK_TYPE_Q4_K, false, width, DELTA_HEAD * heads, 0);
    add_matrix(own, "ssm_conv1d.weight", SPK_TYPE_F32, false, 4, channels, 0);
    add_vector(own, "ssm_dt.bias", heads, -2);
    add_vector(own, "ssm_a", heads, -0.5F);
    add_matrix(own, "ssm_beta.weight", SPK_TYPE_Q4_K, false, width, heads, 0);
    add_matrix(own, "ssm_alpha.weight", SPK_TYPE_Q4_K, false, width, heads, 0);
    add_vector(own, "ssm_norm.weight", DELTA_HEAD, 1);
    add_matrix(own, "ssm_out.weight", SPK_TYPE_Q4_K, true, DELTA_HEAD * heads, width, 0);
}

static void add_mlp(writer *own, const char *ending, uint32_t finer, uint32_t planes) {
    uint32_t width = own->shape->width;
    uint32_t inner = own->shape->intermediate;
    char name[32];
    snprintf(name, sizeof name, "ffn_gate%s.weight", ending);
    add_matrix(own, name, SPK_TYPE_Q4_K, false, width, inner, planes);
    snprintf(name, sizeof name, "ffn_up%s.weight", ending);
    add_matrix(own, name, SPK_TYPE_Q4_K, false, width, inner, planes);
    snprintf(name, sizeof name, "ffn_down%s.weight", ending);
    add_matrix(own, name, finer, true, inner, width, planes);
}

static void add_layer(writer *own, uint32_t index) {
    const model_shape *shape = own->shape;
    uint32_t eighth = shape->layers / 8;
    bool is_finer = index < eighth || index >= 7 * shape->layers / 8 || (index - eighth) % 3 == 2;
    uint32_t finer = is_finer ? SPK_TYPE_Q6_K : SPK_TYPE_Q4_K;
    snprintf(own->prefix, sizeof own->prefix, "blk.%u.", index);
    add_vector(own, "attn_norm.weight", shape->width, 1);
    (shape->delta_heads && index % 4 < 3 ? add_delta_net : add_attention)(own, finer);
    add_vector(own, shape->delta_heads ? "post_attention_norm.weight" : "ffn_norm.weight",
               shape->width, 1);
    add_mlp(own, shape->experts ? "_exps" : "", finer, shape->experts);
    if (shape->experts) {
        add_matrix(own, "ffn_gate_inp.weight", SPK_TYPE_F32, false, shape->width, shape->experts,
                   0);
    }
    if (shape->experts && shape->delta_heads) {
        add_matrix(own, "ffn_gate_inp_shexp.weight", SPK_TYPE_F32, false, shape->width, 0, 0);
        add_mlp(own, "_shexp", finer, 0);
    }
}

static void list_tensors(writer *own) {
    const model_shape *shape = own->shape;
    own->prefix[0] = '\0';
    own->tensor_count = 0;
    spk_bytes_truncate(&own->tensors, 0);
    pool table = {.type = shape->is_tied ? SPK_TYPE_Q6_K : SPK_TYPE_Q4_K,
                  .deviation = shape->is_tied ? 0.03F : 0.5F};
    add_tensor(own, "token_embd.weight", table, shape->width, shape->vocabulary, 0);
    add_vector(own, "output_norm.weight", shape->width, 1);
    if (!shape->is_tied) {
        add_matrix(own, "output.weight", SPK_TYPE_Q6_K, false, shape->width, shape->vocabulary, 0);
    }
    for (uint32_t i = 0; i < shape->layers; i++) {
        add_layer(own, i);
    }
}

static uint64_t aligned(uint64_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static bool write_at(int descriptor, const void *data, uint64_t length, uint64_t offset) {
    errno = ENOSPC;
    return pwrite(descriptor, data, length, (off_t)offset) == (ssize_t)length;
}

static bool fill_pool(int descriptor, const pool *kind, uint64_t start) {
    const spk_format *format = spk_format_of(kind->type);
    uint64_t period = PERIOD * unit_of(kind);
    size_t count = (size_t)PERIOD * ALIGNMENT * format->block_elements;
    float *blocks = malloc(period);
    bool written = blocks != NULL;
    if (blocks) {
        spk_dice_weights(&(spk_dice){kind->offset + 1}, format, kind->deviation, blocks, count);
    }
    for (size_t i = 0; blocks && kind->mean != 0 && i < count; i++) {
        blocks[i] += kind->mean;
    }
    for (uint64_t at = 0; written && at < kind->bytes; at += period) {
        written = write_at(descriptor, blocks, SPK_MIN(period, kind->bytes - at),
                           start + kind->offset + at);
    }
    free(blocks);
    return written;
}

/* The first listing finds the pools' sizes, and the second has their places. */
static spk_status write_file(writer *own, spk_bytes *head, bool has_weights, int descriptor,
                             spk_error *error) {
    add_keys(own);
    list_tensors(own);
    uint64_t total = 0;
    for (size_t i = 0; i < own->pool_count; i++) {
        own->pools[i].offset = total;
        total += aligned(own->pools[i].bytes);
    }
    list_tensors(own);
    spk_bytes_append_text(head, "GGUF");
    put_32(head, 3);
    put_64(head, own->tensor_count);
    put_64(head, own->key_count);
    spk_bytes_append(head, own->keys.data, own->keys.length);
    spk_bytes_append(head, own->tensors.data, own->tensors.length);
    head->failed |= own->keys.failed || own->tensors.failed;
    SPK_TRY(spk_bytes_check(head, "a model's shape", error));
    uint64_t start = aligned(head->length);
    bool written = ftruncate(descriptor, (off_t)(start + total)) == 0 &&
                   write_at(descriptor, head->data, head->length, 0);
    for (size_t i = 0; has_weights && written && i < own->pool_count; i++) {
        written = fill_pool(descriptor, &own->pools[i], start);
    }
    written = written && fcntl(descriptor, F_ADD_SEALS, F_SEAL_WRITE) == 0;
    return written ? SPK_OK
                   : spk_fail(error, SPK_ERROR_IO, "cannot keep a model in memory: %s.",
                              strerror(errno));
}

spk_status shape_file_create(const model_shape *shape, bool has_weights, shape_file *file,
                             spk_error *error) {
    if ((file->descriptor = memfd_create(shape->name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot make a file in memory: %s.", strerror(errno));
    }
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->descriptor);
    writer own = {.shape = shape};
    spk_bytes head = {0};
    spk_status status = write_file(&own, &head, has_weights, file->descriptor, error);
    spk_bytes_free(&head);
    spk_bytes_free(&own.keys);
    spk_bytes_free(&own.tensors);
    if (status != SPK_OK) {
        close(file->descriptor);
    }
    return status;
}
