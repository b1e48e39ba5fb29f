//! The graphs of one race, and which of them are whose.

use std::collections::BTreeMap;

use anyhow::Result;
use gemm_runtime::tools::KernelExt;

use super::measure::Entry;
use super::race::Contender;
use super::roofline::limiting_bytes;
use super::timing::{DenseTiming, ForeignTiming, Measurement, Peer, PeerTiming, Timing};
use super::work::Work;
use super::workload::Workload;
use crate::cuda::{Capability, Recipe};
use crate::output::cause;
use crate::size::Problem;

/// A longer launch gains under 2% from overlapping the one before.
const SHORT_LAUNCH_US: f64 = 100.0;

/// The contenders of one race, and the memory that their graphs use.
#[derive(Default)]
pub struct Captured {
    pub contenders: Vec<Contender>,
    /// The same launches as some of those, by their index, with the foreign kernel after each.
    pub with_foreign: BTreeMap<usize, Contender>,
    pub workloads: Vec<(Work, Workload)>,
    pub peers: Vec<((Work, Recipe), Option<Peers>)>,
}

/// A kernel's contenders, as indices into [`Captured::contenders`].
pub struct Indices {
    pub ours: usize,
    pub serial: Option<usize>,
    pub dense: Option<usize>,
    pub peer: Result<(Peer, Peers)>,
}

/// Indices into [`Captured::contenders`].
#[derive(Clone, Copy)]
pub struct Peers {
    pub first: usize,
    pub tuned: usize,
}

impl Captured {
    pub fn add(&mut self, contender: Contender, with_foreign: Option<Contender>) -> usize {
        let index = self.contenders.len();
        self.contenders.push(contender);
        self.with_foreign.extend(with_foreign.map(|it| (index, it)));
        index
    }
}

impl Indices {
    /// Those of ours, the peer and the tuned peer, if our launch is short.
    pub fn if_short(&self, times_us: &[f64]) -> Option<[usize; 3]> {
        let (_, peers) = self.peer.as_ref().ok()?;
        (times_us[self.ours] < SHORT_LAUNCH_US).then_some([self.ours, peers.first, peers.tuned])
    }

    pub fn measurement(
        self,
        (kernel, problem): Entry<'_>,
        gpu: Capability,
        times_us: &[f64],
        foreign_us: &BTreeMap<usize, f64>,
    ) -> Measurement {
        let foreign = self.if_short(times_us).and_then(|indices| {
            let [ours, first, tuned] = indices.map(|index| foreign_us.get(&index).copied());
            Some(ForeignTiming {
                ours_foreign_us: ours?,
                peer_foreign_us: first?,
                tuned_peer_foreign_us: tuned?.min(first?),
            })
        });
        let bytes = limiting_bytes(kernel.spec(), kernel.plan().arch, gpu, problem);
        let ours_us = times_us[self.ours];
        let dense_timing = |dense_us: f64| DenseTiming {
            dense_us,
            vs_dense: dense_us / ours_us * problem.multiplications()
                / Problem::single(problem.shape).multiplications(),
        };
        let peer_timing = |(peer, peers): (Peer, Peers)| PeerTiming {
            peer_us: times_us[peers.first],
            // The first choice is one of the eight, and the trials were short.
            tuned_peer_us: times_us[peers.tuned].min(times_us[peers.first]),
            peer,
        };
        Measurement {
            ours: Timing {
                ours_us,
                serial_us: self.serial.map(|serial| times_us[serial]),
                tb_per_s: bytes.map(|bytes| bytes / ours_us / 1e6),
                dense: self.dense.map(|dense| dense_timing(times_us[dense])),
            },
            peer: self.peer.map(peer_timing).map_err(|error| cause(&error)),
            foreign,
        }
    }
}
