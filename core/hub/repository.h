/* One request for a model: its name, what the environment says, and the commit being read. */
#ifndef SPK_CORE_HUB_REPOSITORY_H
#define SPK_CORE_HUB_REPOSITORY_H

#include "core/hub/hub.h"
#include "loader/base/arena.h"
#include "loader/base/report.h"

#include <jansson.h>

/* Hexadecimal digits. */
#define SPK_SHA1_LENGTH 40
#define SPK_SHA256_LENGTH 64

#define SPK_MOST_CONNECTIONS 32U

typedef struct spk_repository {
    spk_arena arena; /* holds every string */
    bool out_of_memory;
    const spk_reporter *reporter;
    const spk_hub_vetter *vetter; /* may be NULL */
    const char *name;             /* owner/repo */
    const char *quant;            /* NULL if none was asked for */
    const char *endpoint;
    const char *token; /* NULL if there is none */
    const char *folder;
    const char *locks;
    long stall_seconds;
    long patience_seconds; /* how long requests may go on failing before they are given up */
    size_t connections;
    bool offline;
    bool wants_outline;   /* in place of weights that the cache lacks */
    const char *outline;  /* its folder, once that is made */
    bool has_cached_copy; /* a whole one, which serves if the hub does not */
    bool reached;         /* a server has answered */
    void *connection;     /* libcurl's handle, once there has been a request */
    const char *commit;
    /* The commit's files in the form of the cache's trees/COMMIT.json: by path, each with its size,
     * blob_id and perhaps lfs_sha256. Every path has passed spk_hub_is_safe_path. */
    json_t *files;
} spk_repository;

/* Fills a zeroed struct. Close it either way. */
spk_status spk_repository_open(spk_repository *repository, const char *name, bool offline,
                               const spk_reporter *reporter, spk_error *error);
void spk_repository_close(spk_repository *repository);

/* Text that lasts as long as the repository. When memory runs out it is empty, which no file call
 * accepts, and out_of_memory is set. */
#define spk_repository_format(repository, ...)                                                     \
    spk_repository_keep((repository), spk_arena_format(&(repository)->arena, __VA_ARGS__))
const char *spk_repository_keep(spk_repository *repository, const char *text);

/* A variable's value; NULL if it is unset or empty. */
const char *spk_hub_variable(const char *name);

/* What a server says goes into a path only after one of these. */
bool spk_hub_is_hash(const char *text, size_t length);
bool spk_hub_is_safe_path(const char *path);

#endif
