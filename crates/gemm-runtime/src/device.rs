//! Where kernels run.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use gemm_dsl::{Arch, target};

use crate::compile::Compiler;
use crate::cuda::{Gpu, Turn};
use crate::error::mismatch;
use crate::profile::{Needs, Profile};
use crate::simulator::Machine;
use crate::{Error, Module, Result, Simulator};

/// A stream of a GPU, or a simulated GPU. Clones are the same device. It prints what it is.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Backend,
    pub(crate) overlaps_launches: bool,
    pub(crate) compiler: Option<Compiler>,
    forced: Option<Arch>,
}

#[derive(Clone)]
pub enum Backend {
    Cuda(Arc<Gpu>),
    Simulator(Arc<Machine>),
}

/// The address space that some memory, or a loaded kernel, belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Cuda { ordinal: usize, context: usize },
    Simulator { id: u64 },
}

impl Device {
    /// The default stream of a GPU's primary context.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Gpu::open(ordinal).map(|gpu| Self::new(Backend::Cuda(Arc::new(gpu))))
    }

    /// Your own cudarc stream. A kernel serves every stream of its context, and memory every stream
    /// of the `CudaContext` handle that allocated it.
    ///
    /// The per-thread stream is a different one on each thread. While cudarc's event tracking is on,
    /// the device orders its work against that of all of them, so memory can move between threads.
    pub fn from_stream(stream: Arc<CudaStream>) -> Result<Self> {
        Gpu::adopt(stream).map(|gpu| Self::new(Backend::Cuda(Arc::new(gpu))))
    }

    /// A GPU simulated on the CPU, with memory of its own. [`Simulator`] has the settings.
    pub fn simulator() -> Self {
        Simulator::new().device()
    }

    /// The first GPU if there is one, and else the simulator. Print the device to see which, and why.
    ///
    /// A GPU that is there but fails to open is an error, not a reason to simulate.
    pub fn auto() -> Result<Self> {
        match Self::cuda(0) {
            Err(Error::NoGpu { reason }) => Ok(Simulator::new().device_because(Some(reason))),
            result => result,
        }
    }

    /// The same device, but each kernel starts only when the one before it has ended.
    ///
    /// Normally a kernel sets itself up and warms the L2 cache during its predecessor's last
    /// microseconds. That never changes a result, but it blurs a profile.
    #[must_use]
    pub fn without_dependent_launch(&self) -> Self {
        Self {
            overlaps_launches: false,
            ..self.clone()
        }
    }

    /// The same device, but `compiler` compiles the modules that are loaded through it.
    ///
    /// The driver keeps all that it compiles on disk, so this is for code that is new each
    /// time. The driver still takes any module that `compiler` refuses, or whose
    /// cubin it cannot load. The simulator has no use for a compiler.
    #[must_use]
    pub fn with_compiler(&self, compiler: Compiler) -> Self {
        Self {
            compiler: Some(compiler),
            ..self.clone()
        }
    }

    /// The same device and memory, but what is loaded through it takes the build that a GPU of
    /// `arch` would: `sm_80`, `sm_89` or `sm_90a`. So one GPU, or the simulator, can test the
    /// others' code. An arch that the GPU cannot run is an error.
    ///
    /// ```
    /// let device = gemm_runtime::Device::simulator().with_arch("sm_80")?;
    /// assert!(device.to_string().ends_with(", forced to sm_80"));
    /// # Ok::<(), gemm_runtime::Error>(())
    /// ```
    pub fn with_arch(&self, arch: &str) -> Result<Self> {
        let unknown = |_| mismatch("arch", format!("{arch:?}"), "sm_80, sm_89 or sm_90a");
        let arch = arch.parse().map_err(unknown)?;
        let backend = &self.backend;
        backend
            .profile()
            .check_arch(arch)
            .map_err(|fault| Error::Unsupported {
                reason: format!("{backend} cannot be forced: {fault}"),
            })?;
        Ok(Self {
            forced: Some(arch),
            ..self.clone()
        })
    }

    /// The stream that launches are queued on. The simulator has none.
    pub fn stream(&self) -> Option<&Arc<CudaStream>> {
        match &self.backend {
            Backend::Cuda(gpu) => Some(gpu.stream()),
            Backend::Simulator(_) => None,
        }
    }

    /// Whether this is the simulator.
    pub fn is_simulator(&self) -> bool {
        self.stream().is_none()
    }

    /// Waits for all queued work. The simulator queues none: its launches end before they return.
    pub fn synchronize(&self) -> Result<()> {
        match &self.backend {
            Backend::Cuda(gpu) => gpu.synchronize(),
            Backend::Simulator(_) => Ok(()),
        }
    }

    pub(crate) fn new(backend: Backend) -> Self {
        Self {
            backend,
            overlaps_launches: true,
            compiler: None,
            forced: None,
        }
    }

    /// The index and the modules of the build that this device takes.
    pub(crate) fn choose(
        &self,
        builds: &[Needs],
        modules: impl FnMut(usize) -> Result<Vec<Module>>,
    ) -> Result<(usize, Vec<Module>)> {
        let real = self.backend.profile();
        let profile = self.forced.map_or(real, |arch| real.limited_to(arch));
        profile.choose(self, builds, modules)
    }

    /// Hold this while queuing work, which then is in order with other threads' on this device.
    pub(crate) fn take_turn(&self) -> Result<Option<Turn>> {
        self.stream().map(|stream| Turn::take(stream)).transpose()
    }

    pub(crate) fn machine(&self) -> target::Machine {
        let (sms, name) = match &self.backend {
            Backend::Cuda(gpu) => (gpu.sms(), gpu.name()),
            Backend::Simulator(machine) => (machine.sms(), ""),
        };
        let capability = self.backend.profile().capability;
        target::Machine::new(sms, [capability.0, capability.1], name)
    }

    pub(crate) fn home(&self) -> Home {
        match &self.backend {
            Backend::Cuda(gpu) => crate::cuda::home(gpu.stream()),
            Backend::Simulator(machine) => machine.home(),
        }
    }
}

impl Backend {
    pub fn profile(&self) -> Profile {
        match self {
            Self::Cuda(gpu) => gpu.profile(),
            Self::Simulator(_) => Profile::of(Arch::DEFAULT),
        }
    }
}

/// `auto`, `cuda`, `cuda:N` or `sim`, in any case.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "auto" => Self::auto(),
            "cuda" | "gpu" => Self::cuda(0),
            "sim" | "simulator" => Ok(Self::simulator()),
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(ordinal)) => Self::cuda(ordinal),
                _ => Err(Error::UnknownDevice {
                    name: name.to_owned(),
                }),
            },
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(gpu) => gpu.fmt(f),
            Self::Simulator(machine) => machine.fmt(f),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend.fmt(f)?;
        self.forced
            .map_or(Ok(()), |arch| write!(f, ", forced to {arch}"))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

impl Home {
    /// Refuses an operand that lives anywhere but here.
    pub fn expect(self, operand: &'static str, found: Self) -> Result<()> {
        if found == self {
            Ok(())
        } else {
            Err(self.refuse(operand, found))
        }
    }

    pub fn refuse(self, operand: &'static str, found: Self) -> Error {
        let name = |home| match home {
            Self::Cuda { ordinal, context } => format!("cuda:{ordinal} (context {context:#x})"),
            Self::Simulator { id } => format!("simulator {id}"),
        };
        Error::WrongDevice {
            operand,
            found: name(found),
            launch: name(self),
        }
    }
}
