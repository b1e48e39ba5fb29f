//! Parts of a layer, for tensor parallelism.

use std::ops::Range;
use std::slice;

use gemm_dsl::Scale;

use super::recipes;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::layer::Layer;

/// The most numbers of ranks that an error suggests.
const SUGGESTED: usize = 12;

/// An index of a layer's size.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Axis {
    N,
    K,
}

impl Layer<'_> {
    /// These outputs, as a layer. Scales that cannot stay as they are take a finer recipe, which is exact.
    pub fn slice_n(&self, outputs: Range<usize>) -> Result<Self> {
        self.slice(Axis::N, outputs)
    }

    /// These inputs, as a layer whose outputs are partial sums. So that the bias is added once, only a
    /// slice that starts at 0 keeps it, and the others have zeros.
    ///
    /// A cut through a group takes smaller groups, which is exact. Where no recipe allows the cut, the
    /// error says which would work. A layer in act-order cannot be cut along K.
    pub fn slice_k(&self, inputs: Range<usize>) -> Result<Self> {
        self.slice(Axis::K, inputs)
    }

    /// The [slice of outputs](Self::slice_n) of one of `world` ranks, which count from 0. All have
    /// the same size and the same declaration.
    pub fn shard_n(&self, rank: usize, world: usize) -> Result<Self> {
        self.shard(Axis::N, rank, world)
    }

    /// As [`shard_n`](Self::shard_n), for a [slice of inputs](Self::slice_k).
    pub fn shard_k(&self, rank: usize, world: usize) -> Result<Self> {
        self.shard(Axis::K, rank, world)
    }

    fn slice(&self, axis: Axis, range: Range<usize>) -> Result<Self> {
        let (len, [stored, step]) = (self.len(axis), self.steps(axis));
        let problem = if range.is_empty() || range.end > len {
            format!("a slice must be within 0..{len}, and not empty")
        } else if !range.start.is_multiple_of(step) {
            let below = range.start / step * step;
            format!("a slice must start at a multiple of {step}, such as {below}")
        } else if range.end != len && !range.end.is_multiple_of(stored) {
            let above = range.end.next_multiple_of(stored).min(len);
            format!("a slice must end at a multiple of {stored}, such as {above}")
        } else {
            return self.cut(axis, range.clone(), range.start);
        };
        Err(self.shard_error(axis, format!("at {range:?}: {problem}")))
    }

    fn shard(&self, axis: Axis, rank: usize, world: usize) -> Result<Self> {
        let (len, [_, step]) = (self.len(axis), self.steps(axis));
        let fits = |world: &usize| {
            *world == 1 || len > 0 && len.is_multiple_of(world.saturating_mul(step))
        };
        let problem = if rank >= world {
            format!("ranks count from 0, so there is no rank {rank}")
        } else if !fits(&world) {
            let worlds = (1..=(len / step).max(1)).filter(fits).take(SUGGESTED);
            let worlds = Vec::from_iter(worlds.map(|it| it.to_string())).join(", ");
            let each = match step {
                1 => String::new(),
                _ => format!(", each a multiple of {step}"),
            };
            format!(
                "{len} must divide into equal shards{each}. Use one of {worlds} ranks, or slices of \
                 unequal sizes"
            )
        } else {
            let width = len / world;
            return self.cut(axis, rank * width..(rank + 1) * width, width);
        };
        Err(self.shard_error(axis, format!("for {world} ranks: {problem}")))
    }

    fn len(&self, axis: Axis) -> usize {
        self.parts.size[axis as usize] as usize
    }

    /// What both ends of a slice must be multiples of, and what its start must be, for its scales.
    fn steps(&self, axis: Axis) -> [usize; 2] {
        let stored = match axis {
            Axis::N => self.pairs.step(),
            Axis::K => self.parts.elements.dtype.run()[0],
        };
        let finest = self.recipes().map(|it| side(it, axis)).min();
        // Both are powers of two.
        [stored as usize, finest.unwrap_or(1).max(stored as usize)]
    }

    fn recipes(&self) -> impl Iterator<Item = Scale> {
        recipes::common(slice::from_ref(&self.parts)).into_iter()
    }

    /// In the coarsest recipe whose blocks divide `alignment`, which divides the start of the range.
    fn cut(&self, axis: Axis, range: Range<usize>, alignment: usize) -> Result<Self> {
        if range.len() == self.len(axis) {
            return Ok(self.in_default_layout());
        }
        let is_whole = |it: &Scale| alignment.is_multiple_of(side(*it, axis));
        let scale = self.recipes().find(is_whole).expect("the finest one fits");
        let (mut start, mut size) = ([0, 0], self.parts.size);
        (start[axis as usize], size[axis as usize]) = (range.start as u32, range.len() as u32);
        let whole = self.parts.clone().in_default_layout();
        let mut parts = recipes::window(whole, start, size, scale);
        let bias = parts.bias.take();
        let (name, pairs) = match axis {
            Axis::N => {
                parts.bias = bias.map(|it| it.window([0, start[0]], [1, size[0]], [1, 1]));
                let pairs = self.pairs.sliced(&range);
                (format!("{}[{range:?}, ..]", self.name), pairs)
            }
            Axis::K if self.act_order()?.is_some() => {
                let problem = "at all: it is in act-order, which scatters each group over the whole of K. \
                               Shard it along N";
                return Err(self.shard_error(axis, problem.to_owned()));
            }
            Axis::K => {
                parts.g_idx = None;
                parts.bias = bias.map(|it| if start[1] == 0 { it } else { it.zeros(it.size) });
                (format!("{}[.., {range:?}]", self.name), self.pairs)
            }
        };
        Ok(Self::new(&name, parts, pairs))
    }

    fn shard_error(&self, axis: Axis, problem: String) -> CheckpointError {
        let (layer, problem) = (self.to_string(), format!("along {axis:?} {problem}"));
        CheckpointError::Shard { layer, problem }
    }
}

/// A scale for the whole side can be cut anywhere.
fn side(scale: Scale, axis: Axis) -> usize {
    recipes::block(scale)[axis as usize].unwrap_or(1) as usize
}
