//! Takes [`Inputs`] to a device, and makes them the arguments of a launch.

use gemm_dsl::Major;
use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_runtime::tools::Value;
use gemm_runtime::{AnyViewMut, Args, Device, Result};

use super::case::Vectors;
use super::{InputScales, Inputs};
use crate::error::CheckError;
use crate::memory::frame::Frame;
use crate::memory::grid::Grid;
use crate::memory::{DeviceMemory, HostMemory};

/// The arguments that a launch reads, on a device.
pub struct DeviceInputs(Vec<DeviceInput>);

/// One of them.
pub struct DeviceInput {
    arg: Arg,
    /// All of its memory, guards and padding included.
    pub memory: DeviceMemory,
    /// Where its values are.
    pub place: Place,
}

/// Where an argument's values are.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// This is the value.
    ByValue(f64),
    /// In a matrix or a vector.
    Frame(Frame),
    /// In a grid of scales.
    Grid(Grid),
}

impl Inputs {
    /// Copies each argument to a device, unless it has been removed.
    pub fn upload(&self, device: &Device) -> Result<DeviceInputs, CheckError> {
        let ends = self.group_ends.as_deref().unwrap_or_default();
        let (ends, ends_frame) = (
            HostMemory::from_slice(ends)?,
            Frame::dense(1, ends.len(), Major::Row),
        );
        let mut uploaded = Vec::new();
        for arg in self.signature.iter() {
            let found = match arg.role {
                Role::Operand(side) => {
                    let operand = self.operand(side);
                    Some((&operand.memory, Place::Frame(operand.frame)))
                }
                Role::Scale(side) => self.operand(side).scales.as_ref().map(placed),
                Role::GlobalScale(side) => self.operand(side).global_scale.as_ref().map(placed),
                Role::GroupEnds => Some((&ends, Place::Frame(ends_frame))),
                Role::Input(index) => self.epilogue.as_ref().map(|epilogue| {
                    let input = &epilogue.inputs[usize::from(index)];
                    let place = match (arg.storage, epilogue.vectors) {
                        (Storage::ByValue, _) => Place::ByValue(input.memory.get(0)),
                        (Storage::Vector, Vectors::Table) => Place::Frame(table(input.frame)),
                        _ => Place::Frame(input.frame),
                    };
                    (&input.memory, place)
                }),
                Role::Out | Role::ZeroPoints | Role::GroupIndex => None,
            };
            if let Some((memory, place)) = found {
                let (arg, memory) = (arg.clone(), memory.upload(device)?);
                uploaded.push(DeviceInput { arg, memory, place });
            }
        }
        Ok(DeviceInputs(uploaded))
    }
}

fn placed(scales: &InputScales) -> (&HostMemory, Place) {
    (&scales.memory, Place::Grid(scales.grid))
}

/// Batches of one line each, as the rows of a plain matrix.
fn table(vectors: Frame) -> Frame {
    Frame {
        start: vectors.start,
        pitch: vectors.batches.stride,
        ..Frame::dense(vectors.batches.count, vectors.line_len(), Major::Row)
    }
}

impl DeviceInputs {
    /// The argument with this role, if there is one.
    pub fn get(&self, role: Role) -> Option<&DeviceInput> {
        self.0.iter().find(|input| input.arg.role == role)
    }

    /// The same, to change.
    pub fn get_mut(&mut self, role: Role) -> Option<&mut DeviceInput> {
        self.0.iter_mut().find(|input| input.arg.role == role)
    }

    /// A copy on their own device, which is faster than another upload.
    pub fn duplicate(&self, device: &Device) -> Result<Self> {
        let duplicate = |input: &DeviceInput| {
            Ok(DeviceInput {
                arg: input.arg.clone(),
                memory: input.memory.duplicate(device)?,
                place: input.place,
            })
        };
        self.0
            .iter()
            .map(duplicate)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The arguments that multiply them into `out`.
    pub fn args<'a>(&'a self, out: impl Into<AnyViewMut<'a>>) -> Result<Args<'a>> {
        let inputs = self.0.iter().map(|DeviceInput { arg, memory, place }| {
            let value = match *place {
                Place::ByValue(value) => Value::Scalar(value),
                Place::Frame(frame) => Value::Read(memory.view(frame)?),
                Place::Grid(grid) => Value::Strided(memory.scales(grid)?),
            };
            Ok((arg.name.as_str(), value))
        });
        let out = ("out", Value::Write(out.into()));
        inputs.chain([Ok(out)]).collect()
    }
}
