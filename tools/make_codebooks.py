#!/usr/bin/env python3
"""Write kernels/codebooks.h and kernels/codebooks.c from the grids in the `gguf` package."""

import argparse
import textwrap
from pathlib import Path

import numpy as np
from gguf import quants

BOOKS = {
    "iq1": quants.IQ1_S,
    "iq2_xxs": quants.IQ2_XXS,
    "iq2_xs": quants.IQ2_XS,
    "iq2_s": quants.IQ2_S,
    "iq3_xxs": quants.IQ3_XXS,
    "iq3_s": quants.IQ3_S,
}

CREDIT = """\
/*
 * Written by tools/make_codebooks.py; do not edit. The codebooks are Iwan Kawrakow's, from ggml, by way of the gguf
 * Python package (MIT licence, Copyright (c) 2023 Georgi Gerganov).
 */
"""

PLACEMENT = """#ifndef MOE_GPU
#include "kernels/codebooks.h"
#define MOE_CODEBOOK _Alignas(64)
#endif
"""
LAYOUT = """\
/*
 * An entry is four or eight digits, each the rank of a level. Every codebook stands here in three forms:
 *
 *   entries   one word each; digit i is in byte i % 4, in the low nibble for the first four
 *   planes    a byte of each entry's first half, low bits first; then a byte of each entry's second half
 *   levels    one word each; byte i is the level of digit i, without a sign, and for IQ1 eight times the digit
 */
"""


def tables(book: type) -> dict[str, tuple[int, np.ndarray]]:
    """Each form of one codebook: the bits in an element, and the elements."""
    book.init_grid()  # type: ignore[attr-defined]
    grid = book.grid[0, 0]  # type: ignore[attr-defined]
    digits = np.searchsorted(np.unique(grid), grid)
    at = np.arange(digits.shape[1])
    half = len(at) // 2
    entries = (digits << (at % 4 * 8 + at // 4 * 4)).sum(axis=1)
    planes = (digits.reshape(-1, 2, half) << (np.arange(half) * 8 // half)).sum(axis=2)
    level_bytes = 8 * digits if book is quants.IQ1_S else grid
    levels = level_bytes.astype(np.uint8).view(f"<u{len(at)}").ravel()
    return {"entries": (32, entries), "planes": (8, planes.T.ravel()), "levels": (8 * len(at), levels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent.parent / "kernels")
    folder = parser.parse_args().folder
    header = f"{CREDIT}#ifndef MOE_KERNELS_CODEBOOKS_H\n#define MOE_KERNELS_CODEBOOKS_H\n\n#include <stdint.h>\n\n{LAYOUT}"
    source = f"{CREDIT}{PLACEMENT}\n/* clang-format off */\n"
    for name, book in BOOKS.items():
        for form, (bits, values) in tables(book).items():
            declaration = f"const uint{bits}_t moe_{name}_{form}[{len(values)}]"
            numbers = " ".join(f"0x{value:0{bits // 4}x}," for value in values)
            lines = textwrap.fill(numbers, 120, initial_indent="    ", subsequent_indent="    ")
            header += f"extern {declaration};\n"
            definition = f"MOE_CODEBOOK {declaration} = {{\n{lines}\n}};\n"
            source += f"#ifndef MOE_GPU\n{definition}#endif\n" if form == "levels" else definition
    (folder / "codebooks.h").write_text(header + "\n#endif\n")
    (folder / "codebooks.c").write_text(source)


if __name__ == "__main__":
    main()
