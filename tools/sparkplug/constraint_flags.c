/* From --json-schema, --regex, --choice, --grammar and their files to a request's fields. */
#include "tools/sparkplug/constraint_flags.h"

#include "core/text/chat/constraint_fields.h"
#include "core/text/grammar/recognizer.h"
#include "loader/base/encoding.h"
#include "loader/base/file.h"
#include "support/fail.h"

#define FILE_LIMIT (4U << 20)

static const struct {
    option which;
    const char *field;
} constraints[] = {
    {OPTION_SCHEMA, "json_schema"}, {OPTION_REGEX, "regex"},          {OPTION_CHOICE, "choice"},
    {OPTION_GRAMMAR, "grammar"},    {OPTION_GRAMMAR_FILE, "grammar"},
};

static json_t *list_of(spk_slice text) {
    json_t *list = json_array();
    for (const char *comma = text.start; list && comma; text.start = comma ? comma + 1 : NULL) {
        comma = spk_slice_find(text, ",");
        spk_slice item = spk_slice_trim((spk_slice){text.start, comma ? comma : text.end});
        if (json_array_append_new(list, json_stringn(item.start, spk_slice_length(item))) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

static spk_status read_text(option which, const char *given, spk_bytes *text, spk_error *error) {
    bool is_inline = spk_slice_begins(spk_slice_trim_start(spk_slice_of(given)), "{");
    if (which == OPTION_GRAMMAR_FILE || (which == OPTION_SCHEMA && !is_inline)) {
        SPK_TRY(spk_file_read_text(given, FILE_LIMIT, text, error));
    } else {
        spk_bytes_append_text(text, given);
    }
    SPK_TRY(spk_bytes_check(text, "a constraint", error));
    if (text->length == 0 || spk_utf8_valid_length(text->data, text->length) < text->length) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "the constraint is %s.",
                        text->length ? "not UTF-8. Convert it" : "empty. Give one");
    }
    return SPK_OK;
}

static spk_status try_fields(const json_t *request, spk_error *error) {
    spk_constraint_fields fields;
    SPK_TRY(spk_constraint_fields_read(request, NULL, &fields, error));
    spk_terms terms;
    spk_term answer = SPK_NOTHING;
    spk_terms_create(&terms, SPK_GRAMMAR_WORK);
    spk_status status = spk_answer_compile(&terms, &fields, SPK_NOTHING, &answer, error);
    spk_terms_free(&terms);
    return status == SPK_OK || status == SPK_ERROR_MEMORY ? status
                                                          : (error->status = SPK_ERROR_SETTINGS);
}

spk_status constraint_flags_read(const options *parsed, json_t **fields, spk_error *error) {
    const char *typed = NULL;
    for (size_t i = 0; i < SPK_COUNT(constraints); i++) {
        option which = constraints[i].which;
        if (!parsed->values[which]) {
            continue;
        }
        if (typed) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "%s and %s both constrain the answer. Give one.", typed,
                            parsed->typed[which]);
        }
        typed = parsed->typed[which];
        spk_bytes text = {0};
        spk_status status = read_text(which, parsed->values[which], &text, error);
        if (status == SPK_OK) {
            *fields = json_pack("{so}", constraints[i].field,
                                which == OPTION_CHOICE ? list_of(spk_slice_of_bytes(&text))
                                                       : json_stringn(text.data, text.length));
        }
        spk_bytes_free(&text);
        SPK_TRY(status);
        SPK_TRY(*fields ? SPK_OK : spk_fail_memory(error, "a constraint"));
    }
    return typed ? try_fields(*fields, error) : SPK_OK;
}
