/* `supports`, which a load asks of every node, many times. The worker is asked once for each
 * shape: the question carries no names, so its very bytes are the key. */
#include "rpc/proxy.h"
#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

#define ANSWER_LIMIT 8192

typedef struct rpc_answer {
    struct rpc_answer *next;
    spk_status status;
    spk_support support;
    size_t length;
    char bytes[]; /* the question, then the reason of a refusal */
} rpc_answer;

static void write_question(rpc_writer *question, const spk_node *node) {
    enum {
        PLACES = SPK_MAX_INPUTS + SPK_MAX_OUTPUTS
    };
    spk_node bare;
    spk_sized_assign(&bare, sizeof bare, node);
    spk_tensor tensors[PLACES];
    uint32_t count = 0;
    for (size_t place = 0; place < PLACES; place++) {
        bool is_input = place < SPK_MAX_INPUTS;
        const spk_tensor **operand =
            is_input ? &bare.inputs[place] : &bare.outputs[place - SPK_MAX_INPUTS];
        if (*operand) {
            spk_sized_assign(&tensors[count], sizeof *tensors, *operand);
            tensors[count].index = count;
            tensors[count].name = is_input ? "an input" : "the result";
            *operand = &tensors[count++];
        }
    }
    rpc_put(question, (uint32_t[]){count, 1, 0}, 3 * sizeof count);
    for (uint32_t index = 0; index < count; index++) {
        rpc_put_tensor(question, &tensors[index], 0);
    }
    rpc_put_node(question, &bare);
}

static rpc_answer **bucket_of(spk_device *device) {
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < device->request.length; i++) {
        hash = (hash ^ device->request.data[i]) * 16777619U;
    }
    return &device->answers[(hash ^ hash >> 16) % RPC_ANSWER_BUCKETS];
}

static spk_status ask(spk_device *device, rpc_answer **result, spk_error *error) {
    rpc_reader reply;
    spk_support support = {.size = sizeof support};
    spk_status status = rpc_call(device, RPC_SUPPORTS, &reply, error);
    if (status == SPK_OK) {
        support.scratch_bytes = rpc_take_64(&reply);
        for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
            support.input_bytes[place] = rpc_take_64(&reply);
        }
        SPK_TRY(rpc_reply_end(device, &reply, error));
    } else if (status != SPK_ERROR_UNSUPPORTED || device->loss.status != SPK_OK) {
        return status;
    }
    const char *reason = status == SPK_OK ? "" : error->message;
    size_t length = device->request.length;
    rpc_answer *answer = malloc(sizeof *answer + length + strlen(reason) + 1);
    if (!answer) {
        return spk_fail_memory(error, "a worker's answers");
    }
    if (device->answer_count++ == ANSWER_LIMIT) {
        rpc_forget_answers(device);
    }
    rpc_answer **bucket = bucket_of(device);
    *answer = (rpc_answer){*bucket, status, support, length};
    memcpy(answer->bytes, device->request.data, length);
    memcpy(answer->bytes + length, reason, strlen(reason) + 1);
    *result = *bucket = answer;
    return SPK_OK;
}

spk_status rpc_supports(spk_device *device, const spk_node *node, spk_support *support,
                        spk_error *error) {
    SPK_TRY(spk_validate_node_with(node, device->description.features, error));
    rpc_writer *question = rpc_begin(device);
    write_question(question, node);
    SPK_TRY(rpc_writer_check(question, error));
    rpc_answer *answer = device->loss.status == SPK_OK ? *bucket_of(device) : NULL;
    while (answer && (answer->length != question->length ||
                      memcmp(answer->bytes, question->data, answer->length) != 0)) {
        answer = answer->next;
    }
    if (!answer) {
        SPK_TRY(ask(device, &answer, error));
    }
    if (answer->status != SPK_OK) {
        return spk_fail(error, answer->status, "%s", answer->bytes + answer->length);
    }
    spk_sized_copy(support, &answer->support);
    return SPK_OK;
}

void rpc_forget_answers(spk_device *device) {
    for (size_t i = 0; i < RPC_ANSWER_BUCKETS; i++) {
        for (rpc_answer *answer = NULL; (answer = device->answers[i]);) {
            device->answers[i] = answer->next;
            free(answer);
        }
    }
    device->answer_count = 0;
}
