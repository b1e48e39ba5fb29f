//! A short file for each kernel, which composes the parts.

mod copy;
mod pack;
mod portable;
mod reduce;
mod skinny;
mod wide;
mod wide_warps;

use super::mainloop::{Fma, MmaF64, MmaSync, PackedMmaSync};
use crate::format::DType;
use crate::plan::{MainloopKind, ModulePlan};
use crate::ptx::Ptx;
use crate::spec::Batch;

/// Emits the body of a module's entry.
pub fn emit(ptx: &Ptx, module: &ModulePlan, batch: Batch) {
    match module {
        ModulePlan::Gemm(plan) => match (plan.mainloop.kind, plan.mainloop.arithmetic.inputs[0]) {
            (MainloopKind::Wgmma(wgmma), _) if wgmma.is_skinny => skinny::emit(ptx, plan),
            (MainloopKind::Wgmma(_), _) => wide::emit(ptx, plan),
            (MainloopKind::TmaWarps, DType::F64) => wide_warps::emit::<MmaF64>(ptx, plan),
            (MainloopKind::TmaWarps, _) => wide_warps::emit::<Fma>(ptx, plan),
            (MainloopKind::CpAsync(_), DType::F64) => portable::emit::<MmaF64>(ptx, plan),
            (MainloopKind::CpAsync(_), DType::F32) => portable::emit::<Fma>(ptx, plan),
            (MainloopKind::CpAsync(_), _) if plan.mainloop.is_packed() => {
                portable::emit::<PackedMmaSync>(ptx, plan)
            }
            (MainloopKind::CpAsync(_), _) => portable::emit::<MmaSync>(ptx, plan),
        },
        ModulePlan::Reduce(plan) if plan.output.accumulator == DType::F64 => {
            reduce::emit::<f64>(ptx, plan)
        }
        ModulePlan::Reduce(plan) => reduce::emit::<f32>(ptx, plan),
        &ModulePlan::Copy(plan) => copy::emit(ptx, plan, batch),
        &ModulePlan::Pack(plan) => pack::emit(ptx, plan),
    }
}
