//! Integers that are too long for the next narrower type, so that a kernel which passes through it
//! is not exact.
//!
//! Two of them would not multiply exactly, so `a` and `b` have theirs at different places along K.

use gemm_dsl::{DType, Side, Spec};

use super::recipe::largest_integer;
use crate::memory::HostMemory;
use crate::memory::format::Format;
use crate::memory::frame::Frame;

/// Which of a product's small integers are lengthened, and by how much.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LongIntegers {
    base: f64,
    /// Each operand has one in this many along K. It is odd, so that they visit every lane.
    period: usize,
}

impl LongIntegers {
    /// What is added to a magnitude. An output narrower than f32 would round the difference away.
    pub fn base(spec: &Spec) -> Option<f64> {
        let narrower = match spec.precision.a {
            _ if !matches!(spec.precision.out, DType::F32 | DType::F64) => return None,
            DType::F32 if spec.precision.is_tf32() => DType::Bf16,
            DType::F32 => DType::Tf32,
            DType::F64 => DType::F32,
            _ => return None,
        };
        Some(2.0 * Format::of(narrower).exact_integers())
    }

    /// As many as leave the sums exact in any order.
    pub fn new(spec: &Spec, k: u32) -> Option<Self> {
        let base = Self::base(spec)?;
        let (largest, k) = (f64::from(largest_integer(spec, k)), f64::from(k));
        let room =
            Format::of(spec.precision.accumulator_type()).exact_integers() - k * largest * largest;
        let pairs = (room / (2.0 * base * largest)).floor();
        (pairs >= 1.0).then(|| Self {
            base,
            period: ((k / pairs).ceil() as usize).max(3) | 1,
        })
    }

    pub fn lengthen(self, memory: &mut HostMemory, frame: Frame, side: Side) {
        if frame.is_empty() {
            return;
        }
        for batch in frame.batches.distinct() {
            let frame = side.of([frame, frame.t()]).batch(batch);
            for row in 0..frame.rows {
                for k in (side.of([0, 1])..frame.cols).step_by(self.period) {
                    let index = frame.index(row, k);
                    let value = memory.get(index);
                    memory.set(index, value + self.base.copysign(value));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gemm_dsl::Shape;
    use gemm_runtime::tools::SpecExt;

    use super::*;
    use crate::{Case, Data, Inputs};

    #[test]
    fn sums_are_exact_in_any_order_and_each_operand_needs_its_type() {
        for (precision, own, narrower) in [
            ("tf32", DType::Tf32, DType::Bf16),
            ("f32", DType::F32, DType::Tf32),
            ("f64", DType::F64, DType::F32),
        ] {
            for (k, layout) in [(2, "row * col"), (500, "col * row"), (300_000, "row * row")] {
                let spec = format!("precision: {precision}, layout: {layout}");
                let parsed: gemm_runtime::Spec = spec.parse().unwrap();
                let spec = parsed.declared();
                let case = Case::new(Shape { m: 4, n: 4, k }).data(Data::Integers);
                let inputs = Inputs::of(&parsed, &case).unwrap();
                let [a, b] = [inputs.a.matrix().unwrap(), inputs.b.matrix().unwrap().t()];
                for matrix in [a, b] {
                    let values = || (0..4 * k as usize).map(|at| matrix.get(at % 4, at / 4));
                    assert!(values().all(|it| Format::of(own).round(it) == it));
                    assert!(values().any(|it| Format::of(narrower).round(it) != it));
                }
                let magnitude = inputs.products().unwrap()[0].sums(3, &[2])[0].magnitude;
                assert!(
                    magnitude <= Format::of(spec.precision.accumulator_type()).exact_integers()
                );
            }
        }
    }
}
