//! The numbers of a router.

use crate::plan::Resources;
use crate::target::{Arch, Feature, WARP_THREADS};

/// A warp takes a token, so this many are a *pass* of the widest CTA. Each has a bit in a word.
pub(super) const PASS: u32 = 32;
/// A *stripe* is the run of tokens that one CTA takes. Every CTA reads the counts of every stripe,
/// so there are no more of them than fill a GPU.
pub(super) const STRIPES: u32 = 128;
/// Between two launches, a choice's place holds its expert in these low bits, under its rank.
pub(super) const EXPERT_BITS: u32 = Plan::MAX_EXPERTS.ilog2();
/// The most tokens in a stripe, which leaves the top bit for a skipped choice.
pub(super) const LONGEST_STRIPE: u32 = 1 << (31 - EXPERT_BITS);

/// What turns a token's logits into its scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// The softmax over all experts.
    Softmax,
    /// The sigmoid of each.
    Sigmoid,
}

/// What a group of experts is ranked by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupScore {
    /// Its best score.
    Best,
    /// The sum of its best two.
    BestTwo,
}

/// A token chooses only among the experts of its best groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupLimit {
    /// The equal runs that the experts form.
    pub groups: u32,
    /// How many of them a token keeps.
    pub kept: u32,
    /// What ranks them.
    pub score: GroupScore,
}

/// One router, whose numbers are within their limits, and whose groups leave `top_k` experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// Of the whole model.
    pub experts: u32,
    /// The choices of each token.
    pub top_k: u32,
    /// What gives the scores.
    pub scoring: Scoring,
    /// Whether a bias is added to the scores that choose, though not to those that weigh.
    pub is_corrected: bool,
    /// Any limit on the groups.
    pub group_limit: Option<GroupLimit>,
    /// Whether a token's weights are divided by their sum.
    pub renormalises: bool,
    /// What multiplies them at last.
    pub scale: f32,
    /// The first expert that gets rows.
    pub first_local: u32,
    /// How many do.
    pub local_experts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kernel {
    /// All of the work, in one CTA with a warp for each token.
    Whole { warps: u32 },
    /// Chooses for a stripe, and counts each expert's tokens in it.
    Count,
    /// Adds up the counts, and places a stripe's choices.
    Place,
}

impl Kernel {
    /// The first is small enough to share an SM with the kernels before and after it.
    pub const ALL: [Self; 4] = [
        Self::Whole { warps: 4 },
        Self::Whole { warps: PASS },
        Self::Count,
        Self::Place,
    ];

    pub fn name(self, arch: Arch) -> String {
        arch.module_name(&match self {
            Self::Whole { warps } => format!("route_{warps}_tokens"),
            Self::Count => "route_count".to_owned(),
            Self::Place => "route_place".to_owned(),
        })
    }

    pub fn threads(self) -> u32 {
        match self {
            Self::Whole { warps } => warps * WARP_THREADS,
            Self::Count | Self::Place => PASS * WARP_THREADS,
        }
    }
}

/// The arrays of shared memory. Each has a word for each local expert, and one more.
#[derive(Clone, Copy)]
pub(super) enum Array {
    /// A bit for each token of the pass that chose the expert.
    Masks,
    /// The tokens that chose it: in the passes so far, or in all stripes.
    Counts,
    /// Those in the stripes before this one.
    Earlier,
    /// Its first row. The last word is the end of all rows.
    Starts,
    /// The rows of each warp's experts, during the scan.
    WarpSums,
}

impl Plan {
    /// A lane then holds 32 logits.
    pub const MAX_EXPERTS: u32 = 1024;
    /// The most choices of a token.
    pub const MAX_TOP_K: u32 = 16;
    /// A lane holds the score of one group.
    pub const MAX_GROUPS: u32 = WARP_THREADS;

    /// What each of [`Plan::modules`] takes.
    pub fn resources(&self, arch: Arch) -> [Resources; Kernel::ALL.len()] {
        // A kernel that starts early takes the first SMs to come free. Two CTAs that choose on one of
        // them would take twice as long, beside an SM that is idle.
        let shared_bytes = |kernel| match kernel {
            Kernel::Count if arch.has(Feature::DependentLaunch) => arch.shared_bytes() / 2,
            _ => self.offset(Array::WarpSums) + self.array_bytes(),
        };
        Kernel::ALL.map(|kernel| Resources {
            threads: kernel.threads(),
            cluster_size: 1,
            shared_bytes: shared_bytes(kernel),
        })
    }

    pub(super) fn offset(&self, array: Array) -> u32 {
        array as u32 * self.array_bytes()
    }

    fn array_bytes(&self) -> u32 {
        4 * (self.local_experts + 1).next_multiple_of(WARP_THREADS)
    }

    /// Whether the order of the logits is that of the choice. Scores may round to a tie, or to 0.
    pub(super) fn chooses_by_logits(&self) -> bool {
        !self.is_corrected && self.group_limit.is_none()
    }
}
