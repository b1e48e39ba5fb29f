//! Plans a spec, or gives each thing that is wrong with it and a fix.

use super::family::{families, family};
use super::fix::fix;
use crate::plan::rules::{RULES, fault_of};
use crate::plan::{FitError, KernelPlan, Plan};
use crate::spec::{Key, Spec};

pub struct Refusal {
    pub key: Key,
    pub message: String,
    pub help: String,
}

impl Plan {
    /// The build for the newest target of `spec`, or the first reason that there is none. Unlike
    /// parsing, it looks for no fix and plans no other build.
    pub fn of(spec: Spec) -> Result<Self, String> {
        if let Some(message) = RULES.iter().find_map(|(_, fault, _)| fault(&spec)) {
            return Err(message);
        }
        let family = family(&spec).map_err(|error| error.message(&spec))?;
        Ok(Self::new(spec, family))
    }
}

/// Gives the kernels of each target. `tile_unknown` says that the stated tile could not be read,
/// so that nothing is blamed on its stand-in.
pub fn plan_or_refuse(
    spec: &Spec,
    tile_unknown: bool,
) -> Result<Vec<Vec<KernelPlan>>, Vec<Refusal>> {
    let mut rest = spec.clone();
    let mut faults = Vec::new();
    for (key, fault, set_aside) in RULES {
        if let Some(message) = fault_of(&rest, fault) {
            faults.push((key, message, None));
            set_aside(&mut rest);
        }
    }
    match families(&rest) {
        Ok(families) if faults.is_empty() => return Ok(families),
        Err((fit_error, message)) if !tile_unknown && rest.tile == spec.tile => {
            faults.push(match (fit_error, rest.stages) {
                (FitError::Shared { .. }, Some(_)) => {
                    (Key::Stages, message, rest.tile.map(|_| Key::Tile))
                }
                _ => (Key::Tile, message, None),
            });
        }
        _ => {}
    }
    let refuse = |(key, message, also): (Key, String, Option<Key>)| {
        let keys = [key].into_iter().chain(also);
        let fixes: Vec<_> = keys
            .filter_map(|key| Some((key, fix(spec, &rest, key)?)))
            .collect();
        let changed = |key| match key {
            Key::Determinism => Key::Reduction,
            key => key,
        };
        let entry = |(key, fixed): &(Key, Spec)| {
            let key = changed(*key);
            Some(format!("`{key}: {}`", fixed.stated(key)?))
        };
        let entries: Vec<_> = fixes.iter().filter_map(entry).collect();
        let help = match entries.is_empty() {
            true => format!(
                "use `{}: auto`, once the other errors are mended",
                changed(key)
            ),
            false => format!("use {}", entries.join(", or ")),
        };
        // The fixes of later errors must go together with this one.
        if let Some((_, fixed)) = fixes.into_iter().next() {
            rest = fixed;
        }
        Refusal { key, message, help }
    };
    Err(faults.into_iter().map(refuse).collect())
}
