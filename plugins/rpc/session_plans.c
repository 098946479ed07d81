/* A session's requests that ask about nodes, compile plans and run steps. */
#include "rpc/session.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/graph_copy.h"

#include <stdlib.h>

static spk_status ask_device(rpc_session *session, const spk_node *node, spk_support *support,
                             spk_error *error) {
    SPK_TRY(spk_validate_node_with(node, session->features, error));
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        if (node->inputs[place] && node->inputs[place]->role == SPK_ROLE_BORROWED) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "a worker cannot read the client's file mapping. Do without "
                            "--mmap-experts.");
        }
    }
    *support = (spk_support){.size = sizeof *support};
    return session->api->supports(session->device, node, support, error);
}

spk_status rpc_serve_supports(rpc_session *session, rpc_reader *body, spk_error *error) {
    rpc_graph question = {0};
    spk_support support;
    spk_status status = rpc_take_graph(body, &question, error);
    if (status == SPK_OK) {
        status = ask_device(session, question.nodes, &support, error);
    }
    rpc_graph_free(&question);
    SPK_TRY(status);
    rpc_put_64(&session->reply, support.scratch_bytes);
    rpc_put(&session->reply, support.input_bytes, sizeof support.input_bytes);
    return SPK_OK;
}

static spk_status bind_buffer(const rpc_session *session, spk_tensor *tensor, uint64_t handle,
                              rpc_object **object, spk_error *error) {
    SPK_TRY(spk_validate_tensor_with(tensor, session->features, error));
    SPK_TRY(rpc_object_find(session, handle, RPC_BUFFER, object, error));
    const rpc_held_buffer *held = &(*object)->buffer;
    SPK_TRY(spk_validate_binding(tensor, &held->tensor, error));
    if (held->missing > 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s has not been uploaded whole.", tensor->name);
    }
    tensor->buffer = held->tensor.buffer;
    return SPK_OK;
}

/* The temporaries are the plugin's to lay out, but the largest is a floor under what it needs.
 * Plans run one at a time and share their scratch, as the client's planner counts on. */
static spk_status check_nodes(rpc_session *session, const spk_graph *graph, spk_error *error) {
    uint64_t largest = 0;
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const spk_node *node = graph->nodes[index];
        spk_support support;
        SPK_TRY(ask_device(session, node, &support, error));
        uint64_t bytes = node->outputs[0]->buffer ? 0 : spk_plain_bytes(node->outputs[0]);
        largest = bytes > largest ? bytes : largest;
    }
    if (rpc_plans_charge(session, largest, error) != SPK_OK) {
        spk_error_prefix(error, "no room for a plan: ");
        return error->status;
    }
    return SPK_OK;
}

static spk_status compile_plan(rpc_session *session, rpc_held_plan *held, spk_error *error) {
    const spk_plugin *api = session->api;
    const spk_exchange *exchange = held->group ? &held->group->mesh->exchange : NULL;
    const spk_collective_extension *collective =
        api->extension ? api->extension(session->device, SPK_EXTENSION_COLLECTIVE) : NULL;
    SPK_TRY(spk_validate_reductions(held->graph, exchange ? exchange->capacity : 0, error));
    if (exchange && !collective) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "%s cannot be a rank of a tensor split.",
                        session->loan->plugin);
    }
    spk_plan *plan = NULL;
    SPK_TRY(exchange ? collective->compile(session->device, held->graph, exchange, &plan, error)
                     : api->compile(session->device, held->graph, &plan, error));
    held->plan = plan;
    for (uint32_t index = 0; index < held->graph->tensor_count; index++) {
        if (held->buffers[index]) {
            held->buffers[index]->users++;
        }
    }
    if (held->group) {
        held->group->users++;
    }
    return SPK_OK;
}

static spk_status make_plan(rpc_session *session, rpc_object *object, uint64_t group,
                            rpc_graph *sent, spk_error *error) {
    rpc_held_plan *held = &object->plan;
    if (group) {
        SPK_TRY(rpc_object_find(session, group, RPC_GROUP, &held->group, error));
    }
    held->buffers = calloc(sent->graph.tensor_count, sizeof(rpc_object *));
    if (!held->buffers) {
        return spk_fail_memory(error, "a plan");
    }
    for (uint32_t index = 0; index < sent->graph.tensor_count; index++) {
        if (sent->handles[index]) {
            SPK_TRY(bind_buffer(session, &sent->tensors[index], sent->handles[index],
                                &held->buffers[index], error));
        }
    }
    SPK_TRY(spk_validate_graph_with(&sent->graph, session->features, error));
    SPK_TRY(check_nodes(session, &sent->graph, error));
    SPK_TRY(spk_graph_copy(&sent->graph, &held->graph, error));
    held->limits = spk_graph_limits(held->graph);
    SPK_TRY(rpc_indices_survey(held, error));
    return compile_plan(session, held, error);
}

spk_status rpc_serve_compile(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    uint64_t group = rpc_take_64(body);
    rpc_graph sent = {0};
    rpc_object *object = NULL;
    if (session->host->settle) {
        session->host->settle(session->host->context);
    }
    spk_status status = rpc_take_graph(body, &sent, error);
    if (status == SPK_OK) {
        status = rpc_object_add(session, handle, RPC_PLAN, &object, error);
    }
    if (status == SPK_OK && (status = make_plan(session, object, group, &sent, error)) != SPK_OK) {
        rpc_object_remove(session, object);
    }
    rpc_graph_free(&sent);
    return status;
}

/* Fills in the submit's transfers, and the buffer of each. Reads land in the reply. */
static spk_status take_transfers(rpc_session *session, rpc_reader *body, spk_submit *submit,
                                 spk_transfer *transfers, rpc_object **buffers, spk_error *error) {
    size_t count = (size_t)submit->write_count + submit->read_count;
    uint64_t read_bytes = 0;
    for (size_t index = 0; index < count; index++) {
        spk_transfer *each = &transfers[index];
        rpc_range range = rpc_take_range(body);
        *each = (spk_transfer){.offset = range.offset, .length = range.length};
        SPK_TRY(rpc_object_find(session, range.handle, RPC_BUFFER, &buffers[index], error));
        const spk_tensor *tensor = &buffers[index]->buffer.tensor;
        SPK_TRY(spk_validate_exchange(tensor, each->offset, each->length, error));
        each->buffer = tensor->buffer;
        read_bytes += index < submit->write_count ? 0 : rpc_least(each->length, RPC_FRAME_LIMIT);
    }
    for (size_t index = 0; index < submit->write_count; index++) {
        transfers[index].host = rpc_take(body, transfers[index].length);
    }
    SPK_TRY(rpc_reader_end(body, error));
    uint8_t *room = rpc_put_room(&session->reply, read_bytes);
    SPK_TRY(rpc_writer_check(&session->reply, error));
    for (size_t index = submit->write_count; index < count; index++) {
        transfers[index].host = room;
        room += transfers[index].length;
    }
    submit->writes = transfers;
    submit->reads = transfers + submit->write_count;
    return SPK_OK;
}

static spk_status run_step(rpc_session *session, rpc_held_plan *held, const spk_submit *submit,
                           rpc_object *const *buffers, spk_error *error) {
    SPK_TRY(spk_validate_submit_with(submit, &held->limits, session->features, error));
    uint64_t ticket = 0;
    spk_status status = rpc_indices_check(session, held, submit, buffers, error);
    if (status == SPK_OK) {
        status = session->api->submit(session->device, held->plan, submit, &ticket, error);
    }
    if (status == SPK_OK) {
        status = session->api->wait(session->device, ticket, SPK_WAIT_FOREVER, error);
    }
    for (uint32_t index = 0; index < held->result_count; index++) {
        held->buffers[held->results[index]]->buffer.is_shadowed = false;
    }
    for (uint32_t index = 0; status != SPK_OK && index < submit->write_count; index++) {
        buffers[index]->buffer.is_shadowed = false; /* the write may not have been made */
    }
    return status;
}

spk_status rpc_serve_submit(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    spk_submit submit = {.size = sizeof submit};
    submit.phase = rpc_take_32(body);
    submit.token_count = rpc_take_32(body);
    submit.sequence_count = rpc_take_32(body);
    submit.output_count = rpc_take_32(body);
    submit.length_bound = rpc_take_32(body);
    submit.write_count = rpc_take_32(body);
    submit.read_count = rpc_take_32(body);
    size_t count = (size_t)submit.write_count + submit.read_count;
    if (body->failed || count > body->left / sizeof(rpc_range)) {
        return spk_fail(error, SPK_ERROR_FORMAT, "a submit is cut short.");
    }
    rpc_object *plan = NULL;
    SPK_TRY(rpc_object_find(session, handle, RPC_PLAN, &plan, error));
    spk_transfer *transfers = calloc(count + 1, sizeof *transfers);
    rpc_object **buffers = calloc(count + 1, sizeof(rpc_object *));
    spk_status status = transfers && buffers
                            ? take_transfers(session, body, &submit, transfers, buffers, error)
                            : spk_fail_memory(error, "a step");
    if (status == SPK_OK) {
        status = run_step(session, &plan->plan, &submit, buffers, error);
    }
    rpc_channel_set_eager(session->channel, submit.phase == SPK_PHASE_GENERATION);
    free(transfers);
    free(buffers);
    return status;
}
