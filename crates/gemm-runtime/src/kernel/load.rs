//! Makes a kernel from a declaration's modules, and compiles them.

use std::sync::Arc;

use super::code::Code;
use super::{Kernel, Loaded};
use crate::compile::threads;
use crate::device::Backend;
use crate::error::mismatch;
use crate::function::{Function, check_home};
use crate::inject::Program;
use crate::selection::Selection;
use crate::spec::generated;
use crate::tools::{KernelExt, SpecExt};
use crate::{Device, Module, Result, Spec, cuda};

/// When a kernel's modules are compiled.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Timing {
    /// All of them, as it loads.
    Now,
    /// Each at the first launch that needs it.
    Lazy,
}

impl Kernel {
    /// Generates the modules of the newest build that the device can run, and compiles them all, on
    /// every core if the driver is for CUDA 12.0 or later.
    pub fn load(device: &Device, spec: &Spec) -> Result<Self> {
        Self::load_with_programs(device, spec, &[])
    }

    /// As [`load`](Self::load), but compiles each module at the first launch that needs it.
    pub fn load_lazy(device: &Device, spec: &Spec) -> Result<Self> {
        Self::load_lazy_with_programs(device, spec, &[])
    }

    /// As [`load`](Self::load), with the P programs of an `injected(P)` epilogue, or none for any
    /// other. Batch i runs program i % P, whose inputs are the closure's parameters.
    pub fn load_with_programs(device: &Device, spec: &Spec, programs: &[Program]) -> Result<Self> {
        Self::generate(device, spec, programs, Timing::Now)
    }

    /// As [`load_with_programs`](Self::load_with_programs), but compiles each module at the first
    /// launch that needs it.
    pub fn load_lazy_with_programs(
        device: &Device,
        spec: &Spec,
        programs: &[Program],
    ) -> Result<Self> {
        Self::generate(device, spec, programs, Timing::Lazy)
    }

    /// A kernel like this one, of the same build, with other programs. Nothing is generated or parsed
    /// again, and only the modules that have sites are compiled: lazily, if this kernel's were.
    pub fn with_programs(&self, device: &Device, programs: &[Program]) -> Result<Self> {
        check_home("kernel", self.0.home, device)?;
        let code = self.0.code.with_programs(&self.0.spec, programs)?;
        Self::new(
            device,
            self.0.spec.clone(),
            self.0.build,
            code,
            self.0.timing,
        )
    }

    /// Loads your own edit of the declaration's PTX: one text for each of [`Spec::modules`].
    /// The device takes the build that [`load`](Self::load) would, and ignores the others' texts.
    /// Any injection sites are left as the texts have them.
    ///
    /// # Safety
    ///
    /// Each text must keep its module's entry name and parameters. On a GPU it must also touch no
    /// memory that the original would not. The simulator checks that, so there any text is sound.
    #[allow(unsafe_code)]
    pub unsafe fn load_with_ptx(device: &Device, spec: &Spec, ptx: &[&str]) -> Result<Self> {
        let count = spec.first_module(spec.builds().plans.len());
        if count != ptx.len() {
            let texts = |count| format!("{count} texts");
            return Err(mismatch("ptx", texts(ptx.len()), texts(count)));
        }
        let (build, modules) = generate(device, spec)?;
        let edited = modules
            .into_iter()
            .zip(&ptx[spec.first_module(build)..])
            .map(|(module, ptx)| module.with_ptx((*ptx).to_owned()));
        Self::new(
            device,
            spec.clone(),
            build,
            Code::verbatim(edited),
            Timing::Now,
        )
    }

    /// Compiles only the kernels that a K of 0 takes. No other launch may be made.
    pub(crate) fn load_without_product(device: &Device, spec: &Spec) -> Result<Self> {
        let (build, modules) = device.choose(&spec.needs(), |build| {
            generated(spec.builds().plans[build].modules_without_product())
        })?;
        let emitted =
            Vec::from_iter((0..modules.len()).filter(|&it| !modules[it].ptx().is_empty()));
        let kernel = Self::new(
            device,
            spec.clone(),
            build,
            Code::verbatim(modules),
            Timing::Lazy,
        )?;
        (emitted.into_iter()).try_for_each(|index| kernel.function(device, index).map(drop))?;
        Ok(kernel)
    }

    /// Has a grouped kernel, which was just loaded, choose its tiles for this part of each M.
    pub(crate) fn expecting(mut self, used_share: f64) -> Self {
        let loaded = Arc::get_mut(&mut self.0).expect("it has no clone yet");
        loaded.selection.used_share = used_share;
        self
    }

    pub(super) fn new(
        device: &Device,
        spec: Spec,
        build: usize,
        code: Code,
        timing: Timing,
    ) -> Result<Self> {
        let pool = match &device.backend {
            Backend::Cuda(gpu) if gpu.has_pools() => Some(cuda::Pool::of(gpu)?),
            _ => None,
        };
        let kernel = Self(Arc::new(Loaded {
            spec,
            build,
            home: device.home(),
            code,
            timing,
            selection: Selection::new(device.machine()),
            pool,
        }));
        match timing {
            Timing::Now => kernel.compiled(device),
            Timing::Lazy => Ok(kernel),
        }
    }

    fn generate(
        device: &Device,
        spec: &Spec,
        programs: &[Program],
        timing: Timing,
    ) -> Result<Self> {
        let (build, modules) = generate(device, spec)?;
        let code = Code::new(spec, modules, programs)?;
        Self::new(device, spec.clone(), build, code, timing)
    }

    fn compiled(self, device: &Device) -> Result<Self> {
        let (count, cores) = (self.plan().kernels.len(), threads::cores().get());
        let compile = |(): &mut (), (): &mut (), index| self.function(device, index).map(drop);
        threads::share(count, cores, || ((), ()), compile)?;
        Ok(self)
    }

    pub(crate) fn function(&self, device: &Device, index: usize) -> Result<&Function> {
        self.0.code.function(device, self.plan(), index)
    }
}

/// The build that a device takes, and its modules.
fn generate(device: &Device, spec: &Spec) -> Result<(usize, Vec<Module>)> {
    device.choose(&spec.needs(), |build| {
        generated(spec.builds().plans[build].modules())
    })
}
