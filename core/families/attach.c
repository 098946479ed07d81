/* What a drafter's files leave to its target, and whether the two belong together. */
#include "core/families/attach.h"

#include "core/model/binder.h"
#include "support/fail.h"

#include <stdlib.h>

#define REMEDY " Use the drafter that was made for this model."

/* EAGLE-3's checkpoints are mostly silent, and then mean an early, the middle and a late layer. */
static spk_status check_taps(spk_draft_traits *draft, const spk_shape *target, spk_error *error) {
    if (draft->taps.count == 0) {
        draft->taps = (spk_taps){3, {2, target->layers / 2, target->layers - 3}};
    }
    for (uint32_t i = 0; i < draft->taps.count; i++) {
        if (draft->taps.layers[i] >= target->layers) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "it reads what enters layer %d, and the model's layers are 0 to "
                            "%u." REMEDY,
                            (int)draft->taps.layers[i], target->layers - 1);
        }
    }
    return SPK_OK;
}

/* `d2t` has the token of each row of a reduced head. A checkpoint's has that less the row. */
static spk_status read_head_ids(spk_model *drafter, spk_stored_tensor *table, spk_error *error) {
    uint32_t vocabulary = drafter->draft.target->shape.vocabulary;
    uint64_t count = spk_stored_elements(table);
    if (!spk_stored_is(table, "I64") || count == 0 || count > vocabulary) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "its d2t is no list of up to %u 64-bit token ids." REMEDY, vocabulary);
    }
    int64_t *stored = spk_arena_allocate(&drafter->weights.arena, count, sizeof *stored);
    int32_t *ids = spk_arena_allocate(&drafter->weights.arena, count, sizeof *ids);
    if (!stored || !ids) {
        return spk_fail_memory(error, "the draft vocabulary");
    }
    SPK_TRY(spk_model_file_read(table->file, table->offset, stored, count * sizeof *stored, error));
    for (uint64_t row = 0; row < count; row++) {
        uint64_t id = (uint64_t)stored[row] + (drafter->source.checkpoint ? row : 0);
        if (id >= vocabulary) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "its d2t names a token beyond the model's %u." REMEDY, vocabulary);
        }
        ids[row] = (int32_t)id;
    }
    table->used = true;
    drafter->draft.head_ids = ids;
    drafter->draft.head_rows = (uint32_t)count;
    return SPK_OK;
}

spk_status spk_drafter_attach(spk_model *drafter, spk_model *target, spk_error *error) {
    spk_draft_traits *draft = &drafter->draft;
    draft->target = target;
    drafter->shape.vocabulary = target->shape.vocabulary;
    SPK_TRY(check_taps(draft, &target->shape, error));
    spk_binder binder = {.model = drafter, .error = error};
    spk_bind_prefix(&binder, "%s", spk_text_model_prefix(drafter));
    const spk_stored_tensor *fc = spk_bind_find(&binder, SPK_NAMES("fc", "fc"));
    uint64_t width = fc && spk_stored_is_float(fc) ? fc->shape[0] / draft->taps.count
                     : draft->target_width         ? draft->target_width
                     : draft->block                ? drafter->shape.width
                                                   : target->shape.width;
    if (width != target->shape.width) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it reads hidden states of width %u, and the model's have %u." REMEDY,
                        (uint32_t)width, target->shape.width);
    }
    if (draft->block && draft->mask >= target->shape.vocabulary) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "its mask token %u is beyond the model's %u tokens." REMEDY, draft->mask,
                        target->shape.vocabulary);
    }
    spk_bind_unread(&binder, SPK_CHECKPOINT("t2d"));
    spk_stored_tensor *table = spk_bind_find(&binder, SPK_NAMES("d2t", "d2t"));
    SPK_TRY(table ? read_head_ids(drafter, table, error) : SPK_OK);
    target->taps = draft->taps;
    return SPK_OK;
}
