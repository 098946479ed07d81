/* The wire protocol. A connection opens with the fixed structs of handshake.h; all that follows is
 * frames. Numbers are little-endian, and every field is padded to 4 bytes.
 *
 * A client names its buffers, plans and groups by handles of its own choosing, which ascend, so
 * none comes back to life and none is an address. A worker takes requests in order. One that is a
 * call gets a REPLY. One that is not gets nothing, or if it fails, a FAULT that ends the session.
 *
 * The protocol grows by new calls, ops and attributes, which an older worker answers with
 * SPK_ERROR_UNSUPPORTED and goes on, and by fields at the end of rpc_description, which an older
 * client passes over. A worker sends nothing else that is new unless a new call asked for it. */
#ifndef SPK_RPC_PROTOCOL_H
#define SPK_RPC_PROTOCOL_H

#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Numbers travel as they lie in memory, which must be little-endian."
#endif

#define RPC_VERSION 2U /* of everything after the greeting; both ends must have the same */

#define RPC_FRAME_LIMIT (1U << 30)
#define RPC_GRAPH_LIMIT (1U << 18) /* tensors, and nodes */
#define RPC_OBJECT_LIMIT (1U << 18)
#define RPC_OFFER_LIMIT (256U << 20) /* bytes in one piece */
#define RPC_NO_TENSOR UINT32_MAX

typedef struct rpc_header {
    uint16_t type;
    uint16_t is_call;
    uint32_t length; /* of the body */
} rpc_header;

/* A worker's device. It travels sized, so a new field goes at the end, and 0 must mean "absent". */
typedef struct rpc_description {
    uint32_t kind; /* this and the next five are spk_device_info's */
    uint32_t capabilities;
    uint32_t prompt_tokens;
    uint32_t compute_capability;
    uint64_t memory_total;
    uint64_t memory_available;
    uint16_t plugin_abi_major; /* as the device's plugin was built */
    uint16_t plugin_abi_minor;
    uint16_t worker_abi_major; /* by which the worker checks graphs */
    uint16_t worker_abi_minor;
    uint64_t features; /* those of the device's that the worker knows too */
} rpc_description;

/* What is `sized` is a length and that many bytes; the reader takes missing ones as zeros. `text`
 * is sized, and ends with a NUL. `tensor` is role, type, extent, columns, rows, planes, a buffer's
 * handle or 0, and text. Handles, offsets and sizes have 64 bits, other numbers 32. After the arrow
 * is what a REPLY holds, behind its status of 0. */
enum {
    RPC_PULSE = 1,   /* either way, while there is nothing else to say */
    RPC_REPLY = 2,   /* status, then text if it is a failure */
    RPC_FAULT = 3,   /* status, text */
    RPC_LOG = 4,     /* level, text */
    RPC_READY = 5,   /* to a rank that has dialled: it is in the group */
    RPC_FLOATS = 6,  /* from rank to rank */
    RPC_CANCEL = 7,  /* group; it overtakes what is queued */
    RPC_BFLOATS = 8, /* RPC_FLOATS in BF16, only among ranks that have SPK_FEATURE_BF16_SUMS */

    RPC_OPEN = 16,     /* device name -> cap, takes offers, plugin, engine, machine id, host name */
    RPC_CLOSE = 17,    /* frees all */
    RPC_DESCRIBE = 18, /* -> sized rpc_description, name, pool */
    RPC_ECHO = 19,     /* anything */
    RPC_SUPPORTS = 20, /* graph of one node -> scratch, each input's bytes */
    RPC_ALLOCATE = 21, /* handle, tensor */
    RPC_FREE = 22,     /* handle of any kind, which no plan names */
    RPC_UPLOAD = 23,   /* buffer, offset, bytes to the end */
    RPC_DOWNLOAD = 24, /* buffer, offset, length -> bytes */
    RPC_OFFER = 25,    /* count; each: buffer, offset, length, id, size, source -> a byte each */
    /* handle, group or 0, graph: tensor count, node count, generation tokens, the tensors, and of
     * each node its op, its 12 inputs and 4 outputs by index, and its sized attributes */
    RPC_COMPILE = 26,
    /* plan, phase, tokens, sequences, outputs, length bound, write count, read count; of each
     * buffer, offset, length; the writes' bytes -> the reads' bytes */
    RPC_SUBMIT = 27,
    /* handle, rank, rank count, use engine, capacity, secret; of each rank name, address,
     * is loopback, transport; lanes */
    RPC_ENTER = 28,
    RPC_CONNECT = 29, /* group */
    RPC_ZEROS = 30,   /* buffer, offset, length: an upload of nothing but zeros */
    RPC_TYPE_LIMIT
};

#endif
