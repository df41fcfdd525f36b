//! Sizes as they are typed: `1000x16x4`.

use std::str::FromStr;

use crate::error::{Error, Result, invalid};

#[derive(Clone, Debug)]
pub(super) struct Shape(pub Vec<usize>);

impl Shape {
    /// The sizes, which must be one for each of `names`.
    pub(super) fn named<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        self.0[..].try_into().map_err(|_| {
            invalid!("--shape takes {N} size(s), {}, but got {}", names.join(" x "), self.0.len())
        })
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = text.split(['x', 'X', '×', ',']).map(|size| size.trim().parse().ok());
        let sizes = sizes.collect::<Option<_>>().map(Self);
        sizes.ok_or_else(|| invalid!("write whole numbers with an x between them, as in 1000x16x4"))
    }
}
