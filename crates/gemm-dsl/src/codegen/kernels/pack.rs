//! The pack kernel: each warp makes one packed tile, from weights as they are stored.

use crate::codegen::formats::packed::{Row, codec, concatenate, stored};
use crate::codegen::formats::to_f32;
use crate::codegen::mainloop::{code_vectors, field_word};
use crate::codegen::util::address::advanced;
use crate::codegen::util::divide::divide;
use crate::format::{DType, PackedFormat, Scale};
use crate::plan::{HELPER_THREADS, PackParam, PackPlan, ScaleField};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg, Special};
use crate::target::WARP_THREADS;

const WORD_BYTES: u32 = 4;
const HALF_DEPTH: u32 = PackedFormat::DEPTH / 2;

/// A thread's place among the weights.
struct Lane {
    plan: PackPlan,
    lane: Reg<u32>,
    /// The two rows of its quad. Those past the last repeat it.
    rows: [Row; 2],
    /// Where its tile starts along K.
    first_k: Reg<u32>,
}

pub fn emit(ptx: &Ptx, plan: PackPlan) {
    let thread = ptx.special(Special::Thread);
    let in_cta = ptx.div_by(thread, WARP_THREADS);
    let tile = ptx.mad(
        ptx.special(Special::Cta),
        HELPER_THREADS / WARP_THREADS,
        in_cta,
    );
    let exists = ptx.test(tile, Cmp::Lt, param(ptx, PackParam::Tiles));
    ptx.wait_and_launch_dependents();
    ptx.if_then("no_tile", Branch::Uniform, exists, || {
        let lane = Lane::new(ptx, plan, tile, ptx.rem_by(thread, WARP_THREADS));
        let target = ptx.param(PackParam::Target.name());
        let target = ptx.mad_wide(tile, plan.format.tile_bytes(), target);
        lane.pack_codes(ptx, target);
        lane.pack_fields(ptx, target);
        lane.copy_final_scales(ptx);
        lane.copy_order(ptx);
    });
}

fn param(ptx: &Ptx, param: PackParam) -> Reg<u32> {
    ptx.param(param.name())
}

/// Where one batch has what two parameters locate.
fn of_batch(ptx: &Ptx, [address, stride]: [PackParam; 2], batch: Reg<u32>) -> Reg<u64> {
    advanced(ptx, ptx.param(address.name()), batch, stride.name())
}

impl Lane {
    fn new(ptx: &Ptx, plan: PackPlan, tile: Reg<u32>, lane: Reg<u32>) -> Self {
        let (batch, in_batch) = divide(ptx, tile, param(ptx, PackParam::BatchTiles));
        let (along_k, strip) = divide(ptx, in_batch, param(ptx, PackParam::Strips));
        let source = of_batch(ptx, [PackParam::Source, PackParam::SourceStride], batch);
        let upper = ptx.mad(strip, PackedFormat::STRIP, ptx.shr(lane, 2));
        let last = ptx.sub(param(ptx, PackParam::N), 1);
        let row = |below| {
            let index = ptx.min(ptx.offset(upper, below), last);
            let address = advanced(ptx, source, index, PackParam::SourcePitch.name());
            Row {
                address,
                index,
                batch,
            }
        };
        Self {
            plan,
            lane,
            rows: [0, 8].map(row),
            first_k: ptx.mul(along_k, PackedFormat::DEPTH),
        }
    }

    /// Whether the weights have a k, and that k or else their last.
    fn within(ptx: &Ptx, k: Reg<u32>) -> (Reg<bool>, Reg<u32>) {
        let count = param(ptx, PackParam::K);
        (ptx.test(k, Cmp::Lt, count), ptx.min(k, ptx.sub(count, 1)))
    }

    /// The stored k that is packed at a k. They differ only under act-order.
    fn stored_k(&self, ptx: &Ptx, k: Reg<u32>) -> Reg<u32> {
        if !self.plan.may_sort {
            return k;
        }
        let is_sorted = ptx.test(param(ptx, PackParam::IsSorted), Cmp::Ne, 0);
        let order = [PackParam::Order, PackParam::OrderStride];
        let from = ptx.mad_wide(k, WORD_BYTES, of_batch(ptx, order, self.rows[0].batch));
        let listed = ptx.load_bytes_if(is_sorted, Global(from, 0), WORD_BYTES);
        ptx.select(is_sorted, listed, k)
    }

    /// Each half of a tile makes whole words. ptxas would spill if they were not a loop.
    fn pack_codes(&self, ptx: &Ptx, target: Reg<u64>) {
        let format = self.plan.format;
        let words = Vec::from_iter((0..format.code_words()).map(|_| ptx.variable("codes", 0)));
        ptx.for_each("half", 0..PackedFormat::DEPTH, HALF_DEPTH, |start| {
            let new = codec(format).words(ptx, &self.codes(ptx, start));
            let moved_up = words[new.len()..].iter().chain(&new);
            (words.iter().zip(moved_up)).for_each(|(&word, &later)| ptx.set(word, later));
        });
        for (range, offset) in code_vectors(format) {
            let own = ptx.mad_wide(self.lane, range.len() as u32 * WORD_BYTES, target);
            ptx.store(Global(own, offset), &words[range]);
        }
    }

    /// The codes of the lane's fragments in the half of its tile that starts at a K.
    ///
    /// What lies past the weights' K is multiplied by zeros, and so must be finite. An integer repeats the
    /// last weight, since its code of 0 may not be.
    fn codes(&self, ptx: &Ptx, start: Reg<u32>) -> Vec<Reg<u32>> {
        let (format, stored) = (
            self.plan.format,
            stored(self.plan.operand, self.plan.format),
        );
        let run = WORD_BYTES / format.input.bytes();
        let first = ptx.mad(ptx.and(self.lane, 3), run, ptx.add(self.first_k, start));
        let mut codes = Vec::new();
        for start in (0..HALF_DEPTH).step_by(4 * run as usize) {
            let place = |k| {
                let (exists, k) = Self::within(ptx, ptx.offset(first, k));
                (exists, self.stored_k(ptx, k))
            };
            let places = Vec::from_iter((start..start + run).map(place));
            for row in self.rows {
                codes.extend(places.iter().map(|&(exists, k)| {
                    let code = stored.code(ptx, row, k);
                    match format.dtype.has_integer_codes() {
                        true => code,
                        false => ptx.select(exists, code, 0),
                    }
                }));
            }
        }
        codes
    }

    fn pack_fields(&self, ptx: &Ptx, target: Reg<u64>) {
        let (format, stored) = (
            self.plan.format,
            stored(self.plan.operand, self.plan.format),
        );
        let of_rows = format.fields().map(|(field, bits)| {
            let k = ptx.offset(self.first_k, field.group() * format.group_depth());
            let (exists, k) = Self::within(ptx, k);
            let [upper, lower] = self.rows.map(|row| stored.field(ptx, row, field, k));
            (ptx.select(exists, ptx.mad(lower, 1 << 16, upper), 0), bits)
        });
        let own = ptx.mad_wide(ptx.shr(self.lane, 2), WORD_BYTES, target);
        for (index, word) in (0..).zip(concatenate(ptx, of_rows)) {
            ptx.store(Global(own, field_word(format, index)), &[word]);
        }
    }

    /// All lanes that have the same scale store it.
    fn copy_final_scales(&self, ptx: &Ptx) {
        let (scale, kept) = (self.plan.operand.scale, self.plan.format.final_scale());
        let (field, dtype): (fn(ScaleField) -> PackParam, _) = match scale.dtype() {
            _ if scale.has_global() => (PackParam::GlobalScale, DType::F32),
            Some(dtype) if kept != Scale::NONE => (PackParam::Scale, dtype),
            _ => return,
        };
        let batch = self.rows[0].batch;
        let from = of_batch(
            ptx,
            [ScaleField::Address, ScaleField::BatchStride].map(field),
            batch,
        );
        let to = of_batch(
            ptx,
            [PackParam::FinalScales, PackParam::FinalScaleStride],
            batch,
        );
        let copy = |from, to| {
            let bits = ptx.load_bytes(Global(from, 0), dtype.bytes());
            ptx.store(Global(to, 0), &[to_f32(ptx, dtype, bits)]);
        };
        let is_first = ptx.test(self.first_k, Cmp::Eq, 0);
        ptx.if_then("later_tile", Branch::Uniform, is_first, || match kept {
            Scale::TENSOR => copy(from, to),
            _ => self.rows.iter().for_each(|row| {
                let from = advanced(ptx, from, row.index, field(ScaleField::RowStride).name());
                copy(from, ptx.mad_wide(row.index, WORD_BYTES, to));
            }),
        });
    }

    /// The first quad of the first strip keeps the order of its K, for launches to sort `a` by.
    fn copy_order(&self, ptx: &Ptx) {
        if !self.plan.may_sort {
            return;
        }
        let is_sorted = ptx.test(param(ptx, PackParam::IsSorted), Cmp::Ne, 0);
        let is_due = ptx.and(is_sorted, ptx.test(self.rows[0].index, Cmp::Eq, 0));
        let to = of_batch(
            ptx,
            [PackParam::KeptOrder, PackParam::OrderStride],
            self.rows[0].batch,
        );
        let first = ptx.add(self.first_k, ptx.and(self.lane, 3));
        ptx.if_then("unsorted", Branch::Divergent, is_due, || {
            ptx.for_each("in_tile", 0..PackedFormat::DEPTH, 4, |k| {
                let (_, k) = Self::within(ptx, ptx.add(first, k));
                ptx.store(
                    Global(ptx.mad_wide(k, WORD_BYTES, to), 0),
                    &[self.stored_k(ptx, k)],
                );
            });
        });
    }
}
