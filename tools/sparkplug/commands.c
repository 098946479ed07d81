/* The table of commands, from which help, the man page and completion are made. */
#include "tools/sparkplug/commands.h"

#include "loader/base/array.h"

static const command commands[] = {
    {"run", COMMAND_RUN, command_run, "-m MODEL -p TEXT", "Stream a reply to one prompt"},
    {"chat", COMMAND_CHAT, command_chat, "-m MODEL", "Hold a conversation in the terminal"},
    {"serve", COMMAND_SERVE, command_serve, "-m MODEL --port N",
     "Answer OpenAI-compatible requests over HTTP"},
    {"embed", COMMAND_EMBED, command_embed, "-m MODEL -f FILE", "Print a vector for each line"},
    {"rerank", COMMAND_RERANK, command_rerank, "-m MODEL --query TEXT -f FILE",
     "Order a file's lines by their relevance to a query"},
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
    {"report", COMMAND_REPORT, command_report, "[--rpc HOST:PORT]",
     "Check and time this machine, for a report to paste into a bug"},
    {"probe", 0, NULL, "", "Describe this machine, and give a verdict on every plugin"},
};

const command *command_at(size_t index) {
    return index < SPK_COUNT(commands) ? &commands[index] : NULL;
}
