//! The kernels in which two consumers take whole tiles in turn.

use gemm_check::{Case, Data, Placement};
use gemm_dsl::ModulePlan;
use gemm_runtime::tools::KernelExt;
use rayon::prelude::*;

use crate::harness::{Subject, shape};
use crate::routes::closures::{BIAS, RESIDUAL};

const GELU: &str = "|acc, bias: per_col<bf16>| gelu(acc + bias)";
const SWIGLU: &str = "|[gate, up]| silu(gate) * up";

fn is_ping_pong(kernel: &ModulePlan) -> bool {
    kernel.name().ends_with("_ping_pong")
}

/// Checks each of a declaration's kernels in ping-pong, which must number `count`.
fn verify_each(declaration: &str, count: usize, cases: impl Fn(&Subject) -> Vec<Case>) {
    let subject = Subject::hopper(&format!("precision: {declaration}"));
    let kernels = &subject.kernel.plan().kernels;
    for case in cases(&subject) {
        let mut choices = subject.kernel.choices(case.size());
        choices.retain(|it| is_ping_pong(&kernels[it.kernel()]));
        assert_eq!(choices.len(), count, "{declaration}");
        subject.run_choices(case, &choices);
    }
}

/// Several tiles for each consumer, with ragged edges.
fn busy(subject: &Subject, k: u32) -> Case {
    Case::new(subject.busy_shape(k)).data(Data::Integers)
}

#[test]
fn every_kernel_of_auto_on_hopper() {
    let declarations = [
        (format!("bf16, epilogue: {GELU}"), 4),
        (
            format!("f16 -> f32, layout: col * row, epilogue: {SWIGLU}"),
            4,
        ),
        (
            format!("e4m3 -> e4m3, scaling: rowwise, accumulate: fast, epilogue: {BIAS}"),
            2,
        ),
        (format!("i8, scaling: rowwise, epilogue: {SWIGLU}"), 4),
    ];
    declarations.par_iter().for_each(|(declaration, count)| {
        verify_each(declaration, *count, |subject| vec![busy(subject, 144)]);
    });
}

/// A consumer passes over the other's stages, which may be none, or go round the pipeline several times.
#[test]
fn any_count_of_k_blocks_and_of_tiles_on_hopper() {
    ["2x1, stages: 3", "1x1, stages: 2"]
        .par_iter()
        .for_each(|keys| {
            let declaration = format!("bf16, tile: 128x128x16, cluster: {keys}, epilogue: {BIAS}");
            verify_each(&declaration, 1, |subject| {
                let busy = [0, 1, 32, 48, 110].map(|k| busy(subject, k));
                let few = [(1, 8), (130, 128), (520, 128)].map(|(m, n)| Case::new(shape(m, n, 70)));
                busy.into_iter().chain(few).collect()
            });
        });
}

#[test]
fn matrices_at_any_alignment_on_hopper() {
    let in_place = "|acc, out| acc + 0.5 * out";
    let split = "|[gate, up], x @ [xg, xu]: matrix<f16>| (gate + xg) * xu - up";
    let two = "|acc, x: matrix<f32>, y: matrix<e4m3>| acc * y + x";
    let declarations = [
        ("128x128x64", RESIDUAL),
        ("64x256x64", in_place),
        ("128x128x64", split),
        ("128x144x64", RESIDUAL),
        ("64x256x64", two),
    ];
    declarations.par_iter().for_each(|(tile, closure)| {
        verify_each(
            &format!("bf16, tile: {tile}, epilogue: {closure}"),
            1,
            |subject| {
                // The last vector of each row is cut short in the second.
                let ragged = Case::new(shape(300, 268, 40)).data(Data::Integers);
                let placed = [(0, 4), (1, 0)].map(|(offset, padding)| {
                    let placement = Placement { offset, padding };
                    ragged.inputs(placement).out(placement)
                });
                // Half of a matrix may move on to registers after no K block, or amid several.
                let depths = [0, 300].map(|k| Case::new(shape(140, 264, k)).data(Data::Integers));
                placed
                    .into_iter()
                    .chain(depths)
                    .chain([busy(subject, 16)])
                    .collect()
            },
        );
    });
}

#[test]
fn batches_and_groups_on_hopper() {
    let declarations = [
        (format!("batch: strided, epilogue: {RESIDUAL}"), 2),
        ("batch: grouped".to_owned(), 3),
        (format!("batch: grouped, epilogue: {RESIDUAL}"), 1),
        (format!("batch: grouped, gather: a, epilogue: {SWIGLU}"), 3),
        ("batch: grouped_k, layout: col * row".to_owned(), 4),
    ];
    declarations.par_iter().for_each(|(keys, count)| {
        verify_each(&format!("bf16, {keys}"), *count, |_| {
            let case = match keys.contains("grouped_k") {
                true => Case::new(shape(200, 264, 600)).group_ends(&[70, 70, 500, 501, 590]),
                false if keys.contains("grouped") => {
                    Case::new(shape(900, 520, 72)).group_ends(&[70, 70, 500, 501, 890])
                }
                false => Case::new(shape(200, 264, 72)).batches(5),
            };
            vec![case.data(Data::Integers)]
        });
    });
}

#[test]
fn further_outputs_and_pairs_at_a_distance_on_hopper() {
    let declarations = [
        (
            "bf16, epilogue: |acc, x: matrix<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| \
             { let y = acc + x; *h = y; *squares = y * y; 0.5 * y }",
            2,
        ),
        (
            "bf16, epilogue: |acc, total: &mut row_logsumexp| { *total = acc; }",
            2,
        ),
        (
            "bf16, pair_distance: 64, epilogue: |[x, y]| [x - y, x + y]",
            2,
        ),
        (
            "bf16 -> e4m3, scaling: none -> block_1x128, epilogue: |[x, y]| x * y",
            1,
        ),
    ];
    declarations.par_iter().for_each(|&(declaration, count)| {
        verify_each(declaration, count, |subject| {
            let mut shape = subject.busy_shape(24);
            shape.n = shape.n.next_multiple_of(128);
            vec![Case::new(shape).data(Data::Integers)]
        });
    });
}

#[test]
fn their_bits_are_those_of_the_other_kernels_on_hopper() {
    let subject = Subject::hopper(&format!(
        "precision: bf16 -> f32, tile: 128x192x64, reduction: none, epilogue: {GELU}"
    ));
    assert!(subject.kernel.plan().kernels.iter().any(is_ping_pong));
    let hashes = subject.run_every_choice(Case::new(shape(300, 400, 200)));
    assert!(hashes.len() > 1 && hashes.iter().all(|&hash| hash == hashes[0]));
}
