//! What the layers of one device share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use candle_core::{Error, Result};
use gemm_runtime::quantise::{Narrow, Quantiser, Recipe, Wide};
use gemm_runtime::{Device, Matmul};

/// Each kernel is loaded once, however many layers use it, and unloaded with the device's last layer.
pub struct Kernels {
    pub candle: candle_core::Device,
    pub device: Device,
    pub matmul: Matmul,
    quantisers: Mutex<HashMap<(Recipe, TypeId), AnyQuantiser>>,
}

type AnyQuantiser = Arc<dyn Any + Send + Sync>;

impl Kernels {
    pub fn of(candle: &candle_core::Device) -> Result<Arc<Self>> {
        static ALL: Mutex<Vec<Weak<Kernels>>> = Mutex::new(Vec::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|kernels| kernels.strong_count() > 0);
        let mut living = all.iter().filter_map(Weak::upgrade);
        if let Some(kernels) = living.find(|kernels| kernels.candle.same_device(candle)) {
            return Ok(kernels);
        }
        let device = crate::device(candle)?;
        let kernels = Arc::new(Self {
            candle: candle.clone(),
            matmul: Matmul::new(&device),
            device,
            quantisers: Mutex::default(),
        });
        all.push(Arc::downgrade(&kernels));
        Ok(kernels)
    }

    pub fn quantiser<T: Wide, W: Narrow>(&self, recipe: Recipe) -> Result<Arc<Quantiser<T, W>>> {
        let mut quantisers = self
            .quantisers
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let quantiser = match quantisers.entry((recipe, TypeId::of::<(T, W)>())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let loaded = Quantiser::<T, W>::load(&self.device, recipe).map_err(Error::wrap)?;
                entry.insert(Arc::new(loaded))
            }
        };
        Ok(Arc::clone(quantiser)
            .downcast()
            .expect("the key names these types"))
    }
}
