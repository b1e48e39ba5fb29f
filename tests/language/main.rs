//! What the declaration language accepts, and how it refuses the rest.

mod closure_errors;
mod closures;
mod closures_f64;
mod conditions;
mod experts;
mod generic;
mod hygiene;
mod integers;
mod manual;
mod output_errors;
mod outputs;
mod recipes;
mod signature;
mod suggestions;
mod weights;

use gemm_runtime::{Spec, SpecError, gemm_kernel};
use proptest::prelude::*;

/// Each text follows `precision:`, and the first of each list is the canonical form of all of it.
fn assert_each_spells_its_first(spellings: &[&[&str]]) {
    for texts in spellings {
        for text in *texts {
            let canonical = canonical(&format!("precision: {text}"));
            assert_eq!(canonical, format!("precision: {}", texts[0]), "{text}");
        }
    }
}

#[track_caller]
fn canonical(text: &str) -> String {
    text.parse::<Spec>().unwrap().to_string()
}

#[track_caller]
fn refusal(text: &str) -> SpecError {
    text.parse::<Spec>().expect_err(text)
}

/// The one error says `message`, and its help offers `fix`, which mends the text in place of `guilty`.
#[track_caller]
fn assert_mends(text: &str, guilty: &str, message: &str, fix: &str) {
    let error = refusal(text);
    let [only] = error.diagnostics() else {
        panic!("{error}");
    };
    assert!(only.message.contains(message), "{error}");
    let help = only
        .help
        .trim_start_matches("convert `a`")
        .trim_start_matches("store `a`");
    let suggested = help.split('`').nth(1).unwrap();
    assert_eq!(suggested.rsplit(": ").next(), Some(fix), "{error}");
    canonical(&text.replace(guilty, fix));
}

/// Some have keys that suit only Hopper, and list a portable arch too.
fn of_any_arch() -> impl Strategy<Value = String> {
    let with_ampere = |text| format!("{text}, arch: [sm_80,sm_90a]");
    prop_oneof![
        6 => gemm_test_support::declarations::declaration(),
        1 => gemm_test_support::declarations::declaration().prop_map(with_ampere),
        1 => gemm_test_support::declarations::packed::packed_declaration(None),
        1 => gemm_test_support::declarations::long::long_declaration(),
        1 => gemm_test_support::declarations::portable::portable_declaration("sm_89"),
    ]
}

#[test]
fn the_usual_spellings_work() {
    let spellings = [
        (
            "precision: f16",
            &[
                "FP16",
                "half",
                "Float16",
                "half::f16",
                "torch.float16",
                "\"f16\"",
                "f16 -> f16",
            ][..],
        ),
        (
            "precision: bf16 -> f32",
            &[
                "bfloat16->float32",
                "BF16 * BF16 -> FP32",
                "bf16 x bf16 -> f32",
            ],
        ),
        (
            "tile: 128x256x64",
            &[
                "128 x 256 x 64",
                "(128, 256, 64)",
                "[128, 256, 64,]",
                "128X256X64",
                "128×256×64",
                "128 * 256 * 64",
                "128x 256 x64",
            ],
        ),
        ("cluster: 2x1", &["(2, 1)", "2 x 1"]),
        ("cluster: 2x1x1", &["(2, 1, 1)"]),
        (
            "layout: col * row",
            &[
                "ColumnMajor * RowMajor",
                "(col_major, row_major)",
                "column x row",
                "col-major * row-major",
            ],
        ),
        (
            "arch: sm_90a",
            &["sm_90", "SM90A", "[sm_90a]", "[sm_90, sm_90a,]"],
        ),
        ("arch: sm_80", &["Ampere", "SM80", "compute_80"]),
        ("arch: [sm_80, sm_89, sm_90a]", &["[hopper, ada, ampere]"]),
        ("precision: f16x3", &["FP16x3", "f16x3 -> f32"]),
        (
            "precision: tf32",
            &["TF32", "tfloat32", "TensorFloat32", "tf32 -> f32"],
        ),
        ("precision: f32", &["float", "FP32", "torch.float32"]),
        (
            "precision: f64 -> f32",
            &["double -> float", "FP64 * FP64 -> FP32"],
        ),
        ("reduction: none", &["None"]),
        (
            "reduction: two_phase(4)",
            &["TwoPhase(4)", "two_phase ( 4 )"],
        ),
        ("reduction: cluster", &["ClusterSharedMemory", "dsmem"]),
        ("reduction: cluster(8)", &["ClusterSharedMemory(8)"]),
        ("reduction: atomic", &["AtomicAccumulate", "atomic_add"]),
        ("reduction: stream_k", &["StreamK", "streamk"]),
        ("determinism: batch_invariant", &["BatchInvariant"]),
    ];
    for (entry, values) in spellings {
        let key = entry.split(':').next().unwrap();
        let prefix = if key == "precision" {
            ""
        } else {
            "precision: f16, "
        };
        for value in values {
            let text = format!("{prefix}{}: {value}", key.to_uppercase());
            assert_eq!(canonical(&text), format!("{prefix}{entry}"), "{text}");
        }
    }
}

#[test]
fn defaults_can_be_spelt_out() {
    let text = "precision: bf16, tile: auto, cluster: Auto, stages: AUTO, scaling: none * none, \
                scale_layout: strided, reduction: auto, layout: row * col, accumulate: precise, \
                determinism: repeatable, epilogue: none, batch: single, arch: auto";
    assert_eq!(canonical(text), "precision: bf16");
}

#[test]
fn a_saved_file_reads_the_same() {
    let text = "\u{feff}# saved\r\n{\r\n\tstages: 3, // three\r\n/* a /* nested */ one */ precision:\u{a0}f16,\r\n}\r\n";
    assert_eq!(canonical(text), "precision: f16, stages: 3");
}

macro_rules! declare_through_a_macro {
    ($name:ident, $type:ty, $m:literal, $stages:expr) => {
        gemm_kernel! { struct $name { precision: $type, tile: ($m, 128, 64), stages: $stages } }
    };
}

declare_through_a_macro!(Forwarded, bf16, 64, 3);

gemm_kernel! {
    /// Attributes pass through.
    #[must_use]
    #[derive(Debug, Clone)]
    pub(crate) struct Commented {
        /// Doc comments are comments.
        Stages: 3,
        tile: 64 x 128 x 64, // So are these.
        precision: half::bf16,
    };

    #[deprecated]
    #[allow(non_camel_case_types)]
    struct old_name { precision: f16, tile: 64x8x16, reduction: none }

    #[cfg(any())]
    struct Absent { precision: nonsense, tile: 1x1x1 }

    #[cfg_attr(test, derive(Debug), allow(non_camel_case_types), deprecated)]
    #[cfg_attr(true, cfg_attr(false, derive(core::clone::Clone)))]
    struct conditional { precision: f16, tile: 64x8x16, reduction: none }

    #[cfg_attr(test, cfg(false))]
    struct Forwarded { precision: f16, tile: 64x8x16, reduction: none }
}

#[test]
#[expect(deprecated)]
fn a_kernel_is_clone_and_debug_whichever_of_them_it_derives() {
    fn load<T: Clone + std::fmt::Debug>(kernel: gemm_runtime::Result<T>) {
        let kernel = kernel.unwrap();
        assert_eq!(format!("{:?}", kernel.clone()), format!("{kernel:?}"));
    }
    let device = gemm_runtime::Device::simulator();
    load(Forwarded::load_lazy(&device));
    load(Commented::load_lazy(&device));
    load(conditional::load_lazy(&device));
}

#[test]
fn the_macro_takes_fragments_comments_and_attributes() {
    let spec: Spec = "precision: bf16, tile: 64x128x64, stages: 3"
        .parse()
        .unwrap();
    assert_eq!(Forwarded::ptx(), spec.ptx().unwrap());
    assert_eq!(Commented::ptx(), spec.ptx().unwrap());
}

#[test]
fn an_error_ends_the_search() {
    let error = refusal("precision: f16,\ntile: 128x256x128,\nstages: 4");
    let expected = "\
4 stages of a 128x256x128 f16 tile need 393,216 bytes of shared memory, and sm_90a has 232,448
 --> declaration:3:9
  |
3 | stages: 4
  |         ^
  = help: use `stages: 2`, or `tile: 128x256x64`";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn independent_errors_come_together() {
    let error = refusal("precision: bf61 tile: 100x256x64; cluster = 8x4, stagse: 2, layout: row");
    let messages: Vec<_> = error
        .diagnostics()
        .iter()
        .map(|it| it.message.as_str())
        .collect();
    let expected = [
        "unknown type `bf61`",
        "a comma is missing before `tile`",
        "the tile's M is 100, and must be a multiple of 8 from 8 to 256",
        "expected `,` between entries, found `;`",
        "expected `:` after a key, found `=`",
        "a cluster of 8x4 has 32 CTAs, and sm_90a takes 1 to 16",
        "unknown key `stagse`",
        "expected the layouts of both operands as A * B, found `row`",
    ];
    assert_eq!(messages, expected);
}

#[test]
fn limits_are_named() {
    let long = format!("precision: bf16{}", " ".repeat(64 * 1024));
    assert!(refusal(&long).to_string().contains("64 KiB"));
    let deep = format!("precision: {}f16{}", "(".repeat(30_000), ")".repeat(30_000));
    assert!(refusal(&deep).to_string().len() < 1000);
    let huge = refusal("precision: f16, stages: 99999999999999999999").to_string();
    assert!(
        huge.contains("more than the limit of 2,147,483,647"),
        "{huge}"
    );
    let many = refusal("precision: f16, stages: 2147483647").to_string();
    assert!(many.contains("2 to 32 stages"), "{many}");
}

#[test]
fn a_flood_of_entries_gets_its_first_errors() {
    for (entry, message) in [
        ("x: 1,", "unknown key `x`"),
        ("stages: 2,", "`stages` is given twice"),
    ] {
        let error = refusal(&(entry.repeat(6000) + "precision: bf16"));
        let messages = Vec::from_iter(error.diagnostics().iter().map(|it| &it.message));
        assert_eq!(messages, [message; 16]);
    }
}

#[test]
fn a_pasted_struct_is_told_apart() {
    let error = refusal("pub struct Linear { precision: bf16 }").to_string();
    assert!(error.contains("between the struct's braces"), "{error}");
}

#[test]
fn the_canonical_form_parses_back() {
    for spec in gemm_test_support::declarations::accepted(of_any_arch(), 400) {
        assert_eq!(spec.to_string().parse::<Spec>().unwrap(), spec);
    }
}

#[test]
fn every_suggested_fix_compiles() {
    let spoil = proptest::sample::select(
        &[
            ("", ""),
            ("x64", "x65"),
            ("tile: 128", "tile: 0"),
            ("x1,", "x9,"),
            ("stages: 2", "stages: 0"),
        ][..],
    );
    let spoilt = (of_any_arch(), spoil).prop_map(|(text, (a, b))| text.replacen(a, b, 1));
    let mut fixes = 0;
    for text in gemm_test_support::declarations::sample(&spoilt, 1, 450) {
        let Err(error) = text.parse::<Spec>() else {
            continue;
        };
        let [only] = error.diagnostics() else {
            continue;
        };
        for fix in only.help.split('`').skip(1).step_by(2) {
            let key = fix.split(':').next().unwrap();
            let entries = text
                .split(", ")
                .map(|it| if it.starts_with(key) { fix } else { it });
            canonical(&entries.collect::<Vec<_>>().join(", "));
            fixes += 1;
        }
    }
    assert!(fixes > 100, "only {fixes} fixes were tried");
}

#[test]
fn the_fixes_of_several_errors_go_together() {
    for text in [
        "cluster: 4x4x4, reduction: cluster(32)",
        "tile: 256x256x64, stages: 100",
    ] {
        let error = refusal(&format!("precision: bf16, {text}"));
        let fixes = error
            .diagnostics()
            .iter()
            .map(|it| it.help.split('`').nth(1).unwrap());
        let fixes: Vec<_> = fixes.collect();
        assert_eq!(fixes.len(), 2, "{error}");
        canonical(&format!("precision: bf16, {}", fixes.join(", ")));
    }
}

#[test]
fn mangled_text_is_refused_or_read_but_never_panics() {
    let edit = (
        any::<prop::sample::Index>(),
        0..4_usize,
        "[ -~×é\n\u{feff}]{0,3}",
    );
    let mangled = (
        gemm_test_support::declarations::declaration(),
        prop::collection::vec(edit, 1..4),
    );
    let mut refused = 0;
    for (text, edits) in gemm_test_support::declarations::sample(&mangled, 2, 1500) {
        let mut characters: Vec<char> = text.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(characters.len());
            characters.splice(at..characters.len().min(at + removed), inserted.chars());
        }
        if let Err(error) = String::from_iter(characters).parse::<Spec>() {
            assert!(error.to_string().contains("= help: "));
            refused += 1;
        }
    }
    assert!(refused > 1000);
}

#[test]
fn a_fragment_in_a_closure_stays_in_one_piece() {
    macro_rules! declare {
        ($name:ident, $kind:ty, $factor:expr, $base:literal, $function:path, $update:stmt, $y:ident) => {
            gemm_kernel! {
                struct $name {
                    precision: bf16,
                    tile: 64x64x64,
                    reduction: none,
                    epilogue: |acc, x: $kind| {
                        let mut $y = $function(acc * $factor, $base.abs());
                        $update;
                        $y - x
                    },
                }
            }
        };
    }
    declare!(
        Fragments,
        per_col<bf16>,
        1.0 + 2.0,
        -4.0,
        f32::max,
        y += 0.5,
        y
    );
    let closure = "|acc, x: per_col<bf16>| max(acc * (1.0 + 2.0), abs(-4.0)) + 0.5 - x";
    let spec: Spec =
        format!("precision: bf16, tile: 64x64x64, reduction: none, epilogue: {closure}")
            .parse()
            .unwrap();
    let code = |ptx: &str| ptx.split_once('\n').unwrap().1.to_owned();
    assert_eq!(
        code(Fragments::modules()[0].ptx()),
        code(spec.modules().unwrap()[0].ptx())
    );
}
