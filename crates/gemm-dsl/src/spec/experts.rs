//! Holds `gather` and `batch: grouped_k` to the declarations that they can be part of.

use super::names::Key;
use super::scaling::Conflict;
use super::signature::Role;
use super::{Batch, F32As, Layout, Major, Precision, Reduction, Spec};
use crate::format::DType;

/// Finds what conflicts with either key, and sets that key aside so that the rest can be planned.
pub fn reconcile(spec: &mut Spec) -> Vec<Conflict> {
    let (of_gather, of_groups) = (gather_conflict(spec), grouped_k_conflict(spec));
    spec.gathers &= of_gather.is_none();
    if of_groups.is_some() {
        spec.batch = Batch::Single;
    }
    of_gather.into_iter().chain(of_groups).collect()
}

fn gather_conflict(spec: &Spec) -> Option<Conflict> {
    let name = Role::Gather.name().filter(|_| spec.gathers)?;
    if spec.batch == Batch::GroupedK {
        let message =
            "`gather: a` picks rows along M, and `batch: grouped_k` has its groups along K";
        let help = "use `gather: none`, and pass operands whose K is sorted by expert";
        return Some((Key::Gather, message.to_owned(), help.to_owned()));
    }
    if spec.precision.is_tf32() {
        let exact = Precision::new([DType::F32; 2], Some(spec.precision.out));
        return Some((
            Key::Precision,
            "`gather: a` copies rows as they are, and tf32 needs them rounded on the way"
                .to_owned(),
            format!("use `precision: {exact}`"),
        ));
    }
    if spec.layout.a == Major::Col {
        let layout = Layout {
            a: Major::Row,
            ..spec.layout
        };
        return Some((
            Key::Layout,
            "`gather: a` takes whole rows, which a column-major `a` has scattered".to_owned(),
            format!("store `a` by rows, and use `layout: {layout}`"),
        ));
    }
    let signature = spec.signature();
    let namesakes = signature.iter().filter(|arg| arg.name == name);
    (namesakes.count() > 1).then(|| {
        (
            Key::Epilogue,
            format!("`{name}` is the name of the list that `gather: a` takes"),
            format!("use `{name}_in`"),
        )
    })
}

fn grouped_k_conflict(spec: &Spec) -> Option<Conflict> {
    if spec.batch != Batch::GroupedK {
        return None;
    }
    let precision = spec.precision;
    // The tensor cores take these only with K contiguous, and no load can start amid such a line.
    let is_narrow = [precision.a, precision.b].map(DType::bytes).contains(&1);
    if is_narrow || precision.f32_as != F32As::Stored {
        let wide = match precision.a == DType::F32 {
            true => DType::F32,
            false if precision.a == DType::F16 => DType::F16,
            false => DType::Bf16,
        };
        let out = Some(precision.out).filter(|&it| it != DType::I32);
        let (fix, rest) = match is_narrow {
            true => ("dequantise the operands, and use", ", with no `scaling`"),
            false => ("use", ""),
        };
        return Some((
            Key::Precision,
            format!("`batch: grouped_k` multiplies f16, bf16, f32 or f64, and not `{precision}`"),
            format!(
                "{fix} `precision: {}`{rest}",
                Precision::new([wide; 2], out)
            ),
        ));
    }
    (spec.reduction == Some(Reduction::StreamK)).then(|| {
        (
            Key::Reduction,
            "`reduction: stream_k` cuts K on the host, which never sees the groups of `batch: grouped_k`"
                .to_owned(),
            "use `reduction: two_phase`, or `reduction: auto`".to_owned(),
        )
    })
}

impl Batch {
    /// Whether a launch takes `group_ends`.
    pub fn has_groups(self) -> bool {
        matches!(self, Self::Grouped | Self::GroupedK)
    }

    /// The mode as the order of tiles and the epilogue see it. Groups along K each have a whole output,
    /// as strided batches do.
    pub fn of_output(self) -> Self {
        match self {
            Self::GroupedK => Self::Strided,
            other => other,
        }
    }
}
