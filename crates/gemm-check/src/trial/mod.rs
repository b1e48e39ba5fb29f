//! Runs kernels on the inputs of a [`Case`].

mod workspace;

use gemm_dsl::Choice;
use gemm_runtime::{Device, Kernel, Packed, Spec};

use self::workspace::Workspace;
use crate::error::{CheckError, EXAMPLES, StrayWrite};
use crate::inputs::Inputs;
use crate::inputs::case::Case;
use crate::inputs::upload::DeviceInputs;
use crate::memory::{DeviceMemory, HostMemory};
use crate::reference::compare::{Outcome, Tally, tally_each};
use crate::reference::position::Product;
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

    /// Gives a verdict on each kernel, in order, and computes the reference once if they are of one build.
    pub fn check_each(
        &self,
        kernels: &[&Kernel],
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let mut verdicts = Vec::new();
        for alike in kernels.chunk_by(|x, y| self.tolerance(x) == self.tolerance(y)) {
            let runs = alike.iter().map(|kernel| self.output(kernel));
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

    /// Checks about `count` elements of every part of the output, that all others were written, and
    /// everything around it.
    pub fn check_sample(&self, kernel: &Kernel, count: usize) -> Result<Outcome, CheckError> {
        let out = self.output(kernel)?;
        let positions = [self.host.sample(count)?, self.host.unwritten(&out)?].concat();
        let sample = self
            .host
            .expect_within(self.tolerance(kernel), &positions)?;
        sample.judge_memory(&out, self.hash(&out)?)
    }

    /// The output's memory after a launch that has written nothing around it. Its values are not judged.
    pub fn output(&self, kernel: &Kernel) -> Result<HostMemory, CheckError> {
        self.run_kernel(kernel, self.pack(kernel)?.as_ref(), None)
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
    ) -> Result<HostMemory, CheckError> {
        let mut out = self.host.blank_output()?.upload(&self.device)?;
        let args = (self.uploaded).args_with(packed, out.view_mut(self.host.out)?)?;
        let bytes = match choice {
            Some(_) => kernel.max_workspace_bytes(&args, self.host.out.rows),
            None => kernel.workspace_bytes(&args),
        };
        let mut workspace = Workspace::new(&self.device, bytes.map_err(CheckError::Launch)?)?;
        let launched = workspace.launch(&self.device, kernel, args, choice);
        let out = self.inspect(&out, launched)?;
        workspace.check_guards().map(|()| out)
    }

    /// Returns the output of a launch, if nothing around it has changed.
    fn inspect(
        &self,
        out: &DeviceMemory,
        launched: gemm_runtime::Result<()>,
    ) -> Result<HostMemory, CheckError> {
        if let Err(refusal) = launched {
            let untouched = out.download()?.bytes() == self.host.blank_output()?.bytes();
            let failure = if untouched {
                CheckError::Launch
            } else {
                CheckError::FailedAfterWriting
            };
            return Err(failure(refusal));
        }
        let out = out.download()?;
        let lines =
            |Product { batch, rows, .. }| self.host.out.batch(batch).select_rows(rows).runs();
        let lines = self.host.products()?.into_iter().flat_map(lines).collect();
        let strays = out.changed_outside(lines, self.host.old_output());
        if strays.is_empty() {
            return Ok(out);
        }
        let first = strays
            .iter()
            .take(EXAMPLES)
            .map(|&index| StrayWrite::at(index, self.host.out));
        Err(CheckError::StrayWrites {
            count: strays.len(),
            first: first.collect(),
        })
    }

    /// Judges the memory of an output that was computed elsewhere from these inputs.
    pub fn check_output(
        &self,
        out: &DeviceMemory,
        reference: &dyn Reference,
    ) -> Result<Outcome, CheckError> {
        self.judge(
            vec![self.inspect(out, Ok(()))],
            self.host.tolerance,
            reference,
        )?
        .remove(0)
    }

    fn judge(
        &self,
        runs: Vec<Result<HostMemory, CheckError>>,
        tolerance: Tolerance,
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let mut tallies = vec![Tally::default(); runs.iter().flatten().count()];
        for product in self.host.products()? {
            let frame = self.host.out.batch(product.batch);
            let outputs = runs.iter().flatten().map(|out| out.matrix(frame));
            let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
            let later = tally_each(&product, &outputs, self.host.rule(tolerance), reference)?;
            tallies = Tally::each_then(tallies, later);
        }
        let mut verdict = |out| {
            tallies
                .remove(0)
                .verdict(self.host.has_batches(), self.hash(&out)?)
        };
        Ok(runs
            .into_iter()
            .map(|run| run.and_then(&mut verdict))
            .collect())
    }

    fn hash(&self, out: &HostMemory) -> Result<u64, CheckError> {
        let frame = self.host.out;
        (0..frame.batches.count).try_fold(0, |hash: u64, batch| {
            Ok(hash
                .wrapping_mul(31)
                .wrapping_add(out.matrix(frame.batch(batch))?.hash()))
        })
    }
}

#[cfg(test)]
mod fused_tests;
#[cfg(test)]
mod tests;
