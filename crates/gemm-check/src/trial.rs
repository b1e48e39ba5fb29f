//! Runs kernels on the inputs of a [`Case`].

use gemm_dsl::{DType, Major};
use gemm_runtime::{Args, Device, Kernel};

use crate::case::{Case, Data, Placement, Signature};
use crate::compare::{Outcome, compare_each};
use crate::error::{CheckError, EXAMPLES, StrayWrite};
use crate::frame::Frame;
use crate::memory::{DeviceMemory, HostMemory};
use crate::random::{Distribution, EXACT_IN_F32};
use crate::reference::{Cpu, Reference};
use crate::tolerance::Tolerance;
use crate::workspace::Workspace;

/// The poisoned elements before and after each matrix. A multiple of 256 bytes keeps the alignment.
const GUARD_LEN: usize = 1024;

/// Runs `kernel` on the inputs of `case`, and checks every element and everything around them.
pub fn check(device: &Device, kernel: &Kernel, case: &Case) -> Result<Outcome, CheckError> {
    Trial::new(device, Signature::of(kernel.spec()), case)?.check(kernel, &Cpu)
}

/// The inputs of a [`Case`] on a device, for checking with another [`Reference`] or many kernels.
pub struct Trial {
    device: Device,
    a: Input,
    b: Input,
    out_type: DType,
    out: Frame,
    tolerance: Tolerance,
}

struct Input {
    frame: Frame,
    host: HostMemory,
    device: DeviceMemory,
}

impl Trial {
    /// Generates the inputs and copies them to `device`.
    pub fn new(device: &Device, signature: Signature, case: &Case) -> Result<Self, CheckError> {
        let [m, n, k] = [case.shape.m, case.shape.n, case.shape.k].map(|size| size as usize);
        let (distribution, tolerance) = match case.data {
            Data::Normal => (Distribution::Normal, Tolerance::Bound),
            Data::Integers => (
                Distribution::integers(case.shape.k, signature.out),
                Tolerance::Exact,
            ),
            Data::Ones if case.shape.k <= EXACT_IN_F32 => (Distribution::Ones, Tolerance::Exact),
            Data::Ones => (Distribution::Ones, Tolerance::Bound),
        };
        let input = |dtype, frame, seed| {
            let mut host = guarded(dtype, frame)?;
            host.fill(frame, distribution, seed);
            Ok::<_, CheckError>(Input {
                frame,
                device: host.upload(device)?,
                host,
            })
        };
        let a = place(m, k, signature.a_major, signature.a, case.a);
        let b = place(k, n, signature.b_major, signature.b, case.b);
        Ok(Self {
            device: device.clone(),
            a: input(signature.a, a, case.seed)?,
            b: input(signature.b, b, !case.seed)?,
            out_type: signature.out,
            out: place(m, n, Major::Row, signature.out, case.out),
            tolerance,
        })
    }

    /// Checks one kernel.
    pub fn check(&self, kernel: &Kernel, reference: &dyn Reference) -> Result<Outcome, CheckError> {
        self.check_each(&[kernel], reference)?.remove(0)
    }

    /// Gives a verdict on each kernel, in order, and computes the reference once.
    pub fn check_each(
        &self,
        kernels: &[&Kernel],
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let runs = kernels.iter().map(|kernel| self.run_kernel(kernel));
        self.judge(runs.collect(), reference)
    }

    fn run_kernel(&self, kernel: &Kernel) -> Result<HostMemory, CheckError> {
        let mut out = guarded(self.out_type, self.out)?.upload(&self.device)?;
        let args = Args::new(
            self.a.device.view(self.a.frame)?,
            self.b.device.view(self.b.frame)?,
            out.view_mut(self.out)?,
        );
        let bytes = kernel.workspace_bytes(&args).map_err(CheckError::Launch)?;
        let mut workspace = Workspace::new(&self.device, bytes)?;
        let launched = workspace.launch(&self.device, kernel, args);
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
            let untouched = out.download()?.bytes() == guarded(self.out_type, self.out)?.bytes();
            let failure = if untouched {
                CheckError::Launch
            } else {
                CheckError::FailedAfterWriting
            };
            return Err(failure(refusal));
        }
        let out = out.download()?;
        let strays = out.written_outside(self.out);
        if strays.is_empty() {
            return Ok(out);
        }
        let first = strays
            .iter()
            .take(EXAMPLES)
            .map(|&index| StrayWrite::at(index, self.out));
        Err(CheckError::StrayWrites {
            count: strays.len(),
            first: first.collect(),
        })
    }

    fn judge(
        &self,
        runs: Vec<Result<HostMemory, CheckError>>,
        reference: &dyn Reference,
    ) -> Result<Vec<Result<Outcome, CheckError>>, CheckError> {
        let (a, b) = (
            self.a.host.matrix(self.a.frame)?,
            self.b.host.matrix(self.b.frame)?,
        );
        let outputs = runs.iter().flatten().map(|out| out.matrix(self.out));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let mut verdicts = compare_each(a, b, &outputs, self.tolerance, reference)?;
        Ok(runs
            .into_iter()
            .map(|run| run.and_then(|_| verdicts.remove(0)))
            .collect())
    }
}

fn place(rows: usize, cols: usize, major: Major, dtype: DType, at: Option<Placement>) -> Frame {
    let aligned = Frame::aligned(rows, cols, major, dtype);
    match at {
        None => Frame {
            start: GUARD_LEN,
            ..aligned
        },
        Some(Placement { offset, padding }) => Frame {
            start: GUARD_LEN.saturating_add(offset),
            pitch: aligned.line_len().saturating_add(padding),
            ..aligned
        },
    }
}

fn guarded(dtype: DType, frame: Frame) -> Result<HostMemory, CheckError> {
    HostMemory::poisoned(dtype, frame.end().saturating_add(GUARD_LEN))
}

#[cfg(test)]
mod tests;
