"""Any declaration."""

from __future__ import annotations

from typing import Any

from ._declaration import declare, kernel_of
from ._dispatch import framework_of
from ._framework import Tensor, refusal


class Kernel:
    """A declaration, in the text that `gemm_kernel!` takes between its braces.

    A wrong declaration raises `ValueError`. Each of its modules is compiled at the first call that needs it, once for
    each GPU, and is shared by every `Kernel` with the same declaration.
    """

    def __init__(self, spec: str) -> None:
        if not isinstance(spec, str):
            raise TypeError(refusal("spec", f"a {type(spec).__name__}", "a str"))
        self._declaration = declare(spec)

    @property
    def spec(self) -> str:
        """The declaration in its canonical form."""
        return self._declaration.spec

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names that a call takes: the input tensors, the scalars, and then the outputs."""
        _, scalars, inputs, outputs = self._declaration
        return (*[it.name for it in inputs], *scalars, *[it.name for it in outputs])

    def ptx(self) -> str:
        """The PTX of every module, each under a heading."""
        return kernel_of(self.spec).ptx()

    def __call__(self, /, a: Tensor, b: Tensor, out: Tensor | None = None, **named: Tensor | float | None) -> Tensor:
        """Computes `out = epilogue(a @ b)` for `a` of `[..., M, K]` and `b` of `[K, N]`, and returns `out`.

        Scales, `group_ends` and the epilogue's inputs go by their names. An output that is not given is allocated.
        The result has no gradient.
        """
        declaration, framework = self._declaration, framework_of(a)
        named["a"], named["b"], named["out"] = a, b, out
        inputs = [framework.adopt(it.name, _take(named, it.name)) for it in declaration.inputs]
        scalars = [_number(name, _take(named, name)) for name in declaration.scalars]
        given = [
            _take(named, it.name) if it.kind == "updated" else named.pop(it.name, None) for it in declaration.outputs
        ]
        for name, value in named.items():
            if value is not None:
                takes = ", ".join([f"`{it}`" for it in self.arguments])
                raise TypeError(refusal(name, "given", f"left out, since the declaration takes only {takes}"))
        if inputs[0].ndim < (2 if declaration.inputs[0].is_batched else 1):
            raise ValueError(refusal("a", list(inputs[0].shape), "[..., M, K]"))
        if inputs[1].ndim < 2:
            raise ValueError(refusal("b", list(inputs[1].shape), "[K, N]"))
        outputs = [
            it if it is None else framework.adopt(output.name, it) for output, it in zip(declaration.outputs, given)
        ]
        outputs = framework.launch(declaration, inputs, scalars, outputs)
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
    # Reading a tensor on a GPU would wait for it, and a graph would keep the value.
    if getattr(value, "ndim", None) == 0 and not getattr(value, "is_cuda", False):
        return float(value)
    raise TypeError(refusal(name, f"a {type(value).__name__}", "a number: for a tensor, declare a `device_scalar`"))
