//! The transpose kernel: makes each column of a matrix of bytes, at any address and pitch, an
//! aligned line.

use super::segment::{SOURCE, Segment, TARGET};
use super::{pack, param};
use crate::hardware::TMA_ALIGNMENT;
use crate::plan::{CopyPlan, Param};
use crate::ptx::{Cmp, Global, Ptx};

pub fn emit(ptx: &Ptx, is_batched: bool) {
    ptx.launch_dependents();
    ptx.comment("Each lane takes one column of its warp's lines.");
    let segment = Segment::new(ptx, CopyPlan::Transpose, 1, is_batched);
    let has_column = ptx.test(segment.first, Cmp::Lt, param(ptx, Param::SourceLength));
    let exists = |line| ptx.and(has_column, segment.has_line(ptx, line));
    let mut source = segment.addresses(ptx, SOURCE, 1);
    let target = ptx.mad_wide(
        segment.line,
        1,
        segment.line_address(ptx, TARGET, segment.first),
    );
    ptx.wait_for_prerequisites();

    let lines = 0..CopyPlan::Transpose.segment()[0];
    let bytes: Vec<_> = lines
        .map(|line| ptx.load_bytes_if(exists(line), Global(source(ptx), 0), 1))
        .collect();
    ptx.comment("The target's pitch has room for a whole last vector.");
    for (line, vector) in (0..)
        .step_by(TMA_ALIGNMENT as usize)
        .zip(bytes.chunks(TMA_ALIGNMENT as usize))
    {
        let words: Vec<_> = vector.chunks(4).map(|word| pack(ptx, word, 1)).collect();
        ptx.when(exists(line), || ptx.store(Global(target, line), &words));
    }
}
