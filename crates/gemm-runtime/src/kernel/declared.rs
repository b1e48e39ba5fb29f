//! The trait of the structs that the macro generates.

use std::fmt::Debug;

use crate::inject::Program;
use crate::spec::{join_ptx, summary};
use crate::{Device, Kernel, MemoryMut, Module, Result, Spec};

/// What every struct from [`gemm_kernel!`](crate::gemm_kernel) implements, so that a layer can be
/// generic over its kernel. Code that names the struct needs no import: it has methods of its own.
///
/// ```
/// use gemm_runtime::{Buffer, Device, GemmKernel, Result, gemm_kernel};
///
/// fn run_once<K: GemmKernel>(device: &Device, args: K::Args<'_>) -> Result<()> {
///     K::load_lazy(device)?.launch(device, args)
/// }
///
/// gemm_kernel! { struct Product { precision: f32 } }
///
/// let device = Device::auto()?;
/// let x = Buffer::from_slice(&device, 1, 2, &[3.0, 4.0])?;
/// let mut y = Buffer::zeros(&device, 1, 1)?;
/// run_once::<Product>(&device, ProductArgs { a: x.view(), b: x.view().t(), out: y.view_mut() })?;
/// assert_eq!(y.to_vec()?, [25.0]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
pub trait GemmKernel: Clone + Debug + Send + Sync + 'static {
    /// The arguments of a launch: `NameArgs`, for a struct called `Name`.
    type Args<'a>: Debug;

    /// The declaration.
    fn spec() -> &'static Spec;

    /// The name, target and PTX of each module of each build, the newest build first.
    fn modules() -> &'static [Module];

    /// Every module's PTX, each under a heading.
    fn ptx() -> String {
        join_ptx(Self::modules())
    }

    /// A line for each module, as from [`Spec::summary`].
    fn summary() -> String {
        summary(Self::spec(), Self::modules())
    }

    /// Compiles the newest build that the device can run. An `injected` epilogue needs
    /// [`load_with_programs`](Self::load_with_programs) instead.
    fn load(device: &Device) -> Result<Self> {
        Self::load_with_programs(device, &[])
    }

    /// As [`load`](Self::load), but compiles each module at the first launch that needs it.
    fn load_lazy(device: &Device) -> Result<Self> {
        Self::load_lazy_with_programs(device, &[])
    }

    /// As [`load`](Self::load), with the P programs of an `injected(P)` epilogue, or none for any
    /// other.
    fn load_with_programs(device: &Device, programs: &[Program]) -> Result<Self>;

    /// As [`load_with_programs`](Self::load_with_programs), but compiles each module at the first
    /// launch that needs it.
    fn load_lazy_with_programs(device: &Device, programs: &[Program]) -> Result<Self>;

    /// As [`Kernel::launch`].
    fn launch(&self, device: &Device, args: Self::Args<'_>) -> Result<()>;

    /// As [`Kernel::launch_with_workspace`].
    fn launch_with_workspace(
        &self,
        device: &Device,
        args: Self::Args<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()>;

    /// As [`Kernel::workspace_bytes`].
    fn workspace_bytes(&self, args: &Self::Args<'_>) -> Result<usize>;

    /// As [`Kernel::max_workspace_bytes`].
    fn max_workspace_bytes(&self, args: &Self::Args<'_>, max_m: usize) -> Result<usize>;

    /// The same kernel, with its types checked at run time.
    fn kernel(&self) -> &Kernel;
}
