/* Renders templates for pytest. Each line in is {"source", "trusted", "request", "roles"}; each
 * line out is {"text", "literal"} or {"status", "message"}. */
#include "core/text/template/template.h"
#include "loader/base/json.h"

#include <stdlib.h>
#include <string.h>

static json_t *answer(const json_t *job) {
    const json_t *source = json_object_get(job, "source");
    spk_template_input input = {.trusted = json_object_get(job, "trusted"),
                                .request = json_object_get(job, "request"),
                                .roles = json_object_get(job, "roles")};
    spk_template *compiled = NULL;
    spk_rendering rendering = {0};
    spk_error error;
    spk_status status = spk_template_compile(json_string_value(source), json_string_length(source),
                                             &compiled, &error);
    if (status == SPK_OK) {
        status = spk_template_render(compiled, &input, &rendering, &error);
    }
    spk_template_destroy(compiled);
    if (status != SPK_OK) {
        return json_pack("{si ss}", "status", status, "message", error.message);
    }
    const char *text = spk_bytes_text(&rendering.text);
    json_t *literal = json_array();
    for (size_t start = 0, end = 0; start < rendering.text.length; start = ++end) {
        end += strlen(rendering.marks.data + start);
        if (end > start) {
            json_array_append_new(literal, json_stringn(text + start, end - start));
        }
    }
    json_t *result = json_pack("{ss% so}", "text", text, rendering.text.length, "literal", literal);
    spk_rendering_free(&rendering);
    return result;
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    for (ssize_t length; ok && (length = getline(&line, &capacity, stdin)) > 0;) {
        json_t *job = NULL;
        spk_error error;
        ok = spk_json_parse(line, (size_t)length, 0, &job, NULL, &error) == SPK_OK && job;
        json_t *result = ok ? answer(job) : NULL;
        ok = ok && json_dumpf(result, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0;
        json_decref(result);
        json_decref(job);
    }
    free(line);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
