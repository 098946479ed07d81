/* The commands. Each prints its result, or fails with a message that main prints. */
#ifndef SPK_TOOLS_COMMANDS_H
#define SPK_TOOLS_COMMANDS_H

#include "tools/sparkplug/options.h"

typedef spk_status command_function(const options *parsed, spk_error *error);

command_function command_run;
command_function command_chat;
command_function command_serve;
command_function command_plan;
command_function command_worker;
command_function command_keygen;
command_function command_bench;
command_function command_verify;
command_function command_perplexity;
command_function command_tokenize;

#endif
