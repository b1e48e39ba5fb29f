//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 1.50e+00;
pub const PORTABLE_LAUNCH: f64 = 3.00e+00;
pub const FIRST_STAGE_BYTE: f64 = 1.00e-05;
pub const NEXT_CTA: f64 = 1.30e+00;
pub const STORED_BYTE: f64 = 2.60e-05;
pub const SHARED_OUTPUT: f64 = 2.00e-04;
pub const CLUSTER_SPLIT: f64 = 3.00e-01;
pub const FURTHER_KERNEL: f64 = 1.00e+00;
pub const PARTIAL_BYTE: f64 = 4.00e-07;
pub const DECODED_VALUE: f64 = 1.50e-05;
pub const LONE_DECODED_VALUE: f64 = 5.00e-06;
pub const WGMMA_PRODUCT: f64 = 7.50e-08;
pub const WGMMA_WAVES: f64 = 3.00e-09;
pub const WGMMA_THREE_CONSUMERS: f64 = 1.00e-09;
pub const PROMOTION: f64 = 1.00e-04;
pub const PROMOTED_ACCUMULATOR: f64 = 4.00e-06;
pub const PORTABLE_DECODED_VALUE: f64 = 1.50e-05;
pub const WARP_MMA_PRODUCT: f64 = 2.00e-07;
pub const PORTABLE_BLOCK: f64 = 3.00e-02;
pub const LOADED_BYTE: f64 = 1.00e-05;
pub const COPIED_BYTE: f64 = 1.50e-05;
pub const WEIGHT_BYTE: f64 = 2.80e-07;
pub const IDLE_SMS: f64 = 1.00e-07;
pub const CLUSTERED_BYTE: f64 = 1.00e-09;
