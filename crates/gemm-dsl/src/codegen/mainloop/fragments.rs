//! Narrow rows of a stage -> the registers that a wgmma takes as its rows, or `mma.sync` as its
//! columns.
//!
//! The four lanes that share a row all load the same 16 bytes of it, and each picks out its own. So
//! K keeps its order, and the other operand can come straight from TMA.

use std::ops::Range;

use crate::codegen::formats::{self, Decode, Fragment};
use crate::codegen::util::thread::Thread;
use crate::plan::{MainloopPlan, ScaleRole, StagedScales};
use crate::ptx::{Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::TMA_ALIGNMENT;

/// The K of a 16-bit wgmma.
const DEPTH: u32 = 16;
/// A thread's two rows lie this far apart.
const ROW_GAP: u32 = 8;

const WORD_BYTES: u32 = StagedScales::WORD_BYTES;

pub struct Decoder<'a> {
    plan: &'a MainloopPlan,
    format: Box<dyn Decode>,
    /// The first unit of this thread's first row, in the first stage, swizzled.
    row: Reg<u32>,
    /// Picks this lane's bytes from two words.
    selector: Reg<u32>,
    /// The scales to fold in, and this thread's first word of them in the first stage.
    scales: Option<(&'a StagedScales, Reg<u32>)>,
}

impl<'a> Decoder<'a> {
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, thread: Thread, warp_row: Reg<u32>) -> Self {
        let (b, row) = (
            plan.operand(Side::B),
            ptx.add(warp_row, ptx.shr(thread.lane, 2)),
        );
        let line = ptx.mul(row, b.swizzle_bytes);
        // A swizzle flips the bits of an address from 4 up by those from 7 up.
        let flipped = ptx.and(ptx.shr(line, 3), b.swizzle_bytes - TMA_ALIGNMENT);
        let format = formats::decoder(b.dtype, plan.arithmetic.inputs[1]);
        let selector = format.selector(ptx, ptx.and(thread.lane, 3));
        let folded = plan.stage.scales.with_role(ScaleRole::Folded).next();
        Self {
            plan,
            format,
            row: ptx.named("narrow_row", ptx.add(thread.shared, ptx.or(line, flipped))),
            selector: ptx.named("selector", selector),
            scales: folded.map(|scales| (scales, ptx.mad(row, WORD_BYTES, thread.shared))),
        }
    }

    /// The fragments of 16 rows, from `top` past the warp's first, for a run of K of a stage, which
    /// starts and ends at multiples of 32.
    pub fn fragments(
        &self,
        ptx: &Ptx,
        stage: Reg<u32>,
        top: u32,
        depths: Range<u32>,
    ) -> Vec<Fragment> {
        let (plan, b) = (self.plan, self.plan.operand(Side::B));
        let (rows, to) = ([top, top + ROW_GAP], plan.arithmetic.inputs[1]);
        let first = ptx.mad(stage, plan.stage.bytes, self.row);
        let in_stage = |(scales, first)| (scales, ptx.mad(stage, plan.stage.scales.bytes, first));
        let scales = self.scales.map(in_stage);
        let mut fragments = Vec::new();
        let mut scale_words = None;
        let unit_depth = TMA_ALIGNMENT * b.dtype.packing();
        for k in depths.step_by(unit_depth as usize) {
            let byte = k / b.dtype.packing();
            let unit = ptx.xor(first, byte % b.swizzle_bytes);
            let panel = b.offset + byte / b.swizzle_bytes * b.panel_bytes();
            let load = |row| ptx.load(Shared(unit, panel + b.row_offset(row)));
            let [upper, lower] = rows.map(|row| self.pairs(ptx, load(row)));
            let halves = upper.chunks(2).zip(lower.chunks(2));
            for (k, (upper, lower)) in (k..).step_by(DEPTH as usize).zip(halves) {
                let mut fragment = [upper[0], lower[0], upper[1], lower[1]];
                if let Some((scales, first)) = scales {
                    let depth = scales.operand.scale.block_depth().unwrap_or(DEPTH);
                    scale_words.take_if(|_| k.is_multiple_of(2 * depth));
                    let column = plan.shared.scales + scales.column_offset(k);
                    let load = |row| {
                        let [word] = ptx.load(Shared(first, column + row * WORD_BYTES));
                        ptx.halves(word)
                    };
                    let words = scale_words.get_or_insert_with(|| rows.map(load));
                    let factors =
                        words.map(|halves| ptx.join_halves([halves[(k / depth % 2) as usize]; 2]));
                    fragment = std::array::from_fn(|index| {
                        ptx.mul_pairs(to, fragment[index], factors[index % 2])
                    });
                }
                fragments.push(fragment);
            }
        }
        fragments
    }

    /// This lane's pairs among 16 bytes of a row: every fourth.
    fn pairs(&self, ptx: &Ptx, words: [Reg<u32>; 4]) -> Vec<Reg<u32>> {
        let picked = [0, 2].map(|at| ptx.permute(words[at], words[at + 1], self.selector));
        self.format.lane_pairs(ptx, picked)
    }
}
