//! What the attributes on a declaration mean for the items that it expands to.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token};

/// An attribute, and the predicates of the `cfg_attr`s that it stood in.
struct Conditional {
    predicates: Vec<TokenStream>,
    meta: Meta,
}

impl Conditional {
    fn is(&self, name: &str) -> bool {
        self.meta.path().is_ident(name)
    }

    fn derives(&self, name: &str) -> bool {
        let names = |tokens: TokenStream| tokens.into_iter().any(|it| it.to_string() == name);
        self.is("derive") && (self.meta.require_list()).is_ok_and(|it| names(it.tokens.clone()))
    }

    /// An attribute that applies when this one does.
    fn guard(&self, meta: impl quote::ToTokens) -> TokenStream {
        let predicates = &self.predicates;
        quote!(#[cfg_attr(all(#(#predicates),*), #meta)])
    }
}

pub struct Attributes(Vec<Conditional>);

impl Attributes {
    pub fn new(attributes: &[Attribute]) -> Self {
        let mut all = Self(Vec::new());
        for attribute in attributes {
            all.add(Vec::new(), attribute.meta.clone());
        }
        all
    }

    fn add(&mut self, mut predicates: Vec<TokenStream>, meta: Meta) {
        let list = match meta {
            Meta::List(list) if list.path.is_ident("cfg_attr") => list,
            meta => return self.0.push(Conditional { predicates, meta }),
        };
        let mut tokens = list.tokens.into_iter();
        let is_comma =
            |token: &TokenTree| matches!(token, TokenTree::Punct(it) if it.as_char() == ',');
        predicates.push(tokens.by_ref().take_while(|it| !is_comma(it)).collect());
        // rustc reports a malformed list where it stands on the struct.
        let metas = Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens.collect());
        for meta in metas.unwrap_or_default() {
            self.add(predicates.clone(), meta);
        }
    }

    /// Those that decide whether the struct exists.
    pub fn cfgs(&self) -> TokenStream {
        let cfgs = self.0.iter().filter(|it| it.is("cfg"));
        cfgs.map(|it| it.guard(&it.meta)).collect()
    }

    /// Those for the struct's other items: whether they exist, and what they may do.
    pub fn shared(&self) -> TokenStream {
        let allowance = |it: &Conditional| match it.is("deprecated") {
            true => Some(it.guard(quote!(allow(deprecated)))),
            false => it.is("allow").then(|| it.guard(&it.meta)),
        };
        let allowances = self.0.iter().filter_map(allowance);
        [self.cfgs()].into_iter().chain(allowances).collect()
    }

    /// `Clone` and `Debug`, wherever the user has not derived them.
    pub fn missing_derives(&self) -> TokenStream {
        let derive = |(name, path): (&str, TokenStream)| {
            let stated = self.0.iter().filter(|it| it.derives(name));
            let conditions = stated.map(|Conditional { predicates, .. }| quote!(#(#predicates),*));
            quote!(#[cfg_attr(not(any(#(all(#conditions)),*)), ::core::prelude::v1::derive(#path))])
        };
        let traits = [
            ("Clone", quote!(::core::clone::Clone)),
            ("Debug", quote!(::core::fmt::Debug)),
        ];
        traits.into_iter().map(derive).collect()
    }
}
