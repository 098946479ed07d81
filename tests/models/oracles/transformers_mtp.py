"""`transformers`' MTP block for hyper-connections, as an oracle for drafts.

It loads such a block and does not write one, so the published names are given here. The block takes
token p with the streams of position p - 1, zeros at the start, and for later drafts its own.
"""

import safetensors.torch
import torch
from transformers.modeling_layers import MtpLayerHC

from .. import drafting, vectors
from . import transformers_model

LENGTH = 66  # twice the indexer's budget
TOKENS = 20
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


def published(name):
    part, rest = name.split(".", 1)
    return f"mtp.{PUBLISHED[part]}.{rest}"


def store(block, folder):
    path = folder / "model.safetensors"
    own = {published(name): weight for name, weight in block.state_dict().items()}
    safetensors.torch.save_file(safetensors.torch.load_file(path) | own, path, {"format": "pt"})


class Drafter:
    def __init__(self, folder):
        self.model = transformers_model.Model(folder).model
        self.text = self.model.model.language_model
        self.block = make_block(self.model)
        stored = safetensors.torch.load_file(folder / "model.safetensors")
        self.block.load_state_dict({n: stored[published(n)] for n in self.block.state_dict()})
        self.text.layers[-1].register_forward_hook(self.keep_target, with_kwargs=True)
        self.block.mtp_block.register_forward_hook(self.keep_own)

    def keep_target(self, _layer, _inputs, keywords, streams):
        self.keywords, self.streams = keywords, streams

    def keep_own(self, _layer, _inputs, streams):
        self.own = streams

    def run_target(self, ids):
        return self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]

    def drafts(self, ids):
        """Up to the first that is a near tie."""
        self.run_target(ids)
        hidden = torch.cat([0 * self.streams[:, :1], self.streams[:, :-1]], 1)
        drafts = []
        while len(drafts) < drafting.DRAFTS:
            self.run_target(ids + drafts)  # for the mask and the rotations of this length
            given = self.keywords["position_embeddings"], self.keywords["attention_mask"]
            tokens = self.text.embed_tokens(torch.tensor([ids + drafts]))
            mixed = self.block(tokens, hidden, *given, position_ids=None, cache=None)
            best = self.model.lm_head(mixed)[0, -1].topk(2)
            if best.values[0] - best.values[1] < drafting.MARGIN:
                break
            drafts.append(int(best.indices[0]))
            hidden = torch.cat([hidden, self.own[:, -1:]], 1)
        return drafts


@torch.no_grad()
def record(drafter):
    """Each greedy token, and the drafts that follow it."""
    ids, entries = vectors.prompt(LENGTH), []
    for at in range(TOKENS):
        ids.append(int(drafter.run_target(ids).argmax()))
        entries.append({"at": at, "token": ids[-1], "drafts": drafter.drafts(ids)})
    return {"prompt": LENGTH, "entries": entries}
