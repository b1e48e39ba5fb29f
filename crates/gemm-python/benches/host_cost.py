"""Prints the host's time for an eager call on a GPU, beside that of `torch.mm`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
from gemm_kernel import Kernel, linear, matmul, quantise, scaled_mm

ROUNDS = 41
# Too few to fill the driver's queue, so that no call waits for the GPU.
CALLS = 200


def calls(m: int, n: int, k: int) -> dict[str, Callable[[], object]]:
    x, w = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    b, bias, trained = w.T, w[:, 0].clone(), w.T.detach().requires_grad_()
    narrow_x, narrow_w = quantise(x, "row"), quantise(w, "row")
    scaled = (narrow_x.elements, narrow_w.elements.T, narrow_x.scales, narrow_w.scales.reshape(1, n))
    plain, rowwise = Kernel("precision: bf16"), Kernel("precision: e4m3, scaling: rowwise")
    split = Kernel("precision: bf16, reduction: two_phase(2)")
    fp8 = Kernel("precision: bf16 * e4m3, scaling: none * row, layout: row * packed")
    packed = fp8.pack(narrow_w.elements, scale_b=narrow_w.scales)
    return {
        "torch.mm": lambda: torch.mm(x, b),
        "matmul": lambda: matmul(x, b),
        "Kernel": lambda: plain(x, b),
        "Kernel with scales": lambda: rowwise(scaled[0], scaled[1], scale_a=scaled[2], scale_b=scaled[3]),
        "Kernel with a workspace": lambda: split(x, b),
        "Kernel with packed weights": lambda: fp8(x, packed),
        "scaled_mm": lambda: scaled_mm(*scaled, out_dtype=torch.bfloat16),
        "torch._scaled_mm": lambda: torch._scaled_mm(*scaled, out_dtype=torch.bfloat16),
        "linear with a bias": lambda: linear(x, w, bias),
        "F.linear with a bias": lambda: torch.nn.functional.linear(x, w, bias),
        "quantise": lambda: quantise(x, "row"),
        "matmul with a gradient": lambda: matmul(x, trained),
        "torch.mm with a gradient": lambda: torch.mm(x, trained),
    }


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    for shape in [(16, 4096, 4096), (512, 1024, 1024)]:
        contenders = calls(*shape)
        rounds = [[microseconds(call) for call in contenders.values()] for _ in range(ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds)]
        print("x".join(map(str, shape)))
        for name, median in zip(contenders, medians):
            print(f"  {name:26} {median:6.1f} µs {median / medians[0]:5.2f} × torch.mm")


if __name__ == "__main__":
    main()
