//! Takes [`Inputs`] to a device, and makes them the arguments of a launch.

use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{Major, Side};
use gemm_runtime::tools::Value;
use gemm_runtime::{AnyViewMut, Args, Device, Kernel, PackArgs, Packed, Result};

use super::case::Vectors;
use super::outputs::Outputs;
use super::{InputScales, Inputs};
use crate::error::CheckError;
use crate::memory::frame::Frame;
use crate::memory::grid::Grid;
use crate::memory::{DeviceMemory, HostMemory};

/// The arguments that a launch reads, and those that its `b` is packed from, on a device.
pub struct DeviceInputs {
    of_launch: Vec<DeviceInput>,
    of_packing: Vec<DeviceInput>,
    g_idx: Option<Vec<i32>>,
}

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
        Ok(DeviceInputs {
            of_launch: self.upload_each(&self.signature, device)?,
            of_packing: self.upload_each(&self.pack_signature, device)?,
            g_idx: self.b.g_idx.clone(),
        })
    }

    fn upload_each(&self, args: &[Arg], device: &Device) -> Result<Vec<DeviceInput>, CheckError> {
        let ends = self.group_ends.as_deref().unwrap_or_default();
        let (ends, ends_frame) = (
            HostMemory::from_slice(ends)?,
            Frame::dense(1, ends.len(), Major::Row),
        );
        let mut uploaded = Vec::new();
        for arg in args.iter().filter(|arg| arg.storage != Storage::Packed) {
            let found = match arg.role {
                Role::Operand(side) => {
                    let operand = self.operand(side);
                    Some((&operand.memory, Place::Frame(operand.frame)))
                }
                Role::Scale(side) => self.operand(side).scales.as_ref().map(placed),
                Role::GlobalScale(side) => self.operand(side).global_scale.as_ref().map(placed),
                Role::GroupEnds => Some((&ends, Place::Frame(ends_frame))),
                Role::Gather => self.gather.as_ref().map(placed),
                Role::Input(index) => self.epilogue.as_ref().map(|epilogue| {
                    let input = &epilogue.inputs[usize::from(index)];
                    let place = match (arg.storage, epilogue.vectors) {
                        (Storage::ByValue, _) => Place::ByValue(input.memory.get(0)),
                        (Storage::Vector, Vectors::Table) => Place::Frame(table(input.frame)),
                        _ => Place::Frame(input.frame),
                    };
                    (&input.memory, place)
                }),
                Role::ZeroPoints => self.b.zero_points.as_ref().map(placed),
                Role::Out | Role::ScaleOut | Role::Output(_) | Role::GroupIndex => None,
            };
            if let Some((memory, place)) = found {
                let (arg, memory) = (arg.clone(), memory.upload(device)?);
                uploaded.push(DeviceInput { arg, memory, place });
            }
        }
        Ok(uploaded)
    }
}

fn placed(scales: &InputScales) -> (&HostMemory, Place) {
    (&scales.memory, Place::Grid(scales.grid))
}

/// Batches of one line each, as the rows of a plain matrix.
pub(super) fn table(vectors: Frame) -> Frame {
    Frame {
        start: vectors.start,
        pitch: vectors.batches.stride,
        ..Frame::dense(vectors.batches.count, vectors.line_len(), Major::Row)
    }
}

impl DeviceInputs {
    /// The argument with this role, if there is one.
    pub fn get(&self, role: Role) -> Option<&DeviceInput> {
        (self.of_launch.iter().chain(&self.of_packing)).find(|input| input.arg.role == role)
    }

    /// The same, to change.
    pub fn get_mut(&mut self, role: Role) -> Option<&mut DeviceInput> {
        (self.of_launch.iter_mut().chain(&mut self.of_packing)).find(|input| input.arg.role == role)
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
        Ok(Self {
            of_launch: self
                .of_launch
                .iter()
                .map(duplicate)
                .collect::<Result<_>>()?,
            of_packing: (self.of_packing.iter().map(duplicate)).collect::<Result<_>>()?,
            g_idx: self.g_idx.clone(),
        })
    }

    /// `b` as `kernel` takes it, if its layout is packed.
    pub fn pack(&self, device: &Device, kernel: &Kernel) -> Result<Option<Packed>> {
        let pack = |args| kernel.pack(device, args);
        self.pack_args()?.map(pack).transpose()
    }

    /// What that is made from.
    pub fn pack_args(&self) -> Result<Option<PackArgs<'_>>> {
        let mut args: Option<PackArgs<'_>> = None;
        for DeviceInput { arg, memory, place } in &self.of_packing {
            args = Some(match (*place, args, arg.role) {
                (Place::Frame(frame), ..) => PackArgs::new(memory.view(frame.t())?),
                (Place::Grid(grid), Some(args), Role::Scale(_)) => {
                    args.scale_b(memory.scales(grid)?)
                }
                (Place::Grid(grid), Some(args), Role::ZeroPoints) => {
                    args.zero_b(memory.scales(grid)?)
                }
                (Place::Grid(grid), Some(args), _) => args.global_scale_b(memory.scales(grid)?),
                _ => unreachable!("`b` comes first, and then its grids"),
            });
        }
        Ok(args.map(|args| self.g_idx.as_deref().map_or(args, |it| args.g_idx(it))))
    }

    /// The arguments that multiply them into `out`, unless `b` is packed.
    pub fn args<'a>(&'a self, out: impl Into<AnyViewMut<'a>>) -> Result<Args<'a>> {
        self.args_with(None, out)
    }

    /// The same for any `b`, with what [`pack`](Self::pack) gave.
    pub fn args_with<'a>(
        &'a self,
        packed: Option<&'a Packed>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Result<Args<'a>> {
        self.args_of(packed, [Ok(("out", Value::Write(out.into())))])
    }

    /// The same for a declaration with any outputs.
    pub fn args_for<'a>(
        &'a self,
        packed: Option<&'a Packed>,
        outputs: &'a mut Outputs<DeviceMemory>,
    ) -> Result<Args<'a>> {
        self.args_of(packed, outputs.values())
    }

    fn args_of<'a>(
        &'a self,
        packed: Option<&'a Packed>,
        outputs: impl IntoIterator<Item = Result<(&'a str, Value<'a>)>>,
    ) -> Result<Args<'a>> {
        let b = packed.map(|it| Ok((Side::B.name(), Value::Read(it.view().into()))));
        let inputs = self
            .of_launch
            .iter()
            .map(|DeviceInput { arg, memory, place }| {
                let value = match *place {
                    Place::ByValue(value) => Value::Scalar(value),
                    Place::Frame(frame) => Value::Read(memory.view(frame)?),
                    Place::Grid(grid) => Value::Strided(memory.scales(grid)?),
                };
                Ok((arg.name.as_str(), value))
            });
        inputs.chain(b).chain(outputs).collect()
    }
}
