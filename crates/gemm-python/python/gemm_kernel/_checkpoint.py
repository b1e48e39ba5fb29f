"""Linear layers from safetensors and GGUF checkpoints, quantised or not."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from types import NoneType
from typing import Any

import numpy as np

from . import _native
from ._declaration import declare, kernel_of
from ._dispatch import dtype_name, pytorch
from ._framework import DType, Tensor, check_type, refusal
from ._kernel import Kernel
from ._numpy import NUMPY


class Checkpoint:
    """The headers of safetensors or GGUF files, of the shards that an index names, or of a model's folder.

    The tensors named in `ignore` are treated as absent. A file that cannot be read raises `OSError`.
    """

    def __init__(self, path: str | PathLike[str], *more: str | PathLike[str], ignore: Iterable[str] = ()) -> None:
        for it in (path, *more):
            check_type("path", it, str, PathLike)
        self._native = _native.Checkpoint([path, *more], [ignore] if isinstance(ignore, str) else list(ignore))

    def layer(self, name: str, *, spec: str | None = None, expert: int | None = None, bias: bool = True) -> Layer:
        """Finds a layer in any convention, or raises `ValueError` with the cause.

        `spec` is a declaration that states how the layer is stored, where its files do not. `expert` picks one of
        several, and `bias=False` leaves a stored bias out.
        """
        check_type("name", name, str)
        check_type("spec", spec, str, NoneType)
        check_type("expert", expert, int, np.integer, NoneType)
        if expert is not None and expert < 0:
            raise ValueError(refusal("expert", expert, "counted from 0"))
        return Layer(_native.Layer(self._native, name, spec, expert, bool(bias)))

    def __repr__(self) -> str:
        return repr(self._native)


class Layer:
    """A layer in its files, from `Checkpoint.layer`. It has `n` outputs, `k` inputs, and perhaps `experts`."""

    def __init__(self, native: _native.Layer) -> None:
        self._native = native
        self.n, self.k, self.experts = native.size()

    @property
    def input_scale(self) -> float | None:
        """The calibrated scale of FP8 or NVFP4 activations, if the layer has one. It multiplies."""
        return self._native.input_scale()

    def spec(self, dtype: DType, *, packed: bool = False) -> str:
        """The declaration that applies the whole layer to activations of this type.

        With `packed`, it takes FP8 and FP4 weights packed, as it does integer and GGUF weights in any case.
        """
        return self._native.spec(dtype_name("dtype", dtype), bool(packed))

    def load(self, device: Any = None, kernel: Kernel | None = None) -> dict[str, Tensor]:
        """Reads the layer as the arguments of a call: PyTorch's tensors on `device`, or with no device NumPy's arrays.

        If `kernel` takes packed weights, the result is a `Packed` as `b`, and any bias. If it does not fit the layer,
        the error gives a declaration that does. With no kernel, weights that need packing come as `Kernel.pack` takes them.
        """
        check_type("kernel", kernel, Kernel, NoneType)
        native = None if kernel is None else kernel_of(kernel.spec)
        tensors = self._native.read(NUMPY if device is None else pytorch(), native)
        if device is not None:
            tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
        if kernel is None or not (names := declare(kernel.spec).sources):
            return tensors
        packed = kernel.pack(**{name: tensors.pop(name, None) for name in names})
        return {"b": packed, **tensors}

    def __repr__(self) -> str:
        return repr(self._native)
