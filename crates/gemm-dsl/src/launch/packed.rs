//! Packed weights in device memory, and the launch that makes them.
//!
//! They are one allocation: the tiles of each batch in turn, zeros for loads to overrun into, the final
//! scales, and under act-order the order of K.

use super::Argument::{U32, U64};
use super::job::count;
use super::problem::grid_field;
use super::{Batches, Grid, Launch, Matrix, StridedMatrix};
use crate::format::{DType, PackedFormat, Scale};
use crate::plan::{HELPER_THREADS, ModulePlan, PackParam, PackPlan, Plan};
use crate::target::{MAX_BOX_SIDE, WARP_THREADS};

const WORD_BYTES: u64 = 4;

/// Packed weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedMatrix {
    /// Their form.
    pub format: PackedFormat,
    /// Where they start, which is a multiple of 16.
    pub address: u64,
    /// The columns of `b`.
    pub n: u32,
    /// Its rows.
    pub k: u32,
    /// How many such matrices there are.
    pub batches: u32,
    /// The orders by which K was sorted: none, one for all batches, or one for each.
    pub orders: u32,
    /// Of the format, which every launch asks for.
    tile_bytes: u32,
}

/// What packed weights are made from.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    /// The stored elements, with a line for each of N.
    pub source: Matrix,
    /// Their scales, if the declaration has any.
    pub scales: Option<StridedMatrix>,
    /// Their global scale, likewise.
    pub global_scale: Option<StridedMatrix>,
    /// Their zero points, likewise.
    pub zeros: Option<StridedMatrix>,
    /// The address of the target's orders, one after another: the stored k of each packed one.
    pub orders: u64,
    /// The address of a word that is given any zero point which no code can equal.
    pub bad_zero: u64,
    /// Memory that holds zeros.
    pub target: PackedMatrix,
}

impl PackedMatrix {
    /// At the address 0.
    pub fn new(format: PackedFormat, [batches, n, k]: [u32; 3], orders: u32) -> Self {
        Self {
            format,
            address: 0,
            n,
            k,
            batches,
            orders,
            tile_bytes: format.tile_bytes(),
        }
    }

    /// The size of the allocation.
    pub fn bytes(&self) -> u64 {
        self.offsets()[3]
    }

    /// The tiles, with a line for each 128 of K.
    pub(crate) fn tiles(&self) -> Matrix {
        let pitch_bytes = u64::from(self.strips()) * u64::from(self.tile_bytes);
        let lines = self.k.div_ceil(PackedFormat::DEPTH);
        let one = Matrix::dense(DType::U8, self.address, lines, pitch_bytes as u32);
        Matrix { pitch_bytes, ..one }.repeated(self.batches)
    }

    /// The address of the zeros, of which there are as many as any CTA loads at once.
    pub(super) fn zeros(&self) -> u64 {
        self.address.wrapping_add(self.offsets()[0])
    }

    /// The f32 scales that multiply the finished accumulators.
    pub(super) fn final_scales(&self) -> StridedMatrix {
        StridedMatrix {
            dtype: DType::F32,
            address: self.address.wrapping_add(self.offsets()[1]),
            size: [self.final_scale_count(), 1],
            stride_bytes: [WORD_BYTES, 0],
            batches: Batches::new(self.batches, self.final_scale_count() * WORD_BYTES),
        }
    }

    /// The address of the first order of K, and the others.
    pub(super) fn order(&self) -> (u64, Batches) {
        let batches = Batches::new(self.orders, u64::from(self.k) * WORD_BYTES);
        (self.address.wrapping_add(self.offsets()[2]), batches)
    }

    fn strips(&self) -> u32 {
        self.n.div_ceil(PackedFormat::STRIP)
    }

    fn final_scale_count(&self) -> u64 {
        match self.format.final_scale() {
            Scale::NONE => 0,
            scale => scale.grid(self.n, 1)[0].into(),
        }
    }

    /// Where each of the four parts ends.
    fn offsets(&self) -> [u64; 4] {
        let (tiles, batches) = (self.tiles(), u64::from(self.batches));
        let sizes = [
            (tiles.pitch_bytes * u64::from(tiles.lines)).saturating_mul(batches),
            (MAX_BOX_SIDE / PackedFormat::STRIP * self.tile_bytes).into(),
            (self.final_scale_count() * WORD_BYTES).saturating_mul(batches),
            (u64::from(self.k) * WORD_BYTES).saturating_mul(self.orders.into()),
        ];
        let mut end = 0_u64;
        sizes.map(|size| {
            end = end.saturating_add(size);
            end
        })
    }
}

impl Plan {
    /// The form in which this build takes `b`, if that is packed.
    pub fn packed_format(&self) -> Option<PackedFormat> {
        self.packer().map(|(_, plan)| plan.format)
    }

    /// The launch that packs, unless there are 2^31 tiles or more. It has no CTAs if there are none.
    pub fn pack(&self, packing: &Packing) -> Option<Launch<'static>> {
        let ((kernel, plan), Packing { source, target, .. }) = (self.packer()?, packing);
        let batch_tiles = count(target.strips().into(), target.tiles().lines)?;
        let tiles = count(batch_tiles.into(), target.batches)?;
        let (final_scales, (kept_order, orders)) = (target.final_scales(), target.order());
        let of_grid = |grid: Option<StridedMatrix>, field| {
            U64(grid.map_or(0, |grid| grid_field(&grid, plan.operand, target.k, field)))
        };
        let value = |param| match param {
            PackParam::Source => U64(source.address),
            PackParam::SourcePitch => U64(source.pitch_bytes),
            PackParam::SourceStride => U64(source.batches.stride_bytes),
            PackParam::N => U32(target.n),
            PackParam::K => U32(target.k),
            PackParam::IsSorted => U32(target.orders.min(1)),
            PackParam::Order => U64(packing.orders),
            PackParam::OrderStride => U64(orders.stride_bytes),
            PackParam::Scale(field) => of_grid(packing.scales, field),
            PackParam::GlobalScale(field) => of_grid(packing.global_scale, field),
            PackParam::Zeros(field) => of_grid(packing.zeros, field),
            PackParam::BadZero => U64(packing.bad_zero),
            PackParam::Target => U64(target.address),
            PackParam::FinalScales => U64(final_scales.address),
            PackParam::FinalScaleStride => U64(final_scales.batches.stride_bytes),
            PackParam::KeptOrder => U64(kept_order),
            PackParam::Strips => U32(target.strips()),
            PackParam::BatchTiles => U32(batch_tiles),
            PackParam::Tiles => U32(tiles),
        };
        Some(Launch {
            kernel,
            grid: Grid::Exactly(tiles.div_ceil(HELPER_THREADS / WARP_THREADS)),
            cluster_size: 1,
            arguments: PackPlan::params().map(value).collect(),
            inputs: &[],
        })
    }

    /// The pack kernel, which comes last, and its index.
    fn packer(&self) -> Option<(usize, PackPlan)> {
        match self.kernels.last()? {
            &ModulePlan::Pack(plan) => Some((self.kernels.len() - 1, plan)),
            _ => None,
        }
    }
}
