"""`transformers`' MTP block for hyper-connections, as an oracle for drafts.

It loads such a block and does not write one, so the published names are given here.
"""

import torch
from transformers.modeling_layers import MtpLayerHC

from . import mtp, transformers_model

PUBLISHED = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "e_proj": "fc_embedding",
    "h_proj": "fc_hidden",
    "mtp_block": "layers.0",
    "hyper_connection_mixer": "hyper_connection_mixer",
}


def make_block(model):
    text = model.model.language_model
    mixer = text.hyper_connection_mixer
    parts = type(text.layers[-1]), type(mixer.hc_norm), type(mixer)
    return MtpLayerHC(text.config, *parts, layer_idx=len(text.layers) - 1)


def views(block):
    for name, weight in block.state_dict().items():
        part, rest = name.split(".", 1)
        yield f"mtp.{PUBLISHED[part]}.{rest}", weight


class Drafter:
    def __init__(self, folder):
        self.model = transformers_model.Model(folder).model
        self.text = self.model.model.language_model
        self.block = make_block(self.model)
        mtp.load(views(self.block), folder)
        self.text.layers[-1].register_forward_hook(self.keep_target, with_kwargs=True)
        self.block.mtp_block.register_forward_hook(self.keep_own)

    def keep_target(self, _layer, _inputs, keywords, streams):
        self.keywords, self.streams = keywords, streams

    def keep_own(self, _layer, _inputs, streams):
        self.own = streams

    def run_target(self, ids):
        return self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]

    def hidden(self, ids):
        self.run_target(ids)
        return self.streams

    def run_block(self, ids, hidden):
        self.run_target(ids)  # for the mask and the rotations of this length
        given = self.keywords["position_embeddings"], self.keywords["attention_mask"]
        tokens = self.text.embed_tokens(torch.tensor([ids]))
        mixed = self.block(tokens, hidden, *given, position_ids=None, cache=None)
        return self.model.lm_head(mixed)[0, -1], self.own
