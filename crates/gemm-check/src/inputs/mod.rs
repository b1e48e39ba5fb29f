//! The seeded inputs of a [`Case`], on the host.

pub mod batches;
pub mod case;
pub mod epilogue;
mod extremes;
pub mod gather;
pub mod long;
pub mod outputs;
pub mod random;
pub mod recipe;
pub mod upload;
pub mod weights;

use gemm_dsl::signature::{Arg, Role, Signature, Storage};
use gemm_dsl::{Batch, DType, Major, Scale, Side};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use self::batches::{Argument, Batches, Stack, Stacking, batch_seed, uneven_ends};
use self::case::{ActOrder, Case, Data, Placement, ScalePlacement};
use self::epilogue::EpilogueInputs;
use self::long::LongIntegers;
use self::outputs::Output;
use self::recipe::Recipe;
use self::weights::{Weights, act_order};
use crate::error::CheckError;
use crate::memory::HostMemory;
use crate::memory::block::Block;
use crate::memory::codes::Codes;
use crate::memory::frame::Frame;
use crate::memory::grid::{Grid, Order};
use crate::memory::matrix::{Matrix, Scaling};
use crate::reference::tolerance::Tolerance;

/// The poisoned elements before and after each matrix. A multiple of 256 bytes keeps the alignment.
pub(crate) const GUARD_LEN: usize = 1024;

/// All that a launch reads, and the places of its outputs.
///
/// ```
/// use gemm_check::{Case, Inputs, Shape};
///
/// let spec = "precision: e2m1, scaling: nvfp4".parse()?;
/// let inputs = Inputs::of(&spec, &Case::new(Shape { m: 3, n: 5, k: 40 }))?;
/// assert_eq!(inputs.a.frame.cols, 20);
/// assert_eq!(inputs.b.scales.as_ref().map(|it| [it.grid.rows, it.grid.cols]), Some([5, 3]));
/// assert!(inputs.b.matrix()?.get(39, 4).is_finite());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Inputs {
    pub(crate) signature: Signature,
    pub(crate) pack_signature: Signature,
    /// `[M, K]`, or with any number of rows if it is gathered from.
    pub a: Input,
    /// `[K, N]`, as it is stored, even if a launch takes it packed.
    pub b: Input,
    /// What their product is held to in any build. A [`Trial`](crate::Trial) narrows it for each kernel.
    pub tolerance: Tolerance,
    /// The ends of a grouped GEMM's groups.
    pub group_ends: Option<Vec<i32>>,
    /// Whether those are along K, and not along M.
    pub(crate) groups_k: bool,
    /// The row of `a` that each row of the product takes, under `gather: a`.
    pub gather: Option<InputScales>,
    /// What the epilogue takes besides the accumulators.
    pub epilogue: Option<EpilogueInputs>,
    /// The type of the output.
    pub out_type: DType,
    /// Where `out` is to lie, in memory of at least [`Frame::end`] elements. If the declaration has
    /// none, this has the product's rows and batches, and no columns.
    pub out: Frame,
    further: Vec<Output>,
}

/// One operand. All of its memory that holds no element and no scale is poison.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) side: Side,
    pub(crate) scale: Scale,
    /// Its type, if it is packed from integer codes.
    coded: Option<DType>,
    /// The elements.
    pub memory: HostMemory,
    /// Where they are. Like a view, it counts the bytes of a 4-bit or GGUF operand.
    pub frame: Frame,
    /// Its scales.
    pub scales: Option<InputScales>,
    /// The one f32 that multiplies an `nvfp4` operand.
    pub global_scale: Option<InputScales>,
    /// A zero point for each scale of `u4` or `u8` weights.
    pub zero_points: Option<InputScales>,
    /// Under act-order, the group of each k: K values, or as many for each batch.
    pub g_idx: Option<Vec<i32>>,
}

/// The scales of an [`Input`], or other values that lie at any strides.
#[derive(Clone, Debug)]
pub struct InputScales {
    /// The scales.
    pub memory: HostMemory,
    /// Where they are.
    pub grid: Grid,
}

impl Inputs {
    /// Generates the inputs of `case` for the kernel that `spec` declares, in parallel.
    pub fn of(spec: &Spec, case: &Case) -> Result<Self, CheckError> {
        let (declared, signature) = (spec.declared(), spec.signature());
        let (size, stack) = match (signature.with_role(Role::Out), declared.batch) {
            (Some(arg), _) => (case.size_of(arg), case.stack_of(arg)),
            (None, Batch::Single | Batch::Grouped) => ([case.shape.m as usize, 0], Stack::ONE),
            (None, _) => ([case.shape.m as usize, 0], Stack::apart(case.batches)),
        };
        let out_type = declared.precision.out;
        let out = stack.of_frames(place(size, Major::Row, out_type, case.out));
        let further = (signature.iter()).filter(|arg| arg.is_output() && arg.role != Role::Out);
        let groups_k = declared.batch == Batch::GroupedK;
        let gather = signature.with_role(Role::Gather).map(|arg| {
            InputScales::new(arg, case, case.scales[0], |batch| {
                let (m, seed) = (case.shape.m as usize, batch_seed(case.seed, batch));
                case.gather.indices(m, case.source_rows(), seed)
            })
        });
        let ends = |_| match case.group_ends {
            Some(ends) => ends.to_vec(),
            None if groups_k => uneven_ends(case.shape.k, case.batches, case.seed),
            None => uneven_ends(case.shape.m, case.batches, case.seed),
        };
        let epilogue =
            (declared.epilogue.as_ref()).map(|it| EpilogueInputs::generate(it, spec, case, out));
        Ok(Self {
            signature: signature.clone(),
            pack_signature: declared.pack_signature(),
            a: Input::generate(spec, case, Side::A)?,
            b: Input::generate(spec, case, Side::B)?,
            tolerance: recipe::tolerance(declared, case.data, case.shape.k),
            group_ends: signature.with_role(Role::GroupEnds).map(ends),
            groups_k,
            gather: gather.transpose()?,
            epilogue: epilogue.transpose()?,
            out_type,
            out,
            further: (further.map(|arg| Output::further(arg, declared, case))).collect(),
        })
    }

    /// `a` or `b`.
    pub fn operand(&self, side: Side) -> &Input {
        side.of([&self.a, &self.b])
    }

    /// The memory of the output before a launch: poison, but for old values that the epilogue reads.
    pub fn blank_output(&self) -> Result<HostMemory, CheckError> {
        match self.old_output() {
            Some(old) => Ok(old.clone()),
            None => guarded(self.out_type, self.out.end()),
        }
    }

    /// The same, if the epilogue reads it.
    pub fn old_output(&self) -> Option<&HostMemory> {
        self.epilogue.as_ref()?.old_output()
    }
}

impl Input {
    fn generate(spec: &Spec, case: &Case, side: Side) -> Result<Self, CheckError> {
        let (declared, packing) = (spec.declared(), spec.declared().pack_signature());
        let arg = |role| (spec.signature().with_role(role)).or(packing.with_role(role));
        let operand = arg(Role::Operand(side)).expect("every declaration has both operands");
        let seed = side.of([case.seed, !case.seed]);
        let recipe = Recipe::new(declared, side, case.data, case.shape.k, seed);
        let stack = case.stack_of(operand);
        // Packed weights hold their scales, so batches that share the one share the other.
        let case = &match (operand.storage, stack.stacking) {
            (Storage::Packed, Stacking::Shared) => case.stack(Argument::ScaleB, Stacking::Shared),
            _ => *case,
        };
        let frame = stack.of_frames(stored_frame(operand, case, side)?);
        let mut memory = padding(operand.dtype, frame.end())?;
        let weights = Weights::of(declared).filter(|_| side == Side::B);
        match weights {
            Some(weights) => weights.fill(memory.bytes_mut(), frame, case.data, seed),
            None => memory.fill_with_gain(frame, recipe.elements, recipe.gain, seed),
        }
        if case.data == Data::Integers
            && let Some(long) = LongIntegers::new(declared, case.shape.k)
        {
            long.lengthen(&mut memory, frame, side);
        }

        let at = side.of(case.scales);
        let scales = arg(Role::Scale(side)).map(|arg| {
            InputScales::new(arg, case, at, |batch| {
                recipe.batch(batch).scales(case.size_of(arg))
            })
        });
        let global_scale = arg(Role::GlobalScale(side)).map(|arg| {
            InputScales::new(arg, case, at, |batch| {
                vec![recipe.batch(batch).global_scale()]
            })
        });
        let zero_points = weights.zip(arg(Role::ZeroPoints)).map(|(weights, arg)| {
            InputScales::new(arg, case, at, |batch| {
                weights.zero_points(case.size_of(arg), case.data, batch_seed(seed, batch))
            })
        });
        let scale = declared.operand(side).scale;
        let lists = match case.act_order {
            ActOrder::None => None,
            ActOrder::Shared => Some(1),
            ActOrder::PerBatch => Some(frame.batches.count),
        };
        let g_idx = (lists.zip(scale.block_depth()))
            .filter(|_| weights.and(arg(Role::GroupIndex)).is_some())
            .map(|(lists, depth)| act_order(case.shape.k as usize, depth as usize, lists, seed));
        Ok(Self {
            side,
            scale,
            coded: weights.map(|_| operand.dtype),
            memory,
            frame,
            scales: scales.transpose()?,
            global_scale: global_scale.transpose()?,
            zero_points: zero_points.transpose()?,
            g_idx,
        })
    }

    /// The values that the operand stands for: its elements, decoded, times their scales.
    pub fn matrix(&self) -> Result<Matrix<'_>, CheckError> {
        self.batch(0)
    }

    /// The same for one batch, or one expert.
    pub fn batch(&self, batch: usize) -> Result<Matrix<'_>, CheckError> {
        let elements = self.memory.matrix(self.frame.batch(batch))?;
        if let Some((dtype, block)) = self.coded.and_then(|it| Some((it, Block::of(it)?))) {
            return Ok(Matrix::decoding(dtype, self.codes(block, batch)));
        }
        let Some(scales) = &self.scales else {
            return Ok(elements);
        };
        let block = [self.scale.block_rows(), self.scale.block_depth()];
        let global = self.global_scale.as_ref();
        Ok(elements.scaled(Scaling {
            memory: &scales.memory,
            grid: scales.grid.batch(batch),
            block: block.map(|len| len.map_or(usize::MAX, |len| len as usize)),
            global: global.map_or(1.0, |it| it.memory.get(it.grid.batch(batch).start)),
            is_transposed: self.side == Side::B,
            origin: [0, 0],
        }))
    }

    fn codes(&self, block: &'static Block, batch: usize) -> Codes<'_> {
        let [scales, zero_points] = [&self.scales, &self.zero_points]
            .map(|it| it.as_ref().map(|it| (&it.memory, it.grid.batch(batch))));
        let of_scales = self
            .scale
            .block_depth()
            .map_or(usize::MAX, |it| it as usize);
        let codes = Codes {
            block,
            bytes: self.memory.bytes(),
            frame: self.frame.batch(batch),
            scales,
            zero_points,
            depth: block.scale.map_or(of_scales, |_| block.depth()),
            g_idx: None,
        };
        let mut lists = self.g_idx.iter().flat_map(|it| it.chunks(codes.k().max(1)));
        let first = lists.clone().next();
        Codes {
            g_idx: lists.nth(batch).or(first),
            ..codes
        }
    }
}

impl InputScales {
    fn new(
        arg: &Arg,
        case: &Case,
        at: ScalePlacement,
        values: impl Fn(usize) -> Vec<f32>,
    ) -> Result<Self, CheckError> {
        let grid = grid_of(arg, case, at);
        let cols = grid.cols;
        let mut memory = padding(arg.dtype, grid.end())?;
        for batch in grid.batches.distinct() {
            for (index, value) in values(batch).into_iter().enumerate() {
                memory.set(grid.batch(batch).index(index / cols, index % cols), value);
            }
        }
        Ok(Self { memory, grid })
    }

    /// Replaces each scale of the first batch with the nearest that its type has to `value(row, column)`.
    pub fn fill_with(&mut self, mut value: impl FnMut(usize, usize) -> f32) {
        for row in 0..self.grid.rows {
            for col in 0..self.grid.cols {
                self.set(row, col, value(row, col));
            }
        }
    }

    /// Replaces one scale with the nearest that its type has to `value`.
    pub fn set(&mut self, row: usize, col: usize, value: f32) {
        self.memory.set(self.grid.index(row, col), value);
    }
}

fn grid_of(arg: &Arg, case: &Case, at: ScalePlacement) -> Grid {
    let [rows, cols] = case.size_of(arg);
    case.stack_of(arg).of_grids(Grid {
        rows,
        cols,
        start: GUARD_LEN.saturating_add(at.offset),
        order: match arg.storage {
            Storage::Swizzled => Order::Swizzled,
            _ => Order::strided([rows, cols], at),
        },
        batches: Batches::ONE,
    })
}

fn stored_frame(operand: &Arg, case: &Case, side: Side) -> Result<Frame, CheckError> {
    let major = match operand.storage {
        Storage::Matrix(major) => major,
        _ => Major::Col,
    };
    let (dtype, mut size) = (operand.dtype, case.size_of(operand));
    let (packed, [values, bytes]) = (usize::from(major == Major::Row), dtype.run());
    if !size[packed].is_multiple_of(values as usize) {
        return Err(CheckError::PartialRun {
            operand: side.name(),
            dtype,
            dimension: operand.dims[packed],
            len: size[packed],
        });
    }
    size[packed] = size[packed] / values as usize * (bytes / dtype.bytes()) as usize;
    Ok(place(size, major, dtype, side.of([case.a, case.b])))
}

pub(crate) fn place(
    [rows, cols]: [usize; 2],
    major: Major,
    dtype: DType,
    at: Option<Placement>,
) -> Frame {
    let aligned = Frame::aligned(rows, cols, major, dtype);
    match at {
        None => Frame {
            start: GUARD_LEN,
            ..aligned
        },
        Some(Placement { offset, padding }) => Frame {
            start: GUARD_LEN.saturating_add(offset),
            pitch: aligned.line_len().saturating_add(padding),
            ..aligned
        },
    }
}

/// Poison up to `end`, and a guard after it.
pub(crate) fn guarded(dtype: DType, end: usize) -> Result<HostMemory, CheckError> {
    HostMemory::poisoned(dtype, end.saturating_add(GUARD_LEN))
}

/// The same for an input, where e4m3 has the NaN that other programs leave behind.
pub(crate) fn padding(dtype: DType, end: usize) -> Result<HostMemory, CheckError> {
    let mut memory = guarded(dtype, end)?;
    if dtype == DType::E4m3 {
        memory.bytes_mut().fill(0x7F);
    }
    Ok(memory)
}

#[cfg(test)]
mod tests;
