//! Stated tiles, clusters and reductions, the layouts of `a`, and epilogues. Each also runs under act-order.

use gemm_check::{ActOrder, Cpu, Data, Inputs, Placement, Trial};
use gemm_runtime::Kernel;
use gemm_runtime::inject::{Program, ValueType};
use gemm_runtime::tools::SpecExt;
use gemm_test_support::builds::by_build;

use super::{FEW, FOLDED, PROMOTED, case, in_each_order, verify_kernels};
use crate::harness::{Subject, device, shape};
use crate::routes::closures::{EVERY_INPUT, GATED};
use crate::routes::{
    EVERY_REDUCTION, cross, for_each, on_hopper, spec, with_each_closure, with_each_reduction,
};

/// A tall tile, and one whose warps share each K block.
fn tiles() -> [&'static str; 2] {
    [
        by_build("tile: 72x128x128", "tile: 40x96x128"),
        by_build("tile: 16x64x512", "tile: 16x32x512"),
    ]
}

/// Several tiles along each side, none of which is whole at the end.
fn verify_ragged(subject: &Subject) {
    let tile = subject.kernel.spec().declared().tile.unwrap();
    let case = case(subject, tile.m + 5, tile.n + 22, 2 * tile.k.max(256) + 70);
    subject.run(case);
    for case in in_each_order(subject, case) {
        subject.verify_exactly(case.data(Data::Integers));
    }
}

#[test]
fn every_reduction() {
    let recipes = cross(&[FOLDED, PROMOTED], ", ", &tiles());
    for_each(
        &with_each_reduction(&recipes, &EVERY_REDUCTION),
        verify_ragged,
    );
}

#[test]
fn stated_tiles_and_stages() {
    let hopper = [
        "8x64x1024",
        "24x192x256, stages: 2",
        "160x64x128",
        "136x128x128, stages: 3",
        "64x256x128",
        "40x128x384",
    ];
    let portable = [
        "8x16x1024",
        "8x48x256, stages: 2",
        "64x16x128",
        "56x128x128, stages: 3",
        "24x256x128",
        "8x80x384",
    ];
    let recipes = [
        "bf16 * q5_k -> f32, reduction: none",
        "f16 * i4, scaling: none * group_32, reduction: none",
    ];
    for_each(
        &cross(&recipes, ", tile: ", &by_build(hopper, portable)),
        verify_ragged,
    );
}

#[test]
fn hopper_clusters_share_their_loads() {
    let clusters = [
        "tile: 64x128x128, cluster: 2x1, reduction: none",
        "tile: 64x64x128, cluster: 1x2, reduction: stream_k",
        "tile: 24x64x256, cluster: 3x2, reduction: none",
        "tile: 16x64x256, cluster: 2x2x2",
    ];
    for_each(
        &on_hopper(&cross(&[FOLDED, PROMOTED], ", ", &clusters)),
        verify_ragged,
    );
}

#[test]
fn a_may_be_column_major_or_unaligned() {
    let recipes = cross(&[FOLDED, PROMOTED], ", layout: ", &["col * packed"]);
    for_each(&recipes, |subject| {
        verify_kernels(subject, case(subject, 37, 40, 330), FEW);
        let unaligned = Placement {
            offset: 1,
            padding: 2,
        };
        for case in in_each_order(subject, case(subject, 37, 40, 330).a(unaligned)) {
            subject.verify(case);
        }
    });
}

#[test]
fn epilogues_with_every_input_and_gated_pairs() {
    let recipes = [
        "bf16 * u4, scaling: none * group_64<bf16>, reduction: none",
        "f16 * i8 -> e4m3, scaling: none * row, reduction: stream_k",
        "e4m3 * i4 -> f32, scaling: row * group_128, reduction: two_phase(2)",
    ];
    let recipes = with_each_closure(&cross(&recipes, ", ", &tiles()), &[EVERY_INPUT, GATED]);
    for_each(&recipes, verify_ragged);
}

#[test]
fn lanes_trade_gated_pairs_in_registers() {
    let recipes = [
        "bf16 * u4, scaling: none * group_64<bf16>, tile: 128x256x128, reduction: none",
        "f16 * i8 -> f32, scaling: none * row, tile: 64x128x128, reduction: stream_k",
        "e4m3 * i4, scaling: row * group_128, tile: 64x192x128, cluster: 2x1, reduction: none",
    ];
    let vectors = "|[gate, up], bias @ [bg, bu]: per_col<bf16>, row: per_row<f16>, \
        col: per_col<f32>| row * (gate + bg) - col * (up + bu)";
    let matrices = [
        "|[gate, up], x @ [xg, xu]: matrix<f16>| gate * xg - (up + xu)",
        "|[gate, up], out| gate - 2.0 * up + out",
    ];
    let odd_height = "bf16 * q8_0, tile: 72x128x128, reduction: none";
    let recipes = [
        with_each_closure(&[&recipes[..], &[odd_height]].concat(), &[vectors]),
        with_each_closure(&recipes[1..], &matrices),
    ];
    for_each(&on_hopper(&recipes.concat()), |subject| {
        let ptx = subject.kernel.spec().ptx().unwrap();
        assert!(ptx.contains("bulk_group"), "it should store by TMA");
        verify_ragged(subject);
    });
}

#[test]
fn each_expert_runs_its_own_injected_program() {
    let programs = ["x0 x2 add x1 sub", "x2 x1 x0 fma"].map(|it| it.parse::<Program>().unwrap());
    let closure = "|[gate, up], x: matrix<f16>| injected(2)";
    let spec = spec(&format!("{FOLDED}, batch: grouped, epilogue: {closure}"));
    let device = device();
    let kernel = Kernel::load_lazy_with_programs(&device, &spec, &programs).unwrap();
    let case = gemm_check::Case::new(shape(40, 74, 266)).group_ends(&[3, 20, 20, 38]);
    let case = case.data(Data::Integers).act_order(ActOrder::PerBatch);
    let mut inputs = Inputs::of(&spec, &case).unwrap();
    let expressions = programs.iter().map(|it| it.expression(&[ValueType::F32]));
    inputs.epilogue.as_mut().unwrap().programs = expressions.collect();
    let outcome = Trial::of(&device, inputs).unwrap().check(&kernel, &Cpu);
    assert_eq!(outcome.unwrap().exact, 38 * 37);
}
