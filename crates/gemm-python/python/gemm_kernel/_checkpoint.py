"""Linear layers and mixtures of experts from safetensors and GGUF checkpoints, quantised or not."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from types import NoneType
from typing import Any, Literal

import numpy as np

from . import _native
from ._declaration import declare, kernel_of
from ._dispatch import dtype_name, pytorch
from ._experts import Activation, ClampedSwiglu, Experts, TokenScale
from ._framework import DType, Tensor, check_counts, check_type
from ._kernel import Kernel
from ._numpy import NUMPY
from ._routing import Routing, ends_of, settings_of


class Checkpoint:
    """The headers of safetensors or GGUF files, of the shards that an index names, or of a model's folder.

    The tensors named in `ignore` are treated as absent. A file that cannot be read raises `OSError`.
    """

    def __init__(self, path: str | PathLike[str], *more: str | PathLike[str], ignore: Iterable[str] = ()) -> None:
        for it in (path, *more):
            check_type("path", it, str, PathLike)
        self._native = _native.Checkpoint([path, *more], [ignore] if isinstance(ignore, str) else list(ignore))

    def layer(
        self,
        name: str,
        *,
        spec: str | None = None,
        expert: int | None = None,
        bias: bool = True,
        interleaved: bool = False,
    ) -> Layer:
        """Finds a layer in any convention, or raises `ValueError` with the cause.

        `spec` is a declaration that states how the layer is stored, where its files do not. `expert` picks one of
        several, and `bias=False` leaves a stored bias out. `interleaved=True` states that its even rows are a gate and
        its odd ones an up projection, as a gated epilogue takes them.
        """
        check_type("name", name, str)
        check_type("spec", spec, str, NoneType)
        if expert is not None:
            check_counts(expert=expert)
        return Layer(_native.Layer(self._native, name, spec, expert, bool(bias), bool(interleaved)))

    def experts(
        self,
        module: str,
        *,
        routing: Routing | None = None,
        activation: Activation | None = None,
        local: range | None = None,
        quantising: Literal["with_block_scales", "never", "where_possible"] = "with_block_scales",
    ) -> ExpertLayers:
        """Finds a mixture of experts by the name of its module, or raises `ValueError` with the cause.

        `routing` and `activation` are the model's own, unless you state them. Only the `local` experts are read, and a
        shared expert only if they start at 0. `quantising` chooses which products take quantised activations.
        """
        check_type("module", module, str)
        check_type("activation", activation, str, ClampedSwiglu, NoneType)
        check_type("quantising", quantising, str)
        rule = None if routing is None else settings_of(routing)
        ends = None if local is None else ends_of(local)
        return ExpertLayers(_native.ExpertLayers(self._native, module, rule, activation, ends, quantising))

    def __repr__(self) -> str:
        return repr(self._native)


class Layer:
    """A layer in its files, from `Checkpoint.layer`. It has `n` outputs, `k` inputs, and perhaps `experts`."""

    def __init__(self, native: _native.Layer) -> None:
        self._native = native
        self.n, self.k, self.experts = native.size()

    @staticmethod
    def stack(layers: Iterable[Layer]) -> Layer:
        """One layer whose outputs are those of `layers`, one after another, as for q, k and v.

        Scales that cannot stay as they are take a finer recipe, which is exact. Parts that no one launch could
        multiply raise `ValueError`.
        """
        parts = list(layers)
        for part in parts:
            check_type("layers", part, Layer)
        return Layer(_native.Layer.stack([part._native for part in parts]))

    @staticmethod
    def pair(gate: Layer, up: Layer, distance: int = 1) -> Layer:
        """As `stack`, for a gated epilogue of that `pair_distance`: so many rows of `gate`, then of `up`, in turn."""
        check_type("gate", gate, Layer)
        check_type("up", up, Layer)
        check_counts(distance=distance)
        return Layer(_native.Layer.pair(gate._native, up._native, distance))

    def pair_halves(self, distance: int = 1) -> Layer:
        """Pairs its first half, as the gate, with its second. Most models store a `gate_up_proj` so."""
        check_counts(distance=distance)
        return Layer(self._native.pair_halves(distance))

    def slice_n(self, start: int, stop: int) -> Layer:
        """Its outputs from `start` up to `stop`, as a layer."""
        check_counts(start=start, stop=stop)
        return Layer(self._native.slice_n(start, stop))

    def slice_k(self, start: int, stop: int) -> Layer:
        """Its inputs from `start` up to `stop`, as a layer. Unless `start` is 0, any bias becomes zeros."""
        check_counts(start=start, stop=stop)
        return Layer(self._native.slice_k(start, stop))

    def shard_n(self, rank: int, world: int) -> Layer:
        """The outputs of one of `world` ranks, which all have the same size and the same declaration."""
        check_counts(rank=rank, world=world)
        return Layer(self._native.shard_n(rank, world))

    def shard_k(self, rank: int, world: int) -> Layer:
        """As `shard_n`, for its inputs. Rank 0 has any bias, and the others have zeros."""
        check_counts(rank=rank, world=world)
        return Layer(self._native.shard_k(rank, world))

    @property
    def input_scale(self) -> float | None:
        """The calibrated scale of FP8 or NVFP4 activations, if the layer has one. It multiplies."""
        return self._native.input_scale()

    def spec(self, dtype: DType, *, packed: bool = False) -> str:
        """The declaration that applies the whole layer to activations of this type.

        With `packed`, it takes FP8 and FP4 weights packed, as it does integer and GGUF weights in any case.
        """
        return self._native.spec(dtype_name("dtype", dtype), bool(packed))

    def load(self, kernel: Kernel, device: Any = None) -> dict[str, Tensor]:
        """Reads the layer as the arguments of `kernel`: PyTorch's tensors on `device`, or with none NumPy's arrays.

        If `kernel` takes packed weights, the result is a `Packed` as `b`, and any bias. A kernel that would misread
        the layer raises `ValueError` with the fix.
        """
        check_type("kernel", kernel, Kernel)
        tensors = self._read(kernel_of(kernel.spec), device)
        if not (names := declare(kernel.spec).sources):
            return tensors
        packed = kernel.pack(**{name: tensors.pop(name, None) for name in names})
        return {"b": packed, **tensors}

    def tensors(self, device: Any = None) -> dict[str, Tensor]:
        """Reads the layer for you to rearrange, so nothing checks that a kernel suits the result.

        The tensors are as a call takes them, or as `Kernel.pack` does if the weights can only be multiplied packed.
        """
        return self._read(None, device)

    def _read(self, kernel: _native.Kernel | None, device: Any) -> dict[str, Tensor]:
        if device is None:
            return self._native.read(NUMPY, kernel)
        return {name: tensor.to(device) for name, tensor in self._native.read(pytorch(), kernel).items()}

    def __repr__(self) -> str:
        return repr(self._native)


class ExpertLayers:
    """A mixture of experts in its files, from `Checkpoint.experts`. Its input and its output have `width` columns."""

    def __init__(self, native: _native.ExpertLayers) -> None:
        self._native = native
        self.num_experts, self.width = native.size()

    def router(self) -> Layer:
        """The linear layer that gives the logits."""
        return Layer(self._native.router())

    def experts(
        self, dtype: DType, *, token_scale: TokenScale = None, combine: str | None = None, batch_invariant: bool = False
    ) -> Experts:
        """The layer for activations of this type. The other arguments are those of `Experts`."""
        settings = self._native.settings(dtype_name("dtype", dtype))
        return Experts._from_settings(
            settings, token_scale=token_scale, combine=combine, batch_invariant=batch_invariant
        )

    def load(self, experts: Experts, device: Any = None) -> dict[str, Any]:
        """Reads the weights for a call of `experts`: PyTorch's tensors on `device`, or with none NumPy's arrays.

        `experts` must come from the method of that name, of this layer or of one that is stored alike.
        """
        check_type("experts", experts, Experts)
        dtype = declare(experts.kernel("down").spec).outputs[0].dtype
        self._native.check(dtype, experts._settings)
        layers = self._native.projections(dtype)
        weights: dict[str, Any] = {name: Layer(it).load(experts.kernel(name), device) for name, it in layers}
        if (values := self._native.correction_bias()) is not None:
            framework = NUMPY if device is None else pytorch()
            bias = framework.empty_on_host([len(values)], "float32")
            np.asarray(bias)[:] = values
            weights["correction_bias"] = bias if device is None else bias.to(device)
        return weights

    def __repr__(self) -> str:
        return repr(self._native)
