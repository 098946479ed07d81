/* The streams whose chunks stand between two slices. A step that has begun writes to the pages and
 * states of all its pieces, so none can leave it unless all do. */
#include "core/generate/stream.h"

uint32_t spk_engine_find_track(const spk_engine *engine, const spk_stream *stream) {
    for (uint32_t track = 0; track < SPK_TRACKS; track++) {
        const spk_pieces *pieces = &engine->tracks[track];
        if (!stream && pieces->count == 0) {
            return track;
        }
        for (uint32_t i = 0; i < pieces->count; i++) {
            if (pieces->streams[i] == stream) {
                return track;
            }
        }
    }
    return SPK_TRACKS;
}

bool spk_stream_shares_track(const spk_stream *stream) {
    const spk_engine *engine = stream->engine;
    uint32_t track = spk_engine_find_track(engine, stream);
    for (uint32_t i = 0; track < SPK_TRACKS && i < engine->tracks[track].count; i++) {
        const spk_stream *other = engine->tracks[track].streams[i];
        if (other != stream && !other->is_closed) {
            return true;
        }
    }
    return false;
}

void spk_stream_drop_track(spk_stream *stream) {
    spk_engine *engine = stream->engine;
    uint32_t track = spk_engine_find_track(engine, stream);
    if (track == SPK_TRACKS) {
        return;
    }
    spk_pieces pieces = engine->tracks[track];
    engine->tracks[track].count = 0;
    for (uint32_t i = 0; i < pieces.count; i++) {
        if (pieces.streams[i]->is_closed) {
            spk_stream_destroy(pieces.streams[i]);
        }
    }
}
