/* TCP, on which every link begins, needs nothing more. */
#include "rpc/transport.h"

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};
