/* Builds and runs small graphs on a CPU plugin, through its table. */
#ifndef SPK_TESTS_CPU_RIG_H
#define SPK_TESTS_CPU_RIG_H

#include "loader/devices.h"

#define RIG_CAPACITY 12

typedef struct rig {
    spk_open_device *device;
    uint32_t tensor_count;
    uint32_t node_count;
    spk_tensor tensors[RIG_CAPACITY];
    spk_node nodes[RIG_CAPACITY];
} rig;

/* False, with a line that says why, if this machine cannot run the plugin. */
bool rig_can_open(const char *plugin);
void rig_open(rig *own, const char *plugin);
/* Forgets the tensors and the nodes, and keeps the device. */
void rig_clear(rig *own);
void rig_close(rig *own);

/* Gives it a buffer, unless it is temporary or has one, and fills that from `data`, if any. */
spk_tensor *rig_tensor(rig *own, spk_tensor shape, const void *data);
/* Exchange rows, one for each token. */
spk_tensor *rig_rows(rig *own, uint32_t type, uint32_t rows, uint32_t columns, const void *data);
void rig_node(rig *own, spk_node node);

/* One generation submit, of one sequence. */
spk_status rig_run(rig *own, uint32_t tokens, spk_error *failure);
void rig_write(rig *own, const spk_tensor *tensor, const void *data, uint64_t bytes);
void rig_read(rig *own, const spk_tensor *tensor, void *data);

#endif
