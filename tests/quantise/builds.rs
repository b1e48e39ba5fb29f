//! Every build gives the host's bytes, whatever `GEMM_ARCH` says. sm_80 converts in software.

use gemm_test_support::devices::each_build;
use gemm_runtime::quantise::{Fp8Rule, MxRule, Quantiser, Recipe, ScaleLayout};
use gemm_runtime::{E2M1x2, E8M0, Element, F8E4M3, F8E5M2, bf16, f16};

use crate::conversions::probes;
use crate::data::{Data, Input};
use crate::harness::{Case, Placement};
use crate::reference::Output;
use crate::results::Subject;

/// The recipe in each build that the device can run.
fn subjects<In: Input, Out: Output>(recipe: Recipe) -> Vec<Subject<In, Out>> {
    let subject = |(arch, device)| {
        let subject = Subject::on(device, recipe);
        assert_eq!(subject.quantiser.arch(), arch);
        subject
    };
    forced().into_iter().map(subject).collect()
}

fn check_rounding<Out: Output>() {
    let values: Vec<_> = probes().collect();
    let case = Case {
        shape: [values.len() / 256, 256],
        values: &values,
        given: Some(1.0),
        label: "every tie and its neighbours".to_owned(),
    };
    for subject in subjects::<f32, Out>(Recipe::Tensor(Fp8Rule::Amax)) {
        case.check_device::<Out, f32>(&subject.device, &subject.quantiser, Placement::Dense);
    }
}

#[test]
fn every_boundary_between_fp8_codes_rounds_to_nearest_even() {
    check_rounding::<F8E4M3>();
    check_rounding::<F8E5M2>();
}

#[test]
fn every_e4m3_serves_as_a_block_scale() {
    let scales = (0..=0x7f).map(|code| F8E4M3::format().value(code) as f32);
    let block = |scale| (1..=16).map(move |step| scale * 0.375 * step as f32);
    let values: Vec<_> = scales.flat_map(block).collect();
    let case = Case {
        shape: [128, 16],
        values: &values,
        given: None,
        label: "a block for each scale".to_owned(),
    };
    for subject in subjects::<f32, E2M1x2>(Recipe::Nvfp4SingleScale(ScaleLayout::Strided)) {
        subject.check::<F8E4M3>(&case, Placement::Dense);
    }
}

fn check_awkward_data<In: Input, Out: Output, S: Element>(recipe: Recipe) {
    for subject in subjects::<In, Out>(recipe) {
        for (seed, data) in Data::ALL.into_iter().enumerate() {
            subject.check_random::<S>([9, 150], data, seed, None);
        }
    }
}

#[test]
fn each_kernel_takes_awkward_data_of_each_type() {
    let (fp8, mx) = (Fp8Rule::Amax, MxRule::RoundUp);
    check_awkward_data::<f16, F8E4M3, f32>(Recipe::Row(fp8));
    check_awkward_data::<bf16, F8E5M2, f32>(Recipe::Tensor(fp8));
    check_awkward_data::<f32, F8E4M3, f32>(Recipe::Block128x128(fp8));
    check_awkward_data::<bf16, F8E4M3, E8M0>(Recipe::Mx(mx, ScaleLayout::Swizzled));
    check_awkward_data::<f16, E2M1x2, F8E4M3>(Recipe::Nvfp4(ScaleLayout::Strided));
}

#[test]
fn each_build_has_its_own_names_and_the_lowest_version() {
    let modules = Quantiser::<bf16, F8E4M3>::modules(Recipe::Row(Fp8Rule::Amax)).unwrap();
    let wanted = [
        ("quantise_rows", "sm_90a", "8.0"),
        ("quantise_rows_sm_89", "sm_89", "8.1"),
        ("quantise_rows_sm_80", "sm_80", "7.0"),
    ];
    // Each build has two more kernels, for a column-major input.
    assert_eq!(modules.len(), 3 * wanted.len());
    for (module, (name, arch, version)) in modules.iter().step_by(3).zip(wanted) {
        assert_eq!((module.name(), module.arch()), (name, arch));
        let head = format!(".version {version}\n.target {arch}\n");
        assert!(module.ptx().contains(&head), "{name}");
        assert_eq!(module.ptx().contains("griddepcontrol"), arch == "sm_90a");
    }
}
