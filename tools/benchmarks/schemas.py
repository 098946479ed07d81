"""Runs MaskBench, the part of JSONSchemaBench that has valid and invalid instances:

    python tools/benchmarks/schemas.py jsonschemabench/maskbench/data ggml-vocab-qwen35.gguf

A schema passes if it compiles, and each instance is matched exactly if it is valid. Times are the
thread's CPU time, and include building the part of the automaton that an instance needs.
"""

import argparse
import json
import re
import statistics
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

DRIVER = Path(__file__).resolve().parents[2] / "build/tests/bin/grammar_driver"


def verdict_of(tests: list[dict[str, Any]], result: dict[str, Any]) -> str:
    if "message" in result:
        keyword = re.search(r'keyword "[^"]*"', result["message"])
        return "refused: " + (keyword[0] if keyword else result["message"][:60])
    matches = zip(tests, result.get("matches", []), strict=True)
    wrong = {matched for test, matched in matches if matched != test["valid"]}
    return "invalid accepted" if True in wrong else "valid rejected" if wrong else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("vocabulary")
    parser.add_argument("--masks", action="store_true", help="a whole mask before each token")
    parser.add_argument("--every", type=int, default=1, help="take only each Nth schema")
    parser.add_argument("--verbose", action="store_true", help="name each that does not pass")
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    compiles: list[float] = []
    tokens, spent = 0, 0.0
    command = [str(DRIVER), options.vocabulary]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert driver.stdin and driver.stdout
        for path in sorted(options.data.glob("*.json"))[:: options.every]:
            case = json.loads(path.read_text())
            tests = case.get("tests", [])
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
            request = {"json_schema": case["schema"], "texts": texts, "timed": options.masks}
            driver.stdin.write(json.dumps(request).encode() + b"\n")
            driver.stdin.flush()
            result = json.loads(driver.stdout.readline())
            verdict = verdict_of(tests, result)
            verdicts[verdict] += 1
            if options.verbose and verdict != "passed":
                print(path.name, result.get("message", verdict))
            compiles.append(result.get("compiled", 0) / 1000)
            tokens += sum(count for count, _ in result.get("spent", []))
            spent += sum(time for _, time in result.get("spent", []))
    for verdict, count in verdicts.most_common():
        print(f"{count:6} {count / len(compiles):6.1%}  {verdict}")
    cuts = statistics.quantiles(compiles, n=100)
    print(f"compile: median {cuts[49]:.2f} ms, 99% {cuts[98]:.1f} ms, most {max(compiles):.0f} ms")
    print(f"{tokens} tokens: mean {spent / tokens:.1f} µs")


if __name__ == "__main__":
    main()
