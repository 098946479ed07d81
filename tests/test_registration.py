"""A test file that no CMakeLists.txt names would never run."""

import json
import subprocess
from pathlib import Path


def test_ctest_runs_every_python_test_file(build):
    listing = subprocess.check_output(["ctest", "--test-dir", build, "--show-only=json-v1"])
    words = {word for test in json.loads(listing)["tests"] for word in test.get("command", [])}
    named = {Path(word).resolve() for word in words if word.endswith(".py")}
    assert set(Path(__file__).resolve().parent.rglob("test_*.py")) - named == set()
