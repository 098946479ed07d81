/* Following a JSON Schema to a property's types. */
#include "core/text/chat/schema.h"

#include "loader/base/array.h"

#include <ctype.h>
#include <stdlib.h>

#define MOST_VISITS 256 /* references may form circles */
#define SEGMENT_CAPACITY 256

typedef struct walk {
    const json_t *root;
    unsigned visits;
} walk;

/* Reads one step of a JSON pointer, with its ~ and % escapes. */
static const char *take_segment(const char *pointer, char segment[SEGMENT_CAPACITY]) {
    size_t length = 0;
    for (; *pointer && *pointer != '/' && length + 1 < SEGMENT_CAPACITY; pointer++) {
        char byte = *pointer;
        if (byte == '~' && pointer[1]) {
            byte = *++pointer == '1' ? '/' : '~';
        } else if (byte == '%' && isxdigit((unsigned char)pointer[1]) &&
                   isxdigit((unsigned char)pointer[2])) {
            byte = (char)strtol((char[]){pointer[1], pointer[2], '\0'}, NULL, 16);
            pointer += 2;
        }
        segment[length++] = byte;
    }
    segment[length] = '\0';
    return pointer;
}

static const json_t *resolve(const json_t *node, const char *pointer) {
    if (!pointer || *pointer++ != '#') {
        return NULL;
    }
    while (node && *pointer == '/') {
        char segment[SEGMENT_CAPACITY];
        pointer = take_segment(pointer + 1, segment);
        node = json_is_array(node) ? json_array_get(node, strtoul(segment, NULL, 10))
                                   : json_object_get(node, segment);
    }
    return *pointer ? NULL : node;
}

static unsigned type_of_name(const json_t *name) {
    spk_slice text = spk_slice_of_string(name);
    return spk_slice_is(text, "string")   ? SPK_SCHEMA_STRING
           : spk_slice_is(text, "null")   ? SPK_SCHEMA_NULL
           : spk_slice_is(text, "array")  ? SPK_SCHEMA_ARRAY
           : spk_slice_is(text, "object") ? SPK_SCHEMA_OBJECT
                                          : 0;
}

static unsigned type_of_value(const json_t *value) {
    return json_is_string(value) ? SPK_SCHEMA_STRING : json_is_null(value) ? SPK_SCHEMA_NULL : 0;
}

static unsigned own_types(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    const json_t *values = json_object_get(schema, "enum");
    unsigned types = type_of_name(type) | type_of_value(json_object_get(schema, "const"));
    for (size_t i = 0; i < json_array_size(type); i++) {
        types |= type_of_name(json_array_get(type, i));
    }
    for (size_t i = 0; i < json_array_size(values); i++) {
        types |= type_of_value(json_array_get(values, i));
    }
    if (!type && (json_object_get(schema, "pattern") || json_object_get(schema, "minLength") ||
                  json_object_get(schema, "maxLength"))) {
        types |= SPK_SCHEMA_STRING;
    }
    return types | (json_is_true(json_object_get(schema, "nullable")) ? SPK_SCHEMA_NULL : 0);
}

/* The types of the schema's member `key`; or without a key, of the schema itself. */
static unsigned visit(walk *state, const json_t *schema, const char *keyword,
                      const spk_slice *key) {
    static const char *const unions[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || state->visits++ >= MOST_VISITS) {
        return 0;
    }
    const json_t *member = json_object_get(schema, keyword);
    if (key && strcmp(keyword, "properties") == 0) {
        member = json_object_getn(member, key->start, spk_slice_length(*key));
    }
    unsigned types = key ? visit(state, member, "", NULL) : own_types(schema) | SPK_SCHEMA_DECLARED;
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    types |= visit(state, resolve(state->root, reference), keyword, key);
    for (size_t i = 0; i < SPK_COUNT(unions); i++) {
        const json_t *choices = json_object_get(schema, unions[i]);
        for (size_t j = 0; j < json_array_size(choices); j++) {
            types |= visit(state, json_array_get(choices, j), keyword, key);
        }
    }
    return types;
}

unsigned spk_schema_property(const json_t *schema, spk_slice key) {
    unsigned types = visit(&(walk){.root = schema}, schema, "properties", &key);
    return types ? types
                 : visit(&(walk){.root = schema}, schema, "additionalProperties", &key) &
                       ~(unsigned)SPK_SCHEMA_DECLARED;
}
