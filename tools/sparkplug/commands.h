/* The commands. Each prints its result, or fails with a message that main prints. */
#ifndef SPK_TOOLS_COMMANDS_H
#define SPK_TOOLS_COMMANDS_H

#include "tools/sparkplug/options.h"

typedef spk_status command_function(const options *parsed, spk_error *error);

command_function command_run;
command_function command_chat;
command_function command_serve;
command_function command_embed;
command_function command_rerank;
command_function command_plan;
command_function command_worker;
command_function command_keygen;
command_function command_bench;
command_function command_verify;
command_function command_perplexity;
command_function command_tokenize;
command_function command_report;

typedef struct command {
    const char *name;
    unsigned bit;
    command_function *function; /* NULL for the probe, which has a command line of its own */
    const char *usage;
    const char *summary;
} command;

/* NULL past the last. */
const command *command_at(size_t index);

#endif
