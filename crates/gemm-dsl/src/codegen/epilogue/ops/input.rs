//! What the ops of all inputs share: where the values lie, and how they are loaded and converted.

use super::argument::{Argument, is_aligned, misalignment};
use super::{Context, Coord, Edges, Element, Owner, Unit};
use crate::codegen::epilogue::pairs::Pairs;
use crate::codegen::formats;
use crate::codegen::param;
use crate::codegen::util::words::{element, pack};
use crate::expr::{Input, InputKind};
use crate::format::DType;
use crate::plan::{ArgParam, InputPlan, OutputPlan, Param};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg};
use crate::target::VECTOR_BYTES;

const CACHE_LINE_BYTES: u32 = 128;

/// The bits of one value, or of some adjacent ones. Those narrower than f32
/// share a word, and an f64 has two.
pub type Words = Vec<Reg<u32>>;

/// One input, in one batch. Its columns are its own: half of the product's, if it goes with a gated
/// pair's result.
pub struct Source<'a> {
    pub plan: InputPlan<'a>,
    pub input: &'a Input,
    pub pairs: Pairs,
    argument: Argument,
}

impl<'a> Source<'a> {
    pub fn new(output: &OutputPlan, plan: InputPlan<'a>, owner: Owner) -> Self {
        Self {
            plan,
            input: plan.input,
            pairs: Pairs::new(output, plan.input.operands()),
            argument: Argument {
                plan: plan.arg,
                owner,
            },
        }
    }

    pub fn bytes(&self) -> u32 {
        self.input.dtype.bytes()
    }

    pub fn columns(&self, ptx: &Ptx) -> Reg<u32> {
        param(ptx, Param::columns(self.plan.pairing))
    }

    /// The address of its first value, or the bits of a `scalar`.
    pub fn first(&self, ptx: &Ptx) -> Reg<u64> {
        self.argument.first(ptx)
    }

    /// The address of a vector's value, or of a matrix's row. One past the last gives the last's, whose
    /// result is never stored.
    pub fn line(&self, ptx: &Ptx, index: Reg<u32>) -> Reg<u64> {
        if self.plan.is_gathered {
            // An address of 0 stands for a row that `a` lacks.
            let row = self.argument.owner.source_row(ptx, index);
            return ptx.select(row.exists, self.argument.line(ptx, row.index), 0);
        }
        let count = match self.input.kind {
            InputKind::PerCol => self.columns(ptx),
            _ => self.argument.owner.end(ptx),
        };
        self.argument.line(ptx, ptx.min(index, ptx.sub(count, 1)))
    }

    /// Whether every row of a matrix starts at a multiple of `bytes`.
    pub fn is_aligned(&self, ptx: &Ptx, bytes: u32) -> Reg<bool> {
        let pitch = self.argument.word(ptx, ArgParam::Stride);
        is_aligned(ptx, ptx.or(self.first(ptx), pitch), bytes)
    }

    /// See [`EpilogueOp::misalignment`](super::EpilogueOp::misalignment). A vector must also be dense.
    pub fn misalignment(&self, ptx: &Ptx) -> Option<Reg<u64>> {
        let (first, stride) = (self.first(ptx), self.argument.word(ptx, ArgParam::Stride));
        match self.input.kind {
            InputKind::PerRow => None,
            InputKind::PerCol => Some(ptx.or(
                misalignment(ptx, first, first),
                ptx.xor(stride, u64::from(self.bytes())),
            )),
            _ => Some(misalignment(ptx, first, stride)),
        }
    }

    /// Has each thread bring some of the cache lines of a CTA's tile into L2. `address` finds the value
    /// that is nearest to a row and one of its own columns.
    pub fn prefetch(
        &self,
        ptx: &Ptx,
        Context {
            tile,
            warps,
            thread,
            ..
        }: &Context,
        origin: Coord,
        address: impl Fn(Coord) -> Reg<u64>,
    ) {
        if self.plan.is_gathered {
            return;
        }
        let (kind, pairing) = (self.input.kind, self.plan.pairing);
        let (columns, step) = (tile.n / pairing, CACHE_LINE_BYTES / self.bytes());
        let rows = if kind.has_rows() { tile.m } else { 1 };
        let across = match kind.has_columns() {
            // A run that is not aligned meets one line more.
            true => columns.div_ceil(step) + 1,
            false => 1,
        };
        let first_column = ptx.div_by(origin.column, pairing);
        for first in (0..rows * across).step_by(warps.consumer_threads() as usize) {
            let index = ptx.offset(thread.index, first);
            let in_row = ptx.min(ptx.mul(ptx.rem_by(index, across), step), columns - 1);
            let address = address(Coord {
                row: ptx.add(origin.row, ptx.div_by(index, across)),
                column: ptx.add(first_column, in_row),
            });
            ptx.when(ptx.test(index, Cmp::Lt, rows * across), || {
                ptx.prefetch(Global(address, 0))
            });
        }
    }

    /// The bits of one value.
    pub fn load(&self, ptx: &Ptx, address: Reg<u64>) -> Words {
        match self.input.dtype {
            _ if self.plan.is_gathered => {
                let [low, high] = ptx.split(address);
                let exists = ptx.test(ptx.or(low, high), Cmp::Ne, 0);
                vec![ptx.load_bytes_if(exists, Global(address, 0), self.bytes())]
            }
            DType::F64 => ptx.load::<_, u32, 2>(Global(address, 0)).to_vec(),
            _ => vec![ptx.load_bytes(Global(address, 0), self.bytes())],
        }
    }

    /// The bits of each run of values that the first `count` evaluations of a unit meet. `address` is as
    /// for [`prefetch`](Self::prefetch).
    pub fn load_unit(
        &self,
        ptx: &Ptx,
        Unit {
            at,
            is_wanted,
            edges,
        }: Unit,
        count: u32,
        address: impl Fn(Coord) -> Reg<u64>,
    ) -> Vec<Words> {
        if !self.input.kind.has_columns() {
            return vec![self.load(ptx, address(at))];
        }
        let first = self.pairs.column(ptx, at.column);
        let address = |offset| {
            address(Coord {
                column: ptx.offset(first, offset),
                ..at
            })
        };
        let starts = self.pairs.runs(count);
        if count == 1 {
            return starts
                .into_iter()
                .map(|it| self.load(ptx, address(it)))
                .collect();
        }
        let (bytes, vectors) = (count * self.bytes(), address(0));
        let load_if = |is_loaded| {
            let from = |start| Global(vectors, start * self.bytes());
            let load = |start| ptx.load_words_if(is_loaded, from(start), bytes as usize / 4);
            Vec::from_iter(starts.iter().map(load))
        };
        if edges == Edges::Clear {
            return load_if(is_wanted);
        }
        let last = ptx.add(first, starts[starts.len() - 1] + count - 1);
        let is_inside = ptx.test(last, Cmp::Lt, self.columns(ptx));
        let mut is_vector = ptx.and(is_inside, is_aligned(ptx, vectors, bytes.min(VECTOR_BYTES)));
        if self.input.kind == InputKind::PerCol {
            let [low, high] = ptx.split(self.argument.word(ptx, ArgParam::Stride));
            let is_dense = ptx.test(ptx.or(ptx.xor(low, self.bytes()), high), Cmp::Eq, 0);
            is_vector = ptx.and(is_vector, is_dense);
        }
        let runs = load_if(ptx.and(is_wanted, is_vector));
        ptx.if_then(
            "loaded",
            Branch::Divergent,
            ptx.and(is_wanted, ptx.not(is_vector)),
            || {
                for (start, run) in starts.iter().zip(&runs) {
                    let values =
                        (0..count).flat_map(|index| self.load(ptx, address(start + index)));
                    for (&variable, word) in run.iter().zip(self.pack(ptx, values.collect())) {
                        ptx.set(variable, word);
                    }
                }
            },
        );
        runs
    }

    /// An element's operands, from what [`load_unit`](Self::load_unit) gave for `count` evaluations.
    pub fn unit_operands<S: Number>(
        &self,
        ptx: &Ptx,
        runs: &[Words],
        count: u32,
        element: &Element<S>,
    ) -> Vec<Reg<S>> {
        let index = if self.input.kind.has_columns() {
            element.index as u32
        } else {
            0
        };
        let places = self.pairs.in_runs(count, index).into_iter();
        places
            .map(|(run, at)| self.value_in(ptx, &runs[run], at))
            .collect()
    }

    /// Those of a thread's adjacent values that go with an element.
    pub fn of_element<'v, T, S>(&self, values: &'v [T], element: &Element<S>) -> &'v [T] {
        let count = self.input.operands() as usize;
        &values[element.index * count..][..count]
    }

    /// The value that has those bits.
    pub fn value<S: Number>(&self, ptx: &Ptx, bits: &[Reg<u32>]) -> Reg<S> {
        match (bits, self.input.dtype) {
            (&[low, high], _) => ptx.convert(ptx.reinterpret::<f64, _>(ptx.join(low, high))),
            (_, DType::I32) => ptx.convert(ptx.signed_to_f32(bits[0])),
            (_, dtype) => ptx.convert(formats::to_f32(ptx, dtype, bits[0])),
        }
    }

    /// Packs some adjacent values.
    pub fn pack(&self, ptx: &Ptx, values: Vec<Reg<u32>>) -> Words {
        match self.bytes() {
            size @ ..4 => values
                .chunks(4 / size as usize)
                .map(|it| pack(ptx, it, size))
                .collect(),
            _ => values,
        }
    }

    /// A thread's values in one row of a subtile.
    pub fn unpack<S: Number>(&self, ptx: &Ptx, words: &[Reg<u32>]) -> Vec<Reg<S>> {
        (0..self.plan.adjacent)
            .map(|index| self.value_in(ptx, words, index))
            .collect()
    }

    /// One of the values that words hold.
    fn value_in<S: Number>(&self, ptx: &Ptx, words: &[Reg<u32>], index: u32) -> Reg<S> {
        match self.bytes() {
            8 => self.value(ptx, &words[2 * index as usize..][..2]),
            size => self.value(ptx, &[element(ptx, words, index, size)]),
        }
    }
}
