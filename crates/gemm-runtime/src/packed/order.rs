//! The order of K that brings each group of act-order weights together.

use gemm_dsl::{Scale, Size};

use crate::Result;
use crate::error::mismatch;

/// For each list of K groups, the stored k of each packed one. It is empty if nothing would move.
pub fn of(g_idx: Option<&[i32]>, scale: Scale, size: Size) -> Result<Vec<i32>> {
    let (Some(g_idx), Some(depth)) = (g_idx, scale.block_depth()) else {
        return Ok(Vec::new());
    };
    let [k, batches, depth] = [size.shape.k, size.batches, depth].map(|it| it as usize);
    if g_idx.len() != k && g_idx.len() != k * batches {
        let each = if batches > 1 {
            ", or as many for each expert"
        } else {
            ""
        };
        let needed = format!("{k}, one for each k{each}");
        return Err(mismatch("g_idx", format!("{} values", g_idx.len()), needed));
    }
    let mut orders = Vec::with_capacity(g_idx.len());
    for groups in g_idx.chunks(k.max(1)) {
        let mut order = Vec::from_iter(0..k as i32);
        order.sort_by_key(|&k| groups[k as usize]);
        let sorted = order.iter().map(|&k| groups[k as usize]);
        let due = (0..k).map(|index| (index / depth) as i32);
        if let Some((found, due)) = sorted.zip(due).find(|(found, due)| found != due) {
            let group = found.min(due);
            let members = groups.iter().filter(|&&it| it == group).count();
            let needed = format!(
                "a list of groups 0 to {}, with {depth} values in each but the last",
                k.div_ceil(depth) - 1
            );
            return Err(mismatch(
                "g_idx",
                format!("a list with {members} values in group {group}"),
                needed,
            ));
        }
        orders.extend(order);
    }
    if orders.chunks(k.max(1)).all(<[i32]>::is_sorted) {
        orders.clear();
    }
    Ok(orders)
}
