"""What a draw picks from. Only these declarations are compiled, however many products there are."""

from __future__ import annotations

from typing import NamedTuple

EPILOGUES = {
    "bias": "|acc, bias: per_col<{out}>| acc + bias",
    "gelu": "|acc, bias: per_col<{out}>| gelu_tanh(acc + bias)",
    "residual": "|acc, residual: matrix<{out}>| acc + residual",
    "swiglu": "|[gate, up]| silu(gate) * up",
    "squares": "|acc, squares: &mut row_sum| {{ *squares = acc * acc; acc }}",
    "argmax": "|acc, token: &mut row_argmax| {{ *token = acc; }}",
}

GGUF = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k")
TYPES = {
    **{name: f"precision: {name}" for name in ("bf16", "f16", "tf32", "f32", "f16x3", "f64")},
    "fp8-tensor": "precision: e4m3, scaling: tensorwise",
    "fp8-e5m2": "precision: e5m2 * e4m3, scaling: tensorwise",
    "fp8-row": "precision: e4m3, scaling: rowwise",
    "fp8-row-fast": "precision: e4m3, scaling: rowwise, accumulate: fast",
    "fp8-block": "precision: e4m3, scaling: block_1x128_128x128",
    "fp8-block-t": "precision: e4m3, scaling: block_128x128_1x128",
    "fp8-1x128": "precision: e4m3, scaling: block_1x128_1x128",
    "mxfp8": "precision: e4m3, scaling: mxfp8",
    "mxfp4": "precision: e2m1, scaling: mxfp4",
    "nvfp4": "precision: e2m1, scaling: nvfp4",
    "i8": "precision: i8, scaling: rowwise",
    "w4a8": "precision: e4m3 * i4, scaling: row * group_128<bf16>",
    "w-fp8-row": "precision: bf16 * e4m3, scaling: none * row",
    "w-fp8-block": "precision: bf16 * e4m3, scaling: none * block_128x128",
    "w-mxfp4": "precision: bf16 * e2m1, scaling: none * mx",
    "w-nvfp4": "precision: bf16 * e2m1, scaling: none * nvfp4",
    "w-u4": "precision: bf16 * u4, scaling: none * group_128<bf16>",
    "w-i4": "precision: f16 * i4, scaling: none * group_32<f16>",
    "w-i8": "precision: bf16 * i8, scaling: none * row",
    "w-u8": "precision: f16 * u8, scaling: none * group_128<f16>",
    **{name: f"precision: bf16 * {name}" for name in GGUF},
}

# Kinds of shape from `shapes.py`. One that stands twice is drawn twice as often.
LAYERS = ("decode", "decode", "decode", "prefill", "prefill", "large", "ragged")
TRAINING = ("large", "large", "prefill", "deep", "ragged")
NUMERIC = ("tiny", "thin", "deep", "ragged", "unaligned", "large")
BATCHES = ("heads", "heads", "many-tiny")
EXPERTS = ("experts-decode", "experts-prefill")
GRADIENTS = ("expert-gradients",)
PACKED = "row * packed"


class Declaration(NamedTuple):
    share: int
    """Its products in a draw of as many as all shares add up to."""
    type: str
    kinds: tuple[str, ...]
    layout: str = "row * col"
    batch: str = "single"
    epilogue: str = "none"
    gathers: bool = False

    def spec(self) -> str:
        """The epilogue comes last."""
        keys = [TYPES[self.type], f"layout: {self.layout}", f"batch: {self.batch}"] + ["gather: a"] * self.gathers
        if self.epilogue != "none":
            out = self.type if self.type in ("f16", "f32", "f64") else "bf16"
            keys.append("epilogue: " + EPILOGUES[self.epilogue].format(out=out))
        return ", ".join(keys)


DECLARATIONS = (
    Declaration(15, "bf16", LAYERS),
    Declaration(6, "bf16", NUMERIC),
    Declaration(4, "bf16", (*TRAINING, "unaligned"), "row * row"),
    Declaration(4, "bf16", TRAINING, "col * row"),
    Declaration(5, "bf16", BATCHES, batch="strided"),
    Declaration(2, "bf16", BATCHES, "row * row", "strided"),
    Declaration(4, "bf16", EXPERTS, batch="grouped"),
    Declaration(3, "bf16", EXPERTS, batch="grouped", epilogue="swiglu", gathers=True),
    Declaration(3, "bf16", GRADIENTS, "col * row", "grouped_k"),
    *(Declaration(3, "bf16", LAYERS, epilogue=name) for name in ("bias", "gelu", "residual", "swiglu")),
    *(Declaration(1, "bf16", LAYERS, epilogue=name) for name in ("squares", "argmax")),
    Declaration(7, "f16", LAYERS + NUMERIC),
    Declaration(2, "f16", NUMERIC, "col * col"),
    Declaration(2, "f16", LAYERS, epilogue="bias"),
    Declaration(2, "f16", BATCHES, "row * row", "strided"),
    Declaration(4, "tf32", NUMERIC),
    Declaration(3, "tf32", NUMERIC, "row * row"),
    Declaration(5, "f32", (*NUMERIC, "decode", "prefill")),
    Declaration(6, "f32", NUMERIC, "row * row"),
    Declaration(3, "f32", NUMERIC, "col * row"),
    Declaration(4, "f32", BATCHES, "row * row", "strided"),
    Declaration(4, "f16x3", NUMERIC, "row * row"),
    Declaration(6, "f64", NUMERIC, "row * row"),
    Declaration(3, "f64", NUMERIC, "col * row"),
    Declaration(2, "f64", NUMERIC),
    Declaration(3, "f64", BATCHES, "row * row", "strided"),
    Declaration(5, "fp8-tensor", LAYERS),
    Declaration(2, "fp8-e5m2", TRAINING),
    Declaration(7, "fp8-row", LAYERS),
    Declaration(2, "fp8-row", LAYERS, epilogue="bias"),
    Declaration(2, "fp8-row-fast", LAYERS),
    Declaration(7, "fp8-block", LAYERS),
    Declaration(4, "fp8-block", EXPERTS, batch="grouped"),
    Declaration(1, "fp8-block-t", TRAINING),
    Declaration(2, "fp8-1x128", TRAINING),
    *(Declaration(2, name, LAYERS) for name in ("mxfp8", "mxfp4", "nvfp4")),
    Declaration(4, "i8", LAYERS),
    *(Declaration(3, name, LAYERS, PACKED) for name in ("w-fp8-row", "w-mxfp4", "w-i8", "q4_k")),
    *(Declaration(2, name, LAYERS, PACKED) for name in ("w4a8", "w-fp8-block", "w-nvfp4", "w-i4", "q6_k", "q8_0")),
    *(Declaration(1, name, LAYERS, PACKED) for name in ("w-u8", "q4_0", "q4_1", "q5_0", "q5_1", "q5_k")),
    Declaration(1, "w-fp8-block", LAYERS),
    Declaration(3, "w-mxfp4", EXPERTS, PACKED, "grouped", gathers=True),
    Declaration(6, "w-u4", LAYERS, PACKED),
    Declaration(2, "w-u4", EXPERTS, PACKED, "grouped"),
)
