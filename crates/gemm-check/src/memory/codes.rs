//! The values of stored integer and GGUF weights.

use super::HostMemory;
use super::block::{Block, Group};
use super::frame::Frame;
use super::grid::Grid;

/// One matrix of such weights, decoded as it is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codes<'a> {
    pub block: &'static Block,
    pub bytes: &'a [u8],
    /// It counts bytes, and has a line for each of N.
    pub frame: Frame,
    pub scales: Option<(&'a HostMemory, Grid)>,
    pub zero_points: Option<(&'a HostMemory, Grid)>,
    /// The K that shares one of those, or a group of a block.
    pub depth: usize,
    /// The group of each k, under act-order.
    pub g_idx: Option<&'a [i32]>,
}

impl Codes<'_> {
    pub fn k(&self) -> usize {
        self.frame.line_len() / self.block.bytes * self.block.codes.len()
    }

    /// As [`read`](Self::read), for one weight.
    pub fn get(&self, index: usize, value: impl Fn(Group, i32) -> f64) -> f64 {
        let mut values = [0.0];
        self.read(index, &mut values, value);
        values[0]
    }

    /// Writes what `value` makes of each weight from `first` on, which counts row after row.
    pub fn read(&self, first: usize, values: &mut [f64], value: impl Fn(Group, i32) -> f64) {
        if values.is_empty() {
            return;
        }
        let (n, mut k) = (first / self.k(), first % self.k());
        let (row, end) = (&self.bytes[self.frame.line(n)], k + values.len());
        let mut values = values.iter_mut();
        while k < end {
            let (index, run) = match self.g_idx {
                Some(g_idx) => (g_idx[k] as usize, 1),
                None => (k / self.depth, (self.depth - k % self.depth).min(end - k)),
            };
            let (block, within) = self.block.locate(row, k);
            let of_block = self.block.group(block, within);
            let get = |(memory, grid): (&HostMemory, Grid)| {
                memory.get(grid.index(n.min(grid.rows - 1), index))
            };
            let group = Group {
                scale: self.scales.map_or(of_block.scale, get),
                zero: (self.zero_points).map_or(of_block.zero, |it| get(it) as i32),
                ..of_block
            };
            for (k, place) in (k..k + run).zip(&mut values) {
                let (block, within) = self.block.locate(row, k);
                *place = value(group, self.block.codes[within].read(block));
            }
            k += run;
        }
    }
}
