//! Parses a GGUF's header. Values stay in the mapping, so nothing is allocated on a file's say-so.

use std::collections::HashMap;

use crate::error::quoted;
use crate::layout::MAX_WIDTH;
use crate::{DType, Fault};

const MAX_ENTRIES: usize = 1 << 16;
const MAX_ARRAY: usize = 4 * MAX_WIDTH;
const MAX_HEADER_BYTES: usize = 256 << 20;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) struct Header<'a> {
    values: HashMap<&'a str, Value<'a>>,
    pub tensors: Vec<(&'a str, TensorInfo)>,
}

pub(super) struct TensorInfo {
    /// Outermost first, which is the reverse of the file's order.
    pub dimensions: Vec<usize>,
    pub type_id: u32,
    /// From the start of the file.
    pub offset: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Integer(i128),
    Float(f64),
    Text(&'a [u8]),
    Array { kind: u32, len: usize, items: &'a [u8] },
}

impl<'a> Value<'a> {
    pub fn count(self) -> Option<usize> {
        let Self::Integer(value) = self else { return None };
        value.try_into().ok()
    }

    pub fn float(self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(value),
            Self::Integer(value) => Some(value as f64),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        let Self::Text(bytes) = self else { return None };
        str::from_utf8(bytes).ok()
    }

    pub fn list<T>(self, item: impl Fn(Self) -> Option<T>) -> Option<Vec<T>> {
        let Self::Array { kind, len, items } = self else { return None };
        let mut items = Reader(items);
        (0..len).map(|_| item(items.scalar(kind).ok()?)).collect()
    }
}

impl<'a> Header<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Fault> {
        if !file.starts_with(b"GGUF") {
            return Err(if b"GGUF".starts_with(file) {
                Fault::Truncated
            } else {
                Fault::Foreign("this is not a GGUF file".into())
            });
        }
        let front = &file[..file.len().min(MAX_HEADER_BYTES)];
        let mut reader = Reader(&front[4..]);
        let version = reader.u32()?;
        if !(2..=3).contains(&version) {
            return Err(Fault::Unsupported(format!("GGUF version {version}")));
        }
        let (tensors, values) = (reader.count(MAX_ENTRIES)?, reader.count(MAX_ENTRIES)?);
        let values =
            (0..values).map(|_| Ok((reader.name()?, reader.value()?))).collect::<Result<_, Fault>>()?;
        let tensors =
            (0..tensors).map(|_| Ok((reader.name()?, reader.tensor()?))).collect::<Result<_, Fault>>()?;
        let mut header = Self { values, tensors };

        let alignment = header.get("general.alignment", Value::count)?.unwrap_or(32);
        if !alignment.is_power_of_two() {
            return Err(Fault::Damaged(format!("its alignment is {alignment}")));
        }
        let data = (front.len() - reader.0.len()).next_multiple_of(alignment);
        for (_, tensor) in &mut header.tensors {
            tensor.offset = tensor.offset.saturating_add(data);
        }
        Ok(header)
    }

    /// A key may be absent, but not of the wrong kind.
    pub fn get<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<Option<T>, Fault> {
        let wrong = || Fault::Damaged(format!("the value of {key} is of the wrong kind"));
        self.values.get(key).map(|value| read(*value).ok_or_else(wrong)).transpose()
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<T, Fault> {
        self.get(key, read)?.ok_or_else(|| Fault::Damaged(format!("{key} is missing")))
    }
}

impl TensorInfo {
    pub fn dtype(&self, name: &str) -> Result<DType, Fault> {
        let unsupported = match self.type_id {
            0 => return Ok(DType::F32),
            1 => return Ok(DType::F16),
            2 => return Ok(DType::Q4_0),
            3 => return Ok(DType::Q4_1),
            6 => return Ok(DType::Q5_0),
            7 => return Ok(DType::Q5_1),
            8 => return Ok(DType::Q8_0),
            10 => return Ok(DType::Q2K),
            11 => return Ok(DType::Q3K),
            12 => return Ok(DType::Q4K),
            13 => return Ok(DType::Q5K),
            14 => return Ok(DType::Q6K),
            20 => return Ok(DType::Iq4Nl),
            21 => return Ok(DType::Iq3S),
            23 => return Ok(DType::Iq4Xs),
            30 => return Ok(DType::Bf16),
            16 => "IQ2_XXS",
            17 => "IQ2_XS",
            18 => "IQ3_XXS",
            19 => "IQ1_S",
            22 => "IQ2_S",
            29 => "IQ1_M",
            34 => "TQ1_0",
            35 => "TQ2_0",
            39 => "MXFP4",
            40 => "NVFP4",
            41 => "Q1_0",
            42 => "Q2_0",
            unknown => &unknown.to_string(),
        };
        Err(Fault::Unsupported(format!("the tensor type {unsupported}, used by {},", quoted(name))))
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let Some((bytes, rest)) = self.0.split_first_chunk() else { return Err(Fault::Truncated) };
        self.0 = rest;
        Ok(*bytes)
    }

    fn u32(&mut self) -> Result<u32, Fault> {
        self.take().map(u32::from_le_bytes)
    }

    fn count(&mut self, limit: usize) -> Result<usize, Fault> {
        let count = u64::from_le_bytes(self.take()?);
        let excessive =
            || Fault::Damaged(format!("its header gives a size of {count} where the limit is {limit}"));
        usize::try_from(count).ok().filter(|count| *count <= limit).ok_or_else(excessive)
    }

    fn string(&mut self) -> Result<&'a [u8], Fault> {
        let len = self.count(MAX_HEADER_BYTES)?;
        self.0.split_off(..len).ok_or(Fault::Truncated)
    }

    fn name(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.string()?).map_err(|_| Fault::Damaged("a name in its header is not UTF-8".into()))
    }

    fn scalar(&mut self, kind: u32) -> Result<Value<'a>, Fault> {
        Ok(match kind {
            0 | 7 => Value::Integer(u8::from_le_bytes(self.take()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.take()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.take()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.take()?).into()),
            4 => Value::Integer(self.u32()?.into()),
            5 => Value::Integer(i32::from_le_bytes(self.take()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.take()?).into()),
            STRING => Value::Text(self.string()?),
            10 => Value::Integer(u64::from_le_bytes(self.take()?).into()),
            11 => Value::Integer(i64::from_le_bytes(self.take()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.take()?)),
            _ => return Err(Fault::Damaged(format!("its header has a value of the unknown kind {kind}"))),
        })
    }

    fn value(&mut self) -> Result<Value<'a>, Fault> {
        let kind = self.u32()?;
        if kind != ARRAY {
            return self.scalar(kind);
        }
        let (kind, len, items) = (self.u32()?, self.count(MAX_ARRAY)?, self.0);
        for _ in 0..len {
            self.scalar(kind)?;
        }
        Ok(Value::Array { kind, len, items })
    }

    fn tensor(&mut self) -> Result<TensorInfo, Fault> {
        let rank = self.u32()?;
        if rank > 4 {
            return Err(Fault::Damaged(format!("a tensor has {rank} dimensions")));
        }
        let mut dimensions =
            (0..rank).map(|_| self.count(u32::MAX as usize)).collect::<Result<Vec<_>, _>>()?;
        dimensions.reverse();
        Ok(TensorInfo { dimensions, type_id: self.u32()?, offset: self.count(usize::MAX)? })
    }
}
