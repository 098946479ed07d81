/* Containers, truth, equality and order, as Python has them. */
#include "core/text/template/value.h"

#include <math.h>
#include <string.h>

const char *jinja_type_name(jinja_value value) {
    static const char *const names[] = {
        "nothing",     "an undefined value", "none",   "a boolean",   "an integer",
        "a float",     "a string",           "a list", "a tuple",     "a range",
        "a dict view", "a generator",        "a dict", "a namespace", "a loop",
        "a macro",     "a function",
    };
    return names[value.kind];
}

jinja_value jinja_refuse(jinja_run *run, jinja_value value, const char *wanted) {
    if (value.kind == JINJA_UNDEFINED && value.text.length > 0) {
        return jinja_raise(run, "'%.*s' is undefined", JINJA_SHOW(value.text));
    }
    return jinja_raise(run, "expected %s, but got %s", wanted, jinja_type_name(value));
}

jinja_text jinja_need_text(jinja_run *run, jinja_value value) {
    return value.kind == JINJA_STRING ? value.text : jinja_refuse(run, value, "a string").text;
}

int64_t jinja_need_integer(jinja_run *run, jinja_value value, int64_t absent) {
    if (jinja_is_whole(value)) {
        return value.integer;
    }
    if (value.kind != JINJA_ABSENT) {
        jinja_refuse(run, value, "an integer");
    }
    return absent;
}

jinja_value jinja_wrap(jinja_run *run, jinja_kind kind, jinja_list list) {
    jinja_list *copy = jinja_allocate(run, 1, sizeof *copy);
    if (!copy) {
        return JINJA_NOTHING;
    }
    *copy = list;
    return (jinja_value){.kind = kind, .list = copy};
}

static jinja_value jinja_pair(jinja_run *run, jinja_value first, jinja_value second) {
    jinja_list pair = {0};
    jinja_push(run, &pair, first);
    jinja_push(run, &pair, second);
    return jinja_wrap(run, JINJA_TUPLE, pair);
}

/* Capacities are even, so a value always finds room after its key. */
void jinja_push(jinja_run *run, jinja_list *list, jinja_value item) {
    if (list->count >= list->capacity) {
        size_t capacity = list->count * 2 + 2;
        jinja_value *items = jinja_allocate(run, capacity, sizeof *items);
        if (!items) {
            return;
        }
        if (list->count > 0) {
            memcpy(items, list->items, list->count * sizeof *items);
        }
        list->items = items;
        list->capacity = capacity;
    }
    run->steps++;
    list->items[list->count++] = item;
}

static size_t position(jinja_run *run, const jinja_list *pairs, jinja_value key) {
    for (size_t index = 0; index + 1 < pairs->count && run->status == SPK_OK; index += 2) {
        const jinja_value *held = &pairs->items[index];
        if (key.kind == JINJA_STRING && held->kind == JINJA_STRING &&
            key.text.length != held->text.length) {
            run->steps += index % 16 == 14;
        } else if (jinja_equal(run, *held, key)) {
            return index + 1;
        }
    }
    return JINJA_NOT_FOUND;
}

jinja_value jinja_lookup(jinja_run *run, const jinja_list *pairs, jinja_value key) {
    size_t index = position(run, pairs, key);
    return index == JINJA_NOT_FOUND ? JINJA_MISSING : pairs->items[index];
}

void jinja_store(jinja_run *run, jinja_list *pairs, jinja_value key, jinja_value value) {
    size_t index = position(run, pairs, key);
    if (index == JINJA_NOT_FOUND) {
        jinja_push(run, pairs, key);
        jinja_push(run, pairs, value);
    } else {
        pairs->items[index] = value;
    }
}

jinja_list jinja_iterate(jinja_run *run, jinja_value value) {
    jinja_list items = {0};
    if (value.kind >= JINJA_LIST && value.kind <= JINJA_GENERATOR) {
        items = (jinja_list){.items = value.list->items, .count = value.list->count};
        if (value.kind == JINJA_GENERATOR) {
            value.list->count = 0;
        }
    } else if (value.kind == JINJA_DICT) {
        for (size_t index = 0; index < value.list->count; index += 2) {
            jinja_push(run, &items, value.list->items[index]);
        }
    } else if (value.kind == JINJA_STRING) {
        for (size_t offset = 0; offset < value.text.length && run->status == SPK_OK;) {
            size_t start = offset;
            jinja_next_code(value.text, &offset);
            jinja_push(run, &items, jinja_string(jinja_cut(value.text, start, offset)));
        }
    } else if (value.kind != JINJA_UNDEFINED) {
        jinja_refuse(run, value, "something to loop over");
    }
    return items;
}

jinja_list jinja_dict_items(jinja_run *run, const jinja_list *pairs) {
    jinja_list items = {0};
    for (size_t index = 0; index + 1 < pairs->count; index += 2) {
        jinja_push(run, &items, jinja_pair(run, pairs->items[index], pairs->items[index + 1]));
    }
    return items;
}

size_t jinja_length(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING) {
        return jinja_character_count(run, value.text);
    }
    if (value.kind == JINJA_DICT) {
        return value.list->count / 2;
    }
    if (jinja_is_indexed(value) || value.kind == JINJA_VIEW) {
        return value.list->count;
    }
    if (value.kind != JINJA_UNDEFINED) {
        jinja_refuse(run, value, "something with a length");
    }
    return 0;
}

bool jinja_truth(jinja_value value) {
    if (jinja_is_number(value)) {
        return jinja_real(value) != 0;
    }
    if (value.kind == JINJA_STRING) {
        return value.text.length > 0;
    }
    if (jinja_is_indexed(value) || value.kind == JINJA_VIEW || value.kind == JINJA_DICT) {
        return value.list->count > 0;
    }
    return value.kind > JINJA_NONE;
}

static bool equal_containers(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.list->count != right.list->count || !jinja_enter(run)) {
        return false;
    }
    bool equal = true;
    const jinja_value *items = left.list->items;
    for (size_t index = 0; equal && index < left.list->count; index++) {
        jinja_value other = left.kind == JINJA_DICT ? jinja_lookup(run, right.list, items[index++])
                                                    : right.list->items[index];
        equal = jinja_equal(run, items[index], other);
    }
    jinja_leave(run);
    return equal;
}

bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right) {
    if (!jinja_spend(run, 1)) {
        return false;
    }
    if (jinja_is_number(left) && jinja_is_number(right)) {
        return jinja_compare(run, left, right) == 0;
    }
    if (left.kind != right.kind) {
        return false;
    }
    switch (left.kind) {
    case JINJA_STRING:
        return left.text.length == right.text.length && jinja_scan(run, left.text.length) &&
               jinja_same(left.text, right.text);
    case JINJA_GENERATOR:
    case JINJA_NAMESPACE:
        return left.list == right.list;
    case JINJA_LOOP:
        return left.loop == right.loop;
    case JINJA_MACRO:
        return left.macro.node == right.macro.node;
    case JINJA_FUNCTION:
        return left.function.builtin == right.function.builtin;
    default:
        return left.kind <= JINJA_NONE || left.list == right.list ||
               equal_containers(run, left, right);
    }
}

#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

static int compare_sequences(jinja_run *run, const jinja_list *left, const jinja_list *right) {
    size_t index = 0;
    size_t shared = SPK_MIN(left->count, right->count);
    while (index < shared && jinja_equal(run, left->items[index], right->items[index])) {
        index++;
    }
    if (index == shared || !jinja_enter(run)) {
        return ORDER(left->count, right->count);
    }
    int order = jinja_compare(run, left->items[index], right->items[index]);
    jinja_leave(run);
    return order;
}

int jinja_compare(jinja_run *run, jinja_value left, jinja_value right) {
    if (jinja_is_whole(left) && jinja_is_whole(right)) {
        return ORDER(left.integer, right.integer);
    }
    if (jinja_is_wide(left) && jinja_is_wide(right) && left.number == right.number) {
        int order = strverscmp(left.digits, right.digits);
        return left.number < 0 ? ORDER(0, order) : ORDER(order, 0);
    }
    if (jinja_is_number(left) && jinja_is_number(right)) {
        double first = jinja_real(left);
        double second = jinja_real(right);
        return isunordered(first, second) ? 2 : ORDER(first, second);
    }
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING) {
        size_t shared = SPK_MIN(left.text.length, right.text.length);
        int order = jinja_scan(run, shared) ? memcmp(left.text.data, right.text.data, shared) : 0;
        return order != 0 ? ORDER(order, 0) : ORDER(left.text.length, right.text.length);
    }
    if (left.kind == right.kind && (left.kind == JINJA_LIST || left.kind == JINJA_TUPLE)) {
        return compare_sequences(run, left.list, right.list);
    }
    jinja_fail(run, "%s and %s cannot be put in order", jinja_type_name(left),
               jinja_type_name(right));
    return 0;
}

/* Equal keys need no order, so items that all lack the attribute can still be sorted. */
static bool precedes(jinja_run *run, jinja_value left, jinja_value right, bool reverse) {
    return !jinja_equal(run, left, right) && jinja_compare(run, left, right) == (reverse ? 1 : -1);
}

/* A merge sort of positions, as qsort is neither stable nor safe with an order that fails. */
jinja_list jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse) {
    jinja_list sorted = {0};
    size_t count = SPK_MIN(items.count, keys.count);
    size_t *from = jinja_allocate(run, 2 * count, sizeof *from);
    if (!from) {
        return sorted;
    }
    size_t *to = from + count;
    for (size_t index = 0; index < count; index++) {
        from[index] = index;
    }
    for (size_t width = 1; width < count && jinja_spend(run, count); width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = SPK_MIN(start + width, count);
            size_t end = SPK_MIN(middle + width, count);
            for (size_t left = start, right = middle, out = start; out < end; out++) {
                bool take_right =
                    left == middle || (right < end && precedes(run, keys.items[from[right]],
                                                               keys.items[from[left]], reverse));
                to[out] = take_right ? from[right++] : from[left++];
            }
        }
        memcpy(from, to, count * sizeof *from);
    }
    for (size_t index = 0; index < count; index++) {
        jinja_push(run, &sorted, items.items[from[index]]);
    }
    return sorted;
}
