//! Tells a launch that can never finish from one that is only waiting.

use super::Gpu;
use super::cluster::Cluster;
use super::fault::Site;
use super::warp::{Path, Wait, Warp};
use crate::ptx::instruction::{Op, Window};
use crate::{Location, Report, ReportKind};

/// A loop that has polled the same places this often, while nothing anywhere changed, is stuck.
const STUCK_POLLS: u32 = 1000;
const MAX_WAITERS_SHOWN: usize = 24;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Poll {
    pc: u32,
    address: u64,
}

/// A path's latest polls, newest first, and how often it has repeated them since anything changed.
#[derive(Clone, Copy, Default)]
pub(super) struct Spin {
    polls: [Poll; 4],
    repeats: u32,
    changes: u64,
}

impl Spin {
    /// Notes a poll, and says whether the path has made it before.
    pub fn poll(&mut self, site: Site, address: u64, changes: u64) -> bool {
        let poll = Poll {
            pc: site.pc,
            address,
        };
        let earlier = self.polls.iter().position(|&known| known == poll);
        let is_repeat = earlier.is_some();
        let last = earlier.unwrap_or(self.polls.len() - 1);
        self.polls[..=last].rotate_right(1);
        self.polls[0] = poll;
        let goes_on = is_repeat && self.changes == changes;
        self.repeats = if goes_on {
            self.repeats.saturating_add(1)
        } else {
            0
        };
        self.changes = changes;
        is_repeat
    }
}

impl Cluster<'_> {
    pub fn is_stuck(&self, changes: u64) -> bool {
        let is_stuck = |path: &Path| {
            path.wait.is_some()
                || (path.spin.changes == changes && path.spin.repeats >= STUCK_POLLS)
        };
        self.copies.is_empty()
            && self.async_copies.is_empty()
            && self.warps.iter().flat_map(|warp| &warp.paths).all(is_stuck)
    }

    /// What a stuck path waits for, and at which instruction.
    fn explain(&self, gpu: &Gpu, warp: &Warp, path: &Path) -> (String, u32) {
        let cta = &self.ctas[warp.rank];
        let reason = match path.wait {
            None => {
                let Poll { pc, address } = path.spin.polls[0];
                let is_mbarrier =
                    matches!(gpu.entry.instructions[pc as usize].op, Op::Mbarrier { .. });
                let at = self
                    .resolve(address, Window::Cta, warp.rank)
                    .ok()
                    .filter(|_| is_mbarrier);
                let reason = match at.and_then(|at| Some((at.local, self.mbarriers.get(at)?))) {
                    Some((at, barrier)) => format!("the mbarrier at {at:#x}, whose {barrier}"),
                    None => format!("a change at {address:#x}"),
                };
                return (reason, pc);
            }
            Some(Wait::Lanes(lanes)) => format!("lanes {lanes:#010x} of the same warp"),
            Some(Wait::Leader) => "other lanes of the same warp".into(),
            Some(Wait::NamedBarrier(id)) => {
                let barrier = &cta.barriers[id];
                let expected = barrier.expected_warps.unwrap_or(cta.warps.len());
                format!(
                    "barrier {id}, which has {} of {expected} warps",
                    barrier.arrived_warps
                )
            }
            Some(Wait::ClusterBarrier) => "the cluster barrier".into(),
            Some(Wait::Registers) => format!("registers, of which {} are free", cta.free_registers),
        };
        (reason, path.pc as u32)
    }
}

struct Waiter {
    reason: String,
    location: Location,
    /// The warps of its CTA that wait likewise.
    others: usize,
}

pub(super) fn deadlock(gpu: &Gpu, resident: &[Cluster], unstarted_clusters: u64) -> Report {
    let mut waiters: Vec<Waiter> = Vec::new();
    for cluster in resident {
        for (index, warp) in (0..).zip(&cluster.warps) {
            for path in &warp.paths {
                let (reason, pc) = cluster.explain(gpu, warp, path);
                let location = cluster.locate(gpu, Site { pc, warp: index });
                let place = |location: &Location| (location.cta, location.line);
                match waiters.last_mut() {
                    Some(last)
                        if last.reason == reason && place(&last.location) == place(&location) =>
                    {
                        last.others += 1;
                    }
                    _ => waiters.push(Waiter {
                        reason,
                        location,
                        others: 0,
                    }),
                }
            }
        }
    }
    let mut message = String::from("no warp can continue");
    if unstarted_clusters > 0 {
        message += &format!(
            ", and {unstarted_clusters} of the grid's clusters cannot start for want of SMs"
        );
    }
    if waiters.len() > MAX_WAITERS_SHOWN {
        message += &format!(
            " (the first {MAX_WAITERS_SHOWN} of {} waits follow)",
            waiters.len()
        );
    }
    let mut report = Report::new(ReportKind::Deadlock, message);
    if let Some(first) = waiters.first() {
        report = report.at(first.location.clone());
    }
    for Waiter {
        reason,
        location,
        others,
    } in waiters.into_iter().take(MAX_WAITERS_SHOWN)
    {
        let who = if others == 0 {
            "a warp waits".into()
        } else {
            format!("{} warps wait", others + 1)
        };
        report = report.with(format!("{who} for {reason}"), location);
    }
    report
}
