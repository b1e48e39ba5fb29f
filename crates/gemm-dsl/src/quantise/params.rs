//! The parameters that every quantising kernel has: as values at launch, and as registers.

use crate::launch::params;

params! {
    source: u64 as U64,
    source_pitch: u64 as U64,
    target: u64 as U64,
    target_pitch: u64 as U64,
    tensor_scale: u64 as U64,
    scales: u64 as U64,
    /// The bytes from a scale to that of the next tile down, the next band, the next row, the
    /// fourth column on, and the next column. These five describe strided and swizzled scales alike.
    tile_stride: u64 as U64,
    band_stride: u64 as U64,
    row_stride: u64 as U64,
    quad_stride: u64 as U64,
    column_stride: u64 as U64,
    /// The sides of the scales, with their padding.
    scale_rows: u32 as U32,
    scale_columns: u32 as U32,
    rows: u32 as U32,
    k: u32 as U32,
    /// Units that start within this many columns are whole and aligned.
    source_vector_columns: u32 as U32,
    target_vector_columns: u32 as U32,
    tiles_across: u32 as U32,
    /// The threads that share a row: a power of two.
    sharers: u32 as U32,
    /// 1 if the scales that a pass raises hold nothing yet.
    is_first: u32 as U32,
}
