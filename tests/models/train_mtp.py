"""Trains trained.py's model, in a few minutes on one core. It needs torch and transformers:

cd tests && python -m models.train_mtp
"""

import torch
from support.tiny.checkpoint import published_config, write_safetensors
from torch import nn
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

from . import trained

STEPS, BATCH, LENGTH, DEPTH = 700, 4, 384, 2


class DraftBlock(nn.Module):
    """Its members have the names that published checkpoints give them."""

    def __init__(self, config):
        super().__init__()
        width = config.hidden_size
        self.pre_fc_norm_embedding = qwen.Qwen3_5RMSNorm(width)
        self.pre_fc_norm_hidden = qwen.Qwen3_5RMSNorm(width)
        self.fc = nn.Linear(2 * width, width, bias=False)
        attention_layer = config.layer_types.index("full_attention")
        self.layers = nn.ModuleList([qwen.Qwen3_5DecoderLayer(config, attention_layer)])
        self.norm = qwen.Qwen3_5RMSNorm(width)

    def forward(self, embedded, hidden, rotation):
        """Each token meets the hidden state before it, and the first meets zeros."""
        earlier = nn.functional.pad(hidden[:, :-1], (0, 0, 1, 0))
        joined = torch.cat(
            [self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(earlier)], -1
        )
        return self.norm(self.layers[0](self.fc(joined), rotation))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        settings = published_config(trained.CONFIG, wrapped=False)
        config = qwen.Qwen3_5TextConfig(
            **settings, attn_implementation="sdpa", initializer_range=0.08
        )
        self.model = qwen.Qwen3_5TextModel(config)
        self.mtp = DraftBlock(config)
        for name, parameter in self.named_parameters():
            if name.endswith(("A_log", "dt_bias")):
                nn.init.uniform_(parameter, -3, 0)  # slow decay: a line is some 35 tokens

    def losses(self, ids):
        """Of the model, then of its first draft, its second, and so on."""
        inputs, table = ids[:, :-1], self.model.embed_tokens
        states = [self.model(input_ids=inputs, use_cache=False).last_hidden_state]
        rotation = self.model.rotary_emb(states[0], torch.arange(LENGTH).expand(3, len(ids), -1))
        for _ in range(DEPTH):
            states.append(self.mtp(table(inputs), states[-1], rotation))
        logits = [(state @ table.weight.T).flatten(0, 1) for state in states]
        return torch.stack(
            [nn.functional.cross_entropy(each, ids[:, 1:].flatten()) for each in logits]
        )


def main():
    torch.manual_seed(1)
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 6e-3, total_steps=STEPS, pct_start=0.1
    )
    for step in range(STEPS):
        firsts = torch.randint(10000, (BATCH,)).tolist()
        ids = torch.tensor(
            [list(trained.rhyme(first, 16).encode()[: LENGTH + 1]) for first in firsts]
        )
        losses = network.losses(ids)
        optimizer.zero_grad()
        (losses[0] + losses[1:].mean() / 2).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 50 == 49:
            print(step + 1, losses.detach().numpy().round(3), flush=True)
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    write_safetensors(trained.WEIGHTS, weights, "BF16")


if __name__ == "__main__":
    main()
