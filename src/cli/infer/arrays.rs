//! A model's inputs and outputs as files.

use std::path::Path;
use std::sync::Arc;

use npyz::{DType, Endianness, Order, TypeChar};

use crate::error::{Result, ensure, invalid};
use crate::io::{OutputFile, npy_header};
use crate::nn::{Blob, Element, Port, Tensor, element_count, parse_tensor};

const NPY_TYPES: [(Element, &str); 12] = [
    (Element::F32, "f4"),
    (Element::F16, "f2"),
    (Element::F64, "f8"),
    (Element::I8, "i1"),
    (Element::I16, "i2"),
    (Element::I32, "i4"),
    (Element::I64, "i8"),
    (Element::U8, "u1"),
    (Element::U16, "u2"),
    (Element::U32, "u4"),
    (Element::U64, "u8"),
    (Element::Bool, "b1"),
];

/// An NPY file, or an ONNX tensor in a `.pb` file. The values stay in it until they are needed.
pub(super) fn open(path: &Path) -> Result<Tensor> {
    let blob = Blob::open(path)?;
    let is_proto = path.extension().is_some_and(|extension| extension == "pb");
    let tensor = if is_proto { parse_tensor(blob) } else { open_npy(blob) };
    tensor.map_err(|error| invalid!("{}: {error}", path.display()))
}

fn open_npy(blob: Blob) -> Result<Tensor> {
    let first = blob.read(0, blob.len().min(8192))?.into_owned();
    ensure!(
        first.len() >= 12 && first.starts_with(b"\x93NUMPY"),
        "it is not NPY: write it with numpy.save"
    );
    let (header, start) = npy_header(&first[12..], &first[..12])?;
    let (dtype, start) = (header.dtype(), start as usize);
    let unsupported = || invalid!("dtype {} is not supported: save float32", dtype.descr());
    let DType::Plain(number) = &dtype else { return Err(unsupported()) };
    ensure!(
        number.type_char() != TypeChar::Complex,
        "the array is complex, and models take real numbers: save the parts as the model expects them"
    );
    let code = number.to_string();
    let element = NPY_TYPES.iter().find(|row| row.1 == &code[1..]).ok_or_else(unsupported)?.0;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let len = element_count(&shape).ok_or_else(|| invalid!("its shape is impossibly large"))?;
    let (needed, has) = (len * element.bytes(), blob.len() - start);
    ensure!(has >= needed, "it is truncated: {shape:?} takes {needed} bytes, and it has {has}");
    let tensor = Tensor { element, shape, blob: Arc::new(blob), start };
    let (is_swapped, is_fortran) =
        (number.endianness() == Endianness::Big, header.order() == Order::Fortran);
    if !is_swapped && !is_fortran {
        return Ok(tensor);
    }
    let mut bytes = tensor.bytes()?.into_owned();
    if is_swapped {
        bytes.chunks_exact_mut(element.bytes()).for_each(<[u8]>::reverse);
    }
    let transposed = |position: usize| {
        let step = |(place, rest): (usize, usize), &size: &usize| {
            (place * size + rest % size, rest / size)
        };
        tensor.shape.iter().rev().fold((0, position), step).0
    };
    let values =
        (0..len).map(|at| element.read(&bytes, if is_fortran { transposed(at) } else { at }));
    Ok(Tensor::collect(element, tensor.shape.clone(), values))
}

/// Copies a tensor to a model's input, a piece at a time.
pub(super) fn copy(tensor: &Tensor, port: &Port, into: &mut [f32]) -> Result<()> {
    const PIECE: usize = 8192;
    let size = tensor.element.bytes();
    // The two differ under --batch.
    let (first, rest) = into.split_at_mut(tensor.len().min(into.len()));
    for (index, piece) in first.chunks_mut(PIECE).enumerate() {
        let bytes = tensor.blob.read(tensor.start + index * PIECE * size, piece.len() * size)?;
        for (at, value) in piece.iter_mut().enumerate() {
            let given = tensor.element.read(&bytes, at);
            *value = given as f32;
            ensure!(
                port.element.is_float() || given.fract() == 0.0 && given.abs() <= 16_777_216.0,
                "input {:?} is {}, and holds {given}: it takes whole numbers up to 2^24, or any with --fix",
                port.name,
                port.element
            );
        }
    }
    rest.iter_mut().zip(first.iter().cycle()).for_each(|(to, from)| *to = *from);
    Ok(())
}

pub(super) fn file_name(output: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    output.replace(|c| !is_safe(c), "_") + ".npy"
}

/// Writes an array of the type that the model declares. NumPy has no bf16, so that stays f32.
pub(super) fn write(file: &mut OutputFile, port: &Port, values: &[f32]) -> Result<()> {
    let (element, code) =
        *NPY_TYPES.iter().find(|row| row.0 == port.element).unwrap_or(&NPY_TYPES[0]);
    let shape: String = port.shape.iter().map(|size| format!("{size}, ")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let len = (10 + text.len() + 1).next_multiple_of(64) - 10;
    file.write(b"\x93NUMPY\x01\x00")?;
    file.write(&(len as u16).to_le_bytes())?;
    file.write(format!("{text:0$}\n", len - 1).as_bytes())?;
    values
        .iter()
        .try_for_each(|&value| file.write(&element.encode(value.into())[..element.bytes()]))
}
