//! The products of a layer of experts, and the weights of one.

use std::fmt;

use crate::{AnyScales, AnyView};

/// One product of a layer of experts. An expert computes `down(activation(gate(x), up(x)))`.
///
/// A layer has `Down`, and `GateUp`, or `Gate` and `Up`, or only `Up` if it has no gate. It may have
/// a shared expert, which every token takes, in any of the same forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Projection {
    /// The gate and the up projection in one product, whose columns are in pairs.
    GateUp,
    /// The gate alone. Two products take longer than one, but their weights may differ in any way.
    Gate,
    /// The up projection alone.
    Up,
    /// From the hidden layer back to the model's width.
    Down,
    /// As `GateUp`, for the shared expert.
    SharedGateUp,
    /// As `Gate`, for the shared expert.
    SharedGate,
    /// As `Up`, for the shared expert.
    SharedUp,
    /// As `Down`, for the shared expert.
    SharedDown,
    /// One column, whose sigmoid multiplies the shared expert's result, as in Qwen2.
    SharedWeight,
}

/// Something for each projection that a layer has.
pub(crate) type Each<T> = [Option<T>; Projection::ALL.len()];

/// The projections of the routed experts, or those of the shared one.
#[derive(Clone, Copy)]
pub(crate) struct Mlp {
    pub gate_up: Projection,
    pub gate: Projection,
    pub up: Projection,
    pub down: Projection,
}

impl Projection {
    /// All of them.
    pub const ALL: &[Self] = &[
        Self::GateUp,
        Self::Gate,
        Self::Up,
        Self::Down,
        Self::SharedGateUp,
        Self::SharedGate,
        Self::SharedUp,
        Self::SharedDown,
        Self::SharedWeight,
    ];

    /// Its name in messages, such as `gate_up` or `shared_down`.
    pub fn name(self) -> &'static str {
        [
            "gate_up",
            "gate",
            "up",
            "down",
            "shared_gate_up",
            "shared_gate",
            "shared_up",
            "shared_down",
            "shared_weight",
        ][self as usize]
    }

    /// Whether its weights have a batch for each local expert.
    pub fn is_routed(self) -> bool {
        matches!(self, Self::GateUp | Self::Gate | Self::Up | Self::Down)
    }

    /// Its N and K, in an expert that has so many inputs, hidden values and outputs.
    pub(crate) fn size(self, [inputs, hidden, outputs]: [usize; 3]) -> [usize; 2] {
        match self {
            Self::GateUp | Self::SharedGateUp => [hidden.saturating_mul(2), inputs],
            Self::Gate | Self::Up | Self::SharedGate | Self::SharedUp => [hidden, inputs],
            Self::Down | Self::SharedDown => [outputs, hidden],
            Self::SharedWeight => [1, inputs],
        }
    }

    pub(crate) fn mlp(self) -> Mlp {
        match self.is_routed() {
            true => Mlp::ROUTED,
            false => Mlp::SHARED,
        }
    }
}

impl Mlp {
    pub const ROUTED: Self = Self {
        gate_up: Projection::GateUp,
        gate: Projection::Gate,
        up: Projection::Up,
        down: Projection::Down,
    };
    pub const SHARED: Self = Self {
        gate_up: Projection::SharedGateUp,
        gate: Projection::SharedGate,
        up: Projection::SharedUp,
        down: Projection::SharedDown,
    };
}

impl fmt::Display for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The weights of one [`Projection`], borrowed. Each part is what a [`Kernel`](crate::Kernel) takes
/// under the same name, with a batch for each local expert if the projection is routed.
#[derive(Clone, Copy, Debug)]
pub struct ProjectionView<'a> {
    pub(crate) b: AnyView<'a>,
    pub(crate) scale_b: Option<AnyScales<'a>>,
    pub(crate) global_scale_b: Option<AnyScales<'a>>,
    pub(crate) bias: Option<AnyView<'a>>,
}

impl<'a> ProjectionView<'a> {
    /// `[K,N]` weights, such as `w.view().batched(experts)?.t()`, or packed ones.
    pub fn new(b: impl Into<AnyView<'a>>) -> Self {
        Self {
            b: b.into(),
            scale_b: None,
            global_scale_b: None,
            bias: None,
        }
    }

    /// Adds their scales.
    #[must_use]
    pub fn scale_b(mut self, scales: impl Into<AnyScales<'a>>) -> Self {
        self.scale_b = Some(scales.into());
        self
    }

    /// Adds the f32 that multiplies all of an expert's `nvfp4` weights.
    #[must_use]
    pub fn global_scale_b(mut self, scale: impl Into<AnyScales<'a>>) -> Self {
        self.global_scale_b = Some(scale.into());
        self
    }

    /// Adds their N biases, in the order of their columns.
    #[must_use]
    pub fn bias(mut self, bias: impl Into<AnyView<'a>>) -> Self {
        self.bias = Some(bias.into());
        self
    }
}
