//! The options that say which tensors the arguments come from.

use anyhow::{Context, Result, bail, ensure};
use gemm_dsl::expr::Input;
use gemm_dsl::signature::{Access, Role};
use gemm_dsl::{Side, Spec};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{CheckpointExt, Tensor};
use gemm_runtime::tools::SpecExt;

use super::arguments::keeps_rows;
use super::declared::Declared;

#[derive(clap::Args)]
pub struct Sources {
    /// Take an argument from a tensor of another name, as in b=lm_head.weight; may repeat
    #[arg(long = "tensor", value_name = "OPERAND=NAME", value_parser = Choice::tensor)]
    tensors: Vec<Choice>,
    /// Take an operand and its scales from a checkpoint's layer, as in b=model.layers.0.mlp.up_proj. b=NAME,NAME stacks layers, or pairs two for a gated epilogue
    #[arg(long = "layer", value_name = "OPERAND=NAME", value_parser = Choice::layer)]
    layers: Vec<Choice>,
    /// The expert to take from a layer that has several, counted from 0
    #[arg(long, value_name = "INDEX")]
    pub expert: Option<usize>,
    /// Leave out a stored bias
    #[arg(long)]
    pub no_bias: bool,
    /// State that the rows of `b` alternate between a gate and its up projection, as the epilogue takes them
    #[arg(long)]
    pub interleaved: bool,
}

#[derive(Clone)]
struct Choice {
    role: String,
    name: String,
}

impl Choice {
    fn tensor(text: &str) -> Result<Self> {
        let Some((role, name)) = text.split_once('=') else {
            bail!("expected OPERAND=NAME, such as b={text}");
        };
        let (role, name) = (role.to_owned(), name.to_owned());
        Ok(Self { role, name })
    }

    fn layer(text: &str) -> Result<Self> {
        let (role, name) = text.split_once('=').unwrap_or(("b", text));
        ensure!(is_operand(role), "the operands are a and b");
        let (role, name) = (role.to_owned(), name.to_owned());
        Ok(Self { role, name })
    }
}

fn is_operand(role: &str) -> bool {
    Side::BOTH.map(Side::name).contains(&role)
}

fn chosen<'a>(choices: &'a [Choice], role: &str) -> Option<&'a str> {
    let choice = choices.iter().find(|choice| choice.role == role);
    choice.map(|choice| choice.name.as_str())
}

/// The names of an operand's scales and of its global scale.
pub fn scale_names(side: Side) -> [&'static str; 2] {
    [Role::Scale(side), Role::GlobalScale(side)].map(|role| role.name().unwrap_or_default())
}

/// The names of the zero points of integer weights, and of their order.
pub fn integer_names() -> [&'static str; 2] {
    [Role::ZeroPoints, Role::GroupIndex].map(|role| role.name().unwrap_or_default())
}

pub fn epilogue_inputs(spec: &Spec) -> impl Iterator<Item = &Input> {
    spec.epilogue.iter().flat_map(|epilogue| &epilogue.inputs)
}

impl Sources {
    /// Refuses a choice that is made twice, or would have no effect.
    pub fn check_choices(&self, declared: &Declared<'_>) -> Result<()> {
        for (flag, choices) in [("--tensor", &self.tensors), ("--layer", &self.layers)] {
            for (index, Choice { role, .. }) in choices.iter().enumerate() {
                let is_new = chosen(&choices[..index], role).is_none();
                ensure!(is_new, "{flag} names `{role}` more than once");
            }
        }
        let args = declared.args();
        let read = args.filter(|it| it.access != Access::Write || keeps_rows(it));
        let read = Vec::from_iter(read.map(|arg| arg.name.as_str()));
        let mut roles = self.tensors.iter().map(|choice| choice.role.as_str());
        let Some(role) = roles.find(|role| !read.contains(role)) else {
            return Ok(());
        };
        match Role::named(role) {
            Some(Role::Scale(side) | Role::GlobalScale(side)) => {
                bail!(unwanted(declared.spec.declared(), side, role))
            }
            _ => bail!(
                "--tensor names `{role}`, which the declaration does not read: the operands are a and \
                 b, and all that it reads is {}",
                read.join(", ")
            ),
        }
    }

    /// The tensor that `--tensor` gives for an argument.
    pub fn renamed(&self, role: &str) -> Option<&str> {
        chosen(&self.tensors, role)
    }

    /// That, or else the argument's own name.
    pub fn name<'a>(&'a self, role: &'a str) -> &'a str {
        self.renamed(role).unwrap_or(role)
    }

    /// The layer that `--layer` gives for an operand.
    pub fn layer(&self, operand: &str) -> Option<&str> {
        chosen(&self.layers, operand)
    }

    /// Whether an operand is taken from elsewhere, though there is a tensor of its name.
    fn is_replaced(&self, checkpoint: &Checkpoint, side: Side) -> bool {
        let name = side.name();
        checkpoint.has_tensor(name) && self.layer(name).unwrap_or(self.name(name)) != name
    }

    /// Whether the user gives one of an operand's scales. Those of a replaced tensor are its own.
    pub fn gives(&self, checkpoint: &Checkpoint, side: Side, role: &str) -> bool {
        self.renamed(role).is_some()
            || checkpoint.has_tensor(role) && !self.is_replaced(checkpoint, side)
    }

    /// The tensor of an argument. `user` says what needs it.
    pub fn required<'a>(
        &self,
        checkpoint: &'a Checkpoint,
        role: &str,
        user: &str,
    ) -> Result<Tensor<'a>> {
        self.tensor(checkpoint, role, || {
            format!(", which {user}: name the one to use with --tensor {role}=NAME")
        })
    }

    /// The tensor of an operand, or of one of its scales.
    pub fn operand_tensor<'a>(
        &self,
        checkpoint: &'a Checkpoint,
        side: Side,
        role: &str,
    ) -> Result<Tensor<'a>> {
        ensure!(
            !self.is_replaced(checkpoint, side) || self.renamed(role).is_some(),
            "`{}` takes the place of the tensor `{}`, whose scales may not be its own: name those with \
             --tensor {role}=NAME",
            self.name(side.name()),
            side.name()
        );
        self.tensor(checkpoint, role, || {
            format!(
                ": name the one to use with --tensor {role}=NAME, or a whole layer with --layer {}=NAME",
                side.name()
            )
        })
    }

    fn tensor<'a>(
        &self,
        checkpoint: &'a Checkpoint,
        role: &str,
        help: impl Fn() -> String,
    ) -> Result<Tensor<'a>> {
        let name = self.name(role);
        checkpoint.tensor(name)?.with_context(|| {
            let (help, nearest) = (help(), checkpoint.tensors_like(name));
            format!("no input has a tensor `{name}`{help}\n{nearest}")
        })
    }
}

pub fn unwanted(spec: &Spec, side: Side, role: &str) -> String {
    format!(
        "`{role}` is given, and the declaration would ignore it, since the scaling of `{}` is `{}`: \
         change `scaling`, or leave the tensor out",
        side.name(),
        side.of(spec.scaling)
    )
}
