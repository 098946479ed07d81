/* Which window pages a stream holds as it goes, and which of them are worth keeping afterwards. */
#include "core/generate/stream.h"

#include "loader/base/array.h"

bool spk_drafter_has_window(const spk_engine *engine) {
    return engine->speculation.model && engine->speculation.model->traits.window > 0;
}

static uint32_t first_needed(const spk_stream *stream) {
    uint32_t position = stream->position;
    if (spk_drafter_has_window(stream->engine)) {
        position = SPK_MIN(position, stream->drafting.position);
    }
    return spk_windows_first_page(&stream->engine->pages.windows, position);
}

/* Whether a prompt that shares this one's pages up to a position would need that page. The next
 * turn of a conversation often differs in the last few tokens, so the page before counts too. */
static bool serves(const spk_stream *stream, uint32_t index, uint32_t position) {
    uint32_t end = position / SPK_PAGE_TOKENS;
    uint32_t first = spk_windows_first_page(&stream->engine->pages.windows, end * SPK_PAGE_TOKENS);
    return index < end && index + 1 >= first;
}

/* Later prompts are likely to go on from a fork, from the prompt's end or from the reply's. */
static void release_before(spk_stream *stream, uint32_t end, bool is_leaving) {
    spk_range *held = &stream->window;
    for (; held->count > 0 && held->first < end; held->first++, held->count--) {
        bool valued = is_leaving || serves(stream, held->first, stream->fork) ||
                      serves(stream, held->first, stream->info.prompt_tokens);
        spk_windows_release(&stream->engine->pages.windows, stream->pages[held->first], valued);
    }
}

void spk_stream_hold_window(spk_stream *stream, uint32_t end) {
    spk_windows *pool = &stream->engine->pages.windows;
    spk_range *held = &stream->window;
    if (pool->count == 0) {
        return;
    }
    spk_stream_slide_window(stream);
    held->first = held->count ? held->first : first_needed(stream);
    while (held->first + held->count < spk_pages_for(end)) {
        spk_windows_hold(pool, stream->pages[held->first + held->count++]);
    }
}

void spk_stream_slide_window(spk_stream *stream) {
    release_before(stream, first_needed(stream), false);
}

void spk_stream_release_window(spk_stream *stream) {
    release_before(stream, UINT32_MAX, true);
}
