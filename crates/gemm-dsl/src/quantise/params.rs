//! The parameters that every quantising kernel has: as values at launch, and as registers.

use crate::launch::Argument;
use crate::ptx::{ParamKind, Ptx, Reg};

macro_rules! params {
    ($($(#[$doc:meta])* $name:ident: $rust:ident as $kind:ident,)*) => {
        #[derive(Clone, Copy)]
        pub struct Arguments {
            $($(#[$doc])* pub $name: $rust,)*
        }

        impl Arguments {
            pub fn in_order(self) -> impl Iterator<Item = Argument> {
                [$(Argument::$kind(self.$name)),*].into_iter()
            }
        }

        /// ptxas drops the loads of those that a kernel does not use.
        #[derive(Clone, Copy)]
        pub struct Params {
            $(pub $name: Reg<$rust>,)*
        }

        impl Params {
            pub const DECLARATIONS: &[(&str, ParamKind)] =
                &[$((stringify!($name), ParamKind::$kind)),*];

            pub fn load(ptx: &Ptx) -> Self {
                Self {
                    $($name: ptx.named(stringify!($name), ptx.param(stringify!($name))),)*
                }
            }
        }
    };
}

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
