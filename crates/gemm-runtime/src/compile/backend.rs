//! The three compilers, and finding each.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::ptxas::Ptxas;
use crate::cuda::{Gpu, NvJitLink};
use crate::{Error, Result};

/// What turns PTX into a cubin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's nvJitLink library, in this process. The variable `NVJITLINK` may name its file.
    NvJitLink,
    /// NVIDIA's assembler, in a process for each module. The variable `PTXAS` may name its file.
    Ptxas,
    /// The driver's linker. It needs a GPU, and opens the first.
    Driver,
}

pub(super) enum Tool {
    NvJitLink(NvJitLink),
    Ptxas(Ptxas),
    Driver(Gpu),
}

impl Backend {
    /// In order of preference.
    pub(super) const ALL: [Self; 3] = [Self::NvJitLink, Self::Ptxas, Self::Driver];

    /// The tool that the user's variable names, if it is set.
    pub(super) fn named(self) -> Option<Result<Tool, String>> {
        let variable = match self {
            Self::NvJitLink => "NVJITLINK",
            Self::Ptxas => "PTXAS",
            Self::Driver => return None,
        };
        let path = std::env::var_os(variable).filter(|path| !path.is_empty())?;
        let blame = |problem| format!("{variable} is {path:?}, and {problem}");
        Some(self.at(path.as_ref()).map_err(blame))
    }

    pub(super) fn at(self, path: &Path) -> Result<Tool, String> {
        match self {
            Self::NvJitLink => NvJitLink::at(path).map(Tool::NvJitLink),
            Self::Ptxas => Ptxas::at(path).map(Tool::Ptxas),
            Self::Driver => self.search(),
        }
    }

    pub(super) fn find(self) -> Result<Tool, String> {
        self.named().unwrap_or_else(|| self.search())
    }

    pub(super) fn search(self) -> Result<Tool, String> {
        let (tool, remedy) = match self {
            Self::NvJitLink => (
                NvJitLink::find().map(Tool::NvJitLink),
                ". Install it with `pip install nvidia-nvjitlink`, or set NVJITLINK to its file",
            ),
            Self::Ptxas => (
                Ptxas::find().map(Tool::Ptxas),
                ". Install it with `pip install nvidia-cuda-nvcc`, or set PTXAS to its file",
            ),
            Self::Driver => (
                (Gpu::open(0).map(Tool::Driver)).map_err(|error| error.to_string()),
                "",
            ),
        };
        tool.map_err(|problem| format!("{self}: {problem}{remedy}"))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NvJitLink => "nvJitLink",
            Self::Ptxas => "ptxas",
            Self::Driver => "driver",
        })
    }
}

/// `nvjitlink`, `ptxas` or `driver`, in any case.
impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |backend: &Self| backend.to_string().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let reason = format!("{name:?} is none of nvjitlink, ptxas and driver");
            Error::NoCompiler { reason }
        })
    }
}

impl Tool {
    pub fn backend(&self) -> Backend {
        match self {
            Self::NvJitLink(_) => Backend::NvJitLink,
            Self::Ptxas(_) => Backend::Ptxas,
            Self::Driver(_) => Backend::Driver,
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NvJitLink(library) => library.fmt(f),
            Self::Ptxas(program) => program.fmt(f),
            Self::Driver(gpu) => write!(f, "the driver of {gpu}"),
        }
    }
}
