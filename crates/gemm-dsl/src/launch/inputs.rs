//! The values of the parameters that an epilogue's inputs have.

use arrayvec::ArrayVec;

use super::{ArgValue, Launch, Problem};
use crate::format::DType;
use crate::plan::{InputParam, Plan};

/// What [`Launch::inputs`] borrows.
pub type InputWords = ArrayVec<u64, { Launch::MAX_INPUT_WORDS }>;

impl Plan {
    /// Appends the parameters for the value of each of the epilogue's inputs.
    pub fn input_words(&self, problem: &Problem, words: &mut InputWords) {
        let any = self
            .family()
            .next()
            .expect("a build has a kernel that multiplies");
        for (role, input) in any.epilogue.output.inputs_with_roles() {
            // The one input that is no argument of its own is the output's old value.
            let out = ArgValue::Matrix(problem.out);
            let [value, stride, batch_stride] = match *problem.arg(*role).unwrap_or(&out) {
                ArgValue::Scalar(value) if input.dtype == DType::F64 => [value.to_bits(), 0, 0],
                ArgValue::Scalar(value) => [(value as f32).to_bits().into(), 0, 0],
                ArgValue::Matrix(it) => [it.address, it.pitch_bytes, it.batches.stride_bytes],
                ArgValue::Packed(_) => unreachable!("only `b` is packed"),
                ArgValue::Strided(it) => [it.address, it.stride_bytes[0], it.batches.stride_bytes],
            };
            words.extend(
                InputParam::of(input.kind, self.spec.batch).map(|param| match param {
                    InputParam::Value => value,
                    InputParam::Stride => stride,
                    InputParam::BatchStride => batch_stride,
                }),
            );
        }
    }
}
