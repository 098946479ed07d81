/* What a request gets where it says nothing: the user's settings, else the model's, else ours. */
#ifndef SPK_CORE_DEFAULTS_H
#define SPK_CORE_DEFAULTS_H

#include "core/model/source.h"
#include "core/sparkplug.h"
#include "loader/base/report.h"

typedef struct spk_unasked {
    bool top_k;
    bool min_p;
} spk_unasked;

/* `unasked` tells which filters neither the settings nor the model gave. `suppressed` receives the
 * tokens that the model's files forbid in a reply. */
spk_status spk_defaults_read(const spk_settings *settings, const spk_source *source,
                             const spk_reporter *reporter, spk_request *defaults,
                             spk_unasked *unasked, spk_token_list *suppressed, spk_error *error);

/* Whoever sets a temperature or a top-p has said how to sample, and gets no filter beside it. */
void spk_request_drop_unasked(spk_request *request, spk_unasked unasked);

#endif
