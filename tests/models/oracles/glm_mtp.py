"""GLM-5.3's MTP block, as an oracle for drafts.

`transformers` passes over that block, so this is its general MTP layer around GLM's own attention
and experts. They have one plain residual, as in llama.cpp, and the published names.
"""

import torch
from transformers.modeling_layers import MtpLayer
from transformers.models.glm5_next import modeling_glm5_next as modeling

from . import mtp, transformers_model


class Layer(torch.nn.Module):
    def __init__(self, config, index):
        super().__init__()
        norm = config.hidden_size, config.rms_norm_eps
        self.input_layernorm = modeling.Glm5NextTextRMSNorm(*norm)
        self.self_attn = modeling.Glm5NextTextAttention(config, index)
        self.post_attention_layernorm = modeling.Glm5NextTextRMSNorm(*norm)
        self.mlp = modeling.Glm5NextTextMoE(config)

    def forward(self, x, attention_mask, **_):
        x = x + self.self_attn(self.input_layernorm(x), attention_mask)[0]
        return x + self.mlp(self.post_attention_layernorm(x))


def make_block(model):
    return MtpLayer(model.config.text_config, Layer, modeling.Glm5NextTextRMSNorm, 0)


def views(block):
    """Its tensors by their published names, which give each expert its own."""
    layer = f"model.language_model.layers.{block.config.num_hidden_layers}."
    for name, weight in block.state_dict().items():
        name = layer + name.removeprefix("mtp_block.").replace("post_norm", "shared_head.norm")
        stem, is_stacked, parts = name.removesuffix("_proj").partition(".experts.")
        if not is_stacked:
            yield name, weight
            continue
        for expert, both in enumerate(weight):
            kinds = parts.split("_")
            for kind, rows in zip(kinds, both.chunk(len(kinds)), strict=True):
                yield f"{stem}.experts.{expert}.{kind}_proj.weight", rows


class Drafter:
    def __init__(self, folder):
        self.model = transformers_model.Model(folder).model
        self.text = self.model.model.language_model
        self.block = make_block(self.model)
        mtp.load(views(self.block), folder)
        self.text.layers[-1].register_forward_pre_hook(self.keep_mask, with_kwargs=True)

    def keep_mask(self, _layer, _inputs, keywords):
        self.mask = keywords["attention_mask"]

    def hidden(self, ids):
        return self.text(input_ids=torch.tensor([ids]), use_cache=False).last_hidden_state

    def run_target(self, ids):
        return self.model.lm_head(self.hidden(ids))[0, -1]

    def run_block(self, ids, hidden):
        self.hidden(ids)  # for the mask of this length
        tokens = self.text.embed_tokens(torch.tensor([ids]))
        own = self.block(tokens, hidden, None, self.mask, position_ids=None, cache=None)[:, -1:]
        return self.model.lm_head(own)[0, 0], own
