//! Loading declarations with programs, and replacing them.
#![allow(unsafe_code)]

use gemm_runtime::inject::{Program, Template};
use gemm_runtime::{Args, Buffer, Device, Error, Kernel, Spec, bf16, gemm_kernel};
use gemm_test_support::devices;

use crate::data::program;

gemm_kernel! {
    struct Gated {
        precision: bf16 -> f32,
        tile: 64x64x64,
        reduction: two_phase(2),
        batch: grouped,
        epilogue: |[gate, up], shift: scalar| injected(2),
    }
}

const SINGLE: &str = "precision: bf16 -> f32, tile: 64x64x64, epilogue: |acc| injected(2)";

fn spec(text: &str) -> Spec {
    text.parse().unwrap()
}

/// The epilogue of a sum of 8.
fn of_eight(device: &Device, kernel: &Kernel) -> f32 {
    let ones = Buffer::from_slice(device, 1, 8, &[bf16::ONE; 8]).unwrap();
    let mut out = Buffer::from_slice(device, 1, 1, &[f32::NAN]).unwrap();
    let args = Args::new(ones.view(), ones.view().t(), out.view_mut());
    kernel.launch(device, args).unwrap();
    out.to_vec().unwrap()[0]
}

#[test]
fn each_expert_of_a_declared_kernel_takes_its_program() -> Result<(), Error> {
    let (device, k) = (devices::named(), 128);
    let a = Buffer::from_slice(&device, 4, k, &vec![bf16::ONE; 4 * k])?;
    let pair = [1.0, 3.0]
        .map(|value| vec![bf16::from_f32(value); k])
        .concat();
    let b = Buffer::from_slice(&device, 3 * 2, k, &pair.repeat(3))?;
    let ends = Buffer::from_slice(&device, 1, 3, &[1, 3, 4])?;
    let run = |kernel: &Gated| {
        let mut out = Buffer::from_slice(&device, 4, 1, &[f32::NAN; 4])?;
        let args = GatedArgs {
            a: a.view(),
            b: b.view().batched(3)?.t(),
            group_ends: ends.group_ends(),
            shift: 0.5,
            out: out.view_mut(),
        };
        kernel.launch(&device, args)?;
        out.to_vec()
    };

    let programs = ["x0 x1 div", "x0 x2 add"].map(program);
    for first in [
        Gated::load(&device, &programs)?,
        Gated::load_lazy(&device, &programs)?,
    ] {
        let second = first.with_programs(&device, &["x1", "x2 neg"].map(program))?;
        assert_eq!(run(&first)?, [3.0, 128.5, 128.5, 3.0]);
        drop(first);
        assert_eq!(run(&second)?, [384.0, -0.5, -0.5, 384.0]);
    }
    Ok(())
}

#[test]
fn a_single_product_runs_the_first_program() {
    let (device, programs) = (devices::named(), ["x0 dup mul", "1"].map(program));
    let kernel = Kernel::load_with_programs(&device, &spec(SINGLE), &programs).unwrap();
    assert_eq!(of_eight(&device, &kernel), 64.0);
}

#[test]
fn programs_that_do_not_fit_are_refused_and_leave_the_kernel_as_it_was() {
    let (device, spec) = (devices::named(), spec(SINGLE));
    let message = |result: Result<Kernel, Error>| result.unwrap_err().to_string();
    for load in [Kernel::load, Kernel::load_lazy] {
        assert_eq!(
            message(load(&device, &spec)),
            "`programs` is absent, and needs to be a list of 2, for `injected(2)`: \
             use `load_with_programs`"
        );
    }
    let good = ["x0 neg", "x0"].map(program);
    let kernel = Kernel::load_lazy_with_programs(&device, &spec, &good).unwrap();
    assert_eq!(
        message(kernel.with_programs(&device, &good[..1])),
        "`programs` is a list of 1, and needs to be a list of 2, for `injected(2)`"
    );
    for (text, part) in [
        ("x1", "the last input is number 0"),
        ("u0", "`acc` is `f32 F32`"),
    ] {
        let programs = [Program::default(), program(text)];
        let lazily = Kernel::load_lazy_with_programs(&device, &spec, &programs);
        for refusal in [lazily, kernel.with_programs(&device, &programs)].map(message) {
            assert!(refusal.starts_with("site `epilogue_1`"), "{refusal}");
            assert!(refusal.contains(part), "{refusal}");
        }
    }
    assert_eq!(of_eight(&device, &kernel), -8.0);
}

#[test]
fn other_declarations_take_no_programs() {
    let (device, spec) = (
        devices::named(),
        spec("precision: bf16 -> f32, tile: 64x64x64"),
    );
    let kernel = Kernel::load_lazy_with_programs(&device, &spec, &[]).unwrap();
    assert_eq!(of_eight(&device, &kernel), 8.0);
    let refusal = kernel.with_programs(&device, &[program("1")]).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "`programs` is a list of 1, and needs to be empty, since the epilogue is not `injected`"
    );
}

#[test]
fn sites_take_ptx_of_ones_own() {
    let (device, spec) = (devices::named(), spec(SINGLE));
    let fill = |module: gemm_runtime::Module| {
        let template = Template::parse(module.ptx().to_owned()).unwrap();
        let (mut stubs, mut ptx) = (template.stubs(), String::new());
        for site in template.sites() {
            let [acc, result] = [0, 1].map(|index| &site.operands()[index].register);
            let stub = format!("add.f32 {result}, {acc}, {acc};");
            stubs.set_ptx(site.name(), &stub).unwrap();
        }
        stubs.fill(&mut ptx).unwrap();
        ptx
    };
    let texts: Vec<_> = spec.modules().unwrap().into_iter().map(fill).collect();
    let texts: Vec<_> = texts.iter().map(String::as_str).collect();
    // SAFETY: the stubs touch no memory.
    let kernel = unsafe { Kernel::load_with_ptx(&device, &spec, &texts) }.unwrap();
    assert_eq!(of_eight(&device, &kernel), 16.0);

    let refusal = kernel.with_programs(&device, &["1", "2"].map(program));
    assert!(refusal.unwrap_err().to_string().contains("`load_with_ptx`"));
}
