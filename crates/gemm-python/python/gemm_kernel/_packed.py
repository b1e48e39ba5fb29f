"""Packed weights: a tensor of bytes, and the form that says what they mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from . import _native

_NOT_STORED = "packed weights are no stored format: save what they were made from, and pack that at each start"


@dataclass(frozen=True)
class Form:
    """Plain data, which `torch.compile` can trace. It has the `shape` and `ndim` of the `b` that it stands for."""

    # An operator takes this in its place.
    key: str
    shape: tuple[int, ...]
    ndim: int


_FORMS: dict[str, tuple[Form, _native.Form]] = {}


def register(native: _native.Form, has_batches: bool) -> Form:
    shape = tuple(native.size()[0 if has_batches else 1 :])
    form = Form(f"{shape} {native!r}", shape, len(shape))
    return _FORMS.setdefault(form.key, (form, native))[0]


def form_of(key: str | None) -> Form | None:
    if key is not None and key not in _FORMS:
        raise ValueError(f"`b` was packed by another process, and {_NOT_STORED}")
    return None if key is None else _FORMS[key][0]


def native_of(form: Form) -> _native.Form:
    return _FORMS[form.key][1]


class Packed:
    """Quantised weights with their scales and zero points, from `Kernel.pack`, as the `b` of a call.

    They never change, and can be dropped while calls on any stream still read them.
    """

    def __init__(self, form: Form, memory: Any) -> None:
        self._form, self._memory = form, memory

    @property
    def n(self) -> int:
        """The columns of the product: the rows that were stored."""
        return self._form.shape[-1]

    @property
    def k(self) -> int:
        """The weights of each."""
        return self._form.shape[-2]

    @property
    def experts(self) -> int | None:
        """The number of experts or batches, if what was packed had a dimension for them."""
        return self._form.shape[0] if self._form.ndim > 2 else None

    @property
    def nbytes(self) -> int:
        """The memory that they take."""
        return len(self._memory)

    @property
    def device(self) -> Any:
        """PyTorch's device, or `"cpu"` if they were packed from NumPy's arrays."""
        return getattr(self._memory, "device", "cpu")

    def __copy__(self) -> Packed:
        return self

    def __deepcopy__(self, memo: object) -> Packed:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle a `Packed`, since {_NOT_STORED}")

    def __repr__(self) -> str:
        return f"Packed(n={self.n}, k={self.k}, experts={self.experts}, nbytes={self.nbytes}, device='{self.device}')"
