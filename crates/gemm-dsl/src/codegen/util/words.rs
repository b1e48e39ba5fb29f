//! Elements of any width, as the 32-bit words that loads and stores move.

use crate::format::DType;
use crate::ptx::{Global, Number, Ptx, Reg, Scalar};

/// Values in the output's type, as words in memory order. Narrow ones come in pairs.
pub fn round<S: Number>(ptx: &Ptx, dtype: DType, values: &[Reg<S>]) -> Vec<Reg<u32>> {
    if dtype == DType::F64 {
        let words = |&value| ptx.split(ptx.reinterpret(ptx.convert::<f64, S>(value)));
        return values.iter().flat_map(words).collect();
    }
    let single = |&value| {
        if dtype == DType::F32 {
            ptx.convert(value)
        } else {
            ptx.round_to_odd(value)
        }
    };
    let values: Vec<_> = values.iter().map(single).collect();
    let word = |values: &[Reg<f32>]| match *values {
        [first, second] if dtype.is_fp8() => ptx.resize(ptx.round_fp8_pair(dtype, first, second)),
        [first, second] => ptx.round_pair(dtype, first, second),
        [_, _, _, _] => {
            // ptxas would keep halves that were merely joined in a register each.
            let [low, high] =
                [0, 2].map(|at| ptx.resize(ptx.round_fp8_pair(dtype, values[at], values[at + 1])));
            ptx.permute(low, high, 0x5410)
        }
        _ => ptx.reinterpret(values[0]),
    };
    values
        .chunks(4 / dtype.bytes() as usize)
        .map(word)
        .collect()
}

/// Up to four bytes as a word, from elements of `bytes` each.
pub fn pack(ptx: &Ptx, elements: &[Reg<u32>], bytes: u32) -> Reg<u32> {
    let above = (1..).zip(&elements[1..]);
    above.fold(elements[0], |word, (index, &element)| {
        ptx.mad(element, 1 << (8 * bytes * index), word)
    })
}

/// One of the elements of `bytes` each that words hold, in the low bytes of a register.
pub fn element(ptx: &Ptx, words: &[Reg<u32>], index: u32, bytes: u32) -> Reg<u32> {
    ptx.shr(words[(index * bytes / 4) as usize], index * bytes % 4 * 8)
}

/// Stores one of the elements of `bytes` each that words hold.
pub fn store_element(ptx: &Ptx, to: Global, words: &[Reg<u32>], index: u32, bytes: u32) {
    match bytes {
        8 => ptx.store(to, &words[2 * index as usize..][..2]),
        _ => ptx.store_bytes(to, element(ptx, words, index, bytes), bytes),
    }
}

/// Of two lanes whose numbers differ in `bit`, the lower gets both lanes' first values, and the upper both
/// lanes' second ones. The lower lane's value comes first.
pub fn trade<T: Scalar>(
    ptx: &Ptx,
    is_upper: Reg<bool>,
    bit: u32,
    [first, second]: [Reg<T>; 2],
) -> [Reg<T>; 2] {
    let received = ptx.shuffle_xor(ptx.select::<T>(is_upper, first, second), ptx.copy(bit));
    [
        ptx.select(is_upper, received, first),
        ptx.select(is_upper, second, received),
    ]
}
