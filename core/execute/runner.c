/* Fills a network's input ports for one step, and reads its output ports. */
#include "core/execute/runner.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <stdlib.h>
#include <string.h>

spk_status spk_runner_create(spk_runner *runner, const spk_network *network,
                             const spk_device_set *devices, spk_weight_store *weight_store,
                             bool trace, spk_error *error) {
    runner->network = network;
    for (int port = 0; port < SPK_PORT_COUNT; port++) {
        const spk_value *value = network->ports[port];
        if (value && port != SPK_PORT_LOGITS &&
            !(runner->ports[port] = calloc(1, spk_plain_bytes(&value->tensor)))) {
            return spk_fail_memory(error, "a step's inputs and results");
        }
    }
    if (network->ngrams &&
        !(runner->ngram_rows = calloc((size_t)network->capacity.tokens * network->ngrams->heads,
                                      sizeof *runner->ngram_rows))) {
        return spk_fail_memory(error, "a step's inputs and results");
    }
    if (network->ports[SPK_PORT_REPLAYS]) {
        SPK_TRY(spk_journal_create(&runner->journal, &network->capacity, error));
    }
    if (network->ranks) {
        return spk_ranks_create(network, devices, weight_store, &runner->ranks, error);
    }
    return spk_program_compile(&runner->program, network, devices, weight_store, trace, error);
}

void spk_runner_free(spk_runner *runner) {
    const spk_open_device *drawer = runner->head_table ? runner->program.segments->device : NULL;
    spk_ranks_destroy(runner->ranks);
    spk_program_free(&runner->program);
    if (drawer) {
        drawer->api.release(drawer->handle, runner->head_table);
    }
    for (size_t i = 0; i < SPK_COUNT(runner->spare_results); i++) {
        free(runner->spare_results[i]);
    }
    for (int port = 0; port < SPK_PORT_COUNT; port++) {
        free(runner->ports[port]);
    }
    for (uint32_t track = 0; track < SPK_TRACKS; track++) {
        spk_bytes_free(&runner->tracks[track].inputs);
    }
    free(runner->ngram_rows);
    spk_journal_free(&runner->journal);
    memset(runner, 0, sizeof *runner);
}

void spk_runner_begin(spk_runner *runner, uint32_t phase) {
    runner->counts = (spk_submit){.size = sizeof(spk_submit), .phase = phase};
    runner->bias_count = 0;
    runner->picture_states = 0;
    runner->pipelined = runner->has_drawn_ids = false;
    runner->ahead.count = 0;
    runner->given.end = 0;
    spk_journal_begin_step(&runner->journal);
}

static void note_change(spk_changed *changed, size_t entry) {
    changed->first = changed->end ? SPK_MIN(changed->first, entry) : entry;
    changed->end = SPK_MAX(changed->end, entry + 1);
}

static void set_entry(int32_t *table, spk_changed *changed, size_t entry, int32_t page) {
    if (table[entry] != page) {
        table[entry] = page;
        note_change(changed, entry);
    }
}

static void add_pages(spk_runner *runner, const spk_run *run) {
    int32_t *table = runner->ports[SPK_PORT_PAGE_TABLE];
    int32_t *window_table = runner->ports[SPK_PORT_WINDOW_TABLE];
    int32_t *table_rows = runner->ports[SPK_PORT_TABLE_ROWS];
    for (uint32_t i = 0; i < run->count; i++) {
        table_rows[runner->counts.token_count + i] = (int32_t)run->slot;
    }
    int32_t *block_starts = runner->ports[SPK_PORT_BLOCK_STARTS];
    for (uint32_t i = 0; block_starts && i < run->count; i++) {
        uint32_t block = runner->network->block;
        block_starts[runner->counts.token_count + i] =
            (int32_t)((run->position + i) / block * block);
    }
    int32_t *last_positions = runner->ports[SPK_PORT_LAST_POSITIONS];
    for (uint32_t i = 0; last_positions && i < run->count; i++) {
        last_positions[runner->counts.token_count + i] = (int32_t)(run->position + run->count - 1);
    }
    size_t start = (size_t)run->slot * runner->network->capacity.sequence_pages;
    size_t end = spk_pages_for(run->position + run->count);
    for (size_t i = 0; table && i < end; i++) {
        set_entry(table, &runner->pages, start + i, run->pages[i]);
    }
    for (size_t i = run->first_window_page; window_table && i < end; i++) {
        set_entry(window_table, &runner->window_pages, start + i,
                  run->window_of_page[run->pages[i]]);
    }
}

static int32_t ring_state(const spk_run *run, uint32_t position) {
    return spk_ring_state(run->slot, run->ring, position);
}

/* The run's tokens that leave no entry in a journal. */
static uint32_t count_certain(const spk_runner *runner, const spk_run *run) {
    if (runner->journal.width == 0 || runner->counts.phase == SPK_PHASE_PROMPT) {
        return run->count;
    }
    return SPK_MIN(run->count, run->history_count - SPK_MIN(run->position, run->history_count));
}

static void add_states(spk_runner *runner, const spk_run *run) {
    uint32_t first = runner->counts.token_count;
    int32_t *span =
        (int32_t *)runner->ports[SPK_PORT_SPANS] + 3 * (size_t)runner->counts.sequence_count;
    span[0] = (int32_t)first;
    span[1] = (int32_t)run->count;
    span[2] = run->position == 0 ? -1 : ring_state(run, run->position - 1);
    if (!runner->ports[SPK_PORT_TARGETS]) {
        return;
    }
    int32_t *targets = (int32_t *)runner->ports[SPK_PORT_TARGETS] + first;
    uint32_t kept = SPK_MIN(SPK_MAX(run->outputs, 1), run->ring);
    uint32_t certain = count_certain(runner, run);
    for (uint32_t i = 0; i < run->count; i++) {
        targets[i] = i < certain && i + kept >= certain ? ring_state(run, run->position + i) : -1;
    }
    for (uint32_t i = 0; i < run->saved_count; i++) {
        spk_saved_state saved = run->saved[i];
        if (saved.position == run->position) {
            span[2] = saved.state;
        } else if (saved.position > run->position && saved.position <= run->position + run->count) {
            targets[saved.position - 1 - run->position] = saved.state;
        }
    }
    if (runner->journal.width > 0) {
        int32_t *replays = runner->ports[SPK_PORT_REPLAYS];
        int32_t *entries = runner->ports[SPK_PORT_ENTRIES];
        replays += (size_t)runner->counts.sequence_count * runner->journal.width;
        spk_journal_add(&runner->journal,
                        &(spk_journal_run){run->slot, run->position, run->count, certain, &span[2],
                                           targets, replays, entries + first});
    }
}

/* A token's rows follow from the tokens alone, so a rejected draft leaves nothing to undo. */
static void hash_ngrams(const spk_ngram_table *table, const spk_run *run, uint64_t *rows) {
    for (uint32_t i = 0; i < run->count; i++) {
        int32_t recent[SPK_MAX_NGRAM] = {run->tokens[i]};
        uint32_t count = SPK_MIN(table->length, run->position + i + 1);
        for (uint32_t back = 1; back < count; back++) {
            uint32_t position = run->position + i - back;
            recent[back] = position < SPK_MIN(run->position, run->history_count)
                               ? run->history[position]
                               : run->tokens[(ptrdiff_t)i - back];
        }
        spk_ngram_table_hash(table, recent, count, rows + (size_t)i * table->heads);
    }
}

static void add_ngrams(spk_runner *runner, const spk_run *run) {
    const spk_ngram_table *table = runner->network->ngrams;
    uint64_t *rows = runner->ngram_rows + (size_t)runner->counts.token_count * table->heads;
    hash_ngrams(table, run, rows);
    uint32_t end = run->position + run->count;
    if (runner->counts.phase == SPK_PHASE_PROMPT && end < run->history_count) {
        runner->ahead = *run;
        runner->ahead.tokens = run->history + end;
        runner->ahead.position = end;
        runner->ahead.count = SPK_MIN(run->history_count - end, runner->network->capacity.tokens);
    }
}

/* The disk reads the rows of a prompt's next chunk while this one is computed. */
static spk_status fetch_ngrams(spk_runner *runner, spk_error *error) {
    const spk_ngram_table *table = runner->network->ngrams;
    SPK_TRY(spk_ngram_table_fetch(table, runner->ngram_rows,
                                  (size_t)runner->counts.token_count * table->heads,
                                  runner->ports[SPK_PORT_NGRAMS], error));
    hash_ngrams(table, &runner->ahead, runner->ngram_rows);
    size_t ahead = (size_t)runner->ahead.count * table->heads;
    return ahead ? spk_ngram_table_fetch(table, runner->ngram_rows, ahead, NULL, error) : SPK_OK;
}

void spk_runner_add(spk_runner *runner, const spk_run *run) {
    spk_submit *counts = &runner->counts;
    int32_t *ids = runner->ports[SPK_PORT_IDS];
    int32_t vocabulary = (int32_t)runner->network->model->shape.vocabulary;
    for (uint32_t i = 0; ids && i < run->count; i++) {
        /* A draft model may lack its target's padding tokens. */
        ids[counts->token_count + i] = run->tokens[i] < vocabulary ? run->tokens[i] : 0;
    }
    int32_t *whole_ids = runner->ports[SPK_PORT_WHOLE_IDS];
    if (ids && whole_ids) {
        memcpy(whole_ids + counts->token_count, ids + counts->token_count,
               run->count * sizeof *ids);
    }
    int32_t *segments = runner->ports[SPK_PORT_SEGMENTS];
    for (uint32_t i = 0; segments && i < run->count; i++) {
        segments[counts->token_count + i] =
            run->second_segment > 0 && run->position + i >= run->second_segment;
    }
    int32_t *positions = runner->ports[SPK_PORT_POSITIONS];
    for (uint32_t i = 0; positions && i < run->count; i++) {
        positions[counts->token_count + i] = (int32_t)(run->position + i);
    }
    if (runner->ports[SPK_PORT_TABLE_ROWS]) {
        add_pages(runner, run);
    }
    if (runner->ports[SPK_PORT_SPANS]) {
        add_states(runner, run);
    }
    if (runner->network->ngrams) {
        add_ngrams(runner, run);
    }
    if (runner->network->takes_pictures) {
        spk_views_fill(run->views, runner->network, runner->ports,
                       (spk_range){run->position, run->count}, counts->token_count,
                       &runner->picture_states);
    }
    counts->token_count += run->count;
    counts->sequence_count++;
    counts->length_bound = SPK_MAX(counts->length_bound, run->position + run->count);
    int32_t *rows = runner->ports[SPK_PORT_OUTPUT_ROWS];
    int32_t *bias_spans = runner->ports[SPK_PORT_BIAS_SPANS];
    bool takes_first = spk_pooling_takes_first(&runner->network->model->pooling);
    for (uint32_t left = run->outputs; left > 0; left--) {
        size_t output = counts->output_count++;
        if (rows) {
            rows[output] = (int32_t)(counts->token_count - (takes_first ? run->count : left));
        }
        if (bias_spans) {
            bias_spans[2 * output] = bias_spans[2 * output + 1] = 0;
        }
    }
}

bool spk_runner_biases(spk_runner *runner, uint32_t output, uint32_t count, int32_t **ids,
                       float **values) {
    if (!runner->ports[SPK_PORT_BIAS_SPANS] ||
        count > runner->network->capacity.bias_entries - runner->bias_count) {
        return false;
    }
    int32_t *span = (int32_t *)runner->ports[SPK_PORT_BIAS_SPANS] + 2 * (size_t)output;
    span[0] = (int32_t)runner->bias_count;
    span[1] = (int32_t)count;
    *ids = (int32_t *)runner->ports[SPK_PORT_BIAS_IDS] + runner->bias_count;
    *values = (float *)runner->ports[SPK_PORT_BIAS_VALUES] + runner->bias_count;
    runner->bias_count += count;
    return true;
}

static spk_port_range changed_range(int32_t *table, spk_changed changed) {
    if (!changed.end) {
        return (spk_port_range){0};
    }
    return (spk_port_range){table + changed.first, changed.first * sizeof *table,
                            (changed.end - changed.first) * sizeof *table};
}

static spk_port_range hidden_range(const spk_runner *runner, spk_port port, spk_range rows) {
    uint64_t bytes = runner->network->ports[port]->tensor.columns * sizeof(float);
    return (spk_port_range){spk_runner_hidden(runner, port, rows.first), rows.first * bytes,
                            rows.count * bytes};
}

/* All of the step but the page tables. */
static spk_status gather_step(spk_runner *runner, spk_step *step, spk_error *error) {
    if (runner->network->ngrams) {
        SPK_TRY(fetch_ngrams(runner, error));
    }
    *step = (spk_step){.counts = runner->counts, .pipelined = runner->pipelined};
    spk_port_range *ranges = step->ranges;
    for (int port = 0; port < SPK_PORT_COUNT; port++) {
        if (runner->ports[port] && port != SPK_PORT_PAGE_TABLE && port != SPK_PORT_WINDOW_TABLE) {
            const spk_tensor *tensor = &runner->network->ports[port]->tensor;
            ranges[port].host = runner->ports[port];
            ranges[port].length = spk_live_rows(tensor, &runner->counts) *
                                  spk_row_bytes(tensor->type, tensor->columns);
        }
    }
    ranges[SPK_PORT_BIAS_IDS].length = runner->bias_count * sizeof(int32_t);
    ranges[SPK_PORT_BIAS_VALUES].length = runner->bias_count * sizeof(float);
    ranges[SPK_PORT_PICTURE_STATES].length =
        (uint64_t)runner->picture_states * runner->network->model->shape.width * sizeof(float);
    ranges[SPK_PORT_HIDDEN_IN] = (spk_port_range){0};
    if (runner->given.end > 0) {
        spk_changed given = runner->given;
        spk_range rows = {(uint32_t)given.first, (uint32_t)(given.end - given.first)};
        ranges[SPK_PORT_HIDDEN_IN] = hidden_range(runner, SPK_PORT_HIDDEN_IN, rows);
    }
    if (runner->has_drawn_ids) {
        ranges[SPK_PORT_IDS].length = 0;
    }
    if (!runner->reads_hidden) {
        ranges[SPK_PORT_HIDDEN_OUT].length = 0;
    }
    return SPK_OK;
}

/* A file that changed under its mapping is the cause of whatever else went wrong. */
static spk_status check_files(const spk_runner *runner, spk_status status, spk_error *error) {
    SPK_TRY(spk_archive_check_mappings(&runner->network->model->source.archive, error));
    SPK_TRY(spk_archive_check_mappings(&runner->network->model->mtp.archive, error));
    return status;
}

static spk_status run_step(spk_runner *runner, spk_step *step, spk_error *error) {
    step->ranges[SPK_PORT_PAGE_TABLE] =
        changed_range(runner->ports[SPK_PORT_PAGE_TABLE], runner->pages);
    step->ranges[SPK_PORT_WINDOW_TABLE] =
        changed_range(runner->ports[SPK_PORT_WINDOW_TABLE], runner->window_pages);
    runner->has_hidden = step->ranges[SPK_PORT_HIDDEN_OUT].length > 0;
    spk_status status = runner->ranks ? spk_ranks_run(runner->ranks, step, error)
                                      : spk_program_run(&runner->program, step, error);
    return step->runs_on && status == SPK_OK ? status : check_files(runner, status, error);
}

static spk_status run_whole(spk_runner *runner, bool runs_on, spk_error *error) {
    spk_step step;
    SPK_TRY(gather_step(runner, &step, error));
    step.runs_on = runs_on;
    SPK_TRY(run_step(runner, &step, error));
    runner->pages.end = runner->window_pages.end = 0; /* a slice may lack the tables */
    return SPK_OK;
}

spk_status spk_runner_run(spk_runner *runner, spk_error *error) {
    return run_whole(runner, false, error);
}

bool spk_runner_overlaps(const spk_runner *runner) {
    const spk_program *program = &runner->program;
    return program->segment_count == 1 && program->segments->device->info.kind == SPK_DEVICE_GPU;
}

spk_status spk_runner_start(spk_runner *runner, spk_error *error) {
    return run_whole(runner, spk_runner_overlaps(runner), error);
}

static uint32_t count_slices(const spk_runner *runner) {
    return runner->ranks ? spk_ranks_slices(runner->ranks) : runner->program.slice_count;
}

bool spk_runner_has_slices(const spk_runner *runner) {
    return count_slices(runner) > 0;
}

spk_status spk_runner_put_on_track(spk_runner *runner, uint32_t track, spk_error *error) {
    spk_lane *own = &runner->tracks[track];
    SPK_TRY(gather_step(runner, &own->step, error));
    own->step.sliced = true;
    own->step.track = track;
    return spk_step_copy_inputs(&own->step, &own->inputs, error);
}

spk_status spk_runner_run_slice(spk_runner *runner, uint32_t track, bool *done, spk_error *error) {
    spk_step *step = &runner->tracks[track].step;
    SPK_TRY(run_step(runner, step, error));
    *done = ++step->slice == count_slices(runner);
    return SPK_OK;
}

spk_status spk_runner_settle(spk_runner *runner, spk_error *error) {
    return runner->program.is_running
               ? check_files(runner, spk_program_settle(&runner->program, error), error)
               : SPK_OK;
}

float *spk_runner_hidden(const spk_runner *runner, spk_port port, uint32_t row) {
    return (float *)runner->ports[port] +
           (size_t)row * runner->network->ports[port]->tensor.columns;
}

void spk_runner_give_hidden(spk_runner *runner, uint32_t token, uint32_t row, const float *values) {
    ((int32_t *)runner->ports[SPK_PORT_HIDDEN_ROWS])[token] = (int32_t)row;
    if (values) {
        spk_port_range range = hidden_range(runner, SPK_PORT_HIDDEN_IN, (spk_range){row, 1});
        memcpy(range.host, values, range.length);
        note_change(&runner->given, row);
    }
}

spk_status spk_runner_fetch_hidden(spk_runner *runner, spk_range rows, spk_error *error) {
    spk_program *program = runner->ranks ? spk_ranks_first(runner->ranks) : &runner->program;
    return spk_program_fetch(program, SPK_PORT_HIDDEN_OUT,
                             hidden_range(runner, SPK_PORT_HIDDEN_OUT, rows), error);
}

spk_candidates spk_runner_candidates(const spk_runner *runner, uint32_t output) {
    const spk_value *const *ports = runner->network->ports;
    uint32_t count = ports[SPK_PORT_TOP_IDS]->tensor.columns;
    size_t first = (size_t)output * count;
    return (spk_candidates){.ids = (const int32_t *)runner->ports[SPK_PORT_TOP_IDS] + first,
                            .logits = (const float *)runner->ports[SPK_PORT_TOP_VALUES] + first,
                            .count = count,
                            .log_sum = ((const float *)runner->ports[SPK_PORT_LOG_SUM])[output],
                            .whole = count == ports[SPK_PORT_LOGITS]->tensor.columns};
}

static uint32_t count_logits(const spk_runner *runner) {
    return runner->network->ports[SPK_PORT_LOGITS]->tensor.columns;
}

spk_status spk_runner_some_logits(spk_runner *runner, uint32_t output, spk_range ids, float *logits,
                                  spk_error *error) {
    if (runner->ranks) {
        return spk_ranks_logits(runner->ranks, output, logits, error);
    }
    uint64_t first = (uint64_t)output * count_logits(runner) + ids.first;
    spk_port_range range = {logits + ids.first, first * sizeof *logits, ids.count * sizeof *logits};
    return spk_program_fetch(&runner->program, SPK_PORT_LOGITS, range, error);
}

spk_status spk_runner_logits(spk_runner *runner, uint32_t output, float *logits, spk_error *error) {
    return spk_runner_some_logits(runner, output, (spk_range){0, count_logits(runner)}, logits,
                                  error);
}
