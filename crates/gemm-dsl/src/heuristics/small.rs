//! Which sizes the small kernels are offered for, and their tiles.

use arrayvec::ArrayVec;

use crate::format::DType;
use crate::plan::{Choice, KernelPlan, Plan, Route, Size, SmallPlan, SmallTile};
use crate::spec::{Shape, Side};
use crate::target::VECTOR_BYTES;

/// With a longer K, or with both M and N larger, a pipeline and large tiles are better, but at a low rank.
const LONGEST_K: u32 = 256;
const WIDEST_SIDE: u32 = 128;
/// Up to this K a launch is mostly stores, however large its output is.
const LOW_RANK: u32 = 32;
/// The most jobs that a worker takes, as an exponent of two.
const LOG_MOST_TURNS: u32 = 3;
const MOST_TILES: usize = LOG_MOST_TURNS as usize + 1;

/// Under `batch_invariant` the kind of kernel may not depend on M, so it is chosen as if M were this.
pub const INVARIANT_M: u32 = 1 << 16;

/// The kernels that a launch may take. Each small one adds in an order of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kinds {
    All,
    /// All but the small ones.
    Pipelined,
    /// The small one with this index.
    Small(usize),
}

impl Kinds {
    /// Those that add in the same order as a choice.
    pub fn like(plan: &Plan, choice: Choice) -> Self {
        match plan.is_small(choice) {
            true => Self::Small(choice.kernel),
            false => Self::Pipelined,
        }
    }

    pub fn has_pipelined(self) -> bool {
        matches!(self, Self::All | Self::Pipelined)
    }
}

/// What another kernel does more at a small shape, if the matrices are dense. At other shapes it is all 0.
#[derive(Default)]
pub struct Rival {
    /// 1 at a small shape.
    pub is_short: f64,
    /// 1 if it repacks any operand, and the lines that it repacks.
    pub repacked: f64,
    pub repacked_lines: f64,
    /// The elements of the output if its rows are unaligned, and its bytes.
    pub unaligned_outputs: f64,
    pub out_bytes: f64,
}

impl Rival {
    pub fn of(kernel: &KernelPlan, shape: Shape, batches: u32) -> Self {
        if !is_small(shape) {
            return Self::default();
        }
        let lines = Side::BOTH.map(|side| repacked(kernel, shape, side)[0]);
        let (out, batches) = (kernel.epilogue.output.dtype, f64::from(batches));
        let outputs = batches * f64::from(shape.m) * f64::from(shape.n);
        Self {
            is_short: 1.0,
            repacked: (lines[0] + lines[1]).min(1.0),
            repacked_lines: batches * (lines[0] + lines[1]),
            unaligned_outputs: outputs * f64::from(is_unaligned(shape.n, out)),
            out_bytes: outputs * f64::from(out.bytes()),
        }
    }
}

fn is_unaligned(length: u32, dtype: DType) -> bool {
    let bytes = length.wrapping_mul(dtype.bytes());
    !bytes.is_multiple_of(VECTOR_BYTES)
}

/// The lines that a kernel repacks of one dense matrix of an operand, and the bytes of each.
fn repacked(kernel: &KernelPlan, shape: Shape, side: Side) -> [f64; 2] {
    let operand = side.of(kernel.mainloop.arithmetic.operands);
    let [lines, length] = lines_of(operand.is_mn_major, side.rows(shape), shape.k);
    let is_direct = side.of(kernel.mainloop.stage.routes) == Route::Direct;
    [
        f64::from(is_direct && is_unaligned(length, operand.dtype)) * f64::from(lines),
        f64::from(length) * f64::from(operand.dtype.bytes()),
    ]
}

/// The bytes that it repacks of both, at any shape.
pub fn repacked_bytes(kernel: &KernelPlan, shape: Shape, batches: u32) -> f64 {
    let [a, b] = Side::BOTH.map(|side| repacked(kernel, shape, side));
    f64::from(batches) * (a[0] * a[1] + b[0] * b[1])
}

/// The lines of an operand with so many rows, and their length.
pub fn lines_of(is_mn_major: bool, rows: u32, k: u32) -> [u32; 2] {
    if is_mn_major { [k, rows] } else { [rows, k] }
}

/// Each tile of each small kernel that may take a size.
pub fn choices(plan: &Plan, size: Size, kinds: Kinds) -> impl Iterator<Item = Choice> {
    let applies = move |&(index, _): &(usize, _)| {
        is_small(size.shape) && [Kinds::All, Kinds::Small(index)].contains(&kinds)
    };
    let kernels = plan.small_kernels().filter(applies);
    kernels.flat_map(move |(index, it)| tiles(it, size).into_iter().map(move |it| it.choice(index)))
}

/// Whether a shape is one for a small kernel.
pub fn is_small(Shape { m, n, k }: Shape) -> bool {
    (1..=LONGEST_K).contains(&k) && (m.min(n) <= WIDEST_SIDE || k <= LOW_RANK)
}

/// The tiles that fit in shared memory and give each worker 8, 4, 2 or 1 jobs, or else the largest that
/// fits. If any M has one, so does every lower M.
fn tiles(plan: &SmallPlan, size: Size) -> ArrayVec<SmallTile, MOST_TILES> {
    let (mut tiles, workers) = (ArrayVec::new(), plan.workers());
    for jobs in (0..=workers.ilog2() + LOG_MOST_TURNS)
        .rev()
        .map(|it| 1 << it)
    {
        if jobs < workers && !tiles.is_empty() {
            break;
        }
        let tile = tile_of(plan, size, jobs);
        if plan.shared_bytes(tile, size.shape.k) <= SmallPlan::SHARED_BYTES
            && !tiles.contains(&tile)
        {
            tiles.push(tile);
        }
    }
    tiles
}

/// A tile of about so many jobs. It has whole matrices if it can, and is otherwise as square as they allow.
fn tile_of(plan: &SmallPlan, Size { shape, batches }: Size, jobs: u32) -> SmallTile {
    let all = |side: Side| side.rows(shape).div_ceil(plan.job_extent(side)).max(1);
    // Tiles are equal, and each starts at a whole vector of a line.
    let share = |side: Side, most: u32| {
        let job_bytes = plan.job_extent(side) * plan.input.bytes();
        let step = match side.of(plan.is_mn_major) {
            true => VECTOR_BYTES.div_ceil(job_bytes),
            false => 1,
        };
        let tiles = all(side).div_ceil((most / step).max(1) * step);
        (all(side).div_ceil(tiles).next_multiple_of(step)).min(all(side))
    };
    let across = share(
        Side::B,
        (jobs / all(Side::A)).max(1 << jobs.ilog2().div_ceil(2)),
    );
    let down = share(Side::A, jobs / across);
    SmallTile {
        rows: down * plan.job.m,
        columns: across * plan.job.n,
        matrices: (jobs / (down * across)).min(batches).max(1),
    }
}
