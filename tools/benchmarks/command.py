"""What the benchmarks that run `sparkplug` share."""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[2] / "build"
PROGRAM = BUILD / "bin/sparkplug"


def parser(description: str | None) -> argparse.ArgumentParser:
    """Use parse_known_args: what it does not know is meant for `sparkplug`."""
    made = argparse.ArgumentParser(
        description=description, epilog="Other flags go to sparkplug.", allow_abbrev=False
    )
    made.add_argument("-m", "--model", required=True)
    made.add_argument("--program", type=Path, default=PROGRAM)
    return made


def output_of(command: Sequence[object], text: str = "") -> str:
    """The text is its standard input. If it fails, the benchmark ends with its message."""
    words = [str(each) for each in command]
    try:
        done = subprocess.run(words, input=text, capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}. Install it, or give its path.")
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stderr}")
    return done.stdout


def ask(program: Path, *arguments: object, text: str = "") -> Any:
    """A command's JSON."""
    return json.loads(output_of([program, *arguments, "--json"], text))
