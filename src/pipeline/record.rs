//! The types that cross to a kernel. A struct is declared once, in Rust, with [`record!`].
#![cfg_attr(not(feature = "cuda"), allow(dead_code))]

use std::fmt::Write as _;

use bytemuck::Pod;

use super::{DType, Value};

/// A type as CUDA source has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CudaType {
    Number(DType),
    Array(&'static CudaType, usize),
    Record(&'static Record),
    /// Only its size is known.
    Bytes(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub name: &'static str,
    pub bytes: usize,
    pub alignment: usize,
    pub fields: &'static [Field],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub bytes: usize,
    pub cuda: CudaType,
}

/// A number, a [`record!`], or an array of either.
pub(crate) trait KernelType: Pod {
    const CUDA: CudaType;
}

impl<T: Value> KernelType for T {
    const CUDA: CudaType = CudaType::Number(T::DTYPE);
}

impl<T: KernelType, const LEN: usize> KernelType for [T; LEN] {
    const CUDA: CudaType = CudaType::Array(&T::CUDA, LEN);
}

/// Declares a `Pod` struct that kernels share with the host. A launch that
/// [`declare`](super::Launch::declare)s it puts the same struct in `records.cuh`.
///
/// `field: u32 as i32` gives a field another type of its size on CUDA. `Complex32` is a `float2`,
/// which CUDA aligns to 8 bytes: where that would move it, use `as [f32; 2]`.
macro_rules! record {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field_visibility:vis $field:ident: $type:ty $(as $cuda:ty)?,
        )+}
    ) => {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)+
        }

        const _: () = {
            use $crate::pipeline::record::{CudaType, Field, KernelType, Record};

            impl KernelType for $name {
                const CUDA: CudaType = CudaType::Record(&Record {
                    name: stringify!($name),
                    bytes: size_of::<$name>(),
                    alignment: align_of::<$name>(),
                    fields: &[$(Field {
                        name: stringify!($field),
                        offset: std::mem::offset_of!($name, $field),
                        bytes: size_of::<$type>(),
                        cuda: <$crate::pipeline::record::record!(@first $($cuda,)? $type)>::CUDA,
                    }),+],
                });
            }
        };
    };
    (@first $first:ty $(, $second:ty)?) => { $first };
}

pub(crate) use record;

impl CudaType {
    /// What is left of an array without its lengths.
    pub(super) fn element(self) -> Self {
        if let Self::Array(item, _) = self { item.element() } else { self }
    }

    /// How CUDA spells its [`element`](Self::element).
    pub(crate) fn name(self) -> String {
        let name = match self {
            Self::Array(item, _) => return item.name(),
            Self::Bytes(bytes) => return format!("arenaphy::Bytes<{bytes}>"),
            Self::Record(record) => record.name,
            Self::Number(dtype) => match dtype {
                DType::Bool | DType::U8 => "unsigned char",
                // NVRTC comes with no type for halves, so these are their bits.
                DType::U16 | DType::F16 | DType::Bf16 => "unsigned short",
                DType::U32 => "unsigned",
                DType::U64 => "unsigned long long",
                DType::I8 => "signed char",
                DType::I16 => "short",
                DType::I32 => "int",
                DType::I64 => "long long",
                DType::F32 => "float",
                DType::F64 => "double",
                DType::Cu8 => "uchar2",
                DType::Ci8 => "char2",
                DType::Ci16 => "short2",
                DType::Cf32 => "float2",
            },
        };
        name.into()
    }

    fn lengths(self) -> String {
        match self {
            Self::Array(item, len) => format!("[{len}]{}", item.lengths()),
            _ => String::new(),
        }
    }
}

/// A header that declares the records among `types`, each once and after those that it holds.
pub(super) fn header(types: impl IntoIterator<Item = CudaType>) -> String {
    let mut records = Vec::new();
    types.into_iter().for_each(|cuda| gather(cuda, &mut records));
    let mut text = String::from("#pragma once\n");
    records.into_iter().for_each(|record| record.declare(&mut text));
    text
}

fn gather(cuda: CudaType, records: &mut Vec<&'static Record>) {
    if let CudaType::Record(record) = cuda.element()
        && !records.contains(&record)
    {
        record.fields.iter().for_each(|field| gather(field.cuda, records));
        records.push(record);
    }
}

impl Record {
    /// The struct, and assertions that CUDA lays it out as Rust does.
    fn declare(&self, text: &mut String) {
        let Self { name, bytes, alignment, fields } = *self;
        // C++ refuses to lower an alignment, and a `float2` raises it to 8.
        let aligned = if alignment >= 8 { format!("alignas({alignment}) ") } else { String::new() };
        let _ = writeln!(text, "struct {aligned}{name} {{");
        for Field { name, cuda, .. } in fields {
            let _ = writeln!(text, "    {} {name}{};", cuda.name(), cuda.lengths());
        }
        text.push_str("};\n");
        // NVRTC has no `offsetof`, but has the intrinsic that its front end defines that with.
        for Field { name: field, offset, bytes, .. } in fields {
            let _ = writeln!(
                text,
                "static_assert(__INTADDR__(&(({name}*)0)->{field}) == {offset} && \
                 sizeof({name}::{field}) == {bytes}, \
                 \"in Rust, {name}.{field} is {bytes} bytes from byte {offset}\");"
            );
        }
        let _ = writeln!(
            text,
            "static_assert(sizeof({name}) == {bytes}, \"in Rust, {name} is {bytes} bytes\");"
        );
    }
}
