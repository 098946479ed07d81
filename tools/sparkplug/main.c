/* sparkplug: picks the command, and turns its result into a message and an exit status. */
#include "core/sparkplug.h"
#include "loader/base/words.h"
#include "support/fail.h"
#include "tools/plugin-probe/probe.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/complete.h"
#include "tools/sparkplug/console.h"

#include <errno.h>
#include <string.h>

enum {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2
};

static void print_usage(FILE *out) {
    fputs("Usage: sparkplug COMMAND [FLAG...]\n\n", out);
    for (size_t i = 0; command_at(i); i++) {
        fprintf(out, "  %-12s%s\n", command_at(i)->name, command_at(i)->summary);
    }
    fputs("\n`sparkplug COMMAND --help` lists a command's flags.\n", out);
}

static spk_status perform(const command *chosen, int count, char **arguments, spk_error *error) {
    options parsed = {0};
    spk_status status = options_parse(chosen->bit, count, arguments, &parsed, error);
    if (status == SPK_OK && parsed.values[OPTION_HELP]) {
        printf("Usage: sparkplug %s %s [FLAG...]\n%s.\n\n", chosen->name, chosen->usage,
               chosen->summary);
        options_print_help(chosen->bit, stdout);
    } else if (status == SPK_OK) {
        console_start(parsed.values[OPTION_VERBOSE] != NULL);
        status = chosen->function(&parsed, error);
        console_clear_progress();
    }
    spk_settings_destroy(parsed.settings);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == SPK_OK) {
        return spk_fail(error, SPK_ERROR_IO, "the result could not be written: %s.",
                        strerror(errno));
    }
    return status;
}

int main(int count, char **arguments) {
    static char help_flag[] = "--help";
    if (count > 2 && strcmp(arguments[1], "__complete") == 0) {
        complete_line(arguments + 2, (size_t)count - 2);
        return EXIT_DONE;
    }
    if (count == 3 && strcmp(arguments[1], "help") == 0) {
        arguments[1] = arguments[2];
        arguments[2] = help_flag;
    }
    if (count < 2 || spk_words_have("help --help -h", arguments[1])) {
        print_usage(count < 2 ? stderr : stdout);
        return count < 2 ? EXIT_USAGE : EXIT_DONE;
    }
    if (spk_words_have("version --version", arguments[1])) {
        printf("sparkplug %s\n", spk_version());
        return EXIT_DONE;
    }
    spk_nearest nearest = {.typed = arguments[1]};
    const command *known = NULL;
    for (size_t i = 0; (known = command_at(i)); i++) {
        if (strcmp(known->name, arguments[1]) != 0) {
            spk_nearest_offer(&nearest, known->name);
            continue;
        }
        if (!known->function) {
            return spk_probe_main(count - 1, arguments + 1);
        }
        spk_error error = {0};
        spk_status status = perform(known, count - 2, arguments + 2, &error);
        if (status == SPK_OK) {
            return EXIT_DONE;
        }
        fprintf(stderr, "sparkplug: %s\n", error.message);
        return status == SPK_ERROR_SETTINGS ? EXIT_USAGE : EXIT_FAILED;
    }
    fprintf(stderr, "sparkplug: unknown command %s. The nearest is %s; see `sparkplug --help`.\n",
            arguments[1], nearest.best);
    return EXIT_USAGE;
}
