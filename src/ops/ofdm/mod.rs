//! OFDM modulation and demodulation.
