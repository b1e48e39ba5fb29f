//! The kernels that copy operands. One serves both, so that a launch waits for one kernel and not for two.

use super::{CopyPlan, KernelPlan, Schedule};
use crate::ptx::ParamKind;
use crate::spec::{Batch, Side, Spec};

/// Its first CTAs copy `a`, and the rest `b`. Each copy has parameters of its own, and a launch may give it no CTAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyKernel(pub [Option<CopyPlan>; 2]);

impl CopyKernel {
    /// Those that the launches of a family need.
    pub(super) fn of_family(spec: &Spec, family: &[KernelPlan]) -> Vec<Self> {
        let of_operands = family.iter().flat_map(|kernel| {
            let copies = Self(Side::BOTH.map(|side| kernel.mainloop.copy(side)));
            [copies.measure(), copies]
        });
        let clears = family.iter().any(|kernel| {
            matches!(kernel.scheduler.schedule, Schedule::AtomicSplitK(_))
                || kernel.mainloop.arithmetic.pieces.is_some()
        });
        let clear = clears.then_some(CopyPlan::CLEAR);
        let sort = spec.allows_act_order().then(|| CopyPlan::sort(spec));
        let mut kernels: Vec<Self> = Vec::new();
        for needed in of_operands.chain([clear, sort].map(|it| Self([it, None]))) {
            if !needed.is_empty() && !kernels.iter().any(|it| it.serves(needed)) {
                // One that lacks a copy would have the same name.
                kernels.retain(|&it| !needed.serves(it));
                kernels.push(needed);
            }
        }
        kernels
    }

    /// What must run before it.
    pub(crate) fn measure(self) -> Self {
        Self(self.0.map(|copy| copy?.measure()))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == [None; 2]
    }

    /// Whether it has each copy that another has.
    pub(crate) fn serves(self, other: Self) -> bool {
        (self.0.into_iter().zip(other.0)).all(|(own, needed)| needed.is_none() || own == needed)
    }

    pub(crate) fn copies(self) -> impl Iterator<Item = (Side, CopyPlan)> {
        (Side::BOTH.into_iter().zip(self.0)).filter_map(|(side, copy)| Some((side, copy?)))
    }

    /// A text for each copy that differs from the one before.
    pub(crate) fn describe<T>(self, text: impl Fn(CopyPlan) -> T) -> Vec<T> {
        let mut copies = Vec::from_iter(self.0.into_iter().flatten());
        copies.dedup();
        copies.into_iter().map(text).collect()
    }

    pub(crate) fn name(self) -> String {
        self.describe(CopyPlan::name).join("_and_")
    }

    /// What ends the names of one copy's parameters.
    pub(crate) fn suffix(side: Side) -> &'static str {
        side.of(["_a", "_b"])
    }

    pub(super) fn declarations(self, batch: Batch) -> Vec<(String, ParamKind)> {
        let of_copy = |(side, copy): (Side, CopyPlan)| {
            let params = copy.params(batch).into_iter().map(|it| it.declaration());
            params.map(move |(name, kind)| (name.to_owned() + Self::suffix(side), kind))
        };
        self.copies().flat_map(of_copy).collect()
    }
}
