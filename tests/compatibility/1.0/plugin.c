/* A third party's plugin of the day of 1.0, written from its headers alone. It takes every op, and
 * no quantized weight. It trusts the host to keep the contract, and declines what is newer. */
#include "kernels.h"

#include <sparkplug/ext/borrow.h>
#include <sparkplug/manifest.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

SPK_MANIFEST("frozen", "1.0", "capabilities=cpu row-invariant borrow\n");

struct spk_device {
    const spk_services *services;
    uint64_t opened_at;
    uint64_t ticket;
    char name[SPK_NAME_CAPACITY];
};

struct spk_buffer {
    char *data;
    bool is_borrowed;
};

typedef struct step {
    uint32_t op;
    call call;
    uint32_t input_extents[SPK_MAX_INPUTS];
    uint32_t output_extents[SPK_MAX_OUTPUTS];
} step;

struct spk_plan {
    const spk_exchange *exchange;
    uint32_t step_count;
    step *steps;
    char *temporaries;
};

static spk_status fail(spk_error *error, spk_status status, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message);
    return error->status = status;
}

static spk_status decline(spk_error *error) {
    return fail(error, SPK_ERROR_UNSUPPORTED, "it knows only ABI 1.0, and F32 weights.");
}

static bool is_zero_from(const void *data, size_t from, size_t end) {
    while (from < end && ((const char *)data)[from] == 0) {
        from++;
    }
    return from >= end;
}

#define IS_KNOWN(sized) is_zero_from(sized, sizeof *(sized), (sized)->size)

/* Copies all but the size, as far as both structs go. */
static void answer(void *theirs, const void *ours, size_t size) {
    size_t common = *(uint32_t *)theirs < size ? *(uint32_t *)theirs : size;
    memcpy((uint32_t *)theirs + 1, (const uint32_t *)ours + 1, common - sizeof(uint32_t));
}

static spk_status count_devices(uint32_t *count, spk_error *error) {
    (void)error;
    *count = 1;
    return SPK_OK;
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    spk_device *self = *device = calloc(1, sizeof *self);
    if (!self) {
        return fail(error, SPK_ERROR_MEMORY, "out of memory.");
    }
    self->services = request->services;
    self->opened_at = self->services->clock(self->services->context);
    snprintf(self->name, sizeof self->name, "%s",
             request->option_count ? request->options[0].value : "frozen");
    return SPK_OK;
}

static void close_device(spk_device *self) {
    char line[2 * SPK_NAME_CAPACITY];
    uint64_t age = self->services->clock(self->services->context) - self->opened_at;
    snprintf(line, sizeof line, "%s ran %llu submits in %llu ns.", self->name,
             (unsigned long long)self->ticket, (unsigned long long)age);
    self->services->log(self->services->context, SPK_LOG_NOTICE, line);
    free(self);
}

static spk_status describe(spk_device *self, spk_device_info *info, spk_error *error) {
    (void)error;
    spk_device_info ours = {
        .kind = SPK_DEVICE_CPU,
        .capabilities = SPK_CAPABILITY_ROW_INVARIANT | SPK_CAPABILITY_ALL_REDUCE,
        .prompt_tokens = 2 * SPK_PAGE_TOKENS,
        .pool = SPK_HOST_POOL,
    };
    memcpy(ours.name, self->name, sizeof ours.name);
    answer(info, &ours, sizeof ours);
    return SPK_OK;
}

/* Every element takes four bytes here, a cache's too. A state has a spare slot. */
static size_t bytes_of(const spk_tensor *tensor) {
    size_t planes = tensor->planes + (tensor->role == SPK_ROLE_STATE);
    size_t copies = tensor->role == SPK_ROLE_KV_CACHE ? 2 * SPK_PAGE_TOKENS : 1;
    return sizeof(float) * tensor->columns * tensor->rows * planes * copies;
}

static bool takes(const spk_tensor *tensor) {
    uint32_t type = tensor->type;
    bool has_type = tensor->role == SPK_ROLE_KV_CACHE
                        ? type == SPK_TYPE_F16 || type == SPK_TYPE_I8
                        : type == SPK_TYPE_F32 || type == SPK_TYPE_I32;
    return has_type && IS_KNOWN(tensor) && tensor->role <= SPK_ROLE_BORROWED &&
           tensor->extent <= SPK_EXTENT_OUTPUTS;
}

static bool takes_all(const spk_tensor *const *operands, uint32_t known, uint32_t places) {
    for (uint32_t place = 0; place < places; place++) {
        if (operands[place] && (place >= known || !takes(operands[place]))) {
            return false;
        }
    }
    return true;
}

static spk_status supports(spk_device *self, const spk_node *node, spk_support *support,
                           spk_error *error) {
    (void)self;
    const op_row *op = frozen_op(node->op);
    const spk_parameters *parameters = &node->parameters;
    bool has_choice = node->op == SPK_OP_GATE || node->op == SPK_OP_ROUTE;
    if (!op || !IS_KNOWN(node) || !takes_all(node->inputs, op->inputs, SPK_MAX_INPUTS) ||
        !takes_all(node->outputs, op->outputs, SPK_MAX_OUTPUTS) ||
        !is_zero_from(parameters, sizeof(uint32_t) * op->parameter_words, sizeof *parameters) ||
        (has_choice && parameters->words[0] > 1)) {
        return decline(error);
    }
    spk_support ours = {0};
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        ours.input_bytes[place] = node->inputs[place] ? bytes_of(node->inputs[place]) : 0;
    }
    answer(support, &ours, sizeof ours);
    return SPK_OK;
}

static spk_status borrow(spk_device *self, const spk_tensor *tensor, const void *data,
                         spk_buffer **buffer, spk_error *error) {
    (void)self;
    if (!takes(tensor)) {
        return decline(error);
    }
    if (!data || !(*buffer = malloc(sizeof **buffer))) {
        return fail(error, SPK_ERROR_MEMORY, "out of memory.");
    }
    **buffer = (spk_buffer){(char *)data, tensor->role == SPK_ROLE_BORROWED};
    return SPK_OK;
}

static spk_status allocate(spk_device *self, const spk_tensor *tensor, spk_buffer **buffer,
                           spk_error *error) {
    void *data = calloc(1, bytes_of(tensor));
    spk_status status = borrow(self, tensor, data, buffer, error);
    if (status != SPK_OK) {
        free(data);
    }
    return status;
}

static void release(spk_device *self, spk_buffer *buffer) {
    (void)self;
    free(buffer->is_borrowed ? NULL : buffer->data);
    free(buffer);
}

static spk_status upload(spk_device *self, spk_buffer *buffer, uint64_t offset, const void *data,
                         uint64_t length, spk_error *error) {
    (void)self, (void)error;
    memcpy(buffer->data + offset, data, length);
    return SPK_OK;
}

static spk_status download(spk_device *self, spk_buffer *buffer, uint64_t offset, void *data,
                           uint64_t length, spk_error *error) {
    (void)self, (void)error;
    memcpy(data, buffer->data + offset, length);
    return SPK_OK;
}

static void destroy_plan(spk_device *self, spk_plan *plan) {
    (void)self;
    free(plan->temporaries);
    free(plan->steps);
    free(plan);
}

static void bind(const spk_plan *plan, const size_t *offsets, const spk_tensor *const *tensors,
                 size_t count, operand *operands, uint32_t *extents) {
    for (size_t place = 0; place < count; place++) {
        const spk_tensor *each = tensors[place];
        if (each) {
            void *data =
                each->buffer ? each->buffer->data : plan->temporaries + offsets[each->index];
            operands[place] = (operand){{data}, each->columns, each->rows, each->planes};
            extents[place] = each->extent;
        }
    }
}

static bool fill_plan(spk_plan *plan, const spk_graph *graph, size_t *offsets) {
    size_t total = 1;
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        offsets[index] = total - 1;
        total += graph->tensors[index]->buffer ? 0 : bytes_of(graph->tensors[index]);
    }
    plan->temporaries = malloc(total);
    plan->steps = calloc(graph->node_count, sizeof *plan->steps);
    if (!plan->temporaries || !plan->steps) {
        return false;
    }
    for (; plan->step_count < graph->node_count; plan->step_count++) {
        const spk_node *node = graph->nodes[plan->step_count];
        step *made = &plan->steps[plan->step_count];
        made->op = node->op;
        made->call.parameters = node->parameters;
        bind(plan, offsets, node->inputs, SPK_MAX_INPUTS, made->call.in, made->input_extents);
        bind(plan, offsets, node->outputs, SPK_MAX_OUTPUTS, made->call.out, made->output_extents);
    }
    return true;
}

static spk_status compile_rank(spk_device *self, const spk_graph *graph,
                               const spk_exchange *exchange, spk_plan **result, spk_error *error) {
    if (!IS_KNOWN(graph)) {
        return decline(error);
    }
    spk_plan *plan = calloc(1, sizeof *plan);
    size_t *offsets = calloc(graph->tensor_count, sizeof *offsets);
    bool is_whole = plan && offsets && fill_plan(plan, graph, offsets);
    free(offsets);
    if (!is_whole) {
        if (plan) {
            destroy_plan(self, plan);
        }
        return fail(error, SPK_ERROR_MEMORY, "out of memory.");
    }
    plan->exchange = exchange;
    *result = plan;
    return SPK_OK;
}

static spk_status compile(spk_device *self, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    return compile_rank(self, graph, NULL, plan, error);
}

static void set_rows(operand *operands, const uint32_t *extents, size_t count,
                     const spk_submit *counts) {
    const uint32_t live[] = {0, counts->token_count, counts->sequence_count, counts->output_count};
    for (size_t place = 0; place < count; place++) {
        if (extents[place] != SPK_EXTENT_FIXED) {
            operands[place].rows = live[extents[place]];
        }
    }
}

static spk_status run_step(const spk_plan *plan, step *each, const spk_submit *counts,
                           spk_error *error) {
    call *now = &each->call;
    set_rows(now->in, each->input_extents, SPK_MAX_INPUTS, counts);
    set_rows(now->out, each->output_extents, SPK_MAX_OUTPUTS, counts);
    size_t count = now->out->rows * now->out->columns;
    if (count == 0) {
        return SPK_OK;
    }
    if (each->op != SPK_OP_ALL_REDUCE) {
        frozen_op(each->op)->run(now);
        return SPK_OK;
    }
    const spk_exchange *exchange = plan->exchange;
    memcpy(exchange->part, now->in->floats, count * sizeof(float));
    spk_status status = exchange->reduce(exchange->context, count, error);
    memcpy(now->out->floats, exchange->sum, count * sizeof(float));
    return status;
}

static spk_status submit(spk_device *self, spk_plan *plan, const spk_submit *work, uint64_t *ticket,
                         spk_error *error) {
    if (!IS_KNOWN(work) || work->phase > SPK_PHASE_GENERATION) {
        return decline(error);
    }
    for (uint32_t index = 0; index < work->write_count; index++) {
        const spk_transfer *each = &work->writes[index];
        upload(self, each->buffer, each->offset, each->host, each->length, error);
    }
    for (uint32_t index = 0; index < plan->step_count; index++) {
        spk_status status = run_step(plan, &plan->steps[index], work, error);
        if (status != SPK_OK) {
            return status;
        }
    }
    for (uint32_t index = 0; index < work->read_count; index++) {
        const spk_transfer *each = &work->reads[index];
        download(self, each->buffer, each->offset, each->host, each->length, error);
    }
    *ticket = ++self->ticket;
    return SPK_OK;
}

static spk_status wait_for(spk_device *self, uint64_t ticket, uint64_t timeout, spk_error *error) {
    (void)timeout;
    return ticket <= self->ticket ? SPK_OK : fail(error, SPK_ERROR_ARGUMENT, "no such ticket.");
}

static const void *extension(spk_device *self, const char *name) {
    static const spk_borrow_extension borrowing = {sizeof borrowing, 0, borrow};
    static const spk_collective_extension collective = {sizeof collective, 0, NULL, compile_rank};
    (void)self;
    if (strcmp(name, SPK_EXTENSION_BORROW) == 0) {
        return &borrowing;
    }
    return strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0 ? &collective : NULL;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_option options[] = {{"name", "what to call it; by default frozen"}, {0}};
    static const spk_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = options,
        .count_devices = count_devices,
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .supports = supports,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .compile = compile,
        .destroy_plan = destroy_plan,
        .submit = submit,
        .wait = wait_for,
        .extension = extension,
    };
    (void)abi_minor;
    return abi_major == 1 ? &plugin : NULL;
}
