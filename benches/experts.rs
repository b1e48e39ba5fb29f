//! The times of the router and of the combination. It needs a GPU: `cargo bench --bench experts`.
//!
//! Each launches back to back in a CUDA graph, on random logits. A combination is credited with the
//! bytes of its results and of its output.

mod support {
    pub mod stopwatch;
}

use anyhow::{Result, ensure};
use gemm_runtime::experts::{
    Combine, CombineArgs, GroupScore, Router, RouterArgs, Routing, Scoring,
};
use gemm_runtime::{Buffer, Device, bf16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use support::stopwatch::{MATRICES, Stopwatch};

fn main() -> Result<()> {
    Device::cuda(0)?;
    let device = gemm_test_support::devices::untracked_stream();
    let deepseek = Routing::new(256, 8).scoring(Scoring::Sigmoid).corrected();
    println!(
        "{device}\n| Model | Tokens | Router, µs | Combine, µs | GB/s |\n|---|---|---|---|---|"
    );
    for (name, routing, width) in [
        ("gpt-oss-20b", Routing::new(32, 4), 2880),
        ("Qwen3-30B-A3B", Routing::new(128, 8), 2048),
        (
            "DeepSeek-V3",
            deepseek.groups(8, 4, GroupScore::BestTwo),
            7168,
        ),
    ] {
        let top_k = routing.top_k();
        let router = Router::load(&device, &routing.renormalised())?;
        let combine = Combine::load(&device, &"precision: bf16".parse()?, top_k)?;
        for tokens in [1, 16, 256, 1024, 8192] {
            let [routed, combined] = time(&device, &router, &combine, [tokens, width])?;
            let rate = (tokens * (top_k + 1) * width * size_of::<bf16>()) as f64 / combined / 1e3;
            println!("| {name} | {tokens} | {routed:.1} | {combined:.1} | {rate:.0} |");
        }
    }
    Ok(())
}

fn time(
    device: &Device,
    router: &Router,
    combine: &Combine,
    [tokens, width]: [usize; 2],
) -> Result<[f64; 2]> {
    let (stopwatch, routing) = (Stopwatch::new(device)?, router.routing());
    let (experts, top_k) = (routing.experts(), routing.top_k());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let logits = Vec::from_iter((0..tokens * experts).map(|_| bf16::from_f32(random.random())));
    let logits = Buffer::from_slice(device, tokens, experts, &logits)?;
    let bias = Buffer::<f32>::zeros(device, 1, experts)?;
    let mut ends = Buffer::<i32>::zeros(device, 1, experts)?;
    let mut gather = Buffer::<i32>::zeros(device, 1, tokens * top_k)?;
    let mut places = Buffer::<i32>::zeros(device, tokens, top_k)?;
    let mut weights = Buffer::<f32>::zeros(device, tokens, top_k)?;
    let mut workspace = Buffer::<u8>::zeros(device, 1, router.workspace_bytes(tokens)?)?;
    let graph = stopwatch.capture(|_| {
        let mut args = RouterArgs::from_logits(logits.view())
            .group_ends(ends.view_mut())
            .gather(gather.view_mut())
            .places(places.view_mut())
            .weights(weights.view_mut());
        if routing.is_corrected() {
            args = args.bias(bias.view());
        }
        Ok(router.launch(device, args, &mut workspace)?)
    })?;
    let routed = stopwatch.micros(|| Ok(graph.launch()?))?;

    let ones = vec![bf16::ONE; tokens * top_k * width];
    let results = (0..MATRICES).map(|_| Buffer::from_slice(device, tokens * top_k, width, &ones));
    let results = results.collect::<Result<Vec<_>, _>>()?;
    let outs = (0..MATRICES).map(|_| Buffer::<bf16>::zeros(device, tokens, width));
    let mut outs = outs.collect::<Result<Vec<_>, _>>()?;
    let graph = stopwatch.capture(|turn| {
        let out = outs[turn].view_mut();
        let args = CombineArgs::new(results[turn].view(), places.view(), weights.view(), out);
        Ok(combine.launch(device, args, &mut workspace)?)
    })?;
    let combined = stopwatch.micros(|| Ok(graph.launch()?))?;
    let is_right = outs[0].to_vec()? == ones[..tokens * width];
    ensure!(is_right, "a token's weights do not add up to 1");
    Ok([routed, combined])
}
