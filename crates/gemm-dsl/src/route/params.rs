//! The parameters that every routing kernel has: as values at launch, and as registers.

use crate::launch::params;

params! {
    /// The logits, or the ids that the caller chose.
    source: u64 as U64,
    source_pitch: u64 as U64,
    bias: u64 as U64,
    weights: u64 as U64,
    weights_pitch: u64 as U64,
    ids: u64 as U64,
    ids_pitch: u64 as U64,
    places: u64 as U64,
    places_pitch: u64 as U64,
    group_ends: u64 as U64,
    gather: u64 as U64,
    token_scales: u64 as U64,
    row_scales: u64 as U64,
    /// In the workspace, a row of each local expert's tokens for each stripe.
    counts: u64 as U64,
    tokens: u32 as U32,
    stripes: u32 as U32,
    stripe_tokens: u32 as U32,
    /// The `DType` of `source`.
    source_type: u32 as U32,
    writes_ids: u32 as U32,
    writes_scales: u32 as U32,
}
