//! `gemm check`.

use crate::{BF16, Sandbox};

#[test]
fn both_kinds_of_data_pass_on_a_ragged_shape() {
    let spec = "precision: f16 -> f32, layout: col * row";
    let report =
        Sandbox::new().succeeds(&["check", spec, "--shape", "131x45x77", "--device", "sim"]);
    let lines: Vec<_> = report.lines().collect();
    assert!(
        lines[0].starts_with("device: ") && lines[0].contains("simulator"),
        "{report}"
    );
    assert!(
        lines[1].starts_with("normal data: ok, worst error 0."),
        "{report}"
    );
    assert!(lines[2].starts_with("integer data: ok, exact"), "{report}");
}

#[test]
fn scaled_recipes_pass() {
    for spec in [
        "precision: e4m3 -> e5m2, scaling: block_1x128_128x128",
        "precision: bf16 * e2m1, scaling: none * nvfp4, scale_layout: swizzled",
    ] {
        let report =
            Sandbox::new().succeeds(&["check", spec, "--shape", "5x131x266", "--device", "sim"]);
        assert_eq!(report.matches(": ok").count(), 2, "{report}");
    }
}

#[test]
fn packed_weights_pass() {
    let sandbox = Sandbox::new();
    let report = |precision: &str, options: &[&str]| {
        let spec = format!("precision: {precision}");
        let report = sandbox.succeeds(&[&["check", &spec, "--shape=5x41x512"], options].concat());
        assert!(
            report.contains("normal data: ok") && report.contains("ok, exact"),
            "{report}"
        );
        report
    };
    report("bf16 * q4_k", &["--arch=sm_80"]);
    report(
        "bf16 * e2m1, scaling: none * nvfp4, layout: row * packed",
        &[],
    );
    report(
        "e4m3 * i4, scaling: row * group_128<bf16>, batch: strided",
        &[],
    );
    let gptq = "f16 * u4, scaling: none * group_32<f16>, batch: grouped";
    assert_ne!(report(gptq, &["--act-order"]), report(gptq, &[]));
}

#[test]
fn what_packed_weights_cannot_have_is_refused() {
    let (sandbox, spec) = (Sandbox::new(), "precision: bf16 * q4_k");
    for command in ["check", "explain", "tune"] {
        sandbox.fails(
            &[command, spec, "--shape=1x8x300"],
            &["blocks of 256 values", "it is 300"],
        );
    }
    sandbox.fails(
        &["check", spec, "--shape=1x8x256", "--act-order"],
        &["`group` scales"],
    );
    sandbox.fails(
        &["check", spec, "--shape=1x2000000000x2000000000"],
        &["GiB of host memory"],
    );
}

#[test]
fn explain_says_how_packed_weights_are_decoded() {
    let spec = "precision: bf16 * u4, scaling: none * group_128<bf16>";
    let report = Sandbox::new().succeeds(&["explain", spec, "--shape=1x4096x4096"]);
    for phrase in ["packed at 4.25 bits a weight", "bound by memory"] {
        assert!(report.contains(phrase), "{report}");
    }
}

#[test]
fn wide_types_pass() {
    for precision in ["tf32", "f16x3", "f32 -> bf16", "f64", "f16 -> f64"] {
        let spec = format!("precision: {precision}, epilogue: |acc, x: per_col<f64>| acc + x");
        let report = Sandbox::new().succeeds(&["check", &spec, "--shape", "19x45x77"]);
        assert_eq!(report.matches(": ok").count(), 2, "{report}");
    }
}

#[test]
fn each_output_has_a_line_for_each_kind_of_data() {
    for (rest, names) in [
        (
            "bf16 -> e4m3, scaling: none * none -> block_1x128, \
             epilogue: |acc, h: &mut matrix<f16>| { *h = acc; relu(acc) }",
            &["out", "scale_out", "h"][..],
        ),
        (
            "bf16, epilogue: |acc, token: &mut row_argmax| { *token = acc; }",
            &["token"],
        ),
    ] {
        let spec = format!("precision: {rest}");
        let report = Sandbox::new().succeeds(&["check", &spec, "--shape", "9x140x24"]);
        assert_eq!(report.matches(": ok").count(), 3 * names.len(), "{report}");
        for name in names {
            for data in ["integer", "extreme"] {
                assert!(
                    report.contains(&format!("{data} data, `{name}`: ok, exact")),
                    "{report}"
                );
            }
        }
    }
}

#[test]
fn an_output_with_no_bound_fails_beside_one_that_passes() {
    let spec = "precision: bf16, epilogue: |acc, s: &mut row_sum| { *s = recip(sin(acc) - sin(acc)); acc }";
    Sandbox::new().fails(
        &["check", spec, "--shape", "8x8x9"],
        &["no value was checked", "`s`"],
    );
}

#[test]
fn the_seed_decides_the_output() {
    let sandbox = Sandbox::new();
    let report = |seed| sandbox.succeeds(&["check", BF16, "--shape", "3x8x5", "--seed", seed]);
    assert_eq!(report("1"), report("1"));
    assert_ne!(report("1"), report("2"));
}

#[test]
fn empty_shapes_pass() {
    for shape in ["0x8x8", "8x0x8", "8x8x0"] {
        let report = Sandbox::new().succeeds(&["check", BF16, "--shape", shape]);
        assert_eq!(report.matches(": ok").count(), 2, "{report}");
    }
}

#[test]
fn cuda_does_not_fall_back_to_the_simulator() {
    Sandbox::new().fails(
        &["check", BF16, "--shape", "8x8x8", "--device", "cuda"],
        &["no GPU is available"],
    );
}

#[test]
fn refusals_give_their_cause() {
    let sandbox = Sandbox::new();
    sandbox.fails(
        &["check", BF16, "--shape", "8x8x8", "--device", "tpu"],
        &["tpu"],
    );
    sandbox.fails(
        &["check", BF16, "--shape", "2147483647x8x2147483647"],
        &["host memory"],
    );
    sandbox.fails(
        &["check", "precision: e2m1", "--shape", "8x8x33"],
        &["K must be even, and it is 33"],
    );
}

const GROUPED: &str = "precision: bf16, batch: grouped";
const INJECTED: &str = "precision: bf16 -> f32, batch: strided, \
                        epilogue: |acc, x: per_col<f32>| injected(2)";

#[track_caller]
fn passes(sandbox: &Sandbox, spec: &str, more: &[&str]) -> String {
    let report = sandbox.succeeds(&[&["check", spec, "--shape", "21x18x70"], more].concat());
    assert_eq!(report.matches(": ok").count(), 2, "{report}");
    report
}

#[test]
fn batches_and_groups_pass_and_are_described() {
    let gated = "precision: e4m3, scaling: rowwise, batch: grouped, \
                 epilogue: |[g, u], r: per_row<f32>| silu(g) * u * r";
    let cases: [(_, &[&str], _); 7] = [
        ("precision: bf16, batch: strided", &[], "4 batches"),
        ("precision: bf16, gather: a", &["--source-rows=6"], "6 rows"),
        (
            "precision: bf16, layout: col * row, batch: grouped_k",
            &["--groups", "3, 0, 60"],
            "63 in all",
        ),
        (
            "precision: bf16, batch: strided",
            &["--batches=0"],
            "0 batches",
        ),
        (
            GROUPED,
            &["--experts=3"],
            "3 experts, with seeded uneven groups",
        ),
        (
            GROUPED,
            &["--groups", "3, 0, 17"],
            "the given groups of 0 to 17 rows, 20 in all",
        ),
        (gated, &["--experts=2"], "integer data: ok, worst error"),
    ];
    for (spec, more, phrase) in cases {
        let report = passes(&Sandbox::new(), spec, more);
        assert!(report.contains(phrase), "{report}");
    }
}

#[test]
fn sites_take_the_given_programs_or_seeded_ones() {
    let sandbox = Sandbox::new();
    let random = passes(&sandbox, INJECTED, &[]);
    let listed = random.lines().filter(|line| line.starts_with("site "));
    let programs = Vec::from_iter(listed.map(|line| line.split_once(": ").unwrap().1));
    sandbox.write("second", format!("# A comment\r\n{}\r\n", programs[1]));
    let hashes = |report: &str| report[report.find("normal data").unwrap()..].to_owned();
    let given = |first| {
        hashes(&passes(
            &sandbox,
            INJECTED,
            &["--program", first, "--program=@second"],
        ))
    };
    assert_eq!(given(programs[0]), hashes(&random));
    assert_ne!(given("-1.5 x0 mul x1 add"), hashes(&random));
}

#[test]
fn options_and_shapes_that_do_not_fit_the_declaration_are_refused() {
    let cases: [(_, &[&str], _); 11] = [
        (
            BF16,
            &["--batches=2"],
            "needs a declaration with `batch: strided`",
        ),
        (
            INJECTED,
            &["--groups=2"],
            "--groups needs a declaration with `batch: grouped`",
        ),
        (GROUPED, &["--groups=5,4"], "9 rows in all, and M is 8"),
        (GROUPED, &["--groups=5,-4"], "--groups"),
        (
            GROUPED,
            &["--groups=5,1", "--experts=3"],
            "--groups has 2 experts",
        ),
        (
            BF16,
            &["--program=x0"],
            "--program needs a declaration such as",
        ),
        (
            INJECTED,
            &["--program=x0"],
            "one --program for each site, and got 1",
        ),
        (
            INJECTED,
            &["--program=x0", "--program=x2"],
            "site 1 (x0 is `acc`, x1 is `x`)",
        ),
        (
            INJECTED,
            &["--program=x0 rellu", "--program=x1"],
            "did you mean `relu`",
        ),
        (
            INJECTED,
            &["--program=x0", "--program=@lost"],
            "cannot read a program from lost",
        ),
        (
            "precision: bf16, epilogue: |[g, u]| g * u",
            &[],
            "N must be even, and it is 7",
        ),
    ];
    for (spec, more, phrase) in cases {
        for command in ["check", "explain"] {
            Sandbox::new().fails(
                &[&[command, spec, "--shape=8x7x8"], more].concat(),
                &[phrase],
            );
        }
    }
}

#[test]
fn a_check_that_can_judge_no_element_fails() {
    let pole = "precision: bf16, epilogue: |acc| recip(sin(acc) - sin(acc))";
    Sandbox::new().fails(
        &["check", pole, "--shape", "8x8x9"],
        &["no value was checked"],
    );
}
