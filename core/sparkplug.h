/* libsparkplug: runs a language model on whatever devices the settings name.
 *
 * A call that can fail returns a status and fills the caller's spk_error; the library never aborts,
 * exits or prints. An engine and its streams are used by one thread at a time, except where a
 * function says otherwise. Structs begin with their size and only ever grow at the end: zero one,
 * and set `size`, before passing it in or having it filled. A request that sets a field or a flag
 * of a later version is SPK_ERROR_UNSUPPORTED. */
#ifndef SPARKPLUG_H
#define SPARKPLUG_H

#include <sparkplug/error.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char *spk_version(void);

/* Settings: the keys of sparkplug.ini. */

typedef struct spk_settings spk_settings;

spk_status spk_settings_create(spk_settings **settings, spk_error *error);
void spk_settings_destroy(spk_settings *settings);
/* NULL reads the user's own file, if there is one. */
spk_status spk_settings_read(spk_settings *settings, const char *path, spk_error *error);
/* `key` is "section.key", as in "model.path". It overrides the file. */
spk_status spk_settings_set(spk_settings *settings, const char *key, const char *value,
                            spk_error *error);

/* Engines: one model, loaded. */

typedef struct spk_engine spk_engine;

/* Either function may be NULL. `log` may be called from the threads of a device or the cache. */
typedef struct spk_callbacks {
    uint32_t size;
    uint32_t reserved;
    void *context;
    /* Levels: 0 error, 1 warning, 2 notice, 3 detail. */
    void (*log)(void *context, uint32_t level, const char *line);
    /* Downloading and loading. A task ends with done == total; a result other than 0 cancels. */
    int (*progress)(void *context, const char *task, uint64_t done, uint64_t total);
} spk_callbacks;

/* It keeps no pointer to the settings. `callbacks` may be NULL. */
spk_status spk_engine_open(const spk_settings *settings, const spk_callbacks *callbacks,
                           spk_engine **engine, spk_error *error);
/* Also closes the streams that are still open. */
void spk_engine_close(spk_engine *engine);

/* What a model is for. It does nothing else. */
enum {
    SPK_TASK_GENERATE = 0,
    SPK_TASK_EMBED = 1,
    SPK_TASK_RERANK = 2,
};

/* Its pointers last as long as the engine. */
typedef struct spk_engine_info {
    uint32_t size;
    uint32_t context; /* the most tokens in one stream */
    uint32_t vocabulary;
    uint32_t parallel; /* streams that run at once; more wait their turn */
    uint32_t has_chat_format;
    uint32_t device_count;
    const char *const *devices;
    const char *architecture;
    const char *draft_source; /* as speculation.source names it; NULL without speculation */
    uint32_t task;
    uint32_t dimensions; /* of a vector */
    uint32_t takes_pictures;
    uint32_t reserved;
} spk_engine_info;

void spk_engine_describe(const spk_engine *engine, spk_engine_info *info);

/* Text to tokens. Any thread may call these, at any time. Free the ids with spk_tokens_free. */

enum {
    SPK_TOKENIZE_ADD_BOS = 1, /* begin with BOS, once, if the model expects it */
    SPK_TOKENIZE_LITERAL = 2, /* control strings stay text */
    SPK_TOKENIZE_CHAT = 4,    /* for spk_tokenize_pictures alone: the text is a conversation */
};

spk_status spk_tokenize(const spk_engine *engine, const char *text, size_t length, uint32_t flags,
                        int32_t **ids, size_t *count, spk_error *error);
/* A conversation in the model's chat format, ready for its reply. `json` is shaped as OpenAI's
 * request: {"messages": [...]}, and optionally "tools", "reasoning_effort" and
 * "chat_template_kwargs". Control strings inside it stay text. */
spk_status spk_tokenize_chat(const spk_engine *engine, const char *json, size_t length,
                             int32_t **ids, size_t *count, spk_error *error);
void spk_tokens_free(int32_t *ids);

/* Prompts with pictures. Any thread may call these, at any time. */

typedef struct spk_pictures spk_pictures;

/* The content of a PNG, JPEG or WebP file. Its layout is final, so lists of it are plain arrays. */
typedef struct spk_picture_file {
    const void *bytes;
    size_t length;
} spk_picture_file;

/* A conversation's messages may have the parts {"type": "image_url", "image_url": {"url": URL}},
 * where that is a data: URL, and {"type": "image"}, which takes the next of the files. In other
 * text, each of the model's own placeholders, such as <image>, takes the next. */
typedef struct spk_prompt_text {
    uint32_t size;
    uint32_t flags; /* SPK_TOKENIZE_CHAT, or those of spk_tokenize */
    const char *text;
    size_t length;
    const spk_picture_file *files;
    size_t file_count;
} spk_prompt_text;

/* Gives the prompt's tokens, with those of its pictures among them, and what a request needs beside
 * them; that is NULL without pictures. It keeps no pointer into the prompt. A picture that cannot
 * be read is SPK_ERROR_ARGUMENT, and one that is too large SPK_ERROR_LIMIT. */
spk_status spk_tokenize_pictures(const spk_engine *engine, const spk_prompt_text *prompt,
                                 int32_t **ids, size_t *count, spk_pictures **pictures,
                                 spk_error *error);
/* Streams that have them go on. NULL is fine, and so is an engine that has been closed. */
void spk_pictures_destroy(spk_pictures *pictures);

/* Constraints: what a reply must look like. Any thread may call these, at any time. */

typedef struct spk_constraint spk_constraint;

/* `json` is shaped as OpenAI's request, with one of "response_format", "json_schema", "regex",
 * "choice" and "grammar". For a chat, give all that spk_tokenize_chat is given: reasoning then
 * stays free, and strict tools, "tool_choice" and "parallel_tool_calls" hold too. If nothing is
 * constrained, the result is NULL. What cannot be enforced is SPK_ERROR_UNSUPPORTED. */
spk_status spk_constraint_create(const spk_engine *engine, const char *json, size_t length,
                                 spk_constraint **constraint, spk_error *error);
/* Streams that have it go on. NULL is fine, and so is an engine that has been closed. */
void spk_constraint_destroy(spk_constraint *constraint);

/* Streams: one prompt and its reply. The same request gives the same tokens, whatever else runs. */

typedef struct spk_stream spk_stream;

enum {
    SPK_REQUEST_IGNORE_END = 1, /* an end token does not stop the stream */
    SPK_REQUEST_NO_CACHE = 2,   /* neither use the prefix cache nor add to it */
    SPK_REQUEST_LOGPROBS = 4,   /* give each token's log-probability, and `top_logprobs` others */
    SPK_REQUEST_PROMPT_LOGPROBS = 8, /* those of the prompt's tokens too; implies the last two */
};

#define SPK_MAX_TOP_LOGPROBS 64

typedef struct spk_request {
    uint32_t size;
    uint32_t flags;
    const int32_t *prompt;
    size_t prompt_count;
    int64_t max_tokens; /* negative: until an end token, or the end of the context */
    int64_t seed;       /* negative: a random one */
    float temperature;  /* 0 takes the likeliest token */
    float top_p;
    float min_p;
    uint32_t top_k; /* 0: no limit */
    float presence_penalty;
    float frequency_penalty;
    uint32_t top_logprobs;
    uint32_t max_draft;       /* at most the engine's own; 0 decodes plainly */
    const char *const *stops; /* strings that end the reply, and are not part of it */
    size_t stop_count;
    const int32_t *bias_ids; /* tokens whose logits get `bias_values` added */
    const float *bias_values;
    size_t bias_count;
    float
        repetition_penalty;  /* divides the logits of tokens in the prompt and the reply; 1: none */
    int32_t repeat_last_n;   /* of those tokens, the last so many count; negative: all */
    const int32_t *stop_ids; /* up to 64 more tokens that end the reply, and add no text */
    size_t stop_id_count;
    uint32_t min_tokens; /* before so many, neither a token nor a stop string ends the reply */
    uint32_t reserved;
    spk_constraint *constraint; /* of this engine, or NULL; many streams may share one */
    /* Only requests with the same text here share prefixes in the cache. NULL is "". */
    const char *cache_salt;
    spk_pictures *pictures; /* that came with the prompt, or NULL; many streams may share them */
} spk_request;

/* Fills in all but the prompt: from the engine's settings, and else from the model's own. */
void spk_request_defaults(const spk_engine *engine, spk_request *request);

/* It keeps no pointer into the request, and computes nothing yet. */
spk_status spk_stream_open(spk_engine *engine, const spk_request *request, spk_stream **stream,
                           spk_error *error);
/* At any point: its place is free at once. */
void spk_stream_close(spk_stream *stream);

/* Advances all open streams: the prompts by their share of the time, and every reply by one step.
 * If it fails, every stream that was not finished has failed. */
spk_status spk_engine_step(spk_engine *engine, spk_error *error);

/* Its pointers last until the next step, or the stream's closing. */
typedef struct spk_token {
    uint32_t size;
    int32_t id;
    /* What this token adds to the reply: whole UTF-8 characters, not terminated, and often held
     * back for a later token. Control tokens add nothing. */
    const char *text;
    size_t text_length;
    float logprob; /* these four are after biases and penalties, and before sampling */
    uint32_t top_count;
    const int32_t *top_ids;
    const float *top_logprobs;
} spk_token;

/* Gives 1 and the next token that has not been taken, or 0 if none is ready. */
int spk_stream_take(spk_stream *stream, spk_token *token);
/* With SPK_REQUEST_PROMPT_LOGPROBS, the same for the prompt's tokens from its second on. They have
 * no text, and no bias or penalty applies to them. */
int spk_stream_take_prompt(spk_stream *stream, spk_token *token);

enum {
    SPK_STREAM_RUNNING = 0,
    SPK_STREAM_ENDED = 1,   /* by an end token, which is its last */
    SPK_STREAM_STOPPED = 2, /* by a stop string */
    SPK_STREAM_LENGTH = 3,  /* by max_tokens, or by a stop before its constraint was met */
    SPK_STREAM_CONTEXT = 4, /* the context is full */
    SPK_STREAM_FAILED = 5,
};

typedef struct spk_stream_info {
    uint32_t size;
    uint32_t state; /* tokens may still wait to be taken after it has left RUNNING */
    uint32_t prompt_tokens;
    uint32_t prompt_done;   /* of those, how many have been read */
    uint32_t prompt_cached; /* and how many came from the prefix cache */
    uint32_t generated;
    uint32_t drafted;
    uint32_t accepted;
    int64_t seed;
    uint32_t views_encoded; /* pictures, or tiles of them, that the vision tower has run for */
    uint32_t reserved;
} spk_stream_info;

void spk_stream_describe(const spk_stream *stream, spk_stream_info *info);
/* A constraint can fail its stream in a step that succeeds. Gives that failure, or SPK_OK. */
spk_status spk_stream_check(const spk_stream *stream, spk_error *error);

/* Embedding and reranking. A text's result does not depend on the others. */

enum {
    SPK_TEXTS_TRUNCATE = 1, /* a text that is too long is cut, and is not SPK_ERROR_CONTEXT */
};

typedef struct spk_texts {
    uint32_t size;
    uint32_t flags;
    const char *const *texts; /* control strings in them stay text */
    const size_t *lengths;    /* NULL if the texts are terminated */
    size_t count;
    const char *query;       /* for reranking alone */
    const char *instruction; /* for a reranker that takes one; NULL is its usual one */
    uint32_t dimensions;     /* keep only a vector's first so many numbers; 0 keeps all */
    uint32_t reserved;
} spk_texts;

/* Each returns when all is done. They fill in a vector, or a score, for each text in turn. */
spk_status spk_embed(spk_engine *engine, const spk_texts *texts, float *vectors, spk_error *error);
spk_status spk_rerank(spk_engine *engine, const spk_texts *texts, float *scores, spk_error *error);

/* Workers: they lend this machine's devices to engines elsewhere. */

typedef struct spk_worker spk_worker;

/* Listens at worker.listen, and serves on threads of its own, from which `log` is called. It keeps
 * no pointer to the settings. `callbacks` may be NULL. */
spk_status spk_worker_start(const spk_settings *settings, const spk_callbacks *callbacks,
                            spk_worker **worker, spk_error *error);
/* HOST:PORT as it was bound, which tells the port after asking for 0. */
const char *spk_worker_address(const spk_worker *worker);
/* Drops its clients, waits for the steps that are running, and frees all. NULL is fine. */
void spk_worker_stop(spk_worker *worker);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
