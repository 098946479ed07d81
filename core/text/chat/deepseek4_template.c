/* The tokens, tags and blank lines are the model's format. The two passages of instructions, on
 * tools and on the greatest effort, are in our own words. */
#include "core/text/chat/deepseek4_template.h"

#include "core/text/chat/formats/format.h"

#define OPEN(tag) "<" SPK_DSML tag
#define CLOSE(tag) "</" SPK_DSML tag ">"

#define GREATEST_EFFORT                                                                            \
    "Reasoning Effort: the highest there is.\n"                                                    \
    "Take no short cut. Break the problem down until you reach its cause, and try your logic on "  \
    "every path and corner case. Write down each step, each alternative and each idea that you "   \
    "reject, and check whatever you assume.\n\n"

/* clang-format off */
#define TOOLS                                                                                      \
    "## Tools\n\n"                                                                                 \
    "The tools below are at your disposal. To call one or more, write a block of this form:\n\n"   \
    OPEN("tool_calls>\n")                                                                          \
    OPEN("invoke name=\"$TOOL_NAME\">\n")                                                          \
    OPEN("parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE")              \
    CLOSE("parameter") "\n...\n"                                                                   \
    CLOSE("invoke") "\n"                                                                           \
    CLOSE("tool_calls") "\n\n"                                                                     \
    "Each call has an invoke element of its own. Write a string unchanged, with "                  \
    "`string=\"true\"`. Write any other value as JSON, with `string=\"false\"`.\n\n"               \
    "If your turn opens with <think>, finish reasoning and write </think> before you call a tool " \
    "or answer. If it opens with </think>, call or answer at once.\n\n"                            \
    "### Available Tool Schemas\n\n"                                                               \
    "{% for tool in tools if tool.type == 'function' %}{{ tool.function | tojson }}\n{% endfor %}" \
    "{{ '\\n' }}Call only these tools, and keep exactly to their schemas.\n"

#define CALLS                                                                                      \
    "{{ '\\n\\n' }}" OPEN("tool_calls>\n")                                                         \
    "{% for call in message.tool_calls %}"                                                         \
        OPEN("invoke name=\"{{ call.function.name }}\">\n")                                        \
        "{% for name, value in call.function.arguments | items %}"                                 \
            OPEN("parameter name=\"{{ name }}\" string=\"{{ (value is string) | tojson }}\">")       \
            "{{ value if value is string else value | tojson }}" CLOSE("parameter") "\n"           \
        "{% else %}{{ '\\n' }}{% endfor %}"                                                        \
        CLOSE("invoke") "\n"                                                                       \
    "{% endfor %}"                                                                                 \
    CLOSE("tool_calls")

/* All system messages go to the front. The results of calls are the user's text, and neighbours
 * share a turn. Earlier reasoning is dropped, unless the conversation has to do with tools. */
const char spk_deepseek4_template[] =
    "{% set reasons = thinking if thinking is defined else enable_thinking %}"
    "{% set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content')"
    "                | join('\\n\\n') %}"
    "{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}"
    "{% set keeps = tools or 'tool' in turns | map(attribute='role') or drop_thinking is false %}"
    "{% set asked = namespace(last=0) %}"
    "{% for message in turns %}"
        "{% if message.role != 'assistant' %}{% set asked.last = loop.index %}{% endif %}"
    "{% endfor %}"
    "{{ bos_token }}"
    "{% if reasons and reasoning_effort == 'max' %}" GREATEST_EFFORT "{% endif %}"
    "{{ system }}"
    "{% if tools %}{{ '\\n\\n' if system }}" TOOLS "{% endif %}"
    "{% for message in turns %}"
        "{% if message.role == 'assistant' %}"
            "<｜Assistant｜>"
            "{% if reasons and (keeps or loop.index > asked.last) %}"
                "<think>{{ message.reasoning_content or '' }}"
            "{% endif %}"
            "</think>{{ message.content or '' }}"
            "{% if message.tool_calls %}" CALLS "{% endif %}"
            "<｜end▁of▁sentence｜>"
        "{% elif message.role in ('user', 'developer', 'tool') %}"
            "{{ '<｜User｜>' if loop.first or loop.previtem.role == 'assistant' else '\\n\\n' }}"
            "{% if message.role == 'tool' %}<tool_result>{{ message.content or '' }}</tool_result>"
            "{% else %}{{ message.content or '' }}{% endif %}"
        "{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}"
        "<｜Assistant｜>{{ '<think>' if reasons else '</think>' }}"
    "{% endif %}";
/* clang-format on */
