//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 3.28e0;
pub const PORTABLE_LAUNCH: f64 = 2.81e0;
pub const NEXT_CTA: f64 = 2.69e0;
pub const STORED_BYTE: f64 = 4.33e-5;
pub const SHARED_OUTPUT: f64 = 1.58e-4;
pub const CLUSTER_SPLIT: f64 = 2.86e-1;
pub const FURTHER_KERNEL: f64 = 1.57e0;
pub const PARTIAL_BYTE: f64 = 4.01e-7;
pub const DECODED_VALUE: f64 = 1.38e-5;
pub const WGMMA_PRODUCT: f64 = 9.30e-8;
pub const WGMMA_WAVES: f64 = 3.06e-9;
pub const PROMOTION: f64 = 4.29e-5;
pub const PROMOTED_ACCUMULATOR: f64 = 4.50e-6;
pub const WARP_MMA_PRODUCT: f64 = 4.03e-7;
pub const PORTABLE_BLOCK: f64 = 1.62e-1;
pub const LOADED_BYTE: f64 = 9.98e-6;
pub const COPIED_BYTE: f64 = 2.06e-5;
pub const WEIGHT_BYTE: f64 = 2.58e-7;
