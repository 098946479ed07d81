/* The one table of the server's errors. */
#include "tools/sparkplug/serve/fault.h"

#include "loader/base/json_write.h"

static const struct {
    unsigned status;
    const char *type;
    const char *code;
} kinds[] = {
    [FAULT_NONE] = {200, NULL, "ok"},
    [FAULT_INVALID] = {400, "invalid_request_error", "invalid_value"},
    [FAULT_UNSUPPORTED] = {400, "invalid_request_error", "unsupported_parameter"},
    [FAULT_CONTEXT] = {400, "invalid_request_error", "context_length_exceeded"},
    [FAULT_KEY] = {401, "authentication_error", "invalid_api_key"},
    [FAULT_ORIGIN] = {403, "permission_error", "origin_not_allowed"},
    [FAULT_HOST] = {403, "permission_error", "host_not_allowed"},
    [FAULT_PATH] = {404, "invalid_request_error", "unknown_url"},
    [FAULT_MISSING] = {404, "invalid_request_error", "not_found"},
    [FAULT_MODEL] = {404, "invalid_request_error", "model_not_found"},
    [FAULT_METHOD] = {405, "invalid_request_error", "method_not_allowed"},
    [FAULT_SIZE] = {413, "invalid_request_error", "request_too_large"},
    [FAULT_BUSY] = {429, "rate_limit_error", "queue_full"},
    [FAULT_INTERNAL] = {500, "server_error", "internal_error"},
    [FAULT_LOADING] = {503, "server_error", "loading"},
    [FAULT_DEVICE] = {503, "server_error", "device_lost"},
    [FAULT_DRAINING] = {503, "server_error", "draining"},
};

void fault_classify(fault *problem, spk_status status) {
    switch (status) {
    case SPK_OK:
        problem->kind = FAULT_NONE;
        break;
    case SPK_ERROR_CONTEXT:
        problem->kind = FAULT_CONTEXT;
        break;
    case SPK_ERROR_UNSUPPORTED:
        problem->kind = FAULT_UNSUPPORTED;
        break;
    case SPK_ERROR_ARGUMENT:
    case SPK_ERROR_LIMIT:
        problem->kind = FAULT_INVALID;
        break;
    default:
        problem->kind = FAULT_INTERNAL;
    }
}

unsigned fault_http_status(const fault *problem) {
    return kinds[problem->kind].status;
}

const char *fault_code(const fault *problem) {
    return kinds[problem->kind].code;
}

json_t *fault_json(const fault *problem) {
    return json_pack("{s:{s:o, s:s, s:o?, s:s}}", "error", "message",
                     spk_json_text(problem->error.message), "type", kinds[problem->kind].type,
                     "param", problem->parameter[0] ? spk_json_text(problem->parameter) : NULL,
                     "code", fault_code(problem));
}
