//! The parameters of kernels that always have the same ones.

/// Makes `Arguments`, their values at launch, and `Params`, their registers in a kernel.
macro_rules! params {
    ($($(#[$doc:meta])* $name:ident: $rust:ident as $kind:ident,)*) => {
        #[derive(Clone, Copy)]
        pub struct Arguments {
            $($(#[$doc])* pub $name: $rust,)*
        }

        impl Arguments {
            pub fn in_order(self) -> impl Iterator<Item = $crate::launch::Argument> {
                [$($crate::launch::Argument::$kind(self.$name)),*].into_iter()
            }
        }

        /// ptxas drops the loads of those that a kernel does not use.
        #[derive(Clone, Copy)]
        pub struct Params {
            $(pub $name: $crate::ptx::Reg<$rust>,)*
        }

        impl Params {
            pub const DECLARATIONS: &[(&str, $crate::ptx::ParamKind)] =
                &[$((stringify!($name), $crate::ptx::ParamKind::$kind)),*];

            pub fn load(ptx: &$crate::ptx::Ptx) -> Self {
                Self {
                    $($name: ptx.named(stringify!($name), ptx.param(stringify!($name))),)*
                }
            }
        }
    };
}

pub(crate) use params;
