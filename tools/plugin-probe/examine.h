/* What the probe finds out about the host and about one plugin, as it is given with --json. */
#ifndef SPK_PROBE_EXAMINE_H
#define SPK_PROBE_EXAMINE_H

#include "loader/catalog.h"
#include "tools/plugin-probe/options.h"

/* This machine, or that of --as-host. */
spk_status spk_examine_host(const spk_probe_options *options, spk_host *host, spk_error *error);

/* Fills `report`, with --check and --bench too. A refusal is a finding, not a failure. */
spk_status spk_examine_plugin(const spk_probe_options *options, const spk_host *host,
                              const spk_candidate *candidate, json_t *report, spk_error *error);

#endif
