//! Where a launch is to write, and the memory that it writes to.

use std::ops::Range;

use gemm_dsl::expr::{InputKind, OutputKind, Reducer};
use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{Major, Spec};
use gemm_runtime::Device;
use gemm_runtime::tools::Value;
use twox_hash::XxHash64;

use super::case::{Case, Vectors};
use super::epilogue::frame_of;
use super::upload::table;
use super::{Inputs, grid_of, guarded};
use crate::error::CheckError;
use crate::memory::frame::Frame;
use crate::memory::grid::Grid;
use crate::memory::{DeviceMemory, HostMemory};
use crate::reference::position::{Position, Product};

/// An argument that a launch writes.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its name, its type and its role.
    pub arg: Arg,
    /// Where its values are. A reduction of each row is a column, and one of each column a row.
    pub grid: Grid,
    /// What makes its values from the epilogue's results, if many make one.
    pub(crate) reducer: Option<Reducer>,
    /// The view that a launch takes, unless that is at any two strides.
    view: Option<Frame>,
}

/// Every output of a launch with all of its memory, guards and padding included: `out` if there is
/// one, and then the others in the order of the signature.
#[derive(Clone, Debug)]
pub struct Outputs<Memory = HostMemory>(pub Vec<(Output, Memory)>);

impl Output {
    /// Places any output but `out`.
    pub(crate) fn further(arg: &Arg, spec: &Spec, case: &Case) -> Self {
        let declared = match (arg.role, &spec.epilogue) {
            (Role::Output(index), Some(epilogue)) => &epilogue.outputs[usize::from(index)],
            _ => {
                return Self {
                    arg: arg.clone(),
                    grid: grid_of(arg, case, case.scale_out),
                    reducer: None,
                    view: None,
                };
            }
        };
        let (reducer, like) = match declared.kind {
            OutputKind::Matrix => (None, InputKind::Matrix),
            OutputKind::Reduced(it @ Reducer::ColSum) => (Some(it), InputKind::PerCol),
            OutputKind::Reduced(it @ Reducer::MaxAbs) => (Some(it), InputKind::DeviceScalar),
            OutputKind::Reduced(it) => (Some(it), InputKind::PerRow),
        };
        let frame = frame_of(arg, like, case, case.out);
        let view = match (arg.storage, case.vectors, frame.major) {
            (Storage::Vector, Vectors::Table, _) if arg.batching.repeats() => table(frame),
            (.., Major::Col) => frame.t(),
            (.., Major::Row) => frame,
        };
        Self {
            arg: arg.clone(),
            grid: frame.grid(),
            reducer,
            view: Some(view),
        }
    }

    /// Whether each row of the product has values of its own in it.
    pub(crate) fn has_rows(&self) -> bool {
        !matches!(self.reducer, Some(Reducer::ColSum | Reducer::MaxAbs))
    }

    /// Those of its rows that a product writes.
    pub(crate) fn rows_of(&self, product: &Product<'_>) -> Range<usize> {
        match self.has_rows() {
            true => product.rows.clone(),
            false => 0..1,
        }
    }

    /// Where an element lies in its memory.
    pub fn index(&self, at: Position) -> usize {
        self.grid.batch(at.batch).index(at.row, at.col)
    }

    /// A hash of its elements' bits, which their placement does not change.
    pub(crate) fn hash(&self, memory: &HostMemory) -> Result<u64, CheckError> {
        let of_batch = |batch| match (self.view, self.arg.storage) {
            (Some(frame), Storage::Matrix(_)) => Ok(memory.matrix(frame.batch(batch))?.hash()),
            _ => {
                let size = memory.dtype().bytes() as usize;
                let runs = self.grid.batch(batch).runs(0..self.grid.rows);
                let bytes = runs.flat_map(|run| &memory.bytes()[run.start * size..run.end * size]);
                Ok::<_, CheckError>(XxHash64::oneshot(0, &Vec::from_iter(bytes.copied())))
            }
        };
        (0..self.grid.batches.count)
            .try_fold(0, |hash, batch| Ok(then_hash(hash, of_batch(batch)?)))
    }
}

/// The hash of one thing and then another.
pub(crate) fn then_hash(first: u64, second: u64) -> u64 {
    first.wrapping_mul(31).wrapping_add(second)
}

impl Inputs {
    /// What a launch writes: `out` if there is one, and then the others in the order of the signature.
    pub fn outputs(&self) -> Vec<Output> {
        let out = self.signature.with_role(Role::Out).map(|arg| Output {
            arg: Arg {
                dtype: self.out_type,
                ..arg.clone()
            },
            grid: self.out.grid(),
            reducer: None,
            view: Some(self.out),
        });
        out.into_iter().chain(self.further.clone()).collect()
    }

    /// Their memory before a launch: poison, but for old values that the epilogue reads.
    pub fn blank_outputs(&self) -> Result<Outputs, CheckError> {
        let blank = |output: Output| {
            let memory = match output.arg.role {
                Role::Out => self.blank_output()?,
                _ => guarded(output.arg.dtype, output.grid.end())?,
            };
            Ok((output, memory))
        };
        let each = self.outputs().into_iter().map(blank);
        each.collect::<Result<_, _>>().map(Outputs)
    }
}

impl<Memory> Outputs<Memory> {
    /// The output of this name.
    ///
    /// # Panics
    /// If there is none.
    pub fn named(&self, name: &str) -> &(Output, Memory) {
        &self.0[self.position(name)]
    }

    fn position(&self, name: &str) -> usize {
        let found = self.0.iter().position(|it| it.0.arg.name == name);
        found.unwrap_or_else(|| panic!("the declaration has no output `{name}`"))
    }

    fn map<To, E>(&self, change: impl Fn(&Memory) -> Result<To, E>) -> Result<Outputs<To>, E> {
        let each = (self.0.iter()).map(|(output, memory)| Ok((output.clone(), change(memory)?)));
        each.collect::<Result<_, _>>().map(Outputs)
    }
}

impl Outputs {
    /// The value of an element.
    ///
    /// # Panics
    /// If there is no output of this name.
    pub fn get(&self, name: &str, at: Position) -> f64 {
        let (output, memory) = self.named(name);
        memory.get(output.index(at))
    }

    /// Replaces an element with a value that its type has, or one next to it.
    ///
    /// # Panics
    /// If there is no output of this name.
    pub fn set(&mut self, name: &str, at: Position, value: f64) {
        let position = self.position(name);
        let (output, memory) = &mut self.0[position];
        memory.set(output.index(at), value);
    }

    /// Copies them to a device.
    pub fn upload(&self, device: &Device) -> gemm_runtime::Result<Outputs<DeviceMemory>> {
        self.map(|memory| memory.upload(device))
    }
}

impl Outputs<DeviceMemory> {
    /// Zeros for each output, with no guard after it.
    pub fn zeros(device: &Device, outputs: &[Output]) -> gemm_runtime::Result<Self> {
        let zeros = |output: &Output| {
            let memory = DeviceMemory::zeros(device, output.arg.dtype, output.grid.end())?;
            Ok((output.clone(), memory))
        };
        outputs
            .iter()
            .map(zeros)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Waits for the device, and copies them to the host.
    pub fn download(&self) -> Result<Outputs, CheckError> {
        self.map(DeviceMemory::download)
    }

    /// Each as an argument of a launch, with its name.
    pub(crate) fn values(
        &mut self,
    ) -> impl Iterator<Item = gemm_runtime::Result<(&str, Value<'_>)>> {
        self.0.iter_mut().map(|(output, memory)| {
            let value = match output.view {
                Some(frame) => Value::Write(memory.view_mut(frame)?),
                None => Value::WriteStrided(memory.scales_mut(output.grid)?),
            };
            Ok((output.arg.name.as_str(), value))
        })
    }
}
