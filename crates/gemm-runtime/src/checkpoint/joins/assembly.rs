//! Arrays that are made of others as they are read.

use std::sync::Arc;

use gemm_dsl::DType;

use crate::checkpoint::any_buffer::host_zeros;
use crate::checkpoint::array::{Array, Order};
use crate::checkpoint::error::Result;
use crate::checkpoint::parallel::for_each_chunk;
use crate::checkpoint::stack::Stack;
use crate::{Element, bf16, f16};

/// The rows that a thread copies at a time.
const ROWS: usize = 64;

/// Where the values of such an array come from.
pub struct Assembly<'a> {
    sources: Vec<Array<'a>>,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    /// The value at `[row, col]` is the source's at `(start + [row, col]) / repeat`.
    Window {
        start: [u32; 2],
        repeat: [u32; 2],
        size: [u32; 2],
    },
    /// All the rows of each source, in turn.
    Stack,
    /// So many rows of each source, in turn, and then their next.
    Runs(u32),
    Zeros,
    /// The nearest value to each of the source's, which are floats that f32 holds.
    Round,
}

impl<'a> Array<'a> {
    /// Whether it is made of other arrays. Its `stack` is then only that of one of them.
    pub fn is_assembled(&self) -> bool {
        self.assembly.is_some()
    }

    /// Whether any of its values come from this tensor, or from experts of which that is the first.
    pub fn reads(&self, tensor: &str) -> bool {
        match &self.assembly {
            Some(assembly) => assembly.sources.iter().any(|it| it.reads(tensor)),
            None => self.stack.first.name == tensor,
        }
    }

    /// A row as a column, or the reverse. They have the same bytes.
    #[must_use]
    pub fn turned(mut self) -> Self {
        self.size.reverse();
        self
    }

    /// Part of it, after each value has been repeated down and across.
    pub(super) fn window(self, start: [u32; 2], size: [u32; 2], repeat: [u32; 2]) -> Self {
        if (start, size, repeat) == ([0, 0], self.size, [1, 1]) {
            return self;
        }
        let step = Step::Window {
            start,
            repeat,
            size,
        };
        Self::assembled(vec![self], step, size)
    }

    /// The rows of arrays of one type and width: one array after another, or in runs that alternate.
    pub(super) fn join(sources: Vec<Self>, run: Option<u32>) -> Self {
        let size = [
            sources.iter().map(|it| it.size[0]).sum(),
            sources[0].size[1],
        ];
        Self::assembled(sources, run.map_or(Step::Stack, Step::Runs), size)
    }

    /// Zeros of its type.
    pub(super) fn zeros(&self, size: [u32; 2]) -> Self {
        Self::assembled(vec![self.clone()], Step::Zeros, size)
    }

    /// The nearest values in f16, bf16 or f32.
    pub(in crate::checkpoint) fn rounded(self, dtype: DType) -> Self {
        let size = self.size;
        Self::assembled(vec![self], Step::Round, size).read_as(dtype)
    }

    /// One batch. If there is only one, it serves them all.
    pub(in crate::checkpoint) fn batch(&self, index: usize) -> Self {
        self.with_stacks(&|stack| stack.batch(index).into())
    }

    /// With other batches, in all that it is made of.
    pub(in crate::checkpoint) fn with_stacks(&self, of: &dyn Fn(&Stack<'a>) -> Stack<'a>) -> Self {
        let assembly = self.assembly.as_ref().map(|it| Assembly {
            sources: it.sources.iter().map(|it| it.with_stacks(of)).collect(),
            step: it.step,
        });
        Self {
            stack: of(&self.stack),
            assembly: assembly.map(Arc::new),
            ..*self
        }
    }

    fn assembled(sources: Vec<Self>, step: Step, size: [u32; 2]) -> Self {
        let batched = sources.iter().find(|it| it.stack.batches != 1);
        let Self { stack, dtype, .. } = batched.unwrap_or(&sources[0]);
        let mut array = Self::new(stack.clone(), *dtype, size);
        array.assembly = Some(Arc::new(Assembly { sources, step }));
        array
    }

    /// The bytes that so many values of a row take.
    fn bytes_of(&self, values: u32) -> usize {
        let [run, bytes] = self.dtype.run();
        (values / run) as usize * bytes as usize
    }

    /// Reads at least these rows of its only batch. Gives the first that it read, and their bytes
    /// in words, which are aligned for any type.
    fn read_rows(&self, [first, end]: [u32; 2]) -> Result<(usize, Vec<u64>)> {
        let (tensor, pitch) = (self.stack.first, self.bytes_of(self.size[1]));
        let is_plain = self.is_as_stored() && tensor.holds(self.dtype) && !tensor.divides();
        let [first, end] = if is_plain {
            [first, end]
        } else {
            [0, self.size[0]]
        };
        let len = (end - first) as usize * pitch;
        let mut words = host_zeros::<u64>(len.div_ceil(size_of::<u64>()))?;
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..len];
        match is_plain {
            true => tensor.read_raw(first as usize * pitch, bytes)?,
            false => self.read(bytes)?,
        }
        Ok((first as usize, words))
    }

    /// Whether its values are uploaded in the order of its file.
    pub(in crate::checkpoint) fn is_as_stored(&self) -> bool {
        self.order == Order::Rows && !self.is_assembled()
    }
}

impl Assembly<'_> {
    /// Fills `out`, which is not empty, with one batch.
    pub fn read(&self, batch: usize, dtype: DType, mut out: &mut [u8]) -> Result<()> {
        for (index, source) in self.sources.iter().enumerate() {
            let source = source.batch(batch).read_as(dtype);
            let pitch = source.bytes_of(source.size[1]);
            match self.step {
                Step::Window {
                    start,
                    repeat,
                    size,
                } => read_window(&source, start, size, repeat, out)?,
                Step::Stack => {
                    let (own, rest) = out.split_at_mut(source.size[0] as usize * pitch);
                    if !own.is_empty() {
                        source.read(own)?;
                    }
                    out = rest;
                }
                Step::Runs(rows) => {
                    let (_, words) = source.read_rows([0, source.size[0]])?;
                    let (stored, run) = (bytemuck::cast_slice(&words), rows as usize * pitch);
                    let count = self.sources.len();
                    for_each_chunk(out, run * count, |start, turn| {
                        turn[index * run..][..run].copy_from_slice(&stored[start / count..][..run]);
                        Ok(())
                    })?;
                }
                Step::Zeros => out.fill(0),
                Step::Round => match dtype {
                    DType::F16 => round(source, out, f16::from_f32, f16::to_f32)?,
                    DType::Bf16 => round(source, out, bf16::from_f32, bf16::to_f32)?,
                    _ => source.read(out)?,
                },
            }
        }
        Ok(())
    }
}

fn round<T: Element>(
    source: Array<'_>,
    out: &mut [u8],
    narrow: fn(f32) -> T,
    widen: fn(T) -> f32,
) -> Result<()> {
    let source = source.read_as(DType::F32);
    for (slot, value) in (bytemuck::cast_slice_mut(out).iter_mut()).zip(source.values::<f32>()?) {
        *slot = narrow(value);
        if value.is_finite() && !widen(*slot).is_finite() {
            let dtype = T::DTYPE;
            let fault = format_args!("has the value {value:e}, which is too large for {dtype}");
            return Err(source.stack.first.fault(fault));
        }
    }
    Ok(())
}

fn read_window(
    source: &Array<'_>,
    [top, left]: [u32; 2],
    [rows, cols]: [u32; 2],
    [down, across]: [u32; 2],
    out: &mut [u8],
) -> Result<()> {
    let (first, words) = source.read_rows([top / down, (top + rows - 1) / down + 1])?;
    let stored: &[u8] = bytemuck::cast_slice(&words);
    let [pitch, width] = [source.size[1], cols].map(|it| source.bytes_of(it));
    for_each_chunk(out, ROWS * width, |start, lines| {
        for (row, line) in (top as usize + start / width..).zip(lines.chunks_mut(width)) {
            let stored = &stored[(row / down as usize - first) * pitch..];
            let copy = |col, to: &mut [u8]| {
                to.copy_from_slice(&stored[source.bytes_of(col)..][..to.len()]);
            };
            match across {
                1 => copy(left, line),
                // Only scales and zero points repeat, and each of those is whole bytes.
                _ => ((left..).zip(line.chunks_mut(source.bytes_of(1))))
                    .for_each(|(col, value)| copy(col / across, value)),
            }
        }
        Ok(())
    })
}
