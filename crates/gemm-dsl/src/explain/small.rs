//! The lines about a launch of a small kernel.

use super::Report;
use crate::plan::{Size, SmallMath, SmallPlan, SmallTile};
use crate::spec::Tile;
use crate::text::thousands;

impl Report {
    pub(super) fn small(&mut self, plan: &SmallPlan, tile: SmallTile, size: Size) {
        let (SmallTile { rows, columns, .. }, k) = (tile, size.shape.k);
        let of_each = match tile.matrices {
            1 => String::new(),
            count => format!(" of each of {count} matrices"),
        };
        self.line("tile", format!("{rows}x{columns}{of_each}, with all of K"));
        let [used, all] = [plan.shared_bytes(tile, k), SmallPlan::SHARED_BYTES].map(thousands);
        let text = format!("{used} of its {all} bytes, filled once and at any alignment");
        self.line("shared memory", text);
        let threads = SmallPlan::THREADS;
        self.line("threads", format!("{threads}, which all copy and multiply"));
        let (jobs, Tile { m, n, .. }) = (plan.jobs(tile), plan.job);
        self.line(
            "jobs",
            format!("{jobs} in a tile, each {m}x{n} {}", how(plan)),
        );
        self.line("grid", format!("{} CTAs", thousands(tile.ctas(size))));
    }
}

/// How a job is multiplied.
pub(super) fn how(plan: &SmallPlan) -> &'static str {
    match plan.math {
        SmallMath::Fma => "of a thread's FMAs",
        SmallMath::Mma => "of a warp's mma.sync",
    }
}
