//! How a closure is refused.

use gemm_runtime::Spec;
use gemm_test_support::declarations;
use proptest::prelude::*;

use crate::closures::expression;
use crate::{canonical, refusal};

pub const PREFIX: &str = "precision: bf16, tile: 64x64x64, epilogue: ";

/// The guilty text, the message and the help of each error.
#[track_caller]
pub fn mistakes(closure: &str) -> Vec<[String; 3]> {
    let text = format!("{PREFIX}{closure}");
    let error = refusal(&text);
    let diagnostics = error.diagnostics().iter().cloned();
    diagnostics
        .map(|it| [text[it.span].to_owned(), it.message, it.help])
        .collect()
}

#[test]
fn each_mistake_gets_one_error_at_its_tokens() {
    let cases = [
        ["|| 1.0", "||", "no parameter for the accumulator"],
        ["|acc acc", "|", "has no partner"],
        ["|acc|", "|", "expected a value, found nothing"],
        ["|acc| acc +", "+", "expected a value, found nothing"],
        ["|acc| acc ** 2", "**", "expected an operator"],
        ["|acc| acc ^ 2", "acc", "is not a power"],
        ["|acc| .5 * acc", ".", "expected a value"],
        ["|acc| acc.0", "0", "expected a call of a method"],
        ["|acc| acc * 1.0f64", "1.0f64", "expected an f32"],
        ["|acc| acc as bf16", "bf16", "the only type of number"],
        ["|acc| acc * scale", "scale", "unknown name `scale`"],
        ["|acc| acc * my::PI", "my::PI", "unknown constant"],
        ["|acc| my::relu(acc)", "my::relu", "unknown function"],
        ["|acc| acc.powi(2)", "powi", "unknown function"],
        ["|acc| max(acc)", "max", "takes 2 arguments, and has 1"],
        ["|acc| acc.relu(1)", "relu", "takes 0 arguments, and has 1"],
        [
            "|_, s: scalar, out| out.scaled(s)",
            "scaled",
            "factor first",
        ],
        ["|acc| 0 < acc < 1", "0 < acc", "gives a bool"],
        ["|acc| if acc > 0 { acc }", "if", "has no `else`"],
        ["|acc| { acc * 2; }", ";", "is thrown away"],
        [
            "|acc| { let y = acc; }",
            "{ let y = acc; }",
            "gives no value",
        ],
        ["|acc| { let y = acc; y += 1; y }", "y", "is not mutable"],
        ["|acc| { return acc; }", "return", "expected a value"],
        ["|acc| { { let y = acc; } y }", "y", "unknown name"],
        [
            "|acc| injected(2) + 1",
            "injected",
            "must be the whole body",
        ],
        ["|_| _", "_", "unknown name"],
        [
            "|bias: per_col<bf16>| bias",
            "per_col<bf16>",
            "is the accumulator",
        ],
        ["|(gate, up)| gate * up", "(gate, up)", "in square brackets"],
        ["|[x, y, z]| x", "[x, y, z]", "two names"],
        ["|acc, _: scalar| acc", "_", "needs a name"],
        ["|acc, out: matrix<f32>| out", "out", "is built in"],
        [
            "|acc, r#scale_a: scalar| scale_a",
            "r#scale_a",
            "is built in",
        ],
        ["|acc, x²: scalar| acc", "x²", "expected a name"],
        ["|x, x: scalar| x", "x", "two parameters are called `x`"],
        [
            "|[x, y], y @ [p, q]: per_col<f32>| p",
            "y",
            "two parameters",
        ],
        ["|acc, x: scalar| acc", "x", "is never used"],
        ["|acc, out| acc", "out", "is never used"],
        ["|acc, x: scalar| { let x = acc; x }", "x", "is never used"],
        ["|acc, x: scalar| { let y = x; acc }", "x", "has no effect"],
        [
            "|acc, x @ [p, q]: per_col<f32>| p",
            "[p, q]",
            "only if the accumulator is",
        ],
        [
            "|[x, y], z @ [p, q]: per_row<f32>| p",
            "[p, q]",
            "no columns to split",
        ],
        ["|[x, y], [p, q]: per_col<f32>| p", "[p, q]", "needs a name"],
    ];
    check_mistakes(&cases);
}

/// Each closure has one error, at this text and with this in its message.
pub fn check_mistakes(cases: &[[&str; 3]]) {
    for &[closure, guilty, message] in cases {
        let found = mistakes(closure);
        let is_right = matches!(&found[..], [[at, it, _]] if at == guilty && it.contains(message));
        assert!(is_right, "{closure}: {found:#?}");
    }
}

#[test]
fn the_suggested_fix_compiles_in_place_of_the_guilty_tokens() {
    let cases = [
        ["2.0 * gelu(acc)", "|acc| 2.0 * gelu(acc)"],
        ["ReLU", "|acc| relu(acc)"],
        ["|acc, bias: scalar| acc + bais", "bias"],
        ["|acc, r#type: scalar| acc + typ", "r#type"],
        ["|acc| gleu(acc)", "gelu"],
        ["|acc| acc.sigmod()", "sigmoid"],
        ["|acc| acc * PI", "std::f32::consts::PI"],
        ["|acc| acc.min(f32::INFINTY)", "f32::INFINITY"],
        ["|acc| acc * 1e39", "f32::MAX"],
        ["|acc| acc > 0", "if acc > 0 { 1.0 } else { 0.0 }"],
        ["|acc| if !acc { 1 } else { 2 }", "(acc != 0.0)"],
        ["|acc| -> f16 { acc }", "f32"],
        ["|acc| injected", "injected(1)"],
        ["|acc| injected(0)", "injected(1)"],
        ["|acc| injected(4097)", "injected(1)"],
        ["|acc, x| acc + x", "x: per_col<bf16>"],
        ["|acc, x: bf16| x", "per_col<bf16>"],
        ["|acc, x: per_cl<bf16>| x", "per_col"],
        ["|acc, x: per_row| x", "per_row<bf16>"],
        ["|acc, x: matrix<e2m1>| x", "matrix<bf16>"],
        ["|acc, x: per_col<u8>| x", "per_col<i32>"],
        ["|acc, x: matrix<i32>| x", "matrix<f32>"],
        ["|acc, x: matrix<bf61>| x", "bf16"],
        ["|acc, x: scalar<bf16>| x", "scalar"],
        ["|acc, x: scalar<f64>| x", "scalar"],
        ["|acc, x: f64| x", "scalar"],
        ["|acc, x: per_col<tf32>| x", "per_col<f32>"],
        ["|acc| acc * std::f64::consts::PI", "std::f32::consts::PI"],
        ["|acc, type: scalar| injected(1)", "r#type"],
        ["|acc, self: scalar| injected(1)", "self_"],
        ["|acc, b: scalar| injected(1)", "b_in"],
        ["|[x, y], z @ [p, q]: per_col<f32>| x + z", "p"],
    ];
    check_fixes(PREFIX, &cases);
}

/// Each closure has one error, whose help starts with a fix that works.
pub fn check_fixes(prefix: &str, cases: &[[&str; 2]]) {
    for &[closure, fix] in cases {
        let mut text = format!("{prefix}{closure}");
        let error = refusal(&text);
        let [only] = error.diagnostics() else {
            panic!("{error}");
        };
        assert_eq!(only.help.split('`').nth(1), Some(fix), "{error}");
        text.replace_range(only.span.clone(), fix);
        canonical(&text);
    }
}

#[test]
fn independent_mistakes_come_together() {
    let found = mistakes("|acc, a: per_cl<f32>| gleu(acc + a) * max(bais) + (acc > 0), stages: x");
    let guilty: Vec<_> = found.iter().map(|it| &it[0]).collect();
    assert_eq!(
        guilty,
        ["a", "per_cl", "gleu", "max", "bais", "(acc > 0)", "x"]
    );
}

#[test]
fn the_limits_are_exact_and_named() {
    let nest = |open: &str, close: &str, depth| {
        format!("|x| {}x{}", open.repeat(depth), close.repeat(depth))
    };
    let refused = |closure: &str, limit: &str| {
        let found = mistakes(closure);
        assert!(
            matches!(&found[..], [[_, it, _]] if it.contains(limit)),
            "{found:?}"
        );
    };
    for (open, close) in [
        ("(", ")"),
        ("{", "}"),
        ("-", ""),
        ("abs(", ")"),
        ("x+x*(", ")"),
    ] {
        expression(&nest(open, close, 64));
        refused(&nest(open, close, 65), "limit of 64");
        refused(&nest(open, close, 10_000), "limit of 64");
    }
    for open in ["!", "if ", "if x>0{x}else "] {
        refused(&nest(open, "", 4_000), "limit of 64");
    }
    for step in ["+x", ".abs()"] {
        assert_eq!(expression(&nest("", step, 1024)).operations().len(), 1024);
        refused(&nest("", step, 1025), "limit of 1,024");
        refused(&nest("", step, 10_000), "limit of 1,024");
    }
    let inputs = |count| {
        let list: String = (0..count)
            .map(|index| format!(", x{index}: scalar"))
            .collect();
        format!("|acc{list}| injected(1)")
    };
    canonical(&format!("{PREFIX}{}", inputs(32)));
    refused(&inputs(33), "33 inputs, and the limit is 32");
    assert_eq!(mistakes(&nest("y+", "", 30_000)).len(), 16);
}

#[test]
fn a_mangled_closure_is_refused_or_reads_back() {
    let closures = [
        "| acc , bias : per_col < bf16 > , s : scalar , out | gelu ( acc + bias ) * 1e-3 + scaled ( s , out )",
        "move | [ g , u ] , z @ [ p , q ] : matrix < f32 > | -> f32 { ( g + p ) . min ( 7. ) * - ( u % q ) }",
        "| mut x | { let y : bool = x > 0 && ! ( x == 2.5 ) ; if y { x *= f32 :: MAX ; } x as f32 }",
        "| x | if x < 0 { x } else if ( x > 1 ) ^ true || { x ; false } { 2 . ln ( ) } else { r#x }",
        "| _ , x : per_row < e4m3 > | { injected ( 16 ) }",
        "| x , h : & mut matrix < f16 > , s : & mut row_sum | { * h = x ; if x > 0 { * s = col_index } else { * s = 1 } }",
        "| [ x , y ] , out @ [ p , q ] | -> [ f32 ; 2 ] { let [ u , v ] = [ x + p , q ] ; [ block_sum ( u , 32 ) , v * y ] }",
    ];
    let words: Vec<_> = closures
        .iter()
        .flat_map(|it| it.split(' '))
        .chain(["", "é", "\"", "#"])
        .collect();
    let edit = (
        any::<prop::sample::Index>(),
        0..3_usize,
        prop::sample::select(words),
    );
    let mangled = (
        prop::sample::select(closures.to_vec()),
        prop::collection::vec(edit, 1..3),
        any::<bool>(),
    );
    let (mut accepted, mut refused) = (0, 0);
    for (closure, edits, is_spaced) in declarations::sample(&mangled, 3, 9000) {
        let mut words: Vec<_> = closure.split(' ').collect();
        for (at, removed, inserted) in edits {
            let at = at.index(words.len());
            words.splice(at..words.len().min(at + removed), [inserted]);
        }
        let text = PREFIX.to_owned() + &words.join(if is_spaced { " " } else { "" });
        match text.parse::<Spec>() {
            Ok(spec) => {
                assert_eq!(
                    spec.to_string().parse::<Spec>().expect(&text),
                    spec,
                    "{text}"
                );
                accepted += 1;
            }
            Err(error) => {
                assert!(error.to_string().contains("= help: "), "{text}");
                refused += 1;
            }
        }
    }
    assert!(accepted > 50 && refused > 3000, "{accepted} and {refused}");
}
