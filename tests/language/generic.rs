//! `GemmKernel`, through code that does not know its kernel.

use gemm_runtime::inject::Program;
use gemm_runtime::{Buffer, Device, Error, GemmKernel, Result, gemm_kernel};

gemm_kernel! {
    struct Split { precision: f32, tile: 16x16x8, reduction: two_phase(2) }
    struct Searched { precision: f32, tile: 16x16x8, epilogue: |acc| injected(1) }
}

/// Launches in a workspace of the size that the kernel asks for, less `short`.
fn launch<K: GemmKernel>(
    kernel: &K,
    device: &Device,
    args: K::Args<'_>,
    short: usize,
) -> Result<()> {
    let bytes = kernel.workspace_bytes(&args)?;
    assert!(bytes <= kernel.max_workspace_bytes(&args, 100)?);
    let mut workspace = Buffer::zeros(device, 1, bytes - short)?;
    kernel.launch_with_workspace(device, args, &mut workspace)
}

#[test]
fn the_workspace_calls_reach_the_kernel() -> Result<()> {
    let device = Device::simulator();
    let x = Buffer::from_slice(&device, 1, 64, &[2.0; 64])?;
    let mut y = Buffer::from_slice(&device, 1, 1, &[-1.0])?;
    let kernel: Split = GemmKernel::load(&device)?;
    let (a, b) = (x.view(), x.view().t());

    let refused = launch(
        &kernel,
        &device,
        SplitArgs {
            a,
            b,
            out: y.view_mut(),
        },
        1,
    );
    assert!(
        matches!(refused, Err(Error::Workspace { .. })),
        "{refused:?}"
    );
    assert_eq!(y.to_vec()?, [-1.0]);
    launch(
        &kernel,
        &device,
        SplitArgs {
            a,
            b,
            out: y.view_mut(),
        },
        0,
    )?;
    assert_eq!(y.to_vec()?, [256.0]);
    Ok(())
}

#[test]
fn only_an_injected_epilogue_takes_programs() -> Result<()> {
    let device = Device::simulator();
    let programs: [Program; 1] = ["x0 neg".parse()?];
    let absent = <Searched as GemmKernel>::load_lazy(&device).unwrap_err();
    assert!(
        absent.to_string().contains("`load_with_programs`"),
        "{absent}"
    );
    let unwanted = Split::load_lazy_with_programs(&device, &programs).unwrap_err();
    assert!(
        unwanted.to_string().contains("not `injected`"),
        "{unwanted}"
    );

    let x = Buffer::from_slice(&device, 1, 1, &[3.0])?;
    let mut y = Buffer::zeros(&device, 1, 1)?;
    let kernel = Searched::load_with_programs(&device, &programs)?;
    let args = SearchedArgs {
        a: x.view(),
        b: x.view().t(),
        out: y.view_mut(),
    };
    launch(&kernel, &device, args, 0)?;
    assert_eq!(y.to_vec()?, [-9.0]);
    Ok(())
}
