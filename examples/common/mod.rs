//! Matrices in f64 on the host, which the examples check their results with.

use anyhow::{Result, ensure};
use gemm_runtime::{Buffer, Device, Element, bf16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

/// An element's error may be this many times what is allowed by norm.
const TAIL: f64 = 6.0;

pub struct Matrix {
    cols: usize,
    values: Vec<f64>,
}

impl Matrix {
    pub fn from_fn([rows, cols]: [usize; 2], value: impl Fn(usize, usize) -> f64 + Sync) -> Self {
        let values = (0..rows * cols)
            .into_par_iter()
            .map(|at| value(at / cols, at % cols));
        Self {
            cols,
            values: values.collect(),
        }
    }

    /// Random values that bf16 holds exactly.
    pub fn normal(seed: u64, [rows, cols]: [usize; 2], mean: f64, deviation: f64) -> Self {
        let row = |row: usize| {
            let random = Xoshiro256PlusPlus::seed_from_u64(seed << 32 | row as u64);
            let values = random.sample_iter(rand_distr::StandardNormal).take(cols);
            values.map(move |it: f64| bf16::from_f64(mean + deviation * it).to_f64())
        };
        Self {
            cols,
            values: (0..rows).into_par_iter().flat_map_iter(row).collect(),
        }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.values.len() / self.cols, self.cols]
    }

    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.values[row * self.cols + col]
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    pub fn mean_square(&self, row: usize) -> f64 {
        self.row(row).iter().map(|it| it * it).sum::<f64>() / self.cols as f64
    }

    pub fn times_transpose(&self, other: &Self) -> Self {
        let dot = |i, j| {
            self.row(i)
                .iter()
                .zip(other.row(j))
                .map(|(a, b)| a * b)
                .sum()
        };
        Self::from_fn([self.shape()[0], other.shape()[0]], dot)
    }

    pub fn upload(&self, device: &Device) -> Result<Buffer<bf16>> {
        self.upload_as(device, bf16::from_f64)
    }

    pub fn upload_as<T: Element>(
        &self,
        device: &Device,
        convert: impl Fn(f64) -> T,
    ) -> Result<Buffer<T>> {
        let ([rows, cols], values) = (self.shape(), self.values.iter().map(|&it| convert(it)));
        Ok(Buffer::from_slice(
            device,
            rows,
            cols,
            &Vec::from_iter(values),
        )?)
    }

    /// Holds a result to this matrix, and gives the norm of its error over the matrix's. That must be at
    /// most `allowed`, and each element's error at most a few times that, relative to its row.
    pub fn check<T: Copy + Into<f64>>(
        &self,
        name: &str,
        result: &[T],
        allowed: f64,
    ) -> Result<f64> {
        let mut squares = [0.0; 2];
        ensure!(
            result.len() == self.values.len(),
            "{name} has the wrong size"
        );
        for (row, result) in result.chunks(self.cols).enumerate() {
            let bound = TAIL * allowed * self.mean_square(row).sqrt();
            for (col, (&got, exact)) in result.iter().zip(self.row(row)).enumerate() {
                let error = got.into() - exact;
                ensure!(
                    error.abs() <= bound,
                    "{name} is off by {error} at [{row}, {col}], where it should be {exact}"
                );
                squares = [squares[0] + error * error, squares[1] + exact * exact];
            }
        }
        let error = (squares[0] / squares[1]).sqrt();
        ensure!(error <= allowed, "{name} is off by {error} of its norm");
        Ok(error)
    }
}
