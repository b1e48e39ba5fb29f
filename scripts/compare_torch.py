#!/usr/bin/env python3
"""Compares `gemm run` with PyTorch, element by element, on a layer of SmolLM2-135M-Instruct.

Needs torch and safetensors. Exits with status 1 if any element is out of bounds.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

LAYER = "model.layers.0.mlp.gate_proj.weight"
EMBEDDINGS = "model.embed_tokens.weight"
TOKENS = 500


def gemm_run(gemm, checkpoint, activations, device):
    with tempfile.TemporaryDirectory() as directory:
        inputs = Path(directory, "activations.safetensors")
        output = Path(directory, "out.safetensors")
        save_file({"a": activations}, str(inputs))
        command = [gemm, "run", "precision: bf16", "--device", device]
        command += ["--input", inputs, "--input", checkpoint, "--tensor", f"b={LAYER}"]
        if subprocess.run([*command, "--output", output]).returncode != 0:
            sys.exit("gemm run failed")
        return load_file(str(output))["out"].clone()


def error_bound(x, w, exact):
    """The bound on an f32 sum, plus one rounding to bf16."""
    accumulation = (x.shape[1] + 16) * 2.0**-24 * (x.double().abs() @ w.double().abs().T)
    return accumulation + 2.0**-8 * (exact.abs() + accumulation)


def agrees(name, ours, theirs, bound):
    error = (ours.double() - theirs.double()).abs()
    wrong = ~(error <= bound)  # NaN is wrong too.
    worst = (error / bound.clamp_min(torch.finfo(torch.float64).tiny)).max().item()
    count = wrong.sum().item()
    print(f"{name}: {count} of {wrong.numel()} elements are out of bounds; worst error {worst:.3f} of the bound")
    for row, col in wrong.nonzero()[:8].tolist():
        print(f"  row {row}, column {col}: {ours[row, col].item()} against {theirs[row, col].item()}")
    return count == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gemm", help="the gemm binary")
    parser.add_argument("checkpoint", help="the model's model.safetensors")
    parser.add_argument(
        "--device", choices=["cuda", "sim"], default="cuda", help="with sim, PyTorch runs on the CPU"
    )
    args = parser.parse_args()

    with safe_open(args.checkpoint, framework="pt") as model:
        x = model.get_tensor(EMBEDDINGS)[:TOKENS].clone()
        w = model.get_tensor(LAYER)
    ours = gemm_run(args.gemm, args.checkpoint, x, args.device)

    # By default PyTorch may add split sums in bf16, which the bound does not allow.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    device = "cuda" if args.device == "cuda" else "cpu"
    theirs = torch.nn.functional.linear(x.to(device), w.to(device)).cpu()
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        sys.exit(f"gemm run wrote {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}")

    exact = x.double() @ w.double().T
    bound = error_bound(x, w, exact)
    verdicts = [
        agrees("PyTorch f64", ours, exact, bound),
        # Each side may be a whole bound from the exact sum.
        agrees(f"PyTorch bf16 on {device}", ours, theirs, 2 * bound),
    ]
    print(f"{(ours == theirs).sum().item()} elements equal those of PyTorch {torch.__version__} exactly")
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
