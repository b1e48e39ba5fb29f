//! The cost model: how long a launch takes, from its waves, its bytes and its reduction.

use super::{Partition, Scheme, TiledPlan};
use crate::Shape;
use crate::hardware::Machine;

macro_rules! coefficients {
    ($($(#[$doc:meta])* $name:ident: $h100:literal,)*) => {
        /// The model's coefficients. Times are in microseconds, and rates are per microsecond.
        #[derive(Clone, Copy, Debug)]
        pub struct CostModel {
            $($(#[$doc])* $name: f64,)*
        }

        impl CostModel {
            /// Fitted to an H100 SXM by `benches/calibrate`.
            pub const H100: Self = Self { $($name: $h100,)* };

            /// Each coefficient and its name, for fitting.
            pub fn coefficients(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

coefficients! {
    /// From the end of one launch to the first data of the next.
    launch: 2.0,
    /// The operations of one SM's tensor cores.
    sm_flops: 7.0e6,
    /// The bytes that one SM takes in.
    sm_intake: 1.1e5,
    /// The least time for a K block, however small.
    block: 0.1,
    /// The operations an SM at the card's power limit, if moving data took no power.
    powered_flops: 7.0e6,
    /// The operations that take as much power as one byte from L2.
    flops_per_byte: 20.0,
    /// The bytes that L2 delivers, an SM.
    l2_rate: 5.5e4,
    /// The bytes that device memory delivers.
    memory_rate: 3.1e6,
    /// How much of that is lost, in proportion to the SMs that a launch leaves idle.
    idle_loss: 0.1,
    /// What a byte of output counts for against that rate: L2 absorbs some.
    output_weight: 0.7,
    /// How sharply the tightest limit alone decides: the exponent of a norm over all of them.
    sharpness: 6.0,
    /// The bytes of its last tile that an SM stores by TMA.
    store_rate: 4.0e4,
    /// Between the items of a persistent CTA.
    next_item: 0.2,
    /// Between one CTA and the next on the same SM.
    next_cta: 1.0,
    /// The bytes of sums that an SM adds and stores from shared memory.
    shared_rate: 5.0e4,
    /// The two barriers of a cluster's reduction.
    cluster_barriers: 0.5,
    /// For each further CTA in a cluster, which must all start at once.
    cluster_member: 0.03,
    /// The bytes of sums that an SM writes to slots.
    slot_rate: 4.0e4,
    /// A further launch, to reduce or to repack.
    helper_launch: 1.5,
    /// The bytes of slots that the reduce kernel adds.
    reduce_rate: 3.5e6,
}

/// The scalar additions of `atomic` move bytes this many times slower than stores do. This decides
/// only how many splits an `atomic` with no count gets.
const ATOMIC_SLOWDOWN: f64 = 4.0;

impl CostModel {
    pub(super) fn time(
        &self,
        plan: &TiledPlan,
        shape: Shape,
        partition: &Partition,
        machine: Machine,
    ) -> f64 {
        let [m, n, k] = [shape.m, shape.n, shape.k].map(f64::from);
        let sms = f64::from(machine.sms);
        let [input_size, output_size] =
            [plan.precision.a, plan.precision.out].map(|it| f64::from(it.bytes()));
        let Load {
            items,
            blocks,
            ctas,
            busy_sms,
        } = Load::of(plan, partition, machine);

        // Rows past the edge are multiplied, but not loaded.
        let columns = partition.tile_columns / plan.cluster_n;
        let [rows, columns, depth] = [plan.tile.m, columns, plan.tile.k].map(f64::from);
        let block_flops = 2.0 * rows * f64::from(plan.tile.n) * depth;
        let block_bytes = (rows + columns) * depth * input_size;
        let block_time = self.norm([
            block_flops / self.sm_flops,
            block_bytes / self.sm_intake,
            self.block,
        ]);
        let sums = rows.min(m) * columns;
        let (between_items, last_item) = match plan.scheme {
            Scheme::Whole => (self.next_item, sums * output_size / self.store_rate),
            Scheme::Cluster => {
                let barriers = if partition.splits > 1 {
                    self.cluster_barriers
                } else {
                    0.0
                };
                let finish = 4.0 * sums / self.shared_rate + barriers;
                (self.next_cta + finish, finish)
            }
            Scheme::StreamK => (self.next_item, 4.0 * sums / self.slot_rate),
            Scheme::TwoPhase | Scheme::Atomic => {
                let slowdown = if plan.scheme == Scheme::Atomic {
                    ATOMIC_SLOWDOWN
                } else {
                    1.0
                };
                let finish = slowdown * 4.0 * sums / self.slot_rate;
                (self.next_item + finish, finish)
            }
        };
        let on_one_sm = blocks * block_time + (items - 1.0).max(0.0) * between_items;

        let l2_bytes =
            (m * f64::from(partition.tiles_n) + n * f64::from(partition.tiles_m)) * k * input_size;
        let flops = 2.0 * m * n * k;
        let power = (flops + self.flops_per_byte * l2_bytes) / (self.powered_flops * sms);
        let memory_bytes = (m + n) * k * input_size + self.output_weight * m * n * output_size;
        let memory =
            memory_bytes / self.memory_rate * (1.0 + self.idle_loss * (1.0 - busy_sms / sms));
        let limit = self.norm([on_one_sm, power, l2_bytes / (self.l2_rate * sms), memory]);

        let start = self.launch + self.cluster_member * (ctas - 1.0);
        let slot_bytes = partition.slots as f64 * plan.slot_bytes(partition) as f64;
        let reduce = if partition.slots > 0 {
            self.helper_launch + slot_bytes / self.reduce_rate
        } else {
            0.0
        };
        start + limit + last_item + reduce
    }

    /// The time to repack an operand of this many bytes.
    pub(super) fn repack_time(&self, bytes: u64) -> f64 {
        self.helper_launch + 2.0 * bytes as f64 / self.memory_rate
    }

    /// A little more than the largest of several times that overlap.
    fn norm<const COUNT: usize>(&self, times: [f64; COUNT]) -> f64 {
        let powers = times.map(|time| time.powf(self.sharpness));
        powers.iter().sum::<f64>().powf(self.sharpness.recip())
    }
}

/// What the busiest SM does.
struct Load {
    items: f64,
    blocks: f64,
    /// The CTAs of its cluster.
    ctas: f64,
    /// How many SMs have work, on average over the waves.
    busy_sms: f64,
}

impl Load {
    fn of(plan: &TiledPlan, partition: &Partition, machine: Machine) -> Self {
        let ctas = plan.cluster_size(partition.splits);
        let wave = f64::from(machine.resident_clusters(ctas));
        let clusters = partition.cluster_turns(plan) as f64;
        let items = (clusters / wave).ceil().max(1.0);
        let blocks = match plan.scheme {
            Scheme::StreamK => {
                let whole = partition.whole_tiles as f64 * f64::from(partition.blocks);
                (whole + partition.spans as f64 * f64::from(partition.span_length)) / wave
            }
            _ => items * f64::from(partition.blocks.div_ceil(partition.splits)),
        };
        let ctas = f64::from(ctas);
        Self {
            items,
            blocks,
            ctas,
            busy_sms: (clusters / items * ctas).min(machine.sms.into()),
        }
    }
}
