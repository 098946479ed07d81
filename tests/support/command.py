"""Runs `sparkplug` as a user would. conftest.py offers it as the fixture `cli`."""

import json
import os
import subprocess


class Command:
    def __init__(self, build):
        self.program = build / "bin/sparkplug"
        self.flawed_plugin = build / "tests/lib/flawed.so"

    def line(self, arguments, flaw=None):
        """The words and the environment. A flaw is one of tests/tools/sparkplug/flawed.c."""
        words = [self.program, *(each if type(each) is bytes else str(each) for each in arguments)]
        if flaw:
            words += ["--plugin", self.flawed_plugin]
        return words, os.environ | {"SPK_TEST_FLAW": flaw or ""}

    def __call__(self, *arguments, typed=b"", flaw=None, status=0):
        words, environment = self.line(arguments, flaw)
        done = subprocess.run(words, input=typed, capture_output=True, env=environment, timeout=600)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert status is None or done.returncode == status, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def greedy(self, model, *arguments, **options):
        """The JSON of a run that goes on to its -n, on one thread."""
        flags = ("-t", 1, "--temp", 0, "--ignore-eos")
        return self.json("run", "-m", model, *flags, *arguments, **options)

    def refusal(self, *arguments, status=1, **options):
        """The message of a command that fails, which is its last line and its only one."""
        done = self(*arguments, status=status, **options)
        lines = done.stderr.splitlines()
        assert [each for each in lines if each.startswith("sparkplug: ")] == lines[-1:], lines
        assert lines and done.stdout == ""
        return lines[-1]
