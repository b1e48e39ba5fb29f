use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::{DevicePtr, result};
use gemm_dsl::Arch;

use super::*;
use crate::{Args, Buffer, Device, Kernel, Spec, f16};

/// What `scripts/test` fetched, unless a variable names another.
fn tool(backend: Backend) -> Tool {
    let file = match backend {
        Backend::NvJitLink => "../../.tools/libnvJitLink.so",
        _ => "../../.tools/ptxas",
    };
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let tool = (backend.named()).unwrap_or_else(|| backend.at(&fetched).or(backend.search()));
    tool.unwrap_or_else(|problem| panic!("{problem}; or run scripts/test"))
}

/// The driver is among them where there is a GPU.
fn compilers() -> Vec<Compiler> {
    let has_gpu = Device::cuda(0).is_ok();
    let backends = Backend::ALL.into_iter();
    backends
        .filter(|&backend| backend != Backend::Driver || has_gpu)
        .map(|backend| Compiler::only(tool(backend)).with_threads(3.try_into().unwrap()))
        .collect()
}

fn storing(entry: &str, value: &str) -> Module {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry {entry}(.param .u64 out) {{\n\
         .reg .u64 %out;\nld.param.u64 %out, [out];\nst.u32 [%out], {value};\nret;\n}}\n"
    );
    Module::generated(entry.to_owned(), Arch::Sm90a, ptx)
}

fn holds(cubin: &Cubin, part: &[u8]) -> bool {
    cubin.bytes().windows(part.len()).any(|it| it == part)
}

#[track_caller]
fn assert_says<T: fmt::Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.unwrap_err().to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}

#[test]
fn every_backend_gives_the_cubins_in_order() {
    let values = (0..7).map(|index| 0x5eed_c0d0_u32 + index);
    let modules: Vec<_> = (values.clone())
        .map(|value| storing(&format!("store_{value}"), &value.to_string()))
        .collect();
    for compiler in compilers() {
        let cubins = compiler.compile_all(&modules).unwrap();
        assert_eq!(cubins.len(), modules.len());
        for ((module, cubin), value) in modules.iter().zip(&cubins).zip(values.clone()) {
            assert!(cubin.bytes().starts_with(b"\x7fELF"), "{compiler}");
            assert!(holds(cubin, module.name().as_bytes()), "{compiler}");
            assert!(holds(cubin, &value.to_le_bytes()), "{compiler}");
            assert_eq!((cubin.backend(), cubin.log()), (compiler.backend(), ""));
        }
        assert!(compiler.compile_all(&[]).unwrap().is_empty());
    }
}

#[test]
fn a_worker_keeps_nothing_of_a_longer_module_or_a_failure() {
    let (long, short) = (storing(&"long".repeat(99), "1"), storing("short", "2"));
    for compiler in compilers() {
        let bytes = |worker: &mut Worker, ptx| {
            let cubin = worker.compile("module", ptx, "sm_90");
            cubin.map(|cubin| cubin.bytes().to_vec())
        };
        let mut used = compiler.worker();
        bytes(&mut used, long.ptx()).unwrap();
        bytes(&mut used, "not PTX").unwrap_err();
        let fresh = bytes(&mut compiler.worker(), short.ptx()).unwrap();
        assert!(
            bytes(&mut used, short.ptx()).unwrap() == fresh,
            "{compiler}"
        );
    }
}

#[test]
fn an_error_has_the_first_bad_module_and_its_log() {
    let modules = [
        storing("good", "1"),
        storing("first_bad", "%undeclared"),
        storing("second_bad", "%other"),
    ];
    for compiler in compilers() {
        let phrases = ["first_bad", "%undeclared", "line 7", &compiler.to_string()];
        assert_says(compiler.compile_all(&modules), &phrases);
    }
}

#[test]
fn bad_architectures_and_texts_are_refused() {
    let module = storing("store", "1");
    for compiler in compilers() {
        let mut worker = compiler.worker();
        for arch in [
            "", "sm_1", "sm_09", "hopper", "sm_90 -G", "sm_90é", "sm_9000",
        ] {
            let result = worker.compile("store", module.ptx(), arch);
            assert_says(result, &["is not an architecture"]);
        }
        // One does not exist, and the other is older than the text's target.
        for arch in ["sm_91", "sm_75"] {
            assert_says(worker.compile("store", module.ptx(), arch), &[arch]);
        }
        for arch in ["90", "SM90a", "compute_90", " sm_80 "] {
            worker.compile("store", module.ptx(), arch).unwrap();
        }
        let cut = format!("{}\0{}", module.ptx(), module.ptx());
        assert_says(worker.compile("cut", &cut, "sm_90"), &["cut", "NUL"]);
        assert_says(worker.compile("empty", "", "sm_90"), &["empty"]);
    }
}

#[test]
fn only_ptxas_gets_a_tiled_kernel() {
    let spec: Spec = "precision: f16, tile: 128x256x64".parse().unwrap();
    let modules = [spec.modules().unwrap().remove(0), storing("store", "1")];
    assert!(modules[0].ptx().contains("setmaxnreg"));
    assert_eq!(whole_program_instruction("wgmma.fence"), Some("wgmma"));
    for compiler in compilers() {
        if compiler.backend() != Backend::Ptxas {
            let phrases = [modules[0].name(), "`setmaxnreg` needs ptxas"];
            assert_says(compiler.compile_all(&modules), &phrases);
        }
    }
    let automatic = Compiler::with(tool(Backend::NvJitLink));
    (automatic.tools.whole_program).get_or_init(|| Ok(tool(Backend::Ptxas)));
    let cubins = automatic.compile_all(&modules).unwrap();
    let backends: Vec<_> = cubins.iter().map(Cubin::backend).collect();
    assert_eq!(backends, [Backend::Ptxas, Backend::NvJitLink]);
    assert_eq!(cubins[0].log(), "");
}

#[test]
fn a_file_that_is_no_compiler_is_refused() {
    let problem = |backend: Backend, path: &str| backend.at(path.as_ref()).err().unwrap();
    assert!(problem(Backend::Ptxas, "/absent/ptxas").contains("/absent/ptxas does not run"));
    assert!(problem(Backend::Ptxas, "true").contains("true is not ptxas"));
    assert!(problem(Backend::NvJitLink, "/absent/lib.so").contains("No such file"));
    assert!(problem(Backend::NvJitLink, "libm.so.6").contains("lacks nvJitLinkVersion"));
    assert_says("nvcc".parse::<Backend>(), &["nvcc", "nvjitlink, ptxas"]);
}

#[test]
fn jobs_run_at_once_and_each_just_once() {
    let all_started = Barrier::new(4);
    let job = |(): &mut (), seen: &mut Vec<usize>, index| {
        if index < 4 {
            all_started.wait();
        }
        seen.push(index);
        Ok::<_, ()>(())
    };
    let shares = threads::share(100, 4, Default::default, job).unwrap();
    assert_eq!(shares.len(), 4);
    let mut seen = shares.concat();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..100));
}

#[test]
fn an_error_or_a_panic_ends_an_endless_run() {
    let failures = AtomicUsize::new(0);
    let job = |(): &mut (), (): &mut (), index| match index {
        // The lower index fails last.
        5 => {
            while failures.load(Relaxed) == 0 {
                std::thread::yield_now();
            }
            Err(index)
        }
        9 => {
            failures.fetch_add(1, Relaxed);
            Err(index)
        }
        _ => Ok(()),
    };
    assert_eq!(threads::share(usize::MAX, 3, Default::default, job), Err(5));

    let job = |(): &mut (), (): &mut (), index| {
        assert_ne!(index, 5);
        Ok::<_, ()>(())
    };
    std::panic::catch_unwind(|| threads::share(usize::MAX, 3, Default::default, job)).unwrap_err();
}

#[test]
#[ignore = "needs a GPU"]
#[allow(unsafe_code)]
fn every_backends_cubin_runs() {
    let device = Device::cuda(0).unwrap();
    let stream = device.stream().unwrap();
    for compiler in compilers() {
        let cubins = compiler.compile_all(&[storing("store", "77")]).unwrap();
        let out = stream.alloc_zeros::<u32>(1).unwrap();
        let mut address = out.device_ptr(stream).0;
        let parameters = &mut [(&raw mut address).cast()];
        // SAFETY: the cubin is whole, and its one parameter is the address of the word it writes.
        unsafe {
            let module = result::module::load_data(cubins[0].bytes().as_ptr().cast()).unwrap();
            let function = result::module::get_function(module, c"store".into()).unwrap();
            let one = (1, 1, 1);
            result::launch_kernel(function, one, one, 0, stream.cu_stream(), parameters).unwrap();
        }
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [77], "{compiler}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_device_with_any_compiler_gives_the_product() {
    let side = 256;
    let element = |index: usize| (index * index % 7) as f32 - 3.0;
    let values: Vec<_> = (0..side * side).map(element).map(f16::from_f32).collect();
    let dot = |index: usize| -> f32 {
        let (row, column) = (index / side * side, index % side * side);
        (0..side)
            .map(|k| element(row + k) * element(column + k))
            .sum()
    };
    let expected: Vec<_> = (0..side * side).map(dot).collect();
    let spec = "precision: f16 -> f32, tile: 128x256x64, reduction: two_phase(2)";
    for compiler in compilers() {
        let device = Device::cuda(0).unwrap().with_compiler(compiler.clone());
        let kernel = Kernel::load(&device, &spec.parse().unwrap()).unwrap();
        let a = Buffer::from_slice(&device, side, side, &values).unwrap();
        let poison = vec![f32::NAN; side * side];
        let mut out = Buffer::from_slice(&device, side, side, &poison).unwrap();
        let args = Args::new(a.view(), a.view().t(), out.view_mut());
        kernel.launch(&device, args).unwrap();
        assert!(out.to_vec().unwrap() == expected, "{compiler}");
    }
}
