//! Declares a kernel, runs it, and checks every element.
//!
//! It uses the GPU if there is one, and otherwise runs the same PTX on the CPU simulator.

use gemm_runtime::{Buffer, Device, bf16, gemm_kernel};

gemm_kernel! {
    /// y = x · wᵀ
    pub struct Linear {
        precision: bf16 -> f32,
        tile: 128x256x64,
        cluster: 2x1x1,
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::auto()?;
    println!("device: {device}");

    // No size has to be a multiple of the tile.
    let (m, n, k) = (300, 520, 200);
    let wave = |len: usize, step: f32| -> Vec<bf16> {
        (0..len)
            .map(|i| bf16::from_f32((i as f32 * step).sin()))
            .collect()
    };
    let (x_host, w_host) = (wave(m * k, 0.7), wave(n * k, 1.3));

    let x = Buffer::from_slice(&device, m, k, &x_host)?;
    let w = Buffer::from_slice(&device, n, k, &w_host)?;
    let mut y = Buffer::<f32>::zeros(&device, m, n)?;

    let linear = Linear::load(&device)?;
    linear.launch(
        &device,
        LinearArgs {
            a: x.view(),
            b: w.view().t(),
            out: y.view_mut(),
        },
    )?;

    for (index, got) in y.to_vec()?.into_iter().enumerate() {
        let (row, col) = (index / n, index % n);
        let terms = (0..k).map(|i| x_host[row * k + i].to_f64() * w_host[col * k + i].to_f64());
        let exact: f64 = terms.clone().sum();
        let bound = (k + 16) as f64 * 2f64.powi(-24) * terms.map(f64::abs).sum::<f64>();
        assert!(
            (f64::from(got) - exact).abs() <= bound,
            "y[{row}, {col}] is {got}, not {exact}"
        );
    }
    println!(
        "all {} elements of the {m}x{n}x{k} product match the f64 reference",
        m * n
    );
    Ok(())
}
