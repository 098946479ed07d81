/* The arguments of attention and of its indexer. */
#include "profile.h"
#include "run.h"
#include "steps.h"
#include "support.h"

#include "../kernels/latent_prefill.h"

/* A prompt's token is dense if it sees all its blocks. Those past that fill the GPU unsplit. */
static void add_blocks(const run *self, cuda_attention *attention) {
    const spk_node *node = self->step->nodes[CUDA_ATTENTION_MAIN];
    const spk_tensor *blocks = node->inputs[8];
    uint32_t block = node->parameters.attention.block;
    if (!blocks) {
        return;
    }
    uint64_t dense = ((uint64_t)blocks->columns + 1) * block - 1;
    if (dense < (uint64_t)attention->prefill_end) {
        attention->prefill_end = (int32_t)dense;
    }
    attention->blocks = plain(self, blocks);
    attention->block_count = blocks->columns;
    attention->block_shift = (uint32_t)__builtin_ctz(block);
    attention->splits = attention->prefill_end > 0 ? 1 : attention->splits;
}

static void store_heads(const run *self, cuda_attention attention) {
    const spk_node *norm_by = self->step->nodes[CUDA_ATTENTION_NORM_BY];
    if (!norm_by) {
        cuda_store_heads(&self->device->queue, &attention);
        return;
    }
    cuda_wide_norms norms =
        cuda_wide_norms_of(self, self->step->nodes[CUDA_ATTENTION_MEAN_SQUARES], norm_by);
    attention.q.x = norms.x[0];
    attention.k.x = norms.x[1];
    cuda_store_normed_heads(&self->device->queue, &attention, &norms);
}

void cuda_queue_attention(const run *self) {
    const spk_submit *submit = self->submit;
    const spk_node *const *nodes = self->step->nodes;
    const spk_tensor *const *in = nodes[CUDA_ATTENTION_MAIN]->inputs;
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    bool quantized = in[6]->type == SPK_TYPE_I8;
    uint32_t window = nodes[CUDA_ATTENTION_MAIN]->parameters.attention.window;
    cuda_attention attention = {
        .q = heads_of(self, in[0], nodes[CUDA_ATTENTION_Q_NORM], nodes[CUDA_ATTENTION_Q_ROPE]),
        .k = heads_of(self, in[1], nodes[CUDA_ATTENTION_K_NORM], nodes[CUDA_ATTENTION_K_ROPE]),
        .v = heads_of(self, in[2], nodes[CUDA_ATTENTION_V_NORM], nodes[CUDA_ATTENTION_V_ROPE]),
        .positions = plain(self, in[3]),
        .table_rows = plain(self, in[4]),
        .page_table = plain(self, in[5]),
        .table_columns = in[5]->columns,
        .indices_ready = self->step->indices_ready,
        .aheads = submit->phase == SPK_PHASE_PROMPT ? plain(self, in[9]) : NULL,
        .cache = plain(self, in[6]),
        .slab_bytes = cuda_slab_bytes(cuda_cached_width(in[6]), quantized),
        .quantized = quantized,
        .latent = in[6]->role == SPK_ROLE_LATENT_CACHE,
        .tokens = self->rows,
        .sequences = submit->sequence_count,
        .heads = in[0]->columns / in[6]->columns,
        .kv_heads = in[6]->rows,
        .width = in[6]->columns,
        .padded_width = cuda_cached_width(in[6]),
        .window = window > 0 && window < INT32_MAX ? window : INT32_MAX,
        .sinks = plain(self, in[7]),
        .splits = cuda_attention_splits(self->device, nodes[CUDA_ATTENTION_MAIN]),
        .page_bound = cuda_page_bound(submit),
        .prefill_end = spk_has_long_pieces(submit) ? INT32_MAX : 0,
        .pieces = submit->sequence_count > 1,
        .scale = nodes[CUDA_ATTENTION_MAIN]->parameters.attention.scale,
        .queries = (uint16_t *)scratch,
        .partials = (float *)(scratch + cuda_scratch_of(self->device, nodes[0]).first),
        .gate = gate_of(self, nodes[CUDA_ATTENTION_GATE]),
        .y = result_of(self, self->step->result),
    };
    add_blocks(self, &attention);
    uint32_t earliest = attention.pieces ? 0 : submit->length_bound - self->rows;
    bool prefills = attention.prefill_end > 0 &&
                    (!attention.blocks || earliest < (uint32_t)attention.prefill_end);
    bool decodes = attention.prefill_end == 0 ||
                   (attention.blocks && submit->length_bound > (uint32_t)attention.prefill_end);
    cuda_profile_label(self->device, "%u rows: heads of %u%s", self->rows, attention.width,
                       window                        ? " in a window"
                       : attention.blocks && decodes ? ", sparse"
                                                     : "");
    store_heads(self, attention);
    if (prefills) {
        cuda_attend_prefill(&self->device->queue, &attention);
    }
    if (decodes) {
        (cuda_gathers_latents(&attention) ? cuda_attend_latents
                                          : cuda_attend_decode)(&self->device->queue, &attention);
    }
}

void cuda_queue_selection(const run *self) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_tensor *const *in = nodes[CUDA_ATTENTION_MAIN]->inputs;
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    cuda_node_scratch parts = cuda_scratch_of(self->device, nodes[CUDA_ATTENTION_MAIN]);
    uint32_t pages = cuda_page_bound(self->submit);
    if (self->submit->phase == SPK_PHASE_PROMPT) {
        pages = (self->submit->length_bound - 1) / SPK_PAGE_TOKENS + 1;
    }
    uint32_t block_bound = (pages < in[5]->columns ? pages : in[5]->columns) * in[6]->rows;
    cuda_selection selection = {
        .weights = plain(self, in[2]),
        .positions = plain(self, in[3]),
        .table_rows = plain(self, in[4]),
        .page_table = plain(self, in[5]),
        .table_columns = in[5]->columns,
        .keys = plain(self, in[6]),
        .blocks = plain(self, self->step->result),
        .tokens = self->rows,
        .heads = in[0]->columns / in[6]->columns,
        .width = in[6]->columns,
        .block_shift = (uint32_t)__builtin_ctz(SPK_PAGE_TOKENS / in[6]->rows),
        .kept = self->step->result->columns,
        .block_bound = block_bound,
        .one_sequence =
            self->submit->phase == SPK_PHASE_PROMPT && self->submit->sequence_count == 1,
        .pieces = spk_has_long_pieces(self->submit) && self->submit->sequence_count > 1,
        .queries = (uint16_t *)scratch,
        .grades = (uint32_t *)(scratch + parts.first),
        .batch = (uint32_t)(parts.second / sizeof(uint32_t) / block_bound),
    };
    if (nodes[CUDA_ATTENTION_COMPRESS]) {
        cuda_queue_compressed_index(self, &selection);
    } else {
        selection.q =
            heads_of(self, in[0], nodes[CUDA_ATTENTION_Q_NORM], nodes[CUDA_ATTENTION_Q_ROPE]);
        selection.k =
            heads_of(self, in[1], nodes[CUDA_ATTENTION_K_NORM], nodes[CUDA_ATTENTION_K_ROPE]);
        cuda_store_index(&self->device->queue, &selection);
    }
    cuda_select_blocks(&self->device->queue, &selection);
}
