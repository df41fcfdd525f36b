//! Tensors' bytes, which stay in their file until something needs them.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::{Result, ensure, invalid};
use crate::nn::Element;

#[derive(Debug)]
pub(crate) enum Blob {
    Memory(Vec<u8>),
    File { file: File, len: usize, path: PathBuf },
}

impl Blob {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| invalid!("cannot read {}: {error}", path.display());
        // Before opening it, as opening a pipe would wait.
        let metadata = path.metadata().map_err(unreadable)?;
        ensure!(metadata.is_file(), "{} is not a regular file", path.display());
        let file = File::open(path).map_err(unreadable)?;
        Ok(Self::File { file, len: metadata.len() as usize, path: path.to_owned() })
    }

    /// Opens external data, which must lie in `folder` or below, also once links are followed.
    pub(super) fn open_within(folder: &Path, location: &str) -> Result<Self> {
        let outside = || {
            invalid!(
                "external data {location:?} is outside the model's folder: put it beside the model"
            )
        };
        let downward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(downward) {
            return Err(outside());
        }
        let missing = |error| invalid!("cannot read external data {location:?}: {error}");
        let path = folder.join(location).canonicalize().map_err(missing)?;
        if !path.starts_with(folder.canonicalize().map_err(missing)?) {
            return Err(outside());
        }
        Self::open(&path)
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { len, .. } => *len,
        }
    }

    /// The range must be within [`len`](Self::len).
    pub(crate) fn read(&self, start: usize, len: usize) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(bytes) => Ok(Cow::Borrowed(&bytes[start..start + len])),
            Self::File { file, path, .. } => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, start as u64).map_err(|error| {
                    invalid!("{} changed or failed while it was read: {error}", path.display())
                })?;
                Ok(Cow::Owned(bytes))
            }
        }
    }
}

/// An array whose values are known when a model is planned.
///
/// ```
/// use arenaphy::nn::{Options, Tensor};
///
/// let options = Options::new().with_fixed("positions", Tensor::new(&[1, 3], &[0.0, 5.0, 10.0])?);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(crate) element: Element,
    pub(crate) shape: Vec<usize>,
    pub(crate) blob: Arc<Blob>,
    pub(crate) start: usize,
}

impl Tensor {
    /// `values` in row-major order. There must be as many as `shape` has places.
    pub fn new(shape: &[usize], values: &[f32]) -> Result<Self> {
        ensure!(
            element_count(shape) == Some(values.len()),
            "{} values do not make a tensor of shape {shape:?}",
            values.len()
        );
        Ok(Self::collect(Element::F32, shape.to_vec(), values.iter().map(|&value| value.into())))
    }

    pub(crate) fn collect(
        element: Element,
        shape: Vec<usize>,
        values: impl Iterator<Item = f64>,
    ) -> Self {
        let mut bytes = Vec::with_capacity(values.size_hint().0 * element.bytes());
        values.for_each(|value| bytes.extend_from_slice(&element.encode(value)[..element.bytes()]));
        Self { element, shape, blob: Arc::new(Blob::Memory(bytes)), start: 0 }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.len() * self.element.bytes()
    }

    pub(crate) fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        self.blob.read(self.start, self.byte_len())
    }

    /// What reading it takes from the heap.
    pub(crate) fn bytes_to_read(&self) -> usize {
        if matches!(*self.blob, Blob::File { .. }) { self.byte_len() } else { 0 }
    }
}

/// The product of `shape`, unless it is so large that arithmetic on it might overflow.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    let bound = shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size.max(1)))?;
    (bound <= 1 << 44).then(|| shape.iter().product())
}
