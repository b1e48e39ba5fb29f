//! What the simulator says about a faulty kernel.

use std::fmt;

/// The class of fault that a [`Report`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReportKind {
    /// The driver would refuse this launch or one of its tensor maps.
    InvalidLaunch,
    /// An access outside the launch's regions, shared memory or parameters, or a write to a
    /// read-only region.
    OutOfBounds,
    /// An address that lacks the alignment its instruction needs.
    Misaligned,
    /// A read of shared memory that nothing has written.
    UnwrittenShared,
    /// A read of shared memory with no wait or barrier between it and the write that it needs.
    ReadBeforeReady,
    /// A write to shared memory that an earlier read or write may still be using.
    OverwrittenInUse,
    /// TMA or `wgmma` reads ordinary stores, or TMA overwrites what ordinary accesses have used, with
    /// no `fence.proxy.async` in between.
    MissingProxyFence,
    /// A use of registers that a `wgmma` still owns, or a `wgmma` with no fence before it.
    AccumulatorInFlight,
    /// A use of an mbarrier that is not known to be initialised.
    UninitialisedBarrier,
    /// A signal to, or an access of, a CTA that may have exited.
    ExitedCta,
    /// A CTA exits while copies or `wgmma`s may still use its shared memory.
    ExitWithWorkInFlight,
    /// An operand, or a set of participating threads, for which PTX defines no behaviour.
    IllegalInstruction,
    /// The kernel executed `trap`.
    Trap,
    /// No warp can ever continue.
    Deadlock,
    /// The launch passed [`Settings::instruction_limit`](crate::Settings::instruction_limit).
    InstructionLimit,
}

impl fmt::Display for ReportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidLaunch => "invalid launch",
            Self::OutOfBounds => "access out of bounds",
            Self::Misaligned => "misaligned address",
            Self::UnwrittenShared => "read of unwritten shared memory",
            Self::ReadBeforeReady => "shared memory read before it is ready",
            Self::OverwrittenInUse => "shared memory overwritten while in use",
            Self::MissingProxyFence => "missing proxy fence",
            Self::AccumulatorInFlight => "accumulator in flight",
            Self::UninitialisedBarrier => "uninitialised mbarrier",
            Self::ExitedCta => "access to a CTA that has exited",
            Self::ExitWithWorkInFlight => "exit with work in flight",
            Self::IllegalInstruction => "illegal instruction",
            Self::Trap => "trap",
            Self::Deadlock => "deadlock",
            Self::InstructionLimit => "instruction limit",
        })
    }
}

/// An instruction, and the warp that executed it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The line of the PTX text, from 1.
    pub line: u32,
    /// The instruction as written.
    pub text: String,
    /// The CTA's `%ctaid`.
    pub cta: [u32; 3],
    /// The warp's index in its CTA.
    pub warp: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            line,
            text,
            cta: [x, y, z],
            warp,
        } = self;
        write!(f, "line {line}, CTA ({x}, {y}, {z}), warp {warp}: ")?;
        match long_vector(text) {
            Some((before, after)) => write!(f, "{before}, ...{after}"),
            None => f.write_str(text),
        }
    }
}

/// The text around the middle of a long vector, such as the accumulators of a `wgmma`.
fn long_vector(text: &str) -> Option<(&str, &str)> {
    let inside = text.find('{')?..text.find('}')?;
    let commas = text.match_indices(',').map(|(index, _)| index);
    match commas
        .filter(|index| inside.contains(index))
        .collect::<Vec<_>>()[..]
    {
        [first, _, _, _, _, .., last] => Some((&text[..first], &text[last..])),
        _ => None,
    }
}

/// The first fault that a launch ran into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ReportKind,
    message: String,
    location: Option<Location>,
    related: Vec<(String, Location)>,
}

impl Report {
    pub(crate) fn new(kind: ReportKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            location: None,
            related: Vec::new(),
        }))
    }

    pub(crate) fn at(mut self, location: Location) -> Self {
        self.0.location = Some(location);
        self
    }

    /// Adds another party to the fault.
    pub(crate) fn with(mut self, role: impl Into<String>, location: Location) -> Self {
        self.0.related.push((role.into(), location));
        self
    }

    /// The class of fault.
    pub fn kind(&self) -> ReportKind {
        self.0.kind
    }

    /// The instruction at fault. Only [`ReportKind::InvalidLaunch`] has none.
    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }

    /// The other instructions involved: the second access of a race, or the warps of a deadlock.
    pub fn related(&self) -> impl Iterator<Item = &Location> {
        self.0.related.iter().map(|(_, location)| location)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.kind, self.0.message)?;
        if let Some(location) = &self.0.location {
            write!(f, "\n  at {location}")?;
        }
        for (role, location) in &self.0.related {
            write!(f, "\n  {role}\n    at {location}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Report {}
