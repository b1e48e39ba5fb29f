//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 3.20e0;
pub const PORTABLE_LAUNCH: f64 = 2.80e0;
pub const NEXT_CTA: f64 = 2.61e0;
pub const STORED_BYTE: f64 = 4.25e-5;
pub const SHARED_OUTPUT: f64 = 1.65e-4;
pub const CLUSTER_SPLIT: f64 = 2.90e-1;
pub const INSTRUCTION: f64 = 3.71e-6;
pub const MATRIX_BYTE: f64 = 4.19e-5;
pub const FURTHER_KERNEL: f64 = 1.59e0;
pub const PARTIAL_BYTE: f64 = 4.08e-7;
pub const DECODED_VALUE: f64 = 1.40e-5;
pub const WGMMA_PRODUCT: f64 = 9.21e-8;
pub const WGMMA_WAVES: f64 = 2.65e-9;
pub const PROMOTION: f64 = 5.33e-5;
pub const PROMOTED_ACCUMULATOR: f64 = 4.90e-6;
pub const WARP_MMA_PRODUCT: f64 = 4.05e-7;
pub const PORTABLE_BLOCK: f64 = 1.62e-1;
pub const LOADED_BYTE: f64 = 9.86e-6;
pub const COPIED_BYTE: f64 = 2.07e-5;
pub const WEIGHT_BYTE: f64 = 2.57e-7;
