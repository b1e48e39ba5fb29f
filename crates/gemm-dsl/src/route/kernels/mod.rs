//! [`Plan`] -> PTX. The kernels are a stable counting sort, over the parts in the other files.
//!
//! A warp takes a token, and its lane j the j-th choice. Each expert has a word with a bit for each
//! token of a pass. So a choice's *rank* among its expert's rows is the count of the bits under its
//! own, whatever order the warps ran in.

mod choose;
mod rows;
mod top;

use super::params::Params;
use super::plan::{Array, EXPERT_BITS, Kernel, PASS, Plan, STRIPES};
use crate::codegen::Module;
use crate::codegen::util::thread::Thread;
use crate::ptx::{Branch, Cmp, Global, IntegerFold, Ptx, Reg, Shared, Special, Value, Violation};
use crate::target::Arch;

/// −1: the place of a choice that is skipped, and the token of a row that is in no group.
const NONE: u32 = u32::MAX;
/// The loads of counts that a thread has in flight.
const COUNTS_AT_ONCE: u32 = 16;

impl Plan {
    /// Emits and verifies every kernel for a target.
    pub fn modules(&self, arch: Arch) -> Result<Vec<Module>, Violation> {
        let module = |kernel| self.emit(kernel, arch);
        Kernel::ALL.into_iter().map(module).collect()
    }

    fn emit(&self, kernel: Kernel, arch: Arch) -> Result<Module, Violation> {
        let (top_k, experts, threads) = (self.top_k, self.experts, kernel.threads());
        let summary = format!("Generated to route each token to {top_k} of {experts} experts");
        let params = Params::DECLARATIONS.to_vec();
        let ptx = Ptx::new(kernel.name(arch), summary, arch, threads, params);
        let cx = Context {
            ptx: &ptx,
            plan: self,
            params: Params::load(&ptx),
            thread: Thread::new(&ptx),
            threads,
        };
        match kernel {
            Kernel::Whole { .. } => whole(&cx),
            Kernel::Count => count(&cx),
            Kernel::Place => place(&cx),
        }
        Module::finish(ptx)
    }
}

fn whole(cx: &Context) {
    let (ptx, token) = (cx.ptx, cx.thread.warp);
    cx.clear(&[Array::Masks]);
    ptx.wait_and_launch_dependents();

    let is_choice = cx.is_choice(token, cx.params.tokens);
    let scale = cx.load_scale(is_choice, token);
    let expert = cx.choose_and_mark(token, cx.params.tokens);
    cx.find_starts(|wanted, expert| ptx.count_ones(cx.read_if(wanted, Array::Masks, expert)));
    let row = cx.rank_after(Array::Starts, expert);
    cx.store_choice(is_choice, [token, cx.thread.lane], row, scale);
}

fn count(cx: &Context) {
    let (ptx, params) = (cx.ptx, &cx.params);
    cx.clear(&[Array::Masks, Array::Counts]);
    let [first, end] = cx.stripe();
    let pass = ptx.variable("pass", first);
    ptx.wait_and_launch_dependents();

    ptx.repeat("pass", Branch::Uniform, || {
        let token = ptx.add(pass, cx.thread.warp);
        let expert = cx.choose_and_mark(token, end);
        let rank = cx.rank_after(Array::Counts, expert);
        ptx.when(cx.is_choice(token, end), || {
            // A rank of −1 leaves the top bit set.
            let both = ptx.or(ptx.shl(rank, EXPERT_BITS), expert);
            ptx.store(cx.place_of([token, cx.thread.lane]), &[both]);
        });
        cx.sync();
        cx.for_each_expert(|expert| {
            let ([mask], [count]) = (
                ptx.load(cx.word(Array::Masks, expert)),
                ptx.load(cx.word(Array::Counts, expert)),
            );
            let count = ptx.add(count, ptx.count_ones(mask));
            ptx.store(cx.word(Array::Counts, expert), &[count]);
            ptx.store(cx.word(Array::Masks, expert), &[ptx.copy(0_u32)]);
        });
        cx.sync();
        ptx.increase(pass, PASS);
        ptx.test(pass, Cmp::Lt, end)
    });

    cx.for_each_expert(|expert| {
        let index = ptx.mad(ptx.special(Special::Cta), cx.plan.local_experts, expert);
        let count: [Reg<u32>; 1] = ptx.load(cx.word(Array::Counts, expert));
        ptx.store(cx.element(params.counts, index), &count);
    });
}

fn place(cx: &Context) {
    let (ptx, top_k) = (cx.ptx, cx.plan.top_k);
    ptx.continue_launch();
    cx.clear(&[Array::Counts, Array::Earlier]);
    let [first, end] = cx.stripe().map(|token| ptx.mul(token, top_k));
    let choice = ptx.variable("choice", ptx.add(first, cx.thread.index));
    ptx.wait_for_prerequisites();

    add_up_stripes(cx);
    cx.find_starts(|wanted, expert| cx.read_if(wanted, Array::Counts, expert));
    let is_choice = || ptx.test(choice, Cmp::Lt, end);
    ptx.while_loop("choices", Branch::Divergent, is_choice, || {
        let token = ptx.div_by(choice, top_k);
        let at = [token, ptx.sub(choice, ptx.mul(token, top_k))];
        let is_choice = is_choice();
        let ([both], scale) = (ptx.load(cx.place_of(at)), cx.load_scale(is_choice, token));
        let is_local = ptx.test(both, Cmp::Lt, 1 << 31);
        let expert = ptx.and(both, (1 << EXPERT_BITS) - 1);
        let [start, earlier] =
            [Array::Starts, Array::Earlier].map(|array| cx.read_if(is_local, array, expert));
        let row = ptx.add(ptx.add(start, earlier), ptx.shr(both, EXPERT_BITS));
        cx.store_choice(is_choice, at, ptx.select(is_local, row, NONE), scale);
        ptx.increase(choice, cx.threads);
    });
}

/// Fills `Counts` and `Earlier`. The threads cover as many rows of the counts as they can at once.
fn add_up_stripes(cx: &Context) {
    let (ptx, params, experts) = (cx.ptx, &cx.params, cx.plan.local_experts);
    let (rows, cta) = (cx.threads / experts, ptx.special(Special::Cta));
    let own_row = ptx.div_by(cx.thread.index, experts);
    let expert = ptx.rem_by(cx.thread.index, experts);
    let has_row = ptx.test(own_row, Cmp::Lt, rows);
    let [total, earlier, first] = ["total", "earlier", "first"].map(|it| ptx.variable(it, 0_u32));
    ptx.repeat("stripes", Branch::Uniform, || {
        ptx.keep_rolled();
        let from = cx.element(params.counts, ptx.mad(first, experts, cx.thread.index));
        let load = |step: u32| {
            let stripe = ptx.offset(ptx.add(first, own_row), step * rows);
            let exists = ptx.and(has_row, ptx.test(stripe, Cmp::Lt, params.stripes));
            let from = Global(from.0, 4 * step * rows * experts);
            (stripe, ptx.load_bytes_if(exists, from, 4))
        };
        let at_once = COUNTS_AT_ONCE.min(STRIPES.div_ceil(rows));
        for (stripe, count) in Vec::from_iter((0..at_once).map(load)) {
            ptx.increase(total, count);
            ptx.when(ptx.test(stripe, Cmp::Lt, cta), || {
                ptx.increase(earlier, count);
            });
        }
        ptx.increase(first, at_once * rows);
        ptx.test(first, Cmp::Lt, params.stripes)
    });
    ptx.fold_into(IntegerFold::Add, cx.word(Array::Counts, expert), total);
    ptx.fold_into(IntegerFold::Add, cx.word(Array::Earlier, expert), earlier);
    cx.sync();
}

/// What every part of a kernel works from.
struct Context<'a> {
    ptx: &'a Ptx,
    plan: &'a Plan,
    params: Params,
    thread: Thread,
    threads: u32,
}

impl Context<'_> {
    fn sync(&self) {
        self.ptx.sync_threads(0, self.threads);
    }

    /// The first token of this CTA, and the end of its tokens.
    fn stripe(&self) -> [Reg<u32>; 2] {
        let (ptx, length) = (self.ptx, self.params.stripe_tokens);
        let first = ptx.mul(ptx.special(Special::Cta), length);
        [first, ptx.min(ptx.add(first, length), self.params.tokens)]
    }

    /// Whether this lane has a choice, in a warp that has this token.
    fn is_choice(&self, token: Reg<u32>, end: Reg<u32>) -> Reg<bool> {
        let ptx = self.ptx;
        ptx.and(
            ptx.test(token, Cmp::Lt, end),
            self.is_lane_under(self.plan.top_k),
        )
    }

    fn is_lane_under(&self, end: u32) -> Reg<bool> {
        self.ptx.test(self.thread.lane, Cmp::Lt, end)
    }

    /// Spreads the local experts over the threads.
    fn for_each_expert(&self, body: impl Fn(Reg<u32>)) {
        let (ptx, experts) = (self.ptx, self.plan.local_experts);
        for first in (0..experts).step_by(self.threads as usize) {
            let expert = ptx.offset(self.thread.index, first);
            ptx.when(ptx.test(expert, Cmp::Lt, experts), || body(expert));
        }
    }

    fn clear(&self, arrays: &[Array]) {
        self.for_each_expert(|expert| {
            for &array in arrays {
                let zero = self.ptx.copy(0_u32);
                self.ptx.store(self.word(array, expert), &[zero]);
            }
        });
        self.sync();
    }

    fn word(&self, array: Array, index: Reg<u32>) -> Shared {
        let address = self.ptx.mad(index, 4, self.thread.shared);
        Shared(address, self.plan.offset(array))
    }

    /// A word of an array where `wanted`, and 0 elsewhere.
    fn read_if(&self, wanted: Reg<bool>, array: Array, index: Reg<u32>) -> Reg<u32> {
        self.ptx.load_bytes_if(wanted, self.word(array, index), 4)
    }

    /// An element of a vector of words.
    fn element(&self, vector: Reg<u64>, index: impl Into<Value<u32>>) -> Global {
        Global(self.ptx.mad_wide(self.ptx.copy(index), 4, vector), 0)
    }

    /// A token's row of a matrix.
    fn line(&self, [address, pitch]: [Reg<u64>; 2], token: Reg<u32>) -> Reg<u64> {
        let ptx = self.ptx;
        ptx.add(ptx.mul(ptx.resize::<u64, u32>(token), pitch), address)
    }

    fn place_of(&self, [token, choice]: [Reg<u32>; 2]) -> Global {
        let places = [self.params.places, self.params.places_pitch];
        self.element(self.line(places, token), choice)
    }
}
