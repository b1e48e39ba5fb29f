//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 3.27e0;
pub const PORTABLE_LAUNCH: f64 = 2.81e0;
pub const NEXT_CTA: f64 = 2.70e0;
pub const STORED_BYTE: f64 = 4.31e-5;
pub const SHARED_OUTPUT: f64 = 1.59e-4;
pub const CLUSTER_SPLIT: f64 = 2.87e-1;
pub const FURTHER_KERNEL: f64 = 1.56e0;
pub const PARTIAL_BYTE: f64 = 4.05e-7;
pub const DECODED_VALUE: f64 = 1.39e-5;
pub const WGMMA_PRODUCT: f64 = 9.27e-8;
pub const WGMMA_WAVES: f64 = 2.94e-9;
pub const PROMOTION: f64 = 1.95e-5;
pub const PROMOTED_ACCUMULATOR: f64 = 4.90e-6;
pub const WARP_MMA_PRODUCT: f64 = 4.03e-7;
pub const PORTABLE_BLOCK: f64 = 1.62e-1;
pub const LOADED_BYTE: f64 = 9.95e-6;
pub const COPIED_BYTE: f64 = 2.06e-5;
pub const WEIGHT_BYTE: f64 = 2.59e-7;
