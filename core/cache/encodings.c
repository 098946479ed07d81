/* A list of views' states, from the most recently used, and a ring of keys. */
#include "core/cache/encodings.h"

#include "support/fail.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SOUND_PICTURES 4096U

spk_status spk_salt_mix(const spk_salt *salt, const void *data, size_t length, spk_salt *mixed,
                        spk_error *error) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL) &&
                EVP_DigestUpdate(context, salt, sizeof *salt) &&
                EVP_DigestUpdate(context, data, length) &&
                EVP_DigestFinal_ex(context, mixed->bytes, NULL);
    EVP_MD_CTX_free(context);
    return done ? SPK_OK : spk_fail_memory(error, "a picture's key");
}

spk_encoding *spk_encodings_hold(spk_encodings *all, const spk_salt *key, size_t count) {
    for (spk_encoding *known = all->first; key && known; known = known->next) {
        if (known->shared && memcmp(&known->key, key, sizeof *key) == 0) {
            known->holders++;
            return known;
        }
    }
    spk_encoding *added = malloc(sizeof *added + count * sizeof(float));
    if (added) {
        *added = (spk_encoding){.next = all->first,
                                .key = key ? *key : (spk_salt){{0}},
                                .shared = key != NULL,
                                .holders = 1,
                                .count = count};
        all->first = added;
    }
    return added;
}

void spk_encodings_release(spk_encodings *all, spk_encoding *encoding) {
    if (--encoding->holders > 0) {
        return;
    }
    spk_encoding **link = &all->first;
    while (*link != encoding) {
        link = &(*link)->next;
    }
    *link = encoding->next;
    encoding->next = all->first;
    all->first = encoding;
    size_t resting = 0;
    for (link = &all->first; *link;) {
        spk_encoding *each = *link;
        bool rests = each->holders == 0 && each->done && each->shared;
        resting += rests ? each->count : 0;
        if (each->holders > 0 || (rests && resting <= all->limit)) {
            link = &each->next;
        } else {
            *link = each->next;
            free(each);
        }
    }
}

void spk_encodings_free(spk_encodings *all) {
    while (all->first) {
        spk_encoding *next = all->first->next;
        free(all->first);
        all->first = next;
    }
}

struct spk_sound_pictures {
    pthread_mutex_t lock;
    size_t added;
    spk_salt keys[SOUND_PICTURES];
};

spk_sound_pictures *spk_sound_pictures_create(void) {
    spk_sound_pictures *sound = calloc(1, sizeof *sound);
    if (sound) {
        sound->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    }
    return sound;
}

void spk_sound_pictures_destroy(spk_sound_pictures *sound) {
    free(sound);
}

bool spk_sound_pictures_have(spk_sound_pictures *sound, const spk_salt *key) {
    bool found = false;
    pthread_mutex_lock(&sound->lock);
    for (size_t i = 0; !found && i < sound->added && i < SOUND_PICTURES; i++) {
        found = memcmp(&sound->keys[i], key, sizeof *key) == 0;
    }
    pthread_mutex_unlock(&sound->lock);
    return found;
}

void spk_sound_pictures_add(spk_sound_pictures *sound, const spk_salt *key) {
    pthread_mutex_lock(&sound->lock);
    sound->keys[sound->added++ % SOUND_PICTURES] = *key;
    pthread_mutex_unlock(&sound->lock);
}
