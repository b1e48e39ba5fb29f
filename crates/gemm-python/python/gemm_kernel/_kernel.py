"""Any declaration."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._declaration import declare, kernel_of
from ._dispatch import framework_of
from ._framework import Tensor, check_type, refusal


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
        it = self._declaration
        return ("a", "b", *[input.name for input in it.inputs], *it.scalars, *[output.name for output in it.outputs])

    def summary(self) -> str:
        """A line for each module, with its tile, cluster, stages and shared memory, and a hash of its PTX."""
        return kernel_of(self.spec).summary()

    def ptx(self) -> str:
        """The PTX of every module, each under a heading."""
        return kernel_of(self.spec).ptx()

    def __call__(self, /, a: Tensor, b: Tensor, out: Tensor | None = None, **named: Tensor | float | None) -> Tensor:
        """Computes `out = epilogue(a @ b)` for `a` of `[..., M, K]` and `b` of `[K, N]`, and returns `out`.

        Scales, `group_ends` and the epilogue's inputs go by their names. An output that is not given is allocated.
        The result has no gradient.
        """
        # Plain loops keep an eager call cheap.
        declaration, framework = self._declaration, framework_of(a)
        a, b = framework.adopt("a", a), framework.adopt("b", b)
        if a.ndim < (2 if declaration.a.is_batched else 1):
            raise ValueError(refusal("a", list(a.shape), "[..., M, K]"))
        if b.ndim < 2:
            raise ValueError(refusal("b", list(b.shape), "[K, N]"))
        inputs, scalars, given, adopted = [a, b], [], [], []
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
        for name in named:
            if named[name] is not None:
                takes = ", ".join([f"`{it}`" for it in self.arguments])
                raise TypeError(refusal(name, "given", f"left out, since the declaration takes only {takes}"))
        outputs = framework.launch(declaration, inputs, scalars, adopted)
        if len(outputs) == 1:
            return outputs[0] if given[0] is None else given[0]
        return tuple([new if it is None else it for new, it in zip(outputs, given)])

    def __reduce__(self) -> tuple[type[Kernel], tuple[str]]:
        return Kernel, (self.spec,)

    def __repr__(self) -> str:
        return f"Kernel({self.spec!r})"


def _take(named: dict[str, Any], name: str) -> Any:
    value = named.pop(name, None)
    if value is None:
        raise TypeError(refusal(name, "missing", "given, since the declaration reads it"))
    return value


def _number(name: str, value: Any) -> float:
    if isinstance(value, (int, float)):
        return float(value)
    # Reading a tensor would wait for its GPU, and lose its gradient.
    if isinstance(value, np.generic):
        return float(value)
    raise TypeError(refusal(name, f"a {type(value).__name__}", "a number: for a tensor, declare a `device_scalar`"))
