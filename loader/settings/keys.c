/* The one table of settings keys. docs/settings.md is tested against it. */
#include "loader/settings/keys.h"

#include "loader/base/array.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define RANGE(from, to) .least = (from), .most = (double)(to)

static const spk_key keys[] = {
    {"model.path", SPK_KEY_MODEL,
     .help = "A GGUF file, a checkpoint folder, or hf:owner/repo[:quant]"},
    {"model.context", SPK_KEY_TOKENS, "0",
     "Tokens in the pool that all streams share; 0 is the model's context, if that fits",
     RANGE(0, 1 << 24)},
    {"model.chunk", SPK_KEY_TOKENS, "0",
     "Prompt tokens in one step, in multiples of 64 from 128 up; 0 suits the devices",
     RANGE(0, 8192)},
    {"model.kv", SPK_KEY_CHOICE, "f16", "How keys and values are cached", .choices = "f16 int8"},
    {"model.quant", SPK_KEY_CHOICE, .help = "Quantize float weights while loading",
     .choices = "q8_0 q4_k_m"},
    {"model.pooling", SPK_KEY_CHOICE,
     .help = "How a text gives a vector or a score, in place of the model's own way",
     .choices = "none mean cls last rank"},
    {"model.vision", SPK_KEY_SWITCH, "on", .help = "Load the model's vision tower, if it has one"},
    {"model.mmproj", SPK_KEY_MODEL,
     .help = "The vision tower of a GGUF model; hf: finds it by itself"},
    {"model.image_tokens", SPK_KEY_TOKENS, "0",
     "The most tokens for one picture; 0 is the model's usual", RANGE(0, 16000)},
    {"model.chat_template_file", SPK_KEY_PATH,
     .help = "A Jinja chat template to use instead of the model's"},
    {"model.chat_template", SPK_KEY_TEXT,
     .help = "Such a template itself, or a name, as in chatml"},
    {"model.rope_scaling", SPK_KEY_CHOICE, .help = "Scale RoPE this way, whatever the model states",
     .choices = "none linear yarn"},
    {"model.rope_scale", SPK_KEY_NUMBER, "0",
     "The factor by which that lengthens the context; 0 is the model's", RANGE(0, 4096)},
    {"model.yarn_context", SPK_KEY_TOKENS, "0",
     "The context that is lengthened; 0 is the one that the model was trained with",
     RANGE(0, 1 << 24)},
    {"model.rope_base", SPK_KEY_NUMBER, "0", "RoPE's base frequency; 0 is the model's",
     RANGE(0, 1e12)},
    {"model.offline", SPK_KEY_SWITCH, "off", .help = "Take hf: models only from the cache"},
    {"model.mmap_experts", SPK_KEY_CHOICE, "auto",
     "Leave experts in the file, and read them on demand; auto does if they do not fit",
     .choices = "auto on off"},
    {"model.parallel", SPK_KEY_INTEGER, "1", "Streams that generate at once", RANGE(1, 256)},
    {"model.prefix_cache", SPK_KEY_SWITCH, "on",
     .help = "Reuse the part of a prompt that was computed before"},
    {"model.prefix_cache_path", SPK_KEY_PATH,
     .help = "A private folder in which the prefix cache outlasts eviction and restarts"},
    {"model.prefix_cache_size", SPK_KEY_SIZE, "34359738368", "The most to keep in that folder",
     RANGE(1 << 20, INT64_MAX)},
    {"model.snapshot_memory", SPK_KEY_SIZE,
     .help =
         "Memory for a hybrid model's snapshots in the prefix cache; unset, it suits the devices",
     RANGE(1 << 20, INT64_MAX)},

    {"speculation.draft", SPK_KEY_CHOICE, "auto",
     "Tokens to draft in each step; unset, drafts take only memory that is spare",
     .choices = "off auto 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15"},
    {"speculation.source", SPK_KEY_CHOICE, "auto", "What makes the drafts",
     .choices = "auto mtp model ngram eagle3 dflash dflash2"},
    {"speculation.model", SPK_KEY_MODEL,
     .help = "A small model with the same vocabulary, or an MTP, EAGLE-3 or DFlash drafter"},
    {"speculation.vocabulary", SPK_KEY_TOKENS,
     .help = "Draft among this many tokens of the vocabulary, or with 0 all; unset, it follows the "
             "text",
     RANGE(0, 1 << 24)},

    {"sampling.temperature", SPK_KEY_NUMBER, "0.8", "0 always takes the likeliest token",
     RANGE(0, 100)},
    {"sampling.top_k", SPK_KEY_INTEGER, "40",
     "Keep this many tokens; 0 keeps all, and is the default beside a temperature or top-p",
     RANGE(0, 1 << 24)},
    {"sampling.top_p", SPK_KEY_NUMBER, "0.95", "Keep the likeliest tokens that add up to this",
     RANGE(0, 1)},
    {"sampling.min_p", SPK_KEY_NUMBER, "0.05",
     "Drop tokens below this part of the top probability; 0 beside a temperature or top-p",
     RANGE(0, 1)},
    {"sampling.presence_penalty", SPK_KEY_NUMBER, "0",
     "Taken from the logit of a token that has appeared", RANGE(-2, 2)},
    {"sampling.frequency_penalty", SPK_KEY_NUMBER, "0",
     "Taken from a token's logit for each time that it has appeared", RANGE(-2, 2)},
    {"sampling.repetition_penalty", SPK_KEY_NUMBER, "1",
     "Divides the logit of a token that is in the prompt or the reply", RANGE(0.01, 100)},
    {"sampling.repeat_last_n", SPK_KEY_INTEGER, "-1",
     "That penalty looks at the last so many tokens; -1 is all", RANGE(-1, 1 << 24)},
    {"sampling.seed", SPK_KEY_INTEGER, "-1", "-1 draws a new one for each run",
     RANGE(-1, INT64_MAX)},

    {"reasoning.mode", SPK_KEY_CHOICE, "auto",
     "Whether the model reasons before it answers; auto leaves that to its template",
     .choices = "auto on off"},
    {"reasoning.effort", SPK_KEY_CHOICE, "default", "How much it reasons",
     .choices = "default none minimal low medium high xhigh max"},
    {"reasoning.budget", SPK_KEY_INTEGER, "-1",
     "Tokens after which reasoning is ended; -1 is no limit", RANGE(-1, INT32_MAX)},
    {"reasoning.budget_message", SPK_KEY_TEXT,
     .help = "Words that are added to reasoning which that budget ends"},
    {"reasoning.preserve", SPK_KEY_SWITCH,
     .help = "Have the template keep the reasoning of earlier turns, if it can"},

    {"server.host", SPK_KEY_TEXT, "127.0.0.1", .help = "The address to listen on"},
    {"server.port", SPK_KEY_INTEGER, "8080", "0 takes any free port", RANGE(0, 65535)},
    {"server.api_key", SPK_KEY_TEXT, .help = "The key that clients must send"},
    {"server.api_key_file", SPK_KEY_PATH, .help = "A file with one such key on each line"},
    {"server.alias", SPK_KEY_TEXT, .help = "The model's name, as clients see it"},
    {"server.queue", SPK_KEY_INTEGER, "64", "Requests that may wait for a slot", RANGE(0, 4096)},
    {"server.max_body", SPK_KEY_SIZE, "16777216", "The largest request", RANGE(1 << 20, 1 << 30)},
    {"server.keep_alive", SPK_KEY_NUMBER, "10",
     "Seconds of silence after which a stream gets a comment", RANGE(1, 60)},
    {"server.drain", SPK_KEY_INTEGER, "60",
     "Seconds that requests in flight get to finish after SIGTERM", RANGE(0, 86400)},
    {"server.origins", SPK_KEY_WORDS,
     .help = "Origins whose web pages may call the server; * is all"},
    {"server.allowed_hosts", SPK_KEY_WORDS,
     .help = "Names besides localhost under which a keyless loopback server answers; * is all"},
    {"server.ignore", SPK_KEY_WORDS, .help = "Request parameters to drop instead of refusing"},
    {"server.page", SPK_KEY_SWITCH, "on", .help = "Serve the chat page at /"},
    {"server.store", SPK_KEY_SIZE, "134217728",
     "Memory for responses that a later request may go on from", RANGE(0, 1LL << 36)},
    {"server.prefill_assistant", SPK_KEY_SWITCH, "on",
     .help = "Continue a last message that is the assistant's"},
    {"server.reasoning_format", SPK_KEY_CHOICE, "auto",
     "Where chat completions have the reasoning; none leaves it in the content",
     .choices = "auto deepseek deepseek-legacy none"},

    {"plugins.path", SPK_KEY_FOLDERS, .help = "Folders that are searched first for plugins"},
    {"plugins.use", SPK_KEY_PLUGIN,
     .help = "Run on one device of this plugin, instead of the configured devices"},
    {"plugins.threads", SPK_KEY_INTEGER, "0",
     "Threads for each plugin that has the option; 0 leaves it to the plugin", RANGE(0, 1024)},

    {"device.NAME.plugin", SPK_KEY_PLUGIN, .help = "The plugin that runs this device"},
    {"device.NAME.fallback", SPK_KEY_PLUGIN,
     .help = "Taken, with a warning, if that plugin cannot be used"},
    {"device.NAME.index", SPK_KEY_INTEGER, "0", "Which of the plugin's devices", RANGE(0, 1023)},
    {"device.NAME.memory", SPK_KEY_SIZE, .help = "The most memory to use on this device",
     RANGE(1 << 20, INT64_MAX)},
    {"device.NAME.isolate", SPK_KEY_SWITCH, "off",
     .help = "Run the plugin in a child process, so that its crash is only an error"},

    {"placement.devices", SPK_KEY_NAMES,
     .help = "The devices to use, in the order of the layers; by default, every section"},
    {"placement.split", SPK_KEY_CHOICE, "auto", "How the model is divided among the devices",
     .choices = "auto none layer tensor"},
    {"placement.collective", SPK_KEY_CHOICE, "auto",
     "How a tensor split adds up; auto takes nccl for three or more unencrypted CUDA ranks",
     .choices = "auto transport nccl"},
    {"placement.sums", SPK_KEY_CHOICE, "auto",
     "What the ranks of a tensor split send of a prompt; auto takes bf16 if all are GPUs",
     .choices = "auto f32 bf16"},
    {"placement.shares", SPK_KEY_SHARES, .help = "Each device's part of the model, in proportion"},

    {"worker.listen", SPK_KEY_TEXT, "127.0.0.1:50052",
     .help = "Where a worker listens; rdma:// before it insists on RDMA"},
    {"worker.key_file", SPK_KEY_PATH,
     .help = "The key that its clients must prove; needed beyond loopback"},
    {"worker.encrypt", SPK_KEY_SWITCH, "on",
     .help = "Encrypt keyed links; off, for a direct cable, counts only if the client has it too"},
    {"worker.cache", SPK_KEY_SIZE,
     .help = "Keep up to this much of the weights that are sent, on disk",
     RANGE(1 << 20, INT64_MAX)},
    {"worker.cache_path", SPK_KEY_PATH,
     .help = "The folder for that; by default sparkplug/weights in the user's cache"},
};

const spk_key *spk_key_at(size_t index) {
    return index < SPK_COUNT(keys) ? &keys[index] : NULL;
}

const char *spk_key_of_device(const char *name) {
    const char *last = strrchr(name, '.');
    bool is_device = strncmp(name, "device.", strlen("device.")) == 0;
    return is_device && last > name + strlen("device.") ? last + 1 : NULL;
}

spk_word spk_device_of_key(const char *name) {
    const char *start = name + strlen("device.");
    spk_word device;
    snprintf(device.text, sizeof device.text, "%.*s", (int)(strrchr(name, '.') - start), start);
    return device;
}

const spk_key *spk_key_named(const char *name) {
    const char *wanted = spk_key_of_device(name);
    for (size_t index = 0; index < SPK_COUNT(keys); index++) {
        const char *own = spk_key_of_device(keys[index].name);
        if (wanted && own ? strcmp(wanted, own) == 0 : strcmp(name, keys[index].name) == 0) {
            return &keys[index];
        }
    }
    return NULL;
}
