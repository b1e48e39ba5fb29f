//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 1.54e0;
pub const PORTABLE_LAUNCH: f64 = 2.02e0;
pub const FIRST_VECTOR: f64 = 3.89e-4;
pub const LAST_JOB: f64 = 1.13e-1;
pub const LAST_STEP: f64 = 4.69e-2;
pub const CTA: f64 = 1.45e-1;
pub const FMA_JOB: f64 = 2.54e-17;
pub const FMA_STEP: f64 = 2.05e-2;
pub const MMA_JOB: f64 = 1.38e-2;
pub const MMA_STEP: f64 = 1.66e-3;
pub const F64_MMA_STEP: f64 = 2.76e-3;
pub const RAGGED_JOB: f64 = 2.33e-2;
pub const VECTOR: f64 = 2.18e-4;
pub const WORDS: f64 = 1.82e-4;
pub const ELEMENTS: f64 = 4.02e-4;
pub const OPERAND_BYTE: f64 = 3.54e-7;
pub const OUT_BYTE: f64 = 3.93e-7;
