"""llama.cpp's DFlash, DFlash2 and EAGLE-3, fed as its `common/speculative.cpp` feeds them."""

import ctypes as c
import os
from functools import cache

import numpy as np

from ..vectors import log_softmax
from . import llama_cpp

ENCODE, DECODE = 0, 1
POINTER, FLOATS = c.c_void_p, llama_cpp.FLOATS


class ContextParameters(c.Structure):
    _fields_ = [
        *llama_cpp.ContextParameters._fields_[:-1],
        ("before_other", c.c_uint64 * 7),
        ("other", POINTER),
    ]


class Rows(c.Structure):
    _fields_ = [("data", POINTER), ("count", c.c_size_t), ("width", c.c_size_t)]


FUNCTIONS = {
    "context_default_params": [ContextParameters],
    "init_from_model": [POINTER, POINTER, ContextParameters],
    "model_meta_val_str": [c.c_int32, POINTER, c.c_char_p, c.c_char_p, c.c_size_t],
    "model_target_layer_ids": [c.POINTER(c.c_int32), POINTER],
    "model_target_layer_ids_n": [c.c_uint32, POINTER],
    "vocab_mask": [c.c_int32, POINTER],
    "set_causal_attn": [None, POINTER, c.c_bool],
    "set_embeddings_layer_inp": [None, POINTER, c.c_uint32, c.c_bool],
    "get_embeddings_layer_inp": [FLOATS, POINTER, c.c_uint32],
    "batch_ext_init": [POINTER, POINTER],
    "batch_ext_free": [None, POINTER],
    "batch_ext_add_token": [c.c_int32, POINTER, c.c_int32, c.c_int32],
    "batch_ext_add_embd": [c.c_int32, POINTER, c.c_int32, Rows],
    "batch_ext_set_embd_token": [c.c_bool, POINTER, c.c_int32, Rows],
    "batch_ext_set_pos": [c.c_bool, POINTER, c.c_int32, POINTER],
    "batch_ext_set_output_logits": [c.c_bool, POINTER, c.c_int32, c.c_bool],
    "process": [c.c_int32, POINTER, c.c_int32, POINTER],
}


@cache
def library():
    llama_cpp.functions()
    return c.CDLL(llama_cpp.binaries() / "libllama.so")


def call(name, *arguments):
    if name not in FUNCTIONS:
        return llama_cpp.call(name, *arguments)
    function = library()[f"llama_{name}"]
    function.restype, *function.argtypes = FUNCTIONS[name]
    return function(*arguments)


class Network:
    def __init__(self, path, target=None):
        self.model = call("model_load_from_file", os.fsencode(path), call("model_default_params"))
        parameters = call("context_default_params")
        parameters.tokens = parameters.batch = parameters.chunk = 256
        parameters.threads = parameters.batch_threads = 1
        parameters.flash_attention = parameters.key_type = parameters.value_type = 0
        parameters.other = target and target.context
        self.context = call("init_from_model", self.model, parameters)
        assert self.context
        self.vocabulary = call("model_get_vocab", self.model)
        self.width = call("model_n_embd", self.model)

    def key(self, name):
        text = c.create_string_buffer(64)
        call("model_meta_val_str", self.model, name.encode(), text, len(text))
        return text.value.decode()

    def clear(self):
        call("memory_clear", call("get_memory", self.context), True)

    def run(self, position, ids=None, states=None, kind=DECODE, outputs=True):
        batch = call("batch_ext_init", self.context)
        for i in range(len(states if ids is None else ids)):
            row = states is not None and Rows(states[i].ctypes.data, 1, states.shape[1])
            if ids is None:
                assert call("batch_ext_add_embd", batch, 0, row) == i
            else:
                assert call("batch_ext_add_token", batch, 0, ids[i]) == i
                assert not row or call("batch_ext_set_embd_token", batch, i, row)
            call("batch_ext_set_pos", batch, i, (c.c_int32 * 4)(*[position + i] * 3, 0))
            call("batch_ext_set_output_logits", batch, i, outputs)
        assert call("process", self.context, kind, batch) == 0
        call("batch_ext_free", batch)

    def rows(self, floats, count):
        return np.ctypeslib.as_array(floats, (count, self.width)).copy()

    def own_states(self, count):
        return self.rows(call("get_embeddings_nextn", self.context), count)

    def logits(self, row):
        floats = call("get_logits_ith", self.context, row)
        return np.ctypeslib.as_array(floats, (call("vocab_n_tokens", self.vocabulary),)).copy()


def best(logits, ids=None):
    """The token, its log-probability, and its lead over the next."""
    row = log_softmax(logits)
    second, first = np.argsort(row)[-2:]
    return int(first if ids is None else ids[first]), row[first], row[first] - row[second]


def draft_eagle3(drafter, ids, states, count):
    drafter.run(0, states=states, kind=ENCODE)
    tokens, own, position = ids[1:], drafter.own_states(len(states)), 0
    for _ in range(count):
        drafter.run(position, tokens, own)
        draft = best(drafter.logits(len(tokens) - 1))
        own = drafter.own_states(len(tokens))[-1:]
        tokens, position = [draft[0]], position + len(tokens)
        yield draft


def draft_dflash(drafter, ids, states, count):
    drafter.run(0, states=states, outputs=False)
    drafter.run(len(states), [ids[-1]] + [call("vocab_mask", drafter.vocabulary)] * count)
    candidates = int(drafter.key("dflash.selector_top_k") or 0)
    if not candidates:
        yield from (best(drafter.logits(1 + i)) for i in range(count))
        return
    before = 0
    for row in drafter.own_states(1 + count)[1:]:
        scores = row[candidates * (1 + before) : candidates * (2 + before)]
        before = scores.argmax()
        yield best(scores, row[:candidates])


def record(target_path, drafter_path, prompt, tokens, count):
    """For each token of a greedy reply, the drafts that follow it. Each starts from nothing."""
    target = Network(target_path)
    drafter = Network(drafter_path, target)
    layers = call("model_target_layer_ids", drafter.model)
    layers = layers[: call("model_target_layer_ids_n", drafter.model)]
    for layer in layers:
        call("set_embeddings_layer_inp", target.context, layer, True)
    is_eagle3 = drafter.key("general.architecture") == "eagle3"
    call("set_embeddings_nextn", drafter.context, True, not drafter.key("dflash.selector_top_k"))
    call(
        "set_causal_attn",
        drafter.context,
        is_eagle3 or drafter.key("dflash.attention.causal") == "true",
    )
    ids, entries = list(prompt), []
    for at in range(1, tokens + 1):
        target.clear()
        drafter.clear()
        target.run(0, ids)
        taps = [call("get_embeddings_layer_inp", target.context, layer) for layer in layers]
        states = np.hstack([target.rows(each, len(ids)) for each in taps])
        ids.append(best(target.logits(len(ids) - 1))[0])
        made = (draft_eagle3 if is_eagle3 else draft_dflash)(drafter, ids, states, count)
        drafts, logprobs, leads = zip(*made, strict=True)
        entry = {"at": at, "after": ids[-1], "tokens": drafts}
        entries.append(
            entry
            | {"logprobs": np.round(logprobs, 4).tolist(), "leads": np.round(leads, 3).tolist()}
        )
    return entries
