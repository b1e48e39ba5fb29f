"""Any declaration."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._declaration import Declaration, declare, kernel_of
from ._dispatch import framework_of
from ._framework import Framework, Tensor, check_type, refusal
from ._packed import Form, Packed


class Kernel:
    """A declaration, in the text that `gemm_kernel!` takes between its braces.

    A wrong declaration raises `ValueError`. Each of its modules is compiled at the first call that needs it, once for
    each GPU, and is shared by every `Kernel` with the same declaration.
    """

    def __init__(self, spec: str) -> None:
        check_type("spec", spec, str)
        self._declaration = declare(spec)

    @property
    def spec(self) -> str:
        """The declaration in its canonical form."""
        return self._declaration.spec

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names that a call takes: the input tensors, the scalars, and then the outputs."""
        return ("a", "b", *_other_names(self._declaration))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what a call returns, in order."""
        return tuple([output.name for output in self._declaration.outputs])

    def summary(self) -> str:
        """A line for each module, with its tile, cluster, stages and shared memory, and a hash of its PTX."""
        return kernel_of(self.spec).summary()

    def ptx(self) -> str:
        """The PTX of every module, each under a heading."""
        return kernel_of(self.spec).ptx()

    def pack(
        self,
        b: Tensor,
        *,
        scale_b: Tensor | None = None,
        zero_b: Tensor | None = None,
        global_scale_b: Tensor | None = None,
        g_idx: Tensor | None = None,
    ) -> Packed:
        """Packs weights on their device, and returns when they are complete. The arguments can then be changed or freed.

        `b` is as it is stored, with a row for each of N. For experts or batches, each argument has a leading dimension.
        `g_idx` is the group of each k, for weights in act-order, and may be on any device.
        """
        declaration, framework = self._declaration, framework_of(b)
        if not declaration.sources:
            raise TypeError(
                f"`{self.spec}` takes `b` as it is stored. To pack FP8 or FP4, declare `layout: row * packed`"
            )
        named = {"b": b, "scale_b": scale_b, "zero_b": zero_b, "global_scale_b": global_scale_b, "g_idx": g_idx}
        sources = [framework.adopt(name, _take(named, name)) for name in declaration.sources if name != "g_idx"]
        if "g_idx" in declaration.sources:
            del named["g_idx"]
        _refuse_others(named, "packing", declaration.sources)
        if sources[0].ndim not in (2, 3):
            raise ValueError(
                refusal("b", list(sources[0].shape), "a matrix with a row for each of N, or one for each expert")
            )
        return framework.pack(declaration, sources, None if g_idx is None else _groups(g_idx, sources[0]))

    def __call__(self, /, a: Tensor, b: Tensor, out: Tensor | None = None, **named: Tensor | float | None) -> Tensor:
        """Computes `out = epilogue(a @ b)` for `a` of `[..., M, K]` and `b` of `[K, N]`, and returns `out`.

        If the layout is `packed`, `b` is what `pack` returned. Scales, `group_ends`, `gather` and the epilogue's inputs and
        further outputs go by their names. An output that is not given is allocated. Several are returned as a tuple,
        in the order of `outputs`. The results have no gradient.
        """
        declaration, framework = self._declaration, framework_of(a)
        a = framework.adopt("a", a)
        b, form = take_b(declaration, framework, "b", b)
        if a.ndim < (2 if declaration.a.is_batched else 1):
            raise ValueError(refusal("a", list(a.shape), "[..., M, K]"))
        inputs = [a, b]
        scalars, given, adopted = take_arguments(declaration, framework, inputs, out, named, ("a", "b"))
        return results_of(framework.launch(declaration, form, inputs, scalars, adopted), given)

    def __reduce__(self) -> tuple[type[Kernel], tuple[str]]:
        return Kernel, (self.spec,)

    def __repr__(self) -> str:
        return f"Kernel({self.spec!r})"


def take_b(declaration: Declaration, framework: Framework, name: str, b: Any) -> tuple[Tensor, Form | None]:
    """The tensor, or the memory and the form of packed weights."""
    if isinstance(b, Packed):
        if not declaration.sources:
            raise TypeError(refusal(name, "packed", "a tensor, since the declaration's layout is not `packed`"))
        return framework.adopt(name, b._memory), b._form
    if declaration.sources:
        needed = "a `Packed`: make that once with `pack`, or with `Layer.load`"
        raise TypeError(refusal(name, f"of type {type(b).__name__}", needed))
    b = framework.adopt(name, b)
    if b.ndim < 2:
        raise ValueError(refusal(name, list(b.shape), "[K, N]"))
    return b, None


def take_arguments(
    declaration: Declaration,
    framework: Framework,
    inputs: list[Tensor],
    out: Tensor | None,
    named: dict[str, Any],
    operands: tuple[str, ...] = (),
) -> tuple[list[float], list[Tensor | None], list[Tensor | None]]:
    """Appends the inputs that follow `operands`. Returns the scalars, and the outputs as given and as adopted."""
    # Plain loops keep an eager call cheap.
    scalars, given, adopted = [], [], []
    for it in declaration.inputs:
        inputs.append(framework.adopt(it.name, _take(named, it.name)))
    for name in declaration.scalars:
        scalars.append(_number(name, _take(named, name)))
    if out is not None:
        named["out"] = out
    for it in declaration.outputs:
        output = _take(named, it.name) if it.kind == "updated" else named.pop(it.name, None)
        given.append(output)
        adopted.append(None if output is None else framework.adopt(it.name, output))
    if named:
        _refuse_others(named, "the declaration", (*operands, *_other_names(declaration)))
    return scalars, given, adopted


def results_of(outputs: list[Tensor], given: list[Tensor | None]) -> Tensor:
    """What a call returns. An output that was given is the caller's own object."""
    if len(outputs) == 1:
        return outputs[0] if given[0] is None else given[0]
    return tuple([new if it is None else it for new, it in zip(outputs, given)])


def _other_names(it: Declaration) -> tuple[str, ...]:
    return (*[input.name for input in it.inputs], *it.scalars, *[output.name for output in it.outputs])


def _take(named: dict[str, Any], name: str) -> Any:
    value = named.pop(name, None)
    if value is None:
        raise TypeError(refusal(name, "missing", "given, since the declaration reads it"))
    return value


def _refuse_others(named: dict[str, Any], taker: str, names: tuple[str, ...]) -> None:
    for name in named:
        if named[name] is not None:
            takes = ", ".join([f"`{it}`" for it in names])
            raise TypeError(refusal(name, "given", f"left out, since {taker} takes only {takes}"))


def _groups(g_idx: Tensor, b: Tensor) -> list[int]:
    framework = framework_of(g_idx)
    g_idx = framework.adopt("g_idx", g_idx)
    if (dtype := framework.name_of(g_idx.dtype)) not in ("int32", "int64"):
        raise TypeError(refusal("g_idx", dtype, "int32 or int64"))
    if g_idx.ndim == 0 or tuple(g_idx.shape[:-1]) not in ((), (1,), tuple(b.shape[:-2])):
        raise ValueError(refusal("g_idx", list(g_idx.shape), "[K], or a row of K for each expert"))
    groups: list[int] = g_idx.reshape(-1).tolist()
    if groups and not 0 <= min(groups) <= max(groups) < min(g_idx.shape[-1], 2**31):
        raise ValueError(
            refusal("g_idx", f"from {min(groups)} to {max(groups)}", "the group of each k, counted from 0")
        )
    return groups


def _number(name: str, value: Any) -> float:
    if isinstance(value, (int, float)):
        return float(value)
    # Reading a tensor would wait for its GPU, and lose its gradient.
    if isinstance(value, np.generic) and np.can_cast(value.dtype, np.float64, "same_kind"):
        return float(value)
    raise TypeError(
        refusal(name, f"a {type(value).__name__}", "a real number: for a tensor, declare a `device_scalar`")
    )
