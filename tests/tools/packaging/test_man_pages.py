"""The installed man pages render cleanly, and say all that --help and the settings page do."""

import os
import re

import pytest
from packaging_rigs import ROOT, need, run

FLAG = r"(?<![\w-])--?[a-z][a-z-]*"


@pytest.fixture
def page(runtime):
    def render(name):
        """Found by man from the programs' folder, with each paragraph on one line."""
        need("man", "groff")
        path = f"{runtime}/bin:{os.environ['PATH']}"
        environment = {"PATH": path, "LC_ALL": "C.UTF-8"}
        assert run("man", "-w", name, env=environment).stdout.startswith(str(runtime))
        for width in "80", "1000":
            done = run("man", "--warnings=w", name, env=environment | {"MANWIDTH": width})
            assert done.stderr == ""
        assert not re.search(r"@\w+@", done.stdout)
        return done.stdout

    return render


def assert_has_flags(text, help_text):
    rows = re.findall(r"(?m)^  (-\S+) .*?  (\S.*)$", help_text)
    assert rows
    for name, meaning in rows:
        assert re.search(rf"(?m)^ +{name}\b.*\s+{re.escape(meaning.strip())}$", text), name
    assert set(re.findall(FLAG, help_text)) <= set(re.findall(FLAG, text))


def test_sparkplugs_page_has_every_command_and_flag(page, cli):
    text = page("sparkplug")
    commands = re.findall(r"(?m)^  (\w+) +(.*)", cli("--help").stdout)
    assert len(commands) > 10
    for name, summary in commands:
        assert re.search(rf"sparkplug {name}.*\n +{re.escape(summary)}", text)
        if name != "probe":
            assert_has_flags(text, cli(name, "--help").stdout)
    assert re.search(r"--top-k K\s.*\(40\)\s+Setting: sampling.top_k\s+Commands: run, chat", text)


def test_the_probes_page_has_every_flag(page, cli):
    assert_has_flags(page("plugin-probe"), cli("probe", "--help").stdout)


def test_the_settings_page_has_every_key_in_its_section(page):
    sections = dict(re.findall(r"(?m)^   \[(\S+)\]\n((?:(?: {4}.*)?\n)+)", page("sparkplug.ini")))
    table = (ROOT / "docs/settings.md").read_text()
    rows = re.findall(r"(?m)^\| `(\S+)\.(\w+)` \| (.*) \| (.*) \| (.*) \|$", table)
    assert len(rows) > 40
    for section, key, takes, preset, meaning in rows:
        entry = f"{key} = {takes} {meaning}" + (f" Default: {preset}" if preset else "")
        assert entry in " ".join(sections[section].split())
