//! Tensors' bytes, which stay in their file until something needs them.

use std::borrow::Cow;
use std::fmt::Debug;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::{Result, ensure, invalid};
use crate::nn::word::Word;
use crate::nn::{Element, Number};
use crate::resident;

#[derive(Debug)]
pub(crate) enum Blob {
    Memory(Vec<u8>),
    File {
        file: File,
        len: usize,
        path: PathBuf,
    },
    /// Computed whenever it is read.
    Folded(Box<dyn Computed>),
}

/// Bytes that are made from other tensors, and not held.
pub(crate) trait Computed: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    fn byte_len(&self) -> usize;

    /// The most that computing them takes from the heap, with the result.
    fn peak_bytes(&self) -> usize;

    /// How many computations run when this one does, with itself.
    fn computations(&self) -> usize;

    fn bytes(&self) -> Result<Vec<u8>>;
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
            Self::Folded(computed) => computed.byte_len(),
        }
    }

    /// As [`read`](Self::read), but it does not allocate unless the bytes are computed.
    pub(crate) fn read_into(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let Self::File { file, path, .. } = self else {
            return self.read(start, bytes.len()).map(|read| bytes.copy_from_slice(&read));
        };
        file.read_exact_at(bytes, start as u64).map_err(|error| {
            invalid!("{} changed or failed while it was read: {error}", path.display())
        })
    }

    /// The range must be within [`len`](Self::len).
    pub(crate) fn read(&self, start: usize, len: usize) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(bytes) => Ok(Cow::Borrowed(&bytes[start..start + len])),
            Self::Folded(computed) => {
                let mut bytes = computed.bytes()?;
                bytes.truncate(start + len);
                bytes.drain(..start);
                Ok(Cow::Owned(bytes))
            }
            Self::File { .. } => {
                let mut bytes = resident::passing_zeros(len);
                self.read_into(start, &mut bytes)?;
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
        Self::of(shape, values)
    }

    /// The same for values of any type, such as `i64`.
    pub fn of<T: Number>(shape: &[usize], values: &[T]) -> Result<Self> {
        ensure!(
            element_count(shape) == Some(values.len()),
            "{} values do not make a tensor of shape {shape:?}",
            values.len()
        );
        let blob = Arc::new(Blob::Memory(bytemuck::cast_slice(values).to_vec()));
        Ok(Self { element: T::ELEMENT, shape: shape.to_vec(), blob, start: 0 })
    }

    pub(crate) fn of_words(
        element: Element,
        shape: Vec<usize>,
        words: impl ExactSizeIterator<Item = Word>,
    ) -> Self {
        let mut bytes = vec![0; words.len() * element.bytes()];
        words.enumerate().for_each(|(at, word)| element.store(word, &mut bytes, at));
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
        match &*self.blob {
            Blob::Memory(_) => 0,
            Blob::File { .. } => self.byte_len(),
            Blob::Folded(computed) => computed.peak_bytes(),
        }
    }

    /// Whether it has one element, which costs nothing to read.
    pub(crate) fn is_one_number(&self) -> bool {
        self.len() == 1 && !matches!(*self.blob, Blob::Folded(_))
    }
}

/// The product of `shape`, unless it is so large that arithmetic on it might overflow.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    let bound = shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size.max(1)))?;
    (bound <= 1 << 44).then(|| shape.iter().product())
}
