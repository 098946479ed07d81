/* reasoning_effort: from a request's level to the variables that a template reads. */
#ifndef SPK_CORE_EFFORT_H
#define SPK_CORE_EFFORT_H

#include "core/text/template/template.h"

#define SPK_EFFORT_LEVELS "none minimal low medium high xhigh max"
#define SPK_EFFORT_LEVEL_COUNT 7

typedef struct spk_effort_scale {
    const char *variable;                      /* NULL if the template has no levels */
    const char *words[SPK_EFFORT_LEVEL_COUNT]; /* for each level: the template's, or NULL */
} spk_effort_scale;

/* `trusted` holds the special tokens. */
spk_status spk_effort_scale_find(const spk_template *compiled, const json_t *trusted,
                                 spk_effort_scale *scale, spk_error *error);

/* Sets enable_thinking, and the template's own variable to its nearest level. A `level` that is
 * NULL or null sets nothing. */
spk_status spk_effort_apply(const spk_template *compiled, const spk_effort_scale *scale,
                            const json_t *level, json_t *variables, spk_error *error);

#endif
