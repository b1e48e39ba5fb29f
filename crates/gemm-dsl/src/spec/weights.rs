//! Holds a declaration of packed weights to the types and layouts that they can have.

use super::names::Key;
use super::scaling::Conflict;
use super::signature::Role;
use super::{Layout, Major, Spec};
use crate::format::DType;

/// A message and a fix, if either type has integer codes and the two cannot be multiplied.
pub fn type_fault(a: DType, b: DType) -> Option<(String, String)> {
    if a == DType::I8 {
        return (b != a).then(|| {
            (
                format!("an `a` of i8 multiplies only i8, and `b` is {b}"),
                "quantise both operands and use `precision: i8`, or make the weights `b`, as in `precision: bf16 * i8`".to_owned(),
            )
        });
    }
    if a.has_integer_codes() {
        return Some((
            format!("{a} is a type of weights, which must be `b`"),
            format!("multiply 16-bit activations by them, as in `precision: bf16 * {a}`"),
        ));
    }
    let takes_fp8 = matches!(b, DType::I4 | DType::U4);
    let is_legal = !b.has_integer_codes() || a.is_16_bit() || (a.is_fp8() && takes_fp8);
    let allowed = if takes_fp8 {
        "f16, bf16 or FP8"
    } else {
        "f16 or bf16"
    };
    (!is_legal).then(|| {
        (
            format!("{b} weights multiply {allowed}, and `a` is {a}"),
            format!("convert `a`, and use `precision: bf16 * {b}`"),
        )
    })
}

/// Makes the layout packed where the types imply that, and finds what does not fit it.
pub fn reconcile(spec: &mut Spec) -> Vec<Conflict> {
    let conflicts = [layout_conflict(spec), name_conflict(spec)];
    conflicts.into_iter().flatten().collect()
}

fn layout_conflict(spec: &mut Spec) -> Option<Conflict> {
    let (stated, b) = (spec.layout, spec.precision.b);
    let (message, then) = if spec.precision.implies_packing() {
        spec.layout = Layout {
            b: Major::Col,
            is_packed: true,
            ..stated
        };
        let message = format!("{b} weights are packed from `[N,K]`, and not from `[K,N]`");
        (stated.b == Major::Row).then_some((message, "and transpose them"))?
    } else {
        spec.layout.is_packed &= b.is_fp8() || b == DType::E2m1;
        let message = format!("only quantised weights are packed, and `b` is {b}");
        (spec.layout != stated).then_some((message, "for weights that are `[N,K]`"))?
    };
    Some((
        Key::Layout,
        message,
        format!("use `layout: {}` {then}", spec.layout),
    ))
}

/// `gemm run` reads the arguments of packing and those of a launch from the same files.
fn name_conflict(spec: &Spec) -> Option<Conflict> {
    let (packing, epilogue) = (spec.pack_signature(), spec.epilogue.as_ref()?);
    let is_taken = |name: &str| packing.named(name).is_some() && Role::named(name).is_none();
    let name = epilogue.names().find(|name| is_taken(name))?;
    Some((
        Key::Epilogue,
        format!("`{name}` is the name of a part of these weights"),
        format!("use `{name}_in`"),
    ))
}

impl Spec {
    /// Whether `b` may come with the group of each k. Packing then sorts K by group, and a launch sorts
    /// `a` alike, which blocks of scales along its K could not follow.
    pub fn allows_act_order(&self) -> bool {
        self.scaling[1].is_group() && self.scaling[0].block_depth().is_none()
    }
}
