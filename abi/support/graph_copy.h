/* A deep copy of a graph, for a plan to keep. */
#ifndef SPK_SUPPORT_GRAPH_COPY_H
#define SPK_SUPPORT_GRAPH_COPY_H

#include <sparkplug/error.h>
#include <sparkplug/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The graph has passed spk_validate_graph. The copy is one allocation: `free` it. */
spk_status spk_graph_copy(const spk_graph *graph, spk_graph **copy, spk_error *error);

#ifdef __cplusplus
}
#endif

#endif
