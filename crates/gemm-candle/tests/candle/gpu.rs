//! What only CUDA tensors can show.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use candle_core::DType::BF16;
use candle_core::{Device, Module, Tensor};
use gemm_candle::{Format, Linear};
use gemm_runtime::cudarc::driver::CudaGraph;
use gemm_runtime::cudarc::driver::sys::{
    self, CUgraphInstantiate_flags, CUgraphNodeType, CUstreamCaptureMode,
};

use crate::support::{Product, fp8_values, mxfp4_values, random, values};

/// This compiles only if candle and the runtime share one cudarc.
#[test]
#[ignore = "needs a GPU"]
fn the_device_is_candles_own_stream() -> Result<()> {
    for candle in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        let ours = gemm_candle::device(&candle)?;
        let theirs = candle.as_cuda_device()?.cuda_stream();
        assert!(std::sync::Arc::ptr_eq(ours.stream().unwrap(), &theirs));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_of_another_device_are_refused() -> Result<()> {
    let w = random(1, (8, 16), BF16)?.to_device(&Device::Cpu)?;
    let layer = Linear::new(w.to_device(&Device::new_cuda(0)?)?, None)?;
    for other in [Device::Cpu, Device::new_cuda_with_stream(0)?] {
        let message = layer
            .forward(&w.to_device(&other)?)
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("needs to be with the weights"),
            "{message}"
        );
    }
    Ok(())
}

/// Nothing waits between the steps, and each step's memory is freed while later ones are queued.
#[test]
#[ignore = "needs a GPU"]
fn layers_stay_in_order_with_candles_kernels() -> Result<()> {
    let (m, k, steps) = (512, 1024, 101);
    for candle in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        // It moves each column one to the left, which is exact.
        let shift = (0..k * k).map(|at| f32::from(at % k == (at / k + 1) % k));
        let shift = Tensor::from_vec(shift.collect(), (k, k), &Device::Cpu)?.to_dtype(BF16)?;
        let layer = Linear::new(shift.to_device(&candle)?, None)?;
        let x = random(1, (m, k), BF16)?.to_device(&Device::Cpu)?;
        let mut y = x.to_device(&candle)?;
        for _ in 0..steps {
            y = layer.forward(&layer.forward(&y)?)?.neg()?;
        }
        let (x, y) = (values(&x)?, values(&y)?);
        let wrong = (0..m * k).find(|at| y[*at] != -x[at / k * k + (at + 2 * steps) % k]);
        assert_eq!(wrong, None, "on {candle:?}");
    }
    Ok(())
}

/// A capture records all that is queued on a stream, and fails if anything waits for it.
#[test]
#[ignore = "needs a GPU"]
fn a_layer_queues_one_kernel_on_candles_stream_and_copies_nothing() -> Result<()> {
    let candle = Device::new_cuda_with_stream(0)?;
    // SAFETY: the device is new, and all of its tensors are used on its one stream.
    unsafe { candle.as_cuda_device()?.disable_event_tracking() };
    let stream = candle.as_cuda_device()?.cuda_stream();
    let any = |seed, dims: &[usize]| {
        random(seed, dims, BF16)?
            .to_device(&Device::Cpu)?
            .to_device(&candle)
    };

    let (n, k) = (256, 128);
    let wide = Linear::new(any(1, &[n, 2 * k])?.narrow(1, k, k)?, Some(any(2, &[n])?))?;
    let (fp8, mxfp4) = (wide.quantise(Format::Fp8)?, wide.quantise(Format::Mxfp4)?);
    for (layer, weights) in [
        (&wide, values(wide.weight())?),
        (
            &fp8,
            fp8_values(fp8.weight(), fp8.scales().unwrap(), [1, k])?,
        ),
        (
            &mxfp4,
            mxfp4_values(
                &values(mxfp4.weight())?,
                &values(mxfp4.scales().unwrap())?,
                k,
            ),
        ),
    ] {
        let whole = any(3, &[3, 4, 3 * k])?;
        let x = whole.narrow(0, 1, 2)?.narrow(2, k, k)?;
        layer.forward(&x)?;

        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let y = layer.forward(&x);
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = stream.end_capture(flags);
        let (y, graph) = (y?, graph?.context("nothing was captured")?);
        let expected = [
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL,
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
        ];
        assert_eq!(node_types(&graph)?, expected, "{layer:?}");

        // Only a kernel that reads the tensor's own memory sees this.
        whole.slice_set(&any(4, whole.dims())?, 0, 0)?;
        graph.launch()?;
        let product = Product::new(&values(&x)?, &weights, k).plus(layer.bias())?;
        product.check(&format!("{layer:?}"), &y)?;
    }
    Ok(())
}

fn node_types(graph: &CudaGraph) -> Result<Vec<CUgraphNodeType>> {
    let mut nodes = [std::ptr::null_mut(); 16];
    let mut count = nodes.len();
    // SAFETY: the graph is alive, and `nodes` has room for `count` handles.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), nodes.as_mut_ptr(), &raw mut count) }
        .result()?;
    let mut types = vec![CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY; count];
    for (node, kind) in nodes.into_iter().zip(&mut types) {
        // SAFETY: the node is the live graph's, and `kind` is a place for its type.
        unsafe { sys::cuGraphNodeGetType(node, kind) }.result()?;
    }
    types.sort_by_key(|&kind| kind as u32);
    Ok(types)
}
