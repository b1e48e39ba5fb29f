//! A recipe loaded for a device.

use std::fmt;
use std::marker::PhantomData;

use gemm_dsl::quantise::{Plan, Problem};
use gemm_dsl::{Arch, DType};
use gemm_sim::Region;

use super::args::AnyQuantiseArgs;
use super::{Narrow, QuantiseArgs, Recipe, Wide};
use crate::function::{Functions, check_home};
use crate::simulator::{region, strided_region};
use crate::spec::generated;
use crate::{Device, Error, Module, Result};

/// The compiled kernels that quantise `In` to `Out` by one recipe. Clones share them.
///
/// It launches on any stream of the context that it was loaded for, from any thread. Code that a
/// CUDA graph has captured stays loaded after this is dropped.
#[derive(Clone)]
pub struct Quantiser<In, Out>(AnyQuantiser, PhantomData<(In, Out)>);

/// A [`Quantiser`] whose types are known only at run time.
#[derive(Clone)]
pub struct AnyQuantiser {
    recipe: Recipe,
    plan: Plan,
    functions: Functions,
}

impl<In: Wide, Out: Narrow> Quantiser<In, Out> {
    /// Generates the recipe's modules for the device, and compiles them. `Out` must be a type that
    /// it is for.
    pub fn load(device: &Device, recipe: Recipe) -> Result<Self> {
        AnyQuantiser::load(device, recipe, In::DTYPE, Out::DTYPE).map(|it| Self(it, PhantomData))
    }

    /// The PTX of every build. [`load`](Self::load) compiles the modules of one.
    pub fn modules(recipe: Recipe) -> Result<Vec<Module>> {
        let plan = recipe.plan(In::DTYPE, Out::DTYPE)?;
        let builds = Arch::all().rev().map(|arch| generated(plan.modules(arch)));
        Ok(builds.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The target of the build that was loaded, such as `sm_90a`. All give the same bits.
    pub fn arch(&self) -> &str {
        self.0.functions.arch.name()
    }

    /// The recipe.
    pub fn recipe(&self) -> Recipe {
        self.0.recipe
    }

    /// Queues the quantisation on the device's stream. If this is refused, nothing is written.
    ///
    /// It neither allocates nor synchronises, and needs no workspace.
    pub fn launch(&self, device: &Device, args: QuantiseArgs<'_, In, Out>) -> Result<()> {
        self.0.launch(device, args.0)
    }
}

impl AnyQuantiser {
    /// As [`Quantiser::load`], from elements of type `input` to those of `output`.
    pub fn load(device: &Device, recipe: Recipe, input: DType, output: DType) -> Result<Self> {
        let plan = recipe.plan(input, output)?;
        let modules = |arch| generated(plan.modules(arch));
        Ok(Self {
            recipe,
            plan,
            functions: Functions::load(device, modules, |_| plan.resources())?,
        })
    }

    /// As [`Quantiser::launch`].
    pub fn launch(&self, device: &Device, args: AnyQuantiseArgs<'_>) -> Result<()> {
        let mut problem = args.check(self.recipe, &self.plan)?;
        check_home("quantiser", self.functions.home, device)?;
        args.check_memory(device)?;

        let _turn = device.take_turn()?;
        let stream = device.stream().map(|stream| &**stream);
        let (input, out) = (args.input.source.lease(stream), args.out.sink.lease(stream));
        let [scales, global] =
            [args.scales, args.global_scale].map(|it| Some(it?.sink.lease(stream)));
        let given = args.given_scale.map(|it| it.source.lease(stream));
        // `tensor` writes its one scale to `scales`.
        let tensor_scale = given.as_ref().or(global.as_ref()).or(scales.as_ref());
        problem.input = args.input.extent.at(input.address);
        problem.out = args.out.extent.at(out.address);
        for pair in [
            (&mut problem.scales, scales.as_ref()),
            (&mut problem.tensor_scale, tensor_scale),
        ] {
            if let (Some(matrix), Some(lease)) = pair {
                matrix.address = matrix.address.wrapping_add(lease.address);
            }
        }

        let launches = self.plan.launches(&problem).map_err(Error::too_large)?;
        (self.functions).launch(device, &launches, || regions(&problem))
    }
}

/// All that a quantisation may touch.
fn regions(problem: &Problem) -> Vec<Region> {
    let mut regions = vec![
        region("input", problem.input, false),
        region("out", problem.out, true),
    ];
    regions.extend(
        problem
            .scales
            .map(|grid| strided_region("scales", grid, true)),
    );
    let tensor_scale = |grid| strided_region("the tensor's scale", grid, !problem.is_given);
    regions.extend(problem.tensor_scale.map(tensor_scale));
    regions
}

impl<In, Out> fmt::Debug for Quantiser<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for AnyQuantiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { input, output, .. } = self.plan;
        write!(f, "Quantiser({input} -> {output}, {:?})", self.recipe)
    }
}
