/* A stream's slot and pages: taking them, sharing them with the prefix cache, and leaving. */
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

spk_prefix spk_stream_find_prefix(const spk_stream *stream) {
    /* The prompt's last token is always computed: its logits are the reply's first. */
    uint32_t most = (stream->info.prompt_tokens - 1) / SPK_PAGE_TOKENS;
    return spk_pages_find(&stream->engine->pages, spk_stream_salts(stream), stream->tokens.ids,
                          spk_stream_uses_cache(stream) ? most : 0);
}

void spk_stream_begin_at(spk_stream *stream, uint32_t position) {
    stream->position = stream->drafting.position = stream->resumed_at = position;
    if (stream->info.generated == 0) {
        stream->info.prompt_cached = position;
    }
}

bool spk_stream_take_slot(spk_stream *stream) {
    spk_engine *engine = stream->engine;
    uint32_t slot = 0;
    while (slot < engine->parallel && engine->slots[slot]) {
        slot++;
    }
    if (slot == engine->parallel) {
        return false;
    }
    spk_prefix prefix = spk_stream_find_prefix(stream);
    spk_pages_hold(&engine->pages, &prefix, stream->pages);
    stream->published = stream->page_count = prefix.count;
    stream->fork = prefix.fork * SPK_PAGE_TOKENS;
    stream->slot = slot;
    engine->slots[slot] = stream;
    if (!spk_stream_reserve(stream, (uint32_t)stream->tokens.count)) {
        spk_stream_leave_slot(stream);
        return false;
    }
    spk_stream_begin_at(stream, stream->published * SPK_PAGE_TOKENS);
    stream->admitted_at = stream->admitted_at ? stream->admitted_at : spk_clock();
    spk_stream_resume_from(stream, prefix.snapshot);
    spk_stream_hold_window(stream, stream->position);
    return true;
}

void spk_stream_publish_pages(spk_stream *stream, uint32_t count) {
    while (spk_stream_uses_cache(stream) && stream->published < count) {
        size_t index = stream->published++;
        spk_pages_publish(&stream->engine->pages,
                          index > 0 ? stream->pages[index - 1] : SPK_NO_PAGE, stream->pages[index],
                          spk_salt_of_page(spk_stream_salts(stream), index),
                          stream->tokens.ids + index * SPK_PAGE_TOKENS);
    }
}

void spk_stream_publish(spk_stream *stream) {
    spk_engine *engine = stream->engine;
    uint32_t whole = stream->position;
    if (engine->network_count > SPK_DRAFTER) {
        whole = SPK_MIN(whole, stream->drafting.position);
    }
    spk_stream_publish_pages(stream, whole / SPK_PAGE_TOKENS);
    spk_stream_publish_snapshots(stream, whole);
    spk_stream_keep(stream, false);
    spk_stream_slide_window(stream);
}

void spk_stream_leave_slot(spk_stream *stream) {
    if (stream->slot != SPK_NO_SLOT) {
        spk_stream_drop_track(stream);
        spk_stream_keep(stream, true);
        stream->disk = (spk_disk_progress){.keys = stream->disk.keys};
        for (size_t i = 0; i < stream->engine->network_count; i++) {
            spk_journal_forget(&stream->engine->runners[i].journal, stream->slot);
        }
        spk_stream_release_snapshots(stream);
        spk_stream_release_window(stream);
        spk_stream_release_views(stream, UINT32_MAX);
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
                     .second_segment = stream->pooled.second_segment,
                     .ring = stream->engine->ring,
                     .saved = stream->saving.states,
                     .saved_count = stream->saving.count,
                     .views = stream->pictures.views};
}
