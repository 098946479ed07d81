/* A whole plugin in one file: matmul through OpenBLAS, in every weight format. It declines all
 * other ops, which the core then runs on a CPU plugin. Copy it to start your own. */
#include "support/fail.h"
#include "support/format.h"
#include "support/skeleton.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct blas_device {
    uint32_t panel_rows;
} blas_device;

static const spk_option options[] = {
    {"panel_rows", "weight rows to decode for each call of sgemm, from 1 to 4096; by default 64"},
    {NULL, NULL},
};

static spk_status open_device(void *state, const spk_open_request *request, spk_error *error) {
    /* The host passes only keys that are declared. */
    const char *text = request->option_count > 0 ? request->options[0].value : "64";
    char *end = NULL;
    long rows = strtol(text, &end, 10);
    if (*end || rows < 1 || rows > 4096) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "panel_rows = %s: expected a whole number from 1 to 4096.", text);
    }
    ((blas_device *)state)->panel_rows = (uint32_t)rows;
    return SPK_OK;
}

/* It does not claim to be row-invariant, for sgemm picks its kernel by the count of rows. */
static spk_status describe(void *state, spk_device_info *info, spk_error *error) {
    (void)error;
    const blas_device *device = state;
    snprintf(info->name, sizeof info->name, "OpenBLAS, in panels of %u rows", device->panel_rows);
    return SPK_OK;
}

/* Weights stay in the file's layout, and are decoded into the workspace a panel at a time. A faster
 * plugin would pack them as they arrive, in the skeleton's `store_matrix`. */
static uint64_t panel_bytes(const void *state, const spk_node *node) {
    return sizeof(float) * ((const blas_device *)state)->panel_rows * node->inputs[0]->columns;
}

/* sparkplug/ops.h gives the operands: weight, x, an optional bias and an optional scale. */
static spk_status matmul(const spk_skeleton_call *call, spk_error *error) {
    (void)error;
    uint32_t panel_rows = ((const blas_device *)call->state)->panel_rows;
    const spk_tensor *weight = call->node->inputs[0];
    const char *blocks = call->inputs[0];
    const float *x = call->inputs[1];
    const float *bias = call->inputs[2];
    const float *scale = call->inputs[3];
    float *y = call->outputs[0];
    for (size_t token = 0; bias && token < call->rows; token++) {
        memcpy(y + token * weight->rows, bias, sizeof(float) * weight->rows);
    }
    const spk_format *format = spk_format_of(weight->type);
    int columns = (int)weight->columns;
    for (uint32_t first = 0; first < weight->rows; first += panel_rows) {
        uint32_t rows = weight->rows - first < panel_rows ? weight->rows - first : panel_rows;
        format->decode(blocks + first * spk_row_bytes(weight->type, weight->columns),
                       call->workspace, (size_t)rows * weight->columns);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)call->rows, (int)rows, columns,
                    scale ? *scale : 1, x, columns, call->workspace, columns, bias ? 1 : 0,
                    y + first, (int)weight->rows);
    }
    return SPK_OK;
}

static const spk_skeleton_kernel kernels[] = {
    {SPK_OP_MATMUL, .run = matmul, .workspace = panel_bytes},
    {0},
};

static const spk_skeleton skeleton = {
    .kernels = kernels,
    .state_size = sizeof(blas_device),
    .open = open_device,
    .describe = describe,
};

SPK_SKELETON_ENTRY(skeleton, options)
