//! A typed PTX builder, its verifier and its printer. No other module formats PTX.

mod builder;
mod cluster_fence;
pub mod inject;
mod ir;
mod lower;
mod op;
mod print;
mod verify;

pub use builder::{
    Address, Branch, Global, Logic, Peer, Ptx, Real, Shared, SiteOperands, TensorBox, TensorMap,
    WgmmaRows, reciprocal,
};
pub use cluster_fence::restrict_cluster_fences;
pub use ir::{Number, ParamKind, Reg, Scalar, Special, Value};
pub use op::{Cmp, FloatCmp, IntegerFold, WarpMma, Wgmma};
pub use verify::{Violation, verify};
