//! Where a layer has a gate and its up projection, and which epilogues that suits.

use std::ops::Range;

use gemm_dsl::Spec;
use gemm_dsl::expr::OutputKind;

use crate::checkpoint::recognise::model::Model;

/// Where a layer has the rows of a gate and of its up projection, if it has both.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pairs {
    /// They are known to alternate in runs of this many rows.
    At(u32),
    /// Nothing says that they do not alternate.
    Unstated,
    /// All of the gate is first.
    Halves,
    /// Some of the rows of such halves, whose middle is no longer where the gate ends.
    OfHalves,
    /// A gated epilogue would pair rows that do not belong together.
    Apart,
}

/// Why a layer does not suit a gated epilogue, after its name.
pub const UNPAIRED: &str = "does not interleave a gate and an up projection, as a gated epilogue \
    needs: all models but gpt-oss store them apart, or as two halves with the gate first";

/// Whether the epilogue makes one value of each pair, which is then a gate and its up projection, even
/// if it saves the pair too. One that stores nothing but pairs, as RoPE does, takes the columns of any
/// layer as they are.
pub fn merges_pairs(spec: &Spec) -> bool {
    spec.epilogue.as_ref().is_some_and(|it| {
        let matrices = it.outputs.iter().filter(|it| it.kind == OutputKind::Matrix);
        let stored = matrices.map(|it| it.results).chain([it.out_results]);
        it.is_gated && stored.filter(|&results| results > 0).min() != Some(2)
    })
}

impl Pairs {
    /// Those of a tensor of which only the name is known.
    pub fn by_name(tensor: &str) -> Self {
        match Model::name_lacks_pairs(tensor) {
            true => Self::Apart,
            false => Self::Unstated,
        }
    }

    /// Why a declaration would pair rows that do not belong together, after the layer's name. `fix`
    /// says how to pair a layer.
    pub fn problem(self, spec: &Spec, fix: &str) -> Option<String> {
        let declared = spec.pair_distance;
        match self {
            _ if !spec.is_gated() => None,
            Self::At(own) if own != declared => Some(format!(
                "has each row of its gate {own} before that of its up projection, and the epilogue \
                 pairs columns that are {declared} apart: declare `pair_distance: {own}`"
            )),
            Self::At(_) | Self::Unstated => None,
            Self::Apart if !merges_pairs(spec) => None,
            Self::Halves | Self::OfHalves | Self::Apart => Some(format!("{UNPAIRED}. {fix}")),
        }
    }

    /// What both ends of a slice of its rows must be multiples of.
    pub fn step(self) -> u32 {
        match self {
            Self::At(distance) => 2 * distance,
            _ => 1,
        }
    }

    /// Those of some of its rows, but not all.
    pub fn sliced(self, rows: &Range<usize>) -> Self {
        match self {
            Self::Halves => Self::OfHalves,
            Self::Unstated if rows.start % 2 == 1 => Self::Apart,
            _ => self,
        }
    }
}
