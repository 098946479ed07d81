/* The reference plugin, passing for a GPU whose results are not there before they have been waited
 * for. Until then the host's memory holds ids and logits that no step can give. */
#include "support/fail.h"
#include "tests/support/reference_plugin.h"

#include <stdlib.h>
#include <string.h>

typedef struct withheld {
    struct withheld *next;
    uint64_t ticket;
    spk_transfer read;
    char bytes[];
} withheld;

static const spk_plugin *reference;
static withheld *oldest; /* of the one device that a test opens */

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    SPK_TRY(reference->submit(device, plan, step, ticket, error));
    SPK_TRY(reference->wait(device, *ticket, SPK_WAIT_FOREVER, error));
    withheld **end = &oldest;
    while (*end) {
        end = &(*end)->next;
    }
    for (const spk_transfer *read = step->reads; read < step->reads + step->read_count; read++) {
        if (!(*end = malloc(sizeof **end + read->length))) {
            return spk_fail_memory(error, "a step's results");
        }
        **end = (withheld){NULL, *ticket, *read};
        memcpy((*end)->bytes, read->host, read->length);
        memset(read->host, 0xFF, read->length);
        end = &(*end)->next;
    }
    return SPK_OK;
}

static spk_status await(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error) {
    while (oldest && oldest->ticket <= ticket) {
        withheld *due = oldest;
        oldest = due->next;
        memcpy(due->read.host, due->bytes, due->read.length);
        free(due);
    }
    return reference->wait(device, ticket, timeout, error);
}

static void replace(spk_plugin *table) {
    table->describe = describe_as_gpu;
    table->submit = submit;
    table->wait = await;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&reference, replace);
}
