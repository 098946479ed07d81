/* The executor's own objects, and the parts of the plugin table that its files provide. */
#ifndef SPK_CPU_DEVICE_H
#define SPK_CPU_DEVICE_H

#include "cpu/cores.h"
#include "cpu/kernels.h"

#include <sparkplug/ext/collective.h>

/* Zeroed memory straight from the system, which is resident only once it is touched. */
typedef struct spk_pages {
    uint8_t *data;
    uint64_t bytes;
} spk_pages;

struct spk_device {
    spk_kernels kernels;
    spk_cores cores;
    spk_pool *pool;
    spk_pages scratch; /* all plans share it, as only one runs at a time */
    spk_pages spare;   /* where the next matrices go */
    uint64_t last_ticket;
};

struct spk_buffer {
    spk_tensor tensor;
    uint8_t *data;
    spk_pages pages; /* none for a borrowed weight */
    char name[];
};

spk_status spk_pages_map(uint64_t bytes, const char *name, spk_pages *pages, spk_error *error);
void spk_pages_unmap(spk_pages *pages);

uint64_t spk_cpu_buffer_bytes(const spk_device *device, const spk_tensor *tensor);
spk_status spk_cpu_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                            spk_error *error);
spk_status spk_cpu_borrow(spk_device *device, const spk_tensor *tensor, const void *data,
                          spk_buffer **buffer, spk_error *error);
void spk_cpu_release(spk_device *device, spk_buffer *buffer);
spk_status spk_cpu_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                          uint64_t length, spk_error *error);
spk_status spk_cpu_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                            uint64_t length, spk_error *error);
uint64_t spk_cpu_plane_bytes(spk_device *device, const spk_buffer *buffer);
spk_status spk_cpu_read_plane(spk_device *device, spk_buffer *buffer, uint32_t plane, void *data,
                              spk_error *error);
spk_status spk_cpu_write_plane(spk_device *device, spk_buffer *buffer, uint32_t plane,
                               const void *data, spk_error *error);

spk_status spk_cpu_supports(spk_device *device, const spk_node *node, spk_support *support,
                            spk_error *error);
spk_status spk_cpu_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                           spk_error *error);
spk_status spk_cpu_compile_rank(spk_device *device, const spk_graph *graph,
                                const spk_exchange *exchange, spk_plan **plan, spk_error *error);
void spk_cpu_destroy_plan(spk_device *device, spk_plan *plan);
spk_status spk_cpu_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                          uint64_t *ticket, spk_error *error);

#endif
