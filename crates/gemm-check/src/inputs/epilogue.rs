//! The seeded inputs of an epilogue.

use gemm_dsl::expr::{self, Body, Epilogue, Expression, InputKind, Width};
use gemm_dsl::signature::{Arg, Storage};
use gemm_dsl::{DType, Major};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use super::batches::batch_seed;
use super::case::{Case, Data, Placement, Vectors};
use super::random::Distribution;
use super::{guarded, padding, place};
use crate::error::CheckError;
use crate::memory::HostMemory;
use crate::memory::format::Format;
use crate::memory::frame::Frame;
use crate::reference::position::Position;

/// Every type of input holds the integers up to this one.
const LARGEST_INTEGER: u8 = 8;
/// Normal data in an i32 input is spread this far, so that it needs more than its low byte.
const I32_GAIN: f32 = 300.0;

/// The columns of a matrix that belong to one evaluation of an epilogue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pairing {
    Single,
    /// In each run of twice this many, a column of the first half and the same of the second.
    Apart(usize),
}

impl Pairing {
    /// That of a matrix with the product's columns, or else with one for each evaluation.
    pub fn if_split(self, is_split: bool) -> Self {
        if is_split { self } else { Self::Single }
    }

    pub fn len(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Apart(_) => 2,
        }
    }

    pub fn columns(self, evaluation: usize) -> impl Iterator<Item = usize> {
        (0..self.len()).map(move |half| match self {
            Self::Single => evaluation,
            Self::Apart(by) => (evaluation / by * 2 + half) * by + evaluation % by,
        })
    }

    /// The evaluation that has a column, and which of its columns that is.
    #[inline]
    pub fn evaluation(self, col: usize) -> (usize, usize) {
        match self {
            Self::Single => (col, 0),
            Self::Apart(by) => (col / (2 * by) * by + col % by, col / by % 2),
        }
    }
}

/// What an epilogue takes besides the accumulators.
#[derive(Clone, Debug)]
pub struct EpilogueInputs {
    pub(crate) declared: Epilogue,
    pub(crate) accumulator_type: DType,
    pub(crate) pairing: Pairing,
    pub(crate) vectors: Vectors,
    /// Each input but the indices, in the order of the closure's parameters.
    pub inputs: Vec<EpilogueInput>,
    /// What fills each site of an `injected` epilogue. A site with no program gives 0.
    pub programs: Vec<Expression>,
}

/// One input of an epilogue. All of its memory that holds no value is poison.
#[derive(Clone, Debug)]
pub struct EpilogueInput {
    /// Its parameter.
    pub declared: expr::Input,
    /// Its values. For `out`, this is all of the output's memory before the launch.
    pub memory: HostMemory,
    /// Where they are: one row of them, one column, or both.
    pub frame: Frame,
}

impl EpilogueInputs {
    pub(crate) fn generate(
        declared: &Epilogue,
        spec: &Spec,
        case: &Case,
        out: Frame,
    ) -> Result<Self, CheckError> {
        let precision = spec.declared().precision;
        let values = match case.data {
            Data::Normal => Distribution::Normal,
            Data::Integers => Distribution::Integers {
                largest: LARGEST_INTEGER,
            },
            Data::Ones => Distribution::Ones,
        };
        let generate = |(index, input): (usize, &expr::Input)| {
            let arg = spec
                .signature()
                .named(&input.name)
                .expect("each input has an argument");
            let (frame, mut memory) = if arg.is_output() {
                (out, guarded(arg.dtype, out.end())?)
            } else {
                let frame = frame_of(arg, input.kind, case, case.inputs);
                (frame, padding(arg.dtype, frame.end())?)
            };
            let is_spread = (arg.dtype, case.data) == (DType::I32, Data::Normal);
            memory.fill_with_gain(
                frame,
                values,
                if is_spread { I32_GAIN } else { 1.0 },
                batch_seed(case.seed, index + 1).rotate_left(17),
            );
            let mut input = EpilogueInput {
                declared: input.clone(),
                memory,
                frame,
            };
            let types = [
                input.memory.dtype(),
                precision.accumulator_type(),
                precision.out,
            ];
            if case.data == Data::Integers && types == [DType::F64; 3] {
                edit(&mut input.memory, frame, |_, value| lengthened(value));
            }
            Ok(input)
        };
        let inputs = declared.inputs.iter().filter(|it| !it.kind.is_index());
        let (inputs, distance) = (
            inputs.enumerate().map(generate),
            spec.declared().pair_distance,
        );
        Ok(Self {
            declared: declared.clone(),
            accumulator_type: precision.accumulator_type(),
            pairing: Pairing::Apart(distance as usize).if_split(declared.is_gated),
            vectors: case.vectors,
            inputs: inputs.collect::<Result<_, CheckError>>()?,
            programs: Vec::new(),
        })
    }

    /// The input of this name.
    pub fn input_mut(&mut self, name: &str) -> Option<&mut EpilogueInput> {
        self.inputs.iter_mut().find(|it| it.declared.name == name)
    }

    pub(crate) fn old_output(&self) -> Option<&HostMemory> {
        let is_old = |input: &&EpilogueInput| input.declared.kind == InputKind::Out;
        self.inputs.iter().find(is_old).map(|it| &it.memory)
    }

    /// What a batch computes, unless it runs a site that was left unfilled.
    pub(crate) fn expression(&self, batch: usize) -> Option<&Expression> {
        match &self.declared.body {
            Body::Expression(expression) => Some(expression),
            Body::Injected(sites) => self.programs.get(batch % *sites as usize),
        }
    }

    /// The epilogue's operands between the accumulators and the folds, for one evaluation.
    pub(crate) fn values(&self, at: Position) -> impl Iterator<Item = f64> {
        let of_input = move |(index, input): (usize, &expr::Input)| {
            let (kind, pairing) = (input.kind, self.pairing.if_split(input.is_split));
            pairing.columns(at.col).map(move |col| {
                let (row, col) = match kind {
                    InputKind::RowIndex => return at.row as f64,
                    InputKind::ColIndex => return col as f64,
                    InputKind::Scalar | InputKind::DeviceScalar => (0, 0),
                    InputKind::PerRow => (at.row, 0),
                    InputKind::PerCol => (0, col),
                    InputKind::Matrix | InputKind::Out => (at.row, col),
                };
                let EpilogueInput { memory, frame, .. } = &self.inputs[index];
                memory.get(frame.batch(at.batch).index(row, col))
            })
        };
        let values = self.declared.inputs.iter().enumerate().flat_map(of_input);
        values.map(|value| Width::of(self.accumulator_type).round(value))
    }
}

impl EpilogueInput {
    /// Replaces each value with the nearest that its type has to `value(position)`.
    pub fn fill_with<T: Into<f64>>(&mut self, mut value: impl FnMut(Position) -> T) {
        edit(&mut self.memory, self.frame, |at, _| value(at).into());
    }
}

/// Changes each value of each batch.
pub(super) fn edit(
    memory: &mut HostMemory,
    frame: Frame,
    mut change: impl FnMut(Position, f64) -> f64,
) {
    if frame.is_empty() {
        return;
    }
    for batch in frame.batches.distinct() {
        for row in 0..frame.rows {
            for col in 0..frame.cols {
                let index = frame.batch(batch).index(row, col);
                let old = memory.get(index);
                let new = change(Position { batch, row, col }, old);
                // A byte of e2m1 has a second value, which setting it would lose.
                if new.to_bits() != old.to_bits() {
                    memory.set(index, new);
                }
            }
        }
    }
}

/// The largest integers become the first that f32 lacks. If all were long, their products would
/// leave no trace of an epilogue's other terms.
fn lengthened(value: f64) -> f64 {
    if value.abs() == f64::from(LARGEST_INTEGER) {
        (Format::of(DType::F32).exact_integers() + 1.0).copysign(value)
    } else {
        value
    }
}

pub(super) fn frame_of(arg: &Arg, kind: InputKind, case: &Case, at: Option<Placement>) -> Frame {
    let [rows, cols] = case.size_of(arg);
    let (size, major) = match (kind, case.vectors) {
        _ if arg.storage == Storage::ByValue => return Frame::dense(1, 1, Major::Row),
        (InputKind::PerRow, Vectors::Contiguous | Vectors::Table) => ([rows, 1], Major::Col),
        (InputKind::PerCol, Vectors::Strided) => ([1, rows], Major::Col),
        (InputKind::PerCol, _) => ([1, rows], Major::Row),
        _ => ([rows, cols], Major::Row),
    };
    case.stack_of(arg)
        .of_frames(place(size, major, arg.dtype, at))
}
