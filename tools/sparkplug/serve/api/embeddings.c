/* /v1/embeddings, as OpenAI's; and /v1/rerank, as Jina's, Cohere's and vLLM's. */
#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "loader/base/threads.h"
#include "tools/sparkplug/serve/api.h"
#include "tools/sparkplug/serve/writing.h"

#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdlib.h>

#define MOST_TEXTS 2048U
#define MOST_TOKENS (1U << 20)

static spk_status read_encoding(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error) {
    (void)row;
    wanted->pooled.in_base64 = json_is_word(value, "base64");
    return json_is_word(value, "float base64") ? SPK_OK : refuse(error, "must be float or base64.");
}

/* vLLM's name. Its other values cut a text to another length than the context's. */
static spk_status read_vllm_truncation(completion_request *wanted, const field *row, json_t *value,
                                       spk_error *error) {
    (void)row;
    wanted->pooled.truncates = true;
    return json_number_value(value) == -1 || json_number_value(value) == wanted->engine->context
               ? SPK_OK
               : decline(error, "must be -1, which cuts a text to the context.");
}

static const field common_fields[] = {
    {"truncate", read_switch, AT(pooled.truncates), WHEN_TRUE},
    {"truncation", read_switch, AT(pooled.truncates), WHEN_TRUE},
    {"truncate_prompt_tokens", .read = read_vllm_truncation},
    {0},
};

static const field embedding_fields[] = {
    {"input", .read = NULL},
    {"dimensions", read_count, AT(pooled.dimensions), 1, INT32_MAX},
    {"encoding_format", .read = read_encoding},
    {0},
};

static const field rerank_fields[] = {
    {"query", .read = NULL},
    {"documents", .read = NULL},
    {"top_n", read_count, AT(pooled.top_n), 0, INT32_MAX},
    {"instruction", read_text, .place = AT(pooled.instruction)},
    {"return_documents", read_switch, AT(pooled.returns_documents), WHEN_TRUE},
    {0},
};

static const unsupported_field unsupported[] = {
    {"stream", "false"},
    {"embd_normalize", "2"},
    {"max_tokens_per_doc max_chunks_per_doc rank_fields prompt_name", "null"},
    {0},
};

static spk_string string_of(const json_t *text) {
    return (spk_string){json_string_value(text), json_string_length(text)};
}

/* Clients that count with OpenAI's tokenizer send its ids, which would give nonsense here. */
static spk_status read_ids(const spk_engine *engine, const json_t *ids, spk_token_list *list,
                           spk_error *error) {
    SPK_TRY(request_read_prompt(engine, ids, list, error));
    return spk_engine_is_framed(engine, list)
               ? SPK_OK
               : refuse(error, "it has token ids that are not this model's, or lack its special "
                               "tokens. Send text. In LangChain, set "
                               "check_embedding_ctx_length=False.");
}

/* A request's texts, while several threads tokenize them. */
typedef struct framing {
    const completion_request *wanted;
    const json_t *given;
    bool is_list;
    spk_token_list *lists;
    atomic_size_t tokens;
} framing;

static const json_t *item_at(const framing *work, size_t index) {
    const json_t *item = work->is_list ? json_array_get(work->given, index) : work->given;
    bool reranks = work->wanted->protocol == &rerank_api;
    return reranks && json_is_object(item) ? json_object_get(item, "text") : item;
}

static spk_status frame_item(const completion_request *wanted, const json_t *item,
                             spk_token_list *list, spk_error *error) {
    const json_t *query = json_object_get(wanted->body, "query");
    bool reranks = wanted->protocol == &rerank_api;
    spk_pooled_input input = {string_of(item), string_of(reranks ? query : NULL),
                              wanted->pooled.instruction, wanted->pooled.truncates};
    SPK_TRY(json_is_string(item) ? spk_engine_frame(wanted->engine, &input, list, error)
            : !reranks && json_is_integer(json_array_get(item, 0))
                ? read_ids(wanted->engine, item, list, error)
                : refuse(error, "it must be a string."));
    return spk_prompt_check(wanted->engine, list->ids, list->count, error);
}

/* It stops once the request has too many tokens. */
static spk_status frame_items(void *context, size_t first, size_t end, spk_error *error) {
    framing *work = context;
    for (size_t i = first; i < end && atomic_load(&work->tokens) <= MOST_TOKENS; i++) {
        if (frame_item(work->wanted, item_at(work, i), &work->lists[i], error)) {
            spk_error_prefix(error, "[%zu]: ", i);
            return error->status;
        }
        atomic_fetch_add(&work->tokens, work->lists[i].count);
    }
    return SPK_OK;
}

static spk_status fill_tasks(completion_request *wanted, const char *name, framing *texts,
                             task *tasks, fault *problem) {
    spk_error *error = &problem->error;
    pooled_request *own = &wanted->pooled;
    size_t bytes = 0;
    for (size_t i = 0; i < own->count; i++) {
        bytes += json_string_length(item_at(texts, i));
    }
    size_t operations = bytes / own->count * SPK_FRAMING_OPERATIONS;
    if (spk_run_ranges(frame_items, texts, own->count, operations, error) != SPK_OK) {
        return fields_blame(error->status, name, problem);
    }
    if ((own->tokens = atomic_load(&texts->tokens)) > MOST_TOKENS) {
        return spk_fail(error, SPK_ERROR_LIMIT, "a request may have %u tokens. Divide it.",
                        MOST_TOKENS);
    }
    int32_t *ids = spk_arena_allocate(&wanted->arena, own->tokens, sizeof *ids);
    for (size_t i = 0; ids && i < own->count; ids += texts->lists[i++].count) {
        const spk_token_list *list = &texts->lists[i];
        tasks[i].request.prompt = memcpy(ids, list->ids, list->count * sizeof *ids);
        tasks[i].request.prompt_count = list->count;
        tasks[i].result = own->results + i * own->dimensions;
    }
    return ids ? SPK_OK : spk_fail_memory(error, "a request");
}

static spk_status plan_texts(completion_request *wanted, const char *name, bool is_list, job *work,
                             fault *problem) {
    spk_error *error = &problem->error;
    pooled_request *own = &wanted->pooled;
    framing texts = {
        .wanted = wanted, .given = json_object_get(wanted->body, name), .is_list = is_list};
    own->count = is_list ? json_array_size(texts.given) : texts.given != NULL;
    if (own->count == 0 || own->count > MOST_TEXTS) {
        return fields_blame(refuse(error, "must have from 1 to %u texts.", MOST_TEXTS), name,
                            problem);
    }
    SPK_TRY(spk_engine_check_dimensions(wanted->engine, &own->dimensions, error));
    own->results = spk_arena_allocate(&wanted->arena, own->count, own->dimensions * sizeof(float));
    texts.lists = spk_arena_allocate(&wanted->arena, own->count, sizeof *texts.lists);
    if (!own->results || !texts.lists || !(work->tasks = calloc(own->count, sizeof *work->tasks))) {
        return spk_fail_memory(error, "a request");
    }
    problem->context = wanted->engine->context;
    spk_status status = fill_tasks(wanted, name, &texts, work->tasks, problem);
    for (size_t i = 0; i < own->count; i++) {
        free(texts.lists[i].ids);
    }
    SPK_TRY(status);
    work->dimensions = own->dimensions;
    work->task_count = own->count;
    return SPK_OK;
}

static spk_status plan_embeddings(completion_request *wanted, job *work, fault *problem) {
    SPK_TRY(spk_engine_check_task(wanted->engine, SPK_TASK_EMBED, &problem->error));
    const json_t *input = json_object_get(wanted->body, "input");
    bool is_list = json_is_array(input) && !json_is_integer(json_array_get(input, 0));
    return plan_texts(wanted, "input", is_list, work, problem);
}

static spk_status plan_rerank(completion_request *wanted, job *work, fault *problem) {
    SPK_TRY(spk_engine_check_task(wanted->engine, SPK_TASK_RERANK, &problem->error));
    if (!json_is_string(json_object_get(wanted->body, "query"))) {
        return fields_blame(refuse(&problem->error, "must be a string."), "query", problem);
    }
    return plan_texts(wanted, "documents", true, work, problem);
}

static void write_base64(spk_bytes *out, const float *vector, size_t count) {
    enum {
        AT_ONCE = 48
    }; /* numbers, whose bytes come in threes */
    spk_bytes_append_text(out, "\"");
    for (size_t at = 0; at < count; at += AT_ONCE) {
        unsigned char text[AT_ONCE * sizeof *vector / 3 * 4 + 1];
        int length = EVP_EncodeBlock(text, (const unsigned char *)(vector + at),
                                     (int)(SPK_MIN(count - at, AT_ONCE) * sizeof *vector));
        spk_bytes_append(out, text, (size_t)length);
    }
    spk_bytes_append_text(out, "\"");
}

/* Closes the reply's list, and the reply. */
static void write_end(const completion_request *wanted, spk_bytes *out) {
    size_t tokens = wanted->pooled.tokens;
    spk_bytes_append_text(out, "],\"model\":");
    spk_json_write_string(out, wanted->shared->name, strlen(wanted->shared->name));
    spk_bytes_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}", tokens,
                     tokens);
}

static void write_embeddings(reply *said, spk_bytes *out) {
    const pooled_request *own = &said->wanted->pooled;
    spk_bytes_append_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < own->count; i++) {
        spk_bytes_format(
            out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        const float *vector = own->results + i * own->dimensions;
        (own->in_base64 ? write_base64 : spk_json_write_floats)(out, vector, own->dimensions);
        spk_bytes_append_text(out, "}");
    }
    write_end(said->wanted, out);
}

static void write_ranking(reply *said, spk_bytes *out) {
    const pooled_request *own = &said->wanted->pooled;
    const json_t *documents = json_object_get(said->wanted->body, "documents");
    size_t order[MOST_TEXTS];
    spk_rank_scores(own->results, own->count, order);
    spk_bytes_format(out, "{\"id\":\"rerank-%s\",\"object\":\"list\",\"results\":[", said->id.text);
    for (size_t i = 0; i < (own->top_n ? SPK_MIN(own->top_n, own->count) : own->count); i++) {
        json_t *result = json_pack("{s:I, s:f}", "index", (json_int_t)order[i], "relevance_score",
                                   own->results[order[i]]);
        json_t *document = json_array_get(documents, order[i]);
        if (own->returns_documents) {
            json_t *text = json_is_string(document) ? document : json_object_get(document, "text");
            result = json_with(result, "document", json_pack("{s:O}", "text", text));
        }
        spk_bytes_append_text(out, i ? "," : "");
        append_json(out, result);
    }
    write_end(said->wanted, out);
}

const api embeddings_api = {
    .task = SPK_TASK_EMBED,
    .fields = {common_fields, embedding_fields},
    .unsupported = unsupported,
    .plan = plan_embeddings,
    .write_whole = write_embeddings,
    .error = fault_json,
};

const api rerank_api = {
    .task = SPK_TASK_RERANK,
    .fields = {common_fields, rerank_fields},
    .unsupported = unsupported,
    .plan = plan_rerank,
    .write_whole = write_ranking,
    .error = fault_json,
};
