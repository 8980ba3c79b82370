#pragma once

#include <hdf5.h>

#include "io/checkpoint/checkpoint_file.h"

// What writing and reading a checkpoint agree on.
namespace tutti::io::checkpoint {

inline constexpr const char* kFormatAttribute = "format_version";
inline constexpr const char* kChecksumAttribute = "crc32";
inline constexpr const char* kRecord = "record";  // the only text that may be absent

// Earlier releases did not write these attributes.
inline bool may_be_absent(std::string_view attribute) {
  return attribute.starts_with("plateau_") || attribute == "owed_validation" || attribute == "rank_folder";
}

inline hid_t native_type(DType dtype) { return dtype == DType::f64 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT; }

// number(name, HDF5 type, address) for each attribute, and text(name, string) for each text dataset.
template <class Header, class Number, class Text>
void for_each_field(Header& header, Number number, Text text) {
  number("iteration", H5T_NATIVE_INT64, &header.progress.iteration);
  number("optimizer_step", H5T_NATIVE_INT64, &header.progress.optimizer_step);
  number("best_iteration", H5T_NATIVE_INT64, &header.progress.best_iteration);
  number("best_value", H5T_NATIVE_DOUBLE, &header.progress.best_value);
  number("validations_since_best", H5T_NATIVE_INT64, &header.progress.validations_since_best);
  number("plateau_best", H5T_NATIVE_DOUBLE, &header.progress.plateau.best);
  number("plateau_misses", H5T_NATIVE_INT64, &header.progress.plateau.misses);
  number("plateau_cooldown", H5T_NATIVE_INT64, &header.progress.plateau.cooldown);
  number("plateau_scale", H5T_NATIVE_DOUBLE, &header.progress.plateau.scale);
  number("owed_validation", H5T_NATIVE_INT64, &header.progress.owed_validation);
  number("finished", H5T_NATIVE_INT64, &header.finished);
  number("batch_size", H5T_NATIVE_INT64, &header.batch_size);
  number("position", H5T_NATIVE_INT64, &header.position);
  number("ranks", H5T_NATIVE_INT64, &header.ranks);
  number("rank_folder", H5T_NATIVE_INT64, &header.rank_folder);
  text("program_version", header.program_version);
  text("data_signature", header.data_signature);
  text("run_file", header.run_file);
  text("given_run_file", header.given_run_file);
  text(kRecord, header.record);
}

}  // namespace tutti::io::checkpoint
