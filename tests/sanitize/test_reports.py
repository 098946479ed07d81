"""A report fails its test, though it came from a background process whose end nobody looked at."""

import subprocess
from pathlib import Path

import pytest

FAULTS = {
    "address": {
        "overrun": "heap-buffer-overflow",
        "overflow": "signed integer overflow",
        "leak": "detected memory leaks",
    },
    "thread": {"race": "data race"},
}
HOOKS = {"address": ["__asan_report_", "__ubsan_handle_"], "thread": ["__tsan_read"]}


@pytest.fixture
def watch(build):
    def run(script):
        words = [Path(__file__).with_name("watch"), "sh", "-c", script, build / "tests/bin/planted"]
        return subprocess.run(words, capture_output=True, text=True)

    return run


def test_a_fault_in_an_ignored_process_fails_the_test(watch, sanitizer):
    for fault, words in FAULTS[sanitizer].items():
        done = watch(f'"$0" {fault} >/dev/null 2>&1 & wait; exit 0')
        assert done.returncode == 99, fault
        assert words in done.stdout and "planted.c" in done.stdout


@pytest.mark.parametrize("fault", ["none", "refusal"])
def test_a_sound_process_keeps_its_status(watch, fault):
    done = watch(f'"$0" {fault}')
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "")


def test_the_plugins_are_instrumented(build, sanitizer):
    plugins = list((build / "lib/sparkplug").glob("*.so"))
    assert plugins
    for plugin in plugins:
        wanted = subprocess.check_output(["nm", "--dynamic", "--undefined-only", plugin], text=True)
        assert all(hook in wanted for hook in HOOKS[sanitizer]), plugin
