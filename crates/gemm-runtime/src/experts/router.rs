//! A routing rule loaded for a device.

use std::fmt;

use gemm_dsl::Arch;
use gemm_dsl::route::{Plan, Problem};
use gemm_sim::Region;

use super::checks::rows_for;
use super::router_args::Slot;
use super::{RouterArgs, Routing};
use crate::device::Home;
use crate::function::{Functions, check_home};
use crate::simulator::{flat_region, strided_region};
use crate::spec::generated;
use crate::{Device, Error, MemoryMut, Module, Result};

/// The compiled kernels that choose each token's experts, and sort the choices by expert.
///
/// It launches on any stream of the context that it was loaded for, from any thread. Clones share
/// the code, which stays loaded if a CUDA graph has captured it.
///
/// ```
/// use gemm_runtime::experts::{Router, RouterArgs, Routing};
/// use gemm_runtime::{Buffer, Device};
///
/// let device = Device::auto()?;
/// let router = Router::load(&device, &Routing::new(4, 2).renormalised())?;
///
/// let logits = Buffer::from_slice(&device, 2, 4, &[0.0_f32, 1.0, 0.0, 1.0, 2.0, 2.0, 0.0, 0.0])?;
/// let mut group_ends = Buffer::<i32>::zeros(&device, 1, 4)?;
/// let mut gather = Buffer::<i32>::zeros(&device, 1, 4)?;
/// let mut places = Buffer::<i32>::zeros(&device, 2, 2)?;
/// let mut weights = Buffer::<f32>::zeros(&device, 2, 2)?;
/// let mut workspace = Buffer::<u8>::zeros(&device, 1, router.workspace_bytes(2)?)?;
///
/// let args = RouterArgs::from_logits(logits.view())
///     .group_ends(group_ends.view_mut())
///     .gather(gather.view_mut())
///     .places(places.view_mut())
///     .weights(weights.view_mut());
/// router.launch(&device, args, &mut workspace)?;
/// assert_eq!(group_ends.to_vec()?, [1, 3, 3, 4]);
/// assert_eq!(gather.to_vec()?, [1, 0, 1, 0]);
/// assert_eq!(places.to_vec()?, [1, 3, 0, 2]);
/// assert_eq!(weights.to_vec()?, [0.5; 4]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Router {
    routing: Routing,
    plan: Plan,
    functions: Functions,
}

impl Router {
    /// Generates the rule's modules for the device, and compiles them.
    pub fn load(device: &Device, routing: &Routing) -> Result<Self> {
        let plan = routing.plan()?;
        let modules = |arch| generated(plan.modules(arch));
        Ok(Self {
            routing: routing.clone(),
            plan,
            functions: Functions::load(device, modules, |arch| plan.resources(arch))?,
        })
    }

    /// The PTX of every build. [`load`](Self::load) compiles the modules of one.
    pub fn modules(routing: &Routing) -> Result<Vec<Module>> {
        let plan = routing.plan()?;
        let builds = Arch::all().rev().map(|arch| generated(plan.modules(arch)));
        Ok(builds.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The target of the build that was loaded, such as `sm_90a`.
    pub fn arch(&self) -> &str {
        self.functions.arch.name()
    }

    /// The rule.
    pub fn routing(&self) -> &Routing {
        &self.routing
    }

    pub(super) fn home(&self) -> Home {
        self.functions.home
    }

    /// A workspace that serves any launch of up to this many tokens. It is 0 up to 32.
    pub fn workspace_bytes(&self, max_tokens: usize) -> Result<usize> {
        rows_for("max_tokens", max_tokens, self.routing.top_k())?;
        Ok(self.plan.workspace_bytes(max_tokens as u32) as usize)
    }

    /// Queues the routing on the device's stream. If this is refused, nothing is written.
    ///
    /// It neither allocates nor synchronises. The workspace may start anywhere and hold anything,
    /// and serves one launch at a time.
    pub fn launch(
        &self,
        device: &Device,
        args: RouterArgs<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        let tokens = args.check(&self.plan, |_| 0)?.source.size[0];
        check_home("router", self.functions.home, device)?;
        for (value, (_, name)) in args.values.iter().zip(Slot::ALL) {
            let source = value.as_ref().and_then(|it| it.source());
            source.map_or(Ok(()), |it| it.check(name, device))?;
        }
        workspace.source().check("workspace", device)?;
        let (given, needed) = (workspace.elements(), self.workspace_bytes(tokens as usize)?);
        if given < needed {
            return Err(Error::Workspace { given, needed });
        }

        let _turn = device.take_turn()?;
        let stream = device.stream().map(|stream| &**stream);
        let leases = (args.values.each_ref()).map(|it| it.as_ref()?.lease(stream));
        let base = |slot: Slot| leases[slot as usize].as_ref().map_or(0, |it| it.address);
        let problem = args.check(&self.plan, base)?;
        let workspace = (needed > 0).then(|| workspace.sink().lease(stream));
        let address = workspace.as_ref().map_or(0, |lease| lease.address);
        let regions = || {
            regions(
                &problem,
                flat_region("workspace", address, needed as u64, true),
            )
        };
        (self.functions).launch(device, &self.plan.launches(&problem, address), regions)
    }
}

/// All that a routing may touch.
fn regions(problem: &Problem, workspace: Region) -> Vec<Region> {
    let all = [
        ("the logits or ids", Some(problem.source), false),
        ("bias", problem.bias, false),
        ("token_scales", problem.token_scales, false),
        ("group_ends", Some(problem.group_ends), true),
        ("gather", Some(problem.gather), true),
        ("places", Some(problem.places), true),
        ("weights", problem.weights, true),
        ("chosen_ids", problem.ids, true),
        ("row_scales", problem.row_scales, true),
    ];
    let region =
        |(name, matrix, writable): (_, Option<_>, _)| Some(strided_region(name, matrix?, writable));
    let regions = all.into_iter().filter_map(region);
    regions.chain([workspace]).collect()
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Router({:?})", self.routing)
    }
}
