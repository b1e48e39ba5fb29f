//! From choices to rows: the marks, the scan over the experts, and the stores.

use super::{Context, NONE};
use crate::ptx::{Address, Branch, Cmp, IntegerFold, Reg, Special};
use crate::route::plan::Array;
use crate::target::WARP_THREADS;

/// The experts that a thread scans, where that spares the warps from adding up their sums.
const SHORT_RUN: u32 = 4;

impl Context<'_> {
    /// Sets the token's bit in the masks of its experts, and waits for all other warps to do so.
    /// It gives the local expert of this lane's choice, or [`NONE`].
    pub fn choose_and_mark(&self, token: Reg<u32>, end: Reg<u32>) -> Reg<u32> {
        let (ptx, plan) = (self.ptx, self.plan);
        let expert = ptx.variable("expert", NONE);
        let has_token = ptx.test(token, Cmp::Lt, end);
        ptx.if_then("marked", Branch::Uniform, has_token, || {
            let local = ptx.sub(self.choose(token), plan.first_local);
            let is_local = ptx.test(local, Cmp::Lt, plan.local_experts);
            ptx.when(ptx.and(is_local, self.is_lane_under(plan.top_k)), || {
                ptx.set(expert, local);
                ptx.fold_into(IntegerFold::Or, self.word(Array::Masks, local), self.bit());
            });
        });
        self.sync();
        expert
    }

    /// The expert's word of `array`, plus its tokens before this one in the pass. [`NONE`] stays so.
    pub fn rank_after(&self, array: Array, expert: Reg<u32>) -> Reg<u32> {
        let ptx = self.ptx;
        let is_local = ptx.test(expert, Cmp::Ne, NONE);
        let [base, mask] = [array, Array::Masks].map(|it| self.read_if(is_local, it, expert));
        let rank = ptx.count_ones(ptx.and(mask, ptx.sub(self.bit(), 1)));
        ptx.select(is_local, ptx.add(base, rank), NONE)
    }

    fn bit(&self) -> Reg<u32> {
        self.ptx.shl(self.ptx.copy(1), self.thread.warp)
    }

    /// Fills `Starts`, and has the first CTA store the ends. `count` gives an expert's rows where
    /// its first argument holds, and 0 elsewhere.
    pub fn find_starts(&self, count: impl Fn(Reg<bool>, Reg<u32>) -> Reg<u32>) {
        let (ptx, thread, experts) = (self.ptx, self.thread, self.plan.local_experts);
        ptx.comment("Scan the counts. Each thread takes a run of experts.");
        let run = match experts.div_ceil(WARP_THREADS) {
            run @ ..=SHORT_RUN => run,
            _ => experts.div_ceil(self.threads),
        };
        let own = (0..run).map(|step| {
            let expert = ptx.mad(thread.index, run, step);
            let exists = ptx.test(expert, Cmp::Lt, experts);
            (expert, exists, count(exists, expert))
        });
        let own = Vec::from_iter(own);
        let sum = (own.iter().map(|it| it.2)).reduce(|sum, count| ptx.add(sum, count));
        let sum = sum.expect("there is a local expert");

        let mut inclusive = sum;
        for distance in (0..WARP_THREADS.ilog2()).map(|bit| 1 << bit) {
            let below = ptx.shuffle(inclusive, ptx.sub(thread.lane, distance));
            let below = ptx.select(self.is_lane_under(distance), 0_u32, below);
            inclusive = ptx.add(inclusive, below);
        }
        let mut start = ptx.sub(inclusive, sum);
        if experts > run * WARP_THREADS {
            ptx.when(ptx.test(thread.lane, Cmp::Eq, WARP_THREADS - 1), || {
                ptx.store(self.word(Array::WarpSums, thread.warp), &[inclusive]);
            });
            self.sync();
            let is_before = ptx.test(thread.lane, Cmp::Lt, thread.warp);
            let of_warp = self.read_if(is_before, Array::WarpSums, thread.lane);
            start = ptx.add(start, ptx.fold_lanes(IntegerFold::Add, of_warp));
        }

        let is_first = ptx.test(ptx.special(Special::Cta), Cmp::Eq, 0);
        for (expert, exists, count) in own {
            let (word, end) = (self.word(Array::Starts, expert), ptx.add(start, count));
            ptx.when(exists, || {
                ptx.store(word, &[start]);
                ptx.when(ptx.test(expert, Cmp::Eq, experts - 1), || {
                    ptx.store(word.plus(4), &[end]);
                });
                ptx.when(is_first, || {
                    ptx.store(self.element(self.params.group_ends, expert), &[end]);
                });
            });
            start = end;
        }
        self.sync();
    }

    /// The bits of a token's scale, if the launch has scales.
    pub fn load_scale(&self, wanted: Reg<bool>, token: Reg<u32>) -> Reg<u32> {
        let from = self.element(self.params.token_scales, token);
        let wanted = self.ptx.and(wanted, self.has_scales());
        self.ptx.load_bytes_if(wanted, from, 4)
    }

    fn has_scales(&self) -> Reg<bool> {
        self.ptx.test(self.params.writes_scales, Cmp::Ne, 0)
    }

    /// Stores a choice's place, and its row's token and scale. There are as many rows as choices, so
    /// each choice also clears the row of its own number, if that is past the last group.
    pub fn store_choice(
        &self,
        is_choice: Reg<bool>,
        at @ [token, choice]: [Reg<u32>; 2],
        row: Reg<u32>,
        scale: Reg<u32>,
    ) {
        let (ptx, params) = (self.ptx, &self.params);
        let store_row = |row, token: Reg<u32>, scale: Reg<u32>| {
            ptx.store(self.element(params.gather, row), &[token]);
            ptx.when(self.has_scales(), || {
                ptx.store(self.element(params.row_scales, row), &[scale]);
            });
        };
        let [end] = ptx.load(self.word(Array::Starts, ptx.copy(self.plan.local_experts)));
        let spare = ptx.mad(token, self.plan.top_k, choice);
        ptx.when(is_choice, || {
            ptx.store(self.place_of(at), &[row]);
            ptx.when(ptx.test(row, Cmp::Ne, NONE), || {
                store_row(row, token, scale);
            });
            ptx.when(ptx.test(spare, Cmp::Ge, end), || {
                store_row(spare, ptx.copy(NONE), ptx.copy(0));
            });
        });
    }
}
