//! What the macro leaves in a binary: a declaration, and its PTX in compressed form.

use std::sync::OnceLock;

use super::Kernel;
use super::code::Code;
use super::load::Timing;
use crate::inject::Program;
use crate::tools::SpecExt;
use crate::{Device, Module, Result, Spec};

/// The static behind a generated struct. Each part is unpacked when it is first needed, and kept.
pub struct Embedded {
    declaration: &'static str,
    frames: &'static [&'static [u8]],
    parsed: OnceLock<Parsed>,
    modules: OnceLock<Vec<Module>>,
}

struct Parsed {
    spec: Spec,
    /// What each frame holds.
    texts: Vec<OnceLock<String>>,
}

impl Embedded {
    /// Takes a Zstandard frame for each build, which holds its modules with NULs between them.
    ///
    /// # Safety
    ///
    /// The frames must be those that this version of the macro generated for `declaration`.
    #[allow(unsafe_code)]
    pub const unsafe fn new(declaration: &'static str, frames: &'static [&'static [u8]]) -> Self {
        Self {
            declaration,
            frames,
            parsed: OnceLock::new(),
            modules: OnceLock::new(),
        }
    }

    /// The declaration.
    pub fn spec(&self) -> &Spec {
        &self.parsed().spec
    }

    /// The modules of every build, the newest first.
    pub fn modules(&'static self) -> &'static [Module] {
        let builds = 0..self.frames.len();
        (self.modules).get_or_init(|| builds.flat_map(|build| self.build(build)).collect())
    }

    /// Loads the newest build that the device can run, and leaves the older ones compressed.
    pub fn load(
        &'static self,
        device: &Device,
        programs: &[Program],
        timing: Timing,
    ) -> Result<Kernel> {
        let spec = self.spec();
        let (build, modules) = device.choose(&spec.needs(), |build| Ok(self.build(build)))?;
        let code = Code::new(spec, modules, programs)?;
        Kernel::new(device, spec.clone(), build, code, timing)
    }

    fn parsed(&self) -> &Parsed {
        self.parsed.get_or_init(|| Parsed {
            spec: self.declaration.parse().expect("the macro read this text"),
            texts: vec![OnceLock::new(); self.frames.len()],
        })
    }

    fn build(&'static self, build: usize) -> Vec<Module> {
        let Parsed { spec, texts } = self.parsed();
        let text = texts[build].get_or_init(|| {
            let bytes = zstd::decode_all(self.frames[build]).expect("the macro wrote this frame");
            String::from_utf8(bytes).expect("PTX is ASCII")
        });
        let plan = &spec.builds().plans[build];
        let modules = plan.kernels.iter().zip(text.split('\0'));
        modules
            .map(|(kernel, ptx)| Module::generated(plan.module_name(kernel), plan.arch, ptx))
            .collect()
    }
}
