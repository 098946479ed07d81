/* JSON on its way to a client. */
#include "tools/sparkplug/serve/writing.h"

#include "loader/base/json.h"
#include "loader/base/json_write.h"

#include <float.h>

json_t *json_with(json_t *container, const char *key, json_t *value) {
    if (key ? json_object_set_new(container, key, value)
            : json_array_append_new(container, value)) {
        json_decref(container);
        return NULL;
    }
    return container;
}

json_t *json_of_slice(spk_slice text) {
    return json_stringn(text.start, spk_slice_length(text));
}

json_t *json_of_bytes(const spk_bytes *text) {
    return text->failed ? NULL : json_of_slice(spk_slice_of_bytes(text));
}

json_t *json_of_float(float number) {
    double near = 0;
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG && (float)near != number; digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", digits, number);
        near = spk_json_read_double(text);
    }
    return json_real(near);
}

void append_json(spk_bytes *out, json_t *value) {
    spk_json_dump(out, value, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(value);
}

void append_exact_json(spk_bytes *out, json_t *value) {
    spk_json_write(out, value);
    json_decref(value);
}

void append_event(spk_bytes *out, json_t *value) {
    spk_bytes_append_text(out, "data: ");
    append_json(out, value);
    spk_bytes_append_text(out, "\n\n");
}

void append_named_event(spk_bytes *out, json_t *value) {
    spk_bytes_format(out, "event: %s\ndata: ", spk_json_get_text(value, "type", ""));
    append_exact_json(out, value);
    spk_bytes_append_text(out, "\n\n");
}
