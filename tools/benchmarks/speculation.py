#!/usr/bin/env python3
"""Decode speed with drafts, as a ratio to plain decoding of the same tokens.

A machine's speed drifts by more than what is to be measured, so each variant has an engine of its
own in one process, and they take turns every few tokens. Each turn counts with its median over the
repeats. A second plain engine shows the noise that is left.
"""

import argparse
import ctypes
import json
import statistics
import time
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p, sizeof
from pathlib import Path

from command import BUILD

LIBRARY = BUILD / "lib/libsparkplug.so"
TURN = 8  # tokens
IGNORE_END = 1

CODE = '''def total_price(items, discount):
    """Add up the prices of the items, and take off the discount."""
    total = 0
    for item in items:
        if item.quantity > 0:
            total = total + item.price * item.quantity
    if discount > 0:
        total = total - total * discount / 100
    return round(total, 2)


def print_receipt(items, discount):
    """Print one line for each item, and then the total."""
    for item in items:
        print(item.name, item.quantity, item.price)
    print("Discount:", discount)
    print("Total:", total_price(items, discount))
'''

PROMPTS = {
    "edit": f"```python\n{CODE}```\n\nRewrite this code with `items` renamed to `products`.",
    "code": "Write a Python class for a binary search tree, with insert, search and delete.",
    "prose": "Write a long essay on how the printing press changed Europe.",
}


class Error(ctypes.Structure):
    _fields_ = [("status", c_int32), ("message", ctypes.c_char * 2044)]


class Request(ctypes.Structure):
    """This and the next are the beginnings of the header's structs, as their `size` tells."""

    _fields_ = [
        ("size", c_uint32),
        ("flags", c_uint32),
        ("prompt", c_void_p),
        ("prompt_count", c_size_t),
        ("max_tokens", c_int64),
        ("seed", c_int64),
    ]


class Token(ctypes.Structure):
    _fields_ = [("size", c_uint32), ("id", c_int32)]


class Reply:
    def __init__(self, library: ctypes.CDLL, lines: list[str], prompt: str, tokens: int) -> None:
        self.library, self.engine, self.stream = library, c_void_p(), c_void_p()
        self.tokens: list[int] = []
        settings, ids, count = c_void_p(), c_void_p(), c_size_t()
        self.call("spk_settings_create", byref(settings))
        for line in lines:
            self.call("spk_settings_set", settings, *map(c_char_p, line.encode().split(b"=", 1)))
        self.call("spk_engine_open", settings, None, byref(self.engine))
        library.spk_settings_destroy(settings)
        chat = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
        self.call(
            "spk_tokenize_chat", self.engine, chat, c_size_t(len(chat)), byref(ids), byref(count)
        )
        request = Request(sizeof(Request), IGNORE_END, ids, count, tokens, 1)
        self.call("spk_stream_open", self.engine, byref(request), byref(self.stream))
        library.spk_tokens_free(ids)
        self.turns: list[float] = []  # in seconds; the first is the prompt's
        self.advance(1)

    def call(self, name: str, *arguments: object) -> None:
        error = Error()
        if getattr(self.library, name)(*arguments, byref(error)) != 0:
            raise SystemExit(error.message.decode())

    def advance(self, tokens: int) -> None:
        start, token = time.perf_counter(), Token(sizeof(Token))
        while len(self.tokens) < tokens:
            self.call("spk_engine_step", self.engine)
            while self.library.spk_stream_take(self.stream, byref(token)):
                self.tokens.append(token.id)
        self.turns.append(time.perf_counter() - start)


def race(options: argparse.Namespace, variants: list[str]) -> list[Reply]:
    """With fresh engines, so that `auto` starts from nothing."""
    library = ctypes.CDLL(str(options.library))
    common = [f"model.path={options.model}", "model.context=1024", *options.set]
    replies = [
        Reply(library, common + each.split(), PROMPTS[options.prompt], options.tokens)
        for each in variants
    ]
    for done in range(0, options.tokens, TURN):
        for reply in replies:
            reply.advance(min(done + TURN, options.tokens))
            time.sleep(0.002)  # until its threads have stopped spinning
    for reply in replies:
        library.spk_engine_close(reply.engine)
        if reply.tokens != replies[0].tokens:
            raise SystemExit("The replies differ.")
    return replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+", help="settings, as in speculation.draft=auto")
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--prompt", choices=PROMPTS, required=True)
    parser.add_argument("--set", action="append", default=[], help="a setting for all variants")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--library", type=Path, default=LIBRARY)
    parser.add_argument("--one-plain", action="store_true", help="no second plain engine")
    options = parser.parse_args()
    variants = ["speculation.draft=off"] * (1 if options.one_plain else 2) + options.variants
    races = []
    for repeat in range(options.repeats):
        first = repeat % len(variants)  # so that each has every place in the order
        replies = race(options, variants[first:] + variants[:first])
        races.append(replies[-first:] + replies[:-first])
    times = [
        [statistics.median(turn) for turn in zip(*(reply.turns for reply in each), strict=True)]
        for each in zip(*races, strict=True)
    ]
    print("tokens/s  decode  prefill  variant; the ratios are to the first one's speed")
    for variant, (prefill, *turns) in zip(variants, times, strict=True):
        speed, ratio = (options.tokens - 1) / sum(turns), sum(times[0][1:]) / sum(turns)
        print(f"{speed:8.1f} {ratio:7.3f} {times[0][0] / prefill:8.2f}  {variant}")


if __name__ == "__main__":
    main()
