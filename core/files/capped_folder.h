/* A folder of entries within a size cap. An entry's time of change is that of its last use. */
#ifndef SPK_CORE_CAPPED_FOLDER_H
#define SPK_CORE_CAPPED_FOLDER_H

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>

/* With its terminator. */
#define SPK_ENTRY_NAME_CAPACITY 80

/* What a file of so many bytes counts towards the cap. */
uint64_t spk_folder_footprint(uint64_t length);
/* The clock of uses, in nanoseconds. */
uint64_t spk_folder_now(void);

typedef struct spk_eviction {
    bool (*is_entry)(const char *name); /* other files are never touched */
    uint64_t target;
    uint64_t before;   /* only entries that were used before this give way */
    bool future_first; /* one from the future, as after the clock was set back, goes first */
} spk_eviction;

typedef struct spk_folder_census {
    uint64_t bytes;
    uint64_t oldest; /* the use of the oldest entry that is left; 0 for none */
    bool is_partial; /* memory ran out for the list, so some entries could not give way */
} spk_folder_census;

/* Counts the folder anew, and removes entries, the oldest first, until the target is reached. */
spk_folder_census spk_folder_shrink(DIR *folder, spk_eviction eviction);

#endif
