/* A graph in one allocation: the graph, its two lists, the nodes, the tensors, then the names. */
#include "support/graph_copy.h"

#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

static void *take(char **cursor, size_t bytes) {
    void *start = *cursor;
    *cursor += bytes;
    return start;
}

static void redirect(const spk_tensor **operands, int count, const spk_tensor *tensors) {
    for (int place = 0; place < count; place++) {
        if (operands[place]) {
            operands[place] = &tensors[operands[place]->index];
        }
    }
}

spk_status spk_graph_copy(const spk_graph *graph, spk_graph **copy, spk_error *error) {
    size_t bytes = sizeof(spk_graph) + graph->node_count * (sizeof(void *) + sizeof(spk_node)) +
                   graph->tensor_count * (sizeof(void *) + sizeof(spk_tensor));
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        bytes += strlen(graph->tensors[index]->name) + 1;
    }
    char *cursor = calloc(1, bytes);
    if (!cursor) {
        return spk_fail_memory(error, "a copy of the graph");
    }
    spk_graph *result = take(&cursor, sizeof(spk_graph));
    const spk_node **node_list = take(&cursor, graph->node_count * sizeof(void *));
    const spk_tensor **tensor_list = take(&cursor, graph->tensor_count * sizeof(void *));
    spk_node *nodes = take(&cursor, graph->node_count * sizeof(spk_node));
    spk_tensor *tensors = take(&cursor, graph->tensor_count * sizeof(spk_tensor));

    /* The originals may be another version's longer or shorter structs; the copies have this
     * build's sizes. */
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *original = graph->tensors[index];
        size_t length = strlen(original->name) + 1;
        spk_sized_assign(&tensors[index], sizeof *tensors, original);
        tensors[index].name = memcpy(take(&cursor, length), original->name, length);
        tensor_list[index] = &tensors[index];
    }
    for (uint32_t index = 0; index < graph->node_count; index++) {
        spk_sized_assign(&nodes[index], sizeof *nodes, graph->nodes[index]);
        redirect(nodes[index].inputs, SPK_MAX_INPUTS, tensors);
        redirect(nodes[index].outputs, SPK_MAX_OUTPUTS, tensors);
        node_list[index] = &nodes[index];
    }
    spk_sized_assign(result, sizeof *result, graph);
    result->tensors = tensor_list;
    result->nodes = node_list;
    *copy = result;
    return SPK_OK;
}
