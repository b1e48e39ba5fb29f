//! The matrices that contenders multiply: enough copies that none stays in the L2 cache.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use gemm_check::{DType, DeviceMemory, Distribution, Frame, HostMemory, Major, Shape, Signature};
use gemm_runtime::{Args, Buffer, Device, Kernel};

use super::race::{Contender, Rounds, race};
use crate::cuda::{ALIGNMENT_BYTES, Layout, Matmul, memory_bytes, with_memory_bytes_mut};

const ROTATING_INPUT_BYTES: usize = 200_000_000;
/// Reached only by inputs under 50 KB, where the time is the launch's and not the memory's.
const MAX_INPUT_SETS: usize = 4096;
/// Keeps a small K, with many input sets, from filling the GPU with outputs.
const ROTATING_OUTPUT_BYTES: usize = 1 << 30;
const GRAPH_US: f64 = 4000.0;
const CALIBRATION: Rounds = Rounds {
    warm_up: 1,
    timed: 1,
};
const SPOT_CHECKS: usize = 32;

/// Something that can multiply a workload's matrices.
#[derive(Clone, Copy)]
pub enum Entrant<'a> {
    Ours {
        kernel: &'a Kernel,
        device: &'a Device,
    },
    Peer {
        matmul: &'a Matmul<'a>,
        algorithm: usize,
    },
}

/// N(0,1) inputs and outputs for one signature and shape, none of whose sizes is 0.
pub struct Workload {
    stream: Arc<CudaStream>,
    a: Copies,
    b: Copies,
    out: Copies,
    a_memory: DeviceMemory,
    b_memory: DeviceMemory,
    out_memory: DeviceMemory,
    /// The last serves new launches. Graphs that were captured earlier still use the others.
    workspaces: Vec<Buffer<u8>>,
    spots: Vec<Spot>,
    /// Set by the first contender, so that all the graphs do the same work.
    launches_per_graph: Option<usize>,
}

/// An element of the first output, and its exact value.
struct Spot {
    row: usize,
    col: usize,
    exact: f64,
}

impl Workload {
    pub fn new(
        device: &Device,
        stream: &Arc<CudaStream>,
        signature: Signature,
        shape: Shape,
    ) -> Result<Self> {
        let [a, b, out] = Copies::plan(signature, shape);
        let (a_host, b_host) = (a.generate(0)?, b.generate(a.count as u64)?);
        let (a_first, b_first) = (a_host.matrix(a.frame)?, b_host.matrix(b.frame)?);
        let spots = (0..SPOT_CHECKS).map(|spot| {
            // 13 is coprime to the count: the rows and the columns each run from edge to edge.
            let row = spot * (out.frame.rows - 1) / (SPOT_CHECKS - 1);
            let col = spot * 13 % SPOT_CHECKS * (out.frame.cols - 1) / (SPOT_CHECKS - 1);
            let exact = (0..a.frame.cols)
                .map(|i| a_first.get(row, i) * b_first.get(i, col))
                .sum();
            Spot { row, col, exact }
        });
        Ok(Self {
            stream: stream.clone(),
            a,
            b,
            out,
            a_memory: a_host.upload(device)?,
            b_memory: b_host.upload(device)?,
            out_memory: DeviceMemory::zeros(device, out.dtype, out.len())?,
            workspaces: Vec::new(),
            spots: spots.collect(),
            launches_per_graph: None,
        })
    }

    pub fn layouts(&self) -> [Layout; 3] {
        [self.a, self.b, self.out].map(|copies| Layout::new(copies.dtype, copies.frame))
    }

    /// Captures a graph of a few milliseconds that passes over every input equally often.
    pub fn enter(&mut self, entrant: Entrant<'_>) -> Result<Contender> {
        if let Entrant::Ours { kernel, device } = entrant {
            self.add_workspace(kernel, device)?;
        }
        // A first launch may load code, which is no part of a graph.
        self.launch(entrant, 0)?;
        let stream = self.stream.clone();
        stream.synchronize()?;

        let launches = match self.launches_per_graph {
            Some(launches) => launches,
            None => {
                let sets = self.a.count;
                let pass = Contender::capture(&stream, sets, |set| self.launch(entrant, set))?;
                let pass_us = race(&stream, &[&pass], CALIBRATION)?[0].max(1.0) * sets as f64;
                *self
                    .launches_per_graph
                    .insert(sets * (GRAPH_US / pass_us).ceil() as usize)
            }
        };
        Contender::capture(&stream, launches, |turn| self.launch(entrant, turn))
    }

    /// Shows that a graph computes this product, and not one with a transposed or shifted operand.
    pub fn spot_check(&mut self, contender: &Contender) -> Result<()> {
        let (out, memory) = (self.out, &mut self.out_memory);
        with_memory_bytes_mut(memory, |mut bytes| {
            Ok(self.stream.memset_zeros(&mut bytes)?)
        })?;
        contender.replay()?;

        let mut element = HostMemory::poisoned(out.dtype, 1)?;
        // Loose, because cuBLASLt may add split sums in the output's type. A wrong product is off
        // by about √K.
        let noise = (self.a.frame.cols as f64).sqrt() / 16.0;
        for &Spot { row, col, exact } in &self.spots {
            let size = element.bytes().len();
            let start = out.frame.index(row, col) * size;
            let source = memory_bytes(memory)?.slice(start..start + size);
            self.stream.memcpy_dtoh(&source, element.bytes_mut())?;
            self.stream.synchronize()?;
            let got = element.matrix(Frame::dense(1, 1, Major::Row))?.get(0, 0);
            ensure!(
                (got - exact).abs() <= noise + exact.abs() / 64.0,
                "its graph gave {got} at row {row}, column {col}, where the product is {exact}"
            );
        }
        Ok(())
    }

    /// All copies are aligned alike, so what serves the first serves them all.
    fn add_workspace(&mut self, kernel: &Kernel, device: &Device) -> Result<()> {
        let bytes = kernel.workspace_bytes(&Args::new(
            self.a_memory.view(self.a.frame)?,
            self.b_memory.view(self.b.frame)?,
            self.out_memory.view_mut(self.out.frame)?,
        ))?;
        self.workspaces.push(Buffer::zeros(device, 1, bytes)?);
        Ok(())
    }

    fn launch(&mut self, entrant: Entrant<'_>, turn: usize) -> Result<()> {
        let Self {
            a,
            b,
            out,
            a_memory,
            b_memory,
            out_memory,
            workspaces,
            ..
        } = self;
        let set = turn % a.count;
        // Only the first inputs write the first output, which is the one that is spot-checked.
        let out_set = if set == 0 {
            0
        } else {
            1 + (set - 1) % (out.count - 1)
        };
        match entrant {
            Entrant::Ours { kernel, device } => {
                let (a, b) = (a_memory.view(a.nth(set))?, b_memory.view(b.nth(set))?);
                let args = Args::new(a, b, out_memory.view_mut(out.nth(out_set))?);
                let workspace = workspaces.last_mut().context("no workspace was added")?;
                Ok(kernel.launch_with_workspace(device, args, workspace)?)
            }
            Entrant::Peer { matmul, algorithm } => {
                with_memory_bytes_mut(out_memory, |mut out_bytes| {
                    matmul.launch(
                        algorithm,
                        &memory_bytes(a_memory)?.slice(a.byte_range(set)),
                        &memory_bytes(b_memory)?.slice(b.byte_range(set)),
                        &mut out_bytes.slice_mut(out.byte_range(out_set)),
                    )
                })
            }
        }
    }
}

/// Matrices of one size, one after another, each aligned as a fresh allocation would be.
#[derive(Clone, Copy)]
struct Copies {
    dtype: DType,
    frame: Frame,
    count: usize,
}

impl Copies {
    /// The copies of `a`, `b` and the output: at least two of each.
    fn plan(signature: Signature, shape: Shape) -> [Self; 3] {
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|size| size as usize);
        let one = |dtype, frame| Self {
            dtype,
            frame,
            count: 1,
        };
        let a = one(signature.a, Frame::dense(m, k, signature.a_major));
        let b = one(signature.b, Frame::dense(k, n, signature.b_major));
        let out = one(signature.out, Frame::dense(m, n, Major::Row));

        let input_bytes = a.stride_bytes().saturating_add(b.stride_bytes());
        let count = ROTATING_INPUT_BYTES
            .div_ceil(input_bytes)
            .clamp(2, MAX_INPUT_SETS);
        let outputs = (ROTATING_OUTPUT_BYTES / out.stride_bytes()).clamp(2, count);
        [
            Self { count, ..a },
            Self { count, ..b },
            Self {
                count: outputs,
                ..out
            },
        ]
    }

    fn stride(&self) -> usize {
        self.frame
            .end()
            .next_multiple_of(ALIGNMENT_BYTES / self.dtype.bytes() as usize)
    }

    fn stride_bytes(&self) -> usize {
        self.stride().saturating_mul(self.dtype.bytes() as usize)
    }

    fn len(&self) -> usize {
        self.stride().saturating_mul(self.count)
    }

    fn nth(&self, copy: usize) -> Frame {
        Frame {
            start: copy * self.stride(),
            ..self.frame
        }
    }

    fn byte_range(&self, copy: usize) -> Range<usize> {
        copy * self.stride_bytes()..(copy + 1) * self.stride_bytes()
    }

    fn generate(&self, first_seed: u64) -> Result<HostMemory> {
        let mut memory = HostMemory::poisoned(self.dtype, self.len())?;
        for (copy, seed) in (0..self.count).zip(first_seed..) {
            memory.fill(self.nth(copy), Distribution::Normal, seed);
        }
        Ok(memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(shape: &str) -> [Copies; 3] {
        Copies::plan(
            Signature::of(&"precision: bf16".parse().unwrap()),
            shape.parse().unwrap(),
        )
    }

    #[test]
    fn inputs_rotate_through_200_mb_and_outputs_stay_bounded() {
        for (shape, counts) in [
            ("4096x4096x4096", [3, 3, 3]),
            ("16384x16384x16384", [2, 2, 2]),
            ("16x4096x4096", [6, 6, 6]),
            ("32769x65536x16", [64, 64, 2]),
            ("1x8x8", [4096, 4096, 4096]),
        ] {
            assert_eq!(plan(shape).map(|copies| copies.count), counts, "{shape}");
        }
    }

    #[test]
    fn odd_sizes_keep_their_odd_pitches() {
        let pitches = plan("33x41x77").map(|copies| copies.frame.pitch);
        assert_eq!(pitches, [77, 77, 41]);
    }

    #[test]
    fn every_copy_is_aligned_and_apart_from_the_next() {
        for copies in plan("33x40x77") {
            assert_eq!(copies.byte_range(1).start % ALIGNMENT_BYTES, 0);
            assert_eq!(copies.byte_range(1).start, copies.nth(1).start * 2);
            assert!(copies.nth(0).end() <= copies.nth(1).start);
            assert!(copies.nth(copies.count - 1).end() <= copies.len());
        }
    }
}
