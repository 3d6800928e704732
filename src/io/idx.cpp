#include "plait/io/idx.h"

#include <zlib.h>

#include <array>
#include <memory>

#include "io/file.h"
#include "plait/tensor/host_call.h"

namespace plait::io {
namespace {

/// Deflate cannot expand its input further, which bounds what an honest header can announce.
constexpr std::uint64_t max_expansion = 1032;

/// zlib passes a file that is not gzipped through unchanged.
class Stream {
 public:
  explicit Stream(const std::string& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) fail("cannot open it");
    gzbuffer(file_.get(), 1 << 17);
  }

  bool gzipped() const { return gzdirect(file_.get()) == 0; }

  /// False if the file ends first.
  bool read(void* destination, std::size_t bytes) const {
    const std::size_t received = gzfread(destination, 1, bytes, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) fail("it is truncated: the gzip stream ends early");
    if (status == Z_DATA_ERROR) fail("its gzip stream is corrupt");
    if (status != Z_OK) fail("cannot read it");
    return received == bytes;
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

DType dtype_for(std::uint8_t code) {
  switch (code) {
    case 0x08: return u8;
    case 0x09: return i8;
    case 0x0B: return i16;
    case 0x0C: return i32;
    case 0x0D: return f32;
    case 0x0E: return f64;
    default: fail("it is not an IDX file: there is no element type ", code);
  }
}

Type read_header(const Stream& stream) {
  const auto next_word = [&] {
    std::array<std::uint8_t, 4> word{};
    if (!stream.read(word.data(), word.size())) fail("it is truncated: it ends inside the header");
    return word;
  };
  const auto [first, second, code, rank] = next_word();
  if (first != 0 || second != 0) fail("it is not an IDX file, which starts with two zero bytes");
  Type type{dtype_for(code), {}};
  if (rank > max_rank) fail("it has ", rank, " axes, and a tensor has at most ", max_rank);
  while (type.rank() < rank) {
    std::int64_t size = 0;
    for (const std::uint8_t byte : next_word()) size = size << 8 | byte;
    type.shape.push_back(size);
  }
  check_shape("its header", type.shape);
  return type;
}

}  // namespace

Tensor read_idx(const std::string& path) {
  detail::refuse_while_tracing("read_idx");
  return naming_file("read_idx", path, [&] {
    const std::uint64_t file_size = regular_file_size(path);
    const Stream stream(path);
    const Type type = read_header(stream);
    const auto refuse_short = [&] { fail("it is truncated: it ends before the ", type, " that its header announces"); };
    if (type.bytes() > file_size * (stream.gzipped() ? max_expansion : 1)) refuse_short();
    return make_tensor(type, [&](void* elements) {
      if (!stream.read(elements, type.bytes())) refuse_short();
      // Reading to the end also makes zlib verify its checksum.
      if (char extra = 0; stream.read(&extra, 1)) fail("it goes on past the ", type, " that its header announces");
      swap_byte_order(elements, type);
    });
  });
}

}  // namespace plait::io
