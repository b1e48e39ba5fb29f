//! [`Plan`] -> PTX: a file for each shape of work, over the parts that they share.

mod elements;
mod rows;
mod rule;
mod tiles;
mod transpose;
mod units;

use super::params::Params;
use super::plan::{Kernel, Plan, THREADS};
use crate::codegen::Module;
use crate::format::DType;
use crate::ptx::{Ptx, Reg, Shared, Special, Violation};
use crate::target::{Arch, WARP_THREADS};

impl Plan {
    /// Emits and verifies every kernel for a target.
    pub fn modules(&self, arch: Arch) -> Result<Vec<Module>, Violation> {
        let module = |&kernel: &Kernel| self.emit(kernel, arch);
        self.kernels().iter().map(module).collect()
    }

    fn emit(&self, kernel: Kernel, arch: Arch) -> Result<Module, Violation> {
        let (input, output, scale) = (self.input, self.output, self.scale);
        let summary = format!("Generated to quantise {input} to {output} with `{scale}` scales");
        let params = Params::DECLARATIONS.to_vec();
        let ptx = Ptx::new(kernel.name(arch), summary, arch, THREADS, params);
        ptx.share_sm(self.ctas_per_sm());
        let context = Context {
            ptx: &ptx,
            plan: self,
            params: Params::load(&ptx),
            thread: ptx.named("thread", ptx.special(Special::Thread)),
        };
        match kernel {
            Kernel::Tiles(major) => tiles::quantise(&context, major),
            Kernel::RowAmax => tiles::row_amax(&context),
            Kernel::TensorAmax => tiles::tensor_amax(&context),
            Kernel::Rows => rows::quantise(&context),
        }
        Module::finish(ptx)
    }
}

/// What every part of a kernel works from.
struct Context<'a> {
    ptx: &'a Ptx,
    plan: &'a Plan,
    params: Params,
    thread: Reg<u32>,
}

impl Context<'_> {
    /// `base + index * stride`.
    fn step(&self, base: Reg<u64>, index: Reg<u32>, stride: Reg<u64>) -> Reg<u64> {
        let ptx = self.ptx;
        ptx.add(ptx.mul(ptx.resize::<u64, u32>(index), stride), base)
    }

    fn amax(&self, values: impl IntoIterator<Item = Reg<f32>>) -> Reg<f32> {
        let larger = |a, b| self.ptx.max_magnitude(DType::F32, a, b);
        values
            .into_iter()
            .reduce(larger)
            .expect("a block has values")
    }

    /// The amax of the lanes whose numbers differ from this one's by any of `bits`.
    fn amax_of_lanes(&self, own: Reg<f32>, bits: impl Iterator<Item = Reg<u32>>) -> Reg<f32> {
        bits.fold(own, |amax, bit| {
            self.amax([amax, self.ptx.shuffle_xor(amax, bit)])
        })
    }

    /// The amax of each run of `sharers` threads, a power of two. A kernel may ask only once.
    fn amax_of_threads(&self, own: Reg<f32>, sharers: Reg<u32>) -> Reg<f32> {
        let ptx = self.ptx;
        let mask = ptx.sub(sharers, 1);
        let bits = (0..WARP_THREADS.ilog2()).map(|bit| ptx.and(mask, 1 << bit));
        let of_warp = self.amax_of_lanes(own, bits);
        let base = ptx.shared_base();
        let slot = |thread| Shared(ptx.mad(thread, 4, base), 0);
        ptx.store(slot(self.thread), &[of_warp]);
        ptx.sync_threads(0, THREADS);
        // Each lane fetches one warp's, and the lanes then compare theirs.
        let warps = THREADS / WARP_THREADS;
        let other = ptx.and(ptx.mul(self.thread, WARP_THREADS), mask);
        let [of_other] = ptx.load(slot(ptx.xor(self.thread, other)));
        let bits =
            (0..warps.ilog2()).map(|bit| ptx.and(ptx.shr(mask, WARP_THREADS.ilog2()), 1 << bit));
        self.amax_of_lanes(of_other, bits)
    }
}
