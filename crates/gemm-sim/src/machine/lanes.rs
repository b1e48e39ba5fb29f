//! Order between the lanes of one warp.
//!
//! A warp has one clock, as though its lanes ran in step. That would hide a missing `bar.warp.sync`
//! on either side of a TMA store that one lane issues for all. So a warp also keeps what only some
//! of its lanes have done since they last met, and takes that back out of the clock for the rest.

use std::borrow::Cow;

use super::order::{Clock, Stamp};
use super::shared::Use;
use super::warp::LaneMask;

/// What lanes have done on their own, each with how far the whole warp knows that timeline.
#[derive(Default)]
pub(super) struct Unshared {
    stores: Option<(LaneMask, Stamp)>,
    bulk_waits: Vec<(LaneMask, Stamp)>,
}

impl Unshared {
    pub fn note_store(&mut self, lanes: LaneMask, now: Stamp) {
        self.stores
            .get_or_insert((0, now.timeline.at(now.tick - 1)))
            .0 |= lanes;
    }

    pub fn note_bulk_wait(&mut self, lane: usize, before: Stamp) {
        if self.bulk_waits.iter().all(|&(lanes, _)| lanes != 1 << lane) {
            self.bulk_waits.push((1 << lane, before));
        }
    }

    /// The warp's `clock` as `lanes` know it, for an access of this kind.
    pub fn view<'a>(&self, clock: &'a Clock, lanes: LaneMask, kind: Use) -> Cow<'a, Clock> {
        let mut view = Cow::Borrowed(clock);
        let waiters = self.bulk_waits.iter().fold(0, |all, (lane, _)| all | lane);
        match (kind, self.stores) {
            (Use::AsyncRead, Some((writers, common))) if writers & !lanes != 0 => {
                view.to_mut().forget_after(common);
            }
            (Use::Write, _) if lanes & !waiters != 0 => {
                for &(_, common) in &self.bulk_waits {
                    view.to_mut().forget_after(common);
                }
            }
            _ => {}
        }
        view
    }
}
