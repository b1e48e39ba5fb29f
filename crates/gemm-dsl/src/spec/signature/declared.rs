//! Which arguments a declaration has, and what each must be.

use super::{Access, Arg, Axis, BUILT_IN, Batching, Dim, OF_PACKING, Role, Signature, Storage};
use crate::expr::{Input, InputKind, Output, OutputKind, Reducer};
use crate::format::{DType, ScaleLayout};
use crate::spec::{Batch, Major, Side, Spec};

impl Spec {
    /// The arguments that a launch takes. This allocates, so keep the result.
    pub fn signature(&self) -> Signature {
        let inputs = (0..inputs(self).len() as u8).map(Role::Input);
        let outputs = (0..outputs(self).len() as u8).map(Role::Output);
        let roles = BUILT_IN
            .iter()
            .map(|entry| entry.0)
            .chain(inputs)
            .chain(outputs);
        let mut args: Vec<_> = roles.filter_map(|role| Arg::of(self, role)).collect();
        if self.layout.is_packed {
            args.retain(|arg| {
                !matches!(arg.role, Role::Scale(Side::B) | Role::GlobalScale(Side::B))
            });
            args[Side::B as usize].storage = Storage::Packed;
        }
        args.sort_by_key(Arg::is_output);
        Signature(args)
    }

    /// The arguments that `b` is packed from, of which there are none unless the layout is packed. `b` is
    /// `[N,K]` here, as it is stored. Only [`Role::GroupIndex`] may be left out.
    pub fn pack_signature(&self) -> Signature {
        let of_b = [Role::Operand, Role::Scale, Role::GlobalScale].map(|role| role(Side::B));
        let roles = of_b.into_iter().chain(OF_PACKING.map(|entry| entry.0));
        let mut args = Vec::from_iter(roles.filter_map(|role| Arg::of(self, role)));
        let b = &mut args[0];
        b.dims.reverse();
        if b.dtype.held_as() != b.dtype {
            b.dims[1] = Dim::BytesOfK(b.dtype);
        }
        (b.dtype, b.storage) = (b.dtype.held_as(), Storage::Matrix(Major::Row));
        args.retain(|_| self.layout.is_packed);
        Signature(args)
    }
}

fn inputs(spec: &Spec) -> &[Input] {
    spec.epilogue.as_ref().map_or(&[], |it| &it.inputs)
}

fn outputs(spec: &Spec) -> &[Output] {
    spec.epilogue.as_ref().map_or(&[], |it| &it.outputs)
}

impl Arg {
    /// The argument that a declaration has in a role, if it has one.
    fn of(spec: &Spec, role: Role) -> Option<Self> {
        let [m, n, k] = [Axis::M, Axis::N, Axis::K].map(|axis| Dim::Blocks(axis, 1));
        let evaluations = Dim::Blocks(Axis::N, if spec.is_gated() { 2 } else { 1 });
        let row_major = Storage::Matrix(Major::Row);
        // `side` is the operand whose batching the argument shares.
        let arg = |dtype, dims, storage, side| Self {
            name: role.name().unwrap_or_default().to_owned(),
            role,
            dtype,
            dims,
            storage,
            batching: Batching::of(spec.batch, side),
            access: Access::Read,
        };
        let rows_of_a = if spec.gathers { Axis::R } else { Axis::M };
        let of_operand = |dtype, dims, storage, side| Self {
            batching: match Batching::of(spec.batch, side) {
                Batching::GroupedRows if spec.gathers => Batching::Shared,
                _ if spec.batch == Batch::GroupedK => Batching::Shared,
                batching => batching,
            },
            ..arg(dtype, dims, storage, side)
        };
        Some(match role {
            Role::Gather if spec.gathers => {
                arg(DType::I32, [m, Dim::One], Storage::Vector, Side::A)
            }
            Role::Gather => return None,
            Role::Operand(side) => {
                let storage = Storage::Matrix(side.of([spec.layout.a, spec.layout.b]));
                let dims = side.of([[Dim::Blocks(rows_of_a, 1), k], [k, n]]);
                of_operand(spec.operand(side).dtype, dims, storage, side)
            }
            Role::Scale(side) => {
                let operand = spec.operand(side);
                let blocks =
                    |axis, len: Option<u32>| len.map_or(Dim::One, |it| Dim::Blocks(axis, it));
                let dims = [
                    blocks(side.of([rows_of_a, Axis::N]), operand.scale.block_rows()),
                    blocks(Axis::K, operand.scale.block_depth()),
                ];
                let storage = match operand.scale_layout {
                    ScaleLayout::Swizzled => Storage::Swizzled,
                    ScaleLayout::Strided if dims[1] == Dim::One => Storage::Vector,
                    ScaleLayout::Strided => Storage::Strided,
                };
                of_operand(operand.scale.dtype()?, dims, storage, side)
            }
            Role::GlobalScale(side) if spec.operand(side).scale.has_global() => {
                arg(DType::F32, [Dim::One; 2], Storage::Vector, side)
            }
            Role::GroupEnds if spec.batch.has_groups() => Self {
                batching: Batching::Single,
                ..arg(
                    DType::I32,
                    [Dim::Experts, Dim::One],
                    Storage::Vector,
                    Side::B,
                )
            },
            Role::ZeroPoints if spec.precision.b.has_zeros(spec.scaling[1]) => {
                let scales = Self::of(spec, Role::Scale(Side::B))?;
                arg(DType::U8, scales.dims, scales.storage, Side::B)
            }
            Role::GroupIndex if spec.allows_act_order() => {
                arg(DType::I32, [k, Dim::One], Storage::Vector, Side::B)
            }
            Role::ScaleOut => {
                let scale = spec.out_scaling;
                let blocks = Dim::Blocks(Axis::N, scale.block_depth()? * spec.columns_per_output());
                Self {
                    access: Access::Write,
                    ..arg(scale.dtype()?, [m, blocks], Storage::Strided, Side::A)
                }
            }
            Role::Output(index) => {
                let output = &outputs(spec)[usize::from(index)];
                let vector = |len, side| ([len, Dim::One], Storage::Vector, side);
                let (dims, storage, side) = match output.kind {
                    OutputKind::Matrix if output.results == 2 => ([m, n], row_major, Side::A),
                    OutputKind::Matrix => ([m, evaluations], row_major, Side::A),
                    OutputKind::Reduced(Reducer::ColSum) => vector(evaluations, Side::B),
                    OutputKind::Reduced(Reducer::MaxAbs) => vector(Dim::One, Side::B),
                    OutputKind::Reduced(_) => vector(m, Side::A),
                };
                Self {
                    name: output.name.clone(),
                    access: Access::Write,
                    ..arg(output.dtype, dims, storage, side)
                }
            }
            Role::Out if !spec.has_out() => return None,
            Role::GlobalScale(_) | Role::GroupEnds | Role::ZeroPoints | Role::GroupIndex => {
                return None;
            }
            Role::Input(index) => {
                let input = &inputs(spec)[usize::from(index)];
                let columns = if input.is_split { n } else { evaluations };
                let (dims, storage, side) = match input.kind {
                    InputKind::Scalar => ([Dim::One; 2], Storage::ByValue, Side::B),
                    InputKind::DeviceScalar => ([Dim::One; 2], Storage::Vector, Side::B),
                    InputKind::PerRow => ([m, Dim::One], Storage::Vector, Side::A),
                    InputKind::PerCol => ([columns, Dim::One], Storage::Vector, Side::B),
                    InputKind::Matrix => ([m, columns], row_major, Side::A),
                    InputKind::Out | InputKind::RowIndex | InputKind::ColIndex => return None,
                };
                let arg = arg(input.dtype, dims, storage, side);
                Self {
                    name: input.name.clone(),
                    batching: match storage {
                        Storage::ByValue => Batching::Single,
                        _ => arg.batching,
                    },
                    ..arg
                }
            }
            Role::Out => Self {
                access: match inputs(spec).iter().any(|it| it.kind == InputKind::Out) {
                    true => Access::ReadWrite,
                    false => Access::Write,
                },
                ..arg(
                    spec.precision.out,
                    [m, Dim::Blocks(Axis::N, spec.columns_per_output())],
                    row_major,
                    Side::A,
                )
            },
        })
    }
}

impl Batching {
    fn of(batch: Batch, side: Side) -> Self {
        match batch {
            Batch::Single => Self::Single,
            Batch::Strided => Self::PerBatch,
            Batch::Grouped => side.of([Self::GroupedRows, Self::PerExpert]),
            Batch::GroupedK => Self::PerExpert,
        }
    }
}
