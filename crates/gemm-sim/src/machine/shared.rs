//! A CTA's shared memory, which remembers who last used each byte.

use std::ops::Range;
use std::rc::Rc;

use super::fault::{Fault, Outcome, fault};
use super::order::{Clock, Event, Stamp};

/// The hardware keeps the first kilobyte for itself.
pub(super) const BASE: u32 = 1024;
/// As on the hardware, the bits from here up hold the CTA's rank, so that an address in a CTA's own
/// memory is also its address in the cluster.
pub(super) const RANK_SHIFT: u32 = 24;
/// What TMA and `wgmma` move in one piece, and the largest ordinary access.
pub(super) const UNIT: usize = 16;

/// Repeated, it is a NaN of every type that a `wgmma` takes.
const NAN_BYTE: u8 = 0xff;

/// Where a unit lies under a swizzle of the given width: its index among the units of a row is
/// XORed with the address bits from 7 up.
pub(super) fn swizzle(address: u32, swizzle_bytes: u32) -> u32 {
    address ^ (address >> 3 & swizzle_bytes.saturating_sub(UNIT as u32))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
    /// Strong accesses may race with one another.
    StrongRead,
    StrongWrite,
    AsyncRead,
    AsyncWrite,
    /// A `wgmma`'s read. Rows that nothing has written are NaN, and spoil only their own sums.
    OperandRead,
}

impl Use {
    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite | Self::AsyncWrite)
    }

    fn is_async(self) -> bool {
        matches!(self, Self::AsyncRead | Self::AsyncWrite | Self::OperandRead)
    }

    fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }
}

/// A use of shared memory, with all that its warp knew when it began.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub kind: Use,
    pub event: Event,
    pub clock: &'a Clock,
    /// The last `cp.async` that its thread alone knows to have landed.
    pub own_copies: Option<Stamp>,
}

impl Access<'_> {
    fn follows(&self, earlier: Stamp) -> bool {
        let covers = |own: Stamp| own.timeline == earlier.timeline && own.tick >= earlier.tick;
        self.clock.has(earlier) || self.own_copies.is_some_and(covers)
    }
}

/// One bit for each byte of a unit.
type ByteMask = u16;

#[derive(Clone, Copy, PartialEq)]
struct Record {
    event: Event,
    kind: Use,
    bytes: ByteMask,
}

#[derive(Clone, Default, PartialEq)]
struct History {
    written: ByteMask,
    mbarriers: ByteMask,
    /// The accesses that a later one may still race with.
    records: Vec<Record>,
}

fn byte_mask(address: u32, len: usize) -> ByteMask {
    (((1u32 << len) - 1) << (address as usize % UNIT)) as ByteMask
}

fn race(address: u32, access: Use, earlier: &Record) -> Box<Fault> {
    let fault = if access.writes() {
        fault!(
            OverwrittenInUse,
            "no wait or barrier orders this write to {address:#x} after its last use"
        )
    } else {
        fault!(
            ReadBeforeReady,
            "no wait or barrier orders this read of {address:#x} after its write"
        )
    };
    fault.with(
        if earlier.kind.writes() {
            "it is written"
        } else {
            "it is read"
        },
        earlier.event.site,
    )
}

fn missing_fence(address: u32, access: Use, earlier: &Record) -> Box<Fault> {
    let this = if access.writes() { "write" } else { "read" };
    let (other, verb) = match earlier.kind.writes() {
        true => ("store to", "it is written"),
        false => ("load from", "it is read"),
    };
    fault!(
        MissingProxyFence,
        "no `fence.proxy.async` lies between the {other} {address:#x} and this {this}"
    )
    .with(verb, earlier.event.site)
}

impl History {
    fn record(&mut self, address: u32, len: usize, access: Access) -> Outcome {
        let Access {
            kind, event, clock, ..
        } = access;
        let bytes = byte_mask(address, len);
        if !kind.writes() && kind != Use::OperandRead && bytes & !self.written != 0 {
            return Err(fault!(
                UnwrittenShared,
                "not all of the {len} bytes at {address:#x} have been written"
            ));
        }
        if kind.writes() && bytes & self.mbarriers != 0 {
            return Err(fault!(
                OverwrittenInUse,
                "the {len} bytes at {address:#x} hold an mbarrier"
            ));
        }
        let (mut is_recorded, mut has_dead_records) = (false, false);
        for earlier in self
            .records
            .iter_mut()
            .filter(|earlier| earlier.bytes & bytes != 0)
        {
            let Stamp { timeline, tick } = earlier.event.stamp;
            let conflicts = kind.conflicts_with(earlier.kind);
            if conflicts && !access.follows(earlier.event.stamp) {
                return Err(race(address, kind, earlier));
            }
            let crosses_proxies = conflicts && kind.is_async() && !earlier.kind.is_async();
            if crosses_proxies && !clock.has(timeline.fenced().at(tick)) {
                return Err(missing_fence(address, kind, earlier));
            }
            let repeats = kind == earlier.kind && timeline == event.stamp.timeline;
            if repeats && !kind.writes() && earlier.bytes == bytes && !is_recorded {
                (earlier.event, is_recorded) = (event, true);
            } else if repeats || (kind.writes() && !kind.is_strong()) {
                earlier.bytes &= !bytes;
                has_dead_records |= earlier.bytes == 0;
            }
        }
        if has_dead_records {
            self.records.retain(|earlier| earlier.bytes != 0);
        }
        match self.records.last_mut() {
            _ if is_recorded => {}
            Some(last) if last.event == event && last.kind == kind => last.bytes |= bytes,
            _ => self.records.push(Record { event, kind, bytes }),
        }
        if kind.writes() {
            self.written |= bytes;
        }
        Ok(())
    }
}

pub(super) struct Shared {
    bytes: Vec<u8>,
    /// One for each unit. Units that have been used alike, as a whole tile usually has, share one.
    histories: Vec<Rc<History>>,
}

impl Shared {
    pub fn new(len: usize) -> Self {
        let histories = std::iter::repeat_n(Rc::default(), len.div_ceil(UNIT)).collect();
        Self {
            bytes: vec![NAN_BYTE; len],
            histories,
        }
    }

    #[inline]
    pub fn range(&self, address: u32, len: usize) -> Outcome<Range<usize>> {
        match address.checked_sub(BASE).map(|start| start as usize) {
            Some(start) if start + len <= self.bytes.len() => Ok(start..start + len),
            _ => Err(fault!(
                OutOfBounds,
                "the {len} bytes at {address:#x} are outside shared memory, which is {BASE:#x}..{:#x}",
                BASE as usize + self.bytes.len()
            )),
        }
    }

    /// Checks and records an access that lies within one unit, and returns its bytes.
    #[inline]
    pub fn access(&mut self, address: u32, len: usize, access: Access) -> Outcome<&mut [u8]> {
        let range = self.range(address, len)?;
        Rc::make_mut(&mut self.histories[range.start / UNIT]).record(address, len, access)?;
        Ok(&mut self.bytes[range])
    }

    /// Updates the histories of whole units, once for all those that share one.
    fn update_units(
        &mut self,
        units: impl Iterator<Item = u32>,
        update: impl Fn(&mut History, u32) -> Outcome,
    ) -> Outcome {
        const REMEMBERED: usize = 8;
        let mut updates: Vec<(Rc<History>, Rc<History>)> = Vec::new();
        for address in units {
            let index = self.range(address, UNIT)?.start / UNIT;
            let history = &mut self.histories[index];
            let recent = || updates.iter().rev().take(REMEMBERED);
            if let Some((_, after)) = recent().find(|(before, _)| Rc::ptr_eq(before, history)) {
                *history = Rc::clone(after);
                continue;
            }
            let mut updated = History::clone(history);
            update(&mut updated, address)?;
            // Without this, units that once differed would never share a history again.
            let twin = recent().find(|(_, after)| **after == updated);
            let after = twin.map_or_else(|| Rc::new(updated), |(_, after)| Rc::clone(after));
            updates.push((std::mem::replace(history, Rc::clone(&after)), after));
        }
        Ok(())
    }

    /// Checks and records an asynchronous access, when it is issued.
    pub fn issue(&mut self, units: impl Iterator<Item = u32>, access: Access) -> Outcome {
        self.update_units(units, |history, address| {
            history.record(address, UNIT, access)
        })
    }

    /// A unit of an asynchronous read that has been issued.
    pub fn unit(&self, address: u32) -> &[u8] {
        &self.bytes[(address - BASE) as usize..][..UNIT]
    }

    /// Completes an asynchronous write that has been issued, now that its stamp is known.
    pub fn land(
        &mut self,
        units: impl Iterator<Item = u32> + Clone,
        data: &[u8],
        stamp: Stamp,
    ) -> Outcome {
        for (address, unit) in units.clone().zip(data.chunks_exact(UNIT)) {
            self.bytes[(address - BASE) as usize..][..UNIT].copy_from_slice(unit);
        }
        self.update_units(units, |history, _| {
            history
                .records
                .iter_mut()
                .for_each(|record| record.event.stamp = stamp);
            Ok(())
        })
    }

    /// Says whether the 8 bytes at `address`, which are in range, hold an mbarrier.
    pub fn mark_mbarrier(&mut self, address: u32, is_live: bool) {
        let marks =
            &mut Rc::make_mut(&mut self.histories[(address - BASE) as usize / UNIT]).mbarriers;
        let bytes = byte_mask(address, 8);
        *marks = if is_live {
            *marks | bytes
        } else {
            *marks & !bytes
        };
    }
}
