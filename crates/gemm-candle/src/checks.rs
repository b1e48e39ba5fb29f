//! What a layer requires of its tensors.

use candle_core::{DType, Result, Tensor, bail};

use crate::kernels::Kernels;
use crate::place::Place;

/// The tensor itself if its rows can be viewed, and else a copy.
pub fn borrowable(tensor: &Tensor) -> Result<Tensor> {
    match Place::rows(tensor.layout()) {
        Some(_) => Ok(tensor.clone()),
        None => tensor.contiguous(),
    }
}

pub fn matrix(weight: &Tensor) -> Result<(usize, usize)> {
    match *weight.dims() {
        [n, k] => Ok((n, k)),
        ref dims => bail!("`weight` is {dims:?}, and needs to be [N, K]"),
    }
}

pub fn check_bias(bias: &Tensor, n: usize, dtype: DType, kernels: &Kernels) -> Result<()> {
    expect_device("bias", bias, kernels)?;
    // A checkpoint's bias keeps its precision as f32.
    expect_dtype("bias", bias, &[dtype, DType::F32])?;
    expect_dims("bias", bias, &[n])
}

pub fn expect_dims(name: &str, tensor: &Tensor, needed: &[usize]) -> Result<()> {
    if tensor.dims() != needed {
        bail!(
            "`{name}` is {:?}, and needs to be {needed:?}",
            tensor.dims()
        );
    }
    Ok(())
}

pub fn expect_dtype(name: &str, tensor: &Tensor, allowed: &[DType]) -> Result<()> {
    let got = tensor.dtype();
    if !allowed.contains(&got) {
        let allowed: Vec<_> = allowed.iter().map(|dtype| format!("{dtype:?}")).collect();
        bail!(
            "`{name}` is {got:?}, and needs to be {}",
            allowed.join(" or ")
        );
    }
    Ok(())
}

/// Two candle devices of one GPU may have different streams, so the GPU alone is not enough.
pub fn expect_device(name: &str, tensor: &Tensor, kernels: &Kernels) -> Result<()> {
    let (got, needed) = (tensor.device(), &kernels.candle);
    if !got.same_device(needed) {
        bail!("`{name}` is on {got:?}, and needs to be with the weights, on {needed:?}");
    }
    Ok(())
}

/// Refuses a tensor whose dimensions, but for the last `columns`, are not the `rows` of `x`.
/// The launch sees only how many rows there are, so it would take `[T, B]` for `[B, T]`.
pub fn expect_rows(name: &str, tensor: &Tensor, columns: usize, rows: &[usize]) -> Result<()> {
    let own = &tensor.dims()[..tensor.rank().saturating_sub(columns)];
    let [own, rows_of_x] = [own, rows].map(|dims| dims.iter().filter(|&&dim| dim != 1));
    let are_several = [&own, &rows_of_x].map(|dims| dims.clone().count() > 1);
    if are_several == [true; 2] && !own.eq(rows_of_x) {
        bail!(
            "`{}` is {:?}, and needs to be led by {rows:?}, as `x` is",
            name,
            tensor.dims()
        );
    }
    Ok(())
}
