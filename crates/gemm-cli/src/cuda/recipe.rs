//! Which declarations cuBLASLt can compute, on which GPUs, and the attributes that ask it to.
//!
//! The attributes and modes are numbered here, as in `cublasLt.h`, because cudarc binds them only
//! when it is built for CUDA 12.9 or later.

use gemm_dsl::{Accumulate, DType, Scale, Shape, Side, Spec};

use super::Capability;

/// cuBLASLt's FP8 kernels need every pitch to be a multiple of this.
const FP8_PITCH_BYTES: u32 = 16;
/// Its block scales need M and N to be multiples of this.
const BLOCK_SCALED_ROWS: u32 = 4;

/// `cublasLtMatmulMatrixScale_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleMode {
    Scalar = 0,
    OuterVector = 3,
    Vector128 = 4,
    Block128x128 = 5,
}

/// An attribute of `cublasLtMatmulDescAttributes_t` and its value.
///
/// A side is one of ours. Our `a` is cuBLASLt's B, and our `b` its A.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Transposed(Side, bool),
    ScaleAddress(Side, u64),
    ScaleMode(Side, ScaleMode),
    FastAccumulation,
}

/// How cuBLASLt multiplies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Math {
    /// 16-bit or f32 values as they are, with f32 accumulators.
    #[default]
    F32,
    Fp8,
    Tf32,
    F64,
}

/// How cuBLASLt multiplies, scales and accumulates. The default is for plain 16-bit or f32 matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    pub math: Math,
    pub modes: [Option<ScaleMode>; 2],
    is_fast: bool,
}

impl Setting {
    /// The attribute's number, and the bytes of its value.
    pub fn encode(self) -> (u32, Vec<u8>) {
        let int32 = |value: i32| value.to_ne_bytes().into();
        match self {
            Self::Transposed(side, is_transposed) => (side.of([4, 3]), int32(is_transposed.into())),
            Self::ScaleAddress(side, address) => (side.of([18, 17]), address.to_ne_bytes().into()),
            Self::ScaleMode(side, mode) => (side.of([32, 31]), int32(mode as i32)),
            Self::FastAccumulation => (25, vec![1]),
        }
    }
}

impl ScaleMode {
    fn of(scale: Scale) -> Option<Self> {
        match scale {
            Scale::TENSOR => Some(Self::Scalar),
            Scale::ROW => Some(Self::OuterVector),
            Scale::BLOCK_1X128 => Some(Self::Vector128),
            Scale::BLOCK_128X128 => Some(Self::Block128x128),
            _ => None,
        }
    }

    /// How many f32 scales cuBLASLt reads for an operand with `rows` of M or N, and `k`.
    pub fn len(self, rows: usize, k: usize) -> usize {
        let blocks = k.div_ceil(128);
        match self {
            Self::Scalar => 1,
            Self::OuterVector => rows,
            Self::Vector128 => rows * blocks,
            Self::Block128x128 => rows.div_ceil(128) * blocks.next_multiple_of(4),
        }
    }
}

impl From<Math> for Recipe {
    fn from(math: Math) -> Self {
        Self {
            math,
            ..Self::default()
        }
    }
}

impl Recipe {
    /// The recipe that computes a declaration on its own dense operands, if cuBLASLt has one.
    pub fn of(spec: &Spec, shape: Shape) -> Option<Self> {
        let (operands, out) = (Side::BOTH.map(|it| spec.operand(it)), spec.precision.out);
        let [a, b] = operands.map(|operand| operand.dtype);
        let unscaled = |math: Math, has_types: bool| has_types.then(|| math.into());
        match spec.precision {
            _ if spec.layout.is_packed => return None,
            precision if precision.is_tf32() => return unscaled(Math::Tf32, out == a),
            _ if a == DType::F32 => return unscaled(Math::F32, out == a),
            _ if a == DType::F64 => return unscaled(Math::F64, out == a),
            _ if a.is_16_bit() => {
                return unscaled(Math::F32, a == b && (out == a || out == DType::F32));
            }
            _ if out == DType::F64 => return None,
            _ => {}
        }
        let has_types = match (a, b) {
            (DType::E4m3, DType::E4m3) => out != DType::E5m2,
            (DType::E4m3, DType::E5m2) | (DType::E5m2, DType::E4m3) => true,
            _ => false,
        };
        let has_layout = operands.iter().all(|operand| !operand.is_mn_major)
            && shape.k.is_multiple_of(FP8_PITCH_BYTES)
            && shape.n.is_multiple_of(FP8_PITCH_BYTES / out.bytes());

        let scales = operands.map(|operand| operand.scale);
        let modes = scales.map(ScaleMode::of);
        let has_blocks = scales[0].block_depth().is_some();
        let has_scales = match modes {
            [Some(ScaleMode::OuterVector), Some(ScaleMode::OuterVector)] => !out.is_fp8(),
            [
                Some(ScaleMode::Vector128),
                Some(ScaleMode::Vector128 | ScaleMode::Block128x128),
            ]
            | [Some(ScaleMode::Block128x128), Some(ScaleMode::Vector128)] => {
                !out.is_fp8() && shape.m.is_multiple_of(BLOCK_SCALED_ROWS)
            }
            _ => (scales.iter()).all(|it| matches!(*it, Scale::NONE | Scale::TENSOR)),
        };
        // Block scales promote to f32 anyway, and cuBLASLt has no fast kernel for them.
        let is_fast = spec.accumulate == Accumulate::Fast && !has_blocks;
        (has_types && has_layout && has_scales).then_some(Self {
            math: Math::Fp8,
            modes,
            is_fast,
        })
    }

    /// FP8 needs tensor cores for it, and only Hopper has scales for rows and blocks.
    pub fn runs_on(self, gpu: Capability) -> bool {
        let is_per_tensor = (self.modes.iter().flatten()).all(|&mode| mode == ScaleMode::Scalar);
        self.math != Math::Fp8
            || gpu == Capability::HOPPER
            || (gpu >= Capability::ADA && is_per_tensor)
    }

    /// The recipe for any M that [`padded_rows`](Self::padded_rows) gives.
    pub fn for_padded_rows(spec: &Spec, shape: Shape) -> Option<Self> {
        Self::of(
            spec,
            Shape {
                m: BLOCK_SCALED_ROWS,
                ..shape
            },
        )
    }

    /// The least M of this recipe that has room for `rows`.
    pub fn padded_rows(self, rows: u32) -> u32 {
        if self.modes.contains(&Some(ScaleMode::Vector128)) {
            rows.next_multiple_of(BLOCK_SCALED_ROWS)
        } else {
            rows
        }
    }

    /// What differs from a new descriptor, so that an older library is asked only what it must be.
    pub fn settings(self) -> impl Iterator<Item = Setting> {
        let modes = Side::BOTH.into_iter().filter_map(move |side| {
            let mode = side.of(self.modes).filter(|&it| it != ScaleMode::Scalar)?;
            Some(Setting::ScaleMode(side, mode))
        });
        modes.chain(self.is_fast.then_some(Setting::FastAccumulation))
    }
}

#[cfg(test)]
mod tests {
    use gemm_runtime::tools::SpecExt;

    use super::*;

    fn recipe(precision_and_more: &str, shape: &str) -> Option<Recipe> {
        let spec: gemm_runtime::Spec = format!("precision: {precision_and_more}").parse().unwrap();
        Recipe::of(spec.declared(), shape.parse().unwrap())
    }

    #[test]
    fn each_recipe_sets_its_modes_with_the_operands_swapped() {
        let (a_mode, b_mode) = (|mode: i32| (31, mode), |mode: i32| (32, mode));
        let int32 = |(attribute, value): (u32, i32)| (attribute, value.to_ne_bytes().to_vec());
        let modes = |a, b| vec![int32(b_mode(b)), int32(a_mode(a))];
        let fast = || vec![(25, vec![1])];
        for (declaration, expected) in [
            ("bf16", vec![]),
            ("f16 -> f32, layout: col * row, accumulate: fast", vec![]),
            ("e4m3", vec![]),
            ("e4m3, scaling: none * tensor", vec![]),
            ("e4m3 -> e4m3, scaling: tensorwise", vec![]),
            ("e5m2 * e4m3 -> e5m2, scaling: tensorwise", vec![]),
            ("e4m3, scaling: tensorwise, accumulate: fast", fast()),
            ("e4m3 -> f32, scaling: rowwise", modes(3, 3)),
            (
                "e4m3, scaling: rowwise, accumulate: fast",
                [modes(3, 3), fast()].concat(),
            ),
            ("e4m3, scaling: block_1x128_128x128", modes(5, 4)),
            ("e4m3, scaling: block_128x128_1x128", modes(4, 5)),
            (
                "e4m3, scaling: block_1x128_1x128, accumulate: fast",
                modes(4, 4),
            ),
        ] {
            let settings = recipe(declaration, "16x2112x7168")
                .expect(declaration)
                .settings();
            let encoded: Vec<_> = settings.map(Setting::encode).collect();
            assert_eq!(encoded, expected, "{declaration}");
        }
    }

    #[test]
    fn addresses_and_transposes_go_to_the_other_operand() {
        let address = 0x7f00_0000_0100_u64;
        assert_eq!(
            Setting::ScaleAddress(Side::B, address).encode(),
            (17, address.to_ne_bytes().to_vec())
        );
        assert_eq!(Setting::ScaleAddress(Side::A, address).encode().0, 18);
        assert_eq!(
            Setting::Transposed(Side::B, true).encode(),
            (3, 1_i32.to_ne_bytes().to_vec())
        );
        assert_eq!(
            Setting::Transposed(Side::A, false).encode(),
            (4, vec![0; 4])
        );
    }

    #[test]
    fn hopper_lacks_the_other_declarations() {
        for declaration in [
            "f16 -> bf16",
            "bf16 -> e4m3",
            "bf16 -> f64",
            "e4m3 -> f64",
            "tf32 -> bf16",
            "f32 -> f64",
            "f64 -> f32",
            "e5m2, scaling: tensorwise",
            "e4m3 -> e5m2, scaling: tensorwise",
            "e4m3 -> e4m3, scaling: rowwise",
            "e4m3 -> e4m3, scaling: block_1x128_128x128",
            "e4m3, scaling: tensorwise, layout: row * row",
            "e4m3, scaling: tensorwise, layout: col * col",
            "e4m3, scaling: row * tensor",
            "e4m3, scaling: none * row",
            "e4m3, scaling: tensor<bf16> * tensor",
            "e4m3, scaling: block_1x128 * block_128x128<bf16>",
            "e4m3, scaling: block_128x128 * block_128x128",
            "e4m3, scaling: mxfp8",
            "e2m1, scaling: nvfp4",
            "bf16 * e4m3 -> bf16, scaling: none * tensor",
            "bf16 * e2m1 -> bf16, scaling: none * mx",
        ] {
            assert_eq!(recipe(declaration, "256x256x256"), None, "{declaration}");
        }
    }

    #[test]
    fn wide_types_multiply_in_their_own_precision_at_any_size() {
        for (declaration, math) in [
            ("tf32", Math::Tf32),
            ("f32, layout: col * row", Math::F32),
            ("f64, arch: sm_80", Math::F64),
        ] {
            assert_eq!(recipe(declaration, "3x5x7"), Some(math.into()));
        }
    }

    #[test]
    fn other_gpus_lack_some_of_hoppers_fp8() {
        let gpus =
            [(8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)].map(|(x, y)| Capability(x, y));
        for (declaration, expected) in [
            ("tf32", &gpus[..]),
            ("e4m3", &gpus[2..]),
            ("e4m3, scaling: tensorwise", &gpus[2..]),
            ("e4m3, scaling: rowwise", &gpus[3..4]),
            ("e4m3, scaling: block_1x128_128x128", &gpus[3..4]),
        ] {
            let recipe = recipe(declaration, "256x256x256").unwrap();
            let able = Vec::from_iter(gpus.into_iter().filter(|&gpu| recipe.runs_on(gpu)));
            assert_eq!(able, expected, "{declaration}");
        }
    }

    #[test]
    fn fp8_needs_aligned_sizes() {
        for (declaration, shape, exists) in [
            ("bf16", "3x5x7", true),
            ("e4m3, scaling: rowwise", "1x8x16", true),
            ("e4m3, scaling: rowwise", "1x8x24", false),
            ("e4m3, scaling: rowwise", "1x12x16", false),
            ("e4m3 -> e4m3", "1x8x16", false),
            ("e4m3, scaling: block_1x128_128x128", "4x8x16", true),
            ("e4m3, scaling: block_1x128_128x128", "1x8x16", false),
        ] {
            let found = recipe(declaration, shape).is_some();
            assert_eq!(found, exists, "{declaration} at {shape}");
        }
    }

    #[test]
    fn only_square_blocks_pad_their_scales() {
        assert_eq!(ScaleMode::Vector128.len(200, 640), 200 * 5);
        assert_eq!(ScaleMode::Block128x128.len(200, 640), 2 * 8);
    }
}
