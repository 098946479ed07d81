/* Reads RoPE's settings from either kind of file, so that both give the same frequencies. */
#include "core/model/rope.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static spk_rope_scaling scaling_named(spk_config *config, const char *name) {
    static const struct {
        const char *name;
        spk_rope_scaling scaling;
    } kinds[] = {{"none", SPK_ROPE_PLAIN},    {"default", SPK_ROPE_PLAIN},
                 {"linear", SPK_ROPE_LINEAR}, {"llama3", SPK_ROPE_LLAMA3},
                 {"yarn", SPK_ROPE_YARN},     {"proportional", SPK_ROPE_PROPORTIONAL}};
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (strcmp(name, kinds[i].name) == 0) {
            return kinds[i].scaling;
        }
    }
    char feature[128];
    snprintf(feature, sizeof feature, "the RoPE scaling \"%.100s\"", name);
    spk_config_refuse(config, true, feature);
    return SPK_ROPE_PLAIN;
}

static double yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 0.1 * weight * log(factor) + 1 : 1;
}

static double gguf_number(spk_config *config, const char *key, double absent) {
    return spk_config_number(config, SPK_GGUF(key), absent);
}

/* The converter writes two keys of config.json to yarn_attn_factor. `attention_factor` is the
 * magnitude, which YaRN raises above 1. `attn_factor`, as in DeepSeek-R1-0528-Qwen3-8B, is at most
 * 1, and neither `transformers` nor llama.cpp acts on it. */
static void read_gguf_yarn(spk_config *config, spk_rope_defaults defaults, spk_rope *rope) {
    rope->beta_fast = gguf_number(config, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = gguf_number(config, "rope.scaling.yarn_beta_slow", 1);
    rope->truncate = gguf_number(config, "rope.scaling.yarn_truncate", !defaults.untruncated) != 0;
    spk_config_refuse(config, gguf_number(config, "rope.scaling.yarn_ext_factor", 1) != 1,
                      "a rope.scaling.yarn_ext_factor other than 1");
    double stated = gguf_number(config, "rope.scaling.yarn_attn_factor", 0);
    rope->magnitude *= stated > 1 ? stated : yarn_magnitude(rope->factor, 1);
}

static void read_gguf(spk_config *config, spk_rope_defaults defaults, spk_rope *rope) {
    if (defaults.sliding) {
        rope->width = spk_config_count(config, SPK_GGUF("rope.dimension_count_swa"), rope->width);
        rope->base = gguf_number(config, "rope.freq_base_swa", rope->base);
        return;
    }
    rope->takes_divisors = true;
    rope->width = spk_config_count(config, SPK_GGUF("rope.dimension_count"), rope->width);
    rope->base = gguf_number(config, "rope.freq_base", rope->base);
    rope->magnitude = gguf_number(config, "rope.scaling.attn_factor", 1);
    rope->original_context = spk_config_count(
        config, SPK_GGUF("rope.scaling.original_context_length"), rope->original_context);
    double factor =
        gguf_number(config, "rope.scaling.factor", gguf_number(config, "rope.scale_linear", 0));
    const char *kind = spk_config_text(config, SPK_GGUF("rope.scaling.type"), "linear");
    spk_rope_scaling scaling = scaling_named(config, kind);
    if (factor != 0 && scaling != SPK_ROPE_PLAIN) {
        rope->scaling = scaling;
        rope->factor = factor;
    }
    if (rope->scaling == SPK_ROPE_YARN) {
        read_gguf_yarn(config, defaults, rope);
    }
}

static void read_json_yarn(spk_config *config, const json_t *parameters, spk_rope *rope,
                           uint32_t *context) {
    rope->factor = spk_json_get_number(parameters, "factor",
                                       (double)*context / SPK_MAX(rope->original_context, 1));
    rope->beta_fast = spk_json_get_number(parameters, "beta_fast", 32);
    rope->beta_slow = spk_json_get_number(parameters, "beta_slow", 1);
    rope->truncate = spk_json_get_flag(parameters, "truncate", true);
    double weight = spk_json_get_number(parameters, "mscale", 0);
    double divisor_weight = spk_json_get_number(parameters, "mscale_all_dim", 0);
    double magnitude =
        weight != 0 && divisor_weight != 0
            ? yarn_magnitude(rope->factor, weight) / yarn_magnitude(rope->factor, divisor_weight)
            : yarn_magnitude(rope->factor, 1);
    rope->magnitude = spk_json_get_number(parameters, "attention_factor", magnitude);
    spk_config_refuse(config, spk_json_get_number(parameters, "attn_factor", 1) > 1,
                      "a YaRN attn_factor above 1, on which engines disagree");
    /* Qwen's cards have users add YaRN to the file and leave the stated context as it was. */
    *context = SPK_MAX(*context, spk_count_of(rope->original_context * rope->factor));
}

/* Older files have rope_theta beside rope_scaling. Newer ones put all in rope_parameters, and
 * there under each kind of layer if the kinds differ. */
static void read_json(spk_config *config, spk_rope_defaults defaults, spk_rope *rope,
                      uint32_t *context) {
    const json_t *newer = json_object_get(config->text, "rope_parameters");
    const json_t *own = json_object_get(newer, defaults.section   ? defaults.section
                                               : defaults.sliding ? "sliding_attention"
                                                                  : "full_attention");
    newer = json_is_object(own) ? own : newer;
    const json_t *older = json_object_get(config->text, "rope_scaling");
    const json_t *parameters = json_is_object(older) ? older : newer;
    rope->base = spk_json_get_number(config->text, "rope_theta", rope->base);
    rope->base = spk_json_get_number(newer, "rope_theta", rope->base);
    rope->base = spk_json_get_number(parameters, "rope_theta", rope->base);
    rope->original_context =
        spk_count_of(spk_json_get_number(parameters, "original_max_position_embeddings", *context));
    rope->factor = spk_json_get_number(parameters, "factor", 1);
    rope->low_frequency_factor = spk_json_get_number(parameters, "low_freq_factor", 0);
    rope->high_frequency_factor = spk_json_get_number(parameters, "high_freq_factor", 0);
    const char *kind = spk_json_get_text(parameters, "type", "default");
    rope->scaling = scaling_named(config, spk_json_get_text(parameters, "rope_type", kind));
    double part = spk_json_get_number(config->text, "partial_rotary_factor",
                                      defaults.part > 0 ? defaults.part : 1);
    uint32_t turning =
        spk_count_of(rope->width * spk_json_get_number(parameters, "partial_rotary_factor", part));
    rope->turning_pairs = turning / 2;
    rope->width = rope->scaling == SPK_ROPE_PROPORTIONAL ? rope->width : turning;
    if (rope->scaling == SPK_ROPE_YARN) {
        read_json_yarn(config, parameters, rope, context);
    }
}

static void refuse_override(spk_config *config, const char *reason) {
    if (config->status == SPK_OK) {
        config->status = spk_fail(config->error, SPK_ERROR_SETTINGS, "%s", reason);
    }
}

/* As in llama.cpp, a factor alone scales a plain RoPE linearly. */
static void override(spk_config *config, spk_rope *rope, uint32_t *context) {
    const spk_rope_override *given = config->rope;
    rope->base = given->base > 0 ? given->base : rope->base;
    if (!given->sets_scaling && given->factor == 0 && given->original_context == 0) {
        return;
    }
    if (rope->scaling == SPK_ROPE_LLAMA3 || rope->scaling == SPK_ROPE_PROPORTIONAL) {
        refuse_override(config, "this model has a RoPE scaling of its own, which another cannot "
                                "replace. Leave out --rope-scaling and --rope-scale.");
    }
    spk_rope before = *rope;
    rope->scaling = given->sets_scaling                ? given->scaling
                    : before.scaling == SPK_ROPE_PLAIN ? SPK_ROPE_LINEAR
                                                       : before.scaling;
    rope->factor = rope->scaling == SPK_ROPE_PLAIN ? 1
                   : given->factor > 0             ? given->factor
                                                   : rope->factor;
    if (rope->scaling != SPK_ROPE_PLAIN && before.scaling == SPK_ROPE_PLAIN && given->factor == 0) {
        refuse_override(config, "the model states no factor for its RoPE. Give --rope-scale.");
    }
    rope->original_context =
        given->original_context ? given->original_context : rope->original_context;
    if (before.scaling == SPK_ROPE_YARN) {
        rope->magnitude /= yarn_magnitude(before.factor, 1);
    } else {
        rope->beta_fast = 32;
        rope->beta_slow = 1;
        rope->truncate = true;
    }
    rope->magnitude *= rope->scaling == SPK_ROPE_YARN ? yarn_magnitude(rope->factor, 1) : 1;
    *context = SPK_MAX(*context, spk_count_of(rope->original_context * rope->factor));
}

static bool is_positive(double value) {
    return isfinite(value) && value > 0;
}

static bool is_sound(const spk_rope *rope) {
    bool sound = rope->width % 2 == 0 && is_positive(rope->base - 1) && is_positive(rope->factor) &&
                 is_positive(rope->magnitude);
    if (rope->scaling == SPK_ROPE_LLAMA3) {
        return sound && rope->original_context > 0 && is_positive(rope->low_frequency_factor) &&
               is_positive(rope->high_frequency_factor - rope->low_frequency_factor);
    }
    if (rope->scaling == SPK_ROPE_YARN) {
        return sound && rope->original_context > 0 && is_positive(rope->beta_fast) &&
               is_positive(rope->beta_slow);
    }
    return sound;
}

spk_rope spk_rope_read(spk_config *config, uint32_t head_width, spk_rope_defaults defaults,
                       uint32_t *context) {
    spk_rope rope = {.width = head_width,
                     .turning_pairs = UINT32_MAX,
                     .original_context = *context,
                     .base = defaults.base > 0 ? defaults.base : 10000,
                     .factor = 1,
                     .magnitude = 1};
    if (config->metadata) {
        read_gguf(config, defaults, &rope);
    } else {
        read_json(config, defaults, &rope, context);
    }
    if (config->rope && !defaults.sliding) {
        override(config, &rope, context);
    }
    rope.width = spk_config_limit(config, "rotary width", rope.width, head_width);
    spk_config_require(config, is_sound(&rope), "RoPE parameters are missing or out of range");
    return rope;
}
