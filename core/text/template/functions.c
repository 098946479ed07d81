/* The global functions, and those methods of dicts and lists that the sandbox allows. */
#include "core/text/template/builtin.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static jinja_value *make_integers(jinja_run *run, int64_t start, int64_t step, uint64_t count) {
    jinja_value *items = jinja_spend(run, count) ? jinja_allocate(run, count, sizeof *items) : NULL;
    for (uint64_t index = 0; items && index < count; index++) {
        items[index] = jinja_integer((int64_t)((uint64_t)start + index * (uint64_t)step));
    }
    return items;
}

/* Ranges of indices share their items, as some templates make one for every message. */
static jinja_value *find_integers(jinja_run *run, int64_t start, int64_t step, uint64_t count) {
    bool are_indices = start >= 0 && start < SPK_TEMPLATE_RANGE_LIMIT &&
                       (step == 1 || (step == -1 && count <= (uint64_t)start + 1));
    if (!are_indices || run->status != SPK_OK) {
        return make_integers(run, start, step, count);
    }
    size_t needed = (size_t)start + (step == 1 ? count : 0) + 1;
    if (run->integer_count < needed) {
        size_t half = 2 * needed;
        run->integers = make_integers(run, -(int64_t)half, 1, 2 * half);
        run->integer_count = run->integers ? half : 0;
        jinja_keep(run, run->turns);
        for (size_t index = 0; index < run->integer_count; index++) {
            run->integers[index].integer = (int64_t)(half - 1 - index);
        }
    }
    int64_t offset = step == 1 ? start : -1 - start;
    return run->integers ? run->integers + run->integer_count + offset : NULL;
}

static jinja_value range(jinja_run *run, const jinja_call *call) {
    bool from_zero = call->given[1].kind == JINJA_ABSENT;
    int64_t start = from_zero ? 0 : jinja_need_integer(run, call->given[0], 0);
    int64_t stop = jinja_need_integer(run, call->given[from_zero ? 0 : 1], 0);
    int64_t step = jinja_need_integer(run, call->given[2], 1);
    if (step == 0) {
        return jinja_raise(run, "a range's step cannot be zero");
    }
    bool empty = step > 0 ? start >= stop : start <= stop;
    uint64_t span = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    uint64_t count = empty ? 0 : (span - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1;
    if (count > SPK_TEMPLATE_RANGE_LIMIT) {
        jinja_stop(run, SPK_ERROR_LIMIT, "a range is longer than the limit of %d items",
                   SPK_TEMPLATE_RANGE_LIMIT);
    }
    enum {
        LABEL_CAPACITY = 80
    };
    char *label = jinja_allocate(run, LABEL_CAPACITY, 1);
    jinja_value *items = find_integers(run, start, step, count);
    if (!label || !items) {
        return JINJA_NOTHING;
    }
    if (step == 1) {
        snprintf(label, LABEL_CAPACITY, "range(%" PRId64 ", %" PRId64 ")", start, stop);
    } else {
        snprintf(label, LABEL_CAPACITY, "range(%" PRId64 ", %" PRId64 ", %" PRId64 ")", start, stop,
                 step);
    }
    return jinja_wrap(run, JINJA_RANGE,
                      (jinja_list){.items = items, .count = count, .label = label});
}

static void store_all(jinja_run *run, jinja_list *pairs, const jinja_list *more) {
    for (size_t index = 0; index + 1 < more->count; index += 2) {
        jinja_store(run, pairs, more->items[index], more->items[index + 1]);
    }
}

/* dict() and namespace(): the variant is the kind. */
static jinja_value make_mapping(jinja_run *run, const jinja_call *call) {
    jinja_list pairs = {0};
    if (call->rest.positional.count > 1) {
        return jinja_raise(run, "a dict or a namespace takes at most one unnamed argument");
    }
    jinja_value source =
        call->rest.positional.count ? call->rest.positional.items[0] : JINJA_NOTHING;
    if (source.kind == JINJA_DICT) {
        store_all(run, &pairs, source.list);
    } else {
        jinja_list items = jinja_iterate(run, source);
        for (size_t index = 0; index < items.count; index++) {
            jinja_list pair = jinja_iterate(run, items.items[index]);
            if (pair.count != 2) {
                return jinja_refuse(run, items.items[index], "a key and its value");
            }
            store_all(run, &pairs, &pair);
        }
    }
    store_all(run, &pairs, &call->rest.keywords);
    return jinja_wrap(run, (jinja_kind)call->variant, pairs);
}

static jinja_value raise_exception(jinja_run *run, const jinja_call *call) {
    jinja_text message = jinja_str(run, call->given[0]);
    return jinja_raise(run, "%.*s", JINJA_SHOW(message));
}

/* One directive at a time, so that the pattern's other bytes keep their marks. */
static jinja_value strftime_now(jinja_run *run, const jinja_call *call) {
    jinja_text pattern = jinja_need_text(run, call->given[0]);
    struct timespec now;
    struct tm local;
    if (clock_gettime(CLOCK_REALTIME, &now) != 0 || !localtime_r(&now.tv_sec, &local)) {
        return jinja_raise(run, "the clock cannot be read");
    }
    jinja_text out = JINJA_EMPTY;
    for (size_t offset = 0; offset < pattern.length && jinja_spend(run, 8);) {
        size_t start = offset;
        if (jinja_next_code(pattern, &offset) != '%' || offset == pattern.length) {
            jinja_append(run, &out, jinja_cut(pattern, start, offset));
            continue;
        }
        offset += offset + 1 < pattern.length &&
                  jinja_among(jinja_cut(pattern, offset, offset + 1), "- _ ^ 0");
        int32_t letter = jinja_next_code(pattern, &offset);
        char directive[8];
        char field[128] = "";
        snprintf(directive, sizeof directive, "%.*s",
                 JINJA_SHOW(jinja_cut(pattern, start, offset)));
        if (letter == 'f') {
            snprintf(field, sizeof field, "%06ld", now.tv_nsec / 1000);
        } else if (letter != 'z' && letter != 'Z') { /* Python's now() has no zone */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
            field[strftime(field, sizeof field, directive, &local)] = '\0';
#pragma GCC diagnostic pop
        }
        jinja_append_word(run, &out, field, jinja_mark(pattern, start));
    }
    return jinja_string(out);
}

const jinja_builtin jinja_globals[] = {
    {"range", "!start stop step", range, 0},
    {"dict", "*", make_mapping, JINJA_DICT},
    {"namespace", "*", make_mapping, JINJA_NAMESPACE},
    {"raise_exception", "!message", raise_exception, 0},
    {"strftime_now", "!format", strftime_now, 0},
    {0},
};

static jinja_value get(jinja_run *run, const jinja_call *call) {
    jinja_value found = jinja_lookup(run, call->self.list, call->given[0]);
    found = found.kind == JINJA_ABSENT ? call->given[1] : found;
    return found.kind == JINJA_ABSENT ? JINJA_NULL : found;
}

enum {
    KEYS,
    VALUES,
    ITEMS
};

static jinja_value view(jinja_run *run, const jinja_call *call) {
    static const char *const labels[] = {"dict_keys", "dict_values", "dict_items"};
    const jinja_list *pairs = call->self.list;
    jinja_list items = {0};
    if (call->variant == ITEMS) {
        items = jinja_dict_items(run, pairs);
    } else {
        for (size_t index = (size_t)call->variant; index < pairs->count; index += 2) {
            jinja_push(run, &items, pairs->items[index]);
        }
    }
    items.label = labels[call->variant];
    return jinja_wrap(run, JINJA_VIEW, items);
}

/* Nothing can change a dict or a list, so it serves as its own copy. */
static jinja_value copy(jinja_run *run, const jinja_call *call) {
    (void)run;
    return call->self;
}

const jinja_builtin jinja_dict_methods[] = {
    {"get", "!key default", get, 0}, {"keys", "", view, KEYS}, {"values", "", view, VALUES},
    {"items", "", view, ITEMS},      {"copy", "", copy, 0},    {0},
};

enum {
    COUNT,
    INDEX
};

static jinja_value search(jinja_run *run, const jinja_call *call) {
    int64_t total = 0;
    for (size_t index = 0; index < call->self.list->count; index++) {
        total += jinja_equal(run, call->self.list->items[index], call->given[0]);
        if (total > 0 && call->variant == INDEX) {
            return jinja_integer((int64_t)index);
        }
    }
    return call->variant == INDEX ? jinja_raise(run, "the value is not in the list")
                                  : jinja_integer(total);
}

const jinja_builtin jinja_list_methods[] = {
    {"count", "!value", search, COUNT},
    {"index", "!value", search, INDEX},
    {"copy", "", copy, 0},
    {0},
};
