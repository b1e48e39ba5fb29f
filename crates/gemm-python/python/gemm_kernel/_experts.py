"""A whole layer of experts."""

from __future__ import annotations

from collections.abc import Mapping
from types import NoneType
from typing import Any, Literal, NamedTuple

from ._declaration import declare
from ._dispatch import framework_of
from ._framework import Framework, Tensor, check_counts, check_type, refusal
from ._kernel import Kernel, take_b
from ._routing import Routing, add_optional, routing_of, rows_of, run_combining, settings_of
from ._steps import CombiningStep, Inputs, load, step_of


class ClampedSwiglu(NamedTuple):
    """gpt-oss's `gate * sigmoid(alpha * gate) * (up + 1)`, with the gate at most `limit`, and `up` within ±`limit`."""

    alpha: float = 1.702
    limit: float = 7.0


class RmsNorm(NamedTuple):
    """Each token's number is its sum of squares, and its scale is `rsqrt(squares / width + epsilon)`."""

    epsilon: float


Activation = Literal["silu", "gelu", "gelu_tanh", "relu_squared"] | ClampedSwiglu
TokenScale = Literal["given"] | RmsNorm | None


class Experts:
    """The router, the products and the combination of a layer, in one call. It has no weights and no sizes.

    Each projection is a keyword, and is declared as a plain linear layer with or without a bias. A layer has `down`, and
    either `gate_up`, or `gate` and `up`, or only `up`. A shared expert has the same after `shared_`, and perhaps a
    `shared_weight`. In `gate_up`, the gate's columns alternate with the others, in runs of its `pair_distances`.

    `combine` declares the `Combine` that ends the layer. With a `token_scale`, a call takes `token_scales`, which scale
    each token's products of `x`. Under `batch_invariant`, a token's bits do not depend on the other tokens.
    """

    def __init__(
        self,
        routing: Routing,
        *,
        activation: Activation = "silu",
        pair_distances: Mapping[str, int] | None = None,
        token_scale: TokenScale = None,
        combine: str | None = None,
        batch_invariant: bool = False,
        **projections: str,
    ) -> None:
        check_type("activation", activation, str, ClampedSwiglu)
        check_type("pair_distances", pair_distances, Mapping, NoneType)
        check_type("token_scale", token_scale, str, RmsNorm, NoneType)
        check_type("combine", combine, str, NoneType)
        for name, spec in projections.items():
            check_type(name, spec, str)
        check_counts(**(pair_distances or {}))
        settings: dict[str, Any] = {
            "routing": settings_of(routing),
            "projections": projections,
            "pair_distances": {name: int(it) for name, it in (pair_distances or {}).items()},
            "activation": activation,
            "token_scale": token_scale,
            "combine": combine,
            "batch_invariant": bool(batch_invariant),
        }
        step = step_of("experts", settings)
        assert isinstance(step, CombiningStep)
        self._step, self._routing, self._activation = step, routing, activation
        self._products = {name: declare(spec) for name, spec in load(step.key)[1].products().items()}
        # The weights that each product needs beside `b`.
        self._parts = {
            name: [it.name for it in product.inputs if it.name in ("scale_b", "global_scale_b", "bias")]
            for name, product in self._products.items()
        }
        self._settings = settings

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], **others: Any) -> Experts:
        stated = settings["activation"]
        activation: Any = stated if isinstance(stated, str) else ClampedSwiglu(*stated)
        return cls(
            routing_of(settings["routing"]),
            activation=activation,
            pair_distances=settings["pair_distances"],
            **settings["projections"],
            **others,
        )

    @property
    def routing(self) -> Routing:
        """The rule that chooses the experts."""
        return self._routing

    @property
    def projections(self) -> tuple[str, ...]:
        """The names of those that were declared."""
        return tuple(self._products)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what a call returns, in order."""
        return tuple([it.name for it in self._step.combination.outputs])

    def kernel(self, projection: str) -> Kernel:
        """The product of a projection. Its `pack` makes the weights of a `packed` layout."""
        if projection not in self._products:
            raise ValueError(refusal("projection", repr(projection), f"one of {', '.join(map(repr, self._products))}"))
        return Kernel(self._products[projection].spec)

    def __call__(
        self,
        x: Tensor,
        choices: Tensor | tuple[Tensor, Tensor],
        weights: Mapping[str, Any],
        /,
        out: Tensor | None = None,
        *,
        token_scales: Tensor | None = None,
        scale_x: Tensor | None = None,
        **named: Tensor | float | None,
    ) -> Tensor:
        """Applies the layer to `x` of `[..., K]`. `choices` are `[..., E]` logits, or int32 ids and float32 weights.

        `weights` has each projection, and any `correction_bias`. A projection is its `b`, of `[E, K, N]` or `Packed`, or
        a dictionary of that, its scales and its `bias`, as a `Kernel` takes them. `scale_x` is for an `x` that is
        quantised already. The epilogue's arguments and the outputs are as for a `Kernel`, and have no gradient.
        """
        framework = framework_of(x)
        if not isinstance(choices, (tuple, list)):
            inputs = rows_of(framework, x=x, logits=choices)
        elif len(choices) == 2:
            inputs = rows_of(framework, x=x, ids=choices[0], weights=choices[1])
        else:
            raise TypeError(refusal("choices", f"{len(choices)} tensors", "the logits, or the ids and their weights"))
        check_type("weights", weights, dict, Mapping)
        for name in weights:
            if name not in self._products and name != "correction_bias":
                raise TypeError(refusal(name, "among the weights", "left out, since the layer has no such projection"))
        for name in self._products:
            self._add_projection(framework, inputs, name, weights.get(name))
        bias = weights.get("correction_bias")
        add_optional(framework, inputs, correction_bias=bias, token_scales=token_scales, scale_x=scale_x)
        return run_combining(self._step, framework, inputs, out, named)

    def _add_projection(self, framework: Framework, inputs: Inputs, name: str, given: Any) -> None:
        parts = given if isinstance(given, dict) else {"b": given}
        for part in ["b", *self._parts[name]]:
            if parts.get(part) is None:
                raise TypeError(refusal(f"{name}.{part}", "missing", "among the weights, since the layer reads it"))
        for part, tensor in parts.items():
            if part == "b":
                b, form = take_b(self._products[name], framework, f"{name}.b", tensor)
                inputs.add(f"{name}.b", b, form)
            elif tensor is not None:
                inputs.add(f"{name}.{part}", framework.adopt(f"{name}.{part}", tensor))

    def __repr__(self) -> str:
        projections = ", ".join([f"{name}={spec!r}" for name, spec in self._settings["projections"].items()])
        return f"Experts({self._routing!r}, activation={self._activation!r}, {projections})"
