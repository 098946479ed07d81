/* INI files as people save them, through inih.
 *
 * inih cuts long lines and joins indented ones, and its switches for that are compiled in, or are
 * globals that the whole process shares. So it is fed the trimmed start of each line, from which
 * it finds sections and keys, and the value is taken from the whole line. */
#include "loader/settings/ini.h"

#include "loader/base/array.h"
#include "loader/base/file.h"
#include "support/fail.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"
#define SECTION_LIMIT 49 /* inih cuts a longer name without a word */

typedef struct reader {
    char *rest;
    char *line;
    int number;
    bool awaits_key; /* the line is neither blank, a comment nor a section */
    spk_ini_visitor *visit;
    void *context;
    spk_status status;
    spk_error *error;
} reader;

/* The bytes of a blank at `text`; text that was copied from a web page has no-break spaces. */
static size_t blank_at(const char *text) {
    if (*text == ' ' || *text == '\t') {
        return 1;
    }
    return strncmp(text, NO_BREAK_SPACE, 2) == 0 ? 2 : 0;
}

static char *trim(char *text) {
    while (blank_at(text)) {
        text += blank_at(text);
    }
    char *end = text;
    for (char *at = text; *at;) {
        size_t blank = blank_at(at);
        at += blank ? blank : 1;
        end = blank ? end : at;
    }
    *end = '\0';
    return text;
}

static bool is_blank_or_comment(char *text) {
    text = trim(text);
    return !*text || *text == ';' || *text == '#';
}

static spk_status clean_value(char *text, char **value, spk_error *error) {
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    text = trim(text);
    for (size_t kind = 0; kind < SPK_COUNT(quotes); kind++) {
        const char *opening = quotes[kind][0];
        const char *closing = quotes[kind][1];
        if (strncmp(text, opening, strlen(opening)) != 0) {
            continue;
        }
        *value = text + strlen(opening);
        for (char *end = strstr(*value, closing); end; end = strstr(end + 1, closing)) {
            if (is_blank_or_comment(end + strlen(closing))) {
                *end = '\0';
                return SPK_OK;
            }
        }
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the value begins with %s but does not end with %s. Quote all of it, or "
                        "none.",
                        opening, closing);
    }
    for (char *at = text; *at; at++) {
        if ((at == text || blank_at(at)) && strchr(";#", at[blank_at(at)])) {
            *at = '\0';
            break;
        }
    }
    *value = trim(text);
    return SPK_OK;
}

static spk_status check_section(char *line, spk_error *error) {
    char *end = strchr(line, ']');
    if (!end || !is_blank_or_comment(end + 1)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%.80s\" is no section. Write [name] on a line of its own.", line);
    }
    if (end - line - 1 > SECTION_LIMIT) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the section's name is longer than %d bytes. Shorten it.", SECTION_LIMIT);
    }
    return SPK_OK;
}

static void reject_line(reader *file) {
    file->status =
        spk_fail(file->error, SPK_ERROR_SETTINGS,
                 "cannot read \"%.80s\". Write key = value or [section], or begin a comment with ;",
                 file->line);
}

static char *feed_line(char *buffer, int capacity, void *stream) {
    reader *file = stream;
    if (file->awaits_key) {
        reject_line(file);
    }
    if (file->status != SPK_OK || !file->rest) {
        return NULL;
    }
    file->line = trim(strsep(&file->rest, "\n"));
    file->number++;
    if (file->line[0] == '[') {
        file->status = check_section(file->line, file->error);
    } else {
        file->awaits_key = !is_blank_or_comment(file->line);
    }
    /* Room is left over, because some versions take a full buffer for a line that goes on. */
    snprintf(buffer, (size_t)capacity, "%.*s\n", capacity - 4, file->line);
    return file->status == SPK_OK ? buffer : NULL;
}

static int take_pair(void *user, const char *section, const char *name, const char *cut_value) {
    (void)cut_value;
    reader *file = user;
    char *separator = strpbrk(file->line, "=:");
    if (!name || !*name || !separator) {
        return 1;
    }
    file->awaits_key = false;
    *separator = '\0';
    char heading[SECTION_LIMIT + 1];
    snprintf(heading, sizeof heading, "%s", section);
    const char *prefix = trim(heading);
    char key[512];
    snprintf(key, sizeof key, "%s%s%s", prefix, *prefix ? "." : "", trim(file->line));
    char *value = NULL;
    file->status = clean_value(separator + 1, &value, file->error);
    if (file->status == SPK_OK) {
        file->status = file->visit(file->context, key, value, file->number, file->error);
    }
    return file->status == SPK_OK;
}

spk_status spk_ini_read(const char *path, spk_ini_visitor *visit, void *context, spk_error *error) {
    spk_bytes text = {0};
    if (spk_file_read_text(path, SPK_INI_LIMIT, &text, error) != SPK_OK) {
        spk_bytes_free(&text);
        error->status = SPK_ERROR_SETTINGS;
        return SPK_ERROR_SETTINGS;
    }
    reader file = {.rest = text.data, .visit = visit, .context = context, .error = error};
    int fault = ini_parse_stream(feed_line, &file, take_pair, &file);
    if (fault < 0) {
        file.status = spk_fail_memory(error, "a line");
    } else if (fault > 0 && file.status == SPK_OK) {
        file.number = fault;
        file.status = spk_fail(error, SPK_ERROR_SETTINGS,
                               "cannot read this line. Write key = value or [section].");
    }
    if (file.status != SPK_OK) {
        spk_error_prefix(error, "%s:%d: ", path, file.number);
    }
    spk_bytes_free(&text);
    return file.status;
}
