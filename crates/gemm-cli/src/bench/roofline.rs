//! Whether a product is bound by memory, and by how many bytes.

use gemm_check::{Side, Signature};
use gemm_dsl::hardware::Machine;
use gemm_runtime::Spec;

use crate::size::Problem;

pub fn flops(problem: Problem) -> f64 {
    2.0 * problem.multiplications()
}

/// The stored bytes of the operands and scales that a launch reads. It reads none of an empty expert.
pub fn input_bytes(signature: Signature, problem: Problem) -> f64 {
    let k = problem.shape.k;
    let operand_bytes = |side: Side, rows: u32| {
        let operand = signature.operand(side);
        let value_bytes = f64::from(operand.dtype.bytes()) / f64::from(operand.dtype.packing());
        let scales: f64 = operand.scale.grid(rows, k).map(f64::from).iter().product();
        let scale_bytes = operand.scale.dtype().map_or(0, |dtype| dtype.bytes());
        f64::from(rows) * f64::from(k) * value_bytes + scales * f64::from(scale_bytes)
    };
    let busy = problem.rows().into_iter().filter(|&rows| rows > 0);
    busy.map(|rows| operand_bytes(Side::A, rows) + operand_bytes(Side::B, problem.shape.n))
        .sum()
}

/// The bytes of the operands, their scales and the output, if they are worth reporting: for groups,
/// and where an H100 takes longer to move them than to multiply.
pub fn limiting_bytes(spec: &Spec, problem: Problem) -> Option<f64> {
    let (signature, columns) = (
        Signature::of(spec),
        spec.plan().spec.output_columns(problem.shape.n),
    );
    let out_bytes = problem.total_rows() * f64::from(columns) * f64::from(signature.out.bytes());
    let bytes = input_bytes(signature, problem) + out_bytes;
    let operands = Side::BOTH.map(|side| signature.operand(side));
    let uses_fp8_cores = (operands.iter()).all(|it| it.dtype.is_fp8() && !it.scale.is_micro());
    let rate = Machine::H100_FLOPS * if uses_fp8_cores { 2.0 } else { 1.0 };
    (problem.is_grouped() || bytes / Machine::H100_BYTES > flops(problem) / rate).then_some(bytes)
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
                "e4m3, scaling: block_1x128_128x128",
                "16x256x512",
                Some(8192 + 256 + 131_072 + 32 + 8192),
            ),
            ("e4m3", "200x4096x4096", Some(19_234_816)),
            ("e4m3, scaling: mxfp8", "200x4096x4096", None),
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
                batches: Some(3),
                groups: vec![5, 0, 11],
            };
            let problem = options.problem(&spec.plan().spec, shape.parse().unwrap(), 0);
            assert_eq!(
                limiting_bytes(&spec, problem.unwrap()),
                bytes.map(f64::from),
                "{precision} at {shape}"
            );
        }
    }
}
