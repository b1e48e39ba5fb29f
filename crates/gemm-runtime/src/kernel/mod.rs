//! A declaration loaded for a device.

mod code;
mod declared;
mod embedded;
mod load;
mod workspace;

use std::fmt;
use std::sync::Arc;

pub use declared::GemmKernel;
pub use embedded::Embedded;
use gemm_dsl::{ArgValue, Choice, InputWords, Launches, Plan, Problem, Side, Size, Summands};
pub use load::Timing;
pub(crate) use workspace::Lent;
pub use workspace::{max_workspace_bytes, workspace_bytes};

use crate::args::{Binding, Checked, Leases, Value};
use crate::device::Home;
use crate::error::mismatch;
use crate::function::check_home;
use crate::selection::Selection;
use crate::tools::{KernelExt, SpecExt};
use crate::{Args, Device, Error, MemoryMut, Result, Spec, cuda, simulator};

/// A loaded declaration, whose operands are checked at launch. Clones share the compiled code.
///
/// It launches on any stream of the context that it was loaded for, from any thread. Code that a
/// CUDA graph has captured stays loaded after this is dropped.
///
/// ```
/// use gemm_runtime::{Args, Buffer, Device, Kernel, f16};
///
/// let device = Device::auto()?;
/// let kernel = Kernel::load(&device, &"precision: f16, layout: row * row".parse()?)?;
/// let a = Buffer::from_slice(&device, 8, 8, &[f16::ONE; 64])?;
/// let mut out = Buffer::<f16>::zeros(&device, 8, 8)?;
/// kernel.launch(&device, Args::new(a.view(), a.view(), out.view_mut()))?;
/// assert_eq!(out.to_vec()?, [f16::from_f32(8.0); 64]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Loaded>);

struct Loaded {
    spec: Spec,
    /// Which of its builds was loaded.
    build: usize,
    home: Home,
    code: code::Code,
    timing: Timing,
    selection: Selection,
    /// Where a GPU takes a workspace from, if it has pools.
    pool: Option<cuda::Pool>,
}

impl Kernel {
    /// The declaration.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The target of the build that was loaded: `sm_90a`, `sm_89` or `sm_80`.
    pub fn arch(&self) -> &str {
        self.plan().arch.name()
    }

    /// Queues `out = epilogue(a · b)` on the device's stream. If this is refused, nothing is written.
    ///
    /// If the shape needs a workspace, this takes stream-ordered memory for it.
    pub fn launch(&self, device: &Device, args: Args<'_>) -> Result<()> {
        args.bind(self.spec(), |values| launch(self, device, values))
    }

    /// As [`launch`](Self::launch), but never allocates. The workspace may start anywhere and hold
    /// anything, and serves one launch at a time.
    pub fn launch_with_workspace(
        &self,
        device: &Device,
        args: Args<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        args.bind(self.spec(), |values| {
            launch_with_workspace(self, device, values, workspace)
        })
    }

    /// The workspace that a launch with these arguments needs. It is often 0.
    pub fn workspace_bytes(&self, args: &Args<'_>) -> Result<usize> {
        args.bind(self.spec(), |values| workspace_bytes(self, values))
    }

    /// A workspace that serves every launch that differs from this one only in M, up to `max_m`. An `a`
    /// that is gathered from may have as many rows as that too.
    pub fn max_workspace_bytes(&self, args: &Args<'_>, max_m: usize) -> Result<usize> {
        args.bind(self.spec(), |values| {
            max_workspace_bytes(self, values, max_m)
        })
    }

    pub(crate) fn home(&self) -> Home {
        self.0.home
    }

    pub(crate) fn run(
        &self,
        device: &Device,
        values: &mut [Option<Value<'_>>],
        workspace: Option<Lent<'_>>,
        choice: Option<Choice>,
        summands: Option<&Summands>,
    ) -> Result<()> {
        let (plan, selection) = (self.plan(), &self.0.selection);
        let binding = Binding::new(self.spec(), values)?;
        let mut checked = Checked::new();
        let size = binding.check(&mut checked)?;
        check_format(plan, &checked)?;
        check_home("kernel", self.0.home, device)?;
        binding.check_memory(device)?;
        let way = match choice {
            None => selection.choose(plan, size),
            Some(choice) if plan.offers(size, selection.machine, choice) => {
                plan.way(size, choice, selection.machine)
            }
            Some(choice) => {
                return Err(mismatch(
                    "choice",
                    format!("{choice:?}"),
                    "one of this shape's",
                ));
            }
        };

        let _turn = device.take_turn()?;
        let stream = device.stream().map(|stream| &**stream);
        let mut leases = Leases::new();
        binding.lease(stream, &mut checked, &mut leases);
        let problem = Problem {
            summands,
            ..Problem::new(&plan.spec, size, &checked)
        };
        let mut words = InputWords::new();
        plan.input_words(&problem, &mut words);
        let (job, scratch) = self.provide(device, &problem, way, workspace.as_ref())?;
        let needed = job.workspace_bytes();
        let lease = (workspace.filter(|_| needed > 0)).map(|it| it.sink.lease(stream));
        let address = match (&lease, &scratch) {
            (Some(lease), _) => lease.address,
            (None, scratch) => scratch.as_ref().map_or(0, |it| it.address()),
        };

        let mut launches = Launches::new();
        job.launches(address, &words, &mut launches)
            .map_err(Error::too_large)?;
        // Everything that can be refused comes before the first write.
        launches
            .iter()
            .try_for_each(|launch| self.function(device, launch.kernel).map(drop))?;
        for launch in &launches {
            let regions =
                || simulator::regions(self.spec().signature(), &problem, address..address + needed);
            self.function(device, launch.kernel)?
                .launch(device, launch, regions)?;
        }
        Ok(())
    }
}

/// Refuses packed weights that this build would misread.
fn check_format(plan: &Plan, checked: &Checked) -> Result<()> {
    match (&checked[Side::B as usize].1, plan.packed_format()) {
        (ArgValue::Packed(b), Some(format)) if b.format != format => {
            Err(mismatch("b", b.format, format))
        }
        _ => Ok(()),
    }
}

impl KernelExt for Kernel {
    fn plan(&self) -> &Plan {
        &self.0.spec.builds().plans[self.0.build]
    }

    fn choices(&self, size: impl Into<Size>) -> Vec<Choice> {
        self.plan()
            .choices(size, self.0.selection.machine)
            .collect()
    }

    fn compile_for(&self, device: &Device, size: Size) -> Result<()> {
        let (plan, machine) = (self.plan(), self.0.selection.machine);
        let choice = plan.select(size, machine);
        ([choice]
            .into_iter()
            .chain(plan.standby(size, choice, machine)))
        .try_for_each(|it| self.function(device, it.kernel()).map(drop))
    }

    fn launch_choice(
        &self,
        device: &Device,
        args: Args<'_>,
        workspace: &mut impl MemoryMut<u8>,
        choice: Choice,
    ) -> Result<()> {
        let workspace = Some(Lent::new(workspace));
        args.bind(self.spec(), |values| {
            self.run(device, values, workspace, Some(choice), None)
        })
    }
}

/// Launches with a value for each argument, in the order of the signature.
pub fn launch(kernel: &Kernel, device: &Device, values: &mut [Option<Value<'_>>]) -> Result<()> {
    kernel.run(device, values, None, None, None)
}

/// As [`launch`], in the caller's workspace.
pub fn launch_with_workspace(
    kernel: &Kernel,
    device: &Device,
    values: &mut [Option<Value<'_>>],
    workspace: &mut impl MemoryMut<u8>,
) -> Result<()> {
    kernel.run(device, values, Some(Lent::new(workspace)), None, None)
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.0.spec)
    }
}
