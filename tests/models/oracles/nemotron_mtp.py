"""Nemotron's MTP block, as an oracle for drafts.

`transformers` passes over that block, so this is its general MTP layer around two of Nemotron's
own, under the published names.
"""

import copy

import torch
from transformers.modeling_layers import MtpLayer
from transformers.models.nemotron_h import modeling_nemotron_h as modeling

from . import mtp, transformers_model

PUBLISHED = {"mtp_block.layers.": "", "post_norm.": "1.final_layernorm."}


class Layers(torch.nn.Module):
    def __init__(self, config, _index):
        super().__init__()
        self.layers = torch.nn.ModuleList(modeling.NemotronHBlock(config, at) for at in range(2))

    def forward(self, x, attention_mask, **_):
        return self.layers[1](self.layers[0](x, attention_mask=attention_mask))


def make_block(model):
    config = copy.deepcopy(model.config)
    config.layers_block_type = config.mtp_layers_block_type
    config.rms_norm_eps = config.layer_norm_epsilon
    return MtpLayer(config, Layers, modeling.NemotronHRMSNorm, 0)


def published(name):
    for own, theirs in PUBLISHED.items():
        if name.startswith(own):
            return f"mtp.layers.{theirs}{name.removeprefix(own)}"
    return f"mtp.layers.0.{name}"


def views(block):
    """Its tensors by their published names, which give each expert its own."""
    for name, weight in block.state_dict().items():
        stem, is_stacked, part = published(name).partition(".mixer.experts.")
        if is_stacked:
            yield from ((f"{stem}{is_stacked}{e}.{part}.weight", w) for e, w in enumerate(weight))
        else:
            yield stem, weight


class Drafter:
    def __init__(self, folder):
        self.model = transformers_model.Model(folder).model
        self.block = make_block(self.model)
        mtp.load(views(self.block), folder)

    def hidden(self, ids):
        return self.model.model(input_ids=torch.tensor([ids]), use_cache=False).last_hidden_state

    def run_target(self, ids):
        return self.model.lm_head(self.hidden(ids))[0, -1]

    def run_block(self, ids, hidden):
        tokens = self.model.model.embeddings(torch.tensor([ids]))
        mask = torch.full((hidden.shape[1],) * 2, -torch.inf).triu(1)
        own = self.block(tokens, hidden, None, mask, position_ids=None, cache=None)[:, -1:]
        return self.model.lm_head(own)[0, 0], own
