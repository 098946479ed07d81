/* Accepts callers. A client's thread runs its session; a rank's hands its link to its group. */
#include "rpc/server.h"

#include "rpc/session.h"
#include "rpc/socket.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/sized.h"
#include "support/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CALLER_LIMIT 128

typedef struct caller {
    spk_server *server;
    pthread_t thread;
    bool has_thread;
    bool is_known;    /* it has proved the key */
    uint64_t arrival; /* its number */
    int socket;       /* the thread's own */
    int twin;         /* by which it is dropped; -1 once the thread is done */
} caller;

struct spk_server {
    spk_serve_request host;
    rpc_key key;
    rpc_endpoint endpoint;
    int listener;
    pthread_t doorkeeper;
    atomic_bool stopping;
    uint64_t arrivals;
    pthread_mutex_t lock; /* for the list, and each caller's `twin` and `is_known` */
    rpc_mesh *meshes;
    caller callers[CALLER_LIMIT];
};

void rpc_server_list_mesh(spk_server *server, rpc_mesh *mesh) {
    pthread_mutex_lock(&server->lock);
    mesh->next = server->meshes;
    server->meshes = mesh;
    pthread_mutex_unlock(&server->lock);
}

void rpc_server_unlist_mesh(spk_server *server, rpc_mesh *mesh) {
    pthread_mutex_lock(&server->lock);
    rpc_mesh **link = &server->meshes;
    while (*link != mesh) {
        link = &(*link)->next;
    }
    *link = mesh->next;
    pthread_mutex_unlock(&server->lock);
}

void rpc_server_cancel(spk_server *server, const void *owner, uint64_t handle) {
    pthread_mutex_lock(&server->lock);
    for (rpc_mesh *mesh = server->meshes; mesh; mesh = mesh->next) {
        if ((!owner || mesh->owner == owner) && (!handle || mesh->handle == handle)) {
            mesh->exchange.cancel(mesh);
        }
    }
    pthread_mutex_unlock(&server->lock);
}

static rpc_mesh *find_mesh(const spk_server *self, const rpc_request *request) {
    rpc_mesh *mesh = self->meshes;
    while (mesh && (mesh->exchange.rank != request->to_rank ||
                    memcmp(mesh->id, request->group, sizeof mesh->id) != 0)) {
        mesh = mesh->next;
    }
    return mesh;
}

static bool find_secret(void *context, const rpc_request *request, rpc_key *secret, bool *encrypt) {
    spk_server *self = context;
    pthread_mutex_lock(&self->lock);
    const rpc_mesh *mesh = find_mesh(self, request);
    if (mesh) {
        memcpy(secret->bytes, mesh->request.secret, sizeof secret->bytes);
        *encrypt = mesh->options.encrypt;
    }
    pthread_mutex_unlock(&self->lock);
    return mesh != NULL;
}

static void admit_rank(spk_server *self, const rpc_request *request, rpc_stream *stream) {
    spk_error error;
    pthread_mutex_lock(&self->lock);
    rpc_mesh *mesh = find_mesh(self, request);
    bool refused =
        mesh && rpc_mesh_admit(mesh, request->from_rank, request->lane, stream, &error) != SPK_OK;
    pthread_mutex_unlock(&self->lock);
    if (!mesh) { /* the group has ended meanwhile */
        close(stream->socket);
        stream->close(stream);
    } else if (refused) {
        rpc_log(self->host.services, SPK_LOG_WARNING, "%s", error.message);
    }
}

static void *serve_caller(void *argument) {
    caller *who = argument;
    spk_server *self = who->server;
    rpc_endpoint peer = rpc_socket_endpoint(who->socket, true);
    bool encrypt = self->key.is_set && !self->host.allows_plaintext;
    rpc_doorman doorman = {&self->key, encrypt, self->host.services, find_secret, self};
    rpc_request request;
    rpc_stream *stream = NULL;
    spk_error error;
    spk_status status = rpc_answer(who->socket, &doorman, &request, &stream, &error);
    pthread_mutex_lock(&self->lock);
    who->is_known = status == SPK_OK;
    pthread_mutex_unlock(&self->lock);
    if (status != SPK_OK) {
        /* A health check connects and hangs up. */
        rpc_log(self->host.services, status == SPK_ERROR_IO ? SPK_LOG_DEBUG : SPK_LOG_WARNING,
                "the caller at %s %s.", peer.text, error.message);
        close(who->socket);
    } else if (request.is_rank) {
        admit_rank(self, &request, stream);
    } else {
        rpc_session_run(self, &self->host, peer.text, &request, stream);
    }
    pthread_mutex_lock(&self->lock);
    close(who->twin);
    who->twin = -1;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* When all are taken, the stranger who has waited longest makes room, so that callers who say
 * nothing cannot keep a client out. */
static caller *free_place(spk_server *self) {
    caller *vacant = NULL;
    caller *stranger = NULL;
    pthread_mutex_lock(&self->lock);
    for (caller *each = self->callers; each < self->callers + CALLER_LIMIT && !vacant; each++) {
        if (!each->has_thread || each->twin < 0) {
            vacant = each;
        } else if (!each->is_known && (!stranger || each->arrival < stranger->arrival)) {
            stranger = each;
        }
    }
    if (!vacant && stranger) {
        shutdown(stranger->twin, SHUT_RDWR);
        vacant = stranger;
    }
    pthread_mutex_unlock(&self->lock);
    if (vacant && vacant->has_thread) {
        pthread_join(vacant->thread, NULL);
        vacant->has_thread = false;
    }
    return vacant;
}

static spk_status welcome(spk_server *self, int socket, spk_error *error) {
    caller *who = free_place(self);
    int twin = who ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (twin < 0) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "there are %d already, or no more files may be opened.", CALLER_LIMIT);
    }
    *who = (caller){.server = self, .arrival = self->arrivals++, .socket = socket, .twin = twin};
    if (spk_start_thread(&who->thread, serve_caller, who, error) != SPK_OK) {
        close(twin);
        return SPK_ERROR_LIMIT;
    }
    who->has_thread = true;
    return SPK_OK;
}

static void *keep_door(void *argument) {
    spk_server *self = argument;
    while (!atomic_load(&self->stopping)) {
        poll(&(struct pollfd){self->listener, POLLIN, 0}, 1, -1);
        int socket = rpc_socket_accept(self->listener);
        spk_error error;
        if (socket < 0) {
            poll(NULL, 0, 10); /* without descriptors, the listener stays ready */
        } else if (welcome(self, socket, &error) != SPK_OK) {
            rpc_log(self->host.services, SPK_LOG_WARNING, "a caller is turned away: %s",
                    error.message);
            close(socket);
        }
    }
    return NULL;
}

static spk_status open_door(spk_server *self, spk_error *error) {
    const spk_serve_request *host = &self->host;
    if (host->key_file) {
        SPK_TRY(rpc_key_read(host->key_file, host->services, &self->key, error));
    }
    SPK_TRY(rpc_socket_listen(host->address, !self->key.is_set, &self->listener, error));
    self->endpoint = rpc_socket_endpoint(self->listener, false);
    pthread_mutex_init(&self->lock, NULL);
    spk_status status = spk_start_thread(&self->doorkeeper, keep_door, self, error);
    if (status != SPK_OK) {
        close(self->listener);
    }
    return status;
}

spk_status rpc_server_start(const spk_serve_request *request, spk_server **server,
                            spk_error *error) {
    spk_server *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the worker");
    }
    self->host.size = sizeof self->host;
    spk_sized_copy(&self->host, request);
    spk_status status = open_door(self, error);
    if (status != SPK_OK) {
        free(self);
        return status;
    }
    *server = self;
    return SPK_OK;
}

const char *rpc_server_address(const spk_server *server) {
    return server->endpoint.text;
}

void rpc_server_stop(spk_server *server) {
    atomic_store(&server->stopping, true);
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->doorkeeper, NULL);
    close(server->listener);
    caller *end = server->callers + CALLER_LIMIT;
    pthread_mutex_lock(&server->lock);
    for (const caller *each = server->callers; each < end; each++) {
        if (each->has_thread && each->twin >= 0) {
            shutdown(each->twin, SHUT_RDWR);
        }
    }
    pthread_mutex_unlock(&server->lock);
    rpc_server_cancel(server, NULL, 0);
    for (const caller *each = server->callers; each < end; each++) {
        if (each->has_thread) {
            pthread_join(each->thread, NULL);
        }
    }
    pthread_mutex_destroy(&server->lock);
    explicit_bzero(&server->key, sizeof server->key);
    free(server);
}
