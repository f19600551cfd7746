"""Ways to damage SmolLM2's weights in place. They take NumPy arrays, by the names that llama.cpp gives them."""

import gguf
import numpy as np


def _rounded(kind):
    def damage(weights):
        for name, matrix in weights.items():
            if name.startswith("blk.") and matrix.ndim == 2:
                matrix[:] = gguf.dequantize(gguf.quantize(np.array(matrix), kind), kind)

    return damage


def _lose_mlp(weights):
    matrix = weights["blk.15.ffn_down.weight"]
    matrix[:, : matrix.shape[1] // 4] = 0


def _lose_attention(weights):
    matrix = weights["blk.15.attn_output.weight"]
    matrix[:, : matrix.shape[1] // 3] = 0


def _load_twice(weights):
    for name, matrix in weights.items():
        if name.startswith("blk.15."):
            matrix[:] = weights[name.replace("blk.15.", "blk.14.")]


def _flip_bit(weights):
    weights["blk.15.ffn_down.weight"].view(np.uint32)[0, 0] ^= 1 << 30


EIGHT_BITS = _rounded(gguf.GGMLQuantizationType.Q8_0)
FAULTS = {
    "A quarter of one MLP lost": _lose_mlp,
    "A third of one attention layer lost": _lose_attention,
    "One layer loaded twice": _load_twice,
    "One exponent bit flipped": _flip_bit,
    "4-bit weights": _rounded(gguf.GGMLQuantizationType.Q4_0),
}
