//! `row_index` and `col_index`.

use super::{Element, EpilogueOp, EpilogueTile};
use crate::expr::InputKind;
use crate::ptx::{Number, Ptx, Reg};

pub struct IndexInput {
    pub kind: InputKind,
}

impl<S: Number> EpilogueOp<S> for IndexInput {
    /// A launch has no index that f32 would round, so the sum is exact.
    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        let axis = usize::from(self.kind == InputKind::ColIndex);
        let first = ptx.to_real([tile.first().row, tile.first().column][axis]);
        vec![ptx.convert((first + element.offset[axis] as f32).register())]
    }
}
