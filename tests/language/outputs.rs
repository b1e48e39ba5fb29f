//! Further outputs, pairs out, indices and folds: what a closure means, and which arguments it takes.

use gemm_dsl::expr::{Body, Epilogue, Fold, InputKind, Operation, OutputKind, Reducer};
use gemm_dsl::{DType, Shape};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use crate::assert_each_spells_its_first;
use crate::closures::{expression, read_with};

#[track_caller]
fn read(closure: &str) -> Epilogue {
    read_with(closure, "precision: bf16, arch: sm_90a")
}

#[track_caller]
fn results(epilogue: &Epilogue, operands: &[f32]) -> Vec<f32> {
    assert_eq!(epilogue.operand_names.len(), operands.len());
    match &epilogue.body {
        Body::Expression(expression) => expression.evaluate(operands),
        Body::Injected(_) => panic!("it is injected"),
    }
}

#[test]
fn results_are_those_of_out_and_then_of_each_output_as_it_is_declared() {
    let epilogue = read(
        "|acc, h: &mut matrix<f16>, r: matrix<bf16>, s: &mut row_sum, at: &mut row_argmax| {
            let x = acc + r;
            *at = -x;
            *s = x * x;
            *h = x;
            2.0 * x
        }",
    );
    let outputs = epilogue.outputs.iter();
    assert_eq!(
        Vec::from_iter(outputs.map(|it| (&*it.name, it.kind, it.dtype, it.results))),
        [
            ("h", OutputKind::Matrix, DType::F16, 1),
            ("s", OutputKind::Reduced(Reducer::RowSum), DType::F32, 1),
            ("at", OutputKind::Reduced(Reducer::RowArgmax), DType::I32, 1),
        ]
    );
    assert_eq!(epilogue.out_results, 1);
    assert_eq!(results(&epilogue, &[1.0, 2.0]), [6.0, 3.0, 9.0, -3.0]);
}

#[test]
fn a_body_with_no_final_value_has_no_out() {
    for body in [
        "{ *t = acc; }",
        "{ *t = acc }",
        "*t = acc",
        "-> () { { *t = acc; } }",
    ] {
        let epilogue = read(&format!("|acc, t: &mut row_max| {body}"));
        assert_eq!(epilogue.out_results, 0, "{body}");
        assert_eq!(results(&epilogue, &[5.0]), [5.0], "{body}");
    }
}

#[test]
fn each_arm_of_a_condition_may_assign_an_output() {
    let epilogue = read(
        "|x, h: &mut matrix<f32>, s: &mut row_sum| {
            if x < 0.0 { *h = 1.0; } else if x < 5.0 { *h = 2.0 } else { *h = x; }
            *s = 7.0;
            -x
        }",
    );
    for (x, h) in [(-1.0, 1.0), (3.0, 2.0), (9.0, 9.0)] {
        assert_eq!(results(&epilogue, &[x]), [-x, h, 7.0]);
    }
}

#[test]
fn a_pair_is_a_value() {
    let epilogue = read(
        "|[x, y], out @ [p, q], h: &mut matrix<f32>| -> [f32; 2] {
            let mut sorted = if x < y { [x, y] } else { [y, x,] };
            *h = sorted;
            if p < 0.0 { sorted = [0.0, 0.0]; }
            let [low, high] = sorted;
            [low + p, high + q]
        }",
    );
    assert_eq!((epilogue.out_results, epilogue.outputs[0].results), (2, 2));
    assert_eq!(
        results(&epilogue, &[4.0, 3.0, 10.0, 20.0]),
        [13.0, 24.0, 3.0, 4.0]
    );
    assert_eq!(
        results(&epilogue, &[3.0, 4.0, -1.0, 20.0]),
        [-1.0, 20.0, 3.0, 4.0]
    );
}

#[test]
fn an_index_is_an_input_only_if_it_reaches_a_result() {
    use InputKind::{ColIndex, PerRow, RowIndex};
    let cases: [(_, &[InputKind], &[f32], _); 5] = [
        (
            "|acc| col_index - row_index",
            &[RowIndex, ColIndex],
            &[0.0, 2.0, 7.0],
            5.0,
        ),
        (
            "|acc, x: per_row<i32>| col_index - x",
            &[PerRow, ColIndex],
            &[0.0, 2.0, 7.0],
            5.0,
        ),
        ("|acc| { let _ = row_index; acc }", &[], &[3.0], 3.0),
        (
            "|acc, row_index: per_row<i32>| row_index",
            &[PerRow],
            &[0.0, 2.0],
            2.0,
        ),
        (
            "|acc| { let col_index = col_index + 1; col_index }",
            &[ColIndex],
            &[0.0, 2.0],
            3.0,
        ),
    ];
    for (closure, kinds, operands, result) in cases {
        let epilogue = read(closure);
        assert_eq!(
            Vec::from_iter(epilogue.inputs.iter().map(|it| it.kind)),
            kinds
        );
        assert!(epilogue.inputs.iter().all(|it| it.dtype == DType::I32));
        assert_eq!(results(&epilogue, operands), [result], "{closure}");
    }
}

#[test]
fn folds_are_shared_and_pruned_and_may_read_one_another() {
    let epilogue = read(
        "|x, w: per_col<f32>| {
            const HEAD: f32 = 64.0;
            let _unused = block_max(row_index, 32);
            let top = block_max(x * w, HEAD);
            let total = (x - block_max(x * w, 64) + col_index).block_sum(128);
            total - top
        }",
    );
    let names = ["x", "w", "col_index", "block_max_0", "block_sum_1"];
    assert_eq!(epilogue.operand_names, names);
    let operands = [2.0, 3.0, 100.0, 10.0, 50.0];
    let folds = epilogue.folds.iter();
    assert_eq!(
        Vec::from_iter(folds.map(|it| (it.fold, it.width, it.argument.evaluate(&operands)[0]))),
        [(Fold::Max, 64, 6.0), (Fold::Sum, 128, 92.0)]
    );
    assert_eq!(results(&epilogue, &operands), [40.0]);
}

#[test]
fn what_is_written_twice_is_computed_once() {
    let rope =
        expression("|[x, y], t: per_col<f32>| [x * cos(t) - y * sin(t), x * sin(t) + y * t.cos()]");
    let count = |operation| rope.operations().filter(|&it| it == operation).count();
    assert_eq!([Operation::Cos, Operation::Sin].map(count), [1, 1]);
}

#[test]
fn each_form_has_one_spelling() {
    assert_each_spells_its_first(&[
        &[
            "bf16 -> e4m3, scaling: none -> block_1x128",
            "bf16 -> fp8, scaling: none * none → 1x128",
        ],
        &[
            "e4m3 -> e5m2, scaling: rowwise -> block_1x128",
            "e4m3 -> e5m2, scaling: row * col -> Block1x128",
        ],
        &["bf16", "bf16, scaling: none -> none, pair_distance: 1"],
        &[
            "bf16, pair_distance: 64, epilogue: |[x, y], s: &mut row_sum| { *s = x * y; [y, -x] }",
            "bf16, epilogue: |[x,y],s:&mut RowSum<f32>|{* s=x*y;[ y,- x, ]}, PairDistance: 64",
        ],
        &[
            "f64, epilogue: |x, s: &mut col_sum<f64>, scale_out: &mut max_abs| { *s = x; *scale_out = x; }",
        ],
    ]);
}

#[test]
fn each_output_has_its_type_its_size_and_a_description() {
    let lines = |text: &str| {
        let (spec, shape): (Spec, _) = (
            text.parse().unwrap(),
            Shape {
                m: 5,
                n: 600,
                k: 40,
            },
        );
        let outputs = spec.signature().iter().filter(|arg| arg.is_output());
        Vec::from_iter(
            outputs.map(|arg| format!("{} {} {:?} {arg}", arg.name, arg.dtype, arg.size(shape, 3))),
        )
    };
    assert_eq!(
        lines(
            "precision: bf16 -> e4m3, scaling: none -> block_1x128, batch: grouped, epilogue: \
             |[g, u], both: &mut matrix<f16>, one: &mut matrix<f32>, r: &mut row_max, c: &mut col_sum, m: &mut max_abs| \
             { *both = [g, u]; *one = g; *r = g; *c = u; *m = u; g * u }"
        ),
        [
            "out e4m3 [5, 300] The result: M rows and ⌈N / 2⌉ columns, sorted by expert.",
            "scale_out f32 [5, 3] The scales that the launch gives `out`: M rows and ⌈N / 256⌉ columns, sorted by expert.",
            "both f16 [5, 600] An output of the epilogue: M rows and N columns, sorted by expert.",
            "one f32 [5, 300] An output of the epilogue: M rows and ⌈N / 2⌉ columns, sorted by expert.",
            "r f32 [5, 1] An output of the epilogue: a vector of M values, sorted by expert.",
            "c f32 [300, 1] An output of the epilogue: a vector of ⌈N / 2⌉ values for each expert.",
            "m f32 [1, 1] An output of the epilogue: one value for each expert.",
        ]
    );
    assert_eq!(
        lines("precision: bf16, epilogue: |[x, y]| [y, x]"),
        ["out bf16 [5, 600] The result: M rows and N columns."]
    );
    assert_eq!(
        lines("precision: bf16, batch: strided, epilogue: |x, t: &mut row_argmax| *t = x"),
        ["t i32 [5, 1] An output of the epilogue: a vector of M values in each batch."]
    );
}

#[test]
fn a_shape_needs_whole_pairs_and_exact_indices() {
    let fault = |keys: &str, m, n| {
        let spec: Spec = format!("precision: bf16, {keys}").parse().unwrap();
        spec.declared().shape_fault(Shape { m, n, k: 8 })
    };
    let (halves, indexed) = (
        "pair_distance: 32, epilogue: |[x, y]| x * y",
        "epilogue: |x| col_index",
    );
    assert_eq!(fault(halves, 1, 192), None);
    assert!(
        fault(halves, 1, 96)
            .unwrap()
            .contains("multiple of 64, and it is 96")
    );
    assert_eq!(fault(indexed, 1 << 24, 1 << 24), None);
    assert!(
        fault(indexed, (1 << 24) + 1, 1)
            .unwrap()
            .contains("M is 16,777,217")
    );
    assert!(
        fault(indexed, 1, (1 << 24) + 1)
            .unwrap()
            .contains("N is 16,777,217")
    );
    assert_eq!(fault("epilogue: |x| x", 1 << 25, 1), None);
}
