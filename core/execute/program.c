/* Runs a compiled program: segment after segment, or for the chunks of a prompt, as a pipeline or
 * slice by slice. */
#include "core/execute/program.h"

#include "loader/base/threads.h"
#include "support/clock.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <string.h>

static uint32_t list_transfers(const spk_link *links, uint32_t count, const spk_step *step,
                               spk_transfer *transfers) {
    uint32_t listed = 0;
    for (const spk_link *link = links; link < links + count; link++) {
        const spk_tensor *tensor = &link->value->tensor;
        spk_port_range range = step->ranges[link->value->port];
        if (link->host) {
            uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
            range = (spk_port_range){link->host + step->lane * spk_plain_bytes(tensor), 0,
                                     spk_live_rows(tensor, &step->counts) * row_bytes};
        }
        if (range.length > 0) {
            transfers[listed++] =
                (spk_transfer){link->buffer, range.offset, range.length, range.host};
        }
    }
    return listed;
}

spk_submit spk_segment_submit(const spk_segment *segment, const spk_step *step) {
    spk_submit submit = step->counts;
    submit.writes = segment->transfers;
    submit.write_count =
        list_transfers(segment->writes, segment->write_count, step, segment->transfers);
    spk_transfer *reads = segment->transfers + submit.write_count;
    submit.reads = reads;
    submit.read_count = list_transfers(segment->reads, segment->read_count, step, reads);
    return submit;
}

static spk_status run_segment(const spk_segment *segment, const spk_step *step, spk_error *error) {
    spk_open_device *device = segment->device;
    spk_submit submit = spk_segment_submit(segment, step);
    uint64_t ticket = 0;
    spk_status status = device->api.submit(device->handle, segment->plan, &submit, &ticket, error);
    if (status == SPK_OK) {
        status = device->api.wait(device->handle, ticket, SPK_WAIT_FOREVER, error);
    }
    return spk_device_result(device, status, error);
}

static spk_status run_stage(void *context, size_t index, spk_error *error) {
    const spk_segment *segment = &((spk_program *)context)->segments[index];
    return segment->waiting ? run_segment(segment, segment->waiting, error) : SPK_OK;
}

/* Every segment runs the step that waits for it, all at once, and passes it on. */
static spk_status beat(spk_program *program, spk_error *error) {
    spk_status status = spk_run_together(run_stage, program, program->segment_count, error);
    program->in_flight -= program->segments[program->segment_count - 1].waiting != NULL;
    for (size_t i = program->segment_count; i-- > 0;) {
        program->segments[i].waiting = i > 0 ? program->segments[i - 1].waiting : NULL;
    }
    if (status != SPK_OK) {
        /* Chunks that were reported as done are not, so nothing later could be trusted. */
        program->failure = *error;
        program->failure.status = status;
    }
    return status;
}

static spk_status check_pipeline(const spk_program *program, spk_error *error) {
    if (program->failure.status != SPK_OK) {
        *error = program->failure;
    }
    return program->failure.status;
}

spk_status spk_program_drain(spk_program *program, spk_error *error) {
    SPK_TRY(check_pipeline(program, error));
    while (program->in_flight > 0) {
        SPK_TRY(beat(program, error));
    }
    return SPK_OK;
}

spk_status spk_step_copy_inputs(spk_step *step, spk_bytes *copies, spk_error *error) {
    spk_bytes_truncate(copies, 0);
    for (int port = 0; port < SPK_PORT_FIRST_OUTPUT; port++) {
        if (step->ranges[port].length > 0) {
            spk_bytes_append(copies, step->ranges[port].host, step->ranges[port].length);
        }
    }
    SPK_TRY(spk_bytes_check(copies, "a prompt chunk", error));
    char *copy = copies->data;
    for (int port = 0; port < SPK_PORT_FIRST_OUTPUT; port++) {
        step->ranges[port].host = copy;
        copy += step->ranges[port].length;
    }
    return SPK_OK;
}

static spk_status enter_pipeline(spk_program *program, const spk_step *step, spk_error *error) {
    size_t lane = program->next_lane++ % program->lane_count;
    spk_lane *own = &program->lanes[lane];
    own->step = *step;
    own->step.lane = lane;
    if (step->pipelined) {
        SPK_TRY(spk_step_copy_inputs(&own->step, &own->inputs, error));
    }
    program->segments[0].waiting = &own->step;
    program->in_flight++;
    return beat(program, error);
}

const spk_segment *spk_program_segment(const spk_program *program, const spk_step *step) {
    return step->sliced ? &program->slices[step->track][step->slice] : program->segments;
}

spk_status spk_program_settle(spk_program *program, spk_error *error) {
    if (!program->is_running) {
        return SPK_OK;
    }
    program->is_running = false;
    spk_open_device *device = program->segments->device;
    spk_status status = device->api.wait(device->handle, program->running, SPK_WAIT_FOREVER, error);
    program->settled_at = program->settled_at ? program->settled_at : spk_clock();
    return spk_device_result(device, status, error);
}

/* It waits for the submit before and not for this one, so that the device never runs out of work.
 */
static spk_status run_behind(spk_program *program, const spk_step *step, spk_error *error) {
    const spk_segment *segment = spk_program_segment(program, step);
    spk_open_device *device = segment->device;
    spk_submit submit = spk_segment_submit(segment, step);
    uint64_t ticket = 0;
    spk_status status = device->api.submit(device->handle, segment->plan, &submit, &ticket, error);
    SPK_TRY(spk_device_result(device, status, error));
    status = spk_program_settle(program, error);
    program->running = ticket;
    program->is_running = true;
    bool runs_on = step->runs_on || (step->sliced && step->slice + 1 < program->slice_count);
    return runs_on || status != SPK_OK ? status : spk_program_settle(program, error);
}

bool spk_step_needs_slices(const spk_step *step, uint32_t slice_count) {
    return !step->sliced && slice_count > 0 && spk_has_long_pieces(&step->counts);
}

static spk_status run_all_slices(spk_program *program, spk_step step, spk_error *error) {
    step.sliced = true;
    step.track = SPK_OWN_TRACK;
    for (step.slice = 0; step.slice < program->slice_count; step.slice++) {
        SPK_TRY(run_behind(program, &step, error));
    }
    return SPK_OK;
}

spk_status spk_program_run(spk_program *program, const spk_step *step, spk_error *error) {
    SPK_TRY(check_pipeline(program, error));
    if (spk_step_needs_slices(step, program->slice_count)) {
        return run_all_slices(program, *step, error);
    }
    if (step->sliced || step->runs_on) {
        return run_behind(program, step, error);
    }
    if (program->lane_count > 1 && (step->pipelined || program->in_flight > 0)) {
        SPK_TRY(enter_pipeline(program, step, error));
        return step->pipelined ? SPK_OK : spk_program_drain(program, error);
    }
    for (size_t i = 0; i < program->segment_count; i++) {
        SPK_TRY(run_segment(&program->segments[i], step, error));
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
