//! A short file for each kernel, which composes the parts.

mod combine;
mod copy;
mod elementwise;
mod finish;
mod pack;
mod ping_pong;
mod portable;
mod reduce;
mod skinny;
mod small;
mod wide;
mod wide_warps;

use super::mainloop::{Fma, MmaF64, MmaSync, PackedMmaSync};
use crate::format::DType;
use crate::plan::{MainloopKind, ModulePlan, OutputPlan};
use crate::ptx::{Number, Ptx};
use crate::spec::Batch;

/// Emits the body of a module's entry.
pub fn emit(ptx: &Ptx, module: &ModulePlan, batch: Batch) {
    match module {
        ModulePlan::Gemm(plan) => match (plan.mainloop.kind, plan.mainloop.arithmetic.inputs[0]) {
            (MainloopKind::Wgmma(wgmma), _) if wgmma.is_skinny => skinny::emit(ptx, plan),
            _ if plan.mainloop.warps.is_ping_pong() => ping_pong::emit(ptx, plan),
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
        ModulePlan::Small(plan) => small::emit(ptx, plan),
        ModulePlan::Reduce(plan) | ModulePlan::Elementwise(plan) | ModulePlan::Finish(plan) => {
            match (plan.combine, plan.output.accumulator) {
                (Some(sums), _) => combine::emit(ptx, &plan.output, sums),
                (_, DType::F64) => without_product::<f64>(ptx, module, &plan.output),
                _ => without_product::<f32>(ptx, module, &plan.output),
            }
        }
        &ModulePlan::Copy(plan) => copy::emit(ptx, plan, batch),
        &ModulePlan::Pack(plan) => pack::emit(ptx, plan),
    }
}

/// The body of a kernel that runs or finishes an epilogue whose accumulators have the type `S`.
fn without_product<S: Number>(ptx: &Ptx, module: &ModulePlan, output: &OutputPlan) {
    match module {
        ModulePlan::Reduce(_) => reduce::emit::<S>(ptx, output),
        ModulePlan::Finish(_) => finish::emit::<S>(ptx, output),
        _ => elementwise::emit(ptx, output, |runs| {
            vec![[ptx.copy(S::from(0.0)); _]; runs.len()]
        }),
    }
}
