//! The wgmmas over a stage: their descriptors, and the order of their operands.

use std::ops::Range;

use super::Warpgroup;
use crate::codegen::formats::Fragment;
use crate::codegen::mainloop::accumulators::Piece;
use crate::codegen::mainloop::fragments::Decoder;
use crate::plan::{MainloopPlan, OperandTile};
use crate::ptx::{Ptx, Reg, Value, Wgmma, WgmmaRows};
use crate::spec::Side;
use crate::target::MMA_ROWS;

/// Descriptors count addresses in units of this many bytes, in their low 14 bits.
const DESCRIPTOR_UNIT: u32 = 16;
const DESCRIPTOR_ADDRESS_MASK: u32 = (1 << 14) - 1;

pub struct WgmmaIssuer<'a> {
    plan: &'a MainloopPlan,
    rows: Rows<'a>,
    /// The low word of the descriptor of the columns in the first stage.
    columns: Reg<u32>,
}

enum Rows<'a> {
    /// The low word of the descriptor of this warpgroup's rows in the first stage.
    Shared(Reg<u32>),
    Registers(Decoder<'a>),
    /// Each group of wgmmas is given its fragments.
    Packed,
}

impl<'a> WgmmaIssuer<'a> {
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, warpgroup: Warpgroup) -> Self {
        let (thread, warp_row) = (warpgroup.thread, warpgroup.warp_row);
        let low_word = |name, tile: &OperandTile, base| {
            let units = ptx.div_by(ptx.offset(base, tile.offset), DESCRIPTOR_UNIT);
            let address = ptx.and(units, DESCRIPTOR_ADDRESS_MASK);
            ptx.named(name, ptx.or(address, tile.descriptor_words()[0]))
        };
        let [rows, columns] = plan.mma_operands();
        let rows = if plan.is_packed() {
            Rows::Packed
        } else if plan.decodes() {
            Rows::Registers(Decoder::new(ptx, plan, thread, warp_row))
        } else {
            let bytes = rows.row_offset(plan.warps.slabs * MMA_ROWS);
            let own = ptx.mad(warpgroup.index, bytes, thread.shared);
            Rows::Shared(low_word("row_descriptor", rows, own))
        };
        let (panels, bytes) = columns.step_place(plan.slice_depth() / plan.arithmetic.mma_depth());
        let start = warpgroup.slice.map_or(thread.shared, |slice| {
            ptx.mad(slice, panels * columns.panel_bytes() + bytes, thread.shared)
        });
        Self {
            plan,
            rows,
            columns: low_word("column_descriptor", columns, start),
        }
    }

    /// Starts one group of wgmmas, over a run of a stage's K. They add to the pieces' registers if
    /// `keep`, and else replace them.
    pub fn start(
        &self,
        ptx: &Ptx,
        stage: Reg<u32>,
        depths: Range<u32>,
        pieces: &[Piece],
        keep: Reg<bool>,
    ) {
        match &self.rows {
            &Rows::Shared(first) => {
                let descriptor = self.descriptors(ptx, self.plan.warps.row_side(), stage, first);
                let rows = |row, step| WgmmaRows::Shared(descriptor(row, step));
                self.issue(ptx, stage, depths, (pieces, &rows), keep);
            }
            Rows::Registers(decoder) => {
                let fragments = decoder.fragments(ptx, stage, 0, depths.clone());
                self.start_from(ptx, stage, depths, (pieces, &fragments), keep);
            }
            Rows::Packed => unreachable!("packed weights come as fragments"),
        }
    }

    /// The same, with the fragments of the rows of one slab, which all the pieces lie in.
    pub fn start_from(
        &self,
        ptx: &Ptx,
        stage: Reg<u32>,
        depths: Range<u32>,
        (pieces, fragments): (&[Piece], &[Fragment]),
        keep: Reg<bool>,
    ) {
        let first = depths.start / self.plan.arithmetic.mma_depth();
        let rows = |_, step| WgmmaRows::Registers(fragments[(step - first) as usize]);
        self.issue(ptx, stage, depths, (pieces, &rows), keep);
    }

    /// The descriptor for a row and a step along K of an operand, whose low word in the first stage is given.
    fn descriptors<'p>(
        &'p self,
        ptx: &'p Ptx,
        side: Side,
        stage: Reg<u32>,
        first: Reg<u32>,
    ) -> impl Fn(u32, u32) -> Reg<u64> + 'p {
        let (plan, tile) = (self.plan, self.plan.operand(side));
        let stride = plan.stage_stride().in_units(ptx, DESCRIPTOR_UNIT);
        let low = ptx.mad(stage, stride, first);
        let high = ptx.copy(tile.descriptor_words()[1]);
        move |row, step| {
            let (panel, in_panel) = tile.step_place(step);
            let units = (tile.row_offset(row) + in_panel) / DESCRIPTOR_UNIT;
            let low = match plan.panel_stride(side).in_units(ptx, DESCRIPTOR_UNIT) {
                Value::Reg(stride) => ptx.mad(stride, panel, ptx.offset(low, units)),
                Value::Immediate(stride) => ptx.offset(low, panel * stride + units),
            };
            ptx.join(low, high)
        }
    }

    /// `rows_at` gives the rows from a row on, for a step along K.
    fn issue(
        &self,
        ptx: &Ptx,
        stage: Reg<u32>,
        depths: Range<u32>,
        (pieces, rows_at): (&[Piece], &dyn Fn(u32, u32) -> WgmmaRows),
        keep: Reg<bool>,
    ) {
        let plan = self.plan;
        let [rows, columns] = plan.mma_operands();
        let steps =
            depths.start / plan.arithmetic.mma_depth()..depths.end / plan.arithmetic.mma_depth();
        let columns_at = self.descriptors(ptx, plan.warps.column_side(), stage, self.columns);
        let mut inputs = plan.arithmetic.inputs;
        inputs.rotate_left(plan.warps.is_swapped.into());
        let always = ptx.copy(true);
        ptx.wgmma_fence();
        for (index, [of_rows, of_columns]) in plan.mma_steps(steps).into_iter().enumerate() {
            for piece in pieces {
                let mma = Wgmma {
                    n: piece.columns(),
                    inputs,
                    is_mn_major: [rows.is_mn_major, columns.is_mn_major],
                };
                let keep = if index == 0 { keep } else { always };
                ptx.wgmma(
                    mma,
                    piece.registers,
                    rows_at(piece.row, of_rows),
                    columns_at(piece.column, of_columns),
                    keep,
                );
            }
        }
        ptx.wgmma_commit();
    }
}
