/* Texts that are kept in memory between requests, each under an API key and a name. Past its
 * limit, those that were used longest ago make way. Any thread may use it. */
#ifndef SPK_SERVE_STORE_H
#define SPK_SERVE_STORE_H

#include "loader/base/slice.h"

#include <pthread.h>

/* Zero it, initialize the lock, and set the limit. */
typedef struct store {
    pthread_mutex_t lock;
    size_t limit; /* in bytes */
    size_t used;
    json_t *entries; /* in the order of their last use */
} store;

/* False if the text is past the limit, or memory runs out. */
bool store_put(store *kept, const char *key, const char *name, spk_slice text);
/* Appends a copy. False if there is none. */
bool store_get(store *kept, const char *key, const char *name, spk_bytes *text);
void store_remove(store *kept, const char *key, const char *name);
void store_free(store *kept);

#endif
