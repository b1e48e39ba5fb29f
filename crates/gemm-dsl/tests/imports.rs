//! Imports point one way: each module of the compiler uses only those before it.

use std::fs;
use std::path::{Path, PathBuf};

/// `text` has only the wording that messages share. `quantise` and `route` are small compilers of their
/// own, with a plan, kernels and launches, which borrow from the others and lend them nothing.
const ORDER: [&str; 13] = [
    "text",
    "target",
    "format",
    "expr",
    "spec",
    "ptx",
    "plan",
    "heuristics",
    "codegen",
    "launch",
    "explain",
    "quantise",
    "route",
];

/// The names from the crate's root to a module or an item.
type Names<'a> = Vec<&'a str>;

#[test]
fn each_module_imports_only_from_those_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let codegen = tokens(&fs::read_to_string(root.join("codegen/mod.rs")).unwrap());
    let mut faults = Vec::new();
    for file in files(&root) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module = name.iter().map(|part| part.to_str().unwrap());
        let module: Names = module.filter(|&part| part != "mod").collect();
        if module != ["lib"] {
            let source = fs::read_to_string(&file).unwrap();
            let found = faults_of(&module, &source, &codegen);
            faults.extend(found.iter().map(|it| format!("{}: {it}", file.display())));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn no_way_of_writing_an_import_hides_it() {
    let codegen = tokens("pub use kernels::{wide::emit, Kernel};");
    let count = |module: &[&str], source| faults_of(module, source, &codegen).len();
    let (plan, part) = (["plan", "stages"], ["codegen", "mainloop"]);
    for source in [
        "use crate::launch::Job;",
        "use crate::{spec::{Key, Spec}, launch::{self as later}};",
        "use super::super::launch::Job;",
        "fn f() { crate::launch::f() }",
        "use crate::Spec;",
        "use crate::*;",
    ] {
        assert_eq!(count(&plan, source), 1, "{source}");
    }
    assert_eq!(count(&part, "use super::kernels::wide;"), 1);
    assert_eq!(count(&part, "use crate::codegen::{Kernel, emit};"), 2);
    let harmless = "use crate::spec::Spec; // crate::launch\nmod tests {\n    use super::*;\n}";
    assert_eq!(count(&["plan"], harmless), 0);
}

/// What a module's source imports and may not. `codegen` has the tokens of `codegen/mod.rs`.
fn faults_of(module: &[&str], source: &str, codegen: &[String]) -> Vec<String> {
    let rank = |name: &str| ORDER.iter().position(|&it| it == name);
    let Some(own) = rank(module[0]) else {
        return vec![format!("give `{}` a place in `ORDER`", module[0])];
    };
    let is_part = matches!(module, ["codegen", folder, ..] if *folder != "kernels");
    let from_kernels = paths(codegen, &["kernels"]);
    let is_of_kernels =
        |name: &str| name == "kernels" || from_kernels.iter().any(|it| it.ends_with(&[name]));

    // Unit tests end a file, in a module one deeper.
    let (code, tests) = source.split_once("\nmod tests {").unwrap_or((source, ""));
    let mut faults = Vec::new();
    for (text, within) in [(code, module), (tests, &[module, &["tests"]].concat())] {
        let tokens = tokens(text);
        for path in paths(&tokens, &["crate", "super"]) {
            let path = resolve(within, &path);
            let fault = match (rank(path[0]), &path[..]) {
                (None, _) => "comes through lib.rs: import it from the module that owns it",
                (Some(other), _) if other > own => "is of a later module",
                (_, ["codegen", name, ..]) if is_part && is_of_kernels(name) => {
                    "is of the kernels, which compose the parts"
                }
                _ => continue,
            };
            faults.push(format!("`{}` {fault}", path.join("::")));
        }
    }
    faults
}

fn resolve<'a>(module: &[&'a str], path: &[&'a str]) -> Names<'a> {
    match path {
        ["crate", rest @ ..] => rest.to_vec(),
        ["super", rest @ ..] => resolve(&module[..module.len() - 1], rest),
        _ => [module, path].concat(),
    }
}

/// Every path that starts with one of `roots`, with its braces expanded.
fn paths<'a>(tokens: &'a [String], roots: &[&str]) -> Vec<Names<'a>> {
    let (mut rest, mut found) = (tokens, Vec::new());
    while let [first, second, ..] = rest {
        match roots.contains(&first.as_str()) && second == "::" {
            true => rest = expand(rest, &[], &mut found),
            false => rest = &rest[1..],
        }
    }
    found
}

/// Reads one tree of paths, as `use` takes it, and gives the tokens after it.
fn expand<'a>(
    tokens: &'a [String],
    prefix: &[&'a str],
    found: &mut Vec<Names<'a>>,
) -> &'a [String] {
    let (first, mut rest) = (tokens[0].as_str(), &tokens[1..]);
    if first == "{" {
        while rest[0] != "}" {
            rest = expand(rest, prefix, found);
            // This passes over any `as name`, and the comma.
            let end = rest.iter().position(|it| it == "," || it == "}").unwrap();
            rest = &rest[end + usize::from(rest[end] == ",")..];
        }
        return &rest[1..];
    }
    let path = [prefix, &[first]].concat();
    if rest.first().is_some_and(|next| next == "::") {
        return expand(&rest[1..], &path, found);
    }
    found.push(path);
    rest
}

/// The words, the `::`s and the other single characters of a source, without its comments.
fn tokens(source: &str) -> Vec<String> {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let mut tokens = Vec::new();
    for line in source.lines() {
        let mut rest = line.split("//").next().unwrap().trim();
        while let Some(first) = rest.chars().next() {
            let length = match first {
                _ if is_letter(first) => rest.find(|it| !is_letter(it)).unwrap_or(rest.len()),
                _ if rest.starts_with("::") => 2,
                _ => first.len_utf8(),
            };
            tokens.push(rest[..length].to_owned());
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        entries.flat_map(|it| files(&it.unwrap().path())).collect()
    } else {
        Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.to_owned()))
    }
}
