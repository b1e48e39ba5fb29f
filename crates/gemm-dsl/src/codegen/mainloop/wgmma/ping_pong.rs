//! The K loop of a consumer that takes every other tile.

use std::cell::RefCell;

use super::{Turns, WgmmaMainloop};
use crate::codegen::scheduler::{TileCoord, WorkTile};
use crate::ptx::Ptx;

impl<'a> WgmmaMainloop<'a> {
    /// Completes a tile's accumulators, once it is this consumer's turn. `midway` runs after a third of the
    /// K blocks.
    ///
    /// The first K block stands apart, so that ptxas sees its wgmmas replace the accumulators. The epilogue
    /// may then reuse each of their registers as soon as it has read it.
    pub fn run_in_turn(
        &self,
        ptx: &'a Ptx,
        work: &WorkTile,
        place: TileCoord,
        turns: Turns,
        midway: Option<impl FnMut()>,
    ) {
        let midway = midway.map(RefCell::new);
        let multiply = || {
            let mut k_loop = self.begin(ptx, work);
            k_loop.place = Some(place);
            self.add_in_place(ptx, || ptx.copy(false), &self.accumulators.pieces());
            ptx.increase(work.block, 1);
            if let Some(midway) = &midway {
                self.multiply(ptx, &k_loop, Some(ptx.div_by(work.blocks_left(ptx), 3)));
                midway.borrow_mut()();
            }
            self.multiply(ptx, &k_loop, None);
            turns.pass(ptx);
            self.finish(ptx, k_loop, false, |_| {});
        };
        turns.take(ptx);
        // This branch also keeps ptxas from putting the last release off until after the epilogue.
        ptx.if_else("no_blocks", work.has_block(ptx), multiply, || {
            turns.pass(ptx);
            midway.iter().for_each(|midway| midway.borrow_mut()());
            self.accumulators.clear(ptx);
        });
    }

    /// Passes over the stages of a tile that the other consumer multiplies.
    pub fn skip(&self, ptx: &Ptx, work: &WorkTile) {
        self.pipeline.skip(ptx, work.blocks_left(ptx));
    }
}
