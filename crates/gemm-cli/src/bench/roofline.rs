//! Whether a product is bound by memory, and by how many bytes.

use gemm_dsl::signature::{Arg, Axis, Dim, Role, Storage};
use gemm_dsl::target::Machine;
use gemm_dsl::{Arch, PackedMatrix, Shape};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use crate::cuda::Capability;
use crate::footprint::{value_bytes, values};
use crate::size::Problem;

pub fn flops(problem: Problem) -> f64 {
    2.0 * problem.multiplications()
}

/// The bytes of the operands and scales that a launch reads, as they are stored or packed.
pub fn input_bytes(spec: &Spec, problem: Problem) -> f64 {
    let is_counted =
        |arg: &Arg| !arg.is_output() && !matches!(arg.role, Role::Input(_) | Role::GroupEnds);
    stored_bytes(spec, problem, is_counted)
}

/// The bytes that a launch must move: its operands, their scales and its output.
pub fn moved_bytes(spec: &Spec, problem: Problem) -> f64 {
    input_bytes(spec, problem) + stored_bytes(spec, problem, Arg::is_output)
}

/// A launch touches nothing of an empty expert.
fn stored_bytes(spec: &Spec, problem: Problem, is_counted: fn(&Arg) -> bool) -> f64 {
    let m = f64::from(problem.shape.m);
    // A row that is gathered several times need be read only once.
    let distinct = problem
        .source_rows
        .map_or(1.0, |rows| (f64::from(rows) / m).min(1.0));
    let of_batch = |shape: Shape| {
        let args = spec.signature().iter().filter(|arg| is_counted(arg));
        let bytes = |arg: &Arg| match (arg.storage, spec.plan().packed_format()) {
            (Storage::Packed, Some(format)) => {
                let allocated =
                    |batches| PackedMatrix::new(format, [batches, shape.n, shape.k], 0).bytes();
                (allocated(1) - allocated(0)) as f64
            }
            _ if matches!(arg.dims[0], Dim::Blocks(Axis::R, _)) => {
                distinct * values(arg, shape, 1) * value_bytes(arg.dtype)
            }
            _ => values(arg, shape, 1) * value_bytes(arg.dtype),
        };
        args.map(bytes).sum::<f64>()
    };
    problem.shapes().map(of_batch).sum()
}

/// Those bytes, if they are worth reporting: for groups,
/// where an H100 takes longer to move them than to multiply, and on a GPU whose peaks are not known.
pub fn limiting_bytes(spec: &Spec, build: Arch, gpu: Capability, problem: Problem) -> Option<f64> {
    let bytes = moved_bytes(spec, problem);
    let mut plans = spec.builds().plans.iter();
    let plan = plans.find(|plan| plan.arch == build).unwrap_or(spec.plan());
    let is_limiting =
        bytes / Machine::H100_BYTES_PER_US > flops(problem) / plan.h100_flops_per_us();
    (problem.is_grouped() || gpu != Capability::HOPPER || is_limiting).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::BatchOptions;

    #[test]
    fn bytes_are_counted_as_stored_and_only_where_they_limit() {
        let mxfp4_weights = "bf16 * e2m1 -> bf16, scaling: none * mx";
        for (precision, shape, bytes) in [
            ("bf16", "4096x4096x4096", None),
            ("bf16", "16x256x512", Some(16_384 + 262_144 + 8192)),
            (
                mxfp4_weights,
                "16x256x512",
                Some(16_384 + 65_536 + 4096 + 8192),
            ),
            (mxfp4_weights, "128x4096x4096", None),
            (
                "bf16 * q8_0",
                "16x256x512",
                Some(16_384 + 256 * 16 * 34 + 8192),
            ),
            (
                "bf16 * i4, scaling: none * row, batch: grouped",
                "20x256x512",
                Some(16_384 + 2 * (65_536 + 1024) + 8192),
            ),
            (
                "e4m3, scaling: block_1x128_128x128",
                "16x256x512",
                Some(8192 + 256 + 131_072 + 32 + 8192),
            ),
            ("e4m3", "200x4096x4096", Some(19_234_816)),
            ("e4m3, scaling: mxfp8", "200x4096x4096", None),
            ("tf32", "128x4096x4096", Some(71_303_168)),
            ("f32", "128x4096x4096", None),
            ("f64", "64x4096x4096", Some(138_412_032)),
            ("f64", "128x4096x4096", None),
            (
                "bf16, batch: strided",
                "16x256x512",
                Some(3 * (16_384 + 262_144 + 8192)),
            ),
            (
                "bf16, batch: grouped, epilogue: |[g, u]| g * u",
                "20x256x512",
                Some(16_384 + 2 * 262_144 + 4096),
            ),
        ] {
            let spec: Spec = format!("precision: {precision}").parse().unwrap();
            let options = BatchOptions {
                source_rows: None,
                batches: Some(3),
                groups: vec![5, 0, 11],
            };
            let problem = options.problem(spec.declared(), shape.parse().unwrap(), 0);
            let problem = problem.unwrap();
            let on = |gpu| limiting_bytes(&spec, Arch::Sm90a, gpu, problem);
            assert_eq!(
                on(Capability::HOPPER),
                bytes.map(f64::from),
                "{precision} at {shape}"
            );
            assert!(on(Capability::ADA).is_some());
        }
    }

    #[test]
    fn fp8_has_its_own_rate_only_on_its_own_tensor_cores() {
        let rate = |precision, build: Arch| {
            let spec: Spec = format!("precision: {precision}, arch: {build}")
                .parse()
                .unwrap();
            spec.plan().h100_flops_per_us()
        };
        assert_eq!(rate("e4m3", Arch::Sm80), rate("bf16", Arch::Sm80));
        assert_eq!(rate("e4m3", Arch::Sm89), 2.0 * rate("bf16", Arch::Sm80));
    }
}
