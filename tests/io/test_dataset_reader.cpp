#include <doctest/doctest.h>
#include <hdf5.h>

#include <ostream>

#include "io/formats/hdf5/dataset_reader.h"
#include "io/formats/hdf5/hdf5_file.h"
#include "tests/io/scratch_folder.h"

namespace tutti::test {
namespace {

void write_table_of_texts(const std::string& path, const std::array<const char*, 2>& texts) {
  using io::hdf5::Handle;
  const Handle text(H5Tcopy(H5T_C_S1));
  H5Tset_size(text.get(), H5T_VARIABLE);
  const Handle row(H5Tcreate(H5T_COMPOUND, sizeof(const char*)));
  H5Tinsert(row.get(), "name", 0, text.get());
  const hsize_t rows = texts.size();
  const Handle space(H5Screate_simple(1, &rows, nullptr));
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
  const Handle table(H5Dcreate2(file.get(), "table", row.get(), space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  REQUIRE(H5Dwrite(table.get(), row.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<const void*>(texts.data())) >= 0);
}

TEST_CASE("a table's texts are read after the thread that opened it first has closed it") {
  const ScratchFolder folder;
  write_table_of_texts(folder.file("table.h5"), {"cat", "dog"});
  const io::StoredArray names = io::hdf5::open_arrays(folder.file("table.h5"))->describe("table", "name", false);
  io::hdf5::DatasetReader first;
  io::hdf5::DatasetReader second;
  first.open(names);
  second.open(names);
  first.close();

  std::array<const char*, 2> texts{};
  auto* const bytes = reinterpret_cast<std::byte*>(texts.data());
  second.read(io::whole(names), bytes);
  CHECK(std::string(texts[0]) + texts[1] == "catdog");
  io::hdf5::DatasetReader::release(bytes, sizeof(const char*), texts.size());
}

}  // namespace
}  // namespace tutti::test
