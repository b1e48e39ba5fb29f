//! The seeded inputs of an epilogue.

use gemm_dsl::expr::{self, Body, Epilogue, Expression, InputKind};
use gemm_dsl::signature::{Arg, Storage};
use gemm_dsl::{DType, Major};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use super::batches::batch_seed;
use super::case::{Case, Data, Vectors};
use super::random::Distribution;
use super::{guarded, padding, place};
use crate::error::CheckError;
use crate::memory::HostMemory;
use crate::memory::format::Format;
use crate::memory::frame::Frame;
use crate::reference::position::Position;

/// Every type of input holds the integers up to this one.
const LARGEST_INTEGER: u8 = 8;

/// What an epilogue takes besides the accumulators.
#[derive(Clone, Debug)]
pub struct EpilogueInputs {
    pub(crate) declared: Epilogue,
    pub(crate) accumulator_type: DType,
    pub(crate) vectors: Vectors,
    /// Each input, in the order of the closure's parameters.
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
                let frame = frame_of(arg, input.kind, case);
                (frame, padding(arg.dtype, frame.end())?)
            };
            memory.fill(
                frame,
                values,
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
                input.edit(|_, value| lengthened(value));
            }
            Ok(input)
        };
        let inputs = declared.inputs.iter().enumerate().map(generate);
        Ok(Self {
            declared: declared.clone(),
            accumulator_type: precision.accumulator_type(),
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

    /// The epilogue's operands after the accumulators, for one element of the output.
    pub(crate) fn values(&self, at: Position) -> impl Iterator<Item = f64> {
        self.inputs.iter().flat_map(move |input| {
            let (row, col) = match input.declared.kind {
                InputKind::Scalar | InputKind::DeviceScalar => (0, 0),
                InputKind::PerRow | InputKind::RowIndex => (at.row, 0),
                InputKind::PerCol | InputKind::ColIndex => (0, at.col),
                InputKind::Matrix | InputKind::Out => (at.row, at.col),
            };
            let (frame, width) = (
                input.frame.batch(at.batch),
                1 + usize::from(input.declared.is_split),
            );
            let stored = move |half| input.memory.get(frame.index(row, col * width + half));
            (0..width)
                .map(stored)
                .map(|value| match self.accumulator_type {
                    DType::F64 => value,
                    _ => (value as f32).into(),
                })
        })
    }
}

impl EpilogueInput {
    /// Replaces each value with the nearest that its type has to `value(position)`.
    pub fn fill_with<T: Into<f64>>(&mut self, mut value: impl FnMut(Position) -> T) {
        self.edit(|at, _| value(at).into());
    }

    fn edit(&mut self, mut change: impl FnMut(Position, f64) -> f64) {
        if self.frame.is_empty() {
            return;
        }
        for batch in self.frame.batches.distinct() {
            let frame = self.frame.batch(batch);
            for row in 0..frame.rows {
                for col in 0..frame.cols {
                    let index = frame.index(row, col);
                    let value = change(Position { batch, row, col }, self.memory.get(index));
                    self.memory.set(index, value);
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

fn frame_of(arg: &Arg, kind: InputKind, case: &Case) -> Frame {
    let [rows, cols] = case.size_of(arg);
    let (size, major) = match (kind, case.vectors) {
        _ if arg.storage == Storage::ByValue => return Frame::dense(1, 1, Major::Row),
        (InputKind::PerRow, Vectors::Contiguous | Vectors::Table) => ([rows, 1], Major::Col),
        (InputKind::PerCol, Vectors::Strided) => ([1, rows], Major::Col),
        (InputKind::PerCol, _) => ([1, rows], Major::Row),
        _ => ([rows, cols], Major::Row),
    };
    case.stack_of(arg)
        .of_frames(place(size, major, arg.dtype, case.inputs))
}
