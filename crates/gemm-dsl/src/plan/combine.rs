//! The kernel that adds up each token's results from its experts, and runs an epilogue on the sums.

use super::{EpilogueKernel, ModulePlan, Param, Plan};
use crate::format::DType;

/// What a combination adds. It is the kernel for a K of 0, with these sums as its accumulators.
#[derive(Clone, Copy, Debug)]
pub struct CombinePlan {
    /// That of the experts' results.
    pub dtype: DType,
    pub top_k: u32,
}

/// A matrix that a combination reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Summand {
    /// The routed experts' results.
    Results,
    /// The row of those for each of a token's choices.
    Places,
    /// The weight of each.
    Weights,
    /// The shared expert's result for each token. Its address is 0 if there is none.
    Shared,
}

impl Summand {
    /// In the order of the variants.
    pub const ALL: [Self; 4] = [Self::Results, Self::Places, Self::Weights, Self::Shared];

    /// That of the argument, and of the parameter with its address.
    pub fn name(self) -> &'static str {
        ["results", "places", "weights", "shared_results"][self as usize]
    }

    pub(super) fn pitch_name(self) -> &'static str {
        [
            "results_pitch",
            "places_pitch",
            "weights_pitch",
            "shared_results_pitch",
        ][self as usize]
    }

    /// Its address and its pitch.
    pub(crate) fn params(self) -> [Param; 2] {
        [Param::Summand(self), Param::SummandPitch(self)]
    }
}

impl Plan {
    /// Makes every launch with a K of 0 a combination of `top_k` choices, whose results have the type of
    /// `a`. The declaration must be `batch: single`.
    pub fn combine(&mut self, top_k: u32) {
        let mut kernel = EpilogueKernel::elementwise(self.output());
        let dtype = self.spec.precision.a;
        kernel.combine = Some(CombinePlan { dtype, top_k });
        kernel
            .params
            .extend(Summand::ALL.into_iter().flat_map(Summand::params));
        kernel.params.extend([Param::ResultRows, Param::WholeRuns]);
        if !kernel.params.contains(&Param::N) {
            kernel.params.push(Param::N);
        }
        (self.kernels).retain(|it| !matches!(it, ModulePlan::Elementwise(_)));
        self.kernels.push(ModulePlan::Elementwise(kernel));
    }
}
