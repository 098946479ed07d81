/* Each template is a frame for each role's text. These are the names for models of our families. */
#include "core/text/chat/named_templates.h"

#include "core/text/chat/deepseek4_template.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

#define BOS "{{ bos_token }}"
#define EOS "{{ eos_token }}"
#define ROLE "{{ message.role }}"
#define TEXT "{{ message.content }}"
#define TRIMMED "{{ message.content | trim }}"
/* For a system message that lies inside the user's turn, and has opened it. */
#define UNLESS_OPEN(text) "{% if loop.first or loop.previtem.role != 'system' %}" text "{% endif %}"

static const struct {
    const char *name;
    const char *start;
    const char *reply;
    const char *user;
    const char *system; /* these two are as the user's if they are NULL */
    const char *assistant;
} templates[] = {
    {"chatml", "", "<|im_start|>assistant\n", .user = "<|im_start|>" ROLE "\n" TEXT "<|im_end|>\n"},
    {"deepseek3", BOS, "<｜Assistant｜>", "<｜User｜>" TEXT, TEXT "\n\n",
     "<｜Assistant｜>" TEXT EOS},
    {"falcon3", "", "<|assistant|>\n", .user = "<|" ROLE "|>\n" TEXT "\n"},
    {"llama2", BOS, "", UNLESS_OPEN("[INST] ") TEXT " [/INST]", "[INST] " TEXT "\n", TEXT EOS},
    {"llama2-sys", BOS, "", UNLESS_OPEN("[INST] ") TEXT " [/INST]",
     "[INST] <<SYS>>\n" TEXT "\n<</SYS>>\n\n", TEXT EOS},
    {"llama3", BOS, "<|start_header_id|>assistant<|end_header_id|>\n\n",
     .user = "<|start_header_id|>" ROLE "<|end_header_id|>\n\n" TRIMMED "<|eot_id|>"},
    {"mistral-v1", BOS, "", UNLESS_OPEN(" [INST] ") TEXT " [/INST]", " [INST] " TEXT "\n\n",
     " " TEXT EOS},
    {"mistral-v3", BOS, "", UNLESS_OPEN("[INST] ") TEXT "[/INST]", "[INST] " TEXT "\n\n",
     " " TRIMMED EOS},
    {"mistral-v3-tekken", BOS, "", UNLESS_OPEN("[INST]") TEXT "[/INST]", "[INST]" TEXT "\n\n",
     TEXT EOS},
    {"mistral-v7", BOS, "", "[INST] " TEXT "[/INST]", "[SYSTEM_PROMPT] " TEXT "[/SYSTEM_PROMPT]",
     " " TEXT EOS},
    {"mistral-v7-tekken", BOS, "", "[INST]" TEXT "[/INST]",
     "[SYSTEM_PROMPT]" TEXT "[/SYSTEM_PROMPT]", TEXT EOS},
    {"openchat", BOS, "GPT4 Correct Assistant:", "GPT4 Correct User: " TEXT "<|end_of_turn|>",
     TEXT "<|end_of_turn|>", "GPT4 Correct Assistant: " TEXT "<|end_of_turn|>"},
    {"phi4", "", "<|im_start|>assistant<|im_sep|>",
     .user = "<|im_start|>" ROLE "<|im_sep|>" TEXT "<|im_end|>"},
    {"vicuna", BOS, "ASSISTANT:", "USER: " TEXT "\n", TEXT "\n\n", "ASSISTANT: " TEXT EOS "\n"},
    {"zephyr", "", "<|assistant|>\n", .user = "<|" ROLE "|>\n" TEXT EOS "\n"},
};

spk_status spk_named_template_write(const char *name, spk_bytes *text, spk_error *error) {
    if (strcmp(name, "deepseek4") == 0) {
        spk_bytes_format(text, "%s", spk_deepseek4_template);
        return SPK_OK;
    }
    for (size_t i = 0; i < SPK_COUNT(templates); i++) {
        const char *user = templates[i].user;
        if (strcmp(templates[i].name, name) == 0) {
            spk_bytes_format(text,
                             "%s{%% for message in messages %%}"
                             "{%% if message.role == 'system' %%}%s"
                             "{%% elif message.role == 'assistant' %%}%s"
                             "{%% else %%}%s{%% endif %%}{%% endfor %%}"
                             "{%% if add_generation_prompt %%}%s{%% endif %%}",
                             templates[i].start, templates[i].system ? templates[i].system : user,
                             templates[i].assistant ? templates[i].assistant : user, user,
                             templates[i].reply);
            return SPK_OK;
        }
    }
    spk_error_set(error, SPK_ERROR_SETTINGS,
                  "--chat-template takes a Jinja template or a name, and \"%.40s\" is neither. "
                  "Leave it out to use the model's own, or give a file with --chat-template-file. "
                  "The names are deepseek4,",
                  name);
    for (size_t i = 0; i < SPK_COUNT(templates); i++) {
        spk_error_append(error, " %s%s", templates[i].name,
                         i + 1 < SPK_COUNT(templates) ? "," : ".");
    }
    return error->status;
}
