//! The largest of the values that a warp holds. Value `32 v + lane` is that lane's v-th.
//!
//! They are compared as *keys*: words in the order of the values, with NaN the largest. No value
//! has the key 0, which is for those that cannot be chosen.

use super::{Context, NONE};
use crate::ptx::{Cmp, IntegerFold, Real, Reg};
use crate::route::plan::{GroupLimit, GroupScore};
use crate::target::WARP_THREADS;

const SIGN: u32 = 1 << 31;

impl<'a> Context<'a> {
    /// Adding 0 makes one value of both zeros, and one of all NaNs.
    pub fn key(&self, value: Real<f32>) -> Reg<u32> {
        let (ptx, bits) = (self.ptx, (value + 0.0).bits());
        // Every byte gets the sign.
        ptx.xor(bits, ptx.or(ptx.permute(bits, 0, 0xbbbb), SIGN))
    }

    pub fn value(&self, key: Reg<u32>) -> Real<'a, f32> {
        let ptx = self.ptx;
        let flipped = ptx.select(ptx.test(key, Cmp::Ge, SIGN), SIGN, u32::MAX);
        ptx.real(ptx.reinterpret::<f32, u32>(ptx.xor(key, flipped)))
    }

    pub fn largest(&self, keys: &[Reg<u32>]) -> Reg<u32> {
        let own = keys.iter().copied().reduce(|a, b| self.ptx.max(a, b));
        (self.ptx).fold_lanes(IntegerFold::Max, own.expect("there are keys"))
    }

    /// The number of this lane's v-th value.
    pub fn number(&self, v: usize) -> Reg<u32> {
        self.ptx.offset(self.thread.lane, v as u32 * WARP_THREADS)
    }

    /// `key` where this lane's v-th value is among those numbered from `first` to `end`, and else 0.
    pub fn within(&self, [first, end]: [u32; 2], v: usize, key: Reg<u32>) -> Reg<u32> {
        let (ptx, start) = (self.ptx, v as u32 * WARP_THREADS);
        if first <= start && start + WARP_THREADS <= end {
            return key;
        }
        let is_within = ptx.test(ptx.sub(self.number(v), first), Cmp::Lt, end - first);
        ptx.select(is_within, key, 0_u32)
    }

    /// In lane j, for j under `count`, the number of the j-th largest. Ties go to the lower number.
    pub fn top(&self, keys: &[Reg<u32>], count: u32) -> Reg<u32> {
        let ptx = self.ptx;
        let keys = Vec::from_iter(keys.iter().map(|&key| ptx.copy::<u32>(key)));
        let chosen = ptx.variable("chosen", 0);
        ptx.for_each("round", 0..count, 1, |round| {
            let largest = self.largest(&keys);
            // Numbers are relative to the lane's, so that they are constants.
            let first = |later, (v, &key): (usize, _)| {
                let is_largest = ptx.test(key, Cmp::Eq, largest);
                ptx.select(is_largest, v as u32 * WARP_THREADS, later)
            };
            let own = (keys.iter().enumerate()).rfold(ptx.copy(SIGN), first);
            let winner = ptx.fold_lanes(IntegerFold::Min, ptx.add(own, self.thread.lane));
            let relative = ptx.sub(winner, self.thread.lane);
            for (v, &key) in (0..).zip(&keys) {
                let is_taken = ptx.test(relative, Cmp::Eq, v * WARP_THREADS);
                ptx.when(is_taken, || ptx.set(key, 0));
            }
            let is_own = ptx.test(self.thread.lane, Cmp::Eq, round);
            ptx.when(is_own, || ptx.set(chosen, winner));
        });
        chosen
    }

    /// The keys, with 0 for the experts outside the best groups.
    pub fn limit_groups(&self, keys: &[Reg<u32>], limit: GroupLimit) -> Vec<Reg<u32>> {
        let (ptx, lane, size) = (self.ptx, self.thread.lane, self.plan.experts / limit.groups);
        ptx.comment("Rank the groups. Lane g holds the score of group g.");
        let of_groups = (0..limit.groups).fold(ptx.copy(0), |others, group| {
            let range @ [first, end] = [group * size, (group + 1) * size];
            let held = (first / WARP_THREADS) as usize..end.div_ceil(WARP_THREADS) as usize;
            let keys = Vec::from_iter(held.map(|v| self.within(range, v, keys[v])));
            let score = match limit.score {
                GroupScore::Best => self.largest(&keys),
                GroupScore::BestTwo => self.sum_of_best_two(&keys),
            };
            ptx.select(ptx.test(lane, Cmp::Eq, group), score, others)
        });
        let bit = ptx.shl(ptx.copy(1), self.top(&[of_groups], limit.kept));
        let bit = ptx.select(self.is_lane_under(limit.kept), bit, 0_u32);
        let kept = ptx.fold_lanes(IntegerFold::Or, bit);
        let limited = |(v, &key): (usize, &Reg<u32>)| {
            let bit = ptx.and(ptx.shr(kept, ptx.div_by(self.number(v), size)), 1);
            ptx.select(ptx.test(bit, Cmp::Ne, 0), key, 0_u32)
        };
        keys.iter().enumerate().map(limited).collect()
    }

    fn sum_of_best_two(&self, keys: &[Reg<u32>]) -> Reg<u32> {
        let (ptx, lane) = (self.ptx, self.thread.lane);
        let two = |[best, next]: [Reg<u32>; 2], &key| {
            [ptx.max(best, key), ptx.max(next, ptx.min(best, key))]
        };
        let [best, next] = keys[1..].iter().fold([keys[0], ptx.copy(0)], two);
        let first = self.largest(&[best]);
        let holder = ptx.select(ptx.test(best, Cmp::Eq, first), lane, NONE);
        let holds = ptx.test(lane, Cmp::Eq, ptx.fold_lanes(IntegerFold::Min, holder));
        let second = self.largest(&[ptx.select(holds, next, best)]);
        self.key(self.value(first) + self.value(second))
    }
}
