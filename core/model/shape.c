/* The limits that a model's description is held to. */
#include "core/model/shape.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>

typedef struct size_limit {
    const char *what;
    uint32_t value;
    uint32_t most;
    bool applies;
} size_limit;

uint32_t spk_shape_count(int64_t value) {
    return value < 0 || value > UINT32_MAX ? UINT32_MAX : (uint32_t)value;
}

void spk_shape_interleave(spk_shape *shape, uint32_t interval) {
    for (uint32_t i = 0; i < SPK_MIN(shape->layers, SPK_MAX_LAYERS); i++) {
        shape->recurrent[i] = interval == 0 || (i + 1) % interval != 0;
    }
}

uint32_t spk_shape_delta_channels(const spk_shape *shape) {
    return 2 * shape->delta.key_heads * shape->delta.key_width +
           shape->delta.value_heads * shape->delta.value_width;
}

static spk_status check_sizes(const spk_shape *shape, spk_error *error) {
    bool experts = shape->architecture->experts;
    bool hybrid = shape->architecture->hybrid;
    const size_limit limits[] = {
        {"layer count", shape->layers, SPK_MAX_LAYERS, true},
        {"width", shape->width, 1 << 16, true},
        {"context length", shape->context, SPK_MAX_CONTEXT, true},
        {"head count", shape->heads, 1024, true},
        {"KV head count", shape->kv_heads, shape->heads, true},
        {"head width", shape->head_width, 1024, true},
        {"rotary width", shape->rope.width, shape->head_width, true},
        {"feed-forward width", shape->hidden, 1 << 20, !experts || hybrid},
        {"expert count", shape->experts, 4096, experts},
        {"count of experts used", shape->experts_used, SPK_MIN(shape->experts, 64), experts},
        {"expert width", shape->expert_hidden, 1 << 20, experts},
        {"recurrent value head count", shape->delta.value_heads, 1024, hybrid},
        {"recurrent key head count", shape->delta.key_heads, shape->delta.value_heads, hybrid},
        {"recurrent key width", shape->delta.key_width, 1024, hybrid},
        {"recurrent value width", shape->delta.value_width, 1024, hybrid},
        {"convolution length", shape->delta.kernel, 16, hybrid},
    };
    for (size_t i = 0; i < SPK_COUNT(limits); i++) {
        const size_limit *limit = &limits[i];
        if (limit->applies && (limit->value == 0 || limit->value > limit->most)) {
            return spk_fail(error, SPK_ERROR_FORMAT,
                            "the model's %s is %s: it must be from 1 to %u. Download or convert "
                            "the model again.",
                            limit->what, limit->value ? "out of range" : "missing", limit->most);
        }
    }
    return SPK_OK;
}

static bool is_positive(double value) {
    return isfinite(value) && value > 0;
}

static bool rope_is_sound(const spk_rope *rope) {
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

spk_status spk_shape_check(const spk_shape *shape, spk_error *error) {
    SPK_TRY(check_sizes(shape, error));
    const char *fault = NULL;
    if (shape->heads % shape->kv_heads != 0) {
        fault = "heads are no multiple of its KV heads";
    } else if (shape->architecture->hybrid &&
               shape->delta.value_heads % shape->delta.key_heads != 0) {
        fault = "recurrent value heads are no multiple of its key heads";
    } else if (!is_positive(shape->epsilon)) {
        fault = "norm epsilon is missing or not positive";
    } else if (!rope_is_sound(&shape->rope)) {
        fault = "RoPE parameters are missing or out of range";
    }
    if (fault) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the model's %s. Download or convert the model again.", fault);
    }
    return SPK_OK;
}
