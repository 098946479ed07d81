/* Writing and reading a frame's body. Both go on quietly after a failure, and are checked once. */
#ifndef SPK_RPC_WIRE_H
#define SPK_RPC_WIRE_H

#include "rpc/protocol.h"

#include <sparkplug/ext/remote.h>

#include <stdbool.h>
#include <stddef.h>

/* An older host's request ends before its lanes. */
static inline uint32_t rpc_lanes_of(const spk_group_request *request) {
    return request->size > offsetof(spk_group_request, lanes) ? request->lanes : 0;
}

/* A zeroed struct is empty. */
typedef struct rpc_writer {
    uint8_t *data;
    size_t length;
    size_t capacity;
    bool failed; /* out of memory, or past the limit of a frame */
} rpc_writer;

/* Room for so many more bytes, or NULL. It moves with the next call. */
void *rpc_put_room(rpc_writer *writer, uint64_t length);
void rpc_put(rpc_writer *writer, const void *data, uint64_t length);
void rpc_put_32(rpc_writer *writer, uint32_t value);
void rpc_put_64(rpc_writer *writer, uint64_t value);
void rpc_put_sized(rpc_writer *writer, const void *data, size_t length);
void rpc_put_text(rpc_writer *writer, const char *text);
void rpc_put_tensor(rpc_writer *writer, const spk_tensor *tensor, uint64_t buffer);
/* Operands go by their `index`. */
void rpc_put_node(rpc_writer *writer, const spk_node *node);
void rpc_put_group(rpc_writer *writer, const spk_group_request *request);
spk_status rpc_writer_check(const rpc_writer *writer, spk_error *error);

typedef struct rpc_reader {
    uint8_t *next;
    size_t left;
    bool failed;
} rpc_reader;

/* Past the end, these give NULL, zero or "". Text has had its control characters replaced. */
void *rpc_take(rpc_reader *reader, uint64_t length);
uint32_t rpc_take_32(rpc_reader *reader);
uint64_t rpc_take_64(rpc_reader *reader);
/* What the sender's struct lacks is zero. False if it sets a byte past `capacity`. */
bool rpc_take_sized(rpc_reader *reader, void *value, size_t capacity);
const char *rpc_take_text(rpc_reader *reader);
void rpc_take_name(rpc_reader *reader, char *name, size_t capacity);
typedef struct rpc_range {
    uint64_t handle;
    uint64_t offset;
    uint64_t length;
} rpc_range;

rpc_range rpc_take_range(rpc_reader *reader);
/* Gives the handle of its buffer. The name lies in the frame. */
uint64_t rpc_take_tensor(rpc_reader *reader, spk_tensor *tensor);
void rpc_take_group(rpc_reader *reader, spk_group_request *request);
/* Fails unless the body was just as long as what was taken. */
spk_status rpc_reader_end(const rpc_reader *reader, spk_error *error);

/* A graph as it came, without buffers and not yet validated. A zeroed struct is empty. */
typedef struct rpc_graph {
    spk_graph graph;
    spk_tensor *tensors;
    uint64_t *handles; /* by tensor */
    spk_node *nodes;
    const spk_tensor **tensor_list;
    const spk_node **node_list;
} rpc_graph;

/* Takes the rest of the body. Free the graph even if this fails. */
spk_status rpc_take_graph(rpc_reader *reader, rpc_graph *graph, spk_error *error);
void rpc_graph_free(rpc_graph *graph);

/* Makes a peer's bytes safe to print. */
void rpc_mend_text(char *text, size_t capacity);

#endif
