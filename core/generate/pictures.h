/* The pictures of a prompt: from files and chat messages to tokens and pixels. */
#ifndef SPK_CORE_PICTURES_H
#define SPK_CORE_PICTURES_H

#include "core/execute/views.h"
#include "core/generate/engine.h"

typedef struct spk_picture {
    spk_salt digest; /* of its file */
    spk_picture_layout layout;
    /* One that the engine has seen before is decoded only if a step needs it. Until then it has
     * its file; afterwards it has what is cut into tiles, if anything is, and its last view. */
    spk_bytes file;
    spk_image tiled;
    spk_image whole;
} spk_picture;

/* Once it is made, only the engine's thread changes it. */
struct spk_pictures {
    const spk_engine *engine;
    atomic_uint holders;
    spk_picture *items;
    uint32_t count;
    spk_views views; /* of all of them, without states */
};

/* spk_chat_prepare, for a request that may have pictures. *pictures is NULL if it has none, and on
 * failure. `files` are for its parts of the type "image", and may be NULL; so may `setup`, if the
 * reply is not to be parsed. Any thread may call it. */
spk_status spk_engine_prepare_chat_with(const spk_engine *engine, const json_t *request,
                                        const spk_chat_options *options,
                                        const spk_prompt_text *files, spk_token_list *tokens,
                                        spk_pictures **pictures, spk_output_setup *setup,
                                        spk_error *error);

static inline spk_status spk_engine_prepare_chat(const spk_engine *engine, const json_t *request,
                                                 const spk_chat_options *options,
                                                 spk_token_list *tokens, spk_pictures **pictures,
                                                 spk_output_setup *setup, spk_error *error) {
    return spk_engine_prepare_chat_with(engine, request, options, NULL, tokens, pictures, setup,
                                        error);
}

/* Gives each placeholder among the tokens the next of the files, and that picture's tokens. */
spk_status spk_engine_add_pictures(const spk_engine *engine, const spk_prompt_text *files,
                                   spk_token_list *tokens, spk_pictures **pictures,
                                   spk_error *error);

/* Whether they were made for this engine and this prompt. NULL is fine. */
spk_status spk_pictures_check(const spk_pictures *pictures, const spk_engine *engine,
                              const int32_t *ids, size_t count, spk_error *error);
/* Decodes and resizes it, unless that has been done. */
spk_status spk_picture_decode(spk_picture *picture, const spk_tower *tower, spk_error *error);

#endif
