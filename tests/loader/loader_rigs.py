"""What the loader's test files share, beside the fixtures."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MACHINE = platform.machine()
OTHER_MACHINE = "aarch64" if MACHINE == "x86_64" else "x86_64"


def run(*command, check=True, **options):
    done = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=3600,
        check=False,
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def assert_says(message, *phrases):
    for phrase in phrases:
        assert phrase in message
