//! Runs kernels on the inputs of a [`Case`].

mod workspace;

use gemm_dsl::Choice;
use gemm_dsl::signature::Role;
use gemm_runtime::{Device, Kernel, Packed, Spec};

use self::workspace::Workspace;
use crate::error::{CheckError, EXAMPLES, StrayWrite};
use crate::inputs::Inputs;
use crate::inputs::case::Case;
use crate::inputs::outputs::Outputs;
use crate::inputs::upload::DeviceInputs;
use crate::memory::{DeviceMemory, HostMemory};
use crate::reference::compare::{Written, tally_each};
use crate::reference::position::Product;
use crate::reference::tally::{Outcome, Tally, verdicts};
use crate::reference::tolerance::Tolerance;
use crate::reference::{Cpu, Reference};

/// Runs `kernel` on the inputs of `case`, and checks every element and everything around them.
pub fn check(device: &Device, kernel: &Kernel, case: &Case) -> Result<Outcome, CheckError> {
    Trial::new(device, kernel.spec(), case)?.check(kernel, &Cpu)
}

/// The inputs of a [`Case`] on a device, for checking with another [`Reference`], or many kernels
/// that are equal when [`untuned`](crate::untuned).
pub struct Trial {
    device: Device,
    host: Inputs,
    uploaded: DeviceInputs,
}

impl Trial {
    /// Generates the inputs and copies them to `device`.
    pub fn new(device: &Device, spec: &Spec, case: &Case) -> Result<Self, CheckError> {
        Self::of(device, Inputs::of(spec, case)?)
    }

    /// Copies inputs to `device`, whose values, ends, programs or tolerance may have been changed.
    pub fn of(device: &Device, inputs: Inputs) -> Result<Self, CheckError> {
        Ok(Self {
            device: device.clone(),
            uploaded: inputs.upload(device)?,
            host: inputs,
        })
    }

    /// The inputs, on the host.
    pub fn inputs(&self) -> &Inputs {
        &self.host
    }

    /// Checks one kernel.
    pub fn check(&self, kernel: &Kernel, reference: &dyn Reference) -> Result<Outcome, CheckError> {
        self.check_each(&[kernel], reference)?.remove(0)
    }

    /// The same, with an outcome for each of [`Inputs::outputs`].
    pub fn check_by_output(
        &self,
        kernel: &Kernel,
        reference: &dyn Reference,
    ) -> Result<Vec<Outcome>, CheckError> {
        let runs = vec![self.outputs(kernel)];
        self.judge_by_output(runs, self.tolerance(kernel), reference)?
            .remove(0)
    }

    /// Gives a verdict on each kernel, in order, and computes the reference once if they are of one build.
    pub fn check_each(
        &self,
        kernels: &[&Kernel],
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let mut verdicts = Vec::new();
        for alike in kernels.chunk_by(|x, y| self.tolerance(x) == self.tolerance(y)) {
            let runs = alike.iter().map(|kernel| self.outputs(kernel));
            verdicts.extend(self.judge(runs.collect(), self.tolerance(alike[0]), reference)?);
        }
        Ok(verdicts)
    }

    /// The same for some of one kernel's choices, each in a workspace of the kernel's bound for this M.
    pub fn check_choices(
        &self,
        kernel: &Kernel,
        choices: &[Choice],
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let packed = self.pack(kernel)?;
        let runs = choices
            .iter()
            .map(|&choice| self.run_kernel(kernel, packed.as_ref(), Some(choice)));
        self.judge(runs.collect(), self.tolerance(kernel), reference)
    }

    /// Checks about `count` elements of every part of the outputs, that all others were written, and
    /// everything around them.
    pub fn check_sample(&self, kernel: &Kernel, count: usize) -> Result<Outcome, CheckError> {
        let (outputs, positions) = (self.outputs(kernel)?, self.host.sample(count)?);
        let sample = (self.host).expect_within(self.tolerance(kernel), &positions)?;
        sample.judge_memory(&self.host.products()?, &outputs)
    }

    /// The outputs' memory after a launch that has written nothing around them. Their values are not judged.
    pub fn outputs(&self, kernel: &Kernel) -> Result<Outputs, CheckError> {
        self.run_kernel(kernel, self.pack(kernel)?.as_ref(), None)
    }

    /// The same for the first of them, which is `out` if there is one.
    pub fn output(&self, kernel: &Kernel) -> Result<HostMemory, CheckError> {
        Ok(self.outputs(kernel)?.0.swap_remove(0).1)
    }

    /// The same after a launch of one of the kernel's choices.
    pub fn output_of(&self, kernel: &Kernel, choice: Choice) -> Result<HostMemory, CheckError> {
        let mut outputs = self.run_kernel(kernel, self.pack(kernel)?.as_ref(), Some(choice))?;
        Ok(outputs.0.swap_remove(0).1)
    }

    fn pack(&self, kernel: &Kernel) -> Result<Option<Packed>, CheckError> {
        (self.uploaded.pack(&self.device, kernel)).map_err(CheckError::Launch)
    }

    fn tolerance(&self, kernel: &Kernel) -> Tolerance {
        self.host.tolerance.for_kernel(kernel)
    }

    fn run_kernel(
        &self,
        kernel: &Kernel,
        packed: Option<&Packed>,
        choice: Option<Choice>,
    ) -> Result<Outputs, CheckError> {
        let mut outputs = self.host.blank_outputs()?.upload(&self.device)?;
        let args = self.uploaded.args_for(packed, &mut outputs)?;
        let bytes = match choice {
            Some(_) => kernel.max_workspace_bytes(&args, self.host.out.rows),
            None => kernel.workspace_bytes(&args),
        };
        let mut workspace = Workspace::new(&self.device, bytes.map_err(CheckError::Launch)?)?;
        let launched = workspace.launch(&self.device, kernel, args, choice);
        let outputs = self.inspect(outputs.download()?, launched)?;
        workspace.check_guards().map(|()| outputs)
    }

    /// Returns the outputs of a launch, if nothing around them has changed.
    fn inspect(
        &self,
        outputs: Outputs,
        launched: gemm_runtime::Result<()>,
    ) -> Result<Outputs, CheckError> {
        if let Err(refusal) = launched {
            let mut pairs = outputs.0.iter().zip(self.host.blank_outputs()?.0);
            let failure = match pairs.all(|(now, blank)| now.1.bytes() == blank.1.bytes()) {
                true => CheckError::Launch,
                false => CheckError::FailedAfterWriting,
            };
            return Err(failure(refusal));
        }
        let products = self.host.products()?;
        for (output, memory) in &outputs.0 {
            let runs = |it: &Product<'_>| output.grid.batch(it.batch).runs(output.rows_of(it));
            let old = (self.host.old_output()).filter(|_| output.arg.role == Role::Out);
            let strays = memory.changed_outside(products.iter().flat_map(runs).collect(), old);
            if !strays.is_empty() {
                let first = strays.iter().take(EXAMPLES);
                return Err(CheckError::StrayWrites {
                    output: output.arg.name.clone(),
                    count: strays.len(),
                    first: first
                        .map(|&index| StrayWrite::at(index, output.grid))
                        .collect(),
                });
            }
        }
        Ok(outputs)
    }

    /// Judges the memory of outputs that were computed elsewhere from these inputs.
    pub fn check_outputs(
        &self,
        outputs: Outputs,
        reference: &dyn Reference,
    ) -> Result<Outcome, CheckError> {
        let runs = vec![self.inspect(outputs, Ok(()))];
        self.judge(runs, self.host.tolerance, reference)?.remove(0)
    }

    /// The same for a declaration whose only output is `out`.
    pub fn check_output(
        &self,
        out: &DeviceMemory,
        reference: &dyn Reference,
    ) -> Result<Outcome, CheckError> {
        let mut outputs = self.host.blank_outputs()?;
        outputs.0[0].1 = out.download()?;
        self.check_outputs(outputs, reference)
    }

    fn judge(
        &self,
        runs: Vec<Result<Outputs, CheckError>>,
        tolerance: Tolerance,
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let each = self
            .judge_by_output(runs, tolerance, reference)?
            .into_iter();
        Ok(each.map(|verdict| verdict.map(Outcome::of_all)).collect())
    }

    fn judge_by_output(
        &self,
        runs: Vec<Result<Outputs, CheckError>>,
        tolerance: Tolerance,
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Vec<Outcome>, CheckError>>, CheckError> {
        let (rule, outputs) = (self.host.rule(tolerance), self.host.outputs());
        let targets = rule.targets(&outputs);
        let mut tallies = vec![Tally::default(); runs.iter().flatten().count() * outputs.len()];
        for product in self.host.products()? {
            let launches = runs.iter().flatten().map(|run| {
                Vec::from_iter(run.0.iter().map(|(output, memory)| Written {
                    dtype: memory.dtype(),
                    bytes: memory.bytes(),
                    grid: output.grid.batch(product.batch),
                }))
            });
            let later = tally_each(
                &product,
                &Vec::from_iter(launches),
                &targets,
                rule,
                reference,
            )?;
            tallies = Tally::each_then(tallies, later);
        }
        let mut verdict = |run: Outputs| {
            let tallies = tallies.drain(..outputs.len()).collect();
            let hash = |index: usize| outputs[index].hash(&run.0[index].1);
            verdicts(tallies, &outputs, self.host.has_batches(), hash)
        };
        Ok(Vec::from_iter(
            runs.into_iter().map(|run| run.and_then(&mut verdict)),
        ))
    }
}

#[cfg(test)]
mod fused_tests;
#[cfg(test)]
mod outputs_tests;
#[cfg(test)]
mod tests;
