/* plugin-probe's command line. */
#ifndef SPK_PROBE_OPTIONS_H
#define SPK_PROBE_OPTIONS_H

#include "loader/settings.h"

typedef struct spk_probe_options {
    bool help;
    bool version;
    bool json;
    bool verbose;
    bool dump_host;
    bool check;
    bool thorough;
    bool bench;
    const char *as_host;
    const char *filter;
    const char *link;
    const char *key_file;
    uint64_t seed;
    uint64_t bench_bytes;
    double deadline; /* seconds that a child may stay silent; 0 for each task's default */
    spk_settings *settings;
    int plugin_count;
    char **plugins;
} spk_probe_options;

/* A row of the table from which parsing, help, the man page and completion are made. */
typedef struct spk_probe_flag {
    const char *names;    /* with a space between, and the long one last */
    const char *argument; /* its name in the help; NULL if it takes none */
    int code;
    const char *help;
} spk_probe_flag;

/* NULL past the last. */
const spk_probe_flag *spk_probe_flag_at(size_t index);
void spk_probe_print_help(void);

/* Also reads the settings file. The caller destroys `settings` either way. */
spk_status spk_probe_options_parse(int count, char **arguments, spk_probe_options *options,
                                   spk_error *error);

#endif
