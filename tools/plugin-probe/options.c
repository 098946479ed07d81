/* plugin-probe's command line. */
#include "tools/plugin-probe/options.h"

#include "loader/base/array.h"
#include "loader/settings/value.h"
#include "support/fail.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define HELP_COLUMN 27

static const spk_probe_flag flags[] = {
    {"--json", NULL, 'J', "Print one JSON object"},
    {"--as-host", "gb10|FILE", 'A', "Answer for this machine instead; loads nothing"},
    {"--dump-host", NULL, 'D', "Print a file for --as-host that describes this machine"},
    {"--check", NULL, 'C', "Hold every op and format to the reference plugin"},
    {"--thorough", NULL, 'T', "Check more and larger shapes"},
    {"--seed", "N", 'S', "Check other random shapes and data"},
    {"--bench", NULL, 'B', "Time each kernel against the measured bandwidth"},
    {"--memory", "SIZE", 'M',
     "Weights that a timed kernel reads in turn, to outgrow caches (256M)"},
    {"--filter", "PATTERNS", 'F', "Only these cases or kernels, as in matmul/q4_k,attention"},
    {"--link", "HOST:PORT|DEVICE", 'K', "Time the link to this worker, and name known faults"},
    {"--key-file", "FILE", 'Y', "That worker's key"},
    {"--deadline", "SECONDS", 'L', "How long one step may take (30; 300 in --check and --bench)"},
    {"--config", "FILE", 'G', "The settings file, for plugins.path"},
    {"--set", "SECTION.KEY=VALUE", 'E', "A setting; device.PLUGIN.OPTION is a plugin's own option"},
    {"-t --threads", "N", 't', "Threads for each plugin that has the option"},
    {"-v --verbose", NULL, 'v', "List every case, and what the plugins log"},
    {"-h --help", NULL, 'h', "Show this"},
    {"--version", NULL, 'V', "Show the version"},
};

const spk_probe_flag *spk_probe_flag_at(size_t index) {
    return index < SPK_COUNT(flags) ? &flags[index] : NULL;
}

void spk_probe_print_help(void) {
    puts("Usage: plugin-probe [OPTION...] [PLUGIN...]\n"
         "Describes this machine and gives a verdict on each plugin: on those named (a file, a\n"
         "folder or a name), or else on all that Sparkplug would find.\n");
    for (const spk_probe_flag *row = flags; row < flags + SPK_COUNT(flags); row++) {
        int width = printf("  %s %s", row->names, row->argument ? row->argument : "");
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", row->help);
    }
    puts("\nExit status: 0 done; 1 a named plugin is refused, or a check or a link fails; 2 wrong "
         "usage.");
}

static spk_status take_number(const char *flag, spk_key_kind kind, double least, double most,
                              double *number, spk_error *error) {
    spk_key key = {.kind = kind, .least = least, .most = most};
    spk_bytes kept = {0};
    spk_status status = spk_value_parse(&key, optarg, NULL, &kept, error);
    spk_value_number(spk_bytes_text(&kept), number);
    spk_bytes_free(&kept);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s %s: ", flag, optarg);
    }
    return status;
}

static spk_status take_setting(spk_settings *settings, spk_error *error) {
    const char *equals = strchr(optarg, '=');
    if (!equals) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "--set %s: write section.key=value.", optarg);
    }
    char key[256];
    snprintf(key, sizeof key, "%.*s", (int)(equals - optarg), optarg);
    return spk_settings_set(settings, key, equals + 1, error);
}

static spk_status take(int code, spk_probe_options *options, const char **config,
                       spk_error *error) {
    options->json |= code == 'J';
    options->dump_host |= code == 'D';
    options->check |= code == 'C';
    options->thorough |= code == 'T';
    options->bench |= code == 'B';
    options->verbose |= code == 'v';
    options->help |= code == 'h';
    options->version |= code == 'V';
    double number = 0;
    switch (code) {
    case 'A':
        options->as_host = optarg;
        return SPK_OK;
    case 'F':
        options->filter = optarg;
        return SPK_OK;
    case 'K':
        options->link = optarg;
        return SPK_OK;
    case 'Y':
        options->key_file = optarg;
        return SPK_OK;
    case 'G':
        *config = optarg;
        return SPK_OK;
    case 'S':
        SPK_TRY(take_number("--seed", SPK_KEY_INTEGER, 0, 1e15, &number, error));
        options->seed = (uint64_t)number;
        return SPK_OK;
    case 'M':
        SPK_TRY(take_number("--memory", SPK_KEY_SIZE, 1 << 20, 1e15, &number, error));
        options->bench_bytes = (uint64_t)number;
        return SPK_OK;
    case 'L':
        return take_number("--deadline", SPK_KEY_NUMBER, 0, 86400, &options->deadline, error);
    case 'E':
        return take_setting(options->settings, error);
    case 't':
        return spk_settings_set(options->settings, "plugins.threads", optarg, error);
    default:
        return SPK_OK;
    }
}

static spk_status check_together(const spk_probe_options *options, spk_error *error) {
    bool runs = options->check || options->bench;
    const char *fault = NULL;
    if (options->link &&
        (runs || options->as_host || options->dump_host || options->plugin_count)) {
        fault = "--link times a link from this machine, and nothing else";
    } else if (options->key_file && !options->link) {
        fault = "--key-file goes with --link";
    } else if (runs && options->as_host) {
        fault = "--check and --bench run here, so they do not go with --as-host";
    } else if (options->dump_host && (runs || options->plugin_count)) {
        fault = "--dump-host prints the machine alone, to standard output";
    } else if (!options->check && (options->thorough || options->seed)) {
        fault = "--thorough and --seed go with --check";
    } else if (!runs && options->filter) {
        fault = "--filter goes with --check or --bench";
    }
    return fault ? spk_fail(error, SPK_ERROR_SETTINGS, "%s. See --help.", fault) : SPK_OK;
}

spk_status spk_probe_options_parse(int count, char **arguments, spk_probe_options *options,
                                   spk_error *error) {
    *options = (spk_probe_options){.bench_bytes = 256 << 20};
    SPK_TRY(spk_settings_create(&options->settings, error));
    const char *config = NULL;
    struct option known[SPK_COUNT(flags) + 1] = {{0}};
    for (size_t i = 0; i < SPK_COUNT(flags); i++) {
        known[i] = (struct option){strstr(flags[i].names, "--") + 2,
                                   flags[i].argument ? required_argument : no_argument, NULL,
                                   flags[i].code};
    }
    optind = 0;
    for (int code; (code = getopt_long(count, arguments, ":t:vh", known, NULL)) != -1;) {
        if (code == '?' || code == ':') {
            return spk_fail(error, SPK_ERROR_SETTINGS, "%s %s. See --help.", arguments[optind - 1],
                            code == ':' ? "needs a value" : "is no option of this tool");
        }
        SPK_TRY(take(code, options, &config, error));
    }
    options->plugin_count = count - optind;
    options->plugins = arguments + optind;
    if (options->help || options->version) {
        return SPK_OK;
    }
    SPK_TRY(check_together(options, error));
    return options->dump_host ? SPK_OK : spk_settings_read(options->settings, config, error);
}
