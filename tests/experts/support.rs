//! What the tests share.

use std::fmt::Display;
use std::path::PathBuf;

use gemm_runtime::{Buffer, Device, Element, View, ViewMut};
use safetensors::SafeTensors;

/// A matrix in the middle of poison, at an odd offset and pitch.
pub struct Framed<T: Element> {
    buffer: Buffer<T>,
    size: [usize; 2],
    poison: T,
}

const OFFSET: usize = 3;

impl<T: Element> Framed<T> {
    pub fn new(device: &Device, size: [usize; 2], values: &[T], poison: T) -> Self {
        let mut all = vec![poison; 2 * OFFSET + size[0] * (size[1] + 1)];
        for (index, &value) in values.iter().enumerate() {
            all[OFFSET + index + index / size[1]] = value;
        }
        let buffer = Buffer::from_slice(device, 1, all.len(), &all).unwrap();
        Self {
            buffer,
            size,
            poison,
        }
    }

    pub fn view(&self) -> View<'_, T> {
        let [rows, cols] = self.size;
        View::strided(&self.buffer, OFFSET, rows, cols, cols + 1).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        let [rows, cols] = self.size;
        ViewMut::strided(&mut self.buffer, OFFSET, rows, cols, cols + 1).unwrap()
    }

    /// Its elements, once the frame is known to be untouched.
    pub fn read(&self) -> Vec<T> {
        let ([rows, cols], mut inside) = (self.size, Vec::new());
        for (index, value) in self.buffer.to_vec().unwrap().into_iter().enumerate() {
            match index.checked_sub(OFFSET) {
                Some(at) if at / (cols + 1) < rows && at % (cols + 1) < cols => inside.push(value),
                _ => assert_eq!(bytemuck::bytes_of(&value), bytemuck::bytes_of(&self.poison)),
            }
        }
        inside
    }
}

/// Bytes that are NaN in every float type.
pub fn dirty(device: &Device, bytes: usize) -> Buffer<u8> {
    Buffer::from_slice(device, 1, bytes, &vec![0xff; bytes]).unwrap()
}

pub fn recorded(path: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/experts/recorded", path])
}

/// The values of a recorded tensor, which has their type.
pub fn tensor<T: bytemuck::Pod>(file: &str, name: &str) -> Vec<T> {
    let bytes = std::fs::read(recorded(file)).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    bytemuck::pod_collect_to_vec(tensors.tensor(name).unwrap().data())
}

#[track_caller]
pub fn refused<T>(result: Result<T, impl Display>, words: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}
