/* Models named hf:owner/repo[:quant], fetched into Hugging Face's own cache. */
#ifndef SPK_CORE_HUB_H
#define SPK_CORE_HUB_H

#include "loader/base/bytes.h"
#include "loader/base/report.h"

#define SPK_HUB_PREFIX "hf:"

/* Makes the model whole on disk, and appends its path: a GGUF file (the first, if it is sharded)
 * or a checkpoint folder. `name` begins with the prefix. With `offline`, only the cache is used. */
spk_status spk_hub_resolve(const char *name, bool offline, const spk_reporter *reporter,
                           spk_bytes *path, spk_error *error);

#endif
