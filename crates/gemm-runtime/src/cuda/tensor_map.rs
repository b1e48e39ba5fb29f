//! A tensor map in the driver's encoding.

use gemm_dsl::{DType, TensorMap};

use super::driver::{Driver, EncodedMap};
use super::failed;
use crate::Result;

const INTERLEAVE_NONE: u32 = 0;
const L2_PROMOTION_128_BYTES: u32 = 2;
const OUT_OF_BOUNDS_FILL_ZERO: u32 = 0;

/// Other libraries clear bit 85 of the result for tensors under 128 KiB. That works around a fault
/// on Blackwell, which loads none of the kernels that use tensor maps.
pub fn encode(driver: &Driver, map: &TensorMap) -> Result<EncodedMap> {
    let (encode_tiled, matrix) = (driver.encode_tiled.clone()?, &map.matrix);
    let sizes = [matrix.line_length, matrix.lines, matrix.batches.count].map(u64::from);
    let mut encoded = EncodedMap([0; 16]);
    // SAFETY: the arrays are long enough for a rank of 2 or 3, and the driver only records
    // the device address.
    let status = unsafe {
        encode_tiled(
            &raw mut encoded,
            data_type(matrix.dtype),
            map.rank(),
            matrix.address as *mut _,
            sizes.as_ptr(),
            [matrix.pitch_bytes, matrix.batches.stride_bytes].as_ptr(),
            [map.box_size[0], map.box_size[1], 1].as_ptr(),
            [1; 3].as_ptr(),
            INTERLEAVE_NONE,
            swizzle(map.swizzle_bytes),
            L2_PROMOTION_128_BYTES,
            OUT_OF_BOUNDS_FILL_ZERO,
        )
    };
    status.result().map_err(failed("cuTensorMapEncodeTiled"))?;
    Ok(encoded)
}

/// `CUtensorMapDataType`.
fn data_type(dtype: DType) -> u32 {
    match dtype {
        DType::I32 => 3,
        DType::F16 => 6,
        DType::F32 => 7,
        DType::F64 => 8,
        DType::Bf16 => 9,
        DType::Tf32 => 11,
        // All others are moved as bytes.
        _ => 0,
    }
}

/// `CUtensorMapSwizzle`.
fn swizzle(bytes: u32) -> u32 {
    match bytes {
        32 => 1,
        64 => 2,
        128 => 3,
        _ => 0,
    }
}
