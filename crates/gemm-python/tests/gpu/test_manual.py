"""The manual's programs that need a GPU."""

from pathlib import Path

import pytest
from manual import WITH_PYTORCH
from mixtures import RECORDED
from models import TENSORS, write


def test_the_manual(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    model = tmp_path / "Qwen3-8B-FP8"
    model.mkdir()
    write(model, {name.replace("blocks.", "model.layers.0.mlp.up_proj."): it for name, it in TENSORS.items()})
    (tmp_path / "Qwen3-30B-A3B").symlink_to(RECORDED / "qwen3_moe")
    monkeypatch.chdir(tmp_path)
    assert WITH_PYTORCH
    for program in WITH_PYTORCH:
        exec(program, {})
