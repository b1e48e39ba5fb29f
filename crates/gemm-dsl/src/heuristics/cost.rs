//! The cost model: how long a launch takes.
//!
//! Each *term* counts something that the launch does, and has a coefficient, which is the microseconds
//! that one of those takes. The terms of each [`Resource`] are summed, and [`total_us`] joins the sums.
//! The coefficients are fitted together, so no one of them is a measurement of the hardware.
//! `docs/calibration.md` says how to fit them again, which any change to this file calls for.

use arrayvec::ArrayVec;

use super::epilogue_cost::EpilogueWork;
use super::small::{self, Rival};
use super::{coefficients, packed_cost};
use crate::format::{DType, Pieces};
use crate::plan::{KernelPlan, LaunchTile, MmaKind, Partition, Route, ScaleRole, Schedule, Warps};
use crate::spec::{Shape, Side};
use crate::target::{Machine, PIECE_SIDE, TMA_ALIGNMENT};

/// A K block that takes no more than this of each row of `b` reads memory in short runs.
const SHORT_LINE_BYTES: u32 = 128;

/// What a term's time is spent on. All but the first work at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// What nothing hides: the launch, the epilogue and further kernels.
    Serial,
    /// The arithmetic of the busiest SM.
    Math,
    /// Its waits for stages to be filled.
    Pipeline,
    /// The way from L2 to the SMs.
    L2,
    /// Device memory.
    Memory,
}

/// The microseconds of each resource, in the order of [`Resource`].
pub type ResourceTimes = [f64; 5];

/// One term of the formula, for one launch.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// The name of its coefficient.
    pub name: &'static str,
    /// The sum that it is part of.
    pub resource: Resource,
    /// Its coefficient.
    pub us_each: f64,
    /// How many the launch has of what it counts.
    pub count: f64,
}

/// Every term of the formula.
pub type Terms = ArrayVec<Term, 80>;

macro_rules! terms {
    ($($resource:ident { $($name:ident * $count:expr,)* })*) => {
        Terms::from_iter([$($($crate::heuristics::cost::Term {
            name: stringify!($name),
            resource: $crate::heuristics::cost::Resource::$resource,
            us_each: coefficients::$name,
            count: $count,
        },)*)*])
    };
}

pub(super) use terms;

/// The serial time, plus the 4-norm of the others. That is the longest of them if one stands out, and
/// somewhat more if they are close, as none then hides the others completely.
pub fn total_us([serial, overlapped @ ..]: ResourceTimes) -> f64 {
    let fourth_powers: f64 = overlapped.iter().map(|us| (us * us) * (us * us)).sum();
    serial + fourth_powers.sqrt().sqrt()
}

/// The time of one of the copies that share a kernel, which reads and writes this many bytes in all.
pub(crate) fn copy_us(bytes: f64, copies: usize) -> f64 {
    coefficients::FURTHER_KERNEL / copies as f64 + coefficients::COPIED_BYTE * bytes
}

/// The terms for batches of one shape.
pub(super) fn of(
    kernel: &KernelPlan,
    shape: Shape,
    partition: &Partition,
    machine: Machine,
) -> Terms {
    if kernel.mainloop.is_packed() {
        return packed_cost::of(kernel, shape, partition, machine);
    }
    let (mainloop, output) = (&kernel.mainloop, &kernel.epilogue.output);
    let (schedule, tile, input) = (
        kernel.scheduler.schedule,
        mainloop.tile,
        mainloop.arithmetic.inputs[0],
    );
    let LaunchTile { rows, columns, .. } = partition.launch_tile;
    let Warps {
        slabs,
        width,
        slices,
        ..
    } = mainloop.warps;
    let BusiestSm {
        items,
        blocks,
        busy,
    } = BusiestSm::of(kernel, partition, machine);

    // Each of these is 1 if it holds, and 0 if not.
    let tma = f64::from(mainloop.has_tma());
    let flexible = f64::from(tile.is_flexible());
    let wgmma = f64::from(mainloop.arithmetic.mma == MmaKind::Wgmma);
    let [fma, double] = [DType::F32, DType::F64].map(|dtype| f64::from(input == dtype));
    let long = fma + double;
    let one_tile = f64::from(schedule.takes_one_tile());
    let stream_k = f64::from(schedule == Schedule::StreamK);
    let split = f64::from(schedule == Schedule::StreamK || partition.splits > 1);
    let tma_store = f64::from(matches!(schedule, Schedule::Persistent | Schedule::StreamK));
    let out_pitch = u64::from(shape.n) * u64::from(output.dtype.bytes());
    let unaligned = f64::from(!out_pitch.is_multiple_of(TMA_ALIGNMENT.into()));
    let transposed = f64::from(mainloop.warps.is_swapped);
    let [lone, pair] = [1, 2].map(|ctas| f64::from(partition.launch_tile.sharing_ctas() == ctas));
    let clustered = f64::from(partition.cluster_size > 1);
    let ping_pong = f64::from(mainloop.warps.is_ping_pong());
    let three_consumers = f64::from(mainloop.warps.consumers() == 3);
    let scales_steps = f64::from(mainloop.stage.scales.has(ScaleRole::Step));
    let short_lines = f64::from(mainloop.line_bytes()[1] <= SHORT_LINE_BYTES);

    // Of the busiest SM. A tile that is narrowed still multiplies all of its columns.
    let multiplied_columns = f64::from(if tile.narrows { tile.n } else { columns });
    let area = f64::from(rows) * multiplied_columns;
    let mut depth = blocks * f64::from(tile.k);
    if mainloop.ends_at_k() {
        depth = depth.min(items * f64::from(shape.k.next_multiple_of(mainloop.run_step())));
    }
    let products = area * depth * f64::from(mainloop.arithmetic.products());
    // The tensor cores take as long for a byte of K in any type.
    let product_bytes = products * f64::from(input.bytes());
    let fragments_a_product = 1.0 / f64::from(slabs * PIECE_SIDE) + 1.0 / f64::from(width);
    // In ping-pong, two tiles are like one that two consumers share.
    let (issues, waves) = match mainloop.warps.is_ping_pong() {
        true => (1.0, (items / 2.0).max(1.0)),
        false => (f64::from(slabs), items),
    };
    let promotions = mainloop.step().map_or(0.0, |step| depth / f64::from(step));
    let outputs = items * f64::from(rows.min(shape.m) * columns);
    let out_bytes =
        f64::from(output.dtype.bytes() * output.out_results()) / f64::from(output.pairing());
    let epilogue = EpilogueWork::of(kernel, shape, partition, machine, outputs, items);
    let stored_bytes = (1.0 - long) * (1.0 - ping_pong) * tma_store * outputs * out_bytes;
    let [a_line, b_line] = mainloop.line_bytes();
    let stage_bytes = f64::from(rows.min(shape.m) * a_line + columns * b_line);
    let stages = f64::from(kernel.stages_of(partition));

    // Of the whole launch.
    let reads = Side::BOTH.map(|side| Reads::of(kernel, shape, partition, side));
    let [a, b] = &reads;
    let an_sm = |bytes: fn(&Reads) -> f64| (bytes(a) + bytes(b)) / f64::from(machine.sms);
    let kernels = f64::from(a.copied_bytes + b.copied_bytes > 0.0) + f64::from(partition.slots > 0);
    let all_outputs = f64::from(partition.batches) * f64::from(shape.m) * f64::from(shape.n);
    let rival = Rival::of(kernel, shape, partition.batches);
    // The splits of `atomic` share a slot, but each writes all of it.
    let partials = match schedule {
        Schedule::AtomicSplitK(_) => partition.items,
        _ => partition.slots,
    };

    terms! {
        Serial {
            // From the end of one launch to the first data of the next. A portable kernel cannot
            // overlap the one before, and a flexible one has more to set up.
            LAUNCH * tma,
            PORTABLE_LAUNCH * (1.0 - tma),
            FLEXIBLE_LAUNCH * flexible,
            // The next launch can set itself up early only on idle SMs.
            BUSY_SMS * wgmma * busy,
            // A stage that is multicast waits for the last of its CTAs to start.
            FIRST_MULTICAST_BYTE * (1.0 - lone) * stage_bytes,
            // Between two tiles on one SM.
            NEXT_CTA * tma * one_tile * (items - 1.0),
            NEXT_FLEXIBLE_TILE * flexible * (items - 1.0),
            // The epilogue in registers. Lanes store what TMA cannot address.
            STORED_BYTE * stored_bytes,
            TRANSPOSED_BYTE * transposed * stored_bytes,
            UNALIGNED_TRANSPOSED_BYTE * unaligned * transposed * stored_bytes,
            // The epilogue through shared memory, and each doubling of the splits that it adds up.
            SHARED_BYTE * one_tile * outputs * f64::from(output.accumulator.bytes()),
            CLUSTER_SPLIT * one_tile * items * f64::from(partition.splits).log2(),
            // The warps of f32 and f64 add up a tile's slices, and store it themselves.
            SLICED_BYTE * long * items * area * f64::from(slices.ilog2() * output.accumulator.bytes()),
            LANE_STORE * long * tma_store * outputs,
            // What a closure and its ops add to either, unless another consumer's wgmmas hide it.
            EXPOSED_ACCUMULATOR * epilogue.exposed * f64::from(output.closure.is_some()) * (1.0 - ping_pong),
            EXPOSED_INSTRUCTION * epilogue.exposed * epilogue.instructions,
            MATRIX_BYTE * (1.0 - ping_pong) * epilogue.exposed * epilogue.matrix_bytes,
            UNIT_INSTRUCTION * epilogue.in_units * epilogue.instructions,
            UNIT_MATRIX_BYTE * epilogue.in_units * epilogue.matrix_bytes,
            ROLLED_ACCUMULATOR * epilogue.in_units * f64::from(output.is_rolled()),
            // A flexible kernel that takes a matrix in its registers loses about this much once, however small its tile.
            FIRST_MATRIX * flexible * tma_store * f64::from(output.has_matrices()),
            // In ping-pong, one warpgroup finishes the last tile alone. Before that, its epilogues take
            // issue slots from the other's wgmmas, and long ones take more for each instruction.
            LAST_BYTE * ping_pong * epilogue.exposed * (out_bytes + epilogue.matrix_bytes),
            LAST_INSTRUCTION * ping_pong * epilogue.exposed * epilogue.instructions,
            HIDDEN_BYTE * epilogue.hidden * (out_bytes + epilogue.matrix_bytes),
            HIDDEN_INSTRUCTION * epilogue.hidden * epilogue.instructions.powi(2),
            // The kernel that expands or transposes operands, and the one that adds up partials.
            FURTHER_KERNEL * kernels,
            COPIED_BYTE * (a.copied_bytes + b.copied_bytes),
            PARTIAL_BYTE * partials as f64 * kernel.slot_bytes(partition) as f64,
            // What shows only where K is short and a side is narrow, so that a small kernel competes.
            SHORT_LAUNCH * rival.is_short,
            SHORT_ITEM * rival.is_short * (items - 1.0),
            REPACK_KERNEL * rival.repacked,
            REPACKED_LINE * rival.repacked_lines,
            UNALIGNED_OUTPUT * rival.unaligned_outputs,
            // A small kernel needs no unaligned operand repacked. Nor, at any shape, do pieces.
            REPACKED_BYTE * long.max(rival.is_short) * small::repacked_bytes(kernel, shape, partition.batches),
        }
        Math {
            // The wgmmas, and what they take however narrow they are.
            WGMMA_PRODUCT * wgmma * product_bytes,
            WGMMA_ISSUE * wgmma * depth * f64::from(input.bytes()) * issues,
            // They are slower over many waves, under stream-K, and from three consumers.
            WGMMA_WAVES * wgmma * product_bytes * waves.log2(),
            WGMMA_STREAM_K * wgmma * product_bytes * stream_k,
            WGMMA_THREE_CONSUMERS * wgmma * product_bytes * three_consumers,
            // In ping-pong they are slower on a low tile, whose stages fill more often, and beside a matrix's loads.
            WGMMA_LOW_PING_PONG * ping_pong * product_bytes * f64::from(slabs == 1),
            WGMMA_BESIDE_MATRIX * ping_pong * product_bytes * f64::from(output.has_matrices()),
            // The other ways to multiply, and the fragments that warps load for them.
            WARP_MMA_PRODUCT * (1.0 - wgmma - fma - double) * product_bytes,
            FMA_PRODUCT * fma * products,
            F64_PRODUCT * double * products,
            FRAGMENT_BYTE * (1.0 - wgmma - long) * product_bytes * fragments_a_product,
            FMA_FRAGMENT * fma * products * fragments_a_product,
            // The warps of f32 and f64 also stop between two K blocks.
            LONG_BLOCK * long * blocks,
            // What the CUDA cores do between the MMAs.
            DECODED_VALUE * f64::from(mainloop.decodes()) * multiplied_columns * depth,
            PROMOTED_ACCUMULATOR * promotions * area,
            FLEXIBLE_SCALED_PROMOTION * promotions * flexible * scales_steps,
        }
        Pipeline {
            // All stages but one are being filled at once.
            STAGE_REFILL * tma * blocks / (stages - 1.0),
        }
        L2 {
            // Neighbouring SMs' requests for one line merge, unless they are multicast. They merge
            // less where CTAs are at different places along K.
            MULTICAST_BYTE * an_sm(|it| it.multicast * it.bytes * it.readers),
            MERGED_BYTE * an_sm(|it| (1.0 - it.multicast) * it.bytes * it.readers.sqrt()),
            SPLIT_BYTE * split * an_sm(|it| it.bytes * it.readers),
            // They also merge less between clusters, above all after a foreign kernel.
            CLUSTERED_BYTE * clustered * an_sm(|it| (1.0 - it.multicast) * it.bytes * it.readers.max(1.0).log2()),
            // What the busiest SM receives counts too, unless four CTAs share their loads. Pairs
            // are placed worst in a launch's first wave.
            LONE_SM_BYTE * lone * tma * blocks * stage_bytes,
            PAIRED_SM_BYTE * pair * f64::from(items == 1.0) * blocks * stage_bytes,
            // TMA is slow to fill the rows past the end of a group with zeros.
            ZERO_FILLED_BYTE * tma * blocks * zero_filled_bytes(kernel, shape, partition),
            // And the ends of lines that run along M or N, where that side is narrower than a tile.
            EMPTY_PANEL_BYTE * tma * blocks * empty_panel_bytes(kernel, shape, partition),
        }
        Memory {
            OPERAND_BYTE * (a.bytes + b.bytes),
            LONG_OUT_BYTE * long * all_outputs * out_bytes,
            SHORT_OUT_BYTE * rival.out_bytes,
            // Few SMs cannot keep memory busy.
            IDLE_SMS * (a.bytes + b.bytes) * (1.0 - busy),
            // It is slower the more rows of `b` are being read at once, and the less of each.
            OPEN_ROWS * b.bytes * busy * f64::from(columns),
            SHORT_LINE_BYTE * b.bytes * short_lines,
            // The CTAs of stream-K do not read the same K blocks together.
            STREAM_K_BYTE * (a.bytes + b.bytes) * stream_k,
        }
    }
}

/// What the SM with the most work does.
pub(super) struct BusiestSm {
    /// Its tiles, or splits of tiles.
    pub items: f64,
    /// Its K blocks, over all of those.
    pub blocks: f64,
    /// The share of the SMs that have work, on average over the waves.
    pub busy: f64,
}

impl BusiestSm {
    pub fn of(kernel: &KernelPlan, partition: &Partition, machine: Machine) -> Self {
        let (clusters, wave) = (
            partition.cluster_turns(kernel.scheduler.schedule) as f64,
            f64::from(partition.wave),
        );
        let items = (clusters / wave).ceil().max(1.0);
        let blocks = match kernel.scheduler.schedule {
            Schedule::StreamK => {
                let whole = partition.whole_tiles as f64 * f64::from(partition.blocks);
                (whole + partition.spans as f64 * f64::from(partition.span_length)) / wave
            }
            _ => items * f64::from(partition.blocks.div_ceil(partition.splits)),
        };
        let ctas_a_wave = clusters / items * f64::from(partition.cluster_size);
        Self {
            items,
            blocks,
            busy: (ctas_a_wave / f64::from(machine.sms)).min(1.0),
        }
    }
}

/// How a launch reads one operand.
struct Reads {
    /// Its size, in the type that the stages hold.
    bytes: f64,
    /// The clusters that each read all of it.
    readers: f64,
    /// 1 if they do so by multicast, and 0 if not.
    multicast: f64,
    /// What a kernel that first expands or transposes it reads and writes.
    copied_bytes: f64,
}

impl Reads {
    fn of(kernel: &KernelPlan, shape: Shape, partition: &Partition, side: Side) -> Self {
        let mainloop = &kernel.mainloop;
        let values =
            f64::from(partition.batches) * f64::from(side.rows(shape)) * f64::from(shape.k);
        let size = |dtype: DType| values * f64::from(dtype.bytes()) / f64::from(dtype.packing());
        let stored = size(side.of(mainloop.arithmetic.operands).dtype);
        let pieces = mainloop.arithmetic.pieces.map_or(1, Pieces::count);
        let bytes = size(mainloop.operand(side).dtype) * f64::from(pieces);
        Self {
            bytes,
            readers: side.of([partition.tiles_n, partition.tiles_m]).into(),
            multicast: f64::from(partition.launch_tile.sharers(side) > 1),
            copied_bytes: match side.of(mainloop.stage.routes) {
                Route::Direct | Route::Decoded | Route::Packed | Route::Split(_) => 0.0,
                Route::Transposed | Route::Expanded => stored + bytes,
            },
        }
    }
}

/// The bytes of an average stage that lie past the last row of `a`, and are loaded all the same.
fn zero_filled_bytes(kernel: &KernelPlan, shape: Shape, partition: &Partition) -> f64 {
    if kernel.mainloop.trims(Side::A) || partition.tiles_m == 0 {
        return 0.0;
    }
    let tiles = f64::from(partition.tiles_m) * f64::from(partition.launch_tile.cluster_m);
    let rows = f64::from(partition.launch_tile.rows) - f64::from(shape.m) / tiles;
    rows * f64::from(kernel.mainloop.line_bytes()[0])
}

/// The bytes of a stage that lie past the ends of an operand's lines, if those run along M or N.
fn empty_panel_bytes(kernel: &KernelPlan, shape: Shape, partition: &Partition) -> f64 {
    let LaunchTile { rows, columns, .. } = partition.launch_tile;
    let bytes = Side::BOTH.map(|side| {
        let empty = side.of([rows, columns]).saturating_sub(side.rows(shape));
        f64::from(kernel.mainloop.arithmetic.is_mn_major(side))
            * f64::from(empty * side.of(kernel.mainloop.line_bytes()))
    });
    bytes[0] + bytes[1]
}
