//! Makes a kernel from a declaration's modules, and compiles them.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::{Kernel, Loaded};
use crate::device::Backend;
use crate::function::Function;
use crate::selection::Selection;
use crate::{Device, Error, Module, Result, Spec, cuda};

impl Kernel {
    /// Generates the declaration's modules and compiles them all, in parallel if the driver can.
    pub fn load(device: &Device, spec: &Spec) -> Result<Self> {
        Self::load_lazy(device, spec)?.compiled(device)
    }

    /// As [`load`](Self::load), but compiles each module at the first launch that needs it.
    pub fn load_lazy(device: &Device, spec: &Spec) -> Result<Self> {
        Self::new(device, spec.clone(), spec.modules()?.into())
    }

    /// Loads your own edit of the declaration's PTX: one text for each of [`Spec::modules`].
    ///
    /// # Safety
    ///
    /// Each text must keep its module's entry name and parameters. On a GPU it must also touch no
    /// memory that the original would not. The simulator checks that, so there any text is sound.
    #[allow(unsafe_code)]
    pub unsafe fn load_with_ptx(device: &Device, spec: &Spec, ptx: &[&str]) -> Result<Self> {
        let modules = spec.modules()?;
        if modules.len() != ptx.len() {
            let texts = |count| format!("{count} texts");
            let (got, needed) = (texts(ptx.len()), texts(modules.len()));
            return Err(Error::Mismatch {
                operand: "ptx",
                got,
                needed,
            });
        }
        let edited = modules
            .into_iter()
            .zip(ptx)
            .map(|(module, ptx)| module.with_ptx(ptx));
        Self::new(device, spec.clone(), edited.collect())?.compiled(device)
    }

    fn new(device: &Device, spec: Spec, modules: Cow<'static, [Module]>) -> Result<Self> {
        let mut pool = None;
        if let Backend::Cuda(gpu) = &device.backend {
            spec.plan()
                .kernels
                .iter()
                .try_for_each(|kernel| gpu.check_arch(kernel.arch()))?;
            pool = Some(cuda::Pool::of(gpu)?);
        }
        Ok(Self(Arc::new(Loaded {
            spec,
            home: device.home(),
            functions: modules.iter().map(|_| OnceLock::new()).collect(),
            modules,
            selection: Selection::new(device.machine()),
            pool,
        })))
    }

    fn compiled(self, device: &Device) -> Result<Self> {
        let compile = |index| self.function(device, index).map(drop);
        std::thread::scope(|scope| {
            let spawn =
                |index| std::thread::Builder::new().spawn_scoped(scope, move || compile(index));
            let threads: Vec<_> = (0..self.0.modules.len()).map(spawn).collect();
            threads
                .into_iter()
                .enumerate()
                .try_for_each(|(index, thread)| match thread {
                    Ok(thread) => thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    Err(_) => compile(index),
                })
        })?;
        Ok(self)
    }

    pub(super) fn function(&self, device: &Device, index: usize) -> Result<&Function> {
        let slot = &self.0.functions[index];
        if let Some(function) = slot.get() {
            return Ok(function);
        }
        let module = &self.0.modules[index];
        let resources = self.0.spec.plan().kernels[index].resources();
        let function = Function::load(device, module, resources)?;
        Ok(slot.get_or_init(|| function))
    }
}

#[doc(hidden)]
pub fn load_embedded(
    device: &Device,
    declaration: &str,
    modules: &'static [Module],
    is_lazy: bool,
) -> Result<Kernel> {
    let kernel = Kernel::new(device, declaration.parse()?, modules.into())?;
    if is_lazy {
        Ok(kernel)
    } else {
        kernel.compiled(device)
    }
}
