#include "plait/io/safetensors.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "io/file.h"
#include "io/safetensors_header.h"
#include "plait/tensor/host_call.h"

// A file is the header's length in 8 bytes, the header, and the tensors' bytes with no gaps.
namespace plait::io {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr const char* checksum_key = "plait.crc32";

void check_header_size(std::uint64_t bytes, std::string_view advice = "") {
  if (bytes > max_header_bytes) {
    fail("its header takes ", bytes, " bytes, and that of a safetensors file takes at most ", max_header_bytes, advice);
  }
}

/// Covers what the file means rather than its layout, so another program may rewrite it without changing it.
std::string checksum(const NamedTensors& tensors, const Metadata& metadata) {
  uLong crc = 0;
  const auto add = [&](const void* data, std::size_t bytes) {
    if (bytes > 0) crc = crc32_z(crc, static_cast<const Bytef*>(data), bytes);
  };
  const auto add_text = [&](const std::string& text) { add(text.c_str(), text.size() + 1); };
  for (const auto& [name, tensor] : tensors) {
    add_text(name);
    add_text(to_string(tensor.type()));
    add(host_data(tensor).get(), tensor.type().bytes());
  }
  for (const auto& [key, value] : metadata) {
    add_text(key);
    add_text(value);
  }
  return detail::text(crc);
}

/// Puts the entries in file order, and checks that they cover `data_bytes` exactly.
void check_layout(std::vector<Header::Entry>& entries, std::uint64_t data_bytes) {
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
  std::uint64_t covered = 0;
  for (const auto& [name, type, begin, end] : entries) {
    const std::string label = quoted_name(name);
    check_shape(label, type.shape);
    if (end < begin || end - begin != type.bytes()) {
      fail(label, " is ", type, ", which takes ", type.bytes(), " bytes, but its offsets are ", begin, " and ", end);
    }
    if (begin < covered) fail(label, " overlaps the tensor before it");
    if (begin > covered) fail("no tensor owns the ", begin - covered, " bytes before ", label);
    if (end > data_bytes)
      fail("it is truncated: ", label, " ends at byte ", end, " of the data, which has ", data_bytes);
    covered = end;
  }
  if (covered < data_bytes) fail("no tensor owns its last ", data_bytes - covered, " bytes");
}

Header read_header(FileReader& file) {
  std::uint64_t header_bytes = 0;
  file.read(&header_bytes, sizeof header_bytes);
  check_header_size(header_bytes, ", so it is probably in another format; convert PyTorch's with safetensors.torch");
  Header header = parse_header(file.read_text(header_bytes));
  check_layout(header.entries, file.unread());
  return header;
}

Tensor read_tensor(FileReader& file, const Header::Entry& entry) {
  return make_tensor(entry.type, [&](void* elements) {
    file.read(elements, entry.type.bytes());
    check_elements(quoted_name(entry.name), elements, entry.type);
  });
}

/// The widest elements go first, so that every tensor is aligned for readers that map the file.
std::vector<Header::Entry> lay_out(const NamedTensors& tensors) {
  std::vector<Header::Entry> entries;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("the tensor ", quoted_name(name), " has no value");
  }
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      entries.push_back({name, tensor.type(), offset, offset + tensor.type().bytes()});
      offset = entries.back().end;
    }
  }
  return entries;
}

}  // namespace

Safetensors read_safetensors(const std::string& path) {
  detail::refuse_while_tracing("read_safetensors");
  return naming_file("read_safetensors", path, [&] {
    FileReader file(path);
    Header header = read_header(file);
    Safetensors contents{{}, std::move(header.metadata)};
    for (const Header::Entry& entry : header.entries) contents.tensors[entry.name] = read_tensor(file, entry);
    const auto recorded = contents.metadata.extract(checksum_key);
    if (recorded && recorded.mapped() != checksum(contents.tensors, contents.metadata)) {
      fail("it was altered after it was written; a program that edits it must drop the metadata key ", checksum_key);
    }
    return contents;
  });
}

void write_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  detail::refuse_while_tracing("write_safetensors");
  naming_file("write_safetensors", path, [&] {
    if (metadata.contains(checksum_key)) fail("the metadata key ", checksum_key, " is reserved; use another");
    Header header{lay_out(tensors), metadata};
    header.metadata[checksum_key] = checksum(tensors, metadata);
    std::string json = to_json(header);
    json.resize((json.size() + 7) / 8 * 8, ' ');
    const std::uint64_t header_bytes = json.size();
    check_header_size(header_bytes);

    std::vector<std::string_view> parts = {{reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes}, json};
    std::vector<std::shared_ptr<const void>> elements;
    for (const Header::Entry& entry : header.entries) {
      elements.push_back(host_data(tensors.at(entry.name)));
      parts.emplace_back(static_cast<const char*>(elements.back().get()), entry.type.bytes());
    }
    replace_file(path, parts);
  });
}

}  // namespace plait::io
