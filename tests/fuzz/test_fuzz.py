"""Runs each fuzzer from its seeds: a fixed number of inputs, or for SPK_FUZZ_SECONDS."""

import os
import re
import shutil
import subprocess

import pytest
import seeds

# The short run's inputs, and the most bytes in one.
TARGETS = {
    "gguf": (300, 32768),
    "checkpoint": (500, 32768),
    "manifest": (20000, 8192),
    "wire": (500, 131072),
    "handshake": (2000, 1024),
    "replies": (30, 256),
    "settings": (1500, 4096),
    "template": (3000, 2048),
    "text": (1000, 512),
    "grammar": (300, 1024),
    "http": (300, 2048),
    "image": (1000, 16384),
}


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_breaks_it(cli, build, name):
    runs, most_bytes = TARGETS[name]
    seconds = int(os.environ.get("SPK_FUZZ_SECONDS", 0))
    home = build / "fuzz" / name
    folder, corpus = home / "folder", home / ("corpus" if seconds else "seeds")
    for each in (folder, home / "seeds"):
        shutil.rmtree(each, ignore_errors=True)
    for each in (folder, corpus):
        each.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(getattr(seeds, name)(cli, folder)):
        assert len(seed) <= most_bytes
        (corpus / f"seed-{number}").write_bytes(seed)

    command = [build / f"tests/bin/fuzz_{name}", corpus, f"-artifact_prefix={home}/"]
    command += [f"-max_len={most_bytes}", "-timeout=60", "-print_final_stats=1"]
    command += [f"-max_total_time={seconds}"] if seconds else [f"-runs={runs}", "-seed=1"]
    environment = os.environ | {"SPK_FUZZ_FOLDER": str(folder)}
    environment["UBSAN_OPTIONS"] = environment.get("UBSAN_OPTIONS", "") + ":halt_on_error=1"
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-6000:]
    counts = {key: int(value) for key, value in re.findall(r"stat::(\w+): +(\d+)", done.stderr)}
    edges = re.findall(r"cov: (\d+)", done.stderr)[-1]
    tried, used = counts["number_of_executed_units"], counts["inputs_used"]
    print(f"{name}: {tried} inputs, of which {used} were good enough to use; {edges} edges")
    assert used > 5
