/* Has the tower encode each view of a stream just before the chunk that needs it. A view that the
 * prefix cache covers is never encoded, and one that was encoded lately is not encoded again. */
#include "core/generate/pictures.h"
#include "core/generate/stream.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

/* The picture that has a view, and the view's number within that. */
static spk_picture *picture_of(const spk_pictures *pictures, uint32_t *view) {
    spk_picture *picture = pictures->items;
    for (; *view >= spk_layout_views(&picture->layout); picture++) {
        *view -= spk_layout_views(&picture->layout);
    }
    return picture;
}

/* The layout is part of it, as the settings may change between two uses of the cache on disk. */
static spk_status mix_view(const spk_stream *stream, uint32_t view, spk_salt *salt,
                           spk_error *error) {
    const spk_picture *picture = picture_of(stream->pictures.all, &view);
    struct {
        spk_salt digest;
        spk_picture_layout layout;
        uint32_t view;
    } content = {picture->digest, picture->layout, view};
    return spk_salt_mix(salt, &content, sizeof content, salt, error);
}

/* A page's salt covers every view that begins before its end, and where that begins. */
static spk_status salt_pages(spk_stream *stream, spk_error *error) {
    spk_stream_pictures *own = &stream->pictures;
    spk_salt salt = stream->salt;
    for (uint32_t page = 0, next = 0; page < own->salt_count; page++) {
        for (; next < own->views.count && own->views.items[next].first / SPK_PAGE_TOKENS == page;
             next++) {
            const uint32_t *first = &own->views.items[next].first;
            SPK_TRY(mix_view(stream, next, &salt, error));
            SPK_TRY(spk_salt_mix(&salt, first, sizeof *first, &salt, error));
        }
        own->salts[page] = salt;
    }
    return SPK_OK;
}

spk_status spk_stream_add_pictures(spk_stream *stream, spk_pictures *pictures, spk_error *error) {
    if (!pictures) {
        return SPK_OK;
    }
    spk_stream_pictures *own = &stream->pictures;
    uint32_t count = pictures->views.count;
    atomic_fetch_add(&pictures->holders, 1);
    own->all = pictures;
    own->salt_count = pictures->views.items[count - 1].first / SPK_PAGE_TOKENS + 1;
    own->salts = calloc(own->salt_count, sizeof *own->salts);
    own->views.items = calloc(count, sizeof *own->views.items);
    own->held = calloc(count, sizeof(spk_encoding *));
    if (!own->salts || !own->views.items || !own->held) {
        return spk_fail_memory(error, "a stream");
    }
    own->views.count = count;
    memcpy(own->views.items, pictures->views.items, count * sizeof *own->views.items);
    return salt_pages(stream, error);
}

void spk_stream_free_pictures(spk_stream *stream) {
    spk_stream_pictures *own = &stream->pictures;
    spk_pictures_destroy(own->all);
    free(own->views.items);
    free(own->held);
    free(own->salts);
}

spk_salts spk_stream_salts(const spk_stream *stream) {
    const spk_stream_pictures *own = &stream->pictures;
    return own->all ? (spk_salts){own->salts, own->salt_count} : (spk_salts){&stream->salt, 1};
}

static spk_status hold(spk_stream *stream, uint32_t index, spk_error *error) {
    spk_engine *engine = stream->engine;
    const spk_view *view = &stream->pictures.views.items[index];
    spk_salt key = stream->salt;
    SPK_TRY(mix_view(stream, index, &key, error));
    size_t count = (size_t)(spk_view_end(view) - view->first) * engine->model->shape.width;
    stream->pictures.held[index] = spk_encodings_hold(
        &engine->vision.encodings, spk_stream_uses_cache(stream) ? &key : NULL, count);
    return stream->pictures.held[index] ? SPK_OK : spk_fail_memory(error, "a picture's states");
}

static spk_status begin_view(spk_stream *stream, uint32_t index, spk_error *error) {
    spk_vision *vision = &stream->engine->vision;
    spk_encoding *encoding = stream->pictures.held[index];
    spk_picture *picture = picture_of(stream->pictures.all, &index);
    const spk_picture_layout *layout = &picture->layout;
    SPK_TRY(spk_picture_decode(picture, &stream->engine->model->tower, error));
    bool is_tile = index + 1 < spk_layout_views(layout);
    spk_size corner = is_tile ? (spk_size){index % layout->tiles.width * layout->view.width,
                                           index / layout->tiles.width * layout->view.height}
                              : (spk_size){0};
    SPK_TRY(spk_tower_runner_begin(&vision->runner, is_tile ? &picture->tiled : &picture->whole,
                                   corner, layout->view, encoding->states, error));
    vision->in_hand = encoding;
    stream->info.views_encoded++;
    return SPK_OK;
}

/* The tower finishes a view before it takes another, whichever stream's turn it is. */
static spk_status run_tower(spk_stream *stream, uint32_t index, spk_error *error) {
    spk_vision *vision = &stream->engine->vision;
    SPK_TRY(vision->in_hand ? SPK_OK : begin_view(stream, index, error));
    bool done = false;
    spk_status status = spk_tower_runner_run_slice(&vision->runner, &done, error);
    if (vision->in_hand && (done || status != SPK_OK)) {
        vision->in_hand->done = status == SPK_OK;
        vision->in_hand = NULL;
    }
    return status;
}

spk_status spk_stream_encode(spk_stream *stream, uint32_t end, bool *busy, spk_error *error) {
    spk_stream_pictures *own = &stream->pictures;
    for (uint32_t i = spk_views_find(own->views, stream->position);
         i < own->views.count && own->views.items[i].first < end; i++) {
        SPK_TRY(own->held[i] ? SPK_OK : hold(stream, i, error));
        if (!own->held[i]->done) {
            *busy = true;
            return run_tower(stream, i, error);
        }
        own->views.items[i].states = own->held[i]->states;
    }
    return SPK_OK;
}

void spk_stream_release_views(spk_stream *stream, uint32_t position) {
    spk_vision *vision = &stream->engine->vision;
    spk_stream_pictures *own = &stream->pictures;
    for (uint32_t i = spk_views_find(own->views, position); i-- > 0;) {
        spk_encoding *encoding = own->held[i];
        if (!encoding) {
            continue;
        }
        if (encoding == vision->in_hand && encoding->holders == 1) {
            vision->in_hand = NULL;
        }
        spk_encodings_release(&vision->encodings, encoding);
        own->held[i] = NULL;
        own->views.items[i].states = NULL;
    }
}
