//! One compiled module, on either kind of device.

use std::sync::Arc;

use gemm_dsl::{Arch, Launch, Resources};
use gemm_sim::Region;

use crate::device::{Backend, Home};
use crate::profile::Needs;
use crate::{Device, Error, Module, Result, cuda, simulator};

pub enum Function {
    Cuda(cuda::Function),
    Simulator(simulator::Function),
}

impl Function {
    pub fn load(device: &Device, module: &Module, resources: Resources) -> Result<Self> {
        let tuned = device.backend.profile().tuned(module);
        let module = tuned.as_ref().unwrap_or(module);
        match &device.backend {
            Backend::Cuda(gpu) => {
                cuda::Function::load(gpu, module, resources, device.compiler.as_ref())
                    .map(Self::Cuda)
            }
            Backend::Simulator(_) => {
                simulator::Function::load(module, resources).map(Self::Simulator)
            }
        }
    }

    /// Launches on a device that passed [`check_home`]. The simulator holds the kernel to `regions`.
    pub fn launch(
        &self,
        device: &Device,
        launch: &Launch,
        regions: impl FnOnce() -> Vec<Region>,
    ) -> Result<()> {
        match (self, &device.backend) {
            (Self::Cuda(function), Backend::Cuda(gpu)) => {
                function.launch(gpu, launch, device.overlaps_launches)
            }
            (Self::Simulator(function), Backend::Simulator(machine)) => {
                function.launch(machine, launch, &regions())
            }
            _ => Err(Error::Internal {
                message: format!("a module for another kind of device reached {device}"),
            }),
        }
    }
}

/// All the compiled kernels of a quantiser or a router, for one target. Clones share them.
#[derive(Clone)]
pub struct Functions {
    pub arch: Arch,
    pub home: Home,
    functions: Arc<[Function]>,
}

impl Functions {
    /// Generates the modules of the target that the device takes, and compiles them.
    pub fn load<R: IntoIterator<Item = Resources>>(
        device: &Device,
        modules: impl Fn(Arch) -> Result<Vec<Module>>,
        resources: impl Fn(Arch) -> R,
    ) -> Result<Self> {
        let needs = |arch| Needs {
            arch,
            shared_bytes: (resources(arch).into_iter())
                .fold(0, |most, it| it.shared_bytes.max(most)),
        };
        let builds: Vec<_> = Arch::all().rev().map(needs).collect();
        let (build, modules) = device.choose(&builds, |build| modules(builds[build].arch))?;
        let arch = builds[build].arch;
        let load = |(module, resources)| Function::load(device, module, resources);
        Ok(Self {
            arch,
            home: device.home(),
            functions: (modules.iter().zip(resources(arch)).map(load)).collect::<Result<_>>()?,
        })
    }

    /// As [`Function::launch`], for each launch in turn.
    pub fn launch(
        &self,
        device: &Device,
        launches: &[Launch],
        regions: impl Fn() -> Vec<Region>,
    ) -> Result<()> {
        let launch = |it: &Launch| self.functions[it.kernel].launch(device, it, &regions);
        launches.iter().try_for_each(launch)
    }
}

/// Refuses code that was loaded for a `home` whose modules `device` cannot run.
pub fn check_home(name: &'static str, home: Home, device: &Device) -> Result<()> {
    match (device.home(), home) {
        // Simulators have separate memories, but run the same code.
        (Home::Simulator { .. }, Home::Simulator { .. }) => Ok(()),
        (here, _) => here.expect(name, home),
    }
}
