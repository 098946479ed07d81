/* One client's time with a worker: its device, and all that it has made there. Nothing that the
 * client sends is trusted, and a plugin is given only what the contract promises it. */
#ifndef SPK_RPC_SESSION_H
#define SPK_RPC_SESSION_H

#include "rpc/server.h"
#include "support/validate.h"

#include <pthread.h>

typedef struct rpc_object rpc_object;

typedef struct rpc_held_buffer {
    spk_tensor tensor; /* with the plugin's buffer */
    uint64_t missing;  /* bytes of a weight that have not been uploaded */
    void *shadow;      /* a copy of the content, once a plan takes indices from it */
    bool is_shadowed;  /* and that is up to date */
} rpc_held_buffer;

typedef struct rpc_held_plan {
    spk_plan *plan;
    spk_graph *graph;
    spk_limits limits;
    rpc_object *group;
    rpc_object **buffers; /* by tensor; NULL for a temporary */
    void **shadows;       /* likewise; set only for those in `indices` */
    uint32_t *checked;    /* nodes that follow indices which are known before the step */
    uint32_t checked_count;
    uint32_t *indices; /* the tensors that hold those */
    uint32_t index_count;
    uint32_t *results; /* tensors with buffers, that nodes write */
    uint32_t result_count;
} rpc_held_plan;

typedef enum rpc_kind {
    RPC_BUFFER,
    RPC_PLAN,
    RPC_GROUP,
} rpc_kind;

struct rpc_object {
    uint64_t handle;
    rpc_kind kind;
    uint32_t users; /* how often plans name it */
    int64_t charged;
    union {
        rpc_held_buffer buffer;
        rpc_held_plan plan;
        rpc_mesh *mesh;
    };
};

typedef struct rpc_session {
    spk_server *server;
    const spk_serve_request *host;
    const char *peer;
    rpc_request request;
    const char *cipher; /* as in rpc_stream */
    rpc_channel *channel;
    spk_loan *loan;
    const spk_plugin *api;
    spk_device *device;
    uint64_t features; /* the device's, as far as this build can check their nodes */
    rpc_writer reply;
    rpc_writer scratch;
    uint64_t last_handle;
    rpc_object **objects; /* by ascending handle */
    size_t object_count;
    size_t object_capacity;
    size_t plan_count;
    uint64_t plan_bytes;     /* charged for the scratch that its plans share, while it has any */
    uint64_t received_bytes; /* of weights */
    uint64_t found_bytes;
    spk_services services; /* the device's log, which waits here for the next reply */
    pthread_mutex_t log_lock;
    rpc_writer log;
} rpc_session;

/* Serves the client until it leaves or is lost. It takes over the stream. */
void rpc_session_run(spk_server *server, const spk_serve_request *host, const char *peer,
                     const rpc_request *request, rpc_stream *stream);

/* objects.c. A new object is zeroed; if filling it in fails, remove it. */
spk_status rpc_object_add(rpc_session *session, uint64_t handle, rpc_kind kind, rpc_object **object,
                          spk_error *error);
spk_status rpc_object_find(const rpc_session *session, uint64_t handle, rpc_kind kind,
                           rpc_object **object, spk_error *error);
spk_status rpc_object_charge(rpc_session *session, rpc_object *object, uint64_t bytes,
                             spk_error *error);
spk_status rpc_plans_charge(rpc_session *session, uint64_t bytes, spk_error *error);
void rpc_object_remove(rpc_session *session, rpc_object *object);
void rpc_objects_clear(rpc_session *session);

/* Each takes one kind of request, and appends to the reply. */
typedef spk_status rpc_handler(rpc_session *session, rpc_reader *body, spk_error *error);
rpc_handler rpc_serve_free;
rpc_handler rpc_serve_allocate;
rpc_handler rpc_serve_upload;
rpc_handler rpc_serve_zeros;
rpc_handler rpc_serve_download;
rpc_handler rpc_serve_offer;
rpc_handler rpc_serve_supports;
rpc_handler rpc_serve_compile;
rpc_handler rpc_serve_submit;

/* indices.c: a plugin may follow ids, pages and slots blindly, so the worker checks them. The
 * first finds the plan's indices, and refuses those that it could not vouch for. */
spk_status rpc_indices_survey(rpc_held_plan *plan, spk_error *error);
/* `written` is the buffer of each of the submit's writes. */
spk_status rpc_indices_check(rpc_session *session, rpc_held_plan *plan, const spk_submit *submit,
                             rpc_object *const *written, spk_error *error);

#endif
