//! What all kernels of a declaration do with finished accumulators: the closure, and where its result goes.

use super::InputParam;
use crate::expr::{Body, Epilogue, Input, InputKind};
use crate::format::DType;
use crate::plan::{Arithmetic, Param, Warps};
use crate::spec::signature::Role;
use crate::spec::{Batch, Side, Spec};
use crate::target::TMA_ALIGNMENT;

/// A closure with more instructions for each accumulator runs in a loop. Copied for all of a thread's,
/// it would overfill the instruction cache.
const MOST_UNROLLED: u32 = 48;
/// The inputs whose values a thread holds for each of its units, while it adds their portions.
const MOST_LOADED_AHEAD: u32 = 4;

#[derive(Clone, Debug)]
pub struct OutputPlan {
    pub dtype: DType,
    /// The type of the accumulators, and of the closure's arithmetic.
    pub accumulator: DType,
    /// Whether the accumulators' registers hold the bits of exact s32 sums, until the epilogue converts them.
    pub sums_integers: bool,
    pub closure: Option<Epilogue>,
    /// The closure's inputs, and then the scales of integer sums, with the argument that each is.
    inputs: Vec<(Role, Input)>,
    pub batch: Batch,
    /// A group's first tile starts at a multiple of this many rows, and so perhaps before the group.
    pub group_alignment: u32,
}

impl Batch {
    /// Whether each batch may have its own of what goes with this side. Experts share out `a`'s rows.
    pub(crate) fn repeats(self, side: Side) -> bool {
        self == Self::Strided || (self == Self::Grouped && side == Side::B)
    }
}

impl OutputPlan {
    pub fn of(spec: &Spec) -> Self {
        let arithmetic = Arithmetic::of(spec);
        // A TMA box, or a copied vector, starts at a multiple of 16 bytes along the contiguous dimension.
        let is_unaligned = spec.batch == Batch::Grouped && arithmetic.is_mn_major(Side::A);
        Self {
            dtype: spec.precision.out,
            accumulator: spec.precision.accumulator_type(),
            sums_integers: spec.precision.sums_integers(),
            closure: spec.epilogue.clone(),
            inputs: inputs(spec),
            batch: spec.batch,
            group_alignment: if is_unaligned {
                TMA_ALIGNMENT / arithmetic.inputs[0].bytes()
            } else {
                1
            },
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|it| &it.1)
    }

    pub fn inputs_with_roles(&self) -> &[(Role, Input)] {
        &self.inputs
    }

    /// The last of the inputs, which multiply integer sums before the closure sees them.
    pub fn scales(&self) -> impl Iterator<Item = (Side, &Input)> {
        self.inputs.iter().filter_map(|(role, input)| match role {
            &Role::Scale(side) => Some((side, input)),
            _ => None,
        })
    }

    /// Whether integer sums become f32.
    pub fn converts(&self) -> bool {
        self.sums_integers && self.dtype != DType::I32
    }

    /// Whether anything is done to an accumulator before it is rounded.
    pub fn computes(&self) -> bool {
        self.closure.is_some() || self.converts()
    }

    /// The columns of the product that make one of the output.
    pub fn pairing(&self) -> u32 {
        1 + u32::from(self.closure.as_ref().is_some_and(|it| it.is_gated))
    }

    /// The rows of the wgmmas that make one row or column of the output, and likewise their columns.
    pub fn mma_pairing(&self, warps: &Warps) -> [u32; 2] {
        warps.in_product([1, self.pairing()])
    }

    /// How many of the inputs are of such a kind.
    pub fn count_inputs(&self, is_counted: fn(InputKind) -> bool) -> u32 {
        let kinds = self.inputs().map(|input| input.kind);
        kinds.map(|kind| u32::from(is_counted(kind))).sum()
    }

    pub fn has_matrices(&self) -> bool {
        self.count_inputs(InputKind::is_matrix) > 0
    }

    /// Whether a kernel has only one copy of the epilogue's code, in a loop.
    pub fn is_rolled(&self) -> bool {
        match self.closure.as_ref().map(|it| &it.body) {
            Some(Body::Expression(it)) => {
                it.has_branches() || it.instructions() > MOST_UNROLLED * self.pairing()
            }
            Some(Body::Injected(_)) => true,
            None => false,
        }
    }

    /// The most units that a thread may finish together, or `None` if it takes an element at a time.
    pub fn units_at_once(&self) -> Option<u32> {
        let varying = self.count_inputs(InputKind::varies);
        let units = MOST_LOADED_AHEAD * 4 / self.accumulator.bytes() / varying.max(1);
        (!self.is_rolled() && units > 0).then_some(units)
    }

    /// The parameters that say where the output lies.
    pub fn params(&self) -> impl Iterator<Item = Param> + use<> {
        let columns = (self.pairing() > 1).then_some(Param::OutColumns);
        let stride = (self.batch == Batch::Strided).then_some(Param::OutStride);
        [Param::Out, Param::OutPitch]
            .into_iter()
            .chain(columns)
            .chain(stride)
    }

    /// The parameter that counts the output's columns.
    pub fn columns(&self) -> Param {
        if self.pairing() > 1 {
            Param::OutColumns
        } else {
            Param::N
        }
    }

    /// The names of the inputs' parameters, which are 64 bits each and follow all others.
    pub fn input_params(&self) -> impl Iterator<Item = String> {
        let names = |(index, input): (usize, &Input)| {
            InputParam::of(input.kind, self.batch).map(move |param| param.name(index))
        };
        self.inputs().enumerate().flat_map(names)
    }
}

/// A part of K cannot be scaled without rounding its sum, so the scales of integers wait for the epilogue.
fn inputs(spec: &Spec) -> Vec<(Role, Input)> {
    let declared = spec.epilogue.iter().flat_map(|it| it.inputs.clone());
    let of_scale = |side: Side| {
        let (role, scale) = (Role::Scale(side), side.of(spec.scaling));
        let kind = match scale.is_per_tensor() {
            true => InputKind::DeviceScalar,
            false => side.of([InputKind::PerRow, InputKind::PerCol]),
        };
        let input = Input {
            name: role.name()?.to_owned(),
            kind,
            dtype: scale.dtype().filter(|_| spec.precision.sums_integers())?,
            is_split: kind == InputKind::PerCol && spec.is_gated(),
        };
        Some((role, input))
    };
    let scales = Side::BOTH.into_iter().filter_map(of_scale);
    (0..).map(Role::Input).zip(declared).chain(scales).collect()
}
