//! The procedural macro behind `gemm_kernel!`. Use it through `gemm-runtime`.

mod arguments;
mod attributes;
mod conditions;
mod expand;
mod input;
mod source;

use gemm_dsl::{Builds, Plan, Violation};
use proc_macro2::TokenStream;
use syn::Error;

use input::{Declaration, Input};
use source::Source;

/// Takes `unsafe`, the path of `gemm-runtime`, a semicolon, and then the user's declarations.
#[proc_macro]
pub fn declare(tokens: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let expansion = match input::parse(tokens.into()) {
        Ok(input) => input
            .declarations
            .iter()
            .map(|it| kernel(&input, it))
            .collect(),
        Err(error) => error.into_compile_error(),
    };
    expansion.into()
}

fn kernel(input: &Input, declaration: &Declaration) -> TokenStream {
    if let Some(calls) = conditions::split(input, declaration) {
        return calls;
    }
    let source = match Source::new(declaration.body.clone(), declaration.name.span()) {
        Ok(source) => source,
        Err(errors) => return expand::stub(declaration, errors),
    };
    let builds = match source.text().parse::<Builds>() {
        Ok(builds) => builds,
        Err(error) => {
            let errors = error
                .diagnostics()
                .iter()
                .map(|diagnostic| source.error(diagnostic));
            return expand::stub(declaration, errors);
        }
    };
    match builds
        .plans
        .iter()
        .map(frame)
        .collect::<Result<Vec<_>, _>>()
    {
        Ok(frames) => expand::kernel(input, declaration, source.text(), &builds, &frames),
        Err(fault) => expand::stub(declaration, [Error::new(declaration.name.span(), fault)]),
    }
}

/// A build's modules, as the runtime's `Embedded` takes them.
fn frame(plan: &Plan) -> Result<Vec<u8>, Violation> {
    /// This shrinks PTX about ten times. Higher levels would slow `cargo check`.
    const LEVEL: i32 = 1;
    let texts = Vec::from_iter(plan.modules()?.into_iter().map(|module| module.ptx));
    let frame = zstd::bulk::compress(texts.join("\0").as_bytes(), LEVEL);
    Ok(frame.expect("any bytes can be compressed"))
}
