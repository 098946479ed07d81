"""Presses Tab in real shells, which find the installed scripts by themselves."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest
from packaging_rigs import need

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
SHELLS = {
    "bash": (["--norc", "-i"], f". {BASH_COMPLETION}"),
    "zsh": (
        ["-f", "-i"],
        "bindkey -e; fpath+=($XDG_DATA_HOME/zsh/site-functions); autoload compinit; compinit -uD",
    ),
    "fish": (["-i"], "true"),
}
# What is typed before Tab, and the last words once "@" has been typed after it.
CASES = [
    ("sparkplug perp", "perplexity|@"),
    ("sparkplug help tok", "tokenize|@"),
    ("sparkplug --vers", "--version|@"),
    ("sparkplug run --ignore-e", "--ignore-eos|@"),
    ("sparkplug serve --por", "--port|@"),
    ("sparkplug run --por", "--por@"),
    ("sparkplug run --kv i", "int8|@"),
    ("sparkplug run --kv=i", "--kv=int8|@"),
    ("sparkplug run -p --kv --ra", "--raw|@"),
    ("sparkplug run -fa --draft-source n", "ngram|@"),
    ("sparkplug run -p wei", "wei@"),
    ("sparkplug run -m wei", "weights one.gguf|@"),
    ("sparkplug run --model=wei", "--model=weights one.gguf|@"),
    ("sparkplug run -m hf:a/b -f fol", "folder/@"),
    ("sparkplug run --plugin cpu-g", "cpu-generic|@"),
    ("sparkplug run --plugin folder/m", "folder/mine.so|@"),
    ("sparkplug run --set placement.sp", "placement.split=@"),
    ("sparkplug run --set placement.split=t", "placement.split=tensor|@"),
    ("sparkplug run --set=model.path=wei", "--set=model.path=weights one.gguf|@"),
    ("sparkplug run --set device.far.fa", "device.far.fallback=@"),
    ("sparkplug run --set device.far.plugin=rpc-t", "device.far.plugin=rpc-tcp|@"),
    ("sparkplug plan --as-host g", "gb10|@"),
    ("sparkplug plan --as-host wei", "weights one.gguf|@"),
    ("sparkplug probe --thor", "--thorough|@"),
    ("plugin-probe --as-host g", "gb10|@"),
    ("plugin-probe --check cpu-g", "cpu-generic|@"),
]


class Shell:
    def __init__(self, name, prefix, folder):
        flags, setup = SHELLS[name]
        environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": folder, "TERM": "dumb"}
        environment["XDG_DATA_HOME"] = prefix / "share"
        self.terminal, far = pty.openpty()
        ends = {"stdin": far, "stdout": far, "stderr": far}
        command = ["setsid", "--ctty", name, *flags]
        self.process = subprocess.Popen(command, env=environment, cwd=folder, **ends)
        os.close(far)
        self.answer(f"{setup}; printf '%s|' @ END\r")

    def answer(self, keys):
        os.write(self.terminal, keys.encode())
        heard = b""
        while not (found := re.search(rb"([^\r\n]*@)\|END\|", heard)):
            assert select.select([self.terminal], [], [], 60)[0], heard
            heard += os.read(self.terminal, 4096)
        return found[1].decode()

    def complete(self, line):
        """Goes to the line's start, and has its words printed."""
        return self.answer(f"{line}\t@ END\x01printf '%s|' \r")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


@pytest.fixture(scope="module", params=SHELLS)
def shell(request, runtime, tmp_path_factory):
    need(request.param)
    if request.param == "bash" and not BASH_COMPLETION.exists():
        pytest.skip("bash-completion is not installed")
    folder = tmp_path_factory.mktemp("home")
    (folder / "folder").mkdir()
    (folder / "folder/mine.so").touch()
    (folder / "weights one.gguf").touch()
    opened = Shell(request.param, runtime, folder)
    yield opened
    opened.close()


def test_tab_completes(shell):
    for line, ending in CASES:
        assert shell.complete(line).endswith(f"|{ending}"), line


def test_the_commands_and_flags_are_those_of_the_help(cli):
    def offered(*words):
        return {line.split("\t")[0] for line in cli("__complete", *words).stdout.splitlines()}

    commands = set(re.findall(r"(?m)^  (\w+)", cli("--help").stdout))
    assert offered("") == commands
    for name in commands:
        rows = re.findall(r"(?m)^(?:  |      also )((?:-\S+ ?)+)", cli(name, "--help").stdout)
        assert offered(name, "-") == set(" ".join(rows).split())
