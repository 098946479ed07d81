/* Finds the buffers of a runner's ports, and queues the extension's calls between its steps. */
#include "core/execute/sampling.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

static spk_open_device *device_of(const spk_runner *runner) {
    return runner->program.segments->device;
}

static const spk_sampling_extension *extension_of(const spk_runner *runner) {
    return spk_device_extension(device_of(runner), SPK_EXTENSION_SAMPLING);
}

static spk_buffer *find_link(const spk_link *links, uint32_t count, spk_port port) {
    for (const spk_link *link = links; link < links + count; link++) {
        if (link->value->port == port) {
            return link->buffer;
        }
    }
    return NULL;
}

static spk_buffer *buffer_of(const spk_runner *runner, spk_port port) {
    const spk_segment *segment = runner->program.segments;
    return port < SPK_PORT_FIRST_OUTPUT ? find_link(segment->writes, segment->write_count, port)
                                        : find_link(segment->reads, segment->read_count, port);
}

bool spk_runner_can_sample(const spk_runner *runner) {
    return spk_runner_overlaps(runner) && runner->ports[SPK_PORT_TOP_IDS] && extension_of(runner);
}

spk_status spk_runner_queue_masked(spk_runner *runner, spk_masked_top_k top_k, spk_error *error) {
    spk_open_device *device = device_of(runner);
    top_k.size = sizeof top_k;
    top_k.logits = buffer_of(runner, SPK_PORT_LOGITS);
    top_k.bias_spans = buffer_of(runner, SPK_PORT_BIAS_SPANS);
    top_k.bias_ids = buffer_of(runner, SPK_PORT_BIAS_IDS);
    top_k.bias_values = buffer_of(runner, SPK_PORT_BIAS_VALUES);
    spk_status status =
        extension_of(runner)->masked_top_k(device->handle, &top_k, &runner->program.running, error);
    return spk_device_result(device, status, error);
}

/* The host makes the rows of an n-gram table, and the whole ids, from the tokens. */
bool spk_runner_can_feed(const spk_runner *from, const spk_runner *to) {
    return spk_runner_can_sample(from) && spk_runner_can_sample(to) &&
           device_of(from) == device_of(to) && !from->reads_hidden && !to->network->ngrams &&
           !to->ports[SPK_PORT_WHOLE_IDS];
}

static spk_status upload_table(spk_runner *runner, const int32_t *tokens, spk_error *error) {
    spk_open_device *device = device_of(runner);
    spk_tensor form = {.size = sizeof form,
                       .role = SPK_ROLE_EXCHANGE,
                       .type = SPK_TYPE_I32,
                       .extent = SPK_EXTENT_FIXED,
                       .columns = runner->network->head->rows,
                       .rows = 1,
                       .planes = 1,
                       .name = "the tokens of a drafter's head"};
    spk_status status = device->api.allocate(device->handle, &form, &runner->head_table, error);
    if (status == SPK_OK) {
        status = device->api.upload(device->handle, runner->head_table, 0, tokens,
                                    spk_plain_bytes(&form), error);
    }
    return spk_device_result(device, status, error);
}

spk_status spk_runner_prepare_draws(spk_runner *from, uint32_t vocabulary, spk_error *error) {
    const spk_network *network = from->network;
    for (size_t i = 0; i < SPK_COUNT(from->spare_results); i++) {
        const spk_tensor *tensor = &network->ports[SPK_PORT_TOP_IDS + i]->tensor;
        if (!(from->spare_results[i] = calloc(1, spk_plain_bytes(tensor)))) {
            return spk_fail_memory(error, "a step's inputs and results");
        }
    }
    int32_t *tokens = malloc(network->head->rows * sizeof *tokens);
    if (!tokens) {
        return spk_fail_memory(error, "the draft vocabulary");
    }
    for (uint32_t row = 0; row < network->head->rows; row++) {
        tokens[row] = spk_network_head_token(network, (int32_t)row, vocabulary);
    }
    spk_status status = upload_table(from, tokens, error);
    free(tokens);
    return status;
}

spk_status spk_runner_start_drawn(spk_runner *from, spk_runner *to, const spk_draw_row *rows,
                                  int32_t *drawn, spk_error *error) {
    spk_open_device *device = device_of(from);
    spk_draw draw = {.size = sizeof draw,
                     .row_count = to->counts.token_count,
                     .rows = rows,
                     .ids = buffer_of(from, SPK_PORT_TOP_IDS),
                     .values = buffer_of(from, SPK_PORT_TOP_VALUES),
                     .log_sums = buffer_of(from, SPK_PORT_LOG_SUM),
                     .table = from->head_table,
                     .tokens = buffer_of(to, SPK_PORT_IDS)};
    draw.drawn = drawn;
    spk_status status =
        extension_of(from)->draw(device->handle, &draw, &to->program.running, error);
    SPK_TRY(spk_device_result(device, status, error));
    from->program.is_running = false;
    to->program.is_running = to->has_drawn_ids = true;
    for (size_t i = 0; i < SPK_COUNT(from->spare_results); i++) {
        void *results = from->ports[SPK_PORT_TOP_IDS + i];
        from->ports[SPK_PORT_TOP_IDS + i] = from->spare_results[i];
        from->spare_results[i] = results;
    }
    status = spk_runner_start(to, error);
    if (status != SPK_OK) { /* so that nothing is written to `drawn` later */
        spk_program_settle(&to->program, &(spk_error){0});
    }
    return status;
}
