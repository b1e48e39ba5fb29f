//! A model's files, from a folder or the hub.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ureq::tls::{RootCerts, TlsConfig};

const NAMES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// The paths of `NAMES`. What comes from the hub is kept in the user's cache folder.
pub fn find(model: &str) -> Result<[PathBuf; 3]> {
    if Path::new(model).is_dir() {
        return Ok(NAMES.map(|name| Path::new(model).join(name)));
    }
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(
        model
            .split_once('/')
            .is_some_and(|(owner, name)| is_name(owner) && is_name(name)),
        "{model} is not a folder, a .gguf file or a name on the hub, such as HuggingFaceTB/SmolLM2-135M-Instruct"
    );
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = cache
        .context("there is no home folder")?
        .join("gemm-candle")
        .join(model);
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    for name in NAMES.into_iter().filter(|name| !folder.join(name).exists()) {
        let url = format!("{hub}/{model}/resolve/main/{name}");
        eprintln!("downloading {url} to {}", folder.display());
        download(&url, &folder, name)
            .with_context(|| format!("{model} is not a folder, and {url} did not download"))?;
    }
    Ok(NAMES.map(|name| folder.join(name)))
}

fn download(url: &str, folder: &Path, name: &str) -> Result<()> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let agent = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .build()
        .new_agent();
    let mut body = agent.get(url).call()?.into_body().into_reader();
    fs::create_dir_all(folder)?;
    // A download that was cut short must not pass for the file.
    let partial = folder.join(format!("{name}.{}.partial", std::process::id()));
    std::io::copy(&mut body, &mut File::create(&partial)?)?;
    Ok(fs::rename(partial, folder.join(name))?)
}
