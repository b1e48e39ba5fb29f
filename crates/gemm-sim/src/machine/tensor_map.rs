//! The rules for a tensor map, and the geometry of its boxes.

use std::ops::Range;

use super::shared::{UNIT, swizzle};
use crate::TensorMap;

const MAX_RANK: usize = 5;
const MAX_BOX_DIM: u32 = 256;
const MAX_DIM: u64 = 1 << 32;
const STRIDE_LIMIT: u64 = 1 << 40;

impl TensorMap {
    /// Applies the rules of `cuTensorMapEncodeTiled`.
    pub(super) fn validate(&self) -> Result<(), String> {
        let Self {
            address,
            element_bytes,
            dims,
            strides,
            box_dims,
            swizzle_bytes,
            rounds_to_tf32,
        } = self;
        let rank = dims.len();
        let rule = |holds: bool, rule: std::fmt::Arguments| {
            holds.then_some(()).ok_or_else(|| rule.to_string())
        };
        rule(
            (1..=MAX_RANK).contains(&rank) && box_dims.len() == rank && strides.len() + 1 == rank,
            format_args!(
                "dims {dims:?}, strides {strides:?} and box {box_dims:?} must share a rank of 1 to {MAX_RANK}"
            ),
        )?;
        rule(
            [1, 2, 4, 8].contains(element_bytes),
            format_args!("an element has {element_bytes} bytes, and must have 1, 2, 4 or 8"),
        )?;
        rule(
            !rounds_to_tf32 || *element_bytes == 4,
            format_args!("an element has {element_bytes} bytes, and must have 4 to round to tf32"),
        )?;
        rule(
            address.is_multiple_of(16),
            format_args!("the address {address:#x} must be a multiple of 16"),
        )?;
        rule(
            dims.iter().all(|dim| (1..=MAX_DIM).contains(dim)),
            format_args!("each of the dims {dims:?} must be from 1 to 2^32"),
        )?;
        rule(
            strides
                .iter()
                .all(|&stride| stride.is_multiple_of(16) && stride < STRIDE_LIMIT),
            format_args!("each of the strides {strides:?} must be a multiple of 16 below 2^40"),
        )?;
        rule(
            box_dims.iter().all(|dim| (1..=MAX_BOX_DIM).contains(dim)),
            format_args!("each side of the box {box_dims:?} must be from 1 to {MAX_BOX_DIM}"),
        )?;
        let row_bytes = self.box_row_bytes();
        rule(
            row_bytes.is_multiple_of(UNIT),
            format_args!("a row of the box has {row_bytes} bytes, and must have a multiple of 16"),
        )?;
        rule(
            [0, 32, 64, 128].contains(swizzle_bytes),
            format_args!("the swizzle is {swizzle_bytes} bytes, and must be 0, 32, 64 or 128"),
        )?;
        // The driver also takes rows narrower than the swizzle, whose layout is not modelled.
        rule(
            *swizzle_bytes == 0 || row_bytes == *swizzle_bytes as usize,
            format_args!(
                "a row of the box has {row_bytes} bytes, and must fill the swizzle of {swizzle_bytes}"
            ),
        )
    }

    pub(super) fn box_row_bytes(&self) -> usize {
        (self.box_dims[0] * self.element_bytes) as usize
    }

    pub(super) fn box_bytes(&self) -> u64 {
        self.box_dims
            .iter()
            .map(|&dim| u64::from(dim))
            .product::<u64>()
            * u64::from(self.element_bytes)
    }
}

/// The coordinates at which a box starts, innermost first.
pub(super) type Origin = [i64; MAX_RANK];

/// What a bulk copy moves, in global memory.
#[derive(Clone, Copy)]
pub(super) enum Extent<'a> {
    Box(&'a TensorMap, Origin),
    Run { address: u64, bytes: usize },
}

/// That, and its place in a CTA's shared memory, where it is known to fit.
#[derive(Clone, Copy)]
pub(super) struct PlacedBox<'a> {
    pub extent: Extent<'a>,
    pub shared: u32,
}

/// The part of a row of a box that lies inside the tensor.
pub(super) struct Run {
    pub global: u64,
    /// Its bytes in the box, before the swizzle.
    pub bytes: Range<usize>,
}

impl PlacedBox<'_> {
    pub fn bytes(&self) -> usize {
        match self.extent {
            Extent::Box(map, _) => map.box_bytes().min(i32::MAX as u64) as usize,
            Extent::Run { bytes, .. } => bytes,
        }
    }

    pub fn map(&self) -> Option<&TensorMap> {
        match self.extent {
            Extent::Box(map, _) => Some(map),
            Extent::Run { .. } => None,
        }
    }

    /// The shared address of each unit of the box, in order.
    pub fn units(&self) -> impl Iterator<Item = u32> + Clone + use<> {
        let swizzle_bytes = self.map().map_or(0, |map| map.swizzle_bytes);
        let addresses = (self.shared..self.shared + self.bytes() as u32).step_by(UNIT);
        addresses.map(move |address| swizzle(address, swizzle_bytes))
    }

    /// The runs inside the tensor, with the length of its rows rounded up to `granule` bytes.
    pub fn runs(&self, granule: usize) -> Vec<Run> {
        let (map, origin) = match self.extent {
            Extent::Box(map, origin) => (map, origin),
            Extent::Run { address, bytes } => {
                return vec![Run {
                    global: address,
                    bytes: 0..bytes,
                }];
            }
        };
        let (row_bytes, element_bytes) = (map.box_row_bytes(), u64::from(map.element_bytes));
        let tensor_row_bytes =
            (map.dims[0] * element_bytes).next_multiple_of(granule as u64) as i64;
        let start = origin[0] * element_bytes as i64;
        let inside = start.max(0)..(start + row_bytes as i64).min(tensor_row_bytes);
        let rows = if inside.is_empty() {
            0
        } else {
            self.bytes() / row_bytes
        };
        let of_row = |row: usize| {
            let (mut global, mut rest) = (map.address.wrapping_add(inside.start as u64), row);
            for (axis, first) in origin.iter().enumerate().take(map.dims.len()).skip(1) {
                let side = map.box_dims[axis] as usize;
                let index = u64::try_from(first + (rest % side) as i64).ok();
                let index = index.filter(|&index| index < map.dims[axis])?;
                global = global.wrapping_add(index.wrapping_mul(map.strides[axis - 1]));
                rest /= side;
            }
            let in_box = |byte: i64| row * row_bytes + (byte - start) as usize;
            Some(Run {
                global,
                bytes: in_box(inside.start)..in_box(inside.end),
            })
        };
        (0..rows).filter_map(of_row).collect()
    }
}
