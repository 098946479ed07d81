/* How a client tells a worker where a piece of a weight lies in the model's files, so that the
 * worker can cut the same piece from its own copy. The content's id decides whether it has. */
#ifndef SPK_CORE_ORIGIN_H
#define SPK_CORE_ORIGIN_H

#include "core/model/weight.h"
#include "loader/base/bytes.h"

#include <sparkplug/ext/remote.h>

typedef struct spk_weight_piece {
    uint32_t plane;
    uint32_t first;
    uint32_t rows;
} spk_weight_piece;

/* XXH3, 128 bits: proof against accidents, not against a client that has the key. */
void spk_content_id(const void *data, uint64_t length, uint8_t id[SPK_CONTENT_ID_BYTES]);
bool spk_content_matches(const void *data, const spk_offer *offer);

/* Leaves `source` empty for a weight that is computed, or picked row by row. */
void spk_origin_write(const spk_weight *weight, spk_weight_piece piece, spk_bytes *source);
/* Whether it has filled `data` with the offer's bytes. The offer is not trusted. */
bool spk_origin_read(const spk_archive *archive, const spk_offer *offer, void *data);

#endif
