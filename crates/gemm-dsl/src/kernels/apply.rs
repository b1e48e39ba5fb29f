//! Runs the epilogue on the sums in a consumer's registers, and leaves each result in place of its sum.
//!
//! Rows and columns here are the wgmmas', counted from those of the thread's first sum. A thread has
//! few rows, and loads a vector along them itself. It has many columns, which it shares with seven
//! other lanes: so each lane loads an eighth of a vector along them, and shuffles hand that round.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use super::accumulate::Accumulators;
use super::evaluate::evaluate;
use super::inputs::Source;
use super::place::{Origin, Place};
use super::{element, pack};
use crate::epilogue::InputKind;
use crate::hardware::{MMA_ROWS, WARP_THREADS};
use crate::plan::TiledPlan;
use crate::ptx::{Cmp, Global, Ptx, Reg};

/// The runs of 8 columns whose values of a vector one register holds, across a warp.
const EIGHTS_A_REGISTER: u32 = WARP_THREADS / 4;

/// A thread's values of an input in a run of 8 columns of one row: two adjacent ones, or one for a
/// gated pair. Those narrower than f32 may share a word.
type Words = Vec<Reg<u32>>;

/// What a thread has of an input when the sums are finished.
enum Held {
    Everywhere(Reg<u32>),
    /// For each of its rows.
    Down(Vec<Reg<u32>>),
    /// This lane's share.
    Across(Vec<Words>),
    /// Nothing yet.
    Matrix,
}

pub struct Applier<'a> {
    plan: &'a TiledPlan,
    place: Place,
    lane: Reg<u32>,
    /// Where the thread's first sum lies in the product.
    first: Origin,
    inputs: Vec<(Source<'a>, Held)>,
}

impl<'a> Applier<'a> {
    /// Starts to load all inputs but the matrices. `corner` is where the thread's first sum lies in
    /// the tile.
    pub fn new(
        ptx: &Ptx,
        plan: &'a TiledPlan,
        place: Place,
        corner: Origin,
        lane: Reg<u32>,
    ) -> Self {
        let first = Origin {
            row: ptx.add(place.origin.row, corner.row),
            column: ptx.add(place.origin.column, corner.column),
        };
        let mut this = Self {
            plan,
            place,
            lane,
            first,
            inputs: Vec::new(),
        };
        for source in Source::all(&plan.output, place.owner) {
            let held = this.hold(ptx, &source);
            this.inputs.push((source, held));
        }
        this
    }

    pub fn apply(&self, ptx: &Ptx, accumulators: &Accumulators, eights_at_once: u32) {
        let (eights, pairing) = (
            self.plan.warps.width / 8,
            self.plan.output.pairing() as usize,
        );
        let widen = |(source, held): &(Source, Held)| match held {
            &Held::Everywhere(bits) => vec![source.widen(ptx, bits)],
            Held::Down(rows) => rows.iter().map(|&bits| source.widen(ptx, bits)).collect(),
            Held::Across(_) | Held::Matrix => Vec::new(),
        };
        let widened: Vec<_> = self.inputs.iter().map(widen).collect();
        for first in (0..eights).step_by(eights_at_once as usize) {
            let run = first..eights.min(first + eights_at_once);
            let load = |(source, held): &(Source, Held)| match held {
                Held::Matrix => self.load_matrix(ptx, source, run.clone()),
                _ => Vec::new(),
            };
            let matrices: Vec<_> = self.inputs.iter().map(load).collect();
            for eight in run.clone() {
                let fetch = |(source, held): &(Source, Held)| match held {
                    Held::Across(share) => values(ptx, source, &self.fetch(ptx, share, eight)),
                    _ => Vec::new(),
                };
                let across: Vec<_> = self.inputs.iter().map(fetch).collect();
                for (index, row) in self.rows().enumerate() {
                    let of_input = |(at, (source, held)): (usize, &(Source, Held))| match held {
                        Held::Everywhere(_) => widened[at].clone(),
                        Held::Down(_) => vec![widened[at][index]],
                        Held::Across(_) => across[at].clone(),
                        Held::Matrix => {
                            values(ptx, source, &matrices[at][index][(eight - first) as usize])
                        }
                    };
                    let inputs: Vec<_> = self.inputs.iter().enumerate().map(of_input).collect();
                    let pair =
                        &accumulators.columns(row / MMA_ROWS, 8 * eight, 8)[index % 2 * 2..][..2];
                    for (column, sums) in pair.chunks(pairing).enumerate() {
                        // An input with one value gives it to both columns, and a split one both to a pair.
                        let own = inputs.iter().flat_map(|it| {
                            if pairing > 1 || it.len() == 1 {
                                &it[..]
                            } else {
                                &it[column..=column]
                            }
                        });
                        let operands: Vec<_> = sums.iter().chain(own).copied().collect();
                        ptx.set(
                            sums[0],
                            evaluate(ptx, &self.plan.output, self.place.owner, &operands),
                        );
                    }
                }
            }
        }
    }

    fn rows(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.plan.warps.slabs).flat_map(|slab| [0, 8].map(|row| slab * MMA_ROWS + row))
    }

    fn hold(&self, ptx: &Ptx, source: &Source) -> Held {
        let along = |Origin { row, column }| {
            if source.input.kind == InputKind::PerRow {
                row
            } else {
                column
            }
        };
        let load = |first, offset| source.load(ptx, source.line(ptx, ptx.offset(first, offset)));
        match (source.input.kind, self.plan.is_swapped) {
            (InputKind::Scalar | InputKind::DeviceScalar, _) => {
                Held::Everywhere(source.scalar(ptx))
            }
            (InputKind::Matrix | InputKind::Out, _) => Held::Matrix,
            (InputKind::PerRow, false) | (InputKind::PerCol, true) => Held::Down(
                self.rows()
                    .map(|row| load(along(self.first), row))
                    .collect(),
            ),
            (InputKind::PerRow | InputKind::PerCol, _) => {
                let count = 2 / source.pairing;
                let first = ptx.mad(
                    self.lane,
                    count,
                    ptx.div_by(along(self.place.origin), source.pairing),
                );
                let share = |register| {
                    let bits: Vec<_> = (0..count)
                        .map(|index| load(first, register * WARP_THREADS * count + index))
                        .collect();
                    packed(ptx, source, bits)
                };
                Held::Across(
                    (0..(self.plan.warps.width / 8).div_ceil(EIGHTS_A_REGISTER))
                        .map(share)
                        .collect(),
                )
            }
        }
    }

    /// This thread's values in a run of 8 columns, from the lane that loaded them.
    fn fetch(&self, ptx: &Ptx, share: &[Words], eight: u32) -> Words {
        let lane = ptx.offset(ptx.and(self.lane, 3), eight % EIGHTS_A_REGISTER * 4);
        share[(eight / EIGHTS_A_REGISTER) as usize]
            .iter()
            .map(|&word| ptx.shuffle(word, lane))
            .collect()
    }

    /// By row, and then by run of 8 columns. Adjacent values take one load, if all are aligned and inside.
    fn load_matrix(&self, ptx: &Ptx, source: &Source, eights: Range<u32>) -> Vec<Vec<Words>> {
        let (size, count) = (source.bytes(), 2 / source.pairing);
        let column = ptx.div_by(self.first.column, source.pairing);
        let columns = ptx.sub(ptx.max(source.columns(ptx), column), column);
        let line = |row| {
            ptx.mad_wide(
                column,
                size,
                source.line(ptx, ptx.offset(self.first.row, row)),
            )
        };
        let each = |load: &mut dyn FnMut(u32, u32) -> Words| -> Vec<Vec<Words>> {
            let of_row = |row| {
                eights
                    .clone()
                    .map(|eight| load(row, 8 * eight / source.pairing))
                    .collect()
            };
            self.rows().map(of_row).collect()
        };
        let one_by_one = || {
            let mut lines = BTreeMap::new();
            each(&mut |row, first| {
                let mut load = |index| {
                    let (row, column) = if self.plan.is_swapped {
                        (first + index, row)
                    } else {
                        (row, first + index)
                    };
                    let from = Global(
                        *lines.entry(row).or_insert_with(|| line(row)),
                        column * size,
                    );
                    ptx.load_bytes_if(ptx.test(columns, Cmp::Ge, column + 1), from, size)
                };
                packed(ptx, source, (0..count).map(&mut load).collect())
            })
        };
        if self.plan.is_swapped || count == 1 {
            return one_by_one();
        }
        let end = ptx.add(self.place.origin.column, 8 * eights.end);
        let is_clear = ptx.and(
            source.is_aligned(ptx, 2 * size),
            ptx.test(source.columns(ptx), Cmp::Ge, end),
        );
        let in_pairs = || {
            let mut lines = BTreeMap::new();
            each(&mut |row, first| {
                let from = Global(*lines.entry(row).or_insert_with(|| line(row)), first * size);
                match size {
                    4 => ptx.load::<_, u32, 2>(from).to_vec(),
                    _ => vec![ptx.load_bytes(from, 2 * size)],
                }
            })
        };
        let words = OnceCell::new();
        let flat = |words: &[Vec<Words>]| words.concat().concat();
        ptx.if_else(
            "near_edge",
            is_clear,
            || drop(words.set(in_pairs())),
            || {
                let variables = words.get().map(|words| flat(words)).unwrap_or_default();
                variables
                    .into_iter()
                    .zip(flat(&one_by_one()))
                    .for_each(|(variable, word)| ptx.set(variable, word));
            },
        );
        words.into_inner().unwrap_or_default()
    }
}

fn packed(ptx: &Ptx, source: &Source, bits: Vec<Reg<u32>>) -> Words {
    if source.bytes() < 4 {
        vec![pack(ptx, &bits, source.bytes())]
    } else {
        bits
    }
}

fn values(ptx: &Ptx, source: &Source, words: &[Reg<u32>]) -> Vec<Reg<f32>> {
    let value = |index| source.widen(ptx, element(ptx, words, index, source.bytes()));
    (0..2 / source.pairing).map(value).collect()
}
