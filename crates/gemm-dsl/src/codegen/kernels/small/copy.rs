//! Copies a tile's part of an operand to shared memory, at any alignment and with zeros past its ends.
//!
//! Each thread fills whole vectors there. It reads them as they are if they are aligned, and otherwise by
//! words or by elements.

use super::{TilePlace, divide_by, own, staged_line, staged_matrix};
use crate::codegen::param;
use crate::codegen::util::address::{advanced, in_batch};
use crate::codegen::util::thread::Thread;
use crate::codegen::util::words::pack;
use crate::plan::{Count, Param, SmallParam, SmallPlan};
use crate::ptx::{Address, Branch, Cmp, Global, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::{Feature, VECTOR_BYTES};

const WORD_BYTES: u32 = 4;
const CACHE_LINE_VECTORS: u32 = 8;
/// The elements that a thread has in flight, if they pass through its registers.
const ELEMENTS_AT_ONCE: u32 = 32;

pub struct OperandCopy<'a> {
    plan: &'a SmallPlan,
    side: Side,
    thread: Reg<u32>,
    /// The address of the tile's first element.
    first: Reg<u64>,
    /// What the operand has from there on: matrices if it is batched, lines, and bytes of a line.
    matrices: Option<Reg<u32>>,
    lines: Reg<u32>,
    line_bytes: Reg<u32>,
}

/// One vector of the tile, and how many of its bytes the operand has.
struct Vector {
    from: Global,
    to: Shared,
    bytes: Reg<u32>,
}

impl<'a> OperandCopy<'a> {
    pub fn new(
        ptx: &Ptx,
        plan: &'a SmallPlan,
        side: Side,
        thread: Thread,
        place: TilePlace,
    ) -> Self {
        let (start, size) = (place.origin.of(side), plan.input.bytes());
        let (rows, k) = (
            ptx.sub(param(ptx, Param::rows(side)), start),
            param(ptx, Param::K),
        );
        let address = ptx.param(Param::Operand(side).name());
        let matrix = in_batch(ptx, address, place.batch, Param::BatchStride(side).name());
        let (first, lines, length) = match side.of(plan.is_mn_major) {
            // No tile has a longer line, and the bytes of one could overflow.
            true => (
                ptx.mad_wide(start, size, matrix),
                k,
                ptx.min(rows, SmallPlan::SHARED_BYTES),
            ),
            false => (
                advanced(ptx, matrix, start, Param::Pitch(side).name()),
                rows,
                k,
            ),
        };
        Self {
            plan,
            side,
            thread: thread.index,
            first,
            matrices: (place.batch).map(|batch| ptx.sub(param(ptx, Param::Batches), batch)),
            lines,
            line_bytes: ptx.mul(length, size),
        }
    }

    /// Starts to bring the tile into L2, if the kernel before may still be running. Of the CTAs that share
    /// a popular operand, only the first does.
    pub fn prefetch(&self, ptx: &Ptx, place: TilePlace) {
        if !self.plan.arch.has(Feature::DependentLaunch) {
            return;
        }
        let across = place.origin.of(self.side.other());
        let before = place.batch.map_or(across, |batch| ptx.or(across, batch));
        let leaves_it = ptx.and(self.is_popular(ptx), ptx.test(before, Cmp::Ne, 0));
        let first = ptx.select(
            leaves_it,
            self.count(ptx),
            ptx.mul(self.thread, CACHE_LINE_VECTORS),
        );
        self.for_each_turn(ptx, first, CACHE_LINE_VECTORS, |index| {
            let Vector { from, bytes, .. } = self.vector(ptx, index);
            ptx.when(ptx.test(bytes, Cmp::Ne, 0), || ptx.prefetch(from));
        });
    }

    /// Starts the copies. Those that are not asynchronous have ended when this does.
    pub fn start(&self, ptx: &Ptx) {
        ptx.comment(
            self.side
                .of(["Copy the tile's `a`.", "Copy the tile's `b`."]),
        );
        let alignment = own(ptx, SmallParam::Alignment(self.side));
        let has = |bytes| ptx.test(alignment, Cmp::Ge, bytes);
        let unaligned = || match self.plan.input.bytes() {
            WORD_BYTES.. => self.by_words(ptx),
            _ => ptx.if_else(
                "by_elements",
                has(WORD_BYTES),
                || self.by_words(ptx),
                || self.by_elements(ptx),
            ),
        };
        ptx.if_else(
            "unaligned",
            has(VECTOR_BYTES),
            || self.by_vectors(ptx),
            unaligned,
        );
    }

    /// L2 is slow to serve the same few lines to every CTA, so a popular operand goes through L1.
    fn by_vectors(&self, ptx: &Ptx) {
        let is_popular = self.is_popular(ptx);
        self.for_each_turn(ptx, self.thread, 1, |index| {
            let Vector { from, to, bytes } = self.vector(ptx, index);
            ptx.when(is_popular, || ptx.cp_async_cached_vector(to, from, bytes));
            ptx.when(ptx.not(is_popular), || {
                ptx.cp_async_vector(to, from, Some(bytes))
            });
        });
    }

    fn by_words(&self, ptx: &Ptx) {
        self.for_each_turn(ptx, self.thread, 1, |index| {
            let Vector { from, to, bytes } = self.vector(ptx, index);
            for at in (0..VECTOR_BYTES).step_by(WORD_BYTES as usize) {
                let left = ptx.sub(ptx.max(bytes, at), at);
                ptx.cp_async_word(to.plus(at), from.plus(at), ptx.min(left, WORD_BYTES));
            }
        });
    }

    fn by_elements(&self, ptx: &Ptx) {
        let size = self.plan.input.bytes();
        let at_once = ELEMENTS_AT_ONCE * size / VECTOR_BYTES;
        self.for_each_turn(ptx, self.thread, at_once, |first| {
            let load = |turn| {
                let index = ptx.offset(first, turn * SmallPlan::THREADS);
                let is_wanted = ptx.test(index, Cmp::Lt, self.count(ptx));
                let Vector { from, to, bytes } = self.vector(ptx, index);
                let bytes = ptx.select(is_wanted, bytes, 0);
                let element = |at| {
                    ptx.load_bytes_if(ptx.test(bytes, Cmp::Ge, at + size), from.plus(at), size)
                };
                let elements = (0..VECTOR_BYTES).step_by(size as usize).map(element);
                (is_wanted, to, Vec::from_iter(elements))
            };
            for (is_wanted, to, elements) in Vec::from_iter((0..at_once).map(load)) {
                let words = elements.chunks((WORD_BYTES / size) as usize);
                let words = Vec::from_iter(words.map(|it| pack(ptx, it, size)));
                ptx.when(is_wanted, || ptx.store(to, &words));
            }
        });
    }

    fn is_popular(&self, ptx: &Ptx) -> Reg<bool> {
        ptx.test(own(ptx, SmallParam::IsPopular(self.side)), Cmp::Ne, 0)
    }

    fn count(&self, ptx: &Ptx) -> Reg<u32> {
        own(ptx, SmallParam::Copied(self.side))
    }

    /// Runs `body` on the index of a vector in each turn, in which every thread passes over `each` of them.
    fn for_each_turn(&self, ptx: &Ptx, first: Reg<u32>, each: u32, body: impl FnOnce(Reg<u32>)) {
        let index = ptx.variable("vector", first);
        let remains = || ptx.test(index, Cmp::Lt, self.count(ptx));
        ptx.while_loop("next_vector", Branch::Divergent, remains, || {
            ptx.keep_rolled();
            body(index);
            ptx.increase(index, each * SmallPlan::THREADS);
        });
    }

    /// Vectors are counted along each line, then down each matrix.
    fn vector(&self, ptx: &Ptx, index: Reg<u32>) -> Vector {
        let side = self.side;
        let (mut line, in_line) = divide_by(ptx, index, Count::Vectors(side));
        let matrix = self.matrices.map(|_| {
            let matrix;
            (matrix, line) = divide_by(ptx, line, Count::Lines(side));
            matrix
        });
        let mut exists = ptx.test(line, Cmp::Lt, self.lines);
        if let Some((matrix, matrices)) = matrix.zip(self.matrices) {
            exists = ptx.and(exists, ptx.test(matrix, Cmp::Lt, matrices));
        }
        let offset = ptx.mul(in_line, VECTOR_BYTES);
        let left = ptx.sub(ptx.max(self.line_bytes, offset), offset);
        let from = ptx.mad_wide(in_line, VECTOR_BYTES, self.first);
        let from = in_batch(ptx, from, matrix, Param::BatchStride(side).name());
        let to = staged_line(ptx, self.plan, side, staged_matrix(ptx, side, matrix), line);
        Vector {
            from: Global(advanced(ptx, from, line, Param::Pitch(side).name()), 0),
            to: Shared(ptx.add(to, offset), 0),
            bytes: ptx.select(exists, ptx.min(left, VECTOR_BYTES), 0),
        }
    }
}
