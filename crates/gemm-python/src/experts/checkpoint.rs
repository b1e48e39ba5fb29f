//! A mixture of experts in a model's files.

use gemm_dsl::DType;
use gemm_runtime::checkpoint::tools::ExpertLayersExt;
use gemm_runtime::checkpoint::{self, CheckpointError, Quantising};
use gemm_runtime::experts::{Activation, Projection, Routing};
use pyo3::prelude::*;

use super::settings::{ActivationSetting, LayerSettings, RoutingSettings, named};
use crate::checkpoint::{Checkpoint, Layer, Origin};
use crate::dtype;
use crate::error::checkpoint_exception;

const QUANTISINGS: [(&str, Quantising); 3] = [
    ("with_block_scales", Quantising::WithBlockScales),
    ("never", Quantising::Never),
    ("where_possible", Quantising::WherePossible),
];

/// How to find the layers, as for a [`Layer`].
#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct ExpertLayers {
    checkpoint: Py<Checkpoint>,
    module: String,
    routing: Option<Routing>,
    activation: Option<Activation>,
    local: Option<[usize; 2]>,
    quantising: Quantising,
}

#[pymethods]
impl ExpertLayers {
    #[new]
    fn new(
        checkpoint: Py<Checkpoint>,
        module: String,
        routing: Option<RoutingSettings>,
        activation: Option<ActivationSetting>,
        local: Option<[usize; 2]>,
        quantising: &str,
    ) -> PyResult<Self> {
        Ok(Self {
            checkpoint,
            module,
            routing: routing.map(|it| it.routing()).transpose()?,
            activation: activation.map(|it| it.activation()).transpose()?,
            local,
            quantising: named("quantising", quantising, QUANTISINGS)?,
        })
    }

    /// The number of experts, and the width.
    fn size(&self) -> PyResult<(usize, usize)> {
        self.with(|it| Ok((it.experts(), it.width())))
    }

    fn settings(&self, dtype: &str) -> PyResult<LayerSettings> {
        let dtype = dtype::named("dtype", dtype)?;
        self.with(|it| Ok(LayerSettings::of_checkpoint(&it.spec_for(dtype)?)))
    }

    /// Refuses a layer that these weights are not for.
    fn check(&self, dtype: &str, settings: LayerSettings) -> PyResult<()> {
        let (dtype, spec) = (dtype::named("dtype", dtype)?, settings.spec()?);
        self.with(|it| it.check_spec(dtype, &spec))
    }

    fn correction_bias(&self) -> PyResult<Option<Vec<f32>>> {
        self.with(checkpoint::ExpertLayers::correction_bias)
    }

    fn router(this: Py<Self>) -> Layer {
        Layer(Origin::Router(this))
    }

    /// The layer of each projection that `settings` declares.
    fn projections(this: &Bound<'_, Self>, dtype: &str) -> PyResult<Vec<(&'static str, Layer)>> {
        let dtype = dtype::named("dtype", dtype)?;
        let layer = |(it, _): (Projection, _)| {
            let origin = Origin::Projection(this.clone().unbind(), it, dtype);
            (it.name(), Layer(origin))
        };
        let projections = this.get().with(|it| it.projections(dtype))?;
        Ok(projections.into_iter().map(layer).collect())
    }

    fn __repr__(&self) -> PyResult<String> {
        self.with(|it| Ok(format!("{it:?}")))
    }
}

impl ExpertLayers {
    pub fn find(&self) -> Result<checkpoint::ExpertLayers<'_>, CheckpointError> {
        type Found<'a> = checkpoint::ExpertLayers<'a>;
        let mut found = self.checkpoint.get().0.experts(&self.module)?;
        found = self.routing.iter().cloned().fold(found, Found::routing);
        found = self.activation.into_iter().fold(found, Found::activation);
        found = (self.local.into_iter()).fold(found, |it, [start, end]| it.local(start..end));
        Ok(found.quantising(self.quantising))
    }

    /// `projection` must be one that `projections` gave for this type.
    pub fn layer(
        &self,
        projection: Projection,
        dtype: DType,
    ) -> Result<checkpoint::Layer<'_>, CheckpointError> {
        let mut layers = self.find()?.projections(dtype)?.into_iter();
        let found = layers.find(|it| it.0 == projection);
        Ok(found.expect("the headers do not change").1)
    }

    fn with<'a, T>(
        &'a self,
        ask: impl FnOnce(&checkpoint::ExpertLayers<'a>) -> Result<T, CheckpointError>,
    ) -> PyResult<T> {
        let answer = self.find().and_then(|it| ask(&it));
        answer.map_err(checkpoint_exception)
    }
}
