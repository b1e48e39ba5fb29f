//! What weights are packed from, and its checks against the declaration.

use gemm_dsl::signature::Role;
use gemm_dsl::{Major, Shape, Side, Size, Spec};

use crate::args::{Value, Wanted, refusal, undeclared};
use crate::view::describe;
use crate::{AnyScales, AnyView, Device, Result};

/// The arguments of [`Kernel::pack`](crate::Kernel::pack). They must have exactly the scales and zero
/// points that the declaration calls for. Each may have a batch for each expert.
#[derive(Clone, Copy, Debug)]
pub struct PackArgs<'a> {
    pub(super) b: AnyView<'a>,
    /// In the order of `GRIDS`.
    grids: [Option<AnyScales<'a>>; 3],
    pub(super) g_idx: Option<&'a [i32]>,
}

const GRIDS: [Role; 3] = [
    Role::Scale(Side::B),
    Role::GlobalScale(Side::B),
    Role::ZeroPoints,
];

pub struct Checked<'a> {
    pub size: Size,
    /// As the kernel takes them.
    pub grids: [Option<AnyScales<'a>>; 3],
}

impl<'a> PackArgs<'a> {
    /// For weights as they are stored: a row for each of N.
    ///
    /// | `b` | A row is |
    /// |---|---|
    /// | `i8`, `u8`, `e4m3`, `e5m2` | K of that type |
    /// | `i4`, `u4` | K / 2 `u8`, with each even k in a low nibble |
    /// | `e2m1` | K / 2 [`E2M1x2`](crate::E2M1x2) |
    /// | GGUF's types | its blocks, as `u8` |
    pub fn new(b: impl Into<AnyView<'a>>) -> Self {
        Self {
            b: b.into(),
            grids: [None; 3],
            g_idx: None,
        }
    }

    /// Adds their [scales](crate::Scales).
    #[must_use]
    pub fn scale_b(self, scales: impl Into<AnyScales<'a>>) -> Self {
        self.with(0, scales.into())
    }

    /// Adds the one f32 that multiplies all of `nvfp4` weights.
    #[must_use]
    pub fn global_scale_b(self, scale: impl Into<AnyScales<'a>>) -> Self {
        self.with(1, scale.into())
    }

    /// Adds the zero points of `u4` or `u8` weights: a `u8` for each scale.
    #[must_use]
    pub fn zero_b(self, zeros: impl Into<AnyScales<'a>>) -> Self {
        self.with(2, zeros.into())
    }

    /// Adds the group of each k, for weights that were quantised in act-order. It may have K values for
    /// each expert. Every group must have its full size, except for the last.
    #[must_use]
    pub fn g_idx(self, groups: &'a [i32]) -> Self {
        let g_idx = Some(groups);
        Self { g_idx, ..self }
    }

    fn with(mut self, index: usize, grid: AnyScales<'a>) -> Self {
        self.grids[index] = Some(grid);
        self
    }

    pub(super) fn check(&self, spec: &Spec, device: &Device) -> Result<Checked<'a>> {
        let (signature, size) = (spec.pack_signature(), self.size(spec)?);
        if self.g_idx.is_some() && signature.with_role(Role::GroupIndex).is_none() {
            return Err(undeclared(spec, Role::GroupIndex));
        }
        self.b.source.check("b", device)?;
        let mut grids = self.grids;
        for (role, grid) in GRIDS.into_iter().zip(&mut grids) {
            match signature.with_role(role) {
                None if grid.is_some() => return Err(undeclared(spec, role)),
                None => {}
                Some(arg) => {
                    let wanted = Wanted {
                        spec,
                        arg,
                        size,
                        rows_of_a: 0,
                    };
                    wanted.check(grid.map(Value::Strided).as_ref())?;
                    *grid = grid.and_then(|it| wanted.orient(it));
                    let name = role.name().unwrap_or_default();
                    grid.map_or(Ok(()), |it| it.source.check(name, device))?;
                }
            }
        }
        Ok(Checked { size, grids })
    }

    /// The size that `b` stands for. It has no M.
    fn size(&self, spec: &Spec) -> Result<Size> {
        let (arg, extent, dtype) = (&spec.pack_signature()[0], self.b.extent, spec.precision.b);
        let [values, bytes] = dtype.run().map(|count| count as usize);
        let sides = [
            extent.batches.count,
            extent.rows,
            (extent.cols / bytes).saturating_mul(values),
        ];
        let most = Shape::MAX_DIMENSION as usize;
        let (got, needed) = match () {
            _ if self.b.packed.is_some() => {
                ("packed already".to_owned(), "as it is stored".to_owned())
            }
            _ if extent.dtype != arg.dtype => (
                extent.dtype.to_string(),
                format!("{}, for {dtype} weights", arg.dtype),
            ),
            _ if extent.major != Major::Row => (
                describe(extent.major).to_owned(),
                "row-major, with a row for each of N".to_owned(),
            ),
            _ if !extent.cols.is_multiple_of(bytes) => (
                format!("of {} bytes a row", extent.cols),
                format!("of whole blocks of {dtype}, which have {bytes} bytes"),
            ),
            _ if sides.iter().any(|&side| side > most) => {
                (format!("{sides:?}"), format!("at most {most} a side"))
            }
            _ if sides[0] != 1 && !arg.batching.repeats() => (
                format!("{} batches", sides[0]),
                "one matrix, since the declaration has no `batch`".to_owned(),
            ),
            _ => {
                let [batches, n, k] = sides.map(|side| side as u32);
                let shape = Shape { m: 0, n, k };
                return Ok(Size { shape, batches });
            }
        };
        Err(refusal(arg, got, needed))
    }
}
