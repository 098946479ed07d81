/* What the engine remembers of pictures: the tower's results for recent views, and which files have
 * decoded without a fault. */
#ifndef SPK_CORE_ENCODINGS_H
#define SPK_CORE_ENCODINGS_H

#include "core/cache/pages.h"

/* The SHA-256 of a salt and some bytes. `mixed` may be `salt`. */
spk_status spk_salt_mix(const spk_salt *salt, const void *data, size_t length, spk_salt *mixed,
                        spk_error *error);

/* One view's states. */
typedef struct spk_encoding {
    struct spk_encoding *next;
    spk_salt key;
    bool shared; /* others may find it by that, now and once it is let go */
    bool done;
    uint32_t holders;
    size_t count;
    float states[];
} spk_encoding;

/* A zeroed struct is empty. */
typedef struct spk_encodings {
    spk_encoding *first; /* the one that was let go last */
    size_t limit;        /* floats in those that nobody holds */
} spk_encodings;

/* Holds the one with this key; or else a new one of so many floats, which is not done. Without a
 * key it is always new. NULL if memory runs out. */
spk_encoding *spk_encodings_hold(spk_encodings *all, const spk_salt *key, size_t count);
/* One that is not both done and shared is freed with its last holder. */
void spk_encodings_release(spk_encodings *all, spk_encoding *encoding);
void spk_encodings_free(spk_encodings *all);

/* The keys of the last some thousand. Any thread may use it. */
typedef struct spk_sound_pictures spk_sound_pictures;

/* NULL if memory runs out. */
spk_sound_pictures *spk_sound_pictures_create(void);
void spk_sound_pictures_destroy(spk_sound_pictures *sound);
bool spk_sound_pictures_have(spk_sound_pictures *sound, const spk_salt *key);
void spk_sound_pictures_add(spk_sound_pictures *sound, const spk_salt *key);

#endif
