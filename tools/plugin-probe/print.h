/* The probe's findings, for people. */
#ifndef SPK_PROBE_PRINT_H
#define SPK_PROBE_PRINT_H

#include "loader/host/host.h"
#include "tools/plugin-probe/options.h"

void spk_print_host(const spk_host *host);
/* Of that, the cores, the memory and the GPUs. */
void spk_print_hardware(const spk_host *host);
/* Ends a port's line. */
void spk_print_port_limits(const spk_rdma_port *port);
/* A plugin's report, in three parts: before it is loaded, as its child speaks, and at the end. */
void spk_print_plugin(json_t *report);
void spk_print_progress(const spk_probe_options *options, const char *topic, json_t *value);
void spk_print_verdict(json_t *report);

#endif
