/* Follows "$ref" within the schema: a JSON pointer or an anchor, after an optional id. */
#include "core/text/grammar/schema_compiler.h"

#include "support/fail.h"

#include <stdlib.h>

/* A key of `places` is one of these, the address of a schema, and a name. */
enum {
    BY_ID = 'i',
    BY_ANCHOR = 'a', /* within the resource at that address */
    RESOURCE = 'r',  /* the one in which the reference at that address lies */
};

/* Gives what is at the place, after putting `schema` there unless that is NULL. */
static const json_t *place(spk_schema_compiler *compiler, char kind, const json_t *address,
                           spk_slice name, const json_t *schema) {
    spk_bytes key = {0};
    spk_bytes_append(&key, &kind, 1);
    spk_bytes_append(&key, &(uintptr_t){(uintptr_t)address}, sizeof(uintptr_t));
    spk_bytes_append(&key, name.start, spk_slice_length(name));
    if (key.failed) {
        spk_terms_fail(compiler->terms, SPK_ERROR_MEMORY);
    } else if (schema) {
        spk_schema_put(compiler, compiler->places, spk_slice_of_bytes(&key), schema);
    }
    schema = spk_member_of(compiler->places, spk_slice_of_bytes(&key));
    spk_bytes_free(&key);
    return schema;
}

static spk_slice text_of(const json_t *schema, const char *keyword) {
    return spk_slice_of_string(json_object_get(schema, keyword));
}

/* Splits a URI at its #. Gives what comes before, and leaves what comes after. */
static spk_slice take_id(spk_slice *uri) {
    const char *hash = spk_slice_find(*uri, "#");
    spk_slice id = {uri->start, hash ? hash : uri->end};
    uri->start = hash ? hash + 1 : uri->end;
    return id;
}

static void survey(spk_schema_compiler *compiler, const json_t *node, const json_t *resource) {
    if (!spk_terms_spend(compiler->terms, 1)) {
        return;
    }
    for (size_t i = 0; i < json_array_size(node); i++) {
        survey(compiler, json_array_get(node, i), resource);
    }
    if (!json_is_object(node)) {
        return;
    }
    spk_slice anchor = text_of(node, json_object_get(node, "$id") ? "$id" : "id");
    spk_slice id = take_id(&anchor);
    anchor = json_object_get(node, "$anchor") ? text_of(node, "$anchor") : anchor;
    if (spk_slice_length(id) > 0 && !place(compiler, BY_ID, NULL, id, NULL)) {
        resource = place(compiler, BY_ID, NULL, id, node);
    }
    if (spk_slice_length(anchor) > 0) {
        place(compiler, BY_ANCHOR, resource, anchor, node);
    }
    if (resource != compiler->root && json_object_get(node, "$ref")) {
        place(compiler, RESOURCE, node, spk_slice_of(""), resource);
    }
    SPK_EACH_MEMBER(member, node) {
        if (!spk_slice_is(spk_member_key(member), "const")) {
            survey(compiler, json_object_iter_value(member), resource);
        }
    }
}

/* Takes one step of a pointer, with its ~ and % escapes. */
static const json_t *step(spk_schema_compiler *compiler, const json_t *node, spk_slice *pointer) {
    spk_bytes name = {0};
    while (pointer->start < pointer->end && *pointer->start != '/') {
        uint32_t byte = (uint8_t)*pointer->start++;
        uint32_t coded = 0;
        if (byte == '%' && spk_take_hexadecimal(pointer, 2, &coded)) {
            byte = coded;
        } else if (byte == '~' && !spk_slice_take(pointer, "0") && spk_slice_take(pointer, "1")) {
            byte = '/';
        }
        spk_bytes_append(&name, &(uint8_t){(uint8_t)byte}, 1);
    }
    if (name.failed) {
        spk_terms_fail(compiler->terms, SPK_ERROR_MEMORY);
    }
    const char *text = spk_bytes_text(&name);
    bool is_index = json_is_array(node) && *text && !text[strspn(text, "0123456789")];
    node = is_index ? json_array_get(node, strtoul(text, NULL, 10))
                    : spk_member_of(node, spk_slice_of_bytes(&name));
    spk_bytes_free(&name);
    return node;
}

static const json_t *find(spk_schema_compiler *compiler, const json_t *resource, spk_slice name) {
    if (name.start < name.end && *name.start != '/') {
        return place(compiler, BY_ANCHOR, resource, name, NULL);
    }
    while (resource && spk_slice_take(&name, "/")) {
        resource = step(compiler, resource, &name);
    }
    return resource;
}

const json_t *spk_schema_resolve(spk_schema_compiler *compiler, const json_t *schema) {
    if (!compiler->places) {
        compiler->places = json_incref(spk_schema_make(compiler, "{}"));
        survey(compiler, compiler->root, compiler->root);
    }
    spk_slice name = text_of(schema, "$ref");
    spk_terms_spend(compiler->terms, 8 + spk_slice_length(name) / 2);
    spk_slice id = take_id(&name);
    bool is_local = id.start == id.end;
    const json_t *resource =
        place(compiler, is_local ? RESOURCE : BY_ID, is_local ? schema : NULL, id, NULL);
    const json_t *target = resource ? find(compiler, resource, name) : NULL;
    /* Generators give every subschema an id, and still mean their pointers to begin at the root. */
    target = !target && is_local ? find(compiler, compiler->root, name) : target;
    if (!target) {
        spk_error fault;
        spk_error_set(&fault, is_local ? SPK_ERROR_ARGUMENT : SPK_ERROR_UNSUPPORTED,
                      "names %s, which is not in the schema. Put it under \"$defs\".",
                      text_of(schema, "$ref").start);
        spk_schema_refuse(compiler, fault.status, "$ref", fault.message);
    }
    return target;
}
