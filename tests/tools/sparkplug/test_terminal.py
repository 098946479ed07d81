"""`sparkplug chat`, piped and at a terminal, and the progress bar."""

import fcntl
import os
import pty
import re
import select
import subprocess
import termios
import time

import pytest
from models import trained

CHAT = ("chat", "-t", 1, "--temp", 0, "-n", 12, "--ignore-eos")


class Terminal:
    def __init__(self, words, environment):
        self.master, self.slave = pty.openpty()
        self.seen = b""
        self.process = subprocess.Popen(
            words,
            env=environment | {"TERM": "xterm", "LC_ALL": "C.UTF-8"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        """The first match in what has been shown since the last one."""
        while not (found := re.search(pattern.encode(), self.seen, re.DOTALL)):
            assert select.select([self.master], [], [], 200)[0], self.seen
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen[found.end() :]
        return found

    def await_editor(self):
        """libedit shows its prompt first. A Ctrl-D before it has the terminal is lost."""
        deadline = time.monotonic() + 20  # without libedit, the terminal stays as it is
        while termios.tcgetattr(self.slave)[3] & termios.ICANON and time.monotonic() < deadline:
            time.sleep(0.001)

    def ask(self, text):
        """How many tokens the model read for it."""
        self.type(text)
        return int(self.expect(r"Read (\d+) tokens.*?> ")[1])


@pytest.fixture
def terminal(cli):
    opened = []

    def start(*arguments, flaw=None):
        opened.append(Terminal(*cli.line(arguments, flaw)))
        return opened[-1]

    yield start
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.master)
        os.close(each.slave)


@pytest.fixture
def echo(tmp_path):
    """A template under which the prompt is the messages' own text."""
    (tmp_path / "echo.jinja").write_text("{% for each in messages %}{{ each.content }}{% endfor %}")
    return (
        "--chat-template-file",
        tmp_path / "echo.jinja",
        "--set",
        "model.prefix_cache=off",
        "-v",
    )


def lengths(done):
    return [int(each) for each in re.findall(r"Read (\d+) tokens", done.stderr)]


def test_each_turn_sees_the_conversation(cli, rhymer, echo):
    typed = b"\xef\xbb\xbfab\r\n\n c\\\nd\n/retry\n/clear\ne\n/exit\nunread\n"
    done = cli(*CHAT, "-m", rhymer, *echo, "--system", "12345", typed=typed)
    assert lengths(done) == [5 + 2, 5 + 2 + 12 + 4, 5 + 2 + 12 + 4, 5 + 1]
    assert len(done.stdout) == 4 * 13


def test_the_reply_is_runs(cli, rhymer):
    done = cli(*CHAT, "-m", rhymer, typed=b"the red fox")
    assert done.stdout == cli.greedy(rhymer, "-p", "the red fox", "-n", 12)["text"] + "\n"


def test_a_hybrid_reads_only_the_new_part_of_a_long_conversation(cli, rhymer):
    first = trained.rhyme(0, 20).replace("\n", " ").encode()
    read = lengths(cli(*CHAT, "-m", rhymer, "-v", typed=first + b"\nmore\nmore\nmore\n"))
    assert read[0] > 600 and len(read) == 4 and max(read[1:]) < 64 + 16 + 40


def test_old_turns_make_way_and_a_bad_message_loses_nothing(cli, rhymer, echo):
    typed = b"\n".join([b"a" * 30, b"b" * 101, b"caf\xe9", b"c" * 30, b"d" * 30])
    done = cli(*CHAT, "-m", rhymer, *echo, "-c", 100, typed=typed, status=1)
    assert lengths(done) == [30, 72, 72]
    for words in ("101 tokens", "not UTF-8", "no longer sees the first 1 turn."):
        assert words in done.stderr


def test_typing_at_a_terminal(terminal, rhymer, echo):
    session = terminal(*CHAT, "-m", rhymer, *echo)
    session.expect("/clear.*> ")
    assert session.ask("café\r") == 5
    assert session.ask("one\rtwo\r") == 5 + 12 + 7, "lines that are pasted are one message"
    session.await_editor()
    session.type("\x04")
    assert session.process.wait(200) == 0


def test_ctrl_c_stops_a_reply_and_at_the_prompt_leaves_the_terminal_sane(terminal, rhymer):
    session = terminal("chat", "-m", rhymer, "--ignore-eos", "--temp", 0, "-v", flaw="slow")
    session.expect("/clear.*> ")
    for _ in range(2):
        session.type("A\r")
        session.expect("the ")
        session.type("\x03")
        assert int(session.expect(r"wrote (\d+).*?> ")[1]) < 2000
    session.await_editor()
    session.type("half\x03")
    session.process.wait(200)
    assert termios.tcgetattr(session.slave)[3] & termios.ECHO


def test_a_long_prompt_shows_a_progress_bar(terminal, rhymer):
    session = terminal("run", "-m", rhymer, "--raw", "-p", "a" * 1500, "-n", 1, flaw="slow")
    session.expect(r"Reading the prompt \[#+-*\] +\d+% of 1500 tokens\r\033\[K.*Read 1500 tokens")
    assert session.process.wait(200) == 0
