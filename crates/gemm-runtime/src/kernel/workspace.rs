//! The size of a launch's workspace, and the memory for one that the caller does not bring.

use gemm_dsl::{Batch, Batches, Job, Major, Problem, Shape, Way};

use super::Kernel;
use crate::args::{Binding, Checked, Value};
use crate::device::Backend;
use crate::tools::KernelExt;
use crate::view::Sink;
use crate::{Device, Error, MemoryMut, Result, cuda, simulator};

/// A workspace that lasts for one launch.
pub enum Scratch<'a> {
    Cuda(cuda::Scratch<'a>),
    Simulator(simulator::Allocation),
}

/// A workspace that the caller brings.
pub struct Lent<'a> {
    bytes: usize,
    is_probe: bool,
    pub sink: Sink<'a>,
}

impl<'a> Lent<'a> {
    pub fn new(memory: &'a mut impl MemoryMut<u8>) -> Self {
        Self {
            bytes: memory.elements(),
            is_probe: memory.is_probe(),
            sink: memory.sink(),
        }
    }
}

impl Kernel {
    /// A job that has room, and any memory that was taken for it. Where the pieces of f32 operands would
    /// have none, it multiplies with FMAs.
    pub(super) fn provide<'a>(
        &'a self,
        device: &'a Device,
        problem: &'a Problem<'_>,
        way: Way,
        lent: Option<&Lent<'_>>,
    ) -> Result<(Job<'a>, Option<Scratch<'a>>)> {
        lent.map_or(Ok(()), |it| it.sink.source().check("workspace", device))?;
        let (plan, machine) = (self.plan(), self.0.selection.machine);
        let provide = |job: Job<'a>| match (lent.map(|it| it.bytes), job.workspace_bytes() as usize)
        {
            (Some(given), needed) if given < needed => Err(Error::Workspace { given, needed }),
            (Some(_), _) | (None, 0) => Ok((job, None)),
            (None, needed) => Ok((job, Some(self.scratch(device, needed)?))),
        };
        provide(plan.job_by(problem, way, machine)).or_else(|error| {
            let makes_do = !lent.is_some_and(|it| it.is_probe);
            let others = makes_do.then(|| plan.substitutes(problem.size(), way.choice, machine));
            let mut others = others.into_iter().flatten();
            let found = others.find_map(|it| provide(plan.job(problem, it, machine)).ok());
            found.ok_or(error)
        })
    }

    /// The checked arguments, for sizing a workspace.
    fn problem<'c>(
        &self,
        values: &mut [Option<Value<'_>>],
        checked: &'c mut Checked,
    ) -> Result<Problem<'c>> {
        let binding = Binding::new(self.spec(), values)?;
        let size = binding.check(checked)?;
        binding.locate(checked);
        Ok(Problem::new(&self.plan().spec, size, checked))
    }

    fn scratch<'a>(&self, device: &'a Device, bytes: usize) -> Result<Scratch<'a>> {
        match (&device.backend, self.0.pool) {
            (Backend::Cuda(gpu), Some(pool)) => pool.take(gpu, bytes).map(Scratch::Cuda),
            (Backend::Cuda(gpu), None) => Err(Error::Unsupported {
                reason: format!(
                    "{gpu} has no stream-ordered memory, so use `launch_with_workspace` for the \
                     {bytes} bytes that this launch needs"
                ),
            }),
            (Backend::Simulator(machine), _) => {
                simulator::Allocation::dirty(machine, bytes).map(Scratch::Simulator)
            }
        }
    }
}

impl Scratch<'_> {
    pub fn address(&self) -> u64 {
        match self {
            Self::Cuda(scratch) => scratch.address,
            Self::Simulator(allocation) => allocation.address(),
        }
    }
}

/// As [`Kernel::workspace_bytes`], for values in the order of the signature.
pub fn workspace_bytes(kernel: &Kernel, values: &mut [Option<Value<'_>>]) -> Result<usize> {
    let (plan, selection) = (kernel.plan(), &kernel.0.selection);
    let mut checked = Checked::new();
    let problem = kernel.problem(values, &mut checked)?;
    let way = selection.choose(plan, problem.size());
    Ok(plan
        .job_by(&problem, way, selection.machine)
        .workspace_bytes() as usize)
}

/// As [`Kernel::max_workspace_bytes`], for values in the order of the signature.
pub fn max_workspace_bytes(
    kernel: &Kernel,
    values: &mut [Option<Value<'_>>],
    max_m: usize,
) -> Result<usize> {
    let (plan, machine) = (kernel.plan(), kernel.0.selection.machine);
    let mut checked = Checked::new();
    let mut problem = kernel.problem(values, &mut checked)?;
    let m = max_m.min(Shape::MAX_DIMENSION as usize) as u32;
    // Batches with no rows look broadcast. Their stride follows M, so it may be as odd as the pitch.
    if plan.spec.batch == Batch::Strided && (problem.shape.m == 0 || problem.a.batches.count > 1) {
        let stride = problem.a.batches.stride_bytes | problem.a.pitch_bytes;
        problem.a.batches = Batches::new(problem.batches, stride.max(1));
    }
    problem.shape.m = m;
    match plan.spec.layout.a {
        Major::Row if plan.spec.gathers => problem.a.lines = problem.a.lines.max(m),
        Major::Row => problem.a.lines = m,
        Major::Col => problem.a.line_length = m.div_ceil(problem.a.dtype.packing()),
    }
    Ok(plan.max_workspace_bytes(&problem, machine) as usize)
}
