//! A kernel's modules, the programs for their sites, and what has been compiled of them.

use std::sync::{Arc, OnceLock};

use gemm_dsl::Plan;
use gemm_dsl::expr::{Body, Epilogue};

use crate::error::mismatch;
use crate::function::Function;
use crate::inject::{Program, Template};
use crate::tools::SpecExt;
use crate::{Device, Module, Result, Spec};

pub struct Code {
    parts: Vec<Arc<Part>>,
    programs: Vec<Program>,
}

struct Part {
    /// Its text is empty if the template has it.
    module: Module,
    /// Only for a module with sites. It is filled when it is compiled, which a lazy one may never be.
    template: Option<Arc<Template>>,
    function: OnceLock<Function>,
}

impl Part {
    fn new(module: Module, template: Option<Arc<Template>>) -> Arc<Self> {
        let function = OnceLock::new();
        Arc::new(Self {
            module,
            template,
            function,
        })
    }

    fn marked(module: Module) -> Result<Arc<Self>> {
        let template = module.template()?;
        Ok(match template.sites() {
            [] => Self::new(module, None),
            _ => Self::new(module.with_ptx(String::new()), Some(Arc::new(template))),
        })
    }
}

impl Code {
    pub fn new(spec: &Spec, modules: Vec<Module>, programs: &[Program]) -> Result<Self> {
        if sites(spec).is_none() {
            return Self::verbatim(modules).with_programs(spec, programs);
        }
        let parts = modules.into_iter().map(Part::marked);
        Self::checked(spec, parts.collect::<Result<_>>()?, programs)
    }

    pub fn verbatim(modules: impl IntoIterator<Item = Module>) -> Self {
        let parts = modules.into_iter().map(|module| Part::new(module, None));
        Self {
            parts: parts.collect(),
            programs: Vec::new(),
        }
    }

    /// Shares the parts that have no sites, compiled or not.
    pub fn with_programs(&self, spec: &Spec, programs: &[Program]) -> Result<Self> {
        let renew = |part: &Arc<Part>| match part.template {
            Some(_) => Part::new(part.module.clone(), part.template.clone()),
            None => Arc::clone(part),
        };
        Self::checked(spec, self.parts.iter().map(renew).collect(), programs)
    }

    pub fn function(&self, device: &Device, plan: &Plan, index: usize) -> Result<&Function> {
        let part = &self.parts[index];
        if let Some(function) = part.function.get() {
            return Ok(function);
        }
        let load = |module| Function::load(device, module, plan.kernels[index].resources());
        let function = match &part.template {
            Some(template) => load(&part.module.clone().with_ptx(self.fill(template)?))?,
            None => load(&part.module)?,
        };
        Ok(part.function.get_or_init(|| function))
    }

    fn fill(&self, template: &Template) -> Result<String> {
        let (mut stubs, mut ptx) = (template.stubs(), String::new());
        for (index, program) in self.programs.iter().enumerate() {
            stubs.set(&Epilogue::site_name(index), program)?;
        }
        stubs.fill(&mut ptx)?;
        Ok(ptx)
    }

    fn checked(spec: &Spec, parts: Vec<Arc<Part>>, programs: &[Program]) -> Result<Self> {
        check_count(sites(spec), programs.len())?;
        // Every module's sites have the same operands.
        let template = parts.iter().find_map(|part| part.template.as_ref());
        for (index, program) in programs.iter().enumerate() {
            let needed = "loaded with programs, if they are to change";
            let edited = || mismatch("kernel", "from `load_with_ptx`", needed);
            let site = template
                .ok_or_else(edited)?
                .site(&Epilogue::site_name(index))?;
            site.check(program)?;
        }
        let programs = programs.to_vec();
        Ok(Self { parts, programs })
    }
}

/// The P of `injected(P)`.
fn sites(spec: &Spec) -> Option<usize> {
    match spec.plan().spec.epilogue.as_ref()?.body {
        Body::Injected(sites) => Some(sites as usize),
        Body::Expression(_) => None,
    }
}

fn check_count(sites: Option<usize>, given: usize) -> Result<()> {
    let needed = match sites {
        _ if given == sites.unwrap_or(0) => return Ok(()),
        Some(sites) => format!("a list of {sites}, for `injected({sites})`"),
        None => "empty, since the epilogue is not `injected`".to_owned(),
    };
    Err(match given {
        0 => mismatch("programs", "absent", needed + ": use `load_with_programs`"),
        _ => mismatch("programs", format!("a list of {given}"), needed),
    })
}
