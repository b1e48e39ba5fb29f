//! One multiplication: its workspace, and its launches in order.

use arrayvec::ArrayVec;

use super::{Launch, Matrix, Problem, arguments};
use crate::hardware::Machine;
use crate::plan::{Partition, Scheme, TiledPlan};
use crate::{Choice, DType, KernelPlan, Major, Plan, Shape};

/// Each part of the workspace starts at a multiple of this, wherever the caller's memory does.
const WORKSPACE_ALIGNMENT: u64 = 256;

/// A problem with more pieces of work than a kernel can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a shape of {0} makes more than 2^31 pieces of work for this declaration; use a larger tile, or fewer splits"
)]
pub struct TooLarge(pub Shape);

/// At most two copies, a clearing, the multiplication and a reduction. This is several kilobytes,
/// so the caller provides it.
pub type Launches = ArrayVec<Launch, 5>;

/// A problem, and the way chosen to run it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    plan: &'a Plan,
    choice: Choice,
    problem: &'a Problem,
    partition: Partition,
    /// The workspace holds a copy of `a`, a copy of `b`, and then the slots.
    parts: [u64; 3],
}

impl Plan {
    /// Prepares a problem. `choice` comes from [`Plan::select`] or [`Plan::choices`] for its shape.
    pub fn job<'a>(&'a self, problem: &'a Problem, choice: Choice, machine: Machine) -> Job<'a> {
        let tiled = self.tiled(choice);
        let partition = Partition::new(tiled, problem.shape, choice.splits, machine);
        let slot_bytes = partition.slots.saturating_mul(tiled.slot_bytes(&partition));
        let parts = match problem.out.is_empty() {
            true => [0; 3],
            false => [problem.a.copy_bytes(), problem.b.copy_bytes(), slot_bytes],
        };
        Job {
            plan: self,
            choice,
            problem,
            partition,
            parts,
        }
    }

    /// Enough workspace for this problem, and for any with the same `b` and fewer rows of `a`.
    pub fn max_workspace_bytes(&self, problem: &Problem, machine: Machine) -> u64 {
        // The pitch of a dense column-major `a` follows M, and so does its alignment.
        let a = match self.spec.layout.a {
            Major::Row => problem.a.copy_bytes(),
            Major::Col => problem.a.packed_bytes(),
        };
        total_bytes([
            a,
            problem.b.copy_bytes(),
            self.most_slot_bytes(problem.shape, machine),
        ])
    }

    fn helper(&self, is_wanted: fn(&KernelPlan) -> bool) -> usize {
        self.kernels
            .iter()
            .rposition(is_wanted)
            .expect("a plan has the helpers that it needs")
    }
}

fn total_bytes(parts: [u64; 3]) -> u64 {
    let padded = parts.into_iter().filter(|&bytes| bytes > 0);
    padded.fold(0, |total, bytes| {
        total
            .saturating_add(bytes)
            .saturating_add(WORKSPACE_ALIGNMENT)
    })
}

impl Job<'_> {
    /// The workspace that the launches need. It may start anywhere, and hold anything.
    pub fn workspace_bytes(&self) -> u64 {
        total_bytes(self.parts)
    }

    /// Appends the launches, in order. An empty output needs none.
    pub fn launches(&self, workspace: u64, launches: &mut Launches) -> Result<(), TooLarge> {
        if self.problem.out.is_empty() {
            return Ok(());
        }
        self.push_launches(workspace, launches)
            .ok_or(TooLarge(self.problem.shape))
    }

    fn push_launches(&self, workspace: u64, launches: &mut Launches) -> Option<()> {
        let (plan, partition, tiled) = (self.plan, &self.partition, self.plan.tiled(self.choice));
        let mut next = workspace;
        let [at_a, at_b, partials] = self.parts.map(|bytes| {
            let start = next.next_multiple_of(WORKSPACE_ALIGNMENT);
            next = start + bytes;
            start
        });

        let repack = || plan.helper(|kernel| matches!(kernel, KernelPlan::Repack(_)));
        let mut problem = *self.problem;
        for (matrix, address) in [(&mut problem.a, at_a), (&mut problem.b, at_b)] {
            if matrix.copy_bytes() > 0 {
                let copy = matrix.packed(address);
                launches.push(arguments::repack(plan, repack(), matrix, &copy)?);
                *matrix = copy;
            }
        }
        if tiled.scheme == Scheme::Atomic {
            let slots = slots_as_halves(tiled, partition, partials)?;
            let nothing = Matrix {
                line_length: 0,
                ..slots
            };
            launches.push(arguments::repack(plan, repack(), &nothing, &slots)?);
        }

        let context = arguments::Context {
            plan,
            tiled,
            problem: &problem,
            partition,
            partials,
        };
        launches.push(context.multiply(self.choice.kernel)?);
        if partition.split_tiles() > 0 {
            let reduce = plan.helper(|kernel| matches!(kernel, KernelPlan::Reduce(_)));
            launches.push(context.reduce(reduce)?);
        }
        Some(())
    }
}

/// The slots as 16-bit elements, for the repack kernel to fill with zeros.
fn slots_as_halves(tiled: &TiledPlan, partition: &Partition, address: u64) -> Option<Matrix> {
    let lines = partition.slots.checked_mul(partition.slot_rows.into())?;
    Some(Matrix::dense(
        DType::F16,
        address,
        lines.try_into().ok()?,
        2 * tiled.cluster_tile()[1],
    ))
}
