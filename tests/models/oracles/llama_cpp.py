"""llama.cpp as an oracle: its library for logits and MTP drafts, and its programs."""

import ctypes as c
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

CONTEXT = 1024
MTP_CONTEXT = 1


def binaries():
    return Path(os.environ["LLAMA_CPP_BIN"])


def run(program, *arguments):
    command = [binaries() / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout + done.stderr


def float_twin(path, twin):
    run("llama-quantize", "--allow-requantize", path, twin, "F32", 1)
    return twin


def perplexity(path, *flags):
    output = run("llama-perplexity", "-m", path, "-fa", "off", *flags)
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output)[1])


# Of these two, only the fields that are set here have names. They follow llama.h of ggml 1.0.
class ModelParameters(c.Structure):
    _fields_ = [("start", c.c_uint64 * 9), ("flags", c.c_bool * 5), ("load_mtp", c.c_bool)]


class ContextParameters(c.Structure):
    _fields_ = [
        *((name, c.c_uint32) for name in ("tokens", "batch", "chunk")),
        ("limits", c.c_uint32 * 4),
        *((name, c.c_int32) for name in ("threads", "batch_threads", "kind")),
        ("kinds", c.c_int32 * 3),
        ("flash_attention", c.c_int32),
        ("rope_and_callback", c.c_uint64 * 6),
        *((name, c.c_int32) for name in ("key_type", "value_type")),
        ("rest", c.c_uint64 * 32),
    ]


class Batch(c.Structure):
    _fields_ = [
        ("count", c.c_int32),
        *((name, c.c_void_p) for name in ("ids", "hidden", "positions", "spans", "seqs", "wanted")),
    ]


FLOATS = c.POINTER(c.c_float)
FUNCTIONS = {
    "llama_model_default_params": [ModelParameters],
    "llama_context_default_params": [ContextParameters],
    "llama_model_load_from_file": [c.c_void_p, c.c_char_p, ModelParameters],
    "llama_init_from_model": [c.c_void_p, c.c_void_p, ContextParameters],
    "llama_model_get_vocab": [c.c_void_p, c.c_void_p],
    "llama_vocab_n_tokens": [c.c_int32, c.c_void_p],
    "llama_model_n_embd": [c.c_int32, c.c_void_p],
    "llama_decode": [c.c_int32, c.c_void_p, Batch],
    "llama_get_logits_ith": [FLOATS, c.c_void_p, c.c_int32],
    "llama_get_memory": [c.c_void_p, c.c_void_p],
    "llama_memory_clear": [None, c.c_void_p, c.c_bool],
    "llama_free": [None, c.c_void_p],
    "llama_model_free": [None, c.c_void_p],
    "llama_set_embeddings_nextn": [None, c.c_void_p, c.c_bool, c.c_bool],
    "llama_get_embeddings_nextn": [FLOATS, c.c_void_p],
}


@c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)
def print_errors(level, text, _):
    if level == 4:
        print(text.decode(errors="replace"), end="")


@cache
def functions():
    library = c.CDLL(binaries() / "libllama.so")
    library.llama_log_set(print_errors, None)
    library.llama_backend_init()
    found = {}
    for symbol, (result, *arguments) in FUNCTIONS.items():
        function = found[symbol.removeprefix("llama_")] = getattr(library, symbol)
        function.restype, function.argtypes = result, arguments
    return found


def call(name, *arguments):
    return functions()[name](*arguments)


class Model:
    """`with Model(path) as model:`. Each method starts from an empty context."""

    def __init__(self, path, mtp=False):
        parameters = call("model_default_params")
        parameters.load_mtp = mtp
        self.model = call("model_load_from_file", os.fsencode(path), parameters)
        assert self.model, f"llama.cpp cannot load {path}"
        self.words = call("vocab_n_tokens", call("model_get_vocab", self.model))
        self.width = call("model_n_embd", self.model)
        self.contexts = [self.open(kind, mtp) for kind in ([0, MTP_CONTEXT] if mtp else [0])]

    def open(self, kind, gives_hidden):
        parameters = call("context_default_params")
        parameters.tokens = parameters.batch = parameters.chunk = CONTEXT
        parameters.threads = parameters.batch_threads = 1
        parameters.kind = kind
        # F32 throughout: its flash attention sums in F16, which would use up most of the tolerance.
        parameters.flash_attention = parameters.key_type = parameters.value_type = 0
        context = call("init_from_model", self.model, parameters)
        call("set_embeddings_nextn", context, gives_hidden, kind == MTP_CONTEXT)
        return context

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for context in self.contexts:
            call("free", context)
        call("model_free", self.model)

    def decode(self, context, ids, start, hidden=None):
        """The last token's logits."""
        if start == 0:
            call("memory_clear", call("get_memory", context), True)
        ids = np.int32(ids)
        positions = np.arange(start, start + len(ids), dtype=np.int32)
        wanted = np.int8(positions == positions[-1])
        batch = Batch(len(ids), ids.ctypes.data, None, positions.ctypes.data)
        batch.wanted = wanted.ctypes.data
        batch.hidden = None if hidden is None else hidden.ctypes.data
        assert call("decode", context, batch) == 0
        return np.ctypeslib.as_array(call("get_logits_ith", context, -1), (self.words,)).copy()

    def hidden(self, context, rows):
        values = call("get_embeddings_nextn", context)
        return np.ctypeslib.as_array(values, (rows, self.width)).copy()

    def logits(self, ids):
        return self.decode(self.contexts[0], ids, 0)

    def draft_logits(self, ids, count):
        """Those of `count` greedy drafts after `ids`, by the rule of llama.cpp's own speculation:
        each token goes in with the hidden state before it, and the first with zeros."""
        target, drafter = self.contexts
        self.decode(target, ids[:-1], 0)
        zeros = np.zeros((1, self.width), np.float32)
        hidden = np.concatenate([zeros, self.hidden(target, len(ids) - 1)])
        self.decode(drafter, ids[:-1], 0, hidden[:-1])
        rows = [self.decode(drafter, ids[-1:], len(ids) - 1, hidden[-1:])]
        while len(rows) < count:
            position = len(ids) + len(rows) - 1
            rows.append(
                self.decode(drafter, [rows[-1].argmax()], position, self.hidden(drafter, 1))
            )
        return rows
