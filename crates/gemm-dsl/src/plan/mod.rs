//! [`Spec`] -> [`Plan`]: every number that the emitter and the launcher need.

mod explain;
mod operand;
mod params;
mod refusal;
mod store;
mod tiling;
mod wide;

use std::str::FromStr;

pub use operand::OperandTile;
pub use params::Param;
pub use store::{Chunk, StorePlan};
pub use tiling::Tiling;
pub use wide::{SharedMap, WidePlan};

use crate::spec::{Declaration, Key};
use crate::{Arch, Diagnostic, Resources, Spec, SpecError};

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
    /// Persistent and warp-specialised, on TMA and wgmma.
    Wide(WidePlan),
}

impl KernelPlan {
    /// The name of the module and of its entry.
    pub fn name(&self) -> String {
        match self {
            Self::Wide(wide) => wide.name(),
        }
    }

    /// The target.
    pub fn arch(&self) -> Arch {
        Arch::Sm90a
    }

    /// What each launch takes.
    pub fn resources(&self) -> Resources {
        match self {
            Self::Wide(wide) => wide.resources(),
        }
    }
}

impl FromStr for Plan {
    type Err = SpecError;

    /// Reads and plans a declaration, or finds all of its independent mistakes.
    fn from_str(text: &str) -> Result<Self, SpecError> {
        let declaration = Declaration::parse(text);
        let mut errors = declaration.errors.clone();
        match refusal::plan_or_refuse(&declaration.spec, declaration.failed(Key::Tile)) {
            Ok(kernels) if errors.is_empty() => {
                let spec = declaration.spec;
                return Ok(Self { spec, kernels });
            }
            Ok(_) => {}
            Err(refusals) => errors.extend(refusals.into_iter().map(|refusal| {
                let span = declaration.span(refusal.key).unwrap_or(0..0);
                Diagnostic::new(span, refusal.message, refusal.help)
            })),
        }
        Err(SpecError::new(text, errors))
    }
}

/// The kernels for a spec whose values are each legal on their own.
fn family(spec: &Spec) -> Result<Vec<KernelPlan>, wide::Misfit> {
    Ok(vec![KernelPlan::Wide(WidePlan::choose(spec)?)])
}
