//! The host time of one typed launch. It needs a GPU: `cargo bench --bench launch`.

use std::time::Instant;

use gemm_runtime::{Buffer, Device, Result, bf16, gemm_kernel};

gemm_kernel! { struct Linear { precision: bf16 } }

/// Few enough that the driver's queue never fills and blocks the host.
const LAUNCHES: u32 = 200;
const ROUNDS: usize = 101;

fn main() -> Result<()> {
    let default = Device::cuda(0)?;
    println!("{default}");
    measure("default stream", &default)?;
    let context = default.stream().expect("a GPU has a stream").context();
    let own_stream = || Device::from_stream(context.new_stream().expect("a new stream"));
    measure("own stream, with cudarc's event tracking", &own_stream()?)?;
    // SAFETY: from here on, memory is used only on the stream that allocates it.
    #[allow(unsafe_code)]
    unsafe {
        context.disable_event_tracking();
    }
    measure("own stream", &own_stream()?)
}

fn measure(label: &str, device: &Device) -> Result<()> {
    let linear = Linear::load(device)?;
    for (m, n, k) in [(16, 4096, 4096), (2048, 2048, 2048)] {
        let (x, w) = (
            Buffer::<bf16>::zeros(device, m, k)?,
            Buffer::zeros(device, n, k)?,
        );
        let mut y = Buffer::zeros(device, m, n)?;
        let mut micros = Vec::new();
        for _ in 0..ROUNDS {
            let start = Instant::now();
            for _ in 0..LAUNCHES {
                linear.launch(
                    device,
                    LinearArgs {
                        a: x.view(),
                        b: w.view().t(),
                        out: y.view_mut(),
                    },
                )?;
            }
            micros.push((start.elapsed() / LAUNCHES).as_secs_f64() * 1e6);
            device.synchronize()?;
        }
        micros.sort_by(f64::total_cmp);
        println!(
            "{label}, {m}x{n}x{k}: {:.2} µs a launch (median)",
            micros[ROUNDS / 2]
        );
    }
    Ok(())
}
