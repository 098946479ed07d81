"""What the assembler made of the kernels, for those targets that were built."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest


def dump(build, target, *flags):
    plugin = build / f"lib/sparkplug/cuda-sm{target}.so"
    if not plugin.exists():
        pytest.skip(f"cuda-sm{target} was not built")
    tools = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
    return output_of(tools / "cuobjdump", *flags, plugin, NVDISASM_PATH=tools)


def output_of(*words, **variables):
    environment = os.environ | variables
    return subprocess.run(words, capture_output=True, text=True, env=environment, check=True).stdout


def loops_of_wgmma(code):
    for function in code.split("Function :"):
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?\s*([^;]*);", function)
        addresses = [int(address, 16) for address, _ in lines]
        for end, (_, text) in enumerate(lines):
            branch = re.match(r"BRA .*?0x([0-9a-f]+)", text)
            if branch and int(branch[1], 16) < addresses[end]:
                loop = [text for _, text in lines[addresses.index(int(branch[1], 16)) : end]]
                waits = [text for text in loop if text.startswith("WARPGROUP.DEPBAR")]
                overlaps = all(text.strip().endswith("0x1") for text in waits)
                if waits and overlaps and any(text.startswith("HGMMA") for text in loop):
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
    """A loop that the assembler serialized waits for every wgmma, and so is not found. A format has
    three kernels of one loop, and one of two."""
    code = dump(build, "90a", "-sass")
    loops = list(loops_of_wgmma(code))
    assert 4 * len(loops) == 5 * len(re.findall(r"Function : \w*warpgroup_matmul", code)) > 0
    assert [text for loop in loops for text in early_writes(loop)] == []


def sparks_code(build, part):
    """Of the kernels whose names have that part."""
    names = re.findall(r"Function (\w+):", dump(build, "121a", "-res-usage"))
    chosen = ",".join(name for name in names if part in name)
    return dump(build, "121a", "-sass", "--function", chosen) if chosen else ""


def test_no_load_of_weights_asks_which_memory_its_address_is_in(build):
    """The load from the other memory would wait for this one, which so could not run ahead."""
    code = sparks_code(build, "gemv_kernelI13CommonFormats")
    assert "HMMA" in code and "QSPC" not in code


def test_the_sparks_build_has_fp4_mma_and_no_wgmma(build):
    code = sparks_code(build, "fp4_matmul")
    assert "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3" in code
    assert not sparks_code(build, "warpgroup")


def blocks_on_a_gb10(threads, registers, shared_bytes, carveout):
    """Of one multiprocessor, by the rules of CUDA's occupancy calculator for capability 12."""
    block_bytes = -(-(shared_bytes + 1024) // 128) * 128
    wanted = max(carveout * 1024, block_bytes)
    room = min(size for size in (8, 16, 32, 64, 100) if size * 1024 >= wanted) * 1024
    warps = min(4 * (16384 // (32 * -(-registers // 8) * 8)), 48)
    return min(room // block_bytes, warps // (threads // 32), 24)


def test_half_the_carveout_would_leave_attention_one_block():
    assert [blocks_on_a_gb10(128, 168, 32768, share) for share in (50, 100)] == [1, 3]


# The fewest blocks that each kernel is to have on a multiprocessor. The others need one.
LEAST_BLOCKS = {
    "attend_prefillILi128E": 3,
    "attend_prefillILi256ELi1E": 2,
    "attend_splitILi128E": 2,
    "delta_rule": 2,
    "gemv_kernelI13CommonFormatsLi1ELi4E": 2,
    "mix_experts": 2,
    "round_weights": 2,
    "fetch_tiles": 2,
    "add_partials": 4,
    "add_plain_partials": 4,
}
OCCUPANCY_CASES = [
    (
        "--filter",
        "layer/dense/1,layer/hybrid/0,layer/mixture/0,layer/mixture_end/0,borrow/q8_0/0,top_k/0",
    ),
    ("--filter", "matmul/flat/0"),
    ("--thorough", "--filter", "pieces/heads/f16/1,pieces/heads/f16/2"),
    ("--thorough", "--filter", "matmul/long/q4_k/0", "--set=device.cuda-emulated.int8=true"),
]


def test_each_kernel_fills_a_gb10s_multiprocessor(build, tmp_path):
    """The emulator gives each launch's shape, and the Spark's build its kernel's resources."""
    usage = dump(build, "121a", "-res-usage")
    resources = {
        name: (int(registers), int(shared))
        for name, registers, shared in re.findall(
            r"Function _ZL?(\w+):\s+REG:(\d+) STACK:\d+ SHARED:(\d+)", usage
        )
    }
    emulated = build / "tests/plugins/cuda/cuda-emulated.so"
    symbols = re.findall(r"^(\w+) [tT] _ZL?(\w+)$", output_of("nm", emulated), re.M)
    names = {int(address, 16): name for address, name in symbols}
    listed = tmp_path / "launches"
    for cases in OCCUPANCY_CASES:
        check = (build / "bin/plugin-probe", emulated, "--check", *cases)
        output_of(*check, EMULATED_UNIFIED="1", EMULATED_LIST=listed)
    seen = set()
    for line in set(listed.read_text().splitlines()):
        address, threads, dynamic, carveout = map(int, line.split())
        name = names[address]
        registers, static = resources[name]
        blocks = blocks_on_a_gb10(threads, registers, max(static - 1024, 0) + dynamic, carveout)
        wanted = {part: count for part, count in LEAST_BLOCKS.items() if part in name}
        assert blocks >= max(wanted.values(), default=1), name
        seen |= set(wanted)
    assert seen == set(LEAST_BLOCKS)
