/* A remote GPU that is not there, for timing one rank of two. It keeps no weights and computes
 * nothing. The real rank gets its own part back as this one's, through the exchange, the framing
 * and the encryption of plugins/rpc. So the times are a rank's, and the replies mean nothing. */
#include "wire.h"

#include "rpc/mesh.h"
#include "rpc/records.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>

#define MEMORY_BYTES (UINT64_C(1) << 40)
#define UNLIKELY (-1e30F) /* a logit that keeps this rank's tokens from being chosen */

struct spk_device {
    bool encrypts;
    uint64_t last_ticket;
    _Atomic uint64_t busy_until;
};

struct spk_buffer {
    uint32_t type;
};

static spk_status count_devices(uint32_t *count, spk_error *error) {
    (void)error;
    *count = 1;
    return SPK_OK;
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    const char *encrypt = request->option_count > 0 ? request->options[0].value : "true";
    if (strcmp(encrypt, "true") != 0 && strcmp(encrypt, "false") != 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "encrypt is true or false, not %s.", encrypt);
    }
    if (!(*device = calloc(1, sizeof **device))) {
        return spk_fail_memory(error, "a device");
    }
    (*device)->encrypts = strcmp(encrypt, "true") == 0;
    return SPK_OK;
}

static void close_device(spk_device *device) {
    free(device);
}

static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    (void)device, (void)error;
    spk_device_info whole = {.size = sizeof whole,
                             .kind = SPK_DEVICE_GPU,
                             .capabilities =
                                 SPK_CAPABILITY_ROW_INVARIANT | SPK_CAPABILITY_ALL_REDUCE,
                             .prompt_tokens = 2048,
                             .memory_total = MEMORY_BYTES,
                             .memory_available = MEMORY_BYTES,
                             .name = "a mirror",
                             .pool = "mirror",
                             .features = UINT64_MAX};
    spk_sized_copy(info, &whole);
    return SPK_OK;
}

static spk_status supports(spk_device *device, const spk_node *node, spk_support *support,
                           spk_error *error) {
    (void)device;
    if (strcmp(node->outputs[0]->name, "known_answer.result") == 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "a mirror computes nothing.");
    }
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        support->input_bytes[i] = node->inputs[i] ? spk_plain_bytes(node->inputs[i]) : 0;
    }
    return SPK_OK;
}

static spk_status allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                           spk_error *error) {
    (void)device;
    if (!(*buffer = malloc(sizeof **buffer))) {
        return spk_fail_memory(error, tensor->name);
    }
    (*buffer)->type = tensor->type;
    return SPK_OK;
}

static void release(spk_device *device, spk_buffer *buffer) {
    (void)device;
    free(buffer);
}

static spk_status upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                         uint64_t length, spk_error *error) {
    (void)device, (void)buffer, (void)offset, (void)data, (void)length, (void)error;
    return SPK_OK;
}

static spk_status download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                           uint64_t length, spk_error *error) {
    (void)device, (void)offset, (void)error;
    memset(data, 0, length);
    for (uint64_t i = 0; buffer->type == SPK_TYPE_F32 && i < length / sizeof(float); i++) {
        ((float *)data)[i] = UNLIKELY;
    }
    return SPK_OK;
}

static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    (void)graph, (void)error;
    *plan = (spk_plan *)device; /* any handle will do */
    return SPK_OK;
}

static void destroy_plan(spk_device *device, spk_plan *plan) {
    (void)device, (void)plan;
}

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    (void)plan;
    for (const spk_transfer *read = step->reads; read < step->reads + step->read_count; read++) {
        SPK_TRY(download(device, read->buffer, read->offset, read->host, read->length, error));
    }
    *ticket = ++device->last_ticket;
    return SPK_OK;
}

static spk_status await(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error) {
    (void)device, (void)ticket, (void)timeout, (void)error;
    return SPK_OK;
}

static void describe_remote(spk_device *device, spk_remote_info *info) {
    spk_remote_info whole = {.size = sizeof whole,
                             .contact.address = "mirror",
                             .plugin = "mirror",
                             .is_encrypted = device->encrypts};
    spk_sized_copy(info, &whole);
}

static spk_status measure(spk_device *device, spk_link_speed *speed, spk_error *error) {
    (void)device, (void)error;
    *speed =
        (spk_link_speed){2e-9 * MIRROR_LATENCY_NANOSECONDS, 1e9 * MIRROR_CABLE_BYTES_A_NANOSECOND};
    return SPK_OK;
}

static spk_status enter(spk_device *device, const spk_group_request *request, uint32_t rank,
                        uint64_t *group, spk_error *error) {
    (void)device;
    *group = 1;
    return request->rank_count == 2 && rank == 1 && !request->contacts[0].address[0]
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_SETTINGS,
                          "a mirror is the second of two devices, and the first is local.");
}

static spk_status connect_group(spk_device *device, uint64_t group, spk_error *error) {
    (void)device, (void)group, (void)error;
    return SPK_OK;
}

static spk_status compile_rank(spk_device *device, uint64_t group, const spk_graph *graph,
                               spk_plan **plan, spk_error *error) {
    (void)group;
    return compile(device, graph, plan, error);
}

static void forget(spk_device *device, uint64_t group) {
    (void)device, (void)group;
}

/* Both directions have one secret, so that the rank can read what it wrote. */
static spk_status add_lane(spk_device *device, rpc_mesh *mesh, uint32_t lane, spk_error *error) {
    rpc_stream *stream = NULL;
    SPK_TRY(mirror_wire_open(&device->busy_until, &stream, error));
    uint32_t cipher = rpc_has_aes() ? RPC_AES_128_GCM : RPC_CHACHA20_POLY1305;
    if (device->encrypts &&
        rpc_records_open(cipher, &(rpc_link_secrets){{0}, {0}}, &stream, error) != SPK_OK) {
        stream->close(stream);
        return error->status;
    }
    return rpc_mesh_add_link(mesh, 1, lane, stream, error);
}

static spk_status attach(spk_device *device, const spk_group_request *request,
                         spk_exchange *exchanges[SPK_MAX_RANKS], spk_error *error) {
    rpc_link_options options = {.timeout_milliseconds = 10000, .spin_microseconds = 100000};
    rpc_mesh *mesh = NULL;
    SPK_TRY(rpc_mesh_create(request, 0, &options, &mesh, error));
    exchanges[0] = &mesh->exchange;
    for (uint32_t lane = 0; lane < mesh->lane_count; lane++) {
        SPK_TRY(add_lane(device, mesh, lane, error));
    }
    return SPK_OK;
}

static void detach(spk_exchange *exchange) {
    rpc_mesh_destroy(exchange->context);
}

static const void *extension(spk_device *device, const char *name) {
    static const spk_remote_extension remote = {.size = sizeof remote,
                                                .describe = describe_remote,
                                                .measure = measure,
                                                .enter = enter,
                                                .connect = connect_group,
                                                .compile = compile_rank,
                                                .cancel = forget,
                                                .leave = forget,
                                                .attach = attach,
                                                .detach = detach};
    return device && strcmp(name, SPK_EXTENSION_REMOTE) == 0 ? &remote : NULL;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_option options[] = {{"encrypt", "true or false; true by default"}, {0}};
    static const spk_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = options,
        .count_devices = count_devices,
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .supports = supports,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .compile = compile,
        .destroy_plan = destroy_plan,
        .submit = submit,
        .wait = await,
        .extension = extension,
    };
    (void)abi_minor;
    return abi_major == SPK_ABI_MAJOR ? &plugin : NULL;
}
