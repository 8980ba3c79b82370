#include "io/formats/hdf5/other_formats.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "io/formats/hdf5/attributes.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view start;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view kRewrite = "Store its arrays as HDF5, as with h5py";
constexpr std::string_view kUnpack = "Unpack it first";
constexpr std::string_view kImages = "Convert folders of images with tutti import images";
constexpr std::array kFormats{
    Format{"MATLAB 5.0", "a MATLAB 5 file (-v6 or -v7)", "Save it again with save(..., '-v7.3')"},
    Format{"\x93NUMPY", "a NumPy file", "Convert it with tutti import npz"},
    Format{"PK\x03\x04", "a zip archive, such as NumPy's .npz",
           "Convert an .npz with tutti import npz, or unzip a Zarr store"},
    Format{"\x0e\x03\x13\x01", "an HDF4 file", "Convert it with h4toh5"},
    Format{"\0\0\x08"sv, "an IDX file", "Convert it with tutti import idx"},
    Format{"GRIB", "a GRIB file", "Convert it with cdo -f nc4 copy OLD NEW"},
    Format{"SIMPLE  =", "a FITS file", kRewrite},
    Format{"PAR1", "a Parquet file", kRewrite},
    Format{"ARROW1", "an Arrow file", kRewrite},
    Format{"root\0"sv, "a ROOT file", kRewrite},
    Format{"\x80\x04\x95", "a Python pickle", kRewrite},
    Format{"\x80\x05\x95", "a Python pickle", kRewrite},
    Format{"II*\0"sv, "a TIFF image", kRewrite},
    Format{"MM\0*"sv, "a TIFF image", kRewrite},
    Format{"\x89PNG", "a PNG image", kImages},
    Format{"\xff\xd8\xff", "a JPEG image", kImages},
    Format{"\x1f\x8b", "a gzip archive", kUnpack},
    Format{"BZh", "a bzip2 archive", kUnpack},
    Format{"\3757zXZ", "an xz archive", kUnpack},
    Format{"\x28\xb5\x2f\xfd", "a zstd archive", kUnpack},
    Format{"version https://git-lfs", "a Git LFS pointer", "Fetch the data with git lfs pull"},
    Format{"<!DOCTYPE", "a web page", "Download the data again"},
};
constexpr Format kText{"", "a text file, such as CSV", "Convert it with tutti import csv or tutti import text"};

std::string start_of(const std::string& path) {
  std::string start(512, ' ');
  std::ifstream file(path, std::ios::binary);
  start.resize(static_cast<std::size_t>(file.read(start.data(), std::ssize(start)).gcount()));
  return start;
}

bool is_text(std::string_view start) {
  const auto is_control = [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); };
  const bool is_utf16 = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
  return is_utf16 || std::ranges::none_of(start, is_control);
}

bool mentions(const std::string& cause, std::string_view words) { return cause.find(words) != std::string::npos; }

}  // namespace

std::string why_file_is_unreadable(const std::string& path, const std::string& cause) {
  const std::string start = start_of(path);
  if (start.empty()) return "is empty. Copy it again";
  const auto* known = std::ranges::find_if(kFormats, [&](const Format& each) { return start.starts_with(each.start); });
  const bool lacks_signature = mentions(cause, "signature not found");
  if (known != kFormats.end() || (lacks_signature && is_text(start))) {
    const Format& format = known != kFormats.end() ? *known : kText;
    return fmt::format("is {}, but Tutti reads only HDF5, netCDF and Zarr. {}", format.name, format.remedy);
  }
  if (mentions(cause, "already open for write")) {
    return "is still being written, or its writer died. Wait for the writer, or clear its mark with h5clear -s";
  }
  if (!lacks_signature) return why_object_is_unreadable(cause);
  return "is not an HDF5 file, or its start is damaged. Copy it again, or convert it with tutti import";
}

// Object headers have had the same versions since HDF5 1.8, so a wrong one is damage.
std::string why_object_is_unreadable(const std::string& cause) {
  if ((mentions(cause, "version") && !mentions(cause, "object header")) || mentions(cause, "unknown datatype class")) {
    return fmt::format(
        "needs a newer HDF5 than this build's {} ({}). Write it with h5py's libver=('earliest', 'v110'), convert it "
        "with a newer h5repack --high=2, or build Tutti with a newer HDF5",
        version(), cause);
  }
  return fmt::format("is damaged or cut short ({}). Copy the file again", cause);
}

void refuse_matlab_object(const Handle& object, const std::string& label) {
  const std::string kind = text_attribute(object, "MATLAB_class");
  if (kind.empty()) return;
  if (has_attribute(object, "MATLAB_empty")) reject("{} is an empty MATLAB array, and holds only its size", label);
  if (has_attribute(object, "MATLAB_sparse")) reject("{} is a sparse MATLAB matrix. Save full(...) of it", label);
  if (kind == "struct") reject("{} is a MATLAB struct. Name one of its fields, as in NAME/FIELD", label);
  constexpr std::array kNumbers{"double", "single", "logical", "int8",   "int16", "int32",
                                "int64",  "uint8",  "uint16",  "uint32", "uint64"};
  if (std::ranges::find(kNumbers, kind) == kNumbers.end()) {
    reject(
        "{} is a MATLAB object of class '{}', whose values Tutti cannot read. Save it as an array of numbers, as "
        "table2array, cell2mat or, for labels, findgroups give",
        label, kind);
  }
}

}  // namespace tutti::io::hdf5
