//! [`Spec`] -> [`Plan`]: every number that `codegen` and `launch` need.

mod combine;
mod config;
mod copy;
mod copy_kernel;
mod epilogue;
mod fit_error;
mod group_fit;
mod guard;
mod helpers;
mod kernel;
mod mainloop;
mod pack;
mod params;
pub mod rules;
mod scheduler;
mod shared;
mod small;

mod tile;

pub use combine::{CombinePlan, Summand};
pub use config::{Config, Teamwork};
pub use copy::{CopyPlan, Lines};
pub use copy_kernel::CopyKernel;
pub use epilogue::{
    ArgParam, ArgPlan, Chunk, EpiloguePlan, InputPlan, MatrixLoads, OpPlan, OutputPath, OutputPlan,
    Readers, ReductionPlan, SUBTILE_COLUMNS, SharedMemoryPlan, Staging, StorePlan, UNIT,
};
pub use fit_error::FitError;
pub use group_fit::GroupFit;
pub use guard::Range;
pub use helpers::{ElementwisePlan, EpilogueKernel, HELPER_THREADS, ReducePlan};
pub use kernel::KernelPlan;
pub use mainloop::{
    Arithmetic, GatherPlan, MainloopKind, MainloopPlan, MmaKind, OperandTile, Route, ScaleRole,
    StageLayout, StagedScales, UniformScale, Warps, WgmmaPlan,
};
pub use pack::PackPlan;
use params::ParamSet;
pub use params::{CopyParam, GuardParam, PackParam, Param, ScaleField};
pub use scheduler::{Choice, Partition, Schedule, SchedulerPlan, Size};
pub use shared::{GROUP_BLOCKS, MIN_STAGES, SharedLayout};
pub use small::{Count, SmallMath, SmallParam, SmallPlan, SmallTile};

pub use tile::{ConstOrParam, CtaCount, CtaTile, Flex, LaunchTile};

use crate::ptx::ParamKind;
use crate::spec::{Batch, F32As, Spec};
use crate::target::Arch;

/// One *build*: the kernels of a declaration for one arch.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The declaration, less what this build is free to choose.
    pub spec: Spec,
    /// The target.
    pub arch: Arch,
    /// One for each module, in the order of [`Plan::modules`].
    pub kernels: Vec<ModulePlan>,
}

/// One kernel.
#[derive(Clone, Debug)]
pub enum ModulePlan {
    /// Multiplies: the wide kernel, the skinny one or the portable one.
    Gemm(Box<KernelPlan>),
    /// Multiplies small, batched or thin matrices.
    Small(SmallPlan),
    /// Adds split-K partials from the workspace, and rounds them into the output.
    Reduce(EpilogueKernel),
    /// Runs the epilogue on its inputs alone, where K is 0.
    Elementwise(EpilogueKernel),
    /// Reduces the parts of the epilogue's reductions to their results.
    Finish(EpilogueKernel),
    /// Copies operands that cannot be loaded as they are into the workspace.
    Copy(CopyKernel),
    /// Packs `b`.
    Pack(PackPlan),
}

/// What every launch of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// The threads of a CTA.
    pub threads: u32,
    /// The CTAs of a cluster, or the fewest if each launch chooses.
    pub cluster_size: u32,
    /// The dynamic shared memory of a CTA.
    pub shared_bytes: u32,
}

impl ModulePlan {
    /// Its name within its build.
    pub fn name(&self) -> String {
        match self {
            Self::Gemm(kernel) => kernel.name.clone(),
            Self::Small(kernel) => kernel.name(),
            Self::Reduce(reduce) => format!("reduce_{}", reduce.output.dtype),
            Self::Elementwise(it) if it.combine.is_some() => format!("combine_{}", it.output.dtype),
            Self::Elementwise(it) => format!("elementwise_{}", it.output.dtype),
            Self::Finish(it) => format!("finish_{}", it.output.accumulator),
            Self::Copy(copy) => copy.name(),
            Self::Pack(pack) => format!("pack_{}", pack.format.dtype),
        }
    }

    /// What each launch takes.
    pub fn resources(&self) -> Resources {
        match self {
            Self::Gemm(kernel) => kernel.resources(),
            Self::Small(kernel) => kernel.resources(),
            Self::Reduce(it) | Self::Elementwise(it) | Self::Finish(it) => it.resources,
            Self::Copy(_) | Self::Pack(_) => helpers::RESOURCES,
        }
    }

    /// The name and kind of each parameter.
    pub(crate) fn declarations(&self, batch: Batch, is_guarded: bool) -> Vec<(String, ParamKind)> {
        let of_gemm = |param: &Param| param.declaration();
        let (fixed, inputs): (Vec<_>, _) = match self {
            Self::Gemm(kernel) => {
                let epilogue = &kernel.epilogue;
                let output = epilogue.writes_output().then_some(&epilogue.output);
                (kernel.params.iter().map(of_gemm).collect(), output)
            }
            Self::Small(kernel) => (kernel.declarations(), Some(&kernel.output)),
            Self::Reduce(it) | Self::Elementwise(it) | Self::Finish(it) => {
                (it.params.iter().map(of_gemm).collect(), Some(&it.output))
            }
            Self::Copy(_) => (Vec::new(), None),
            Self::Pack(_) => (
                PackPlan::params().map(PackParam::declaration).collect(),
                None,
            ),
        };
        let guard = GuardParam::ALL.into_iter().filter(|_| is_guarded);
        let fixed = fixed.into_iter().chain(guard.map(GuardParam::declaration));
        let of_copies = match self {
            Self::Copy(kernel) => kernel.declarations(batch),
            _ => Vec::new(),
        };
        let fixed = (of_copies.into_iter()).chain(fixed.map(|(name, kind)| (name.into(), kind)));
        let inputs = inputs.into_iter().flat_map(OutputPlan::arg_params);
        fixed
            .chain(inputs.map(|(role, param)| (param.name(role), ParamKind::U64)))
            .collect()
    }
}

impl Plan {
    pub(crate) fn new(spec: Spec, family: Vec<KernelPlan>) -> Self {
        let copies = CopyKernel::of_family(&spec, &family);
        let needs_reduce = (family.iter()).any(|it| it.scheduler.schedule.uses_workspace());
        let output = OutputPlan::of(&spec);
        assert!(
            family.iter().all(|it| it.epilogue.output == output),
            "the reduce and finish kernels serve the whole family"
        );
        // No small kernel splits f32, so they take FMAs wherever the first kernel does.
        let mut unsplit = spec.clone();
        if family.first().is_some_and(KernelPlan::takes_f32) {
            unsplit.precision.f32_as = F32As::Stored;
        }
        let mut kernels = Vec::from_iter(family.into_iter().map(Box::new).map(ModulePlan::Gemm));
        kernels.extend(SmallPlan::of(&unsplit).into_iter().map(ModulePlan::Small));
        kernels.extend(needs_reduce.then(|| ModulePlan::Reduce(EpilogueKernel::reduce(&output))));
        kernels.extend(EpilogueKernel::without_product(&output).map(ModulePlan::Elementwise));
        kernels.extend(EpilogueKernel::finish(&output).map(ModulePlan::Finish));
        kernels.extend(copies.into_iter().map(ModulePlan::Copy));
        kernels.extend(PackPlan::of(&spec).map(ModulePlan::Pack));
        Self {
            arch: spec.target(),
            spec,
            kernels,
        }
    }

    /// The name of a kernel's module and entry, which no other build has.
    pub fn module_name(&self, kernel: &ModulePlan) -> String {
        self.arch.module_name(&kernel.name())
    }

    /// The most shared memory that a CTA of any of its kernels takes.
    pub fn most_shared_bytes(&self) -> u32 {
        let sizes = self.kernels.iter().map(|it| it.resources().shared_bytes);
        sizes.max().unwrap_or(0)
    }

    /// The first kernel of a kind that the build has, and its index.
    pub(crate) fn epilogue_kernel(
        &self,
        is_of_kind: fn(&ModulePlan) -> bool,
    ) -> Option<(usize, &EpilogueKernel)> {
        let index = self.kernels.iter().position(is_of_kind)?;
        match &self.kernels[index] {
            ModulePlan::Reduce(it) | ModulePlan::Elementwise(it) | ModulePlan::Finish(it) => {
                Some((index, it))
            }
            _ => None,
        }
    }

    /// What all of its kernels do with finished accumulators.
    pub(crate) fn output(&self) -> &OutputPlan {
        let any = self.family().next();
        &any.expect("a build has a kernel that multiplies")
            .epilogue
            .output
    }

    /// The kernel that a choice takes, unless it is small.
    pub(crate) fn chosen(&self, choice: Choice) -> &KernelPlan {
        match &self.kernels[choice.kernel] {
            ModulePlan::Gemm(kernel) => kernel,
            _ => unreachable!("the caller has dealt with the small kernels"),
        }
    }

    /// The kernels that multiply, but for the small ones. They come first in `kernels`.
    pub(crate) fn family(&self) -> impl Iterator<Item = &KernelPlan> {
        self.kernels.iter().map_while(|kernel| match kernel {
            ModulePlan::Gemm(kernel) => Some(&**kernel),
            _ => None,
        })
    }
}
