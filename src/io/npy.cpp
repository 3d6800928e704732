#include "plait/io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "io/file.h"
#include "io/safetensors_header.h"
#include "plait/ops/manipulation.h"
#include "plait/tensor/host_call.h"

// A file is the magic, two bytes of version, the header's length, a header such as
// "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }", and the elements.
namespace plait::io {
namespace {

using detail::text;

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy's own limit.
constexpr std::uint32_t max_header_bytes = 10'000;
constexpr std::size_t alignment = 64;
/// In the order of `DType`.
constexpr std::array<std::string_view, dtype_count> dtype_codes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                                   "u4", "u8", "f2", "V2", "f4", "f8"};

/// Reads the few Python literals that a header may hold.
class Literals {
 public:
  explicit Literals(std::string_view header) : unread_(header) { advance(0); }

  bool at_end() const { return unread_.empty(); }

  bool accept(std::string_view token) {
    if (!unread_.starts_with(token)) return false;
    advance(token.size());
    return true;
  }

  /// Calls `read_item` for each of the items between two brackets. A comma may follow the last.
  void items(std::string_view open, std::string_view close, detail::FunctionRef<void()> read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!unread_.starts_with(close)) expect(",");
    }
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(quoted_name(token));
  }

  std::string_view string() {
    const bool opens = unread_.starts_with('\'') || unread_.starts_with('"');
    const std::size_t end = opens ? unread_.find(unread_.front(), 1) : std::string_view::npos;
    if (end == std::string_view::npos) refuse("a string");
    const std::string_view contents = unread_.substr(1, end - 1);
    advance(end + 1);
    return contents;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) refuse("True or False");
    return false;
  }

  Shape shape() {
    Shape sizes;
    items("(", ")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(unread_.data(), unread_.data() + unread_.size(), size);
      if (error != std::errc()) refuse("a size");
      advance(end - unread_.data());
      accept("L");  // Python 2 wrote this.
      sizes.push_back(size);
    });
    check_shape("its header", sizes);
    return sizes;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("its header must have ", expected, " at ", quoted_name(unread_.substr(0, 30)));
  }

 private:
  void advance(std::size_t count) {
    unread_.remove_prefix(std::min(unread_.find_first_not_of(" \t\r\n", count), unread_.size()));
  }

  std::string_view unread_;
};

struct Layout {
  Type type;
  bool big_endian = false;
  bool fortran_order = false;
};

DType dtype_for(std::string_view description) {
  const bool has_order = description.find_first_of("<>|=") == 0;
  const std::string_view code = description.substr(has_order ? 1 : 0);
  if (code.starts_with('O')) fail("it holds pickled Python objects, which Plait never loads; save an array of numbers");
  const auto* found = std::find(dtype_codes.begin(), dtype_codes.end(), code);
  if (found == dtype_codes.end()) fail("the dtype ", quoted_name(description), " is not one of Plait's");
  return static_cast<DType>(found - dtype_codes.begin());
}

Layout parse_layout(std::string_view header) {
  Literals in(header);
  std::optional<std::string_view> description;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  in.items("{", "}", [&] {
    const std::string_view key = in.string();
    in.expect(":");
    if (key == "descr" && !description) {
      if (in.accept("[")) fail("it holds records; save each field as an array of its own");
      description = in.string();
    } else if (key == "fortran_order" && !fortran_order) {
      fortran_order = in.boolean();
    } else if (key == "shape" && !shape) {
      shape = in.shape();
    } else {
      fail("its header has the unknown or repeated key ", quoted_name(key));
    }
  });
  if (!in.at_end()) in.refuse("its end");
  if (!description || !fortran_order || !shape) fail("its header needs descr, fortran_order and shape");
  return {{dtype_for(*description), *shape}, description->starts_with('>'), *fortran_order};
}

Layout read_layout(FileReader& file) {
  if (file.read_text(magic.size()) != magic) fail("it is not a .npy file, which starts with \\x93NUMPY");
  std::array<std::uint8_t, 2> version{};
  file.read(version.data(), version.size());
  const auto [major, minor] = version;
  if (major < 1 || major > 3 || minor != 0) fail("its format is ", major, ".", minor, ", and Plait reads 1.0 to 3.0");
  std::uint32_t header_bytes = 0;
  file.read(&header_bytes, major == 1 ? 2 : 4);
  if (header_bytes > max_header_bytes) {
    fail("its header takes ", header_bytes, " bytes, and that of a .npy file takes at most ", max_header_bytes);
  }
  return parse_layout(file.read_text(header_bytes));
}

Dims reversed(Dims list) {
  std::reverse(list.begin(), list.end());
  return list;
}

std::string header_for(const Type& type) {
  std::string sizes;
  for (const std::int64_t size : type.shape) sizes += text(sizes.empty() ? "" : ", ", size);
  std::string header =
      text("{'descr': '", size_of(type.dtype) == 1 ? '|' : '<', dtype_codes[static_cast<int>(type.dtype)],
           "', 'fortran_order': False, 'shape': (", sizes, type.rank() == 1 ? "," : "", "), }");
  const std::size_t before = magic.size() + 4;
  header.resize(((before + header.size()) / alignment + 1) * alignment - before - 1, ' ');
  header += '\n';
  return text(magic, '\1', '\0', static_cast<char>(header.size()), static_cast<char>(header.size() >> 8), header);
}

}  // namespace

Tensor read_npy(const std::string& path) {
  detail::refuse_while_tracing("read_npy");
  return naming_file("read_npy", path, [&] {
    FileReader file(path);
    const Layout layout = read_layout(file);
    Type stored = layout.type;
    if (stored.bytes() != file.unread()) {
      fail(stored.bytes() > file.unread() ? "it is truncated" : "it goes on past its array", ": a ", stored, " takes ",
           stored.bytes(), " bytes, and ", file.unread(), " follow the header");
    }
    if (layout.fortran_order) stored.shape = reversed(stored.shape);
    const Tensor array = make_tensor(stored, [&](void* elements) {
      file.read(elements, stored.bytes());
      check_elements("it", elements, stored);
      if (layout.big_endian) swap_byte_order(elements, stored);
    });
    return layout.fortran_order ? permute_dims(array, reversed(Dims::range(0, stored.rank()))) : array;
  });
}

void write_npy(const std::string& path, const Tensor& array) {
  detail::refuse_while_tracing("write_npy");
  naming_file("write_npy", path, [&] {
    const std::string header = header_for(array.type());
    const std::shared_ptr<const void> elements = host_data(array);
    const std::array<std::string_view, 2> parts = {header,
                                                   {static_cast<const char*>(elements.get()), array.type().bytes()}};
    replace_file(path, parts);
  });
}

}  // namespace plait::io
