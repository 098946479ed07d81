/* A private folder of checksummed entries, within a size cap: the prefix cache's disk tier.
 *
 * Nothing that happens to it once it is open is an error. An entry that cannot be written or read
 * is only missing. One thread at a time uses it, and a thread of its own does the writing. */
#ifndef SPK_CORE_DISK_H
#define SPK_CORE_DISK_H

#include "loader/base/report.h"

typedef struct spk_disk spk_disk;

typedef struct spk_disk_key {
    uint8_t bytes[32];
} spk_disk_key;

typedef enum spk_disk_kind {
    SPK_DISK_PAGE,
    SPK_DISK_SNAPSHOT,
    SPK_DISK_KINDS,
} spk_disk_kind;

/* It makes the folder if there is none. It refuses one that is open to others, or is in use. */
spk_status spk_disk_open(const char *folder, uint64_t limit, const spk_reporter *reporter,
                         spk_disk **disk, spk_error *error);
/* Finishes the writing first. NULL is fine. */
void spk_disk_close(spk_disk *disk);

/* What an entry of so many bytes counts towards the cap. */
uint64_t spk_disk_footprint(uint64_t length);

/* `used` is on the clock of spk_folder_now. The entries that were used longest ago give way, but
 * never to one that was used before them. */

/* Whether it has the entry, or is about to. If so, that counts as used then. */
bool spk_disk_touch(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, uint64_t used);
/* Whether `data` now has the entry. One that is damaged is removed. */
bool spk_disk_read(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, void *data,
                   uint64_t length);
/* Takes over `data`, which is from malloc. It waits only if too much is still unwritten. */
void spk_disk_write(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, uint64_t used,
                    void *data, uint64_t length);

#endif
