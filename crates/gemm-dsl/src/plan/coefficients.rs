//! The numbers of the cost model, and what each stands for.

macro_rules! coefficients {
    ($($(#[$doc:meta])* $name:ident: $h100:literal,)*) => {
        /// The model's coefficients. Times are in microseconds, and rates are per microsecond.
        /// They are fitted together, so no one of them is a measurement of the hardware.
        #[derive(Clone, Copy, Debug)]
        pub struct CostModel {
            $($(#[$doc])* pub(super) $name: f64,)*
        }

        impl CostModel {
            /// Fitted to times that `benches/calibrate` measured on an H100 SXM.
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
    launch: 1.625,
    /// What a flexible kernel adds to that, with its longer code...
    flexible_launch: 0.5655,
    /// ...and to the time of its wgmmas, as a share.
    flexible_slowness: 0.02466,
    /// What each further CTA of a cluster adds to a launch.
    cluster_launch: 0.04802,
    /// What a launch saves if it leaves half of the SMs idle, on which the next can then set up.
    early_start: 0.3721,
    /// What a single wave on every SM adds, if it reads `b` in short lines.
    short_line_start: 0.4928,
    /// What CTAs that share `b` save, by the share of their rows that lie past the edge.
    empty_rows_gain: 0.2301,
    /// What a K block adds for each doubling of the rows of tiles, times each of the waves.
    drift: 0.002392,
    /// How much slower a launch is if TMA cannot address dense rows of its output.
    unaligned_slowness: 0.2222,
    /// The operations of one SM's tensor cores.
    sm_flops: 7.825e6,
    /// How much slower they are with every SM busy, as power holds the clock down.
    throttling: 0.2452,
    /// How much slower they are on a wgmma of 64 columns, which reads more for each operation.
    narrowness: 0.02339,
    /// How much slower they are with one consumer.
    lone_slowness: 0.03218,
    /// What a K block takes beside its wgmmas.
    block_overhead: 0.01944,
    /// From the release of a stage until it is full again.
    refill: 1.312,
    /// How much longer that is if the tile ends amid a chunk.
    ragged_refill: 0.08315,
    /// The time of an FP8 operation, over that of a 16-bit one.
    fp8_time: 0.5226,
    /// The same of tf32.
    tf32_time: 1.738,
    /// The operations of one SM by `mma.sync` in a 16-bit type, by FMA, and in f64.
    warp_mma_flops: 5.505e6,
    fma_flops: 5.513e5,
    f64_flops: 7.730e5,
    /// How much slower each is for the fragments that a warp loads, on 64 by 64 sums.
    warp_mma_narrowness: 0.05505,
    fma_narrowness: 0.4449,
    f64_narrowness: 0.4167,
    /// What the warps of a portable kernel spend on the barrier of a K block.
    block_barrier: 0.05764,
    /// What a consumer spends on each operation on one of a thread's sums, to promote it.
    promotion_operation: 0.001862,
    /// The least time from one wait for such wgmmas to the next.
    promotion_wait: 0.2046,
    /// How far one consumer's wgmmas hide the promotions of another, as the exponent of a norm.
    promotion_overlap: 4.927,
    /// What an SM spends on each FP4 value that it decodes in registers, and on each FP8 one...
    fp4_decoding: 2.707e-5,
    fp8_decoding: 2.283e-5,
    /// ...and how much more with a lone consumer, whose latencies nothing hides.
    decoding_latency: 0.4561,
    /// How far that and the wgmmas hide each other, as the exponent of a norm.
    decoding_overlap: 1.7,
    /// The bytes that a kernel which copies an operand reads and writes.
    copy_rate: 3.735e6,
    /// The bytes that one SM takes in.
    sm_intake: 2.854e5,
    /// What a byte counts for there if it is multicast...
    multicast_weight: 0.01335,
    /// ...and how much more if it lies past the edge, and is filled with zeros.
    edge_weight: 8.0,
    /// How much slower they come for each doubling of the splits, and each column of the tile.
    split_slowness: 0.004978,
    /// The bytes that L2 delivers, an SM.
    l2_rate: 5.562e4,
    /// The requests of `n` consecutive tiles merge into `n` to the power of minus this...
    run_merging: 0.4329,
    /// ...and those of `n` tiles that are not consecutive, of minus this.
    stray_merging: 0.4475,
    /// Multicast requests do not merge, and cost as if this many did.
    multicast_merging: 0.994,
    /// The bytes that device memory delivers.
    memory_rate: 3.286e6,
    /// How much slower it is to a launch that leaves every SM idle.
    idle_slowness: 0.2902,
    /// What a byte of output counts for: L2 absorbs most.
    output_weight: 1.542,
    /// How far the larger of two costs hides the smaller, as the exponent of a norm: of memory and
    /// the way from L2...
    feed_overlap: 4.88,
    /// ...and of both and the arithmetic.
    arithmetic_overlap: 4.928,
    /// The same for a portable kernel.
    portable_overlap: 1.721,
    /// Between the items of a persistent CTA.
    next_item: 0.03309,
    /// Between one CTA and the next on the same SM.
    next_cta: 2.478,
    /// The bytes of its last tile that an SM stores by TMA.
    store_rate: 2.231e5,
    /// The same of earlier tiles.
    early_store_rate: 7.094e4,
    /// What a byte counts for if it is transposed on the way...
    transposed_weight: 2.044,
    /// ...and how much more if the tile ends amid a chunk.
    ragged_weight: 0.23,
    /// The bytes of sums that an SM adds and stores from shared memory.
    shared_rate: 4.375e4,
    /// What that takes however few they are.
    shared_latency: 0.09814,
    /// The two barriers of a cluster's reduction.
    cluster_barriers: 0.5724,
    /// The bytes of sums that an SM writes to slots.
    slot_rate: 4.051e5,
    /// How much slower stream-K is, whose CTAs do not read the same K blocks together.
    stream_slowness: 0.08796,
    /// A further launch, to reduce or to repack.
    helper_launch: 1.051,
    /// The bytes of slots that the reduce kernel adds.
    reduce_rate: 2.610e6,
    /// For each doubling of the pieces that it adds.
    reduce_level: 0.05147,
}
