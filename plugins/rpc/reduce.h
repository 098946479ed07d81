/* The sums of a mesh, whose links are whole. */
#ifndef SPK_RPC_REDUCE_H
#define SPK_RPC_REDUCE_H

#include "rpc/mesh.h"

/* As the exchange's `reduce_range`. A failure has cancelled the exchange. */
spk_status rpc_reduce(rpc_mesh *mesh, size_t first, size_t count, bool bf16, spk_error *error);

#endif
