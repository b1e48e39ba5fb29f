//! Layers in f64, joined and cut by plain indexing.

use std::ops::Range;

use gemm_runtime::checkpoint::{Convention, Layer};
use gemm_runtime::{Buffer, Element, bf16};
use gemm_test_support::integers::Integers;
use gemm_test_support::stored::{Operand, table};
use gemm_test_support::writers::{ENDS, weights};

use crate::layers::device;
use crate::packed::{load, pack, poisoned, values};

/// For each output and each expert, a row of weights and its bias.
#[derive(Clone)]
pub struct Dense(Vec<Vec<(Vec<f64>, f64)>>);

#[derive(Clone, Copy)]
pub enum Route {
    /// Where the layer can be.
    Packed,
    AsStored,
}

impl Dense {
    fn new(experts: &[(Vec<f64>, Vec<f64>)]) -> Self {
        let (n, len) = (experts[0].1.len(), experts[0].0.len());
        let output = |row: usize| {
            let cols = row * len / n..(row + 1) * len / n;
            Vec::from_iter(
                experts
                    .iter()
                    .map(|(w, bias)| (w[cols.clone()].to_vec(), bias[row])),
            )
        };
        Self((0..n).map(output).collect())
    }

    pub fn of(experts: &[Operand]) -> Self {
        Self::new(&Vec::from_iter(
            experts.iter().map(|it| (it.values(), it.bias())),
        ))
    }

    pub fn of_integers(weights: Integers) -> Self {
        Self::new(&[(weights.values(), weights.bias())])
    }

    pub fn without_bias(mut self) -> Self {
        self.0.iter_mut().flatten().for_each(|it| it.1 = 0.0);
        self
    }

    pub fn expert(&self, index: usize) -> Self {
        Self(self.0.iter().map(|it| vec![it[index].clone()]).collect())
    }

    pub fn then(&self, next: &Self) -> Self {
        Self([&self.0[..], &next.0].concat())
    }

    pub fn paired(&self, up: &Self, distance: usize) -> Self {
        let runs = self.0.chunks(distance).zip(up.0.chunks(distance));
        Self(runs.flat_map(|(gate, up)| [gate, up].concat()).collect())
    }

    pub fn outputs(&self, range: Range<usize>) -> Self {
        Self(self.0[range].to_vec())
    }

    /// With the bias only if they are the first.
    pub fn inputs(&self, range: Range<usize>) -> Self {
        let mut all = self.clone();
        (all.0.iter_mut().flatten()).for_each(|it| it.0 = it.0[range.clone()].to_vec());
        if range.start == 0 {
            all
        } else {
            all.without_bias()
        }
    }

    /// Three rows of activations.
    pub fn x(&self) -> Buffer<bf16> {
        let x = self.activations();
        let values = Vec::from_iter(x.values().into_iter().map(bf16::from_f64));
        Buffer::from_slice(&device(), x.rows, x.k, &values).unwrap()
    }

    fn activations(&self) -> Operand {
        weights([3, self.0[0][0].0.len()], None)
    }

    /// Its outputs for [`x`](Self::x), whose rows any experts share out by [`ENDS`].
    pub fn y(&self) -> Vec<f64> {
        let x = self.activations().values();
        table([3, self.0.len()], |m, n| {
            let expert = ENDS.iter().position(|&end| m < end as usize).unwrap();
            let (w, bias) = &self.0[n][expert.min(self.0[n].len() - 1)];
            let terms = w.iter().zip(&x[m * w.len()..]).map(|(w, x)| w * x);
            terms.sum::<f64>() + bias
        })
    }

    /// As [`check`](Self::check), for activations that `narrow` divides by the layer's input scale.
    #[track_caller]
    pub fn check_narrow<A: Element>(&self, layer: &Layer<'_>, narrow: impl Fn(f64) -> A) {
        let (device, x, mut y) = (device(), self.activations(), poisoned(3, layer.n()));
        let codes = Vec::from_iter(x.values().into_iter().map(narrow));
        let x = Buffer::from_slice(&device, x.rows, x.k, &codes).unwrap();
        let declared = layer.spec::<A>().unwrap().to_string();
        let (_, rest) = declared.split_once(',').unwrap();
        let kernel = load(&format!("precision: {} -> f32, {rest}", layer.precision()));
        let w = layer.upload(&device).unwrap();
        kernel
            .launch(&device, w.args(x.view(), y.view_mut()))
            .unwrap();
        assert_eq!(values(&y), self.y(), "{layer}");
    }

    /// Holds every output of a launch of the layer's own declaration to its own.
    #[track_caller]
    pub fn check(&self, layer: &Layer<'_>, route: Route) {
        let (device, x, mut y) = (device(), self.x(), poisoned(3, layer.n()));
        let ends = Buffer::from_slice(&device, 1, ENDS.len(), &ENDS).unwrap();
        let is_packed = match route {
            Route::Packed => layer.convention() != Convention::Unquantised,
            Route::AsStored => layer.precision().starts_with(['i', 'u', 'q']),
        };
        let (packed, stored);
        let (kernel, mut args) = if is_packed {
            packed = pack(layer).unwrap();
            (&packed.0, packed.1.args(x.view(), y.view_mut()))
        } else {
            let declared = layer.spec::<bf16>().unwrap().to_string();
            let rest = declared.split_once(',').map_or("", |it| it.1);
            let spec = format!("precision: bf16 * {} -> f32, {rest}", layer.precision());
            stored = (load(&spec), layer.upload_experts(&device).unwrap());
            (&stored.0, stored.1.args(x.view(), y.view_mut()))
        };
        if layer.experts().is_some() {
            args = args.group_ends(ends.group_ends());
        }
        kernel.launch(&device, args).unwrap();
        assert_eq!(values(&y), self.y(), "{layer}");
    }
}
