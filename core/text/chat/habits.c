/* Learning what a template takes, by trying it. Many drop what they do not expect without a word,
 * so a trial passes only if its text shows in the output. */
#include "core/text/chat/conversation.h"

#include "support/fail.h"

#include <string.h>

typedef struct trial {
    const spk_template *compiled;
    const json_t *trusted;
    spk_status status;
} trial;

/* Renders the messages, which it frees; the output is empty if the template fails. */
static spk_rendering render(trial *test, json_t *messages, bool with_tools) {
    json_t *tools = with_tools
                        ? json_pack("[{ss s{ss ss s{ss s{s{ss ss}} s[s]}}}]", "type", "function",
                                    "function", "name", "look", "description", "Looks.",
                                    "parameters", "type", "object", "properties", "place", "type",
                                    "string", "description", "Where.", "required", "place")
                        : json_null();
    json_t *request = json_pack("{so so sn sb}", "messages", messages, "tools", tools, "documents",
                                "add_generation_prompt", true);
    spk_template_input input = {.trusted = test->trusted, .request = request};
    spk_rendering rendering = {0};
    spk_error error;
    if (!request ||
        spk_template_render(test->compiled, &input, &rendering, &error) == SPK_ERROR_MEMORY) {
        test->status = SPK_ERROR_MEMORY;
    }
    json_decref(request);
    return rendering;
}

/* One message a letter: system, developer, user or assistant. All of the first two must show. */
static bool shows_instructions(trial *test, const char *roles) {
    json_t *messages = json_array();
    char content[] = "<trial 0>";
    for (size_t index = 0; roles[index]; index++) {
        const char *role = roles[index] == 's'   ? "system"
                           : roles[index] == 'd' ? "developer"
                           : roles[index] == 'u' ? "user"
                                                 : "assistant";
        content[7] = (char)('0' + index);
        if (json_array_append_new(messages,
                                  json_pack("{ss ss}", "role", role, "content", content))) {
            test->status = SPK_ERROR_MEMORY;
        }
    }
    spk_rendering rendering = render(test, messages, false);
    bool shown = rendering.text.length > 0;
    for (size_t index = 0; roles[index]; index++) {
        content[7] = (char)('0' + index);
        shown &= !strchr("sd", roles[index]) || strstr(spk_bytes_text(&rendering.text), content);
    }
    spk_rendering_free(&rendering);
    return shown;
}

/* The call must show, neither in Python's spelling nor quoted twice. Also counts the word "None",
 * which is how a template that expects no null prints one. */
static bool shows_call(trial *test, bool as_text, const char *content, size_t *nones) {
    json_t *arguments = as_text ? json_string("{\"place\": \"Trialville\"}")
                                : json_pack("{ss}", "place", "Trialville");
    json_t *messages =
        json_pack("[{ss ss} {ss ss? s[{ss ss s{ss so}}]} {ss ss ss ss}]", "role", "user", "content",
                  "Look.", "role", "assistant", "content", content, "tool_calls", "id", "call12345",
                  "type", "function", "function", "name", "look", "arguments", arguments, "role",
                  "tool", "tool_call_id", "call12345", "name", "look", "content", "Seen.");
    spk_rendering rendering = render(test, messages, true);
    const char *text = spk_bytes_text(&rendering.text);
    bool shown = strstr(text, "Trialville") && !strstr(text, "{'place': 'Trialville'}") &&
                 !strstr(text, "\\\"Trialville");
    for (*nones = 0; (text = strstr(text, "None")) != NULL; text++) {
        ++*nones;
    }
    spk_rendering_free(&rendering);
    return shown;
}

spk_status spk_chat_habits_find(const spk_template *compiled, const json_t *trusted,
                                spk_chat_habits *habits, spk_error *error) {
    trial test = {compiled, trusted, SPK_OK};
    *habits = (spk_chat_habits){.takes_empty_content = true};
    /* A template that fails every trial, as for want of a variable, gets system messages as sent.
     */
    bool mute = !shows_instructions(&test, "u");
    habits->takes_system = mute || shows_instructions(&test, "su");
    habits->takes_late_system =
        mute || (shows_instructions(&test, "ssuasu") && shows_instructions(&test, "uaus"));
    habits->takes_developer =
        spk_template_has_string(compiled, "developer") && shows_instructions(&test, "du");
    habits->takes_tools = spk_template_has_variable(compiled, "tools");
    for (int as_text = 0; as_text <= 1; as_text++) {
        size_t usual = 0;
        size_t nones = 0;
        bool empty = shows_call(&test, as_text, "", &usual);
        bool null = shows_call(&test, as_text, NULL, &nones) && (!empty || nones <= usual);
        if (null || empty) {
            habits->wants_argument_text = as_text;
            habits->takes_null_content = null;
            habits->takes_empty_content = empty;
            break;
        }
    }
    return test.status == SPK_OK ? SPK_OK : spk_fail_memory(error, "a chat template");
}
