"""Reference vectors: what they hold, and how a run of `sparkplug` is measured against them.

A vector has an entry for each prompt: the oracle's greedy tokens, and before the first and the last
of them, the ten likeliest ids with their log-probabilities.
"""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
from support import tiny

FOLDER = Path(__file__).parent / "recorded"

REFERENCE = "cpu-generic"

FLOAT_TOLERANCE = 0.005
QUANTIZED_TOLERANCE = 0.06

ARCHITECTURES = [name for name in tiny.RECIPES if not name.endswith("-wide")]
# One token, less than a page, just over one, several; and for the wider models, shorter ones.
LENGTHS = [1, 11, 66, 131, 290]
MIX_LENGTHS = [5, 12, 23, 41, 70]
STEPS = 3
CANDIDATES = 10


def prompt(length):
    return np.random.RandomState(length).randint(0, 256, length).tolist()


def log_softmax(logits):
    shifted = np.float64(logits) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def record(oracle, lengths):
    entries = []
    for length in lengths:
        entry = {"length": length, "tokens": [], "ids": [], "logprobs": []}
        for step in range(STEPS):
            row = log_softmax(oracle.logits(prompt(length) + entry["tokens"]))
            ids = np.argsort(-row)[:CANDIDATES]
            entry["tokens"].append(int(ids[0]))
            if step in (0, STEPS - 1):
                entry["ids"].append(ids.tolist())
                entry["logprobs"].append(row[ids].round(5).tolist())
        entries.append(entry)
    return entries


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def save(name, value):
    """With each entry on one line."""
    text = json.dumps(value, indent=1)
    text = re.sub(r"\{\s+\"(?:length|at)\"[^{}]*\}", lambda found: "".join(found[0].split()), text)
    (FOLDER / f"{name}.json").write_text(text + "\n")


def sparkplug(build, *arguments):
    command = [build / "bin/sparkplug", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def generate(build, model, plugin, ids, count, *flags):
    return sparkplug(
        build,
        *("run", "-m", model, "--plugin", plugin, "-t", 1, "-c", 512, "--temp", 0, "--ignore-eos"),
        *("--prompt-tokens", ",".join(map(str, ids)), "-n", count, *flags),
    )


def run_prompts(build, model, plugin, entries, *flags):
    flags = ("--logprobs", 2 * CANDIDATES, *flags)
    return [
        generate(build, model, plugin, prompt(each["length"]), STEPS, *flags) for each in entries
    ]


def errors(runs, entries):
    """A row of ten for each recorded step that a run reached by the oracle's own tokens; a near tie
    may lead it elsewhere. An id that the run does not even list is infinitely wrong."""
    rows = []
    for run, entry in zip(runs, entries, strict=True):
        for place, step in enumerate((0, STEPS - 1)):
            if run["tokens"][:step] == entry["tokens"][:step]:
                listed = dict(run["logprobs"][step])
                got = [listed.get(each, -np.inf) for each in entry["ids"][place]]
                rows.append(np.abs(np.subtract(got, entry["logprobs"][place])))
    return np.array(rows)
