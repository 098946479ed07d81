/* The plugin contract: one exported function, which returns one table.
 *
 * Structs begin with their size and only ever grow at the end; read no field past that size. For a
 * struct that the callee fills, the caller zeroes it and sets `size`, and the callee writes no
 * further. A copy takes the size of its own type. Fields named `reserved` are zero. Pointers passed
 * in are valid for the call alone, unless its comment says more.
 *
 * A later host's tensors, nodes, graphs and submits may be longer. Zero in an appended field means
 * what its absence did, so take one whose further bytes are all zero, and decline any other with
 * SPK_ERROR_UNSUPPORTED, as for an unknown number. In other structs, pass over what is unknown.
 *
 * A device is used by one thread at a time, not always the same one. Separate devices may be used
 * at once. After SPK_ERROR_DEVICE the device is lost: every call on it that can fail does, and the
 * others still free what they own. */
#ifndef SPARKPLUG_PLUGIN_H
#define SPARKPLUG_PLUGIN_H

#include <sparkplug/error.h>
#include <sparkplug/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The major changes when something breaks, the minor when something is appended. */
#define SPK_ABI_MAJOR 1
#define SPK_ABI_MINOR 1

/* The sizes that ABI 1.0 gave the structs which a host sends, with 64-bit pointers. No host sends
 * less. Test a size against these, and never against `sizeof`, which grows with the headers. */
#define SPK_TENSOR_SIZE_1_0 48U
#define SPK_NODE_SIZE_1_0 200U
#define SPK_GRAPH_SIZE_1_0 32U
#define SPK_SUBMIT_SIZE_1_0 48U
#define SPK_OPEN_REQUEST_SIZE_1_0 32U
#define SPK_SERVICES_SIZE_1_0 32U
/* Of those that it has filled, and of the table. 1.1 lengthened only this one. */
#define SPK_SUPPORT_SIZE_1_0 112U
#define SPK_PLUGIN_SIZE_1_0 128U
#define SPK_DEVICE_INFO_SIZE_1_0 296U
#define SPK_DEVICE_INFO_SIZE_1_1 304U

typedef struct spk_device spk_device;
typedef struct spk_plan spk_plan;

enum {
    SPK_LOG_ERROR = 0,
    SPK_LOG_WARNING = 1,
    SPK_LOG_NOTICE = 2,
    SPK_LOG_DEBUG = 3,
};

/* What the host lends to a device. Callable from any thread, until that device is closed. */
typedef struct spk_services {
    uint32_t size;
    uint32_t reserved;
    void *context;
    void (*log)(void *context, uint32_t level, const char *line);
    uint64_t (*clock)(void *context); /* monotonic nanoseconds */
} spk_services;

enum {
    SPK_DEVICE_CPU = 0,
    SPK_DEVICE_GPU = 1,
    SPK_DEVICE_OTHER = 2, /* which is also what a host makes of a kind that it does not know */
};

/* Bits of spk_device_info.capabilities. */
enum {
    SPK_CAPABILITY_ROW_INVARIANT = 1, /* see SPK_PHASE_GENERATION */
    SPK_CAPABILITY_ALL_REDUCE = 2,    /* it can be a rank of a tensor split: ext/collective.h */
    /* Since 1.1. It multiplies pieces of more than SPK_SHORT_PIECE_TOKENS in eight bits, so a host
     * does well to give it a sequence's first tokens in a shorter piece. */
    SPK_CAPABILITY_NARROW_PROMPTS = 4,
};

#define SPK_NAME_CAPACITY 128
#define SPK_HOST_POOL "host"

typedef struct spk_device_info {
    uint32_t size;
    uint32_t kind;
    uint32_t capabilities;
    uint32_t prompt_tokens;      /* the prompt chunk that suits it; a multiple of SPK_PAGE_TOKENS */
    uint32_t compute_capability; /* a CUDA GPU's, as 10 * major + minor; otherwise 0 */
    uint32_t reserved;
    uint64_t memory_total;        /* bytes; 0 in the host pool, which the host measures itself */
    uint64_t memory_available;    /* likewise */
    char name[SPK_NAME_CAPACITY]; /* for people: "NVIDIA GB10" */
    char pool[SPK_NAME_CAPACITY]; /* devices that share memory share this; SPK_HOST_POOL for RAM */
    uint64_t features; /* since 1.1: the SPK_FEATURE_ bits of ops.h that it understands */
} spk_device_info;

/* A key that a plugin takes in its [device.NAME] section. The layout is final. */
typedef struct spk_option {
    const char *key;  /* lower case */
    const char *help; /* one line, which states the default */
} spk_option;

/* A declared key with the user's text for it. The layout is final. */
typedef struct spk_option_value {
    const char *key;
    const char *value;
} spk_option_value;

typedef struct spk_open_request {
    uint32_t size;
    uint32_t index; /* below the count that `count_devices` gave */
    uint32_t option_count;
    uint32_t reserved;
    const spk_option_value *options; /* only those that the user set */
    const spk_services *services;    /* valid until the device is closed */
} spk_open_request;

/* What a node costs, for the planner. */
typedef struct spk_support {
    uint32_t size;
    uint32_t reserved;
    uint64_t scratch_bytes; /* beyond its operands, while it runs at its greatest extents */
    /* What `allocate` takes for each input that is not temporary. */
    uint64_t input_bytes[SPK_MAX_INPUTS];
} spk_support;

/* A matrix is uploaded in pieces of whole rows of one plane. A piece starts at a multiple of this
 * many rows, and ends at one or with its plane, so that it can be packed as it arrives. */
#define SPK_UPLOAD_ROWS 64

#define SPK_WAIT_FOREVER UINT64_MAX

typedef struct spk_plugin {
    uint32_t size;
    uint16_t abi_major; /* SPK_ABI_MAJOR and SPK_ABI_MINOR as the plugin was built */
    uint16_t abi_minor;
    const spk_option *options; /* ends with a NULL key; NULL if there are none */

    /* Any thread. A plugin whose hardware is absent fails here and says why. */
    spk_status (*count_devices)(uint32_t *count, spk_error *error);
    /* Any thread. A wrong option value is SPK_ERROR_SETTINGS. */
    spk_status (*open)(const spk_open_request *request, spk_device **device, spk_error *error);
    /* Its plans and buffers have been destroyed. Afterwards no thread of the device runs. */
    void (*close)(spk_device *device);
    /* The memory figures are as of the call. */
    spk_status (*describe)(spk_device *device, spk_device_info *info, spk_error *error);

    /* SPK_OK if the device runs this node; otherwise SPK_ERROR_UNSUPPORTED and the reason, or
     * SPK_ERROR_ARGUMENT for a malformed node. It allocates nothing, and holds for any graph. */
    spk_status (*supports)(spk_device *device, const spk_node *node, spk_support *support,
                           spk_error *error);

    /* A buffer for this tensor, whose role is not temporary or borrowed. */
    spk_status (*allocate)(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                           spk_error *error);
    /* No plan names it any longer. */
    void (*release)(spk_device *device, spk_buffer *buffer);
    /* Fills an exchange, constant or matrix buffer, in order with the submits. Offsets count bytes
     * of the plain layout, whatever the plugin keeps. Constants and matrices are whole before a
     * plan that names them is compiled, and do not change afterwards. */
    spk_status (*upload)(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                         uint64_t length, spk_error *error);
    /* Reads an exchange buffer, once every earlier submit has finished. */
    spk_status (*download)(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                           uint64_t length, spk_error *error);

    /* Every node is one that `supports` took. The plan keeps no pointer into the graph. */
    spk_status (*compile)(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error);
    /* Waits for the plan's submits, if any still run. */
    void (*destroy_plan)(spk_device *device, spk_plan *plan);
    /* Starts a step, or runs it to its end. A device runs its submits in order, whichever plans
     * they are of, and numbers them with ascending tickets. */
    spk_status (*submit)(spk_device *device, spk_plan *plan, const spk_submit *submit,
                         uint64_t *ticket, spk_error *error);
    /* Returns when that submit and all before it have finished, or with SPK_ERROR_TIMEOUT after
     * so many nanoseconds; then it may be called again. */
    spk_status (*wait)(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error);

    /* The table of a named, versioned extension (ext/), valid while the plugin is loaded, or NULL.
     * The member itself may be NULL. */
    const void *(*extension)(spk_device *device, const char *name);
} spk_plugin;

/* The one exported symbol. It is given the host's ABI version and returns a table that lives as
 * long as the plugin is loaded, or NULL if it cannot serve that host. */
#define SPK_PLUGIN_ENTRY_NAME "spk_plugin_entry"
typedef const spk_plugin *spk_plugin_entry_function(uint32_t abi_major, uint32_t abi_minor);
__attribute__((visibility("default"))) spk_plugin_entry_function spk_plugin_entry;

#ifdef __cplusplus
}
#endif

#endif
