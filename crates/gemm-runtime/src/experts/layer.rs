//! A layer of experts, loaded for a device.

use std::fmt;
use std::sync::Arc;

use super::products::Quantisation;
use super::projection::Each;
use super::steps::Steps;
use super::workspace::Workspace;
use super::{Combine, ExpertsArgs, ExpertsSpec, Projection, Router};
use crate::error::mismatch;
use crate::function::check_home;
use crate::quantise::quantiser::AnyQuantiser;
use crate::tools::SpecExt;
use crate::{Device, Error, Kernel, MemoryMut, Result, Spec};

/// A whole layer of experts: the router, the products and the combination.
///
/// It holds no weights and no sizes, so one serves all the layers of a model. It launches on any
/// stream of the context that it was loaded for, from any thread. Clones share the code, which stays
/// loaded if a CUDA graph has captured it.
///
/// ```
/// use gemm_runtime::experts::{
///     Choices, Experts, ExpertsArgs, ExpertsSpec, Projection, ProjectionView, Routing,
/// };
/// use gemm_runtime::{Buffer, Device, bf16};
///
/// let device = Device::auto()?;
/// let spec = ExpertsSpec::new(Routing::new(4, 2).renormalised())
///     .projection(Projection::GateUp, "precision: bf16".parse()?)
///     .projection(Projection::Down, "precision: bf16".parse()?);
/// let experts = Experts::load_lazy(&device, &spec)?;
///
/// // 3 tokens of width 32, and 4 experts with a hidden layer of 8.
/// let ones = |rows, cols| Buffer::from_slice(&device, rows, cols, &vec![bf16::ONE; rows * cols]);
/// let (x, logits, gate_up, down) = (ones(3, 32)?, ones(3, 4)?, ones(4 * 16, 32)?, ones(4 * 32, 8)?);
/// let mut y = Buffer::<bf16>::zeros(&device, 3, 32)?;
///
/// let args = ExpertsArgs::new(x.view(), Choices::logits(logits.view()), y.view_mut())
///     .projection(Projection::GateUp, ProjectionView::new(gate_up.view().batched(4)?.t()))
///     .projection(Projection::Down, ProjectionView::new(down.view().batched(4)?.t()));
/// let mut workspace = Buffer::<u8>::zeros(&device, 1, experts.workspace_bytes(&args)?)?;
/// experts.launch(&device, args, &mut workspace)?;
/// assert_eq!(y.to_vec()?, [bf16::from_f32(8.0 * 32.0 * 32.0); 3 * 32]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Experts(Arc<Loaded>);

pub(super) struct Loaded {
    pub spec: ExpertsSpec,
    pub router: Router,
    pub kernels: Each<Kernel>,
    /// That of each projection whose input takes one.
    pub quantisers: Each<(Quantisation, AnyQuantiser)>,
    pub combine: Combine,
}

impl Experts {
    /// Generates and compiles all that the layer may launch.
    pub fn load(device: &Device, spec: &ExpertsSpec) -> Result<Self> {
        Self::load_with(device, spec, Kernel::load)
    }

    /// As [`load`](Self::load), but compiles each module of the products at the first launch that
    /// needs it.
    pub fn load_lazy(device: &Device, spec: &ExpertsSpec) -> Result<Self> {
        Self::load_with(device, spec, Kernel::load_lazy)
    }

    fn load_with(
        device: &Device,
        spec: &ExpertsSpec,
        load: fn(&Device, &Spec) -> Result<Kernel>,
    ) -> Result<Self> {
        spec.check()?;
        let mut loaded = Loaded {
            spec: spec.clone(),
            router: Router::load(device, &spec.routing)?,
            kernels: Each::default(),
            quantisers: Each::default(),
            combine: Combine::load(device, &combination(spec)?, spec.routing.top_k())?,
        };
        for &projection in Projection::ALL.iter().filter(|&&it| spec.has(it)) {
            let mut kernel = load(device, &spec.product(projection)?)?;
            if projection.is_routed() {
                // There is a row for each choice, but those of other ranks' experts are in no group.
                let (local, all) = (spec.routing.local_experts().len(), spec.routing.experts());
                kernel = kernel.expecting(local as f64 / all as f64);
            }
            loaded.kernels[projection as usize] = Some(kernel);
            if let Some(it) = spec.quantisation(projection) {
                let quantiser = match loaded.quantisers.iter().flatten().find(|own| own.0 == it) {
                    Some((_, same)) => same.clone(),
                    None => AnyQuantiser::load(device, it.recipe, it.wide, it.narrow)?,
                };
                loaded.quantisers[projection as usize] = Some((it, quantiser));
            }
        }
        Ok(Self(Arc::new(loaded)))
    }

    /// What it was loaded from.
    pub fn spec(&self) -> &ExpertsSpec {
        &self.0.spec
    }

    /// The product of a projection, if the layer has that one. It [packs](Kernel::pack) the weights
    /// of a `packed` layout.
    pub fn kernel(&self, projection: Projection) -> Option<&Kernel> {
        self.0.kernels[projection as usize].as_ref()
    }

    /// What ends the layer.
    pub fn combine(&self) -> &Combine {
        &self.0.combine
    }

    /// Queues the layer on the device's stream. If this is refused, only the workspace may be written.
    ///
    /// It neither allocates nor synchronises, and reads nothing back, so one CUDA graph replays under
    /// any routing. The workspace may start anywhere and hold anything, and serves one launch at a time.
    pub fn launch(
        &self,
        device: &Device,
        args: ExpertsArgs<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        check_home("experts", self.0.router.home(), device)?;
        workspace.source().check("workspace", device)?;
        let given = workspace.elements();

        let _turn = device.take_turn()?;
        let lease = workspace.sink().lease(device.stream().map(|it| &**it));
        let mut memory = Workspace::at(device, lease.address, given);
        match Steps::run(&self.0, &args, &mut memory) {
            // One step knows only what it lacks itself.
            Err(Error::Workspace { .. }) => {
                let needed = self.workspace_bytes(&args)?;
                Err(Error::Workspace { given, needed })
            }
            result => result,
        }
    }

    /// A workspace that serves a launch with these arguments, under any routing.
    pub fn workspace_bytes(&self, args: &ExpertsArgs<'_>) -> Result<usize> {
        self.measure(args, None)
    }

    /// A workspace that serves every launch that differs from this one only in its number of tokens,
    /// up to `max_tokens`.
    pub fn max_workspace_bytes(&self, args: &ExpertsArgs<'_>, max_tokens: usize) -> Result<usize> {
        self.measure(args, Some(max_tokens))
    }

    fn measure(&self, args: &ExpertsArgs<'_>, max_tokens: Option<usize>) -> Result<usize> {
        let mut memory = Workspace::measuring(self.0.router.home(), max_tokens);
        Steps::run(&self.0, args, &mut memory)?;
        Ok(memory.needed())
    }
}

fn combination(spec: &ExpertsSpec) -> Result<Spec> {
    let dtype = spec.result_type();
    match &spec.combine {
        None => Ok(format!("precision: {dtype}").parse()?),
        Some(stated) if stated.declared().precision.a == dtype => Ok(stated.clone()),
        Some(stated) => {
            let needed = format!("declared for inputs of {dtype}, the output of `down`");
            Err(mismatch("combine", format!("`{stated}`"), needed))
        }
    }
}

impl fmt::Debug for Experts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Experts({})", self.0.spec)
    }
}
