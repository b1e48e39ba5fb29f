//! The matrices that contenders multiply: enough copies that none stays in the L2 cache.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::CudaStream;
use gemm_check::{
    DType, Data, DeviceInputs, DeviceMemory, ForeignKernel, Frame, HostMemory, Inputs, Outputs,
    Place, Sample, Side,
};
use gemm_dsl::PackedFormat;
use gemm_dsl::signature::Role;
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_runtime::{Args, Buffer, Device, Kernel, Packed};

use super::method::Method;
use super::race::{CALIBRATION, Contender, race};
use super::spots::SpotCheck;
use super::work::Work;
use crate::cuda::{CublasLt, Input, Layout, Matmul, Recipe, all_bytes_mut, bytes_from};
use crate::size::Problem;

/// Keeps a small K, with many input sets, from filling the GPU with outputs.
const ROTATING_OUTPUT_BYTES: usize = 1 << 30;
/// The elements of our graph's result that are checked, for each batch, at least and at most.
const SAMPLED_PER_BATCH: usize = 32;
const MIN_SAMPLED: usize = 256;
const MAX_SAMPLED: usize = 2048;
/// Thousands of batches have more than this, since each gets two. One copy of all outputs is then quicker.
const MAX_READ_SINGLY: usize = 4 * MAX_SAMPLED;

/// Something that can multiply a workload's matrices.
#[derive(Clone, Copy)]
pub enum Implementation<'a> {
    Ours {
        kernel: &'a Kernel,
        device: &'a Device,
    },
    Peer {
        /// One for each of the work's problems.
        matmuls: &'a [Matmul<'a>],
        /// A problem that has fewer algorithms takes its last.
        algorithm: usize,
    },
}

/// N(0,1) inputs and outputs for some work, none of whose sizes is 0.
pub struct Workload {
    stream: Arc<CudaStream>,
    sets: usize,
    graph_us: f64,
    parts: Vec<Part>,
    /// The last serves new launches. Graphs that were captured earlier still use the others.
    workspaces: Vec<Buffer<u8>>,
    /// Set by the first contender, so that all the graphs do the same work.
    launches_per_graph: Option<usize>,
}

/// The memory of one problem.
struct Part {
    inputs: Vec<DeviceInputs>,
    /// The `b` of each of those, in every form that a contender has packed it to.
    packed: HashMap<PackedFormat, Vec<Packed>>,
    /// The type and the place of `a`, `b` and the output, which are the same in every set.
    matrices: [(DType, Frame); 3],
    outputs: Vec<Outputs<DeviceMemory>>,
    /// What the first `out` must hold before a launch, if the epilogue reads it.
    old_output: Option<HostMemory>,
    /// Of the first outputs: held to our bound, and to a loose one for a peer.
    sample: Sample,
    spots: Vec<SpotCheck>,
}

impl Workload {
    pub fn new(
        device: &Device,
        stream: &Arc<CudaStream>,
        work: &Work,
        method: Method,
    ) -> Result<Self> {
        let most = method.max_input_sets / work.problems.len().max(1);
        let sets = work.input_sets().min(most.max(2));
        let part = |(index, &problem): (usize, &Problem)| {
            let generate = |set| work.inputs(problem, Data::Normal, (index * sets + set) as u64);
            let distinct = (0..work.distinct_sets())
                .map(generate)
                .collect::<Result<Vec<_>>>()?;
            Part::new(
                device,
                work.spec.declared(),
                problem.shape.k,
                &distinct,
                sets,
            )
        };
        Ok(Self {
            stream: stream.clone(),
            sets,
            graph_us: method.graph_us,
            parts: work
                .problems
                .iter()
                .enumerate()
                .map(part)
                .collect::<Result<_>>()?,
            workspaces: Vec::new(),
            launches_per_graph: None,
        })
    }

    /// cuBLASLt's best `choices` for each problem, if it has some for all of them.
    pub fn matmuls<'a>(
        &self,
        cublas: &'a CublasLt,
        recipe: Recipe,
        choices: u8,
    ) -> Result<Option<Vec<Matmul<'a>>>> {
        let matmul = |part: &Part| {
            // Not the set that is spot-checked, so that the check shows that the scales rotate too.
            let inputs = peer_inputs(&part.inputs[self.sets - 1])?;
            let [a, b, out] = part
                .matrices
                .map(|(dtype, frame)| Layout::new(dtype, frame));
            Matmul::new(cublas, [a?, b?, out?], recipe, &inputs, choices)
        };
        self.parts.iter().map(matmul).collect()
    }

    /// Captures a graph of a few milliseconds that passes over every input equally often.
    pub fn enter(&mut self, implementation: Implementation<'_>) -> Result<Contender> {
        if let Implementation::Ours { kernel, device } = implementation {
            self.add_workspace(kernel, device)?;
        }
        // A first launch may load code, which is no part of a graph.
        self.launch(implementation, 0)?;
        let (stream, sets) = (self.stream.clone(), self.sets);
        stream.synchronize()?;

        let launches = match self.launches_per_graph {
            Some(launches) => launches,
            None => {
                let pass =
                    Contender::capture(&stream, sets, |set| self.launch(implementation, set))?;
                let pass_us = race(&stream, &[&pass], CALIBRATION)?[0].max(1.0) * sets as f64;
                *self
                    .launches_per_graph
                    .insert(sets * (self.graph_us / pass_us).ceil() as usize)
            }
        };
        Contender::capture(&stream, launches, |turn| self.launch(implementation, turn))
    }

    /// Captures the same launches as `enter` has, with the foreign kernel after each.
    pub fn enter_with(
        &mut self,
        foreign: &ForeignKernel,
        implementation: Implementation<'_>,
    ) -> Result<Contender> {
        let launches = self.launches_per_graph.context("nothing has entered")?;
        Contender::capture(&self.stream.clone(), launches, |turn| {
            self.launch(implementation, turn)?;
            Ok(foreign.launch()?)
        })
    }

    /// Checks some elements of the graph that `implementation` has just entered.
    pub fn spot_check(
        &mut self,
        implementation: Implementation<'_>,
        contender: &Contender,
    ) -> Result<()> {
        let stream = self.stream.clone();
        for part in &mut self.parts {
            part.reset_output(&stream)?;
        }
        if self.parts.iter().any(|part| part.old_output.is_some()) {
            // Each later launch of the graph would read the result of an earlier one.
            let once = Contender::capture(&stream, 1, |turn| self.launch(implementation, turn))?;
            once.replay()?;
            stream.synchronize()?;
        } else {
            contender.replay()?;
        }
        for part in &self.parts {
            let is_long = part.sample.elements().len() > MAX_READ_SINGLY;
            let whole = is_long.then(|| part.outputs[0].download()).transpose()?;
            let read = |output: usize, index| match &whole {
                Some(whole) => Ok(whole.0[output].1.get(index)),
                None => part.read_output(&stream, output, index),
            };
            match implementation {
                Implementation::Ours { .. } => {
                    let values = part
                        .sample
                        .elements()
                        .iter()
                        .map(|it| read(it.output, it.index));
                    let values = values.collect::<Result<Vec<_>>>()?;
                    part.sample
                        .judge(&values)
                        .context("a sample of its graph's result")?;
                }
                Implementation::Peer { .. } => {
                    (part.spots.iter()).try_for_each(|spot| spot.check(read(0, spot.index)?))?;
                }
            }
        }
        Ok(())
    }

    /// All copies are aligned alike, so what serves the first serves them all.
    fn add_workspace(&mut self, kernel: &Kernel, device: &Device) -> Result<()> {
        let mut bytes = 0;
        for part in &mut self.parts {
            part.pack(kernel, device)?;
            bytes = bytes.max(kernel.workspace_bytes(&part.args(kernel, 0)?)?);
        }
        self.workspaces.push(Buffer::zeros(device, 1, bytes)?);
        Ok(())
    }

    fn launch(&mut self, implementation: Implementation<'_>, turn: usize) -> Result<()> {
        let set = turn % self.sets;
        for (index, part) in self.parts.iter_mut().enumerate() {
            match implementation {
                Implementation::Ours { kernel, device } => {
                    let args = part.args(kernel, set)?;
                    let workspace =
                        (self.workspaces.last_mut()).context("no workspace was added")?;
                    kernel.launch_with_workspace(device, args, workspace)?;
                }
                Implementation::Peer { matmuls, algorithm } => {
                    let (output, frame) = (output_of(set, part.outputs.len()), part.out());
                    let (inputs, out) = (&part.inputs[set], &mut part.outputs[output].0[0].1);
                    let (matmul, operands) = (&matmuls[index], peer_inputs(inputs)?);
                    let algorithm = algorithm.min(matmul.algorithm_count() - 1);
                    let start = frame.start * out.dtype.bytes() as usize;
                    matmul.launch(
                        algorithm,
                        &operands,
                        &mut all_bytes_mut(out)?.slice_mut(start..),
                    )?;
                }
            }
        }
        Ok(())
    }
}

impl Part {
    /// Takes at least one set of inputs, and repeats the last until there are `sets`.
    fn new(
        device: &Device,
        spec: &gemm_dsl::Spec,
        k: u32,
        distinct: &[Inputs],
        sets: usize,
    ) -> Result<Self> {
        let (first, last) = (&distinct[0], distinct.len() - 1);
        let mut uploads = distinct
            .iter()
            .map(|it| it.upload(device))
            .collect::<Result<Vec<_>, _>>()?;
        while uploads.len() < sets {
            uploads.push(uploads[last].duplicate(device)?);
        }
        let written = first.outputs();
        let bytes = (written.iter()).map(|it| it.grid.end() * it.arg.dtype.bytes() as usize);
        let outputs =
            (0..output_copies(bytes.sum(), sets)).map(|_| Outputs::zeros(device, &written));
        let [a, b] = [&first.a, &first.b].map(|it| (it.memory.dtype(), it.frame));
        let sampled = (SAMPLED_PER_BATCH * first.products()?.len()).clamp(MIN_SAMPLED, MAX_SAMPLED);
        Ok(Self {
            inputs: uploads,
            packed: HashMap::new(),
            matrices: [a, b, (first.out_type, first.out)],
            outputs: outputs.collect::<Result<_, _>>()?,
            old_output: first.old_output().cloned(),
            sample: first.expect(&first.sample(sampled)?)?,
            // No peer has an epilogue.
            spots: match spec.epilogue {
                Some(_) => Vec::new(),
                None => SpotCheck::spread(first, spec, k)?,
            },
        })
    }

    /// Packs each set's `b`, if `kernel` takes it so and no other has done that.
    fn pack(&mut self, kernel: &Kernel, device: &Device) -> Result<()> {
        let format = kernel.plan().packed_format();
        if let Some(format) = format.filter(|it| !self.packed.contains_key(it)) {
            let sets = self.inputs.iter();
            let packed = sets.filter_map(|set| set.pack(device, kernel).transpose());
            self.packed
                .insert(format, packed.collect::<Result<_, _>>()?);
        }
        Ok(())
    }

    fn args(&mut self, kernel: &Kernel, set: usize) -> Result<Args<'_>> {
        let output = output_of(set, self.outputs.len());
        let packed = (kernel.plan().packed_format()).map(|it| &self.packed[&it][set]);
        Ok(self.inputs[set].args_for(packed, &mut self.outputs[output])?)
    }

    fn out(&self) -> Frame {
        self.matrices[2].1
    }

    fn reset_output(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        for (output, memory) in &mut self.outputs[0].0 {
            let mut bytes = all_bytes_mut(memory)?;
            match (&self.old_output, output.arg.role) {
                (Some(old), Role::Out) => {
                    stream.memcpy_htod(&old.bytes()[..bytes.len()], &mut bytes)?
                }
                _ => stream.memset_zeros(&mut bytes)?,
            }
        }
        Ok(())
    }

    fn read_output(&self, stream: &Arc<CudaStream>, output: usize, index: usize) -> Result<f64> {
        let memory = &self.outputs[0].0[output].1;
        let mut element = HostMemory::poisoned(memory.dtype, 1)?;
        let source = bytes_from(memory, index)?.slice(..element.bytes().len());
        stream.memcpy_dtoh(&source, element.bytes_mut())?;
        stream.synchronize()?;
        Ok(element.get(0))
    }
}

/// At most one for each set of inputs, and two if there are several sets.
fn output_copies(bytes: usize, input_sets: usize) -> usize {
    (ROTATING_OUTPUT_BYTES / bytes).max(2).min(input_sets)
}

/// Only the first inputs write the first output, which is the one that is spot-checked.
fn output_of(set: usize, copies: usize) -> usize {
    set.checked_sub(1)
        .map_or(0, |later| 1 + later % (copies - 1))
}

/// The same memory that our kernels read, from each operand's first element and first scale.
fn peer_inputs(inputs: &DeviceInputs) -> Result<[Input<'_>; 2]> {
    let bytes = |role| {
        let input = inputs.get(role)?;
        match input.place {
            Place::Frame(frame) => Some(bytes_from(&input.memory, frame.start)),
            Place::Grid(grid) => Some(bytes_from(&input.memory, grid.start)),
            Place::ByValue(_) => None,
        }
    };
    let [a, b] = Side::BOTH.map(|side| {
        anyhow::Ok(Input {
            elements: bytes(Role::Operand(side)).context("an operand is missing")??,
            scales: bytes(Role::Scale(side)).transpose()?,
        })
    });
    Ok([a?, b?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_stay_bounded_and_the_first_is_the_first_sets_alone() {
        for (bytes, sets, copies) in [
            (1 << 25, 3, 3),
            (1 << 32, 64, 2),
            (1 << 28, 9, 4),
            (1 << 32, 1, 1),
        ] {
            assert_eq!(output_copies(bytes, sets), copies);
            for set in 0..sets {
                let output = output_of(set, copies);
                assert!(output < copies && (output == 0) == (set == 0));
            }
        }
    }
}
