/* A model's files, found and indexed: what the weights, the tokenizer and the chat format are all
 * made from. A zeroed struct is closed. */
#ifndef SPK_CORE_SOURCE_H
#define SPK_CORE_SOURCE_H

#include "core/files/archive.h"
#include "core/files/metadata.h"
#include "core/hub/hub.h"
#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/bytes.h"

typedef struct spk_source {
    spk_bytes path;
    spk_bytes outline;     /* the folder of an outline (hub.h), if the path leads into one */
    spk_bytes mmproj;      /* hf:owner/repo:FILE, if the model's repository offers a tower */
    bool checkpoint;       /* a folder; otherwise GGUF */
    spk_metadata metadata; /* GGUF only */
    spk_archive archive;   /* not sealed; a checkpoint's is still empty */
} spk_source;

/* How much of an hf: model is fetched, where the cache lacks it. */
typedef enum spk_fetching {
    SPK_FETCH_ALL,
    SPK_FETCH_NOTHING,
    SPK_FETCH_HEADERS, /* its weights then read as zeros */
} spk_fetching;

/* `name` is a GGUF file, a checkpoint folder or a file in one, or hf:owner/repo[:quant]. The
 * vetter may be NULL. Close the source even if this fails. */
spk_status spk_source_open(const char *name, spk_fetching fetching, const spk_hub_vetter *vetter,
                           const spk_reporter *reporter, spk_source *source, spk_error *error);
void spk_source_close(spk_source *source);

bool spk_source_has_tokenizer(const spk_source *source);
spk_status spk_source_tokenizer(const spk_source *source, const spk_reporter *reporter,
                                spk_tokenizer **tokenizer, spk_error *error);

#endif
