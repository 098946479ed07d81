/* The encodings of protocol.h. */
#include "rpc/wire.h"

#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_TENSOR_BYTES 40U
#define LEAST_NODE_BYTES (4U * (2 + SPK_MAX_INPUTS + SPK_MAX_OUTPUTS))

static uint64_t padded(uint64_t length) {
    return (length + 3) & ~UINT64_C(3);
}

void *rpc_put_room(rpc_writer *writer, uint64_t length) {
    writer->failed |= length > RPC_FRAME_LIMIT - writer->length;
    if (writer->failed) {
        return NULL;
    }
    size_t end = writer->length + padded(length);
    if (end >= writer->capacity) {
        size_t capacity = end + end / 4 + 256;
        uint8_t *larger = realloc(writer->data, capacity);
        if (!larger) {
            writer->failed = true;
            return NULL;
        }
        writer->data = larger;
        writer->capacity = capacity;
    }
    uint8_t *room = writer->data + writer->length;
    memset(room + length, 0, padded(length) - length);
    writer->length = end;
    return room;
}

void rpc_put(rpc_writer *writer, const void *data, uint64_t length) {
    void *room = rpc_put_room(writer, length);
    if (room && length) {
        memcpy(room, data, length);
    }
}

void rpc_put_32(rpc_writer *writer, uint32_t value) {
    rpc_put(writer, &value, sizeof value);
}

void rpc_put_64(rpc_writer *writer, uint64_t value) {
    rpc_put(writer, &value, sizeof value);
}

void rpc_put_sized(rpc_writer *writer, const void *data, size_t length) {
    rpc_put_32(writer, (uint32_t)length);
    rpc_put(writer, data, length);
}

void rpc_put_text(rpc_writer *writer, const char *text) {
    rpc_put_sized(writer, text, strlen(text) + 1);
}

void rpc_put_tensor(rpc_writer *writer, const spk_tensor *tensor, uint64_t buffer) {
    uint32_t fields[] = {tensor->role,    tensor->type, tensor->extent,
                         tensor->columns, tensor->rows, tensor->planes};
    rpc_put(writer, fields, sizeof fields);
    rpc_put_64(writer, buffer);
    rpc_put_text(writer, tensor->name);
}

static void put_operands(rpc_writer *writer, const spk_tensor *const *operands, size_t count) {
    for (size_t place = 0; place < count; place++) {
        rpc_put_32(writer, operands[place] ? operands[place]->index : RPC_NO_TENSOR);
    }
}

void rpc_put_node(rpc_writer *writer, const spk_node *node) {
    rpc_put_32(writer, node->op);
    put_operands(writer, node->inputs, SPK_MAX_INPUTS);
    put_operands(writer, node->outputs, SPK_MAX_OUTPUTS);
    rpc_put_sized(writer, &node->parameters, sizeof node->parameters);
}

void rpc_put_group(rpc_writer *writer, const spk_group_request *request) {
    rpc_put_32(writer, request->rank_count);
    rpc_put_32(writer, request->use_engine);
    rpc_put_64(writer, request->capacity);
    rpc_put(writer, request->secret, sizeof request->secret);
    for (uint32_t rank = 0; rank < request->rank_count && rank < SPK_MAX_RANKS; rank++) {
        const spk_contact *contact = &request->contacts[rank];
        rpc_put_text(writer, contact->name);
        rpc_put_text(writer, contact->address);
        rpc_put_32(writer, contact->is_loopback);
        rpc_put_32(writer, contact->transport);
    }
    rpc_put_32(writer, rpc_lanes_of(request));
}

spk_status rpc_writer_check(const rpc_writer *writer, spk_error *error) {
    return writer->failed ? spk_fail(error, SPK_ERROR_LIMIT,
                                     "a message exceeds 1 GiB, or the memory that is free. Use "
                                     "fewer streams or a smaller model.")
                          : SPK_OK;
}

void *rpc_take(rpc_reader *reader, uint64_t length) {
    reader->failed |= length > reader->left || padded(length) > reader->left;
    if (reader->failed) {
        return NULL;
    }
    void *data = reader->next;
    reader->next += padded(length);
    reader->left -= padded(length);
    return data;
}

static void take_into(rpc_reader *reader, void *value, size_t length) {
    const void *data = rpc_take(reader, length);
    if (data) {
        memcpy(value, data, length);
    } else {
        memset(value, 0, length);
    }
}

uint32_t rpc_take_32(rpc_reader *reader) {
    uint32_t value = 0;
    take_into(reader, &value, sizeof value);
    return value;
}

uint64_t rpc_take_64(rpc_reader *reader) {
    uint64_t value = 0;
    take_into(reader, &value, sizeof value);
    return value;
}

rpc_range rpc_take_range(rpc_reader *reader) {
    rpc_range range;
    take_into(reader, &range, sizeof range);
    return range;
}

bool rpc_take_sized(rpc_reader *reader, void *value, size_t capacity) {
    uint32_t length = rpc_take_32(reader);
    const uint8_t *bytes = rpc_take(reader, length);
    memset(value, 0, capacity);
    bool is_whole = true;
    for (size_t at = 0; bytes && at < length; at++) {
        if (at < capacity) {
            ((uint8_t *)value)[at] = bytes[at];
        } else {
            is_whole &= bytes[at] == 0;
        }
    }
    return is_whole;
}

void rpc_mend_text(char *text, size_t capacity) {
    text[capacity - 1] = '\0';
    for (; *text; text++) {
        if (((uint8_t)*text < ' ' && *text != '\n') || *text == 0x7F) {
            *text = '?';
        }
    }
}

const char *rpc_take_text(rpc_reader *reader) {
    uint32_t length = rpc_take_32(reader);
    char *text = rpc_take(reader, length);
    if (!text || length == 0 || text[length - 1] != '\0') {
        reader->failed = true;
        return "";
    }
    rpc_mend_text(text, length);
    return text;
}

void rpc_take_name(rpc_reader *reader, char *name, size_t capacity) {
    snprintf(name, capacity, "%s", rpc_take_text(reader));
}

uint64_t rpc_take_tensor(rpc_reader *reader, spk_tensor *tensor) {
    *tensor = (spk_tensor){.size = sizeof *tensor};
    tensor->role = rpc_take_32(reader);
    tensor->type = rpc_take_32(reader);
    tensor->extent = rpc_take_32(reader);
    tensor->columns = rpc_take_32(reader);
    tensor->rows = rpc_take_32(reader);
    tensor->planes = rpc_take_32(reader);
    uint64_t buffer = rpc_take_64(reader);
    tensor->name = rpc_take_text(reader);
    return buffer;
}

void rpc_take_group(rpc_reader *reader, spk_group_request *request) {
    *request = (spk_group_request){.size = sizeof *request};
    request->rank_count = rpc_take_32(reader);
    request->use_engine = rpc_take_32(reader);
    request->capacity = rpc_take_64(reader);
    take_into(reader, request->secret, sizeof request->secret);
    reader->failed |= request->rank_count > SPK_MAX_RANKS;
    for (uint32_t rank = 0; !reader->failed && rank < request->rank_count; rank++) {
        spk_contact *contact = &request->contacts[rank];
        rpc_take_name(reader, contact->name, sizeof contact->name);
        rpc_take_name(reader, contact->address, sizeof contact->address);
        contact->is_loopback = rpc_take_32(reader);
        contact->transport = rpc_take_32(reader);
    }
    request->lanes = rpc_take_32(reader);
}

spk_status rpc_reader_end(const rpc_reader *reader, spk_error *error) {
    return reader->failed || reader->left > 0
               ? spk_fail(error, SPK_ERROR_FORMAT, "a message is malformed.")
               : SPK_OK;
}

static void take_operands(rpc_reader *reader, const rpc_graph *graph, const spk_tensor **operands,
                          size_t count) {
    for (size_t place = 0; place < count; place++) {
        uint32_t index = rpc_take_32(reader);
        operands[place] = index < graph->graph.tensor_count ? &graph->tensors[index] : NULL;
        reader->failed |= !operands[place] && index != RPC_NO_TENSOR;
    }
}

spk_status rpc_take_graph(rpc_reader *reader, rpc_graph *graph, spk_error *error) {
    uint32_t tensors = rpc_take_32(reader);
    uint32_t nodes = rpc_take_32(reader);
    uint32_t generation_tokens = rpc_take_32(reader);
    if (tensors == 0 || nodes == 0 || tensors > RPC_GRAPH_LIMIT || nodes > RPC_GRAPH_LIMIT ||
        tensors * LEAST_TENSOR_BYTES + nodes * LEAST_NODE_BYTES > reader->left) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "a graph claims %u tensors and %u nodes; 1 to %u of each may be sent.",
                        tensors, nodes, RPC_GRAPH_LIMIT);
    }
    graph->tensors = calloc(tensors, sizeof *graph->tensors);
    graph->handles = calloc(tensors, sizeof *graph->handles);
    graph->nodes = calloc(nodes, sizeof *graph->nodes);
    graph->tensor_list = calloc(tensors, sizeof(spk_tensor *));
    graph->node_list = calloc(nodes, sizeof(spk_node *));
    if (!graph->tensors || !graph->handles || !graph->nodes || !graph->tensor_list ||
        !graph->node_list) {
        return spk_fail_memory(error, "a graph");
    }
    graph->graph = (spk_graph){sizeof graph->graph, tensors,         nodes, generation_tokens,
                               graph->tensor_list,  graph->node_list};
    for (uint32_t index = 0; index < tensors; index++) {
        graph->handles[index] = rpc_take_tensor(reader, &graph->tensors[index]);
        graph->tensors[index].index = index;
        graph->tensor_list[index] = &graph->tensors[index];
    }
    for (uint32_t index = 0; index < nodes; index++) {
        spk_node *node = &graph->nodes[index];
        node->size = sizeof *node;
        node->op = rpc_take_32(reader);
        take_operands(reader, graph, node->inputs, SPK_MAX_INPUTS);
        take_operands(reader, graph, node->outputs, SPK_MAX_OUTPUTS);
        if (!rpc_take_sized(reader, &node->parameters, sizeof node->parameters)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "op %u has an attribute that is unknown to this worker. Upgrade it.",
                            node->op);
        }
        graph->node_list[index] = node;
    }
    return rpc_reader_end(reader, error);
}

void rpc_graph_free(rpc_graph *graph) {
    free(graph->tensors);
    free(graph->handles);
    free(graph->nodes);
    free(graph->tensor_list);
    free(graph->node_list);
    *graph = (rpc_graph){0};
}
