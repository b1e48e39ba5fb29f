//! The kernels that copy operands into the workspace, and the segment that each of their warps takes.

mod expand;
mod repack;
mod sort;
mod split;
mod transpose;

use crate::codegen::util::address::{advanced, in_batch};
use crate::codegen::util::divide::divide;
use crate::plan::{CopyKernel, CopyParam, CopyPlan, HELPER_THREADS};
use crate::ptx::{Cmp, Global, Ptx, Reg, Special};
use crate::spec::{Batch, Major, Side};
use crate::target::WARP_THREADS;

/// A matrix's address, pitch and stride.
const SOURCE: [CopyParam; 3] = [
    CopyParam::Source,
    CopyParam::SourcePitch,
    CopyParam::SourceStride,
];
const TARGET: [CopyParam; 3] = [
    CopyParam::Target,
    CopyParam::TargetPitch,
    CopyParam::TargetStride,
];

pub fn emit(ptx: &Ptx, kernel: CopyKernel, batch: Batch) {
    let copy = |side: Side| {
        if let Some(plan) = side.of(kernel.0) {
            ptx.with_param_suffix(CopyKernel::suffix(side), || emit_copy(ptx, plan, batch));
        }
    };
    if kernel.0.contains(&None) {
        return Side::BOTH.into_iter().for_each(copy);
    }
    let first_of_b = CopyParam::FirstCta.name().to_owned() + CopyKernel::suffix(Side::B);
    let is_of_a = ptx.test(
        ptx.special(Special::Cta),
        Cmp::Lt,
        ptx.param::<u32>(&first_of_b),
    );
    ptx.if_else("copy_b", is_of_a, || copy(Side::A), || copy(Side::B));
}

fn emit_copy(ptx: &Ptx, plan: CopyPlan, batch: Batch) {
    let is_batched = batch != Batch::Single;
    match plan {
        CopyPlan::Sort(bytes, major) => sort::emit(ptx, plan, bytes, major, batch),
        CopyPlan::GatherAndSort(bytes) => sort::emit(ptx, plan, bytes, Major::Row, batch),
        CopyPlan::Repack(element_bytes) => repack::emit(ptx, element_bytes, is_batched),
        CopyPlan::Transpose(element_bytes) => transpose::emit(ptx, element_bytes, is_batched),
        CopyPlan::Split(pieces, lines) => split::emit(ptx, pieces, lines, is_batched),
        CopyPlan::Measure(lines) => split::emit_measure(ptx, lines, is_batched),
        CopyPlan::Expand(operand, to) => expand::emit(ptx, operand, to, is_batched),
    }
}

fn param(ptx: &Ptx, param: CopyParam) -> Reg<u32> {
    ptx.param(param.name())
}

/// An element in one word or two, which are zeros unless it exists.
fn load_element(ptx: &Ptx, exists: Reg<bool>, from: Global, bytes: u32) -> Vec<Reg<u32>> {
    match bytes {
        8 => ptx.load_if::<_, u32, 2>(exists, from, 0).to_vec(),
        _ => vec![ptx.load_bytes_if(exists, from, bytes)],
    }
}

struct Segment {
    batch: Option<Reg<u32>>,
    /// Its first line of the source.
    line: Reg<u32>,
    /// This lane's first element of each line.
    first: Reg<u32>,
}

impl Segment {
    /// Adjacent lanes start `lane_elements` apart.
    fn new(ptx: &Ptx, plan: CopyPlan, lane_elements: u32, is_batched: bool) -> Self {
        let mut cta = ptx.sub(ptx.special(Special::Cta), param(ptx, CopyParam::FirstCta));
        let mut batch = None;
        if is_batched {
            let (index, in_batch) = divide(ptx, cta, param(ptx, CopyParam::CtasPerBatch));
            (batch, cta) = (Some(index), in_batch);
        }
        let [lines, elements] = plan.segment();
        let thread = ptx.special(Special::Thread);
        let in_cta = ptx.div_by(thread, WARP_THREADS);
        let warp = ptx.mad(cta, HELPER_THREADS / WARP_THREADS, in_cta);
        let (group, segment) = divide(ptx, warp, param(ptx, CopyParam::Segments));
        let in_segment = ptx.mul(ptx.rem_by(thread, WARP_THREADS), lane_elements);
        Self {
            batch,
            line: ptx.mul(group, lines),
            first: ptx.mad(segment, elements, in_segment),
        }
    }

    /// Whether the source has the segment's line of this index.
    fn has_line(&self, ptx: &Ptx, index: u32) -> Reg<bool> {
        ptx.test(
            ptx.offset(self.line, index),
            Cmp::Lt,
            param(ptx, CopyParam::Lines),
        )
    }

    /// Whether a line of the source has the element so far after this lane's first.
    fn has_element(&self, ptx: &Ptx, offset: u32) -> Reg<bool> {
        let element = ptx.offset(self.first, offset);
        ptx.test(element, Cmp::Lt, param(ptx, CopyParam::SourceLength))
    }

    /// The address of any line of its batch.
    fn line_address(
        &self,
        ptx: &Ptx,
        [address, pitch, stride]: [CopyParam; 3],
        line: Reg<u32>,
    ) -> Reg<u64> {
        let line = advanced(ptx, ptx.param(address.name()), line, pitch.name());
        in_batch(ptx, line, self.batch, stride.name())
    }

    /// The address of this lane's first element in each line of the segment, in turn.
    fn addresses(
        &self,
        ptx: &Ptx,
        matrix: [CopyParam; 3],
        element_bytes: u32,
    ) -> impl FnMut(&Ptx) -> Reg<u64> + use<> {
        let mut last = None;
        let first = ptx.mad_wide(
            self.first,
            element_bytes,
            self.line_address(ptx, matrix, self.line),
        );
        move |ptx| {
            *last.insert(last.map_or(first, |last| {
                ptx.add(last, ptx.param::<u64>(matrix[1].name()))
            }))
        }
    }
}
