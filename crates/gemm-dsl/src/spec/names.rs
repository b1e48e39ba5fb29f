//! Every name in the language, with its spellings.

use std::fmt;

use super::phrase::Phrase;
use super::{Arch, DType, Determinism, Diagnostic, Major, Reduction};
use crate::text::choices;

/// The names that may stand in one place.
pub struct Vocabulary<T: 'static> {
    /// What such a name is, for messages.
    noun: &'static str,
    /// Each value and its spellings, the canonical one first.
    known: &'static [(T, &'static str)],
    /// Names of the language that nothing is built for yet.
    planned: &'static str,
}

pub fn normalise(word: &str) -> String {
    word.replace('_', "").to_lowercase()
}

impl<T: Copy> Vocabulary<T> {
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
        let all = choices(self.known.iter().map(|entry| canonical(entry.1)));
        let (noun, quoted, help) = (self.noun, phrase.quoted(), format!("use {all}"));
        let head = phrase.tokens.first().map(|token| normalise(token.text));
        if name
            .iter()
            .chain(&head)
            .any(|name| spells(self.planned, name))
        {
            return Err(phrase.error(format!("the {noun} {quoted} is not supported yet"), help));
        }
        let Some(name) = name else {
            return Err(phrase.expected(&format!("the {noun}"), help));
        };
        let help = self
            .nearest(&name)
            .map_or(help, |near| format!("did you mean `{near}`?"));
        Err(phrase.error(format!("unknown {noun} {quoted}"), help))
    }

    fn nearest(&self, name: &str) -> Option<&'static str> {
        let name: String = name.chars().take(64).collect();
        let distance = |spelling: &str| match normalise(spelling) {
            word if word.len() > 3 && name.contains(&word) => 1,
            word => strsim::damerau_levenshtein(&name, &word),
        };
        let best = |(_, spellings): &(T, &'static str)| {
            Some((
                spellings.split(' ').map(distance).min()?,
                canonical(spellings),
            ))
        };
        let (distance, near) = self.known.iter().filter_map(best).min_by_key(|it| it.0)?;
        (distance <= name.len() / 3).then_some(near)
    }
}

fn spells(spellings: &str, name: &str) -> bool {
    spellings
        .split_whitespace()
        .any(|spelling| normalise(spelling) == name)
}

fn canonical(spellings: &'static str) -> &'static str {
    spellings.split(' ').next().unwrap_or(spellings)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    Epilogue,
    Batch,
    Arch,
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        KEYS.known.iter().map(|&(key, _)| key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KEYS.known[*self as usize].1)
    }
}

/// In the order of [`Key`].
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
        (Key::Epilogue, "epilogue"),
        (Key::Batch, "batch"),
        (Key::Arch, "arch"),
    ],
    planned: "",
};

pub const TYPES: Vocabulary<DType> = Vocabulary {
    noun: "type",
    known: &[
        (DType::F16, "f16 fp16 float16 half"),
        (DType::Bf16, "bf16 bfloat16"),
        (DType::F32, "f32 fp32 float32 float single"),
    ],
    planned: "tf32 tfloat32 f64 fp64 float64 double fp8 e4m3 e4m3fn f8_e4m3 fp8_e4m3 float8_e4m3 \
              float8_e4m3fn e5m2 f8_e5m2 fp8_e5m2 float8_e5m2 fp4 e2m1 f4_e2m1 fp4_e2m1 \
              float4_e2m1 float4_e2m1fn float4_e2m1fn_x2",
};

pub const MAJORS: Vocabulary<Major> = Vocabulary {
    noun: "layout",
    known: &[
        (Major::Row, "row row_major"),
        (Major::Col, "col column col_major column_major"),
    ],
    planned: "",
};

pub const ARCHS: Vocabulary<Arch> = Vocabulary {
    noun: "arch",
    known: &[(Arch::Sm90a, "sm_90a sm_90 compute_90a compute_90 hopper")],
    planned: "sm_80 sm_89 compute_80 compute_89 ampere ada",
};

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
    planned: "",
};

pub const SCALINGS: Vocabulary<()> = Vocabulary {
    noun: "scaling",
    known: &[((), "none")],
    planned: "tensorwise rowwise block_1x128_128x128 block_128x128_1x128 block_1x128_1x128 mxfp8 \
              mxfp4 nvfp4 nvfp4_single_scale tensor row block_1x128 block_128x128 mx",
};

pub const SCALE_LAYOUTS: Vocabulary<()> = Vocabulary {
    noun: "scale layout",
    known: &[((), "strided")],
    planned: "swizzled",
};

pub const ACCUMULATIONS: Vocabulary<()> = Vocabulary {
    noun: "accumulation",
    known: &[((), "precise")],
    planned: "fast",
};

pub const DETERMINISMS: Vocabulary<Determinism> = Vocabulary {
    noun: "determinism",
    known: &[
        (Determinism::Repeatable, "repeatable"),
        (Determinism::BatchInvariant, "batch_invariant"),
        (Determinism::None, "none"),
    ],
    planned: "",
};

pub const EPILOGUES: Vocabulary<()> = Vocabulary {
    noun: "epilogue",
    known: &[((), "none")],
    planned: "|",
};

pub const BATCHES: Vocabulary<()> = Vocabulary {
    noun: "batch mode",
    known: &[((), "single")],
    planned: "strided grouped",
};
