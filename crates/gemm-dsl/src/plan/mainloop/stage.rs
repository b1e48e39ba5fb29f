//! What one stage of the pipeline holds.

use super::{Arithmetic, GatherPlan, OperandTile, Route, ScalePlan};
use crate::plan::{Config, CtaTile, SharedLayout};
use crate::spec::{Batch, Side, Spec};

/// With more packed weights than this on their way to each SM, memory serves some SMs long before others,
/// and the late ones cannot decode fast enough to catch up.
const PACKED_BYTES_IN_FLIGHT: u32 = 88 << 10;
/// Fewer stages leave the consumers waiting, however large they are.
const LEAST_PACKED_STAGES: u32 = 4;
/// The warps of the producer's warpgroup that issue no TMA loads.
const SPARE_WARPS: u32 = 3;

#[derive(Clone, Debug)]
pub struct StageLayout {
    /// How `a` and `b` get here, and how they lie.
    pub routes: [Route; 2],
    pub operands: [OperandTile; 2],
    /// The bytes of both. The scales lie elsewhere.
    pub bytes: u32,
    pub scales: ScalePlan,
    pub gather: Option<GatherPlan>,
}

impl StageLayout {
    /// `row_side` is the operand that gives the MMAs their rows. It comes first.
    pub fn new(spec: &Spec, arithmetic: &Arithmetic, tile: CtaTile, row_side: Side) -> Self {
        let has_few_rows = Config::has_few_rows(spec, tile.size());
        let routes = Side::BOTH.map(|side| arithmetic.route(side, has_few_rows));
        let mut operands = Side::BOTH.map(|side| {
            let sharers = tile.widest().sharers(side);
            if let (Side::B, Some(format)) = (side, arithmetic.packed) {
                return OperandTile::packed(format, (tile.n, tile.k), sharers);
            }
            let dtype = match side.of(routes) {
                Route::Decoded => spec.operand(side).dtype,
                _ => side.of(arithmetic.inputs),
            };
            let depth = arithmetic.loaded_depth(tile.k) / dtype.packing();
            let size = (side.rows(tile.size()), depth);
            OperandTile::new(dtype, arithmetic.is_mn_major(side), size, sharers)
        });
        let aligned = |bytes: u32| bytes.next_multiple_of(SharedLayout::STAGE_ALIGNMENT);
        let offset = aligned(row_side.of(operands).bytes());
        let second = &mut operands[row_side.other() as usize];
        second.offset = offset;
        let bytes = aligned(offset + second.bytes());

        // What each side's first row of a tile is always a multiple of.
        let alignments = Side::BOTH.map(|side| match (side, tile.flex) {
            (_, Some(flex)) if flex.side == side => flex.step,
            (Side::A, _) if spec.batch == Batch::Grouped || spec.gathers => 1,
            (Side::B, _) if tile.narrows => arithmetic.narrowing_step(),
            _ => side.rows(tile.size()),
        });
        let mut scales = ScalePlan::new(arithmetic, tile.size(), row_side, routes, alignments);
        let gather = GatherPlan::of(spec);
        // Rows are far more to copy than their scales.
        scales.warps = (scales.warps).min(if spec.gathers { 1 } else { SPARE_WARPS });
        Self {
            routes,
            operands,
            bytes,
            scales,
            gather,
        }
    }

    /// The warps beside a TMA producer's that gather the rows of `a`.
    pub fn gather_warps(&self) -> u32 {
        self.gather.map_or(0, |_| SPARE_WARPS - self.scales.warps)
    }

    /// Those, and the ones that bring scales.
    pub fn spare_warps(&self) -> u32 {
        self.scales.warps + self.gather_warps()
    }

    /// The most stages that make a launch faster, if there is room for any number.
    pub fn most_useful(&self) -> u32 {
        match self.operands[1] {
            b if b.is_packed => (PACKED_BYTES_IN_FLIGHT / b.bytes()).max(LEAST_PACKED_STAGES),
            _ => u32::MAX,
        }
    }

    /// Whether `b` is decoded in registers.
    pub fn decodes(&self) -> bool {
        self.routes.contains(&Route::Decoded)
    }
}
