"""GEMM kernels from declarations, on PyTorch's and NumPy's tensors.

CUDA tensors are used where they lie, on PyTorch's current stream. CPU tensors run the same PTX on a simulator,
which is slow, and is there for tests.
"""

from ._checkpoint import Checkpoint, ExpertLayers, Layer
from ._experts import ClampedSwiglu, Experts, RmsNorm
from ._kernel import Kernel
from ._native import VERSION as __version__
from ._packed import Packed
from ._products import linear, matmul, scaled_mm
from ._quantise import Quantised, quantise
from ._routing import Combine, Router, Routes, Routing

__all__ = [
    "Checkpoint",
    "ClampedSwiglu",
    "Combine",
    "ExpertLayers",
    "Experts",
    "Kernel",
    "Layer",
    "Packed",
    "Quantised",
    "RmsNorm",
    "Router",
    "Routes",
    "Routing",
    "__version__",
    "linear",
    "matmul",
    "quantise",
    "scaled_mm",
]
