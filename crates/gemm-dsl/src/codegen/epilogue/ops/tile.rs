//! The evaluations that one thread takes through the ops together, and where each lies.
//!
//! An *evaluation* runs the closure once, on one accumulator or on a pair. Columns here count evaluations.

use super::{Context, TmaStore, Unit};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Owner, TileCoord};
use crate::codegen::util::words::trade;
use crate::plan::{OutputPlan, Param, UNIT};
use crate::ptx::{Cmp, Number, Ptx, Reg, Scalar};

/// The lanes that share a row of the wgmmas.
pub const QUAD: u32 = 4;

/// Whether the code for a tile has to look out for the last column, and for rows that are not aligned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    Checked,
    /// The tile has passed [`is_clear`](super::is_clear).
    Clear,
}

#[derive(Clone, Copy)]
pub enum EpilogueTile<'a> {
    /// All that the thread has of a CTA's tile, where the wgmmas left them.
    Wgmma(WgmmaTile<'a>),
    /// The first so many of a unit, which it has read from shared memory or from the workspace.
    Unit(Unit, u32),
}

/// Its rows and columns are the wgmmas', and a *subtile* is 8 of those columns. A thread has two
/// adjacent accumulators in each subtile of each of its rows.
#[derive(Clone, Copy)]
pub struct WgmmaTile<'a> {
    pub context: &'a Context<'a>,
    pub store: &'a TmaStore<'a>,
    /// Where the CTA's tile lies in the product.
    pub place: TileCoord,
    /// Where the thread's first evaluation lies. Only an epilogue that computes works that out.
    pub first: Option<Coord>,
    pub edges: Edges,
}

/// One evaluation. In a unit, `subtile` and `row` are 0.
pub struct Element<S> {
    /// Subtiles of pairs at a distance are counted as those of their results: 8 pairs make one.
    pub subtile: u32,
    /// Which of the thread's rows it lies in.
    pub row: usize,
    /// How many of the thread's elements come before it there.
    pub index: usize,
    /// Its row and its column, counted from the thread's first.
    pub offset: [u32; 2],
    /// One, or a pair.
    pub accumulators: Vec<Reg<S>>,
}

impl WgmmaTile<'_> {
    pub fn first(&self) -> Coord {
        self.first
            .expect("only an epilogue that computes has inputs")
    }
}

impl EpilogueTile<'_> {
    /// Where the thread's first evaluation lies.
    pub fn first(&self) -> Coord {
        match self {
            Self::Wgmma(tile) => tile.first(),
            Self::Unit(unit, _) => unit.at,
        }
    }

    /// The adjacent lanes that hold an aligned block of so many evaluations of a row.
    pub fn lanes_of(&self, width: u32) -> u32 {
        match self {
            Self::Wgmma(_) => QUAD,
            Self::Unit(..) => width / UNIT,
        }
    }

    /// Whether the thread may write to the row that lies so far below its first.
    pub fn has_row(&self, ptx: &Ptx, owner: Owner, below: u32) -> Reg<bool> {
        match self {
            Self::Wgmma(tile) => owner.has_row(ptx, ptx.offset(tile.first().row, below)),
            Self::Unit(unit, _) => unit.is_wanted,
        }
    }

    /// Whether the product has the column that lies so far from its first.
    pub fn has_column(&self, ptx: &Ptx, output: &OutputPlan, offset: u32) -> Reg<bool> {
        if self.edges() == Edges::Clear {
            return ptx.truth();
        }
        let (first, columns) = (
            self.first().column,
            param(ptx, Param::columns(output.pairing())),
        );
        ptx.test(ptx.sub(ptx.max(columns, first), first), Cmp::Ge, offset + 1)
    }

    fn edges(&self) -> Edges {
        match self {
            Self::Wgmma(tile) => tile.edges,
            Self::Unit(unit, _) => unit.edges,
        }
    }

    /// An element's value, or `otherwise` if it is padding.
    pub fn unless_padding<S: Number>(
        &self,
        ptx: &Ptx,
        output: &OutputPlan,
        element: &Element<S>,
        value: Reg<S>,
        otherwise: S,
    ) -> Reg<S> {
        match self.edges() {
            Edges::Clear => value,
            Edges::Checked => ptx.select(
                self.has_column(ptx, output, element.offset[1]),
                value,
                otherwise,
            ),
        }
    }
}

/// Value `i` of lane `j` of a quad becomes value `j` of lane `i`.
pub fn transpose_quad<T: Scalar>(ptx: &Ptx, lane: Reg<u32>, values: &[Reg<T>]) -> Vec<Reg<T>> {
    let mut values = values.to_vec();
    for bit in [1, 2] {
        let is_upper = ptx.test(ptx.and(lane, bit as u32), Cmp::Ne, 0);
        for low in (0..QUAD as usize).filter(|index| index & bit == 0) {
            let own = [values[low], values[low + bit]];
            [values[low], values[low + bit]] = trade(ptx, is_upper, bit as u32, own);
        }
    }
    values
}
