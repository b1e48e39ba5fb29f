"""The parts that stand before and after the products of a mixture of experts."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict, dataclass
from types import NoneType
from typing import Any, Literal, NamedTuple

from ._dispatch import framework_of
from ._framework import Framework, Tensor, check_counts, check_type, refusal
from ._kernel import results_of, take_arguments
from ._steps import CombiningStep, Inputs, step_of


@dataclass(frozen=True)
class Routing:
    """How a model chooses each token's `top_k` of `experts`, and weighs them. Ties go to the lower expert.

    With `corrected`, it chooses by each score plus a correction bias, which the weights leave out. `groups=(8, 4)`
    splits the experts into 8 groups, and chooses within the 4 that have the best `group_score`. The weights are the
    scores, divided by their sum if `renormalised`, and times `scale`. Only the `local` experts get rows.
    """

    experts: int
    top_k: int
    _: KW_ONLY
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    corrected: bool = False
    groups: tuple[int, int] | None = None
    group_score: Literal["best", "best_two"] = "best"
    renormalised: bool = False
    scale: float = 1.0
    local: range | None = None


def ends_of(local: range) -> list[int]:
    check_type("local", local, range)
    if local.step != 1 or min(local.start, local.stop) < 0:
        raise ValueError(refusal("local", local, "a range of experts, in steps of 1"))
    return [local.start, local.stop]


def settings_of(routing: Routing) -> dict[str, Any]:
    """As the native module takes a routing."""
    check_type("routing", routing, Routing)
    check_counts(experts=routing.experts, top_k=routing.top_k)
    check_type("groups", routing.groups, tuple, list, NoneType)
    if routing.groups is not None:
        if len(routing.groups) != 2:
            raise ValueError(refusal("groups", routing.groups, "their number, and how many are kept"))
        check_counts(groups=routing.groups[0], kept=routing.groups[1])
    for name, kind in [("scoring", str), ("group_score", str), ("corrected", bool), ("renormalised", bool)]:
        check_type(name, getattr(routing, name), kind)
    check_type("scale", routing.scale, float, int)
    return asdict(routing) | {
        "experts": int(routing.experts),
        "top_k": int(routing.top_k),
        "groups": routing.groups and list(map(int, routing.groups)),
        "local": ends_of(range(routing.experts) if routing.local is None else routing.local),
    }


def routing_of(settings: dict[str, Any]) -> Routing:
    groups, local = settings["groups"], range(*settings["local"])
    others = {"groups": groups and tuple(groups), "local": None if local == range(settings["experts"]) else local}
    return Routing(**settings | others)


def rows_of(framework: Framework, **tensors: Tensor) -> Inputs:
    """Inputs that have one or more rows."""
    inputs = Inputs([], [], [], [])
    for name, tensor in tensors.items():
        inputs.add(name, framework.adopt(name, tensor))
        if inputs.tensors[-1].ndim == 0:
            raise ValueError(refusal(name, "a scalar", "a tensor of rows"))
    return inputs


def add_optional(framework: Framework, inputs: Inputs, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            inputs.add(name, framework.adopt(name, tensor))


def run_combining(
    step: CombiningStep, framework: Framework, inputs: Inputs, out: Tensor | None, named: dict[str, Any]
) -> Tensor:
    """Adds the epilogue's arguments to the inputs, and launches."""
    inputs.scalars, given, adopted = take_arguments(step.combination, framework, inputs.tensors, out, named)
    return results_of(framework.run(step, inputs, adopted), given)


class Routes(NamedTuple):
    """The choices of T tokens, sorted by expert into T·k rows. All but `weights` and `row_scales` are int32."""

    group_ends: Tensor
    """For each local expert, the end of its rows."""
    gather: Tensor
    """Each row's token, or -1 past the last group."""
    places: Tensor
    """`[..., k]`: each choice's row, or -1 if it is skipped."""
    weights: Tensor | None
    """`[..., k]`: each choice's weight, the best first. It is `None` if the ids were given."""
    ids: Tensor
    """`[..., k]`: each choice's expert, local or not."""
    row_scales: Tensor | None
    """Each row's copy of its token's `token_scales`, if those were given."""


class Router:
    """Chooses each token's experts, and sorts the choices into the groups of a `batch: grouped` product."""

    def __init__(self, routing: Routing) -> None:
        self._routing, self._step = routing, step_of("router", settings_of(routing))

    @property
    def routing(self) -> Routing:
        """The rule."""
        return self._routing

    def __call__(
        self,
        logits: Tensor | None = None,
        *,
        ids: Tensor | None = None,
        correction_bias: Tensor | None = None,
        token_scales: Tensor | None = None,
    ) -> Routes:
        """Takes `[..., E]` logits, or else `[..., k]` int32 ids that you chose. The results have no gradient."""
        if (logits is None) == (ids is None):
            raise TypeError("a router takes either `logits` or `ids`")
        framework = framework_of(ids if logits is None else logits)
        inputs = rows_of(framework, ids=ids) if logits is None else rows_of(framework, logits=logits)
        add_optional(framework, inputs, correction_bias=correction_bias, token_scales=token_scales)
        outputs = framework.run(self._step, inputs, [])
        weights, ids = (None, ids) if logits is None else outputs[3:5]
        return Routes(outputs[0], outputs[1], outputs[2], weights, ids, None if token_scales is None else outputs[-1])

    def __repr__(self) -> str:
        return f"Router({self._routing!r})"


class Combine:
    """Adds up each token's `top_k` weighted results in float32, and runs an epilogue on the sums.

    `spec` is declared as a product is: `precision` has the types of the results and of `out`, and `acc` is the sum.
    """

    def __init__(self, spec: str, top_k: int) -> None:
        check_type("spec", spec, str)
        check_counts(top_k=top_k)
        step = step_of("combine", [spec, int(top_k)])
        assert isinstance(step, CombiningStep)
        self._step, self._top_k = step, top_k

    @property
    def spec(self) -> str:
        """The declaration in its canonical form."""
        return self._step.combination.spec

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what a call returns, in order."""
        return tuple([it.name for it in self._step.combination.outputs])

    def __call__(
        self,
        results: Tensor,
        places: Tensor,
        weights: Tensor,
        /,
        out: Tensor | None = None,
        *,
        shared_results: Tensor | None = None,
        **named: Tensor | float | None,
    ) -> Tensor:
        """Gives token t the sum of `weights[t, j] * results[places[t, j]]`, plus `shared_results[t]`.

        A place that is not a row of `results` adds nothing. The epilogue's arguments and the outputs are as for a
        `Kernel`, and the results have no gradient.
        """
        framework = framework_of(results)
        inputs = rows_of(framework, places=places, results=results, weights=weights)
        add_optional(framework, inputs, shared_results=shared_results)
        return run_combining(self._step, framework, inputs, out, named)

    def __repr__(self) -> str:
        return f"Combine({self.spec!r}, {self._top_k})"
