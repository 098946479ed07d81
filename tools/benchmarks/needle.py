#!/usr/bin/env python3
"""Hides a number in a long text, and has the model complete the sentence that held it."""

import random

import command

LEAD = "The secret code that opens the harbour gate is"
WORDS = [
    ["The baker", "A sailor", "The old miller", "My neighbour", "The young doctor", "A shepherd"],
    ["walked to", "talked about", "painted", "looked at", "dreamed of", "wrote about"],
    ["the river", "the market", "the green hills", "the forest", "the bridge", "the orchard"],
    ["at dawn.", "in the rain.", "after supper.", "on Sunday.", "all winter.", "once again."],
]


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--tokens", type=int, default=8000, help="the length of the text")
    parser.add_argument("--places", type=float, nargs="+", default=[0.1, 0.5, 0.9])
    options, flags = parser.parse_known_args()
    chance = random.Random(1)
    hay = [" ".join(map(chance.choice, WORDS)) for _ in range(options.tokens // 4)]
    counted = command.ask(options.program, "tokenize", "-m", options.model, text=" ".join(hay))
    del hay[len(hay) * options.tokens // len(counted["tokens"]) :]
    missed = 0
    for place in options.places:
        code, at = str(chance.randrange(10000, 100000)), int(place * len(hay))
        text = " ".join([*hay[:at], f"{LEAD} {code}.", *hay[at:], LEAD])
        words = ("run", "-m", options.model, "--raw", "-n", 8, "--temp", 0, *flags)
        run = command.ask(options.program, *words, text=text)
        missed += code not in run["text"]
        print(
            f"{'found' if code in run['text'] else 'MISSED'} {code} at {place:.0%} of "
            f"{len(run['prompt_tokens'])} tokens: {run['text']!r}",
            flush=True,
        )
    raise SystemExit(missed > 0)


if __name__ == "__main__":
    main()
