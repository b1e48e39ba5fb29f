from collections.abc import Sequence
from os import PathLike
from typing import Literal, final

from ._framework import Framework, Tensor

__all__ = ["Checkpoint", "Layer", "Argument", "Kernel", "multiply", "Form", "Quantiser", "VERSION"]

VERSION: str

@final
class Argument:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def dims(self) -> list[tuple[str, int]]: ...
    @property
    def kind(self) -> Literal["scalar", "input", "output", "partial", "updated"]: ...
    @property
    def is_batched(self) -> bool: ...

@final
class Form:
    def size(self) -> list[int]: ...

@final
class Kernel:
    def __new__(cls, spec: str) -> Kernel: ...
    @property
    def spec(self) -> str: ...
    def arguments(self) -> list[Argument]: ...
    def pack_arguments(self) -> list[str]: ...
    def summary(self) -> str: ...
    def ptx(self) -> str: ...
    def pack(
        self, framework: Framework, tensors: Sequence[Tensor], g_idx: Sequence[int] | None
    ) -> tuple[Form, Tensor]: ...
    def launch(
        self, framework: Framework, tensors: Sequence[Tensor], scalars: Sequence[float], form: Form | None
    ) -> None: ...

def multiply(
    framework: Framework,
    b_name: str,
    operands: tuple[Tensor, Tensor, Tensor],
    scales: tuple[Tensor, Tensor, Tensor | None] | None,
    bias: Tensor | None,
    is_fast: bool,
) -> None: ...
@final
class Quantiser:
    def __new__(
        cls, input: str, scaling: str, output: str | None, rule: str | None, scale_layout: str
    ) -> Quantiser: ...
    def format(self) -> tuple[str, str, int, int | None, int | None, tuple[int, int], bool]: ...
    def launch(
        self,
        framework: Framework,
        input: Tensor,
        given_scale: Tensor | None,
        outputs: tuple[Tensor, Tensor | None, Tensor | None],
    ) -> None: ...

@final
class Checkpoint:
    def __new__(cls, paths: Sequence[str | PathLike[str]], ignore: Sequence[str]) -> Checkpoint: ...

@final
class Layer:
    def __new__(
        cls,
        checkpoint: Checkpoint,
        name: str,
        spec: str | None,
        expert: int | None,
        keeps_bias: bool,
        is_interleaved: bool,
    ) -> Layer: ...
    def size(self) -> tuple[int, int, int | None]: ...
    def spec(self, dtype: str, is_packed: bool) -> str: ...
    def input_scale(self) -> float | None: ...
    def read(self, framework: Framework, kernel: Kernel | None) -> dict[str, Tensor]: ...
