/* A worker's bounded cache of the weights that it was sent: a file for each piece, named by its
 * content's id. Any thread may use it. A fault of the disk costs only a transfer, and a warning. */
#ifndef SPK_CORE_WORKER_CACHE_H
#define SPK_CORE_WORKER_CACHE_H

#include "loader/base/report.h"

#include <sparkplug/ext/remote.h>

typedef struct spk_piece_cache spk_piece_cache;

/* A NULL folder is the user's own. With `drops_pages`, no piece stays in the page cache.
 * `reporter` outlives the cache. */
spk_status spk_piece_cache_open(const char *folder, uint64_t limit, bool drops_pages,
                                const spk_reporter *reporter, spk_piece_cache **cache,
                                spk_error *error);
/* NULL is fine. */
void spk_piece_cache_close(spk_piece_cache *cache);

/* A load begins. It may push out older pieces, but not its own: otherwise a model that is larger
 * than the cache would always have lost its start by the time that it is loaded again. */
void spk_piece_cache_begin(spk_piece_cache *cache);
bool spk_piece_cache_find(spk_piece_cache *cache, const spk_offer *offer, void *data);
void spk_piece_cache_keep(spk_piece_cache *cache, const void *data, uint64_t length);

#endif
