//! What a declaration adds to `cargo check`, in a new crate with default profiles, where the macro
//! runs unoptimised: `cargo bench --bench expansion`.

use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

const DECLARATIONS: usize = 10;
const ROUNDS: usize = 7;

fn main() -> io::Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR"));
    let user = Path::new(env!("CARGO_TARGET_TMPDIR")).join("expansion");
    fs::create_dir_all(user.join("src"))?;
    let runtime = workspace.join("crates/gemm-runtime");
    let manifest = format!(
        "[package]\nname = \"user\"\nedition = \"2024\"\n\n[workspace]\n\n\
         [dependencies]\ngemm-runtime = {{ path = {runtime:?} }}\n"
    );
    fs::write(user.join("Cargo.toml"), manifest)?;
    fs::copy(workspace.join("Cargo.lock"), user.join("Cargo.lock"))?;

    let empty = check_seconds(&user, "")?;
    println!("an empty crate: {empty:.3} s");
    for body in [
        "precision: bf16",
        "precision: f16 -> f32, tile: 128x256x64, cluster: 2x1x1",
    ] {
        let declare =
            |index| format!("gemm_runtime::gemm_kernel! {{ pub struct K{index} {{ {body} }} }}\n");
        let seconds = check_seconds(&user, &(0..DECLARATIONS).map(declare).collect::<String>())?;
        println!(
            "{body}: {:.3} s more a declaration",
            (seconds - empty) / DECLARATIONS as f64
        );
    }
    Ok(())
}

/// The median time to check the crate after an edit.
fn check_seconds(user: &Path, source: &str) -> io::Result<f64> {
    let mut seconds = Vec::new();
    for round in 0..ROUNDS {
        fs::write(
            user.join("src/lib.rs"),
            format!("{source}pub const EDIT: usize = {round};\n"),
        )?;
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["check", "--quiet", "--target-dir", "target"])
            .current_dir(user);
        let start = Instant::now();
        if !cargo.status()?.success() {
            return Err(io::Error::other("cargo check failed"));
        }
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[ROUNDS / 2])
}
