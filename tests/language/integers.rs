//! `i8 * i8`, and its `i32` output.

use crate::{canonical, refusal};

#[test]
fn integers_have_their_usual_spellings() {
    for (text, expected) in [
        ("torch.int8", "i8"),
        ("i8 * s8 -> bf16, layout: row * col", "i8"),
        ("int8 -> int32", "i8 -> i32"),
        (
            "i8, scaling: per_token * per_channel",
            "i8, scaling: rowwise",
        ),
    ] {
        let got = canonical(&format!("precision: {text}"));
        assert_eq!(got, format!("precision: {expected}"));
    }
}

#[test]
fn any_reduction_keeps_any_promise_of_determinism() {
    for keys in [
        "reduction: atomic(4), determinism: batch_invariant",
        "reduction: stream_k, determinism: batch_invariant",
    ] {
        let text = format!("precision: i8, {keys}");
        assert_eq!(canonical(&text), text);
        refusal(&text.replace("i8", "e4m3"));
    }
}

#[test]
fn what_integers_cannot_do_is_refused_with_a_fix() {
    for (text, says, fix) in [
        (
            "i8, layout: row * packed",
            "does not pack",
            "layout: row * col",
        ),
        (
            "i8 -> i32, scaling: rowwise",
            "no scales",
            "precision: i8 -> f32",
        ),
        (
            "i8 -> i32, epilogue: |acc| acc",
            "no epilogue",
            "precision: i8 -> f32",
        ),
        (
            "f16 -> i32",
            "both operands are i8",
            "precision: f16 -> f32",
        ),
        (
            "bf16 * i8 -> i32",
            "both operands are i8",
            "precision: bf16 * i8 -> f32",
        ),
        ("i32", "cannot multiply i32", "precision: i8 -> i32"),
        ("i8 * u4", "multiplies only i8", "precision: i8"),
        (
            "i8, scaling: none * group_32",
            "all of K",
            "precision: bf16 * i8, scaling: none * group_32",
        ),
        ("i8, tile: 40x64x128", "multiple of 16", "tile: 64x64x128"),
        ("i8, tile: 128x72x128", "multiple of 16", "tile: 128x64x128"),
    ] {
        let error = refusal(&format!("precision: {text}"));
        let [only] = error.diagnostics() else {
            panic!("{error}");
        };
        assert!(
            only.message.contains(says) && only.help.contains(&format!("`{fix}`")),
            "{error}"
        );
        match fix.starts_with("precision") {
            true => canonical(fix),
            false => canonical(&format!("precision: i8, {fix}")),
        };
    }
}
