//! Remembers recent choices of kernel, since the cost model takes longer than a launch.

use std::sync::{Mutex, PoisonError};

use gemm_dsl::target::Machine;
use gemm_dsl::{Choice, Plan, Size, Way};

const SLOT_BITS: u32 = 9;

/// Each shape has one slot that it may be in. A choice never changes, so forgetting one is harmless.
pub struct Selection {
    pub machine: Machine,
    /// The part of M that is expected to be in a group.
    pub used_share: f64,
    recent: Mutex<[Option<(Size, Way)>; 1 << SLOT_BITS]>,
}

impl Selection {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            used_share: 1.0,
            recent: Mutex::new([None; _]),
        }
    }

    pub fn choose(&self, plan: &Plan, size: Size) -> Way {
        let Size { shape, batches } = size;
        let mix =
            |hash: u64, side: u32| (hash ^ u64::from(side)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = [shape.m, shape.n, shape.k, batches]
            .into_iter()
            .fold(0, mix);
        let slot = (hash >> (u64::BITS - SLOT_BITS)) as usize;
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, way)) = recent()[slot].filter(|entry| entry.0 == size) {
            return way;
        }
        let way = plan.way(size, self.select(plan, size), self.machine);
        recent()[slot] = Some((size, way));
        way
    }

    /// The best choice for the rows that are expected, if that also serves all of them.
    fn select(&self, plan: &Plan, size: Size) -> Choice {
        let mut used = size;
        used.shape.m = (f64::from(size.shape.m) * self.used_share).ceil() as u32;
        let choice = plan.select(used, self.machine);
        match used == size || plan.offers(size, self.machine, choice) {
            true => choice,
            false => plan.select(size, self.machine),
        }
    }
}

#[cfg(test)]
mod tests {
    use gemm_dsl::Shape;

    use super::*;
    use crate::Spec;
    use crate::tools::SpecExt;

    /// One of 8 ranks of DeepSeek-V3 and its 32 experts, for which a token has 8 rows.
    #[test]
    fn a_rank_chooses_for_the_rows_that_it_expects() {
        let mut gain = 1.0_f64;
        for precision in [
            "bf16",
            "e4m3 -> bf16, scaling: block_1x128_128x128",
            "bf16 * e2m1, scaling: none * mx, layout: row * packed",
        ] {
            let text = format!("precision: {precision}, batch: grouped, gather: a");
            let spec: Spec = text.parse().unwrap();
            let (plan, machine) = (&spec.builds().plans[0], Machine::H100);
            let mut selection = Selection::new(machine);
            selection.used_share = 1.0 / 8.0;
            let (n, k, batches) = (4096, 7168, 32);
            let size = |m| Size {
                shape: Shape { m, n, k },
                batches,
            };
            for tokens in [1, 16, 128, 512, 4096] {
                let (all, used) = (size(8 * tokens), size(tokens));
                let (own, blind) = (
                    selection.choose(plan, all).choice,
                    plan.select(all, machine),
                );
                assert!(plan.offers(all, machine, own));
                let [own, blind] = [own, blind].map(|it| plan.estimate(used, it, machine));
                assert!(own <= blind, "{text}: {tokens} tokens");
                gain = gain.max(blind / own);
            }
        }
        assert!(gain > 1.05, "{gain}");
    }
}
