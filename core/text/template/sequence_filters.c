/* The filters of lists and dicts. */
#include "core/text/template/builtin.h"
#include "core/text/template/number.h"

/* Follows a path such as "function.name" or "0"; with none, gives the item. */
static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path) {
    if (path.kind != JINJA_STRING) {
        return jinja_is_given(path) ? jinja_item(run, item, path) : item;
    }
    for (size_t start = 0; start <= path.text.length && run->status == SPK_OK;) {
        size_t end = jinja_find(run, path.text, jinja_borrow("."), start);
        end = SPK_MIN(end, path.text.length);
        jinja_text name = jinja_cut(path.text, start, end);
        bool numbered = name.length > 0 && name.data[0] >= '0' && name.data[0] <= '9';
        jinja_value index = numbered ? jinja_read_integer(run, name, 10) : JINJA_MISSING;
        item = jinja_item(run, item, index.kind == JINJA_ABSENT ? jinja_string(name) : index);
        start = end + 1;
    }
    return item;
}

/* What the items are compared by. */
static jinja_list keys_of(jinja_run *run, jinja_list items, jinja_value case_sensitive,
                          jinja_value path) {
    jinja_list keys = {0};
    for (size_t index = 0; index < items.count; index++) {
        jinja_call key = {.self = follow(run, items.items[index], path), .variant = JINJA_LOWER};
        bool folded = key.self.kind == JINJA_STRING && !jinja_truth(case_sensitive);
        jinja_push(run, &keys, folded ? jinja_change_case(run, &key) : key.self);
    }
    return keys;
}

static jinja_value length(jinja_run *run, const jinja_call *call) {
    return jinja_integer((int64_t)jinja_length(run, call->self));
}

static jinja_value to_list(jinja_run *run, const jinja_call *call) {
    return jinja_wrap(run, JINJA_LIST, jinja_iterate(run, call->self));
}

/* `first` is variant 0 and `last` is -1. */
static jinja_value end_item(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_STRING) {
        return jinja_item(run, call->self, jinja_integer(call->variant));
    }
    bool generated = call->self.kind == JINJA_GENERATOR;
    if (generated && call->variant < 0) {
        return jinja_refuse(run, call->self, "a list");
    }
    jinja_list items = jinja_iterate(run, call->self);
    if (items.count == 0) {
        return JINJA_NOTHING;
    }
    if (generated) {
        *call->self.list = (jinja_list){.items = items.items + 1, .count = items.count - 1};
    }
    return items.items[call->variant < 0 ? items.count - 1 : 0];
}

static jinja_value reverse(jinja_run *run, const jinja_call *call) {
    const jinja_value backwards[3] = {JINJA_NULL, JINJA_NULL, jinja_integer(-1)};
    if (call->self.kind == JINJA_STRING) {
        return jinja_slice(run, call->self, backwards);
    }
    jinja_value reversed = jinja_slice(run, to_list(run, call), backwards);
    if (reversed.kind == JINJA_LIST && call->self.kind != JINJA_GENERATOR) {
        reversed.kind = JINJA_GENERATOR;
    }
    return reversed;
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->self);
    jinja_text separator = jinja_str(run, call->given[0]);
    jinja_text out = JINJA_EMPTY;
    for (size_t index = 0; index < items.count; index++) {
        jinja_append(run, &out, index > 0 ? separator : JINJA_EMPTY);
        jinja_append(run, &out, jinja_str(run, follow(run, items.items[index], call->given[1])));
    }
    return jinja_string(out);
}

static jinja_value dict_items(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_UNDEFINED) {
        return jinja_wrap(run, JINJA_GENERATOR, (jinja_list){0});
    }
    return call->self.kind == JINJA_DICT
               ? jinja_wrap(run, JINJA_GENERATOR, jinja_dict_items(run, call->self.list))
               : jinja_refuse(run, call->self, "a dict");
}

static jinja_value sort_dict(jinja_run *run, const jinja_call *call) {
    jinja_text by =
        jinja_is_given(call->given[1]) ? jinja_need_text(run, call->given[1]) : jinja_borrow("key");
    if (call->self.kind != JINJA_DICT) {
        return jinja_refuse(run, call->self, "a dict");
    }
    if (!jinja_among(by, "key value")) {
        return jinja_raise(run, "'dictsort' sorts by key or by value");
    }
    jinja_list items = jinja_dict_items(run, call->self.list);
    jinja_list keys = keys_of(run, items, call->given[0], jinja_integer(jinja_spells(by, "value")));
    return jinja_wrap(run, JINJA_LIST, jinja_sort(run, items, keys, jinja_truth(call->given[2])));
}

/* Several attributes, "a,b", make one stable pass each, from the last. */
static jinja_value sort(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->self);
    jinja_value paths = call->given[2];
    size_t comma = 0;
    while (comma != JINJA_NOT_FOUND) {
        jinja_value path = paths;
        comma = paths.kind == JINJA_STRING ? jinja_find_last(run, paths.text, jinja_borrow(","))
                                           : JINJA_NOT_FOUND;
        if (comma != JINJA_NOT_FOUND) {
            path.text = jinja_cut(paths.text, comma + 1, paths.text.length);
            paths.text = jinja_cut(paths.text, 0, comma);
        }
        items = jinja_sort(run, items, keys_of(run, items, call->given[1], path),
                           jinja_truth(call->given[0]));
    }
    return jinja_wrap(run, JINJA_LIST, items);
}

static jinja_value unique(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys = keys_of(run, items, call->given[0], call->given[1]);
    jinja_list seen = {0};
    jinja_list kept = {0};
    for (size_t index = 0; index < SPK_MIN(keys.count, items.count); index++) {
        if (jinja_lookup(run, &seen, keys.items[index]).kind == JINJA_ABSENT) {
            jinja_store(run, &seen, keys.items[index], JINJA_NULL);
            jinja_push(run, &kept, items.items[index]);
        }
    }
    return jinja_wrap(run, JINJA_GENERATOR, kept);
}

/* `min` is variant -1 and `max` is 1. */
static jinja_value extreme(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys = keys_of(run, items, call->given[0], call->given[1]);
    size_t best = 0;
    for (size_t index = 1; index < keys.count; index++) {
        if (jinja_compare(run, keys.items[index], keys.items[best]) == call->variant) {
            best = index;
        }
    }
    return items.count > 0 ? items.items[best] : JINJA_NOTHING;
}

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->self);
    jinja_value total = call->given[1].kind == JINJA_ABSENT ? jinja_integer(0) : call->given[1];
    for (size_t index = 0; index < items.count && jinja_spend(run, 1); index++) {
        total =
            jinja_operate(run, JINJA_ADD, total, follow(run, items.items[index], call->given[0]));
    }
    return total;
}

/* Takes the first of the positional arguments off. */
static jinja_value shift(jinja_arguments *arguments) {
    if (arguments->positional.count == 0) {
        return JINJA_MISSING;
    }
    arguments->positional.count--;
    return *arguments->positional.items++;
}

/* Applies the filter, or else the test, that has this name. */
static jinja_value apply_named(jinja_run *run, bool filter, jinja_value name, jinja_value item,
                               const jinja_arguments *arguments) {
    jinja_text text = jinja_need_text(run, name);
    const jinja_builtin *builtin =
        filter ? jinja_find_filter(text) : jinja_find_builtin(jinja_tests, text);
    return builtin ? jinja_invoke(run, builtin, item, arguments)
                   : jinja_raise(run, "there is no %s named '%.*s'", filter ? "filter" : "test",
                                 JINJA_SHOW(text));
}

/* `map` and `select` take anything false, none included, as empty. */
static jinja_list items_if_any(jinja_run *run, jinja_value value) {
    return jinja_truth(value) ? jinja_iterate(run, value) : (jinja_list){0};
}

static jinja_value map(jinja_run *run, const jinja_call *call) {
    jinja_arguments rest = call->rest;
    jinja_value name = shift(&rest);
    jinja_value path = jinja_lookup(run, &rest.keywords, jinja_string(jinja_borrow("attribute")));
    jinja_value spare = jinja_lookup(run, &rest.keywords, jinja_string(jinja_borrow("default")));
    jinja_list items = items_if_any(run, call->self);
    jinja_list mapped = {0};
    for (size_t index = 0; index < items.count && run->status == SPK_OK; index++) {
        jinja_value item = items.items[index];
        if (name.kind == JINJA_ABSENT && path.kind != JINJA_ABSENT) {
            item = follow(run, item, path);
            item = item.kind == JINJA_UNDEFINED && jinja_is_given(spare) ? spare : item;
        } else {
            item = apply_named(run, true, name, item, &rest);
        }
        jinja_push(run, &mapped, item);
    }
    return jinja_wrap(run, JINJA_GENERATOR, mapped);
}

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2
};

static jinja_value choose(jinja_run *run, const jinja_call *call) {
    jinja_arguments rest = call->rest;
    jinja_value path = call->variant & BY_ATTRIBUTE ? shift(&rest) : JINJA_NULL;
    jinja_value name = shift(&rest);
    if (path.kind == JINJA_ABSENT) {
        return jinja_raise(run, "the name of the attribute is missing");
    }
    jinja_list items = items_if_any(run, call->self);
    jinja_list kept = {0};
    for (size_t index = 0; index < items.count && jinja_spend(run, 1); index++) {
        jinja_value verdict = follow(run, items.items[index], path);
        if (name.kind != JINJA_ABSENT) {
            verdict = apply_named(run, false, name, verdict, &rest);
        }
        if (jinja_truth(verdict) == !(call->variant & REJECTS)) {
            jinja_push(run, &kept, items.items[index]);
        }
    }
    return jinja_wrap(run, JINJA_GENERATOR, kept);
}

const jinja_builtin jinja_sequence_filters[] = {
    {"length", "", length, 0},
    {"count", "", length, 0},
    {"list", "", to_list, 0},
    {"first", "", end_item, 0},
    {"last", "", end_item, -1},
    {"reverse", "", reverse, 0},
    {"join", "d attribute", join, 0},
    {"items", "", dict_items, 0},
    {"dictsort", "case_sensitive by reverse", sort_dict, 0},
    {"sort", "reverse case_sensitive attribute", sort, 0},
    {"unique", "case_sensitive attribute", unique, 0},
    {"min", "case_sensitive attribute", extreme, -1},
    {"max", "case_sensitive attribute", extreme, 1},
    {"sum", "attribute start", sum, 0},
    {"map", "*", map, 0},
    {"select", "*", choose, 0},
    {"reject", "*", choose, REJECTS},
    {"selectattr", "*", choose, BY_ATTRIBUTE},
    {"rejectattr", "*", choose, BY_ATTRIBUTE | REJECTS},
    {0},
};
