/* The worker's listener: a thread for each caller, and the groups that ranks may call in to. */
#ifndef SPK_RPC_SERVER_H
#define SPK_RPC_SERVER_H

#include "rpc/mesh.h"

#include <sparkplug/ext/serve.h>

spk_status rpc_server_start(const spk_serve_request *request, spk_server **server,
                            spk_error *error);
const char *rpc_server_address(const spk_server *server);
void rpc_server_stop(spk_server *server);

/* For sessions, on any thread. */
void rpc_server_list_mesh(spk_server *server, rpc_mesh *mesh);
void rpc_server_unlist_mesh(spk_server *server, rpc_mesh *mesh);
/* A handle of 0 is all of that owner's, and a NULL owner is everyone. */
void rpc_server_cancel(spk_server *server, const void *owner, uint64_t handle);

#endif
