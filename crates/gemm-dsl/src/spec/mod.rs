//! Text -> [`Spec`], with errors that point into the text.

mod closure;
mod diagnostic;
mod entries;
mod experts;
mod integers;
mod lex;
mod names;
mod parse;
mod phrase;
mod results;
mod scaling;
pub mod signature;
mod values;
mod weights;

use std::fmt;

use crate::expr::Epilogue;
use crate::format::{OperandFormat, Scale, ScaleLayout};
use crate::target::Arch;

pub use diagnostic::{Diagnostic, SpecError, ValueError};
pub use entries::entry_spans;
pub use lex::MAX_DECLARATION_BYTES;
pub use names::Key;
pub use parse::Declaration;
pub use values::{
    Accumulate, Batch, Cluster, Determinism, F32As, Layout, Major, Precision, Reduction, Shape,
    Side, Tile,
};

/// What a declaration says. `None` stands for `auto`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// The element types.
    pub precision: Precision,
    /// The part of the problem that one CTA takes at a time.
    pub tile: Option<Tile>,
    /// The CTAs that work together.
    pub cluster: Option<Cluster>,
    /// The K blocks that shared memory holds at once.
    pub stages: Option<u32>,
    /// The scales of `a` and of `b`.
    pub scaling: [Scale; 2],
    /// How each one's are stored.
    pub scale_layout: [ScaleLayout; 2],
    /// How FP8 products are summed.
    pub accumulate: Accumulate,
    /// How K is split.
    pub reduction: Option<Reduction>,
    /// `None` is `repeatable`, unless the reduction is `atomic`.
    pub determinism: Option<Determinism>,
    /// How the operands are stored.
    pub layout: Layout,
    /// What becomes of each sum before it is rounded.
    pub epilogue: Option<Epilogue>,
    /// The columns from the first of a pair to the second.
    pub pair_distance: u32,
    /// The scales that a launch gives `out`, if it quantises that.
    pub out_scaling: Scale,
    /// How many products a launch computes.
    pub batch: Batch,
    /// Whether a list says which row of `a` each row of the product takes.
    pub gathers: bool,
    /// The targets, in order and with no repeats.
    pub arch: Option<Vec<Arch>>,
}

impl Spec {
    /// With every other key at its default.
    pub fn new(precision: Precision) -> Self {
        Self {
            precision,
            tile: None,
            cluster: None,
            stages: None,
            scaling: Default::default(),
            scale_layout: Default::default(),
            accumulate: Accumulate::Precise,
            reduction: None,
            determinism: None,
            layout: Layout {
                is_packed: precision.implies_packing(),
                ..Layout::default()
            },
            epilogue: None,
            pair_distance: 1,
            out_scaling: Scale::NONE,
            batch: Batch::Single,
            gathers: false,
            arch: None,
        }
    }

    /// The newest of its targets.
    pub(crate) fn target(&self) -> Arch {
        self.arch
            .iter()
            .flatten()
            .copied()
            .max()
            .unwrap_or(Arch::DEFAULT)
    }

    /// The same declaration for one arch.
    pub(crate) fn only_for(&self, arch: Arch) -> Self {
        Self {
            arch: Some(vec![arch]),
            ..self.clone()
        }
    }

    /// One for each target that must honour all that is stated, the newest first.
    pub(crate) fn for_each_target(&self) -> Vec<Self> {
        match &self.arch {
            Some(archs) => archs
                .iter()
                .rev()
                .map(|&arch| self.only_for(arch))
                .collect(),
            None => vec![self.clone()],
        }
    }

    /// One input.
    pub fn operand(&self, side: Side) -> OperandFormat {
        OperandFormat {
            dtype: side.of([self.precision.a, self.precision.b]),
            is_mn_major: side.of([self.layout.a == Major::Col, self.layout.b == Major::Row]),
            scale: side.of(self.scaling),
            scale_layout: side.of(self.scale_layout),
        }
    }

    /// Whether every launch must add in one order. Integers give the same bits in any.
    pub fn fixes_order(&self) -> bool {
        self.determinism == Some(Determinism::BatchInvariant) && !self.precision.sums_integers()
    }

    /// Why no matrices can have this shape, if none can.
    pub fn shape_fault(&self, shape: Shape) -> Option<String> {
        let unpacked = Side::BOTH.into_iter().find_map(|side| {
            let (operand, name) = (self.operand(side), side.name());
            let (dimension, len) = if operand.is_mn_major { (side.of(["M", "N"]), side.rows(shape)) } else { ("K", shape.k) };
            (!len.is_multiple_of(operand.dtype.packing()))
                .then(|| format!("`{name}` packs two values in a byte, so {dimension} must be even, and it is {len}"))
        });
        let [block, _] = self.precision.b.run();
        let in_blocks = || {
            (self.precision.b.block().is_some() && !shape.k.is_multiple_of(block)).then(|| {
                format!("{} has blocks of {block} values, so K must be a multiple of that, and it is {}", self.precision.b, shape.k)
            })
        };
        unpacked
            .or_else(in_blocks)
            .or_else(|| self.depth_fault(shape.k))
            .or_else(|| self.epilogue_fault(shape))
    }

    /// The value of a key as a user would write it, unless it is the default.
    pub fn stated(&self, key: Key) -> Option<String> {
        match key {
            Key::Precision => Some(self.precision.to_string()),
            Key::Tile => self.tile.map(|tile| tile.to_string()),
            Key::Cluster => self.cluster.map(|cluster| cluster.to_string()),
            Key::Stages => self.stages.map(|stages| stages.to_string()),
            Key::Reduction => self.reduction.map(|reduction| reduction.to_string()),
            Key::Determinism => self.determinism.map(|it| it.to_string()),
            Key::Layout => {
                (self.layout != Self::new(self.precision).layout).then(|| self.layout.to_string())
            }
            Key::Arch => self.arch.as_ref().map(|archs| match &archs[..] {
                [arch] => arch.to_string(),
                _ => {
                    let names: Vec<_> = archs.iter().map(Arch::to_string).collect();
                    format!("[{}]", names.join(", "))
                }
            }),
            Key::Scaling => (self.scaling != [Scale::NONE; 2] || self.out_scaling != Scale::NONE)
                .then(|| self.scaling_name()),
            Key::ScaleLayout => self
                .scale_layout
                .contains(&ScaleLayout::Swizzled)
                .then(|| self.scale_layout_name()),
            Key::Accumulate => (self.accumulate == Accumulate::Fast).then(|| "fast".to_owned()),
            Key::PairDistance => (self.pair_distance != 1).then(|| self.pair_distance.to_string()),
            Key::Epilogue => self.epilogue.as_ref().map(Epilogue::to_string),
            Key::Batch => (self.batch != Batch::Single).then(|| self.batch.to_string()),
            Key::Gather => self.gathers.then(|| "a".to_owned()),
        }
    }
}

/// The canonical declaration, on one line. It parses back to an equal `Spec`.
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |key: Key| Some(format!("{key}: {}", self.stated(key)?));
        let entries: Vec<_> = Key::all().filter_map(entry).collect();
        f.write_str(&entries.join(", "))
    }
}
