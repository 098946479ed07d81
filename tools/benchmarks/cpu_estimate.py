#!/usr/bin/env python3
"""Estimates, with llvm-mca, the cycles of the ARM inner loops in a built cpu-armv9.so.

Every load is taken to hit the nearest cache, and the core is only as true as LLVM's model of it.
"""

import argparse
import re
import sys

from command import BUILD, output_of

ITERATIONS = 200
# A title, a function, and the instruction that does its work.
LOOPS = [
    ("Q4_K prefill", "multiply_panel_256_32_8_1", "smmla"),
    ("Q6_K prefill", "multiply_panel_256_16_8_0", "smmla"),
    ("Q8_0 prefill", "multiply_panel_32_32_8_0", "smmla"),
    ("Q4_K decode", "multiply_q4_k_by_1", "sdot"),
    ("Q6_K decode", "multiply_q6_k_by_1", "sdot"),
    ("Q8_0 decode", "multiply_q8_0_by_1", "sdot"),
]


def inner_loop(listing: str, wanted: str) -> list[str]:
    """The shortest loop that has the instruction, without its branches."""
    found = re.findall(r"^ *([0-9a-f]+):\t([^/\n]*)", listing, re.MULTILINE)
    lines = [(int(address, 16), text.strip()) for address, text in found]
    loops = []
    for end, text in lines:
        if target := re.match(r"(?:b|b\.\w+|[ct]bn?z)\t.*?([0-9a-f]+) <", text):
            loops.append([each for at, each in lines if int(target[1], 16) <= at < end])
    working = [loop for loop in loops if any(each.startswith(wanted) for each in loop)]
    if not working:
        sys.exit(f"no loop has {wanted}. Is this an optimized cpu-armv9.so with its symbols?")
    return [each for each in min(working, key=len) if "<" not in each]


def cycles(options: argparse.Namespace, loop: list[str]) -> float:
    command = [options.mca, "-mtriple=aarch64", f"-mcpu={options.cpu}", f"-iterations={ITERATIONS}"]
    report = output_of(command, "\n".join(loop))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", default=str(BUILD / "aarch64/lib/sparkplug/cpu-armv9.so"))
    parser.add_argument("--objdump", default="aarch64-linux-gnu-objdump")
    parser.add_argument("--mca", default="llvm-mca-19")
    parser.add_argument("--cpu", default="cortex-x925")
    parser.add_argument("--pipes", type=int, default=4, help="of the model, for those instructions")
    options = parser.parse_args()
    print("| Loop | Work in a turn | Cycles | Of the pipes' peak |\n|---|---|--:|--:|")
    for title, function, wanted in LOOPS:
        listing = output_of(
            [options.objdump, "--no-show-raw-insn", f"--disassemble={function}", options.plugin]
        )
        loop = inner_loop(listing, wanted)
        count = sum(each.startswith(wanted) for each in loop)
        spent = cycles(options, loop)
        share = count / options.pipes / spent
        print(f"| {title} | {count} `{wanted}` | {spent:.1f} | {share:.0%} |")


if __name__ == "__main__":
    main()
