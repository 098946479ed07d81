"""`sparkplug report` from end to end, and a few layers of each of its models. It takes minutes, so
it runs only by name: cd tests && python -m pytest tools/sparkplug/whole_report.py"""

import math
import re
import time

import pytest
from test_report import NAMES, with_shape


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_numbers_that_follow_its_prompt(build, name):
    flags = ("run", "--prompt-tokens", "1,2,3", "-n", 3, "-c", 256, "--seed", 1, "--logprobs", 2)
    second = [step[1][1] for step in with_shape(build, name, 4, *flags)["logprobs"]]
    assert all(map(math.isfinite, second)) and len(set(second)) == 3


def test_a_sound_machine_passes_and_is_timed_in_five_minutes(cli):
    start = time.monotonic()
    text = cli("report").stdout
    assert time.monotonic() - start < 305
    assert re.search(r"kernels +[1-9]\d* cases passed, 0 failed", text), text
    assert re.search(r"whole model +[1-9]\d* checks passed, 0 failed", text), text
    assert re.search(r"qwen3-0.6b +decode \d+ +[\d.]+ +[\d.]+ +\d+%", text), text
    assert all(name in text for name in NAMES) and "Nothing failed" in text
