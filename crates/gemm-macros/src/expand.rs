//! The builds and their PTX -> items.

use gemm_dsl::expr::Body;
use gemm_dsl::{Builds, Spec};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};
use syn::Error;

use crate::arguments::Arguments;
use crate::attributes::Attributes;
use crate::input::{Declaration, Input};

fn args_name(name: &Ident) -> Ident {
    format_ident!("{name}Args", span = name.span())
}

/// The struct, its arguments and their methods. `frames` has the compressed PTX of each build.
pub fn kernel(
    input: &Input,
    declaration: &Declaration,
    text: &str,
    builds: &Builds,
    frames: &[Vec<u8>],
) -> TokenStream {
    let Declaration {
        attributes,
        visibility,
        name,
        ..
    } = declaration;
    let Input {
        promise, runtime, ..
    } = input;
    let (args, stated) = (args_name(name), Attributes::new(attributes));
    let (conditions, derives) = (stated.shared(), stated.missing_derives());
    let arguments = Arguments::new(runtime, &builds.spec);
    let fields = &arguments.fields;
    let plan_doc = format!("\n\n# Plan\n\n```text\n{}```", builds.explain(None));
    let args_doc = format!("The arguments of [`{name}::launch`].");

    let frames = frames.iter().map(|frame| Literal::byte_string(frame));
    // SAFETY: the frames were generated from this very text.
    let embedded = quote!(#promise { #runtime::__private::Embedded::new(#text, &[#(#frames),*]) });
    let trait_items = trait_items(runtime, &args, &arguments);
    let (loaders, methods) = (loaders(runtime, &builds.spec), methods(runtime, &args));

    let pack = builds.spec.layout.is_packed.then(|| pack(runtime));

    quote! {
        #(#attributes)*
        #[doc = #plan_doc]
        #derives
        #visibility struct #name(#runtime::Kernel);

        #conditions
        #[doc = #args_doc]
        #[::core::prelude::v1::derive(::core::fmt::Debug)]
        #visibility struct #args<'a> {
            #fields
        }

        #conditions
        const _: () = {
            // A parameter cannot share its name with a constant, a static or a unit struct in scope,
            // whatever its span. It can with a function, so these hide any that the user has.
            fn args() {}
            fn device() {}
            fn max_m() {}
            fn programs() {}
            fn workspace() {}

            static EMBEDDED: #runtime::__private::Embedded = #embedded;

            impl #runtime::GemmKernel for #name {
                #trait_items
            }

            impl #name {
                #loaders
                #pack
                #methods
            }
        };
    }
}

/// Calls are by path here and below, since a method of the user's traits could take their place.
fn trait_items(runtime: &TokenStream, args: &Ident, arguments: &Arguments) -> TokenStream {
    let Arguments {
        values, borrowed, ..
    } = arguments;
    let private = quote!(#runtime::__private);
    let loaders = [
        (quote!(load_with_programs), quote!(Now)),
        (quote!(load_lazy_with_programs), quote!(Lazy)),
    ];
    let loaders = loaders.map(|(method, timing)| {
        let kernel = quote!(#private::Embedded::load(&EMBEDDED, device, programs, #private::Timing::#timing));
        quote! {
            fn #method(
                device: &#runtime::Device,
                programs: &[#runtime::inject::Program],
            ) -> #runtime::Result<Self> {
                #runtime::Result::map(#kernel, Self)
            }
        }
    });
    quote! {
        type Args<'a> = #args<'a>;

        fn spec() -> &'static #runtime::Spec {
            #private::Embedded::spec(&EMBEDDED)
        }

        fn modules() -> &'static [#runtime::Module] {
            #private::Embedded::modules(&EMBEDDED)
        }

        #(#loaders)*

        fn launch(&self, device: &#runtime::Device, args: #args<'_>) -> #runtime::Result<()> {
            #private::launch(&self.0, device, #values)
        }

        fn launch_with_workspace(
            &self,
            device: &#runtime::Device,
            args: #args<'_>,
            workspace: &mut impl #runtime::MemoryMut<::core::primitive::u8>,
        ) -> #runtime::Result<()> {
            #private::launch_with_workspace(&self.0, device, #values, workspace)
        }

        fn workspace_bytes(&self, args: &#args<'_>) -> #runtime::Result<::core::primitive::usize> {
            #private::workspace_bytes(&self.0, #borrowed)
        }

        fn max_workspace_bytes(
            &self,
            args: &#args<'_>,
            max_m: ::core::primitive::usize,
        ) -> #runtime::Result<::core::primitive::usize> {
            #private::max_workspace_bytes(&self.0, #borrowed, max_m)
        }

        fn kernel(&self) -> &#runtime::Kernel {
            &self.0
        }
    }
}

/// The struct's own methods that make a kernel. With an injected epilogue, they take its programs.
fn loaders(runtime: &TokenStream, spec: &Spec) -> TokenStream {
    let (mut parameter, mut programs, mut rest) = (quote!(), quote!(&[]), quote!());
    let mut doc = "Compiles the newest build that the device can run.".to_owned();
    if let Some(Body::Injected(sites)) = spec.epilogue.as_ref().map(|it| &it.body) {
        doc += &format!(" Batch i runs `programs[i % {sites}]`.");
        (parameter, programs) = (
            quote!(programs: &[#runtime::inject::Program]),
            quote!(programs),
        );
        rest = quote! {
            /// A kernel like this one, with other programs. Only the modules that have sites are
            /// compiled again: lazily, if this kernel's were.
            pub fn with_programs(&self, device: &#runtime::Device, #parameter) -> #runtime::Result<Self> {
                #runtime::Result::map(#runtime::Kernel::with_programs(&self.0, device, programs), Self)
            }
        };
    }
    quote! {
        #[doc = #doc]
        pub fn load(device: &#runtime::Device, #parameter) -> #runtime::Result<Self> {
            #runtime::GemmKernel::load_with_programs(device, #programs)
        }

        /// As `load`, but compiles each module at the first launch that needs it.
        pub fn load_lazy(device: &#runtime::Device, #parameter) -> #runtime::Result<Self> {
            #runtime::GemmKernel::load_lazy_with_programs(device, #programs)
        }

        #rest
    }
}

fn pack(runtime: &TokenStream) -> TokenStream {
    quote! {
        /// Packs weights to be `b`, and waits until they are complete.
        pub fn pack(
            &self,
            device: &#runtime::Device,
            args: #runtime::PackArgs<'_>,
        ) -> #runtime::Result<#runtime::Packed> {
            #runtime::Kernel::pack(&self.0, device, args)
        }
    }
}

/// The rest of the trait as the struct's own methods, which need no import.
fn methods(runtime: &TokenStream, args: &Ident) -> TokenStream {
    let this = quote!(<Self as #runtime::GemmKernel>);
    quote! {
        /// The declaration.
        pub fn spec() -> &'static #runtime::Spec {
            #this::spec()
        }

        /// The name, target and PTX of each module of each build, the newest build first.
        pub fn modules() -> &'static [#runtime::Module] {
            #this::modules()
        }

        /// Every module's PTX, each under a heading.
        pub fn ptx() -> #runtime::__private::String {
            #this::ptx()
        }

        /// A line for each module, with its tile, cluster, stages, shared memory and a hash of its PTX.
        pub fn summary() -> #runtime::__private::String {
            #this::summary()
        }

        /// Queues `out = epilogue(a · b)` on the device's stream. If this is refused, nothing is written.
        ///
        /// If the shape needs a workspace, this takes stream-ordered memory for it.
        pub fn launch(&self, device: &#runtime::Device, args: #args<'_>) -> #runtime::Result<()> {
            #this::launch(self, device, args)
        }

        /// As `launch`, but never allocates. The workspace may start anywhere and hold
        /// anything, and serves one launch at a time.
        pub fn launch_with_workspace(
            &self,
            device: &#runtime::Device,
            args: #args<'_>,
            workspace: &mut impl #runtime::MemoryMut<::core::primitive::u8>,
        ) -> #runtime::Result<()> {
            #this::launch_with_workspace(self, device, args, workspace)
        }

        /// The workspace that a launch with these arguments needs. It is often 0.
        pub fn workspace_bytes(&self, args: &#args<'_>) -> #runtime::Result<::core::primitive::usize> {
            #this::workspace_bytes(self, args)
        }

        /// A workspace that serves every launch that differs from this one only in M, up to
        /// `max_m`.
        pub fn max_workspace_bytes(
            &self,
            args: &#args<'_>,
            max_m: ::core::primitive::usize,
        ) -> #runtime::Result<::core::primitive::usize> {
            #this::max_workspace_bytes(self, args, max_m)
        }

        /// The same kernel, with its types checked at run time.
        pub fn kernel(&self) -> &#runtime::Kernel {
            &self.0
        }
    }
}

/// Reports the errors, and points the names at a type that does not exist. Beside a
/// `compile_error!` rustc does not report that, and accepts every use of such a type in silence.
pub fn stub(declaration: &Declaration, errors: impl IntoIterator<Item = Error>) -> TokenStream {
    let Declaration {
        visibility, name, ..
    } = declaration;
    let conditions = Attributes::new(&declaration.attributes).cfgs();
    let args = args_name(name);
    let errors = errors.into_iter().map(Error::into_compile_error);
    quote! {
        #(#conditions #errors)*
        #conditions
        #visibility type #name = DeclarationWithErrors;
        #conditions
        #visibility type #args<'a> = #name;
    }
}
