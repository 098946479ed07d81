"""Quantization mixes, rebuilt without a quantizer: each tensor has the type that `llama-quantize`
gave it, and random blocks."""

import re
import zlib

from support import tiny

DENSE, MIXTURE = "qwen3-wide", "qwen35moe-wide"

# llama-quantize's name for each, and the model that it is tried on.
PUBLISHED = {
    **dict.fromkeys(["Q8_0", "Q6_K", "Q5_K_M", "Q5_1", "Q5_0", "Q4_1", "Q4_0"], DENSE),
    **dict.fromkeys(["IQ4_NL", "IQ3_XXS", "IQ2_M", "IQ2_XXS", "IQ1_S"], DENSE),
    **dict.fromkeys(["Q4_K_M", "Q3_K_M", "Q2_K", "IQ4_XS", "IQ3_S", "IQ2_XS", "IQ1_M"], MIXTURE),
    "MXFP4_MOE": MIXTURE,
}

DYNAMIC_TYPES = (
    "BF16 F16 Q8_0 Q6_K Q5_K Q5_1 Q5_0 Q4_K Q4_1 Q4_0 Q3_K Q2_K IQ4_XS IQ4_NL IQ3_S IQ3_XXS IQ2_S "
    "IQ2_XS IQ2_XXS IQ1_M IQ1_S MXFP4"
)


def dynamic(name):
    """As in "UD" files, neighbours differ: gate from up, and q from k."""
    choices = DYNAMIC_TYPES.split()
    return choices[zlib.crc32(name.encode()) % len(choices)]


def nvfp4(name):
    return "BF16" if name == "token_embd.weight" else "NVFP4"


# Mixes that llama-quantize does not make.
OTHERS = {
    "UD-dense": (DENSE, dynamic),
    "UD-mixture": (MIXTURE, dynamic),
    "NVFP4-dense": (DENSE, nvfp4),
    "NVFP4-mixture": (MIXTURE, nvfp4),
}


def build_model(recipe):
    """With no MTP block, since `llama-imatrix` gathers nothing for one."""
    return tiny.build(recipe, mtp_num_hidden_layers=0)


def summarize(types):
    """From a type for each tensor, to the usual type and for each other, its tensors."""
    usual = max(sorted(set(types.values())), key=list(types.values()).count)
    others = {}
    for name, kind in types.items():
        if kind != usual:
            others.setdefault(kind, []).append(name.removeprefix("blk.").removesuffix(".weight"))
    return {"usual": usual, **{kind: " ".join(names) for kind, names in others.items()}}


def recipe_and_types(mix, summary):
    if mix in OTHERS:
        recipe, choice = OTHERS[mix]
        return recipe, tiny.random_blocks(choice)

    def recorded(name):
        short = re.sub(r"^blk\.|\.weight$", "", name)
        return next((kind for kind in summary if short in summary[kind].split()), summary["usual"])

    return PUBLISHED[mix], tiny.random_blocks(recorded)
