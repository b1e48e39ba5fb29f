//! What the tensor cores multiply, how each operand gets to them, and where its scales come in.

use super::Param;
use crate::hardware::{FP8_STEP, MMA_DEPTH_BYTES};
use crate::{Accumulate, DType, Operand, Precision, Scale, Side, Spec};

/// Where an operand's own scales are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleRole {
    /// Into the 16-bit values that its elements are decoded to, which is exact.
    Folded,
    /// To the sums of each step along K, as they are promoted.
    Step,
    /// To the finished sums.
    Final,
}

/// How an operand gets from memory to the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By TMA as it is stored, or from an aligned copy.
    Direct,
    /// From a K-major copy, since only 16-bit operands of a wgmma may be MN-major.
    Transposed,
    /// From a 16-bit copy.
    Expanded,
    /// By TMA as it is stored, and then through registers.
    Decoded,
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
    pub operands: [Operand; 2],
    /// The types of a wgmma's inputs: of `a`, and of `b`.
    pub inputs: [DType; 2],
    /// The most of K that the tensor cores sum before the result is *promoted*: scaled, and added
    /// to the f32 sums.
    pub step: Option<u32>,
}

impl Arithmetic {
    pub fn of(spec: &Spec) -> Self {
        let operands = Side::BOTH.map(|side| spec.operand(side));
        let is_fp8 = operands
            .iter()
            .all(|it| it.dtype.is_fp8() && !it.scale.is_micro());
        let wide = Precision::wide_type(operands[0].dtype, operands[1].dtype);
        let mut this = Self {
            operands,
            inputs: operands.map(|it| if is_fp8 { it.dtype } else { wide }),
            step: None,
        };
        let stepped = Side::BOTH
            .into_iter()
            .filter(|&side| this.role(side) == Some(ScaleRole::Step));
        let precise = (is_fp8 && spec.accumulate == Accumulate::Precise).then_some(FP8_STEP);
        this.step = stepped
            .filter_map(|side| side.of(operands).scale.block_depth())
            .chain(precise)
            .min();
        this
    }

    pub fn is_fp8(&self) -> bool {
        self.inputs[0].is_fp8()
    }

    /// The K of one wgmma.
    pub fn mma_depth(&self) -> u32 {
        MMA_DEPTH_BYTES / self.inputs[0].bytes()
    }

    /// `None` if the operand has no scales that differ from one element to another.
    pub fn role(&self, side: Side) -> Option<ScaleRole> {
        Some(match side.of(self.operands).scale {
            Scale::None | Scale::Tensor(_) => return None,
            Scale::Row(_) => ScaleRole::Final,
            // Most of e8m0's range is out of f16's reach.
            Scale::Mx if side.of(self.inputs) == DType::F16 => ScaleRole::Step,
            scale if scale.is_micro() => ScaleRole::Folded,
            _ => ScaleRole::Step,
        })
    }

    pub fn uniform_scales(&self) -> impl Iterator<Item = UniformScale> {
        Side::BOTH.into_iter().filter_map(|side| {
            let own = Param::scales(side);
            let ([address, batch_stride], dtype) = match side.of(self.operands).scale {
                Scale::Tensor(dtype) => ([own.address, own.batch_stride], dtype),
                Scale::Nvfp4 => (
                    side.of([
                        [Param::GlobalScaleA, Param::GlobalScaleAStride],
                        [Param::GlobalScaleB, Param::GlobalScaleBStride],
                    ]),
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

    /// Whether `b` would be decoded in registers, were it to give the wgmmas their rows.
    pub fn can_decode(&self) -> bool {
        self.route(Side::B, true) == Route::Decoded
    }

    /// Whether only `b` has a scale for each of its columns in every step. A thread has many columns
    /// of a wgmma but few rows, so those had better be the wgmmas' rows.
    pub fn prefers_swapping(&self) -> bool {
        let is_fine = |side: Side| {
            self.role(side) == Some(ScaleRole::Step)
                && side.of(self.operands).scale.block_rows() == Some(1)
        };
        is_fine(Side::B) && !is_fine(Side::A)
    }

    /// Only the operand that gives a wgmma its rows can come from registers.
    pub fn route(&self, side: Side, is_skinny: bool) -> Route {
        let Operand {
            dtype, is_mn_major, ..
        } = side.of(self.operands);
        match dtype == side.of(self.inputs) {
            true if is_mn_major && dtype.is_fp8() => Route::Transposed,
            true => Route::Direct,
            false if side == Side::B && is_skinny && !is_mn_major => Route::Decoded,
            false => Route::Expanded,
        }
    }

    /// Whether M or N is contiguous in what TMA reads of an operand.
    pub fn is_mn_major(&self, side: Side) -> bool {
        side.of(self.operands).is_mn_major && !self.is_fp8()
    }
}
