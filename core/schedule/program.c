/* Runs a compiled program. */
#include "core/schedule/program.h"

#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

static uint32_t list_transfers(const spk_link *links, uint32_t count, const spk_submit *counts,
                               const spk_port_range *ranges, spk_transfer *transfers) {
    uint32_t listed = 0;
    for (const spk_link *link = links; link < links + count; link++) {
        const spk_tensor *tensor = &link->value->tensor;
        spk_port_range range = ranges[link->value->port];
        if (link->host) {
            uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
            range = (spk_port_range){link->host, 0, spk_live_rows(tensor, counts) * row_bytes};
        }
        if (range.length > 0) {
            transfers[listed++] =
                (spk_transfer){link->buffer, range.offset, range.length, range.host};
        }
    }
    return listed;
}

spk_status spk_program_run(spk_program *program, const spk_submit *counts,
                           const spk_port_range ranges[SPK_PORT_COUNT], spk_error *error) {
    for (size_t i = 0; i < program->segment_count; i++) {
        const spk_segment *segment = &program->segments[i];
        spk_open_device *device = segment->device;
        spk_submit submit = *counts;
        submit.writes = segment->transfers;
        submit.write_count = list_transfers(segment->writes, segment->write_count, counts, ranges,
                                            segment->transfers);
        spk_transfer *reads = segment->transfers + submit.write_count;
        submit.reads = reads;
        submit.read_count =
            list_transfers(segment->reads, segment->read_count, counts, ranges, reads);
        uint64_t ticket = 0;
        spk_status status =
            device->api.submit(device->handle, segment->plan, &submit, &ticket, error);
        if (status == SPK_OK) {
            status = device->api.wait(device->handle, ticket, SPK_WAIT_FOREVER, error);
        }
        SPK_TRY(spk_device_result(device, status, error));
    }
    return SPK_OK;
}

spk_status spk_program_fetch(spk_program *program, spk_port port, spk_port_range range,
                             spk_error *error) {
    for (size_t i = program->segment_count; i-- > 0;) {
        const spk_segment *segment = &program->segments[i];
        spk_open_device *device = segment->device;
        for (uint32_t j = 0; j < segment->read_count; j++) {
            if (segment->reads[j].value->port == port) {
                spk_status status =
                    device->api.download(device->handle, segment->reads[j].buffer, range.offset,
                                         range.host, range.length, error);
                return spk_device_result(device, status, error);
            }
        }
    }
    return spk_fail(error, SPK_ERROR_ARGUMENT, "the network has no output port %d.", (int)port);
}
