gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf61,
        tile: 100x256x64,
        cluster: 0x1,
    }
}

fn forward(device: &gemm_runtime::Device, args: LinearArgs<'_>) -> gemm_runtime::Result<()> {
    let linear = Linear::load(device)?;
    let LinearArgs { a, b, out } = args;
    linear.launch(device, LinearArgs { a, b, out })
}

fn main() {
    let _ = (forward, Linear::ptx());
}
