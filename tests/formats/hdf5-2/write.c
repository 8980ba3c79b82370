// Writes latest.h5 with all that is new in HDF5 2, for tests/integration/test_hdf5_2.py.
#include <hdf5.h>
#include <stddef.h>

enum { kRows = 8, kColumns = 2 };
static const hsize_t kShape[] = {kRows, kColumns};
static hid_t file;

static void put(const char* name, hid_t stored, hid_t given, const void* values, const hsize_t* most, hid_t creation) {
  const hid_t dataset =
      H5Dcreate2(file, name, stored, H5Screate_simple(2, kShape, most), H5P_DEFAULT, creation, H5P_DEFAULT);
  if (values != NULL) H5Dwrite(dataset, given, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
}

static hid_t chunks(hsize_t rows, int is_compressed) {
  const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_chunk(creation, 2, (hsize_t[]){rows, kColumns});
  if (is_compressed) H5Pset_deflate(creation, 4);
  return creation;
}

int main(void) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
  file = H5Fcreate("latest.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);

  float values[2 * kRows * kColumns];
  for (int i = 0; i < 2 * kRows * kColumns; ++i) values[i] = (float)(i - 8) / 2;
  const hid_t real = H5T_NATIVE_FLOAT;
  const hsize_t longer[] = {H5S_UNLIMITED, kColumns};
  const hsize_t larger[] = {H5S_UNLIMITED, H5S_UNLIMITED};
  put("contiguous", real, real, values, NULL, H5P_DEFAULT);
  put("plain_chunks", real, real, values, NULL, chunks(3, 0));
  // Each of these has another index, in which a chunk's size now takes 64 bits.
  put("single_chunk", real, real, values, NULL, chunks(kRows, 1));
  put("fixed_array", real, real, values, NULL, chunks(3, 1));
  put("extensible_array", real, real, values, longer, chunks(3, 1));
  put("b_tree", real, real, values, larger, chunks(3, 1));
  put("huge_chunk", real, real, NULL, longer, chunks(1 << 30, 1));

  put("float16", H5T_IEEE_F16LE, real, values, NULL, H5P_DEFAULT);
  put("bfloat16", H5T_FLOAT_BFLOAT16LE, real, values, NULL, H5P_DEFAULT);
  put("complex", H5T_COMPLEX_IEEE_F32LE, H5T_NATIVE_FLOAT_COMPLEX, values, NULL, H5P_DEFAULT);
  const hid_t compact = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_layout(compact, H5D_COMPACT);
  put("compact_complex", H5T_COMPLEX_IEEE_F64BE, H5T_NATIVE_FLOAT_COMPLEX, values, NULL, compact);

  // As an accelerator would have them: the 16 largest finite numbers of each type.
  const struct {
    const char* name;
    hid_t type;
    int largest;
  } small[] = {{"e5m2", H5T_FLOAT_F8E5M2, 0x7b},
               {"e4m3", H5T_FLOAT_F8E4M3, 0x7e},
               {"e3m2", H5T_FLOAT_F6E3M2, 0x1f},
               {"e2m3", H5T_FLOAT_F6E2M3, 0x1f},
               {"e2m1", H5T_FLOAT_F4E2M1, 0x0f}};
  for (size_t kind = 0; kind < sizeof small / sizeof *small; ++kind) {
    unsigned char bits[kRows * kColumns];
    for (int i = 0; i < kRows * kColumns; ++i) bits[i] = (unsigned char)(small[kind].largest - i);
    put(small[kind].name, small[kind].type, small[kind].type, bits, NULL, H5P_DEFAULT);
  }
  return 0;
}
