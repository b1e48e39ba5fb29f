//! The values on which reductions and quantisers go wrong.

use gemm_dsl::DType;
use gemm_dsl::expr::InputKind;

use super::Inputs;
use super::epilogue::edit;
use crate::memory::format::Format;
use crate::reference::position::Position;

/// The rows take turns at being special, and the last of this many is left as it is.
const PERIOD: usize = 8;
/// It dwarfs a sum of small integers, and f16 holds it.
const OUTLIER: f64 = 32768.0;

impl Inputs {
    /// Makes most rows special, and keeps exact sums exact.
    ///
    /// | Of each eight rows | In | Has |
    /// |---|---|---|
    /// | 0 | `a` | Zeros, so that all its columns tie |
    /// | 1 | `a` | A NaN, if its type has one |
    /// | 2 | `a` | An infinity, if it has 16 bits or more and `b` is not packed |
    /// | 3 | `per_row` and `matrix` inputs | Only −∞ |
    /// | 4 | the same | An outlier in the last column |
    /// | 5 | the same | −∞ up to the last column |
    /// | 6 | the same | Tiny values |
    pub fn add_extremes(&mut self) {
        let dtype = self.a.memory.dtype();
        let has_nan = !matches!(dtype, DType::E2m1 | DType::I8);
        // Zero points are taken from a sum, and ∞ − ∞ is not ∞ · (q − zero).
        let has_infinity = !Format::of(dtype).saturates && self.pack_signature.is_empty();
        let last = self.a.frame.cols.saturating_sub(1);
        let of_a = |at: Position, value| match at.row % PERIOD {
            0 => 0.0,
            1 if has_nan && at.col == last => f64::NAN,
            2 if has_infinity && at.col == 0 => f64::INFINITY,
            _ => value,
        };
        edit(&mut self.a.memory, self.a.frame, of_a);
        for input in self.epilogue.iter_mut().flat_map(|it| &mut it.inputs) {
            let has_rows = matches!(input.declared.kind, InputKind::PerRow | InputKind::Matrix);
            if !has_rows || input.memory.dtype() == DType::I32 {
                continue;
            }
            let last = input.frame.cols.saturating_sub(1);
            edit(&mut input.memory, input.frame, |at, value| {
                match at.row % PERIOD {
                    3 => f64::NEG_INFINITY,
                    4 if at.col == last => OUTLIER,
                    5 if at.col < last => f64::NEG_INFINITY,
                    6 => value * f64::from(f32::MIN_POSITIVE),
                    _ => value,
                }
            });
        }
    }
}
