/* The plugin files that can be found, with their manifests. Nothing here loads one. */
#ifndef SPK_LOADER_CATALOG_H
#define SPK_LOADER_CATALOG_H

#include "loader/admission/manifest.h"
#include "loader/base/arena.h"
#include "loader/base/bytes.h"
#include "loader/host/host.h"
#include "loader/settings.h"

#define SPK_CATALOG_LIMIT 256

typedef struct spk_candidate {
    const char *path;
    const char *name; /* the manifest's; without one, the file's less ".so" */
    int descriptor;   /* of the inspected file; -1 if it has no manifest that can be read */
    spk_manifest manifest;
    spk_error fault;                       /* why it has none */
    const struct spk_candidate *hidden_by; /* an earlier plugin of the same name and machine */
} spk_candidate;

/* A zeroed struct is empty. */
typedef struct spk_catalog {
    spk_arena arena;
    spk_bytes folders; /* those that were searched, for messages */
    size_t count;
    spk_candidate *candidates[SPK_CATALOG_LIMIT];
} spk_catalog;

/* Adds the .so files of plugins.path, SPARKPLUG_PLUGIN_PATH and the installation, in that order. */
spk_status spk_catalog_search(spk_catalog *catalog, const spk_settings *settings, spk_error *error);
spk_status spk_catalog_add_folder(spk_catalog *catalog, const char *folder, spk_error *error);
/* A file that is listed already, under any path, is not added again. */
spk_status spk_catalog_add_file(spk_catalog *catalog, const char *path, spk_candidate **candidate,
                                spk_error *error);
/* What holds a '/' is a path, which is added. A name is looked up, in any letter case. */
spk_status spk_catalog_find(spk_catalog *catalog, const char *plugin, spk_candidate **candidate,
                            spk_error *error);
void spk_catalog_free(spk_catalog *catalog);

/* NULL if the automatic choice may take it; otherwise why it is used only by name. */
const char *spk_candidate_passed_over(const spk_candidate *candidate);
/* Fills `order` with the places of those that it may take, best first. Returns their count. */
size_t spk_catalog_rank(const spk_catalog *catalog, const spk_host *host,
                        size_t order[SPK_CATALOG_LIMIT]);

#endif
