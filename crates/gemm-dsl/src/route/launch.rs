//! One routing: its workspace, and its launches in order.

use arrayvec::ArrayVec;

use super::params::Arguments;
use super::plan::{Kernel, LONGEST_STRIPE, PASS, Plan, STRIPES};
use crate::launch::{Grid, Launch, StridedMatrix};

/// The memory of one routing, whose shapes and types have been checked against the plan. The
/// elements of each row and of each vector are adjacent, and there are under 2³¹ choices.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// A row for each token: its logits, or its ids if they are i32.
    pub source: StridedMatrix,
    /// The correction of each expert's score.
    pub bias: Option<StridedMatrix>,
    /// A number for each token, which `row_scales` gets for each of its rows.
    pub token_scales: Option<StridedMatrix>,
    /// Written: the end of each local expert's rows.
    pub group_ends: StridedMatrix,
    /// Written: each row's token.
    pub gather: StridedMatrix,
    /// Written: each choice's row.
    pub places: StridedMatrix,
    /// Written, from logits: each choice's weight.
    pub weights: Option<StridedMatrix>,
    /// Written, from logits: each choice's expert.
    pub ids: Option<StridedMatrix>,
    /// Written: see `token_scales`.
    pub row_scales: Option<StridedMatrix>,
}

/// The workspace may start anywhere.
const ALIGNMENT: u64 = 128;

impl Plan {
    /// A workspace that serves this many tokens, and any fewer.
    pub fn workspace_bytes(&self, tokens: u32) -> u64 {
        match tokens <= PASS {
            true => 0,
            false => u64::from(most_stripes(tokens) * self.local_experts) * 4 + ALIGNMENT - 1,
        }
    }

    /// The launches, whose kernels are indices into [`Plan::modules`].
    pub fn launches(&self, problem: &Problem, workspace: u64) -> ArrayVec<Launch<'static>, 2> {
        let tokens = problem.source.size[0] as u32;
        let stripe_tokens = (tokens.div_ceil(most_stripes(tokens).max(1)))
            .next_multiple_of(PASS)
            .max(PASS);
        let stripes = tokens.div_ceil(stripe_tokens).max(1);
        let address = |matrix: Option<StridedMatrix>| matrix.map_or(0, |it| it.address);
        let pitch = |matrix: Option<StridedMatrix>| matrix.map_or(0, |it| it.stride_bytes[0]);
        let arguments = Arguments {
            source: problem.source.address,
            source_pitch: problem.source.stride_bytes[0],
            bias: address(problem.bias),
            weights: address(problem.weights),
            weights_pitch: pitch(problem.weights),
            ids: address(problem.ids),
            ids_pitch: pitch(problem.ids),
            places: problem.places.address,
            places_pitch: problem.places.stride_bytes[0],
            group_ends: problem.group_ends.address,
            gather: problem.gather.address,
            token_scales: address(problem.token_scales),
            row_scales: address(problem.row_scales),
            counts: workspace.next_multiple_of(ALIGNMENT),
            tokens,
            stripes,
            stripe_tokens,
            source_type: problem.source.dtype as u32,
            writes_ids: problem.ids.is_some().into(),
            writes_scales: problem.row_scales.is_some().into(),
        };
        let launch = |kernel| Launch {
            kernel,
            grid: Grid::Exactly(stripes),
            cluster_size: 1,
            arguments: arguments.in_order().collect(),
            inputs: &[],
        };
        let holds_all = |it: &Kernel| matches!(*it, Kernel::Whole { warps } if tokens <= warps);
        let kernels = match Kernel::ALL.iter().position(holds_all) {
            Some(whole) => whole..whole + 1,
            None => Kernel::ALL.len() - 2..Kernel::ALL.len(),
        };
        kernels.map(launch).collect()
    }
}

fn most_stripes(tokens: u32) -> u32 {
    (tokens.div_ceil(PASS).min(STRIPES)).max(tokens.div_ceil(LONGEST_STRIPE))
}
