/* Every flag, with llama.cpp's spellings beside ours. */
#include "tools/sparkplug/flags.h"

#include "loader/base/array.h"
#include "loader/base/words.h"

#define TALKING (COMMAND_RUN | COMMAND_CHAT)
#define REPLYING (TALKING | COMMAND_SERVE)
#define SAMPLING (REPLYING | COMMAND_BENCH)
#define DRAFTING (SAMPLING | COMMAND_VERIFY | COMMAND_PLAN)
#define POOLING (COMMAND_EMBED | COMMAND_RERANK)
#define LOADING (DRAFTING | POOLING | COMMAND_PERPLEXITY)
#define ALL (LOADING | COMMAND_TOKENIZE)
#define MODELLESS (COMMAND_WORKER | COMMAND_REPORT)
#define PROMPTED (COMMAND_RUN | COMMAND_VERIFY)
#define SEEING (COMMAND_RUN | COMMAND_SERVE | COMMAND_PLAN)

#define SETTING(names, argument, commands, setting)                                                \
    { (names), (argument), (commands), .key = (setting) }
#define OPTION(names, argument, commands, option, text)                                            \
    { (names), (argument), (commands), .which = (option), .help = (text) }

static const flag flags[] = {
    SETTING("-m --model", "MODEL", ALL, "model.path"),
    {"-hf -hfr --hf-repo", "OWNER/REPO[:QUANT]", ALL, .key = "model.path",
     .prefix = "hf:", .help = "The same as -m hf:..."},
    OPTION("-p --prompt", "TEXT", PROMPTED | COMMAND_TOKENIZE, OPTION_PROMPT, "The prompt"),
    OPTION("-f --file", "FILE", PROMPTED | COMMAND_TOKENIZE | COMMAND_PERPLEXITY, OPTION_FILE,
           "Read the text from a file; - is standard input"),
    OPTION("--image", "FILE", COMMAND_RUN, OPTION_IMAGE,
           "A picture before the prompt: PNG, JPEG or WebP; may be repeated"),
    OPTION("--prompt-tokens", "IDS", PROMPTED, OPTION_PROMPT_TOKENS,
           "The prompt as token ids, with commas between"),
    OPTION("--system -sys --system-prompt", "TEXT", TALKING, OPTION_SYSTEM, "The system message"),
    OPTION("--raw -no-cnv --no-conversation", NULL, COMMAND_RUN, OPTION_RAW,
           "Go on from the prompt as it is, without the chat format"),
    SETTING("--chat-template-file", "FILE", REPLYING, "model.chat_template_file"),
    SETTING("--chat-template", "JINJA", REPLYING, "model.chat_template"),
    OPTION("--chat-template-kwargs", "JSON", REPLYING, OPTION_TEMPLATE_ARGUMENTS,
           "Variables for the template, as in {\"enable_thinking\": false}"),
    SETTING("--reasoning -rea", "on|off|auto", REPLYING, "reasoning.mode"),
    SETTING("--reasoning-effort", "LEVEL", REPLYING, "reasoning.effort"),
    SETTING("--reasoning-budget", "N", REPLYING, "reasoning.budget"),
    SETTING("--reasoning-budget-message", "TEXT", REPLYING, "reasoning.budget_message"),
    {"--reasoning-preserve", NULL, REPLYING, .key = "reasoning.preserve", .prefix = "on"},
    {"--no-reasoning-preserve", NULL, REPLYING, .key = "reasoning.preserve", .prefix = "off",
     .help = "Have the template leave it out"},
    SETTING("--reasoning-format", "FORMAT", COMMAND_SERVE, "server.reasoning_format"),
    {"--no-prefill-assistant", NULL, COMMAND_SERVE, .key = "server.prefill_assistant",
     .prefix = "off", .help = "Answer a last message of the assistant's with a new one"},
    OPTION("-n --n-predict --predict", "N", REPLYING, OPTION_PREDICT,
           "The most tokens in a reply; -1, the default, is no limit"),
    OPTION("-n --n-predict --predict", "N", COMMAND_VERIFY, OPTION_PREDICT,
           "Tokens to generate in each check of speculation (64)"),
    OPTION("--length", "N", COMMAND_VERIFY, OPTION_DEPTH,
           "Tokens to hold to the reference (280 more than any sliding window)"),
    OPTION("--ignore-eos", NULL, TALKING, OPTION_IGNORE_END, "The end token does not stop the run"),
    OPTION("--stop -r --reverse-prompt", "TEXT", TALKING, OPTION_STOP,
           "End the reply before this text; may be repeated"),
    OPTION("--json-schema -j --json-schema-file -jf", "FILE", TALKING, OPTION_SCHEMA,
           "Answer in JSON that satisfies this schema, which may also be given itself"),
    OPTION("--regex", "TEXT", TALKING, OPTION_REGEX, "The whole answer matches this pattern"),
    OPTION("--choice", "TEXT,...", TALKING, OPTION_CHOICE, "The answer is one of these"),
    OPTION("--grammar", "TEXT", TALKING, OPTION_GRAMMAR, "The answer follows this GBNF grammar"),
    OPTION("--grammar-file", "FILE", TALKING, OPTION_GRAMMAR_FILE, "The same, from a file"),
    OPTION("--logprobs", "N", COMMAND_RUN, OPTION_LOGPROBS,
           "With --json, the N likeliest tokens at each step"),

    OPTION("-p --prompt", "TEXT", POOLING, OPTION_PROMPT, "One text"),
    OPTION("-f --file", "FILE", POOLING, OPTION_FILE, "A text on each line; - is standard input"),
    OPTION("--query", "TEXT", COMMAND_RERANK, OPTION_QUERY, "What the texts are to answer"),
    OPTION("--instruction", "TEXT", COMMAND_RERANK, OPTION_INSTRUCTION,
           "What relevance means, for Qwen3-Reranker"),
    OPTION("--top-n", "N", COMMAND_RERANK, OPTION_TOP_N, "Print only the N best"),
    OPTION("--dimensions", "N", COMMAND_EMBED, OPTION_DIMENSIONS,
           "Keep a vector's first N numbers"),
    OPTION("--truncate", NULL, POOLING, OPTION_TRUNCATE, "Cut a text that is too long"),
    SETTING("--pooling", "none|mean|cls|last|rank", LOADING & ~(unsigned)COMMAND_RERANK,
            "model.pooling"),
    {"--reranking --rerank", NULL, COMMAND_SERVE, .key = "model.pooling", .prefix = "rank",
     .help = "The same as --pooling rank"},

    SETTING("--host", "ADDRESS", COMMAND_SERVE, "server.host"),
    SETTING("--port", "N", COMMAND_SERVE, "server.port"),
    /* Not settings, as either overrides both keys of the file. */
    OPTION("--api-key", "KEY", COMMAND_SERVE, OPTION_API_KEY,
           "A key that clients may send; repeat it, or put commas between"),
    OPTION("--api-key-file", "FILE", COMMAND_SERVE, OPTION_API_KEY_FILE,
           "A file with one such key on each line"),
    {"--no-webui --no-ui", NULL, COMMAND_SERVE, .key = "server.page", .prefix = "off",
     .help = "Do not serve the chat page"},
    SETTING("--alias -a", "NAME", COMMAND_SERVE, "server.alias"),
    {"--parallel -np", "N", COMMAND_SERVE, .key = "model.parallel",
     .help = "Streams that generate at once (4)"},

    OPTION("-p --n-prompt", "LIST", COMMAND_BENCH, OPTION_PROMPT, "Prompt lengths (512)"),
    OPTION("-n --n-gen", "LIST", COMMAND_BENCH, OPTION_PREDICT, "Tokens to generate (128)"),
    OPTION("-d --n-depth", "LIST", COMMAND_BENCH, OPTION_DEPTH,
           "Tokens already in the context (0)"),
    OPTION("--parallel -np", "LIST", COMMAND_BENCH, OPTION_STREAMS, "Streams that run at once (1)"),
    OPTION("-t --threads", "LIST", COMMAND_BENCH, OPTION_THREADS, "CPU thread counts"),
    OPTION("-r --repetitions", "N", COMMAND_BENCH, OPTION_REPEATS, "Timed runs of each test (5)"),
    OPTION("--no-warmup", NULL, COMMAND_BENCH, OPTION_NO_WARMUP, "Skip the untimed first run"),
    OPTION("--seconds", "N", COMMAND_REPORT, OPTION_SECONDS,
           "Leave out the models that would take it past this time (300)"),
    OPTION("--chunks", "N", COMMAND_PERPLEXITY, OPTION_CHUNKS, "Score only the first N chunks"),

    {"-c --ctx-size --context", "N", COMMAND_PERPLEXITY, .key = "model.context",
     .help = "Tokens in a chunk (512)"},
    SETTING("-c --ctx-size --context", "N", DRAFTING | POOLING, "model.context"),
    SETTING("--rope-scaling", "none|linear|yarn", LOADING, "model.rope_scaling"),
    SETTING("--rope-scale", "X", LOADING, "model.rope_scale"),
    SETTING("--yarn-orig-ctx", "N", LOADING, "model.yarn_context"),
    SETTING("--rope-freq-base", "X", LOADING, "model.rope_base"),
    SETTING("--quant", "q8_0|q4_k_m", LOADING, "model.quant"),
    SETTING("--kv -ctk -ctv --cache-type-k --cache-type-v", "f16|int8", LOADING, "model.kv"),
    SETTING("--parallel -np", "N", LOADING & ~(unsigned)(COMMAND_BENCH | COMMAND_SERVE),
            "model.parallel"),
    SETTING("--mmproj -mm", "FILE", SEEING, "model.mmproj"),
    {"--no-mmproj", NULL, SEEING, .key = "model.vision", .prefix = "off",
     .help = "Do not load the model's vision tower"},
    SETTING("--image-max-tokens", "N", SEEING, "model.image_tokens"),
    {"--mmap-experts", NULL, LOADING, .key = "model.mmap_experts", .prefix = "on"},
    {"--offline", NULL, ALL, .key = "model.offline", .prefix = "on"},

    SETTING("--temp --temperature", "T", SAMPLING, "sampling.temperature"),
    SETTING("--top-k", "K", SAMPLING, "sampling.top_k"),
    SETTING("--top-p", "P", SAMPLING, "sampling.top_p"),
    SETTING("--min-p", "P", SAMPLING, "sampling.min_p"),
    SETTING("--presence-penalty", "X", SAMPLING, "sampling.presence_penalty"),
    SETTING("--frequency-penalty", "X", SAMPLING, "sampling.frequency_penalty"),
    SETTING("--repetition-penalty", "X", SAMPLING, "sampling.repetition_penalty"),
    {"--repeat-penalty", "X", SAMPLING, OPTION_REPEAT_PENALTY, "sampling.repetition_penalty",
     .help = "The same, but by default over the last 64 tokens, as in llama.cpp"},
    SETTING("--repeat-last-n", "N", SAMPLING, "sampling.repeat_last_n"),
    SETTING("--seed -s", "N", SAMPLING, "sampling.seed"),

    SETTING("--draft --draft-max --spec-draft-n-max", "K|auto", DRAFTING, "speculation.draft"),
    SETTING("--draft-source", "mtp|model|ngram|eagle3|dflash|dflash2", DRAFTING,
            "speculation.source"),
    OPTION("--spec-type", "TYPE", DRAFTING, OPTION_DRAFT_TYPE,
           "The same by llama.cpp's names, such as draft-mtp; it turns drafts on"),
    SETTING("--draft-model -md --model-draft", "MODEL", DRAFTING, "speculation.model"),
    SETTING("--draft-vocabulary", "N", DRAFTING, "speculation.vocabulary"),

    SETTING("--listen", "HOST:PORT", COMMAND_WORKER, "worker.listen"),
    SETTING("--key-file", "FILE", COMMAND_WORKER, "worker.key_file"),
    {"-m --model", "MODEL", COMMAND_WORKER, .key = "model.path",
     .help = "This machine's copy of the model, so that it need not be sent"},
    SETTING("--cache", "SIZE", COMMAND_WORKER, "worker.cache"),
    OPTION("--attached", NULL, COMMAND_WORKER, OPTION_ATTACHED,
           "For a parent process: answer on standard output, and end with standard input"),
    OPTION("--key-file", "FILE", COMMAND_KEYGEN, OPTION_KEY_FILE,
           "Where to write it (~/.config/sparkplug/key)"),
    OPTION("--rpc", "HOST:PORT,...", LOADING | COMMAND_REPORT, OPTION_WORKERS,
           "Workers beside the local device, named rpc1, rpc2...; rdma:// before one uses RDMA"),
    OPTION("--key-file", "FILE", LOADING | COMMAND_REPORT, OPTION_KEY_FILE,
           "The key of those workers"),

    SETTING("--plugin", "NAME|PATH", LOADING | MODELLESS, "plugins.use"),
    SETTING("-t --threads", "N", (LOADING | MODELLESS) & ~(unsigned)COMMAND_BENCH,
            "plugins.threads"),
    SETTING("--split -sm --split-mode", "auto|layer|tensor", LOADING, "placement.split"),
    SETTING("--chunk -ub --ubatch-size", "N", LOADING, "model.chunk"),
    OPTION("--as-host", "gb10|FILE", COMMAND_PLAN, OPTION_HOST,
           "Plan for this machine instead; once for each node"),
    OPTION("--shares -ts --tensor-split", "NAME:N,...", LOADING, OPTION_SHARES,
           "Each device's part of the model, in proportion"),
    OPTION("--config", "FILE", ALL | MODELLESS, OPTION_CONFIG, "The settings file"),
    OPTION("--set", "SECTION.KEY=VALUE", ALL | MODELLESS, OPTION_SET,
           "Any setting; may be repeated"),
    OPTION("--json", NULL, ALL & ~(unsigned)(COMMAND_CHAT | COMMAND_SERVE), OPTION_JSON,
           "Give the result as JSON"),
    OPTION("-v --verbose", NULL, ALL | MODELLESS, OPTION_VERBOSE, "Also tell the details"),
    OPTION("-h --help", NULL, ALL | MODELLESS | COMMAND_KEYGEN, OPTION_HELP, "Show this"),

    /* Their help is the reason why they do nothing. */
    OPTION("-ngl --n-gpu-layers --gpu-layers -ngld", "N", ALL, OPTION_IGNORED,
           "the whole model runs on the chosen devices"),
    OPTION("-fa --flash-attn", "[on off auto 0 1]", ALL, OPTION_IGNORED,
           "attention is always fused"),
    OPTION("--prefill-assistant", NULL, COMMAND_SERVE, OPTION_IGNORED, "that is the default"),
    OPTION("--draft-min --spec-draft-n-min --draft-p-min --spec-draft-p-min", "X", DRAFTING,
           OPTION_IGNORED, "--draft auto finds how many drafts pay"),
    OPTION("--embedding --embeddings", NULL, COMMAND_SERVE, OPTION_IGNORED,
           "the model's files, or else --pooling, say that it embeds"),
    OPTION("--metrics", NULL, COMMAND_SERVE, OPTION_IGNORED, "/metrics is always served"),
    OPTION("-cb --cont-batching", NULL, COMMAND_SERVE, OPTION_IGNORED, "batching is always on"),
    OPTION("--jinja", NULL, ALL, OPTION_IGNORED, "the model's own template is always used"),
    OPTION("--no-mmap --mlock", NULL, ALL, OPTION_IGNORED, "weights are always read into memory"),
    OPTION("-b --batch-size", "N", ALL, OPTION_IGNORED, "--chunk alone cuts prompts"),
    OPTION("--no-context-shift", NULL, ALL, OPTION_IGNORED, "a reply always ends with the context"),
    OPTION("--color -co", "[on off auto]", TALKING, OPTION_IGNORED, "replies are plain text"),
    OPTION("-cnv --conversation -st --single-turn -i --interactive", NULL, TALKING, OPTION_IGNORED,
           "`run` answers once, and `chat` goes on"),
    OPTION("--no-display-prompt --no-warmup", NULL, TALKING, OPTION_IGNORED, "that is always so"),
    OPTION("--repeat-penalty", "X", ALL & ~(unsigned)SAMPLING, OPTION_IGNORED,
           "this command uses no penalty"),
};

const flag *flag_at(size_t index) {
    return index < SPK_COUNT(flags) ? &flags[index] : NULL;
}

const flag *flag_find(unsigned command, const char *name) {
    const flag *row = NULL;
    for (size_t i = 0; (row = flag_at(i)); i++) {
        if ((row->commands & command) && spk_words_have(row->names, name)) {
            break;
        }
    }
    return row;
}

const char *flag_help(const flag *row) {
    return row->help ? row->help : spk_key_named(row->key)->help;
}

const char *flag_preset(const flag *row) {
    return row->help || !row->argument ? NULL : spk_key_named(row->key)->preset;
}
