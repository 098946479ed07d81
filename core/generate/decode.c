/* One generation step for every stream that has read its prompt: draft, run, accept. */
#include "core/generate/drafter.h"

#include "loader/base/array.h"
#include "support/fail.h"

/* A stream's part in the step. */
typedef struct member {
    spk_run run;
    uint32_t first_row;
    uint32_t first_output;
    uint32_t biased; /* a bit for each of its outputs */
} member;

/* The streams that can go on, oldest first, each with a page for its next position. */
static uint32_t gather(spk_engine *engine, spk_stream **streams) {
    uint32_t count = 0;
    for (spk_stream *stream = engine->streams; stream; stream = stream->next) {
        if (stream->slot != SPK_NO_SLOT && stream->position >= stream->info.prompt_tokens &&
            spk_stream_reserve(stream, stream->position + 1)) {
            streams[count++] = stream;
        }
    }
    return count;
}

/* Each row is penalized for the drafts before it, as it would be had they been sampled. */
static spk_status bias_rows(spk_stream *stream, member *part, spk_error *error) {
    const int32_t *tokens = stream->drafting.tokens;
    for (uint32_t i = 0; i < part->run.outputs; i++) {
        if (i > 0) {
            SPK_TRY(spk_biases_count(&stream->biases, tokens[i], 1, error));
        }
        part->biased |= (uint32_t)spk_stream_bias(stream, part->first_output + i) << i;
    }
    for (uint32_t i = 1; i < part->run.outputs; i++) {
        SPK_TRY(spk_biases_count(&stream->biases, tokens[i], -1, error));
    }
    return SPK_OK;
}

static spk_status join(spk_stream *stream, uint32_t rows, member *part, spk_error *error) {
    spk_runner *target = &stream->engine->runners[SPK_TARGET];
    uint32_t behind = (uint32_t)stream->tokens.count - stream->position;
    uint32_t drafts = stream->drafting.count;
    *part =
        (member){.run = spk_stream_run(stream, stream->position, SPK_MIN(behind, rows) + drafts),
                 .first_row = target->counts.token_count,
                 .first_output = target->counts.output_count};
    part->run.outputs = behind <= rows ? 1 + drafts : 0;
    if (drafts > 0) {
        part->run.tokens = stream->drafting.tokens;
    }
    spk_runner_add(target, &part->run);
    return bias_rows(stream, part, error);
}

/* Every token is sampled from the target's own row, and a draft stands only if it is that token. */
static spk_status accept(spk_stream *stream, const member *part, spk_error *error) {
    const spk_drafting *drafting = &stream->drafting;
    uint32_t accepted = 0;
    for (uint32_t i = 0; i < part->run.outputs; i++) {
        SPK_TRY(spk_stream_emit(stream, part->first_output + i, part->biased >> i & 1, error));
        if (stream->info.state != SPK_STREAM_RUNNING || i == drafting->count ||
            stream->tokens.ids[stream->tokens.count - 1] != drafting->tokens[i + 1]) {
            break;
        }
        accepted++;
    }
    uint32_t advance = part->run.count - drafting->count + accepted;
    stream->position += advance;
    stream->info.drafted += drafting->count;
    stream->info.accepted += accepted;
    return spk_drafter_learn(stream, part->first_row, advance, error);
}

/* The device has the step, so the host does whatever that did not need. */
static spk_status work_meanwhile(spk_stream *const *streams, const member *members, uint32_t count,
                                 spk_error *error) {
    spk_stream *guided[SPK_MAX_PARALLEL];
    uint32_t outputs[SPK_MAX_PARALLEL];
    uint32_t guided_count = 0;
    spk_engine_collect(streams[0]->engine);
    for (uint32_t i = 0; i < count; i++) {
        if (streams[i]->guide.constraint && members[i].run.outputs > 0) {
            outputs[guided_count] = members[i].first_output;
            guided[guided_count++] = streams[i];
        }
    }
    return guided_count ? spk_streams_prepare_masks(guided, outputs, guided_count, error) : SPK_OK;
}

static spk_status run(spk_stream *const *streams, const member *members, uint32_t count,
                      spk_error *error) {
    spk_engine *engine = streams[0]->engine;
    spk_runner *target = &engine->runners[SPK_TARGET];
    bool follows_slice = target->program.is_running;
    uint64_t start = spk_clock();
    SPK_TRY(spk_runner_start(target, error));
    if (spk_runner_overlaps(target)) {
        start = follows_slice ? spk_clock() : start;
        SPK_TRY(work_meanwhile(streams, members, count, error));
        SPK_TRY(spk_runner_settle(target, error));
    }
    spk_tuner_note_step(&engine->speculation.tuner, target->counts.token_count,
                        (double)(spk_clock() - start));
    return SPK_OK;
}

spk_status spk_engine_decode(spk_engine *engine, spk_error *error) {
    spk_stream *streams[SPK_MAX_PARALLEL];
    member members[SPK_MAX_PARALLEL];
    uint32_t count = gather(engine, streams);
    if (count == 0) {
        return SPK_OK;
    }
    spk_runner *target = &engine->runners[SPK_TARGET];
    uint32_t rows = target->network->capacity.generation_tokens / count;
    rows = 1 + SPK_MIN(rows - 1, spk_journal_room(&target->journal) / count);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t behind = (uint32_t)streams[i]->tokens.count - streams[i]->position;
        spk_stream_plan_reply_snapshot(streams[i], behind + streams[i]->drafting.most);
    }
    SPK_TRY(spk_drafter_propose(engine, streams, count, rows, error));
    spk_runner_begin(target, SPK_PHASE_GENERATION);
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(join(streams[i], rows, &members[i], error));
    }
    SPK_TRY(run(streams, members, count, error));
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(accept(streams[i], &members[i], error));
        spk_stream_publish(streams[i]);
        if (streams[i]->info.state != SPK_STREAM_RUNNING) {
            spk_stream_leave_slot(streams[i]);
        }
    }
    return SPK_OK;
}
