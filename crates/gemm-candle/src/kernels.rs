//! What the layers of one device share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use candle_core::{Error, Result};
use gemm_runtime::experts::{Experts, ExpertsSpec};
use gemm_runtime::quantise::{Narrow, Quantiser, Recipe, Wide};
use gemm_runtime::{Device, Kernel, Matmul, Spec};

/// Each kernel is loaded once, however many layers use it, and unloaded with the device's last layer.
pub struct Kernels {
    pub candle: candle_core::Device,
    pub device: Device,
    pub matmul: Matmul,
    /// Those of packed weights and of epilogues, by their declarations.
    products: Mutex<HashMap<String, Kernel>>,
    layers_of_experts: Mutex<HashMap<String, Experts>>,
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
            products: Mutex::default(),
            layers_of_experts: Mutex::default(),
            quantisers: Mutex::default(),
        });
        all.push(Arc::downgrade(&kernels));
        Ok(kernels)
    }

    /// A model's shapes need few of a declaration's modules, so each waits for its first launch.
    pub fn product(&self, declaration: String) -> Result<Kernel> {
        cached(&self.products, declaration, |declaration| {
            Kernel::load_lazy(&self.device, &declaration.parse::<Spec>()?)
        })
    }

    pub fn experts(&self, spec: &ExpertsSpec) -> Result<Experts> {
        // A spec has floats, so it is no key itself. Its `Debug` shows every field.
        cached(&self.layers_of_experts, format!("{spec:?}"), |_| {
            Experts::load_lazy(&self.device, spec)
        })
    }

    pub fn quantiser<T: Wide, W: Narrow>(&self, recipe: Recipe) -> Result<Arc<Quantiser<T, W>>> {
        let key = (recipe, TypeId::of::<(T, W)>());
        let quantiser = cached(&self.quantisers, key, |_| {
            Ok(Arc::new(Quantiser::<T, W>::load(&self.device, recipe)?))
        })?;
        Ok(quantiser.downcast().expect("the key names these types"))
    }
}

fn cached<K: Eq + Hash, V: Clone>(
    cache: &Mutex<HashMap<K, V>>,
    key: K,
    load: impl FnOnce(&K) -> gemm_runtime::Result<V>,
) -> Result<V> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    match cache.entry(key) {
        Entry::Occupied(entry) => Ok(entry.get().clone()),
        Entry::Vacant(entry) => {
            let value = load(entry.key()).map_err(Error::wrap)?;
            Ok(entry.insert(value).clone())
        }
    }
}
