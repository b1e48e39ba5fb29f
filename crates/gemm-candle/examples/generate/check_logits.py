#!/usr/bin/env python3
"""Holds the file of `generate --logits FILE` to Hugging Face's transformers, on the CPU.

The reference is the model in f32, with weights that are quantised here if ours were. Those of a GGUF
file are dequantised by the gguf package. Activations in bf16 cannot match it exactly, so the yardstick
is how far transformers itself strays in bf16.

The first token's error is printed, and not judged. Attention parks on that token, whose activations
are huge, and roundings that are harmless elsewhere can move its logits many times as far.
"""

import argparse
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

# Our error may be this many times that of transformers in bf16: its root mean square, and its largest.
RMS_ALLOWANCE, MAX_ALLOWANCE = 2, 3


def through_fp8(weight):
    scales = (weight.abs().amax(1, keepdim=True) / 448).clamp(min=2.0**-127)
    return (weight * (1 / scales)).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scales


def through_mxfp4(weight):
    blocks = weight.unflatten(1, (-1, 32))
    scales = (blocks.abs().amax(2, keepdim=True).log2().floor() - 2).clamp(min=-127).exp2()
    values = (blocks / scales).clamp(-6, 6)
    steps = torch.where(values.abs() < 2, 0.5, torch.where(values.abs() < 4, 1.0, 2.0))
    return ((values / steps).round() * steps * scales).flatten(1)


QUANTISERS = {"bf16": None, "candle": None, "gguf": None, "fp8": through_fp8, "mxfp4": through_mxfp4}


@torch.no_grad()
def reference(name, linear, tokens, dtype):
    if name.endswith(".gguf"):
        file = Path(name)
        model = AutoModelForCausalLM.from_pretrained(file.parent, gguf_file=file.name, dtype=dtype)
    else:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if quantise := QUANTISERS[linear]:
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                # A new parameter, since the embeddings share the head's and are not quantised.
                module.weight = torch.nn.Parameter(quantise(module.weight.float()).to(dtype))
    return model(tokens[None]).logits[0].float()


def errors(logits, exact):
    difference = logits - exact
    return difference.square().mean().sqrt().item(), difference.abs().max().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    tensors = load_file(options.file)
    tokens = tensors.pop("tokens")
    all_pass = bool(tensors)
    for linear, logits in sorted(tensors.items()):
        exact = reference(options.model, linear, tokens, torch.float32)
        theirs = reference(options.model, linear, tokens, torch.bfloat16)
        rms, most = errors(logits[1:], exact[1:])
        their_rms, their_most = errors(theirs[1:], exact[1:])
        agree = (logits.argmax(1) == exact.argmax(1)).sum().item()
        passes = rms <= RMS_ALLOWANCE * their_rms and most <= MAX_ALLOWANCE * their_most
        all_pass &= passes
        print(
            f"{linear}: {'ok' if passes else 'WRONG'}: error {rms:.3f} rms and {most:.3f} at most, where "
            f"transformers in bf16 has {their_rms:.3f} and {their_most:.3f}; "
            f"{errors(logits[0], exact[0])[0]:.3f} rms at the first token; "
            f"the likeliest token agrees at {agree} of {len(tokens)} positions"
        )
    return 0 if all_pass else 1


if __name__ == "__main__":
    sys.exit(main())
