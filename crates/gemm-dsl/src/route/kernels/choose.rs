//! One token's experts and their weights, by one warp.

use std::f32::consts::LOG2_E;

use super::{Context, NONE};
use crate::format::DType;
use crate::ptx::{Address, Cmp, Global, Real, Reg};
use crate::route::plan::Scoring;
use crate::target::WARP_THREADS;

/// What DeepSeek-V3 adds to a sum of sigmoids, which may all be 0.
const LEAST_SUM: f32 = 1e-20;
const NAN_KEY: u32 = u32::MAX;

impl<'a> Context<'a> {
    /// In lane j, for j under `top_k`, the token's j-th expert.
    pub fn choose(&self, token: Reg<u32>) -> Reg<u32> {
        let (ptx, params) = (self.ptx, &self.params);
        let source = self.line([params.source, params.source_pitch], token);
        let id = ptx.variable("id", NONE);
        ptx.if_else(
            "given_ids",
            ptx.test(params.source_type, Cmp::Ne, DType::I32 as u32),
            || ptx.set(id, self.choose_by(source, token)),
            || {
                let (is_choice, from) = (
                    self.is_lane_under(self.plan.top_k),
                    self.element(source, self.thread.lane),
                );
                ptx.set(id, ptx.load_bytes_if(is_choice, from, 4));
            },
        );
        id
    }

    /// Chooses from a row of logits, and stores the weights and the ids.
    fn choose_by(&self, source: Reg<u64>, token: Reg<u32>) -> Reg<u32> {
        let (ptx, plan, params) = (self.ptx, self.plan, &self.params);
        let held = 0..plan.experts.div_ceil(WARP_THREADS) as usize;
        let exist = held.map(|v| ptx.test(self.number(v), Cmp::Lt, plan.experts));
        let exist = Vec::from_iter(exist);
        let logits = self.load_logits(source, self.thread.lane, &exist);
        let key = |v, value| self.within([0, plan.experts], v, self.key(value));
        let mut keys = Vec::from_iter(logits.iter().enumerate().map(|(v, &it)| key(v, it)));
        let largest = self.largest(&keys);
        let peak = self.value(largest);

        // Renormalising cancels the softmax's denominator.
        let needs_total = !(plan.renormalises && plan.chooses_by_logits());
        let total = (plan.scoring == Scoring::Softmax && needs_total).then(|| {
            let terms =
                (logits.iter().zip(&exist)).map(|(&it, &is)| exp(it - peak).only_if(is, 0.0));
            let own = terms.reduce(|sum, it| sum + it).expect("there are experts");
            self.sum_of_lanes(own, WARP_THREADS).reciprocal()
        });
        let score = |logit: Real<'a, f32>| match total {
            Some(reciprocal) => exp(logit - peak) * reciprocal,
            None => (exp(-logit) + 1.0).approx_reciprocal(),
        };
        if !plan.chooses_by_logits() {
            let biases = self.element(params.bias, self.thread.lane);
            for (v, &logit) in logits.iter().enumerate() {
                let mut score = score(logit);
                if plan.is_corrected {
                    let from = biases.plus(v as u32 * WARP_THREADS * 4);
                    let [bias] = ptx.load_if(exist[v], from, 0.0_f32);
                    score = score + bias;
                }
                keys[v] = key(v, score);
            }
        }
        if let Some(limit) = plan.group_limit {
            keys = self.limit_groups(&keys, limit);
        }
        let id = self.top(&keys, plan.top_k);

        ptx.comment("Weigh the choices, from logits that are still in L1.");
        let is_choice = self.is_lane_under(plan.top_k);
        let logit = self.load_logits(source, id, &[is_choice])[0];
        let share = |term: Real<'a, f32>, least: f32| {
            let term = term.only_if(is_choice, 0.0);
            term / (self.sum_of_lanes(term, plan.top_k) + least)
        };
        let weight = match plan.scoring {
            _ if !plan.renormalises => score(logit),
            Scoring::Sigmoid => share(score(logit), LEAST_SUM),
            Scoring::Softmax if plan.chooses_by_logits() => share(exp(logit - peak), 0.0),
            Scoring::Softmax => {
                let peak = self.largest(&[ptx.select(is_choice, self.key(logit), 0_u32)]);
                share(exp(logit - self.value(peak)), 0.0)
            }
        };
        let has_no_nan = ptx.test(largest, Cmp::Ne, NAN_KEY);
        let weight = (weight * plan.scale).only_if(has_no_nan, f32::NAN);
        let own = |matrix| self.element(self.line(matrix, token), self.thread.lane);
        ptx.when(is_choice, || {
            ptx.store(
                own([params.weights, params.weights_pitch]),
                &[weight.register()],
            );
            ptx.when(ptx.test(params.writes_ids, Cmp::Ne, 0), || {
                ptx.store(own([params.ids, params.ids_pitch]), &[id]);
            });
        });
        id
    }

    /// Every 32nd logit of a row, from `first`. Those that are not wanted are 0.
    fn load_logits(
        &self,
        row: Reg<u64>,
        first: Reg<u32>,
        wanted: &[Reg<bool>],
    ) -> Vec<Real<'a, f32>> {
        let ptx = self.ptx;
        let logits = Vec::from_iter(wanted.iter().map(|_| ptx.copy(0.0_f32)));
        let is = |dtype: DType| ptx.test(self.params.source_type, Cmp::Eq, dtype as u32);
        let load = |bytes: u32, widen: &dyn Fn(Reg<u32>) -> Reg<f32>| {
            let from = Global(ptx.mad_wide(first, bytes, row), 0);
            for (v, (&logit, &wanted)) in (0..).zip(logits.iter().zip(wanted)) {
                let from = from.plus(v * WARP_THREADS * bytes);
                ptx.set(logit, widen(ptx.load_bytes_if(wanted, from, bytes)));
            }
        };
        let narrow = |bits| {
            let as_bf16: Reg<f32> = ptx.reinterpret(ptx.shl(bits, 16));
            ptx.select(
                is(DType::F16),
                ptx.widen(DType::F16, ptx.resize(bits)),
                as_bf16,
            )
        };
        ptx.if_else(
            "narrow_logits",
            is(DType::F32),
            || load(4, &|bits| ptx.reinterpret(bits)),
            || load(2, &narrow),
        );
        logits.into_iter().map(|it| ptx.real(it)).collect()
    }

    /// The sum of at least the first `lanes`, in each of them. The others must hold 0.
    fn sum_of_lanes(&self, own: Real<'a, f32>, lanes: u32) -> Real<'a, f32> {
        (0..lanes.next_power_of_two().ilog2()).fold(own, |sum, bit| {
            sum + self
                .ptx
                .shuffle_xor(sum.register(), self.ptx.copy(1 << bit))
        })
    }
}

fn exp(x: Real<f32>) -> Real<f32> {
    (x * LOG2_E).approx_exp2()
}
