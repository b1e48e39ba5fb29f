//! PTX text to instructions that the machine can run.

mod access;
mod approximate;
mod arithmetic;
mod convert;
mod copy;
mod decode;
mod double;
pub(crate) mod element;
mod floating;
pub(crate) mod instruction;
mod lex;
pub(crate) mod matrix;
mod mma;
mod names;
mod parse;
mod statement;
mod target;
pub(crate) mod tf32;
mod wgmma;

use std::fmt;
use std::sync::Arc;

pub(crate) use arithmetic::float_bits;
use instruction::Instruction;
use target::Target;

/// The generic address of an entry's first parameter.
pub(crate) const PARAM_WINDOW: u64 = 0x6000_0000_0000;

/// A parsed PTX module. Clones share its instructions.
#[derive(Clone)]
pub struct Module {
    entries: Arc<[Entry]>,
}

impl Module {
    /// Parses a module. Any directive, instruction or modifier that the simulator does not model
    /// is an error, so nothing is skipped silently.
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        let entries = parse::entries(ptx)?.into();
        Ok(Self { entries })
    }

    /// The names of the module's entries.
    pub fn entry_names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.entry_names().collect();
        f.debug_struct("Module").field("entries", &entries).finish()
    }
}

/// PTX text that is malformed, or that uses something the simulator does not model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    line: u32,
    message: String,
}

impl ParseError {
    /// The line of the PTX text, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PTX line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for ParseError {}

type Parsed<T> = Result<T, ParseError>;

pub(crate) struct Entry {
    pub name: String,
    pub target: Target,
    pub params: Vec<ParamSlot>,
    pub bounds: Bounds,
    pub register_count: usize,
    /// Ends in an exit, so no thread runs off its end.
    pub instructions: Vec<Instruction>,
    /// The instruction that each [`instruction::Label`] stands before.
    pub labels: Vec<usize>,
}

pub(crate) struct ParamSlot {
    pub name: String,
    pub offset: usize,
    pub bytes: usize,
}

/// The directives between an entry's parameters and its body.
#[derive(Default)]
pub(crate) struct Bounds {
    pub max_threads: Option<u64>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub min_ctas_per_sm: Option<u32>,
    pub max_registers: Option<u32>,
}

/// The threads of a block, or the CTAs of a cluster or a grid.
pub(crate) fn volume(extent: [u32; 3]) -> u64 {
    extent
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul)
}
