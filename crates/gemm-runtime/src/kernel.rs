//! A declaration loaded for a device.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use gemm_dsl::Problem;

use crate::device::{Backend, Home};
use crate::{Args, Device, Error, Module, Result, Spec, cuda, simulator};

/// A loaded declaration, whose operands are checked at launch. Clones share the compiled code.
///
/// It launches on any stream of the context that it was loaded for, from any thread. It must
/// outlive every CUDA graph that captured one of its launches.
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
    home: Home,
    modules: Cow<'static, [Module]>,
    /// One for each module, filled when it is compiled.
    functions: Vec<OnceLock<Function>>,
}

enum Function {
    Cuda(cuda::Function),
    Simulator(simulator::Function),
}

impl Kernel {
    /// Generates the declaration's modules and compiles them, in parallel.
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

    /// The declaration.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// Queues `out = a · b` on the device's stream. If this fails, nothing is written.
    pub fn launch(&self, device: &Device, args: Args<'_>) -> Result<()> {
        let (plan, home) = (self.0.spec.plan(), device.home());
        let shape = args.check(&plan.spec)?;
        // Simulators have separate memories, but run the same code.
        if !matches!(
            (home, self.0.home),
            (Home::Simulator { .. }, Home::Simulator { .. })
        ) {
            home.expect("kernel", self.0.home)?;
        }
        args.check_home(home)?;

        let Args { a, b, out } = args;
        let stream = device.stream().map(|stream| &**stream);
        let leases = [
            a.source.lease(stream),
            b.source.lease(stream),
            out.sink.lease(stream),
        ];
        let problem = Problem {
            shape,
            a: a.extent.at(leases[0].0),
            b: b.extent.at(leases[1].0),
            out: out.extent.at(leases[2].0),
        };
        let launches = plan
            .launches(&problem)
            .map_err(|unaligned| Error::Unaligned {
                operand: unaligned.operand.name(),
                problem: unaligned.to_string(),
            })?;
        for launch in &launches {
            match (self.function(device, launch.kernel)?, &device.0) {
                (Function::Cuda(function), Backend::Cuda(gpu)) => function.launch(gpu, launch),
                (Function::Simulator(function), Backend::Simulator(machine)) => {
                    function.launch(machine, launch, &problem)
                }
                _ => Err(home.refuse("kernel", self.0.home)),
            }?;
        }
        Ok(())
    }

    fn new(device: &Device, spec: Spec, modules: Cow<'static, [Module]>) -> Result<Self> {
        if let Backend::Cuda(gpu) = &device.0 {
            spec.plan()
                .kernels
                .iter()
                .try_for_each(|kernel| gpu.check_arch(kernel.arch()))?;
        }
        let functions = modules.iter().map(|_| OnceLock::new()).collect();
        let home = device.home();
        Ok(Self(Arc::new(Loaded {
            spec,
            home,
            modules,
            functions,
        })))
    }

    fn compiled(self, device: &Device) -> Result<Self> {
        let compile = |index| self.function(device, index).map(drop);
        std::thread::scope(|scope| {
            let spawn = |index| scope.spawn(move || compile(index));
            let others: Vec<_> = (1..self.0.modules.len()).map(spawn).collect();
            compile(0)?;
            let resume = |panic| std::panic::resume_unwind(panic);
            others
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(resume))
        })?;
        Ok(self)
    }

    fn function(&self, device: &Device, index: usize) -> Result<&Function> {
        let slot = &self.0.functions[index];
        if let Some(function) = slot.get() {
            return Ok(function);
        }
        let module = &self.0.modules[index];
        let resources = self.0.spec.plan().kernels[index].resources();
        let function = match &device.0 {
            Backend::Cuda(gpu) => Function::Cuda(cuda::Function::load(gpu, module, resources)?),
            Backend::Simulator(_) => {
                Function::Simulator(simulator::Function::load(module, resources)?)
            }
        };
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

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.0.spec)
    }
}
