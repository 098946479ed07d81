/* Who runs, and on which pages. Older streams come first, so the oldest always finishes. */
#include "core/generate/stream.h"

#include "loader/base/array.h"

bool spk_stream_uses_cache(const spk_stream *stream) {
    return stream->engine->prefix_cache && !(stream->flags & SPK_REQUEST_NO_CACHE);
}

bool spk_stream_reserve(spk_stream *stream, uint32_t positions) {
    spk_pages *pool = &stream->engine->pages;
    if (spk_pages_for(positions) > stream->page_count + pool->available) {
        return false;
    }
    while (stream->page_count < spk_pages_for(positions)) {
        stream->pages[stream->page_count++] = spk_pages_take(pool);
    }
    return true;
}

bool spk_stream_take_slot(spk_stream *stream, int32_t *snapshot) {
    spk_engine *engine = stream->engine;
    uint32_t slot = 0;
    while (slot < engine->parallel && engine->slots[slot]) {
        slot++;
    }
    *snapshot = -1;
    if (slot == engine->parallel) {
        return false;
    }
    if (spk_stream_uses_cache(stream)) {
        /* The prompt's last token is always computed: its logits are the reply's first. */
        uint32_t most = (stream->info.prompt_tokens - 1) / SPK_PAGE_TOKENS;
        stream->page_count =
            spk_pages_match(&engine->pages, stream->tokens.ids, most, stream->pages, snapshot);
        stream->fork =
            SPK_PAGE_TOKENS * spk_pages_find_fork(&engine->pages, stream->tokens.ids, most);
    }
    stream->published = stream->page_count;
    stream->slot = slot;
    engine->slots[slot] = stream;
    if (!spk_stream_reserve(stream, (uint32_t)stream->tokens.count)) {
        spk_stream_leave_slot(stream);
        return false;
    }
    stream->position = stream->drafting.position = stream->published * SPK_PAGE_TOKENS;
    stream->resumed_at = stream->position;
    spk_stream_hold_window(stream, stream->position);
    if (stream->info.generated == 0) {
        stream->info.prompt_cached = stream->position;
    }
    return true;
}

bool spk_stream_reserve_or_preempt(spk_stream *stream, uint32_t positions) {
    while (stream->slot != SPK_NO_SLOT && !spk_stream_reserve(stream, positions)) {
        spk_stream *youngest = stream;
        for (spk_stream *other = stream->next; other; other = other->next) {
            youngest = other->slot != SPK_NO_SLOT ? other : youngest;
        }
        spk_stream_leave_slot(youngest);
    }
    return stream->slot != SPK_NO_SLOT;
}

void spk_stream_publish(spk_stream *stream) {
    spk_engine *engine = stream->engine;
    uint32_t whole = stream->position;
    if (engine->network_count > SPK_DRAFTER) {
        whole = SPK_MIN(whole, stream->drafting.position);
    }
    while (spk_stream_uses_cache(stream) && stream->published < whole / SPK_PAGE_TOKENS) {
        size_t index = stream->published++;
        spk_pages_publish(&engine->pages, index > 0 ? stream->pages[index - 1] : SPK_NO_PAGE,
                          stream->pages[index], stream->tokens.ids + index * SPK_PAGE_TOKENS);
    }
    spk_stream_slide_window(stream);
}

void spk_stream_leave_slot(spk_stream *stream) {
    if (stream->slot != SPK_NO_SLOT) {
        spk_stream_release_window(stream);
        spk_pages_release(&stream->engine->pages, stream->pages, stream->page_count);
        stream->engine->slots[stream->slot] = NULL;
        stream->slot = SPK_NO_SLOT;
        stream->position = stream->drafting.position = 0;
        stream->page_count = stream->published = 0;
    }
}

spk_run spk_stream_run(spk_stream *stream, uint32_t position, uint32_t count) {
    spk_stream_hold_window(stream, position + count);
    return (spk_run){.slot = stream->slot,
                     .pages = stream->pages,
                     .window_of_page = stream->engine->pages.windows.of_page,
                     .first_window_page = stream->window.first,
                     .tokens = stream->tokens.ids + SPK_MIN(position, stream->tokens.count),
                     .history = stream->tokens.ids,
                     .history_count = (uint32_t)stream->tokens.count,
                     .position = position,
                     .count = count,
                     .ring = stream->engine->ring,
                     .source_state = -1,
                     .saved_state = -1};
}
