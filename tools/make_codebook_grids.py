"""Prints abi/support/codebook_grids.h from the grids that the `gguf` package defines."""

import numpy as np
from gguf import quants

GRIDS = {
    "IQ1": "IQ1_S",
    "IQ2_XXS": "IQ2_XXS",
    "IQ2_XS": "IQ2_XS",
    "IQ2_S": "IQ2_S",
    "IQ3_XXS": "IQ3_XXS",
    "IQ3_S": "IQ3_S",
}

OPENING = """\
/* The grids of the IQ types, as lists for initializers; codebooks.h says how to use them.
 * Made by tools/make_codebook_grids.py. */
#ifndef SPK_SUPPORT_CODEBOOK_GRIDS_H
#define SPK_SUPPORT_CODEBOOK_GRIDS_H

/* clang-format off */"""


def definition(name: str, type_name: str) -> str:
    codec = getattr(quants, type_name)
    codec.init_grid()
    points = codec.grid.reshape(codec.grid_shape).astype(np.int8)
    words = ["0x" + point.tobytes()[::-1].hex() for point in points]
    per_line = 32 // points.shape[1]
    lines = [", ".join(words[at : at + per_line]) for at in range(0, len(words), per_line)]
    return f"#define SPK_{name}_GRID \\\n    " + ", \\\n    ".join(lines)


if __name__ == "__main__":
    print(OPENING)
    print("\n\n".join(definition(name, type_name) for name, type_name in GRIDS.items()))
    print("/* clang-format on */\n\n#endif")
