//! Inputs on which other libraries have gone wrong, with results that were worked out apart from the checker.

use gemm_check::{Cpu, Trial};

use super::*;

/// Runs `check` on what each kind of kernel writes for one row whose accumulators are zeros, and
/// whose inputs have these values in turn. The checker must agree with it too.
fn for_each_kernel(
    layer: Layer,
    n: u32,
    values: &[(&str, &[f64])],
    check: impl Fn(&Outputs) + Sync,
) {
    let keys = [", reduction: none", ", reduction: two_phase(2)"];
    for_each_tile(&[layer], BF16, &keys, |subject| {
        for k in [0, 256] {
            let mut inputs = Inputs::of(subject.kernel.spec(), &case(subject, 1, n, k)).unwrap();
            // The first row of `a` becomes zeros.
            inputs.add_extremes();
            for (name, values) in values {
                let input = inputs.epilogue.as_mut().unwrap().input_mut(name).unwrap();
                input.fill_with(|at| values[at.col % values.len()]);
            }
            let trial = Trial::of(&subject.device, inputs).unwrap();
            let outputs = trial.outputs(&subject.kernel).unwrap();
            check(&outputs);
            trial.check_outputs(outputs, &Cpu).unwrap();
        }
    });
}

const OF_LOGITS: Layer = Layer::of(
    "|acc, x: matrix<f32>, best: &mut row_argmax, top: &mut row_max, lse: &mut row_logsumexp| \
    { let v = x - acc; *best = v; *top = v; *lse = v; }",
);

fn assert_reduces(n: u32, logits: &[f64], expected: &str) {
    for_each_kernel(OF_LOGITS, n, &[("x", logits)], |outputs| {
        let [best, top, lse] = ["best", "top", "lse"].map(|name| first_row(outputs, name, 0));
        assert_eq!(format!("{best} {:.3} {lse:.3}", top + 0.0), expected);
    });
}

#[test]
fn logits_that_are_all_masked_choose_the_first_and_no_padding() {
    assert_reduces(5, &[f64::NEG_INFINITY], "0 -inf -inf");
}

#[test]
fn a_masked_tile_adds_nothing_to_a_logsumexp() {
    let mut logits = [f64::NEG_INFINITY; 300];
    (logits[290], logits[299]) = (-1000.0, -1000.0);
    assert_reduces(300, &logits, "290 -1000.000 -999.307");
}

#[test]
fn nan_is_the_largest_logit_and_infinity_the_next() {
    let mut logits = [1.0; 300];
    (logits[3], logits[200]) = (f64::INFINITY, f64::INFINITY);
    assert_reduces(300, &logits, "3 inf inf");
    (logits[140], logits[290]) = (f64::NAN, f64::NAN);
    assert_reduces(300, &logits, "140 NaN NaN");
}

#[test]
fn zeros_of_either_sign_tie() {
    assert_reduces(2, &[-0.0, 0.0], "0 0.000 0.693");
}

#[test]
fn a_tiny_row_quantises_to_finite_elements_and_a_finite_scale() {
    let layer = Layer::of("|acc, x: matrix<f32>| acc + x").with(Out::Quantised("e4m3"));
    for_each_kernel(layer, 2, &[("x", &[6e-38, 0.0])], |outputs| {
        assert_eq!(first_row(outputs, "scale_out", 0), 0.5_f64.powi(127));
        assert_eq!(
            [0, 1].map(|col| first_row(outputs, "out", col)),
            [10.0, 0.0]
        );
    });
}

#[test]
fn rope_is_accurate_at_a_large_angle() {
    let layer = Layer::of(
        "|[a, b], v @ [x, y]: matrix<f32>, position: per_row<i32>, freq: per_col<f32>| { \
        let angle = position * freq; let x = x + a; let y = y + b; \
        [x * cos(angle) - y * sin(angle), x * sin(angle) + y * cos(angle)] }",
    );
    let values: [(_, &[_]); 3] = [
        ("v", &[1.0, 2.0]),
        ("position", &[131_071.0]),
        ("freq", &[1.0]),
    ];
    for_each_kernel(layer.with(Out::Rounded("f32")), 2, &values, |outputs| {
        assert_eq!(format!("{:.4}", first_row(outputs, "out", 0)), "0.3325");
    });
}

#[test]
fn an_integer_input_is_exact_up_to_two_to_the_24() {
    let layer = Layer::of("|acc, id: per_col<i32>| acc + id").with(Out::Rounded("f32"));
    let ids = [16_777_216.0, -16_777_215.0, 65_537.0];
    for_each_kernel(layer, 3, &[("id", &ids)], |outputs| {
        assert_eq!([0, 1, 2].map(|col| first_row(outputs, "out", col)), ids);
    });
}
