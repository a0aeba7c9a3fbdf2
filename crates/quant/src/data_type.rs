use std::fmt;
use std::str::FromStr;

use crate::Error;

macro_rules! data_types {
    ($($variant:ident = $id:literal, $name:literal, $len:literal, $bytes:literal;)*) => {
        /// How a tensor's values are stored: every type that a GGUF file may hold.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DataType {
            $(
                #[doc = concat!("`", $name, "`: blocks of ", $len, " in ", $bytes, " bytes.")]
                $variant = $id,
            )*
        }

        impl DataType {
            /// Every type, in order of id.
            pub const ALL: [Self; [$($id),*].len()] = [$(Self::$variant),*];

            /// The usual spelling, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Values in one block; 1 for plain numbers.
            pub const fn block_len(self) -> usize {
                match self { $(Self::$variant => $len,)* }
            }

            /// Bytes in one block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $bytes,)* }
            }
        }
    };
}

// Id, name, values in a block, bytes in a block.
data_types! {
    F32 = 0, "F32", 1, 4;
    F16 = 1, "F16", 1, 2;
    Q4_0 = 2, "Q4_0", 32, 18;
    Q4_1 = 3, "Q4_1", 32, 20;
    Q5_0 = 6, "Q5_0", 32, 22;
    Q5_1 = 7, "Q5_1", 32, 24;
    Q8_0 = 8, "Q8_0", 32, 34;
    Q8_1 = 9, "Q8_1", 32, 36;
    Q2K = 10, "Q2_K", 256, 84;
    Q3K = 11, "Q3_K", 256, 110;
    Q4K = 12, "Q4_K", 256, 144;
    Q5K = 13, "Q5_K", 256, 176;
    Q6K = 14, "Q6_K", 256, 210;
    Q8K = 15, "Q8_K", 256, 292;
    IQ2XXS = 16, "IQ2_XXS", 256, 66;
    IQ2XS = 17, "IQ2_XS", 256, 74;
    IQ3XXS = 18, "IQ3_XXS", 256, 98;
    IQ1S = 19, "IQ1_S", 256, 50;
    IQ4NL = 20, "IQ4_NL", 32, 18;
    IQ3S = 21, "IQ3_S", 256, 110;
    IQ2S = 22, "IQ2_S", 256, 82;
    IQ4XS = 23, "IQ4_XS", 256, 136;
    I8 = 24, "I8", 1, 1;
    I16 = 25, "I16", 1, 2;
    I32 = 26, "I32", 1, 4;
    I64 = 27, "I64", 1, 8;
    F64 = 28, "F64", 1, 8;
    IQ1M = 29, "IQ1_M", 256, 56;
    BF16 = 30, "BF16", 1, 2;
    TQ1_0 = 34, "TQ1_0", 256, 54;
    TQ2_0 = 35, "TQ2_0", 256, 66;
    MXFP4 = 39, "MXFP4", 32, 17;
    NVFP4 = 40, "NVFP4", 64, 36;
    Q1_0 = 41, "Q1_0", 128, 18;
    Q2_0 = 42, "Q2_0", 64, 18;
    F8E4M3 = 43, "F8_E4M3", 1, 1;
}

/// Types that old files hold, and the type that replaces each.
const RETIRED: [(u32, &str, DataType); 8] = [
    (4, "Q4_2", DataType::Q4_0),
    (5, "Q4_3", DataType::Q4_1),
    (31, "Q4_0_4_4", DataType::Q4_0),
    (32, "Q4_0_4_8", DataType::Q4_0),
    (33, "Q4_0_8_8", DataType::Q4_0),
    (36, "IQ4_NL_4_4", DataType::IQ4NL),
    (37, "IQ4_NL_4_8", DataType::IQ4NL),
    (38, "IQ4_NL_8_8", DataType::IQ4NL),
];

impl DataType {
    /// The number that stands for this type in a file.
    pub const fn id(self) -> u32 {
        self as u32
    }

    /// The type that `id` stands for in a file.
    pub fn from_id(id: u32) -> Result<Self, Error> {
        Self::find(|other, _| other == id).unwrap_or(Err(Error::UnknownId(id)))
    }

    fn find(matches: impl Fn(u32, &str) -> bool) -> Option<Result<Self, Error>> {
        Self::ALL.into_iter().find(|t| matches(t.id(), t.name())).map(Ok).or_else(|| {
            let (_, name, instead) = RETIRED.into_iter().find(|&(id, name, _)| matches(id, name))?;
            Some(Err(Error::Retired { name, instead }))
        })
    }

    /// Bytes taken by `len` values, which must fill whole blocks.
    pub fn row_bytes(self, len: usize) -> Result<usize, Error> {
        if !len.is_multiple_of(self.block_len()) {
            return Err(Error::PartialRow { data_type: self, len });
        }
        (len / self.block_len())
            .checked_mul(self.block_bytes())
            .ok_or(Error::Overflow { data_type: self, len })
    }

    /// Whether [`decode`](crate::decode) and [`random_blocks`](crate::random_blocks) take this type.
    pub const fn can_decode(self) -> bool {
        use DataType::*;
        !matches!(self, Q8_1 | Q8K | I8 | I16 | I32 | I64 | F64)
    }

    /// Whether [`encode`](crate::encode) takes this type.
    pub const fn can_encode(self) -> bool {
        self.can_decode()
    }

    /// Whether the type is too coarse for a model's layers without an importance matrix.
    ///
    /// [`encode`](crate::encode) still takes it, since tables that are only looked up have none.
    pub const fn needs_importance(self) -> bool {
        use DataType::*;
        matches!(self, IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ2S | IQ3XXS)
    }

    /// Requires that `len` values take exactly `found` bytes.
    pub(crate) fn expect_bytes(self, len: usize, found: usize) -> Result<(), Error> {
        match self.row_bytes(len)? {
            expected if expected == found => Ok(()),
            expected => Err(Error::Length { data_type: self, len, expected, found }),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::find(|_, name| name.eq_ignore_ascii_case(text))
            .unwrap_or_else(|| Err(Error::UnknownName(text.to_owned())))
    }
}
