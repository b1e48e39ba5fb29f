//! The expand kernel: decodes FP8 or FP4 at any address and pitch to aligned lines of a 16-bit
//! type, times the scales of their blocks.

use super::{SOURCE, Segment, TARGET, param};
use crate::codegen::formats;
use crate::codegen::util::scale_grid::ScaleGrid;
use crate::codegen::util::words::pack;
use crate::format::{DType, OperandFormat};
use crate::plan::{CopyParam, CopyPlan};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg};

/// A lane's values of one line, or their scales.
type Pairs = [Reg<u32>; CopyPlan::VALUES as usize / 2];

pub(super) fn emit(ptx: &Ptx, operand: OperandFormat, to: DType, is_batched: bool) {
    let (plan, packing) = (CopyPlan::Expand(operand, to), operand.dtype.packing());
    let lane_bytes = CopyPlan::VALUES / packing;
    ptx.comment("Each lane takes eight values of each of its warp's lines.");
    let segment = Segment::new(ptx, plan, lane_bytes, is_batched);
    let has_values = segment.has_element(ptx, 0);
    let wanted: Vec<_> = (0..plan.segment()[0])
        .map(|line| ptx.and(has_values, segment.has_line(ptx, line)))
        .collect();
    ptx.wait_and_launch_dependents();

    let scales = operand
        .scale
        .is_micro()
        .then(|| load_scales(ptx, operand, to, &segment, &wanted));
    let lines = load_lines(ptx, &segment, &wanted, lane_bytes);
    ptx.comment("Decode and store. The target's pitch has room for a whole last vector.");
    let mut target = segment.addresses(ptx, TARGET, to.bytes() * packing);
    let decoder = formats::decoder(operand.dtype, to);
    for (line, words) in lines.iter().enumerate() {
        let mut pairs: Pairs = decoder.eight_values(ptx, words);
        if let Some(scales) = &scales {
            let scales = scales(line);
            pairs = std::array::from_fn(|index| ptx.mul_pairs(to, pairs[index], scales[index]));
        }
        let address = Global(target(ptx), 0);
        ptx.when(wanted[line], || ptx.store(address, &pairs));
    }
}

/// This lane's words of each line: as vectors, unless they are unaligned or end early.
fn load_lines(
    ptx: &Ptx,
    segment: &Segment,
    wanted: &[Reg<bool>],
    lane_bytes: u32,
) -> Vec<Vec<Reg<u32>>> {
    let aligned = param(ptx, CopyParam::VectorLength);
    let is_vector = ptx.test(aligned, Cmp::Ge, ptx.add(segment.first, lane_bytes));
    let mut source = segment.addresses(ptx, SOURCE, 1);
    let addresses: Vec<_> = wanted.iter().map(|_| source(ptx)).collect();
    let load_vector = |(&is_wanted, &address)| {
        let (is_wanted, from) = (ptx.and(is_wanted, is_vector), Global(address, 0));
        match lane_bytes {
            4 => ptx.load_if::<_, u32, 1>(is_wanted, from, 0).to_vec(),
            _ => ptx.load_if::<_, u32, 2>(is_wanted, from, 0).to_vec(),
        }
    };
    let lines: Vec<_> = wanted.iter().zip(&addresses).map(load_vector).collect();
    let needs_bytes = ptx.and(wanted[0], ptx.not(is_vector));
    ptx.if_then("loaded", Branch::Divergent, needs_bytes, || {
        for ((&is_wanted, &address), words) in wanted.iter().zip(&addresses).zip(&lines) {
            let load = |byte| {
                let exists = segment.has_element(ptx, byte);
                ptx.load_bytes_if(ptx.and(is_wanted, exists), Global(address, byte), 1)
            };
            let bytes: Vec<_> = (0..lane_bytes).map(load).collect();
            for (&word, bytes) in words.iter().zip(bytes.chunks(4)) {
                ptx.set(word, pack(ptx, bytes, 1));
            }
        }
    });
    lines
}

/// Starts to load the scales, and gives a way to convert those of a line. Along K a lane's values
/// lie in one block, and so do its lines.
fn load_scales<'a>(
    ptx: &'a Ptx,
    operand: OperandFormat,
    to: DType,
    segment: &Segment,
    wanted: &[Reg<bool>],
) -> impl Fn(usize) -> Pairs + use<'a> {
    let grid = ScaleGrid::new(operand, None).in_batch(segment.batch);
    let packing = operand.dtype.packing();
    let depth = operand.scale.block_depth().unwrap_or(1);
    let value = ptx.mul(segment.first, packing);
    let (row, k) = match operand.is_mn_major {
        true => (value, segment.line),
        false => (segment.line, value),
    };
    let column = grid.column_address(ptx, ptx.div_by(k, depth));
    let exists: Vec<_> = match operand.is_mn_major {
        false => wanted.to_vec(),
        true => {
            let within = |index| segment.has_element(ptx, index / packing);
            (0..CopyPlan::VALUES)
                .map(|index| ptx.and(wanted[0], within(index)))
                .collect()
        }
    };
    let mut rows = grid.rows(ptx, column, row, 1);
    let bytes: Vec<_> = exists
        .into_iter()
        .map(|exists| ptx.load_bytes_if(exists, Global(rows(), 0), 1))
        .collect();
    move |line| {
        let convert = |pair: [_; 2]| formats::scale_pair(ptx, grid.dtype, pack(ptx, &pair, 1), to);
        match operand.is_mn_major {
            false => [convert([bytes[line]; 2]); _],
            true => std::array::from_fn(|index| convert([bytes[2 * index], bytes[2 * index + 1]])),
        }
    }
}
