//! The matrices that a combination reads.

use super::Argument::{self, U32, U64};
use super::StridedMatrix;
use crate::plan::{Param, Summand, UNIT};

/// Each [`Summand`], in their order. They are row-major, and only the last may be absent.
#[derive(Clone, Copy, Debug)]
pub struct Summands(pub [Option<StridedMatrix>; Summand::ALL.len()]);

impl Summands {
    pub(super) fn value(&self, param: Param) -> Argument {
        let of = |summand: Summand, word: fn(StridedMatrix) -> u64| {
            self.0[summand as usize].map_or(0, word)
        };
        // Any bit under a run's size in an address, a pitch or a row's length rules out vectors.
        let misalignment = |it: StridedMatrix| {
            let bytes = u64::from(it.dtype.bytes());
            (it.address | it.stride_bytes[0] | (it.size[1] * bytes)) % (u64::from(UNIT) * bytes)
        };
        match param {
            Param::Summand(it) => U64(of(it, |it| it.address)),
            Param::SummandPitch(it) => U64(of(it, |it| it.stride_bytes[0])),
            Param::ResultRows => U32(of(Summand::Results, |it| it.size[0]) as u32),
            _ => {
                let [results, shared] =
                    [Summand::Results, Summand::Shared].map(|it| of(it, misalignment));
                U32((results | shared == 0).into())
            }
        }
    }
}
