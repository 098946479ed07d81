/* /tokenize, /detokenize, and the counting of a request's tokens. */
#include "loader/base/json.h"
#include "tools/sparkplug/serve/api.h"
#include "tools/sparkplug/serve/writing.h"

#define MOST_TOKENS ((size_t)1 << 21)
#define MOST_PIECES ((size_t)1 << 17)

static spk_status check_limit(spk_status status, size_t limit, spk_error *error) {
    return status == SPK_ERROR_CONTEXT
               ? spk_fail(error, SPK_ERROR_LIMIT,
                          "the text has more than the limit of %zu tokens. Send it in parts.",
                          limit)
               : status;
}

spk_status answer_token_count(completion_request *wanted, spk_bytes *out, spk_error *error) {
    SPK_TRY(check_limit(request_make_prompts(wanted, MOST_TOKENS, error), MOST_TOKENS, error));
    append_json(out, json_pack("{s:s*, s:I}", "object", wanted->protocol->count_object,
                               "input_tokens", (json_int_t)wanted->prompts[0].count));
    return SPK_OK;
}

static json_t *spell(const completion_request *wanted) {
    spk_bytes text = {0};
    spell_tokens(wanted->engine, wanted->prompts[0].ids, wanted->prompts[0].count, &text);
    json_t *string = json_of_bytes(&text);
    spk_bytes_free(&text);
    return string;
}

spk_status answer_prompt(completion_request *wanted, spk_bytes *out, spk_error *error) {
    SPK_TRY(check_limit(request_make_prompts(wanted, MOST_TOKENS, error), MOST_TOKENS, error));
    append_json(out, json_pack("{s:o}", "prompt", spell(wanted)));
    return SPK_OK;
}

static spk_status check_switch(completion_request *wanted, const field *row, json_t *value,
                               spk_error *error) {
    (void)wanted, (void)row;
    return json_is_boolean(value) ? SPK_OK : refuse(error, "must be true or false.");
}

static const field tokenize_fields[] = {
    {"content", .read = NULL},
    {"prompt", .read = NULL},
    {"messages", .read = read_into_conversation},
    {"tools", .read = read_into_conversation},
    {"reasoning_effort", .read = read_into_conversation},
    {"add_special", .read = check_switch},
    {"add_special_tokens", .read = check_switch},
    {"parse_special", .read = check_switch},
    {"with_pieces", .read = check_switch},
    {0},
};

/* llama.cpp's `content` gets no BOS unless it asks, and vLLM's `prompt` does unless it declines. */
static spk_status encode(completion_request *wanted, size_t limit, spk_error *error) {
    const json_t *body = wanted->body;
    const json_t *content = json_object_get(body, "content");
    const json_t *text = content ? content : json_object_get(body, "prompt");
    if (!text && json_object_get(wanted->conversation, "messages")) {
        return request_make_prompts(wanted, limit, error);
    }
    if (!json_is_string(text)) {
        return refuse(error,
                      "give the text as a string in \"content\", or a chat in \"messages\".");
    }
    bool adds_bos = spk_json_get_flag(body, "add_special",
                                      spk_json_get_flag(body, "add_special_tokens", !content));
    uint32_t flags = (adds_bos ? SPK_TOKENIZE_ADD_BOS : 0) |
                     (spk_json_get_flag(body, "parse_special", true) ? 0 : SPK_TOKENIZE_LITERAL);
    wanted->prompt_count = 1;
    wanted->prompts[0].limit = limit;
    return spk_engine_encode(wanted->engine, json_string_value(text), json_string_length(text),
                             flags, &wanted->prompts[0], error);
}

/* One that is no whole characters is a list of bytes. */
static json_t *piece_of(const completion_request *wanted, int32_t id) {
    spk_string piece = spk_tokenizer_piece(wanted->engine->tokenizer, id);
    json_t *text = json_stringn(piece.length > 0 ? piece.data : "", piece.length);
    json_t *shown = text ? text : json_array();
    for (size_t i = 0; !text && i < piece.length; i++) {
        shown = json_with(shown, NULL, json_integer((unsigned char)piece.data[i]));
    }
    return json_pack("{s:i, s:o}", "id", id, "piece", shown);
}

static spk_status tokenize(completion_request *wanted, spk_bytes *out, spk_error *error) {
    bool with_pieces = spk_json_get_flag(wanted->body, "with_pieces", false);
    size_t limit = with_pieces ? MOST_PIECES : MOST_TOKENS;
    SPK_TRY(check_limit(encode(wanted, limit, error), limit, error));
    const spk_token_list *tokens = &wanted->prompts[0];
    spk_bytes_append_text(out, "{\"tokens\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        spk_bytes_append_text(out, i > 0 ? "," : "");
        if (with_pieces) {
            append_json(out, piece_of(wanted, tokens->ids[i]));
        } else {
            spk_bytes_format(out, "%d", tokens->ids[i]);
        }
    }
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(wanted->engine, &engine);
    spk_bytes_format(out, "],\"count\":%zu,\"max_model_len\":%u}", tokens->count, engine.context);
    return SPK_OK;
}

static spk_status detokenize(completion_request *wanted, spk_bytes *out, spk_error *error) {
    const json_t *ids = json_object_get(wanted->body, "tokens");
    if (!json_is_array(ids) || json_array_size(ids) > MOST_TOKENS) {
        return refuse(error, "tokens must be a list of up to %zu token ids.", MOST_TOKENS);
    }
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(wanted->engine, &engine);
    wanted->prompt_count = 1;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *item = json_array_get(ids, i);
        json_int_t id = json_integer_value(item);
        if (!json_is_integer(item) || id < 0 || id >= engine.vocabulary) {
            return refuse(error, "tokens[%zu] must be a token id, from 0 to %u.", i,
                          engine.vocabulary - 1);
        }
        SPK_TRY(spk_token_list_append(&wanted->prompts[0], &(int32_t){(int32_t)id}, 1, error));
    }
    json_t *string = spell(wanted);
    append_json(out, json_pack("{s:O, s:O}", "content", string, "prompt", string));
    json_decref(string);
    return SPK_OK;
}

static const field detokenize_fields[] = {{"tokens", .read = NULL}, {0}};

const api tokenize_api = {
    .is_chat = true,
    .fields = {tokenize_fields, template_fields},
    .answer = tokenize,
    .error = fault_json,
};

const api detokenize_api = {
    .fields = {detokenize_fields}, .answer = detokenize, .error = fault_json};
