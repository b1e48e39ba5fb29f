//! Which elements share a scale, how it is chosen, and how it is stored.

use std::fmt;

use gemm_dsl::quantise::{Plan, Rule};
use gemm_dsl::{DType, Elements, Scale, Shape};

use super::mismatch;
use crate::Result;

/// One operand's `scaling`, with the rule that chooses its scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Recipe {
    /// `tensor`: FP8 or i8, and one f32.
    Tensor(Fp8Rule),
    /// `row`: FP8 or i8, and an f32 for each row.
    Row(Fp8Rule),
    /// `block_1x128`: FP8, and an f32 for each 128 of K in a row.
    Block1x128(Fp8Rule),
    /// `block_128x128`: FP8, and an f32 for each 128 of K in 128 rows.
    Block128x128(Fp8Rule),
    /// `mx`: FP8 or FP4, and an [`E8M0`](crate::E8M0) for each 32 of K in a row.
    Mx(MxRule, ScaleLayout),
    /// `nvfp4`: FP4, an [`F8E4M3`](crate::F8E4M3) for each 16 of K in a row, and a global f32.
    Nvfp4(ScaleLayout),
    /// `nvfp4_single_scale`: the same, without the global scale.
    Nvfp4SingleScale(ScaleLayout),
}

/// How an f32 scale follows from *amax*, the largest magnitude in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fp8Rule {
    /// amax over the largest element, which is 448 for e4m3, 57,344 for e5m2 and 127 for i8, and at
    /// least 2⁻¹²⁷.
    Amax,
    /// The same, rounded up to a power of two, as in DeepSeek's `ue8m0` mode.
    PowerOfTwo,
}

/// How an MX scale follows from the largest magnitude in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MxRule {
    /// The OCP specification's, which gives that magnitude the exponent of the largest element.
    /// It may then saturate.
    Ocp,
    /// NVIDIA's: the least power of two under which nothing saturates.
    RoundUp,
}

/// One operand's `scale_layout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleLayout {
    /// A matrix with a row for each of the operand's, and a column for each block along K.
    Strided,
    /// SWIZZLE_32_4_4, padded with zeros to multiples of 128 rows and 4 columns.
    Swizzled,
}

impl Recipe {
    /// The rows and columns of a buffer for the scales of a `rows` × `k` matrix, with any padding.
    pub fn scale_shape(self, rows: usize, k: usize) -> [usize; 2] {
        let grid = self.grid(rows, k);
        if self.is_swizzled() {
            padded(grid)
        } else {
            grid
        }
    }

    /// The blocks down and across.
    pub(super) fn grid(self, rows: usize, k: usize) -> [usize; 2] {
        let scale = self.scale();
        [(rows, scale.block_rows()), (k, scale.block_depth())]
            .map(|(side, block)| block.map_or(1, |block| side.div_ceil(block as usize)))
    }

    pub(super) fn scale(self) -> Scale {
        match self {
            Self::Tensor(_) => Scale::TENSOR,
            Self::Row(_) => Scale::ROW,
            Self::Block1x128(_) => Scale::BLOCK_1X128,
            Self::Block128x128(_) => Scale::BLOCK_128X128,
            Self::Mx(..) => Scale::MX,
            Self::Nvfp4(_) => Scale::NVFP4,
            Self::Nvfp4SingleScale(_) => Scale::NVFP4_SINGLE_SCALE,
        }
    }

    pub(super) fn scale_dtype(self) -> DType {
        self.scale().dtype().expect("every recipe has scales")
    }

    pub(super) fn is_swizzled(self) -> bool {
        use ScaleLayout::Swizzled;
        matches!(
            self,
            Self::Mx(_, Swizzled) | Self::Nvfp4(Swizzled) | Self::Nvfp4SingleScale(Swizzled)
        )
    }

    pub(super) fn rule(self) -> Rule {
        match self {
            Self::Tensor(rule)
            | Self::Row(rule)
            | Self::Block1x128(rule)
            | Self::Block128x128(rule) => match rule {
                Fp8Rule::Amax => Rule::Amax,
                Fp8Rule::PowerOfTwo => Rule::PowerOfTwo,
            },
            Self::Mx(MxRule::Ocp, _) => Rule::MxOcp,
            Self::Mx(MxRule::RoundUp, _) => Rule::MxRoundUp,
            Self::Nvfp4(_) | Self::Nvfp4SingleScale(_) => Rule::Nvfp4,
        }
    }

    pub(super) fn plan(self, input: DType, output: DType) -> Result<Plan> {
        if !matches!(input, DType::F16 | DType::Bf16 | DType::F32) {
            return Err(mismatch("input", input, "f16, bf16 or f32"));
        }
        self.check_elements("out", output)?;
        Ok(Plan {
            input,
            output,
            scale: self.scale(),
            scale_layout: match self.is_swizzled() {
                true => gemm_dsl::ScaleLayout::Swizzled,
                false => gemm_dsl::ScaleLayout::Strided,
            },
            rule: self.rule(),
        })
    }

    pub(super) fn check_elements(self, operand: &'static str, dtype: DType) -> Result<()> {
        // Packed weights take these scales with other integers too, which no quantiser makes.
        let allowed = self.scale().elements();
        if allowed.include(dtype) && (dtype == DType::I8 || !dtype.is_integer()) {
            return Ok(());
        }
        let needed = match allowed {
            Elements::Fp8OrInteger => "e4m3, e5m2 or i8".to_owned(),
            _ => allowed.to_string(),
        };
        Err(mismatch(
            operand,
            dtype,
            format!("{needed}, for `{self}` scaling"),
        ))
    }

    /// Refuses a given scale unless the recipe has a use for it.
    pub(super) fn check_given(self) -> Result<()> {
        let reason = match self {
            Self::Tensor(Fp8Rule::Amax) | Self::Nvfp4(_) => return Ok(()),
            Self::Tensor(_) => "`Fp8Rule::PowerOfTwo` chooses the scale".to_owned(),
            _ => format!("`{self}` scaling has no scale for the whole tensor"),
        };
        Err(mismatch(
            "given_scale",
            "given",
            format!("left out, since {reason}"),
        ))
    }
}

/// The name of the scaling, as a declaration spells it.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.scale().to_string())
    }
}

/// The sides of a swizzled grid.
pub(super) fn padded(grid: [usize; 2]) -> [usize; 2] {
    [0, 1].map(|side| {
        let atom = gemm_dsl::ScaleLayout::ATOM[side] as usize;
        grid[side]
            .checked_next_multiple_of(atom)
            .unwrap_or(usize::MAX)
    })
}

/// The elements in each quantised row of a `rows` × `k` matrix, if it can be quantised.
pub(super) fn packed_columns(
    operand: &'static str,
    [rows, k]: [usize; 2],
    output: DType,
) -> Result<usize> {
    let packing = output.packing() as usize;
    let needed = if rows.max(k) > Shape::MAX_DIMENSION as usize {
        format!("at most {} a side", Shape::MAX_DIMENSION)
    } else if !k.is_multiple_of(packing) {
        "an even number of columns wide, since a byte holds two e2m1 values".to_owned()
    } else {
        return Ok(k / packing);
    };
    Err(mismatch(operand, format!("{rows}x{k}"), needed))
}
