//! One multiplication: its workspace, and its launches in order.

use arrayvec::ArrayVec;

use super::arguments::{Arguments, reduce_ctas_per_tile};
use super::copy::OperandCopy;
use super::pieces::RunsOn;
use super::small::SmallLaunch;
use super::{Argument, Grid, Launch, Matrix, Notes, Problem};
use crate::format::DType;
use crate::plan::{Choice, CopyPlan, KernelPlan, ModulePlan, Partition, Plan, Schedule, Size};
use crate::spec::signature::Role;
use crate::spec::{Batch, Major, Shape, Side};
use crate::target::Machine;

/// Each part of the workspace starts at a multiple of this, wherever the caller's memory does.
const WORKSPACE_ALIGNMENT: u64 = 256;

/// A problem with more items of work than a kernel can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} makes more than 2^31 portions of work for this declaration; use a larger tile, or fewer splits"
)]
pub struct TooLarge(pub Size);

/// A product is at most two copy kernels, a clearing, the multiplication and the reduce kernel. One of pieces also has
/// its notes cleared, and may have another standing by. The finish kernel follows. This is many kilobytes, so the
/// caller provides it.
pub type Launches<'a> = ArrayVec<Launch<'a>, 12>;

/// A choice for one size, and what runs in its place on data that its pieces cannot carry. The search for that takes
/// longer than a launch, so this is worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    /// What it was made from.
    pub choice: Choice,
    standby: Option<Choice>,
}

/// A problem, and the way chosen to run it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    plan: &'a Plan,
    choice: Choice,
    problem: &'a Problem<'a>,
    /// A small kernel has none.
    partition: Option<Partition>,
    /// The workspace holds the target of each of the [`copies`](Plan::copies), the slots, the parts of reductions,
    /// and the [`Notes`].
    parts: [u64; 5],
    /// What runs in its place on data that its pieces cannot carry, in the same workspace.
    standby: Option<(Choice, Option<Partition>)>,
}

impl Plan {
    /// Completes a choice, which comes from [`Plan::select`] or [`Plan::choices`] for this size.
    pub fn way(&self, size: Size, choice: Choice, machine: Machine) -> Way {
        let needs_standby = !self.is_small(choice) && self.chosen(choice).needs_standby();
        let standby = needs_standby.then(|| self.standby(size, choice, machine));
        Way {
            choice,
            standby: standby.flatten(),
        }
    }

    /// Prepares a problem, with a choice for its size.
    pub fn job<'a>(&'a self, problem: &'a Problem, choice: Choice, machine: Machine) -> Job<'a> {
        self.job_by(problem, self.way(problem.size(), choice, machine), machine)
    }

    /// The same with a way for its size, which takes no search.
    pub fn job_by<'a>(&'a self, problem: &'a Problem, way: Way, machine: Machine) -> Job<'a> {
        let Way { choice, standby } = way;
        let bare = Job {
            plan: self,
            choice,
            problem,
            partition: None,
            parts: Default::default(),
            standby: None,
        };
        if self.is_small(choice) {
            return bare;
        }
        let kernel = self.chosen(choice);
        let partition = Partition::new(kernel, problem.size(), choice, machine);
        let slot_bytes = partition
            .slots
            .saturating_mul(kernel.slot_bytes(&partition));
        let reduced = self.output().part_bytes(problem.size());
        let parts = match problem.is_empty() || self.elementwise(problem).is_some() {
            true => [0, 0, 0, reduced, 0],
            false => {
                let [first, second] = self.copies(kernel, problem, [0; 2]).map(OperandCopy::bytes);
                let notes = Notes::new(&self.spec, kernel, problem, 0);
                [first, second, slot_bytes, reduced, notes.bytes()]
            }
        };
        let standby = standby.map(|choice| self.job(problem, choice, machine));
        Job {
            partition: Some(partition),
            parts: standby.map_or(parts, |it| {
                std::array::from_fn(|at| parts[at].max(it.parts[at]))
            }),
            standby: standby.map(|it| (it.choice, it.partition)),
            ..bare
        }
    }

    /// Enough workspace for this problem, and for any with the same `b` and fewer rows of `a`.
    pub fn max_workspace_bytes(&self, problem: &Problem, machine: Machine) -> u64 {
        let usable = || {
            self.family()
                .filter(|kernel| self.may_run(kernel, problem.shape, machine))
        };
        let mut problem = *problem;
        if self.spec.layout.a == Major::Col {
            // The pitch of a dense column-major `a` follows M, and so it may be unaligned.
            problem.a.address |= 1;
        }
        let of_kernel = |kernel| {
            self.copies(kernel, &problem, [0; 2])
                .map(OperandCopy::bytes)
        };
        let most = |x: [u64; 2], y: [u64; 2]| [x[0].max(y[0]), x[1].max(y[1])];
        let [first, second] = usable().map(of_kernel).fold([0; 2], most);
        let slots = self.most_slot_bytes(problem.size(), machine);
        let notes = usable().map(|it| Notes::new(&self.spec, it, &problem, 0).bytes());
        total_bytes([
            first,
            second,
            slots,
            self.output().part_bytes(problem.size()),
            notes.max().unwrap_or(0),
        ])
    }

    /// The copies that come before a multiplication, in order, with their targets at these addresses.
    /// They are of `a` and of `b`. But packed weights need none, and `a` may have to be sorted for them first.
    fn copies(
        &self,
        kernel: &KernelPlan,
        problem: &Problem,
        addresses: [u64; 2],
    ) -> [Option<OperandCopy>; 2] {
        let copy = |side, copier: Option<CopyPlan>, mut source: Matrix, address| {
            let kernel = copier?;
            // One matrix that is broadcast makes a copy for each batch of what goes into that.
            let batches = match kernel {
                CopyPlan::Expand(operand, _) if operand.scale.is_micro() => problem
                    .strided(Role::Scale(side))
                    .map(|it| it.batches.count),
                CopyPlan::Sort(..) if self.spec.batch == Batch::Strided => {
                    problem.packed().map(|it| it.orders)
                }
                CopyPlan::GatherAndSort(_) if self.spec.batch == Batch::Strided => {
                    Some(problem.batches)
                }
                _ => None,
            };
            if let CopyPlan::GatherAndSort(_) = kernel {
                source.lines = problem.shape.m;
            }
            source.batches.count = source.batches.count.max(batches.unwrap_or(0));
            let target = source.copy(kernel, address)?;
            Some(OperandCopy {
                side,
                plan: kernel,
                source,
                target,
            })
        };
        let of_operand =
            |side, source, address| copy(side, kernel.mainloop.copy(side), source, address);
        if problem.packed().is_none_or(|it| it.orders == 0) {
            return Side::BOTH
                .map(|side| of_operand(side, *problem.operand(side), side.of(addresses)));
        }
        let sort = copy(
            Side::A,
            Some(CopyPlan::sort(&self.spec)),
            problem.a,
            addresses[0],
        );
        [
            sort,
            sort.and_then(|it| of_operand(Side::A, it.target, addresses[1])),
        ]
    }
}

fn total_bytes(parts: [u64; 5]) -> u64 {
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

    /// Appends the launches, in order. Empty outputs need none. `inputs` are from
    /// [`Plan::input_words`].
    pub fn launches<'w>(
        &self,
        workspace: u64,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Result<(), TooLarge> {
        self.push_launches(workspace, inputs, launches)
            .ok_or(TooLarge(self.problem.size()))
    }

    /// `None` means that a count is too large.
    fn push_launches<'w>(
        &self,
        workspace: u64,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Option<()> {
        let (plan, problem) = (self.plan, self.problem);
        let mut next = workspace;
        let addresses @ [.., parts, notes] = self.parts.map(|bytes| {
            let start = next
                .checked_next_multiple_of(WORKSPACE_ALIGNMENT)
                .unwrap_or(next);
            next = start.saturating_add(bytes);
            start
        });
        match plan.elementwise(problem) {
            _ if problem.is_empty() => {}
            Some((index, kernel)) => {
                kernel.push_elementwise(index, problem, parts, inputs, launches)?
            }
            None => {
                let data = self.standby.map_or(RunsOn::Any, |_| RunsOn::Carried(notes));
                self.push_product(addresses, data, inputs, launches)?;
                if let Some((choice, partition)) = self.standby {
                    let standby = Self {
                        choice,
                        partition,
                        ..*self
                    };
                    standby.push_product(addresses, RunsOn::Others(notes), inputs, launches)?;
                }
            }
        }
        match plan.epilogue_kernel(|it| matches!(it, ModulePlan::Finish(_))) {
            Some((index, kernel)) => kernel.push_finish(index, problem, parts, inputs, launches),
            None => Some(()),
        }
    }

    /// The launches that multiply, with each part of the workspace at these addresses.
    fn push_product<'w>(
        &self,
        [first, second, partials, parts, notes]: [u64; 5],
        data: RunsOn,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Option<()> {
        let Some(partition) = &self.partition else {
            let (plan, tile) = self.plan.chosen_small(self.choice)?;
            let launch = SmallLaunch {
                plan,
                tile,
                problem: self.problem,
            };
            return launch.push(self.choice.kernel, inputs, launches);
        };
        let (plan, kernel) = (self.plan, self.plan.chosen(self.choice));
        let given = Problem {
            notes: Notes::new(&plan.spec, kernel, self.problem, notes),
            ..*self.problem
        };
        let (mut problem, start) = (given, launches.len());
        if kernel.mainloop.arithmetic.pieces.is_some() {
            count(
                kernel
                    .mainloop
                    .arithmetic
                    .loaded_depth(given.shape.k)
                    .into(),
                1,
            )?;
            plan.push_clear_notes(&given, launches)?;
            plan.guard(&mut launches[start..], RunsOn::Any);
        }
        let start = launches.len();
        let copies = plan.copies(kernel, self.problem, [first, second]);
        match copies {
            // The second copies what the first has sorted.
            [sort, Some(copy)] if copy.side == Side::A => {
                plan.push_copies([sort, None], &given, launches)?;
                plan.push_copies([Some(copy), None], &given, launches)?;
            }
            _ => plan.push_copies(copies, &given, launches)?,
        }
        for copy in copies.iter().flatten() {
            *[&mut problem.a, &mut problem.b][copy.side as usize] = copy.target;
        }
        if matches!(kernel.scheduler.schedule, Schedule::AtomicSplitK(_)) {
            let clear = OperandCopy::clear(slots_as_halves(kernel, partition, partials)?);
            plan.push_copies([Some(clear), None], &given, launches)?;
        }

        let arguments = Arguments {
            kernel,
            problem: &problem,
            partition,
            partials,
            parts,
        };
        let value = |&param| arguments.value(param);
        let head = (
            self.choice.kernel,
            grid(kernel, partition)?,
            partition.cluster_size,
        );
        let own_inputs = if kernel.epilogue.writes_output() {
            inputs
        } else {
            &[]
        };
        push(launches, head, kernel.params.iter().map(value), own_inputs);
        if partition.split_tiles() > 0 {
            // It lets the next kernel start before its own wait, so it must never come first.
            let (index, reduce) = (plan.epilogue_kernel(|it| matches!(it, ModulePlan::Reduce(_))))
                .expect("a build that splits tiles has the reduce kernel");
            let ctas = count(
                partition.split_tiles(),
                reduce_ctas_per_tile(&reduce.output, partition),
            )?;
            push(
                launches,
                (index, Grid::Exactly(ctas), 1),
                reduce.params.iter().map(value),
                inputs,
            );
        }
        plan.guard(&mut launches[start..], data);
        Some(())
    }
}

/// The clusters of the kernel that multiplies, unless it could not count its work.
fn grid(kernel: &KernelPlan, partition: &Partition) -> Option<Grid> {
    count(partition.items, partition.launch_tile.sharing_ctas())?;
    count(partition.split_tiles(), partition.tile_length)?;
    count(partition.spans, partition.span_length)?;
    let items = partition.items as u32;
    Some(match kernel.scheduler.schedule {
        Schedule::TilePerCluster(_) => Grid::Exactly(partition.tiles() as u32),
        // Both portions of a span then fall to one cluster.
        Schedule::StreamK if partition.spans > 0 => Grid::AtMost(partition.spans as u32),
        _ if kernel.borrows_buffers(partition) => Grid::Exactly(items),
        // The device knows how many clusters fit only of a size that never changes.
        _ if kernel.scheduler.tile.is_flexible() => Grid::AtMost(partition.wave.min(items)),
        _ => Grid::AtMost(items),
    })
}

/// A product, unless it is too large for the 32 bits in which kernels add such counts.
pub(super) fn count(things: u64, each: u32) -> Option<u32> {
    let count = u32::try_from(things.checked_mul(each.into())?).ok()?;
    (count <= Shape::MAX_DIMENSION).then_some(count)
}

/// Appends a launch. Its arguments are kilobytes, so they are written in place.
pub(super) fn push<'w>(
    launches: &mut Launches<'w>,
    (kernel, grid, cluster_size): (usize, Grid, u32),
    arguments: impl Iterator<Item = Argument>,
    inputs: &'w [u64],
) {
    let index = launches.len();
    launches.push(Launch {
        kernel,
        grid,
        cluster_size,
        arguments: Default::default(),
        inputs,
    });
    launches[index].arguments.extend(arguments);
}

/// The slots as 16-bit elements, for the repack kernel to fill with zeros.
fn slots_as_halves(kernel: &KernelPlan, partition: &Partition, address: u64) -> Option<Matrix> {
    let lines = partition.slots.checked_mul(partition.slot_rows.into())?;
    Some(Matrix::dense(
        DType::F16,
        address,
        lines.try_into().ok()?,
        kernel.epilogue.output.accumulator.bytes() / 2 * partition.launch_tile.cluster_tile()[1],
    ))
}
