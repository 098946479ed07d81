/* Moves a stream's pages and snapshots between the devices and the disk. */
#include "core/generate/stream.h"

#include "core/execute/planes.h"
#include "core/files/capped_folder.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <openssl/sha.h>

#include <stdlib.h>
#include <string.h>

/* One batch restores about so much, in at most so many pages. Other streams run between two. */
#define BATCH_BYTES (32U << 20)
#define BATCH_PAGES 16U
/* Along a prompt, a snapshot is kept once the pages since the last take so many times its bytes. */
#define PAGES_OVER_SNAPSHOT 4U
/* Each page counts as used so long before the one ahead of it, so a prefix goes from its end. */
#define PAGE_NANOSECONDS 100U

static bool is_hybrid(const spk_stream *stream) {
    return stream->engine->snapshots > 0;
}

/* Makes sure of the keys of so many pages. It fails only for lack of memory. */
static bool make_keys(spk_stream *stream, uint32_t count) {
    spk_disk_progress *own = &stream->disk;
    struct {
        spk_disk_key before;
        spk_salt salt;
        uint32_t chunk; /* another cut could round differently */
        int32_t tokens[SPK_PAGE_TOKENS];
    } link = {0};
    for (; own->keyed < count; own->keyed++) {
        link.before = own->keyed ? own->keys[own->keyed - 1] : stream->engine->tier.setup;
        link.salt = *spk_salt_of_page(spk_stream_salts(stream), own->keyed);
        link.chunk = spk_engine_chunk_size(stream->engine, own->keyed * SPK_PAGE_TOKENS);
        memcpy(link.tokens, stream->tokens.ids + (size_t)own->keyed * SPK_PAGE_TOKENS,
               sizeof link.tokens);
        if (!SHA256((const unsigned char *)&link, sizeof link, own->keys[own->keyed].bytes)) {
            return false;
        }
    }
    return true;
}

static uint64_t time_of_use(const spk_stream *stream, uint32_t index) {
    return stream->disk.began - (uint64_t)index * PAGE_NANOSECONDS;
}

static bool touch(const spk_stream *stream, spk_disk_kind kind, uint32_t index) {
    return spk_disk_touch(stream->engine->tier.disk, kind, &stream->disk.keys[index],
                          time_of_use(stream, index));
}

static bool read_entry(const spk_stream *stream, spk_disk_kind kind, uint32_t index) {
    const spk_disk_tier *tier = &stream->engine->tier;
    return spk_disk_read(tier->disk, kind, &stream->disk.keys[index], tier->buffer,
                         tier->bytes[kind]);
}

/* A drafter's planes follow the model's. */
static spk_status copy_planes(spk_engine *engine, spk_disk_kind kind, int32_t plane,
                              bool to_devices, char *data, spk_error *error) {
    spk_cache_group group = kind == SPK_DISK_PAGE ? SPK_CACHE_FULL : SPK_CACHE_RECURRENT;
    for (size_t i = 0; i < engine->network_count; i++) {
        spk_program *program = &engine->runners[i].program;
        SPK_TRY(spk_program_drain(program, error));
        SPK_TRY(spk_planes_copy(program, group, (uint32_t)plane, to_devices, &data, error));
    }
    return SPK_OK;
}

/* Of so many pages, those that the stream could go on from; 0 if memory had as many. */
static uint32_t usable_pages(const spk_stream *stream, uint32_t count) {
    while (count > stream->published && is_hybrid(stream) &&
           !touch(stream, SPK_DISK_SNAPSHOT, count - 1)) {
        count--;
    }
    return count > stream->published ? count : 0;
}

/* What the disk has lost of the pages that memory had is written again when the stream is kept. */
static void look_for_prompt(spk_stream *stream) {
    spk_disk_progress *own = &stream->disk;
    uint32_t most = (stream->info.prompt_tokens - 1) / SPK_PAGE_TOKENS;
    own->began = spk_folder_now();
    own->restored = own->last_snapshot = stream->published;
    if (!make_keys(stream, most)) {
        return;
    }
    while (own->kept < stream->published && touch(stream, SPK_DISK_PAGE, own->kept)) {
        own->kept++;
    }
    uint32_t count = stream->published;
    while (count < most && touch(stream, SPK_DISK_PAGE, count)) {
        count++;
    }
    own->wanted = usable_pages(stream, count);
}

/* The snapshot that was read goes to the pool, or if that has no room, to the stream's ring. */
static spk_status take_snapshot(spk_stream *stream, int32_t *snapshot, spk_error *error) {
    spk_engine *engine = stream->engine;
    uint32_t wanted = stream->disk.wanted;
    spk_stream_release_snapshots(stream);
    *snapshot = spk_snapshots_claim(&engine->pages, SPK_SNAPSHOT_TURN, wanted - stream->published);
    int32_t state = *snapshot == SPK_NO_SNAPSHOT
                        ? spk_ring_state(stream->slot, engine->ring, wanted * SPK_PAGE_TOKENS - 1)
                        : spk_state_of_snapshot(engine, *snapshot);
    return copy_planes(engine, SPK_DISK_SNAPSHOT, state, true, engine->tier.buffer, error);
}

/* Leaves the stream as a hit in memory would have. */
static spk_status go_on(spk_stream *stream, spk_error *error) {
    spk_pages *pool = &stream->engine->pages;
    spk_disk_progress *own = &stream->disk;
    int32_t snapshot = SPK_NO_SNAPSHOT;
    spk_status status = is_hybrid(stream) ? take_snapshot(stream, &snapshot, error) : SPK_OK;
    if (status == SPK_OK) {
        own->kept = own->kept == stream->published ? own->wanted : own->kept;
        own->last_snapshot = own->wanted;
        spk_stream_begin_at(stream, own->wanted * SPK_PAGE_TOKENS);
        spk_stream_publish_pages(stream, own->wanted);
    }
    if (status == SPK_OK && snapshot != SPK_NO_SNAPSHOT) {
        spk_snapshots_attach(pool, snapshot, stream->pages[own->wanted - 1], SPK_SNAPSHOT_TURN);
        spk_stream_resume_from(stream, snapshot);
    }
    if (snapshot != SPK_NO_SNAPSHOT) {
        spk_snapshots_release(pool, snapshot);
    }
    own->wanted = 0;
    return status;
}

spk_status spk_stream_restore(spk_stream *stream, bool *busy, spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_disk_progress *own = &stream->disk;
    if (own->keys && !own->began) {
        look_for_prompt(stream);
    }
    *busy = own->wanted > 0;
    uint64_t page_bytes = engine->tier.bytes[SPK_DISK_PAGE];
    for (uint32_t i = 0; own->restored < own->wanted; i++) {
        if (i == BATCH_PAGES || i * page_bytes >= BATCH_BYTES) {
            return SPK_OK;
        }
        if (!read_entry(stream, SPK_DISK_PAGE, own->restored)) {
            own->wanted = usable_pages(stream, own->restored);
            break;
        }
        SPK_TRY(copy_planes(engine, SPK_DISK_PAGE, stream->pages[own->restored++], true,
                            engine->tier.buffer, error));
    }
    while (own->wanted > 0 && is_hybrid(stream) &&
           !read_entry(stream, SPK_DISK_SNAPSHOT, own->wanted - 1)) {
        own->wanted = usable_pages(stream, own->wanted - 1);
    }
    return own->wanted > 0 ? go_on(stream, error) : SPK_OK;
}

/* A device that fails here fails the next step too. */
static void keep_entry(spk_stream *stream, spk_disk_kind kind, uint32_t index, int32_t plane) {
    spk_engine *engine = stream->engine;
    uint64_t bytes = engine->tier.bytes[kind];
    char *data = malloc(bytes + 1);
    spk_error error;
    spk_status status = data ? copy_planes(engine, kind, plane, false, data, &error)
                             : spk_fail_memory(&error, "its copy");
    if (status != SPK_OK) {
        spk_report(&engine->reporter, SPK_LOG_WARNING, "a part of a prompt is not kept on disk: %s",
                   error.message);
        free(data);
        return;
    }
    spk_disk_write(engine->tier.disk, kind, &stream->disk.keys[index], time_of_use(stream, index),
                   data, bytes);
}

static int32_t snapshot_after(const spk_stream *stream, uint32_t index) {
    return stream->engine->pages.pages[stream->pages[index]].snapshot;
}

/* One that memory had before the stream began is on disk already, as a rule. */
static void keep_snapshot(spk_stream *stream, uint32_t index) {
    bool is_new = index >= stream->resumed_at / SPK_PAGE_TOKENS;
    if (is_new || !touch(stream, SPK_DISK_SNAPSHOT, index)) {
        keep_entry(stream, SPK_DISK_SNAPSHOT, index,
                   spk_state_of_snapshot(stream->engine, snapshot_after(stream, index)));
    }
    stream->disk.last_snapshot = index + 1;
}

static bool is_snapshot_due(const spk_stream *stream, uint32_t index) {
    const spk_engine *engine = stream->engine;
    int32_t snapshot = snapshot_after(stream, index);
    if (snapshot == SPK_NO_SNAPSHOT) {
        return false;
    }
    uint32_t end = (index + 1) * SPK_PAGE_TOKENS;
    uint32_t kind = engine->pages.snapshots[snapshot].kind;
    uint64_t since = index + 1 - SPK_MIN(stream->disk.last_snapshot, index + 1);
    return kind == SPK_SNAPSHOT_FORK || end == spk_stream_near_prompt_end(stream) ||
           (end <= stream->info.prompt_tokens &&
            since * engine->tier.bytes[SPK_DISK_PAGE] >=
                PAGES_OVER_SNAPSHOT * engine->tier.bytes[SPK_DISK_SNAPSHOT]);
}

/* While a layer split has chunks in its pipeline, their pages wait. */
void spk_stream_keep(spk_stream *stream, bool is_leaving) {
    spk_disk_progress *own = &stream->disk;
    bool waits = !is_leaving && stream->engine->runners[SPK_TARGET].program.in_flight > 0;
    if (!own->began || waits || stream->info.state == SPK_STREAM_FAILED ||
        !make_keys(stream, stream->published)) {
        return;
    }
    for (; own->kept < stream->published; own->kept++) {
        bool is_new = own->kept >= stream->resumed_at / SPK_PAGE_TOKENS;
        if (is_new || !touch(stream, SPK_DISK_PAGE, own->kept)) {
            keep_entry(stream, SPK_DISK_PAGE, own->kept, stream->pages[own->kept]);
        }
        if (is_snapshot_due(stream, own->kept)) {
            keep_snapshot(stream, own->kept);
        }
    }
    /* The last one is where a reply ended, or where a prompt was cancelled. */
    uint32_t count = is_leaving ? stream->published : 0;
    while (count > 0 && snapshot_after(stream, count - 1) == SPK_NO_SNAPSHOT) {
        count--;
    }
    if (count > own->last_snapshot || (count > 0 && !touch(stream, SPK_DISK_SNAPSHOT, count - 1))) {
        keep_snapshot(stream, count - 1);
    }
}
