"""What the oracles for drafts share.

A block takes token p with the hidden state of position p - 1, zeros at the start, and for later
drafts its own. A drafter's `hidden` gives the target's states, and its `run_block` the next logits
and the block's states. `views` are a block's tensors, by their published names.
"""

import safetensors.torch
import torch

from .. import drafting, vectors

LENGTH = 66  # twice the indexer's budget
TOKENS = 20


def store(views, folder):
    path = folder / "model.safetensors"
    own = {name: weight.clone() for name, weight in views}
    safetensors.torch.save_file(safetensors.torch.load_file(path) | own, path, {"format": "pt"})


def load(views, folder):
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    for name, weight in views:
        assert weight.shape == stored[name].shape, name
        weight.copy_(stored[name])


def draft(drafter, ids):
    """Up to the first that is a near tie."""
    states = drafter.hidden(ids)
    hidden = torch.cat([torch.zeros_like(states[:, :1]), states[:, :-1]], 1)
    drafts = []
    while len(drafts) < drafting.DRAFTS:
        logits, own = drafter.run_block(ids + drafts, hidden)
        best = logits.topk(2)
        if best.values[0] - best.values[1] < drafting.MARGIN:
            break
        drafts.append(int(best.indices[0]))
        hidden = torch.cat([hidden, own[:, -1:]], 1)
    return drafts


@torch.no_grad()
def record(drafter):
    """Each greedy token, and the drafts that follow it."""
    ids, entries = vectors.prompt(LENGTH), []
    for at in range(TOKENS):
        ids.append(int(drafter.run_target(ids).argmax()))
        entries.append({"at": at, "token": ids[-1], "drafts": draft(drafter, ids)})
    return {"prompt": LENGTH, "entries": entries}
