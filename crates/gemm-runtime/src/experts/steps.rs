//! The launches of a layer, in order. The same steps measure its workspace.

use arrayvec::ArrayVec;
use gemm_dsl::signature::Signature;
use gemm_dsl::{DType, Scale, Shape};

use super::combine::Sources;
use super::layer::Loaded;
use super::layer_args::Chosen;
use super::products::{BIAS, EARLIER, OVER_WIDTH, Quantisation, TOKEN_SCALES};
use super::projection::Mlp;
use super::workspace::{Rows, Scratch, Workspace};
use super::{ExpertsArgs, Projection, RouterArgs};
use crate::args::Value;
use crate::error::mismatch;
use crate::quantise::args::AnyQuantiseArgs;
use crate::tools::SpecExt;
use crate::{AnyScales, AnyView, Error, Result, kernel};

pub struct Steps<'s, 'a, 'd> {
    layer: &'s Loaded,
    args: &'s ExpertsArgs<'a>,
    memory: &'s mut Workspace<'d>,
    tokens: usize,
    group_ends: Scratch,
    gather: Scratch,
    row_scales: Option<Scratch>,
    /// The last form that `x` was quantised to. Most layers have one for all of their projections.
    quantised_x: Option<(Quantisation, Operand<'a>)>,
}

/// Activations, with their scales if they are quantised.
#[derive(Clone, Copy)]
struct Operand<'a> {
    elements: AnyView<'a>,
    scales: Option<AnyScales<'a>>,
}

impl<'s, 'a, 'd> Steps<'s, 'a, 'd> {
    pub fn run(
        layer: &'s Loaded,
        args: &'s ExpertsArgs<'a>,
        memory: &'s mut Workspace<'d>,
    ) -> Result<()> {
        args.check(&layer.spec)?;
        let (routing, tokens) = (&layer.spec.routing, args.x.extent.rows);
        let per_token = routing.top_k();
        let rows = Rows { tokens, per_token };
        let mut this = Self {
            layer,
            args,
            tokens,
            group_ends: memory.vector(DType::I32, routing.local_experts().len())?,
            gather: memory.dense(DType::I32, rows, 1)?,
            row_scales: (args.token_scales.map(|_| memory.dense(DType::F32, rows, 1)))
                .transpose()?,
            quantised_x: None,
            memory,
        };
        let [places, weights] = this.route()?;
        let results = this.mlp(Mlp::ROUTED)?;
        let has_shared = layer.spec.has(Projection::SharedDown);
        let shared = has_shared.then(|| this.mlp(Mlp::SHARED)).transpose()?;
        let sources = Sources([Some(results), Some(places), Some(weights), shared]);
        let combine = &layer.combine;
        this.memory.step(
            this.token_rows(),
            &sources,
            |sources, most| combine.measure(sources, &args.out, most),
            |sources, device, rest| combine.run(device, sources, &args.out, rest),
        )
    }

    fn token_rows(&self) -> Rows {
        let (tokens, per_token) = (self.tokens, 1);
        Rows { tokens, per_token }
    }

    fn rows(&self, projection: Projection) -> Rows {
        let mut rows = self.token_rows();
        if projection.is_routed() {
            rows.per_token = self.layer.spec.routing.top_k();
        }
        rows
    }

    /// Gives each choice's place and weight.
    fn route(&mut self) -> Result<[AnyView<'a>; 2]> {
        let (router, rows) = (&self.layer.router, self.token_rows());
        let top_k = router.routing().top_k();
        let places = self.memory.dense(DType::I32, rows, top_k)?;
        // Choices by ids leave it unused, so that one workspace serves both kinds.
        let own = self.memory.dense(DType::F32, rows, top_k)?;
        let (args, weights) = match self.args.choices {
            Chosen::Ids { ids, weights } => (RouterArgs::from_ids(ids), weights),
            Chosen::Logits(logits) => {
                let args = RouterArgs::from_logits(logits).weights(own.view_mut());
                let bias = self.args.correction_bias;
                (bias.into_iter().fold(args, RouterArgs::bias), own.view())
            }
        };
        let mut args = (args.group_ends(self.group_ends.view_mut()))
            .gather(self.gather.view_mut())
            .places(places.view_mut());
        if let Some((given, of_rows)) = self.args.token_scales.zip(self.row_scales) {
            args = args.scales(given, of_rows.view_mut());
        }
        self.memory.step(
            rows,
            args,
            |_, most| router.workspace_bytes(most.unwrap_or(rows.tokens)),
            |args, device, rest| router.launch(device, args, rest),
        )?;
        Ok([places.view(), weights])
    }

    /// Gives the experts' results.
    fn mlp(&mut self, mlp: Mlp) -> Result<AnyView<'a>> {
        let up = self.of_x(mlp.up, None)?;
        let gated = self.of_x(mlp.gate, up)?.or(self.of_x(mlp.gate_up, None)?);
        let hidden = gated.or(up).expect("the layer has been checked");
        let hidden = self.quantise(mlp.down, self.rows(mlp.down), hidden)?;
        let weight = match mlp.down.is_routed() {
            true => None,
            false => self.of_x(Projection::SharedWeight, None)?,
        };
        Ok(self.multiply(mlp.down, hidden, weight)?.elements)
    }

    /// The product of `x` by a projection, if the layer has that one.
    fn of_x(
        &mut self,
        projection: Projection,
        earlier: Option<Operand<'a>>,
    ) -> Result<Option<Operand<'a>>> {
        if !self.layer.spec.has(projection) {
            return Ok(None);
        }
        let mut x = Operand {
            elements: self.args.x,
            scales: self.args.scale_x,
        };
        if let (Some((wanted, _)), None) = (&self.layer.quantisers[projection as usize], x.scales) {
            x = match self.quantised_x {
                Some((last, x)) if last == *wanted => x,
                _ => self.quantise(projection, self.token_rows(), x)?,
            };
            self.quantised_x = Some((*wanted, x));
        }
        self.multiply(projection, x, earlier).map(Some)
    }

    /// The input of a projection, through its quantiser if it has one.
    fn quantise(
        &mut self,
        projection: Projection,
        rows: Rows,
        input: Operand<'a>,
    ) -> Result<Operand<'a>> {
        let Some((quantisation, quantiser)) = &self.layer.quantisers[projection as usize] else {
            return Ok(input);
        };
        let cols = input.elements.extent.cols;
        let [_, blocks] = quantisation.recipe.scale_shape(1, cols);
        let out = self.memory.matrix(quantisation.narrow, rows, cols)?;
        let scales = self.memory.dense(DType::F32, rows, blocks)?;
        let args = AnyQuantiseArgs {
            input: input.elements,
            out: out.view_mut(),
            scales: Some(scales.view_mut()),
            global_scale: None,
            given_scale: None,
        };
        let launched = self.memory.step(
            rows,
            args,
            |_, _| Ok(0),
            |args, device, _| quantiser.launch(device, args),
        );
        launched.map_err(|error| within(projection, error))?;
        Ok(Operand::of(out, Some(scales)))
    }

    fn multiply(
        &mut self,
        projection: Projection,
        a: Operand<'a>,
        earlier: Option<Operand<'a>>,
    ) -> Result<Operand<'a>> {
        let (index, rows) = (projection as usize, self.rows(projection));
        let (kernel, weights) = (self.layer.kernels[index].as_ref())
            .zip(self.args.weights[index])
            .expect("the arguments have been checked");
        let (spec, signature) = (kernel.spec().declared(), kernel.spec().signature());
        let n = weights
            .b
            .extent
            .values()
            .1
            .min(Shape::MAX_DIMENSION as usize);
        let cols = spec.output_columns(n as u32);
        let out = match projection {
            Projection::SharedWeight => self.memory.dense(DType::F32, rows, 1)?,
            _ => self
                .memory
                .matrix(spec.precision.out, rows, cols as usize)?,
        };
        let blocks = spec.out_scaling.grid(1, cols)[1] as usize;
        let scale_out = (spec.out_scaling != Scale::NONE)
            .then(|| self.memory.dense(DType::F32, rows, blocks))
            .transpose()?;

        let token_scales = match projection.is_routed() {
            true => self.row_scales.map(Scratch::view),
            false => self.args.token_scales,
        };
        let over_width = 1.0 / self.args.x.extent.cols as f64;
        let given = [
            ("scale_a", a.scales.map(Value::Strided)),
            ("scale_b", weights.scale_b.map(Value::Strided)),
            ("global_scale_b", weights.global_scale_b.map(Value::Strided)),
            (BIAS, weights.bias.map(Value::Read)),
        ];
        let is_unwanted =
            |it: &&(&str, Option<_>)| it.1.is_some() && signature.named(it.0).is_none();
        if let Some(&(name, _)) = given.iter().find(is_unwanted) {
            let needed = "left out, since the declaration does not take it";
            return Err(within(projection, mismatch(name, "given", needed)));
        }
        let value = |name: &str| match name {
            "a" => Some(Value::Read(a.elements)),
            "b" => Some(Value::Read(weights.b)),
            "group_ends" => Some(Value::Read(self.group_ends.view())),
            "gather" => Some(Value::Read(self.gather.view())),
            "out" => Some(Value::Write(out.view_mut())),
            "scale_out" => scale_out.map(|it| Value::WriteStrided(it.view_mut().into())),
            TOKEN_SCALES => token_scales.map(Value::Read),
            OVER_WIDTH => Some(Value::Scalar(over_width)),
            EARLIER => earlier.map(|it| Value::Read(it.elements)),
            _ => Some(
                given
                    .iter()
                    .find(|it| it.0 == name)?
                    .1
                    .as_ref()?
                    .duplicate(),
            ),
        };
        let mut values: ArrayVec<_, { Signature::MAX_ARGS }> =
            signature.iter().map(|arg| value(&arg.name)).collect();
        let launched = self.memory.step(
            rows,
            &mut values[..],
            |values, most| match most {
                Some(most) => kernel::max_workspace_bytes(kernel, values, most),
                None => kernel::workspace_bytes(kernel, values),
            },
            |values, device, rest| kernel::launch_with_workspace(kernel, device, values, rest),
        );
        launched.map_err(|error| within(projection, error))?;
        Ok(Operand::of(out, scale_out))
    }
}

impl Operand<'_> {
    fn of(elements: Scratch, scales: Option<Scratch>) -> Self {
        Self {
            elements: elements.view(),
            scales: scales.map(|it| it.view().into()),
        }
    }
}

/// Says which product an argument is wrong for, and gives its activations the caller's name.
fn within(projection: Projection, mut error: Error) -> Error {
    if let Error::Mismatch { operand, .. } | Error::WrongDevice { operand, .. } = &mut error
        && projection != projection.mlp().down
    {
        *operand = match *operand {
            "a" | "input" => "x",
            "scale_a" => "scale_x",
            other => other,
        };
    }
    if let Error::Mismatch { needed, .. } | Error::Input { needed, .. } = &mut error {
        *needed += &format!(" (in the product of `{projection}`)");
    }
    error
}
