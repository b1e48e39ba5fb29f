//! `gather: a` and `batch: grouped_k`.

use crate::{assert_each_spells_its_first, assert_mends, canonical, refusal};

#[test]
fn each_has_one_canonical_form() {
    assert_each_spells_its_first(&[
        &["bf16", "bf16, gather: none"],
        &[
            "bf16, batch: grouped, gather: a",
            "bf16, Gather: A, batch: moe",
        ],
        &["bf16, batch: grouped_k", "bf16, batch: k_grouped"],
    ]);
}

#[test]
fn what_cannot_be_gathered_is_refused_with_a_fix() {
    for (keys, guilty, message, fix) in [
        (
            "bf16, layout: col * col",
            "col * col",
            "whole rows",
            "row * col",
        ),
        ("tf32", "tf32", "rounded on the way", "f32"),
        (
            "bf16, epilogue: |acc, gather : scalar| acc * gather ",
            "gather ",
            "name of the list",
            "gather_in",
        ),
    ] {
        assert_mends(
            &format!("gather: a, precision: {keys}"),
            guilty,
            message,
            fix,
        );
    }
    let both = "precision: bf16, batch: grouped_k, gather: a";
    assert!(refusal(both).to_string().contains("use `gather: none`"));
    refusal("precision: bf16, gather: b");
}

#[test]
fn the_name_is_free_where_nothing_is_gathered() {
    canonical("precision: bf16, epilogue: |acc, gather: scalar| acc * gather");
}

#[test]
fn what_cannot_be_grouped_along_k_is_refused_with_a_fix() {
    for (keys, guilty, message, fix) in [
        ("e4m3", "e4m3", "multiplies f16, bf16, f32 or f64", "bf16"),
        ("tf32", "tf32", "multiplies f16, bf16, f32 or f64", "f32"),
        (
            "bf16, reduction: stream_k",
            "stream_k",
            "cuts K on the host",
            "two_phase",
        ),
    ] {
        assert_mends(
            &format!("batch: grouped_k, precision: {keys}"),
            guilty,
            message,
            fix,
        );
    }
}
