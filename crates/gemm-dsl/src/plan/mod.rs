//! [`Spec`] -> [`Plan`]: every number that the emitter and the launcher need.

mod cost;
mod explain;
mod family;
mod helpers;
mod operand;
mod params;
mod partition;
mod refusal;
mod select;
mod store;
mod tiled;

use std::str::FromStr;

pub use cost::CostModel;
pub use helpers::{HELPER_THREADS, ReducePlan, RepackPlan};
pub use operand::OperandTile;
pub use params::Param;
pub use partition::Partition;
pub use select::Choice;
pub use store::{Chunk, StorePlan};
pub use tiled::{Scheme, SharedMap, TiledPlan};

use crate::spec::{Declaration, Key};
use crate::{Arch, Determinism, Diagnostic, Resources, Spec, SpecError};

/// The kernels of one declaration.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The declaration.
    pub spec: Spec,
    /// One for each module, in the order of [`Plan::modules`].
    pub kernels: Vec<KernelPlan>,
}

/// One kernel.
#[derive(Clone, Debug)]
pub enum KernelPlan {
    /// Multiplies, on TMA and wgmma: the wide kernel, or the skinny one.
    Tiled(Box<TiledPlan>),
    /// Adds partial sums from the workspace, and rounds them into the output.
    Reduce(ReducePlan),
    /// Copies an operand that TMA cannot address into the workspace.
    Repack(RepackPlan),
}

impl KernelPlan {
    /// The name of the module and of its entry.
    pub fn name(&self) -> String {
        match self {
            Self::Tiled(tiled) => tiled.name(),
            Self::Reduce(reduce) => format!("reduce_{}", reduce.out),
            Self::Repack(_) => "repack".to_owned(),
        }
    }

    /// The target.
    pub fn arch(&self) -> Arch {
        Arch::Sm90a
    }

    /// What each launch takes.
    pub fn resources(&self) -> Resources {
        match self {
            Self::Tiled(tiled) => tiled.resources(),
            Self::Reduce(_) | Self::Repack(_) => helpers::RESOURCES,
        }
    }

    pub(crate) fn params(&self) -> &[Param] {
        match self {
            Self::Tiled(tiled) => &tiled.params,
            Self::Reduce(_) => ReducePlan::PARAMS,
            Self::Repack(_) => RepackPlan::PARAMS,
        }
    }
}

impl Plan {
    fn new(mut spec: Spec, family: Vec<TiledPlan>) -> Self {
        spec.determinism
            .take_if(|stated| *stated == Determinism::Repeatable);
        let reduce = KernelPlan::Reduce(ReducePlan {
            out: spec.precision.out,
        });
        let reduce = family
            .iter()
            .any(|tiled| tiled.scheme.uses_workspace())
            .then_some(reduce);
        let tiled = family.into_iter().map(Box::new).map(KernelPlan::Tiled);
        let kernels = tiled
            .chain(reduce)
            .chain([KernelPlan::Repack(RepackPlan)])
            .collect();
        Self { spec, kernels }
    }

    /// The kernels that multiply. They come first in `kernels`.
    pub(crate) fn family(&self) -> impl Iterator<Item = &TiledPlan> {
        self.kernels.iter().map_while(|kernel| match kernel {
            KernelPlan::Tiled(tiled) => Some(&**tiled),
            _ => None,
        })
    }
}

impl FromStr for Plan {
    type Err = SpecError;

    /// Reads and plans a declaration, or finds all of its independent mistakes.
    fn from_str(text: &str) -> Result<Self, SpecError> {
        let declaration = Declaration::parse(text);
        let mut errors = declaration.errors.clone();
        match refusal::plan_or_refuse(&declaration.spec, declaration.failed(Key::Tile)) {
            Ok(family) if errors.is_empty() => return Ok(Self::new(declaration.spec, family)),
            Ok(_) => {}
            Err(refusals) => errors.extend(refusals.into_iter().map(|refusal| {
                let span = declaration.span(refusal.key).unwrap_or(0..0);
                Diagnostic::new(span, refusal.message, refusal.help)
            })),
        }
        Err(SpecError::new(text, errors))
    }
}
