//! The arguments of a quantiser's launch, and their checks.

use std::marker::PhantomData;

use gemm_dsl::quantise::{Plan, Problem};
use gemm_dsl::{DType, Major, StridedMatrix};

use super::recipe::packed_columns;
use super::{Narrow, Recipe, Wide, mismatch};
use crate::view::{Extent, describe};
use crate::{AnyScales, AnyView, AnyViewMut, Device, Layout, Result, Scales, View, ViewMut};

/// The arguments of [`Quantiser::launch`](super::Quantiser::launch).
///
/// | Recipe | Takes |
/// |---|---|
/// | `tensor` | `scales` or `given_scale` |
/// | `nvfp4` | `scales`, and `global_scale` or `given_scale` |
/// | the others | `scales` |
#[derive(Debug)]
pub struct QuantiseArgs<'a, In, Out>(pub(super) AnyQuantiseArgs<'a>, PhantomData<(In, Out)>);

/// [`QuantiseArgs`] whose types are checked at launch, not by the compiler.
#[derive(Debug)]
#[expect(
    missing_docs,
    reason = "the fields are named for the methods of `QuantiseArgs`"
)]
#[expect(clippy::exhaustive_structs, reason = "only tools can name it")]
pub struct AnyQuantiseArgs<'a> {
    pub input: AnyView<'a>,
    pub out: AnyViewMut<'a>,
    pub scales: Option<AnyViewMut<'a>>,
    pub global_scale: Option<AnyViewMut<'a>>,
    pub given_scale: Option<AnyScales<'a>>,
}

impl<'a, In: Wide, Out: Narrow> QuantiseArgs<'a, In, Out> {
    /// Both are `[rows, K]`, except that a view of [`E2M1x2`](crate::E2M1x2) has K / 2 columns.
    /// `input` may be column-major, as `x.view().t()` is.
    pub fn new(input: View<'a, In, impl Layout>, out: ViewMut<'a, Out>) -> Self {
        let args = AnyQuantiseArgs {
            input: input.into(),
            out: out.into(),
            scales: None,
            global_scale: None,
            given_scale: None,
        };
        Self(args, PhantomData)
    }

    /// Where to write the scales: a view of [`Recipe::scale_shape`], row-major or transposed. If
    /// they are swizzled, any dense view of that many will do.
    #[must_use]
    pub fn scales(mut self, scales: impl Into<AnyViewMut<'a>>) -> Self {
        self.0.scales = Some(scales.into());
        self
    }

    /// Where to write the global scale of `nvfp4`: a 1 × 1 view.
    #[must_use]
    pub fn global_scale(mut self, scale: ViewMut<'a, f32>) -> Self {
        self.0.global_scale = Some(scale.into());
        self
    }

    /// The scale of `tensor`, or the global scale of `nvfp4`, to use in place of computing one.
    /// It is read on the device, and saves a pass over the input.
    #[must_use]
    pub fn given_scale(mut self, scale: impl Into<Scales<'a, f32>>) -> Self {
        self.0.given_scale = Some(scale.into().into());
        self
    }
}

impl AnyQuantiseArgs<'_> {
    /// Checks the arguments against a recipe and each other. Their addresses are still offsets.
    pub(super) fn check(&self, recipe: Recipe, plan: &Plan) -> Result<Problem> {
        let input = of_type("input", self.input.extent, plan.input)?;
        let out = of_type("out", self.out.extent, plan.output)?;
        if out.major != Major::Row {
            return Err(mismatch("out", describe(out.major), describe(Major::Row)));
        }
        let (rows, k) = (input.rows, input.cols);
        let columns = packed_columns("input", [rows, k], plan.output)?;
        if (out.rows, out.cols) != (rows, columns) {
            let bytes = if columns == k { "" } else { " bytes" };
            let needed = format!("{rows}x{columns}{bytes}, since `input` is {rows}x{k}");
            return Err(mismatch(
                "out",
                format!("{}x{}", out.rows, out.cols),
                needed,
            ));
        }

        let args @ [_, _, (_, scales), (_, global), (_, given)] = self.named();
        let count = |(name, arg): (_, Option<AnyScales>)| Some((name, arg?.batches.count));
        if let Some((name, count)) = args.into_iter().filter_map(count).find(|it| it.1 != 1) {
            return Err(mismatch(name, format!("{count} batches"), "one matrix"));
        }
        if global.is_some() && !recipe.scale().has_global() {
            let needed = format!("left out, since `{recipe}` scaling has no global scale");
            return Err(mismatch("global_scale", "given", needed));
        }
        given.map_or(Ok(()), |_| recipe.check_given())?;
        let blocks = || block_scales(recipe, scales, [rows, k]).map(Some);
        let (scales, tensor_scale) = match recipe {
            Recipe::Tensor(_) => (None, Some(tensor_scale("scales", scales, given)?)),
            Recipe::Nvfp4(_) => (
                blocks()?,
                Some(tensor_scale("global_scale", global, given)?),
            ),
            _ => (blocks()?, None),
        };
        Ok(Problem {
            input: input.at(0),
            major: input.major,
            out: out.at(0),
            scales,
            tensor_scale,
            is_given: given.is_some(),
        })
    }

    pub(super) fn check_memory(&self, device: &Device) -> Result<()> {
        let check = |(name, arg): (_, Option<AnyScales>)| {
            arg.map_or(Ok(()), |it| it.source.check(name, device))
        };
        self.named().into_iter().try_for_each(check)
    }

    /// Each argument's name, and its elements if it is given.
    fn named(&self) -> [(&'static str, Option<AnyScales<'_>>); 5] {
        let [scales, global] =
            [&self.scales, &self.global_scale].map(|it| Some(it.as_ref()?.as_view().into()));
        [
            ("input", Some(self.input.into())),
            ("out", Some(self.out.as_view().into())),
            ("scales", scales),
            ("global_scale", global),
            ("given_scale", self.given_scale),
        ]
    }
}

fn of_type(name: &'static str, extent: Extent, dtype: DType) -> Result<Extent> {
    match extent.dtype == dtype {
        true => Ok(extent),
        false => Err(mismatch(name, extent.dtype, dtype)),
    }
}

/// The scale of the whole tensor, which is either given or written to the argument `name`.
fn tensor_scale(
    name: &'static str,
    written: Option<AnyScales>,
    given: Option<AnyScales>,
) -> Result<StridedMatrix> {
    let refuse = |got, needed| Err(mismatch(name, got, needed));
    let (name, scale) = match (written, given) {
        (Some(scale), None) => (name, scale),
        (None, Some(scale)) => ("given_scale", scale),
        (None, None) => return refuse("missing", "1x1 f32, unless there is a `given_scale`"),
        _ => return refuse("given", "left out, since there is a `given_scale`"),
    };
    match (scale.size, scale.dtype) {
        ([1, 1], DType::F32) => Ok(scale.at(0)),
        _ => Err(mismatch(name, scale.describe(), "1x1 f32")),
    }
}

fn block_scales(
    recipe: Recipe,
    given: Option<AnyScales>,
    [rows, k]: [usize; 2],
) -> Result<StridedMatrix> {
    let (dtype, shape) = (recipe.scale_dtype(), recipe.scale_shape(rows, k));
    let count = |[rows, cols]: [usize; 2]| rows as u128 * cols as u128;
    let oriented = |scales: AnyScales| match recipe {
        _ if scales.dtype != dtype => None,
        _ if recipe.is_swizzled() => {
            (scales.is_dense() && count(scales.size) == count(shape)).then(|| scales.at(0))
        }
        Recipe::Row(_) => scales.as_vectors(rows, None).map(|it| it.at(0)),
        _ => (scales.size == shape).then(|| scales.at(0)),
    };
    given.and_then(oriented).ok_or_else(|| {
        let mut got = given.map_or_else(|| "missing".to_owned(), |it| it.describe());
        let mut needed = format!("{}x{} {dtype}", shape[0], shape[1]);
        if recipe.is_swizzled() {
            needed = format!("{} dense values, such as {needed}", count(shape));
            got.extend(given.filter(|it| !it.is_dense()).map(|_| " and not dense"));
        }
        mismatch(
            "scales",
            got,
            format!("{needed}, for `{recipe}` scaling of a {rows}x{k} input"),
        )
    })
}
