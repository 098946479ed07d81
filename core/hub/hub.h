/* Models named hf:owner/repo[:quant], fetched into Hugging Face's own cache. */
#ifndef SPK_CORE_HUB_H
#define SPK_CORE_HUB_H

#include "loader/base/bytes.h"
#include "loader/base/report.h"

#define SPK_HUB_PREFIX "hf:"

/* Lets the caller refuse a model before its weights are fetched. A function's failure ends the
 * download, with its message. None is called for a model that is whole in the cache. */
typedef struct spk_hub_vetter {
    /* `path` is a checkpoint's config.json. */
    spk_status (*config)(const char *path, spk_error *error);
    /* `folder` holds all of a checkpoint but its weights. */
    spk_status (*tokenizer)(const char *folder, spk_error *error);
    /* `path` holds the beginning of a GGUF file, or of its first shard. If the header goes on past
     * that, set *needs_more and succeed: another call follows, with more of the file. */
    spk_status (*gguf_header)(const char *path, bool *needs_more, spk_error *error);
} spk_hub_vetter;

/* Makes the model whole on disk, and appends its path: a GGUF file (the first, if it is sharded)
 * or a checkpoint folder. `name` begins with the prefix. With `offline`, only the cache is used.
 * With a NULL vetter, any model is fetched. */
spk_status spk_hub_resolve(const char *name, bool offline, const spk_hub_vetter *vetter,
                           const spk_reporter *reporter, spk_bytes *path, spk_error *error);
/* The same, but no weights are fetched. If the cache lacks any, the path leads into an outline: a
 * temporary folder, which is appended to `outline`, whose files have only the real ones' headers
 * and sizes. If a GGUF model's repository has an mmproj file, that file's name is appended to
 * `mmproj`. Either may be NULL. */
spk_status spk_hub_resolve_outline(const char *name, bool offline, const spk_hub_vetter *vetter,
                                   const spk_reporter *reporter, spk_bytes *path,
                                   spk_bytes *outline, spk_bytes *mmproj, spk_error *error);
void spk_hub_remove_outline(const char *folder);

#endif
