/* An engine's vision tower, and a stream's pictures on their way through it. */
#ifndef SPK_CORE_GENERATE_VISION_H
#define SPK_CORE_GENERATE_VISION_H

#include "core/cache/encodings.h"
#include "core/execute/tower_runner.h"
#include "core/execute/views.h"
#include "core/sparkplug.h"

/* A zeroed struct is empty. */
typedef struct spk_vision {
    spk_error refusal;   /* without a tower: its message follows "there is a picture, but" */
    bool is_asked_for;   /* so it may not be given up */
    int32_t placeholder; /* the token's id */
    spk_sound_pictures *sound;
    spk_tower_runner runner;
    spk_encodings encodings;
    spk_encoding *in_hand; /* the runner's; or NULL */
} spk_vision;

/* The stages of opening (vision_setup.c). The first gives the model its tower, if it has one and
 * the settings and the devices allow it. */
spk_status spk_vision_open(spk_engine *engine, const spk_settings *settings, spk_error *error);
/* After fitting. True if the tower is what does not fit, and it has been given up. */
bool spk_vision_make_room(spk_engine *engine);
spk_status spk_vision_load(spk_engine *engine, spk_error *error);
void spk_vision_close(spk_vision *vision);

/* A zeroed struct has none. */
typedef struct spk_stream_pictures {
    spk_pictures *all;
    spk_views views;
    spk_encoding **held; /* for each view; NULL while no chunk needs it */
    spk_salt *salts;     /* of the pages, up to the last that has a part of a view */
    uint32_t salt_count;
} spk_stream_pictures;

/* Streams (vision.c). The stream has its salt already. */
spk_status spk_stream_add_pictures(spk_stream *stream, spk_pictures *pictures, spk_error *error);
void spk_stream_free_pictures(spk_stream *stream);
/* What keys its pages in the prefix cache, beside their tokens. */
spk_salts spk_stream_salts(const spk_stream *stream);
/* If a view between its position and `end` lacks states, this runs a slice of the tower, and sets
 * *busy. */
spk_status spk_stream_encode(spk_stream *stream, uint32_t end, bool *busy, spk_error *error);
/* Lets go of the states of the views that end by that position. */
void spk_stream_release_views(spk_stream *stream, uint32_t position);

#endif
