/* Which weights each architecture has: their names in GGUF and in checkpoints, and their shapes. */
#include "core/model/binder.h"
#include "core/model/rope.h"
#include "support/fail.h"

#include <stdio.h>

#define MAX_VOCABULARY (1U << 21)
#define NAMES(gguf, checkpoint) ((spk_names){(gguf), (checkpoint)})

static bool has(const spk_binder *binder, spk_names names) {
    return spk_bind_find(binder, names) != NULL;
}

static const spk_weight *norm(spk_binder *binder, spk_names names, uint32_t width) {
    bool less_one = binder->model->shape.architecture->hybrid;
    return spk_bind_constant(binder, names, 1, width,
                             less_one ? SPK_CHANGE_ADD_ONE : SPK_CHANGE_NONE);
}

static spk_projection plain(spk_binder *binder, spk_names names, uint32_t rows, uint32_t columns) {
    return spk_bind_projection(binder, names, (spk_matrix_shape){.rows = rows, .columns = columns});
}

static spk_projection exact(spk_binder *binder, spk_names names, uint32_t rows, uint32_t columns) {
    return spk_bind_projection(binder, names,
                               (spk_matrix_shape){.rows = rows, .columns = columns, .exact = true});
}

/* Queries (each head followed by its gate, in a hybrid), keys and values: three tensors, or in
 * some GGUF files one. */
static void bind_attention_inputs(spk_binder *binder, spk_attention_weights *weights) {
    const spk_shape *shape = &binder->model->shape;
    uint32_t head = shape->head_width;
    bool gated = shape->architecture->hybrid;
    uint32_t query_rows = shape->heads * head * (gated ? 2 : 1);
    uint32_t key_rows = shape->kv_heads * head;
    bool fused = has(binder, NAMES("attn_qkv.weight", NULL));
    bool paired = shape->architecture->adjacent_pairs && !binder->model->source.checkpoint;

    spk_names names = NAMES(fused ? "attn_qkv" : "attn_q", "self_attn.q_proj");
    spk_matrix_shape query = {
        .rows = shape->heads * head,
        .columns = shape->width,
        .stored_rows = query_rows + (fused ? 2 * key_rows : 0),
        .order = {.run = gated ? head : 0, .stride = 2 * head, .paired_head = paired ? head : 0}};
    weights->query = spk_bind_projection(binder, names, query);
    if (gated) {
        query.order.first = head;
        weights->gate = spk_bind_projection(binder, names, query);
    }
    spk_matrix_shape key = {
        .rows = key_rows,
        .columns = shape->width,
        .stored_rows = fused ? query.stored_rows : 0,
        .order = {.first = fused ? query_rows : 0, .paired_head = paired ? head : 0}};
    weights->key =
        spk_bind_projection(binder, NAMES(fused ? "attn_qkv" : "attn_k", "self_attn.k_proj"), key);
    key.order = (spk_row_order){.first = fused ? query_rows + key_rows : 0};
    weights->value =
        spk_bind_projection(binder, NAMES(fused ? "attn_qkv" : "attn_v", "self_attn.v_proj"), key);
}

static void bind_attention(spk_binder *binder, spk_attention_weights *weights) {
    const spk_shape *shape = &binder->model->shape;
    uint32_t head = shape->head_width;
    bind_attention_inputs(binder, weights);
    weights->output =
        plain(binder, NAMES("attn_output", "self_attn.o_proj"), shape->width, shape->heads * head);
    if (shape->architecture->head_norms) {
        weights->query_norm =
            norm(binder, NAMES("attn_q_norm.weight", "self_attn.q_norm.weight"), head);
        weights->key_norm =
            norm(binder, NAMES("attn_k_norm.weight", "self_attn.k_norm.weight"), head);
    }
}

static void bind_delta(spk_binder *binder, spk_delta_weights *weights) {
    const spk_shape *shape = &binder->model->shape;
    uint32_t width = shape->width;
    uint32_t heads = shape->delta.value_heads;
    uint32_t values = heads * shape->delta.value_width;
    uint32_t channels = spk_shape_delta_channels(shape);
    weights->mixed = plain(binder, NAMES("attn_qkv", "linear_attn.in_proj_qkv"), channels, width);
    weights->gate = plain(binder, NAMES("attn_gate", "linear_attn.in_proj_z"), values, width);
    weights->alpha = plain(binder, NAMES("ssm_alpha", "linear_attn.in_proj_a"), heads, width);
    weights->beta = plain(binder, NAMES("ssm_beta", "linear_attn.in_proj_b"), heads, width);
    weights->output = plain(binder, NAMES("ssm_out", "linear_attn.out_proj"), width, values);
    weights->kernel =
        spk_bind_constant(binder, NAMES("ssm_conv1d.weight", "linear_attn.conv1d.weight"), channels,
                          shape->delta.kernel, SPK_CHANGE_NONE);
    weights->decay = spk_bind_constant(binder, NAMES("ssm_a", "linear_attn.A_log"), 1, heads,
                                       SPK_CHANGE_NEGATIVE_EXP);
    weights->alpha_bias = spk_bind_constant(binder, NAMES("ssm_dt.bias", "linear_attn.dt_bias"), 1,
                                            heads, SPK_CHANGE_NONE);
    weights->norm = spk_bind_constant(binder, NAMES("ssm_norm.weight", "linear_attn.norm.weight"),
                                      1, shape->delta.value_width, SPK_CHANGE_NONE);
}

/* Experts come as a tensor each, stacked, or stacked with gate and up in one. */
static void bind_experts(spk_binder *binder, spk_feed_forward *experts) {
    const spk_shape *shape = &binder->model->shape;
    spk_matrix_shape in = {
        .rows = shape->expert_hidden, .columns = shape->width, .planes = shape->experts};
    spk_matrix_shape out = {.rows = in.columns, .columns = in.rows, .planes = in.planes};
    spk_names gate = NAMES("ffn_gate_exps", "mlp.experts.%u.gate_proj");
    spk_names up = NAMES("ffn_up_exps", "mlp.experts.%u.up_proj");
    spk_names down = NAMES("ffn_down_exps", "mlp.experts.%u.down_proj");
    bool fused = has(binder, NAMES("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"));
    if (fused) {
        gate = up = NAMES("ffn_gate_up_exps", "mlp.experts.gate_up_proj");
        down.checkpoint = "mlp.experts.down_proj";
        in.stored_rows = 2 * in.rows;
    }
    experts->gate = spk_bind_projection(binder, gate, in);
    in.order.first = fused ? in.rows : 0;
    experts->up = spk_bind_projection(binder, up, in);
    experts->down = spk_bind_projection(binder, down, out);
}

static void bind_feed_forward(spk_binder *binder, spk_layer *layer) {
    const spk_shape *shape = &binder->model->shape;
    uint32_t width = shape->width;
    uint32_t hidden = shape->hidden;
    spk_feed_forward *dense = &layer->dense;
    if (!shape->architecture->experts) {
        dense->gate = plain(binder, NAMES("ffn_gate", "mlp.gate_proj"), hidden, width);
        dense->up = plain(binder, NAMES("ffn_up", "mlp.up_proj"), hidden, width);
        dense->down = plain(binder, NAMES("ffn_down", "mlp.down_proj"), width, hidden);
        return;
    }
    layer->router = exact(binder, NAMES("ffn_gate_inp", "mlp.gate"), shape->experts, width);
    bind_experts(binder, &layer->experts);
    if (shape->architecture->hybrid) {
        dense->gate =
            plain(binder, NAMES("ffn_gate_shexp", "mlp.shared_expert.gate_proj"), hidden, width);
        dense->up =
            plain(binder, NAMES("ffn_up_shexp", "mlp.shared_expert.up_proj"), hidden, width);
        dense->down =
            plain(binder, NAMES("ffn_down_shexp", "mlp.shared_expert.down_proj"), width, hidden);
        layer->dense_gate =
            exact(binder, NAMES("ffn_gate_inp_shexp", "mlp.shared_expert_gate"), 1, width);
    }
}

static void bind_layer(spk_binder *binder, bool recurrent, spk_layer *layer) {
    const spk_shape *shape = &binder->model->shape;
    layer->recurrent = recurrent;
    layer->mixer_norm =
        norm(binder, NAMES("attn_norm.weight", "input_layernorm.weight"), shape->width);
    if (recurrent) {
        bind_delta(binder, &layer->delta);
    } else {
        bind_attention(binder, &layer->attention);
    }
    const char *second =
        shape->architecture->hybrid ? "post_attention_norm.weight" : "ffn_norm.weight";
    layer->feed_forward_norm =
        norm(binder, NAMES(second, "post_attention_layernorm.weight"), shape->width);
    bind_feed_forward(binder, layer);
}

static void bind_mtp(spk_binder *binder) {
    spk_model *model = binder->model;
    const spk_shape *shape = &model->shape;
    uint32_t width = shape->width;
    if (model->source.checkpoint) {
        spk_bind_prefix(binder, "mtp.");
    } else {
        spk_bind_prefix(binder, "blk.%u.nextn.", shape->layers);
    }
    if (shape->mtp_layers == 0 || !has(binder, NAMES("eh_proj.weight", "fc.weight"))) {
        return;
    }
    spk_mtp_block *mtp = model->mtp = spk_bind_allocate(binder, 1, sizeof *mtp);
    if (!mtp) {
        return;
    }
    mtp->embedding =
        has(binder, NAMES("embed_tokens.weight", NULL))
            ? plain(binder, NAMES("embed_tokens", NULL), shape->vocabulary, width).matrix
            : model->embedding;
    mtp->embedding_norm =
        norm(binder, NAMES("enorm.weight", "pre_fc_norm_embedding.weight"), width);
    mtp->hidden_norm = norm(binder, NAMES("hnorm.weight", "pre_fc_norm_hidden.weight"), width);
    mtp->join = plain(binder, NAMES("eh_proj", "fc"), width, 2 * width);
    spk_names last = NAMES("shared_head_norm.weight", "norm.weight");
    mtp->norm = has(binder, last) ? norm(binder, last, width) : model->norm;
    mtp->head = has(binder, NAMES("shared_head_head.weight", NULL))
                    ? plain(binder, NAMES("shared_head_head", NULL), shape->vocabulary, width)
                    : model->head;
    if (model->source.checkpoint) {
        spk_bind_prefix(binder, "mtp.layers.0.");
    } else {
        spk_bind_prefix(binder, "blk.%u.", shape->layers);
    }
    bind_layer(binder, false, &mtp->layer);
}

/* GGUF carries Llama 3's scaling as a divisor for each frequency. */
static void bind_frequencies(spk_binder *binder) {
    spk_model *model = binder->model;
    uint32_t count = model->shape.rope.width / 2;
    spk_weight *weight = spk_bind_allocate(binder, 1, sizeof *weight);
    float *values = spk_bind_allocate(binder, 2 * (size_t)count, sizeof *values);
    if (!weight || !values) {
        return;
    }
    spk_rope_frequencies(&model->shape.rope, values);
    spk_names names = NAMES("rope_freqs.weight", NULL);
    const spk_weight *divisors =
        has(binder, names) ? spk_bind_constant(binder, names, 1, count, SPK_CHANGE_NONE) : NULL;
    if (divisors) {
        binder->status = spk_weight_read(divisors, 0, 0, 1, values + count, binder->error);
        for (uint32_t i = 0; i < count; i++) {
            values[i] /= values[count + i];
        }
    }
    *weight = (spk_weight){.name = "rope frequencies",
                           .role = SPK_ROLE_CONSTANT,
                           .type = SPK_TYPE_F32,
                           .columns = count,
                           .rows = 1,
                           .planes = 1,
                           .values = values};
    model->frequencies = weight;
}

static void bind_embedding(spk_binder *binder) {
    spk_shape *shape = &binder->model->shape;
    const spk_stored_tensor *table =
        spk_bind_find(binder, NAMES("token_embd.weight", "embed_tokens.weight"));
    if (table && (table->shape[1] == 0 || table->shape[1] > MAX_VOCABULARY)) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_LIMIT,
                     "the vocabulary must have 1 to %u tokens. Use another model.", MAX_VOCABULARY);
        return;
    }
    shape->vocabulary = table ? (uint32_t)table->shape[1] : 1;
    spk_projection embedding =
        plain(binder, NAMES("token_embd", "embed_tokens"), shape->vocabulary, shape->width);
    if (binder->status == SPK_OK && (embedding.scale || embedding.bias)) {
        binder->status = spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                                  "an embedding table with a scale or a bias is not supported. Use "
                                  "a file that keeps it in another type.");
    }
    binder->model->embedding = embedding.matrix;
}

static void bind_head(spk_binder *binder) {
    spk_model *model = binder->model;
    spk_stored_tensor *stored = spk_bind_find(binder, NAMES("output.weight", "lm_head.weight"));
    if (model->source.checkpoint ? !model->shape.tied : stored != NULL) {
        model->head =
            plain(binder, NAMES("output", "lm_head"), model->shape.vocabulary, model->shape.width);
        return;
    }
    if (stored) {
        stored->used = true;
    }
    model->head.matrix = model->embedding;
}

void spk_bind_model(spk_binder *binder) {
    spk_model *model = binder->model;
    const spk_shape *shape = &model->shape;
    bool checkpoint = model->source.checkpoint;
    bool wrapped = has(binder, NAMES(NULL, "model.language_model.embed_tokens.weight"));
    const char *root = !checkpoint ? "" : wrapped ? "model.language_model." : "model.";
    spk_bind_prefix(binder, "%s", root);
    bind_embedding(binder);
    model->norm = norm(binder, NAMES("output_norm.weight", "norm.weight"), shape->width);
    binder->prefix[0] = '\0';
    bind_head(binder);
    bind_frequencies(binder);
    model->layers = spk_bind_allocate(binder, shape->layers, sizeof *model->layers);
    for (uint32_t i = 0; model->layers && i < shape->layers; i++) {
        spk_bind_prefix(binder, "%s%s.%u.", root, checkpoint ? "layers" : "blk", i);
        bind_layer(binder, shape->recurrent[i], &model->layers[i]);
    }
    bind_mtp(binder);
}
