/* The fields that constrain a reply, which every API takes, and the choice among the tools. The
 * core reads their values. */
#include "core/generate/constraint.h"
#include "core/text/chat/constraint_fields.h"
#include "tools/sparkplug/serve/api.h"

static spk_status keep(completion_request *wanted, const field *row, json_t *value,
                       spk_error *error) {
    if (!wanted->conversation && !wanted->raw_constraint) {
        wanted->raw_constraint = json_object();
    }
    json_t *fields = wanted->conversation ? wanted->conversation : wanted->raw_constraint;
    return json_object_set(fields, row->name, value) == 0 ? SPK_OK
                                                          : spk_fail_memory(error, "a request");
}

const field constraint_fields[] = {
    {"response_format", .read = keep},
    {"json_schema", .read = keep},
    {"regex", .read = keep},
    {"choice", .read = keep},
    {"grammar", .read = keep},
    {"structured_outputs", .read = keep},
    {"guided_json", .read = keep},
    {"guided_regex", .read = keep},
    {"guided_choice", .read = keep},
    {"guided_grammar", .read = keep},
    {0},
};

/* The core's messages begin with the field that is at fault. */
static spk_status blame(spk_status status, const json_t *fields, fault *problem) {
    const char *message = problem->error.message;
    int length = status == SPK_OK ? 0 : (int)strspn(message, "abcdefghijklmnopqrstuvwxyz_");
    if (json_object_getn(fields, message, (size_t)length)) {
        snprintf(problem->parameter, sizeof problem->parameter, "%.*s", length, message);
    }
    return status;
}

bool request_constrains_whole_message(const completion_request *wanted) {
    const json_t *chat = wanted->conversation;
    spk_constraint_fields fields;
    spk_error told_later;
    return spk_constraint_fields_read(chat, json_object_get(chat, "tools"), &fields, &told_later) ||
           fields.kind != SPK_ANSWER_FREE || fields.needs_call;
}

spk_status request_choose_tools(completion_request *wanted, fault *problem) {
    json_t *chat = wanted->conversation;
    spk_constraint_fields fields;
    spk_status status =
        spk_constraint_fields_read(chat, json_object_get(chat, "tools"), &fields, &problem->error);
    if (status == SPK_OK && json_is_word(json_object_get(chat, "tool_choice"), "none")) {
        json_object_del(chat, "tools");
    }
    return blame(status, chat, problem);
}

spk_status request_constrain(completion_request *wanted, fault *problem) {
    const json_t *fields = wanted->conversation ? wanted->conversation : wanted->raw_constraint;
    const spk_output_setup *setup = wanted->conversation ? &wanted->output : NULL;
    return blame(spk_constraint_compile(wanted->engine, fields, setup, &wanted->request.constraint,
                                        &problem->error),
                 fields, problem);
}
