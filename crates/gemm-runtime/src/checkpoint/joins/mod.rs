//! Layers that are made of others: stacked, paired or sharded.

pub mod assembly;
pub mod pairs;
mod recipes;
mod shards;

use gemm_dsl::{DType, Scale, Shape, Spec};

use super::array::Array;
use super::error::{CheckpointError, Result};
use super::layer::Layer;
use super::recognise::parts::Parts;
use super::tools::LayerExt;
use pairs::Pairs;

impl<'a> Layer<'a> {
    /// One layer whose outputs are those of `layers`, one after another, as for q, k and v.
    ///
    /// Scales that cannot stay as they are take a finer recipe, which is exact. A part with no bias
    /// gets zeros if another has one. Parts that differ in type, K, experts, act-order, global
    /// scale or input scale are refused.
    pub fn stack(layers: &[Self]) -> Result<Self> {
        match layers {
            [] => Err(CheckpointError::Join {
                problem: "there are no layers to stack".to_owned(),
            }),
            [only] => Ok(only.in_default_layout()),
            [first, ..] => {
                let keeps_pairs = |it: &Self| {
                    it.pairs == first.pairs && it.parts.size[0].is_multiple_of(it.pairs.step())
                };
                let pairs = match first.pairs {
                    Pairs::At(_) if layers.iter().all(keeps_pairs) => first.pairs,
                    _ => Pairs::Apart,
                };
                let names = Vec::from_iter(layers.iter().map(|it| it.name.as_str()));
                let parts = join(layers, None)?;
                Ok(Self::new(&names.join(" + "), parts, pairs))
            }
        }
    }

    /// One layer for a gated epilogue whose `pair_distance` is `distance`: that many rows of `gate`,
    /// as many of `up`, and so on. A declaration that states none has a distance of 1.
    ///
    /// The two must have the same N, which is a multiple of `distance`. They are otherwise joined as
    /// by [`stack`](Self::stack), and at a distance of 128, `block_128x128` scales stay as they are.
    pub fn pair(gate: &Self, up: &Self, distance: u32) -> Result<Self> {
        if gate.n() != up.n() {
            return Err(difference(gate, up, "N, so their rows make no pairs"));
        }
        let fits = Spec::PAIR_DISTANCES.into_iter();
        let fits = Vec::from_iter(fits.filter(|&it| gate.parts.size[0].is_multiple_of(it)));
        if !fits.contains(&distance) {
            let problem = format!(
                "the layers {gate} and {up} cannot be paired at a distance of {distance}: for their \
                 N, `pair_distance` may be one of {fits:?}"
            );
            return Err(CheckpointError::Join { problem });
        }
        let name = format!("{} paired with {}", gate.name, up.name);
        let parts = join(&[gate.clone(), up.clone()], Some(distance))?;
        Ok(Self::new(&name, parts, Pairs::At(distance)))
    }

    /// [Pairs](Self::pair) its first half, as the gate, with its second. Most models store a
    /// `gate_up_proj` so.
    pub fn pair_halves(&self, distance: u32) -> Result<Self> {
        let (n, half) = (self.n(), self.n() / 2);
        let problem = match self.pairs {
            Pairs::At(_) => "its gate and up rows alternate already",
            Pairs::OfHalves => "it was cut from them. Pair the halves first, and cut the result",
            _ if half == 0 || n % 2 == 1 => "its N must be even, and not 0",
            _ => {
                let (gate, up) = (self.slice_n(0..half)?, self.slice_n(half..n)?);
                let mut paired = Self::pair(&gate, &up, distance)?;
                paired.name = format!("{}, its halves paired", self.name);
                return Ok(paired);
            }
        };
        let problem = format!("the layer {self} has no halves to pair: {problem}");
        Err(CheckpointError::Join { problem })
    }

    /// A join or a cut that changes nothing still has the layout that any other has.
    pub(super) fn in_default_layout(&self) -> Self {
        let parts = self.parts.clone().in_default_layout();
        Self::new(&self.name, parts, self.pairs)
    }

    /// Reads its `g_idx`, unless that leaves every k in its usual group.
    fn act_order(&self) -> Result<Option<Vec<i32>>> {
        let g_idx = self.parts.g_idx.as_ref().map(Array::values).transpose()?;
        Ok(g_idx.filter(|it: &Vec<i32>| !it.chunks(self.k().max(1)).all(<[i32]>::is_sorted)))
    }

    /// Reads the global scale of each expert.
    fn global_scales(&self) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        if let Some(array) = &self.parts.global_scale {
            values = array.values()?;
            values.resize(self.experts().unwrap_or(1), *values.first().unwrap_or(&1.0));
        }
        Ok(values)
    }
}

fn difference(first: &Layer<'_>, other: &Layer<'_>, what: &str) -> CheckpointError {
    let problem = format!("the layers {first} and {other} cannot be joined: they differ in {what}");
    CheckpointError::Join { problem }
}

/// Refuses two layers that no one launch could multiply.
fn check_alike(first: &Layer<'_>, other: &Layer<'_>) -> Result<()> {
    let both = [first, other].map(|it| it.parts.clone());
    let is_rescaled = block_depth(first) != block_depth(other);
    let what = if first.precision() != other.precision() {
        "type"
    } else if first.k() != other.k() {
        "K"
    } else if first.experts() != other.experts() {
        "their number of experts"
    } else if recipes::common(&both).is_empty() {
        "scaling, and no recipe holds the scales of both"
    } else if first.act_order()? != other.act_order()?
        || is_rescaled && first.act_order()?.is_some()
    {
        "act-order (`g_idx`), and a launch has one order of K"
    } else if first.global_scales()? != other.global_scales()? {
        "global scale, and a launch has one"
    } else if first.input_scales()? != other.input_scales()? {
        "input scale, and `a` has one. If your activations do not use it, ignore those tensors"
    } else {
        return Ok(());
    };
    Err(difference(first, other, what))
}

fn block_depth(layer: &Layer<'_>) -> Option<u32> {
    layer.parts.scale.block_depth()
}

/// Two or more layers: one after another, or in alternating runs of rows, which must divide their N.
fn join<'a>(layers: &[Layer<'a>], run: Option<u32>) -> Result<Parts<'a>> {
    let (first, others) = (&layers[0], &layers[1..]);
    others.iter().try_for_each(|it| check_alike(first, it))?;
    let n: usize = layers.iter().map(Layer::n).sum();
    if n > Shape::MAX_DIMENSION as usize {
        let most = Shape::MAX_DIMENSION;
        let problem = format!("{first} and the rest have {n} rows, and N may be up to {most}");
        return Err(CheckpointError::Join { problem });
    }
    let all = Vec::from_iter(layers.iter().map(|it| it.parts.clone().in_default_layout()));
    // No block may have rows of two parts.
    let stays_whole = |scale: &Scale| {
        let mut lens = all[..all.len() - 1]
            .iter()
            .map(|it| run.unwrap_or(it.size[0]));
        let is_whole = |rows| lens.all(|len| len % rows == 0);
        *scale == Scale::NONE || scale.block_rows().is_some_and(is_whole)
    };
    let scale = recipes::common(&all).into_iter().find(stays_whole);
    let scale = scale.expect("each recipe has a finer one for single rows");
    let rescaled = |it: Parts<'a>| recipes::window(it.clone(), [0, 0], it.size, scale);
    let all = Vec::from_iter(all.into_iter().map(rescaled));
    let joined = |array: fn(&Parts<'a>) -> Option<Array<'a>>, rows: u32| {
        let arrays = all.iter().map(array).collect::<Option<_>>()?;
        Some(Array::join(arrays, run.map(|run| run / rows)))
    };
    let rows = scale.block_rows().unwrap_or(1);
    Ok(Parts {
        size: [n as u32, first.parts.size[1]],
        elements: joined(|it| Some(it.elements.clone()), 1).expect("each has elements"),
        scales: joined(|it| it.scales.clone(), rows),
        zeros: joined(|it| it.zeros.clone(), rows),
        // Without act-order it says nothing, and may be for groups of another size.
        g_idx: first.act_order()?.and(first.parts.g_idx.clone()),
        bias: join_biases(&all, run),
        is_transposed: all.iter().all(|it| it.is_transposed),
        is_swizzled: all.iter().any(|it| it.is_swizzled),
        ..all[0].clone()
    })
}

/// In a type that holds them all.
fn join_biases<'a>(all: &[Parts<'a>], run: Option<u32>) -> Option<Array<'a>> {
    let stored = || all.iter().filter_map(|it| it.bias.as_ref());
    let first = stored().next()?;
    let dtype = match stored().all(|it| it.dtype == first.dtype) {
        true => first.dtype,
        false if stored().any(|it| it.dtype == DType::F64) => DType::F64,
        false => DType::F32,
    };
    let column = |it: &Parts<'a>| {
        let bias = it
            .bias
            .clone()
            .unwrap_or_else(|| first.zeros([1, it.size[0]]));
        bias.read_as(dtype).turned()
    };
    Some(Array::join(all.iter().map(column).collect(), run).turned())
}
