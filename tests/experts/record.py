"""Records transformers' own routers and expert layers, for the tests beside this file.

    python tests/experts/record.py

It needs torch and transformers. `recorded/routers.safetensors` has each router at its real number
of experts. Each folder has one tiny layer as `save_pretrained` stores it, and `expected.safetensors`
with its input, its logits and its output in f64.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(__file__).parent / "recorded"
TOKENS = 6
DEEPSEEK = {"first_k_dense_replace": 0, "q_lora_rank": 8, "kv_lora_rank": 8, "n_shared_experts": 1}
# The key that counts a model's experts, their real number, and its other settings.
MODELS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "mixtral": ("num_local_experts", 8, {"num_experts_per_tok": 2}),
    "qwen2_moe": ("num_experts", 60, {"num_experts_per_tok": 4, "shared_expert_intermediate_size": 24}),
    "qwen3_moe": ("num_experts", 128, {"num_experts_per_tok": 8, "norm_topk_prob": True}),
    "gpt_oss": ("num_local_experts", 32, {"num_experts_per_tok": 4}),
    "deepseek_v2": (
        "n_routed_experts",
        160,
        DEEPSEEK
        | {"num_experts_per_tok": 6, "n_group": 8, "topk_group": 3, "routed_scaling_factor": 16.0}
        | {"topk_method": "group_limited_greedy"},
    ),
    "deepseek_v3": (
        "n_routed_experts",
        256,
        DEEPSEEK | {"num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5},
    ),
}


def tiny_model(model_type: str, **settings: Any) -> Any:
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    if model_type not in ("mixtral", "gpt_oss"):
        sizes["moe_intermediate_size"] = 8
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = AutoConfig.for_model(model_type, **(sizes | tokens | settings))
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
    for name, tensor in model.model.layers[0].mlp.state_dict().items():
        # gpt-oss's are large enough to reach its limits.
        spread = 0.1 if "correction" in name else 1.0 if model_type == "gpt_oss" else 0.3
        tensor.copy_((torch.randn_like(tensor) * spread).bfloat16())
    return model


def route(block: Any, x: torch.Tensor) -> dict[str, torch.Tensor]:
    router = block.router if hasattr(block, "router") else block.gate
    logits, weights, ids = router(x)
    recorded = {"logits": logits.float(), "weights": weights.float(), "ids": ids.int()}
    if hasattr(router, "e_score_correction_bias"):
        recorded["bias"] = router.e_score_correction_bias.float()
    return recorded


def record_layer(model_type: str, model: Any) -> None:
    folder = FOLDER / model_type
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as saved:
        model.bfloat16().save_pretrained(saved)
        tensors = load_file(f"{saved}/model.safetensors")
        config = json.loads(Path(saved, "config.json").read_text())
    kept = {name: it for name, it in tensors.items() if ".mlp." in name or "_moe." in name}
    save_file(kept, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    block, x = model.double().model.layers[0].mlp, torch.randn(TOKENS, 16).bfloat16()
    if hasattr(getattr(block, "gate", None), "e_score_correction_bias"):
        block.gate.float()
    out = block(x.double()[None])
    out = out[0] if isinstance(out, tuple) else out
    expected = {"x": x, "logits": route(block, x.double())["logits"], "out": out[0]}
    save_file(expected, folder / "expected.safetensors")


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    routers = {}
    for model_type, (key, experts, settings) in MODELS.items():
        block = tiny_model(model_type, **settings, **{key: experts}).model.layers[0].mlp
        for name, tensor in route(block, torch.randn(TOKENS, 16)).items():
            routers[f"{model_type}.{name}"] = tensor.contiguous()
        small = {key: 8, "num_experts_per_tok": 2}
        if "n_group" in settings:
            small |= {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
        record_layer(model_type, tiny_model(model_type, **(settings | small)))
    save_file(routers, FOLDER / "routers.safetensors")


if __name__ == "__main__":
    main()
