//! What the tensor cores multiply, how each operand gets to them, and where its scales come in.

use crate::format::{DType, OperandFormat, PackedFormat, Pieces, Scale, ScaleLayout};
use crate::plan::{Param, ScaleField};
use crate::spec::{Accumulate, Batch, Precision, Side, Spec};
use crate::target::{FP8_STEP, Feature, MMA_DEPTH_BYTES, Machine};

/// The instruction that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmaKind {
    /// A warpgroup's, which reads shared memory itself.
    Wgmma,
    /// A warp's `mma.sync`, on fragments in registers.
    WarpMma,
    /// A thread's own, in true f32.
    Fma,
}

/// Where an operand's own scales are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleRole {
    /// Into the 16-bit values that its elements are decoded to, which is exact.
    Folded,
    /// To the accumulators of each step along K, as they are promoted.
    Step,
    /// To the finished accumulators.
    Final,
}

/// How an operand gets from memory to the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// As it is stored, or from an aligned copy.
    Direct,
    /// From a K-major copy, since 8-bit operands may not be MN-major, nor those of a tf32 wgmma. Or
    /// from an MN-major one, if groups share out K.
    Transposed,
    /// From a 16-bit copy.
    Expanded,
    /// As it is stored, and then decoded in registers.
    Decoded,
    /// From a copy that has the pieces of its f32 values.
    Split(Pieces),
    /// As packed weights, which are always decoded in registers.
    Packed,
}

/// A scale that multiplies a whole operand, and the parameters that locate it.
#[derive(Clone, Copy, Debug)]
pub struct UniformScale {
    pub side: Side,
    pub dtype: DType,
    pub address: Param,
    pub batch_stride: Param,
}

/// What all kernels of a declaration compute alike.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// Of a packed `b`, this has only the scales that lie outside its tiles. Of `i8 * i8` it has none:
    /// the epilogue applies them, once the sums are whole.
    pub operands: [OperandFormat; 2],
    pub packed: Option<PackedFormat>,
    /// What f32 operands are split into. Their scales above are then those of the pieces.
    pub pieces: Option<Pieces>,
    pub mma: MmaKind,
    /// The types that it multiplies: of `a`, and of `b`.
    pub inputs: [DType; 2],
    /// The most of K that the tensor cores accumulate before the result is *promoted*: scaled, and
    /// added to the f32 accumulators.
    pub step: Option<u32>,
    /// Whether groups share out K. A load must then be able to start at any k, so each k is a line.
    pub groups_k: bool,
}

impl Arithmetic {
    pub fn of(spec: &Spec) -> Self {
        let mut operands = Side::BOTH.map(|side| spec.operand(side));
        let (arch, weights) = (spec.target(), operands[1]);
        let fits_fp8 = weights.is_plain_fp8()
            || (weights.dtype.is_integer()
                && weights
                    .scale
                    .block_depth()
                    .is_none_or(|it| it >= MMA_DEPTH_BYTES));
        let are_fp8 = operands[0].is_plain_fp8() && fits_fp8;
        let feature = if spec.layout.is_packed {
            Feature::Wgmma
        } else {
            Feature::Fp8TensorCores
        };
        let is_fp8 = are_fp8 && arch.has(feature);
        let [a, b] = spec.precision.inputs();
        // f16 holds all of FP8 as bf16 does, and takes fewer instructions to reach.
        let pieces = spec.precision.pieces();
        let wide = match pieces {
            Some(pieces) => pieces.dtype(),
            None if are_fp8 => DType::F16,
            None => Precision::wide_type(a, b),
        };
        if let Some(pieces) = pieces {
            operands.iter_mut().for_each(|it| it.scale = pieces.scale());
        }
        let mma = match wide {
            DType::F32 => MmaKind::Fma,
            _ if wide == DType::F64 || !arch.has(Feature::Wgmma) => MmaKind::WarpMma,
            _ => MmaKind::Wgmma,
        };
        let inputs = operands.map(|it| match is_fp8 {
            true if it.dtype.is_integer() => DType::E4m3,
            true => it.dtype,
            false if spec.precision.sums_integers() => DType::I8,
            false => wide,
        });
        if spec.precision.sums_integers() {
            operands.iter_mut().for_each(|it| it.scale = Scale::NONE);
        }
        let packed = (spec.layout.is_packed).then(|| PackedFormat::new(weights, a, inputs[1]));
        if let Some(format) = packed {
            (operands[1].scale, operands[1].scale_layout) =
                (format.final_scale(), ScaleLayout::Strided);
        }
        let mut this = Self {
            operands,
            packed,
            pieces,
            mma,
            inputs,
            step: None,
            groups_k: spec.batch == Batch::GroupedK,
        };
        let stepped = Side::BOTH
            .into_iter()
            .filter(|&side| this.role(side) == Some(ScaleRole::Step));
        let precise = (is_fp8 && spec.accumulate == Accumulate::Precise).then_some(FP8_STEP);
        this.step = stepped
            .filter_map(|side| side.of(operands).scale.block_depth())
            .chain(precise)
            .chain(pieces.map(|_| Pieces::STEP))
            .chain(
                packed
                    .filter(|it| it.promotes)
                    .map(PackedFormat::group_depth),
            )
            .min();
        this
    }

    pub fn is_fp8(&self) -> bool {
        self.inputs[0].is_fp8()
    }

    pub fn is_integer(&self) -> bool {
        self.inputs[0] == DType::I8
    }

    /// The K that is multiplied at a time. For f64 it is a whole line of the widest swizzle.
    pub fn mma_depth(&self) -> u32 {
        match self.inputs[0] {
            DType::F64 => 16,
            input => MMA_DEPTH_BYTES / input.bytes(),
        }
    }

    /// The K of what is loaded, for so much of the product's.
    pub fn loaded_depth(&self, k: u32) -> u32 {
        self.pieces.map_or(k, |pieces| pieces.depth(k))
    }

    /// The products that the MMAs take for each one of two values.
    pub fn products(&self) -> u32 {
        self.pieces.map_or(1, Pieces::products)
    }

    /// What a narrowed tile's columns are a multiple of.
    pub fn narrowing_step(&self) -> u32 {
        self.packed.map_or(8, |_| PackedFormat::STRIP)
    }

    /// The dense operations a microsecond that an H100 SXM has in this type.
    pub fn h100_flops_per_us(&self) -> f64 {
        match self.inputs[0] {
            DType::E4m3 | DType::E5m2 | DType::I8 => 2.0 * Machine::H100_FLOPS_PER_US,
            DType::Tf32 => Machine::H100_FLOPS_PER_US / 2.0,
            DType::F32 | DType::F64 => Machine::H100_LONG_FLOPS_PER_US,
            _ => Machine::H100_FLOPS_PER_US / f64::from(self.products()),
        }
    }

    /// `None` if the operand has no scales that differ from one element to another.
    pub fn role(&self, side: Side) -> Option<ScaleRole> {
        let scale = side.of(self.operands).scale;
        scale.block_rows()?;
        Some(match scale.block_depth() {
            None => ScaleRole::Final,
            Some(_) if scale.folds_into(side.of(self.inputs)) => ScaleRole::Folded,
            Some(_) => ScaleRole::Step,
        })
    }

    /// Whether any scales are left to multiply accumulators by, beside those of a whole tensor.
    pub fn has_unfolded_scales(&self) -> bool {
        let is_unfolded = |side| {
            self.role(side)
                .is_some_and(|role| role != ScaleRole::Folded)
        };
        Side::BOTH.into_iter().any(is_unfolded)
    }

    pub fn uniform_scales(&self) -> impl Iterator<Item = UniformScale> {
        Side::BOTH.into_iter().filter_map(|side| {
            let ([address, batch_stride], dtype) = match side.of(self.operands).scale {
                scale if scale.is_per_tensor() => (
                    [ScaleField::Address, ScaleField::BatchStride]
                        .map(|field| Param::Scale(side, field)),
                    scale.dtype()?,
                ),
                scale if scale.has_global() => (
                    [Param::GlobalScale(side), Param::GlobalScaleStride(side)],
                    DType::F32,
                ),
                _ => return None,
            };
            Some(UniformScale {
                side,
                dtype,
                address,
                batch_stride,
            })
        })
    }

    /// Whether `b` would be decoded in registers, by a tile of few rows.
    pub fn can_decode(&self) -> bool {
        self.route(Side::B, true) == Route::Decoded
    }

    /// Whether an operand has a scale for each of its rows in every step.
    pub fn has_fine_steps(&self, side: Side) -> bool {
        self.role(side) == Some(ScaleRole::Step)
            && side.of(self.operands).scale.block_rows() == Some(1)
    }

    /// Whether only `b` has. A thread has many columns of a wgmma but few rows, so those had better be
    /// the wgmmas' rows.
    pub fn prefers_swapping(&self) -> bool {
        self.mma == MmaKind::Wgmma && self.has_fine_steps(Side::B) && !self.has_fine_steps(Side::A)
    }

    /// Whether one warpgroup can keep the tensor cores busy, as it has nothing to do between its wgmmas.
    pub fn allows_ping_pong(&self) -> bool {
        self.mma == MmaKind::Wgmma && self.step.is_none() && self.packed.is_none()
    }

    /// Decoding pays only where a tile has few rows. Those of a wgmma are then `b`'s columns.
    pub fn route(&self, side: Side, has_few_rows: bool) -> Route {
        let OperandFormat {
            dtype, is_mn_major, ..
        } = side.of(self.operands);
        if let Some(pieces) = self.pieces {
            return Route::Split(pieces);
        }
        match dtype == side.of(self.inputs).stored() {
            _ if side == Side::B && self.packed.is_some() => Route::Packed,
            true if is_mn_major != self.is_mn_major(side) => Route::Transposed,
            true => Route::Direct,
            false if side == Side::B && has_few_rows && !is_mn_major => Route::Decoded,
            false => Route::Expanded,
        }
    }

    /// Whether M or N is contiguous in what is loaded of an operand.
    pub fn is_mn_major(&self, side: Side) -> bool {
        self.groups_k || (side.of(self.operands).is_mn_major && !self.needs_k_major())
    }

    fn needs_k_major(&self) -> bool {
        self.inputs[0].bytes() == 1 || (self.mma == MmaKind::Wgmma && self.inputs[0] == DType::Tf32)
    }
}
