/* The proxy: a device that passes its calls to a worker. It checks what it can by itself, so that
 * uploads and submits need not wait for an answer. */
#ifndef SPK_RPC_PROXY_H
#define SPK_RPC_PROXY_H

#include "rpc/channel.h"
#include "rpc/system.h"
#include "support/validate.h"

#define RPC_ANSWER_BUCKETS 256

/* A submit whose reply has not been read. */
typedef struct rpc_step {
    struct rpc_step *next;
    uint64_t ticket;
    uint32_t read_count;
    spk_transfer reads[];
} rpc_step;

struct spk_device {
    const spk_services *services;
    rpc_link_options options;
    rpc_channel *channel;
    rpc_writer request; /* the one that is being written */
    spk_remote_info remote;
    uint64_t sent_bytes;
    rpc_machine machine;
    rpc_description description; /* the last one */
    spk_link_speed speed;
    uint64_t last_handle;
    uint64_t last_ticket;
    rpc_step *first_step;
    rpc_step *last_step;
    uint64_t failed_ticket; /* the first submit whose failure no wait has returned; or 0 */
    spk_error failure;
    spk_error loss; /* why the device is lost */
    size_t answer_count;
    struct rpc_answer *answers[RPC_ANSWER_BUCKETS]; /* of `supports` */
};

struct spk_buffer {
    uint64_t handle;
    spk_tensor tensor;
    char name[];
};

struct spk_plan {
    uint64_t handle;
    spk_limits limits;
};

/* proxy.c: the conversation. `rpc_begin` gives the emptied request. */
rpc_writer *rpc_begin(spk_device *device);
/* Sends the request, then `frame`'s tail, and waits only while more than `backlog` is queued. */
spk_status rpc_post(spk_device *device, rpc_frame frame, size_t backlog, spk_error *error);
/* Sends it and gives the reply's body, which lasts until the next call. */
spk_status rpc_call(spk_device *device, uint16_t type, rpc_reader *reply, spk_error *error);
/* A reply that is too short or too long loses the device. */
spk_status rpc_reply_end(spk_device *device, const rpc_reader *reply, spk_error *error);
/* Reads the replies to submits up to this ticket. With 0, only what has come already. */
spk_status rpc_collect(spk_device *device, uint64_t ticket, uint64_t deadline, spk_error *error);
void rpc_free_handle(spk_device *device, uint64_t handle);

/* proxy_open.c */
extern const spk_option rpc_options[];
spk_status rpc_open(const spk_open_request *request, spk_device **device, spk_error *error);
void rpc_close(spk_device *device);
spk_status rpc_describe(spk_device *device, spk_device_info *info, spk_error *error);

/* proxy_supports.c */
spk_status rpc_supports(spk_device *device, const spk_node *node, spk_support *support,
                        spk_error *error);
void rpc_forget_answers(spk_device *device);

/* proxy_plans.c */
spk_status rpc_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                        spk_error *error);
void rpc_release(spk_device *device, spk_buffer *buffer);
spk_status rpc_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                      uint64_t length, spk_error *error);
spk_status rpc_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                        uint64_t length, spk_error *error);
spk_status rpc_compile_rank(spk_device *device, uint64_t group, const spk_graph *graph,
                            spk_plan **plan, spk_error *error);
void rpc_destroy_plan(spk_device *device, spk_plan *plan);
spk_status rpc_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                      uint64_t *ticket, spk_error *error);
spk_status rpc_wait(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error);

/* proxy_remote.c */
extern const spk_remote_extension rpc_remote_extension;

#endif
