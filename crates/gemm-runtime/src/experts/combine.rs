//! The weighted sum of each token's results.

use std::fmt;

use gemm_dsl::expr::Body;
use gemm_dsl::route::Plan;
use gemm_dsl::{DType, Key, Scale, Shape, Side, Summand, Summands};

use super::EpilogueArgs;
use super::checks::matrix;
use super::routing::counted;
use crate::args::Value;
use crate::error::mismatch;
use crate::kernel::Lent;
use crate::spec::generated;
use crate::tools::SpecExt;
use crate::view::Extent;
use crate::{AnyScales, AnyView, Device, Kernel, MemoryMut, Module, Result, Spec, kernel};

/// The compiled kernel that adds up each token's weighted results, and runs an epilogue on the sums.
///
/// It adds in f32, in the order of a token's choices, so a token's bits depend on nothing else. It is
/// declared as a product is: `precision` has the types of the results and of `out`, and the epilogue's
/// `acc` is the sum. M counts tokens, and N the columns of the results.
///
/// ```
/// use gemm_runtime::experts::{Combine, CombineArgs, EpilogueArgs};
/// use gemm_runtime::{Buffer, Device};
///
/// let device = Device::auto()?;
/// let spec = "precision: f32, epilogue: |acc, residual: matrix<f32>| acc + residual".parse()?;
/// let combine = Combine::load(&device, &spec, 2)?;
///
/// let results = Buffer::from_slice(&device, 2, 2, &[1.0_f32, 2.0, 10.0, 20.0])?;
/// let places = Buffer::from_slice(&device, 1, 2, &[1, 0])?;
/// let weights = Buffer::from_slice(&device, 1, 2, &[0.5_f32, 2.0])?;
/// let residual = Buffer::from_slice(&device, 1, 2, &[100.0_f32; 2])?;
/// let mut y = Buffer::<f32>::zeros(&device, 1, 2)?;
///
/// let out = EpilogueArgs::new(y.view_mut()).input("residual", residual.view());
/// let args = CombineArgs::new(results.view(), places.view(), weights.view(), out);
/// let mut workspace = Buffer::<u8>::zeros(&device, 1, combine.workspace_bytes(&args)?)?;
/// combine.launch(&device, args, &mut workspace)?;
/// assert_eq!(y.to_vec()?, [107.0, 114.0]);
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Combine {
    kernel: Kernel,
    declared: Spec,
    top_k: usize,
}

/// The arguments of [`Combine::launch`], for T tokens with k choices each. Matrices are row-major.
#[derive(Debug)]
pub struct CombineArgs<'a> {
    sources: Sources<'a>,
    out: EpilogueArgs<'a>,
}

/// A view of each [`Summand`].
#[derive(Debug)]
pub(super) struct Sources<'a>(pub [Option<AnyView<'a>>; Summand::ALL.len()]);

impl<'a> CombineArgs<'a> {
    /// Token t's sum is that of `weights[t,j] * results[places[t,j]]` over j. `places` is `[T,k]` i32,
    /// and `weights` `[T,k]` f32. A place that is not a row of `results`, such as −1, adds nothing.
    pub fn new(
        results: impl Into<AnyView<'a>>,
        places: impl Into<AnyView<'a>>,
        weights: impl Into<AnyView<'a>>,
        out: impl Into<EpilogueArgs<'a>>,
    ) -> Self {
        let sources = [
            Some(results.into()),
            Some(places.into()),
            Some(weights.into()),
            None,
        ];
        Self {
            sources: Sources(sources),
            out: out.into(),
        }
    }

    /// Adds a shared expert's results to the sums. They have a row for each token.
    #[must_use]
    pub fn shared_results(mut self, results: impl Into<AnyView<'a>>) -> Self {
        self.sources.0[Summand::Shared as usize] = Some(results.into());
        self
    }
}

impl Combine {
    /// Generates and compiles the kernel for tokens that have `top_k` choices, up to 16.
    pub fn load(device: &Device, spec: &Spec, top_k: usize) -> Result<Self> {
        Ok(Self {
            kernel: Kernel::load_without_product(device, &combining(spec, top_k)?)?,
            declared: spec.clone(),
            top_k,
        })
    }

    /// The PTX of every build. [`load`](Self::load) compiles the modules of one.
    pub fn modules(spec: &Spec, top_k: usize) -> Result<Vec<Module>> {
        let mut modules = Vec::new();
        for plan in &combining(spec, top_k)?.builds().plans {
            modules.extend(generated(plan.modules_without_product())?);
        }
        modules.retain(|it| !it.ptx().is_empty());
        Ok(modules)
    }

    /// The declaration.
    pub fn spec(&self) -> &Spec {
        &self.declared
    }

    /// Queues the combination on the device's stream. If this is refused, nothing is written.
    ///
    /// It neither allocates nor synchronises. The workspace may start anywhere and hold anything.
    pub fn launch(
        &self,
        device: &Device,
        args: CombineArgs<'_>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        self.run(device, &args.sources, &args.out, workspace)
    }

    /// The workspace that a launch with these arguments needs. It is 0 unless the epilogue reduces.
    pub fn workspace_bytes(&self, args: &CombineArgs<'_>) -> Result<usize> {
        self.measure(&args.sources, &args.out, None)
    }

    /// A workspace that serves every launch that differs from this one only in its number of tokens,
    /// up to `max_tokens`.
    pub fn max_workspace_bytes(&self, args: &CombineArgs<'_>, max_tokens: usize) -> Result<usize> {
        self.measure(&args.sources, &args.out, Some(max_tokens))
    }

    pub(super) fn run<'a>(
        &self,
        device: &Device,
        sources: &Sources<'a>,
        out: &EpilogueArgs<'a>,
        workspace: &mut impl MemoryMut<u8>,
    ) -> Result<()> {
        let checked = self.check(sources)?;
        for (summand, view) in Summand::ALL.into_iter().zip(checked) {
            view.map_or(Ok(()), |it| it.source.check(summand.name(), device))?;
        }
        let _turn = device.take_turn()?;
        let stream = device.stream().map(|stream| &**stream);
        let leased = checked.map(|view| view.map(|it| (it, it.source.lease(stream))));
        let summands =
            (leased.each_ref()).map(|it| it.as_ref().map(|(it, lease)| it.at(lease.address)));
        let workspace = Some(Lent::new(workspace));
        self.bind(sources, out, |values| {
            (self.kernel).run(device, values, workspace, None, Some(&Summands(summands)))
        })
    }

    pub(super) fn measure<'a>(
        &self,
        sources: &Sources<'a>,
        out: &EpilogueArgs<'a>,
        max_tokens: Option<usize>,
    ) -> Result<usize> {
        self.check(sources)?;
        self.bind(sources, out, |values| match max_tokens {
            Some(most) => kernel::max_workspace_bytes(&self.kernel, values, most),
            None => kernel::workspace_bytes(&self.kernel, values),
        })
    }

    fn check<'a>(
        &self,
        sources: &Sources<'a>,
    ) -> Result<[Option<AnyScales<'a>>; Summand::ALL.len()]> {
        let ([rows, width], tokens) = (
            sources.size(Summand::Results),
            sources.size(Summand::Places)[0],
        );
        let (dtype, most) = (
            self.declared.declared().precision.a,
            Shape::MAX_DIMENSION as usize,
        );
        if rows.max(width).max(tokens) > most {
            let got = format!("{rows}x{width}, for {tokens} tokens");
            return Err(mismatch("results", got, format!("at most {most} each way")));
        }
        let mut checked = [None; _];
        for (summand, view) in Summand::ALL.into_iter().zip(sources.0) {
            let (size, dtype) = match summand {
                Summand::Results => ([rows, width], dtype),
                Summand::Places => ([tokens, self.top_k], DType::I32),
                Summand::Weights => ([tokens, self.top_k], DType::F32),
                Summand::Shared => ([tokens, width], dtype),
            };
            let check = |view: AnyView<'a>| match view.packed {
                Some(_) => Err(mismatch(summand.name(), "packed weights", "a view")),
                None => matrix(summand.name(), Some(view.into()), size, dtype),
            };
            checked[summand as usize] = view.map(check).transpose()?;
        }
        Ok(checked)
    }

    /// The arguments as those of a product with no K, whose operands are never read.
    fn bind<'a, T>(
        &self,
        sources: &Sources<'a>,
        out: &EpilogueArgs<'a>,
        then: impl FnOnce(&mut [Option<Value<'a>>]) -> Result<T>,
    ) -> Result<T> {
        let ([tokens, _], [_, width]) = (
            sources.size(Summand::Places),
            sources.size(Summand::Results),
        );
        let results = sources.0[Summand::Results as usize].expect("it is required");
        let empty = |rows| Extent::dense(results.extent.dtype, rows, 0);
        let bound = out.0.bind(self.kernel.spec(), |values| {
            for (side, extent) in Side::BOTH
                .into_iter()
                .zip([empty(tokens), empty(width).transposed()])
            {
                values[side as usize] = Some(Value::Read(AnyView::new(results.source, extent)));
            }
            then(values)
        });
        bound.map_err(|error| in_own_words(error, tokens, width))
    }
}

impl Sources<'_> {
    fn size(&self, summand: Summand) -> [usize; 2] {
        self.0[summand as usize].map_or([0; 2], |it| [it.extent.rows, it.extent.cols])
    }
}

/// A combination has no `a` and no `b` to explain a size by.
fn in_own_words(mut error: crate::Error, tokens: usize, width: usize) -> crate::Error {
    if let crate::Error::Mismatch {
        operand,
        got,
        needed,
    } = &mut error
    {
        let operands = format!("`a` is {tokens}x0 and `b` is 0x{width}");
        *needed = needed.replace(
            &operands,
            &format!("there are {tokens} tokens of {width} columns"),
        );
        match *operand {
            "a" => (*operand, *got) = ("places", format!("of {tokens} rows")),
            "b" => (*operand, *got) = ("results", format!("of {width} columns")),
            _ => {}
        }
    }
    error
}

/// Refuses what only a product could mean.
fn combining(spec: &Spec, top_k: usize) -> Result<Spec> {
    let (declared, top_k) = (
        spec.declared(),
        counted("top_k", top_k, Plan::MAX_TOP_K, "")?,
    );
    let [a, b] = [declared.precision.a, declared.precision.b];
    let means_something = |key: &Key| {
        use Key::*;
        matches!(
            key,
            Precision | Scaling | Epilogue | PairDistance | Determinism | Arch
        )
    };
    let mut stated = Key::all().filter(|&key| declared.stated(key).is_some());
    let needed = if a != b || !(a.is_16_bit() || a == DType::F32) {
        "for results of f16, bf16 or f32".to_owned()
    } else if let Some(key) = stated.find(|it| !means_something(it)) {
        format!("without `{key}`, since nothing is multiplied")
    } else if declared.scaling != [Scale::NONE; 2] {
        "without scales for its inputs".to_owned()
    } else if (declared.epilogue.as_ref()).is_some_and(|it| matches!(it.body, Body::Injected(_))) {
        "without an injected epilogue".to_owned()
    } else {
        return Ok(spec.combining(top_k));
    };
    Err(mismatch(
        "combine",
        format!("`{spec}`"),
        format!("declared {needed}"),
    ))
}

impl fmt::Debug for Combine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Combine(top {}, {})", self.top_k, self.declared)
    }
}
