//! Leading dimensions, the ends of groups, and the rows that are gathered.

use anyhow::{Context, Result, bail, ensure};
use gemm_dsl::signature::{Arg, Batching};
use gemm_dsl::{Batch, Shape, Spec};
use gemm_runtime::checkpoint::tools::{Stack, Tensor};

pub const GROUP_ENDS: &str = "group_ends";

/// The ways to read a tensor as batches that each `fit`, those with a leading dimension first.
/// If there is none, the error ends a sentence on the shape that is needed.
pub fn readings<'a>(
    batching: Batching,
    stack: &Stack<'a>,
    fit: impl Fn(&Tensor<'a>) -> bool,
) -> Result<Vec<Stack<'a>>, &'static str> {
    let mut readings = Vec::from_iter(stack.split().into_iter().chain([stack.clone()]));
    readings.retain(|reading| fit(&reading.first));
    let would_lead = !readings.is_empty();
    if !batching.repeats() {
        readings.retain(|it| it.batches == 1 && it.first.shape == stack.first.shape);
    }
    match batching {
        _ if !readings.is_empty() => Ok(readings),
        Batching::PerBatch => Err(", after a leading dimension if there are batches"),
        Batching::PerExpert => Err(", after a leading dimension if each expert has its own"),
        _ if !would_lead => Err(""),
        Batching::GroupedRows | Batching::Shared => {
            Err(", with no leading dimension: the groups share it")
        }
        Batching::Single => Err("; a leading dimension needs `batch: strided` or `grouped`"),
    }
}

/// The batches or experts of a launch. Each argument must have that many, or one.
pub fn count(arguments: &[(&str, &Stack)], experts: Option<usize>) -> Result<usize> {
    let mut batched = arguments.iter().filter(|(_, stack)| stack.batches != 1);
    let (count, reason) = match (experts, batched.clone().next()) {
        (Some(count), _) => (count, format!("`{GROUP_ENDS}` has {count} experts")),
        (None, Some((name, stack))) => {
            let count = stack.batches;
            (count as usize, format!("`{name}` has {count} batches"))
        }
        (None, None) => return Ok(1),
    };
    match batched.find(|(_, stack)| stack.batches as usize != count) {
        Some((name, stack)) => {
            bail!("`{name}` is {stack}, and {reason}: it must lead with {count}, or with 1")
        }
        None => Ok(count),
    }
}

/// The length of the list that `gather: a` takes, which is M.
pub fn gathered_rows(arg: &Arg, list: &Stack<'_>) -> Result<u32> {
    let length = match *list.first.shape {
        [length] => Some(length),
        [_, length] if arg.batching.repeats() => Some(length),
        _ => None,
    };
    let length = length.filter(|&it| it <= Shape::MAX_DIMENSION as usize);
    let of_batches = if arg.batching.repeats() {
        ", or [B, M]"
    } else {
        ""
    };
    length.map(|it| it as u32).with_context(|| {
        format!(
            "`{}` is {list}, and the declaration needs I32 or I64 [M]{of_batches}",
            arg.name
        )
    })
}

/// The row after each expert's last, or the k under `batch: grouped_k`.
pub fn group_ends(tensor: Tensor, spec: &Spec, shape: Shape) -> Result<Vec<i32>> {
    let (m, rows, holder) = match spec.batch {
        Batch::GroupedK => (shape.k, "steps along K", "`a` and `b`"),
        _ if spec.gathers => (shape.m, "rows", "`gather`"),
        _ => (shape.m, "rows", "`a`"),
    };
    let ends = (tensor.integers()?.filter(|_| tensor.shape.len() == 1)).with_context(|| {
        format!("`{GROUP_ENDS}` is {tensor}, and the declaration needs I32 or I64 [E]")
    })?;
    // Such ends would leave rows unwritten, and it is far likelier that the totals were not taken.
    let total: i128 = ends.iter().map(|&end| i128::from(end)).sum();
    ensure!(
        total != m.into() || ends.last().is_none_or(|&end| end >= m.into()),
        "`{GROUP_ENDS}` adds up to the {m} {rows} of {holder} and ends before them, so it seems to hold the \
         counts of the groups' rows: it must hold their running totals, as `cumsum` gives. If it does, \
         leave the spare {rows} out of {holder}"
    );
    let mut start = 0;
    for (expert, &end) in ends.iter().enumerate() {
        ensure!(
            end >= start,
            "`{GROUP_ENDS}` falls from {start} to {end} at expert {expert}: it must hold the \
             running totals of the groups' rows"
        );
        ensure!(
            end <= m.into(),
            "`{GROUP_ENDS}` is {end} at expert {expert}, which is past the {m} {rows} of {holder}"
        );
        start = end;
    }
    Ok(ends.into_iter().map(|end| end as i32).collect())
}
