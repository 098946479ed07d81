/* sparkplug: picks the command, and turns its result into a message and an exit status. */
#include "core/sparkplug.h"
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "support/fail.h"
#include "tools/plugin-probe/probe.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"

#include <errno.h>
#include <string.h>

enum {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2
};

typedef struct command {
    const char *name;
    unsigned bit;
    command_function *function; /* NULL for the probe, which has a command line of its own */
    const char *usage;
    const char *summary;
} command;

static const command commands[] = {
    {"run", COMMAND_RUN, command_run, "-m MODEL -p TEXT", "Stream a reply to one prompt"},
    {"chat", COMMAND_CHAT, command_chat, "-m MODEL", "Hold a conversation in the terminal"},
    {"serve", COMMAND_SERVE, command_serve, "-m MODEL --port N",
     "Answer OpenAI-compatible requests over HTTP"},
    {"worker", COMMAND_WORKER, command_worker, "--listen HOST:PORT",
     "Lend this machine's devices to others"},
    {"keygen", COMMAND_KEYGEN, command_keygen, "[--key-file FILE]",
     "Make the key that a worker and its clients share"},
    {"plan", COMMAND_PLAN, command_plan, "-m MODEL",
     "Show placement, memory and predicted speed, without loading"},
    {"bench", COMMAND_BENCH, command_bench, "-m MODEL -p 512 -n 128",
     "Measure prefill and decode speed"},
    {"verify", COMMAND_VERIFY, command_verify, "-m MODEL",
     "Check this setup against the reference, and speculation against plain decoding"},
    {"perplexity", COMMAND_PERPLEXITY, command_perplexity, "-m MODEL -f FILE -c 512",
     "Measure how well the model predicts a text"},
    {"tokenize", COMMAND_TOKENIZE, command_tokenize, "-m MODEL -f FILE",
     "Print the token ids of a text's exact bytes"},
    {"probe", 0, NULL, "", "Describe this machine, and give a verdict on every plugin"},
};

static void print_usage(FILE *out) {
    fputs("Usage: sparkplug COMMAND [FLAG...]\n\n", out);
    for (size_t i = 0; i < SPK_COUNT(commands); i++) {
        fprintf(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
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
    for (const command *known = commands; known < commands + SPK_COUNT(commands); known++) {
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
