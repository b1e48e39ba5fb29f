//! What a layer of experts computes, and in which types.

use std::fmt;

use super::projection::Each;
use super::{Projection, Routing};
use crate::Spec;
use crate::tools::ExpertsSpecExt;

/// A layer of experts, without its sizes or its weights. Layers that have equal ones can share one
/// [`Experts`](super::Experts).
///
/// Each projection is declared as a plain linear layer would be. Its only epilogue may be a bias,
/// `|acc, bias: per_col<T>| acc + bias`. Its output type is that of the activations around it.
///
/// | Weights | Declaration |
/// |---|---|
/// | bf16 | `precision: bf16` |
/// | MXFP4 | `precision: bf16 * e2m1, scaling: none * mx, layout: row * packed` |
/// | FP8 in blocks | `precision: e4m3 -> bf16, scaling: block_1x128_128x128` |
///
/// Where `a` is FP8 or `i8`, the layer quantises the activations. Their scaling is then `block_1x128`
/// or `row`.
#[derive(Clone, Debug, PartialEq)]
pub struct ExpertsSpec {
    pub(crate) routing: Routing,
    pub(crate) projections: Each<Spec>,
    pub(crate) pair_distances: Each<u32>,
    pub(crate) activation: Activation,
    pub(crate) token_scale: Option<TokenScale>,
    pub(crate) combine: Option<Spec>,
    pub(crate) is_batch_invariant: bool,
}

/// What an expert makes of its gate and its up projection. All but the last give `f(gate) * up`, or
/// `f(up)` in a layer that has no gate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// SiLU, which makes SwiGLU.
    Silu,
    /// GELU.
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
    /// The square of ReLU.
    ReluSquared,
    /// gpt-oss's `gate * sigmoid(alpha * gate) * (up + 1)`, after clamping. A NaN stays one.
    ClampedSwiglu {
        /// It is 1.702 in gpt-oss.
        alpha: f32,
        /// The largest gate, and the largest magnitude of `up`. It is 7 in gpt-oss.
        limit: f32,
    },
}

/// How a number that a launch takes for each token scales that token's `x`. The scale multiplies the
/// products of `x`, before their biases, which finishes an RMSNorm that an earlier epilogue prepared.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TokenScale {
    /// The number is the scale.
    Given,
    /// The number is a sum of squares, and the scale is `rsqrt(squares / width + epsilon)`.
    RmsNorm {
        /// The model's.
        epsilon: f32,
    },
}

impl ExpertsSpec {
    /// A SwiGLU layer, which has yet to be given its projections.
    pub fn new(routing: Routing) -> Self {
        Self {
            routing,
            projections: Each::default(),
            pair_distances: Each::default(),
            activation: Activation::Silu,
            token_scale: None,
            combine: None,
            is_batch_invariant: false,
        }
    }

    /// Declares a projection.
    #[must_use]
    pub fn projection(mut self, projection: Projection, declaration: Spec) -> Self {
        self.projections[projection as usize] = Some(declaration);
        self
    }

    /// States that the weights of `GateUp` or `SharedGateUp` have this many columns of the gate, then
    /// as many of the up projection, and so on. It is 1 unless stated, and may be 32, 64 or 128.
    #[must_use]
    pub fn pair_distance(mut self, projection: Projection, distance: u32) -> Self {
        self.pair_distances[projection as usize] = (distance != 1).then_some(distance);
        self
    }

    /// Takes another activation than SiLU.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Has each launch take a number for each token.
    #[must_use]
    pub fn token_scale(mut self, scale: TokenScale) -> Self {
        self.token_scale = Some(scale);
        self
    }

    /// Declares the [`Combine`](super::Combine) that ends the layer, to give it an epilogue or another
    /// output type. Its `acc` includes any shared expert, and its input type is that of `Down`'s output.
    #[must_use]
    pub fn combine(mut self, declaration: Spec) -> Self {
        self.combine = Some(declaration);
        self
    }

    /// Makes a token's bits independent of the other tokens of its launch, and of their number.
    #[must_use]
    pub fn batch_invariant(mut self) -> Self {
        self.is_batch_invariant = true;
        self
    }

    /// The rule that chooses the experts.
    pub fn routing(&self) -> &Routing {
        &self.routing
    }

    /// The declaration of a projection, if the layer has that one.
    pub fn declaration(&self, projection: Projection) -> Option<&Spec> {
        self.projections[projection as usize].as_ref()
    }
}

impl ExpertsSpecExt for ExpertsSpec {
    fn stated_activation(&self) -> Activation {
        self.activation
    }

    fn stated_distance(&self, projection: Projection) -> Option<u32> {
        self.pair_distances[projection as usize]
    }
}

/// A line for the routing and one for each projection.
impl fmt::Display for ExpertsSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, {:?}", self.routing, self.activation)?;
        for &projection in Projection::ALL {
            if let Some(declaration) = self.declaration(projection) {
                write!(f, "\n{projection}: {declaration}")?;
            }
        }
        Ok(())
    }
}
