/* Reading JSON: files, and the members of objects. */
#include "loader/base/json.h"

#include "loader/base/file.h"
#include "support/fail.h"

#include <errno.h>

spk_status spk_json_parse(const char *text, size_t length, size_t flags, json_t **value,
                          json_error_t *problem, spk_error *error) {
    errno = 0; /* jansson gives most failed allocations no code, or that of a syntax error */
    *value = json_loadb(text, length, flags, problem);
    return !*value && errno == ENOMEM ? spk_fail_memory(error, "a JSON text") : SPK_OK;
}

static spk_status parse(const spk_bytes *text, const char *path, json_t **root, spk_error *error) {
    json_error_t problem;
    json_t *value = NULL;
    SPK_TRY(spk_json_parse(spk_bytes_text(text), text->length, JSON_ALLOW_NUL, &value, &problem,
                           error));
    if (!value) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s:%d is not valid JSON: %s. Mend the file, or fetch it again.", path,
                        problem.line, problem.text);
    }
    if (!json_is_object(value)) {
        json_decref(value);
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s holds a list where an object belongs. Is it the right file?", path);
    }
    *root = value;
    return SPK_OK;
}

spk_status spk_json_read(const char *path, size_t limit, json_t **root, spk_error *error) {
    spk_bytes text = {0};
    *root = NULL;
    spk_status status = spk_file_read_text(path, limit, &text, error);
    if (status == SPK_OK) {
        status = parse(&text, path, root, error);
    }
    spk_bytes_free(&text);
    return status;
}

json_t *spk_json_copy(json_t *value) {
    json_t *copy = json_copy(value);
    if (json_object_size(copy) != json_object_size(value) ||
        json_array_size(copy) != json_array_size(value)) {
        json_decref(copy);
        return NULL;
    }
    return copy;
}

const char *spk_json_get_text(const json_t *object, const char *key, const char *absent) {
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : absent;
}

double spk_json_get_number(const json_t *object, const char *key, double absent) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : absent;
}

bool spk_json_get_flag(const json_t *object, const char *key, bool absent) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : absent;
}
