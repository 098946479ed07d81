/* Fills a tower's ports from a picture, and runs it. */
#include "core/execute/tower_runner.h"

#include "core/graph/tower_kind.h"
#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

spk_status spk_tower_runner_create(spk_tower_runner *runner, const spk_network *network,
                                   const spk_device_set *devices, spk_weight_store *weight_store,
                                   spk_error *error) {
    runner->network = network;
    return spk_program_compile(&runner->program, network, devices, weight_store, false, error);
}

static void free_inputs(spk_step *step) {
    for (int port = 0; port < SPK_PORT_FIRST_OUTPUT; port++) {
        free(step->ranges[port].host);
    }
    memset(step, 0, sizeof *step);
}

void spk_tower_runner_free(spk_tower_runner *runner) {
    spk_program_free(&runner->program);
    free_inputs(&runner->step);
}

static spk_status make_ports(spk_tower_runner *runner, float *states, spk_error *error) {
    spk_step *step = &runner->step;
    for (int port = 0; port < SPK_PORT_COUNT; port++) {
        const spk_value *value = runner->network->ports[port];
        if (!value) {
            continue;
        }
        spk_port_range *range = &step->ranges[port];
        range->length = spk_live_rows(&value->tensor, &step->counts) *
                        spk_row_bytes(value->tensor.type, value->tensor.columns);
        range->host = port < SPK_PORT_FIRST_OUTPUT ? malloc(range->length) : states;
        if (!range->host) {
            return spk_fail_memory(error, "a picture's patches");
        }
    }
    return SPK_OK;
}

/* Patches come token by token, and within a token row by row. */
static spk_patch patch_at(const spk_tower *tower, spk_size counts, uint32_t index) {
    uint32_t merge = tower->merge;
    uint32_t token = index / (merge * merge);
    uint32_t across = counts.width / merge;
    return (spk_patch){token % across * merge + index % merge,
                       token / across * merge + index / merge % merge, counts};
}

typedef struct cutting {
    const spk_tower *tower;
    const uint8_t *corner; /* of the view */
    size_t pitch;
    spk_size counts;
    float *rows;
    float values[3][UINT8_MAX + 1]; /* of each colour's levels */
} cutting;

static void copy_patch(const cutting *work, const uint8_t *corner, float *row) {
    size_t side = work->tower->patch;
    size_t pixel_step = work->tower->by_pixel ? 3 : 1;
    size_t colour_step = work->tower->by_pixel ? 1 : side * side;
    for (size_t y = 0; y < side; y++, corner += work->pitch) {
        for (size_t x = 0; x < side; x++, row += pixel_step) {
            row[0] = work->values[0][corner[3 * x]];
            row[colour_step] = work->values[1][corner[3 * x + 1]];
            row[2 * colour_step] = work->values[2][corner[3 * x + 2]];
        }
    }
}

static spk_status copy_patches(void *context, size_t first, size_t end, spk_error *error) {
    (void)error;
    const cutting *work = context;
    size_t side = work->tower->patch;
    for (size_t i = first; i < end; i++) {
        spk_patch patch = patch_at(work->tower, work->counts, (uint32_t)i);
        copy_patch(work, work->corner + patch.y * side * work->pitch + patch.x * side * 3,
                   work->rows + i * 3 * side * side);
    }
    return SPK_OK;
}

static spk_status fill_pixels(const spk_tower *tower, const spk_image *picture, spk_size corner,
                              spk_size counts, float *rows, spk_error *error) {
    size_t pitch = 3 * (size_t)picture->width;
    cutting work = {.tower = tower,
                    .corner = picture->pixels + corner.height * pitch + 3 * (size_t)corner.width,
                    .pitch = pitch,
                    .counts = counts,
                    .rows = rows};
    for (size_t colour = 0; colour < 3; colour++) {
        for (size_t level = 0; level <= UINT8_MAX; level++) {
            work.values[colour][level] =
                ((float)level / UINT8_MAX - tower->mean[colour]) / tower->deviation[colour];
        }
    }
    return spk_run_ranges(copy_patches, &work, (size_t)counts.width * counts.height,
                          (size_t)4 * 3 * tower->patch * tower->patch, error);
}

static void fill_places(const spk_tower *tower, spk_size counts, const spk_port_range *ranges) {
    float *all_weights = ranges[SPK_PORT_PLACE_WEIGHTS].host;
    for (uint32_t i = 0; i < counts.width * counts.height; i++) {
        int32_t rows[SPK_MAX_PLACES];
        float weights[SPK_MAX_PLACES];
        tower->kind->place(tower, patch_at(tower, counts, i), rows, weights);
        for (size_t j = 0; j < SPK_MAX_PLACES && ranges[SPK_PORT_PLACES + j].host; j++) {
            ((int32_t *)ranges[SPK_PORT_PLACES + j].host)[i] = rows[j];
            if (all_weights) {
                *all_weights++ = weights[j];
            }
        }
    }
}

/* Each axis has a quarter of a head's width in frequencies. See SPK_OP_FULL_ATTENTION. */
static spk_status fill_turns(const spk_tower *tower, spk_size counts, float *turns,
                             spk_error *error) {
    size_t quarter = tower->head_width / 4;
    size_t places = SPK_MAX(counts.width, counts.height);
    float *table = malloc(places * 2 * quarter * sizeof *table); /* cosines, then sines */
    if (!table) {
        return spk_fail_memory(error, "a picture's patches");
    }
    for (size_t pair = 0; pair < quarter; pair++) {
        float frequency = (float)pow(tower->rope_base, -(double)pair / (double)quarter);
        for (size_t place = 0; place < places; place++) {
            float *cosine = table + place * 2 * quarter + pair;
            sincosf((float)place * frequency, cosine + quarter, cosine);
        }
    }
    bool halves = tower->kind->turns_by_halves;
    for (uint32_t i = 0; i < counts.width * counts.height; i++) {
        spk_patch patch = patch_at(tower, counts, i);
        for (size_t part = 0; part < 4; part++, turns += quarter) {
            size_t place = (halves ? part < 2 : part % 2 == 1) ? patch.x : patch.y;
            size_t sines = halves ? part % 2 : part / 2;
            memcpy(turns, table + (2 * place + sines) * quarter, quarter * sizeof *turns);
        }
    }
    free(table);
    return SPK_OK;
}

static void fill_groups(const spk_tower *tower, uint32_t patches, const spk_port_range *ranges) {
    int32_t *groups = ranges[SPK_PORT_GROUPS].host;
    float *weights = ranges[SPK_PORT_GROUP_WEIGHTS].host;
    for (uint32_t i = 0; groups && i < patches; i++) {
        groups[i] = (int32_t)i;
        if (weights) {
            weights[i] = sqrtf((float)tower->width) / (float)(tower->merge * tower->merge);
        }
    }
}

spk_status spk_tower_runner_begin(spk_tower_runner *runner, const spk_image *picture,
                                  spk_size corner, spk_size size, float *states, spk_error *error) {
    const spk_tower *tower = &runner->network->model->tower;
    spk_size counts = {size.width / tower->patch, size.height / tower->patch};
    uint32_t patches = counts.width * counts.height;
    spk_step *step = &runner->step;
    free_inputs(step);
    step->counts = (spk_submit){.size = sizeof(spk_submit),
                                .phase = SPK_PHASE_PROMPT,
                                .token_count = patches,
                                .sequence_count = 1,
                                .output_count = patches / (tower->merge * tower->merge),
                                .length_bound = patches};
    step->sliced = runner->program.slice_count > 0;
    step->track = SPK_OWN_TRACK;
    SPK_TRY(make_ports(runner, states, error));
    SPK_TRY(fill_pixels(tower, picture, corner, counts, step->ranges[SPK_PORT_PIXELS].host, error));
    fill_places(tower, counts, step->ranges);
    if (step->ranges[SPK_PORT_SPANS].host) {
        const int32_t span[] = {0, (int32_t)patches, -1};
        memcpy(step->ranges[SPK_PORT_SPANS].host, span, sizeof span);
    }
    fill_groups(tower, patches, step->ranges);
    float *turns = step->ranges[SPK_PORT_TURNS].host;
    return turns ? fill_turns(tower, counts, turns, error) : SPK_OK;
}

/* Each slice is waited for, so that the scheduler knows its time. */
spk_status spk_tower_runner_run_slice(spk_tower_runner *runner, bool *done, spk_error *error) {
    SPK_TRY(spk_program_run(&runner->program, &runner->step, error));
    SPK_TRY(spk_program_settle(&runner->program, error));
    *done = ++runner->step.slice >= runner->program.slice_count;
    if (*done) {
        free_inputs(&runner->step);
    }
    return SPK_OK;
}
