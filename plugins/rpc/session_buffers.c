/* A session's requests that make, fill and read buffers. */
#include "rpc/session.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>
#include <string.h>

static bool is_weight(const spk_tensor *tensor) {
    return tensor->role == SPK_ROLE_MATRIX || tensor->role == SPK_ROLE_CONSTANT;
}

static spk_status make_buffer(rpc_session *session, rpc_object *object, const spk_tensor *tensor,
                              spk_error *error) {
    rpc_held_buffer *held = &object->buffer;
    held->tensor = *tensor;
    held->tensor.name = strndup(tensor->name, SPK_NAME_CAPACITY);
    if (!held->tensor.name) {
        return spk_fail_memory(error, "a buffer");
    }
    held->missing = is_weight(tensor) ? spk_plain_bytes(tensor) : 0;
    if (rpc_object_charge(session, object, spk_plain_bytes(tensor), error) != SPK_OK) {
        spk_error_prefix(error, "no room for %s: ", held->tensor.name);
        return error->status;
    }
    spk_buffer *buffer = NULL;
    SPK_TRY(session->api->allocate(session->device, &held->tensor, &buffer, error));
    held->tensor.buffer = buffer;
    return SPK_OK;
}

spk_status rpc_serve_allocate(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    spk_tensor tensor;
    rpc_take_tensor(body, &tensor);
    SPK_TRY(rpc_reader_end(body, error));
    SPK_TRY(spk_validate_tensor_with(&tensor, session->features, error));
    if (tensor.role == SPK_ROLE_TEMPORARY || tensor.role == SPK_ROLE_BORROWED) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s has a role that takes no allocation.",
                        tensor.name);
    }
    rpc_object *object = NULL;
    SPK_TRY(rpc_object_add(session, handle, RPC_BUFFER, &object, error));
    spk_status status = make_buffer(session, object, &tensor, error);
    if (status != SPK_OK) {
        rpc_object_remove(session, object);
    }
    return status;
}

static spk_status find_target(const rpc_session *session, uint64_t handle, uint64_t offset,
                              uint64_t length, rpc_held_buffer **held, spk_error *error) {
    rpc_object *object = NULL;
    SPK_TRY(rpc_object_find(session, handle, RPC_BUFFER, &object, error));
    *held = &object->buffer;
    if (object->users > 0 && is_weight(&object->buffer.tensor)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s is in a plan, so it cannot change.",
                        object->buffer.tensor.name);
    }
    return spk_validate_upload(&object->buffer.tensor, offset, length, error);
}

static spk_status store(rpc_session *session, rpc_held_buffer *held, uint64_t offset,
                        const void *data, uint64_t length, spk_error *error) {
    held->is_shadowed = false;
    held->missing -= rpc_least(held->missing, length);
    return session->api->upload(session->device, held->tensor.buffer, offset, data, length, error);
}

spk_status rpc_serve_upload(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint64_t handle = rpc_take_64(body);
    uint64_t offset = rpc_take_64(body);
    if (body->failed) {
        return rpc_reader_end(body, error);
    }
    rpc_held_buffer *held = NULL;
    SPK_TRY(find_target(session, handle, offset, body->left, &held, error));
    SPK_TRY(store(session, held, offset, body->next, body->left, error));
    if (is_weight(&held->tensor)) {
        session->received_bytes += body->left;
    }
    if (held->tensor.role == SPK_ROLE_MATRIX && session->host->keep) {
        session->host->keep(session->host->context, body->next, body->left);
    }
    return SPK_OK;
}

spk_status rpc_serve_zeros(rpc_session *session, rpc_reader *body, spk_error *error) {
    rpc_range range = rpc_take_range(body);
    SPK_TRY(rpc_reader_end(body, error));
    rpc_held_buffer *held = NULL;
    SPK_TRY(find_target(session, range.handle, range.offset, range.length, &held, error));
    void *zeros = range.length <= RPC_FRAME_LIMIT ? calloc(1, range.length + 1) : NULL;
    spk_status status = zeros ? store(session, held, range.offset, zeros, range.length, error)
                              : spk_fail_memory(error, "an upload");
    free(zeros);
    return status;
}

spk_status rpc_serve_download(rpc_session *session, rpc_reader *body, spk_error *error) {
    rpc_range range = rpc_take_range(body);
    SPK_TRY(rpc_reader_end(body, error));
    rpc_object *object = NULL;
    SPK_TRY(rpc_object_find(session, range.handle, RPC_BUFFER, &object, error));
    const spk_tensor *tensor = &object->buffer.tensor;
    SPK_TRY(spk_validate_exchange(tensor, range.offset, range.length, error));
    void *data = rpc_put_room(&session->reply, range.length);
    SPK_TRY(rpc_writer_check(&session->reply, error));
    return session->api->download(session->device, tensor->buffer, range.offset, data, range.length,
                                  error);
}

static spk_status take_offer(rpc_session *session, rpc_reader *body, uint8_t *taken,
                             spk_error *error) {
    rpc_range range = rpc_take_range(body);
    spk_offer offer = {.offset = range.offset, .length = range.length};
    const void *id = rpc_take(body, sizeof offer.id);
    offer.source_length = rpc_take_64(body);
    offer.source = rpc_take(body, offer.source_length);
    if (!id || body->failed) {
        return spk_fail(error, SPK_ERROR_FORMAT, "an offer is malformed.");
    }
    memcpy(offer.id, id, sizeof offer.id);
    rpc_held_buffer *held = NULL;
    SPK_TRY(find_target(session, range.handle, offer.offset, offer.length, &held, error));
    session->scratch.length = 0;
    session->scratch.failed = !session->host->find || offer.length > RPC_OFFER_LIMIT;
    void *data = rpc_put_room(&session->scratch, offer.length);
    *taken = data && session->host->find(session->host->context, &offer, data);
    if (!*taken) {
        return SPK_OK;
    }
    session->found_bytes += offer.length;
    return store(session, held, offer.offset, data, offer.length, error);
}

spk_status rpc_serve_offer(rpc_session *session, rpc_reader *body, spk_error *error) {
    uint32_t count = rpc_take_32(body);
    if (count > body->left) {
        return spk_fail(error, SPK_ERROR_FORMAT, "a message lacks its %u offers.", count);
    }
    uint8_t *taken = rpc_put_room(&session->reply, count);
    SPK_TRY(rpc_writer_check(&session->reply, error));
    for (uint32_t index = 0; index < count; index++) {
        SPK_TRY(take_offer(session, body, &taken[index], error));
    }
    return rpc_reader_end(body, error);
}
