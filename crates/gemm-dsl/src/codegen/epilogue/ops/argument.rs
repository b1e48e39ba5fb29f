//! Where an op's own argument lies.

use crate::codegen::scheduler::Owner;
use crate::codegen::util::address::{advanced, in_batch};
use crate::plan::{ArgParam, ArgPlan};
use crate::ptx::{Cmp, Ptx, Reg};
use crate::target::VECTOR_BYTES;

/// An argument, in one batch.
#[derive(Clone, Copy)]
pub struct Argument {
    pub plan: ArgPlan,
    pub owner: Owner,
}

impl Argument {
    /// The address of its first value, or the bits of a `scalar`.
    pub fn first(&self, ptx: &Ptx) -> Reg<u64> {
        let batch = self.owner.batch.filter(|_| self.plan.has_batches);
        let address = self.word(ptx, ArgParam::Value);
        in_batch(ptx, address, batch, &self.name(ArgParam::BatchStride))
    }

    /// The address of a vector's value, or of a matrix's row.
    pub fn line(&self, ptx: &Ptx, index: Reg<u32>) -> Reg<u64> {
        advanced(ptx, self.first(ptx), index, &self.name(ArgParam::Stride))
    }

    pub fn word(&self, ptx: &Ptx, param: ArgParam) -> Reg<u64> {
        ptx.param(&self.name(param))
    }

    pub fn name(&self, param: ArgParam) -> String {
        param.name(self.plan.role)
    }
}

/// Whether an address, or some that are or-ed together, is a multiple of `bytes`.
pub fn is_aligned(ptx: &Ptx, address: Reg<u64>, bytes: u32) -> Reg<bool> {
    ptx.test(
        ptx.and(ptx.resize::<u32, u64>(address), bytes - 1),
        Cmp::Eq,
        0,
    )
}

/// The bits that keep rows which start at some addresses, or so far apart, from starting at whole vectors.
pub fn misalignment(ptx: &Ptx, first: Reg<u64>, second: Reg<u64>) -> Reg<u64> {
    ptx.and(ptx.or(first, second), u64::from(VECTOR_BYTES - 1))
}
