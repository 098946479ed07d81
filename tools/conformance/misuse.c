/* The wrong calls. The trial's traffic follows them, which shows that they did no harm. */
#include "tools/conformance/misuse.h"

#include "support/fail.h"
#include "tools/conformance/compare.h"

#include <stddef.h>
#include <string.h>

#define STATUS(name) (1U << SPK_ERROR_##name)

typedef struct misuser {
    spk_instance *instance;
    const spk_plugin *api;
    spk_device *device;
    spk_error answer;
    spk_error *faults; /* all of them, one after another */
} misuser;

static void fault(misuser *self, const char *what, const char *how) {
    self->faults->status = SPK_MISMATCH;
    spk_error_append(self->faults, "%s %s. ", what, how);
}

/* `allowed` has a bit for each status that fits. */
static void expect(misuser *self, spk_status status, uint32_t allowed, const char *what) {
    if (status == SPK_OK) {
        fault(self, what, "was accepted");
    } else if (status < 0 || status > 31 || !(allowed >> status & 1)) {
        fault(self, what, "gave the wrong status");
        spk_error_append(self->faults, "(%d: %s) ", status, self->answer.message);
    } else if (self->answer.status != status || self->answer.message[0] == '\0') {
        fault(self, what, "failed without filling in the error");
    }
    self->answer = (spk_error){0};
}

static spk_trial_graph *fresh_graph(misuser *self) {
    return spk_instance_graph(self->instance, 0, 1);
}

/* The tensors of fresh_graph. */
enum {
    WEIGHT,
    INPUT,
    RESULT
};

static void expect_declined(misuser *self, uint32_t allowed, const char *what) {
    spk_support support = {.size = sizeof support};
    const spk_node *node = &self->instance->graph.nodes[0];
    expect(self, self->api->supports(self->device, node, &support, &self->answer), allowed, what);
    fresh_graph(self);
}

static void misuse_supports(misuser *self) {
    spk_trial_graph *graph = fresh_graph(self);
    spk_node *node = &graph->nodes[0];
    node->op = 4000;
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown op");
    node->parameters.words[15] = 1;
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown parameter");
    node->inputs[SPK_MAX_INPUTS - 1] = node->inputs[1];
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown operand");
    graph->tensors[WEIGHT].type = 4000;
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown type");
    graph->tensors[WEIGHT].role = 4000;
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown role");
    graph->tensors[INPUT].extent = graph->tensors[RESULT].extent = 4000;
    expect_declined(self, STATUS(UNSUPPORTED), "an unknown extent");
    node->inputs[1] = NULL;
    expect_declined(self, STATUS(ARGUMENT), "a missing operand");
    graph->tensors[RESULT].columns++;
    expect_declined(self, STATUS(ARGUMENT), "a result of the wrong width");
}

static void expect_no_plan(misuser *self, const char *what) {
    spk_plan *plan = NULL;
    spk_status status =
        self->api->compile(self->device, &self->instance->graph.graph, &plan, &self->answer);
    if (status == SPK_OK) {
        self->api->destroy_plan(self->device, plan);
    }
    expect(self, status, STATUS(ARGUMENT), what);
    fresh_graph(self);
}

static void misuse_compile(misuser *self) {
    spk_trial_graph *graph = fresh_graph(self);
    graph->tensors[WEIGHT].buffer = NULL;
    expect_no_plan(self, "a weight with no buffer");
    graph->tensors[INPUT].role = SPK_ROLE_TEMPORARY;
    graph->tensors[INPUT].buffer = NULL;
    expect_no_plan(self, "a temporary that nothing writes");
    graph->tensors[RESULT].index = 7;
    expect_no_plan(self, "a tensor with the wrong index");
    graph->tensors[RESULT].buffer = graph->tensors[INPUT].buffer;
    expect_no_plan(self, "a result in its input's buffer");
}

static void expect_no_step(misuser *self, spk_submit submit, const char *what) {
    submit.size = sizeof submit;
    spk_status status = spk_instance_submit(self->instance, &submit, &self->answer);
    if (status == SPK_OK) {
        (void)spk_instance_wait(self->instance, &self->answer);
    } else if (strlen(self->answer.message) == strlen("`submit` failed: ")) {
        self->answer.message[0] = '\0';
    }
    expect(self, status, STATUS(ARGUMENT), what);
}

static void misuse_submit(misuser *self) {
    const spk_traffic_shape *shape = &self->instance->trial->traffic.shape;
    const spk_submit fine = {.token_count = 1, .sequence_count = 1, .length_bound = 4096};
    spk_submit submit = fine;
    submit.token_count = 0;
    expect_no_step(self, submit, "a submit of no tokens");
    submit.token_count = shape->tokens + 1;
    expect_no_step(self, submit, "a prompt of too many tokens");
    submit.phase = SPK_PHASE_GENERATION;
    submit.token_count = shape->generation_tokens + 1;
    expect_no_step(self, submit, "a generation of too many tokens");
    submit = fine;
    submit.output_count = 2;
    expect_no_step(self, submit, "a submit of more outputs than tokens");

    float host[2] = {0};
    const spk_tensor *tensors = fresh_graph(self)->tensors;
    spk_transfer transfer = {tensors[INPUT].buffer, spk_plain_bytes(&tensors[INPUT]) - 4, 8, host};
    submit = fine;
    submit.writes = submit.reads = &transfer;
    submit.write_count = 1;
    expect_no_step(self, submit, "a write past a buffer's end");
    submit.write_count = 0;
    submit.read_count = 1;
    expect_no_step(self, submit, "a read past a buffer's end");
    transfer = (spk_transfer){tensors[WEIGHT].buffer, 0, 8, host};
    expect_no_step(self, submit, "a read of a matrix");
}

static void expect_no_buffer(misuser *self, const spk_tensor *tensor, uint32_t allowed,
                             const char *what) {
    spk_buffer *buffer = NULL;
    spk_status status = self->api->allocate(self->device, tensor, &buffer, &self->answer);
    if (status == SPK_OK) {
        self->api->release(self->device, buffer);
    }
    expect(self, status, allowed, what);
}

static void misuse_buffers(misuser *self) {
    const spk_plugin *api = self->api;
    const spk_tensor *tensors = fresh_graph(self)->tensors;
    spk_buffer *input = tensors[INPUT].buffer;
    uint64_t end = spk_plain_bytes(&tensors[INPUT]);
    float host[2] = {0};
    expect(self, api->upload(self->device, input, end - 4, host, 8, &self->answer),
           STATUS(ARGUMENT), "an upload past a buffer's end");
    expect(self, api->download(self->device, input, end - 4, host, 8, &self->answer),
           STATUS(ARGUMENT), "a download past a buffer's end");
    expect(self, api->download(self->device, input, UINT64_MAX - 3, host, 8, &self->answer),
           STATUS(ARGUMENT), "a range that wraps around");
    expect(self, api->upload(self->device, tensors[WEIGHT].buffer, 4, host, 8, &self->answer),
           STATUS(ARGUMENT), "an upload of part of a matrix's row");
    expect(self, api->download(self->device, tensors[WEIGHT].buffer, 0, host, 8, &self->answer),
           STATUS(ARGUMENT), "a download of a matrix");

    spk_tensor tensor = tensors[INPUT];
    tensor.buffer = NULL;
    tensor.rows = tensor.columns = 1U << 28;
    expect_no_buffer(self, &tensor, STATUS(MEMORY) | STATUS(LIMIT) | STATUS(UNSUPPORTED),
                     "a buffer of 256 PiB");
    tensor.rows = 0;
    expect_no_buffer(self, &tensor, STATUS(ARGUMENT), "an empty buffer");
}

static void expect_untouched(misuser *self, const void *memory, size_t from, size_t to,
                             const char *what) {
    for (size_t at = from; at < to; at++) {
        if (((const uint8_t *)memory)[at] != 0) {
            fault(self, what, "wrote past the size that it was given");
            return;
        }
    }
}

/* A caller's struct may be shorter than the plugin's, or longer. */
static void misuse_sizes(misuser *self) {
    spk_device_info info[2] = {{.size = offsetof(spk_device_info, name)}};
    (void)self->api->describe(self->device, info, &self->answer);
    expect_untouched(self, info, offsetof(spk_device_info, name), sizeof info, "`describe`");
    info[0].size = sizeof info;
    if (self->api->describe(self->device, info, &self->answer) != SPK_OK) {
        fault(self, "`describe`", "turned down a newer host's longer struct");
    }
    spk_support support = {.size = offsetof(spk_support, input_bytes)};
    const spk_node *node = &fresh_graph(self)->nodes[0];
    (void)self->api->supports(self->device, node, &support, &self->answer);
    expect_untouched(self, &support, offsetof(spk_support, input_bytes), sizeof support,
                     "`supports`");
    if (self->api->extension && self->api->extension(self->device, "sparkplug.unheard-of/1")) {
        fault(self, "an unknown extension", "was offered");
    }
}

/* A later host's struct, with one more field. */
#define LONGER(type)                                                                               \
    struct {                                                                                       \
        type known;                                                                                \
        uint64_t appended;                                                                         \
    }

static void expect_by_field(misuser *self, spk_status status, bool is_set, const char *what) {
    if (is_set) {
        expect(self, status, STATUS(UNSUPPORTED), what);
    } else if (status != SPK_OK) {
        fault(self, what, "was turned down, though that field was zero");
    }
    self->answer = (spk_error){0};
}

static void append_to_node(misuser *self, bool is_set) {
    spk_trial_graph *graph = fresh_graph(self);
    spk_support support = {.size = sizeof support};
    LONGER(spk_node) node = {graph->nodes[0], is_set};
    node.known.size = sizeof node;
    spk_status status = self->api->supports(self->device, &node.known, &support, &self->answer);
    expect_by_field(self, status, is_set, "a node with an appended field");

    LONGER(spk_tensor) tensor = {graph->tensors[WEIGHT], is_set};
    tensor.known.size = sizeof tensor;
    graph->nodes[0].inputs[0] = &tensor.known;
    status = self->api->supports(self->device, &graph->nodes[0], &support, &self->answer);
    expect_by_field(self, status, is_set, "a tensor with an appended field");
    fresh_graph(self);
}

static void append_to_step(misuser *self, bool is_set) {
    LONGER(spk_graph) graph = {fresh_graph(self)->graph, is_set};
    graph.known.size = sizeof graph;
    spk_plan *plan = NULL;
    spk_status status = self->api->compile(self->device, &graph.known, &plan, &self->answer);
    expect_by_field(self, status, is_set, "a graph with an appended field");
    if (status == SPK_OK) {
        self->api->destroy_plan(self->device, plan);
    }

    LONGER(spk_submit)
    submit = {{.token_count = 1, .sequence_count = 1, .length_bound = 1}, is_set};
    submit.known.size = sizeof submit;
    uint64_t *ticket = &self->instance->ticket;
    plan = self->instance->plans[0];
    status = self->api->submit(self->device, plan, &submit.known, ticket, &self->answer);
    if (status == SPK_OK) {
        status = spk_instance_wait(self->instance, &self->answer);
    }
    expect_by_field(self, status, is_set, "a submit with an appended field");
}

static void misuse_appended(misuser *self) {
    for (int is_set = 0; is_set <= 1; is_set++) {
        append_to_node(self, is_set);
        append_to_step(self, is_set);
    }
}

spk_status spk_misuse(spk_instance *instance, uint32_t group, spk_error *error) {
    static void (*const groups[SPK_MISUSE_GROUPS])(misuser *) = {misuse_supports, misuse_compile,
                                                                 misuse_submit,   misuse_buffers,
                                                                 misuse_sizes,    misuse_appended};
    *error = (spk_error){0};
    misuser self = {.instance = instance,
                    .api = &instance->device->api,
                    .device = instance->device->handle,
                    .faults = error};
    groups[group](&self);
    return error->status;
}
