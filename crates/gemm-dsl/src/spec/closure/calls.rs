//! Calls of functions, in any of their three forms.

use super::reader::{Located, Read, Reader, Term};
use crate::expr::{Fold, Operation, OutputKind};
use crate::spec::Diagnostic;
use crate::spec::names::{FOLDS, FUNCTIONS, OUTPUT_KINDS};
use crate::spec::phrase::Phrase;
use crate::text::{choices, excerpt, typo_of};

impl<'a> Reader<'a> {
    /// Reads the arguments, from their opening bracket.
    pub fn call(&mut self, name: Phrase, receiver: Option<Located<'a>>) -> Read<Term> {
        let mut arguments = Vec::from_iter(receiver);
        arguments.extend(self.list(["(", ")"])?);
        if let Some(fold) = name.name().and_then(|name| FOLDS.find(&name)) {
            return self.fold(fold, name, &arguments);
        }
        let function = match FUNCTIONS.parse(name) {
            Ok(function) => function,
            Err(_) if name.name().is_some_and(|name| name == "injected") => {
                let help = "write it alone, as in `|acc| injected(4)`";
                return Err(self.stop(name.error("`injected` must be the whole body", help)));
            }
            Err(error) => return self.note(unknown_function(error, name)),
        };
        // It reads as "out, scaled by beta", but would let a NaN in the old output through.
        if function == Operation::Scaled
            && let Some(Located { at, .. }) = receiver
            && matches!(at.tokens, [only] if only.text == "out")
        {
            let message = "`scaled` takes the factor first, and here that would be `out`";
            return self.note(name.error(message, "write `scaled(beta, out)`"));
        }
        if arguments.len() == function.arity() {
            return self.apply(function, &arguments);
        }
        let skipped = usize::from(receiver.is_some());
        let (wanted, got) = (function.arity() - skipped, arguments.len() - skipped);
        let usage = &function.operand_names()[skipped..];
        let (method, plural) = (
            ["", "the method "][skipped],
            if wanted == 1 { "" } else { "s" },
        );
        let message = format!(
            "{method}{} takes {wanted} argument{plural}, and has {got}",
            name.quoted()
        );
        let help = format!(
            "write `{}({})`",
            excerpt(name.tokens[0].text),
            usage.join(", ")
        );
        self.note(name.error(message, help))
    }
}

/// Adds the help for a name that is that of a reduction, or is nearly that of a fold. A list of the
/// functions gains the folds.
fn unknown_function(error: Diagnostic, name: Phrase) -> Diagnostic {
    let name = name.name().unwrap_or_default();
    let folds = [Fold::Sum, Fold::Max].map(|it| (FOLDS.name(it), FOLDS.name(it)));
    let help = match (OUTPUT_KINDS.find(&name), typo_of(&name, folds.into_iter())) {
        (Some(kind @ OutputKind::Reduced(_)), _) => format!(
            "add the parameter `total: &mut {}`, assign it with `*total = x;`, and read it in the next launch",
            OUTPUT_KINDS.name(kind)
        ),
        (_, Some(near)) => format!("did you mean `{near}`?"),
        _ if error.help.starts_with("use") => {
            format!(
                "{}; or across columns, {}",
                error.help,
                choices(folds.map(|it| it.0))
            )
        }
        _ => return error,
    };
    Diagnostic { help, ..error }
}
