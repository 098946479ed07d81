"""A real one-layer Qwen3 whose weights are set so that it recites.

Each script has a cue, a word that is one token. Attention averages over the whole prompt, which
tells the head what cues are in it and so which script to begin. From there each of the script's
tokens calls for the next. Later cues outweigh earlier ones in `answers`.
"""

import numpy as np
from support import tiny
from support.tiny.vocabulary import END_OF_TURN, byte_characters

WIDTH = 384
PIECE = 7  # bytes: tags and characters are cut wherever that falls


def cut(script, taken):
    """Pieces that no other script has, as a token can have only one successor."""
    pieces, rest = [], script.encode()
    while rest:
        size = PIECE
        while size < len(rest) and (rest[:size] in taken or len(rest) - size < PIECE):
            size += 1
        while rest[:size] in taken:
            rest, size = pieces[-1] + rest, size + len(pieces.pop())
        pieces.append(rest[:size])
        taken.add(rest[:size])
        rest = rest[size:]
    return pieces


def build(scripts, answers, controls, template):
    """A script is a string, or a list of strings among which `controls` stay whole tokens."""
    model = tiny.build(
        "qwen3", num_hidden_layers=1, hidden_size=WIDTH, intermediate_size=32, vocab_size=640
    )
    model.template = template
    for name, values in model.weights.items():
        model.weights[name] = np.full_like(values, "norm" in name)
    layer = "model.layers.0.self_attn"
    embedding, head = model.weights["model.embed_tokens.weight"], model.weights["lm_head.weight"]
    values, output = (model.weights[f"{layer}.{part}_proj.weight"] for part in "vo")
    embedding[:, 0] = 1
    head[END_OF_TURN, 0] = 1e-4  # without a cue it says nothing
    added, vocabulary = model.tokenizer["added_tokens"], model.tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in added}
    axes, spelling, taken = iter(range(1, WIDTH)), byte_characters(), set()

    def add_token(piece):
        """Gives its id, and the axis that is its alone."""
        number, axis = len(vocabulary), next(axes)
        if isinstance(piece, str):
            added.append(added[0] | {"id": number, "content": piece, "special": piece in controls})
        vocabulary[piece if isinstance(piece, str) else "".join(spelling[b] for b in piece)] = (
            number
        )
        embedding[number] = np.arange(WIDTH) == axis
        return number, axis

    for index, (cue, script) in enumerate((scripts | answers).items()):
        axis, weight = next(axes), 10 if cue in answers else 1
        values[index, add_token(cue)[1]] = output[axis, index] = 1
        for part in [script] if isinstance(script, str) else script:
            for piece in [part] if part in controls else cut(part, taken):
                number, next_axis = add_token(piece)
                head[number, axis] = weight
                axis, weight = next_axis, 1000
        head[END_OF_TURN, axis] = weight
    for control in controls:
        if control not in vocabulary:
            add_token(control)
    return model
