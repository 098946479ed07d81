/* fill_page TEMPLATE PAGE: copies a man page, and puts the programs' own tables in the place of
 * each line such as `.\" table commands`. */
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "loader/settings/value.h"
#include "tools/plugin-probe/options.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/flags.h"

#include <stdlib.h>
#include <string.h>

#define MARK ".\\\" table "

/* Prints `text` so that roff shows it as it is, between two pieces of roff. */
static void put(const char *before, const char *text, const char *after) {
    printf("%s\\&", before);
    for (; *text; text++) {
        const char *special = *text == '-'    ? "\\-"
                              : *text == '\\' ? "\\e"
                              : *text == '~'  ? "\\(ti"
                              : *text == '`'  ? "\\(ga"
                                              : NULL;
        fputs(special ? special : (char[]){*text, '\0'}, stdout);
    }
    fputs(after, stdout);
}

static void put_term(const char *names, const char *argument) {
    const char *before = ".TP\n\\fB";
    for (spk_word name; spk_words_next(&names, &name); before = ", \\fB") {
        put(before, name.text, "\\fR");
    }
    if (argument) {
        put(" \\fI", argument, "\\fR");
    }
    putchar('\n');
}

static void put_flag(const flag *row) {
    put_term(row->names, row->argument);
    put(row->which == OPTION_IGNORED ? "Ignored: " : "", flag_help(row), "");
    if (flag_preset(row)) {
        put(" (", flag_preset(row), ")");
    }
    putchar('\n');
    if (row->key) {
        put(".br\nSetting: ", row->key, "\n");
    }
}

static void put_commands(void) {
    const command *each = NULL;
    for (size_t i = 0; (each = command_at(i)); i++) {
        put(".SS sparkplug ", each->name, "");
        put(each->usage[0] ? " " : "", each->usage, "\n");
        put("", each->summary, ".\n");
        if (!each->function) {
            puts("This is\n.BR plugin\\-probe (1).");
        }
        const flag *row = NULL;
        for (size_t j = 0; (row = flag_at(j)); j++) {
            if (row->commands == each->bit && row->which != OPTION_IGNORED) {
                put_flag(row);
            }
        }
    }
}

static void put_flag_with_commands(const flag *row) {
    put_flag(row);
    const char *before = ".br\nCommands: ";
    for (size_t i = 0; command_at(i); i++) {
        if (row->commands & command_at(i)->bit) {
            put(before, command_at(i)->name, "");
            before = ", ";
        }
    }
    putchar('\n');
}

static void put_shared_flags(void) {
    const flag *row = NULL;
    for (size_t i = 0; (row = flag_at(i)); i++) {
        if (__builtin_popcount(row->commands) > 1 && row->which != OPTION_IGNORED) {
            put_flag_with_commands(row);
        }
    }
}

static void put_ignored_flags(void) {
    for (size_t i = 0; flag_at(i); i++) {
        if (flag_at(i)->which == OPTION_IGNORED) {
            put_flag_with_commands(flag_at(i));
        }
    }
}

static void put_probe_flags(void) {
    const spk_probe_flag *row = NULL;
    for (size_t i = 0; (row = spk_probe_flag_at(i)); i++) {
        put_term(row->names, row->argument);
        put("", row->help, "\n");
    }
}

static void put_keys(void) {
    spk_word section = {{0}};
    const spk_key *key = NULL;
    for (size_t i = 0; (key = spk_key_at(i)); i++) {
        const char *dot = strrchr(key->name, '.');
        spk_word own;
        snprintf(own.text, sizeof own.text, "%.*s", (int)(dot - key->name), key->name);
        if (strcmp(own.text, section.text) != 0) {
            section = own;
            put(".SS [", section.text, "]\n");
        }
        spk_bytes takes = {0};
        spk_value_describe(key, &takes);
        put(".TP\n\\fB", dot + 1, "\\fR = ");
        put("\\fI", spk_bytes_text(&takes), "\\fR\n");
        put("", key->help, "\n");
        if (key->preset) {
            put(".br\nDefault: ", key->preset, "\n");
        }
        spk_bytes_free(&takes);
    }
}

static bool put_table(const char *name) {
    static const struct {
        const char *name;
        void (*put)(void);
    } tables[] = {
        {"commands\n", put_commands},
        {"shared flags\n", put_shared_flags},
        {"ignored flags\n", put_ignored_flags},
        {"probe flags\n", put_probe_flags},
        {"keys\n", put_keys},
    };
    for (size_t i = 0; i < SPK_COUNT(tables); i++) {
        if (strcmp(name, tables[i].name) == 0) {
            tables[i].put();
            return true;
        }
    }
    fprintf(stderr, "fill_page: there is no table %s", name);
    return false;
}

int main(int count, char **arguments) {
    if (count != 3) {
        fputs("Usage: fill_page TEMPLATE PAGE\n", stderr);
        return 2;
    }
    if (!freopen(arguments[1], "r", stdin) || !freopen(arguments[2], "w", stdout)) {
        perror("fill_page");
        return 1;
    }
    bool is_whole = true;
    char *line = NULL;
    for (size_t capacity = 0; is_whole && getline(&line, &capacity, stdin) > 0;) {
        is_whole = strncmp(line, MARK, strlen(MARK)) == 0 ? put_table(line + strlen(MARK))
                                                          : fputs(line, stdout) >= 0;
    }
    free(line);
    if (fflush(stdout) != 0 || ferror(stdout) || ferror(stdin)) {
        perror("fill_page");
        return 1;
    }
    return !is_whole;
}
