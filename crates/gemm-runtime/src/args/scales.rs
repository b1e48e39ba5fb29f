//! Checks an operand's scales against its recipe.

use gemm_dsl::{Scale, ScaleLayout, Shape, Side};

use super::batching::Batching;
use crate::error::mismatch;
use crate::{AnyScales, Result};

/// What one scale argument must be.
pub struct Wanted {
    pub name: &'static str,
    pub side: Side,
    pub batching: Batching,
    /// The scaling of its operand, and its own, which differ for a global scale.
    pub recipe: Scale,
    pub scale: Scale,
    pub layout: ScaleLayout,
}

impl Wanted {
    pub fn check<'a>(
        &self,
        given: Option<AnyScales<'a>>,
        shape: Shape,
    ) -> Result<Option<AnyScales<'a>>> {
        let (name, operand, recipe) = (self.name, self.side.name(), self.recipe);
        let Some(dtype) = self.scale.dtype() else {
            let unused = || {
                mismatch(
                    name,
                    "given",
                    format!("left out, since the scaling of `{operand}` is `{recipe}`"),
                )
            };
            return given.map_or(Ok(None), |_| Err(unused()));
        };
        let grid = self.scale.grid(self.side.rows(shape), shape.k);
        let [rows, cols] = grid.map(|count| count as usize);
        let swizzled_len = ScaleLayout::swizzled_len(grid);
        let refuse = |got: String| {
            let (side, count, k) = (self.side.of(["M", "N"]), self.side.rows(shape), shape.k);
            let needed = match self.layout {
                ScaleLayout::Strided => format!("{rows}x{cols} {dtype}"),
                ScaleLayout::Swizzled => {
                    format!("{swizzled_len} dense {dtype} values, which is {rows}x{cols} swizzled")
                }
            };
            Err(mismatch(
                name,
                got,
                format!(
                    "{needed}{}, for `{recipe}` scaling with {side} = {count} and K = {k}",
                    self.batching.each()
                ),
            ))
        };
        let Some(given) = given else {
            return refuse("missing".to_owned());
        };
        let [given_rows, given_cols] = given.size;
        let oriented = match self.layout {
            ScaleLayout::Swizzled => {
                let len = given_rows as u128 * given_cols as u128;
                (len == swizzled_len.into() && given.is_dense()).then_some(given)
            }
            ScaleLayout::Strided if self.scale.block_depth().is_none() => {
                given.as_vectors(rows, self.batching.count())
            }
            ScaleLayout::Strided => (given.size == [rows, cols]).then_some(given),
        };
        let Some(oriented) = oriented.filter(|_| given.dtype == dtype) else {
            let has_gaps = self.layout == ScaleLayout::Swizzled && !given.is_dense();
            let gaps = if has_gaps { " and not dense" } else { "" };
            return refuse(format!("{}{gaps}", given.describe()));
        };
        self.batching.check(name, oriented.batches)?;
        Ok(Some(oriented))
    }
}
