"""The plugins that whole models are run on."""

import json
import subprocess

import pytest

from .vectors import REFERENCE


@pytest.fixture(scope="session")
def tuned_plugin(build):
    """The plugin that a user gets here by default."""
    probe = subprocess.run([build / "bin/plugin-probe", "--json"], capture_output=True, check=True)
    chosen = json.loads(probe.stdout)["chosen"]
    if chosen == REFERENCE:
        pytest.skip("no tuned plugin runs on this machine")
    return chosen


@pytest.fixture(params=["reference", "tuned"])
def plugin(request):
    return REFERENCE if request.param == "reference" else request.getfixturevalue("tuned_plugin")
