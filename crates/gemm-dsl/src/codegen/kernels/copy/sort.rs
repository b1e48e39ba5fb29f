//! The sort kernel: copies `a` with its K in the order of weights that were packed from act-order.

use super::{SOURCE, Segment, TARGET, param};
use crate::codegen::scheduler::SourceRow;
use crate::codegen::util::address::in_batch;
use crate::plan::{CopyParam, CopyPlan};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg};
use crate::spec::{Batch, Major};
use crate::target::WARP_THREADS;

const INDEX_BYTES: u32 = 4;

pub(super) fn emit(ptx: &Ptx, plan: CopyPlan, bytes: u32, major: Major, batch: Batch) {
    ptx.comment("Each warp takes one segment of a line, and each lane elements of it.");
    let segment = Segment::new(ptx, plan, 1, batch != Batch::Single);
    let target = segment.addresses(ptx, TARGET, bytes)(ptx);
    ptx.wait_and_launch_dependents();

    let order_of = |row| {
        let owner = match batch {
            Batch::Grouped => Some(expert_of(ptx, row)),
            _ => segment.batch,
        };
        let first = ptx.param(CopyParam::Order.name());
        in_batch(ptx, first, owner, CopyParam::OrderStride.name())
    };
    let of_line = (major == Major::Row).then(|| order_of(segment.line));
    let source = matches!(plan, CopyPlan::GatherAndSort(_)).then(|| {
        let batch = segment.batch.filter(|_| batch == Batch::Strided);
        SourceRow::load(ptx, batch, segment.line, segment.has_line(ptx, 0))
    });
    let load = |offset| {
        // Nothing reads the copy of a row that `a` lacks.
        let exists = ptx.and(segment.has_line(ptx, 0), segment.has_element(ptx, offset));
        let exists = source.map_or(exists, |it| ptx.and(exists, it.exists));
        let mut line = source.map_or(segment.line, |it| it.index);
        let mut element = ptx.offset(segment.first, offset);
        let order = of_line.unwrap_or_else(|| order_of(element));
        let k = if major == Major::Row {
            &mut element
        } else {
            &mut line
        };
        let listed = Global(ptx.mad_wide(*k, INDEX_BYTES, order), 0);
        *k = ptx.load_bytes_if(exists, listed, INDEX_BYTES);
        let from = ptx.mad_wide(element, bytes, segment.line_address(ptx, SOURCE, line));
        (
            offset,
            exists,
            ptx.load_bytes_if(exists, Global(from, 0), bytes),
        )
    };
    let offsets = (0..plan.segment()[1]).step_by(WARP_THREADS as usize);
    for (offset, exists, value) in Vec::from_iter(offsets.map(load)) {
        ptx.when(exists, || {
            ptx.store_bytes(Global(target, offset * bytes), value, bytes)
        });
    }
}

/// The first expert whose group ends after a row, or else the last that has an order of its own.
fn expert_of(ptx: &Ptx, row: Reg<u32>) -> Reg<u32> {
    let (expert, last) = (ptx.variable("expert", 0), param(ptx, CopyParam::LastOrder));
    let is_earlier = || {
        let has_next = ptx.test(expert, Cmp::Lt, last);
        let from = ptx.mad_wide(expert, INDEX_BYTES, ptx.param(CopyParam::GroupEnds.name()));
        let end = ptx.load_bytes_if(has_next, Global(from, 0), INDEX_BYTES);
        // Ends have a sign.
        let [row, end] = [row, end].map(|number| ptx.xor(number, 1 << 31));
        ptx.and(has_next, ptx.test(row, Cmp::Ge, end))
    };
    ptx.while_loop("next_expert", Branch::Divergent, is_earlier, || {
        ptx.increase(expert, 1)
    });
    expert
}
