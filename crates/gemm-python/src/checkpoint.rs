//! Layers from a model's files, as tensors on the host.

use std::ops::Range;
use std::path::PathBuf;
use std::slice;

use gemm_dsl::{DType, Major, Scale};
use gemm_runtime::Spec;
use gemm_runtime::checkpoint::tools::{
    Array, LayerExt, act_order, fitting_b, for_activations, packable,
};
use gemm_runtime::checkpoint::{self, CheckpointError};
use gemm_runtime::experts::Projection;
use gemm_runtime::tools::SpecExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::dtype;
use crate::error::{checkpoint_exception, exception};
use crate::experts::ExpertLayers;
use crate::kernel::Kernel;
use crate::tensor::{Location, Tensor};

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Checkpoint(pub checkpoint::Checkpoint);

/// How to find a layer. The runtime's borrows its checkpoint, so each method finds that anew.
#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Layer(pub Origin);

pub enum Origin {
    Stored(Box<Stored>),
    Stack(Vec<Py<Layer>>),
    /// With the distance within a pair.
    Pair(Py<Layer>, Py<Layer>, u32),
    PairHalves(Py<Layer>, u32),
    SliceN(Py<Layer>, Range<usize>),
    SliceK(Py<Layer>, Range<usize>),
    /// With a rank, and the number of ranks.
    ShardN(Py<Layer>, usize, usize),
    ShardK(Py<Layer>, usize, usize),
    Router(Py<ExpertLayers>),
    /// For activations of this type.
    Projection(Py<ExpertLayers>, Projection, DType),
}

pub struct Stored {
    checkpoint: Py<Checkpoint>,
    name: String,
    spec: Option<Spec>,
    expert: Option<usize>,
    keeps_bias: bool,
    is_interleaved: bool,
}

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>, ignore: Vec<String>) -> PyResult<Self> {
        let open = || {
            let mut checkpoint = checkpoint::Checkpoint::open_all(paths)?;
            ignore
                .iter()
                .try_for_each(|tensor| checkpoint.ignore(tensor))?;
            Ok(Self(checkpoint))
        };
        py.detach(open).map_err(checkpoint_exception)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

#[pymethods]
impl Layer {
    #[new]
    fn new(
        checkpoint: Py<Checkpoint>,
        name: String,
        spec: Option<&str>,
        expert: Option<usize>,
        keeps_bias: bool,
        is_interleaved: bool,
    ) -> PyResult<Self> {
        let spec = spec
            .map(str::parse::<Spec>)
            .transpose()
            .map_err(exception)?;
        let stored = Stored {
            checkpoint,
            name,
            spec,
            expert,
            keeps_bias,
            is_interleaved,
        };
        Ok(Self(Origin::Stored(Box::new(stored))))
    }

    #[staticmethod]
    fn stack(layers: Vec<Py<Self>>) -> Self {
        Self(Origin::Stack(layers))
    }

    #[staticmethod]
    fn pair(gate: Py<Self>, up: Py<Self>, distance: u32) -> Self {
        Self(Origin::Pair(gate, up, distance))
    }

    fn pair_halves(this: Py<Self>, distance: u32) -> Self {
        Self(Origin::PairHalves(this, distance))
    }

    fn slice_n(this: Py<Self>, start: usize, stop: usize) -> Self {
        Self(Origin::SliceN(this, start..stop))
    }

    fn slice_k(this: Py<Self>, start: usize, stop: usize) -> Self {
        Self(Origin::SliceK(this, start..stop))
    }

    fn shard_n(this: Py<Self>, rank: usize, world: usize) -> Self {
        Self(Origin::ShardN(this, rank, world))
    }

    fn shard_k(this: Py<Self>, rank: usize, world: usize) -> Self {
        Self(Origin::ShardK(this, rank, world))
    }

    /// N, K, and the number of experts.
    fn size(&self) -> PyResult<(usize, usize, Option<usize>)> {
        self.with(|layer| Ok((layer.n(), layer.k(), layer.experts())))
    }

    fn spec(&self, dtype: &str, is_packed: bool) -> PyResult<String> {
        let dtype = dtype::named("dtype", dtype)?;
        let spec = self.with(|layer| match is_packed {
            true => layer.packed_spec_for(dtype),
            false => layer.spec_for(dtype),
        });
        Ok(spec?.to_string())
    }

    fn input_scale(&self) -> PyResult<Option<f32>> {
        self.with(checkpoint::Layer::input_scale)
    }

    /// Reads its tensors into new ones on the host: as a launch takes them, or as `pack` does if they
    /// need packing or `kernel` packs.
    fn read<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        kernel: Option<&Kernel>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let spec = kernel.map(|it| it.spec.declared());
        let layer = self.with(|layer| fitted(layer, spec))?;
        let parts = layer.parts();
        spec.map_or(Ok(()), |spec| check_meaning(&layer, spec))?;
        let is_packed = spec.map_or(parts.needs_packing(), |it| it.layout.is_packed);
        let usual = for_activations(DType::Bf16, parts);
        let g_idx = act_order(
            spec.unwrap_or(&usual),
            &parts.elements,
            parts.g_idx.as_ref(),
        );
        let g_idx = g_idx
            .map_err(checkpoint_exception)?
            .and(parts.g_idx.as_ref());
        let arguments = PyDict::new(framework.py());
        let arrays = [
            ("b", Some(&parts.elements)),
            ("scale_b", parts.scales.as_ref()),
            ("global_scale_b", parts.global_scale.as_ref()),
            ("zero_b", parts.zeros.as_ref()),
            ("g_idx", g_idx),
            ("bias", parts.bias.as_ref()),
        ];
        for (name, array) in arrays {
            let Some(array) = array else { continue };
            let mut tensor = read(framework, name, array, parts.experts.is_some())?;
            if name == "b" && !is_packed && parts.major() == Major::Col {
                tensor = tensor.call_method1("swapaxes", (-1, -2))?;
            } else if name == "g_idx" {
                tensor = tensor.call_method1("squeeze", (-2,))?;
            }
            arguments.set_item(name, tensor)?;
        }
        Ok(arguments)
    }

    fn __repr__(&self) -> PyResult<String> {
        self.with(|layer| Ok(format!("{layer:?}")))
    }
}

impl Stored {
    fn find(&self) -> Result<checkpoint::Layer<'_>, CheckpointError> {
        let checkpoint = &self.checkpoint.get().0;
        let mut layer = match &self.spec {
            Some(spec) => checkpoint.layer_for(&self.name, spec),
            None => checkpoint.layer(&self.name),
        }?;
        if let Some(index) = self.expert {
            layer = layer.expert(index)?;
        }
        if self.is_interleaved {
            layer = layer.interleaved();
        }
        Ok(if self.keeps_bias {
            layer
        } else {
            layer.without_bias()
        })
    }
}

impl Layer {
    fn find(&self) -> Result<checkpoint::Layer<'_>, CheckpointError> {
        match &self.0 {
            Origin::Stored(stored) => stored.find(),
            Origin::Stack(layers) => {
                let layers = layers.iter().map(|it| it.get().find());
                checkpoint::Layer::stack(&layers.collect::<Result<Vec<_>, _>>()?)
            }
            Origin::Pair(gate, up, distance) => {
                checkpoint::Layer::pair(&gate.get().find()?, &up.get().find()?, *distance)
            }
            Origin::PairHalves(it, distance) => it.get().find()?.pair_halves(*distance),
            Origin::SliceN(it, range) => it.get().find()?.slice_n(range.clone()),
            Origin::SliceK(it, range) => it.get().find()?.slice_k(range.clone()),
            Origin::ShardN(it, rank, world) => it.get().find()?.shard_n(*rank, *world),
            Origin::ShardK(it, rank, world) => it.get().find()?.shard_k(*rank, *world),
            Origin::Router(it) => it.get().find()?.router(),
            Origin::Projection(it, projection, dtype) => it.get().layer(*projection, *dtype),
        }
    }

    fn with<'a, T>(
        &'a self,
        ask: impl FnOnce(&checkpoint::Layer<'a>) -> Result<T, CheckpointError>,
    ) -> PyResult<T> {
        self.find()
            .and_then(|layer| ask(&layer))
            .map_err(checkpoint_exception)
    }
}

/// The layer as a declaration takes it, unless that does not fit it.
fn fitted<'a>(
    layer: &checkpoint::Layer<'a>,
    spec: Option<&gemm_dsl::Spec>,
) -> Result<checkpoint::Layer<'a>, CheckpointError> {
    match spec {
        Some(spec) if spec.layout.is_packed => packable(layer, spec),
        Some(spec) => fitting_b(spec, layer.clone()),
        None => Ok(layer.clone()),
    }
}

/// Refuses a declaration that takes the layer's tensors, and would compute something else with them.
fn check_meaning(layer: &checkpoint::Layer<'_>, spec: &gemm_dsl::Spec) -> PyResult<()> {
    let a = spec.precision.a;
    let fix = "Join them with `Layer.pair` or `layer.pair_halves`. If the file has them interleaved, state \
               that with `interleaved=True`";
    let problem = if let Some(problem) = layer.pairs().problem(spec, fix) {
        problem
    } else if spec.scaling[0] == Scale::NONE && layer.calibrates(a, Scale::NONE) {
        format!(
            "has an input scale for {a} activations, and the declaration would leave it out: use \
             `scaling: tensor * {}{}`, and give `layer.input_scale` as `scale_a`",
            spec.scaling[1],
            spec.scaling_suffix()
        )
    } else {
        return Ok(());
    };
    Err(PyValueError::new_err(format!(
        "the layer {layer} {problem}"
    )))
}

fn read<'py>(
    framework: &Bound<'py, PyAny>,
    name: &str,
    array: &Array<'_>,
    has_experts: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (shape, held) = (array.shape(), array.dtype.held_as());
    let request = (
        shape[usize::from(!has_experts)..].to_vec(),
        dtype::name(held),
    );
    let object = framework.call_method1("empty_on_host", request)?;
    let tensor = Tensor::of(name, &object)?;
    let len = tensor.span().count();
    assert!(
        tensor.location == Location::Host
            && len == shape.iter().product::<usize>() * held.bytes() as usize
    );
    if len > 0 {
        // SAFETY: these are the bytes of a dense tensor on the host, which nothing else has seen yet.
        let bytes = unsafe { slice::from_raw_parts_mut(tensor.address as *mut u8, len) };
        (framework.py().detach(|| array.read(bytes))).map_err(checkpoint_exception)?;
    }
    Ok(object)
}
