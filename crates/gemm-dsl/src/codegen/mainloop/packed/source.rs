//! Where in global memory a CTA's packed tiles lie.

use crate::codegen::param;
use crate::codegen::util::address::{advanced, in_batch};
use crate::format::PackedFormat;
use crate::plan::{MainloopPlan, Param};
use crate::ptx::{Cmp, Global, Ptx, Reg};
use crate::spec::Side;

/// The tiles of a run of strips, all along K.
///
/// No load needs clipping. A run that passes the last strip goes on into other tiles, or into the zeros
/// that follow them all, and gives only results that are never stored.
#[derive(Clone, Copy)]
pub struct PackedSource {
    first: Reg<u64>,
    /// The packed tiles along a K block.
    panels: u32,
}

impl PackedSource {
    /// For the strips from a column of `b` on.
    pub fn new(ptx: &Ptx, plan: &MainloopPlan, column: Reg<u32>, batch: Option<Reg<u32>>) -> Self {
        let b = plan.operand(Side::B);
        let first = ptx.param(Param::Operand(Side::B).name());
        let first = in_batch(ptx, first, batch, Param::BatchStride(Side::B).name());
        let strip = ptx.div_by(ptx.min(column, param(ptx, Param::N)), PackedFormat::STRIP);
        Self {
            first: ptx.mad_wide(strip, b.row_offset(PackedFormat::STRIP), first),
            panels: b.panels,
        }
    }

    /// One panel of a K block. Those past the end of K are zeros.
    pub fn panel(self, ptx: &Ptx, block: Reg<u32>, panel: u32) -> Global {
        let index = ptx.mad(block, self.panels, panel);
        let address = advanced(ptx, self.first, index, Param::Pitch(Side::B).name());
        if panel == 0 {
            return Global(address, 0);
        }
        let exists = ptx.test(
            ptx.mul(index, PackedFormat::DEPTH),
            Cmp::Lt,
            param(ptx, Param::K),
        );
        let zeros = ptx.param::<u64>(Param::PackedZeros.name());
        Global(ptx.select(exists, address, zeros), 0)
    }
}
