//! Runs PTX text on the CPU, and reports the faults that a GPU would hide.

#![allow(dead_code)]

mod launch;
mod memory;
mod report;

pub use launch::{Launch, Param, Region, Settings, TensorMap};
pub use memory::{Memory, MemoryError};
pub use report::{Location, Report, ReportKind};

/// Parsed PTX.
#[derive(Clone, Debug)]
pub struct Module {}

/// PTX text that the simulator cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {}

impl std::fmt::Display for ParseError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("unreadable PTX")
    }
}

impl std::error::Error for ParseError {}

impl Module {
    /// Parses a module.
    pub fn parse(_ptx: &str) -> Result<Self, ParseError> {
        Ok(Self {})
    }
}

/// Runs one launch to its end or to its first fault.
pub fn run(_: &Module, _: &Launch, _: &mut Memory, _: &Settings) -> Result<(), Report> {
    report::fault!(InvalidLaunch, "the simulator executes no instructions yet")
}
