/* Attributes, items and slices. Jinja lets an attribute stand for an item and the reverse; which
 * is tried first shows on a dict that has a key such as "items". */
#include "core/text/template/builtin.h"
#include "core/text/template/interpreter.h"

static jinja_value own_attribute(jinja_run *run, jinja_value value, jinja_text name) {
    if (value.kind == JINJA_NAMESPACE) {
        /* The sandbox hides names that look private. */
        bool hidden = name.length > 0 && name.data[0] == '_';
        return hidden ? JINJA_MISSING : jinja_lookup(run, value.list, jinja_string(name));
    }
    const jinja_builtin *method = NULL;
    if (value.kind == JINJA_STRING) {
        method = jinja_find_builtin(jinja_string_methods, name);
    } else if (value.kind == JINJA_DICT) {
        if (jinja_among(name, "clear pop popitem setdefault update")) {
            return jinja_undefined(name);
        }
        method = jinja_find_builtin(jinja_dict_methods, name);
    } else if (jinja_is_indexed(value)) {
        method = jinja_find_builtin(jinja_list_methods, name);
    } else if (value.kind == JINJA_LOOP) {
        method = jinja_find_builtin(jinja_loop_methods, name);
        if (!method) {
            return jinja_loop_attribute(run, value.loop, name);
        }
    }
    jinja_value *self = method ? jinja_allocate(run, 1, sizeof *self) : NULL;
    if (!self) {
        return JINJA_MISSING;
    }
    *self = value;
    return (jinja_value){.kind = JINJA_FUNCTION, .function = {method, self}};
}

static jinja_value own_item(jinja_run *run, jinja_value value, jinja_value key) {
    if (value.kind == JINJA_DICT) {
        return jinja_lookup(run, value.list, key);
    }
    if (!jinja_is_whole(key) || !(value.kind == JINJA_STRING || jinja_is_indexed(value))) {
        return JINJA_MISSING;
    }
    int64_t index = key.integer + (key.integer < 0 ? (int64_t)jinja_length(run, value) : 0);
    if (index < 0) {
        return JINJA_MISSING;
    }
    if (value.kind != JINJA_STRING) {
        return (size_t)index < value.list->count ? value.list->items[index] : JINJA_MISSING;
    }
    size_t start = jinja_offset(run, value.text, (size_t)index);
    size_t end = start;
    if (start == value.text.length) {
        return JINJA_MISSING;
    }
    jinja_next_code(value.text, &end);
    return jinja_string(jinja_cut(value.text, start, end));
}

jinja_value jinja_attribute(jinja_run *run, jinja_value value, jinja_text name) {
    if (value.kind == JINJA_UNDEFINED) {
        return jinja_refuse(run, value, "something with attributes");
    }
    jinja_value found = own_attribute(run, value, name);
    if (found.kind == JINJA_ABSENT) {
        found = own_item(run, value, jinja_string(name));
    }
    return found.kind == JINJA_ABSENT ? jinja_undefined(name) : found;
}

jinja_value jinja_item(jinja_run *run, jinja_value value, jinja_value key) {
    if (value.kind == JINJA_UNDEFINED) {
        return jinja_refuse(run, value, "something with items");
    }
    jinja_value found = own_item(run, value, key);
    if (found.kind != JINJA_ABSENT) {
        return found;
    }
    return key.kind == JINJA_STRING ? jinja_attribute(run, value, key.text) : JINJA_NOTHING;
}

static int64_t clamp_bound(jinja_run *run, jinja_value bound, int64_t count, int64_t step,
                           int64_t absent) {
    if (!jinja_is_given(bound)) {
        return absent;
    }
    int64_t index = jinja_need_integer(run, bound, 0);
    int64_t lowest = step < 0 ? -1 : 0;
    return index < 0 ? SPK_MAX(index + count, lowest) : SPK_MIN(index, count + lowest);
}

jinja_value jinja_slice(jinja_run *run, jinja_value value, const jinja_value bounds[3]) {
    if (value.kind != JINJA_STRING && !jinja_is_indexed(value)) {
        return jinja_refuse(run, value, "a string or a list to slice");
    }
    int64_t count = (int64_t)jinja_length(run, value);
    int64_t step = jinja_is_given(bounds[2]) ? jinja_need_integer(run, bounds[2], 1) : 1;
    if (step == 0) {
        return jinja_raise(run, "a slice's step cannot be zero");
    }
    step = SPK_MAX(SPK_MIN(step, count + 1), -count - 1);
    int64_t start = clamp_bound(run, bounds[0], count, step, step < 0 ? count - 1 : 0);
    int64_t stop = clamp_bound(run, bounds[1], count, step, step < 0 ? -1 : count);
    size_t length = (size_t)SPK_MAX(stop - start, 0);
    if (step == 1 && value.kind == JINJA_STRING) {
        size_t from = jinja_offset(run, value.text, (size_t)start);
        size_t to = jinja_offset(run, value.text, (size_t)start + length);
        return jinja_string(jinja_cut(value.text, from, to));
    }
    jinja_list items = jinja_iterate(run, value);
    jinja_kind kind = value.kind == JINJA_TUPLE ? JINJA_TUPLE : JINJA_LIST;
    if (step == 1 && length > 0) {
        return jinja_wrap(run, kind, (jinja_list){.items = items.items + start, .count = length});
    }
    jinja_list picked = {0};
    if (value.kind != JINJA_STRING) {
        size_t most = (size_t)SPK_MAX((stop - start) / step + 1, 0);
        picked.items = jinja_allocate(run, most, sizeof *picked.items);
        picked.capacity = picked.items ? most : 0;
    }
    jinja_text text = JINJA_EMPTY;
    for (int64_t index = start;
         (step < 0 ? index > stop : index < stop) && (size_t)index < items.count; index += step) {
        if (value.kind == JINJA_STRING) {
            jinja_append(run, &text, items.items[index].text);
        } else {
            jinja_push(run, &picked, items.items[index]);
        }
    }
    return value.kind == JINJA_STRING ? jinja_string(text) : jinja_wrap(run, kind, picked);
}
