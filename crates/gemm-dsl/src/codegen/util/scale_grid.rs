//! Where a scale lies in global memory. Its address is a part for its column plus one for its row.

use crate::codegen::util::address::{advanced, in_batch};
use crate::format::{DType, OperandFormat, ScaleLayout};
use crate::plan::ScaleField;
use crate::ptx::{Global, Ptx, Reg};
use crate::spec::Side;

const ATOM_ROWS: u32 = ScaleLayout::ATOM[0];
const ATOM_COLUMNS: u32 = ScaleLayout::ATOM[1];
/// An atom interleaves its runs of this many rows.
const RUN: u32 = 32;

#[derive(Clone, Copy)]
pub struct ScaleGrid {
    pub dtype: DType,
    operand: OperandFormat,
    /// Whose scales they are, unless the kernel has only one operand.
    side: Option<Side>,
    batch: Option<Reg<u32>>,
}

impl ScaleGrid {
    /// For an operand that has scales.
    pub fn new(operand: OperandFormat, side: Option<Side>) -> Self {
        Self {
            dtype: operand.scale.dtype().unwrap_or(DType::F32),
            operand,
            side,
            batch: None,
        }
    }

    pub fn in_batch(self, batch: Option<Reg<u32>>) -> Self {
        Self { batch, ..self }
    }

    /// The address of a column's scale for the first rows.
    pub fn column_address(&self, ptx: &Ptx, column: Reg<u32>) -> Reg<u64> {
        let first = ptx.param(ScaleField::Address.name(self.side));
        let batch_stride = ScaleField::BatchStride.name(self.side);
        let first = in_batch(ptx, first, self.batch, batch_stride);
        match self.operand.scale_layout {
            _ if self.operand.scale.block_depth().is_none() => first,
            ScaleLayout::Strided => {
                advanced(ptx, first, column, ScaleField::ColumnStride.name(self.side))
            }
            ScaleLayout::Swizzled => {
                let in_atom = ptx.mad_wide(ptx.rem_by(column, ATOM_COLUMNS), 1, first);
                let atom = ptx.div_by(column, ATOM_COLUMNS);
                ptx.mad_wide(atom, ATOM_ROWS * ATOM_COLUMNS, in_atom)
            }
        }
    }

    /// The bytes from one column of a strided grid to the next.
    pub fn column_stride(&self, ptx: &Ptx) -> Reg<u64> {
        ptx.param(ScaleField::ColumnStride.name(self.side))
    }

    /// The scale after the one at `address`, whose column is even.
    pub fn next_column(&self, ptx: &Ptx, address: Reg<u64>) -> Global {
        match self.operand.scale_layout {
            ScaleLayout::Strided => Global(ptx.add(address, self.column_stride(ptx)), 0),
            ScaleLayout::Swizzled => Global(address, 1),
        }
    }

    /// The addresses in a column, in turn, for the operand's rows `first`, `first + step` and so on.
    pub fn rows<'a>(
        self,
        ptx: &'a Ptx,
        column: Reg<u64>,
        first: Reg<u32>,
        step: u32,
    ) -> impl FnMut() -> Reg<u64> + use<'a> {
        let block_rows = self.operand.scale.block_rows().unwrap_or(1);
        let is_linear =
            self.operand.scale_layout == ScaleLayout::Strided && step.is_multiple_of(block_rows);
        let stride = is_linear.then(|| {
            let row_stride = ptx.param::<u64>(ScaleField::RowStride.name(self.side));
            ptx.mul(row_stride, u64::from(step / block_rows))
        });
        let (mut offset, mut last) = (0, None);
        move || {
            let address = match last.zip(stride) {
                Some((last, stride)) => ptx.add(last, stride),
                None => self.address(ptx, column, ptx.offset(first, offset)),
            };
            offset += step;
            *last.insert(address)
        }
    }

    /// The address in a column for a row of the operand.
    pub fn address(&self, ptx: &Ptx, column: Reg<u64>, row: Reg<u32>) -> Reg<u64> {
        let row = ptx.div_by(row, self.operand.scale.block_rows().unwrap_or(1));
        let row_stride = ScaleField::RowStride.name(self.side);
        if self.operand.scale_layout == ScaleLayout::Strided {
            return advanced(ptx, column, row, row_stride);
        }
        let run = ptx.mul(ptx.div_by(ptx.rem_by(row, ATOM_ROWS), RUN), ATOM_COLUMNS);
        let in_atom = ptx.mad(ptx.rem_by(row, RUN), ATOM_ROWS / RUN * ATOM_COLUMNS, run);
        let in_first_atom = ptx.mad_wide(in_atom, 1, column);
        advanced(ptx, in_first_atom, ptx.div_by(row, ATOM_ROWS), row_stride)
    }
}
