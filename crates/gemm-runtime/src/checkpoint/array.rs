//! A tensor as an argument: its values in the type, size and order that a kernel takes.

use std::sync::Arc;

use bytemuck::Pod;
use gemm_dsl::DType;

use super::any_buffer::{AnyBuffer, host_zeros};
use super::error::Result;
use super::fields::{Fields, TILE_ROWS, Words, ZeroPoints};
use super::files::tensor::Tensor;
use super::joins::assembly::Assembly;
use super::parallel::for_each_chunk;
use super::stack::Stack;
use crate::Device;
use crate::quantise::host::unswizzle;

/// The side of the squares by which a matrix is transposed, so that both copies stay in the cache.
const TILE: usize = 64;
/// The elements that a thread takes at a time, where each stands alone.
const CHUNK: usize = 1 << 16;
/// A block of GGUF's MXFP4 is a scale, and then this many bytes of codes.
const MX_BYTES: usize = 16;

/// A matrix for each batch, and where its values are in the file.
#[derive(Clone)]
pub struct Array<'a> {
    /// Where it is in the files.
    pub stack: Stack<'a>,
    /// The type of its values. On the device, bytes hold those that no Rust type does.
    pub dtype: DType,
    /// The rows, and the values in each.
    pub size: [u32; 2],
    pub(super) order: Order,
    /// The arrays that it is made of, if it belongs to a layer that was joined or cut.
    pub(super) assembly: Option<Arc<Assembly<'a>>>,
}

/// How a file's values differ from the rows that are uploaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Rows,
    /// A byte holds its first value in the high nibble.
    HighNibbleFirst,
    Swizzled,
    /// Stored by rows or by columns, each value standing for `repeat` rows and columns.
    Grid {
        is_transposed: bool,
        repeat: [u32; 2],
    },
    /// Integer codes. Flipping the top bit of each gives it a sign, or takes that away.
    Codes {
        fields: Fields,
        flips: bool,
    },
    /// Zero points, each standing for `repeat` groups.
    Zeros {
        fields: Fields,
        zeros: ZeroPoints,
        repeat: u32,
    },
    /// The group of each k. Each group of `depth` becomes `repeat` smaller ones.
    Groups {
        depth: usize,
        repeat: u32,
    },
    /// The codes in the blocks of GGUF's MXFP4.
    BlockCodes,
    /// Their scales.
    BlockScales,
}

impl Order {
    pub fn grid(is_transposed: bool, repeat: [u32; 2]) -> Self {
        match (is_transposed, repeat) {
            (false, [1, 1]) => Self::Rows,
            _ => Self::Grid {
                is_transposed,
                repeat,
            },
        }
    }
}

impl<'a> Array<'a> {
    /// For values that are stored row by row, as `dtype` or as floats that it can hold.
    pub fn new(stack: Stack<'a>, dtype: DType, size: [u32; 2]) -> Self {
        Self {
            stack,
            dtype,
            size,
            order: Order::Rows,
            assembly: None,
        }
    }

    pub(super) fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// The same, in another float type that holds its values.
    #[must_use]
    pub fn read_as(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The batches, and the rows and elements of each. An element may hold two values, or be a byte
    /// of a block.
    pub fn shape(&self) -> [usize; 3] {
        let [rows, cols] = self.size;
        let [values, bytes] = self.dtype.run();
        let elements = (cols / values) as usize * (bytes / self.dtype.bytes()) as usize;
        [self.stack.batches as usize, rows as usize, elements]
    }

    /// Reads it, and copies it to a device.
    pub fn upload(&self, device: &Device) -> Result<AnyBuffer> {
        AnyBuffer::new(device, self.dtype.held_as(), self.shape(), |bytes| {
            self.read(bytes)
        })
    }

    /// Reads it to the host. `T` must be the type of its elements.
    pub fn values<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values = host_zeros(self.shape().into_iter().fold(1, usize::saturating_mul))?;
        self.read(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Fills `bytes`, which are as many as its elements take, and aligned for them.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        if let Some(assembly) = &self.assembly {
            let len = bytes.len() / self.stack.batches.max(1) as usize;
            let mut batches = bytes.chunks_mut(len.max(1)).enumerate();
            return batches.try_for_each(|(index, out)| assembly.read(index, self.dtype, out));
        }
        let cols = self.shape()[2];
        match (self.order, self.dtype.bytes()) {
            (Order::Codes { fields, flips }, _) => {
                self.for_each_batch(bytes, |tensor, out| read_codes(tensor, fields, flips, out))
            }
            (
                Order::Zeros {
                    fields,
                    zeros,
                    repeat,
                },
                _,
            ) => self.for_each_batch(bytes, |tensor, out: &mut [u8]| {
                let stored = tensor.raw()?;
                for_each_chunk(out, TILE_ROWS * cols, |start, lines| {
                    for (row, line) in (start / cols..).zip(lines.chunks_mut(cols)) {
                        for (group, run) in line.chunks_mut(repeat as usize).enumerate() {
                            run.fill(fields.zero(&stored, zeros, row, group));
                        }
                    }
                    Ok(())
                })
            }),
            (Order::Groups { depth, repeat }, _) => self.for_each_batch(bytes, |tensor, out| {
                read_groups(tensor, depth, repeat as usize, out)
            }),
            (Order::BlockCodes, _) => self.split_blocks(bytes, block_codes),
            (Order::BlockScales, _) => self.split_blocks(bytes, |block| block[0]),
            (Order::Rows, _) => self.stack.read_as(self.dtype, bytes),
            (Order::HighNibbleFirst, _) => {
                self.stack.read_as(self.dtype, bytes)?;
                bytes.iter_mut().for_each(|it| *it = it.rotate_left(4));
                Ok(())
            }
            (Order::Swizzled, _) => self.rearrange(bytes, |grid, stored, scales: &mut [u8]| {
                scales.copy_from_slice(&unswizzle(grid, stored)?);
                Ok(())
            }),
            (
                Order::Grid {
                    is_transposed,
                    repeat,
                },
                size,
            ) => match size {
                1 => self.rearrange(bytes, gather::<u8>(is_transposed, repeat)),
                2 => self.rearrange(bytes, gather::<u16>(is_transposed, repeat)),
                4 => self.rearrange(bytes, gather::<u32>(is_transposed, repeat)),
                _ => self.rearrange(bytes, gather::<u64>(is_transposed, repeat)),
            },
        }
    }

    /// Reads one batch at a time, and has `place` put its stored elements in order.
    fn rearrange<T: Pod>(
        &self,
        bytes: &mut [u8],
        place: impl Fn([usize; 2], &[T], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let [_, rows, cols] = self.shape();
        self.for_each_batch(bytes, |tensor, batch| {
            let mut stored = host_zeros::<T>(tensor.count())?;
            tensor.read_as(self.dtype, bytemuck::cast_slice_mut(&mut stored))?;
            place([rows, cols], &stored, batch)
        })
    }

    /// Takes one part of each block of GGUF's MXFP4.
    fn split_blocks<T: Pod + Send>(
        &self,
        bytes: &mut [u8],
        part: impl Fn(&[u8; 1 + MX_BYTES]) -> T + Sync,
    ) -> Result<()> {
        self.for_each_batch(bytes, |tensor, out: &mut [T]| {
            for_each_chunk(out, CHUNK / 4, |start, out| {
                let mut blocks = vec![[0; _]; out.len()];
                tensor.read_raw(start * (1 + MX_BYTES), blocks.as_flattened_mut())?;
                (out.iter_mut().zip(&blocks)).for_each(|(it, block)| *it = part(block));
                Ok(())
            })
        })
    }

    fn for_each_batch<T: Pod>(
        &self,
        bytes: &mut [u8],
        read: impl Fn(Tensor<'_>, &mut [T]) -> Result<()>,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let batches = bytes.chunks_mut(bytes.len() / self.stack.batches as usize);
        (batches.enumerate()).try_for_each(|(index, batch)| {
            read(self.stack.batch(index), bytemuck::cast_slice_mut(batch))
        })
    }
}

/// Byte j of a block's codes holds weights j and j + 16.
fn block_codes([_, codes @ ..]: &[u8; 1 + MX_BYTES]) -> [[u8; MX_BYTES / 2]; 2] {
    let pairs: [u16; MX_BYTES / 2] = bytemuck::cast(*codes);
    [0, 4].map(|shift| pairs.map(|pair| (pair >> shift & 0x0f | pair >> shift >> 4 & 0xf0) as u8))
}

fn read_codes(tensor: Tensor<'_>, fields: Fields, flips: bool, out: &mut [u8]) -> Result<()> {
    let flip = if flips {
        fields.middle(ZeroPoints::Exact)
    } else {
        0
    };
    let row_bytes = out.len() / fields.size[0];
    if fields.words == Words::Bytes || fields.words == Words::Rows && row_bytes.is_multiple_of(4) {
        tensor.read_raw(0, out)?;
        return for_each_chunk(out, CHUNK, |_, bytes| {
            bytes.iter_mut().for_each(|it| *it ^= flip as u8);
            Ok(())
        });
    }
    let stored = tensor.raw()?;
    for_each_chunk(out, TILE_ROWS * row_bytes, |start, rows| {
        fields.codes(&stored, flip, start / row_bytes, rows);
        Ok(())
    })
}

fn read_groups(tensor: Tensor<'_>, depth: usize, repeat: usize, out: &mut [i32]) -> Result<()> {
    let (mut stored, k) = (tensor.integers()?.unwrap_or_default(), out.len());
    // compressed-tensors leaves them so where nothing was reordered.
    if stored.iter().all(|&it| it == -1) {
        stored = (0..k).map(|index| (index / depth) as i64).collect();
    }
    let mut counts = vec![0; k.div_ceil(depth)];
    for (slot, group) in out.iter_mut().zip(stored) {
        let last = counts.len() - 1;
        let Some(group) = usize::try_from(group).ok().filter(|&it| it <= last) else {
            return Err(tensor.fault(format_args!(
                "has the group {group}, and the scales are for 0 to {last}"
            )));
        };
        let members = depth.min(k - group * depth);
        if counts[group] == members {
            return Err(tensor.fault(format_args!("has over {members} values in group {group}")));
        }
        *slot = (group * repeat + counts[group] * repeat / depth) as i32;
        counts[group] += 1;
    }
    Ok(())
}

fn gather<T: Pod + Send + Sync>(
    is_transposed: bool,
    repeat: [u32; 2],
) -> impl Fn([usize; 2], &[T], &mut [T]) -> Result<()> {
    let [down, across] = repeat.map(|it| it as usize);
    move |[rows, cols], stored, out| {
        let strides = match is_transposed {
            true => [1, rows.div_ceil(down)],
            false => [cols.div_ceil(across), 1],
        };
        let offsets = Vec::from_iter((0..cols).map(|col| col / across * strides[1]));
        for_each_chunk(out, TILE * cols, |first, lines| {
            for (tile, offsets) in offsets.chunks(TILE).enumerate() {
                for (row, line) in lines.chunks_mut(cols).enumerate() {
                    let start = (first / cols + row) / down * strides[0];
                    for (element, offset) in line[tile * TILE..].iter_mut().zip(offsets) {
                        *element = stored[start + offset];
                    }
                }
            }
            Ok(())
        })
    }
}
