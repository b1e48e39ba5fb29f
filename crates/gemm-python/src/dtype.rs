//! The names of element types, on which PyTorch, NumPy and ml_dtypes agree.

use std::borrow::Cow;
use std::sync::LazyLock;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use gemm_dsl::DType;
use pyo3::PyResult;

use crate::error::wrong_type;

/// A tensor of this type serves every type of one byte.
pub const BYTES: &str = "uint8";

static NAMES: LazyLock<Vec<(DType, String)>> = LazyLock::new(|| {
    let stored = DType::all().filter(|it| it.stored() == *it);
    stored.map(|it| (it, spell(it))).collect()
});

fn spell(dtype: DType) -> String {
    let (ours, bits) = (dtype.to_string(), 8 * dtype.bytes());
    match dtype {
        DType::E4m3 => "float8_e4m3fn".into(),
        DType::E5m2 => "float8_e5m2".into(),
        DType::E8m0 => "float8_e8m0fnu".into(),
        DType::E2m1 => "float4_e2m1fn_x2".into(),
        _ => match ours.strip_suffix(&bits.to_string()) {
            Some("f") => format!("float{bits}"),
            Some("bf") => format!("bfloat{bits}"),
            Some("i") => format!("int{bits}"),
            _ => BYTES.into(),
        },
    }
}

/// The type of the tensors that hold this one.
pub fn name(dtype: DType) -> &'static str {
    let entry = NAMES.iter().find(|entry| entry.0 == dtype.stored());
    &entry.expect("every stored type has a name").1
}

/// The type with this name, in Python or in a declaration. `argument` is for the error.
pub fn named(argument: &str, name: &str) -> PyResult<DType> {
    let mut known = NAMES.iter().filter(|entry| entry.1 != BYTES);
    let found = (known.clone().find(|entry| entry.1 == name))
        .or_else(|| known.clone().find(|entry| entry.0.to_string() == name));
    found.map(|entry| entry.0).ok_or_else(|| {
        let names = Vec::from_iter(known.by_ref().map(|entry| entry.1.as_str()));
        wrong_type(argument, name, format!("one of {}", names.join(", ")))
    })
}

pub fn of_dlpack(DLDataType { code, bits, lanes }: DLDataType) -> Cow<'static, str> {
    let dtype = match (code, bits, lanes) {
        (Code::FLOAT, 16, 1) => DType::F16,
        (Code::FLOAT, 32, 1) => DType::F32,
        (Code::FLOAT, 64, 1) => DType::F64,
        (Code::BFLOAT, 16, 1) => DType::Bf16,
        (Code::FLOAT8_E4M3FN, 8, 1) => DType::E4m3,
        (Code::FLOAT8_E5M2, 8, 1) => DType::E5m2,
        (Code::FLOAT8_E8M0FNU, 8, 1) => DType::E8m0,
        (Code::FLOAT4_E2M1FN, 4, 2) => DType::E2m1,
        (Code::INT, _, 1) => return format!("int{bits}").into(),
        (Code::UINT, _, 1) => return format!("uint{bits}").into(),
        (Code::COMPLEX, _, 1) => return format!("complex{bits}").into(),
        (Code::BOOL, _, 1) => return "bool".into(),
        _ => return format!("of DLPack's type {}, with {lanes}x{bits} bits", code.0).into(),
    };
    name(dtype).into()
}
