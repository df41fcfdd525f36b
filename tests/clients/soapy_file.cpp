// A SoapySDR module that plays a file of interleaved samples as a radio would deliver it:
// in short reads, at its sample rate, with timestamps.
//
//   driver=file,path=FILE[,overflow_at=N,overflow_samples=N][,fail_once_at=N]

#include <SoapySDR/Device.hpp>
#include <SoapySDR/Formats.hpp>
#include <SoapySDR/Registry.hpp>
#include <SoapySDR/Time.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <thread>

namespace {

size_t option(const SoapySDR::Kwargs &args, const char *name) {
    return args.count(name) ? std::stoull(args.at(name)) : SIZE_MAX;
}

class FileRadio : public SoapySDR::Device {
public:
    explicit FileRadio(const SoapySDR::Kwargs &args)
        : overflow_at(option(args, "overflow_at")),
          overflow_samples(option(args, "overflow_samples")),
          fail_at(option(args, "fail_once_at")) {
        std::ifstream file(args.at("path"), std::ios::binary);
        if (!file) throw std::runtime_error("no such file");
        bytes.assign(std::istreambuf_iterator<char>(file), {});
    }

    void setSampleRate(int, size_t, double hertz) override { rate = hertz; }
    double getSampleRate(int, size_t) const override { return rate; }

    SoapySDR::Stream *setupStream(int, const std::string &format, const std::vector<size_t> &list,
                                  const SoapySDR::Kwargs &) override {
        sample_bytes = SoapySDR::formatToSize(format);
        channels = list.size();
        return reinterpret_cast<SoapySDR::Stream *>(this);
    }

    int activateStream(SoapySDR::Stream *, int, long long, size_t) override { return 0; }

    int readStream(SoapySDR::Stream *, void *const *planes, size_t room, int &flags,
                   long long &time_ns, long timeout_us) override {
        static bool has_failed = false;
        if (next == fail_at && !has_failed) {
            has_failed = true;
            return SOAPY_SDR_STREAM_ERROR;
        }
        if (next == overflow_at) {
            next += overflow_samples;
            return SOAPY_SDR_OVERFLOW;
        }
        size_t count = std::min({room, size_t{1021}, bytes.size() / sample_bytes / channels - next});
        for (size_t stop : {overflow_at, fail_at}) {
            if (stop > next) count = std::min(count, stop - next);
        }
        if (count == 0) {
            std::this_thread::sleep_for(std::chrono::microseconds(timeout_us));
            return SOAPY_SDR_TIMEOUT;
        }
        std::this_thread::sleep_for(std::chrono::duration<double>(count / rate));
        for (size_t i = 0; i < count * channels; i++) {
            char *plane = static_cast<char *>(planes[i % channels]);
            std::memcpy(plane + i / channels * sample_bytes,
                        &bytes[(next * channels + i) * sample_bytes], sample_bytes);
        }
        flags = SOAPY_SDR_HAS_TIME;
        time_ns = 1700000000000000000 + SoapySDR::ticksToTimeNs(next, rate);
        next += count;
        return static_cast<int>(count);
    }

private:
    size_t overflow_at, overflow_samples, fail_at;
    std::vector<char> bytes;
    size_t sample_bytes = 0, channels = 0, next = 0;
    double rate = 0;
};

SoapySDR::KwargsList find(const SoapySDR::Kwargs &args) { return {args}; }
SoapySDR::Device *make(const SoapySDR::Kwargs &args) { return new FileRadio(args); }
const SoapySDR::Registry registration("file", &find, &make, SOAPY_SDR_ABI_VERSION);

}  // namespace
