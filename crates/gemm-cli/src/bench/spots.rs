//! A few elements of a product, to show that a peer's graph computes it, and not one with a transposed,
//! shifted or wrongly scaled operand.

use anyhow::{Result, ensure};
use gemm_check::{Accumulate, DType, Inputs, Position, Product, Signature};
use rayon::prelude::*;

const SPOTS: usize = 32;

/// An element of the output, and the values that pass for it.
pub struct Spot {
    at: Position,
    /// Where it lies in the output's memory.
    pub index: usize,
    expected: f64,
    tolerance: f64,
}

impl Spot {
    /// Spots in every part of the output, as it would be with no epilogue.
    pub fn spread(inputs: &Inputs, signature: Signature, k: u32) -> Result<Vec<Self>> {
        let products = inputs.products()?;
        let (largest, rounding) = match signature.out {
            DType::E4m3 => (448.0, 1.0 / 16.0),
            DType::E5m2 => (57344.0, 1.0 / 8.0),
            _ => (f64::INFINITY, 0.0),
        };
        // Loose, because cuBLASLt may add split sums in the output's type. A wrong product is off
        // by about the root of the sum of the terms' squares.
        let noise = match signature.accumulate {
            Accumulate::Precise => 1.0 / 16.0,
            Accumulate::Fast => 1.0 / 4.0,
        };
        let spot = |at: Position| {
            let Product { a, b, .. } = &products[at.batch];
            let terms = (0..k as usize).map(|i| a.get(at.row, i) * b.get(i, at.col));
            let (sum, squares) = terms.fold((0.0, 0.0), |(sum, squares): (f64, f64), term| {
                (sum + term, squares + term * term)
            });
            let expected = sum.clamp(-largest, largest);
            // Near zero, an FP8 output's steps stop shrinking.
            let output_error = rounding * expected.abs().max(1.0 / 64.0);
            let tolerance = noise * squares.sqrt() + expected.abs() / 64.0 + output_error;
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

#[cfg(test)]
mod tests {
    use gemm_check::{Case, Scalar, Shape};
    use gemm_runtime::{F8E4M3, F8E5M2, bf16};

    use super::*;

    const SHAPE: Shape = Shape {
        m: 200,
        n: 264,
        k: 640,
    };

    /// Whether the spots of `precision` pass the product of its inputs, after `tamper`, as `T`.
    fn passes<T: Scalar>(precision: &str, tamper: impl Fn(&mut Inputs)) -> bool {
        let signature = Signature::of(&format!("precision: {precision}").parse().unwrap());
        let mut inputs = Inputs::generate(signature, &Case::new(SHAPE)).unwrap();
        let spots = Spot::spread(&inputs, signature, SHAPE.k).unwrap();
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
