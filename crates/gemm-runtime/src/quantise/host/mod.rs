//! Quantises, dequantises and swizzles on the CPU. The bytes are those that a device gives.
//!
//! Every matrix here is dense, and row-major unless a function says otherwise.
//!
//! ```
//! use gemm_runtime::quantise::host::{Quantised, dequantise, quantise};
//! use gemm_runtime::quantise::{MxRule, Recipe, ScaleLayout};
//! use gemm_runtime::{E2M1x2, E8M0};
//!
//! let recipe = Recipe::Mx(MxRule::Ocp, ScaleLayout::Strided);
//! let it: Quantised<E2M1x2, E8M0> = quantise(recipe, [1, 4], &[1.0, -2.4, 5.0, 12.0], None)?;
//! let values = dequantise(recipe, [1, 4], &it.elements, &it.scales, it.global_scale)?;
//! assert_eq!(values, [1.0, -2.0, 4.0, 12.0]);
//! # Ok::<(), gemm_runtime::Error>(())
//! ```

mod rule;
mod swizzle;

use gemm_dsl::DType;

use super::recipe::packed_columns;
use super::{Narrow, Recipe, Wide, mismatch};
use crate::{E8M0, Element, F8E4M3, Fp8, Result, bf16, f16};

pub use swizzle::{swizzle, swizzled_len, unswizzle};

/// A quantised matrix, whose scales are of the type `S`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantised<T, S> {
    /// One row after another.
    pub elements: Vec<T>,
    /// Of [`Recipe::scale_shape`], and swizzled if the recipe says so.
    pub scales: Vec<S>,
    /// The global scale, if the recipe is `nvfp4`.
    pub global_scale: Option<f32>,
}

/// Quantises the `values` of a matrix whose `shape` is `[rows, K]`.
///
/// A `given_scale` is the scale of `tensor`, or the global scale of `nvfp4`. It is used in place of
/// computing one, and comes back in the result.
pub fn quantise<T: Narrow, S: Element>(
    recipe: Recipe,
    shape: [usize; 2],
    values: &[impl Wide],
    given_scale: Option<f32>,
) -> Result<Quantised<T, S>> {
    let blocks = Blocks::new::<T>(recipe, shape)?;
    check_length("values", values.len(), shape)?;
    check_scale_type(recipe, S::DTYPE, false)?;
    given_scale.map_or(Ok(()), |_| recipe.check_given())?;

    let mut amaxes = vec![0; blocks.grid[0] * blocks.grid[1]];
    for (index, &value) in values.iter().enumerate() {
        // Magnitudes order as their bits do, with NaN above them all.
        let amax = &mut amaxes[blocks.of(index)];
        *amax = f32::to_bits(value.into().abs()).max(*amax);
    }
    let rule = recipe.rule();
    let of_tensor = || {
        let amax = f32::from_bits(amaxes.iter().copied().max().unwrap_or(0));
        rule::f32_scale(rule, T::DTYPE, amax)
    };
    let global_scale = (recipe.scale().has_global()).then(|| given_scale.unwrap_or_else(of_tensor));
    let choose = |&amax: &u32| match (recipe, given_scale) {
        (Recipe::Tensor(_), Some(scale)) => rule::given(T::DTYPE, scale),
        _ => rule::choose(rule, T::DTYPE, f32::from_bits(amax), global_scale),
    };
    let choices: Vec<_> = amaxes.iter().map(choose).collect();

    let element = |first: usize| {
        let choice = &choices[blocks.of(first)];
        T::pack(|index| choice.scaled(values[first + index].into()))
    };
    let stored = |choice: &rule::Choice| match S::DTYPE {
        DType::F32 => bytemuck::cast(choice.bits),
        _ => bytemuck::cast(choice.bits as u8),
    };
    let mut scales: Vec<S> = choices.iter().map(stored).collect();
    if recipe.is_swizzled() {
        scales = swizzle(blocks.grid, &scales)?;
    }
    let firsts = (0..values.len()).step_by(T::DTYPE.packing() as usize);
    Ok(Quantised {
        elements: firsts.map(element).collect(),
        scales,
        global_scale,
    })
}

/// As [`quantise`], for `values` that hold one column after another. They are thus the rows of a
/// `[K, rows]` matrix, whose transpose this quantises. The result is row-major.
pub fn quantise_col_major<T: Narrow, S: Element>(
    recipe: Recipe,
    shape @ [rows, k]: [usize; 2],
    values: &[impl Wide],
    given_scale: Option<f32>,
) -> Result<Quantised<T, S>> {
    check_length("values", values.len(), shape)?;
    let by_rows = Vec::from_iter((0..values.len()).map(|at| values[at % k * rows + at / k]));
    quantise(recipe, shape, &by_rows, given_scale)
}

/// The values of a quantised matrix whose `shape` is `[rows, K]`: each element times its scales,
/// rounded once. f32 scales may also come as bf16 or f16, or as f64, which is what untyped literals
/// are. The recipe's rule plays no part.
pub fn dequantise<T: Narrow, S: Element>(
    recipe: Recipe,
    shape: [usize; 2],
    elements: &[T],
    scales: &[S],
    global_scale: Option<f32>,
) -> Result<Vec<f32>> {
    let blocks = Blocks::new::<T>(recipe, shape)?;
    let ([rows, k], packing) = (shape, T::DTYPE.packing() as usize);
    check_length("elements", elements.len(), [rows, k / packing])?;
    check_scale_type(recipe, S::DTYPE, true)?;
    check_length("scales", scales.len(), recipe.scale_shape(rows, k))?;
    if global_scale.is_some() != recipe.scale().has_global() {
        let (got, needed) = global_scale.map_or(("missing", "given"), |_| ("given", "left out"));
        return Err(mismatch(
            "global_scale",
            got,
            format!("{needed}, for `{recipe}` scaling"),
        ));
    }

    let global = f64::from(global_scale.unwrap_or(1.0));
    let factor = |&scale: &S| f64::from(scale_value(scale)) * global;
    let factors: Vec<_> = match recipe.is_swizzled() {
        true => unswizzle(blocks.grid, scales)?.iter().map(factor).collect(),
        false => scales.iter().map(factor).collect(),
    };
    let value = |index: usize| {
        let element = elements[index / packing].unpack(index % packing);
        (f64::from(element) * factors[blocks.of(index)]) as f32
    };
    Ok((0..rows * k).map(value).collect())
}

/// The blocks of one matrix.
struct Blocks {
    k: usize,
    /// The rows and columns of a block, and the blocks down and across.
    size: [usize; 2],
    grid: [usize; 2],
}

impl Blocks {
    fn new<T: Narrow>(recipe: Recipe, [rows, k]: [usize; 2]) -> Result<Self> {
        recipe.check_elements("elements", T::DTYPE)?;
        packed_columns("shape", [rows, k], T::DTYPE)?;
        let size = [recipe.scale().block_rows(), recipe.scale().block_depth()];
        Ok(Self {
            k,
            size: size.map(|side| side.map_or(usize::MAX, |side| side as usize)),
            grid: recipe.grid(rows, k),
        })
    }

    /// The block of the value at `index`.
    fn of(&self, index: usize) -> usize {
        index / self.k / self.size[0] * self.grid[1] + index % self.k / self.size[1]
    }
}

fn scale_value<S: Element>(scale: S) -> f32 {
    match S::DTYPE {
        DType::E8m0 => bytemuck::cast::<_, E8M0>(scale).to_f32(),
        DType::E4m3 => bytemuck::cast::<_, F8E4M3>(scale).value(),
        DType::F16 => bytemuck::cast::<_, f16>(scale).to_f32(),
        DType::Bf16 => bytemuck::cast::<_, bf16>(scale).to_f32(),
        DType::F64 => bytemuck::cast::<_, f64>(scale) as f32,
        _ => bytemuck::cast(scale),
    }
}

fn check_scale_type(recipe: Recipe, dtype: DType, may_be_any_float: bool) -> Result<()> {
    let needed = recipe.scale_dtype();
    if dtype == needed || (may_be_any_float && needed == DType::F32 && dtype.bytes() > 1) {
        return Ok(());
    }
    Err(mismatch(
        "scales",
        dtype,
        format!("{needed}, for `{recipe}` scaling"),
    ))
}

fn check_length(operand: &'static str, len: usize, [rows, cols]: [usize; 2]) -> Result<()> {
    let needed = rows as u128 * cols as u128;
    match len as u128 == needed {
        true => Ok(()),
        false => Err(mismatch(
            operand,
            format!("{len} long"),
            format!("{needed} long, which is {rows}x{cols}"),
        )),
    }
}
