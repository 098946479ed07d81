/* An entry is a file that is named by its key, its version and its kind. It has a header and then
 * the bytes, and its time of change is that of its last use. It gets its name only when it is
 * whole. It is not synced, as the checksum finds what a power cut has torn. Files of other names
 * are never touched, and so neither are those of another version. */
#include "core/cache/disk.h"

#include "core/files/capped_folder.h"
#include "loader/base/array.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"
#include "support/thread.h"

#include <xxhash.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAGIC "spk-prefix-v1"
#define UNFINISHED "unfinished.v1.prefix"
#define KEY_DIGITS (2 * sizeof(spk_disk_key))
#define MOST_UNWRITTEN_BYTES (512ULL << 20)
#define MOST_UNWRITTEN 1024U
#define NANOSECONDS 1000000000U

static const char *const endings[SPK_DISK_KINDS] = {".v1.page", ".v1.snapshot"};

typedef struct entry_name {
    char text[KEY_DIGITS + sizeof ".v1.snapshot"];
} entry_name;
_Static_assert(sizeof(entry_name) <= SPK_ENTRY_NAME_CAPACITY, "an entry can be evicted");

typedef struct entry_header {
    char magic[16];
    spk_disk_key key;
    XXH128_canonical_t checksum; /* of the bytes, seeded with the kind */
} entry_header;

typedef struct job {
    spk_disk_kind kind;
    spk_disk_key key;
    uint64_t used;
    void *data;
    uint64_t length;
} job;

struct spk_disk {
    const spk_reporter *reporter;
    spk_bytes path;
    DIR *folder;
    int descriptor; /* the folder's */
    uint64_t limit;
    bool told_of_damage;
    bool has_writer;
    pthread_t writer;
    /* The writer's own. */
    uint64_t bytes;  /* no less than the entries take */
    uint64_t oldest; /* no entry was used before this */
    bool is_failing;
    /* Under the lock. A job stays in the ring until it is done. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    job jobs[MOST_UNWRITTEN];
    size_t first;
    size_t count;
    uint64_t unwritten_bytes;
    bool is_closing;
};

static entry_name name_of(spk_disk_kind kind, const spk_disk_key *key) {
    entry_name name;
    spk_text_hexadecimal(key->bytes, sizeof key->bytes, name.text);
    memcpy(name.text + KEY_DIGITS, endings[kind], strlen(endings[kind]) + 1);
    return name;
}

static bool is_entry(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           (strcmp(name + KEY_DIGITS, endings[SPK_DISK_PAGE]) == 0 ||
            strcmp(name + KEY_DIGITS, endings[SPK_DISK_SNAPSHOT]) == 0);
}

static entry_header header_of(spk_disk_kind kind, const spk_disk_key *key, const void *data,
                              uint64_t length) {
    entry_header header = {.magic = MAGIC, .key = *key};
    XXH128_canonicalFromHash(&header.checksum, XXH3_128bits_withSeed(data, length, kind));
    return header;
}

uint64_t spk_disk_footprint(uint64_t length) {
    return spk_folder_footprint(sizeof(entry_header) + length);
}

static bool mark_used(const spk_disk *disk, const char *name, uint64_t used) {
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT},
                                {(time_t)(used / NANOSECONDS), (long)(used % NANOSECONDS)}};
    return utimensat(disk->descriptor, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static void shrink(spk_disk *disk, uint64_t target, uint64_t before) {
    spk_folder_census census =
        spk_folder_shrink(disk->folder, (spk_eviction){is_entry, target, before, true});
    disk->bytes = census.bytes;
    disk->oldest = census.oldest;
    if (census.is_partial) {
        spk_report(disk->reporter, SPK_LOG_WARNING,
                   "out of memory for the list of %s, so some of its entries cannot give way yet.",
                   spk_bytes_text(&disk->path));
    }
}

/* It frees a tenth of the cap at once, so that the folder is seldom listed. */
static bool make_room(spk_disk *disk, uint64_t needed, uint64_t used) {
    if (disk->bytes + needed > disk->limit && needed <= disk->limit && used > disk->oldest) {
        shrink(disk, disk->limit - SPK_MAX(needed, disk->limit / 10), used);
    }
    return disk->bytes + needed <= disk->limit;
}

static bool copy_all(int descriptor, void *data, uint64_t length, bool writes) {
    for (char *at = data, *end = at + length; at < end;) {
        size_t left = (size_t)(end - at);
        ssize_t done = writes ? write(descriptor, at, left) : read(descriptor, at, left);
        if (done == 0 || (done < 0 && errno != EINTR)) {
            return false;
        }
        at += SPK_MAX(done, 0);
    }
    return true;
}

/* Gives 0, or the number of the error. */
static int write_file(const spk_disk *disk, const job *work, const char *name) {
    int file = openat(disk->descriptor, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) {
        return errno;
    }
    entry_header header = header_of(work->kind, &work->key, work->data, work->length);
    errno = EIO;
    bool whole = copy_all(file, &header, sizeof header, true) &&
                 copy_all(file, work->data, work->length, true);
    int cause = errno;
    if (close(file) != 0 || !whole) {
        return whole ? errno : cause;
    }
    mark_used(disk, UNFINISHED, work->used);
    return renameat(disk->descriptor, UNFINISHED, disk->descriptor, name) == 0 ? 0 : errno;
}

static void write_entry(spk_disk *disk, const job *work) {
    uint64_t needed = spk_disk_footprint(work->length);
    if (!make_room(disk, needed, work->used)) {
        return;
    }
    int cause = write_file(disk, work, name_of(work->kind, &work->key).text);
    if (cause == 0) {
        disk->bytes += needed;
        disk->oldest = SPK_MIN(disk->oldest, work->used);
    } else {
        unlinkat(disk->descriptor, UNFINISHED, 0);
    }
    if (cause != 0 && !disk->is_failing) {
        spk_report(disk->reporter, SPK_LOG_WARNING,
                   "cannot write to the prefix cache in %s: %s. What is not kept will be computed "
                   "again. Make room there, or lower model.prefix_cache_size.",
                   spk_bytes_text(&disk->path), strerror(cause));
    }
    disk->is_failing = cause != 0;
}

static void *run_writer(void *argument) {
    spk_disk *disk = argument;
    pthread_mutex_lock(&disk->lock);
    while (disk->count > 0 || !disk->is_closing) {
        if (disk->count == 0) {
            pthread_cond_wait(&disk->changed, &disk->lock);
            continue;
        }
        job work = disk->jobs[disk->first];
        pthread_mutex_unlock(&disk->lock);
        write_entry(disk, &work);
        free(work.data);
        pthread_mutex_lock(&disk->lock);
        if (disk->jobs[disk->first].used != work.used) {
            mark_used(disk, name_of(work.kind, &work.key).text, disk->jobs[disk->first].used);
        }
        disk->first = (disk->first + 1) % MOST_UNWRITTEN;
        disk->count--;
        disk->unwritten_bytes -= work.length;
        pthread_cond_broadcast(&disk->changed);
    }
    pthread_mutex_unlock(&disk->lock);
    return NULL;
}

static spk_status open_folder(spk_disk *disk, const char *path, spk_error *error) {
    spk_bytes_append_text(&disk->path, path);
    SPK_TRY(spk_bytes_check(&disk->path, "a path", error));
    while (disk->path.length > 1 && path[disk->path.length - 1] == '/') {
        spk_bytes_truncate(&disk->path, disk->path.length - 1);
    }
    path = spk_bytes_text(&disk->path);
    struct stat facts;
    if (!spk_path_make_parents(path) || (mkdir(path, 0700) != 0 && errno != EEXIST) ||
        !(disk->folder = opendir(path)) || (disk->descriptor = dirfd(disk->folder)) < 0 ||
        fstat(disk->descriptor, &facts) != 0 ||
        faccessat(disk->descriptor, ".", W_OK, AT_EACCESS) != 0) {
        return spk_fail(error, SPK_ERROR_IO,
                        "cannot keep the prefix cache in %s: %s. Set model.prefix_cache_path to a "
                        "folder of your own.",
                        path, strerror(errno));
    }
    if (facts.st_uid != geteuid()) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s belongs to another user, and the prefix cache reveals prompts. Set "
                        "model.prefix_cache_path to a folder of your own.",
                        path);
    }
    if (facts.st_mode & (S_IRWXG | S_IRWXO)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s is open to other users, and the prefix cache reveals prompts. Run "
                        "`chmod 700 %s`, or set model.prefix_cache_path to a new folder.",
                        path, path);
    }
    if (flock(disk->descriptor, LOCK_EX | LOCK_NB) != 0) {
        return spk_fail(error, SPK_ERROR_IO,
                        "cannot lock %s: %s. Give each running model a local folder of its own in "
                        "model.prefix_cache_path.",
                        path, errno == EWOULDBLOCK ? "it is in use" : strerror(errno));
    }
    unlinkat(disk->descriptor, UNFINISHED, 0);
    shrink(disk, disk->limit, UINT64_MAX);
    SPK_TRY(spk_start_thread(&disk->writer, run_writer, disk, error));
    disk->has_writer = true;
    return SPK_OK;
}

spk_status spk_disk_open(const char *folder, uint64_t limit, const spk_reporter *reporter,
                         spk_disk **disk, spk_error *error) {
    spk_disk *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "the prefix cache");
    }
    opened->reporter = reporter;
    opened->limit = limit;
    opened->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    opened->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    spk_status status = open_folder(opened, folder, error);
    if (status != SPK_OK) {
        spk_disk_close(opened);
        return status;
    }
    *disk = opened;
    return SPK_OK;
}

void spk_disk_close(spk_disk *disk) {
    if (!disk) {
        return;
    }
    if (disk->has_writer) {
        pthread_mutex_lock(&disk->lock);
        disk->is_closing = true;
        pthread_cond_broadcast(&disk->changed);
        pthread_mutex_unlock(&disk->lock);
        pthread_join(disk->writer, NULL);
    }
    if (disk->folder) {
        closedir(disk->folder);
    }
    spk_bytes_free(&disk->path);
    free(disk);
}

/* The entry's last job, or NULL. The caller has the lock. */
static job *find_job(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key) {
    for (size_t i = disk->count; i-- > 0;) {
        job *each = &disk->jobs[(disk->first + i) % MOST_UNWRITTEN];
        if (each->kind == kind && memcmp(&each->key, key, sizeof *key) == 0) {
            return each;
        }
    }
    return NULL;
}

bool spk_disk_touch(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, uint64_t used) {
    pthread_mutex_lock(&disk->lock);
    job *pending = find_job(disk, kind, key);
    if (pending) {
        pending->used = used;
    }
    pthread_mutex_unlock(&disk->lock);
    return pending || mark_used(disk, name_of(kind, key).text, used);
}

bool spk_disk_read(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, void *data,
                   uint64_t length) {
    pthread_mutex_lock(&disk->lock);
    while (find_job(disk, kind, key)) {
        pthread_cond_wait(&disk->changed, &disk->lock);
    }
    pthread_mutex_unlock(&disk->lock);
    entry_name name = name_of(kind, key);
    int file = openat(disk->descriptor, name.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) {
        return false;
    }
    entry_header found;
    bool sound = copy_all(file, &found, sizeof found, false) && copy_all(file, data, length, false);
    close(file);
    if (sound) {
        entry_header expected = header_of(kind, key, data, length);
        sound = memcmp(&found, &expected, sizeof found) == 0;
    }
    if (!sound) {
        unlinkat(disk->descriptor, name.text, 0);
        spk_report(disk->reporter, disk->told_of_damage ? SPK_LOG_DEBUG : SPK_LOG_WARNING,
                   "%s/%s is damaged, so that part of a prompt is computed again.",
                   spk_bytes_text(&disk->path), name.text);
        disk->told_of_damage = true;
    }
    return sound;
}

void spk_disk_write(spk_disk *disk, spk_disk_kind kind, const spk_disk_key *key, uint64_t used,
                    void *data, uint64_t length) {
    pthread_mutex_lock(&disk->lock);
    while (disk->count == MOST_UNWRITTEN ||
           (disk->count > 0 && disk->unwritten_bytes + length > MOST_UNWRITTEN_BYTES)) {
        pthread_cond_wait(&disk->changed, &disk->lock);
    }
    disk->jobs[(disk->first + disk->count++) % MOST_UNWRITTEN] =
        (job){kind, *key, used, data, length};
    disk->unwritten_bytes += length;
    pthread_cond_broadcast(&disk->changed);
    pthread_mutex_unlock(&disk->lock);
}
