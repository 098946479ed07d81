/* Jinja templates, rendered as jinja2 renders them under transformers, within stated limits.
 * A template never changes once compiled, so threads may share it. */
#ifndef SPK_CORE_TEMPLATE_H
#define SPK_CORE_TEMPLATE_H

#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/bytes.h"

#include <jansson.h>

/* Passing one of these is SPK_ERROR_LIMIT. */
enum {
    SPK_TEMPLATE_SOURCE_LIMIT = 1 << 20,
    SPK_TEMPLATE_NESTING_LIMIT = 100, /* blocks and brackets in the source */
    SPK_TEMPLATE_DEPTH_LIMIT = 600,   /* operations, calls and values inside one another */
    SPK_TEMPLATE_STEP_LIMIT = 100000000,
    SPK_TEMPLATE_RANGE_LIMIT = 100000,
    SPK_TEMPLATE_MEMORY_LIMIT = 512 << 20,
    SPK_TEMPLATE_TEXT_LIMIT = 32 << 20, /* the output, and any string on the way */
};

typedef struct spk_template spk_template;

/* Bad syntax is SPK_ERROR_FORMAT. A message about a place in the source begins "line N: ". */
spk_status spk_template_compile(const char *source, size_t length, spk_template **compiled,
                                spk_error *error);
void spk_template_destroy(spk_template *compiled);

/* Whether the source has a variable of this name, or a string that is just this text. */
bool spk_template_has_variable(const spk_template *compiled, const char *name);
bool spk_template_has_string(const spk_template *compiled, const char *text);

typedef struct spk_template_input {
    /* Two objects of variables; either may be NULL. Every string and key inside `request` is
     * literal, and so are the bytes of the output that derive from them. */
    const json_t *trusted;
    const json_t *request;
    /* A list of strings, or NULL. A request's "role" that is among them is not literal, as some
     * templates spell a control string from it: '<|' + role + '|>'. */
    const json_t *roles;
    /* Picks the request's values whose strings are also foreign. It may be NULL. */
    bool (*is_foreign)(const json_t *value);
    uint64_t extra_steps; /* allowed beyond SPK_TEMPLATE_STEP_LIMIT */
} spk_template_input;

typedef struct spk_rendering {
    spk_bytes text;
    spk_bytes marks; /* for each byte: 0, or the tokenizer's SPK_TEXT_ flags */
} spk_rendering;

/* What jinja2 would raise, raise_exception included, is SPK_ERROR_ARGUMENT. A failure leaves
 * `rendering` empty. */
spk_status spk_template_render(const spk_template *compiled, const spk_template_input *input,
                               spk_rendering *rendering, spk_error *error);
void spk_rendering_free(spk_rendering *rendering);

#endif
