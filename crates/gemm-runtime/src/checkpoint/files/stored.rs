//! The types that files give their tensors.

use std::fmt;

use gemm_dsl::DType;
use safetensors::Dtype;

/// The type of a tensor in its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    /// One that safetensors has a name for.
    Plain(Dtype),
    /// One of GGUF's types of block, by its number.
    Blocks(u32),
}

/// GGUF's types that have no blocks, by their numbers.
const PLAIN: [(u32, Dtype); 8] = [
    (0, Dtype::F32),
    (1, Dtype::F16),
    (24, Dtype::I8),
    (25, Dtype::I16),
    (26, Dtype::I32),
    (27, Dtype::I64),
    (28, Dtype::F64),
    (30, Dtype::BF16),
];

/// The blocks that are multiplied as they are stored.
const DECODED: [(u32, DType); 8] = [
    (2, DType::Q4_0),
    (3, DType::Q4_1),
    (6, DType::Q5_0),
    (7, DType::Q5_1),
    (8, DType::Q8_0),
    (12, DType::Q4K),
    (13, DType::Q5K),
    (14, DType::Q6K),
];

/// The others, each with its name, and the values and the bytes of a block.
const OTHERS: [(u32, &str, [usize; 2]); 18] = [
    (9, "Q8_1", [32, 36]),
    (10, "Q2_K", [256, 84]),
    (11, "Q3_K", [256, 110]),
    (15, "Q8_K", [256, 292]),
    (16, "IQ2_XXS", [256, 66]),
    (17, "IQ2_XS", [256, 74]),
    (18, "IQ3_XXS", [256, 98]),
    (19, "IQ1_S", [256, 50]),
    (20, "IQ4_NL", [32, 18]),
    (21, "IQ3_S", [256, 110]),
    (22, "IQ2_S", [256, 82]),
    (23, "IQ4_XS", [256, 136]),
    (29, "IQ1_M", [256, 56]),
    (34, "TQ1_0", [256, 54]),
    (35, "TQ2_0", [256, 66]),
    (39, "MXFP4", [32, 17]),
    (40, "NVFP4", [64, 36]),
    (41, "Q1_0", [128, 18]),
];

impl Stored {
    /// Its blocks are split into e2m1 and MX scales as they are read.
    pub const GGUF_MXFP4: Self = Self::Blocks(39);

    pub fn of_gguf(number: u32) -> Self {
        let plain = PLAIN.iter().find(|row| row.0 == number);
        plain.map_or(Self::Blocks(number), |row| row.1.into())
    }

    /// The type that a declaration calls its blocks, if kernels decode them.
    pub fn decoded(self) -> Option<DType> {
        let row = DECODED.iter().find(|row| self == Self::Blocks(row.0));
        row.map(|row| row.1)
    }

    /// The values and the bytes of the shortest run that can be stored, unless the type is unknown.
    pub fn run(self) -> Option<[usize; 2]> {
        match (self, self.decoded()) {
            (Self::Plain(dtype), _) => {
                let values = 8 >> dtype.bitsize().trailing_zeros().min(3);
                Some([values, values * dtype.bitsize() / 8])
            }
            (_, Some(dtype)) => Some(dtype.run().map(|count| count as usize)),
            _ => self.other().map(|row| row.2),
        }
    }

    fn other(self) -> Option<&'static (u32, &'static str, [usize; 2])> {
        OTHERS.iter().find(|row| self == Self::Blocks(row.0))
    }
}

impl From<Dtype> for Stored {
    fn from(dtype: Dtype) -> Self {
        Self::Plain(dtype)
    }
}

impl PartialEq<Dtype> for Stored {
    fn eq(&self, other: &Dtype) -> bool {
        *self == Self::Plain(*other)
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.decoded(), self.other()) {
            (Self::Plain(dtype), ..) => dtype.fmt(f),
            (_, Some(dtype), _) => f.write_str(&dtype.to_string().to_uppercase()),
            (_, _, Some((_, name, _))) => f.write_str(name),
            (Self::Blocks(number), ..) => write!(f, "type {number}"),
        }
    }
}
