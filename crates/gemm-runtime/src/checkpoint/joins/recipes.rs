//! Scales in a finer recipe, which means the same and can be cut in more places.

use gemm_dsl::{DType, Scale};

use crate::checkpoint::recognise::parts::Parts;

/// The rows and the run of K that share a scale. `None` is the whole side.
pub fn block(scale: Scale) -> [Option<u32>; 2] {
    [scale.block_rows(), scale.block_depth()]
}

/// The recipes that hold the scales of all these parts exactly, the coarsest first.
pub fn common(parts: &[Parts<'_>]) -> Vec<Scale> {
    let first = parts[0].scale;
    if parts
        .iter()
        .any(|it| it.scale.stored_as(DType::F32).is_none())
    {
        return Vec::from_iter(parts.iter().all(|it| it.scale == first).then_some(first));
    }
    let is_one_type = parts.iter().all(|it| it.scale.dtype() == first.dtype());
    let dtype = first.dtype().filter(|_| is_one_type).unwrap_or(DType::F32);
    let tiles = |fine: Scale, part: &Parts<'_>| {
        let mut sides = block(part.scale).into_iter().zip(block(fine));
        fine.elements().include(part.elements.dtype)
            && sides.all(|(own, fine)| own.is_none_or(|own| fine.is_some_and(|it| own % it == 0)))
    };
    let mut recipes = Vec::from_iter(Scale::all().filter_map(|it| it.stored_as(dtype)));
    recipes.retain(|&fine| parts.iter().all(|part| tiles(fine, part)));
    recipes.sort_by_key(|&it| {
        let [rows, depth] = block(it).map(|side| side.unwrap_or(u32::MAX));
        std::cmp::Reverse([depth, rows])
    });
    recipes
}

/// The weights from `start` on, with their scales and zero points in one of the [`common`] recipes.
/// No block of that may straddle `start`.
pub fn window<'a>(
    mut parts: Parts<'a>,
    start: [u32; 2],
    size: [u32; 2],
    scale: Scale,
) -> Parts<'a> {
    let (own, fine) = (block(parts.scale), block(scale));
    let first = [0, 1].map(|it| fine[it].map_or(0, |side| start[it] / side));
    let repeat = [0, 1].map(|it| match (own[it], fine[it]) {
        (Some(own), Some(fine)) => own / fine,
        (None, Some(_)) => u32::MAX,
        (_, None) => 1,
    });
    let grid = scale.grid(size[0], size[1]);
    let scales = parts.scales.zip(scale.dtype());
    parts.scales = scales.map(|(it, dtype)| it.read_as(dtype).window(first, grid, repeat));
    parts.zeros = parts.zeros.map(|it| it.window(first, grid, repeat));
    parts.elements = parts.elements.window(start, size, [1, 1]);
    (parts.scale, parts.size) = (scale, size);
    parts
}
