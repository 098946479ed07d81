/* A remote device's options, its opening and closing, and what it is. */
#include "rpc/handshake.h"
#include "rpc/proxy.h"
#include "rpc/socket.h"
#include "support/fail.h"
#include "support/sized.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ADDRESS,
    KEY_FILE,
    ENCRYPT,
    DEVICE,
    TIMEOUT,
    SPIN,
    RAILS,
    LABEL,
    OPTION_COUNT
};

const spk_option rpc_options[] = {
    [ADDRESS] = {"address", "HOST:PORT of the worker; the port is " RPC_DEFAULT_PORT " by default"},
    [KEY_FILE] = {"key_file", "the worker's key; by default none, which serves only on loopback"},
    [ENCRYPT] = {"encrypt", "false, if the worker has it too, leaves a keyed link unencrypted"},
    [DEVICE] = {"device", "which of the worker's devices, by name; by default its first"},
    [TIMEOUT] = {"timeout", "seconds of silence after which either end is lost; by default 10"},
    [SPIN] = {"spin", "the most milliseconds that a waiter spins between tokens; by default 100"},
    [RAILS] = {"rails", "the most RDMA ports that carry one link, 1 to 4; by default 2"},
    [LABEL] = {"label", "what messages call the worker; by default its address"},
    [OPTION_COUNT] = {NULL, NULL},
};

/* Gives thousandths. It is read by hand, as the host's locale may want a decimal comma. */
static spk_status read_number(const char *const *values, size_t option, const char *unit,
                              uint32_t least, uint32_t most, uint32_t *result, spk_error *error) {
    const char *text = values[option];
    uint64_t number = 0;
    const char *next = text;
    for (; *next >= '0' && *next <= '9' && number <= most; next++) {
        number = 10 * number + 1000 * (uint64_t)(*next - '0');
    }
    next += *next == '.';
    for (uint64_t scale = 100; *next >= '0' && *next <= '9'; next++, scale /= 10) {
        number += scale * (uint64_t)(*next - '0');
    }
    bool has_digits = strcspn(text, "0123456789") < (size_t)(next - text);
    next += strspn(next, " ");
    if (!has_digits || (*next && strcmp(next, unit) != 0) || number < least || number > most ||
        (option == RAILS && number % 1000 != 0)) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "%s = %.40s: give a number from %g to %g%s%s.",
                        rpc_options[option].key, text, least / 1000.0, most / 1000.0,
                        *unit ? " " : "", unit);
    }
    *result = (uint32_t)number;
    return SPK_OK;
}

static spk_status read_switch(const char *const *values, size_t option, bool *result,
                              spk_error *error) {
    static const char *const pairs[][2] = {{"false", "true"}, {"off", "on"},
                                           {"no", "yes"},     {"0", "1"},
                                           {"n", "y"},        {"disabled", "enabled"}};
    for (size_t i = 0; i < RPC_COUNT(pairs); i++) {
        *result = strcasecmp(values[option], pairs[i][1]) == 0;
        if (*result || strcasecmp(values[option], pairs[i][0]) == 0) {
            return SPK_OK;
        }
    }
    return spk_fail(error, SPK_ERROR_SETTINGS, "%s = %.40s: give true or false.",
                    rpc_options[option].key, values[option]);
}

static spk_status read_options(const spk_open_request *request, const char **values,
                               rpc_link_options *link, spk_error *error) {
    for (uint32_t i = 0; i < request->option_count; i++) {
        size_t option = 0;
        while (option < OPTION_COUNT &&
               strcmp(rpc_options[option].key, request->options[i].key) != 0) {
            option++;
        }
        if (option == OPTION_COUNT) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "a remote device has no option \"%s\".",
                            request->options[i].key);
        }
        values[option] = request->options[i].value;
    }
    if (!values[ADDRESS]) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "no worker is named. Give --rpc HOST:PORT, or set address in the device's "
                        "section.");
    }
    SPK_TRY(read_number(values, TIMEOUT, "s", RPC_LEAST_TIMEOUT, RPC_MOST_TIMEOUT,
                        &link->timeout_milliseconds, error));
    SPK_TRY(read_number(values, SPIN, "ms", 0, RPC_MOST_SPIN, &link->spin_microseconds, error));
    SPK_TRY(read_number(values, RAILS, "", 1000, 1000 * RPC_MOST_RAILS, &link->rails, error));
    link->rails /= 1000;
    bool encrypt = true;
    SPK_TRY(read_switch(values, ENCRYPT, &encrypt, error));
    link->encrypt = encrypt && values[KEY_FILE];
    return SPK_OK;
}

static spk_status connect_device(spk_device *self, const char *const *values, spk_error *error) {
    rpc_key key = {0};
    if (values[KEY_FILE]) {
        SPK_TRY(rpc_key_read(values[KEY_FILE], self->services, &key, error));
    }
    rpc_request request = {.transport = rpc_own_transport.number, .options = self->options};
    rpc_stream *stream = NULL;
    SPK_TRY(rpc_dial(values[ADDRESS], &key, &request, self->services, &stream, error));
    if (stream->cipher && !self->options.encrypt) {
        rpc_log(self->services, SPK_LOG_WARNING,
                "the link to %s stays encrypted, as that worker does not have worker.encrypt = "
                "false.",
                values[ADDRESS]);
    }
    self->remote.is_encrypted = self->options.encrypt = stream->cipher != NULL;
    spk_contact *contact = &self->remote.contact;
    snprintf(contact->address, sizeof contact->address, "%s", values[ADDRESS]);
    contact->is_loopback = rpc_socket_endpoint(stream->socket, true).is_loopback;
    contact->transport = request.transport;
    char peer[SPK_ADDRESS_CAPACITY + 16];
    snprintf(peer, sizeof peer, "the worker at %s", contact->address);
    /* Replies are read however many wait, or both ends could be stuck in sending. */
    rpc_channel_setup setup = {values[LABEL] ? values[LABEL] : peer, self->options,
                               (size_t)4 * RPC_FRAME_LIMIT, NULL, NULL};
    return rpc_channel_open(stream, &setup, &self->channel, error);
}

static spk_status borrow_device(spk_device *self, const char *name, spk_error *error) {
    rpc_reader reply;
    rpc_put_text(rpc_begin(self), name);
    if (rpc_call(self, RPC_OPEN, &reply, error) != SPK_OK) {
        if (self->loss.status == SPK_OK) {
            spk_error_prefix(error, "the worker at %s says: ", self->remote.contact.address);
        }
        return error->status;
    }
    self->remote.memory_cap = rpc_take_64(&reply);
    self->remote.takes_offers = rpc_take_32(&reply);
    rpc_take_name(&reply, self->remote.plugin, sizeof self->remote.plugin);
    rpc_take_name(&reply, self->remote.engine, sizeof self->remote.engine);
    rpc_take_name(&reply, self->machine.id, sizeof self->machine.id);
    rpc_take_name(&reply, self->machine.name, sizeof self->machine.name);
    return rpc_reply_end(self, &reply, error);
}

spk_status rpc_open(const spk_open_request *request, spk_device **device, spk_error *error) {
    const char *values[OPTION_COUNT] = {
        [ENCRYPT] = "true", [DEVICE] = "", [TIMEOUT] = "10", [SPIN] = "100", [RAILS] = "2"};
    rpc_link_options options;
    SPK_TRY(read_options(request, values, &options, error));
    spk_device *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "a remote device");
    }
    self->services = request->services;
    self->options = options;
    self->remote.size = sizeof self->remote;
    spk_status status = connect_device(self, values, error);
    if (status == SPK_OK) {
        status = borrow_device(self, values[DEVICE], error);
    }
    if (status != SPK_OK) {
        rpc_close(self);
        return status;
    }
    *device = self;
    return SPK_OK;
}

void rpc_close(spk_device *device) {
    if (device->channel) {
        /* By the reply the worker has its memory back, so the next load finds it free. */
        rpc_reader reply;
        spk_error ignored;
        rpc_begin(device);
        rpc_call(device, RPC_CLOSE, &reply, &ignored);
        rpc_log(device->services, SPK_LOG_DEBUG, "%llu bytes were sent.",
                (unsigned long long)device->sent_bytes);
    }
    rpc_channel_close(device->channel);
    for (rpc_step *step = NULL; (step = device->first_step);) {
        device->first_step = step->next;
        free(step);
    }
    rpc_forget_answers(device);
    free(device->request.data);
    free(device);
}

spk_status rpc_describe(spk_device *device, spk_device_info *info, spk_error *error) {
    rpc_reader reply;
    rpc_begin(device);
    SPK_TRY(rpc_call(device, RPC_DESCRIBE, &reply, error));
    rpc_description *told = &device->description;
    rpc_take_sized(&reply, told, sizeof *told);
    told->features &= spk_known_features(); /* a newer worker's may be more */
    spk_device_info whole = {.size = sizeof whole,
                             .kind = told->kind,
                             .capabilities = told->capabilities,
                             .prompt_tokens = told->prompt_tokens,
                             .compute_capability = told->compute_capability,
                             .memory_total = told->memory_total,
                             .memory_available = told->memory_available,
                             .features = told->features};
    rpc_take_name(&reply, whole.name, sizeof whole.name);
    const char *pool = rpc_take_text(&reply);
    SPK_TRY(rpc_reply_end(device, &reply, error));
    if (strcmp(device->machine.id, rpc_this_machine().id) == 0) {
        snprintf(whole.pool, sizeof whole.pool, "%s", pool);
    } else { /* two machines may have one name */
        snprintf(whole.pool, sizeof whole.pool, "%.80s@%.32s-%.8s", pool, device->machine.name,
                 device->machine.id);
    }
    spk_sized_copy(info, &whole);
    return SPK_OK;
}
