"""What the assembler made of the kernels, for those targets that were built."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest


def disassemble(build, target):
    plugin = build / f"lib/sparkplug/cuda-sm{target}.so"
    if not plugin.exists():
        pytest.skip(f"cuda-sm{target} was not built")
    tools = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
    command = [tools / "cuobjdump", "-sass", plugin]
    environment = os.environ | {"NVDISASM_PATH": str(tools)}
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, check=True
    ).stdout


def loops_of_wgmma(code):
    for function in code.split("Function :"):
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?\s*([^;]*);", function)
        addresses = [int(address, 16) for address, _ in lines]
        for end, (_, text) in enumerate(lines):
            branch = re.match(r"BRA .*?0x([0-9a-f]+)", text)
            if branch and int(branch[1], 16) < addresses[end]:
                loop = [text for _, text in lines[addresses.index(int(branch[1], 16)) : end]]
                waits = [text for text in loop if text.startswith("WARPGROUP.DEPBAR")]
                if len(waits) == 2 and any(text.startswith("HGMMA") for text in loop):
                    yield loop


def early_writes(loop):
    """Instructions that write a register while a wgmma may still read it as its first operand."""
    groups = [set()]
    for text in loop + loop:
        if operand := re.match(r"HGMMA\S* R\d+, R(\d+)", text):
            groups[-1].update(range(int(operand[1]), int(operand[1]) + 4))
            groups += [set()] if "gsb0" in text else []
        elif wait := re.match(r"WARPGROUP.DEPBAR.LE gsb0, 0x(\d)", text):
            groups = groups[-1 - int(wait[1]) :]
        elif written := re.match(r"(\S+) (?:P\w, )?R(\d+)", text):
            count = 4 if ".128" in written[1] else 2 if re.search("64|WIDE", written[1]) else 1
            if set(range(int(written[2]), int(written[2]) + count)) & set().union(*groups):
                yield text


def test_the_search_for_early_writes_finds_one():
    wait = "WARPGROUP.DEPBAR.LE gsb0, 0x1"
    first, second = (f"HGMMA.64x64x16.F32 R24, R{a}, gdesc[UR8], R24, gsb0" for a in (200, 204))
    load = "LDS.128 R200, [R2]"
    assert list(early_writes([load, wait, first, wait, second])) == [load]
    assert not list(early_writes([wait, load, first, wait, second]))


def test_every_wgmma_loop_overlaps_and_writes_no_register_under_a_running_one(build):
    """A loop that the assembler serialized waits more than twice, and so is not found."""
    code = disassemble(build, "90a")
    loops = list(loops_of_wgmma(code))
    assert 2 * len(loops) == 3 * len(re.findall(r"Function : \w*warpgroup_matmul", code)) > 0
    assert [text for loop in loops for text in early_writes(loop)] == []


def test_the_sparks_build_has_fp4_mma_and_no_wgmma(build):
    code = disassemble(build, "121a")
    assert "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3" in code and "OMMA.SF.16864.F32.E2M1.E2M1.E8" in code
    assert "HGMMA" not in code
