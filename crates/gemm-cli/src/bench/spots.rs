//! A few elements of a product, to show that a peer's graph computes it, and not one with a transposed,
//! shifted or wrongly scaled operand.

use anyhow::{Result, ensure};
use gemm_check::{Accumulate, DType, Inputs, Position, Product};
use gemm_dsl::Spec;
use rayon::prelude::*;

const SPOTS: usize = 32;

/// An element of the output, and the values that pass for it.
pub struct SpotCheck {
    at: Position,
    /// Where it lies in the output's memory.
    pub index: usize,
    expected: f64,
    tolerance: f64,
}

impl SpotCheck {
    /// Elements in every part of the output, as it would be with no epilogue.
    pub fn spread(inputs: &Inputs, spec: &Spec, k: u32) -> Result<Vec<Self>> {
        let products = inputs.products()?;
        let (largest, rounding) = match spec.precision.out {
            DType::E4m3 => (448.0, 1.0 / 16.0),
            DType::E5m2 => (57344.0, 1.0 / 8.0),
            _ => (f64::INFINITY, 0.0),
        };
        let noise = noise(spec, k);
        let spot = |at: Position| {
            let Product { a, b, .. } = &products[at.batch];
            let terms = (0..a.cols()).map(|i| a.get(at.row, i) * b.get(i, at.col));
            let (sum, squares) = terms.fold((0.0, 0.0), |(sum, squares): (f64, f64), term| {
                (sum + term, squares + term * term)
            });
            let expected = sum.clamp(-largest, largest);
            // Near zero, an FP8 output's steps stop shrinking.
            let output_error = rounding * expected.abs().max(1.0 / 64.0);
            let tolerance =
                noise * squares.sqrt() + noise.min(1.0 / 64.0) * expected.abs() + output_error;
            Self {
                at,
                index: inputs.out_index(at),
                expected,
                tolerance,
            }
        };
        Ok(inputs.sample(SPOTS)?.into_par_iter().map(spot).collect())
    }

    pub fn check(&self, got: f64) -> Result<()> {
        let Self {
            at: Position { batch, row, col },
            expected,
            tolerance,
            ..
        } = self;
        ensure!(
            (got - expected).abs() <= *tolerance,
            "its graph gave {got} at row {row}, column {col} of batch {batch}, where the product is {expected}"
        );
        Ok(())
    }
}

/// What a sum may be off by, as a share of the root of the sum of its terms' squares. A wrong product
/// is off by about the whole of that.
fn noise(spec: &Spec, k: u32) -> f64 {
    let roundings = 16.0 * (f64::from(k) + 16.0).sqrt();
    match (spec.precision.a, spec.accumulate) {
        // Tight, so that a peer which multiplies in less precision fails.
        (DType::F32, _) if !spec.precision.is_tf32() => roundings * f64::from(f32::EPSILON),
        (DType::F64, _) => roundings * f64::EPSILON,
        // Loose, because cuBLASLt may add split sums in the output's type.
        (_, Accumulate::Precise) => 1.0 / 16.0,
        (_, Accumulate::Fast) => 1.0 / 4.0,
    }
}

#[cfg(test)]
mod tests {
    use gemm_check::{Case, Scalar, Shape};
    use gemm_runtime::tools::SpecExt;
    use gemm_runtime::{F8E4M3, F8E5M2, bf16, f16};

    use super::*;

    const SHAPE: Shape = Shape {
        m: 200,
        n: 264,
        k: 640,
    };

    /// Whether the spots of `precision` pass the product of its inputs, after `tamper`, as `T`.
    fn passes<T: Scalar>(precision: &str, tamper: impl Fn(&mut Inputs)) -> bool {
        let spec = format!("precision: {precision}").parse().unwrap();
        let mut inputs = Inputs::of(&spec, &Case::new(SHAPE)).unwrap();
        let spots = SpotCheck::spread(&inputs, spec.declared(), SHAPE.k).unwrap();
        tamper(&mut inputs);
        let (a, b) = (inputs.a.matrix().unwrap(), inputs.b.matrix().unwrap());
        spots.iter().all(|spot| {
            let terms =
                (0..SHAPE.k as usize).map(|i| a.get(spot.at.row, i) * b.get(i, spot.at.col));
            let got = T::narrow(terms.sum::<f64>() as f32);
            spot.check(got.widen()).is_ok()
        })
    }

    #[test]
    fn a_rounded_product_passes() {
        assert!(passes::<bf16>("e2m1, scaling: nvfp4", |_| {}));
        assert!(passes::<F8E4M3>("e4m3 -> e4m3, scaling: rowwise", |_| {}));
        assert!(passes::<F8E5M2>("e5m2 -> e5m2", |_| {}));
    }

    #[test]
    fn f32_and_f64_pass_plain_sums_and_fail_narrower_products() {
        let passes = |precision: &str, add: fn(f64, [f64; 2]) -> f64| {
            let spec = format!("precision: {precision}").parse().unwrap();
            let shape = Shape {
                k: 4096,
                m: 9,
                n: 9,
            };
            let inputs = Inputs::of(&spec, &Case::new(shape)).unwrap();
            let (a, b) = (inputs.a.matrix().unwrap(), inputs.b.matrix().unwrap());
            let spots = SpotCheck::spread(&inputs, spec.declared(), shape.k).unwrap();
            spots.iter().all(|spot| {
                let terms =
                    (0..shape.k as usize).map(|i| [a.get(spot.at.row, i), b.get(i, spot.at.col)]);
                spot.check(terms.rev().fold(0.0, add)).is_ok()
            })
        };
        let in_f64 = |sum, [a, b]: [f64; 2]| a.mul_add(b, sum);
        let in_f32 = |sum, [a, b]: [f64; 2]| (a as f32).mul_add(b as f32, sum as f32).into();
        // f16 has the fraction of tf32.
        let in_tf32 = |sum, term: [f64; 2]| {
            sum + term
                .map(|it| f16::from_f64(it).to_f64())
                .iter()
                .product::<f64>()
        };
        assert!(passes("f64", in_f64) && passes("f32", in_f32) && passes("tf32", in_tf32));
        assert!(!passes("f64", in_f32) && !passes("f32", in_tf32));
    }

    #[test]
    fn scales_that_are_read_in_the_wrong_order_fail() {
        let transpose = |inputs: &mut Inputs| {
            let grid = &mut inputs.b.scales.as_mut().unwrap().grid;
            grid.order = gemm_check::Order::Strided([1, grid.rows]);
        };
        for scaling in ["block_1x128_128x128", "block_1x128_1x128, accumulate: fast"] {
            assert!(!passes::<bf16>(
                &format!("e4m3, scaling: {scaling}"),
                transpose
            ));
        }
    }
}
