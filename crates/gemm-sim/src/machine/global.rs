//! Global memory as a launch sees it: its regions and nothing else.

use super::fault::{Fault, Outcome, fault};
use crate::{Memory, Region};

/// Copies of a pattern of bytes, at a regular distance.
#[derive(Clone, Copy)]
struct Repeat {
    count: u64,
    stride: u64,
}

impl Repeat {
    /// The bytes from the start of the first copy to the end of the last.
    fn span(self, pattern_bytes: u64) -> u64 {
        match self.count.checked_sub(1) {
            Some(steps) if pattern_bytes > 0 => steps
                .saturating_mul(self.stride)
                .saturating_add(pattern_bytes),
            _ => 0,
        }
    }

    /// The copy that starts last at or before `offset`, and the offset from its start.
    fn split(self, offset: u64) -> (u64, u64) {
        let index = offset.checked_div(self.stride).unwrap_or(0);
        let index = index.min(self.count.saturating_sub(1));
        (index, offset - index * self.stride)
    }
}

/// Whether `len` bytes at `offset` lie in runs of `run` bytes, laid out by `repeats`, innermost first.
fn covers(run: u64, repeats: &[Repeat], offset: u64, len: u64) -> bool {
    match repeats {
        [] => offset.saturating_add(len) <= run,
        [inner, rest @ ..] if inner.stride <= run || inner.count <= 1 => {
            covers(inner.span(run), rest, offset, len)
        }
        [rest @ .., outer] => {
            let reach = rest.iter().fold(run, |bytes, repeat| repeat.span(bytes));
            let (last, within) = outer.split(offset);
            (0..outer.count.min(last + 1))
                .map(|back| within + back * outer.stride)
                .take_while(|&within| within < reach)
                .any(|within| covers(run, rest, within, len))
        }
    }
}

impl Region {
    fn row_steps(&self) -> Repeat {
        Repeat {
            count: self.rows,
            stride: self.pitch_bytes,
        }
    }

    fn batch_steps(&self) -> Repeat {
        Repeat {
            count: self.batches,
            stride: self.batch_stride_bytes,
        }
    }

    /// The bytes from the start of the first row to the end of the last.
    fn span(&self) -> u64 {
        self.batch_steps()
            .span(self.row_steps().span(self.row_bytes))
    }

    fn contains(&self, address: u64, len: u64) -> bool {
        let mut repeats = [self.row_steps(), self.batch_steps()];
        repeats.sort_by_key(|repeat| repeat.stride);
        address.checked_sub(self.address).is_some_and(|offset| {
            offset < self.span() && covers(self.row_bytes, &repeats, offset, len)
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
            batches,
            ..
        } = *self;
        let position = match address.checked_sub(self.address) {
            None => format!("{} bytes before", self.address - address),
            Some(offset) if batches > 1 && self.batch_stride_bytes < pitch_bytes => {
                let (batch, byte) = self.batch_steps().split(offset % pitch_bytes);
                format!(
                    "batch {batch}, row {}, byte {byte} of",
                    offset / pitch_bytes
                )
            }
            Some(offset) => {
                let (batch, offset) = self.batch_steps().split(offset);
                let batch = if batches > 1 {
                    format!("batch {batch}, ")
                } else {
                    String::new()
                };
                match offset.checked_div(pitch_bytes) {
                    None => format!("{batch}byte {offset} of"),
                    Some(row) => format!("{batch}row {row}, byte {} of", offset % pitch_bytes),
                }
            }
        };
        let batches = if batches == 1 {
            String::new()
        } else {
            format!("{batches} batches of ")
        };
        format!("{position} `{name}`, which has {batches}{rows} rows of {row_bytes} bytes")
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
        let sizes = writable.map(|region| {
            region
                .batches
                .saturating_mul(region.rows)
                .saturating_mul(region.row_bytes)
        });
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
