/* Reads a prompt's pictures, and gives each its tokens. All are measured and counted before any is
 * decoded, so that the context bounds the memory which a request can take. */
#include "core/generate/pictures.h"

#include "core/graph/tower_kind.h"
#include "core/image/data_url.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

/* A prompt's pictures as they are being read. */
typedef struct reading {
    const spk_engine *engine;
    const spk_prompt_text *files;
    const spk_chat_pictures *chat; /* NULL for raw text */
    const char *salt;
    spk_pictures *made;
} reading;

static size_t count_files(const reading *work) {
    return work->files ? work->files->file_count : 0;
}

/* What is wrong with a picture is wrong with the request. */
static spk_status name_the_picture(const reading *work, uint32_t index, spk_status status,
                                   spk_error *error) {
    if (status == SPK_OK || status == SPK_ERROR_MEMORY) {
        return status;
    }
    const spk_chat_picture *found =
        work->chat ? &work->chat->found[work->chat->order[index]] : NULL;
    if (found && count_files(work) == 0) {
        spk_error_prefix(error, "messages[%zu].content[%zu]: ", found->message, found->index);
    } else {
        spk_error_prefix(error, "picture %u: ", index + 1);
    }
    return error->status = status == SPK_ERROR_LIMIT ? status : SPK_ERROR_ARGUMENT;
}

/* NULL for a part that stands for one of the files. */
static const json_t *url_of(const json_t *part) {
    const json_t *inner = json_object_get(part, "image_url");
    const json_t *url = json_is_object(inner) ? json_object_get(inner, "url") : inner;
    return url ? url : json_object_get(part, "url");
}

static size_t files_before(const spk_chat_pictures *chat, size_t end) {
    size_t count = 0;
    for (size_t i = 0; i < end; i++) {
        count += !url_of(chat->found[i].part);
    }
    return count;
}

static spk_status read_file(const reading *work, size_t index, spk_bytes *file, spk_error *error) {
    if (work->chat) {
        const json_t *url = url_of(work->chat->found[work->chat->order[index]].part);
        if (url || count_files(work) == 0) {
            return spk_data_url_read(json_string_value(url), json_string_length(url), file, error);
        }
        index = files_before(work->chat, work->chat->order[index]);
    }
    const spk_picture_file *given = &work->files->files[index];
    uint32_t unused = 0;
    SPK_TRY(spk_image_measure(given->bytes, given->length, &unused, &unused, error));
    spk_bytes_append(file, given->bytes, given->length);
    return spk_bytes_check(file, "a picture", error);
}

static spk_status measure(const reading *work, uint32_t index, spk_error *error) {
    const spk_tower *tower = &work->engine->model->tower;
    spk_picture *picture = &work->made->items[index];
    SPK_TRY(read_file(work, index, &picture->file, error));
    const spk_bytes *file = &picture->file;
    spk_size size = {0};
    SPK_TRY(
        spk_image_measure(spk_bytes_text(file), file->length, &size.width, &size.height, error));
    picture->layout = tower->kind->lay_out(tower, size);
    return SHA256((const unsigned char *)file->data, file->length, picture->digest.bytes)
               ? SPK_OK
               : spk_fail_memory(error, "a picture");
}

static spk_status add_view(const reading *work, const spk_picture *picture, spk_token_list *tokens,
                           spk_error *error) {
    spk_views *views = &work->made->views;
    spk_view *view = &views->items[views->count++];
    *view = (spk_view){.first = (uint32_t)tokens->count,
                       .grid = spk_layout_grid(&work->engine->model->tower, &picture->layout),
                       .shift = views->count > 1 ? spk_view_shift_after(view - 1) : 0};
    while (tokens->count < spk_view_end(view)) {
        SPK_TRY(spk_token_list_append(tokens, &work->engine->vision.placeholder, 1, error));
    }
    return SPK_OK;
}

static spk_status add_tokens(const reading *work, const spk_picture *picture,
                             spk_token_list *tokens, spk_error *error) {
    const spk_engine *engine = work->engine;
    spk_bytes text = {0};
    spk_token_list frame = {0};
    engine->model->tower.kind->frame(&picture->layout, &text);
    spk_status status = spk_bytes_check(&text, "a picture", error);
    if (status == SPK_OK) {
        status = spk_engine_encode(engine, text.data, text.length, 0, &frame, error);
    }
    uint32_t left = spk_layout_views(&picture->layout);
    for (size_t i = 0; status == SPK_OK && i < frame.count; i++) {
        bool is_view = frame.ids[i] == engine->vision.placeholder && left > 0;
        left -= is_view;
        status = is_view ? add_view(work, picture, tokens, error)
                         : spk_token_list_append(tokens, &frame.ids[i], 1, error);
    }
    spk_bytes_free(&text);
    free(frame.ids);
    if (status == SPK_OK && left > 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the model's tokenizer does not keep %s whole. Download the model again.",
                        engine->model->tower.kind->placeholder);
    }
    return status == SPK_OK ? spk_token_list_check_limit(tokens, error) : status;
}

static spk_status expand(const reading *work, const spk_token_list *marked, spk_token_list *tokens,
                         spk_error *error) {
    const spk_picture *next = work->made->items;
    for (size_t i = 0; i < marked->count; i++) {
        SPK_TRY(marked->ids[i] == work->engine->vision.placeholder
                    ? add_tokens(work, next++, tokens, error)
                    : spk_token_list_append(tokens, &marked->ids[i], 1, error));
    }
    return SPK_OK;
}

static spk_status resize_in_place(spk_image *image, spk_size size, spk_resample resample,
                                  spk_error *error) {
    spk_image resized = {0};
    spk_status status = spk_image_resize(image, size.width, size.height, resample, &resized, error);
    spk_image_free(image);
    *image = resized;
    return status;
}

spk_status spk_picture_decode(spk_picture *picture, const spk_tower *tower, spk_error *error) {
    if (picture->whole.pixels) {
        return SPK_OK;
    }
    const spk_picture_layout *layout = &picture->layout;
    spk_image *image = &picture->tiled;
    spk_image_free(image);
    SPK_TRY(spk_image_decode(picture->file.data, picture->file.length, image, error));
    SPK_TRY(layout->first.width ? resize_in_place(image, layout->first, tower->resample, error)
                                : SPK_OK);
    SPK_TRY(layout->tiles.width ? resize_in_place(image, layout->whole, tower->resample, error)
                                : SPK_OK);
    SPK_TRY(spk_image_resize(image, layout->view.width, layout->view.height, tower->resample,
                             &picture->whole, error));
    if (layout->tiles.width == 0) {
        spk_image_free(image);
    }
    spk_bytes_free(&picture->file);
    return SPK_OK;
}

/* The salt keeps the time that this takes from telling what others have sent. */
static spk_status decode_if_new(const reading *work, spk_picture *picture, spk_error *error) {
    spk_sound_pictures *sound = work->engine->vision.sound;
    spk_salt key;
    SPK_TRY(spk_salt_mix(&picture->digest, work->salt, strlen(work->salt), &key, error));
    if (!spk_sound_pictures_have(sound, &key)) {
        SPK_TRY(spk_picture_decode(picture, &work->engine->model->tower, error));
        spk_sound_pictures_add(sound, &key);
    }
    return SPK_OK;
}

static spk_status check_counts(const reading *work, const spk_token_list *marked, size_t count,
                               spk_error *error) {
    size_t places = 0;
    for (size_t i = 0; i < marked->count; i++) {
        places += marked->ids[i] == work->engine->vision.placeholder;
    }
    if (work->chat && (places != count || work->chat->ordered != count)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the chat template shows %zu of the conversation's %zu pictures. Put "
                        "pictures in the user's messages, or give --chat-template-file.",
                        places, count);
    }
    size_t wanted = work->chat ? files_before(work->chat, work->chat->count) : places;
    if (wanted != count_files(work) && count_files(work) > 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the prompt has places for %zu pictures, and %zu are given. Write %s for "
                        "each.",
                        wanted, count_files(work),
                        work->chat ? "{\"type\": \"image\"}"
                                   : work->engine->model->tower.kind->mark);
    }
    return count <= SPK_MAX_PICTURES
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_LIMIT, "a prompt may have %u pictures. Give fewer.",
                          SPK_MAX_PICTURES);
}

static spk_status read_all(reading *work, const spk_token_list *marked, spk_token_list *tokens,
                           spk_error *error) {
    size_t count = work->chat ? work->chat->count : count_files(work);
    SPK_TRY(check_counts(work, marked, count, error));
    spk_pictures *made = work->made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a prompt's pictures");
    }
    made->engine = work->engine;
    made->holders = 1;
    if (!(made->items = calloc(count + 1, sizeof *made->items))) {
        return spk_fail_memory(error, "a prompt's pictures");
    }
    made->count = (uint32_t)count;
    size_t views = 1;
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(name_the_picture(work, i, measure(work, i, error), error));
        views += spk_layout_views(&made->items[i].layout);
    }
    if (!(made->views.items = calloc(views, sizeof *made->views.items))) {
        return spk_fail_memory(error, "a prompt's pictures");
    }
    SPK_TRY(expand(work, marked, tokens, error));
    /* No stream will take a longer prompt, but its tokens may be counted. */
    for (uint32_t i = 0; i < count && tokens->count <= work->engine->context; i++) {
        SPK_TRY(name_the_picture(work, i, decode_if_new(work, &made->items[i], error), error));
    }
    return SPK_OK;
}

static spk_status read_pictures(reading *work, spk_token_list *tokens, spk_pictures **pictures,
                                spk_error *error) {
    spk_token_list marked = *tokens;
    *tokens = (spk_token_list){.limit = marked.limit};
    spk_status status = read_all(work, &marked, tokens, error);
    free(marked.ids);
    if (status != SPK_OK) {
        spk_pictures_destroy(work->made);
        return status;
    }
    *pictures = work->made;
    return SPK_OK;
}

spk_status spk_engine_add_pictures(const spk_engine *engine, const spk_prompt_text *files,
                                   spk_token_list *tokens, spk_pictures **pictures,
                                   spk_error *error) {
    *pictures = NULL;
    if (files->file_count == 0) {
        return SPK_OK;
    }
    return engine->model->tower.kind
               ? read_pictures(&(reading){engine, files, NULL, "", NULL}, tokens, pictures, error)
               : spk_fail(error, SPK_ERROR_ARGUMENT, "a picture is given, but %s",
                          engine->vision.refusal.message);
}

spk_status spk_engine_prepare_chat_with(const spk_engine *engine, const json_t *request,
                                        const spk_chat_options *options,
                                        const spk_prompt_text *files, spk_token_list *tokens,
                                        spk_pictures **pictures, spk_output_setup *setup,
                                        spk_error *error) {
    const spk_tower_kind *kind = engine->model->tower.kind;
    spk_chat_pictures chat = {.mark = kind ? kind->mark : NULL,
                              .refusal = engine->vision.refusal.message};
    spk_chat_options own = *options;
    own.pictures = &chat;
    *pictures = NULL;
    spk_status status =
        setup ? spk_chat_prepare(engine->chat, request, &own, tokens, setup, error)
              : spk_chat_encode_with(engine->chat, request, &own, tokens, NULL, error);
    reading work = {engine, files, &chat, spk_json_get_text(request, "cache_salt", ""), NULL};
    if (status == SPK_OK && chat.count > 0) {
        status = read_pictures(&work, tokens, pictures, error);
    } else if (status == SPK_OK && count_files(&work) > 0) {
        status = spk_fail(error, SPK_ERROR_ARGUMENT,
                          "the conversation has no place for a picture. Give a message a part "
                          "{\"type\": \"image\"} for each.");
    }
    spk_chat_pictures_free(&chat);
    return status;
}

spk_status spk_pictures_check(const spk_pictures *pictures, const spk_engine *engine,
                              const int32_t *ids, size_t count, spk_error *error) {
    bool fits = !pictures || pictures->engine == engine;
    for (uint32_t i = 0; pictures && fits && i < pictures->views.count; i++) {
        const spk_view *view = &pictures->views.items[i];
        for (uint32_t at = view->first; fits && at < spk_view_end(view); at++) {
            fits = at < count && ids[at] == engine->vision.placeholder;
        }
    }
    return fits ? SPK_OK
                : spk_fail(error, SPK_ERROR_ARGUMENT,
                           "the pictures were made for another engine or another prompt. Keep the "
                           "ids that came with them, and add tokens only after those.");
}

void spk_pictures_destroy(spk_pictures *pictures) {
    if (!pictures || atomic_fetch_sub(&pictures->holders, 1) > 1) {
        return;
    }
    for (uint32_t i = 0; i < pictures->count; i++) {
        spk_bytes_free(&pictures->items[i].file);
        spk_image_free(&pictures->items[i].tiled);
        spk_image_free(&pictures->items[i].whole);
    }
    free(pictures->items);
    free(pictures->views.items);
    free(pictures);
}
