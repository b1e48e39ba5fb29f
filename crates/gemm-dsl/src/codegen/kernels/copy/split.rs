//! The split kernel, which makes pieces of f32 values at any address and pitch, and the measure kernel,
//! which first finds the scales of rows for the pieces that have those.

use super::{SOURCE, Segment, TARGET, param};
use crate::format::{DType, Pieces};
use crate::plan::{CopyParam, CopyPlan, Lines, Range};
use crate::ptx::{Branch, Cmp, Global, IntegerFold, Ptx, Reg, Special};
use crate::target::WARP_THREADS;

const VALUES: usize = CopyPlan::SPLIT[0] as usize;
const LINES: u32 = CopyPlan::SPLIT[1];
/// ptxas would otherwise work out every address at once, and leave too few loads in flight.
const CTAS_AN_SM: u32 = 4;
const BYTES: u32 = DType::F32.bytes();
const FRACTION_BITS: u32 = 23;
/// A row's scale has half of the exponent field of its largest value, and this much more. Divided by it
/// twice, that value lies from 2^13 to 2^15: near the top of f16, and safe from rounding past it.
const SCALE_OFFSET: u32 = 57;

/// The bits of a lane's values in one line. Those that the operand lacks are zeros.
type Values = [Reg<u32>; VALUES];

pub(super) fn emit(ptx: &Ptx, pieces: Pieces, lines: Lines, is_batched: bool) {
    ptx.comment("Each lane takes four values of each of its warp's lines.");
    let segment = Segment::new(
        ptx,
        CopyPlan::Split(pieces, lines),
        VALUES as u32,
        is_batched,
    );
    ptx.share_sm(CTAS_AN_SM);
    ptx.wait_and_launch_dependents();

    let loaded = load(ptx, &segment);
    let reciprocals = match pieces {
        Pieces::ThreeBf16 => Vec::new(),
        Pieces::TwoF16 => load_reciprocals(ptx, &segment, lines),
    };
    ptx.comment(
        "Round each value, and then what that leaves. The pitch has room for whole vectors.",
    );
    let targets = targets(ptx, &segment, pieces, lines);
    for (line, (values, (is_wanted, addresses))) in loaded.iter().zip(targets).enumerate() {
        let mut rest: [Reg<f32>; VALUES] = std::array::from_fn(|index| {
            let value = ptx.reinterpret(values[index]);
            let row = if lines == Lines::AlongK { line } else { index };
            (reciprocals.get(row)).map_or(value, |&it| ptx.mul(ptx.mul(value, it), it))
        });
        for (piece, &address) in addresses.iter().enumerate() {
            let words = [0, 2].map(|at| ptx.round_pair(pieces.dtype(), rest[at], rest[at + 1]));
            ptx.when(is_wanted, || ptx.store(address, &words));
            if piece + 1 < addresses.len() {
                let halves = words.map(|word| ptx.halves(word));
                for (rest, &half) in rest.iter_mut().zip(halves.as_flattened()) {
                    *rest = (ptx.real(*rest) - ptx.widen(pieces.dtype(), half)).register();
                }
            }
        }
    }
    if pieces == Pieces::ThreeBf16 {
        note_range(ptx, loaded.as_flattened());
    }
}

pub(super) fn emit_measure(ptx: &Ptx, lines: Lines, is_batched: bool) {
    let plan = CopyPlan::Measure(lines);
    ptx.comment("Each lane takes four values of each of its warp's lines.");
    let segment = Segment::new(ptx, plan, VALUES as u32, is_batched);
    ptx.wait_and_launch_dependents();

    let fields = match lines {
        Lines::AlongK => {
            let of_line = |values: &Values| largest_field(ptx, values);
            let fields = Vec::from_iter(load(ptx, &segment).iter().map(of_line));
            Vec::from_iter(
                fields
                    .into_iter()
                    .map(|it| ptx.fold_lanes(IntegerFold::Max, it)),
            )
        }
        Lines::AcrossK => {
            let fields = [(); VALUES].map(|()| ptx.variable("largest", 0));
            ptx.for_each("lines", 0..plan.segment()[0], LINES, |offset| {
                let line = ptx.add(segment.line, offset);
                let loaded = load(ptx, &Segment { line, ..segment });
                for (index, &field) in fields.iter().enumerate() {
                    let of_row = Vec::from_iter(loaded.iter().map(|values| values[index]));
                    ptx.set(field, ptx.max(field, largest_field(ptx, &of_row)));
                }
            });
            fields.to_vec()
        }
    };
    ptx.comment("A scale grows with its row's largest value, and so do its bits.");
    let writes = match lines {
        Lines::AlongK => is_first_lane(ptx),
        Lines::AcrossK => segment.has_line(ptx, 0),
    };
    // Atomics on one address take turns, and few warps of a long row have anything to add.
    let load = |(exists, address)| {
        let writes = ptx.and(writes, exists);
        (writes, address, ptx.load_bytes_if(writes, address, BYTES))
    };
    let noted = Vec::from_iter(scales(ptx, &segment, lines).into_iter().map(load));
    for (field, (writes, address, noted)) in fields.into_iter().zip(noted) {
        let scale = ptx.shl(ptx.add(ptx.shr(field, 1), SCALE_OFFSET), FRACTION_BITS);
        let is_news = ptx.and(writes, ptx.test(noted, Cmp::Lt, scale));
        ptx.when(is_news, || ptx.atomic_max(address, scale));
    }
}

/// The first lines of the segment: as vectors, unless they are unaligned or end early.
fn load(ptx: &Ptx, segment: &Segment) -> Vec<Values> {
    let end = ptx.add(segment.first, VALUES as u32);
    let is_vector = ptx.test(param(ptx, CopyParam::VectorLength), Cmp::Ge, end);
    let mut source = segment.addresses(ptx, SOURCE, BYTES);
    let lines = Vec::from_iter((0..LINES).map(|line| (segment.has_line(ptx, line), source(ptx))));
    let load_vector = |&(exists, at)| ptx.load_if(ptx.and(exists, is_vector), Global(at, 0), 0);
    let loaded: Vec<Values> = lines.iter().map(load_vector).collect();
    let needs_elements = ptx.and(segment.has_element(ptx, 0), ptx.not(is_vector));
    ptx.if_then("loaded", Branch::Divergent, needs_elements, || {
        for (&(has_line, address), values) in lines.iter().zip(&loaded) {
            for (index, &value) in (0..).zip(values) {
                let exists = ptx.and(has_line, segment.has_element(ptx, index));
                let from = Global(address, index * BYTES);
                ptx.set(value, ptx.load_bytes_if(exists, from, BYTES));
            }
        }
    });
    ptx.sync_warp();
    loaded
}

/// For each line, whether the lane stores its pieces, and where each goes. The zeros that fill the last
/// run of K are stored too.
fn targets(
    ptx: &Ptx,
    segment: &Segment,
    pieces: Pieces,
    lines: Lines,
) -> Vec<(Reg<bool>, Vec<Global>)> {
    let (bytes, run) = (pieces.dtype().bytes(), Pieces::RUN);
    let (k, depth) = match lines {
        Lines::AlongK => (segment.first, CopyParam::SourceLength),
        Lines::AcrossK => (segment.line, CopyParam::Lines),
    };
    let run_start = ptx.and(k, !(run - 1));
    let has_run = ptx.test(run_start, Cmp::Lt, param(ptx, depth));
    let k = ptx.mad(run_start, pieces.count() - 1, k);
    let in_target = |line, first| {
        Segment {
            line,
            first,
            ..*segment
        }
        .addresses(ptx, TARGET, bytes)
    };
    match lines {
        Lines::AlongK => {
            let mut next = in_target(segment.line, k);
            let of_line = |line| {
                let address = next(ptx);
                let each = (0..pieces.count()).map(|piece| Global(address, piece * run * bytes));
                (
                    ptx.and(has_run, segment.has_line(ptx, line)),
                    each.collect(),
                )
            };
            (0..LINES).map(of_line).collect()
        }
        Lines::AcrossK => {
            let is_wanted = ptx.and(has_run, segment.has_element(ptx, 0));
            let of_piece = |piece| in_target(ptx.offset(k, piece * run), segment.first);
            let mut nexts = Vec::from_iter((0..pieces.count()).map(of_piece));
            let of_line = |_| {
                let each = nexts.iter_mut().map(|next| Global(next(ptx), 0));
                (is_wanted, each.collect())
            };
            (0..LINES).map(of_line).collect()
        }
    }
}

/// For each row of M or N that the lane has values of, whether it exists and where its scale lies.
fn scales(ptx: &Ptx, segment: &Segment, lines: Lines) -> Vec<(Reg<bool>, Global)> {
    let (first, count, rows) = match lines {
        Lines::AlongK => (segment.line, LINES, CopyParam::Lines),
        Lines::AcrossK => (segment.first, VALUES as u32, CopyParam::SourceLength),
    };
    let rows = param(ptx, rows);
    // The launch has counted the scales of all batches in 32 bits.
    let index = segment.batch.map_or(first, |it| ptx.mad(it, rows, first));
    let address = ptx.mad_wide(index, BYTES, ptx.param(CopyParam::Notes.name()));
    let of_row = |row| {
        let exists = ptx.test(ptx.offset(first, row), Cmp::Lt, rows);
        (exists, Global(address, row * BYTES))
    };
    (0..count).map(of_row).collect()
}

/// The reciprocals of those scales. They are powers of two, so only their exponents change.
fn load_reciprocals(ptx: &Ptx, segment: &Segment, lines: Lines) -> Vec<Reg<f32>> {
    let twice_one = ptx.copy(2 * 1.0_f32.to_bits());
    let load = |(exists, address)| {
        ptx.reinterpret(ptx.sub(twice_one, ptx.load_bytes_if(exists, address, BYTES)))
    };
    scales(ptx, segment, lines).into_iter().map(load).collect()
}

/// The bits of some values, with the sign shifted out.
fn magnitudes(ptx: &Ptx, values: &[Reg<u32>]) -> impl Iterator<Item = Reg<u32>> {
    values.iter().map(|&bits| ptx.shl(bits, 1))
}

/// The exponent field of such a magnitude.
fn field(ptx: &Ptx, magnitude: Option<Reg<u32>>) -> Reg<u32> {
    ptx.shr(magnitude.expect("a lane has values"), FRACTION_BITS + 1)
}

fn largest_field(ptx: &Ptx, values: &[Reg<u32>]) -> Reg<u32> {
    field(ptx, magnitudes(ptx, values).reduce(|x, y| ptx.max(x, y)))
}

/// That of the least value but zero, or one less if that is a power of two. Less 1, a zero is the largest.
///
/// The largest of the negated magnitudes would not do: ptxas loses some of those negations.
fn least_field(ptx: &Ptx, values: &[Reg<u32>]) -> Reg<u32> {
    let below = magnitudes(ptx, values).map(|it| ptx.sub(it, 1));
    field(ptx, below.reduce(|x, y| ptx.min(x, y)))
}

fn is_first_lane(ptx: &Ptx) -> Reg<bool> {
    let lane = ptx.rem_by(ptx.special(Special::Thread), WARP_THREADS);
    ptx.test(lane, Cmp::Eq, 0)
}

/// Widens the operand's [`Range`] to hold the warp's values.
fn note_range(ptx: &Ptx, values: &[Reg<u32>]) {
    ptx.comment("Note any exponents beyond the usual ones.");
    let complement = ptx.xor(least_field(ptx, values), Range::FIELD);
    let ends = [largest_field(ptx, values), complement];
    let ends = ends.map(|end| ptx.fold_lanes(IntegerFold::Max, end));
    let (range, is_first) = (ptx.param(CopyParam::Notes.name()), is_first_lane(ptx));
    for ((offset, end), usual) in [0, BYTES].into_iter().zip(ends).zip(Range::USUAL) {
        let is_unusual = ptx.and(is_first, ptx.test(end, Cmp::Ge, usual + 1));
        ptx.if_then("noted", Branch::Divergent, is_unusual, || {
            // Where all of an operand is unusual, this spares most warps the atomic.
            let [noted] = ptx.load::<_, u32, 1>(Global(range, offset));
            let is_news = ptx.test(noted, Cmp::Lt, end);
            ptx.when(is_news, || ptx.atomic_max(Global(range, offset), end));
        });
    }
}
