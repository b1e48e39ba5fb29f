//! Routing in f64, which shares no code with the kernels.

use std::ops::Range;

use gemm_runtime::experts::{GroupScore, Routing, Scoring};

#[derive(Clone, Debug)]
pub struct Rule {
    pub experts: usize,
    pub top_k: usize,
    pub scoring: Scoring,
    pub bias: Option<Vec<f32>>,
    pub groups: Option<(usize, usize, GroupScore)>,
    pub renormalises: bool,
    pub scale: f32,
    pub local: Range<usize>,
}

pub struct Choices {
    pub ids: Vec<i32>,
    pub weights: Vec<f64>,
    /// Whether f32 could rank two scores the other way round.
    pub is_close: bool,
}

#[derive(Debug, PartialEq)]
pub struct Sorted {
    pub group_ends: Vec<i32>,
    pub gather: Vec<i32>,
    pub places: Vec<i32>,
}

impl Rule {
    pub fn softmax(experts: usize, top_k: usize) -> Self {
        Self {
            experts,
            top_k,
            scoring: Scoring::Softmax,
            bias: None,
            groups: None,
            renormalises: true,
            scale: 1.0,
            local: 0..experts,
        }
    }

    pub fn deepseek_v3(bias: Vec<f32>) -> Self {
        Self {
            scoring: Scoring::Sigmoid,
            bias: Some(bias),
            groups: Some((8, 4, GroupScore::BestTwo)),
            scale: 2.5,
            ..Self::softmax(256, 8)
        }
    }

    pub fn routing(&self) -> Routing {
        let mut routing = Routing::new(self.experts, self.top_k).scoring(self.scoring);
        if let Some((groups, kept, score)) = self.groups {
            routing = routing.groups(groups, kept, score);
        }
        if self.bias.is_some() {
            routing = routing.corrected();
        }
        if self.renormalises {
            routing = routing.renormalised();
        }
        routing.scaled(self.scale).local(self.local.clone())
    }

    pub fn choose(&self, logits: &[f64]) -> Choices {
        let total: f64 = logits.iter().map(|it| it.exp()).sum();
        let scores = Vec::from_iter(logits.iter().map(|it| match self.scoring {
            Scoring::Softmax => it.exp() / total,
            _ => 1.0 / (1.0 + (-it).exp()),
        }));
        let bias = |expert: usize| self.bias.as_ref().map_or(0.0, |it| f64::from(it[expert]));
        let mut ranked = Vec::from_iter((0..self.experts).map(|it| scores[it] + bias(it)));
        let mut is_close = false;
        let mut best = |values: &[f64], count: usize| {
            let mut order = Vec::from_iter(0..values.len());
            order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
            let pairs = order.windows(2).take(count);
            is_close |= (pairs.map(|it| [values[it[0]], values[it[1]]]))
                .any(|[a, b]| a != b && a - b < 2e-5 * a.abs().max(bias(0).abs()));
            order[..count].to_vec()
        };
        if let Some((groups, kept, score)) = self.groups {
            let (size, counted) = (
                self.experts / groups,
                1 + usize::from(score != GroupScore::Best),
            );
            let of_group = |group: &[f64]| best(group, counted).iter().map(|&it| group[it]).sum();
            let of_groups = Vec::from_iter(ranked.chunks(size).map(of_group));
            let kept = best(&of_groups, kept);
            for expert in (0..self.experts).filter(|it| !kept.contains(&(it / size))) {
                ranked[expert] = f64::NEG_INFINITY;
            }
        }
        let ids = best(&ranked, self.top_k);
        let sum = match self.renormalises {
            true => ids.iter().map(|&it| scores[it]).sum(),
            false => 1.0,
        };
        Choices {
            weights: Vec::from_iter(
                ids.iter()
                    .map(|&it| scores[it] / sum * f64::from(self.scale)),
            ),
            ids: ids.into_iter().map(|it| it as i32).collect(),
            is_close,
        }
    }

    pub fn sort(&self, ids: &[i32]) -> Sorted {
        let (mut group_ends, mut gather, mut places) = (vec![], vec![], vec![-1; ids.len()]);
        for expert in self.local.clone() {
            let start = gather.len();
            for choice in (0..ids.len()).filter(|&it| ids[it] == expert as i32) {
                let token = (choice / self.top_k) as i32;
                if gather[start..].last() != Some(&token) {
                    gather.push(token);
                }
                places[choice] = gather.len() as i32 - 1;
            }
            group_ends.push(gather.len() as i32);
        }
        gather.resize(ids.len(), -1);
        Sorted {
            group_ends,
            gather,
            places,
        }
    }
}
