/* An executor for a plugin that runs one node at a time. The plugin fills in an spk_skeleton with
 * its kernels, and ends with SPK_SKELETON_ENTRY. Buffers, validation, plans, scratch memory,
 * transfers, tickets and the table of plugin.h come from here.
 *
 * Members that say what NULL means may be left out. `state` is the device's own `state_size` bytes.
 * An address is the device's: with `memory`, the skeleton only adds offsets to it. */
#ifndef SPK_SUPPORT_SKELETON_H
#define SPK_SUPPORT_SKELETON_H

#include <sparkplug/plugin.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of each temporary and workspace within the scratch area, and in host memory of each buffer. */
#define SPK_SKELETON_ALIGNMENT 256

/* One node in one step. Its shapes keep to ops.h, and it has at least one live row. */
typedef struct spk_skeleton_call {
    void *state;
    const spk_node *node;
    const spk_submit *submit;
    uint32_t rows;                /* the live ones, of its first output */
    void *inputs[SPK_MAX_INPUTS]; /* addresses; NULL for an operand that is absent */
    void *outputs[SPK_MAX_OUTPUTS];
    void *workspace; /* it holds whatever was there before */
} spk_skeleton_call;

typedef struct spk_skeleton_kernel {
    uint32_t op;
    spk_status (*run)(const spk_skeleton_call *call, spk_error *error);
    /* Bytes to work in, at the node's greatest extents. NULL for none. */
    uint64_t (*workspace)(const void *state, const spk_node *node);
    /* Declines a valid node, with SPK_ERROR_UNSUPPORTED and the reason. NULL takes all. A node goes
     * to the first kernel of its op that takes it. */
    spk_status (*accepts)(const void *state, const spk_node *node, spk_error *error);
} spk_skeleton_kernel;

/* Memory that the host cannot address. Kernels may then return before their work is done, as long
 * as the device keeps the order of kernels and copies. A copy is done with the host's memory when
 * it returns. The skeleton checks ids, pages and slots only in host memory. */
typedef struct spk_skeleton_memory {
    spk_status (*allocate)(void *state, uint64_t bytes, void **address,
                           spk_error *error); /* zeros */
    void (*release)(void *state, void *address);
    spk_status (*write)(void *state, void *address, const void *data, uint64_t bytes,
                        spk_error *error);
    spk_status (*read)(void *state, const void *address, void *data, uint64_t bytes,
                       spk_error *error);
    /* Waits for all that was started. NULL if kernels do their work before they return. */
    spk_status (*finish)(void *state, spk_error *error);
} spk_skeleton_memory;

typedef struct spk_skeleton {
    const spk_skeleton_kernel *kernels; /* ends with op 0 */
    uint64_t features;                  /* the SPK_FEATURE_ bits that they understand */

    /* As in plugin.h. NULL for one device, which is always there. */
    spk_status (*count_devices)(uint32_t *count, spk_error *error);
    size_t state_size;
    /* Gets the state as zeros. If it fails, `close` is not called. Either may be NULL. */
    spk_status (*open)(void *state, const spk_open_request *request, spk_error *error);
    void (*close)(void *state);
    /* Names the device, and changes what else differs from a CPU in the host pool that has no
     * capabilities and takes prompts in chunks of 256. */
    spk_status (*describe)(void *state, spk_device_info *info, spk_error *error);

    const spk_skeleton_memory *memory; /* NULL for the host's */
    /* For a layout of the plugin's own: the size of a matrix, a cache or a state. NULL for that of
     * spk_plain_bytes, which has no room for an I8 cache's scales. */
    uint64_t (*buffer_bytes)(const void *state, const spk_tensor *tensor);
    /* Stores a piece of a matrix (see SPK_UPLOAD_ROWS), whose buffer starts at `address`. The
     * offset counts bytes of the file's layout. NULL keeps that layout. */
    spk_status (*store_matrix)(void *state, const spk_tensor *matrix, void *address,
                               uint64_t offset, const void *data, uint64_t bytes, spk_error *error);
} spk_skeleton;

/* The members of the table that SPK_SKELETON_ENTRY makes. */
spk_status spk_skeleton_count(const spk_skeleton *skeleton, uint32_t *count, spk_error *error);
spk_status spk_skeleton_open(const spk_skeleton *skeleton, const spk_open_request *request,
                             spk_device **device, spk_error *error);
void spk_skeleton_close(spk_device *device);
spk_status spk_skeleton_describe(spk_device *device, spk_device_info *info, spk_error *error);
spk_status spk_skeleton_supports(spk_device *device, const spk_node *node, spk_support *support,
                                 spk_error *error);
spk_status spk_skeleton_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                                 spk_error *error);
void spk_skeleton_release(spk_device *device, spk_buffer *buffer);
spk_status spk_skeleton_upload(spk_device *device, spk_buffer *buffer, uint64_t offset,
                               const void *data, uint64_t length, spk_error *error);
spk_status spk_skeleton_download(spk_device *device, spk_buffer *buffer, uint64_t offset,
                                 void *data, uint64_t length, spk_error *error);
spk_status spk_skeleton_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                                spk_error *error);
void spk_skeleton_destroy_plan(spk_device *device, spk_plan *plan);
spk_status spk_skeleton_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                               uint64_t *ticket, spk_error *error);
spk_status spk_skeleton_wait(spk_device *device, uint64_t ticket, uint64_t timeout,
                             spk_error *error);

#ifdef __cplusplus
}
#endif

/* Defines spk_plugin_entry, in a C file. `option_list` is spk_plugin's `options`. */
#define SPK_SKELETON_ENTRY(skeleton, option_list)                                                  \
    static spk_status spk_own_count(uint32_t *spk_its_count, spk_error *spk_its_error) {           \
        return spk_skeleton_count(&(skeleton), spk_its_count, spk_its_error);                      \
    }                                                                                              \
    static spk_status spk_own_open(const spk_open_request *spk_its_request,                        \
                                   spk_device **spk_its_device, spk_error *spk_its_error) {        \
        return spk_skeleton_open(&(skeleton), spk_its_request, spk_its_device, spk_its_error);     \
    }                                                                                              \
    const spk_plugin *spk_plugin_entry(uint32_t spk_its_abi_major, uint32_t spk_its_abi_minor) {   \
        static const spk_plugin spk_its_table = {                                                  \
            .size = sizeof spk_its_table,                                                          \
            .abi_major = SPK_ABI_MAJOR,                                                            \
            .abi_minor = SPK_ABI_MINOR,                                                            \
            .options = (option_list),                                                              \
            .count_devices = spk_own_count,                                                        \
            .open = spk_own_open,                                                                  \
            .close = spk_skeleton_close,                                                           \
            .describe = spk_skeleton_describe,                                                     \
            .supports = spk_skeleton_supports,                                                     \
            .allocate = spk_skeleton_allocate,                                                     \
            .release = spk_skeleton_release,                                                       \
            .upload = spk_skeleton_upload,                                                         \
            .download = spk_skeleton_download,                                                     \
            .compile = spk_skeleton_compile,                                                       \
            .destroy_plan = spk_skeleton_destroy_plan,                                             \
            .submit = spk_skeleton_submit,                                                         \
            .wait = spk_skeleton_wait,                                                             \
        };                                                                                         \
        (void)spk_its_abi_minor;                                                                   \
        return spk_its_abi_major == SPK_ABI_MAJOR ? &spk_its_table : NULL;                         \
    }

#endif
