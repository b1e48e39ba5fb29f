//! Finds a tensor for each argument of the signature, and holds it to that argument.

use anyhow::{Context, Result, anyhow, ensure};
use gemm_dsl::signature::{Access, Arg, Axis, Batching, Dim, Role, Storage};
use gemm_dsl::{Batch, ScaleLayout, Shape, Side};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{Array, CheckpointExt, LayerExt, Stack, Tensor};
use gemm_runtime::tools::SpecExt;

use super::batches::readings;
use super::bias::BIAS;
use super::declared::Declared;
use super::forms::{Form, Rows, convertible_types, converts};
use super::sources::Sources;

/// Where an argument comes from.
#[derive(Clone)]
pub enum Source<'a> {
    /// Tensors that have yet to be checked.
    Tensors(Stack<'a>),
    /// Part of a layer, which the declaration is known to fit.
    Layer(&'a Array<'a>),
    /// The bias of layers that were joined, which has yet to be checked.
    JoinedBias(Array<'a>),
}

impl<'a> Source<'a> {
    pub fn stack(&self) -> &Stack<'a> {
        match self {
            Self::Tensors(stack) => stack,
            Self::Layer(array) => &array.stack,
            Self::JoinedBias(array) => &array.stack,
        }
    }
}

/// The arguments that are read from files, which an output is only if it has an old value.
pub struct Found<'a>(pub Vec<(&'a Arg, Source<'a>)>);

impl<'a> Found<'a> {
    pub fn new(
        sources: &Sources,
        checkpoint: &'a Checkpoint,
        declared: &'a Declared<'a>,
    ) -> Result<Self> {
        sources.check_choices(declared)?;
        let mut found = Vec::new();
        for arg in declared.args() {
            found.extend(source(sources, checkpoint, declared, arg)?.map(|it| (arg, it)));
        }
        Ok(Self(found))
    }

    pub fn with_role(&self, role: Role) -> Option<&(&'a Arg, Source<'a>)> {
        self.0.iter().find(|(arg, _)| arg.role == role)
    }

    /// For experts that are stored apart, the first one's.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> {
        self.0.iter().map(|(_, source)| source.stack().first)
    }
}

fn source<'a>(
    sources: &Sources,
    checkpoint: &'a Checkpoint,
    declared: &'a Declared<'a>,
    arg: &Arg,
) -> Result<Option<Source<'a>>> {
    let name = arg.name.as_str();
    let required = |user| sources.required(checkpoint, name, user);
    let of_operand = |side: Side| match &declared.layers[side as usize] {
        Some(layer) => Ok(layer.parts().array(arg.role).map(Source::Layer)),
        None => Ok(Some(Source::Tensors(
            sources.operand_tensor(checkpoint, side, name)?.into(),
        ))),
    };
    let tensor = match arg.role {
        role if declared
            .input_scale
            .as_ref()
            .is_some_and(|it| it.role == role) =>
        {
            return Ok(None);
        }
        Role::Operand(side) | Role::Scale(side) | Role::GlobalScale(side) => {
            return of_operand(side);
        }
        Role::GroupIndex
            if declared.layers[1].is_none() && !sources.gives(checkpoint, Side::B, name) =>
        {
            return Ok(None);
        }
        Role::ZeroPoints | Role::GroupIndex => return of_operand(Side::B),
        Role::Input(_) => match &declared.bias {
            Some(bias) if name == BIAS => return Ok(Some(bias.clone())),
            _ => required("the epilogue reads")?,
        },
        Role::GroupEnds => required(match declared.spec.declared().batch {
            Batch::GroupedK => "`batch: grouped_k` needs",
            _ => "`batch: grouped` needs",
        })?,
        Role::Gather => required("`gather: a` needs")?,
        Role::Out if arg.access == Access::ReadWrite => {
            required("the epilogue reads as the old output")?
        }
        _ if keeps_rows(arg) && checkpoint.has_tensor(name) => required("is there")?,
        _ if keeps_rows(arg) && sources.renamed(name).is_some() => required("--tensor names")?,
        Role::Out | Role::ScaleOut | Role::Output(_) => return Ok(None),
    };
    Ok(Some(Source::Tensors(tensor.into())))
}

/// Whether it is an output whose rows past the last group keep any old values that the files have.
pub fn keeps_rows(arg: &Arg) -> bool {
    matches!(arg.role, Role::Out | Role::ScaleOut) && arg.batching == Batching::GroupedRows
}

/// The value of an argument that is passed by value.
pub fn number(arg: &Arg, stack: &Stack<'_>) -> Result<f64> {
    let value = stack.first.number()?.filter(|_| stack.batches == 1);
    value.with_context(|| {
        format!(
            "`{}` is {stack}, and a `scalar` is one number, of shape [] or [1]",
            arg.name
        )
    })
}

/// Scales or an epilogue's input, for a product of this shape whose `a` has these rows.
pub fn array<'a>(arg: &Arg, source: &Source<'a>, shape: Shape, rows: &Rows) -> Result<Array<'a>> {
    let stack = match source {
        Source::Layer(array) => return Ok((*array).clone()),
        Source::JoinedBias(bias) => {
            ensure!(
                arg.dims == [Dim::Blocks(Axis::N, 1), Dim::One],
                "the joined layer has {} biases, so `{BIAS}` must be `per_col`, and a pair under a \
                 gated epilogue, as in `{BIAS} @ [first, second]: per_col<{}>`",
                shape.n,
                bias.dtype
            );
            return Ok(bias.clone().read_as(arg.dtype).turned());
        }
        Source::Tensors(stack) => stack,
    };
    let grid = arg.size(shape, 1);
    let (form, size) = match (arg.storage, arg.dims) {
        (Storage::Swizzled, _) => {
            let padded = [0, 1].map(|it| grid[it].next_multiple_of(ScaleLayout::ATOM[it]));
            (Form::Swizzled(grid), padded)
        }
        (_, [Dim::One, Dim::One]) => (Form::One, grid),
        (Storage::Vector, _) => (Form::Vector(grid[0]), grid),
        _ => (Form::Grid(grid), grid),
    };
    let fits = |it: &Tensor| match arg.dims[0] {
        Dim::Blocks(Axis::M | Axis::R, _) => rows.fit(form, it),
        _ => form.fits(it),
    };
    let stacks = readings(arg.batching, stack, |it| {
        converts(it, arg.dtype) && fits(it)
    });
    let mut stacks = stacks.map_err(|leading| {
        let (name, types, Shape { m, n, k }) = (&arg.name, convertible_types(arg.dtype), shape);
        let rows = if matches!(arg.dims[0], Dim::Blocks(Axis::R, _)) { "R" } else { "M" };
        anyhow!(
            "`{name}` is {stack}, and the declaration needs {types} {form}, for {rows} = {m}, N = {n} and \
             K = {k}{leading}\n{arg}"
        )
    })?;
    Ok(Array::new(stacks.remove(0), arg.dtype, size))
}
