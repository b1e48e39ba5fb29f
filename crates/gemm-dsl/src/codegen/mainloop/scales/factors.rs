//! The f32 scales that multiply accumulators.
//!
//! They apply in one order in every kernel, swapped or not, so that a result's bits do not depend on
//! which kernel ran: the uniform scales, then `a`'s, then `b`'s.

use std::collections::BTreeMap;

use crate::codegen::formats;
use crate::codegen::mainloop::accumulators::{Accumulators, Piece};
use crate::codegen::scheduler::{Owner, WorkTile};
use crate::codegen::util::address::in_batch;
use crate::codegen::util::thread::Thread;
use crate::plan::{MainloopPlan, ScaleRole, StagedScales, UniformScale};
use crate::ptx::{Branch, Global, Ptx, Reg, Shared};
use crate::spec::Batch;

const WORD_BYTES: u32 = StagedScales::WORD_BYTES;

/// The wgmmas' rows, and their columns.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

/// Scales in registers, by their axis and their place among the words of one step.
pub type Loaded = BTreeMap<(usize, u32), Reg<f32>>;

/// An operand's scales, and the address of this thread's first word of them.
type Axis<'a> = Option<(&'a StagedScales, Reg<u32>)>;

/// What a thread needs to find its factors.
pub struct ScaleFactors<'a> {
    plan: &'a MainloopPlan,
    /// The product of the scales of whole operands, unless each batch has its own.
    uniform: Option<Reg<f32>>,
    /// In the first stage.
    axes: [Axis<'a>; 2],
}

/// The factors of one step, or the final ones. Each scale is loaded, and each product taken, when it
/// is first wanted.
pub struct Factors<'a> {
    ptx: &'a Ptx,
    plan: &'a MainloopPlan,
    /// The K within the stage.
    k: u32,
    uniform: Option<Reg<f32>>,
    axes: [Axis<'a>; 2],
    /// Those of a slab's two rows, where packed weights bring their own.
    of_rows: Option<[Reg<f32>; 2]>,
    /// How many adjacent words of the columns are known to hold one scale.
    equal_words: u32,
    loaded: Loaded,
    /// The first operand's scales times the uniform ones.
    scaled: BTreeMap<u32, Reg<f32>>,
    products: BTreeMap<[Option<u32>; 2], Reg<f32>>,
}

impl<'a> ScaleFactors<'a> {
    /// This reads global memory, so it must follow the wait for the kernel before.
    pub fn new(
        ptx: &Ptx,
        plan: &'a MainloopPlan,
        thread: Thread,
        warp_row: Reg<u32>,
        warp_column: Option<Reg<u32>>,
    ) -> Self {
        let uniform = (plan.batch == Batch::Single)
            .then(|| uniform_scale(ptx, plan, Owner::default()))
            .flatten();
        let axes = [ROWS, COLUMNS].map(|axis| {
            let side = [plan.warps.row_side(), plan.warps.column_side()][axis];
            let is_wanted = |it: &&StagedScales| it.side == side && it.role != ScaleRole::Folded;
            let scales = plan.stage.scales.staged.iter().find(is_wanted)?;
            let spread = if scales.is_interleaved { 2 } else { 1 };
            let word = match axis {
                // A warp's rows start at a multiple of 16, and its columns within the first granule.
                ROWS if scales.granule >= 8 => ptx.div_by(warp_row, scales.granule),
                ROWS => ptx.mad(ptx.shr(thread.lane, 2), spread, warp_row),
                // This is 0 too. If ptxas knew that, it would move each scale to a uniform register,
                // and hold the promotion up until the load had arrived.
                _ if scales.granule >= 8 && plan.tile.flexes(side) => {
                    ptx.shr(thread.lane, plan.tile.extent(side).register(ptx))
                }
                _ if scales.granule >= 8 => ptx.copy(0),
                _ => {
                    let in_piece = ptx.mul(ptx.and(thread.lane, 3), 2 * spread);
                    warp_column.map_or(in_piece, |first| ptx.add(first, in_piece))
                }
            };
            Some((scales, ptx.mad(word, WORD_BYTES, thread.shared)))
        });
        Self {
            plan,
            uniform: uniform.map(|scale| ptx.named("uniform_scale", scale)),
            axes,
        }
    }

    /// The factors for the step that starts at `k` of a stage, or the final ones.
    pub fn factors(&self, ptx: &'a Ptx, role: ScaleRole, stage: Reg<u32>, k: u32) -> Factors<'a> {
        let in_stage =
            |(scales, first)| (scales, ptx.mad(stage, self.plan.stage.scales.bytes, first));
        Factors {
            ptx,
            plan: self.plan,
            k,
            uniform: self.uniform_for(role),
            axes: self
                .axes
                .map(|it| it.filter(|(scales, _)| scales.role == role).map(in_stage)),
            of_rows: None,
            equal_words: 1,
            loaded: Loaded::new(),
            scaled: BTreeMap::new(),
            products: BTreeMap::new(),
        }
    }

    /// Multiplies the finished accumulators by the scales that came with the last block's stage, and
    /// by what `of_batch` gave.
    pub fn apply_final(
        &self,
        ptx: &'a Ptx,
        work: &WorkTile,
        stage: Reg<u32>,
        of_batch: Option<Reg<f32>>,
        accumulators: &Accumulators,
    ) {
        let uniform = of_batch.or(self.uniform_for(ScaleRole::Final));
        if uniform.is_none() && !self.plan.stage.scales.has(ScaleRole::Final) {
            return;
        }
        ptx.comment("Scale the accumulators, if there was a K block.");
        ptx.if_then("unscaled", Branch::Uniform, work.has_begun(ptx), || {
            let factors = self.factors(ptx, ScaleRole::Final, stage, 0);
            Factors { uniform, ..factors }.apply(&accumulators.pieces());
        });
    }

    /// Starts to load the scales of a batch's whole operands, which join the final ones.
    pub fn of_batch(&self, ptx: &Ptx, owner: Owner) -> Option<Reg<f32>> {
        owner
            .batch
            .and_then(|_| uniform_scale(ptx, self.plan, owner))
    }

    /// A promotion multiplies at no cost, so the uniform scales go there if there is one.
    fn uniform_for(&self, role: ScaleRole) -> Option<Reg<f32>> {
        self.uniform
            .filter(|_| (role == ScaleRole::Step) == self.plan.step().is_some())
    }
}

impl Factors<'_> {
    /// For a launch whose tiles have this many columns. They start at multiples of that, so a flexible
    /// kernel may need only some of the words that it stages for any width.
    pub fn at_width(self, width: u32) -> Self {
        let equal_words = match self.axes[COLUMNS] {
            Some((scales, _)) if self.plan.tile.is_flexible() && scales.granule > 1 => {
                let block = scales.operand.scale.block_rows().unwrap_or(1);
                block.min(1 << width.trailing_zeros()) / scales.granule
            }
            _ => 1,
        };
        Self {
            equal_words,
            ..self
        }
    }

    /// Adds a step's accumulators, times their factors, to a piece's.
    pub fn promote(&mut self, piece: &Piece, partial: &[Reg<f32>]) {
        for ((&accumulator, &part), place) in
            piece.registers.iter().zip(partial).zip(piece.places())
        {
            match self.at(place) {
                Some(factor) => self.ptx.add_product(accumulator, part, factor),
                None => self.ptx.increase(accumulator, part),
            }
        }
    }

    /// Multiplies the accumulators by their factors.
    fn apply(mut self, pieces: &[Piece]) {
        for piece in pieces {
            self.forget_columns();
            for (&accumulator, place) in piece.registers.iter().zip(piece.places()) {
                // ptxas would take all the products of rows' and columns' scales first, and spill.
                let mut parts = self.parts(place);
                if let (Some(_), &[of_a, of_b]) = (self.plan.arithmetic.pieces, &parts[..]) {
                    // These are square roots. Their product, twice, overflows only if the result does.
                    parts = vec![self.ptx.mul(of_a, of_b); 2];
                }
                for part in parts {
                    self.ptx.multiply_by(accumulator, part);
                }
            }
        }
    }

    /// The factor of the accumulator at a row and a column, counted from the thread's first, unless
    /// it is 1.
    fn at(&mut self, place: [u32; 2]) -> Option<Reg<f32>> {
        let words = [ROWS, COLUMNS].map(|axis| self.word(axis, place[axis]));
        if let Some(&product) = self.products.get(&words) {
            return Some(product);
        }
        let product = self
            .parts(place)
            .into_iter()
            .reduce(|x, y| self.ptx.mul(x, y));
        self.products
            .extend(product.map(|product| (words, product)));
        product
    }

    /// The same factor as a part for each operand that has scales there.
    fn parts(&mut self, place: [u32; 2]) -> Vec<Reg<f32>> {
        let (ptx, of_a) = (self.ptx, usize::from(self.plan.warps.is_swapped));
        let mut parts = Vec::new();
        for axis in [of_a, 1 - of_a] {
            let Some(word) = self.word(axis, place[axis]) else {
                continue;
            };
            let scale = self.scale(axis, word);
            parts.push(match self.uniform.filter(|_| parts.is_empty()) {
                Some(uniform) => *self
                    .scaled
                    .entry(word)
                    .or_insert_with(|| ptx.mul(uniform, scale)),
                None => scale,
            });
        }
        if parts.is_empty() {
            self.uniform.into_iter().collect()
        } else {
            parts
        }
    }

    /// Loads the scales that some pieces will want: of their rows, and of their columns if there
    /// are registers for those.
    pub fn preload(mut self, pieces: &[Piece]) -> Loaded {
        let axes = if self.preloads_columns() {
            ROWS..=COLUMNS
        } else {
            ROWS..=ROWS
        };
        for place in pieces.iter().flat_map(Piece::places) {
            for axis in axes.clone() {
                self.word(axis, place[axis])
                    .map(|word| self.scale(axis, word));
            }
        }
        self.loaded
    }

    /// Takes what `preload` gave for the same step.
    pub fn with_loaded(self, loaded: Loaded) -> Self {
        Self { loaded, ..self }
    }

    /// Takes the scales of the two rows that a thread has in a slab of packed weights.
    pub fn with_rows(self, of_rows: Option<[Reg<f32>; 2]>) -> Self {
        Self { of_rows, ..self }
    }

    /// Takes a piece's products now, if they are not one for each of its accumulators.
    pub fn prepare(&mut self, piece: &Piece) {
        let is_fine = |axis: usize| self.axes[axis].is_some_and(|(scales, _)| scales.granule == 1);
        if !self.preloads_columns() {
            self.forget_columns();
        } else if !(is_fine(ROWS) && is_fine(COLUMNS)) {
            for place in piece.places() {
                self.at(place);
            }
        }
    }

    fn preloads_columns(&self) -> bool {
        self.plan.wgmma().is_some_and(|it| it.preloads_scales)
    }

    /// Frees the registers of the columns' scales, which will be loaded again if they are wanted.
    fn forget_columns(&mut self) {
        self.loaded.retain(|&(axis, _), _| axis == ROWS);
        self.scaled.clear();
        self.products.clear();
    }

    /// The bytes from this thread's first word to that of a row or a column, if that side has scales.
    fn word(&self, axis: usize, at: u32) -> Option<u32> {
        if axis == ROWS && self.of_rows.is_some() {
            return Some(at / 8 % 2);
        }
        let equal = if axis == COLUMNS { self.equal_words } else { 1 };
        self.axes[axis].map(|(scales, _)| WORD_BYTES * (scales.word_of(at) / equal * equal))
    }

    /// Loads take turns with the wgmmas' reads, so each takes as many of a thread's words as it can.
    fn scale(&mut self, axis: usize, word: u32) -> Reg<f32> {
        if let (ROWS, Some(of_rows)) = (axis, self.of_rows) {
            return of_rows[word as usize];
        }
        if let (Some((scales, first)), false) =
            (self.axes[axis], self.loaded.contains_key(&(axis, word)))
        {
            let count = match (axis, scales.granule) {
                (ROWS, 1) => 1 << u32::from(scales.is_interleaved),
                (ROWS, _) => 1,
                (_, 1) => 2 << u32::from(scales.is_interleaved),
                _ if self.equal_words >= 4 => 1,
                // Two vectors of four and a lone word, say, for nine.
                _ => [4, 2, 1]
                    .into_iter()
                    .find(|count| word / WORD_BYTES / count * count + count <= scales.rows)
                    .unwrap_or(1),
            };
            let start = word - word % (count * WORD_BYTES);
            let from = Shared(
                first,
                self.plan.shared.scales + scales.column_offset(self.k) + start,
            );
            let values = match count {
                4 => self.ptx.load::<_, f32, 4>(from).to_vec(),
                2 => self.ptx.load::<_, f32, 2>(from).to_vec(),
                _ => self.ptx.load::<_, f32, 1>(from).to_vec(),
            };
            let words = (start..).step_by(WORD_BYTES as usize);
            self.loaded
                .extend(words.map(|word| (axis, word)).zip(values));
        }
        self.loaded[&(axis, word)]
    }
}

/// The product of the scales of whole operands, if there are any.
fn uniform_scale(ptx: &Ptx, plan: &MainloopPlan, owner: Owner) -> Option<Reg<f32>> {
    let load = |scale: UniformScale| {
        let (first, dtype) = (ptx.param(scale.address.name()), scale.dtype);
        let from = in_batch(
            ptx,
            first,
            owner.batch_of(scale.side),
            scale.batch_stride.name(),
        );
        formats::to_f32(ptx, dtype, ptx.load_bytes(Global(from, 0), dtype.bytes()))
    };
    plan.arithmetic
        .uniform_scales()
        .map(load)
        .reduce(|x, y| ptx.mul(x, y))
}
