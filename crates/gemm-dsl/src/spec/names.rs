//! Every name in the language, with its spellings.

use std::fmt;
use std::sync::LazyLock;

use super::phrase::Phrase;
use super::{Accumulate, Batch, Determinism, Diagnostic, Major, Reduction};
use crate::expr::{Fold, InputKind, Operation, OutputKind, Reducer};
use crate::format::{DType, Elements, SCALE_TYPES, Scale, ScaleLayout, ScaleType};
use crate::target::Arch;
use crate::text::{canonical, choices, typo_of};

/// The names that may stand in one place.
pub struct Vocabulary<T: 'static> {
    /// What such a name is, for messages.
    noun: &'static str,
    /// Each value and its spellings, the canonical one first.
    known: &'static [(T, &'static str)],
}

pub fn normalise(word: &str) -> String {
    word.replace('_', "").to_lowercase()
}

impl<T: Copy + PartialEq> Vocabulary<T> {
    /// From the rows of a table in another module. It is for a `static`, as its list is never freed.
    fn new(noun: &'static str, known: impl Iterator<Item = (T, &'static str)>) -> Self {
        let known = Vec::from_iter(known).leak();
        Self { noun, known }
    }

    pub fn find(&self, name: &str) -> Option<T> {
        let entry = self
            .known
            .iter()
            .find(|(_, spellings)| spells(spellings, name));
        entry.map(|&(value, _)| value)
    }

    pub fn parse(&self, phrase: Phrase) -> Result<T, Diagnostic> {
        let name = phrase.name();
        if let Some(value) = name.as_deref().and_then(|name| self.find(name)) {
            return Ok(value);
        }
        // A value may have several rows, and the first has its name.
        let mut all: Vec<_> = Vec::new();
        for &(value, _) in self.known {
            if !all.contains(&self.name(value)) {
                all.push(self.name(value));
            }
        }
        let all = choices(all);
        let (noun, quoted, help) = (self.noun, phrase.quoted(), format!("use {all}"));
        let Some(name) = name else {
            return Err(phrase.expected(&format!("the {noun}"), help));
        };
        let help = self
            .meant_by(&name)
            .map_or(help, |near| format!("did you mean `{near}`?"));
        Err(phrase.error(format!("unknown {noun} {quoted}"), help))
    }

    /// The name of the value that an unknown name can only have meant.
    fn meant_by(&self, name: &str) -> Option<&'static str> {
        let synonym = SYNONYMS.iter().find(|it| spells(it.1, name));
        let spellings = (self.known.iter())
            .flat_map(|&(value, spellings)| spellings.split(' ').map(move |it| (it, value)));
        let value = synonym.and_then(|it| self.find(it.0));
        Some(self.name(value.or_else(|| typo_of(name, spellings))?))
    }

    /// The canonical spelling, which is empty for a value that has none.
    pub fn name(&self, value: T) -> &'static str {
        let entry = self.known.iter().find(|entry| entry.0 == value);
        entry.map_or("", |entry| canonical(entry.1))
    }
}

/// What other libraries call a key. These are suggested, and not accepted.
const SYNONYMS: &[(&str, &str)] = &[
    ("precision", "dtype"),
    ("tile", "tiles tile_shape tile_size tile_shape_mnk cta_tile"),
    ("stages", "num_stages stage_count pipeline_stages"),
    ("cluster", "cluster_shape cluster_shape_mnk cluster_dims"),
];

fn spells(spellings: &str, name: &str) -> bool {
    spellings
        .split_whitespace()
        .any(|spelling| normalise(spelling) == name)
}

/// A key of a declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for the keys")]
pub enum Key {
    Precision,
    Tile,
    Cluster,
    Stages,
    Scaling,
    ScaleLayout,
    Reduction,
    Layout,
    Accumulate,
    Determinism,
    PairDistance,
    Epilogue,
    Batch,
    Gather,
    Arch,
}

impl Key {
    /// In the order of a canonical declaration.
    pub fn all() -> impl Iterator<Item = Self> {
        KEYS.known.iter().map(|&(key, _)| key)
    }
}

/// Prints each type's values by their canonical spellings.
macro_rules! display_by_name {
    ($($type:ty: $vocabulary:ident),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad($vocabulary.name(*self))
            }
        }
    )*};
}

display_by_name!(Key: KEYS, Major: MAJORS, Determinism: DETERMINISMS, Batch: BATCHES);

pub const KEYS: Vocabulary<Key> = Vocabulary {
    noun: "key",
    known: &[
        (Key::Precision, "precision"),
        (Key::Tile, "tile"),
        (Key::Cluster, "cluster"),
        (Key::Stages, "stages"),
        (Key::Scaling, "scaling"),
        (Key::ScaleLayout, "scale_layout"),
        (Key::Reduction, "reduction"),
        (Key::Layout, "layout"),
        (Key::Accumulate, "accumulate"),
        (Key::Determinism, "determinism"),
        (Key::PairDistance, "pair_distance"),
        (Key::Epilogue, "epilogue"),
        (Key::Batch, "batch"),
        (Key::Gather, "gather"),
        (Key::Arch, "arch"),
    ],
};

pub static TYPES: LazyLock<Vocabulary<DType>> =
    LazyLock::new(|| Vocabulary::new("type", DType::declarable()));

pub const MAJORS: Vocabulary<Major> = Vocabulary {
    noun: "layout",
    known: &[
        (Major::Row, "row row_major"),
        (Major::Col, "col column col_major column_major"),
    ],
};

/// The layouts of `b`, where `None` is packed.
pub static LAYOUTS_OF_B: LazyLock<Vocabulary<Option<Major>>> = LazyLock::new(|| {
    let stored = MAJORS.known.iter().map(|&(it, names)| (Some(it), names));
    Vocabulary::new("layout", stored.chain([(None, "packed")]))
});

pub static ARCHS: LazyLock<Vocabulary<Arch>> =
    LazyLock::new(|| Vocabulary::new("arch", Arch::all().map(|it| (it, it.spellings()))));

pub const REDUCTIONS: Vocabulary<Option<Reduction>> = Vocabulary {
    noun: "reduction",
    known: &[
        (Some(Reduction::None), "none"),
        (
            Some(Reduction::Cluster(None)),
            "cluster cluster_shared_memory dsmem",
        ),
        (Some(Reduction::TwoPhase(None)), "two_phase"),
        (
            Some(Reduction::Atomic(None)),
            "atomic atomic_accumulate atomic_add",
        ),
        (Some(Reduction::StreamK), "stream_k"),
        (None, "auto"),
    ],
};

/// The pairs of scale types that have a name of their own.
pub const RECIPES: &[([ScaleType; 2], &str)] = {
    use Elements::{Any, Fp4, Fp8, Fp8OrInteger};
    let (vector, square) = ((Scale::BLOCK_1X128, Fp8), (Scale::BLOCK_128X128, Fp8));
    &[
        ([(Scale::NONE, Any); 2], "none"),
        ([(Scale::TENSOR, Fp8OrInteger); 2], "tensorwise"),
        ([(Scale::ROW, Fp8OrInteger); 2], "rowwise"),
        (
            [vector, square],
            "block_1x128_128x128 blockwise_1x128_128x128 1x128_128x128",
        ),
        (
            [square, vector],
            "block_128x128_1x128 blockwise_128x128_1x128 128x128_1x128",
        ),
        (
            [vector; 2],
            "block_1x128_1x128 blockwise_1x128_1x128 1x128_1x128",
        ),
        ([square; 2], "block_128x128 block_128x128_128x128"),
        ([(Scale::MX, Fp8); 2], "mxfp8"),
        ([(Scale::MX, Fp4); 2], "mxfp4"),
        ([(Scale::NVFP4, Fp4); 2], "nvfp4"),
        ([(Scale::NVFP4_SINGLE_SCALE, Fp4); 2], "nvfp4_single_scale"),
    ]
};

/// The scales of both operands: a recipe, or one scale type for both.
pub static SCALINGS: LazyLock<Vocabulary<[ScaleType; 2]>> = LazyLock::new(|| {
    let for_both = SCALE_TYPES.iter().map(|&(one, names)| ([one; 2], names));
    Vocabulary::new("scaling", RECIPES.iter().copied().chain(for_both))
});

/// The scales of one operand.
pub const SCALES: Vocabulary<ScaleType> = Vocabulary {
    noun: "scale",
    known: SCALE_TYPES,
};

/// Further names for `row`, which only `b`'s scales may go by: they are for its columns.
pub const COLUMN_SCALES: Vocabulary<ScaleType> = Vocabulary {
    noun: "scale",
    known: &[(
        (Scale::ROW, Elements::Fp8OrInteger),
        "col column colwise columnwise per_col per_column",
    )],
};

pub const SCALE_LAYOUTS: Vocabulary<ScaleLayout> = Vocabulary {
    noun: "scale layout",
    known: &[
        (ScaleLayout::Strided, "strided plain no_swizzle"),
        (ScaleLayout::Swizzled, "swizzled swizzle swizzle_32_4_4"),
    ],
};

pub const ACCUMULATIONS: Vocabulary<Accumulate> = Vocabulary {
    noun: "accumulation",
    known: &[(Accumulate::Precise, "precise"), (Accumulate::Fast, "fast")],
};

pub const DETERMINISMS: Vocabulary<Determinism> = Vocabulary {
    noun: "determinism",
    known: &[
        (Determinism::Repeatable, "repeatable"),
        (Determinism::BatchInvariant, "batch_invariant"),
        (Determinism::None, "none"),
    ],
};

pub const INPUT_KINDS: Vocabulary<InputKind> = Vocabulary {
    noun: "kind of input",
    known: &[
        (InputKind::Scalar, "scalar"),
        (InputKind::DeviceScalar, "device_scalar"),
        (InputKind::PerRow, "per_row"),
        (InputKind::PerCol, "per_col per_column"),
        (InputKind::Matrix, "matrix"),
    ],
};

pub const OUTPUT_KINDS: Vocabulary<OutputKind> = Vocabulary {
    noun: "kind of output",
    known: &[
        (OutputKind::Matrix, "matrix"),
        (OutputKind::Reduced(Reducer::RowSum), "row_sum"),
        (OutputKind::Reduced(Reducer::RowMax), "row_max"),
        (OutputKind::Reduced(Reducer::RowLogSumExp), "row_logsumexp"),
        (OutputKind::Reduced(Reducer::RowArgmax), "row_argmax"),
        (OutputKind::Reduced(Reducer::ColSum), "col_sum column_sum"),
        (OutputKind::Reduced(Reducer::MaxAbs), "max_abs abs_max"),
    ],
};

pub const FOLDS: Vocabulary<Fold> = Vocabulary {
    noun: "function",
    known: &[(Fold::Sum, "block_sum"), (Fold::Max, "block_max")],
};

pub const FUNCTIONS: Vocabulary<Operation> = Vocabulary {
    noun: "function",
    known: Operation::FUNCTIONS,
};

pub const BATCHES: Vocabulary<Batch> = Vocabulary {
    noun: "batch mode",
    known: &[
        (Batch::Single, "single none"),
        (Batch::Strided, "strided batched strided_batched"),
        (Batch::Grouped, "grouped moe"),
        (Batch::GroupedK, "grouped_k k_grouped"),
    ],
};

pub const GATHERS: Vocabulary<bool> = Vocabulary {
    noun: "operand to gather",
    known: &[(true, "a"), (false, "none")],
};
