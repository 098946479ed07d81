/* A model's description, from GGUF keys. */
#include "core/model/rope.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdio.h>
#include <string.h>

/* Keys under the architecture's name. */
typedef struct keys {
    const spk_metadata *metadata;
    const char *prefix;
    char name[128];
} keys;

static const char *full_name(keys *in, const char *key) {
    snprintf(in->name, sizeof in->name, "%s.%s", in->prefix, key);
    return in->name;
}

static uint32_t count(keys *in, const char *key, uint32_t absent) {
    return spk_shape_count(spk_metadata_integer(in->metadata, full_name(in, key), absent));
}

static double number(keys *in, const char *key, double absent) {
    return spk_metadata_number(in->metadata, full_name(in, key), absent);
}

static spk_status read_rope(keys *in, spk_shape *shape, spk_error *error) {
    spk_rope *rope = &shape->rope;
    rope->width = count(in, "rope.dimension_count", shape->head_width);
    rope->base = number(in, "rope.freq_base", 10000);
    rope->factor = number(in, "rope.scaling.factor", number(in, "rope.scale_linear", 0));
    rope->original_context = count(in, "rope.scaling.original_context_length", shape->context);
    rope->beta_fast = number(in, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = number(in, "rope.scaling.yarn_beta_slow", 1);
    rope->truncate = true;
    const char *kind =
        spk_metadata_text(in->metadata, full_name(in, "rope.scaling.type"), "linear");
    SPK_TRY(spk_rope_scaling_named(kind, &rope->scaling, error));
    if (rope->factor == 0 || rope->scaling == SPK_ROPE_PLAIN) {
        rope->scaling = SPK_ROPE_PLAIN;
        rope->factor = 1;
    }
    rope->magnitude = number(in, "rope.scaling.attn_factor", 1);
    if (rope->scaling == SPK_ROPE_YARN) {
        rope->magnitude *=
            number(in, "rope.scaling.yarn_attn_factor", spk_rope_yarn_magnitude(rope->factor, 1));
    }
    return SPK_OK;
}

static void read_recurrence(keys *in, spk_shape *shape) {
    shape->delta.kernel = count(in, "ssm.conv_kernel", 0);
    shape->delta.key_heads = count(in, "ssm.group_count", 0);
    shape->delta.key_width = count(in, "ssm.state_size", 0);
    shape->delta.value_heads = count(in, "ssm.time_step_rank", 0);
    shape->delta.value_width =
        count(in, "ssm.inner_size", 0) / SPK_MAX(shape->delta.value_heads, 1);
    shape->delta.tiled = true;
    spk_shape_interleave(shape, count(in, "full_attention_interval", 4));
    const spk_metadata_entry *listed = spk_metadata_find(
        in->metadata, full_name(in, "attention.recurrent_layers"), SPK_METADATA_INTEGER);
    size_t layers = listed ? SPK_MIN(listed->count, SPK_MIN(shape->layers, SPK_MAX_LAYERS)) : 0;
    for (size_t i = 0; i < layers; i++) {
        shape->recurrent[i] = listed->integers[i] != 0;
    }
}

static void read_feed_forward(keys *in, spk_shape *shape) {
    shape->hidden = count(in, "feed_forward_length", 0);
    if (!shape->architecture->experts) {
        return;
    }
    shape->experts = count(in, "expert_count", 0);
    shape->experts_used = count(in, "expert_used_count", 0);
    shape->expert_hidden =
        count(in, "expert_feed_forward_length", shape->hidden / SPK_MAX(shape->experts_used, 1));
    shape->normalize_routes = count(in, "expert_weights_norm", 1) != 0;
    shape->hidden = count(in, "expert_shared_feed_forward_length", shape->hidden);
}

spk_status spk_shape_from_metadata(const spk_metadata *metadata, spk_shape *shape,
                                   spk_error *error) {
    const char *name = spk_metadata_text(metadata, "general.architecture", "(none is stated)");
    SPK_TRY(spk_architecture_find(name, false, &shape->architecture, error));
    keys in = {.metadata = metadata, .prefix = shape->architecture->name};
    if (!shape->architecture->experts && count(&in, "expert_count", 0) > 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the architecture \"%s\" with experts (Mixtral) is not supported. Use a "
                        "dense model, or a Qwen mixture.",
                        name);
    }
    shape->mtp_layers = count(&in, "nextn_predict_layers", 0);
    shape->layers = spk_shape_count((int64_t)count(&in, "block_count", 0) - shape->mtp_layers);
    shape->width = count(&in, "embedding_length", 0);
    shape->context = count(&in, "context_length", 0);
    shape->heads = count(&in, "attention.head_count", 0);
    shape->kv_heads = count(&in, "attention.head_count_kv", shape->heads);
    shape->head_width = count(&in, "attention.key_length", shape->width / SPK_MAX(shape->heads, 1));
    shape->epsilon = number(&in, "attention.layer_norm_rms_epsilon", 0);
    read_feed_forward(&in, shape);
    if (shape->architecture->hybrid) {
        read_recurrence(&in, shape);
    }
    SPK_TRY(read_rope(&in, shape, error));
    return spk_shape_check(shape, error);
}
