//! How further outputs, pairs, folds and a quantised `out` are refused.

use crate::closure_errors::{PREFIX, check_fixes, check_mistakes, mistakes};
use crate::{assert_mends, canonical, refusal};

#[test]
fn each_mistake_with_an_output_gets_one_error_at_its_tokens() {
    let cases = [
        ["x", "h", "is never assigned"],
        ["{ *h = x; *h = -x; }", "*h", "assigned twice"],
        [
            "{ if x > 0 { *h = x } else { *h = 0 } *h = 1; }",
            "*h",
            "assigned twice",
        ],
        ["{ if x > 0 { *h = x; } }", "if", "only on one side"],
        [
            "{ if x > 0 { } else { *h = x; } x }",
            "if",
            "only on one side",
        ],
        [
            "(x > 0 && { *h = x; true }) as f32",
            "&&",
            "only on one side",
        ],
        ["{ *h = x; *h }", "h", "cannot be read"],
        ["{ *h = x; 2 * h }", "h", "cannot be read"],
        ["{ *h += x; }", "+=", "has no old value"],
        ["{ h = x; }", "h", "is a reference"],
        ["h = x", "h", "is a reference"],
        ["{ *h = x > 0; }", "x > 0", "gives a bool"],
        ["{ *h = [x, x]; }", "[x, x]", "only if it takes one"],
        ["{ let h = x; *h = h; }", "*h", "hides the output"],
        ["{ *x = 1; }", "*x", "is not an output"],
        ["{ *g = x; }", "g", "unknown name"],
        ["{ *h = x x }", "x", "expected `;`"],
        ["injected(1)", "h", "no further output"],
    ];
    for [body, guilty, message] in cases {
        check_mistakes(&[[&format!("|x, h: &mut matrix<f32>| {body}"), guilty, message]]);
    }
}

#[test]
fn each_mistake_with_a_parameter_a_pair_or_a_fold_gets_one_error_at_its_tokens() {
    check_mistakes(&[
        [
            "|x, s: &mut per_row<f32>| *s = x",
            "per_row<f32>",
            "is a kind of input",
        ],
        [
            "|x, s: &mut row_min| *s = x",
            "row_min",
            "unknown kind of output",
        ],
        ["|x, out: &mut matrix<f32>| *out = x", "out", "is built in"],
        ["|x, x: &mut row_sum| *x = 1", "x", "two parameters"],
        ["|x, _: &mut row_sum| x", "_", "needs a name"],
        ["|x: &mut row_sum| x", "&mut row_sum", "is the accumulator"],
        [
            "|x, h: matrix<f32>| { *h = x; x }",
            "*h",
            "is not an output",
        ],
        ["|x, i: matrix<i32>| x + i", "matrix<i32>", "cannot be i32"],
        [
            "|x, out, s: &mut row_sum| *s = out",
            "out",
            "no `out` to read",
        ],
        ["|x| { row_index += 1; x }", "row_index", "is not mutable"],
        ["|x| x / row_sum(x)", "row_sum", "unknown function"],
        [
            "|[x, y], h @ [p, q]: &mut matrix<f32>| x",
            "h @ [p, q]",
            "cannot be split",
        ],
        [
            "|[x, y], h: &mut matrix<f32>| { *h = x; [x, y] }",
            "h",
            "as wide as `out`",
        ],
        [
            "|[x, y], s: &mut row_sum| *s = [x, y]",
            "[x, y]",
            "one number for each pair",
        ],
        [
            "|[x, y], h: &mut matrix<f32>| if x < y { *h = x } else { *h = [x, y] }",
            "if",
            "a pair on one side",
        ],
        ["|[x, y]| [x, y, x]", "[x, y, x]", "expected a pair"],
        ["|[x, y]| (x, y)", ",", "expected `)`"],
        ["|[x, y]| 2 * [x, y]", "[x, y]", "gives a pair"],
        ["|[x, y]| [x < y, y]", "x < y", "gives a bool"],
        [
            "|[x, y]| if x < y { [x, y] } else { x }",
            "{ x }",
            "expected a pair",
        ],
        ["|[x, y]| { let [p, q] = x; p + q }", "x", "expected a pair"],
        ["|[x, y], out| [x + out, y]", "out", "two old values"],
        [
            "|[x, y], out @ [p, q]| x * p + y * q",
            "out",
            "cannot be split",
        ],
        ["|x| block_sum(x, 100)", "100", "32, 64 or 128"],
        ["|x, w: scalar| block_max(x, w)", "w", "32, 64 or 128"],
        ["|x| block_sum(x)", "block_sum", "the width of its blocks"],
        ["|x| block_sum(x > 0, 32)", "x > 0", "gives a bool"],
        [
            "|x, w: scalar| { let _ = block_sum(w, 32); x }",
            "w",
            "has no effect",
        ],
    ]);
}

#[test]
fn the_suggested_fix_compiles_in_place_of_the_guilty_tokens() {
    let cases = [
        ["|x, s: row_sum| *s = x", "&mut row_sum"],
        ["|x, s: &row_sum| *s = x", "&mut row_sum"],
        ["|x, h: mut matrix<f16>| *h = x", "&mut matrix<f16>"],
        ["|x, s: &mut row_summ| *s = x", "row_sum"],
        ["|x, s: &mut per_row<f32>| *s = x", "row_sum"],
        ["|x, s: &mut row_sum<bf16>| *s = x", "row_sum"],
        ["|x, s: &mut row_sum<f64>| *s = x", "row_sum"],
        ["|x, s: &mut row_argmax<f32>| *s = x", "row_argmax"],
        ["|x, h: &mut matrix| *h = x", "matrix<bf16>"],
        ["|x, h: &mut matrix<i32>| *h = x", "matrix<bf16>"],
        ["|x, sum: &mut row_sum| *sun = x", "sum"],
        ["|x| x + col_idnex", "col_index"],
        ["|x| blok_sum(x, 32)", "block_sum"],
        ["|[x, y]| -> f32 { [x, y] }", "[f32; 2]"],
        ["|x, s: &mut row_sum| -> f32 { *s = x; }", "()"],
    ];
    check_fixes(PREFIX, &cases);
}

#[test]
fn the_limits_are_exact_and_named() {
    let outputs = |count| {
        let each = |text: &str| {
            String::from_iter((0..count).map(|it: u32| text.replace('#', &it.to_string())))
        };
        format!(
            "|x{}| {{ {} }}",
            each(", s#: &mut row_sum"),
            each("*s# = x;")
        )
    };
    let folds = |count| {
        format!(
            "|x| {}x{}",
            "block_sum(".repeat(count),
            ", 32)".repeat(count)
        )
    };
    for (most, over, message) in [
        (
            outputs(8),
            outputs(9),
            "9 further outputs, and the limit is 8",
        ),
        (folds(8), folds(9), "limit of 8"),
    ] {
        canonical(&format!("{PREFIX}{most}"));
        let found = mistakes(&over);
        assert!(
            matches!(&found[..], [[_, it, _]] if it.contains(message)),
            "{found:?}"
        );
    }
}

#[test]
fn a_key_that_does_not_suit_the_epilogue_gets_one_error() {
    let quantised = "precision: bf16 -> e4m3, scaling: none -> block_1x128, epilogue:";
    let cases = [
        ("precision: bf16, pair_distance: 64".to_owned(), "takes a pair"),
        ("precision: bf16, pair_distance: 64, epilogue: |x| x".to_owned(), "takes a pair"),
        ("precision: bf16, pair_distance: 64, epilogue: |[x, y]| z".to_owned(), "unknown name"),
        ("precision: bf16, pair_distance: 48, epilogue: |[x, y]| x".to_owned(), "cannot be 48 apart"),
        ("precision: bf16 -> e4m3, scaling: none -> row".to_owned(), "the only scales"),
        ("precision: f64 -> e4m3, scaling: none -> block_1x128".to_owned(), "quantised from f32"),
        (format!("{quantised} |x, s: &mut row_sum| *s = x"), "no `out` to quantise"),
        (format!("{quantised} |x, out| x + out"), "cannot read"),
        (format!("{quantised} |x, scale_out: scalar| x * scale_out"), "the scales of this `out`"),
        (format!("{quantised} |x, scale_out: &mut row_max| {{ *scale_out = x; x }}"), "the scales of this `out`"),
        ("precision: f16 * u4, scaling: none * group_128, epilogue: |x, zero_b: &mut row_sum| *zero_b = x".to_owned(), "a part of these weights"),
    ];
    for (text, message) in cases {
        let error = refusal(&text);
        assert!(
            matches!(error.diagnostics(), [only] if only.message.contains(message)),
            "{error}"
        );
    }
    let wide = "precision: bf16, scaling: none -> block_1x128";
    assert_mends(wide, "bf16", "are for FP8 elements", "bf16 -> e4m3");
    let unsided = "precision: bf16 -> e4m3, scaling: block_1x128";
    assert_mends(unsided, "block_1x128", "`a` is bf16", "none -> block_1x128");
}
