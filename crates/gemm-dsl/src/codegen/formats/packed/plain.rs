//! Weights that are stored as a matrix of codes, with their scales and zero points in grids beside it.

use super::{Row, Stored};
use crate::codegen::formats::to_f32;
use crate::codegen::util::address::advanced;
use crate::codegen::util::scale_grid::ScaleGrid;
use crate::format::{DType, Field, OperandFormat, PackedFormat};
use crate::plan::{PackParam, ScaleField};
use crate::ptx::{Cmp, Global, Ptx, Reg};

pub struct Plain {
    pub operand: OperandFormat,
    pub format: PackedFormat,
}

impl Stored for Plain {
    fn code(&self, ptx: &Ptx, row: Row, k: Reg<u32>) -> Reg<u32> {
        let (dtype, bits) = (self.format.dtype, self.format.bits());
        let address = ptx.mad_wide(ptx.div_by(k, dtype.packing()), 1, row.address);
        let mut code = ptx.load_bytes(Global(address, 0), 1);
        if bits == 4 {
            code = ptx.and(ptx.shr(code, ptx.mul(ptx.and(k, 1), 4)), 0xf);
        }
        match dtype {
            DType::I4 | DType::I8 => ptx.xor(code, 1 << (bits - 1)),
            _ => code,
        }
    }

    fn field(&self, ptx: &Ptx, row: Row, field: Field, k: Reg<u32>) -> Reg<u32> {
        let scale = self.operand.scale;
        let column = scale.block_depth().map(|depth| ptx.div_by(k, depth));
        if let Field::Zero(_) = field {
            let steps = [
                (Some(row.batch), ScaleField::BatchStride),
                (scale.block_rows().map(|_| row.index), ScaleField::RowStride),
                (column, ScaleField::ColumnStride),
            ];
            let name = |field| PackParam::Zeros(field).name();
            let first = ptx.param(name(ScaleField::Address));
            let address = steps.into_iter().fold(first, |address, (count, stride)| {
                count.map_or(address, |count| advanced(ptx, address, count, name(stride)))
            });
            let zero = ptx.load_bytes(Global(address, 0), 1);
            let report = Global(ptx.param(PackParam::BadZero.name()), 0);
            let is_bad = ptx.test(zero, Cmp::Ge, 1 << self.format.bits());
            ptx.when(is_bad, || ptx.atomic_max(report, zero));
            return zero;
        }
        let grid = ScaleGrid::new(self.operand, None).in_batch(Some(row.batch));
        let column = grid.column_address(ptx, column.expect("only groups have scales in a tile"));
        let address = Global(grid.address(ptx, column, row.index), 0);
        let bits = ptx.load_bytes(address, grid.dtype.bytes());
        match (field, self.format.group_scale()) {
            (Field::ScaleLow(_), _) => ptx.and(bits, 0xffff),
            (_, Some(DType::F32)) => ptx.shr(bits, 16),
            (_, Some(to)) => rounded(ptx, (bits, grid.dtype), to),
            (_, None) => bits,
        }
    }
}

/// The bits of a float in another type, which has 16 if it differs.
pub fn rounded(ptx: &Ptx, (bits, from): (Reg<u32>, DType), to: DType) -> Reg<u32> {
    match from == to {
        true => bits,
        false => ptx.round_pair(to, to_f32(ptx, from, bits), ptx.copy(0.0)),
    }
}
