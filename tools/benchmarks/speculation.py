#!/usr/bin/env python3
"""Decode speed with drafts, as a ratio to plain decoding of the same tokens.

The variants take turns, and each counts with its best run: other load only ever slows one down.
"""

import command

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
    "prose": "Write a long essay on how the printing press changed Europe.",
}


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--prompt", choices=PROMPTS, required=True)
    parser.add_argument("--tokens", type=int, default=256, help="the most in a reply")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--variant", action="append", help="flags to compare; by default, '--draft auto'"
    )
    options, flags = parser.parse_known_args()
    variants = ["--draft 0", *(options.variant or ["--draft auto"])]
    common = ["run", "-m", options.model, "-n", options.tokens, "--temp", 0, "--seed", 1, *flags]
    runs = [
        [
            command.ask(options.program, *common, *each.split(), text=PROMPTS[options.prompt])
            for each in variants
        ]
        for _ in range(options.repeats)
    ]
    plain = runs[0][0]
    if any(run["tokens"] != plain["tokens"] for turn in runs for run in turn):
        raise SystemExit("The replies differ.")
    print(f"{plain['text']}\n\n{len(plain['tokens'])} tokens on {', '.join(plain['devices'])}")
    print("tokens/s  ratio  with prefill  accepted  variant")
    best = [min(each, key=lambda run: run["decode_seconds"]) for each in zip(*runs, strict=True)]
    reading = [min(run["prefill_seconds"] for run in each) for each in zip(*runs, strict=True)]
    for variant, run, prefill in zip(variants, best, reading, strict=True):
        seconds = run["decode_seconds"]
        whole = (best[0]["decode_seconds"] + reading[0]) / (seconds + prefill)
        print(
            f"{(len(run['tokens']) - 1) / seconds:8.1f} {best[0]['decode_seconds'] / seconds:6.3f}"
            f" {whole:13.3f} {run['accepted']:5}/{run['drafted']:<4} {variant}"
        )


if __name__ == "__main__":
    main()
