#!/usr/bin/env python3
"""Peak resident memory of a CPU run that fills its context, against weights + KV + 10% + 200 MB."""

import os
import re
import subprocess

import command

REPLY = 8
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("-c", "--context", type=int, default=1024)
    options, flags = parser.parse_known_args()
    ids = ",".join(str(number % 256) for number in range(options.context - REPLY))
    words = [options.program, "run", "-m", options.model, "-c", str(options.context), "-v", *flags]
    words += ["--prompt-tokens", ids, "-n", str(REPLY), "--ignore-eos"]
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    told = child.stderr.read() if child.stderr else ""
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(told)
    plan = dict.fromkeys(("weights", "cache", "state", "scratch"), 0.0)
    for name, size, unit in re.findall(rf"({'|'.join(plan)}) ([\d.]+) ({'|'.join(UNITS)})", told):
        plan[name] += float(size) * UNITS[unit] / 1e6
    peak, limit = usage.ru_maxrss * 1024 / 1e6, 1.1 * (plan["weights"] + plan["cache"]) + 200
    print(", ".join(f"{name} {size:.0f}" for name, size in plan.items()), end="; ")
    print(f"peak {peak:.0f} MB of {limit:.0f} allowed")
    raise SystemExit(peak > limit)


if __name__ == "__main__":
    main()
