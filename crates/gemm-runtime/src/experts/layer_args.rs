//! The arguments of a layer's launch, and their checks.

use super::checks::rows_for;
use super::products::TOKEN_SCALES;
use super::projection::Each;
use super::{EpilogueArgs, ExpertsSpec, Projection, ProjectionView};
use crate::error::mismatch;
use crate::{AnyScales, AnyView, Result};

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

    /// Refuses what no step would, or what a step would blame on a matrix in the workspace.
    pub(super) fn check(&self, spec: &ExpertsSpec) -> Result<()> {
        let tokens = self.x.extent.rows;
        rows_for("x", tokens, spec.routing.top_k())?;
        let (name, choices) = match self.choices {
            Chosen::Logits(logits) => ("logits", logits),
            Chosen::Ids { ids, .. } => ("ids", ids),
        };
        if choices.extent.rows != tokens {
            let got = format!("of {} rows", choices.extent.rows);
            return Err(mismatch(name, got, format!("of {tokens} rows, as `x` is")));
        }
        let (is_wanted, is_given) = (spec.token_scale.is_some(), self.token_scales.is_some());
        expect(TOKEN_SCALES, is_wanted, is_given, "a `token_scale`")?;
        if matches!(self.choices, Chosen::Logits(_)) {
            let (is_wanted, is_given) =
                (spec.routing.is_corrected(), self.correction_bias.is_some());
            expect(
                "correction_bias",
                is_wanted,
                is_given,
                "a corrected routing",
            )?;
        }
        let local = spec.routing.local_experts().len();
        for (&projection, weights) in Projection::ALL.iter().zip(&self.weights) {
            let (name, is_wanted) = (projection.name(), spec.has(projection));
            expect(name, is_wanted, weights.is_some(), "that projection")?;
            let batches = weights.map_or(local, |it| it.b.extent.batches.count);
            if projection.is_routed() && batches != local {
                let needed = format!("{local}, one for each local expert");
                return Err(mismatch(name, format!("{batches} batches"), needed));
            }
        }
        self.check_sizes()
    }

    /// Refuses weights whose sizes do not meet. They are those of a whole layer.
    fn check_sizes(&self) -> Result<()> {
        let size = |it: Projection| Some(self.weights[it as usize]?.b.extent.values());
        let of_down = |it| size(it).expect("each expert has one");
        let (inputs, outputs) = (self.x.extent.cols, of_down(Projection::Down).1);
        for &projection in Projection::ALL {
            let (Some((rows, cols)), down) = (size(projection), projection.mlp().down) else {
                continue;
            };
            let hidden = of_down(down).0;
            let [n, k] = projection.size([inputs, hidden, outputs]);
            if (rows, cols) != (k, n) {
                let needed = match projection {
                    Projection::SharedDown => {
                        format!("{k}x{n}, since `down` has {outputs} columns")
                    }
                    Projection::SharedWeight => format!("{k}x{n}, since `x` has {inputs} columns"),
                    _ => format!(
                        "{k}x{n}, since `x` has {inputs} columns and `{down}` has {hidden} rows"
                    ),
                };
                return Err(mismatch(
                    projection.name(),
                    format!("{rows}x{cols}"),
                    needed,
                ));
            }
        }
        Ok(())
    }
}

fn expect(name: &'static str, is_wanted: bool, is_given: bool, what: &str) -> Result<()> {
    match (is_wanted, is_given) {
        (true, false) => Err(mismatch(
            name,
            "missing",
            format!("given, since the layer has {what}"),
        )),
        (false, true) => Err(mismatch(
            name,
            "given",
            format!("left out, since the layer lacks {what}"),
        )),
        _ => Ok(()),
    }
}
