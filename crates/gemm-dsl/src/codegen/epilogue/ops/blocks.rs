//! Folds each aligned block of a row's evaluations, which lie in a few adjacent lanes.

use std::collections::BTreeMap;

use super::{Element, EpilogueTile};
use crate::codegen::epilogue::fold::{Tree, across_lanes};
use crate::expr::Fold;
use crate::ptx::{Cmp, Number, Ptx, Reg, Special};

/// The row and the first column of a block, counted from those of the thread's first block.
pub type BlockOffset = [u32; 2];

pub struct Blocks<S> {
    pub fold: Fold,
    pub width: u32,
    /// The thread's values for each evaluation.
    each: u32,
    open: BTreeMap<BlockOffset, Tree<S>>,
}

impl<S: Number> Blocks<S> {
    pub fn new(fold: Fold, width: u32, each: u32) -> Self {
        Self {
            fold,
            width,
            each,
            open: BTreeMap::new(),
        }
    }

    pub fn offset_of(&self, element: &Element<S>) -> BlockOffset {
        let [row, column] = element.offset;
        [row, column - column % self.width]
    }

    /// Takes a value of an element. With the last of a block, every lane that has a part of it gets its total.
    pub fn push(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        block: BlockOffset,
        value: Reg<S>,
    ) -> Option<Reg<S>> {
        let (fold, lanes) = (self.fold, tile.lanes_of(self.width));
        let tree = self.open.entry(block).or_insert_with(Tree::new);
        let own = tree.push(ptx, fold, value, self.width / lanes * self.each)?;
        self.open.remove(&block);
        Some(across_lanes(ptx, own, [1, lanes], |x, y| {
            fold.combine(ptx, x, y)
        }))
    }
}

/// Whether the thread is the first of so many adjacent lanes.
pub fn leads(ptx: &Ptx, lanes: u32) -> Reg<bool> {
    ptx.test(ptx.rem_by(ptx.special(Special::Thread), lanes), Cmp::Eq, 0)
}
