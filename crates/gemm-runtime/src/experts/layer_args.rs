//! The arguments of a layer's launch.

use super::projection::Each;
use super::{EpilogueArgs, Projection, ProjectionView};
use crate::{AnyScales, AnyView};

/// What says which of E experts each of T tokens takes.
#[derive(Clone, Copy, Debug)]
pub struct Choices<'a>(pub(super) Chosen<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Chosen<'a> {
    Logits(AnyView<'a>),
    Ids {
        ids: AnyView<'a>,
        weights: AnyView<'a>,
    },
}

impl<'a> Choices<'a> {
    /// The router's `[T,E]` logits, of f16, bf16 or f32.
    pub fn logits(logits: impl Into<AnyView<'a>>) -> Self {
        Self(Chosen::Logits(logits.into()))
    }

    /// `[T,k]` i32 ids and f32 weights that you chose. An id that is not a local expert, such as −1,
    /// is skipped, whatever its weight.
    pub fn ids(ids: impl Into<AnyView<'a>>, weights: impl Into<AnyView<'a>>) -> Self {
        let (ids, weights) = (ids.into(), weights.into());
        Self(Chosen::Ids { ids, weights })
    }
}

/// The arguments of [`Experts::launch`](super::Experts::launch). They must have the weights of exactly
/// the projections that were declared.
#[derive(Debug)]
pub struct ExpertsArgs<'a> {
    pub(super) x: AnyView<'a>,
    pub(super) scale_x: Option<AnyScales<'a>>,
    pub(super) choices: Chosen<'a>,
    pub(super) correction_bias: Option<AnyView<'a>>,
    pub(super) token_scales: Option<AnyView<'a>>,
    pub(super) weights: Each<ProjectionView<'a>>,
    pub(super) out: EpilogueArgs<'a>,
}

impl<'a> ExpertsArgs<'a> {
    /// `x` and `out` have a row for each token.
    pub fn new(
        x: impl Into<AnyView<'a>>,
        choices: Choices<'a>,
        out: impl Into<EpilogueArgs<'a>>,
    ) -> Self {
        Self {
            x: x.into(),
            scale_x: None,
            choices: choices.0,
            correction_bias: None,
            token_scales: None,
            weights: Each::default(),
            out: out.into(),
        }
    }

    /// Adds the weights of a projection.
    #[must_use]
    pub fn projection(
        mut self,
        projection: Projection,
        weights: impl Into<ProjectionView<'a>>,
    ) -> Self {
        self.weights[projection as usize] = Some(weights.into());
        self
    }

    /// Adds the E f32 of a [corrected](super::Routing::corrected) routing. Choices by ids do not
    /// read them.
    #[must_use]
    pub fn correction_bias(mut self, bias: impl Into<AnyView<'a>>) -> Self {
        self.correction_bias = Some(bias.into());
        self
    }

    /// Adds the dense f32 for each token that a [`TokenScale`](super::TokenScale) takes.
    #[must_use]
    pub fn token_scales(mut self, scales: impl Into<AnyView<'a>>) -> Self {
        self.token_scales = Some(scales.into());
        self
    }

    /// Adds the scales of an `x` that is quantised already, as every projection of it takes it.
    #[must_use]
    pub fn scale_x(mut self, scales: impl Into<AnyScales<'a>>) -> Self {
        self.scale_x = Some(scales.into());
        self
    }
}
