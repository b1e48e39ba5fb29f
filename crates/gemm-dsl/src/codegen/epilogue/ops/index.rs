//! `row_index` and `col_index`.

use std::ops::Range;

use super::{Element, EpilogueOp, EpilogueTile, WgmmaTile, disguise};
use crate::expr::InputKind;
use crate::ptx::{Number, Ptx, Reg};

pub struct IndexInput {
    kind: InputKind,
    /// The passes over a [`WgmmaTile`] that have begun.
    passes: u32,
}

impl IndexInput {
    pub fn new(kind: InputKind) -> Self {
        Self { kind, passes: 0 }
    }
}

impl<S: Number> EpilogueOp<S> for IndexInput {
    fn begin_subtiles(&mut self, _: &Ptx, _: &WgmmaTile, subtiles: Range<u32>) {
        self.passes += u32::from(subtiles.start == 0);
    }

    /// A launch has no index that f32 would round, so the sum is exact.
    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        let axis = usize::from(self.kind == InputKind::ColIndex);
        let mut first = [[tile.first().row, tile.first().column][axis]];
        if self.passes > 1 {
            disguise(ptx, &mut first, self.passes);
        }
        let first = ptx.to_real(first[0]);
        vec![ptx.convert((first + element.offset[axis] as f32).register())]
    }
}
