//! Products whose declaration follows from their arguments.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use gemm_dsl::signature::Role;
use gemm_dsl::{Accumulate, Batch, DType, Layout, Major, Precision, Scale, ScaleLayout, Side};

use crate::args::Value;
use crate::error::mismatch;
use crate::view::Extent;
use crate::{AnyView, Args, Device, Error, Kernel, MemoryMut, Result, Spec};

/// The inputs of the epilogue, which is `(acc + bias) * scale_result`.
const BIAS: &str = "bias";
const SCALE_RESULT: &str = "scale_result";

/// Multiplies views of any type, transposition and batching. It picks the declaration from the
/// arguments of each launch, and keeps the kernels that it has loaded. Clones share them.
///
/// ```
/// use gemm_runtime::{Args, Buffer, Device, Matmul, f16};
///
/// let device = Device::auto()?;
/// let matmul = Matmul::new(&device);
/// let x = Buffer::from_slice(&device, 2, 8, &[f16::ONE; 16])?;
/// let bias = Buffer::from_slice(&device, 1, 2, &[1.0_f32, 2.0])?;
/// let mut y = Buffer::<f32>::zeros(&device, 2, 2)?;
/// let args = Args::new(x.view(), x.view().t(), y.view_mut()).input("bias", bias.view());
/// matmul.launch(&device, args)?;
/// assert_eq!(y.to_vec()?, [9.0, 10.0, 9.0, 10.0]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
///
/// | Key | Follows from |
/// |---|---|
/// | `precision` | The types of `a`, `b` and `out` |
/// | `layout` | Their layouts. A column-major `out` is computed as the transposed product. [`Packed`](crate::Packed) weights bring their own type and scaling |
/// | `batch` | `grouped` with `group_ends`, and otherwise `strided` if `out` has batches |
/// | `gather` | Whether there is a list to [`gather`](Args::gather) by |
/// | `scaling` | The type and the shape of each operand's [scales](crate::Scales), and whether it has a global one. `row` scales must be one column |
/// | `epilogue` | The inputs `bias`, which is `per_col`, and `scale_result`, a `device_scalar` that multiplies the biased sum |
#[derive(Clone)]
pub struct Matmul {
    device: Device,
    settings: Settings,
    kernels: Arc<RwLock<Vec<(Form, Kernel)>>>,
}

/// What no view can tell.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Settings {
    /// The type in which f32 operands are multiplied.
    f32_as: DType,
    accumulate: Accumulate,
    scale_layout: ScaleLayout,
}

/// All that a declaration is made from.
#[derive(Clone, Copy, PartialEq)]
struct Form {
    settings: Settings,
    precision: Precision,
    layout: Layout,
    scaling: [Scale; 2],
    batch: Batch,
    gathers: bool,
    /// Its type, and the operand that has a row or a column for each of its values.
    bias: Option<(DType, Side)>,
    scale_result: Option<DType>,
}

impl Matmul {
    /// One with no kernels yet. It loads them through `device`, and launches on any stream of that
    /// one's context. Each module is compiled at the first launch that needs it.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            settings: Settings {
                f32_as: DType::F32,
                accumulate: Accumulate::Precise,
                scale_layout: ScaleLayout::Strided,
            },
            kernels: Arc::default(),
        }
    }

    /// The same, but f32 operands are multiplied as `tf32`.
    #[must_use]
    pub fn with_tf32(mut self) -> Self {
        self.settings.f32_as = DType::Tf32;
        self
    }

    /// The same, but f32 operands are multiplied as `f16x3`.
    #[must_use]
    pub fn with_f16x3(mut self) -> Self {
        self.settings.f32_as = DType::F16x3;
        self
    }

    /// The same, with `accumulate: fast` where both operands are FP8.
    #[must_use]
    pub fn with_fast_accumulation(mut self) -> Self {
        self.settings.accumulate = Accumulate::Fast;
        self
    }

    /// The same, but `mx` and `nvfp4` scales are `swizzled`.
    #[must_use]
    pub fn with_swizzled_scales(mut self) -> Self {
        self.settings.scale_layout = ScaleLayout::Swizzled;
        self
    }

    /// As [`Kernel::launch`].
    pub fn launch(&self, device: &Device, args: Args<'_>) -> Result<()> {
        match self.kernel(&args)? {
            (kernel, None) => kernel.launch(device, args),
            (kernel, Some(args)) => kernel.launch(device, args).map_err(exchange_operands),
        }
    }

    /// As [`Kernel::launch_with_workspace`], except that a declaration's first launch loads it.
    pub fn launch_with_workspace(
        &self,
        device: &Device,
        args: Args<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        match self.kernel(&args)? {
            (kernel, None) => kernel.launch_with_workspace(device, args, workspace),
            (kernel, Some(args)) => {
                (kernel.launch_with_workspace(device, args, workspace)).map_err(exchange_operands)
            }
        }
    }

    /// As [`Kernel::workspace_bytes`].
    pub fn workspace_bytes(&self, args: &Args<'_>) -> Result<usize> {
        match self.kernel(args)? {
            (kernel, None) => kernel.workspace_bytes(args),
            (kernel, Some(args)) => kernel.workspace_bytes(&args).map_err(exchange_operands),
        }
    }

    /// The declaration that a launch with these arguments runs.
    pub fn spec(&self, args: &Args<'_>) -> Result<Spec> {
        Ok(self.kernel(args)?.0.spec().clone())
    }

    /// The kernel, and the arguments of the transposed product if that is what it computes.
    fn kernel<'a>(&self, args: &Args<'a>) -> Result<(Kernel, Option<Args<'a>>)> {
        let form = Form::of(args, self.settings)?;
        let is_row_major = matrix(args, Role::Out)?.in_layout(Major::Row).is_some();
        // Groups are runs of rows. Packed weights can only be `b`, and a layer is checked only as that.
        let is_layer = weights(args).is_some_and(|it| it.origin.is_some());
        let picks_rows = form.batch == Batch::Grouped || form.gathers;
        if is_row_major || is_layer || form.layout.is_packed || picks_rows {
            return Ok((self.cached(form)?, None));
        }
        let transposed = args.transposed();
        let form = Form {
            bias: form.bias.map(|(dtype, _)| (dtype, Side::A)),
            ..Form::of(&transposed, self.settings)?
        };
        Ok((self.cached(form)?, Some(transposed)))
    }

    fn cached(&self, form: Form) -> Result<Kernel> {
        let find = |kernels: &[(Form, Kernel)]| {
            let entry = kernels.iter().find(|entry| entry.0 == form);
            entry.map(|entry| entry.1.clone())
        };
        if let Some(kernel) = find(&self.kernels.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(kernel);
        }
        // Other threads go on launching during the load, and one of them may finish it first.
        let kernel = Kernel::load_lazy(&self.device, &form.declaration().parse()?)?;
        let mut kernels = self.kernels.write().unwrap_or_else(PoisonError::into_inner);
        Ok(find(&kernels).unwrap_or_else(|| {
            kernels.push((form, kernel.clone()));
            kernel
        }))
    }
}

impl Form {
    fn of(args: &Args<'_>, settings: Settings) -> Result<Self> {
        let a = matrix(args, Role::Operand(Side::A))?;
        let b = matrix(args, Role::Operand(Side::B))?;
        let out = matrix(args, Role::Out)?;
        if a.dtype != b.dtype && a.dtype.bytes().min(b.dtype.bytes()) > 1 {
            let needed = format!("{}, as `a` is", a.dtype);
            return Err(mismatch("b", b.dtype, needed));
        }
        // Before scales are judged by these sizes, and before a transposition exchanges the names.
        let ((m, k), (b_rows, n)) = (a.values(), b.values());
        if b_rows != k {
            let needed = format!("{k}xN, since `a` is {m}x{k}");
            return Err(mismatch("b", format!("{b_rows}x{n}"), needed));
        }
        let gathers = args.get(Role::Gather).is_some();
        if !gathers && (out.rows, out.cols) != (m, n) {
            let needed = format!("{m}x{n}, since `a` is {m}x{k} and `b` is {k}x{n}");
            return Err(mismatch(
                "out",
                format!("{}x{}", out.rows, out.cols),
                needed,
            ));
        }
        let declared = |it: &Extent| match it.dtype {
            DType::F32 => settings.f32_as,
            other => other,
        };
        // K-major operands are the fastest, so one that fits either layout is taken so.
        let major = |it: &Extent, k_major| it.in_layout(k_major).unwrap_or(*it).major;
        // The launch says what a number needs to be instead.
        let input =
            |name| Some((args.get_input(name)?.strided()).map_or(DType::F32, |it| it.dtype));
        let packed = weights(args).and_then(|it| Some(it.packed?.format));
        let types = [declared(a), packed.map_or(declared(b), |it| it.dtype)];
        let precision = Precision::new(types, Some(out.dtype));
        let is_packed = packed.is_some() || precision.implies_packing();
        Ok(Self {
            settings,
            precision,
            layout: Layout {
                is_packed,
                a: major(a, Major::Row),
                b: if is_packed {
                    Major::Col
                } else {
                    major(b, Major::Col)
                },
            },
            scaling: [
                scaling(args, Side::A, a.dtype, [m, k], settings.scale_layout)?,
                match packed {
                    Some(format) => format.scale,
                    None => scaling(args, Side::B, b.dtype, [n, k], settings.scale_layout)?,
                },
            ],
            batch: match (args.get(Role::GroupEnds), out.batches.count) {
                (Some(_), _) => Batch::Grouped,
                (None, 1) => Batch::Single,
                (None, _) => Batch::Strided,
            },
            gathers,
            bias: input(BIAS).map(|dtype| (dtype, Side::B)),
            scale_result: input(SCALE_RESULT),
        })
    }

    fn declaration(self) -> String {
        let mut spec = gemm_dsl::Spec::new(self.precision);
        (spec.layout, spec.scaling, spec.batch) = (self.layout, self.scaling, self.batch);
        spec.gathers = self.gathers;
        if self.precision.a.is_fp8() && self.precision.b.is_fp8() {
            spec.accumulate = self.settings.accumulate;
        }
        spec.scale_layout = self.scaling.map(|scale| match scale.is_micro() {
            true => self.settings.scale_layout,
            false => ScaleLayout::Strided,
        });
        let (mut inputs, mut body) = (String::new(), "acc".to_owned());
        if let Some((dtype, side)) = self.bias {
            inputs += &format!(", {BIAS}: {}<{dtype}>", side.of(["per_row", "per_col"]));
            body = format!("{body} + {BIAS}");
        }
        if let Some(dtype) = self.scale_result {
            inputs += &format!(", {SCALE_RESULT}: device_scalar<{dtype}>");
            body = format!("({body}) * {SCALE_RESULT}");
        }
        match inputs.is_empty() {
            true => spec.to_string(),
            false => format!("{spec}, epilogue: |acc{inputs}| {body}"),
        }
    }
}

fn matrix<'s>(args: &'s Args<'_>, role: Role) -> Result<&'s Extent> {
    let extent = args.get(role).and_then(Value::extent);
    extent.ok_or_else(|| mismatch(role.name().unwrap_or_default(), "missing", "a view"))
}

fn weights<'s, 'a>(args: &'s Args<'a>) -> Option<&'s AnyView<'a>> {
    match args.get(Role::Operand(Side::B))? {
        Value::Read(b) => Some(b),
        _ => None,
    }
}

/// An error of the transposed product, with each argument under the name that the caller gave it.
#[cold]
fn exchange_operands(mut error: Error) -> Error {
    let roles = [Role::Operand, Role::Scale, Role::GlobalScale];
    let pairs = roles.map(|role| Side::BOTH.map(|side| role(side).name().unwrap_or_default()));
    let other = |name: &str| {
        let mut either_way = pairs.into_iter().flat_map(|[a, b]| [(a, b), (b, a)]);
        either_way.find(|it| it.0 == name).map(|it| it.1)
    };
    if let Error::Mismatch { operand, .. } | Error::WrongDevice { operand, .. } = &mut error {
        *operand = other(operand).unwrap_or(operand);
    }
    if let Error::Mismatch { needed, .. } = &mut error {
        *needed = Vec::from_iter(needed.split('`').map(|it| other(it).unwrap_or(it))).join("`");
    }
    error
}

/// The first recipe that the scales of an operand of `rows` × `k` fit. Any other that they fit has
/// the same grid, and so the same meaning.
fn scaling(
    args: &Args<'_>,
    side: Side,
    elements: DType,
    [rows, k]: [usize; 2],
    layout: ScaleLayout,
) -> Result<Scale> {
    let Some(given) = args.get(Role::Scale(side)).and_then(Value::strided) else {
        return Ok(Scale::NONE);
    };
    let has_global = args.get(Role::GlobalScale(side)).is_some();
    let [rows, k] = [rows, k].map(|count| count.try_into().unwrap_or(u32::MAX));
    let recipes = recipes_of(elements).filter(|it| *it != Scale::NONE);
    let is_float = matches!(given.dtype, DType::F32 | DType::Bf16 | DType::F16);
    let fits = |scale: &Scale| {
        // The launch counts swizzled scales.
        let is_swizzled = scale.is_micro() && layout == ScaleLayout::Swizzled;
        scale.dtype() == Some(given.dtype)
            && scale.has_global() == has_global
            && (is_swizzled || scale.grid(rows, k).map(|it| it as usize) == given.size)
    };
    let stored =
        |scale: Scale| (scale.stored_as(given.dtype).filter(|_| is_float)).unwrap_or(scale);
    recipes.map(stored).find(fits).ok_or_else(|| {
        let name = Role::Scale(side).name().unwrap_or_default();
        mismatch(
            name,
            given.describe(),
            recipes_for(side, elements, [rows, k], layout),
        )
    })
}

/// The scales that a view of such elements may have. Those of groups come only inside packed weights.
fn recipes_of(elements: DType) -> impl Iterator<Item = Scale> {
    Scale::all().filter(move |it| it.elements().include(elements) && !it.is_group())
}

/// The scales that an operand may have, for a message.
#[cold]
fn recipes_for(side: Side, elements: DType, [rows, k]: [u32; 2], layout: ScaleLayout) -> String {
    let mut recipes = Vec::from_iter(recipes_of(elements));
    recipes.dedup();
    let describe = |scale: Scale| {
        let ([down, across], dtype) = (scale.grid(rows, k), scale.dtype()?);
        let global = if scale.has_global() {
            " with a global scale"
        } else {
            ""
        };
        let size = match scale.is_micro() && layout == ScaleLayout::Swizzled {
            true => layout.to_string(),
            false => format!("{down}x{across}"),
        };
        Some(format!("{size} {dtype}{global} for `{scale}`"))
    };
    let choices = Vec::from_iter(recipes.into_iter().filter_map(describe));
    match choices.is_empty() {
        true => format!("left out, since `{}` is {elements}", side.name()),
        false => format!("one of {}", choices.join(", ")),
    }
}

impl fmt::Debug for Matmul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matmul({})", self.device)
    }
}
