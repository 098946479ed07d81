/* The command line: one table of flags, from which both parsing and help are made. */
#ifndef SPK_TOOLS_OPTIONS_H
#define SPK_TOOLS_OPTIONS_H

#include "loader/settings.h"

#include <stdio.h>

/* Bits, so that a flag can list the commands that take it. */
enum {
    COMMAND_RUN = 1,
    COMMAND_CHAT = 2,
    COMMAND_BENCH = 4,
    COMMAND_VERIFY = 8,
    COMMAND_PERPLEXITY = 16,
    COMMAND_TOKENIZE = 32,
    COMMAND_WORKER = 128,
    COMMAND_KEYGEN = 256,
    COMMAND_SERVE = 1024,
    COMMAND_PLAN = 512,
    COMMAND_EMBED = 2048,
    COMMAND_RERANK = 4096,
    COMMAND_REPORT = 8192,
};

/* What a flag gives, if it is no setting. */
typedef enum option {
    OPTION_NONE,
    OPTION_HELP,
    OPTION_VERBOSE,
    OPTION_JSON,
    OPTION_CONFIG,
    OPTION_SET,
    OPTION_SHARES,
    OPTION_HOST,
    OPTION_WORKERS,
    OPTION_KEY_FILE,
    OPTION_ATTACHED,
    OPTION_IGNORED,
    OPTION_PROMPT,
    OPTION_FILE,
    OPTION_IMAGE,
    OPTION_PROMPT_TOKENS,
    OPTION_SYSTEM,
    OPTION_TEMPLATE_ARGUMENTS,
    OPTION_RAW,
    OPTION_PREDICT,
    OPTION_IGNORE_END,
    OPTION_STOP,
    OPTION_SCHEMA,
    OPTION_REGEX,
    OPTION_CHOICE,
    OPTION_GRAMMAR,
    OPTION_GRAMMAR_FILE,
    OPTION_LOGPROBS,
    OPTION_REPEAT_PENALTY,
    OPTION_DRAFT_TYPE,
    OPTION_DEPTH,
    OPTION_REPEATS,
    OPTION_SECONDS,
    OPTION_STREAMS,
    OPTION_THREADS,
    OPTION_NO_WARMUP,
    OPTION_CHUNKS,
    OPTION_QUERY,
    OPTION_INSTRUCTION,
    OPTION_TOP_N,
    OPTION_DIMENSIONS,
    OPTION_TRUNCATE,
    OPTION_API_KEY,
    OPTION_API_KEY_FILE,
    OPTION_COUNT,
} option;

#define MAX_LIST 64

typedef struct options {
    spk_settings *settings;           /* the file, with the flags over it */
    const char *values[OPTION_COUNT]; /* NULL if absent; "" for a flag that takes no value */
    const char *typed[OPTION_COUNT];  /* the flag as it was spelled */
    const char *stops[MAX_LIST];
    size_t stop_count;
    const char *images[MAX_LIST];
    size_t image_count;
    const char *hosts[MAX_LIST];
    size_t host_count;
    struct {
        const char *items[MAX_LIST];
        size_t count;
    } keys; /* of --api-key */
} options;

/* Fills the zeroed struct from what follows the command. Either way, destroy its settings. */
spk_status options_parse(unsigned command, int count, char **arguments, options *parsed,
                         spk_error *error);
/* Turns --rpc into device sections. */
spk_status options_add_workers(options *parsed, spk_error *error);
void options_print_help(unsigned command, FILE *out);

/* These leave the result as it is when the flag is absent. */
spk_status option_integer(const options *parsed, option which, int64_t least, int64_t most,
                          int64_t *value, spk_error *error);

typedef struct number_list {
    uint32_t items[MAX_LIST];
    size_t count;
} number_list;

spk_status option_list(const options *parsed, option which, int64_t least, int64_t most,
                       number_list *list, spk_error *error);

#endif
