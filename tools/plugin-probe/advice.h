/* The known causes of a link that is slow, or that does not come up. */
#ifndef SPK_PROBE_ADVICE_H
#define SPK_PROBE_ADVICE_H

#include "loader/host/host.h"
#include "tools/plugin-probe/link.h"

/* Whether it is a DGX Spark, or another machine with a GB10. */
bool spk_host_is_spark(const spk_host *host);

/* An object with a sentence or two under each cause's name. They hold no name or address. `link`
 * may be NULL. */
json_t *spk_advise(const spk_host *host, const spk_link_reading *link);
void spk_print_advice(json_t *advice);

#endif
