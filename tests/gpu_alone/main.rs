//! What can be seen only with the GPU to oneself: its free memory, which of its SMs are held, and
//! graph capture, which a synchronisation of the context by any other thread invalidates.
//!
//! These tests have a process of their own, and take turns in it.

mod experts;
mod graphs;
mod occupier;
mod streams;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gemm_runtime::{Device, Kernel};
use gemm_test_support::builds::{by_build, declare, suited_to};
use gemm_test_support::devices::{sibling, sm_count, untracked_stream};
use gemm_test_support::sample::{Sample, garbage, poisoned};
use rayon::prelude::*;

use self::occupier::Occupier;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn load(device: &Device, keys: &str) -> Kernel {
    let spec = declare(&format!("precision: bf16 -> f32, {keys}"));
    Kernel::load(&suited_to(&spec, device), &spec).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn heavy_memory_is_flat_over_100_000_launches() {
    /// The driver takes memory for itself in pages of this size. A leak of 21 bytes a launch is more.
    const PAGE_BYTES: usize = 2 << 20;
    let (_turn, device) = (take_turn(), untracked_stream());
    let kernel = load(&device, "tile: 16x64x64, reduction: two_phase(4)");
    let (x, w) = (
        Sample::new(&device, 16, 512, 1),
        Sample::new(&device, 512, 512, 2),
    );
    for has_workspace in [true, false] {
        let mut y = poisoned(&device, 16, 512);
        let mut workspace = garbage(
            &device,
            kernel.workspace_bytes(&x.times(&w, &mut y)).unwrap(),
        );
        let mut free_after_1000_launches = || {
            for _ in 0..1000 {
                let args = x.times(&w, &mut y);
                match has_workspace {
                    true => kernel.launch_with_workspace(&device, args, &mut workspace),
                    false => kernel.launch(&device, args),
                }
                .unwrap();
            }
            device.synchronize().unwrap();
            device.stream().unwrap().context().mem_get_info().unwrap().0
        };
        let before = free_after_1000_launches();
        let least = (0..100).map(|_| free_after_1000_launches()).min().unwrap();
        assert!(
            least + PAGE_BYTES >= before,
            "free memory fell from {before} to {least}; workspace: {has_workspace}"
        );
        x.assert_product(&w, &y.to_vec().unwrap());
    }
}

/// A kernel whose CTAs waited for others that are not resident would end only after the occupier.
#[test]
#[ignore = "needs a GPU"]
fn heavy_reductions_finish_while_another_stream_holds_most_sms() {
    let (_turn, device) = (take_turn(), untracked_stream());
    // Streams take the few hardware queues in turn, and two on one queue never overlap.
    let other = sibling(&device);
    // A larger cluster could find no group of SMs with room for it, and would rightly wait.
    let hopper = [
        "tile: 128x128x64, cluster: 2x1, reduction: none",
        "tile: 128x128x64, cluster: 1x1x4",
        "tile: 128x128x64, cluster: 2x1, reduction: two_phase(4)",
        "tile: 128x128x64, cluster: 2x1, reduction: atomic(4)",
        "tile: 128x128x64, cluster: 2x1, reduction: stream_k",
        "tile: 16x64x64, cluster: 1x1x2",
        "tile: 64x64x64, cluster: 2x1x1, stages: 3, reduction: none",
        "tile: 16x64x64, cluster: 1x1, reduction: stream_k",
    ];
    let portable = [
        "tile: 128x128x64, reduction: none",
        "tile: 128x128x64, reduction: two_phase(4)",
        "tile: 128x128x64, reduction: atomic(4)",
        "tile: 128x128x64, reduction: stream_k",
        "tile: 16x64x64, reduction: stream_k",
    ];
    let kernels: Vec<_> = by_build(&hopper[..], &portable)
        .par_iter()
        .map(|keys| load(&device, keys))
        .collect();
    let (m, n, k) = (1100, 2100, 600);
    let (x, w) = (Sample::new(&device, m, k, 1), Sample::new(&device, n, k, 2));
    let mut waited = Vec::new();
    for kernel in &kernels {
        // Allocation and a first launch may wait for the whole GPU, so both come first.
        let [mut alone, mut crowded] = [(); 2].map(|()| poisoned(&device, m, n));
        let args = x.times(&w, &mut alone);
        let mut workspace = garbage(&device, kernel.workspace_bytes(&args).unwrap());
        kernel
            .launch_with_workspace(&device, args, &mut workspace)
            .unwrap();
        workspace
            .copy_from_slice(&vec![0xff; workspace.cols()])
            .unwrap();

        let occupier = Occupier::start(&other, &device, sm_count(device.stream().unwrap()) * 2 / 3);
        kernel
            .launch_with_workspace(&device, x.times(&w, &mut crowded), &mut workspace)
            .unwrap();
        device.synchronize().unwrap();
        waited.extend((!occupier.release()).then_some(kernel));
        x.assert_product(&w, &crowded.to_vec().unwrap());
    }
    assert!(
        waited.is_empty(),
        "these waited for the other stream: {waited:#?}"
    );
}
