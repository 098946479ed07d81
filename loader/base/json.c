/* Reading JSON: files, wide numbers, and the members of objects. */
#include "loader/base/json.h"

#include "loader/base/file.h"
#include "support/fail.h"

#include <locale.h>
#include <stdlib.h>

#define WIDE_KEY "\xFF"

static spk_status parse(const spk_bytes *text, const char *path, json_t **root, spk_error *error) {
    json_error_t problem;
    json_t *value = NULL;
    SPK_TRY(spk_json_parse(spk_bytes_text(text), text->length, 0, &value, &problem, error));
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

json_t *spk_json_wide_number(const char *spelling) {
    json_t *number = json_object();
    if (json_object_set_new_nocheck(number, WIDE_KEY, json_string_nocheck(spelling)) != 0) {
        json_decref(number);
        return NULL;
    }
    return number;
}

const char *spk_json_wide_spelling(const json_t *value) {
    return json_string_value(json_object_get(value, WIDE_KEY));
}

bool spk_json_is_object(const json_t *value) {
    return json_is_object(value) && !spk_json_wide_spelling(value);
}

bool spk_json_is_number(const json_t *value) {
    return json_is_number(value) || spk_json_wide_spelling(value);
}

double spk_json_number(const json_t *value) {
    const char *spelling = spk_json_wide_spelling(value);
    return spelling ? spk_json_read_double(spelling) : json_number_value(value);
}

double spk_json_read_double(const char *digits) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* built in, so it cannot fail */
    double number = strtod_l(digits, NULL, plain);
    freelocale(plain);
    return number;
}

json_t *spk_json_copy(json_t *value) {
    /* json_copy would cut a key at a NUL. */
    json_t *copy = json_is_object(value) ? json_object() : json_copy(value);
    for (void *member = json_object_iter(value); member;
         member = json_object_iter_next(value, member)) {
        json_object_setn_nocheck(copy, json_object_iter_key(member),
                                 json_object_iter_key_len(member), json_object_iter_value(member));
    }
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
    return spk_json_is_number(value) ? spk_json_number(value) : absent;
}

bool spk_json_get_flag(const json_t *object, const char *key, bool absent) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : absent;
}
