/* The prefix cache's disk tier, as an engine and its streams use it.
 *
 * A page's key is the SHA-256 of the key before it, the stream's salt, the size of its chunk and
 * its tokens. The chain starts from the engine's setup. A snapshot has the key of its page. */
#ifndef SPK_CORE_DISK_TIER_H
#define SPK_CORE_DISK_TIER_H

#include "core/cache/disk.h"
#include "core/sparkplug.h"

/* A zeroed struct is off. */
typedef struct spk_disk_tier {
    spk_disk *disk;
    spk_disk_key setup;             /* of all that decides the cache's bytes */
    uint64_t bytes[SPK_DISK_KINDS]; /* of an entry; a dense model's snapshots have none */
    char *buffer;                   /* for reading either */
} spk_disk_tier;

/* What a stream knows of the disk while it has a slot. The counts are of its pages. */
typedef struct spk_disk_progress {
    spk_disk_key *keys; /* NULL unless the stream uses the tier */
    uint32_t keyed;
    uint64_t began;  /* when it looked for its prompt; 0 before that */
    uint32_t wanted; /* the pages that it is to go on from; 0 unless it is restoring */
    uint32_t restored;
    uint32_t kept;
    uint32_t last_snapshot; /* that it has kept, or has gone on from */
} spk_disk_progress;

/* The stages of opening (disk_setup.c), which do nothing unless a folder is named. The first needs
 * placed networks, and refuses what the tier does not cover. The second needs the runners. */
spk_status spk_disk_tier_prepare(spk_engine *engine, const spk_settings *settings, bool plan_only,
                                 spk_error *error);
spk_status spk_disk_tier_start(spk_engine *engine, const spk_settings *settings, spk_error *error);
void spk_disk_tier_close(spk_disk_tier *tier);

/* Before each batch of a prompt. If the disk has more of it than memory had, this reads a part of
 * that instead, and sets *busy. After the last part, the stream stands at its end. */
spk_status spk_stream_restore(spk_stream *stream, bool *busy, spk_error *error);
/* Hands the disk the pages that the stream has published, and the snapshots worth keeping. */
void spk_stream_keep(spk_stream *stream, bool is_leaving);

#endif
