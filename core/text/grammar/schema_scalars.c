/* The terms for a case's strings, numbers, booleans and null. */
#include "core/text/grammar/numbers.h"
#include "core/text/grammar/schema_compiler.h"
#include "core/text/grammar/string_formats.h"

#include <math.h>

#define HEX "[0-9A-Fa-f]"
#define SURROGATES "[Dd][89ABab]" HEX "{2}\\\\u[Dd][C-Fc-f]"
#define OTHER_ESCAPES "\\\\(/|u([0-9A-CEFa-cef]" HEX "|[Dd][0-7]|" SURROGATES ")" HEX "{2})"

static spk_slice spelled(spk_terms *terms, spk_bytes *buffer, spk_slice text,
                         spk_spelling spelling) {
    spk_spell(buffer, text, spelling);
    if (buffer->failed) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    return spk_slice_of_bytes(buffer);
}

spk_term spk_schema_spell(spk_terms *terms, spk_slice text, spk_spelling spelling) {
    spk_bytes buffer = {0};
    spk_term term = spk_term_bytes(terms, spelled(terms, &buffer, text, spelling));
    spk_bytes_free(&buffer);
    return term;
}

bool spk_schema_admits(spk_terms *terms, spk_term strings, spk_slice text, spk_spelling spelling) {
    spk_bytes buffer = {0};
    bool admits = spk_term_matches(terms, strings, spelled(terms, &buffer, text, spelling));
    spk_bytes_free(&buffer);
    return admits;
}

static spk_term any_character(spk_schema_compiler *compiler, spk_spelling spelling) {
    return spk_schema_pattern(compiler, "format", spk_slice_of("[^]"), spelling);
}

spk_term spk_schema_any_string(spk_schema_compiler *compiler, spk_spelling spelling, uint32_t least,
                               uint32_t most) {
    spk_term character = any_character(compiler, spelling);
    if (spelling == SPK_SPELL_JSON && !compiler->any_json_character) {
        compiler->any_json_character = spk_term_either(
            compiler->terms, character,
            spk_schema_pattern(compiler, "format", spk_slice_of(OTHER_ESCAPES), SPK_SPELL_UTF8));
        spk_term_note_any_plain(compiler->terms, compiler->any_json_character);
    }
    return spk_term_repeat(compiler->terms,
                           spelling == SPK_SPELL_JSON ? compiler->any_json_character : character,
                           least, most);
}

spk_term spk_schema_quote(const spk_schema_compiler *compiler, spk_term inside) {
    const char *quote = compiler->syntax->quote;
    spk_term term = spk_term_text(compiler->terms, quote ? quote : "\"");
    return SPK_SEQUENCE(compiler->terms, term, inside, term);
}

spk_term spk_schema_mark(const spk_schema_compiler *compiler, const char *mark) {
    return spk_term_then(compiler->terms, spk_term_text(compiler->terms, mark), compiler->blanks);
}

/* What is known of the texts of one type. */
typedef struct texts {
    spk_terms *terms;
    spk_term all;
    spk_term kept; /* `all` until something narrows it */
} texts;

static void keep(texts *set, spk_term term) {
    set->kept = spk_term_both(set->terms, set->kept, term);
}

/* The same, for a term that matches nothing outside `all`. */
static void keep_part(texts *set, spk_term term) {
    set->kept = set->kept == set->all ? term : spk_term_both(set->terms, set->kept, term);
}

static void drop(texts *set, spk_term term) {
    set->kept = spk_term_except(set->terms, set->kept, term);
}

static spk_term string_values(const spk_schema_case *state, const json_t *values,
                              spk_term admitted) {
    spk_terms *terms = state->compiler->terms;
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < json_array_size(values) && terms->status == SPK_OK; i++) {
        const json_t *value = json_array_get(values, i);
        spk_slice text = spk_slice_of_string(value);
        if (json_is_string(value) &&
            spk_schema_admits(terms, admitted, text, state->place.spelling)) {
            spk_terms_push(terms, spk_schema_spell(terms, text, state->place.spelling));
        }
    }
    return spk_term_union(terms, mark);
}

static void apply_patterns(const spk_schema_case *state, size_t list, texts *set) {
    spk_schema_compiler *compiler = state->compiler;
    spk_spelling spelling = state->place.spelling;
    void (*apply)(texts *, spk_term) = list == SPK_HOLDS ? keep_part : drop;
    SPK_EACH_SCHEMA(schema, state->lists[list]) {
        const json_t *pattern = json_object_get(schema, "pattern");
        const json_t *name = json_object_get(schema, "format");
        const spk_string_format *format = spk_string_format_find(spk_slice_of_string(name));
        if (pattern) {
            apply(set,
                  spk_schema_pattern(compiler, "pattern", spk_slice_of_string(pattern), spelling));
        }
        if (name && list == SPK_FAILS && !(format && format->exact)) {
            spk_schema_narrow(compiler, "format");
            set->kept = SPK_NOTHING;
        } else if (format && !format->pattern) {
            spk_schema_refuse(compiler, SPK_ERROR_UNSUPPORTED, "format",
                              "cannot be enforced for \"regex\". Leave it out.");
        } else if (format) {
            apply(set,
                  spk_schema_pattern(compiler, "format", spk_slice_of(format->pattern), spelling));
        }
        if (list == SPK_FAILS) {
            drop(set, string_values(state, json_object_get(schema, "enum"), set->all));
        }
    }
}

static spk_term strings_of(const spk_schema_case *state) {
    spk_schema_compiler *compiler = state->compiler;
    spk_terms *terms = compiler->terms;
    const spk_value_place *place = &state->place;
    spk_term character = any_character(compiler, place->spelling);
    texts set = {terms, .all = spk_term_star(terms, character)};
    set.kept = set.all;
    apply_patterns(state, SPK_HOLDS, &set);
    apply_patterns(state, SPK_FAILS, &set);
    uint32_t least = 0;
    uint32_t most = 0;
    spk_case_bounds(state, "minLength", "maxLength", &least, &most);
    if (set.kept == set.all && place->role != SPK_VALUE_KEY && !spk_schema_is_compared(compiler)) {
        set.kept = spk_schema_any_string(compiler, place->spelling, least, most);
    } else if (least > 0 || most != SPK_UNBOUNDED) {
        keep_part(&set, spk_term_repeat(terms, character, least, most));
    }
    drop(&set, place->not_strings);
    SPK_EACH_SCHEMA(values, state->lists[SPK_ENUMS]) {
        set.kept = string_values(state, values, set.kept);
    }
    return place->role >= SPK_VALUE_BARE ? set.kept : spk_schema_quote(compiler, set.kept);
}

static spk_term multiples_of(spk_schema_compiler *compiler, const json_t *divisor) {
    spk_term multiples = spk_number_multiples(compiler->terms, divisor);
    if (!multiples) {
        spk_schema_refuse(compiler, SPK_ERROR_UNSUPPORTED, "multipleOf",
                          "must be positive, and its digits may make at most 1000000.");
    }
    return multiples;
}

/* Gives the nearest value to `limit` that is within the bounds on that side. */
static double apply_bounds(const spk_schema_case *state, bool above, texts *set) {
    double limit = above ? -INFINITY : INFINITY;
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *bounds[] = {
            json_object_get(schema, above ? "minimum" : "maximum"),
            json_object_get(schema, above ? "exclusiveMinimum" : "exclusiveMaximum")};
        for (size_t i = 0; i < SPK_COUNT(bounds); i++) {
            if (spk_json_is_number(bounds[i])) {
                bool exclusive = i == 1 || json_is_true(bounds[1]);
                keep(set, spk_number_beyond(set->terms, bounds[i], above, exclusive,
                                            !(state->types & SPK_JSON_FRACTION)));
                double value = spk_json_number(bounds[i]);
                value = exclusive ? nextafter(value, above ? INFINITY : -INFINITY) : value;
                limit = above ? fmax(limit, value) : fmin(limit, value);
            }
        }
    }
    return limit;
}

/* Those that stay apart when they are read. */
static spk_term exact_numbers(spk_terms *terms) {
    return spk_term_either(terms, spk_number_integers(terms), spk_number_short_decimals(terms));
}

/* Gives whether there were any. */
static bool apply_others(const spk_schema_case *state, texts *set) {
    spk_terms *terms = set->terms;
    spk_term before = set->kept;
    if (!(state->types & SPK_JSON_INTEGER)) {
        keep(set, spk_number_short_decimals(terms));
        drop(set, spk_term_multiple(terms, 1, 0));
    }
    if (spk_schema_is_compared(state->compiler) && (state->types & SPK_JSON_FRACTION) &&
        state->lists[SPK_ENUMS].count == 0) {
        spk_schema_narrow(state->compiler, "uniqueItems");
        keep(set, exact_numbers(terms));
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *divisor = json_object_get(schema, "multipleOf");
        if (divisor) {
            keep(set, exact_numbers(terms));
            keep(set, multiples_of(state->compiler, divisor));
        }
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_FAILS]) {
        const json_t *divisor = json_object_get(schema, "multipleOf");
        if (divisor) {
            keep(set, spk_number_short_decimals(terms));
            drop(set, multiples_of(state->compiler, divisor));
        }
        const json_t *values = json_object_get(schema, "enum");
        for (size_t i = 0; i < json_array_size(values); i++) {
            const json_t *value = json_array_get(values, i);
            if (spk_json_is_number(value)) {
                keep(set, spk_term_either(terms, spk_number_beyond(terms, value, true, true, false),
                                          spk_number_beyond(terms, value, false, true, false)));
            }
        }
    }
    return set->kept != before;
}

static spk_term number_values(const spk_schema_case *state, const json_t *values,
                              spk_term admitted) {
    spk_terms *terms = state->compiler->terms;
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        spk_decimal number;
        char text[2 * SPK_DECIMAL_DIGITS + 4];
        if (!(state->types & spk_value_type(value)) || !spk_decimal_read(terms, value, &number)) {
            continue;
        }
        snprintf(text, sizeof text, "%s%s%s%s", number.negative ? "-" : "", number.whole,
                 *number.fraction ? "." : "", number.fraction);
        if (spk_term_matches(terms, admitted, spk_slice_of(text))) {
            bool has_point = json_is_real(value) && !*number.fraction;
            spk_term point = has_point ? spk_term_text(terms, ".0") : SPK_NOTHING;
            spk_terms_push(terms, spk_term_then(terms, spk_term_text(terms, text),
                                                spk_term_optional(terms, point)));
        }
    }
    return spk_term_union(terms, mark);
}

static spk_term numbers_of(const spk_schema_case *state) {
    spk_terms *terms = state->compiler->terms;
    bool has_fractions = state->types & SPK_JSON_FRACTION;
    texts set = {terms,
                 .all = has_fractions ? spk_number_decimals(terms) : spk_number_integers(terms)};
    set.kept = set.all;
    double low = apply_bounds(state, true, &set);
    double high = apply_bounds(state, false, &set);
    if (!apply_others(state, &set) && has_fractions && set.kept) {
        set.kept = set.kept == set.all
                       ? spk_number_any(terms)
                       : spk_term_either(terms, set.kept, spk_number_scientific(terms, low, high));
    }
    SPK_EACH_SCHEMA(values, state->lists[SPK_ENUMS]) {
        set.kept = number_values(state, values, set.kept);
    }
    return set.kept;
}

static bool has_constant(const json_t *values, const json_t *constant) {
    bool has = false;
    for (size_t i = 0; i < json_array_size(values); i++) {
        has |= json_array_get(values, i) == constant;
    }
    return has;
}

/* Templates write a bare value with Jinja's `string`, so models have learned Python's spellings. */
static spk_term constant_of(const spk_schema_case *state, const json_t *constant, const char *text,
                            const char *python) {
    spk_terms *terms = state->compiler->terms;
    bool allowed = state->types & spk_value_type(constant);
    SPK_EACH_SCHEMA(values, state->lists[SPK_ENUMS]) {
        allowed = allowed && has_constant(values, constant);
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_FAILS]) {
        allowed = allowed && !has_constant(json_object_get(schema, "enum"), constant);
    }
    python = state->place.role == SPK_VALUE_BARE ? python : text;
    return allowed
               ? spk_term_either(terms, spk_term_text(terms, text), spk_term_text(terms, python))
               : SPK_NOTHING;
}

spk_term spk_case_scalars(const spk_schema_case *state) {
    spk_terms *terms = state->compiler->terms;
    size_t mark = terms->stack.count;
    spk_terms_push(terms, constant_of(state, json_null(), "null", "None"));
    spk_terms_push(terms, constant_of(state, json_true(), "true", "True"));
    spk_terms_push(terms, constant_of(state, json_false(), "false", "False"));
    spk_terms_push(terms, state->types & SPK_JSON_NUMBER ? numbers_of(state) : SPK_NOTHING);
    spk_terms_push(terms, state->types & SPK_JSON_STRING ? strings_of(state) : SPK_NOTHING);
    return spk_term_union(terms, mark);
}
