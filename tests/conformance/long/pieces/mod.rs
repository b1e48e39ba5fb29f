//! `f32` and `f16x3` on the tensor cores. The cost model would leave shapes this small to FMAs, so these
//! tests name the kernels that split.

mod kernels;
mod numerics;

use gemm_check::{Case, Data, Inputs, Side};
use gemm_dsl::{Choice, Size};
use gemm_runtime::tools::KernelExt;

use crate::harness::{Subject, kernels_and_splits};

const TYPES: [&str; 2] = ["f32", "f16x3"];

impl Subject {
    /// A choice for each kernel that splits its operands, with the most parts of K that it may have.
    fn splitting(&self, size: impl Into<Size>) -> Vec<Choice> {
        let plan = self.kernel.plan();
        let mut choices = kernels_and_splits(&self.kernel, size);
        choices.retain(|it| plan.splits_operands(*it));
        choices.reverse();
        choices.dedup_by_key(|it| it.kernel());
        assert!(!choices.is_empty(), "{:?}", self.kernel);
        choices
    }

    /// One of those, which differs from one `turn` to the next.
    fn one_splitting(&self, case: &Case, turn: usize) -> Choice {
        let choices = self.splitting(case.size());
        choices[turn % choices.len()]
    }

    /// Checks one on normal data, and another on integers.
    fn verify_splitting(&self, case: Case, turn: usize) {
        for (data, turn) in [Data::Normal, Data::Integers].into_iter().zip(turn..) {
            self.run_choices(case.data(data), &[self.one_splitting(&case, turn)]);
        }
    }

    /// The inputs of a case, with each value changed. `change` takes its operand, its row of M or N and its K.
    fn edited(&self, case: &Case, change: impl Fn(Side, [usize; 2], f32) -> f32) -> Inputs {
        let mut inputs = Inputs::of(self.kernel.spec(), case).unwrap();
        for (side, input) in Side::BOTH.into_iter().zip([&mut inputs.a, &mut inputs.b]) {
            let frame = side.of([input.frame, input.frame.t()]);
            let values: &mut [f32] = bytemuck::cast_slice_mut(input.memory.bytes_mut());
            for row in 0..frame.rows {
                for k in 0..frame.cols {
                    let value = &mut values[frame.index(row, k)];
                    *value = change(side, [row, k], *value);
                }
            }
        }
        inputs
    }
}
