//! For tools that work on any declaration: the `gemm` command, the checker, benchmarks, and bindings
//! for other languages.
//!
//! **This module is not stable.** It hands out the types of `gemm-dsl`, whose API changes freely, so
//! a crate that uses it should pin the exact versions of both.
//!
//! A [`Signature`] lists a declaration's arguments, and [`Args`] can be collected from a name and a
//! [`Value`] for each:
//!
//! ```
//! use gemm_runtime::tools::{SpecExt, Value};
//! use gemm_runtime::{Buffer, Device, Kernel, Spec};
//!
//! let device = Device::simulator();
//! let spec: Spec = "precision: f32, epilogue: |acc, alpha: scalar| alpha * acc".parse()?;
//! let names: Vec<_> = spec.signature().iter().map(|arg| arg.name.as_str()).collect();
//! assert_eq!(names, ["a", "b", "alpha", "out"]);
//!
//! let x = Buffer::from_slice(&device, 1, 2, &[3.0_f32, 4.0])?;
//! let mut y = Buffer::<f32>::zeros(&device, 1, 1)?;
//! let values = [
//!     Value::Read(x.view().into()),
//!     Value::Read(x.view().t().into()),
//!     Value::Scalar(2.0),
//!     Value::Write(y.view_mut().into()),
//! ];
//! Kernel::load_lazy(&device, &spec)?.launch(&device, names.into_iter().zip(values).collect())?;
//! assert_eq!(y.to_vec()?, [50.0]);
//! # Ok::<(), gemm_runtime::Error>(())
//! ```

pub use gemm_dsl::signature::Signature;
use gemm_dsl::{Builds, Choice, DType, Major, Plan, Size};

pub use crate::args::Value;
pub use crate::compile::target::Target;
pub use crate::cuda::search::open_library;
use crate::experts::{Activation, GroupScore, Projection, Scoring};
pub use crate::packed::PackedForm;
pub use crate::quantise::args::AnyQuantiseArgs;
pub use crate::quantise::quantiser::AnyQuantiser;
pub use crate::spec::join_ptx;
pub use crate::view::RawMemory;
use crate::{AnyScales, AnyScalesMut, AnyView, AnyViewMut, Args, Device, MemoryMut, Result};

/// What the choice of a kernel knows of a device.
pub fn machine(device: &Device) -> gemm_dsl::target::Machine {
    device.machine()
}

/// What the compiler made of a [`Spec`](crate::Spec).
pub trait SpecExt {
    /// The arguments that a launch takes.
    fn signature(&self) -> &Signature;

    /// The plan of each build.
    fn builds(&self) -> &Builds;

    /// The value of each key.
    fn declared(&self) -> &gemm_dsl::Spec {
        &self.builds().spec
    }

    /// The plan of the newest build.
    fn plan(&self) -> &Plan {
        &self.builds().plans[0]
    }
}

/// The ways in which a [`Kernel`](crate::Kernel) can run, for measuring and checking each of them.
pub trait KernelExt {
    /// The plan of the build that was loaded.
    fn plan(&self) -> &Plan;

    /// Every way that the declaration can run a shape.
    fn choices(&self, size: impl Into<Size>) -> Vec<Choice>;

    /// Compiles the GEMM kernel that a launch of this size would take, if it was loaded lazily.
    fn compile_for(&self, device: &Device, size: Size) -> Result<()>;

    /// Launches one of [`choices`](Self::choices), in place of the cost model's.
    fn launch_choice(
        &self,
        device: &Device,
        args: Args<'_>,
        workspace: &mut impl MemoryMut<u8>,
        choice: Choice,
    ) -> Result<()>;
}

/// The parts of a [`Routing`](crate::experts::Routing) that it has no methods to read.
pub trait RoutingExt {
    /// Its scoring, the arguments of any `groups`, whether it renormalises, and its scale.
    fn rule(&self) -> (Scoring, Option<(usize, usize, GroupScore)>, bool, f32);
}

/// The same for an [`ExpertsSpec`](crate::experts::ExpertsSpec).
pub trait ExpertsSpecExt {
    /// Its activation.
    fn stated_activation(&self) -> Activation;

    /// The distance within a projection's pairs, unless that is 1.
    fn stated_distance(&self, projection: Projection) -> Option<u32>;
}

/// Views of a `Buffer<u8>` or of [`RawMemory`] as elements whose type is known only at run time.
/// Offsets and strides count those elements.
pub trait BufferExt {
    /// As [`View::strided_batches`](crate::View::strided_batches), and transposed for [`Major::Col`].
    fn view_as(
        &self,
        dtype: DType,
        major: Major,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<AnyView<'_>>;

    /// As [`ViewMut::strided_batches`](crate::ViewMut::strided_batches).
    fn view_mut_as(
        &mut self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<AnyViewMut<'_>>;

    /// As [`Scales::strided_batches`](crate::Scales::strided_batches).
    fn scales_as(
        &self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<AnyScales<'_>>;

    /// As [`ScalesMut::strided_batches`](crate::ScalesMut::strided_batches).
    fn scales_mut_as(
        &mut self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<AnyScalesMut<'_>>;
}
