//! Which builds a declaration has.

use std::str::FromStr;

use super::family::{family, of_one_arithmetic};
use super::refusal;
use crate::plan::{Arithmetic, KernelPlan, Plan};
use crate::spec::{Declaration, Determinism, Diagnostic, Key, Reduction, Spec, SpecError};
use crate::target::{Arch, Feature};

/// All that a declaration embeds.
#[derive(Clone, Debug)]
pub struct Builds {
    /// The declaration.
    pub spec: Spec,
    /// One for each arch, the newest first. There is at least one.
    pub plans: Vec<Plan>,
    /// The keys that its text has, even with their default values.
    pub stated: Vec<Key>,
}

impl Builds {
    /// `families` are for the targets that honour all that is stated.
    fn new(spec: Spec, families: Vec<Vec<KernelPlan>>, stated: Vec<Key>) -> Self {
        let targets = spec.for_each_target().into_iter().zip(families);
        let mut plans: Vec<_> = targets
            .map(|(spec, family)| Plan::new(spec, family))
            .collect();
        if spec.arch.is_none() {
            // The oldest target runs everywhere. Only the FP8 tensor cores are worth a further build.
            let for_fp8 = Some(Arch::oldest_with(Feature::Fp8TensorCores))
                .filter(|&arch| Arithmetic::of(&spec.only_for(arch)).is_fp8());
            let portable = for_fp8.into_iter().chain(Arch::all().take(1));
            plans.extend(portable.map(|arch| fallback(&spec, arch)));
        }
        Self {
            spec,
            plans,
            stated,
        }
    }
}

/// The build of `arch: auto` for a GPU that its tile, cluster and stages were not chosen for.
fn fallback(spec: &Spec, arch: Arch) -> Plan {
    // A stated tile also says how f32 operands are multiplied, and that holds on every GPU.
    let family = match spec.tile {
        Some(_) => of_one_arithmetic,
        None => family,
    };
    let spec = Spec {
        tile: None,
        cluster: None,
        stages: None,
        reduction: spec
            .reduction
            .filter(|it| !matches!(it, Reduction::Cluster(_))),
        ..spec.only_for(arch)
    };
    let family = family(&spec).expect("the usual tiles fit where nothing is stated");
    Plan::new(spec, family)
}

impl FromStr for Builds {
    type Err = SpecError;

    /// Reads and plans a declaration, or finds all of its independent mistakes.
    fn from_str(text: &str) -> Result<Self, SpecError> {
        let mut declaration = Declaration::parse(text);
        let mut errors = declaration.errors.clone();
        match refusal::plan_or_refuse(&declaration.spec, declaration.failed(Key::Tile)) {
            Ok(families) if errors.is_empty() => {
                declaration
                    .spec
                    .determinism
                    .take_if(|stated| *stated == Determinism::Repeatable);
                let stated = Key::all().filter(|&key| declaration.span(key).is_some());
                let stated = stated.collect();
                return Ok(Self::new(declaration.spec, families, stated));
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
