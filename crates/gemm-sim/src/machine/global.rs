//! Global memory as a launch sees it: its regions and nothing else.

use super::fault::{Fault, Outcome, fault};
use crate::{Memory, Region};

impl Region {
    /// The bytes from the start of the first row to the end of the last.
    fn span(&self) -> u64 {
        self.rows.checked_sub(1).map_or(0, |steps| {
            steps
                .saturating_mul(self.pitch_bytes)
                .saturating_add(self.row_bytes)
        })
    }

    fn contains(&self, address: u64, len: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| {
            let unpadded = self.pitch_bytes <= self.row_bytes;
            offset.saturating_add(len) <= self.span()
                && (unpadded || (offset % self.pitch_bytes).saturating_add(len) <= self.row_bytes)
        })
    }

    fn distance(&self, address: u64) -> u64 {
        let end = self.address.saturating_add(self.span());
        self.address
            .saturating_sub(address)
            .max(address.saturating_sub(end))
    }

    fn describe(&self, address: u64) -> String {
        let Self {
            name,
            rows,
            row_bytes,
            pitch_bytes,
            ..
        } = *self;
        let position = match address.checked_sub(self.address) {
            None => format!("{} bytes before", self.address - address),
            Some(offset) if pitch_bytes == 0 => format!("byte {offset} of"),
            Some(offset) => format!(
                "row {}, byte {} of",
                offset / pitch_bytes,
                offset % pitch_bytes
            ),
        };
        format!("{position} `{name}`, which has {rows} rows of {row_bytes} bytes")
    }
}

pub(super) struct Global<'a> {
    memory: &'a mut Memory,
    regions: &'a [Region],
    /// How many more stored bytes count as progress. A loop that stores for ever runs out.
    progress_bytes: u64,
}

/// What a store amounted to.
pub(super) struct Stored {
    pub changed: bool,
    pub is_progress: bool,
}

impl<'a> Global<'a> {
    pub fn new(memory: &'a mut Memory, regions: &'a [Region]) -> Self {
        let writable = regions.iter().filter(|region| region.writable);
        let sizes = writable.map(|region| region.rows.saturating_mul(region.row_bytes));
        Self {
            memory,
            regions,
            progress_bytes: sizes.fold(0, u64::saturating_add),
        }
    }

    fn check(&self, address: u64, len: usize, writes: bool) -> Outcome {
        let allows =
            |region: &Region| (region.writable || !writes) && region.contains(address, len as u64);
        if self.regions.iter().any(allows) {
            Ok(())
        } else {
            Err(self.stray(address, len, writes))
        }
    }

    fn stray(&self, address: u64, len: usize, writes: bool) -> Box<Fault> {
        let access = if writes { "write" } else { "read" };
        let place = match self
            .regions
            .iter()
            .min_by_key(|region| region.distance(address))
        {
            Some(region) if region.contains(address, len as u64) => {
                format!("is in `{}`, which is read-only", region.name)
            }
            Some(region) => format!(
                "leaves the launch's regions: it starts at {}",
                region.describe(address)
            ),
            None => "belongs to a launch with no regions".into(),
        };
        fault!(
            OutOfBounds,
            "the {access} of {len} bytes at {address:#x} {place}"
        )
    }

    pub fn read(&self, address: u64, len: usize) -> Outcome<&[u8]> {
        self.check(address, len, false)?;
        self.memory
            .bytes(address, len)
            .map_err(|error| fault!(OutOfBounds, "{error}"))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Outcome<Stored> {
        self.check(address, bytes.len(), true)?;
        let to = self.memory.bytes_mut(address, bytes.len());
        let to = to.map_err(|error| fault!(OutOfBounds, "{error}"))?;
        let stored = Stored {
            changed: to != bytes,
            is_progress: self.progress_bytes > 0,
        };
        to.copy_from_slice(bytes);
        self.progress_bytes = self.progress_bytes.saturating_sub(bytes.len() as u64);
        Ok(stored)
    }
}

impl super::Gpu<'_> {
    pub fn store(&mut self, address: u64, bytes: &[u8]) -> Outcome {
        let Stored {
            changed,
            is_progress,
        } = self.global.write(address, bytes)?;
        self.changes += u64::from(changed);
        if is_progress {
            self.instructions_since_progress = 0;
        }
        Ok(())
    }
}
