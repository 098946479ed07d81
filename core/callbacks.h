/* A caller's callbacks, as the reporter that the core passes around. */
#ifndef SPK_CORE_CALLBACKS_H
#define SPK_CORE_CALLBACKS_H

#include "core/sparkplug.h"
#include "loader/base/report.h"
#include "support/sized.h"

/* `callbacks` may be NULL. */
static inline spk_reporter spk_callbacks_reporter(const spk_callbacks *callbacks) {
    spk_callbacks known = {.size = sizeof known};
    if (callbacks) {
        spk_sized_copy(&known, callbacks);
    }
    return (spk_reporter){known.context, known.log, known.progress};
}

#endif
