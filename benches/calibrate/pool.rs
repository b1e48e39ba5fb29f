//! Memory for operands and scales. Each launch takes the next part of a long pool, so that
//! none finds its inputs in L2.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gemm_check::{
    Batches, Case, DeviceMemory, Frame, Grid, HostMemory, InputScales, Inputs, Order,
    ScalePlacement, uneven_ends,
};
use gemm_dsl::{
    Batch, DType, Major, OperandFormat, PackedFormat, Scale, ScaleLayout, Shape, Side, Size,
};
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_runtime::{Args, Buffer, Device, Kernel, PackArgs, Packed, Spec};

use crate::epilogue::EpiloguePools;

/// Room for 32 experts of 4096 by 7168.
pub const POOL_ELEMENTS: usize = 1 << 30;
pub const POOL_SCALES: usize = 1 << 26;
/// A pool repeats the elements or scales of a square operand with this side.
pub const SAMPLE_SIDE: u32 = 4096;
/// Each part of a pool starts at a multiple of this many elements.
const ALIGNMENT: usize = 512;

/// Packed weights are one allocation each, so copies of them take turns: this many bytes, or this many.
const PACKED_BYTES: usize = 600 << 20;
const MOST_PACKED: usize = 256;

/// The pools that have been needed so far.
pub struct Pools {
    device: Device,
    inputs: HashMap<(DType, Scale), InputPools>,
    epilogue: EpiloguePools,
    /// By M and the number of experts.
    group_ends: HashMap<(u32, u32), Buffer<i32>>,
    /// Those of the last launch that took any.
    packed: Option<PackedCopies>,
}

struct PackedCopies {
    /// Their form, with their batches, N and K.
    key: (PackedFormat, [u32; 3]),
    copies: Vec<Packed>,
    turn: usize,
}

/// Quantised N(0,1) values: the power that a kernel draws, and so its clock, depends on the data.
struct InputPools {
    elements: Pool,
    scales: Option<Pool>,
    /// They lie as the scales do.
    zero_points: Option<Pool>,
    global_scale: Option<(DeviceMemory, Grid)>,
}

pub struct Pool {
    pub memory: DeviceMemory,
    len: usize,
    cursor: usize,
}

impl Pools {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            inputs: HashMap::new(),
            epilogue: EpiloguePools::default(),
            group_ends: HashMap::new(),
            packed: None,
        }
    }

    /// Dense matrices, and scales in PyTorch's layouts. This allocates if a pool is new.
    pub fn next_args<'a>(&'a mut self, kernel: &'a Kernel, size: Size) -> Result<Args<'a>> {
        let spec = kernel.spec();
        let (declared, Size { shape, batches }) = (spec.declared(), size);
        let (a_frame, a_grid) = self.next_input(spec, Side::A, size)?;
        let stored_b = match kernel.plan().packed_format() {
            Some(format) => self.next_packed(kernel, format, size).map(|()| None)?,
            None => Some(self.next_input(spec, Side::B, size)?),
        };
        let [a, b] = Side::BOTH.map(|side| &self.inputs[&kind(declared.operand(side))]);
        let (b_view, b_grid) = match stored_b {
            Some((frame, grid)) => (b.elements.memory.view(frame.t())?, grid),
            None => {
                let packed = self.packed.as_ref().context("nothing was packed")?;
                (packed.copies[packed.turn].view().into(), None)
            }
        };
        let operands = [a.elements.memory.view(a_frame)?, b_view];
        let mut args = self
            .epilogue
            .next_args(&self.device, spec, size, operands)?;
        if let Some((pool, grid)) = a.scales.as_ref().zip(a_grid) {
            args = args.scale_a(pool.memory.scales(grid)?);
        }
        if let Some((pool, grid)) = b.scales.as_ref().zip(b_grid) {
            args = args.scale_b(pool.memory.scales(grid)?);
        }
        if let Some((memory, grid)) = &a.global_scale {
            args = args.global_scale_a(memory.scales(*grid)?);
        }
        if let Some((memory, grid)) = b_grid.and(b.global_scale.as_ref()) {
            args = args.global_scale_b(memory.scales(*grid)?);
        }
        if declared.batch == Batch::Grouped {
            let ends = match self.group_ends.entry((shape.m, batches)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let ends = uneven_ends(shape.m, batches as usize, 0);
                    entry.insert(Buffer::from_slice(&self.device, 1, ends.len(), &ends)?)
                }
            };
            args = args.group_ends(ends.group_ends());
        }
        Ok(args)
    }

    /// Turns to the next copy of the packed weights, or makes the copies if the last were of others.
    fn next_packed(&mut self, kernel: &Kernel, format: PackedFormat, size: Size) -> Result<()> {
        let key = (format, [size.batches, size.shape.n, size.shape.k]);
        if let Some(packed) = self.packed.as_mut().filter(|it| it.key == key) {
            packed.turn = (packed.turn + 1) % packed.copies.len();
            return Ok(());
        }
        self.packed = None;
        let (frame, grid) = self.next_input(kernel.spec(), Side::B, size)?;
        let pools = &self.inputs[&kind(kernel.spec().declared().operand(Side::B))];
        // GGUF's blocks count from the start of the pool.
        let mut args = PackArgs::new(pools.elements.memory.view(Frame { start: 0, ..frame })?);
        if let Some((pool, grid)) = pools.scales.as_ref().zip(grid) {
            args = args.scale_b(pool.memory.scales(grid)?);
        }
        if let Some((pool, grid)) = pools.zero_points.as_ref().zip(grid) {
            args = args.zero_b(pool.memory.scales(grid)?);
        }
        if let Some((memory, grid)) = &pools.global_scale {
            args = args.global_scale_b(memory.scales(*grid)?);
        }
        let mut copies = vec![kernel.pack(&self.device, args)?];
        for _ in 1..PACKED_BYTES.div_ceil(copies[0].bytes()).min(MOST_PACKED) {
            copies.push(kernel.pack(&self.device, args)?);
        }
        let turn = 0;
        self.packed = Some(PackedCopies { key, copies, turn });
        Ok(())
    }

    /// The places of an operand, as M or N by K, and of its scales.
    fn next_input(&mut self, spec: &Spec, side: Side, size: Size) -> Result<(Frame, Option<Grid>)> {
        let (shape, count) = (size.shape, matrices(spec, side, size));
        let (operand, rows) = (spec.declared().operand(side), side.rows(shape));
        let pools = match self.inputs.entry(kind(operand)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(InputPools::new(&self.device, spec, side)?),
        };
        let frame = pools
            .elements
            .place(dense_frame(operand, rows, shape.k)?, count);
        let grid = pools.scales.as_mut().map(|pool| {
            let grid = pytorch_grid(operand, rows, shape.k);
            let (start, batches) = pool.take(grid.end(), count);
            Grid {
                start,
                batches,
                ..grid
            }
        });
        Ok((frame, grid))
    }
}

impl InputPools {
    fn new(device: &Device, spec: &Spec, side: Side) -> Result<Self> {
        let [m, n] = side.of([[SAMPLE_SIDE, 2], [2, SAMPLE_SIDE]]);
        let inputs = Inputs::of(
            spec,
            &Case::new(Shape {
                m,
                n,
                k: SAMPLE_SIDE,
            }),
        )?;
        let sample = side.of([&inputs.a, &inputs.b]);
        let pool = |InputScales { memory, grid }: &InputScales| {
            Pool::repeating(device, memory, grid.start..grid.end(), POOL_SCALES)
        };
        let global_scale = sample
            .global_scale
            .as_ref()
            .map(|&InputScales { ref memory, grid }| {
                (memory.upload(device)).map(|memory| (memory, grid))
            });
        let elements = sample.frame.start..sample.frame.end();
        Ok(Self {
            elements: Pool::repeating(device, &sample.memory, elements, POOL_ELEMENTS)?,
            scales: sample.scales.as_ref().map(pool).transpose()?,
            zero_points: sample.zero_points.as_ref().map(pool).transpose()?,
            global_scale: global_scale.transpose()?,
        })
    }
}

impl Pool {
    pub fn new(memory: DeviceMemory, len: usize) -> Self {
        Self {
            memory,
            len,
            cursor: 0,
        }
    }

    pub fn repeating(
        device: &Device,
        sample: &HostMemory,
        part: Range<usize>,
        len: usize,
    ) -> Result<Self> {
        let (dtype, size) = (sample.dtype(), sample.dtype().bytes() as usize);
        let part = &sample.bytes()[part.start * size..part.end * size];
        let bytes = repeat(device, part, len * size)?;
        let memory = DeviceMemory { dtype, bytes };
        Ok(Self::new(memory, len))
    }

    pub fn place(&mut self, frame: Frame, count: usize) -> Frame {
        let (start, batches) = self.take(frame.end(), count);
        Frame {
            start,
            batches,
            ..frame
        }
    }

    /// The start of the next `count` runs of `stride` elements.
    fn take(&mut self, stride: usize, count: usize) -> (usize, Batches) {
        let len = stride.saturating_mul(count).min(self.len);
        let start = if self.cursor + len > self.len {
            0
        } else {
            self.cursor
        };
        self.cursor = (start + len).next_multiple_of(ALIGNMENT);
        (start, Batches { count, stride })
    }
}

/// How many matrices an argument has, if it goes with the rows of this side.
fn matrices(spec: &Spec, side: Side, size: Size) -> usize {
    match (spec.declared().batch, side) {
        (Batch::Grouped, Side::A) => 1,
        _ => size.batches as usize,
    }
}

/// Operands of one kind can share their pools.
fn kind(operand: OperandFormat) -> (DType, Scale) {
    (operand.dtype, operand.scale)
}

fn dense_frame(operand: OperandFormat, rows: u32, k: u32) -> Result<Frame> {
    let [lines, values] = if operand.is_mn_major {
        [k, rows]
    } else {
        [rows, k]
    };
    let [run, bytes] = operand.dtype.run();
    ensure!(
        values.is_multiple_of(run),
        "{values} {} values do not fill whole bytes or blocks",
        operand.dtype
    );
    let elements = values / run * (bytes / operand.dtype.bytes());
    let stored = Frame::dense(lines as usize, elements as usize, Major::Row);
    Ok(if operand.is_mn_major {
        stored.t()
    } else {
        stored
    })
}

fn pytorch_grid(operand: OperandFormat, rows: u32, k: u32) -> Grid {
    let [rows, cols] = operand.scale.grid(rows, k).map(|count| count as usize);
    let ScalePlacement { major, padding, .. } = ScalePlacement::pytorch(operand.scale, k);
    let order = match (operand.scale_layout, major) {
        (ScaleLayout::Swizzled, _) => Order::Swizzled,
        (ScaleLayout::Strided, Major::Row) => Order::Strided([cols + padding, 1]),
        (ScaleLayout::Strided, Major::Col) => Order::Strided([1, rows + padding]),
    };
    Grid {
        rows,
        cols,
        start: 0,
        order,
        batches: Batches::ONE,
    }
}

/// Uploads `sample` once, and doubles it on the device until there are `len` bytes.
fn repeat(device: &Device, sample: &[u8], len: usize) -> Result<Buffer<u8>> {
    let stream = device.stream().context("no stream")?;
    let mut buffer = Buffer::zeros(device, 1, len)?;
    let mut all = buffer.cuda_slice_mut().context("not on a GPU")?;
    stream.memcpy_htod(sample, &mut all)?;
    let mut filled = sample.len();
    while filled < len {
        let count = filled.min(len - filled);
        let (done, mut rest) = all.split_at_mut(filled);
        stream.memcpy_dtod(&done.slice(..count), &mut rest)?;
        filled += count;
    }
    stream.synchronize()?;
    Ok(buffer)
}
