//! Declarations that are read at run time, and the modules that any declaration yields.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use gemm_dsl::signature::Signature;
use gemm_dsl::{Arch, Builds, Plan, Violation};
use twox_hash::XxHash64;

use crate::inject::Template;
use crate::profile::Needs;
use crate::tools::SpecExt;
use crate::{Error, Result, SpecError};

/// A valid declaration. It parses from the text that [`gemm_kernel!`](crate::gemm_kernel) takes
/// between its braces, and prints in a canonical form.
///
/// ```
/// let spec: gemm_runtime::Spec = "Tile: (128, 128, 64), precision: half".parse()?;
/// assert_eq!(spec.to_string(), "precision: f16, tile: 128x128x64");
/// # Ok::<(), gemm_runtime::SpecError>(())
/// ```
#[derive(Clone)]
pub struct Spec(Arc<Planned>);

struct Planned {
    builds: Builds,
    signature: Signature,
}

impl Spec {
    /// Generates the modules of every build, the newest first: the same bytes that the macro embeds.
    pub fn modules(&self) -> Result<Vec<Module>> {
        generated(self.builds().modules())
    }

    /// Every module's PTX, each under a heading.
    pub fn ptx(&self) -> Result<String> {
        Ok(join_ptx(&self.modules()?))
    }

    /// The declaration, and a line for each module with its tile, cluster, stages, shared memory and
    /// a hash of its PTX. It changes whenever [`ptx`](Self::ptx) does, and is short enough to review.
    pub fn summary(&self) -> Result<String> {
        Ok(summary(self, &self.modules()?))
    }

    /// The same declaration, whose launches with a K of 0 combine each token's `top_k` results.
    pub(crate) fn combining(&self, top_k: u32) -> Self {
        let (mut builds, signature) = (self.builds().clone(), self.signature().clone());
        builds.plans.iter_mut().for_each(|plan| plan.combine(top_k));
        Self(Arc::new(Planned { builds, signature }))
    }

    pub(crate) fn needs(&self) -> Vec<Needs> {
        let needs = |plan: &Plan| Needs {
            arch: plan.arch,
            shared_bytes: plan.most_shared_bytes(),
        };
        self.builds().plans.iter().map(needs).collect()
    }

    /// How many of [`modules`](Self::modules) come before a build's.
    pub(crate) fn first_module(&self, build: usize) -> usize {
        self.builds().plans[..build]
            .iter()
            .map(|it| it.kernels.len())
            .sum()
    }
}

impl SpecExt for Spec {
    fn signature(&self) -> &Signature {
        &self.0.signature
    }

    fn builds(&self) -> &Builds {
        &self.0.builds
    }
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let builds: Builds = text.parse()?;
        let signature = builds.spec.signature();
        Ok(Self(Arc::new(Planned { builds, signature })))
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.declared() == other.declared()
    }
}

impl Eq for Spec {}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.declared().to_string())
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spec({self})")
    }
}

/// The PTX of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    name: Cow<'static, str>,
    arch: &'static str,
    ptx: Cow<'static, str>,
}

impl Module {
    /// The name of the module and of its entry. It is unique within a declaration.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The target, such as `sm_90a`.
    pub fn arch(&self) -> &str {
        self.arch
    }

    /// The text.
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    pub(crate) fn generated(
        name: impl Into<Cow<'static, str>>,
        arch: Arch,
        ptx: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            name: name.into(),
            arch: arch.name(),
            ptx: ptx.into(),
        }
    }

    pub(crate) fn target(&self) -> Arch {
        let named = Arch::all().find(|arch| arch.name() == self.arch);
        named.expect("the compiler named the module's arch")
    }

    pub(crate) fn with_ptx(self, ptx: String) -> Self {
        let ptx = ptx.into();
        Self { ptx, ..self }
    }

    pub(crate) fn template(&self) -> Result<Template> {
        Ok(Template::parse(self.ptx.clone())?)
    }
}

/// What the compiler emitted, in this crate's types.
pub fn generated(modules: Result<Vec<gemm_dsl::Module>, Violation>) -> Result<Vec<Module>> {
    let modules = modules.map_err(|violation| Error::Internal {
        message: violation.to_string(),
    })?;
    let owned = |module: gemm_dsl::Module| Module::generated(module.name, module.arch, module.ptx);
    Ok(modules.into_iter().map(owned).collect())
}

/// The table of a declaration's modules.
pub fn summary(spec: &Spec, modules: &[Module]) -> String {
    let hash = |module: &Module| XxHash64::oneshot(0, module.ptx.as_bytes());
    spec.builds().summary(modules.iter().map(hash))
}

/// The PTX of some modules, each under a heading.
pub fn join_ptx(modules: &[Module]) -> String {
    let section = |it: &Module| format!("// ==== {} ({}) ====\n{}", it.name, it.arch, it.ptx);
    modules.iter().map(section).collect::<Vec<_>>().join("\n")
}
