//! One thread's compilations.

use std::ffi::CStr;
use std::fmt;

use super::backend::Tool;
use super::{Backend, Compiler, Target};
use crate::{Error, Result, cuda};

/// Compiles one module at a time, into buffers that it keeps.
pub struct Worker<'a> {
    compiler: &'a Compiler,
    /// The PTX and a NUL.
    text: Vec<u8>,
    cubin: Cubin,
}

/// A compiled module.
#[derive(Clone)]
pub struct Cubin {
    bytes: Vec<u8>,
    backend: Backend,
    log: String,
}

impl<'a> Worker<'a> {
    pub(super) fn new(compiler: &'a Compiler) -> Self {
        let cubin = Cubin {
            bytes: Vec::new(),
            backend: compiler.backend(),
            log: String::new(),
        };
        Self {
            compiler,
            text: Vec::new(),
            cubin,
        }
    }

    /// Compiles `ptx` for an `arch` such as `sm_90a`. The name is for errors.
    pub fn compile(&mut self, name: &str, ptx: &str, arch: &str) -> Result<&Cubin> {
        self.fill(ptx, arch).map_err(|log| Error::Compile {
            module: name.to_owned(),
            log: log.trim_end().to_owned(),
        })?;
        Ok(&self.cubin)
    }

    fn fill(&mut self, ptx: &str, arch: &str) -> Result<(), String> {
        let target = Target::parse(arch)?;
        let arch = target.to_string();
        self.text.clear();
        self.text.extend(ptx.as_bytes());
        self.text.push(0);
        // A compiler would take a NUL for the end, and drop the rest.
        let text = CStr::from_bytes_with_nul(&self.text).map_err(|_| "its PTX holds a NUL")?;

        let tool = self.compiler.tool_for(ptx)?;
        let bytes = &mut self.cubin.bytes;
        let log = match tool {
            Tool::NvJitLink(library) => library.compile(text, &arch, bytes),
            Tool::Ptxas(program) => program.compile(ptx, &arch, bytes),
            Tool::Driver(gpu) => cuda::link(gpu, text, target, bytes).map(|()| String::new()),
        };
        self.cubin.log = log.map_err(|log| format!("with {tool}, for {arch}, {log}"))?;
        self.cubin.backend = tool.backend();
        Ok(())
    }
}

impl Cubin {
    /// The ELF file, as `cuModuleLoadData` takes it.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What compiled it.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The warnings of nvJitLink or ptxas. It is usually empty.
    pub fn log(&self) -> &str {
        &self.log
    }
}

impl fmt::Debug for Cubin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cubin({} bytes, by {})", self.bytes.len(), self.backend)
    }
}
