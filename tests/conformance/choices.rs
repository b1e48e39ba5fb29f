//! Every kernel and split that a declaration may choose is right, and not just the one that it does.

use gemm_check::Shape;
use gemm_runtime::{Args, Buffer, Kernel};
use rayon::prelude::*;

use crate::harness::{Sample, device, poisoned, shape};

fn verify_every_choice(declaration: &str, shapes: &[Shape]) {
    let device = device();
    let kernel = Kernel::load(&device, &declaration.parse().unwrap()).unwrap();
    for &shape in shapes {
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as usize);
        let (x, w) = (Sample::new(&device, m, k, 1), Sample::new(&device, n, k, 2));
        let (a, b) = (x.buffer.view(), w.buffer.view().t());
        let most = kernel
            .max_workspace_bytes(&Args::new(a, b, poisoned(&device, m, n).view_mut()))
            .unwrap();
        for choice in kernel.choices(shape) {
            eprintln!("{declaration}, {shape}, {choice:?}");
            let mut y = poisoned(&device, m, n);
            let mut workspace = Buffer::from_slice(&device, 1, most, &vec![0xff; most]).unwrap();
            kernel
                .launch_choice(
                    &device,
                    Args::new(a, b, y.view_mut()),
                    &mut workspace,
                    choice,
                )
                .unwrap();
            x.assert_product(&w, &y.to_vec().unwrap());
        }
    }
}

#[test]
fn every_choice_of_auto() {
    let shapes = [
        shape(1, 200, 1100),
        shape(70, 131, 523),
        shape(530, 300, 330),
        shape(9, 9, 0),
    ];
    shapes
        .par_iter()
        .for_each(|&shape| verify_every_choice("precision: bf16 -> f32", &[shape]));
}

#[test]
fn every_choice_of_each_open_reduction() {
    for tile in ["128x128x64, cluster: 2x1", "24x128x32, cluster: 1x2"] {
        ["cluster", "two_phase", "atomic", "stream_k"]
            .par_iter()
            .for_each(|reduction| {
                let declaration =
                    format!("precision: bf16 -> f32, tile: {tile}, reduction: {reduction}");
                verify_every_choice(
                    &declaration,
                    &[shape(20, 135, 700), shape(290, 520, 410), shape(9, 9, 0)],
                );
            });
    }
}
