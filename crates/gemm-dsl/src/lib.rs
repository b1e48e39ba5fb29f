//! The compiler behind `gemm_kernel!`. Data flows one way: text, [`Spec`], [`Plan`], PTX, [`Launch`].
//!
//! This crate serves `gemm-macros`, `gemm-runtime` and the `gemm` command, which pin its exact
//! version. Its API changes freely: programs should depend on `gemm-runtime`.

mod codegen;
mod explain;
pub mod expr;
mod format;
mod heuristics;
mod launch;
mod plan;
mod ptx;
pub mod quantise;
pub mod route;
mod spec;
pub mod target;
mod text;

pub use codegen::Module;
pub use format::{
    Block, DType, Elements, Minifloat, OperandFormat, PackedFormat, Pieces, Scale, ScaleLayout,
};
pub use heuristics::{Builds, Outline, cost};
pub use launch::{
    ArgValue, Argument, Batches, Grid, InputWords, Job, Launch, Launches, Matrix, PackedMatrix,
    Packing, Problem, StridedMatrix, Summands, TensorMap, TooLarge, Way,
};
pub use plan::{Choice, ModulePlan, Plan, Resources, Size, Summand};
pub use ptx::{Violation, inject, restrict_cluster_fences};
pub use spec::signature;
pub use spec::{
    Accumulate, Batch, Cluster, Determinism, Diagnostic, F32As, Key, Layout, MAX_DECLARATION_BYTES,
    Major, Precision, Reduction, Shape, Side, Spec, SpecError, Tile, ValueError, entry_spans,
};
pub use target::{Arch, Feature, Isa};
pub use text::{has_leading_zero, thousands};
