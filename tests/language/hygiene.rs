//! Nothing that the user has in scope changes what a declaration expands to.

use gemm_runtime::{Buffer, Device};

/// A module with these items, and a kernel of each form beside them.
macro_rules! beside {
    ($module:ident: $($item:item)*) => {
        #[allow(unused, nonstandard_style, clippy::style)]
        mod $module {
            #![no_implicit_prelude]
            $($item)*
            ::gemm_runtime::gemm_kernel! {
                pub struct Plain {
                    precision: f32,
                    tile: 16x16x8,
                    arch: sm_80,
                    #[cfg(test)]
                    epilogue: |acc, device: scalar, args: per_col<f32>| device * acc + args,
                }
                pub struct Injected {
                    precision: f32,
                    tile: 16x16x8,
                    arch: sm_80,
                    epilogue: |acc| injected(1),
                }
            }
        }

        #[test]
        fn $module() -> gemm_runtime::Result<()> {
            let device = Device::simulator();
            let x = Buffer::from_slice(&device, 1, 1, &[3.0])?;
            let mut y = Buffer::zeros(&device, 1, 1)?;
            let (a, b) = (x.view(), x.view().t());
            let args = $module::PlainArgs { a, b, device: 2.0, args: a, out: y.view_mut() };
            $module::Plain::load_lazy(&device)?.launch(&device, args)?;
            assert_eq!(y.to_vec()?, [21.0]);
            let kernel = $module::Injected::load_lazy(&device, &["x0 neg".parse()?])?;
            kernel.launch(&device, $module::InjectedArgs { a, b, out: y.view_mut() })?;
            assert_eq!(y.to_vec()?, [-9.0]);
            Ok(())
        }
    };
}

/// An item for each name that an expansion has, or might have.
macro_rules! every_name {
    ($module:ident: $define:ident) => {
        every_name!($module: $define
            device args workspace max_m programs a b out f fmt other value kernel spec EMBEDDED
            Ok Err Some None Result Option String From Into Clone Debug Sized Kernel GemmKernel
            Args Device u8 usize f32 str core std gemm_runtime __private declare);
    };
    ($module:ident: $define:ident $($name:ident)+) => {
        beside!($module: $(crate::hygiene::$define!($name);)+);
    };
}

macro_rules! a_constant {
    ($name:ident) => {
        const $name: () = ();
    };
}

macro_rules! a_static {
    ($name:ident) => {
        static $name: () = ();
    };
}

macro_rules! a_unit_struct {
    ($name:ident) => {
        struct $name;
    };
}

macro_rules! a_tuple_struct {
    ($name:ident) => {
        struct $name(());
    };
}

use {a_constant, a_static, a_tuple_struct, a_unit_struct};

every_name!(constants: a_constant);
every_name!(statics: a_static);
every_name!(unit_structs: a_unit_struct);
every_name!(tuple_structs: a_tuple_struct);

beside! { variants_macros_and_traits:
    enum Names { device, args, workspace, max_m, programs }
    use self::Names::*;

    macro_rules! declare { () => {} }
    macro_rules! write { () => {} }
    macro_rules! compile_error { () => {} }
    use ::core::prelude::v1::{test as derive, Copy as Clone, Copy as Debug};

    /// A method that takes `self` is found before an inherent one that takes `&self`.
    trait Greedy: ::core::marker::Sized {
        fn map(self) {}
        fn as_view(self) {}
        fn with_programs(self) {}
        fn load(self) {}
        fn spec(self) {}
        fn modules(self) {}
        fn launch(self) {}
    }
    impl<T> Greedy for T {}
}

#[allow(nonstandard_style)]
mod named_like_parameters {
    gemm_runtime::gemm_kernel! {
        pub struct device { precision: f32, tile: 16x16x8, arch: sm_80 }
        pub struct EMBEDDED { precision: f64, tile: 16x16x16, arch: sm_80 }
    }
}

#[test]
fn a_kernel_may_be_named_like_a_part_of_its_expansion() {
    use named_like_parameters::{EMBEDDED, device};
    assert_eq!(
        device::load_lazy(&Device::simulator())
            .unwrap()
            .kernel()
            .spec(),
        device::spec()
    );
    assert!(EMBEDDED::summary().starts_with("precision: f64"));
}
