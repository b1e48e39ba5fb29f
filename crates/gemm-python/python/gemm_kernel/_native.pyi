from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, final

from ._framework import Framework, Tensor

__all__ = [
    "Checkpoint",
    "Layer",
    "Combine",
    "ExpertLayers",
    "Experts",
    "Router",
    "Argument",
    "Kernel",
    "multiply",
    "Form",
    "Quantiser",
    "VERSION",
]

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
    @property
    def is_strided(self) -> bool: ...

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
    @staticmethod
    def stack(layers: Sequence[Layer]) -> Layer: ...
    @staticmethod
    def pair(gate: Layer, up: Layer, distance: int) -> Layer: ...
    def pair_halves(self, distance: int) -> Layer: ...
    def slice_n(self, start: int, stop: int) -> Layer: ...
    def slice_k(self, start: int, stop: int) -> Layer: ...
    def shard_n(self, rank: int, world: int) -> Layer: ...
    def shard_k(self, rank: int, world: int) -> Layer: ...
    def size(self) -> tuple[int, int, int | None]: ...
    def spec(self, dtype: str, is_packed: bool) -> str: ...
    def input_scale(self) -> float | None: ...
    def read(self, framework: Framework, kernel: Kernel | None) -> dict[str, Tensor]: ...

@final
class Router:
    def __new__(cls, settings: dict[str, Any]) -> Router: ...
    def launch(
        self,
        framework: Framework,
        names: Sequence[str],
        tensors: Sequence[Tensor],
        scalars: Sequence[float],
        forms: Sequence[Form | None],
    ) -> None: ...

@final
class Combine:
    def __new__(cls, spec: str, top_k: int) -> Combine: ...
    def launch(
        self,
        framework: Framework,
        names: Sequence[str],
        tensors: Sequence[Tensor],
        scalars: Sequence[float],
        forms: Sequence[Form | None],
    ) -> None: ...

@final
class Experts:
    def __new__(cls, settings: dict[str, Any]) -> Experts: ...
    def products(self) -> dict[str, str]: ...
    def combination(self) -> str: ...
    def launch(
        self,
        framework: Framework,
        names: Sequence[str],
        tensors: Sequence[Tensor],
        scalars: Sequence[float],
        forms: Sequence[Form | None],
    ) -> None: ...

@final
class ExpertLayers:
    def __new__(
        cls,
        checkpoint: Checkpoint,
        module: str,
        routing: dict[str, Any] | None,
        activation: str | Sequence[float] | None,
        local: Sequence[int] | None,
        quantising: str,
    ) -> ExpertLayers: ...
    def size(self) -> tuple[int, int]: ...
    def settings(self, dtype: str) -> dict[str, Any]: ...
    def check(self, dtype: str, settings: dict[str, Any]) -> None: ...
    def correction_bias(self) -> list[float] | None: ...
    def router(self) -> Layer: ...
    def projections(self, dtype: str) -> list[tuple[str, Layer]]: ...
