//! Invariants 11 and 12: what must follow the wait for the kernel before.

use super::Fault;
use super::flow::Graph;
use crate::ptx::ir::Entry;
use crate::ptx::op::{Op, Space};

pub fn check(entry: &Entry, graph: &Graph) -> Result<(), Fault> {
    let overlaps = |op| matches!(op, Op::WaitForPrerequisites | Op::LaunchDependents);
    if !entry.instructions().any(|(_, it)| overlaps(it.op)) {
        return Ok(());
    }
    graph.explore(false, |_, instruction, has_waited| {
        let action = match instruction.op {
            Op::WaitForPrerequisites => return Ok(true),
            _ if has_waited => return Ok(true),
            Op::LaunchDependents if !entry.continues_launch => "lets the next kernel start",
            op if uses_global_memory(op) => "uses global memory",
            _ => return Ok(false),
        };
        Err(format!("it {action} before a griddepcontrol.wait"))
    })
}

/// A prefetch does not count, since L2 stays coherent. Nor does a load of packed weights, which never change.
fn uses_global_memory(op: Op) -> bool {
    match op {
        Op::Load(space, ..)
        | Op::Store(space, ..)
        | Op::LoadNarrow { space, .. }
        | Op::StoreNarrow(space, _) => space == Space::Global,
        Op::AtomicAdd(_)
        | Op::AtomicMax
        | Op::CpAsyncCached
        | Op::CpAsyncVector { .. }
        | Op::CpAsyncVectorOrZeros
        | Op::TmaLoad { .. }
        | Op::TmaStore { .. } => true,
        _ => false,
    }
}
