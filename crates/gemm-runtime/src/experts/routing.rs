//! The rule by which a model chooses and weighs its experts.

use std::ops::Range;

use gemm_dsl::route::{self, Plan};

use crate::Result;
use crate::error::mismatch;
use crate::tools::RoutingExt;

/// How a model chooses each token's experts, and weighs them.
///
/// A token's logits become scores, and it takes the `top_k` experts with the best. Ties go to the
/// lower expert. Each weight is the score, renormalised and scaled if the rule says so.
///
/// | Model | Rule |
/// |---|---|
/// | Mixtral, Qwen3 and gpt-oss | `Routing::new(experts, top_k).renormalised()` |
/// | Qwen2 and OLMoE | `Routing::new(experts, top_k)` |
/// | DeepSeek-V3 | `Routing::new(256, 8).scoring(Scoring::Sigmoid).corrected().groups(8, 4, GroupScore::BestTwo).renormalised().scaled(2.5)` |
#[derive(Clone, Debug, PartialEq)]
pub struct Routing {
    experts: usize,
    top_k: usize,
    scoring: Scoring,
    is_corrected: bool,
    groups: Option<(usize, usize, GroupScore)>,
    renormalises: bool,
    scale: f32,
    local: Range<usize>,
}

/// What turns a token's logits into its scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scoring {
    /// The softmax over all experts. Renormalised, it is the softmax over those that were chosen.
    Softmax,
    /// The sigmoid of each logit.
    Sigmoid,
}

/// What a group of experts is ranked by. Scores include any correction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupScore {
    /// Its best score, as in DeepSeek-V2.
    Best,
    /// The sum of its best two, as in DeepSeek-V3.
    BestTwo,
}

impl Routing {
    /// The `top_k` of a softmax over `experts`. There may be up to 1,024 experts, and a top 16.
    pub fn new(experts: usize, top_k: usize) -> Self {
        Self {
            experts,
            top_k,
            scoring: Scoring::Softmax,
            is_corrected: false,
            groups: None,
            renormalises: false,
            scale: 1.0,
            local: 0..experts,
        }
    }

    /// Scores in another way.
    #[must_use]
    pub fn scoring(self, scoring: Scoring) -> Self {
        Self { scoring, ..self }
    }

    /// Chooses by each score plus its expert's correction bias, which a launch then takes. The
    /// weights leave the bias out.
    #[must_use]
    pub fn corrected(mut self) -> Self {
        self.is_corrected = true;
        self
    }

    /// Splits the experts into up to 32 equal `groups`, and chooses only within the best `kept`.
    #[must_use]
    pub fn groups(mut self, groups: usize, kept: usize, score: GroupScore) -> Self {
        self.groups = Some((groups, kept, score));
        self
    }

    /// Divides a token's weights by their sum.
    #[must_use]
    pub fn renormalised(mut self) -> Self {
        self.renormalises = true;
        self
    }

    /// Multiplies the weights, after any renormalising.
    #[must_use]
    pub fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Gives rows only to these experts, which are the ones on this GPU. Tokens choose and weigh as
    /// before, and their other choices are skipped.
    #[must_use]
    pub fn local(self, experts: Range<usize>) -> Self {
        let local = experts;
        Self { local, ..self }
    }

    /// The experts of the whole model.
    pub fn experts(&self) -> usize {
        self.experts
    }

    /// The choices of each token.
    pub fn top_k(&self) -> usize {
        self.top_k
    }

    /// The experts that get rows.
    pub fn local_experts(&self) -> Range<usize> {
        self.local.clone()
    }

    /// Whether a launch from logits takes a correction bias.
    pub fn is_corrected(&self) -> bool {
        self.is_corrected
    }

    pub(super) fn plan(&self) -> Result<Plan> {
        let experts = counted("experts", self.experts, Plan::MAX_EXPERTS, "")?;
        let top_k = match experts < Plan::MAX_TOP_K {
            true => counted("top_k", self.top_k, experts, ", the number of experts")?,
            false => counted("top_k", self.top_k, Plan::MAX_TOP_K, "")?,
        };
        if self.local.is_empty() || self.local.end > self.experts {
            let needed = format!("one or more of the experts 0..{experts}");
            return Err(mismatch("local", format!("{:?}", self.local), needed));
        }
        if !self.scale.is_finite() {
            return Err(mismatch("scale", self.scale, "finite"));
        }
        let limit = self.groups.map(|it| group_limit(it, experts, top_k));
        Ok(Plan {
            experts,
            top_k,
            scoring: match self.scoring {
                Scoring::Softmax => route::Scoring::Softmax,
                Scoring::Sigmoid => route::Scoring::Sigmoid,
            },
            is_corrected: self.is_corrected,
            group_limit: limit.transpose()?.filter(|it| it.kept < it.groups),
            renormalises: self.renormalises,
            scale: self.scale,
            first_local: self.local.start as u32,
            local_experts: self.local.len() as u32,
        })
    }
}

impl RoutingExt for Routing {
    fn rule(&self) -> (Scoring, Option<(usize, usize, GroupScore)>, bool, f32) {
        (self.scoring, self.groups, self.renormalises, self.scale)
    }
}

fn group_limit(
    (groups, kept, score): (usize, usize, GroupScore),
    experts: u32,
    top_k: u32,
) -> Result<route::GroupLimit> {
    let groups = counted("groups", groups, Plan::MAX_GROUPS, "")?;
    if !experts.is_multiple_of(groups) {
        let needed = format!("a divisor of the {experts} experts");
        return Err(mismatch("groups", groups, needed));
    }
    let kept = counted("kept", kept, groups, ", the number of groups")?;
    let size = experts / groups;
    if kept * size < top_k {
        let least = top_k.div_ceil(size);
        let needed = format!("at least {least}, for a top {top_k} from groups of {size}");
        return Err(mismatch("kept", kept, needed));
    }
    let score = match score {
        GroupScore::Best => route::GroupScore::Best,
        GroupScore::BestTwo if size > 1 => route::GroupScore::BestTwo,
        GroupScore::BestTwo => {
            let needed = format!("at most {}, so that each has a best two", experts / 2);
            return Err(mismatch("groups", groups, needed));
        }
    };
    Ok(route::GroupLimit {
        groups,
        kept,
        score,
    })
}

pub(super) fn counted(name: &'static str, count: usize, most: u32, why: &str) -> Result<u32> {
    match u32::try_from(count) {
        Ok(count @ 1..) if count <= most => Ok(count),
        _ => Err(mismatch(name, count, format!("from 1 to {most}{why}"))),
    }
}
