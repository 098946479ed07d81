/* Reading JSON: files, and the members of objects. */
#include "loader/base/json.h"

#include "loader/base/file.h"
#include "support/fail.h"

static spk_status parse(const spk_bytes *text, const char *path, json_t **root, spk_error *error) {
    json_error_t problem;
    json_t *value = json_loadb(spk_bytes_text(text), text->length, JSON_ALLOW_NUL, &problem);
    if (!value && json_error_code(&problem) == json_error_out_of_memory) {
        return spk_fail_memory(error, path);
    }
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
