//! Injected programs compose with gated pairs, scales, groups and reductions.

use gemm_check::{Case, Cpu, Data, Inputs, Trial};
use gemm_runtime::Kernel;
use gemm_runtime::inject::{Program, ValueType};
use rayon::prelude::*;

use crate::harness::{device, shape};
use crate::routes::{spec, with_each_closure, with_each_reduction, with_each_tile};

#[test]
fn each_expert_runs_its_own_program() {
    let texts = [
        "x0 x2 add x1 x3 sub mul",
        "x4 x1 x0 fma",
        "x1 x4 add x2 tanh mul",
    ];
    let programs = texts.map(|text| text.parse::<Program>().unwrap());
    let closure = "|[gate, up], bias @ [bg, bu]: per_col<bf16>, x: matrix<f16>| injected(3)";
    let recipes = [
        "bf16 -> f32, batch: grouped",
        "e4m3, scaling: block_1x128_128x128, batch: grouped",
        "i8, scaling: rowwise, batch: grouped",
    ];
    let recipes = with_each_tile(&with_each_reduction(
        &recipes,
        &["none", "cluster(2)", "two_phase(2)"],
    ));
    with_each_closure(&recipes, &[closure])
        .par_iter()
        .for_each(|recipe| {
            let (device, spec) = (device(), spec(recipe));
            let kernel = Kernel::load_lazy_with_programs(&device, &spec, &programs).unwrap();
            let case = Case::new(shape(40, 74, 266)).group_ends(&[3, 20, 21, 21, 38]);
            let mut inputs = Inputs::of(&spec, &case.data(Data::Integers)).unwrap();
            let expressions = programs.iter().map(|it| it.expression(&[ValueType::F32]));
            inputs.epilogue.as_mut().unwrap().programs = expressions.collect();
            let verdict = Trial::of(&device, inputs).unwrap().check(&kernel, &Cpu);
            let outcome = verdict.unwrap_or_else(|error| panic!("{recipe}: {error}"));
            assert_eq!([outcome.elements, outcome.unbounded], [38 * 37, 0]);
        });
}
