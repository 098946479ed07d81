/* A drafter's network picks each token's row from one buffer. That is the target's own, if they
 * share a device, and the host writes any other row into it. */
#include "core/generate/hidden.h"

#include "core/place/twins.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

bool spk_engine_passes_hidden(const spk_engine *engine) {
    return engine->networks[SPK_DRAFTER].ports[SPK_PORT_HIDDEN_IN] != NULL;
}

static size_t row_floats(const spk_engine *engine) {
    return engine->networks[SPK_DRAFTER].ports[SPK_PORT_HIDDEN_IN]->tensor.columns;
}

static const float *target_row(const spk_engine *engine, uint32_t row) {
    return spk_runner_hidden(&engine->runners[SPK_TARGET], SPK_PORT_HIDDEN_OUT, row);
}

/* With `rows` NULL, zeros. */
static spk_status hold(spk_stream *stream, const float *rows, uint32_t count, spk_error *error) {
    spk_hidden_rows *own = &stream->drafting.hidden;
    size_t width = row_floats(stream->engine);
    if (!SPK_RESERVE(own->held, own->capacity, (own->held_count + count) * width)) {
        return spk_fail_memory(error, "the hidden states");
    }
    float *end = own->held + own->held_count * width;
    if (rows) {
        memcpy(end, rows, count * width * sizeof *end);
    } else {
        memset(end, 0, count * width * sizeof *end);
    }
    own->held_count += count;
    return SPK_OK;
}

spk_status spk_hidden_begin(spk_stream *stream, bool zeros, spk_error *error) {
    stream->drafting.hidden.held_count = stream->drafting.hidden.fresh.count = 0;
    return zeros ? hold(stream, NULL, 1, error) : SPK_OK;
}

void spk_hidden_note(spk_stream *stream, uint32_t first_row, uint32_t count) {
    if (spk_engine_passes_hidden(stream->engine)) {
        stream->drafting.hidden.fresh = (spk_range){first_row, count};
    }
}

static spk_status fetch_step(spk_engine *engine, spk_error *error) {
    spk_runner *target = &engine->runners[SPK_TARGET];
    if (!target->has_hidden) {
        SPK_TRY(spk_runner_fetch_hidden(target, (spk_range){0, target->counts.token_count}, error));
        target->has_hidden = true;
    }
    return SPK_OK;
}

spk_status spk_hidden_keep(spk_engine *engine, spk_error *error) {
    if (!spk_engine_passes_hidden(engine)) {
        return SPK_OK;
    }
    for (uint32_t slot = 0; slot < engine->parallel; slot++) {
        spk_stream *stream = engine->slots[slot];
        spk_range *fresh = stream ? &stream->drafting.hidden.fresh : NULL;
        if (fresh && fresh->count > 0) {
            SPK_TRY(fetch_step(engine, error));
            SPK_TRY(hold(stream, target_row(engine, fresh->first), fresh->count, error));
            fresh->count = 0;
        }
    }
    engine->runners[SPK_TARGET].reads_hidden =
        !spk_shares_hidden_states(&engine->networks[SPK_DRAFTER]);
    return SPK_OK;
}

spk_status spk_hidden_prepare(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                              spk_error *error) {
    if (!spk_engine_passes_hidden(engine)) {
        return SPK_OK;
    }
    uint32_t fresh = 0;
    for (uint32_t slot = 0; slot < engine->parallel; slot++) {
        fresh += engine->slots[slot] && engine->slots[slot]->drafting.hidden.fresh.count > 0;
    }
    uint32_t taken = 0;
    for (uint32_t i = 0; i < count; i++) {
        taken += streams[i]->drafting.hidden.held_count == 0;
    }
    bool in_place = count > 0 && taken == count && fresh == count;
    return in_place || fresh == 0 ? SPK_OK : fetch_step(engine, error);
}

void spk_hidden_give(spk_stream *stream, spk_runner *drafter, uint32_t count) {
    const spk_engine *engine = stream->engine;
    if (!spk_engine_passes_hidden(engine)) {
        return;
    }
    spk_hidden_rows *own = &stream->drafting.hidden;
    size_t width = row_floats(engine);
    uint32_t token = drafter->counts.token_count;
    uint32_t held = SPK_MIN(count, own->held_count);
    for (uint32_t i = 0; i < held; i++, token++) {
        spk_runner_give_hidden(drafter, token, token, own->held + i * width);
    }
    own->held_count -= held;
    if (own->held_count > 0) {
        memmove(own->held, own->held + held * width, own->held_count * width * sizeof(float));
    }
    bool in_place = !engine->runners[SPK_TARGET].has_hidden;
    for (uint32_t i = held; i < count; i++, token++, own->fresh.first++, own->fresh.count--) {
        spk_runner_give_hidden(drafter, token, in_place ? own->fresh.first : token,
                               in_place ? NULL : target_row(engine, own->fresh.first));
    }
}

void spk_hidden_give_own(const spk_runner *from, uint32_t output, spk_runner *drafter) {
    uint32_t token = drafter->counts.token_count;
    if (drafter->network->ports[SPK_PORT_HIDDEN_IN] && from->reads_hidden) {
        spk_runner_give_hidden(drafter, token, token,
                               spk_runner_hidden(from, SPK_PORT_HIDDEN_OUT, output));
    } else if (drafter->network->ports[SPK_PORT_HIDDEN_IN]) {
        spk_runner_give_hidden(drafter, token, output, NULL);
    }
}

/* In a shared buffer, the row that has waited takes the place of the one that will. */
spk_status spk_hidden_give_chunk(spk_stream *stream, uint32_t first_row, uint32_t count,
                                 spk_runner *drafter, spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_hidden_rows *own = &stream->drafting.hidden;
    bool in_place = spk_shares_hidden_states(drafter->network);
    uint32_t last = first_row + count - 1;
    uint32_t token = 0;
    if (in_place) {
        SPK_TRY(spk_runner_fetch_hidden(&engine->runners[SPK_TARGET], (spk_range){last, 1}, error));
    }
    if (own->held_count > 0) {
        spk_runner_give_hidden(drafter, token++, in_place ? last : 0, own->held);
    }
    for (uint32_t row = first_row; row < last; row++, token++) {
        spk_runner_give_hidden(drafter, token, in_place ? row : token,
                               in_place ? NULL : target_row(engine, row));
    }
    own->held_count = 0;
    return hold(stream, target_row(engine, last), 1, error);
}
