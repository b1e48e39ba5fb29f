//! The operations that need the most registers, or a subroutine, in the kernels that have least room.

use gemm_runtime::Spec;

use crate::assembler::complaints;

#[test]
fn every_operation_assembles_cleanly_beside_wgmma() {
    let bodies = [
        "acc / x",
        "sqrt(acc) + recip(x)",
        "acc % x",
        "gelu(acc + x)",
        "sin(acc) * cos(x) + ln(acc) * tanh(x) - rsqrt(exp(acc)).copysign(gelu_tanh(x))",
    ];
    for body in bodies {
        for kernel in [
            "bf16, tile: 128x256x64",
            "e4m3, scaling: block_1x128_128x128, tile: 128x128x128",
        ] {
            let text = format!(
                "precision: {kernel}, reduction: none, epilogue: |acc, x: per_col<f32>| {body}"
            );
            let modules = text.parse::<Spec>().unwrap().modules().unwrap();
            assert_eq!(
                complaints(modules[0].arch(), modules[0].ptx()),
                [""; 0],
                "{text}"
            );
        }
    }
}
