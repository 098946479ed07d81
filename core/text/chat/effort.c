/* Which levels of reasoning a template has, and the nearest of them to a request's. */
#include "core/text/chat/effort.h"

#include "loader/base/slice.h"
#include "support/fail.h"

#define UNKNOWN_WORD "trialword"

enum {
    NONE = 0,
    LOW = 2,
    MEDIUM = 3,
    HIGH = 4,
};

static const char *const levels[SPK_EFFORT_LEVEL_COUNT] = {"none", "minimal", "low", "medium",
                                                           "high", "xhigh",   "max"};

/* Leaves the rendering empty if the template refuses the word. */
static spk_status render(const spk_template *compiled, const json_t *trusted, const char *variable,
                         const char *word, spk_rendering *rendering, spk_error *error) {
    json_t *request =
        json_pack("{s[{ss ss}] sn sb sb ss}", "messages", "role", "user", "content", "Hi", "tools",
                  "add_generation_prompt", true, "enable_thinking", true, variable, word);
    spk_template_input input = {.trusted = trusted, .request = request};
    spk_status status = request ? spk_template_render(compiled, &input, rendering, error)
                                : spk_fail_memory(error, "a chat template");
    json_decref(request);
    return status == SPK_ERROR_MEMORY ? status : SPK_OK;
}

/* What a template does with a word that is no level shows how to find its levels. If it refuses,
 * they are the words that it takes. Otherwise they are those that it names; and if it just prints
 * the word, also the three that all makers know. */
static spk_status find_levels(const spk_template *compiled, const json_t *trusted,
                              const spk_bytes *unknown, spk_effort_scale *scale, spk_error *error) {
    bool refuses = unknown->length == 0;
    bool prints = strstr(spk_bytes_text(unknown), UNKNOWN_WORD) != NULL;
    bool has_unnamed_level = !refuses && !prints;
    for (size_t level = 0; level < SPK_EFFORT_LEVEL_COUNT; level++) {
        bool renamed = level == NONE && spk_template_has_string(compiled, "no_think");
        const char *word = renamed ? "no_think" : levels[level];
        if (!refuses && !spk_template_has_string(compiled, word) &&
            !(prints && level >= LOW && level <= HIGH)) {
            continue;
        }
        spk_rendering rendering = {0};
        SPK_TRY(render(compiled, trusted, scale->variable, word, &rendering, error));
        bool as_unknown = strcmp(spk_bytes_text(&rendering.text), spk_bytes_text(unknown)) == 0;
        /* Templates say "none" of many things. */
        scale->words[level] =
            rendering.text.length > 0 && !(level == NONE && as_unknown) ? word : NULL;
        has_unnamed_level &= level == NONE || !as_unknown;
        spk_rendering_free(&rendering);
    }
    /* Such as the usual level of a template that names only "max". */
    if (has_unnamed_level) {
        scale->words[MEDIUM] = levels[MEDIUM];
    }
    return SPK_OK;
}

spk_status spk_effort_scale_find(const spk_template *compiled, const json_t *trusted,
                                 spk_effort_scale *scale, spk_error *error) {
    static const char *const variables[] = {"reasoning_effort", "thinking_effort",
                                            "reasoning_strength", NULL};
    *scale = (spk_effort_scale){0};
    for (const char *const *name = variables; *name && !scale->variable; name++) {
        scale->variable = spk_template_has_variable(compiled, *name) ? *name : NULL;
    }
    if (!scale->variable) {
        return SPK_OK;
    }
    spk_rendering unknown = {0};
    SPK_TRY(render(compiled, trusted, scale->variable, UNKNOWN_WORD, &unknown, error));
    spk_status status = find_levels(compiled, trusted, &unknown.text, scale, error);
    spk_rendering_free(&unknown);
    return status;
}

/* Of two that are as near, the higher. A request for some reasoning never gets none. */
static const char *nearest_word(const spk_effort_scale *scale, size_t level) {
    for (size_t distance = 0; distance < SPK_EFFORT_LEVEL_COUNT; distance++) {
        if (level + distance < SPK_EFFORT_LEVEL_COUNT && scale->words[level + distance]) {
            return scale->words[level + distance];
        }
        if (level > distance && scale->words[level - distance]) {
            return scale->words[level - distance];
        }
    }
    return NULL;
}

spk_status spk_effort_apply(const spk_template *compiled, const spk_effort_scale *scale,
                            const json_t *level, json_t *variables, spk_error *error) {
    if (!level || json_is_null(level)) {
        return SPK_OK;
    }
    size_t wanted = 0;
    while (!spk_slice_is(spk_slice_of_string(level), levels[wanted])) {
        if (++wanted == SPK_EFFORT_LEVEL_COUNT) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "reasoning_effort must be one of: " SPK_EFFORT_LEVELS ".");
        }
    }
    bool has_switch = spk_template_has_variable(compiled, "enable_thinking");
    const char *word =
        wanted == NONE && has_switch ? scale->words[NONE] : nearest_word(scale, wanted);
    if ((has_switch &&
         json_object_set(variables, "enable_thinking", json_boolean(wanted != NONE))) ||
        (word && json_object_set_new(variables, scale->variable, json_string(word)))) {
        return spk_fail_memory(error, "a conversation");
    }
    return SPK_OK;
}
