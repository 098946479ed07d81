/* An exchange that needs no second device. */
#include "tools/conformance/peer.h"

#include "support/fail.h"
#include "support/half.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static spk_status check(void *context, spk_error *error) {
    spk_peer *peer = context;
    return atomic_load(&peer->lost)
               ? spk_fail(error, SPK_ERROR_CANCELLED, "the other rank is lost.")
               : SPK_OK;
}

static spk_status reduce(void *context, uint64_t count, spk_error *error) {
    const spk_exchange *exchange = &((spk_peer *)context)->exchange;
    SPK_TRY(check(context, error));
    if (count > exchange->capacity) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a reduction exceeds the exchange's capacity.");
    }
    for (uint64_t index = 0; index < count; index++) {
        exchange->sum[index] = exchange->part[index] * 1.5F;
    }
    return SPK_OK;
}

static spk_status reduce_bf16(void *context, uint64_t count, spk_error *error) {
    const spk_exchange *exchange = &((spk_peer *)context)->exchange;
    for (uint64_t left = count <= exchange->capacity ? count : 0; left-- > 0;) {
        uint16_t half = 0;
        memcpy(&half, (const uint16_t *)exchange->part + left, sizeof half);
        exchange->part[left] = spk_bfloat_to_float(half);
    }
    return reduce(context, count, error);
}

static void cancel(void *context) {
    spk_peer *peer = context;
    atomic_store(&peer->lost, true);
}

spk_status spk_peer_open(spk_peer *peer, uint64_t capacity, spk_error *error) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (capacity * sizeof(float) / page + 1) * page;
    float *buffers = aligned_alloc(page, 2 * bytes);
    if (!buffers) {
        return spk_fail_memory(error, "an exchange");
    }
    peer->exchange = (spk_exchange){.size = sizeof(spk_exchange),
                                    .rank_count = 2,
                                    .capacity = bytes / sizeof(float),
                                    .part = buffers,
                                    .sum = buffers + bytes / sizeof(float),
                                    .context = peer,
                                    .reduce = reduce,
                                    .check = check,
                                    .cancel = cancel,
                                    .reduce_bf16 = reduce_bf16};
    return SPK_OK;
}

void spk_peer_close(spk_peer *peer) {
    free(peer->exchange.part);
}
