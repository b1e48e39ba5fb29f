//! Barriers in shared memory, which count arrivals and bytes.

use std::collections::BTreeMap;
use std::fmt;

use super::cluster::SharedAddress;
use super::execute::{Flow, Step};
use super::fault::{Outcome, check_alignment, fault};
use super::order::{Clock, Event, Stamp, Timeline};
use super::shared::Use;
use super::warp::each_lane;
use crate::ptx::instruction::{Address, Lanes, MbarrierAction, Operand, Register, Type, Window};

const BYTES: usize = 8;
/// The most that each of its counts can hold.
const MAX_COUNT: i64 = (1 << 20) - 1;

pub(super) struct Mbarrier {
    init: Event,
    /// Its ticks are the phases that have completed.
    pub timeline: Timeline,
    phase: u32,
    expected_arrivals: i64,
    /// Goes negative on surplus arrivals. The phase then never completes, unless the race that
    /// caused them is reported first, which says more.
    pending_arrivals: i64,
    /// Goes negative while bytes land before they are expected.
    pending_bytes: i64,
    arrivals: Clock,
    last_phase: Clock,
}

impl Mbarrier {
    fn current_phase_end(&self) -> Stamp {
        self.timeline.at(self.phase + 1)
    }

    fn try_complete(&mut self) {
        if self.pending_arrivals == 0 && self.pending_bytes == 0 {
            self.arrivals.learn(self.current_phase_end());
            self.last_phase.join(&self.arrivals);
            self.phase += 1;
            self.pending_arrivals = self.expected_arrivals;
        }
    }

    fn add_bytes(&mut self, bytes: i64) -> Outcome {
        self.pending_bytes += bytes;
        match self.pending_bytes {
            count if count.abs() <= MAX_COUNT => Ok(()),
            count => Err(fault!(
                IllegalInstruction,
                "an mbarrier cannot count {count} bytes"
            )),
        }
    }

    pub fn expect_another_arrival(&mut self) {
        self.pending_arrivals += 1;
    }

    /// Arrives for a thread whose `cp.async`s, up to `last`, have landed.
    pub fn arrive_for_copies(&mut self, last: Option<Stamp>) {
        if let Some(last) = last {
            self.arrivals.learn(last);
        }
        self.pending_arrivals -= 1;
        self.try_complete();
    }

    /// Counts a copy that has landed, and returns the phase end that tells of it.
    pub fn complete_bytes(&mut self, bytes: usize) -> Outcome<Stamp> {
        let stamp = self.current_phase_end();
        self.add_bytes(-(bytes as i64))?;
        self.try_complete();
        Ok(stamp)
    }
}

impl fmt::Display for Mbarrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            phase,
            expected_arrivals,
            pending_arrivals,
            pending_bytes,
            ..
        } = self;
        let arrived = expected_arrivals - pending_arrivals;
        write!(
            f,
            "phase {phase} has {arrived} of {expected_arrivals} arrivals and lacks {pending_bytes} bytes"
        )
    }
}

/// The mbarriers of a cluster.
#[derive(Default)]
pub(super) struct Mbarriers(BTreeMap<SharedAddress, Mbarrier>);

impl Mbarriers {
    pub fn get(&self, at: SharedAddress) -> Option<&Mbarrier> {
        self.0.get(&at)
    }

    pub fn get_mut(&mut self, at: SharedAddress) -> Outcome<&mut Mbarrier> {
        let SharedAddress { rank, local } = at;
        let missing = || {
            fault!(
                UninitialisedBarrier,
                "rank {rank} has no mbarrier at {local:#x}"
            )
        };
        self.0.get_mut(&at).ok_or_else(missing)
    }
}

impl Step<'_, '_> {
    fn check_mbarrier_address(&self, at: SharedAddress) -> Outcome {
        check_alignment("mbarrier's address", at.local.into(), BYTES)?;
        self.cluster.ctas[at.rank]
            .shared
            .range(at.local, BYTES)
            .map(drop)
    }

    /// The mbarrier at `at` and this warp's clock, if the warp has waited for its initialisation.
    pub fn known_mbarrier(&mut self, at: SharedAddress) -> Outcome<(&mut Mbarrier, &mut Clock)> {
        self.check_mbarrier_address(at)?;
        let barrier = self.cluster.mbarriers.get_mut(at)?;
        let clock = &mut self.cluster.warps[usize::from(self.site.warp)].clock;
        let init = barrier.init;
        if !clock.has(init.stamp) {
            return Err(fault!(
                UninitialisedBarrier,
                "no barrier orders this use of the mbarrier at {:#x} after its initialisation",
                at.local
            )
            .with("it is initialised", init.site));
        }
        Ok((barrier, clock))
    }

    pub fn mbarrier(
        &mut self,
        at: Address,
        window: Window,
        action: &MbarrierAction,
    ) -> Outcome<Flow> {
        let addresses = self.addresses(at, Type::U32);
        let operands = match *action {
            MbarrierAction::Test { to, parity } => return self.test(&addresses, to, parity),
            MbarrierAction::Init { count } => [count; 2],
            MbarrierAction::Arrive { count, bytes } => [count, bytes],
            MbarrierAction::Invalidate => [Operand::Immediate(0); 2],
        };
        let [counts, bytes] = operands.map(|operand| self.read(operand, Type::U32));
        for lane in each_lane(self.lanes) {
            let at = self.resolve(addresses[lane], window)?;
            match action {
                MbarrierAction::Init { .. } => self.init(at, counts[lane] as i64)?,
                MbarrierAction::Invalidate => self.invalidate(at)?,
                _ => self.arrive(lane, at, counts[lane] as i64, bytes[lane] as i64)?,
            }
        }
        self.warp_mut().meet();
        self.gpu.changes += 1;
        Ok(Flow::Next)
    }

    fn init(&mut self, at: SharedAddress, count: i64) -> Outcome {
        self.check_mbarrier_address(at)?;
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(fault!(
                IllegalInstruction,
                "an mbarrier cannot expect {count} arrivals"
            ));
        }
        self.cluster.ctas[at.rank]
            .shared
            .mark_mbarrier(at.local, false);
        self.shared_bytes(None, at, BYTES, Use::Write)?;
        self.cluster.ctas[at.rank]
            .shared
            .mark_mbarrier(at.local, true);
        let barrier = Mbarrier {
            init: self.event(),
            timeline: self.cluster.timelines.add(),
            phase: 0,
            expected_arrivals: count,
            pending_arrivals: count,
            pending_bytes: 0,
            arrivals: Clock::default(),
            last_phase: Clock::default(),
        };
        self.cluster.mbarriers.0.insert(at, barrier);
        Ok(())
    }

    fn invalidate(&mut self, at: SharedAddress) -> Outcome {
        self.known_mbarrier(at)?;
        self.cluster.mbarriers.0.remove(&at);
        self.cluster.ctas[at.rank]
            .shared
            .mark_mbarrier(at.local, false);
        Ok(())
    }

    fn arrive(&mut self, lane: usize, at: SharedAddress, count: i64, bytes: i64) -> Outcome {
        self.cluster.visit_peer(at.rank, self.site)?;
        let own_copies = self.warp().copies.private_wait(lane);
        let (barrier, clock) = self.known_mbarrier(at)?;
        barrier.add_bytes(bytes)?;
        if count > 0 {
            barrier.pending_arrivals -= count;
            barrier.arrivals.join(clock);
            if let Some(copies) = own_copies {
                barrier.arrivals.learn(copies);
            }
        }
        barrier.try_complete();
        Ok(())
    }

    fn test(&mut self, addresses: &Lanes, to: Register, parity: Operand) -> Outcome<Flow> {
        let parities = self.read(parity, Type::U32);
        let mut complete = [0; 32];
        let (mut previous, mut flow) = (None::<usize>, Flow::Next);
        for lane in each_lane(self.lanes) {
            let asks = |lane: usize| (addresses[lane], parities[lane]);
            if let Some(twin) = previous
                .replace(lane)
                .filter(|&other| asks(other) == asks(lane))
            {
                complete[lane] = complete[twin];
                continue;
            }
            let at = self.resolve(addresses[lane], Window::Cta)?;
            let (barrier, clock) = self.known_mbarrier(at)?;
            if u64::from(barrier.phase & 1) == parities[lane] & 1 {
                flow = Flow::Polled(addresses[lane]);
            } else {
                clock.join(&barrier.last_phase);
                complete[lane] = 1;
            }
        }
        self.write(to, &complete);
        Ok(flow)
    }
}
