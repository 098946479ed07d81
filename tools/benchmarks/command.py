"""What the benchmarks that run `sparkplug` share."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/sparkplug"


def parser(description: str | None) -> argparse.ArgumentParser:
    """Use parse_known_args: what it does not know is meant for `sparkplug`."""
    made = argparse.ArgumentParser(
        description=description, epilog="Other flags go to sparkplug.", allow_abbrev=False
    )
    made.add_argument("-m", "--model", required=True)
    made.add_argument("--program", type=Path, default=PROGRAM)
    return made


def ask(program: Path, *arguments: object, text: str = "") -> Any:
    """A command's JSON. The text is its standard input."""
    words = [str(each) for each in (program, *arguments, "--json")]
    done = subprocess.run(words, input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)
