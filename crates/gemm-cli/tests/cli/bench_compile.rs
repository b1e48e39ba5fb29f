use std::path::Path;

use serde_json::Value;

use crate::Sandbox;

/// `gemm bench-compile` with these words. Modules are small unless the words say otherwise.
fn words(text: &str) -> Vec<&str> {
    let mut words = vec!["bench-compile"];
    words.extend(text.split_whitespace());
    for (flag, small) in [("--modules", "3"), ("--kernels", "2"), ("--sites", "2")] {
        if !words.contains(&flag) {
            words.extend([flag, small]);
        }
    }
    words
}

/// Offers what `scripts/test` fetched to the command's own search.
fn sandbox() -> Sandbox {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools");
    let mut sandbox = Sandbox::new();
    for (variable, file) in [("PTXAS", "ptxas"), ("NVJITLINK", "libnvJitLink.so")] {
        if std::env::var_os(variable).is_none() && tools.join(file).exists() {
            sandbox.set(variable, tools.join(file));
        }
    }
    sandbox
}

fn report(sandbox: &Sandbox, text: &str) -> Value {
    serde_json::from_str(&sandbox.succeeds(&words(&format!("{text} --json")))).unwrap()
}

fn dump(sandbox: &Sandbox, text: &str) -> String {
    sandbox.succeeds(&words(&format!("{text} --modules 2 --dump module.ptx")));
    String::from_utf8(sandbox.read("module.ptx")).unwrap()
}

#[test]
fn the_table_has_the_compiler_and_every_rate() {
    let table = sandbox().succeeds(&words("--threads 2"));
    for phrase in [
        "compiler: nvJitLink 1",
        "programs: 12 (3 modules x 2 kernels x 2 sites)",
        "threads:  2",
        "modules/s   programs/s   µs a program",
        "in all",
        "per thread",
        "% of the compile time",
    ] {
        assert!(table.contains(phrase), "no {phrase:?} in: {table}");
    }
}

#[test]
fn the_figures_agree_with_each_other() {
    let sandbox = sandbox();
    for backend in ["nvjitlink", "ptxas"] {
        let report = report(&sandbox, &format!("--compiler {backend} --threads 8"));
        assert_eq!(report["backend"], backend);
        assert_eq!(report["threads"], 3, "one for each module");
        let at = |key: &str| report.pointer(key).unwrap().as_f64().unwrap();
        let overhead = at("/step_us/stubs") + at("/step_us/injection");
        for (found, expected) in [
            (at("/modules_per_s") * at("/seconds"), 3.0),
            (at("/programs_per_s") * at("/seconds"), 12.0),
            (at("/us_per_program") * at("/programs_per_s"), 1e6),
            (at("/per_thread/modules_per_s") * 3.0, at("/modules_per_s")),
            (at("/overhead") * at("/step_us/compilation"), overhead),
        ] {
            assert!((found / expected - 1.0).abs() < 1e-9, "{report}");
        }
    }
}

#[test]
fn modules_depend_on_the_seed_and_not_on_the_threads() {
    let sandbox = sandbox();
    let sizes = |text| {
        let report = report(&sandbox, text);
        ["ptx_bytes", "cubin_bytes"].map(|key| report[key].as_u64().unwrap())
    };
    assert_eq!(sizes("--threads 1"), sizes("--threads 3"));
    let first = dump(&sandbox, "--seed 1");
    assert_eq!(first, dump(&sandbox, "--seed 1 --threads 1"));
    assert_ne!(first, dump(&sandbox, "--seed 2"));
    let second = dump(&sandbox, "--seed 1 --dump-module 1");
    assert_ne!(first, second);
    let timed = sizes("--seed 1 --modules 2 --threads 1")[0];
    assert_eq!(timed, (first.len() + second.len()) as u64);
}

#[test]
fn the_flags_shape_the_module() {
    let sandbox = sandbox();
    let ptx = dump(
        &sandbox,
        "--kernels 3 --sites 2 --inputs 5 --outputs 4 --input-type U32 --ptx-arch 80 \
         --cubin-arch sm_89 --dump module.cubin",
    );
    let count = |text| ptx.matches(text).count();
    assert_eq!(count(".entry"), 3);
    assert_eq!(count("ld.global.u32"), 3 * 5);
    assert_eq!(count("st.global.f32"), 3 * 2 * 4);
    assert_eq!(count(".target sm_80\n"), 1);
    assert_eq!(count("PTX_INJECT"), 0);
    assert!(count("cvt.rn.f32.u32") > 0);
    assert!(sandbox.read("module.cubin").starts_with(b"\x7fELF"));

    let length = |text| dump(&sandbox, text).len();
    let empty = length("--instructions 0");
    assert_eq!(length("--execution-limit 0"), empty);
    assert!(length("--instructions 8 --inputs 0") < length("--instructions 64"));
}

#[test]
fn bad_values_are_refused_and_leave_a_dump_as_it_was() {
    let sandbox = sandbox();
    sandbox.write("kept.ptx", "kept");
    for (text, phrases) in [
        ("--modules 0", &["--modules", "0 is not in 1.."][..]),
        ("--threads -1", &["--threads"]),
        ("--outputs 0", &["--outputs"]),
        ("--instructions 4097", &["--instructions", "4096"]),
        ("--input-type f64", &["f32, u32"]),
        ("--kernels 60000 --sites 60000", &["limit", "--kernels"]),
        ("--cubin-arch sm_1", &["--cubin-arch", "such as sm_80"]),
        ("--cubin-arch sm_91", &["did not compile", "sm_91"]),
        ("--ptx-arch sm_90 --cubin-arch sm_80", &["is newer than"]),
        ("--ptx-arch sm_75", &["sm_80 or later", "sm_75"]),
        ("--compiler nvcc", &["nvjitlink, ptxas and driver"]),
        ("--compiler driver", &["driver: no GPU"]),
        ("--dump-module 3", &["the last module is number 2"]),
        ("--dump absent/a.cubin", &["cannot write absent/a.cubin"]),
    ] {
        sandbox.fails(&words(&format!("{text} --dump kept.ptx")), phrases);
        assert_eq!(sandbox.read("kept.ptx"), b"kept");
    }
}

#[test]
fn a_variable_that_names_no_compiler_is_an_error() {
    let mut sandbox = sandbox();
    sandbox.set("NVJITLINK", "/absent/library");
    sandbox.fails(&words(""), &["NVJITLINK is", "/absent/library"]);
    sandbox.set("PTXAS", "/absent/program");
    sandbox.fails(&words("--compiler ptxas"), &["PTXAS is", "does not run"]);
}
