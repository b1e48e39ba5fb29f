"""A product of the list, as a user of PyTorch would compute it with our kernels and without."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..race import contenders, jobs, operands
from ..race.check import norm_error
from ..race.graphs import Launch
from ..race.operands import Format, Operand
from ..race.results import Shape
from .draw import Line

SAMPLED_ROWS = 8


class Type(NamedTuple):
    a: Format
    b: Format
    tolerance: float = 1 / 16
    """Of an element's size, and of a typical one's. A wrong element is off by about the whole of that."""
    scales: Callable[[Operand], dict[str, Tensor]] | None = None
    """The arguments of packing."""


def plain(dtype: torch.dtype, tolerance: float) -> Type:
    return Type(partial(operands.plain, dtype), partial(operands.plain, dtype), tolerance)


TYPES = {
    "bf16": plain(torch.bfloat16, 1 / 32),
    "f16": plain(torch.float16, 1 / 128),
    "tf32": plain(torch.float32, 1 / 128),
    "f32": plain(torch.float32, 2e-4),
    "f16x3": plain(torch.float32, 2e-4),
    "f64": plain(torch.float64, 1e-11),
    "fp8-tensor": Type(operands.fp8_tensor, operands.fp8_tensor),
    "fp8-row": Type(operands.fp8_rows, operands.fp8_rows),
    "fp8-row-fast": Type(operands.fp8_rows, operands.fp8_rows, 1 / 4),
    "fp8-block": Type(operands.fp8_1x128, operands.fp8_128x128),
    "fp8-1x128": Type(operands.fp8_1x128, operands.fp8_1x128),
    "w-mxfp4": Type(operands.bf16, operands.mxfp4, scales=jobs.mx_scales),
    "w-u4": Type(operands.bf16, operands.u4_groups, scales=jobs.scales_and_zeros),
}
EPILOGUES = ("none", "bias", "gelu", "residual", "swiglu")


def exists(product: Line) -> bool:
    """Whether PyTorch has a peer. For packed weights that is its bf16 product."""
    if product["type"] not in TYPES or product["epilogue"] not in EPILOGUES:
        return False
    _, n, k = Shape.parse(product["shape"])
    has_blocks = product["type"] in ("fp8-block", "fp8-1x128")
    # cuBLASLt reads block scales four at a time, and `_scaled_mm` takes no padding for that.
    fits = n % 16 == k % 16 == 0 and not (has_blocks and (n % 128 or k % 512))
    return not product["type"].startswith("fp8") or (product["batch"] == "single" and fits)


class Calls:
    """Random operands, and launches on new copies of them."""

    def __init__(self, product: Line, shape: Shape) -> None:
        self.product, self.shape, self.type = product, shape, TYPES[product["type"]]
        self.batch, self.epilogue, (m, n, k) = product["batch"], product["epilogue"], shape
        self.count = product.get("batches", 1)
        rows = product.get("source_rows", m)
        self.x = operands.activations(self.type.a, rows * (self.count if self.batch == "strided" else 1), k)
        self.w = self.type.b(n * (1 if self.batch == "grouped_k" else self.count), k)
        self.is_fp8 = self.x.values.element_size() == 1
        self.peer_name = "bf16" if self.type.scales else "same"

        self.ends = list(itertools.accumulate(product.get("groups", ())))
        self.inputs: dict[str, Tensor] = {}
        dtype = torch.bfloat16 if self.is_fp8 else self.x.values.dtype
        if self.ends:
            self.inputs["group_ends"] = torch.tensor(self.ends, dtype=torch.int32)
        if "source_rows" in product:
            self.inputs["gather"] = torch.randint(rows, (m,), dtype=torch.int32)
        if self.epilogue in ("bias", "gelu"):
            self.inputs["bias"] = k**0.5 * torch.randn(n, dtype=dtype)
        if self.epilogue == "residual":
            self.inputs["residual"] = k**0.5 * torch.randn(m, n, dtype=dtype)

    def ours(self) -> Launch:
        kernel, x, w = contenders.our_kernel(self.product["spec"]), self.x.copy(), self.w.copy()
        if self.type.scales:
            named = {name: self.of_b(it) for name, it in self.type.scales(w).items()}
            b = kernel.pack(self.of_b(w.values), **named)
        else:
            b = self.b(w.values)
        named = self.inputs | (jobs.scales(x, w) if self.is_fp8 else {})
        launch = partial(kernel, self.a(x.values), b, **named)
        # A new `out` of groups would be cleared first, which PyTorch's is not.
        return partial(launch, out=launch()) if self.batch == "grouped" else launch

    def peer(self) -> Launch:
        multiply = self.scaled_product() if self.is_fp8 else self.plain_product()
        if self.epilogue == "gelu":
            return lambda: functional.gelu(multiply(), approximate="tanh")
        if self.epilogue == "swiglu":
            # An engine would keep the gate and the up in two halves for it.
            return lambda: swiglu(*multiply().chunk(2, -1))
        return multiply

    def scaled_product(self) -> Launch:
        name, w = self.product["type"], self.w.copy()
        x = (self.x.padded if name in ("fp8-block", "fp8-1x128") else self.x).copy()
        return partial(contenders.scaled_mm, x, w, name == "fp8-row-fast", self.inputs.get("bias"))

    def plain_product(self) -> Launch:
        a, inputs = self.a(self.x.values.clone()), self.inputs
        b = self.b(self.w.exact.to(a.dtype, copy=True))
        if self.ends:
            rows, ends = inputs.get("gather"), inputs["group_ends"]
            return lambda: torch._grouped_mm(a if rows is None else a.index_select(0, rows), b, ends)
        added = inputs.get("bias", inputs.get("residual"))
        return partial(torch.matmul, a, b) if added is None else partial(torch.addmm, added, a, b)

    def check(self, out: Tensor) -> None:
        """Raises unless some rows of our result match f64: the first, the last, and others at random."""
        (m, _, k), rows = self.shape, out.flatten(0, -2)
        a, b = self.x.exact, self.w.exact.unflatten(0, (-1, self.shape.n))
        picked = [0, len(rows) - 1, *torch.randint(len(rows), (SAMPLED_ROWS - 2,)).tolist()]

        def exact(row: int) -> Tensor:
            if self.batch == "grouped_k":
                run = slice(*[0, *self.ends][row // m : row // m + 2])
                return b[0, :, run] @ a[row % m, run]
            batch = sum(end <= row for end in self.ends) if self.ends else row // m
            return b[batch] @ a[self.inputs["gather"][row] if "gather" in self.inputs else row]

        sums = torch.stack([exact(row) for row in picked]) + self.inputs.get("bias", 0)
        if self.epilogue == "residual":
            sums += self.inputs["residual"][picked]
        if self.epilogue == "gelu":
            sums = functional.gelu(sums, approximate="tanh")
        if self.epilogue == "swiglu":
            sums = swiglu(sums[:, 0::2], sums[:, 1::2])
        typical = max(float(sums.square().mean().sqrt()), k**0.5)
        norm_error("a sample of our result", rows[picked], sums, self.type.tolerance * (typical + sums.abs()))

    def a(self, stored: Tensor) -> Tensor:
        a = stored.unflatten(0, (self.count, -1)) if self.batch == "strided" else stored
        return a.mT.contiguous().mT if self.product["layout"].startswith("col") else a

    def b(self, stored: Tensor) -> Tensor:
        b = self.of_b(stored).mT
        return b.contiguous() if self.product["layout"].endswith("row") else b

    def of_b(self, stored: Tensor) -> Tensor:
        """Weights or their scales, with any batches apart."""
        return stored.unflatten(0, (self.count, -1)) if self.batch in ("strided", "grouped") else stored


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up
