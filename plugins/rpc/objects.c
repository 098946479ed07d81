/* A session's buffers, plans and groups, by their handles. */
#include "rpc/session.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static const char *const kind_names[] = {
    [RPC_BUFFER] = "buffer", [RPC_PLAN] = "plan", [RPC_GROUP] = "group"};

/* The place of the first object whose handle is not below this one. */
static size_t place_of(const rpc_session *session, uint64_t handle) {
    size_t low = 0;
    for (size_t high = session->object_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (session->objects[middle]->handle < handle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static rpc_object *look_up(const rpc_session *session, uint64_t handle) {
    size_t place = place_of(session, handle);
    bool is_there = place < session->object_count && session->objects[place]->handle == handle;
    return is_there ? session->objects[place] : NULL;
}

spk_status rpc_object_add(rpc_session *session, uint64_t handle, rpc_kind kind, rpc_object **object,
                          spk_error *error) {
    if (handle <= session->last_handle) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "handle %llu is not a new one.",
                        (unsigned long long)handle);
    }
    if (session->object_count == RPC_OBJECT_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT, "a client has at most %u buffers and plans.",
                        RPC_OBJECT_LIMIT);
    }
    if (session->object_count == session->object_capacity) {
        size_t capacity = 2 * session->object_capacity + 64;
        rpc_object **larger = realloc(session->objects, capacity * sizeof(rpc_object *));
        if (!larger) {
            return spk_fail_memory(error, "a client's handles");
        }
        session->objects = larger;
        session->object_capacity = capacity;
    }
    *object = calloc(1, sizeof **object);
    if (!*object) {
        return spk_fail_memory(error, "a client's handles");
    }
    (*object)->handle = session->last_handle = handle;
    (*object)->kind = kind;
    session->objects[session->object_count++] = *object;
    session->plan_count += kind == RPC_PLAN;
    return SPK_OK;
}

spk_status rpc_object_find(const rpc_session *session, uint64_t handle, rpc_kind kind,
                           rpc_object **object, spk_error *error) {
    *object = look_up(session, handle);
    if (!*object || (*object)->kind != kind) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "no %s has the handle %llu.", kind_names[kind],
                        (unsigned long long)handle);
    }
    return SPK_OK;
}

spk_status rpc_object_charge(rpc_session *session, rpc_object *object, uint64_t bytes,
                             spk_error *error) {
    SPK_TRY(session->host->charge(session->loan, (int64_t)bytes, error));
    object->charged = (int64_t)bytes;
    return SPK_OK;
}

spk_status rpc_plans_charge(rpc_session *session, uint64_t bytes, spk_error *error) {
    if (bytes > session->plan_bytes) {
        SPK_TRY(
            session->host->charge(session->loan, (int64_t)(bytes - session->plan_bytes), error));
        session->plan_bytes = bytes;
    }
    return SPK_OK;
}

static void free_plan(rpc_session *session, rpc_held_plan *plan) {
    if (plan->plan) {
        session->api->destroy_plan(session->device, plan->plan);
        for (uint32_t index = 0; index < plan->graph->tensor_count; index++) {
            if (plan->buffers[index]) {
                plan->buffers[index]->users--;
            }
        }
        if (plan->group) {
            plan->group->users--;
        }
    }
    free(plan->graph);
    free(plan->buffers);
    free(plan->shadows);
    free(plan->checked);
    free(plan->indices);
    free(plan->results);
}

void rpc_object_remove(rpc_session *session, rpc_object *object) {
    size_t place = place_of(session, object->handle);
    memmove(&session->objects[place], &session->objects[place + 1],
            (--session->object_count - place) * sizeof(rpc_object *));
    if (object->kind == RPC_PLAN) {
        free_plan(session, &object->plan);
        if (--session->plan_count == 0) {
            object->charged = (int64_t)session->plan_bytes;
            session->plan_bytes = 0;
        }
    } else if (object->kind == RPC_BUFFER) {
        if (object->buffer.tensor.buffer) {
            session->api->release(session->device, object->buffer.tensor.buffer);
        }
        free((char *)object->buffer.tensor.name);
        free(object->buffer.shadow);
    } else if (object->mesh) {
        rpc_server_unlist_mesh(session->server, object->mesh);
        rpc_mesh_destroy(object->mesh);
    }
    spk_error never;
    session->host->charge(session->loan, -object->charged, &never);
    free(object);
}

/* A plan is younger than all that it names, so it goes first. */
void rpc_objects_clear(rpc_session *session) {
    while (session->object_count > 0) {
        rpc_object_remove(session, session->objects[session->object_count - 1]);
    }
    free(session->objects);
    session->objects = NULL;
    session->object_capacity = 0;
}

spk_status rpc_serve_free(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    SPK_TRY(rpc_reader_end(body, error));
    rpc_object *object = look_up(session, handle);
    if (!object || object->users > 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "handle %llu cannot be freed: %s.",
                        (unsigned long long)handle,
                        object ? "a plan still names it" : "nothing has it");
    }
    rpc_object_remove(session, object);
    return SPK_OK;
}
