/* The one table of routes. */
#include "tools/sparkplug/serve/routes.h"

#include "loader/base/array.h"
#include "tools/sparkplug/serve/api/responses.h"
#include "tools/sparkplug/serve/page.h"
#include "tools/sparkplug/serve/writing.h"

#include <time.h>

static const char *get_health(const inquiry *asked, spk_bytes *out, fault *problem) {
    roster_health(asked->all, problem);
    append_json(out, json_with(problem->kind ? fault_json(problem) : json_object(), "status",
                               json_string(fault_code(problem))));
    return JSON_TYPE;
}

static const char *get_metrics(const inquiry *asked, spk_bytes *out, fault *problem) {
    (void)problem;
    roster *all = asked->all;
    metrics counted[SPK_MAX_MODELS];
    for (size_t i = 0; i < all->count; i++) {
        service_read_metrics(&all->services[i], &counted[i]);
        counted[i].model = all->count > 1 ? all->services[i].name : NULL;
    }
    metrics_print(counted, all->count, out);
    metrics_print_statuses(all->statuses, out);
    return "text/plain; version=0.0.4; charset=utf-8";
}

static json_t *describe_model(const inquiry *asked, service *shared) {
    metrics counted;
    service_read_metrics(shared, &counted);
    json_int_t tokens = (json_int_t)counted.values[METRIC_CONTEXT];
    json_t *context = tokens ? json_integer(tokens) : NULL;
    if (!asked->of_anthropic) {
        return json_pack("{s:s, s:s, s:I, s:s, s:o*, s:b}", "id", shared->name, "object", "model",
                         "created", (json_int_t)asked->all->started_at, "owned_by", "sparkplug",
                         "max_model_len", context, "takes_pictures", (int)shared->takes_pictures);
    }
    char date[32] = "";
    struct tm parts;
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){asked->all->started_at}, &parts));
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:o*}", "id", shared->name, "type", "model",
                     "display_name", shared->name, "created_at", date, "lifecycle", "active",
                     "max_input_tokens", context);
}

static const char *get_model(const inquiry *asked, spk_bytes *out, fault *problem) {
    service *shared = roster_find(asked->all, asked->name, SPK_TASK_GENERATE, problem);
    if (shared) {
        append_json(out, describe_model(asked, shared));
    }
    return shared ? JSON_TYPE : NULL;
}

static const char *get_models(const inquiry *asked, spk_bytes *out, fault *problem) {
    (void)problem;
    roster *all = asked->all;
    json_t *models = json_array();
    for (size_t i = 0; i < all->count; i++) {
        models = json_with(models, NULL, describe_model(asked, &all->services[i]));
    }
    json_t *list = asked->of_anthropic ? json_pack("{s:b, s:s, s:s}", "has_more", false, "first_id",
                                                   all->services[0].name, "last_id",
                                                   all->services[all->count - 1].name)
                                       : json_pack("{s:s}", "object", "list");
    append_json(out, json_with(list, "data", models));
    return JSON_TYPE;
}

static const char *get_response(const inquiry *asked, spk_bytes *out, fault *problem) {
    responses_fetch(&asked->all->responses, asked->key, asked->name,
                    strcmp(asked->method, "DELETE") == 0, out, problem);
    return problem->kind ? NULL : JSON_TYPE;
}

static const char *answer_preflight(const inquiry *asked, spk_bytes *out, fault *problem) {
    (void)asked, (void)out, (void)problem;
    return "text/plain";
}

static const route routes[] = {
    {"/chat/completions", "POST", .protocol = &chat_api},
    {"/chat/completions/input_tokens", "POST", .protocol = &chat_count_api},
    {"/apply-template", "POST", .protocol = &chat_template_api},
    {"/completions", "POST", .protocol = &text_api},
    {"/responses", "POST", .protocol = &responses_api},
    {"/responses/input_tokens", "POST", .protocol = &responses_count_api},
    {"/responses/", "GET, HEAD, DELETE", .answer = get_response},
    {"/messages", "POST", .protocol = &messages_api},
    {"/messages/count_tokens", "POST", .protocol = &messages_count_api},
    {"/embeddings", "POST", .protocol = &embeddings_api},
    {"/rerank", "POST", .protocol = &rerank_api},
    {"/reranking", "POST", .protocol = &rerank_api},
    {"/v2/rerank", "POST", .protocol = &rerank_api},
    {"/tokenize", "POST", .protocol = &tokenize_api},
    {"/detokenize", "POST", .protocol = &detokenize_api},
    {"/models", "GET, HEAD", .answer = get_models},
    {"/models/", "GET, HEAD", .answer = get_model},
    {"/metrics", "GET, HEAD", .answer = get_metrics},
    {"/health", "GET, HEAD", .answer = get_health, .open = true},
    {"/status", "GET, HEAD", .answer = get_status},
    {"/status/", "GET, HEAD", .answer = get_status},
    {"/page/", "GET, HEAD", .answer = get_page, .open = true},
    {"", "GET, HEAD", .answer = get_page, .open = true},
};

static const route preflight = {"", "OPTIONS", .answer = answer_preflight, .open = true};

const route *route_find(const char *method, const char *url, spk_word *name) {
    if (strcmp(method, "OPTIONS") == 0) {
        return &preflight;
    }
    spk_slice path = spk_slice_of(url);
    /* A base URL that ends in a slash gives a doubled or a trailing one. */
    while (spk_slice_length(path) > 0 && path.end[-1] == '/') {
        path.end--;
    }
    if (spk_slice_is(path, "/v1")) {
        return NULL; /* the page's links would not work from there */
    }
    /* Anthropic's clients add /v1 to a base URL that may have it already. */
    do {
        path.start += spk_slice_begins(path, "//");
    } while (spk_slice_take(&path, "/v1"));
    for (const route *way = routes; way < routes + SPK_COUNT(routes); way++) {
        spk_slice rest = path;
        if (spk_slice_take(&rest, way->path) &&
            (rest.start == rest.end || spk_slice_ends(spk_slice_of(way->path), "/"))) {
            snprintf(name->text, sizeof name->text, "%.*s", (int)spk_slice_length(rest),
                     rest.start);
            return way;
        }
    }
    return NULL;
}
