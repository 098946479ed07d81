/* Evicts by least recent use. */
#include "core/files/capped_folder.h"

#include "loader/base/array.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_BYTES 4096U

typedef struct entry {
    char name[SPK_ENTRY_NAME_CAPACITY];
    uint64_t bytes;
    uint64_t used;
} entry;

uint64_t spk_folder_footprint(uint64_t length) {
    return (length + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

uint64_t spk_folder_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

static int compare_use(const void *left, const void *right) {
    const entry *one = left;
    const entry *other = right;
    return (one->used > other->used) - (one->used < other->used);
}

spk_folder_census spk_folder_shrink(DIR *folder, spk_eviction eviction) {
    spk_folder_census census = {0};
    entry *entries = NULL;
    size_t count = 0;
    size_t capacity = 0;
    rewinddir(folder);
    for (const struct dirent *file; (file = readdir(folder));) {
        struct stat facts;
        if (!eviction.is_entry(file->d_name) ||
            fstatat(dirfd(folder), file->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0) {
            continue;
        }
        uint64_t used = nanoseconds(facts.st_mtim);
        entry each = {.bytes = spk_folder_footprint((uint64_t)facts.st_size),
                      .used = eviction.future_first && used > spk_folder_now() ? 0 : used};
        snprintf(each.name, sizeof each.name, "%.*s", (int)sizeof each.name - 1, file->d_name);
        census.bytes += each.bytes;
        if (SPK_RESERVE(entries, capacity, count + 1)) {
            entries[count++] = each;
        } else {
            census.is_partial = true;
        }
    }
    if (entries) {
        qsort(entries, count, sizeof *entries, compare_use);
        size_t i = 0;
        for (; i < count && census.bytes > eviction.target && entries[i].used < eviction.before;
             i++) {
            bool is_gone = unlinkat(dirfd(folder), entries[i].name, 0) == 0;
            census.bytes -= is_gone ? entries[i].bytes : 0;
        }
        census.oldest = i < count ? entries[i].used : 0;
    }
    free(entries);
    return census;
}
