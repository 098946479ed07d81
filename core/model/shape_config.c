/* A model's description, from a checkpoint's config.json. Absent keys take the defaults that
 * `transformers` gives them. */
#include "core/model/rope.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <string.h>

static uint32_t count_of(double value) {
    return spk_shape_count(value >= 0 && value <= UINT32_MAX ? (int64_t)value : -1);
}

static uint32_t count(const json_t *object, const char *key, uint32_t absent) {
    return count_of(spk_json_get_number(object, key, absent));
}

static void read_yarn(const json_t *parameters, spk_shape *shape) {
    spk_rope *rope = &shape->rope;
    rope->factor = spk_json_get_number(parameters, "factor",
                                       (double)shape->context / SPK_MAX(rope->original_context, 1));
    rope->beta_fast = spk_json_get_number(parameters, "beta_fast", 32);
    rope->beta_slow = spk_json_get_number(parameters, "beta_slow", 1);
    rope->truncate = spk_json_get_flag(parameters, "truncate", true);
    double weight = spk_json_get_number(parameters, "mscale", 0);
    double divisor_weight = spk_json_get_number(parameters, "mscale_all_dim", 0);
    double magnitude = weight != 0 && divisor_weight != 0
                           ? spk_rope_yarn_magnitude(rope->factor, weight) /
                                 spk_rope_yarn_magnitude(rope->factor, divisor_weight)
                           : spk_rope_yarn_magnitude(rope->factor, 1);
    rope->magnitude = spk_json_get_number(parameters, "attention_factor", magnitude);
    /* Qwen's cards have users add YaRN to the file and leave the stated context as it was. */
    shape->context = SPK_MAX(shape->context, count_of(rope->original_context * rope->factor));
}

/* Older files have rope_theta beside rope_scaling; newer ones put all in rope_parameters. */
static spk_status read_rope(const json_t *config, spk_shape *shape, spk_error *error) {
    const json_t *newer = json_object_get(config, "rope_parameters");
    const json_t *older = json_object_get(config, "rope_scaling");
    const json_t *parameters = json_is_object(older) ? older : newer;
    spk_rope *rope = &shape->rope;
    double base =
        spk_json_get_number(newer, "rope_theta", spk_json_get_number(config, "rope_theta", 10000));
    rope->base = spk_json_get_number(parameters, "rope_theta", base);
    double part = spk_json_get_number(config, "partial_rotary_factor",
                                      shape->architecture->hybrid ? 0.25 : 1);
    rope->width = count_of(shape->head_width *
                           spk_json_get_number(parameters, "partial_rotary_factor", part));
    rope->original_context = count(parameters, "original_max_position_embeddings", shape->context);
    rope->factor = spk_json_get_number(parameters, "factor", 1);
    rope->low_frequency_factor = spk_json_get_number(parameters, "low_freq_factor", 0);
    rope->high_frequency_factor = spk_json_get_number(parameters, "high_freq_factor", 0);
    rope->magnitude = 1;
    const char *kind = spk_json_get_text(parameters, "rope_type",
                                         spk_json_get_text(parameters, "type", "default"));
    SPK_TRY(spk_rope_scaling_named(kind, &rope->scaling, error));
    if (rope->scaling == SPK_ROPE_YARN) {
        read_yarn(parameters, shape);
    }
    return SPK_OK;
}

static void read_recurrence(const json_t *config, spk_shape *shape) {
    shape->delta.kernel = count(config, "linear_conv_kernel_dim", 4);
    shape->delta.key_heads = count(config, "linear_num_key_heads", 16);
    shape->delta.key_width = count(config, "linear_key_head_dim", 128);
    shape->delta.value_heads = count(config, "linear_num_value_heads", 32);
    shape->delta.value_width = count(config, "linear_value_head_dim", 128);
    shape->mtp_layers = count(config, "mtp_num_hidden_layers", 1);
    spk_shape_interleave(shape, count(config, "full_attention_interval", 4));
    const json_t *kinds = json_object_get(config, "layer_types");
    for (size_t i = 0; i < SPK_MIN(json_array_size(kinds), SPK_MAX_LAYERS); i++) {
        const char *kind = json_string_value(json_array_get(kinds, i));
        shape->recurrent[i] = kind && strcmp(kind, "linear_attention") == 0;
    }
}

static void read_feed_forward(const json_t *config, spk_shape *shape) {
    shape->hidden = count(config, "intermediate_size", 0);
    if (shape->architecture->experts) {
        shape->experts = count(config, "num_experts", count(config, "num_local_experts", 0));
        shape->experts_used = count(config, "num_experts_per_tok", 0);
        shape->expert_hidden = count(config, "moe_intermediate_size", 0);
        shape->hidden = count(config, "shared_expert_intermediate_size", 0);
        shape->normalize_routes =
            shape->architecture->hybrid || spk_json_get_flag(config, "norm_topk_prob", false);
    }
}

/* What would change the answer, were it passed over. */
static const char *unsupported_feature(const json_t *root, const json_t *config) {
    if (json_is_object(json_object_get(root, "quantization_config"))) {
        return "quantization_config (AWQ, GPTQ, FP8 and the like)";
    }
    if (strcmp(spk_json_get_text(config, "hidden_act", "silu"), "silu") != 0) {
        return "a hidden_act other than silu";
    }
    if (spk_json_get_flag(config, "use_sliding_window", false)) {
        return "use_sliding_window";
    }
    if (json_array_size(json_object_get(config, "mlp_only_layers")) > 0 ||
        count(config, "decoder_sparse_step", 1) != 1) {
        return "dense layers among expert layers";
    }
    return NULL;
}

spk_status spk_shape_from_config(const json_t *root, spk_shape *shape, spk_error *error) {
    SPK_TRY(spk_architecture_find(spk_json_get_text(root, "model_type", "(none is stated)"), true,
                                  &shape->architecture, error));
    const json_t *inner = json_object_get(root, "text_config");
    const json_t *config = json_is_object(inner) ? inner : root;
    const char *feature = unsupported_feature(root, config);
    if (feature) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "config.json has %s, which is not supported. Use the model's original "
                        "checkpoint or a GGUF file, or another model.",
                        feature);
    }
    shape->layers = count(config, "num_hidden_layers", 0);
    shape->width = count(config, "hidden_size", 0);
    shape->context = count(config, "max_position_embeddings", 0);
    shape->heads = count(config, "num_attention_heads", 0);
    shape->kv_heads = count(config, "num_key_value_heads", shape->heads);
    shape->head_width = count(config, "head_dim", shape->width / SPK_MAX(shape->heads, 1));
    shape->epsilon = spk_json_get_number(config, "rms_norm_eps", 1e-6);
    shape->tied = spk_json_get_flag(root, "tie_word_embeddings",
                                    spk_json_get_flag(config, "tie_word_embeddings", false));
    read_feed_forward(config, shape);
    if (shape->architecture->hybrid) {
        read_recurrence(config, shape);
    }
    SPK_TRY(read_rope(config, shape, error));
    return spk_shape_check(shape, error);
}
