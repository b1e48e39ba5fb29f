"""A layer of experts from `triton_kernels`, with the layouts that vLLM gives it on Hopper."""

from typing import Any, NamedTuple

from torch import Tensor

from ..contenders import vendored
from .model import Forward, Tensors

NAME = "triton_kernels"


class Weights(NamedTuple):
    values: Any
    bias: Tensor | None
    precision: Any


def bf16(values: Tensor, bias: Tensor | None) -> Weights:
    return Weights(values.mT, bias, vendored(f"{NAME}.matmul_ogs").PrecisionConfig())


def mxfp4(values: Tensor, scales: Tensor, bias: Tensor | None) -> Weights:
    tensor, layout, ogs = (vendored(f"{NAME}.{it}") for it in ("tensor", "tensor_details.layout", "matmul_ogs"))

    def convert(stored: Any, wanted: tuple[Any, dict[str, Any]]) -> Any:
        return tensor.convert_layout(stored, wanted[0], **wanted[1])

    elements = convert(tensor.wrap_torch_tensor(values.mT, tensor.FP4), layout.make_default_matmul_mxfp4_w_layout(1))
    exponents = convert(tensor.wrap_torch_tensor(scales.mT), layout.make_default_matmul_mxfp4_w_scale_layout(1))
    return Weights(elements, None if bias is None else bias.float(), ogs.PrecisionConfig(weight_scale=exponents))


def layer(gate_up: Weights, down: Weights, top_k: int, alpha: float, limit: float) -> Forward:
    """With the softmax of the top k, and gpt-oss's SwiGLU."""
    ogs, tensor, topk, swiglu = (vendored(f"{NAME}.{it}") for it in ("matmul_ogs", "tensor", "topk", "swiglu"))
    function = ogs.FnSpecs("swiglu", swiglu.swiglu_fn, ("alpha", "limit"), reduction_n=2)
    activation = ogs.FusedActivation(function, (alpha, limit))

    def forward(inputs: Tensors) -> Tensors:
        def multiply(x: Tensor, w: Weights, **others: Any) -> Any:
            return ogs.matmul_ogs(x, w.values, w.bias, routing, precision_config=w.precision, **others)

        chosen = topk.topk(inputs["logits"], top_k)
        order = chosen.mask_metadata
        places, choices = order.row_sorted_indx, order.col_sorted_indx
        groups = tensor.make_ragged_tensor_metadata(order.col_sum, len(places))
        weights = chosen.vals.flatten()[choices]
        routing = ogs.RoutingData(weights, order.col_sum, inputs["logits"].shape[1], top_k, groups)
        hidden = multiply(
            inputs["x"], gate_up, gather_indx=ogs.GatherIndx(choices, places), fused_activation=activation
        )
        return {"y": multiply(hidden, down, scatter_indx=ogs.ScatterIndx(places, choices), gammas=weights)}

    return forward
