//! What doctests cannot check of the manual.

use std::fs;
use std::path::{Path, PathBuf};

use gemm_runtime::Spec;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// What a folder holds, by paths from the root.
fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    entries.map(move |entry| Path::new(folder).join(entry.unwrap().file_name()))
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = entries("docs").chain(["README.md".into()]);
    paths
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| (path.clone(), read(path)))
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    let rests = text.split(open).skip(1);
    rests.filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// As GitHub makes them of headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        let is_dropped = |it: char| !it.is_alphanumeric() && !"-_".contains(it);
        words.replace(' ', "-").replace(is_dropped, "")
    };
    let prose = prose(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let crates = entries("crates").chain([PathBuf::new()]);
    let libraries: String = crates
        .filter_map(|folder| fs::read_to_string(root().join(folder).join("src/lib.rs")).ok())
        .collect();
    for (path, _) in pages().filter(|(_, page)| page.contains("```rust")) {
        let name = path.file_name().unwrap().display();
        assert!(
            libraries.contains(&format!("/{name}\")")),
            "no lib.rs includes {name}"
        );
    }
}

/// Those of commands, and those in a sentence or a table, where a closure may stand alone.
fn declarations(page: &str) -> Vec<String> {
    let quoted = between(page, "'precision:", '\'').map(|rest| format!("precision:{rest}"));
    let prose = prose(page).replace(r"\|", "|");
    let spans = prose.split('`').skip(1).step_by(2);
    let inline = spans.filter_map(|span| match span.trim_start_matches("epilogue: ") {
        whole if whole.starts_with("precision: ") => Some(whole.to_owned()),
        closure if closure.starts_with('|') && closure.contains("| ") => {
            Some(format!("precision: bf16, epilogue: {closure}"))
        }
        _ => None,
    });
    quoted.chain(inline).collect()
}

#[test]
fn every_declaration_parses() {
    let mut count = 0;
    for (path, page) in pages() {
        for text in declarations(&page) {
            let spec = text.parse::<Spec>();
            spec.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            count += 1;
        }
    }
    assert!(count > 30, "only {count} were found");
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in between(&prose(&page), "](", ')').filter(|it| !it.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let has_anchor = || anchors(&read(&target)).iter().any(|it| it == anchor);
            if !(root().join(&target).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_and_example_is_listed() {
    let (readme, examples) = (read("README.md"), read("docs/examples.md"));
    for (path, _) in pages().filter(|(path, _)| path.starts_with("docs")) {
        let name = path.file_name().unwrap().display();
        assert!(
            readme.contains(&format!("(docs/{name})")),
            "the README lacks {name}"
        );
    }
    for path in entries("examples") {
        let name = path.file_name().unwrap().display();
        assert!(
            examples.contains(&format!("/examples/{name}")),
            "docs/examples.md lacks {name}"
        );
    }
}
