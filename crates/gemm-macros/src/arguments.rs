//! The fields of a declaration's arguments, and how they reach the runtime.

use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{DType, Major, Spec};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

pub struct Arguments {
    pub fields: TokenStream,
    /// The values of `args` in the order of the signature, for a launch that consumes it.
    pub values: TokenStream,
    /// The same for a method that borrows `args`, with each output as a `View`.
    pub borrowed: TokenStream,
}

impl Arguments {
    pub fn new(runtime: &TokenStream, spec: &Spec) -> Self {
        let (mut fields, mut values, mut borrowed) = (Vec::new(), Vec::new(), Vec::new());
        let value = |variant: &TokenStream, field| {
            let value =
                quote!(#runtime::__private::Value::#variant(::core::convert::From::from(#field)));
            quote!(::core::option::Option::Some(#value))
        };
        for arg in spec.signature().iter() {
            // Raw, since the name may be a keyword.
            let name = Ident::new_raw(&arg.name, Span::call_site());
            let (doc, (variant, rust_type)) = (arg.to_string(), field_type(runtime, arg));
            fields.push(quote!(#[doc = #doc] pub #name: #rust_type));
            values.push(value(&variant, quote!(args.#name)));
            borrowed.push(match arg.is_output() {
                true if arg.role == Role::ScaleOut => value(
                    &quote!(Strided),
                    quote!(#runtime::ScalesMut::as_scales(&args.#name)),
                ),
                true => value(
                    &quote!(Read),
                    quote!(#runtime::ViewMut::as_view(&args.#name)),
                ),
                false => value(&variant, quote!(args.#name)),
            });
        }
        Self {
            fields: quote!(#(#fields),*),
            values: quote!(&mut [#(#values),*]),
            borrowed: quote!(&mut [#(#borrowed),*]),
        }
    }
}

/// The variant of the runtime's `Value` that holds an argument, and the type of its field.
fn field_type(runtime: &TokenStream, arg: &Arg) -> (TokenStream, TokenStream) {
    let element = element_type(runtime, arg.dtype);
    let layout = match arg.storage {
        Storage::Matrix(Major::Col) => quote!(#runtime::ColMajor),
        _ => quote!(#runtime::RowMajor),
    };
    match arg.role {
        _ if arg.storage == Storage::ByValue => (quote!(Scalar), element),
        _ if arg.storage == Storage::Packed => (quote!(Read), quote!(#runtime::PackedView<'a>)),
        Role::ScaleOut => (
            quote!(WriteStrided),
            quote!(#runtime::ScalesMut<'a, #element>),
        ),
        _ if arg.is_output() => (
            quote!(Write),
            quote!(#runtime::ViewMut<'a, #element, #layout>),
        ),
        Role::Scale(_) | Role::GlobalScale(_) => {
            (quote!(Strided), quote!(#runtime::Scales<'a, #element>))
        }
        Role::GroupEnds => (quote!(Groups), quote!(#runtime::GroupEnds<'a>)),
        _ => (quote!(Read), quote!(#runtime::View<'a, #element, #layout>)),
    }
}

fn element_type(runtime: &TokenStream, dtype: DType) -> TokenStream {
    match dtype {
        DType::F16 => quote!(#runtime::f16),
        DType::Bf16 => quote!(#runtime::bf16),
        DType::F32 | DType::Tf32 | DType::F16x3 => quote!(::core::primitive::f32),
        DType::F64 => quote!(::core::primitive::f64),
        DType::E4m3 => quote!(#runtime::F8E4M3),
        DType::E5m2 => quote!(#runtime::F8E5M2),
        DType::E2m1 => quote!(#runtime::E2M1x2),
        DType::E8m0 => quote!(#runtime::E8M0),
        DType::I32 => quote!(::core::primitive::i32),
        DType::I8 => quote!(::core::primitive::i8),
        _ => quote!(::core::primitive::u8),
    }
}
