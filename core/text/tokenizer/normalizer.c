/* Rewriting text before it is split. The marks of what users wrote follow it through. */
#include "core/text/tokenizer/pipeline.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

/* U+FDFA has the longest decomposition: 18 characters. */
#define DECOMPOSITION_ROOM 32
#define SHORT_GRAPHEME 6 /* bytes, which it has fewer than */
#define LONG_RUN 4096    /* bytes, past which a run is cut where it can be, to bound its memory */

typedef struct rewriting {
    const spk_text_step *step;
    spk_workspace *workspace;
    spk_marked_text source;
    struct spk_draft *draft;
} rewriting;

static void keep(const rewriting *work, size_t start, size_t end) {
    spk_bytes_append(&work->draft->data, work->source.data + start, end - start);
    if (!work->workspace->drops_marks) {
        spk_bytes_append(&work->draft->marks, work->source.marks + start, end - start);
    }
}

/* Writes text in place of some of the source. It is a user's if any of that was. */
static void substitute(const rewriting *work, spk_span old, const char *text, size_t length) {
    spk_bytes *marks = &work->draft->marks;
    spk_bytes_append(&work->draft->data, text, length);
    if (work->workspace->drops_marks) {
        return;
    }
    spk_bytes_append(marks, text, length);
    if (length > 0 && !marks->failed) {
        int marked = 0;
        for (size_t at = old.start; at < old.end; at++) {
            marked |= work->source.marks[at];
        }
        memset(marks->data + marks->length - length, marked, length);
    }
}

static int combining_class(int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

static bool sort_by_class(int32_t *marks, size_t count) {
    int32_t *sorted = malloc(count * sizeof *sorted);
    if (!sorted) {
        return false;
    }
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t at = 0; at < count; at++) {
        starts[combining_class(marks[at]) + 1]++;
    }
    for (size_t kind = 1; kind <= UINT8_MAX; kind++) {
        starts[kind] += starts[kind - 1];
    }
    for (size_t at = 0; at < count; at++) {
        sorted[starts[combining_class(marks[at])]++] = marks[at];
    }
    memcpy(marks, sorted, count * sizeof *marks);
    free(sorted);
    return true;
}

/* A stable sort of each run of combining marks by class. utf8proc's own is quadratic. */
static bool order_marks(int32_t *points, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = end + 1) {
        bool ordered = true;
        for (end = start; end < count && combining_class(points[end]) != 0; end++) {
            ordered &=
                end == start || combining_class(points[end - 1]) <= combining_class(points[end]);
        }
        if (!ordered && !sort_by_class(points + start, end - start)) {
            return false;
        }
    }
    return true;
}

/* Composes in place. U+11A7 joins nothing, but older utf8proc lets a syllable swallow it. */
static size_t compose(int32_t *points, size_t count, utf8proc_option_t form) {
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        for (end = start + 1; end < count && points[end] != 0x11A7;) {
            end++;
        }
        size_t length =
            (size_t)utf8proc_normalize_utf32(points + start, (utf8proc_ssize_t)(end - start), form);
        memmove(points + kept, points + start, length * sizeof *points);
        kept += length;
    }
    return kept;
}

static bool normalize_run(const rewriting *work, spk_span run) {
    spk_workspace *room = work->workspace;
    utf8proc_option_t form = (utf8proc_option_t)(work->step->option | UTF8PROC_STABLE);
    size_t count = 0;
    for (size_t at = run.start; at < run.end;) {
        spk_character character = spk_character_first(work->source.data + at, run.end - at);
        if (!SPK_RESERVE(room->points, room->point_capacity, count + DECOMPOSITION_ROOM)) {
            return false;
        }
        count += (size_t)utf8proc_decompose_char(character.point, room->points + count,
                                                 DECOMPOSITION_ROOM, form, NULL);
        at += character.length;
    }
    if (!order_marks(room->points, count)) {
        return false;
    }
    count = compose(room->points, count, form);
    /* In place: no character's UTF-8 is longer than the number that it replaces. */
    uint8_t *text = (uint8_t *)room->points;
    size_t length = 0;
    for (size_t at = 0; at < count; at++) {
        length += (size_t)utf8proc_encode_char(room->points[at], text + length);
    }
    if (length == run.end - run.start && !memcmp(text, work->source.data + run.start, length)) {
        keep(work, run.start, run.end);
    } else {
        substitute(work, run, (const char *)text, length);
    }
    return true;
}

/* Cased letters, ideographs and Hangul syllables join nothing before them, in any normal form. */
static bool starts_afresh(int32_t point) {
    utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           (category == UTF8PROC_CATEGORY_LO && point >= 0x4E00 && point <= 0xD7A3);
}

/* ASCII joins nothing before it, so only runs of other characters, each with the ASCII character
 * that leads it, need work. Invalid bytes pass through. */
static spk_status normalize_unicode(const rewriting *work, spk_error *error) {
    spk_marked_text text = work->source;
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        size_t end = at;
        for (spk_character character; end < text.length; end += character.length) {
            character = spk_character_first(text.data + end, text.length - end);
            if (character.point < 0x80 || (end - at > LONG_RUN && starts_afresh(character.point))) {
                break;
            }
        }
        if (end > at) {
            size_t start = at - (at > 0 && (uint8_t)text.data[at - 1] < 0x80);
            keep(work, done, start);
            if (!normalize_run(work, (spk_span){start, end})) {
                return spk_fail_memory(error, "the normalized text");
            }
            done = end;
        }
        at = SPK_MAX(end, at + 1);
    }
    keep(work, done, text.length);
    if (work->workspace->point_capacity > 4 * LONG_RUN) {
        free(work->workspace->points);
        work->workspace->points = NULL;
        work->workspace->point_capacity = 0;
    }
    return SPK_OK;
}

static size_t end_of_ascii(spk_marked_text text, size_t at) {
    while (at < text.length && (uint8_t)text.data[at] < 0x80) {
        at++;
    }
    return at;
}

/* Of the ASCII from a place on, whose end it gives. */
static size_t lowercase_ascii(const rewriting *work, size_t start) {
    size_t end = end_of_ascii(work->source, start);
    spk_bytes *data = &work->draft->data;
    size_t at = data->length;
    keep(work, start, end);
    for (char *text = data->data; at < data->length; at++) {
        text[at] = (char)(text[at] >= 'A' && text[at] <= 'Z' ? text[at] - 'A' + 'a' : text[at]);
    }
    return end;
}

static void lowercase(const rewriting *work) {
    for (size_t at = 0; (at = lowercase_ascii(work, at)) < work->source.length;) {
        spk_character character =
            spk_character_first(work->source.data + at, work->source.length - at);
        spk_span old = {at, at + character.length};
        uint8_t text[4];
        if (character.point < 0) {
            keep(work, old.start, old.end);
        } else if (character.point == 0x130) { /* the one capital that becomes two characters */
            substitute(work, old, "i\xCC\x87", 3);
        } else {
            size_t length = (size_t)utf8proc_encode_char(utf8proc_tolower(character.point), text);
            substitute(work, old, (const char *)text, length);
        }
        at = old.end;
    }
}

static spk_status check_length(const rewriting *work, spk_error *error) {
    if (work->draft->data.length > 4 * SPK_TEXT_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "normalizing makes the text longer than %s. Give it in parts.",
                        spk_label_size(4 * SPK_TEXT_LIMIT).text);
    }
    return SPK_OK;
}

static spk_status replace(void *context, spk_span stretch, spk_stretch_kind kind,
                          spk_error *error) {
    const rewriting *work = context;
    if (kind == SPK_STRETCH_MATCH) {
        substitute(work, stretch, work->step->text, strlen(work->step->text));
    } else {
        keep(work, stretch.start, stretch.end);
    }
    return check_length(work, error);
}

/* The end of the grapheme that starts at a place. An invalid byte is one by itself. */
static size_t end_of_grapheme(spk_marked_text text, size_t at, utf8proc_int32_t *state) {
    spk_character last = spk_character_first(text.data + at, text.length - at);
    for (at += last.length; at < text.length && last.point >= 0; at += last.length) {
        spk_character next = spk_character_first(text.data + at, text.length - at);
        if (next.point < 0 || utf8proc_grapheme_break_stateful(last.point, next.point, state)) {
            break;
        }
        last = next;
    }
    return at;
}

static bool map_span(const rewriting *work, spk_span span) {
    spk_string text = {work->source.data + span.start, span.end - span.start};
    const char *mapped = spk_character_map_find(work->step->map, text);
    if (mapped) {
        substitute(work, span, mapped, strlen(mapped));
    }
    return mapped != NULL;
}

/* As the tokenizers library does it: a short grapheme as a whole, or else each character. */
static spk_status map_characters(const rewriting *work, spk_error *error) {
    spk_marked_text text = work->source;
    utf8proc_int32_t state = 0;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        end = end_of_grapheme(text, start, &state);
        if (end - start < SHORT_GRAPHEME && map_span(work, (spk_span){start, end})) {
            start = end;
        }
        for (size_t next = 0; start < end; start = next) {
            next = start + spk_character_first(text.data + start, end - start).length;
            if (!map_span(work, (spk_span){start, next})) {
                keep(work, start, next);
            }
            SPK_TRY(check_length(work, error));
        }
        SPK_TRY(check_length(work, error));
    }
    return SPK_OK;
}

static spk_status apply(rewriting *work, spk_error *error) {
    spk_string text = {work->source.data, work->source.length};
    switch (work->step->kind) {
    case SPK_STEP_UNICODE:
        return normalize_unicode(work, error);
    case SPK_STEP_REPLACE:
        return spk_pattern_scan(work->step->pattern, &work->workspace->matcher, text, replace, work,
                                error);
    case SPK_STEP_MAP:
        return map_characters(work, error);
    case SPK_STEP_LOWERCASE:
        lowercase(work);
        break;
    case SPK_STEP_PREPEND:
        substitute(work, (spk_span){0, 0}, work->step->text, strlen(work->step->text));
        keep(work, 0, text.length);
        break;
    case SPK_STEP_STRIP_LEFT:
        keep(work, spk_leading_space(text.data, text.length), text.length);
        break;
    default:
        keep(work, 0, text.length - spk_trailing_space(text.data, text.length));
    }
    return SPK_OK;
}

spk_status spk_normalize(const spk_steps *normalizer, spk_workspace *workspace,
                         spk_marked_text *text, spk_error *error) {
    for (size_t at = 0, done = 0; at < normalizer->count && text->length > 0; at++) {
        if (normalizer->items[at].spares_ascii && end_of_ascii(*text, 0) == text->length) {
            continue;
        }
        struct spk_draft *draft = &workspace->drafts[done++ % 2];
        rewriting work = {&normalizer->items[at], workspace, *text, draft};
        spk_bytes_truncate(&draft->data, 0);
        spk_bytes_truncate(&draft->marks, 0);
        SPK_TRY(apply(&work, error));
        SPK_TRY(check_length(&work, error));
        SPK_TRY(spk_bytes_check(&draft->data, "the normalized text", error));
        SPK_TRY(spk_bytes_check(&draft->marks, "the normalized text", error));
        const spk_bytes *marks = workspace->drops_marks ? &draft->data : &draft->marks;
        *text = (spk_marked_text){spk_bytes_text(&draft->data), spk_bytes_text(marks),
                                  draft->data.length};
    }
    return SPK_OK;
}
