//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 1.65e0;
pub const PORTABLE_LAUNCH: f64 = 1.97e0;
pub const FIRST_VECTOR: f64 = 4.22e-4;
pub const LAST_JOB: f64 = 1.08e-1;
pub const LAST_STEP: f64 = 4.31e-2;
pub const CTA: f64 = 1.41e-1;
pub const FMA_JOB: f64 = 2.03e-3;
pub const FMA_STEP: f64 = 2.21e-2;
pub const MMA_JOB: f64 = 1.47e-2;
pub const MMA_STEP: f64 = 3.01e-3;
pub const F64_MMA_STEP: f64 = 5.21e-3;
pub const RAGGED_JOB: f64 = 2.70e-2;
pub const VECTOR: f64 = 1.68e-4;
pub const WORDS: f64 = 2.18e-4;
pub const ELEMENTS: f64 = 3.15e-4;
pub const OPERAND_BYTE: f64 = 3.57e-7;
pub const OUT_BYTE: f64 = 3.64e-7;
