//! Attributes among a declaration's keys.
//!
//! Only rustc can evaluate a `#[cfg]`. So a declaration that has one expands to two calls of the
//! macro, of which rustc keeps one: with `#[cfg(true)]` in its place, or with `#[cfg(false)]`.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::{Error, Meta, Result};

use crate::input::{Declaration, Input};

pub enum KeyAttribute {
    /// A doc comment, which is only a comment here.
    Doc,
    /// `#[cfg(true)]` or `#[cfg(false)]`.
    Decided(bool),
    /// Any other `#[cfg]`, with its predicate.
    Undecided(TokenStream),
}

impl KeyAttribute {
    /// From the brackets that follow a `#`.
    pub fn read(brackets: &Group) -> Result<Self> {
        match syn::parse2(brackets.stream()) {
            Ok(meta) if Meta::path(&meta).is_ident("doc") => Ok(Self::Doc),
            Ok(Meta::List(list)) if list.path.is_ident("cfg") => {
                let decided = syn::parse2::<syn::LitBool>(list.tokens.clone());
                Ok(decided.map_or(Self::Undecided(list.tokens), |it| Self::Decided(it.value)))
            }
            _ => Err(Error::new(
                brackets.span(),
                "the only attribute that a key takes is `#[cfg(…)]`\n\
                 help: put any other before `struct`",
            )),
        }
    }
}

/// The error for a `#[cfg]` that does not stand before a key.
pub fn misplaced(span: Span) -> Error {
    Error::new(
        span,
        "`#[cfg]` applies only to a whole `key: value`\n\
         help: write the key once for each case, with a `#[cfg]` before each",
    )
}

/// The two calls that decide the first undecided `#[cfg]` on a key, if there is one.
pub fn split(input: &Input, declaration: &Declaration) -> Option<TokenStream> {
    let Declaration {
        attributes,
        visibility,
        name,
        body,
    } = declaration;
    let Input {
        promise, runtime, ..
    } = input;
    let tokens = Vec::from_iter(body.clone());
    let (at, span, predicate) =
        tokens
            .windows(2)
            .enumerate()
            .find_map(|(at, pair)| match pair {
                [TokenTree::Punct(mark), TokenTree::Group(brackets)] if mark.as_char() == '#' => {
                    match KeyAttribute::read(brackets) {
                        Ok(KeyAttribute::Undecided(predicate)) => {
                            Some((at + 1, brackets.span(), predicate))
                        }
                        _ => None,
                    }
                }
                _ => None,
            })?;
    let [holds, fails] = [true, false].map(|value| {
        let mut brackets = Group::new(Delimiter::Bracket, quote_spanned!(span=> cfg(#value)));
        brackets.set_span(span);
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        quote! {
            #runtime::__private::declare! {
                #promise #runtime;
                #(#attributes)* #visibility struct #name { #(#before)* #brackets #(#after)* }
            }
        }
    });
    Some(quote!(#[cfg(#predicate)] #holds #[cfg(not(#predicate))] #fails))
}
