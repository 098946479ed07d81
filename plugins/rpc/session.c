/* A session's loop, and the requests that concern the device and its groups. */
#include "rpc/session.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define READ_AHEAD (4U << 20)
#define REPLY_BACKLOG (64U << 20)
#define LOG_LIMIT (64U << 10)

static void note_line(void *context, uint32_t level, const char *line) {
    rpc_session *self = context;
    pthread_mutex_lock(&self->log_lock);
    if (self->log.length < LOG_LIMIT) {
        rpc_put_32(&self->log, level);
        rpc_put_text(&self->log, line);
    }
    pthread_mutex_unlock(&self->log_lock);
}

static void send_log(rpc_session *self) {
    pthread_mutex_lock(&self->log_lock);
    rpc_reader lines = {self->log.data, self->log.length, self->log.failed};
    while (lines.left > 0 && !lines.failed) {
        rpc_frame frame = {RPC_LOG, .head = lines.next, .head_length = lines.left};
        rpc_take_32(&lines);
        rpc_take_text(&lines);
        frame.head_length -= lines.left;
        spk_error ignored; /* the reply meets it too */
        rpc_channel_send(self->channel, &frame, &ignored);
    }
    self->log.length = 0;
    self->log.failed = false;
    pthread_mutex_unlock(&self->log_lock);
}

static const char *engine_of(const rpc_session *self) {
    const spk_collective_extension *collective =
        self->api->extension ? self->api->extension(self->device, SPK_EXTENSION_COLLECTIVE) : NULL;
    return collective && collective->engine ? collective->engine : "";
}

static spk_status serve_open(rpc_session *self, rpc_reader *body, spk_error *error) {
    const char *name = rpc_take_text(body);
    SPK_TRY(rpc_reader_end(body, error));
    if (self->loan) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the session has its device already.");
    }
    SPK_TRY(self->host->lend(self->host->context, name, &self->services, &self->loan, error));
    self->api = self->loan->api;
    self->device = self->loan->device;
    spk_device_info info = {.size = sizeof info};
    SPK_TRY(self->host->describe(self->loan, &info, error));
    self->features = info.features & spk_known_features();
    rpc_machine machine = rpc_this_machine();
    rpc_put_64(&self->reply, self->loan->memory_cap);
    rpc_put_32(&self->reply, self->host->find != NULL);
    rpc_put_text(&self->reply, self->loan->plugin);
    rpc_put_text(&self->reply, engine_of(self));
    rpc_put_text(&self->reply, machine.id);
    rpc_put_text(&self->reply, machine.name);
    rpc_log(self->host->services, SPK_LOG_NOTICE, "%s has taken %s, over %s with %s.", self->peer,
            self->loan->plugin, self->request.transport == RPC_OVER_TCP ? "TCP" : "RDMA",
            self->cipher ? self->cipher : "no encryption");
    return SPK_OK;
}

static void give_back(rpc_session *self, const char *how) {
    if (self->loan) {
        rpc_objects_clear(self);
        self->host->give_back(self->loan);
        self->loan = NULL;
        rpc_log(self->host->services, SPK_LOG_NOTICE,
                "%s Its memory is free. Of its weights, %llu bytes travelled and %llu were here.",
                how, (unsigned long long)self->received_bytes,
                (unsigned long long)self->found_bytes);
    }
}

static spk_status serve_close(rpc_session *self, rpc_reader *body, spk_error *error) {
    SPK_TRY(rpc_reader_end(body, error));
    char line[SPK_ADDRESS_CAPACITY + 32];
    snprintf(line, sizeof line, "%s has left.", self->peer);
    give_back(self, line);
    return SPK_OK;
}

static spk_status serve_describe(rpc_session *self, rpc_reader *body, spk_error *error) {
    SPK_TRY(rpc_reader_end(body, error));
    spk_device_info info = {.size = sizeof info};
    SPK_TRY(self->host->describe(self->loan, &info, error));
    rpc_description description = {.kind = info.kind,
                                   .capabilities = info.capabilities,
                                   .prompt_tokens = info.prompt_tokens,
                                   .compute_capability = info.compute_capability,
                                   .memory_total = info.memory_total,
                                   .memory_available = info.memory_available,
                                   .plugin_abi_major = self->api->abi_major,
                                   .plugin_abi_minor = self->api->abi_minor,
                                   .worker_abi_major = SPK_ABI_MAJOR,
                                   .worker_abi_minor = SPK_ABI_MINOR,
                                   .features = self->features};
    rpc_put_sized(&self->reply, &description, sizeof description);
    rpc_put_text(&self->reply, info.name);
    rpc_put_text(&self->reply, info.pool);
    return SPK_OK;
}

static spk_status serve_echo(rpc_session *self, rpc_reader *body, spk_error *error) {
    (void)self, (void)body, (void)error;
    return SPK_OK;
}

static spk_status serve_enter(rpc_session *self, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    uint32_t rank = rpc_take_32(body);
    spk_group_request request;
    rpc_take_group(body, &request);
    SPK_TRY(rpc_reader_end(body, error));
    if (request.use_engine && self->cipher) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "an engine's traffic cannot be encrypted. Set placement.collective to "
                        "transport, or encrypt = false on both ends.");
    }
    if (request.use_engine && !*engine_of(self)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "%s has no engine to reduce through.",
                        self->loan->plugin);
    }
    rpc_object *group = NULL;
    SPK_TRY(rpc_object_add(self, handle, RPC_GROUP, &group, error));
    spk_status status =
        rpc_mesh_create(&request, rank, &self->request.options, &group->mesh, error);
    if (status == SPK_OK) {
        group->mesh->owner = self;
        group->mesh->handle = handle;
        rpc_server_list_mesh(self->server, group->mesh);
        status = rpc_object_charge(self, group, 2 * request.capacity * sizeof(float), error);
    }
    if (status != SPK_OK) {
        rpc_object_remove(self, group);
    }
    return status;
}

static spk_status serve_connect(rpc_session *self, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    SPK_TRY(rpc_reader_end(body, error));
    rpc_object *group = NULL;
    SPK_TRY(rpc_object_find(self, handle, RPC_GROUP, &group, error));
    return rpc_mesh_dial(group->mesh, self->host->services, error);
}

static spk_status dispatch(rpc_session *self, rpc_message *message, spk_error *error) {
    static rpc_handler *const handlers[RPC_TYPE_LIMIT] = {
        [RPC_OPEN] = serve_open,
        [RPC_CLOSE] = serve_close,
        [RPC_DESCRIBE] = serve_describe,
        [RPC_ECHO] = serve_echo,
        [RPC_SUPPORTS] = rpc_serve_supports,
        [RPC_ALLOCATE] = rpc_serve_allocate,
        [RPC_FREE] = rpc_serve_free,
        [RPC_UPLOAD] = rpc_serve_upload,
        [RPC_ZEROS] = rpc_serve_zeros,
        [RPC_DOWNLOAD] = rpc_serve_download,
        [RPC_OFFER] = rpc_serve_offer,
        [RPC_COMPILE] = rpc_serve_compile,
        [RPC_SUBMIT] = rpc_serve_submit,
        [RPC_ENTER] = serve_enter,
        [RPC_CONNECT] = serve_connect,
    };
    if (message->type >= RPC_TYPE_LIMIT || !handlers[message->type]) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "request %u is unknown to this worker. Upgrade it.", message->type);
    }
    if (!self->loan && message->type != RPC_OPEN && message->type != RPC_CLOSE) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the session has no device.");
    }
    rpc_put_32(&self->reply, SPK_OK);
    SPK_TRY(handlers[message->type](self, &message->body, error));
    return rpc_writer_check(&self->reply, error);
}

/* Gives false once the session has had its fault. */
static bool answer(rpc_session *self, rpc_message *message) {
    spk_error error;
    error.message[0] = '\0';
    self->reply.length = 0;
    self->reply.failed = false;
    rpc_channel_set_eager(self->channel, false);
    spk_status status = dispatch(self, message, &error);
    if (status == SPK_OK && !message->is_call) {
        return true;
    }
    if (status != SPK_OK) {
        error.message[sizeof error.message - 1] = '\0';
        self->reply.length = 0;
        self->reply.failed = false;
        rpc_put_32(&self->reply, (uint32_t)status);
        rpc_put_text(&self->reply, error.message);
        if (message->type != RPC_SUPPORTS) {
            rpc_log(self->host->services, SPK_LOG_WARNING, "%s: %s", self->peer, error.message);
        }
        if (message->type == RPC_SUBMIT) { /* its peers would wait for it */
            rpc_server_cancel(self->server, self, 0);
        }
    }
    send_log(self);
    rpc_frame frame = {message->is_call ? RPC_REPLY : RPC_FAULT, .head = self->reply.data,
                       .head_length = self->reply.length};
    if (rpc_channel_send(self->channel, &frame, &error) == SPK_OK) {
        rpc_channel_drain(self->channel, REPLY_BACKLOG, &error);
    }
    return message->is_call;
}

static void interrupt(void *context, uint64_t group) {
    rpc_session *self = context;
    rpc_server_cancel(self->server, self, group);
}

/* Gives whether any request came. */
static bool converse(rpc_session *self, spk_error *error) {
    bool has_spoken = false;
    bool is_sound = true;
    rpc_message message;
    /* After a fault it reads on, as hanging up could cost the client the reason. */
    while (rpc_channel_check(self->channel, error) == SPK_OK &&
           rpc_channel_receive(self->channel, RPC_FOREVER, &message, error) == SPK_OK) {
        has_spoken = true;
        if (is_sound && !answer(self, &message)) {
            is_sound = false;
            give_back(self, "That ends its session.");
        }
    }
    return has_spoken;
}

void rpc_session_run(spk_server *server, const spk_serve_request *host, const char *peer,
                     const rpc_request *request, rpc_stream *stream) {
    char name[SPK_ADDRESS_CAPACITY + 16];
    snprintf(name, sizeof name, "The client at %s", peer);
    rpc_session self = {.server = server,
                        .host = host,
                        .peer = name,
                        .request = *request,
                        .cipher = stream->cipher,
                        .services = {sizeof self.services, 0, &self, note_line, NULL},
                        .log_lock = PTHREAD_MUTEX_INITIALIZER};
    self.request.options.encrypt = stream->cipher != NULL;
    rpc_channel_setup setup = {name, request->options, READ_AHEAD, interrupt, &self};
    spk_error error;
    if (rpc_channel_open(stream, &setup, &self.channel, &error) != SPK_OK) {
        rpc_log(host->services, SPK_LOG_WARNING, "%s is turned away: %s", name, error.message);
        return;
    }
    bool has_spoken = converse(&self, &error);
    rpc_channel_close(self.channel);
    if (!has_spoken) {
        rpc_log(host->services, SPK_LOG_WARNING, "%s", error.message);
    }
    give_back(&self, error.message);
    free(self.reply.data);
    free(self.scratch.data);
    free(self.log.data);
    malloc_trim(0);
}
