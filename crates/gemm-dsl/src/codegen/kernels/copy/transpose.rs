//! The transpose kernel: makes each column of a matrix, at any address and pitch, an aligned line.
//!
//! A warp takes a square. As many lanes share a column as an element has bytes, so that every load
//! reads whole sectors, and a store of wide elements writes whole ones.

use super::{SOURCE, Segment, TARGET, load_element};
use crate::codegen::util::words::pack;
use crate::plan::CopyPlan;
use crate::ptx::{Global, Ptx, Special};
use crate::target::{VECTOR_BYTES, WARP_THREADS};

pub(super) fn emit(ptx: &Ptx, element_bytes: u32, is_batched: bool) {
    let plan = CopyPlan::Transpose(element_bytes);
    let (across, in_vector) = (WARP_THREADS / element_bytes, VECTOR_BYTES / element_bytes);
    ptx.comment("Each lane takes a few vectors of the target, an element at a time.");
    let mut segment = Segment::new(ptx, plan, 0, is_batched);
    let lane = ptx.rem_by(ptx.special(Special::Thread), WARP_THREADS);
    segment.first = ptx.add(segment.first, ptx.rem_by(lane, across));
    segment.line = ptx.mad(ptx.div_by(lane, across), in_vector, segment.line);
    let [lines, columns] = plan.segment();
    let columns: Vec<_> = (0..columns).step_by(across as usize).collect();
    let exists = |line, column| {
        let has_column = segment.has_element(ptx, column);
        ptx.and(has_column, segment.has_line(ptx, line))
    };
    ptx.wait_and_launch_dependents();

    let mut vectors = Vec::new();
    for top in (0..lines).step_by((element_bytes * in_vector) as usize) {
        let below = Segment {
            line: ptx.offset(segment.line, top),
            ..segment
        };
        let mut source = below.addresses(ptx, SOURCE, element_bytes);
        let sources: Vec<_> = (top..top + in_vector)
            .map(|line| (line, source(ptx)))
            .collect();
        for &column in &columns {
            let load = |&(line, from)| {
                let from = Global(from, column * element_bytes);
                load_element(ptx, exists(line, column), from, element_bytes)
            };
            vectors.push((
                top,
                column,
                sources.iter().flat_map(load).collect::<Vec<_>>(),
            ));
        }
    }
    ptx.comment("The target's pitch has room for a whole last vector.");
    for (top, column, elements) in vectors {
        let line = segment.line_address(ptx, TARGET, ptx.offset(segment.first, column));
        let target = Global(
            ptx.mad_wide(segment.line, element_bytes, line),
            top * element_bytes,
        );
        let words = elements
            .chunks((4 / element_bytes as usize).max(1))
            .map(|word| pack(ptx, word, element_bytes));
        let words: Vec<_> = words.collect();
        ptx.when(exists(top, column), || ptx.store(target, &words));
    }
}
