//! Every kind of declaration gives right answers.

use std::ops::RangeBounds;

use gemm_check::{
    ActOrder, Argument, Batch, Case, Data, Gather, Inputs, Major, Placement, ScalePlacement,
    Stacking, Vectors,
};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;
use gemm_test_support::builds::by_build;
use gemm_test_support::declarations;
use gemm_test_support::declarations::fused::{accepted_fused, accepted_fused_declarations};
use gemm_test_support::declarations::integers::accepted_integer_declarations;
use gemm_test_support::declarations::long::long_declaration;
use gemm_test_support::declarations::outputs::accepted_with_outputs;
use gemm_test_support::declarations::packed::packed_declaration;
use gemm_test_support::declarations::portable::portable_declaration;
use gemm_test_support::devices::forced_arch;
use proptest::prelude::*;
use proptest::sample::select;
use rayon::prelude::*;

use crate::harness::{Subject, shape};

/// Without this, a suite that ignored `GEMM_ARCH` would pass.
#[test]
fn the_suite_loads_the_build_that_it_is_asked_for() {
    let under_test = forced_arch().unwrap_or("sm_90a");
    for (declaration, arch) in [
        ("precision: bf16", by_build("sm_90a", "sm_80")),
        ("precision: e4m3", under_test),
        ("precision: bf16, tile: 64x64x64", under_test),
        ("precision: bf16, arch: sm_80", "sm_80"),
    ] {
        assert_eq!(
            Subject::new(declaration).kernel.arch(),
            arch,
            "{declaration}"
        );
    }
}

#[test]
fn hopper_sweep() {
    declarations::sweep().par_bridge().for_each(|spec| {
        let subject = Subject::hopper(&spec.to_string());
        subject.verify(Case::new(shape(300, 264, 700)));
        subject.run(Case::new(subject.busy_shape(136)).data(Data::Integers));
    });
}

#[test]
fn every_precision_in_every_layout() {
    let mut declarations = Vec::new();
    for input in ["f16", "bf16"] {
        for out in ["f16", "bf16", "f32"] {
            for layout in ["row * col", "row * row", "col * col", "col * row"] {
                declarations.push(format!("precision: {input} -> {out}, layout: {layout}"));
            }
        }
    }
    declarations.par_iter().for_each(|declaration| {
        Subject::new(declaration).verify(Case::new(shape(267, 328, 203)));
    });
}

#[test]
fn hopper_loads_that_a_cluster_cannot_share_evenly() {
    ["64x8x16", "64x40x64", "192x208x48"]
        .par_iter()
        .for_each(|tile| {
            for cluster in ["3x1", "2x3", "4x4"] {
                let declaration =
                    format!("precision: bf16, tile: {tile}, cluster: {cluster}, stages: 2");
                Subject::hopper(&declaration).verify(Case::new(shape(330, 232, 150)));
            }
        });
}

/// Declarations whose keys suit the build under test, and whose narrower input has one of `bytes`.
fn random_declarations(bytes: impl RangeBounds<u32>) -> Vec<Spec> {
    let mut specs = match forced_arch() {
        Some(arch) => declarations::accepted(portable_declaration(arch), 96),
        None if bytes.contains(&4) => declarations::accepted(long_declaration(), 32),
        None => declarations::accepted_declarations(64),
    };
    specs.retain(|spec| {
        let gemm_dsl::Precision { a, b, .. } = spec.declared().precision;
        bytes.contains(&a.bytes().min(b.bytes()))
    });
    assert!(!specs.is_empty());
    specs
}

#[test]
fn random_declarations_on_random_cases() {
    verify_random_cases(&random_declarations(2..=2), 3);
}

#[test]
fn random_narrow_declarations_on_random_cases() {
    verify_random_cases(&random_declarations(..2), 3);
}

#[test]
fn random_integer_declarations_on_random_cases() {
    verify_random_cases(&accepted_integer_declarations(forced_arch(), 40), 1);
}

#[test]
fn random_long_declarations_on_random_cases() {
    verify_random_cases(&random_declarations(4..), 1);
}

#[test]
fn random_epilogues_and_batches_on_random_cases() {
    let specs = match forced_arch() {
        Some(arch) => accepted_fused(portable_declaration(arch), 80),
        None => [
            accepted_fused_declarations(64),
            accepted_fused(long_declaration(), 24),
        ]
        .concat(),
    };
    verify_random_cases(&specs, 1);
}

#[test]
fn random_packed_weights_on_random_cases() {
    let declarations = || packed_declaration(forced_arch());
    let specs = [
        declarations::accepted(declarations(), 20),
        accepted_fused(declarations(), 20),
    ];
    verify_random_cases(&specs.concat(), 1);
}

#[test]
fn random_outputs_on_random_cases() {
    let stored = match forced_arch() {
        Some(arch) => portable_declaration(arch).boxed(),
        None => prop_oneof![4 => declarations::declaration(), 1 => long_declaration()].boxed(),
    };
    let all = prop_oneof![5 => stored, 1 => packed_declaration(forced_arch())];
    verify_random_cases(&accepted_with_outputs(all, 48), 1);
}

fn scale_placement() -> impl Strategy<Value = ScalePlacement> {
    let major = prop_oneof![Just(Major::Row), Just(Major::Col)];
    let slack = || prop_oneof![Just(0), 0..6_usize];
    (major, slack(), slack(), slack()).prop_map(|(major, offset, padding, gap)| ScalePlacement {
        major,
        offset,
        padding,
        gap,
    })
}

fn stacking() -> impl Strategy<Value = Stacking> {
    prop_oneof![
    2 => select(&[0, 16, 3][..]).prop_map(|gap| Stacking::Apart { gap }),
    1 => select(&[Stacking::Interleaved, Stacking::Shared, Stacking::Repeated][..]),
    ]
}

/// Whatever M is, some of these groups are empty, and the last end falls short of it or passes it.
const ODD_ENDS: &[&[i32]] = &[&[0, 1, 1, 66, 9, 131], &[7, -1, 200, 201]];

fn case(subject: &Subject) -> impl Strategy<Value = Case> {
    let slack =
        || (0..10_usize, 0..10_usize).prop_map(|(offset, padding)| Placement { offset, padding });
    let placement = || prop_oneof![Just(None), slack().prop_map(Some)];
    let declared = &subject.kernel.spec().plan().spec;
    let (longest, most_batches): (u32, u32) = match declared.batch {
        Batch::Single if declared.epilogue.is_none() => (600, 1),
        Batch::Single => (300, 1),
        Batch::Strided | Batch::GroupedK => (200, 3),
        Batch::Grouped => (270, 5),
    };
    let side = move || prop_oneof![1..20_u32, 1..longest];
    let vectors = select(&[Vectors::Contiguous, Vectors::Strided, Vectors::Table][..]);
    let ends = proptest::option::of(select(ODD_ENDS))
        .prop_map(|ends| ends.filter(|_| declared.batch.has_groups()));
    let parts = (
        (
            side(),
            side(),
            prop_oneof![side(), longest..longest * 10 / 3],
        ),
        [placement(), placement(), placement(), placement()],
        any::<u64>(),
        [scale_placement(), scale_placement()],
        (
            1..=most_batches,
            Argument::ALL.map(|_| stacking()),
            vectors,
            ends,
        ),
    );
    parts.prop_map(
        |((m, n, k), placements, seed, [scale_a, scale_b], (batches, stackings, vectors, ends))| {
            let mut case = Case::new(subject.whole_bytes(shape(m, n, k)))
                .seed(seed)
                .act_order(
                    [ActOrder::None, ActOrder::Shared, ActOrder::PerBatch][seed as usize % 3],
                )
                .gather(Gather {
                    source_rows: Some((seed >> 8) as u32 % (2 * m)),
                    ..Gather::default()
                })
                .scale_a(scale_a)
                .scale_b(scale_b)
                .scale_out(scale_a)
                .batches(batches)
                .vectors(vectors);
            case = ends.map_or(case, |ends| case.group_ends(ends));
            for (place, placement) in [Case::a, Case::b, Case::out, Case::inputs]
                .into_iter()
                .zip(placements)
            {
                case = placement.map_or(case, |placement| place(case, placement));
            }
            let stackings = Argument::ALL.into_iter().zip(stackings);
            stackings.fold(case, |case, (argument, stacking)| {
                case.stack(argument, stacking)
            })
        },
    )
}

fn verify_random_cases(specs: &[Spec], count: u64) {
    let count = declarations::setting("GEMM_CASES", count) as usize;
    specs.par_iter().enumerate().for_each(|(index, spec)| {
        let subject = Subject::of(spec);
        let cases = declarations::sample(&(case(&subject), any::<u64>()), index as u64, count);
        (cases.into_par_iter()).for_each(|(case, schedule)| {
            let subject = subject.reseeded(schedule);
            subject.verify(case);
            if spec
                .signature()
                .iter()
                .any(|it| it.is_output() && it.name != "out")
            {
                subject.run_edited(case.data(Data::Integers), Inputs::add_extremes);
            }
        });
    });
}
