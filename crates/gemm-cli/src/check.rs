//! `gemm check`.

use std::fmt;

use anyhow::{Context, Result, ensure};
use gemm_check::{ActOrder, CheckError, Cpu, Data, Gather, Outcome, Reference, Shape, Trial};
use gemm_dsl::signature::Role;
use gemm_runtime::Kernel;
use gemm_runtime::tools::{KernelExt, SpecExt};

use crate::DeviceOption;
use crate::arch::{ArchOption, build_in_words};
use crate::cuda::CublasLt;
use crate::declaration::Declaration;
use crate::footprint::check_fits;
use crate::output::{note, print};
use crate::programs::ProgramOption;
use crate::size::BatchOptions;

/// The bound alone can hide a lost term, and integers alone never round inside the sum.
pub const DATA: [Data; 2] = [Data::Normal, Data::Integers];

/// Up to this many multiplications, the host has the reference before cuBLASLt has loaded.
const SMALL_PRODUCT: f64 = (1_u64 << 32) as f64;
const LISTED_PROGRAMS: usize = 8;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    declaration: Declaration,
    /// The problem's size. For groups, M counts the rows of them all
    #[arg(long, value_name = "MxNxK")]
    shape: Shape,
    #[command(flatten)]
    batches: BatchOptions,
    #[command(flatten)]
    programs: ProgramOption,
    /// Scatter the groups of integer weights along K, as GPTQ's act-order does
    #[arg(long)]
    act_order: bool,
    /// The seed of the inputs, and of groups and programs that are not given
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    device: DeviceOption,
    #[command(flatten)]
    arch: ArchOption,
}

/// The data of one launch.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Plain(Data),
    /// Integers, with ties, NaNs, infinities and outliers among them.
    Extremes,
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(data) => data.fmt(f),
            Self::Extremes => f.pad("extreme"),
        }
    }
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let spec = self.declaration.parse()?;
        let declared = spec.declared();
        self.batches.check_use([declared])?;
        ensure!(
            !self.act_order || declared.allows_act_order(),
            "--act-order needs integer weights with `group` scales, and an `a` with no scales along K"
        );
        let problem = self.batches.problem(declared, self.shape, self.seed)?;
        let programs = self.programs.or_random(&spec, self.seed)?;

        let device = self.device.open()?;
        check_fits(declared, problem, device.is_simulator())?;
        print(format_args!("device: {device}"))?;
        problem.batches_in_words().map(print).transpose()?;
        if !self.programs.are_given() && !programs.0.is_empty() {
            print("the sites have seeded random programs, starting with:")?;
            (programs.lines().take(LISTED_PROGRAMS)).try_for_each(print)?;
        }
        let loader = self.arch.loader(&device, &spec)?;
        let kernel = Kernel::load_with_programs(&loader, &spec, &programs.0)?;
        build_in_words(kernel.plan().arch).map(print).transpose()?;

        let is_large = problem.multiplications() > SMALL_PRODUCT;
        let cublas = device.stream().filter(|_| is_large).and_then(|stream| {
            CublasLt::new(stream)
                .inspect_err(|error| note(format_args!("the reference runs on the CPU: {error:#}")))
                .ok()
        });
        let reference = cublas
            .as_ref()
            .map_or(&Cpu as &dyn Reference, |cublas| cublas);

        let outputs = spec.signature().iter().filter(|arg| arg.is_output());
        let mut unjudged = Vec::from_iter(outputs.map(|arg| arg.name.clone()));
        let mut passes = Vec::from(DATA.map(Pass::Plain));
        // Only where many values make one can a tie, or an infinity, spoil its neighbours.
        let has_folds = (declared.epilogue.as_ref()).is_some_and(|it| !it.folds.is_empty());
        if has_folds || unjudged != ["out"] {
            passes.push(Pass::Extremes);
        }
        for pass in passes {
            let data = match pass {
                Pass::Plain(data) => data,
                Pass::Extremes => Data::Integers,
            };
            let mut case = problem.case().data(data).seed(self.seed);
            case = case.gather(Gather {
                source_rows: problem.source_rows,
                stays_inside: false,
            });
            if self.act_order {
                case = case.act_order(ActOrder::PerBatch);
            }
            let (outputs, outcomes) = (programs.inputs(&spec, &case))
                .and_then(|mut inputs| {
                    if pass == Pass::Extremes {
                        inputs.add_extremes();
                    }
                    let (outputs, trial) = (inputs.outputs(), Trial::of(&device, inputs)?);
                    Ok((outputs, trial.check_by_output(&kernel, reference)?))
                })
                .with_context(|| format!("{} on {pass} data", self.shape))?;
            for (output, &outcome) in outputs.iter().zip(&outcomes) {
                let name = &output.arg.name;
                // A row of NaNs has a bound, whatever the epilogue.
                let is_judged = outcome.elements == 0 || outcome.unbounded < outcome.elements;
                if is_judged && pass != Pass::Extremes {
                    unjudged.retain(|it| it != name);
                }
                let which = match (outputs.len(), output.arg.role) {
                    (1, Role::Out) => String::new(),
                    _ => format!(", `{name}`"),
                };
                let (verdict, hash) = (verdict(data, outcome), outcome.hash);
                print(format_args!(
                    "{pass} data{which}: ok, {verdict}, output hash {hash:016x}"
                ))?;
            }
        }
        ensure!(
            unjudged.is_empty(),
            "no value was checked: the epilogue has no error bound at any element of `{}`",
            unjudged.join("` or `")
        );
        Ok(())
    }
}

/// Whether a kernel wrote something wrong, and did not merely fail to run.
pub fn is_wrong_result(error: &anyhow::Error) -> bool {
    use CheckError::{StrayWrites, WorkspaceOverrun, Wrong, WrongOutputs};
    matches!(
        error.downcast_ref(),
        Some(Wrong { .. } | WrongOutputs(_) | StrayWrites { .. } | WorkspaceOverrun { .. })
    )
}

fn verdict(data: Data, outcome: Outcome) -> String {
    if data == Data::Integers && outcome.exact == outcome.elements {
        return "exact".to_owned();
    }
    let worst = format!("worst error {:.3} of the bound", outcome.worst_error);
    match outcome.unbounded {
        0 => worst,
        count => format!(
            "{worst} (the epilogue has none for {count} of {} elements)",
            outcome.elements
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_results_are_known_under_their_context() {
        let is_wrong =
            |error| is_wrong_result(&anyhow::Error::new::<CheckError>(error).context("a race"));
        assert!(is_wrong(CheckError::Wrong {
            output: "out".into(),
            count: 1,
            total: 1,
            first: Vec::new()
        }));
        assert!(!is_wrong(CheckError::OutOfMemory { bytes: 1 }));
    }
}
