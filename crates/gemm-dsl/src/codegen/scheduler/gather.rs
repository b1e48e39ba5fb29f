//! Which row of `a` a row of the product takes, under `gather: a`.

use super::Owner;
use crate::codegen::param;
use crate::codegen::util::address::{advanced, in_batch};
use crate::plan::Param;
use crate::ptx::{Cmp, Global, Ptx, Reg};

const INDEX_BYTES: u32 = 4;

/// An entry of the list.
#[derive(Clone, Copy)]
pub struct SourceRow {
    pub index: Reg<u32>,
    /// Whether `a` has such a row. Zeros stand in for one that it lacks, and for its scales.
    pub exists: Reg<bool>,
}

impl SourceRow {
    /// Loads the entry for a row of a batch, or gives one that does not exist unless `is_wanted`.
    pub fn load(ptx: &Ptx, batch: Option<Reg<u32>>, row: Reg<u32>, is_wanted: Reg<bool>) -> Self {
        let list = ptx.param(Param::Gather.name());
        let list = in_batch(ptx, list, batch, Param::GatherBatchStride.name());
        let entry = Global(advanced(ptx, list, row, Param::GatherStride.name()), 0);
        let index = ptx.load_bytes_if(is_wanted, entry, INDEX_BYTES);
        // Without its sign, a negative index is past every row too.
        let is_inside = ptx.test(index, Cmp::Lt, param(ptx, Param::SourceRows));
        let exists = ptx.and(is_wanted, is_inside);
        Self { index, exists }
    }
}

impl Owner {
    /// The entry for a row of one of its tiles. A row that is not its own has none.
    pub fn source_row(&self, ptx: &Ptx, row: Reg<u32>) -> SourceRow {
        SourceRow::load(ptx, self.batch_of_rows(), row, self.has_row(ptx, row))
    }
}
