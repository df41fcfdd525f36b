//! The algebra of channel models, with no temporary arrays.
//!
//! [`RaySum`] makes paths from rays, [`Response`] makes an OFDM channel from paths, and [`Precode`]
//! makes precoders for it. The effective channel is a [`Matmul`](super::matmul::Matmul), and its
//! [`Sinr`](super::equalize::Sinr) comes from the detectors.

mod covariance;
mod power;
mod precode;
mod rays;
mod response;

pub use self::covariance::Covariance;
pub use self::power::MeanPower;
pub use self::precode::Precode;
pub use self::rays::{Pattern, RaySum};
pub use self::response::Response;
