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
    uint64_t seed;
    uint64_t bench_bytes;
    double deadline; /* seconds that a child may stay silent; 0 for each task's default */
    spk_settings *settings;
    int plugin_count;
    char **plugins;
} spk_probe_options;

extern const char spk_probe_usage[];

/* Also reads the settings file. The caller destroys `settings` either way. */
spk_status spk_probe_options_parse(int count, char **arguments, spk_probe_options *options,
                                   spk_error *error);

#endif
