//! The one list of waveforms.

/// Hands the list to the macro `$define`, which makes the fields of `Config`, the variants of
/// `Event` or the receiver's dispatch from it.
///
/// Each line has the module, which is also the table's key, then that module's type for the table
/// and its type for a result. The latter names the variant of `Event`, and the `type` in JSON.
macro_rules! with_waveforms {
    ($define:ident) => {
        $define! {
            /// MIMO-OFDM bursts.
            ofdm::Config => Burst,
            /// The 5G uplink.
            nr::Config => Block,
            /// Wi-Fi.
            wifi::Config => Frame,
            /// A model over windows of samples.
            classifier::Classifier => Window if "nn",
        }
    };
}

pub(crate) use with_waveforms;
