"""A router, a combination or a layer of experts as plain data, which `torch.compile` can trace."""

from __future__ import annotations

import functools
import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._declaration import Declaration, declare
from ._packed import Form

if TYPE_CHECKING:
    from ._framework import Framework, Tensor


class Inputs:
    """The first tensors have a name each, and a form if they hold packed weights. The others are an epilogue's."""

    def __init__(self, names: list[str], forms: list[Form | None], tensors: list[Tensor], scalars: list[float]) -> None:
        self.names, self.forms, self.tensors, self.scalars = names, forms, tensors, scalars

    def add(self, name: str, tensor: Tensor, form: Form | None = None) -> None:
        self.names.append(name)
        self.forms.append(form)
        self.tensors.append(tensor)


@dataclass(frozen=True)
class Step(ABC):
    # JSON, from which any process can make the step again. An operator takes this in its place.
    key: str

    @abstractmethod
    def other_names(self) -> list[str]:
        """Those of the tensors that follow the named inputs, as far as a caller can give them."""

    @abstractmethod
    def complete(self, framework: Framework, inputs: Inputs, given: list[Tensor | None]) -> list[Tensor]:
        """The outputs. Those that are not given are allocated, which is all of them if `given` is empty."""


@dataclass(frozen=True)
class RouterStep(Step):
    top_k: int
    local_experts: int

    def other_names(self) -> list[str]:
        return []

    def complete(self, framework: Framework, inputs: Inputs, given: list[Tensor | None]) -> list[Tensor]:
        source = inputs.tensors[0]
        choices = [*source.shape[:-1], self.top_k]
        rows = [math.prod(choices)]
        outputs = [([self.local_experts], "int32"), (rows, "int32"), (choices, "int32")]
        if "logits" in inputs.names:
            outputs += [(choices, "float32"), (choices, "int32")]
        if "token_scales" in inputs.names:
            outputs.append((rows, "float32"))
        return [framework.empty(source, shape, dtype) for shape, dtype in outputs]


@dataclass(frozen=True)
class CombiningStep(Step):
    """It ends in a combination, whose outputs have the rows of the first input."""

    combination: Declaration
    # The input whose last dimension is the combination's width.
    widest: str

    def other_names(self) -> list[str]:
        return [it.name for it in self.combination.inputs + self.combination.outputs]

    def complete(self, framework: Framework, inputs: Inputs, given: list[Tensor | None]) -> list[Tensor]:
        index = inputs.names.index(self.widest)
        operands = [inputs.tensors[0], inputs.tensors[index]]
        given = given or [None] * len(self.combination.outputs)
        return framework.complete(self.combination, inputs.forms[index], operands, given)


@functools.cache
def load(key: str) -> tuple[Step, Any]:
    """The step, and its native object. That stays loaded, as a kernel does."""
    kind, settings = json.loads(key)
    if kind == "router":
        native, (start, stop) = _native.Router(settings), settings["local"]
        return RouterStep(key, settings["top_k"], stop - start), native
    if kind == "combine":
        combine = _native.Combine(*settings)
        return CombiningStep(key, declare(settings[0]), "results"), combine
    experts = _native.Experts(settings)
    return CombiningStep(key, declare(experts.combination()), "down.b"), experts


def step_of(kind: str, settings: object) -> Step:
    return load(json.dumps([kind, settings], sort_keys=True))[0]
