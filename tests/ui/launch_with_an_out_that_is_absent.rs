use gemm_runtime::{Buffer, bf16};

gemm_runtime::gemm_kernel! {
    struct Greedy { precision: bf16, tile: 64x64x64, epilogue: |acc, token: &mut row_argmax| { *token = acc; } }
}

fn args<'a>(x: &'a Buffer<bf16>, y: &'a mut Buffer<bf16>, token: &'a mut Buffer<i32>) -> GreedyArgs<'a> {
    GreedyArgs { a: x.view(), b: x.view().t(), out: y.view_mut(), token: token.view_mut() }
}

fn main() {}
