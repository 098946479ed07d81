/* Imitates, on the exact reference, the rounding that a plugin is allowed. Models differ widely in
 * how much they magnify it, so only the model itself can say what is too far. */
#include "tools/sparkplug/verify.h"

#include "support/fail.h"
#include "support/format.h"
#include "tools/sparkplug/timing.h"

/* Rounding to 8 bits moves a block by about 0.55%, and happens four times in a layer. The same
 * variance is put into the layer's two norms, whose results are what is rounded first. */
#define SHAKE 0.0078F

static spk_status shake(spk_model *model, const spk_weight **norm, uint64_t seed,
                        spk_error *error) {
    uint32_t count = (*norm)->columns;
    spk_weight *shaken = spk_arena_allocate(&model->arena, 1, sizeof *shaken);
    float *values = spk_arena_allocate(&model->arena, count, sizeof *values);
    int32_t *signs = spk_arena_allocate(&model->arena, count, sizeof *signs);
    if (!shaken || !values || !signs) {
        return spk_fail_memory(error, "a norm's weights");
    }
    SPK_TRY(spk_weight_read(*norm, 0, 0, 1, values, error));
    random_tokens(seed, 2, signs, count);
    for (uint32_t i = 0; i < count; i++) {
        values[i] *= signs[i] ? 1 + SHAKE : 1 - SHAKE;
    }
    *shaken = **norm;
    shaken->values = values;
    *norm = shaken;
    return SPK_OK;
}

spk_status verify_imitate_rounding(spk_model *model, spk_error *error) {
    for (uint32_t i = 0; i < model->shape.layers; i++) {
        spk_layer *layer = &model->layers[i];
        const spk_weight *matrix = (layer->router.matrix ? layer->experts : layer->dense).up.matrix;
        if (spk_format_of(matrix->type)->block_elements > 1) {
            SPK_TRY(shake(model, &layer->mixer_norm, 2ULL * i, error));
            SPK_TRY(shake(model, &layer->feed_forward_norm, 2ULL * i + 1, error));
        }
    }
    return SPK_OK;
}
