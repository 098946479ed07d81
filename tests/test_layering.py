"""Dependencies between folders point one way."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MAY_USE = {
    "tools": {"tools", "core", "loader", "loader/base"},
    "core": {"core", "loader", "loader/base"},
    "loader": {"loader", "loader/base"},
    "loader/base": {"loader/base"},
    "plugins": set(),
    "abi": set(),
}


def includes():
    """Each source, with every header of the tools, the core or the loader that it includes."""
    for top in ("abi", "core", "loader", "plugins", "tools"):
        for path in (ROOT / top).rglob("*.[ch]"):
            for header in re.findall(r'#include "((?:core|loader|tools)/.*)"', path.read_text()):
                yield str(path.relative_to(ROOT)), header


def layer(path):
    return "loader/base" if path.startswith("loader/base/") else path.split("/")[0]


def order(pairs):
    sorter = TopologicalSorter()
    for source, header in pairs:
        if source.count("/") > 1 and header.count("/") > 1:
            own, other = (each.split("/")[:2] for each in (source, header))
            if own != other and own[0] == other[0] == "core":
                sorter.add(own[1], other[1])
    return list(sorter.static_order())


def test_each_layer_uses_only_those_below_it():
    assert [pair for pair in includes() if layer(pair[1]) not in MAY_USE[layer(pair[0])]] == []


def test_the_cores_folders_form_no_circle():
    folders = order(includes())
    assert folders.index("files") < folders.index("graph") < folders.index("generate")
    with pytest.raises(CycleError):
        order([*includes(), ("core/files/gguf.c", "core/generate/engine.h")])
