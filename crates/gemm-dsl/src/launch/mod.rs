//! A launch as plain data, which the driver or the simulator runs.

mod arguments;
mod combine;
mod copy;
mod epilogue;
mod fixed_params;
mod job;
mod matrix;
mod packed;
mod pieces;
mod problem;
mod small;

use arrayvec::ArrayVec;

pub use combine::Summands;
pub use epilogue::InputWords;
pub(crate) use fixed_params::params;
pub use job::{Job, Launches, TooLarge, Way};
pub use matrix::{Batches, Matrix, TensorMap};
pub use packed::{PackedMatrix, Packing};
pub use pieces::Notes;
pub use problem::{ArgValue, Problem, StridedMatrix};

use crate::expr::Epilogue;
use crate::plan::ArgParam;

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for their types")]
pub enum Argument {
    U32(u32),
    U64(u64),
    TensorMap(TensorMap),
}

/// The clusters of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grid {
    /// Each does one item of work.
    Exactly(u32),
    /// Each does one item after another, so fewer will do. None ever waits for another.
    AtMost(u32),
}

impl Grid {
    /// The clusters to launch, when `resident` of them can run at once.
    pub fn clusters(self, resident: u32) -> u32 {
        match self {
            Self::Exactly(clusters) => clusters,
            Self::AtMost(clusters) => clusters.min(resident),
        }
    }
}

/// One launch of one kernel.
#[derive(Clone, Debug)]
pub struct Launch<'a> {
    /// An index into [`Plan::kernels`](crate::plan::Plan::kernels).
    pub kernel: usize,
    /// The clusters.
    pub grid: Grid,
    /// The CTAs of each.
    pub cluster_size: u32,
    /// The values of the kernel's parameters, in order.
    pub arguments: ArrayVec<Argument, MAX_ARGUMENTS>,
    /// Those of the parameters after them, which are for the epilogue's own arguments.
    pub inputs: &'a [u64],
}

const MAX_ARGUMENTS: usize = 58;

impl Launch<'_> {
    /// The most parameters that a kernel has, but for those of the epilogue's own arguments...
    pub const MAX_ARGUMENTS: usize = MAX_ARGUMENTS;
    /// ...and the most of those, among which are the scales of integer sums and of `out`.
    pub const MAX_INPUT_WORDS: usize = (Epilogue::MAX_INPUTS + 2) * ArgParam::MOST_OF_AN_INPUT
        + (Epilogue::MAX_OUTPUTS + 1) * ArgParam::MOST_OF_AN_OUTPUT;
}

#[cfg(test)]
mod tests {
    use super::Launch;
    use crate::heuristics::Builds;
    use crate::plan::ModulePlan;
    use crate::spec::Batch;

    #[test]
    fn a_launch_has_room_for_the_longest_list() {
        let types = [
            "bf16",
            "e2m1, scaling: nvfp4",
            "e4m3, scaling: rowwise",
            "e4m3, scaling: block_1x128_1x128",
            "f16 * e2m1, scaling: none * nvfp4",
            "f16 * e2m1, scaling: none * mx",
        ];
        let mut longest = 0;
        for types in types {
            for batch in [
                "",
                "batch: strided,",
                "batch: grouped,",
                "batch: strided, gather: a,",
            ] {
                for epilogue in ["", "epilogue: |[gate, up]| gate * up"] {
                    for reduction in ["auto", "cluster", "two_phase", "stream_k"] {
                        let builds: Builds = format!(
                            "precision: {types}, reduction: {reduction}, {batch} {epilogue}"
                        )
                        .parse()
                        .unwrap();
                        let kernels = builds.plans.iter().flat_map(|plan| &plan.kernels);
                        let counts = kernels.map(|kernel| match kernel {
                            ModulePlan::Gemm(kernel) => kernel.params.len(),
                            ModulePlan::Copy(_) => kernel.declarations(Batch::Grouped, true).len(),
                            _ => 0,
                        });
                        longest = counts.fold(longest, usize::max);
                    }
                }
            }
        }
        assert!(longest <= Launch::MAX_ARGUMENTS, "{longest}");
    }
}
