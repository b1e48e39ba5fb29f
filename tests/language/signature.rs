//! The arguments that a declaration takes.

use gemm_dsl::Shape;
use gemm_dsl::signature::{Access, Role};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

const EXPERTS: &str = "precision: bf16 * e2m1, scaling: none * nvfp4, batch: grouped, \
    epilogue: |[g, u], bias @ [x, y]: per_col<f16>, alpha: scalar, r: per_row<f32>, out| \
    (g + x) * (u + y) * alpha * r + out";

#[test]
fn each_argument_has_its_type_its_size_and_a_description() {
    let spec: Spec = EXPERTS.parse().unwrap();
    let shape = Shape { m: 5, n: 6, k: 40 };
    let lines = spec.signature().iter().map(|arg| {
        let size = arg.size(shape, 3);
        format!("{} {} {size:?} {arg}", arg.name, arg.dtype)
    });
    let expected = [
        "a bf16 [5, 40] The left operand: M rows and K columns, sorted by expert.",
        "b e2m1 [40, 6] The right operand: K rows and N columns for each expert.",
        "scale_b e4m3 [6, 3] The scales of `b`: N rows and ⌈K / 16⌉ columns for each expert.",
        "global_scale_b f32 [1, 1] A scale that multiplies all of `b`: one value for each expert.",
        "group_ends i32 [3, 1] The index before which each group ends: one value for each expert.",
        "bias f16 [6, 1] An input of the epilogue: a vector of N values for each expert.",
        "alpha f32 [1, 1] An input of the epilogue: one value.",
        "r f32 [5, 1] An input of the epilogue: a vector of M values, sorted by expert.",
        "out bf16 [5, 3] The result: M rows and ⌈N / 2⌉ columns, sorted by expert.",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
}

#[test]
fn the_output_is_read_only_if_the_epilogue_takes_it() {
    for (text, access) in [
        ("precision: f16", Access::Write),
        (EXPERTS, Access::ReadWrite),
    ] {
        let spec: Spec = text.parse().unwrap();
        assert_eq!(
            spec.signature().with_role(Role::Out).unwrap().access,
            access
        );
    }
}
